"""Estimate the time-varying scale of one-step errors."""

from dataclasses import dataclass

import numpy as np

from skedast.models.auto.preprocessing.pipeline import PreprocessedWindows
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.filters import compute_exponential_mean
from skedast.numerics.ragged import Ragged

DEFAULT_POWER, POWER_PRIOR = 0.8, 10.0  # for the exponent in: error scale = constant * level^power
POWER_SHRINKAGE_LENGTH = 100  # in values; a power fitted to fewer would make the backtest errors optimistic
LEVEL_FLOOR = 0.05  # as a fraction of the mean
MIN_COUNT_SCALE = 0.25  # lower bound on the error scale of counts
MIN_WINDOW = 24
WINDOW_FACTORS = (0.35, 1, 3, 10)  # multiples of the default window
EFFECTIVE_ERROR_COUNT = 60.0  # approximate number of errors on which the windows are compared
SEASONAL_WINDOW_CYCLES, SEASONAL_SHRINKAGE = 40, 1.5
MAX_ERROR_RATIO = 4.0  # in running mean absolute errors
MIN_LONG_RUN_FRACTION, MIN_RELATIVE_SCALE = 0.01, 1e-7  # of the long-run error, and of the values' scale
MIN_EFFECT_ERROR_FRACTION = 0.05


@dataclass(frozen=True)
class OneStepVolatility:
    """One-step errors and their scale. The last three fields are per window, and the others per value."""

    predicted: FloatArray  # the one-step forecast
    errors: FloatArray  # divided by `scale_factors`; NaN at missing values
    scale_factors: FloatArray  # product of the level factor and the seasonal factor
    scale: FloatArray  # robust running mean of the absolute errors, including this value's
    seasonal_factors: FloatArray  # factor of this season index, including this value's error
    mean: FloatArray
    level_offset: FloatArray
    power: FloatArray

    def compute_level_factor(self, levels: FloatArray, window_indices: IntArray) -> FloatArray:
        """Return the error scale at `levels`, relative to that at the window's mean."""
        return _compute_level_factor(
            levels, self.mean[window_indices], self.level_offset[window_indices], self.power[window_indices]
        )


def _compute_level_factor(
    levels: FloatArray, mean: FloatArray, level_offset: FloatArray, power: FloatArray
) -> FloatArray:
    return ((np.maximum(levels, 0) + level_offset) / (mean + level_offset)) ** power


def estimate_volatility(history: PreprocessedWindows, one_step: FloatArray) -> OneStepVolatility:
    """Estimate the volatility from the two rows of `one_step` forecasts, weighted by their recent errors."""
    ragged, time_scales, raw_scale = history.ragged, history.time_scales, history.raw.scale
    window = max(2 * time_scales.short_period * time_scales.has_many_cycles, MIN_WINDOW)
    unit = ragged.repeat_per_value(np.where(raw_scale > 0, raw_scale, 1.0))
    abs_errors = np.abs(history.cleaned.values - one_step) / unit
    raw_mae, log_mae = (
        ragged.shift(compute_exponential_mean(row, ragged.offsets, 2 * window), fill=0.0) + 1e-9 for row in abs_errors
    )
    predicted = one_step[0] + (one_step[1] - one_step[0]) / (1 + np.minimum(log_mae / raw_mae, 1e30) ** 8)
    errors = np.where(ragged.step_indices > 0, history.cleaned.values - predicted, np.nan)

    has_level = ~np.isnan(history.log_offset)
    mean = np.where(has_level, history.raw.center, 1.0)
    level_offset = LEVEL_FLOOR * mean + np.nan_to_num(history.log_offset)
    levels = ragged.center(
        np.log(
            _compute_level_factor(
                predicted, ragged.repeat_per_value(mean), ragged.repeat_per_value(level_offset), np.ones(1)
            )
        )
    )
    magnitudes = np.abs(errors) / unit
    logs = ragged.center(np.log(magnitudes + 0.3 * ragged.repeat_per_value(ragged.mean(magnitudes)) + 1e-9))
    # The offset inside the logarithm attenuates the slope by about a third, which the factor 1.4 corrects.
    slope = (1.4 * ragged.sum(levels * logs) + POWER_PRIOR * DEFAULT_POWER) / (ragged.sum(levels**2) + POWER_PRIOR)
    weight = ragged.lengths / (ragged.lengths + POWER_SHRINKAGE_LENGTH)
    power = has_level * np.clip(DEFAULT_POWER + weight * (slope - DEFAULT_POWER), 0, 1)
    factors = _compute_level_factor(
        predicted, ragged.repeat_per_value(mean), ragged.repeat_per_value(level_offset), ragged.repeat_per_value(power)
    )
    errors /= factors

    # The targets include the estimation error of the effects, even where the values are constant.
    effect_error = MIN_EFFECT_ERROR_FRACTION * ragged.mean(np.abs(history.targets - history.cleaned.values) / factors)
    min_scale = MIN_RELATIVE_SCALE * unit + ragged.repeat_per_value(
        np.maximum(effect_error, MIN_COUNT_SCALE * history.is_count)
    )
    seasonal = _estimate_seasonal_factors(ragged, np.abs(errors), min_scale, time_scales.short_period, 2 * window)
    factors *= ragged.shift(seasonal, time_scales.short_period, fill=1.0)
    errors /= ragged.shift(seasonal, time_scales.short_period, fill=1.0)
    scale = np.hypot(_estimate_adaptive_scale(ragged, np.abs(errors), min_scale, window), min_scale)
    return OneStepVolatility(predicted, errors, factors, scale, seasonal, mean, level_offset, power)


