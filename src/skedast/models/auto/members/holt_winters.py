"""A bank of additive double-seasonal Holt-Winters filters (Taylor, 2003), run in one pass over a series."""

from typing import NamedTuple

import numpy as np

from skedast.models.auto.members.kernel_support import ForecastGrid, abs_lanes, compute_smoother_weights
from skedast.numerics.arrays import FloatArray
from skedast.numerics.jit import kernel
from skedast.numerics.lanes import LANE_COUNT, broadcast_lanes, load_lanes, max_lanes, min_lanes, store_lanes, sum_lanes

ALPHA, BETA, GAMMA, IS_SEASONAL = range(4)
SMOOTHING_PARAMETERS = np.array(
    [
        [0.03, 0.15, 0.4, 0.85, 0.1, 0.08, 0.4, 1.0],
        [0.0, 0.005, 0.03, 0.05, 0.0, 0.0, 0.0, 0.1],
        [0.06, 0.1, 0.15, 0.1, 0.35, 0.0, 0.0, 0.0],
        [1.0, 1.0, 1.0, 1.0, 1.0, 0.0, 0.0, 0.0],
    ]
)
DAMPING = 0.95
MIN_ERROR_WINDOW, ERROR_WINDOW_CYCLES = 40, 3


class HoltWintersResult(NamedTuple):
    forecasts: FloatArray  # (origin, step)
    one_step: FloatArray  # per value


def forecast_holt_winters(
    values: FloatArray, grid: ForecastGrid, period: int, long_period: int = 1
) -> HoltWintersResult:
    result = HoltWintersResult(np.empty(grid.steps.shape), np.empty(len(values)))
    seasons = np.empty((period, LANE_COUNT)), np.empty((long_period, LANE_COUNT))
    discount = 1 - 1 / max(MIN_ERROR_WINDOW, ERROR_WINDOW_CYCLES * period)
    _run_holt_winters(values, grid, SMOOTHING_PARAMETERS, discount, *seasons, *result)
    return result


@kernel
def _run_holt_winters(
    values: FloatArray,
    grid: ForecastGrid,
    parameters: FloatArray,
    discount: float,
    short: FloatArray,
    long: FloatArray,
    forecasts: FloatArray,
    one_step: FloatArray,
) -> None:
    """Fill `forecasts` and `one_step`.

    During the first cycle, a seasonal lane's level is the running mean. Its seasonal states are then initialized to the
    deviations from that mean.
    """
    period, long_period = len(short), len(long)
    alpha, beta, gamma = (
        load_lanes(parameters, ALPHA, 0),
        load_lanes(parameters, BETA, 0),
        load_lanes(parameters, GAMMA, 0),
    )
    is_seasonal = load_lanes(parameters, IS_SEASONAL, 0) * (1.0 if period > 1 else 0.0)
    gamma = gamma * is_seasonal
    long_gamma = gamma * (1.0 if long_period > 1 else 0.0)
    for series in range(len(grid.origin_offsets) - 1):
        start, origin = grid.series_offsets[series], grid.origin_offsets[series]
        y = values[start : grid.series_offsets[series + 1]]
        for phase in range(period):
            store_lanes(short, phase, 0, broadcast_lanes(0.0))
        for phase in range(long_period):
            store_lanes(long, phase, 0, broadcast_lanes(0.0))
        level, slope, errors, count = broadcast_lanes(y[0]), broadcast_lanes(0.0), broadcast_lanes(0.0), 0.0
        weights = broadcast_lanes(1 / LANE_COUNT)
        phase = long_phase = cycle = 0
        for t in range(len(y)):
            predicted = level + slope + load_lanes(short, phase, 0) + load_lanes(long, long_phase, 0)
            one_step[start + t] = sum_lanes(weights * predicted)
            error = y[t] - predicted
            gain, slope_gain = max_lanes(alpha, 1 / (t + 1)), beta
            if cycle == 0:
                gain, slope_gain = max_lanes(gain - is_seasonal, 1 / (t + 1)), beta * (1 - is_seasonal)
            level += slope + gain * error
            slope = DAMPING * slope + slope_gain * error
            if t == period - 1:
                for i in range(period):
                    store_lanes(short, i, 0, is_seasonal * (y[i] - level))
            elif cycle:
                short_gain = min_lanes(max_lanes(gamma, is_seasonal * (1 - gain) / (cycle + 1)), 1 - gain)
                store_lanes(short, phase, 0, load_lanes(short, phase, 0) + short_gain * error)
                long_gain = min_lanes(long_gamma, 1 - gain - short_gain)
                store_lanes(long, long_phase, 0, load_lanes(long, long_phase, 0) + long_gain * error)
            if t == period:
                errors, count = broadcast_lanes(0.0), 0.0
            errors, count = discount * errors + abs_lanes(error), discount * count + 1
            weights = compute_smoother_weights(errors, count)
            while origin < grid.origin_offsets[series + 1] and grid.lengths[origin] == t + 1:
                for step_index in range(forecasts.shape[1]):
                    step = grid.steps[origin, step_index]
                    season = load_lanes(short, (t + step) % period, 0) + load_lanes(long, (t + step) % long_period, 0)
                    trend = slope * (step / (1 + (1 - DAMPING) * (step - 1)))
                    forecasts[origin, step_index] = sum_lanes(weights * (level + trend + season))
                origin += 1
            # Counters are faster than integer division.
            phase, cycle = (phase + 1, cycle) if phase + 1 < period else (0, cycle + 1)
            long_phase = long_phase + 1 if long_phase + 1 < long_period else 0
