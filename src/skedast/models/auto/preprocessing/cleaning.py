"""Detect structural zeros, outliers and level shifts in windows, and impute missing values."""

from typing import NamedTuple

import numpy as np

from skedast.data.panel import Panel
from skedast.models.auto.preprocessing.windows import SURPRISAL_THRESHOLD
from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, concatenate_ranges, count_by_series
from skedast.numerics.filters import compute_exponential_mean
from skedast.numerics.jit import kernel
from skedast.numerics.ragged import Ragged
from skedast.stats.anomalies import MIN_OBSERVATIONS, detect_large_anomalies

# In robust standard deviations. Smaller anomalies are kept, because the forecast should allow for their recurrence.
OUTLIER_THRESHOLD, LEVEL_SHIFT_THRESHOLD, RECURRENCE_THRESHOLD = 20.0, 10.0, 5.0
MAX_OUTLIER_FRACTION = 0.02
MIN_STRUCTURAL_ZERO_CYCLES, LEVEL_CYCLES = 3, 4
NOISE_WINDOW = 24
MIN_COUNT_NOISE = 2.0
FINAL_SPIKE_RANGE_RATIO = 3.0  # times the range of the other values
EXTREME_VALUE_RATIO = 500.0  # times the next largest value


class CleaningResult(NamedTuple):
    values: FloatArray
    outlier_counts: IntArray  # per window
    is_shift: BoolArray  # per value: True at the first value of a new level


def find_structural_zeros(windows: Panel, period: int) -> BoolArray:
    """Return a `(window, phase)` mask of phases that are always zero while the other phases rarely are.

    The phase is the season index, counted from the window's start.
    """
    ragged, is_zero = Ragged(windows.offsets), windows.values == 0
    if period == 1 or not is_zero.any():
        return np.zeros((len(windows), 1), bool)
    cells = windows.series_indices * period + ragged.step_indices % period
    zeros, nonzeros = (
        np.bincount(cells, mask, len(windows) * period).reshape(-1, period)
        for mask in (is_zero, np.abs(windows.values) > 0)
    )
    is_all_zero = nonzeros == 0
    zero_fraction = ((zeros * ~is_all_zero).sum(axis=1) + 1) / (((zeros + nonzeros) * ~is_all_zero).sum(axis=1) + 2)
    is_significant = -zeros * np.log(zero_fraction)[:, None] > SURPRISAL_THRESHOLD
    return (
        is_all_zero & is_significant & (zeros >= MIN_STRUCTURAL_ZERO_CYCLES) & ~is_all_zero.all(axis=1, keepdims=True)
    )


def expand_structural_zeros(windows: Panel, is_structural_zero: BoolArray) -> BoolArray:
    """Return the `(window, phase)` mask `is_structural_zero` as a mask over `windows.values`."""
    phases = Ragged(windows.offsets).step_indices % is_structural_zero.shape[1]
    return is_structural_zero[windows.series_indices, phases]


def fill_structural_zeros(windows: Panel, is_structural_zero: BoolArray, time_scales: TimeScales) -> FloatArray:
    """Return the values with the running level at each structural zero.

    Such a phase is never observed, so imputing it from the previous cycle would make it a random walk.
    """
    if not is_structural_zero.any():
        return windows.values
    levels = compute_exponential_mean(windows.values, windows.offsets, LEVEL_CYCLES * time_scales.short_period)
    # The level is 0 until the first observed value.
    return np.where(expand_structural_zeros(windows, is_structural_zero) & (levels != 0), levels, windows.values)


def find_extreme_values(panel: Panel) -> BoolArray:
    """Return a mask over `panel.values` of outliers that can be detected without a scale estimate.

    A value is marked if its magnitude is at least EXTREME_VALUE_RATIO times that of every other value in its series,
    and the series has another nonzero value.
    """
    ragged, magnitudes = Ragged(panel.offsets), np.nan_to_num(np.abs(panel.values))
    is_high = EXTREME_VALUE_RATIO * magnitudes > panel.repeat_per_value(np.fmax(panel.maxima, -panel.minima))
    is_unique = (count_by_series(is_high, ragged.offsets) == 1) & (count_by_series(magnitudes > 0, ragged.offsets) > 1)
    return is_high & panel.repeat_per_value(is_unique)


def clean_windows(windows: Panel, time_scales: TimeScales, is_count: BoolArray) -> CleaningResult:
    """Replace outliers with NaN, and adjust the values before each level shift to the new level."""
    values, ragged = windows.values.copy(), Ragged(windows.offsets)
    with np.errstate(divide="ignore", invalid="ignore"):
        outliers, shifts = detect_large_anomalies(
            windows, RECURRENCE_THRESHOLD, OUTLIER_THRESHOLD, LEVEL_SHIFT_THRESHOLD
        )
    # A run of equal counts has zero noise, so a change of one unit would have an infinite score.
    min_noise = ragged.repeat_per_value(is_count) * MIN_COUNT_NOISE
    is_outlier = _is_nonrecurring_anomaly(ragged, outliers.scores, OUTLIER_THRESHOLD, time_scales) & (
        np.abs(outliers.sizes) > OUTLIER_THRESHOLD * min_noise
    )
    is_outlier &= ragged.repeat_per_value(
        count_by_series(is_outlier, ragged.offsets) <= 1 + MAX_OUTLIER_FRACTION * ragged.lengths
    )
    if is_outlier.any():
        is_outlier &= _is_spike(ragged, np.where(is_outlier, np.nan, values), values, outliers.sizes)
    is_outlier |= find_extreme_values(windows) & ragged.repeat_per_value(windows.observed < MIN_OBSERVATIONS)
    # Keep two or more trailing outliers: they may start a new level, which the intervals must allow for.
    last_inlier = np.maximum.reduceat(np.where(is_outlier, -1, ragged.step_indices), ragged.offsets[:-1])
    is_outlier &= ragged.step_indices < ragged.repeat_per_value(
        np.where(last_inlier < ragged.lengths - 2, last_inlier, ragged.lengths)
    )
    values[is_outlier] = np.nan
    is_shift = _is_nonrecurring_anomaly(ragged, shifts.scores, LEVEL_SHIFT_THRESHOLD, time_scales) & (
        np.abs(shifts.sizes) > LEVEL_SHIFT_THRESHOLD * min_noise
    )
    for index in np.flatnonzero(is_shift).tolist():
        window = np.searchsorted(ragged.offsets, index, side="right") - 1
        before, after = values[ragged.offsets[window] : index], values[index : ragged.offsets[window + 1]]
        _adjust_for_level_shift(before, after, shifts.sizes[index], windows.is_ratio_scale)
    return CleaningResult(values, count_by_series(is_outlier, ragged.offsets), is_shift)


