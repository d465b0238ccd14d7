"""The Kalman filter of a single fitted model, after its diffuse phase.

Fitting filters eight models at once. With one model, the lanes span the state instead. The covariance P is stored
as rows[i, k] = P[i, i + k], so a step shifts it up by one row and adds an update.
"""

import math

import numpy as np

from skedast.models.arima.kalman import MIN_VALID_VARIANCE, STEADY_STATE_VARIANCE
from skedast.models.arima.polynomials import (
    AR_POLYNOMIAL,
    DIFFERENCES,
    GAIN,
    MA_POLYNOMIAL,
    STATE,
    KalmanWorkspace,
    compute_degree,
    compute_state_sizes,
)
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import jit_inline, jit_internal
from skedast.numerics.lanes import LANE_COUNT, load_lanes, store_lanes

# Rows of the workspace. CONSTANT_ROW is the state of the constant's regressor. The covariance takes the remaining
# rows.
AR_ROW, MA_ROW, GAIN_ROW, SCRATCH_ROW, STATE_ROW, CONSTANT_ROW, COVARIANCE_ROW = range(7)


def allocate_filter_rows(orders: IntArray) -> FloatArray:
    size = int(compute_state_sizes(orders).max())
    return np.zeros((COVARIANCE_ROW + size + 1, size + 2 * LANE_COUNT))


@jit_inline
def get_constant_regressor(kalman: KalmanWorkspace, t: int) -> float:
    return 1.0 * t if compute_degree(kalman.orders, DIFFERENCES) else 1.0


@jit_internal
def filter_single_model(
    kalman: KalmanWorkspace,
    rows: FloatArray,
    values: FloatArray,
    offset: int,
    start: int,
    stop: int,
    one_step: FloatArray,
) -> None:
    """Update the filter with values[offset + t] for t in range(start, stop), as `step_filter` would."""
    vectors, status = kalman.vectors, kalman.status[0]
    size, steady_steps = status.size, status.steady_steps
    for i in range(COVARIANCE_ROW + size + 1):
        for j in range(size + 2 * LANE_COUNT):
            rows[i, j] = 0.0
    for i in range(size):
        rows[AR_ROW, i] = vectors[i + 1, AR_POLYNOMIAL]
        rows[MA_ROW, i] = vectors[i, MA_POLYNOMIAL]
        rows[GAIN_ROW, i] = vectors[i, GAIN]
        rows[STATE_ROW, i], rows[CONSTANT_ROW, i] = vectors[i, STATE], vectors[i, STATE + 1]
        for j in range(i + 1):
            rows[COVARIANCE_ROW + j, i - j] = kalman.covariance[i, j * LANE_COUNT]

    for t in range(start, stop):
        value, regressor, variance = values[offset + t], get_constant_regressor(kalman, t), rows[COVARIANCE_ROW, 0]
        mean, constant_mean, is_missing = rows[STATE_ROW, 0], rows[CONSTANT_ROW, 0], math.isnan(value)
        if one_step.shape[1]:
            one_step[0, offset + t], one_step[1, offset + t] = mean, max(variance, 1.0)
        if is_missing or steady_steps <= size:
            steady_steps = steady_steps + 1 if variance < STEADY_STATE_VARIANCE and not is_missing else 0
            _propagate_covariance(rows, size, is_missing)
        if is_missing:
            value, regressor = mean, constant_mean
        for i in range(0, size, LANE_COUNT):
            ar, gain = load_lanes(rows, AR_ROW, i), load_lanes(rows, GAIN_ROW, i)
            store_lanes(rows, STATE_ROW, i, load_lanes(rows, STATE_ROW, i + 1) - (ar * value + gain * (value - mean)))
            store_lanes(
                rows,
                CONSTANT_ROW,
                i,
                load_lanes(rows, CONSTANT_ROW, i + 1) - (ar * regressor + gain * (regressor - constant_mean)),
            )

    status.steady_steps = steady_steps
    for i in range(size):
        for lane in range(LANE_COUNT):
            vectors[i, STATE + lane] = rows[CONSTANT_ROW if lane == 1 else STATE_ROW, i]
            vectors[i, GAIN + lane] = rows[GAIN_ROW, i]
            for j in range(i + 1):
                kalman.covariance[i, j * LANE_COUNT + lane] = rows[COVARIANCE_ROW + j, i - j]


@jit_inline
def _propagate_covariance(rows: FloatArray, size: int, is_missing: bool) -> None:
    variance = rows[COVARIANCE_ROW, 0]
    scale = -1.0 / max(variance, 1.0)
    for i in range(0, size, LANE_COUNT):
        cross = load_lanes(rows, COVARIANCE_ROW, i + 1)
        gain = 0.0 - load_lanes(rows, AR_ROW, i) if is_missing else cross * scale
        store_lanes(rows, GAIN_ROW, i, gain)
        store_lanes(rows, SCRATCH_ROW, i, cross + 0.5 * variance * gain)
    for i in range(size):
        shock, row_gain, row_cross = rows[MA_ROW, i], rows[GAIN_ROW, i], rows[SCRATCH_ROW, i]
        for k in range(0, size - i, LANE_COUNT):
            entry = load_lanes(rows, COVARIANCE_ROW + i + 1, k) + shock * load_lanes(rows, MA_ROW, i + k)
            entry += row_gain * load_lanes(rows, SCRATCH_ROW, i + k)
            store_lanes(rows, COVARIANCE_ROW + i, k, entry + row_cross * load_lanes(rows, GAIN_ROW, i + k))
    for i in range(size if rows[COVARIANCE_ROW, 0] < MIN_VALID_VARIANCE else 0):
        for k in range(0, size - i, LANE_COUNT):
            store_lanes(rows, COVARIANCE_ROW + i, k, rows[MA_ROW, i] * load_lanes(rows, MA_ROW, i + k))
