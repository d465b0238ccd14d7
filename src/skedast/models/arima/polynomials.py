"""The lag polynomials and stationary covariances of eight ARIMA models at once.

    ar(B) sar(B^m) (1 - B)^d (1 - B^m)^D u[t] = ma(B) sma(B^m) e[t]

Every polynomial is stored as 1 + c1 B + c2 B^2 + ..., so autoregressive coefficients are negated.
"""

from typing import Any, NamedTuple

import numpy as np

from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import jit_inline, jit_internal
from skedast.numerics.lanes import LANE_COUNT, Lanes, broadcast_lanes, load_lanes, max_lanes, store_lanes

# NumPy integers, because numba compiles a function again for each literal int argument.
_INDICES: Any = np.arange(13)
# Layout of an order vector. Each seasonal part follows its nonseasonal part.
AR, SEASONAL_AR, MA, SEASONAL_MA, DIFFERENCES, SEASONAL_DIFFERENCES, CONSTANT, PERIOD = _INDICES[:8]
ORDER_VECTOR_SIZE, ARMA_PART_COUNT = 8, 4
# Column offsets in `KalmanWorkspace.vectors` (lag, column). The first six lane blocks hold the parts' coefficients.
AR_POLYNOMIAL, MA_POLYNOMIAL, CROSS_COVARIANCE, STATE, GAIN, AR_COVARIANCES, SCRATCH = LANE_COUNT * _INDICES[6:]
FILTER_STATUS_DTYPE = np.dtype([("size", "i8"), ("diffuse_count", "i8"), ("steady_steps", "i8")])


class KalmanWorkspace(NamedTuple):
    """The buffers of one thread, for one order vector with eight sets of coefficients."""

    orders: IntArray
    parameter_offsets: IntArray  # the first parameter index of each ARMA part, then of the regression
    vectors: FloatArray
    covariance: FloatArray  # (state, state * lane): the lower triangle
    diffuse_covariance: FloatArray  # the diffuse part, in the same layout
    status: Any  # one FILTER_STATUS_DTYPE record


def create_kalman_workspace(orders: IntArray, parameter_offsets: IntArray) -> KalmanWorkspace:
    """Allocate a workspace that is large enough for every row of `orders`."""
    rows = int(compute_state_sizes(orders).max()) + 2
    return KalmanWorkspace(
        np.zeros(ORDER_VECTOR_SIZE, np.int64),
        parameter_offsets,
        np.zeros((2 * rows, SCRATCH + LANE_COUNT)),
        np.zeros((rows, rows * LANE_COUNT)),
        np.zeros((rows, rows * LANE_COUNT)),
        np.zeros(1, FILTER_STATUS_DTYPE),
    )


def compute_degrees(orders: IntArray, part: Any) -> IntArray:
    """Return the degree of the product of a nonseasonal `part` and its seasonal part."""
    return orders[..., part] + orders[..., part + 1] * orders[..., PERIOD]


def compute_state_sizes(orders: IntArray) -> IntArray:
    return np.maximum(
        compute_degrees(orders, AR) + compute_degrees(orders, DIFFERENCES), compute_degrees(orders, MA) + 1
    )


@jit_inline
def compute_degree(orders: IntArray, part: Any) -> Any:
    return orders[part] + orders[part + 1] * orders[PERIOD]


