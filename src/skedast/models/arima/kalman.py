"""The Kalman filter of an ARIMA model in Harvey's (1989) form, with unit error variance.

    u[t] = state[0]        next state[i] = state[i + 1] - ar[i + 1] state[0] + ma[i] e[t + 1]

ar and ma are the expanded lag polynomials. The ARMA part is initialized with its stationary distribution, and the
differenced part with an exact diffuse prior (Koopman, 1997), so missing values may occur anywhere.
"""

import math
from typing import Any

import numpy as np

from skedast.models.arima.polynomials import (
    AR,
    AR_POLYNOMIAL,
    CROSS_COVARIANCE,
    DIFFERENCES,
    GAIN,
    MA,
    MA_POLYNOMIAL,
    SCRATCH,
    STATE,
    KalmanWorkspace,
    apply_lag_polynomial,
    compute_degree,
    initialize_stationary_state,
)
from skedast.numerics.arrays import FloatArray
from skedast.numerics.jit import jit_inline, jit_internal
from skedast.numerics.lanes import LANE_COUNT, Lanes, broadcast_lanes, extract_lane, load_lanes, max_lanes, store_lanes

# The one-step variance is at least 1. Below this value, the filter is in its steady state.
STEADY_STATE_VARIANCE = 1 + 1e-11
# A lower variance is rounding error from repeated unit roots, which would grow unless the covariance is reset.
MIN_VALID_VARIANCE = 1 - 1e-7
DIFFUSE_TOLERANCE = 1e-6  # a smaller diffuse variance is rounding error
SUBNORMAL_GUARD = 1e-100  # keeps a decaying recursion out of the subnormal range, where arithmetic is slow
FORWARD, BACKWARD = np.array([1, -1])


@jit_inline
def _is_below_in_all_lanes(variance: Lanes, limit: float) -> bool:
    count = 0
    for i in range(LANE_COUNT):
        count += extract_lane(variance, i) < limit
    return count == LANE_COUNT


@jit_internal
def initialize_filter(kalman: KalmanWorkspace) -> None:
    """Initialize the state and covariances. Call `set_coefficients` first."""
    vectors, status, diff_degree = kalman.vectors, kalman.status[0], compute_degree(kalman.orders, DIFFERENCES)
    size = max(compute_degree(kalman.orders, AR) + diff_degree, compute_degree(kalman.orders, MA) + 1)
    status.size, status.diffuse_count, status.steady_steps = size, diff_degree, 0
    initialize_stationary_state(kalman, size)
    for i in range(size + 1):
        store_lanes(kalman.covariance, size, i * LANE_COUNT, broadcast_lanes(0.0))
        store_lanes(kalman.diffuse_covariance, size, i * LANE_COUNT, broadcast_lanes(0.0))
    for i in range(size):
        store_lanes(vectors, i, GAIN, 0.0 - load_lanes(vectors, i + 1, AR_POLYNOMIAL))
        store_lanes(kalman.covariance, i, 0, load_lanes(vectors, i, CROSS_COVARIANCE))
        for j in range(i + 1 if diff_degree else 0):
            entry = load_lanes(vectors, i, AR_POLYNOMIAL) * load_lanes(vectors, j, AR_POLYNOMIAL)
            if j:
                entry += load_lanes(kalman.diffuse_covariance, i - 1, (j - 1) * LANE_COUNT)
            if j >= diff_degree:
                entry -= load_lanes(vectors, i - diff_degree, AR_POLYNOMIAL) * load_lanes(
                    vectors, j - diff_degree, AR_POLYNOMIAL
                )
            store_lanes(kalman.diffuse_covariance, i, j * LANE_COUNT, entry)
    # The stationary covariance is the fixed point of one step: solve for it by back substitution.
    _propagate_covariance(kalman.covariance, vectors, size, 1.0, BACKWARD)
    apply_lag_polynomial(kalman, DIFFERENCES, vectors, AR_POLYNOMIAL, size + 1)


@jit_inline
def get_one_step_variance(kalman: KalmanWorkspace) -> Lanes:
    """Return the variance of the next value, or NaN if its prediction is diffuse."""
    if kalman.status[0].diffuse_count and kalman.diffuse_covariance[0, 0] > DIFFUSE_TOLERANCE:
        return broadcast_lanes(math.nan)
    return max_lanes(1.0, load_lanes(kalman.covariance, 0, 0))


