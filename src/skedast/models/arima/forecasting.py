"""ARIMA filtering, forecast moments and sample paths.

Lane 0 filters the series. Lane 1 filters the constant's regressor, which gives the sensitivity of each forecast to
an error in the estimated mean or drift.
"""

import math
from typing import NamedTuple

import numpy as np

from skedast.models.arima.kalman import advance_state, get_one_step_variance, initialize_filter, step_filter
from skedast.models.arima.kalman_single import filter_single_model, get_constant_regressor
from skedast.models.arima.likelihood import AS_COEFFICIENTS, FIRST_LANE
from skedast.models.arima.polynomials import (
    AR_POLYNOMIAL,
    DIFFERENCES,
    MA_POLYNOMIAL,
    STATE,
    KalmanWorkspace,
    compute_degree,
    set_coefficients,
)
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import jit_internal, kernel
from skedast.numerics.lanes import LANE_COUNT, broadcast_lanes, extract_lane, load_lanes, store_lanes

SECOND_LANE_MASK = np.eye(1, LANE_COUNT, 1)


class ARIMAFilterRuns(NamedTuple):
    """The regression residuals of some series, and their origins in ascending order."""

    values: FloatArray
    offsets: IntArray
    orders: IntArray  # by series
    coefficients: FloatArray  # (series, coefficient, lane)
    series: IntArray  # by origin
    ends: IntArray
    workspace: FloatArray  # for `filter_single_model`


@jit_internal
def _filter_to_origin(runs: ARIMAFilterRuns, row: int, kalman: KalmanWorkspace, one_step: FloatArray) -> None:
    """Filter from the previous origin to origin `row`. Unless empty, `one_step` receives means and variances."""
    index = runs.series[row]
    start = runs.ends[row - 1] if row and runs.series[row - 1] == index else 0
    if not start:
        for part in range(len(kalman.orders)):
            kalman.orders[part] = runs.orders[index, part]
        set_coefficients(kalman, runs.coefficients[index], FIRST_LANE, AS_COEFFICIENTS)
        initialize_filter(kalman)
    mask, diff_degree = load_lanes(SECOND_LANE_MASK, 0, 0), compute_degree(kalman.orders, DIFFERENCES)
    for t in range(start, runs.ends[row]):
        if not kalman.status[0].diffuse_count:
            filter_single_model(kalman, runs.workspace, runs.values, runs.offsets[index], t, runs.ends[row], one_step)
            break
        position = runs.offsets[index] + t
        value = runs.values[position]
        if one_step.shape[1]:
            one_step[0, position] = kalman.vectors[0, STATE]
            one_step[1, position] = extract_lane(get_one_step_variance(kalman), 0)
        # A missing value before the first observation does not change the state.
        if not (math.isnan(value) and kalman.status[0].diffuse_count == diff_degree):
            step_filter(kalman, value * (1.0 - mask) + get_constant_regressor(kalman, t) * mask)


@kernel
def forecast_moments(
    runs: ARIMAFilterRuns, kalman: KalmanWorkspace, one_step: FloatArray, responses: FloatArray, moments: FloatArray
) -> None:
    """Fill moments[:, origin, step] with the mean, the variance and the sensitivity to the constant.

    Origins at which the state is still diffuse are skipped. The step count must be a multiple of LANE_COUNT.
    `responses` is a buffer of shape (1, n), where n exceeds the state size plus the step count.
    """
    vectors, horizon = kalman.vectors, moments.shape[2]
    for row in range(len(runs.series)):
        _filter_to_origin(runs, row, kalman, one_step)
        size = kalman.status[0].size
        if kalman.status[0].diffuse_count:
            continue
        # The weight of state i in step h is the impulse response at lag h - i, stored at index size + h - i.
        for t in range(size + horizon):
            response = 1.0 if t == size else 0.0
            for lag in range(1, size + 1 if t > size else 0):
                response -= vectors[lag, AR_POLYNOMIAL] * responses[0, t - lag]
            responses[0, t] = response
        shock_variance = 0.0
        for start in range(0, horizon, LANE_COUNT):
            mean = variance = constant_mean = psi = broadcast_lanes(0.0)
            for i in range(size):
                weight = load_lanes(responses, 0, size + start - i)
                mean += vectors[i, STATE] * weight
                constant_mean += vectors[i, STATE + 1] * weight
                psi += vectors[i, MA_POLYNOMIAL] * weight
                cross = 0.5 * kalman.covariance[i, i * LANE_COUNT] * weight
                for j in range(i):
                    cross += kalman.covariance[i, j * LANE_COUNT] * load_lanes(responses, 0, size + start - j)
                variance += 2.0 * weight * cross
            for i in range(LANE_COUNT):
                moments[0, row, start + i] = extract_lane(mean, i)
                moments[1, row, start + i] = max(extract_lane(variance, i) + shock_variance, 1.0)
                regressor = get_constant_regressor(kalman, runs.ends[row] + start + i)
                moments[2, row, start + i] = regressor - extract_lane(constant_mean, i)
                shock_variance += extract_lane(psi, i) * extract_lane(psi, i)


@kernel
def fill_sample_paths(
    runs: ARIMAFilterRuns,
    kalman: KalmanWorkspace,
    future: KalmanWorkspace,
    empty: FloatArray,
    states: FloatArray,
    paths: FloatArray,
) -> None:
    """Convert the shocks in `paths` (origin, step, path) to sample paths in place, by continuing the filter."""
    for row in range(len(runs.series)):
        _filter_to_origin(runs, row, kalman, empty)
        status, row_paths = kalman.status[0], paths[row]
        future.status[0].size, future.status[0].steady_steps = status.size, status.steady_steps
        for i in range(status.size + 1):
            for column in range(0, kalman.vectors.shape[1], LANE_COUNT):
                store_lanes(future.vectors, i, column, load_lanes(kalman.vectors, i, column))
            for j in range(i + 1):
                store_lanes(future.covariance, i, j * LANE_COUNT, load_lanes(kalman.covariance, i, j * LANE_COUNT))
            for column in range(0, row_paths.shape[1], LANE_COUNT):
                store_lanes(
                    states, i, column, broadcast_lanes(math.nan if status.diffuse_count else kalman.vectors[i, STATE])
                )
        for t in range(len(row_paths)):
            std = math.sqrt(extract_lane(get_one_step_variance(future), 0))
            step_filter(future, broadcast_lanes(0.0))
            for column in range(0, row_paths.shape[1], LANE_COUNT):
                value = load_lanes(states, 0, column) + std * load_lanes(row_paths, t, column)
                store_lanes(row_paths, t, column, value)
                advance_state(future, states, column, value)
