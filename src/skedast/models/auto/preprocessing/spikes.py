"""Detect recurring spikes: isolated deviations that form a separate mode, and are too many to be corrupt values."""

from typing import NamedTuple

import numpy as np

from skedast.data.panel import Panel
from skedast.data.panel_subsets import select_series
from skedast.models.auto.preprocessing.cleaning import CleaningResult
from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, concatenate_ranges, count_by_series
from skedast.numerics.ragged import Ragged
from skedast.stats.anomalies import MEDIAN_HALF_WINDOW, score_deviations
from skedast.stats.medians import compute_group_medians

MIN_SPIKE_COUNT = 3  # fewer may be corrupt values
MIN_SPIKE_SCORE = 5.0  # in robust standard deviations
# Spikes are a separate mode if those beyond one of these scores outnumber the values just below it by MODE_RATIO.
MODE_SCORES, MODE_BAND_FRACTION, MODE_RATIO = (6.0, 20.0), 0.58, 2.0
MAX_DIFFERENCE_RATIO = 0.55  # of the squared mean to the mean square of absolute differences; 0.64 for normal noise
MAX_ZERO_FRACTION, MAX_DOWNWARD_FRACTION = 0.75, 0.25
MIN_RECURRENCE_SCORE = 3.5  # in standard deviations of the count of spikes that recur a season apart
CORRUPT_SIZE_RATIO, CORRUPT_LOG_STDS = 10.0, 2.0


class Spikes(NamedTuple):
    indices: IntArray  # into the values of the windows
    sizes: FloatArray  # signed
    baselines: FloatArray

    def mask_values(self, windows: Panel) -> Panel:
        """Return `windows` with NaN for the spikes."""
        if not len(self.indices):
            return windows
        values = windows.values.copy()
        values[self.indices] = np.nan
        return windows.with_values(values, has_true_zero=True)


NO_SPIKES = Spikes(np.zeros(0, np.int64), np.zeros(0), np.zeros(0))


def find_spikes(windows: Panel, time_scales: TimeScales, is_count: BoolArray, min_score: float) -> Spikes:
    """Return the values beyond `min_score` robust standard deviations, in the windows where those are spikes."""
    if min_score == np.inf or not len(rows := np.flatnonzero(_has_heavy_tails(windows, time_scales))):
        return NO_SPIKES
    panel = select_series(windows, rows)
    ragged, (sizes, scales) = Ragged(panel.offsets), score_deviations(panel)
    baselines = panel.values - sizes
    scales = np.fmax(scales, ragged.repeat_per_value(is_count[rows]) * np.sqrt(np.fmax(baselines, 1)))
    scores = sizes / np.where(scales > 0, scales, np.inf)
    # Among zeros, an ordinary nonzero value is no spike.
    typical = compute_group_medians(ragged, np.where(panel.values != 0, np.abs(panel.values), np.nan))
    scores[(np.abs(baselines) < typical / 2) & (np.abs(panel.values) < 2 * typical) & (scores > 0)] = 0
    is_spike = _select_spikes(ragged, scores, min_score, time_scales)
    is_down = _select_spikes(ragged, -scores, min_score, time_scales)
    is_rare = count_by_series(-scores > min_score, ragged.offsets) <= MAX_DOWNWARD_FRACTION * panel.observed
    is_spike |= is_down & ragged.repeat_per_value(is_rare)
    is_spike &= ~find_corrupt_sizes(ragged, np.abs(np.where(is_spike, sizes, 0)))
    indices = concatenate_ranges(windows.offsets[rows], panel.lengths)
    return Spikes(indices[is_spike], sizes[is_spike], baselines[is_spike])


def restore_sparse_events(windows: Panel, cleaned: CleaningResult) -> CleaningResult:
    """Restore the outliers of a nonnegative window that is mostly zero, unless corrupt: they are its demand."""
    if not cleaned.outlier_counts.any():
        return cleaned
    is_sparse = count_by_series(windows.values == 0, windows.offsets) >= MAX_ZERO_FRACTION * windows.observed
    is_restored = windows.repeat_per_value(is_sparse & (windows.minima == 0) & windows.is_ratio_scale) & np.isnan(
        cleaned.values
    )
    if not is_restored.any():
        return cleaned
    is_restored &= (windows.values > 0) & ~find_corrupt_sizes(Ragged(windows.offsets), windows.values)
    return cleaned._replace(
        values=np.where(is_restored, windows.values, cleaned.values),
        outlier_counts=np.maximum(cleaned.outlier_counts - count_by_series(is_restored, windows.offsets), 0),
    )