def _estimate_seasonal_factors(
    ragged: Ragged, abs_errors: FloatArray, min_scale: FloatArray, period: int, window: int
) -> FloatArray:
    """Return the relative error scale at each value's season index, shrunk toward 1 by its sampling variance."""
    if period == 1:
        return np.ones(len(abs_errors))
    relative = np.minimum(
        abs_errors / (compute_exponential_mean(abs_errors, ragged.offsets, window) + min_scale), 2 * MAX_ERROR_RATIO
    )
    relative[ragged.step_indices < period] = np.nan  # the members have no seasonal estimate in the first cycle
    mean = compute_exponential_mean(relative, ragged.offsets, SEASONAL_WINDOW_CYCLES * period, prior=1) + 0.05
    logs = np.log1p(
        compute_exponential_mean(relative / mean - 1, ragged.offsets, SEASONAL_WINDOW_CYCLES, period, prior=2)
    )
    variance = SEASONAL_SHRINKAGE / np.minimum(ragged.step_indices // period + 1, SEASONAL_WINDOW_CYCLES)
    return np.exp(logs * logs**2 / (logs**2 + variance))


def _estimate_adaptive_scale(ragged: Ragged, abs_errors: FloatArray, min_scale: FloatArray, window: int) -> FloatArray:
    """Return an average of exponential means over several windows, weighted by their recent predictive loss."""
    long_run = compute_exponential_mean(abs_errors, ragged.offsets, 4 * window)
    recent = ragged.shift(compute_exponential_mean(abs_errors, ragged.offsets, 4), fill=0.0)
    clipped = np.minimum(
        abs_errors, MAX_ERROR_RATIO * np.maximum(np.maximum(ragged.shift(long_run, fill=0.0), recent), long_run / 2)
    )
    floor = MIN_LONG_RUN_FRACTION * long_run + MIN_RELATIVE_SCALE * min_scale
    scales = np.array(
        [compute_exponential_mean(clipped, ragged.offsets, factor * window) + floor for factor in WINDOW_FACTORS]
    )
    predicted = np.roll(scales, 1, axis=1) + min_scale
    losses = np.log(predicted / predicted[-1]) + np.minimum(clipped / predicted, 2 * MAX_ERROR_RATIO)
    losses = np.array(
        [compute_exponential_mean(loss - losses[-1], ragged.offsets, 2 * window, prior=window) for loss in losses]
    )
    weights = np.exp(np.clip(-EFFECTIVE_ERROR_COUNT * losses, -50, 50))
    return (weights * scales).sum(axis=0) / weights.sum(axis=0)
