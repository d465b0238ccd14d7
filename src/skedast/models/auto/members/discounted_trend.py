"""A linear trend and fixed seasonality, fitted by discounted least squares with inverse-variance weights."""

import math

import numpy as np

from skedast.models.auto.members.kernel_support import MIN_ERROR, ForecastGrid
from skedast.numerics.arrays import FloatArray
from skedast.numerics.jit import kernel

SCALE_RATE, HUBER_THRESHOLD = 0.07, 2.0
SLOPE_SHRINKAGE = 3.0  # a slope is halved when its squared t-statistic equals this
STATE, WEIGHT = range(2)


def forecast_discounted_trend(values: FloatArray, grid: ForecastGrid, period: int, window: float) -> FloatArray:
    """Return `(origin, step)` forecasts of standardized `values`. The discount factor is 1 - 1 / `window`."""
    forecasts = np.empty(grid.steps.shape)
    _fill_trend_forecasts(values, grid, 1 - 1 / window, np.empty((2, period)), forecasts)
    return forecasts


@kernel
def _fill_trend_forecasts(
    values: FloatArray, grid: ForecastGrid, discount: float, seasonal: FloatArray, forecasts: FloatArray
) -> None:
    period = seasonal.shape[1]
    cycle_discount = discount ** (period / 2)
    for series in range(len(grid.origin_offsets) - 1):
        y = values[grid.series_offsets[series] : grid.series_offsets[series + 1]]
        for phase in range(period):
            seasonal[STATE, phase] = seasonal[WEIGHT, phase] = 0.0
        total_weight = center = time_squares = cross_sum = slope = scale = 0.0
        mean, origin = y[0], grid.origin_offsets[series]
        for t in range(len(y)):
            phase = t % period
            adjusted = y[t] - seasonal[STATE, phase]
            error = abs(adjusted - mean - slope * (t - center))
            scale += (error - scale) * max(SCALE_RATE, 1 / (t + 1))
            # The last term inflates the scale while there are too few errors to estimate it.
            std = scale + MIN_ERROR + 4.0 / (t + 2) ** 2
            weight = 2 / math.pi / (std * max(std, error / HUBER_THRESHOLD))
            total_weight, distance = discount * total_weight + weight, t - center
            center += distance * weight / total_weight
            mean += (adjusted - mean) * weight / total_weight
            time_squares = discount * time_squares + weight * distance * (t - center)
            cross_sum = discount * cross_sum + weight * distance * (adjusted - mean)
            if t > period + 1:
                slope = cross_sum**3 / (
                    time_squares * (cross_sum * cross_sum + SLOPE_SHRINKAGE * time_squares) + 1e-300
                )
            if period > 1:
                seasonal[WEIGHT, phase] = cycle_discount * seasonal[WEIGHT, phase] + weight
                seasonal[STATE, phase] += (adjusted - mean - slope * (t - center)) * weight / seasonal[WEIGHT, phase]
            while origin < grid.origin_offsets[series + 1] and grid.lengths[origin] == t + 1:
                for step_index in range(forecasts.shape[1]):
                    time = t + grid.steps[origin, step_index]
                    damped_time = t + (time - t) / (1 + (time - t) / (2 * t + 2))
                    forecasts[origin, step_index] = (
                        mean + slope * (damped_time - center) + seasonal[STATE, time % period]
                    )
                origin += 1