def find_corrupt_sizes(ragged: Ragged, sizes: FloatArray) -> BoolArray:
    """Return a mask of the one or two largest positive `sizes` of a series, if they are far beyond all its others."""
    result, indices = np.zeros(len(sizes), bool), np.flatnonzero(sizes > 0)
    series, logs = np.searchsorted(ragged.offsets, indices, side="right") - 1, np.log(sizes[indices])
    is_removed, count = np.zeros(len(indices), bool), len(ragged)

    def compute_maxima() -> FloatArray:
        maxima = np.full(count, -np.inf)
        np.maximum.at(maxima, series[~is_removed], logs[~is_removed])
        return maxima

    maxima = compute_maxima()
    for _ in range(MIN_SPIKE_COUNT - 1):
        is_removed |= logs == maxima[series]
        removed_maxima, maxima = maxima, compute_maxima()
        counts, sums, squares = (np.bincount(series, logs**power * ~is_removed, count) for power in range(3))
        stds = np.sqrt((np.maximum(squares - sums**2 / np.maximum(counts, 1), 0) + 1) / np.maximum(counts, 1))
        is_corrupt = removed_maxima > maxima + np.log(CORRUPT_SIZE_RATIO) + CORRUPT_LOG_STDS * stds
        is_corrupt &= (counts > 0) & (np.bincount(series, is_removed, count) < MIN_SPIKE_COUNT)
        result[indices[is_removed & is_corrupt[series]]] = True
    return result


def _has_heavy_tails(windows: Panel, time_scales: TimeScales) -> BoolArray:
    """Return a mask of the windows that may have spikes, from a statistic that is cheaper than a median."""
    ragged, result = Ragged(windows.offsets), np.zeros(len(windows), bool)
    for lag in {1, time_scales.frequent_period}:
        differences = np.abs(ragged.diff(windows.values, lag))
        result |= ragged.mean(differences) ** 2 < MAX_DIFFERENCE_RATIO * ragged.mean(differences**2)
    return result & (count_by_series(windows.values == 0, ragged.offsets) < MAX_ZERO_FRACTION * windows.observed)


def _select_spikes(ragged: Ragged, scores: FloatArray, min_score: float, time_scales: TimeScales) -> BoolArray:
    """Return a mask of the upward spikes. A long run is a change of level, and a seasonal spike is a season."""
    is_spike, result = scores > min_score, np.zeros(len(scores), bool)
    if count_by_series(is_spike, ragged.offsets).max() < MIN_SPIKE_COUNT:
        return result
    is_first = is_spike & ~(np.roll(is_spike, 1) & (ragged.step_indices > 0))
    runs = np.cumsum(is_first)[is_spike] - 1
    is_spike[is_spike] = np.bincount(runs)[runs] <= MEDIAN_HALF_WINDOW
    for period in {round(season) for season in time_scales.seasons} | {time_scales.long_period} - {1}:
        if is_spike.any():
            is_spike &= ~_find_seasonal_spikes(ragged, is_spike, period, int(period > time_scales.frequent_period))
    for threshold in MODE_SCORES:
        spike_counts = count_by_series(is_spike & is_first & (scores > threshold), ragged.offsets)
        is_below = (scores > MODE_BAND_FRACTION * threshold) & (scores <= threshold)
        is_mode = spike_counts >= np.maximum(MODE_RATIO * count_by_series(is_below, ragged.offsets), MIN_SPIKE_COUNT)
        result |= is_spike & ragged.repeat_per_value(is_mode)
    return result


def _find_seasonal_spikes(ragged: Ragged, is_spike: BoolArray, period: int, tolerance: int) -> BoolArray:
    """Return a mask of the spikes that are `period` +/- `tolerance` steps from another, if that is significant."""
    indices, lags = np.flatnonzero(is_spike), period + np.arange(-tolerance, tolerance + 1)
    series, lags = np.searchsorted(ragged.offsets, indices, side="right") - 1, np.append(lags, -lags)
    neighbors = indices[:, None] + lags
    is_inside = (neighbors >= ragged.offsets[series, None]) & (neighbors < ragged.offsets[series + 1, None])
    is_pair = is_inside & is_spike.take(neighbors, mode="clip")
    rates = count_by_series(is_spike, ragged.offsets) / ragged.lengths
    observed, trials = (np.bincount(series, mask.sum(axis=1), len(ragged)) / 2 for mask in (is_pair, is_inside))
    is_seasonal = observed > trials * rates + MIN_RECURRENCE_SCORE * np.sqrt(trials * rates)
    is_seasonal &= observed > trials / (2 * len(lags))
    result = np.zeros(len(is_spike), bool)
    result[indices] = is_pair.any(axis=1) & is_seasonal[series]
    return result
