"""Detection of outliers and level shifts from rolling medians of the seasonally adjusted series."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skedast.data.panel import Panel
from skedast.data.panel_subsets import get_season_indices, select_series
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, concatenate_ranges, count_by_series
from skedast.numerics.ragged import Ragged
from skedast.stats.medians import compute_group_medians, compute_rolling_median

DEFAULT_Z_THRESHOLD = 6.0  # robust z-score
MEDIAN_HALF_WINDOW = 4  # per side: a run of up to 4 values can be outliers, and a longer run is a level shift
SCALE_HALF_WINDOW = 10
SHIFT_WINDOW, PERSISTENCE_CYCLES = 2 * MEDIAN_HALF_WINDOW + 1, 4
MIN_OBSERVATIONS, MIN_CYCLES = 12, 4
MAX_WINDOW = 49
MAD_TO_STD = 1.4826


class Anomalies(NamedTuple):
    """Arrays aligned with `panel.values`."""

    sizes: FloatArray  # in the units of the series
    scores: FloatArray  # robust z-scores; 0 where there is no anomaly


class _AdjustedPanel(NamedTuple):
    panel: Panel
    ragged: Ragged
    values: FloatArray  # minus their seasonal medians
    season_indices: IntArray  # in the longest period removed

    def select_series(self, is_selected: BoolArray) -> tuple[_AdjustedPanel, IntArray]:
        """Return the series that `is_selected` marks, and the indices of their values."""
        panel = select_series(self.panel, np.flatnonzero(is_selected))
        indices = concatenate_ranges(self.panel.offsets[:-1][is_selected], panel.lengths)
        return _AdjustedPanel(panel, Ragged(panel.offsets), self.values[indices], self.season_indices[indices]), indices


class _MedianChanges(NamedTuple):
    medians: FloatArray  # centered on each value
    before: FloatArray
    shifts: FloatArray
    scale: FloatArray  # of `shifts`


def detect_outliers(panel: Panel, threshold: float = DEFAULT_Z_THRESHOLD) -> Anomalies:
    """Score deviations from the rolling median by the largest of the global, local and seasonal scale estimates."""
    return _detect_on_raw_and_log_scales(_remove_seasonal_medians(panel), _score_outliers, threshold, threshold)


def detect_level_shifts(panel: Panel, threshold: float = DEFAULT_Z_THRESHOLD) -> Anomalies:
    """Detect abrupt, persistent changes in the rolling median."""
    return _detect_on_raw_and_log_scales(_remove_seasonal_medians(panel), _score_level_shifts, threshold, threshold)


def detect_large_anomalies(
    panel: Panel, threshold: float, min_outlier_peak: float, min_shift_peak: float
) -> tuple[Anomalies, Anomalies]:
    """Return the outliers and the level shifts, with zero scores in a series whose largest is below the minimum peak.

    This is several times faster than the two detectors, because most series are excluded by a cheap upper bound.
    """
    adjusted = _remove_seasonal_medians(panel)
    return (
        _detect_on_raw_and_log_scales(adjusted, _score_outliers, threshold, min_outlier_peak),
        _detect_on_raw_and_log_scales(adjusted, _score_level_shifts, threshold, min_shift_peak),
    )


def score_deviations(panel: Panel) -> tuple[FloatArray, FloatArray]:
    """Return deviations from a rolling median that resists frequent spikes, and their robust scales."""
    _, ragged, values, season_indices = _remove_seasonal_medians(panel)
    errors = values - compute_rolling_median(ragged, values, SCALE_HALF_WINDOW, SCALE_HALF_WINDOW)
    magnitudes = np.abs(errors)
    local = compute_rolling_median(ragged, magnitudes, MAX_WINDOW // 2, MAX_WINDOW // 2)
    seasonal = compute_group_medians(ragged, magnitudes, season_indices)
    return errors, np.fmax(_estimate_global_scale(ragged, errors), MAD_TO_STD * np.fmax(local, seasonal))


def _detect_on_raw_and_log_scales(
    adjusted: _AdjustedPanel,
    score_anomalies: Callable[[_AdjustedPanel, float, float], Anomalies],
    threshold: float,
    min_peak: float,
) -> Anomalies:
    """Require an anomaly in a positive series to also exceed `threshold / 2` on the log scale."""
    panel, result = adjusted.panel, score_anomalies(adjusted, threshold, min_peak)
    result.scores[panel.repeat_per_value(~_has_peak(adjusted.ragged, result.scores, min_peak))] = 0
    candidates = np.flatnonzero(panel.is_positive & (count_by_series(result.scores != 0, panel.offsets) > 0))
    if len(candidates):
        subset = select_series(panel, candidates)
        logs = _remove_seasonal_medians(subset.with_values(np.log(subset.values)))
        log_result = score_anomalies(logs, threshold / 2, threshold / 2)
        result.scores[concatenate_ranges(panel.offsets[candidates], subset.lengths)] *= log_result.scores != 0
    return result


def _has_peak(ragged: Ragged, scores: FloatArray, min_peak: float) -> BoolArray:
    """Return a mask of the series with a score whose magnitude exceeds `min_peak`."""
    return np.fmax.reduceat(np.abs(scores), ragged.offsets[:-1]) > min_peak


def _remove_seasonal_medians(panel: Panel) -> _AdjustedPanel:
    ragged, values, season_indices = Ragged(panel.offsets), panel.values.copy(), np.zeros(len(panel.values), np.int64)
    for period in (round(season) for season in panel.seasons if season % panel.period == 0 or season < 60):
        has_cycles = ragged.repeat_per_value(panel.observed >= MIN_CYCLES * period)
        if has_cycles.any():
            season_indices = np.where(has_cycles, get_season_indices(panel, period), season_indices)
            half_window = min(max(period // 2, MEDIAN_HALF_WINDOW), MAX_WINDOW // 2)
            season = compute_group_medians(
                ragged, values - compute_rolling_median(ragged, values, half_window, half_window), season_indices
            )
            values -= np.where(has_cycles, season, 0)
    return _AdjustedPanel(panel, ragged, values, season_indices)


def _estimate_global_scale(ragged: Ragged, errors: FloatArray) -> FloatArray:
    """Return the robust scale per value, from the nonzero errors only: most errors of sparse counts are 0."""
    magnitudes = np.abs(errors)
    tolerance = 1e-9 * ragged.repeat_per_value(ragged.mean(magnitudes))
    nonzero = np.where(magnitudes > tolerance, magnitudes, np.nan)
    is_known = ragged.repeat_per_value(ragged.count(nonzero) > MEDIAN_HALF_WINDOW)
    return MAD_TO_STD * np.where(is_known, compute_group_medians(ragged, nonzero), tolerance)


def _estimate_local_scale(ragged: Ragged, errors: FloatArray) -> FloatArray:
    magnitudes = np.abs(errors)
    return MAD_TO_STD * compute_rolling_median(ragged, magnitudes, SCALE_HALF_WINDOW, SCALE_HALF_WINDOW)


def _score_outliers(adjusted: _AdjustedPanel, threshold: float, min_peak: float) -> Anomalies:
    _, ragged, values, _ = adjusted
    # A trend biases the ends.
    values = values - compute_group_medians(ragged, ragged.diff(values)) * ragged.step_indices
    errors = values - compute_rolling_median(ragged, values, MEDIAN_HALF_WINDOW, MEDIAN_HALF_WINDOW)
    scale, scores = _estimate_global_scale(ragged, errors), np.zeros(len(values))
    # The other scales can only reduce a score.
    if (is_candidate := _has_peak(ragged, errors / scale, min_peak)).any():
        (panel, ragged, _, season_indices), indices = adjusted.select_series(is_candidate)
        sizes = errors[indices]
        scale = np.fmax(scale[indices], _estimate_local_scale(ragged, sizes))
        scale = np.fmax(scale, MAD_TO_STD * compute_group_medians(ragged, np.abs(sizes), season_indices))
        scores[indices] = _apply_threshold(threshold, panel, sizes, sizes / scale)
    return Anomalies(errors, scores)


def _score_level_shifts(adjusted: _AdjustedPanel, threshold: float, min_peak: float) -> Anomalies:
    _, ragged, values, _ = adjusted
    medians = compute_rolling_median(ragged, values, MEDIAN_HALF_WINDOW, MEDIAN_HALF_WINDOW)
    # The medians of the SHIFT_WINDOW values before each value, and of those that start with it.
    before = ragged.shift(medians, MEDIAN_HALF_WINDOW + 1)
    shifts = ragged.shift(medians, -MEDIAN_HALF_WINDOW) - before
    shifts[np.isnan(values)] = np.nan
    shifts -= compute_group_medians(ragged, shifts)
    scale, scores = _estimate_global_scale(ragged, shifts), np.zeros(len(values))
    if (is_candidate := _has_peak(ragged, shifts / scale, min_peak)).any():
        candidates, indices = adjusted.select_series(is_candidate)
        changes = _MedianChanges(medians[indices], before[indices], shifts[indices], scale[indices])
        scores[indices] = _score_median_changes(candidates, changes, threshold, min_peak)
    return Anomalies(shifts, scores)


def _score_median_changes(
    adjusted: _AdjustedPanel, changes: _MedianChanges, threshold: float, min_peak: float
) -> FloatArray:
    """Return the scores of the abrupt and persistent `changes`, and 0 for the others."""
    (panel, ragged, values, _), (medians, before, shifts, scale) = adjusted, changes
    previous = ragged.shift(values)
    # A shift is abrupt if this value is nearer the new level, and the previous value nearer the old level.
    previous = np.where(np.isnan(previous), before, previous)
    is_abrupt = ((values - before) / shifts > 0.5) & ((previous - before) / shifts < 0.5)
    noise = values - medians
    scores = shifts / np.fmax(
        scale, np.fmax(_estimate_global_scale(ragged, noise), _estimate_local_scale(ragged, noise)) / 2
    )
    jumps = np.where(is_abrupt & (np.abs(scores) > threshold), np.abs(values - previous), 0.0)
    indices = _find_largest_jumps(panel, jumps)
    is_persistent = np.zeros(len(values), bool)
    if len(peaks := indices[np.abs(scores[indices]) > min_peak]):
        span = int(np.clip(PERSISTENCE_CYCLES * panel.period, 2 * SHIFT_WINDOW, 2 * MAX_WINDOW))
        has_candidate = ragged.repeat_per_value(np.bincount(panel.series_indices[peaks], minlength=len(ragged)) > 0)
        candidates = np.where(has_candidate, values, np.nan)
        long_shifts = compute_rolling_median(ragged, candidates, 0, span - 1) - compute_rolling_median(
            ragged, candidates, span, 0
        )
        is_persistent[indices] = (long_shifts - compute_group_medians(ragged, long_shifts))[indices] / shifts[
            indices
        ] > 0.5
        is_persistent[indices] &= ~_is_reversed_by_end(panel, values, medians, indices, before, shifts, span)
    return _apply_threshold(threshold, panel, shifts, scores * is_persistent)


def _is_reversed_by_end(
    panel: Panel,
    values: FloatArray,
    medians: FloatArray,
    indices: IntArray,
    before: FloatArray,
    shifts: FloatArray,
    span: int,
) -> BoolArray:
    """Return a mask of the shifts at `indices` that last at most half of `span` if the latest level continues.

    The end of such an excursion is not persistent, so its start must not be either, although it fills most of the
    values that follow it.
    """
    ends, positions = panel.offsets[panel.series_indices[indices] + 1], indices[:, None] + np.arange(span)
    levels, sizes = before[indices], shifts[indices]
    is_shifted = (values.take(positions, mode="clip") - levels[:, None]) / sizes[:, None] > 0.5
    durations = (is_shifted & (positions < ends[:, None])).sum(axis=1)
    return (ends - indices < span) & ((medians[ends - 1] - levels) / sizes < 0.5) & (2 * durations <= span)


def _find_largest_jumps(panel: Panel, jumps: FloatArray) -> IntArray:
    """Return the indices of the positive `jumps` that are the first maximum within SHIFT_WINDOW - 1 steps."""
    indices, lags = np.flatnonzero(jumps > 0), np.arange(1 - SHIFT_WINDOW, SHIFT_WINDOW)
    series, neighbors = panel.series_indices[indices, None], indices[:, None] + lags
    is_inside = (neighbors >= panel.offsets[series]) & (neighbors < panel.offsets[series + 1])
    return indices[np.where(is_inside, jumps.take(neighbors, mode="clip"), 0).argmax(axis=1) == SHIFT_WINDOW - 1]


def _apply_threshold(threshold: float, panel: Panel, sizes: FloatArray, scores: FloatArray) -> FloatArray:
    is_nonzero = np.abs(sizes) > panel.repeat_per_value(1e-9 * np.fmax(panel.maxima, -panel.minima))
    is_anomaly = (np.abs(scores) > threshold) & is_nonzero & panel.repeat_per_value(panel.observed >= MIN_OBSERVATIONS)
    return np.where(is_anomaly, scores, 0.0)