@jit_inline
def _step_durbin_levinson(vectors: FloatArray, column: Any, count: int, reflection: Lanes, scale: Lanes) -> None:
    """Apply one Durbin-Levinson step between polynomials of adjacent degrees."""
    for j in range((count + 1) // 2):
        low, high = load_lanes(vectors, j, column), load_lanes(vectors, count - 1 - j, column)
        store_lanes(vectors, j, column, (low + reflection * high) * scale)
        store_lanes(vectors, count - 1 - j, column, (high + reflection * low) * scale)


@jit_internal
def set_coefficients(kalman: KalmanWorkspace, trials: FloatArray, column: int, is_partial: bool) -> None:
    """Load the coefficients of each part from `trials`.

    If `is_partial`, the trials are partial autocorrelations in (-1, 1), which parameterize exactly the stationary
    and invertible models (Jones, 1980).
    """
    vectors = kalman.vectors
    for part in range(ARMA_PART_COUNT):
        for lag in range(kalman.orders[part]):
            value = load_lanes(trials, kalman.parameter_offsets[part] + lag, column)
            if is_partial:
                _step_durbin_levinson(vectors, part * LANE_COUNT, lag, value, broadcast_lanes(1.0))
            store_lanes(vectors, lag, part * LANE_COUNT, value)
    for part in range(DIFFERENCES, CONSTANT):
        store_lanes(vectors, 0, part * LANE_COUNT, broadcast_lanes(-1.0 * kalman.orders[part]))
        store_lanes(vectors, 1, part * LANE_COUNT, broadcast_lanes(1.0))


@jit_internal
def has_root_within(kalman: KalmanWorkspace, radius: float) -> bool:
    """Return whether an ARMA part in lane 0 has a root of modulus at most `radius`. Overwrites the coefficients."""
    vectors = kalman.vectors
    for part in range(ARMA_PART_COUNT):
        scale = 1.0
        for lag in range(kalman.orders[part]):
            scale *= radius
            vectors[lag, part * LANE_COUNT] *= scale
        for lag in range(kalman.orders[part] - 1, -1, -1):
            reflection = vectors[lag, part * LANE_COUNT]
            if abs(reflection) >= 1:
                return True
            _step_durbin_levinson(
                vectors,
                part * LANE_COUNT,
                lag,
                broadcast_lanes(-reflection),
                broadcast_lanes(1 / (1 - reflection * reflection)),
            )
    return False


@jit_internal
def apply_lag_polynomial(kalman: KalmanWorkspace, base_part: Any, values: FloatArray, column: Any, length: int) -> None:
    """Apply `base_part` and its seasonal part to `values` in place, with zero presample values."""
    for part in range(base_part, base_part + 2):
        count, stride = kalman.orders[part], kalman.orders[PERIOD] if part > base_part else 1
        for t in range(length - 1 if count else 0, 0, -1):
            total = load_lanes(values, t, column)
            for lag in range(count):
                earlier = t - (lag + 1) * stride
                if earlier >= 0:
                    total += load_lanes(kalman.vectors, lag, part * LANE_COUNT) * load_lanes(values, earlier, column)
            store_lanes(values, t, column, total)


@jit_internal
def apply_inverse_polynomial(
    kalman: KalmanWorkspace, base_part: Any, values: FloatArray, column: Any, length: int
) -> None:
    """Invert `apply_lag_polynomial`, in place."""
    for part in range(base_part, base_part + 2):
        count, stride = kalman.orders[part], kalman.orders[PERIOD] if part > base_part else 1
        for t in range(length if count else 0):
            total = load_lanes(values, t, column)
            for lag in range(count - 1, -1, -1):
                earlier = t - (lag + 1) * stride
                if earlier >= 0:
                    total -= load_lanes(kalman.vectors, lag, part * LANE_COUNT) * load_lanes(values, earlier, column)
            store_lanes(values, t, column, total)


@jit_internal
def initialize_stationary_state(kalman: KalmanWorkspace, size: int) -> None:
    """Expand the ARMA polynomials into AR_POLYNOMIAL and MA_POLYNOMIAL, and zero the state.

    CROSS_COVARIANCE receives the stationary covariance of each state with the first, for unit error variance.
    """
    vectors, ma_degree = kalman.vectors, compute_degree(kalman.orders, MA)
    for lag in range(size + 1):
        store_lanes(vectors, lag, AR_POLYNOMIAL, broadcast_lanes(0.0 if lag else 1.0))
        store_lanes(vectors, lag, MA_POLYNOMIAL, broadcast_lanes(0.0 if lag else 1.0))
        store_lanes(vectors, lag, CROSS_COVARIANCE, broadcast_lanes(0.0))
        store_lanes(vectors, lag, STATE, broadcast_lanes(0.0))
    apply_lag_polynomial(kalman, AR, vectors, AR_POLYNOMIAL, size + 1)
    apply_lag_polynomial(kalman, MA, vectors, MA_POLYNOMIAL, size + 1)
    _compute_ar_autocovariances(vectors, compute_degree(kalman.orders, AR), size + ma_degree)
    for shift in range(ma_degree + 1):
        product = broadcast_lanes(0.0)
        for lag in range(shift, ma_degree + 1):
            product += load_lanes(vectors, lag, MA_POLYNOMIAL) * load_lanes(vectors, lag - shift, MA_POLYNOMIAL)
        product *= 1.0 if shift else 0.5
        for lag in range(size):
            two_sided = load_lanes(vectors, lag + shift, AR_COVARIANCES)
            two_sided += load_lanes(vectors, abs(lag - shift), AR_COVARIANCES)
            store_lanes(
                vectors, lag, CROSS_COVARIANCE, load_lanes(vectors, lag, CROSS_COVARIANCE) + product * two_sided
            )
    apply_lag_polynomial(kalman, AR, vectors, CROSS_COVARIANCE, size)


@jit_internal
def _compute_ar_autocovariances(vectors: FloatArray, order: int, count: int) -> None:
    """Compute `count` autocovariances of AR_POLYNOMIAL by Durbin-Levinson. They are not finite if nonstationary."""
    for lag in range(order):
        store_lanes(vectors, lag, SCRATCH, load_lanes(vectors, lag + 1, AR_POLYNOMIAL))
    variance = broadcast_lanes(1.0)
    for lag in range(order - 1, -1, -1):
        reflection = load_lanes(vectors, lag, SCRATCH)
        scale = 1.0 / max_lanes(1.0 - reflection * reflection, 0.0)
        _step_durbin_levinson(vectors, SCRATCH, lag, 0.0 - reflection, scale)
        variance *= scale
    store_lanes(vectors, 0, AR_COVARIANCES, variance)
    for lag in range(count - 1):
        if lag < order:
            _step_durbin_levinson(vectors, SCRATCH, lag, load_lanes(vectors, lag, SCRATCH), broadcast_lanes(1.0))
        total = broadcast_lanes(0.0)
        for j in range((lag + 1 if lag < order else order) - 1, -1, -1):
            total -= load_lanes(vectors, j, SCRATCH) * load_lanes(vectors, lag - j, AR_COVARIANCES)
        store_lanes(vectors, lag + 1, AR_COVARIANCES, total)
