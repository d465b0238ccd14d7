"""A state-space model of the residuals, which updates forecasts on new data and widens them with the horizon.

A standardized residual is a level with a damped random-walk slope, plus an AR(1) error. A cubic smoothing
spline is the smoother of such a level (Wahba, 1978), so the trend's degrees of freedom determine the slope's
variance. In the training period the fitted curves already include the level, and only the error is updated.
"""

from typing import NamedTuple

import numpy as np

from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import jit_internal, kernel

MAX_CORRELATION = 0.98
DF_TO_FREQUENCY = 8**0.5  # a smoothing spline of n values has 1 + n q^(1/4) / 8^(1/2) degrees of freedom
LEVEL, SLOPE, ERROR = range(3)


class ResidualStateSpace(NamedTuple):
    fitted_length: int  # steps up to the last training observation
    correlation: float
    slope_variance: float  # of the slope's innovations
    initial_slope_variance: float
    damping: float

    @staticmethod
    def from_residuals(residuals: FloatArray, trend_df: float) -> ResidualStateSpace:
        """Estimate the model. `residuals` end at the last observation, and `trend_df` includes the intercept."""
        filled, count = np.nan_to_num(residuals), np.count_nonzero(~np.isnan(residuals))
        correlation = float(filled[1:] @ filled[:-1] / (filled @ filled + 1e-300))
        correlation = min(correlation, MAX_CORRELATION) if correlation > 2 / np.sqrt(count) else 0.0
        span = len(filled) - int(np.argmax(~np.isnan(residuals)))
        frequency = DF_TO_FREQUENCY * max(trend_df - 1, 0) / span
        return ResidualStateSpace(len(filled), correlation, frequency**4, frequency**2, 1 - 1 / span)

    def forecast_moments(self, residuals: FloatArray, lengths: IntArray, horizon: int) -> FloatArray:
        """Return the mean, the variance and the impulse response, of shape (3, origin, step).

        `lengths` must be ascending. NaN in `residuals` marks a missing value.
        """
        result = np.empty((3, len(lengths), horizon))
        _run_kalman_filter(self, np.ascontiguousarray(residuals), np.ascontiguousarray(lengths, np.int64), result)
        return result


@kernel
def _run_kalman_filter(model: ResidualStateSpace, residuals: FloatArray, lengths: IntArray, result: FloatArray) -> None:
    """Fill `result`. Rows 0-2 of the state hold its covariance, row 3 its mean and row 4 the Kalman gain."""
    state, future, step = np.zeros((5, 3)), np.zeros((5, 3)), 0
    state[LEVEL, LEVEL], state[SLOPE, SLOPE], state[ERROR, ERROR] = 1.0, model.initial_slope_variance, 1.0
    for origin in range(len(lengths)):
        while step < lengths[origin]:
            if not np.isnan(residuals[step]):
                variance, error = _set_gain(state), residuals[step] - state[3, LEVEL] - state[3, ERROR]
                for i in range(3):
                    state[3, i] += error * (state[4, i] if step >= model.fitted_length else i == ERROR)
                    for j in range(3):
                        state[i, j] -= variance * state[4, i] * state[4, j]
            _propagate_state(model, state)
            step += 1
        _set_gain(state)
        for i in range(5):
            for j in range(3):
                future[i, j] = state[i, j]
        for h in range(result.shape[2]):
            result[0, origin, h] = future[3, LEVEL] + future[3, ERROR]
            result[1, origin, h] = future[LEVEL, LEVEL] + 2 * future[LEVEL, ERROR] + future[ERROR, ERROR]
            result[2, origin, h] = future[4, LEVEL] + future[4, ERROR]
            _propagate_state(model, future)


@jit_internal
def _set_gain(state: FloatArray) -> float:
    variance = state[LEVEL, LEVEL] + 2 * state[LEVEL, ERROR] + state[ERROR, ERROR]
    for i in range(3):
        state[4, i] = (state[i, LEVEL] + state[i, ERROR]) / variance
    return variance


@jit_internal
def _propagate_state(model: ResidualStateSpace, state: FloatArray) -> None:
    for i in range(5):
        state[i, LEVEL] += state[i, SLOPE]
        state[i, SLOPE] *= model.damping
        state[i, ERROR] *= model.correlation
    for j in range(3):
        state[LEVEL, j] += state[SLOPE, j]
        state[SLOPE, j] *= model.damping
        state[ERROR, j] *= model.correlation
    state[SLOPE, SLOPE] += model.slope_variance
    state[ERROR, ERROR] += 1 - model.correlation * model.correlation
