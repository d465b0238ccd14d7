"""The ARIMA loss functions, evaluated for eight parameter vectors at once.

With sigma concentrated out, -2 log-likelihood is n log(2 pi e loss / n). The exact loss is the sum of squared
standardized one-step errors, times the geometric mean of their variances.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from skedast.models.arima.kalman import get_one_step_variance, initialize_filter, run_chandrasekhar_filter, step_filter
from skedast.models.arima.polynomials import (
    AR,
    AR_COVARIANCES,
    ARMA_PART_COUNT,
    DIFFERENCES,
    MA,
    STATE,
    KalmanWorkspace,
    apply_inverse_polynomial,
    apply_lag_polynomial,
    compute_degree,
    set_coefficients,
)
from skedast.numerics.arrays import FloatArray
from skedast.numerics.jit import jit_internal
from skedast.numerics.lanes import LANE_COUNT, broadcast_lanes, extract_lane, load_lanes, sqrt_lanes, store_lanes
from skedast.numerics.optimizer import OptimizerState

CONDITIONAL_LOSS, EXACT_LOSS, WEIGHTED_LOSS = np.arange(3)
AS_COEFFICIENTS, AS_PARTIALS = np.array([False, True])
# Rows of `ARIMAProblem.data`. DIFFERENCED_ROW has its missing values imputed. The first term is the constant.
VALUE_ROW, DIFFERENCED_ROW, SQRT_WEIGHT_ROW, SHIFT_ROW, FIRST_TERM_ROW = range(5)
FIRST_LANE: Any = np.int64(0)
# A running product replaces a sum of logs. Its log is taken once per block, before it can overflow.
PRODUCT_BLOCK_SIZE = 24
MAX_AR_VARIANCE = 1e9  # relative to the error variance; above it, rounding error dominates the likelihood


class ARIMAProblem(NamedTuple):
    """One standardized series, from its first observation to its last."""

    data: FloatArray  # (row, time)
    length: int
    scored_count: int  # observations, excluding those that initialize the differences
    errors: FloatArray  # buffer of shape (time, lane)
    variances: FloatArray


@jit_internal
def evaluate_losses(
    optimizer: OptimizerState,
    column: int,
    kalman: KalmanWorkspace,
    problem: ARIMAProblem,
    loss_type: Any,
    is_partial: Any,
) -> None:
    """Fill the errors, weights and losses of the LANE_COUNT trials that start at `column`."""
    set_coefficients(kalman, optimizer.trials, column, is_partial)
    if loss_type == CONDITIONAL_LOSS:
        _compute_conditional_losses(optimizer, column, kalman, problem)
    else:
        _compute_innovations(optimizer, column, kalman, problem)
        _compute_innovation_losses(optimizer, column, kalman, problem, loss_type)


@jit_internal
def _compute_conditional_losses(
    optimizer: OptimizerState, column: int, kalman: KalmanWorkspace, problem: ARIMAProblem
) -> None:
    """Compute conditional sums of squares with zero presample values, so that all orders score the same steps."""
    diff_degree = compute_degree(kalman.orders, DIFFERENCES)
    constant = load_lanes(optimizer.trials, kalman.parameter_offsets[ARMA_PART_COUNT], column)
    errors, length = optimizer.errors, problem.length - diff_degree
    for t in range(length):
        store_lanes(errors, t, column, problem.data[DIFFERENCED_ROW, diff_degree + t] - constant)
    apply_lag_polynomial(kalman, AR, errors, column, length)
    apply_inverse_polynomial(kalman, MA, errors, column, length)
    sse = broadcast_lanes(0.0)
    for t in range(length):
        sse += load_lanes(errors, t, column) * load_lanes(errors, t, column)
    store_lanes(optimizer.weights, 0, column, broadcast_lanes(1.0))
    store_lanes(optimizer.losses, 0, column, sse)


@jit_internal
def _compute_innovations(
    optimizer: OptimizerState, column: int, kalman: KalmanWorkspace, problem: ARIMAProblem
) -> None:
    """Compute the one-step errors and variances of the regression residuals. One is NaN at an unscored step."""
    errors, variances, length = problem.errors, problem.variances, problem.length
    offset, diff_degree = kalman.parameter_offsets[ARMA_PART_COUNT], compute_degree(kalman.orders, DIFFERENCES)
    for t in range(length):
        value = broadcast_lanes(problem.data[VALUE_ROW, t])
        for term in range(len(problem.data) - FIRST_TERM_ROW):
            value -= problem.data[FIRST_TERM_ROW + term, t] * load_lanes(optimizer.trials, offset + term, column)
        store_lanes(errors, t, 0, value)
    if problem.scored_count + diff_degree == length:
        apply_lag_polynomial(kalman, DIFFERENCES, errors, FIRST_LANE, length)
        run_chandrasekhar_filter(kalman, errors, variances, diff_degree, length)
        return
    initialize_filter(kalman)
    for t in range(length):
        value = load_lanes(errors, t, 0)
        store_lanes(errors, t, 0, value - load_lanes(kalman.vectors, 0, STATE))
        store_lanes(variances, t, 0, get_one_step_variance(kalman))
        step_filter(kalman, value)


@jit_internal
def _compute_innovation_losses(
    optimizer: OptimizerState, column: int, kalman: KalmanWorkspace, problem: ARIMAProblem, loss_type: Any
) -> None:
    data, row, sse = problem.data, 0, broadcast_lanes(0.0)
    store_lanes(optimizer.weights, 0, column, broadcast_lanes(0.0))
    for start in range(compute_degree(kalman.orders, DIFFERENCES), problem.length, PRODUCT_BLOCK_SIZE):
        product = broadcast_lanes(1.0)
        for t in range(start, min(start + PRODUCT_BLOCK_SIZE, problem.length)):
            error, variance = load_lanes(problem.errors, t, 0), load_lanes(problem.variances, t, 0)
            if math.isnan(data[VALUE_ROW, t]) or math.isnan(extract_lane(variance, 0)):
                continue
            if loss_type == WEIGHTED_LOSS:
                error = (error - data[SHIFT_ROW, t]) * data[SQRT_WEIGHT_ROW, t]
            else:
                error /= sqrt_lanes(variance)
                product *= variance
            store_lanes(optimizer.errors, row, column, error)
            sse += error * error
            row += 1
        for i in range(LANE_COUNT):
            optimizer.weights[0, column + i] += math.log(extract_lane(product, i))
    for i in range(LANE_COUNT):
        is_valid = row == problem.scored_count and kalman.vectors[0, AR_COVARIANCES + i] < MAX_AR_VARIANCE
        weight = math.exp(optimizer.weights[0, column + i] / (2 * problem.scored_count)) if is_valid else math.nan
        optimizer.weights[0, column + i] = weight
        optimizer.losses[0, column + i] = extract_lane(sse, i) * weight * weight
