"""Iterated feasible GLS: alternate weighted least squares and a log-variance regression until convergence.

The variance is fitted to residual / sqrt(1 - leverage). Raw residuals are smallest where the weights are
largest, so with few rows those weights would diverge.
"""

from typing import NamedTuple

import numpy as np

from skedast.numerics.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    average_by_series,
    concatenate_ranges,
    lengths_to_offsets,
)
from skedast.stats.log_variance import fit_log_variance
from skedast.stats.weighted_least_squares import MIN_LEVERAGE_COMPLEMENT, WLSProblem, fit_wls, predict_linear_mean

MAX_ITERATIONS = 100
TOLERANCE = 1e-7  # on the maximum change in a log weight
MIN_DF_PER_TERM = 3  # residual degrees of freedom per variance term
MAX_ABS_LOG_WEIGHT = 30.0  # relative to the mean log weight


class SkedasticFunction(NamedTuple):
    """Per series, log variance = constant + slopes . (regressors - centers). The last regressor is the level."""

    slopes: FloatArray  # 0 for an unused regressor
    standard_errors: FloatArray
    centers: FloatArray
    # For a positive target, the level is log(max(mean, floor)). Otherwise the floor is 0 and the level is the mean.
    floors: FloatArray
    is_fitted: BoolArray
    converged: BoolArray

    def compute_level(self, mean: FloatArray, series: IntArray) -> FloatArray:
        floor = self.floors[series]
        return np.where(floor > 0, np.log(np.maximum(mean, np.where(floor > 0, floor, 1.0))), mean)

    def compute_weights(self, regressors: FloatArray, mean: FloatArray, series: IntArray) -> FloatArray:
        """Return inverse variances relative to the variance at `centers`. `regressors` is (regressor, row)."""
        total = np.zeros(len(series))
        for i, regressor in enumerate([*regressors, self.compute_level(mean, series)]):
            total += self.slopes[series, i] * (regressor - self.centers[series, i])
        return np.exp(-np.clip(total, -MAX_ABS_LOG_WEIGHT, MAX_ABS_LOG_WEIGHT))


def fit_feasible_gls(
    problem: WLSProblem, regressors: FloatArray, with_level: bool
) -> tuple[SkedasticFunction, FloatArray]:
    """Return the skedastic function, and `problem.weights` divided by the fitted relative variances."""
    count, lengths = len(problem.offsets) - 1, np.diff(problem.offsets)
    is_included = problem.weights > 0
    columns, regressors = np.where(is_included, problem.columns, 0.0), np.where(is_included, regressors, 0.0)
    minima = np.fmin.reduceat(np.where(is_included, columns[-1], np.nan), problem.offsets[:-1])
    slopes, errors, centers = np.zeros((3, count, len(regressors) + 1))
    initial_fit = fit_wls(problem)
    is_fitted = (initial_fit.residual_df >= MIN_DF_PER_TERM * (1 + len(regressors) + with_level)) & (
        initial_fit.rss > 0
    )
    result = SkedasticFunction(slopes, errors * np.nan, centers, np.fmax(minima, 0), is_fitted, ~is_fitted)
    weights = np.ones(len(is_included))

    for _ in range(MAX_ITERATIONS):
        if not len(active := np.flatnonzero(~result.converged)):
            break
        rows = slice(None) if len(active) == count else concatenate_ranges(problem.offsets[active], lengths[active])
        offsets = lengths_to_offsets(lengths[active])
        local_series = np.repeat(np.arange(len(active)), lengths[active])
        subproblem = WLSProblem(columns[:, rows], problem.weights[rows] * weights[rows], offsets, problem.has_intercept)
        fit, series = fit_wls(subproblem), active[local_series]
        mean, complement = predict_linear_mean(subproblem.columns, fit.coefficients, local_series), 1 - fit.leverage
        complement = np.where(is_included[rows] & (complement > MIN_LEVERAGE_COMPLEMENT), complement, np.nan)
        terms = np.array([*regressors[:, rows], result.compute_level(mean, series) * with_level])
        for i, term in enumerate(terms):
            centers[active, i] = average_by_series(np.where(is_included[rows], term, np.nan), offsets)
            term -= centers[series, i]
        term_count = len(regressors) + with_level
        residuals = fit.residuals / np.sqrt(weights[rows] * complement)
        variance = fit_log_variance(residuals, terms[:term_count].T * is_included[rows, None], offsets)
        slopes[active, :term_count] = variance.coefficients[:, 1:]
        result.standard_errors[active, :term_count] = variance.standard_errors[:, 1:]
        new_weights = result.compute_weights(regressors[:, rows], mean, series)
        change = np.abs(np.log(new_weights / weights[rows])) * is_included[rows]
        result.converged[active] = variance.converged & (np.maximum.reduceat(change, offsets[:-1]) < TOLERANCE)
        weights[rows] = new_weights
    return result, problem.weights * weights