@jit_internal
def step_filter(kalman: KalmanWorkspace, value: Lanes) -> None:
    """Update the filter with `value`, which is NaN if missing."""
    vectors, status = kalman.vectors, kalman.status[0]
    size, mean, is_missing = status.size, load_lanes(vectors, 0, STATE), math.isnan(extract_lane(value, 0))
    if is_missing or status.steady_steps <= size:
        is_diffuse = not is_missing and status.diffuse_count > 0 and kalman.diffuse_covariance[0, 0] > DIFFUSE_TOLERANCE
        source = kalman.diffuse_covariance if is_diffuse else kalman.covariance
        scale = -1.0 / max_lanes(0.0 if is_diffuse else 1.0, load_lanes(source, 0, 0))
        is_steady = (
            not is_missing
            and not status.diffuse_count
            and _is_below_in_all_lanes(load_lanes(source, 0, 0), STEADY_STATE_VARIANCE)
        )
        status.steady_steps = status.steady_steps + 1 if is_steady else 0
        for i in range(size):
            gain = (
                0.0 - load_lanes(vectors, i + 1, AR_POLYNOMIAL) if is_missing else load_lanes(source, i + 1, 0) * scale
            )
            store_lanes(vectors, i, GAIN, gain)
        _propagate_covariance(kalman.covariance, vectors, size, 1.0, FORWARD)
        for i in range(size if _is_below_in_all_lanes(load_lanes(kalman.covariance, 0, 0), MIN_VALID_VARIANCE) else 0):
            for j in range(i + 1):
                store_lanes(
                    kalman.covariance,
                    i,
                    j * LANE_COUNT,
                    load_lanes(vectors, i, MA_POLYNOMIAL) * load_lanes(vectors, j, MA_POLYNOMIAL),
                )
        if status.diffuse_count:
            _propagate_covariance(kalman.diffuse_covariance, vectors, size, 0.0, FORWARD)
            status.diffuse_count -= is_diffuse
    advance_state(kalman, vectors, STATE, mean if is_missing else value)


@jit_inline
def advance_state(kalman: KalmanWorkspace, states: FloatArray, column: Any, value: Lanes) -> None:
    """Advance the state in `column` of `states` with the gain of the latest step."""
    error = value - load_lanes(states, 0, column)
    for i in range(kalman.status[0].size):
        change = load_lanes(kalman.vectors, i + 1, AR_POLYNOMIAL) * value + load_lanes(kalman.vectors, i, GAIN) * error
        store_lanes(states, i, column, load_lanes(states, i + 1, column) - change)


@jit_internal
def _propagate_covariance(
    covariance: FloatArray, vectors: FloatArray, size: int, shock_variance: float, direction: Any
) -> None:
    """Set P to L P L' + shock_variance ma ma', where L shifts the state and adds GAIN times its first element."""
    half = 0.5 * load_lanes(covariance, 0, 0)
    for i in range(size):
        store_lanes(vectors, i, SCRATCH, load_lanes(covariance, i + 1, 0) + half * load_lanes(vectors, i, GAIN))
    i = 0 if direction > 0 else size - 1
    while 0 <= i < size:
        gain = load_lanes(vectors, i, GAIN)
        cross = load_lanes(vectors, i, SCRATCH)
        shock = shock_variance * load_lanes(vectors, i, MA_POLYNOMIAL)
        for j in range(i + 1):
            entry = load_lanes(covariance, i + 1, (j + 1) * LANE_COUNT) + shock * load_lanes(vectors, j, MA_POLYNOMIAL)
            entry += gain * load_lanes(vectors, j, SCRATCH)
            store_lanes(covariance, i, j * LANE_COUNT, entry + cross * load_lanes(vectors, j, GAIN))
        i += direction


@jit_internal
def run_chandrasekhar_filter(
    kalman: KalmanWorkspace, values: FloatArray, variances: FloatArray, start: int, stop: int
) -> None:
    """Replace differenced `values` with their one-step errors, in time linear in the state size.

    With stationary initialization and no missing values, each covariance update has rank one, so the Chandrasekhar
    recursions propagate a vector instead of the matrix (Morf, Sidhu and Kailath, 1974).
    """
    vectors, size = kalman.vectors, max(compute_degree(kalman.orders, AR), compute_degree(kalman.orders, MA) + 1)
    initialize_stationary_state(kalman, size)
    variance = max_lanes(1.0, load_lanes(vectors, 0, CROSS_COVARIANCE))
    for i in range(size + 1):
        store_lanes(
            vectors,
            i,
            GAIN,
            load_lanes(vectors, i + 1, CROSS_COVARIANCE) - variance * load_lanes(vectors, i + 1, AR_POLYNOMIAL)
            if i < size
            else broadcast_lanes(0.0),
        )
    weight = inverse = 1.0 / variance
    is_steady = False
    for t in range(start, stop):
        value = load_lanes(values, t, 0)
        error = value - load_lanes(vectors, 0, STATE)
        store_lanes(values, t, 0, error)
        store_lanes(variances, t, 0, variance)
        error *= inverse
        for i in range(size):
            state = load_lanes(vectors, i + 1, STATE) - load_lanes(vectors, i + 1, AR_POLYNOMIAL) * value
            store_lanes(vectors, i, STATE, state + load_lanes(vectors, i + 1, CROSS_COVARIANCE) * error)
        if not is_steady:
            head = load_lanes(vectors, 0, GAIN) + SUBNORMAL_GUARD
            scaled_head, weighted_head = head * inverse, head * weight
            for i in range(size):
                cross, change = load_lanes(vectors, i + 1, CROSS_COVARIANCE), load_lanes(vectors, i + 1, GAIN)
                store_lanes(vectors, i, GAIN, change - cross * scaled_head)
                store_lanes(vectors, i + 1, CROSS_COVARIANCE, cross - change * weighted_head)
            weight *= variance
            variance = max_lanes(1.0, variance - weighted_head * head)
            inverse = 1.0 / variance
            weight *= inverse
            is_steady = _is_below_in_all_lanes(variance, STEADY_STATE_VARIANCE)
