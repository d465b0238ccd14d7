"""Statistics of each series' standardized one-step errors, which the model assumes to be independent N(0, 1)."""

import math
from typing import NamedTuple

import numpy as np

from skedast.core.estimate import OneStepForecast
from skedast.data.panel import Panel
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import jit_internal, kernel
from skedast.numerics.threads import map_chunks

MIN_ERROR_COUNT = 8
MEMORY_FRACTION = 0.25  # of the error count: the age at which an error's weight has fallen by a factor of e


class ErrorStatistics(NamedTuple):
    """One entry per series. The level is the one-step mean over the one-step standard deviation.

    The errors are standardized to a mean square of 1, and divided by (level / `base_level`) ** `level_power`.
    """

    counts: FloatArray  # 0 for a series with fewer than MIN_ERROR_COUNT errors, or with an exact fit
    level_power: FloatArray
    base_level: FloatArray  # the geometric mean
    min_level: FloatArray
    recent_mean: FloatArray  # the three recent statistics are exponentially weighted
    recent_abs_mean: FloatArray
    recent_mean_square: FloatArray
    trend_r_squared: FloatArray  # the fraction of the values' variance that a straight line explains


def compute_error_statistics(panel: Panel, one_step: OneStepForecast) -> ErrorStatistics:
    statistics = ErrorStatistics(*np.zeros((len(ErrorStatistics._fields), len(panel))))
    minima = np.where(panel.is_positive, panel.minima, 0.0)

    def process_chunk(start: int, stop: int) -> None:
        buffer = np.empty((2, panel.lengths[start:stop].max()))
        _fill_statistics(panel.values, panel.offsets, start, stop, one_step, minima, buffer, statistics)

    map_chunks(process_chunk, panel.offsets)
    return statistics


@kernel
def _fill_statistics(
    values: FloatArray,
    offsets: IntArray,
    start: int,
    stop: int,
    one_step: OneStepForecast,
    minima: FloatArray,
    buffer: FloatArray,
    result: ErrorStatistics,
) -> None:
    """Fill `result` for the series in range(start, stop). `minima` is 0 for a series that is not positive."""
    errors, log_levels = buffer[0], buffer[1]
    for index in range(start, stop):
        count, log_sum, min_level = 0, 0.0, math.inf
        squares = half_power_squares = full_power_squares = 0.0
        for t in range(offsets[index], offsets[index + 1]):
            error = (values[t] - one_step.mean[t]) / one_step.std[t]
            if abs(error) < 1e100:
                level = max(one_step.mean[t], minima[index]) / one_step.std[t] if minima[index] > 0 else 1.0
                errors[count], log_levels[count] = error, math.log(level)
                squares += error * error
                half_power_squares += error * error / level
                full_power_squares += error * error / (level * level)
                count, log_sum, min_level = count + 1, log_sum + log_levels[count], min(min_level, level)
        if count < MIN_ERROR_COUNT or not 0 < full_power_squares < math.inf:
            continue

        # The posterior mean of the powers 0, 1/2 and 1, each with its own maximum-likelihood variance.
        log_base = log_sum / count
        half_score = -0.5 * count * (math.log(half_power_squares / squares) + log_base)
        full_score = -0.5 * count * (math.log(full_power_squares / squares) + 2 * log_base)
        best = max(0.0, half_score, full_score)
        half_weight, full_weight = math.exp(half_score - best), math.exp(full_score - best)
        power = (half_weight / 2 + full_weight) / (math.exp(-best) + half_weight + full_weight)
        power = power if minima[index] > 0 else 0.0

        decay, rms = math.exp(-1 / (MEMORY_FRACTION * count)), math.sqrt(squares / count)
        weight = total = abs_total = square_total = 0.0
        for t in range(count):
            error = errors[t] / rms * math.exp(power * (log_base - log_levels[t]))
            weight, total = decay * weight + 1, decay * total + error
            abs_total, square_total = decay * abs_total + abs(error), decay * square_total + error * error
        if not 0 < square_total < math.inf:
            continue
        result.counts[index], result.level_power[index] = count, power
        result.base_level[index], result.min_level[index] = math.exp(log_base), min_level
        result.recent_mean[index], result.recent_abs_mean[index] = total / weight, abs_total / weight
        result.recent_mean_square[index] = square_total / weight
        result.trend_r_squared[index] = _compute_trend_r_squared(values[offsets[index] : offsets[index + 1]])


@jit_internal
def _compute_trend_r_squared(y: FloatArray) -> float:
    first = math.nan
    count = t_sum = y_sum = tt_sum = ty_sum = yy_sum = 0.0
    for t in range(len(y)):
        if not math.isnan(y[t]):
            first = first if count else y[t]
            value = y[t] - first  # avoids cancellation at a large level
            count, t_sum, y_sum = count + 1, t_sum + t, y_sum + value
            tt_sum, ty_sum, yy_sum = tt_sum + t * t, ty_sum + t * value, yy_sum + value * value
    covariance, variance = ty_sum - t_sum * y_sum / count, yy_sum - y_sum * y_sum / count
    return covariance / variance * covariance / (tt_sum - t_sum * t_sum / count) if 0 < variance < math.inf else 0.0