def _is_spike(ragged: Ragged, inliers: FloatArray, values: FloatArray, sizes: FloatArray) -> BoolArray:
    """Return a mask of values that deviate from the inliers on both sides, unlike those on a step or steep slope.

    A trailing value may start a new level, so it must deviate by FINAL_SPIKE_RANGE_RATIO times the inliers' range.
    """
    indices, starts = np.arange(len(values)), ragged.offsets[:-1]
    before = np.maximum.accumulate(np.where(np.isnan(inliers), -1, indices))
    after = np.minimum.accumulate(np.where(np.isnan(inliers), len(values), indices)[::-1])[::-1]
    is_first, is_last = before < ragged.repeat_per_value(starts), after >= ragged.repeat_per_value(ragged.offsets[1:])
    with np.errstate(divide="ignore", invalid="ignore"):
        left, right = ((values - inliers.take(side, mode="clip")) / sizes > 0.5 for side in (before, after))
    value_range = np.fmax.reduceat(inliers, starts) - np.fmin.reduceat(inliers, starts)
    return (left | is_first) & np.where(
        is_last, np.abs(sizes) > FINAL_SPIKE_RANGE_RATIO * ragged.repeat_per_value(value_range), right
    )


def _is_nonrecurring_anomaly(
    ragged: Ragged, scores: FloatArray, threshold: float, time_scales: TimeScales
) -> BoolArray:
    """Return a mask of `scores` beyond `threshold` that have no similar score one season earlier or later."""
    is_anomaly = np.abs(scores) > threshold
    indices = np.flatnonzero(is_anomaly)
    if len(indices) and time_scales.seasons:
        periods = [round(season) for season in time_scales.seasons]
        lags = np.array([sign * period + offset for period in periods for sign in (-1, 1) for offset in (-1, 0, 1)])
        times = ragged.step_indices[indices, None] + lags
        is_inside = (times >= 0) & (times < ragged.repeat_per_value(ragged.lengths)[indices, None]) & (np.abs(lags) > 1)
        ratios = scores[np.where(is_inside, indices[:, None] + lags, 0)] / scores[indices, None]
        is_anomaly[indices] = ~(is_inside & (ratios > 0.1)).any(axis=1)
    return is_anomaly


def _adjust_for_level_shift(before: FloatArray, after: FloatArray, shift: float, has_true_zero: bool) -> None:
    """Move `before` by `shift` in place, and rescale its deviations as far as the noise scales with the level."""
    old, new = before[~np.isnan(before)][-NOISE_WINDOW:], after[~np.isnan(after)][:NOISE_WINDOW]
    if min(len(old), len(new)) < 2:
        return
    level, gain = np.median(old), 1.0
    old_noise, new_noise = (np.abs(np.diff(side)).mean() for side in (old, new))
    if has_true_zero and min(level, level + shift, old_noise) > 0:
        gain = float(np.median([new_noise / old_noise, 1, 1 + shift / level]))
    is_never_negative = has_true_zero and min(np.nanmin(before), np.nanmin(after)) >= 0
    if is_never_negative and (np.nanmin(before) - level) * gain + level + shift < 0 < level + shift:
        gain = 1 + shift / level  # otherwise the earlier values would be clipped at zero
    before[:] = np.maximum((before - level) * gain + level + shift, 0 if is_never_negative else -np.inf)


def impute_from_past(values: FloatArray, offsets: IntArray, period: int) -> FloatArray:
    """Replace each NaN with the value one `period` earlier plus the recent seasonal difference."""
    result = values.copy()
    if np.isnan(values).any():
        present = np.append(np.flatnonzero(~np.isnan(values)), 0)
        leading = np.clip(present[np.searchsorted(present[:-1], offsets[:-1])] - offsets[:-1], 0, np.diff(offsets))
        result[concatenate_ranges(offsets[:-1], leading)] = np.repeat(values[offsets[:-1] + leading], leading)
        _impute_in_place(result, offsets, period)
    return result


@kernel
def _impute_in_place(values: FloatArray, offsets: IntArray, period: int) -> None:
    for window in range(len(offsets) - 1):
        y, drift = values[offsets[window] : offsets[window + 1]], 0.0
        low = high = y[0]
        for t in range(1, len(y)):
            if y[t] != y[t]:
                y[t] = min(max(y[t - period] + drift, low), high) if t >= period > 1 else y[t - 1]
            elif t >= period:
                drift += (y[t] - y[t - period] - drift) / 3
            low, high = min(low, y[t]), max(high, y[t])
