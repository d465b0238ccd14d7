"""Prepare one series for the order search: trim it, standardize it and initialize its regression."""

import math
from typing import NamedTuple

import numpy as np

from skedast.models.arima.likelihood import (
    DIFFERENCED_ROW,
    FIRST_LANE,
    FIRST_TERM_ROW,
    SHIFT_ROW,
    SQRT_WEIGHT_ROW,
    VALUE_ROW,
)
from skedast.models.arima.polynomials import (
    CONSTANT,
    DIFFERENCES,
    KalmanWorkspace,
    apply_lag_polynomial,
    compute_degree,
)
from skedast.numerics.arrays import FloatArray
from skedast.numerics.jit import jit_internal
from skedast.numerics.lanes import LANE_COUNT
from skedast.numerics.least_squares import accumulate_row, back_substitute, clear_gram_matrix, factorize_cholesky

MIN_RELATIVE_SCALE = 1e-4  # relative to the RMS of the values, so that the rounding error of an exact fit stays small
MIN_OBSERVATIONS_PER_TERM = 3


class ARIMAWorkspace(NamedTuple):
    data: FloatArray  # as in `ARIMAProblem`
    errors: FloatArray
    variances: FloatArray
    differences: FloatArray  # (term_count + 1, time): the differenced terms, then the differenced values
    gram_matrix: FloatArray
    initial_coefficients: FloatArray  # by term, in standardized units; NaN for a redundant term
    scales: FloatArray  # of each term, then of the values


def create_workspace(max_length: int, term_count: int) -> ARIMAWorkspace:
    return ARIMAWorkspace(
        data=np.zeros((FIRST_TERM_ROW + term_count, max_length)),
        errors=np.zeros((max_length, LANE_COUNT)),
        variances=np.zeros((max_length, LANE_COUNT)),
        differences=np.zeros((term_count + 1, max_length)),
        gram_matrix=np.zeros((term_count + 1, term_count + 1)),
        initial_coefficients=np.zeros(term_count),
        scales=np.zeros(term_count + 1),
    )


@jit_internal
def prepare_series(rows: FloatArray, start: int, stop: int, kalman: KalmanWorkspace, workspace: ARIMAWorkspace) -> int:
    """Fill `workspace` from rows[:, start:stop], and return the length without leading and trailing NaN.

    `rows` has the layout of `ARIMAProblem.data`, except that DIFFERENCED_ROW is imputed but not yet differenced.
    """
    while math.isnan(rows[VALUE_ROW, start]):
        start += 1
    while math.isnan(rows[VALUE_ROW, stop - 1]):
        stop -= 1
    data, length, term_count = workspace.data, stop - start, len(workspace.initial_coefficients)
    diff_degree, mean_square, diff_mean_square = compute_degree(kalman.orders, DIFFERENCES), 0.0, 0.0
    for row in range(len(data)):
        for t in range(length):
            data[row, t] = rows[row, start + t]
    for index in range(-1, term_count + 1):
        row = DIFFERENCED_ROW if index < 0 else VALUE_ROW if index == term_count else FIRST_TERM_ROW + index
        for t in range(length):
            workspace.errors[t, 0] = data[row, t]
        apply_lag_polynomial(kalman, DIFFERENCES, workspace.errors, FIRST_LANE, length)
        target = data[DIFFERENCED_ROW] if index < 0 else workspace.differences[index]
        mean_square = diff_mean_square = 0.0
        for t in range(length):
            mean_square += data[row, t] * data[row, t] / length if index < 0 else 0.0
            target[t] = workspace.errors[t, 0]
            diff_mean_square += target[t] * target[t] / (length - diff_degree) if t >= diff_degree else 0.0
        if index < term_count:
            scale = math.sqrt(max(diff_mean_square, MIN_RELATIVE_SCALE * MIN_RELATIVE_SCALE * mean_square))
            workspace.scales[term_count if index < 0 else index] = scale if scale > 0 else 1.0
    for t in range(length):
        for index in range(term_count + 1):
            workspace.differences[index, t] /= workspace.scales[index]
            data[VALUE_ROW if index == term_count else FIRST_TERM_ROW + index, t] /= workspace.scales[index]
        data[DIFFERENCED_ROW, t] /= workspace.scales[term_count]
        data[SHIFT_ROW, t] /= workspace.scales[term_count]
        data[SQRT_WEIGHT_ROW, t] *= workspace.scales[term_count]
    _fit_initial_regression(workspace, diff_degree, length, kalman.orders[CONSTANT] > 0)
    return length


@jit_internal
def _fit_initial_regression(workspace: ARIMAWorkspace, diff_degree: int, length: int, has_constant: bool) -> None:
    """Fit least squares to the differences, and subtract the covariate effects from DIFFERENCED_ROW."""
    differences = workspace.differences
    gram = workspace.gram_matrix
    term_count = len(workspace.initial_coefficients)
    count = 0
    clear_gram_matrix(gram, term_count + 1)
    for t in range(diff_degree, length):
        if not math.isnan(differences[term_count, t]):
            accumulate_row(gram, differences[:, t], term_count + 1, 1.0)
            count += 1
    for i in range(term_count):
        if MIN_OBSERVATIONS_PER_TERM * i >= count if i else not has_constant:
            gram[i, i] = 0.0
    factorize_cholesky(gram, term_count + 1)
    back_substitute(gram, term_count + 1, workspace.initial_coefficients)
    for term in range(1, term_count):
        for t in range(diff_degree, length):
            workspace.data[DIFFERENCED_ROW, t] -= workspace.initial_coefficients[term] * differences[term, t]
        if not gram[term, term]:
            workspace.initial_coefficients[term] = math.nan
