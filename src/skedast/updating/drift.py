"""Drift detection: find the series whose one-step errors have changed enough since the fit to warrant a refit.

Recent errors are compared with the series' own in-sample errors, so that a misspecified model or a heavy tail is
not reported as drift. Errors are clipped, so that a single outlier is not either.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from skedast.core.estimate import OneStepForecast
from skedast.data.panel import Panel
from skedast.errors import format_count
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.updating.constant_runs import ConstantRuns

RECENT_WINDOWS = (5, 15, 60)  # numbers of errors; the short windows detect a large change sooner
REFERENCE_WINDOW = 120  # in-sample errors
MIN_RECENT_ERRORS, MIN_REFERENCE_ERRORS = 5, 8
ERROR_CLIP_LIMIT = 3.0  # standard deviations
DRIFT_T_THRESHOLD = 3.75
MIN_BIAS, MIN_SCALE_RATIO = 0.5, 1.5  # a smaller change does not warrant a refit, even if significant
MAX_AUTOCORRELATION = 0.9
SERIES_CHUNK_SIZE = 1_000
DRIFT_REASONS = ("", "above the forecasts", "below the forecasts", "larger errors", "smaller errors")
RUN_REASONS = ("run of zeros", "run of a constant")


class DriftStatistics(NamedTuple):
    """The result of the drift tests, with one entry per series."""

    error_counts: IntArray  # the number of errors since the fit that were tested
    bias: FloatArray  # the change in their mean, in standard deviations of the in-sample errors
    scale_ratio: FloatArray  # the ratio of their mean absolute value to that of the in-sample errors
    reason_codes: IntArray

    def build_columns(self, panel: Panel, runs: ConstantRuns) -> dict[str, Any]:
        """Return the columns of `drift`. For a series in `runs`, the run is the reason."""
        codes, (run_starts, run_lengths) = self.reason_codes.copy(), np.zeros((2, len(panel)), np.int64)
        codes[runs.series] = len(DRIFT_REASONS) + (panel.values[runs.starts] != 0)
        run_starts[:] = panel.starts
        run_starts[runs.series], run_lengths[runs.series] = runs.get_start_positions(panel), runs.stops - runs.starts
        reasons = pl.Series(DRIFT_REASONS + RUN_REASONS).gather(codes)
        statistics = {"bias": self.bias, "spread_ratio": self.scale_ratio, "errors": self.error_counts}
        start_times = panel.calendar.times(run_starts).scatter(np.flatnonzero(run_lengths == 0), None)
        return {
            "refit": codes > 0,
            "reason": reasons,
            **statistics,
            "run_start": start_times,
            "run_length": run_lengths,
        }

    def format_notes(self, panel: Panel, runs: ConstantRuns) -> list[str]:
        codes = self.reason_codes.copy()
        codes[runs.series] = 0
        masks = {reason: codes == code for code, reason in enumerate(DRIFT_REASONS) if code}
        descriptions = [f"{reason} ({panel.format_series_names(mask)})" for reason, mask in masks.items() if mask.any()]
        count = format_count(int((codes > 0).sum()), "series")
        notes = [f"{count} drifted enough to refit: {'; '.join(descriptions)}."] * bool(descriptions)
        return runs.format_notes(panel, "ongoing") + notes


def detect_drift(panel: Panel, fitted_lengths: IntArray, predict: Callable[[], OneStepForecast]) -> DriftStatistics:
    """Test each series for drift after its first `fitted_lengths` values. `predict` is called only if needed."""
    count = len(panel)
    result = DriftStatistics(
        np.zeros(count, np.int64), np.full(count, np.nan), np.full(count, np.nan), np.zeros(count, np.int64)
    )
    tested = np.flatnonzero(panel.lengths - fitted_lengths >= MIN_RECENT_ERRORS)
    for start in range(0, len(tested), SERIES_CHUNK_SIZE):
        series = tested[start : start + SERIES_CHUNK_SIZE]
        starts, ends = panel.offsets[series], panel.offsets[series + 1]
        fit_ends = starts + fitted_lengths[series]
        with np.errstate(divide="ignore", invalid="ignore"):
            old = _compute_standardized_errors(panel, predict(), starts, fit_ends, REFERENCE_WINDOW)
            new = _compute_standardized_errors(panel, predict(), fit_ends, ends, RECENT_WINDOWS[-1])
            for field, values in zip(result, _compare_recent_windows(old, new), strict=True):
                field[series] = values
    return result


def _compute_standardized_errors(
    panel: Panel, one_step: OneStepForecast, starts: IntArray, stops: IntArray, max_count: int
) -> FloatArray:
    """Return the last `max_count` standardized errors in [starts, stops), as (series, step) padded with NaN."""
    indices = stops[:, None] - np.arange(min(max_count, int((stops - starts).max())), 0, -1)
    values, mean, std = (array.take(indices, mode="clip") for array in (panel.values, *one_step))
    errors = (values - mean) / std
    return np.where((indices >= starts[:, None]) & np.isfinite(errors), errors, np.nan)


def _compare_recent_windows(old: FloatArray, new: FloatArray) -> DriftStatistics:
    center = _compute_row_means(old)
    # The scale is from the mean absolute deviation, since one outlier would dominate a root mean square.
    scale = np.sqrt(np.pi / 2) * _compute_row_means(np.abs(old - center))
    old, new = (np.clip((errors - center) / scale, -ERROR_CLIP_LIMIT, ERROR_CLIP_LIMIT) for errors in (old, new))
    result = _classify_drift(old, new)
    for window in RECENT_WINDOWS[-2::-1]:
        latest = _classify_drift(old, new[:, -window:])
        is_first = (result.reason_codes == 0) & (latest.reason_codes > 0)
        for field, values in zip(result, latest, strict=True):
            field[is_first] = values[is_first]
    return result


def _classify_drift(old: FloatArray, new: FloatArray) -> DriftStatistics:
    bias, is_biased = _run_mean_shift_test(old, new)
    is_biased &= np.abs(bias) > MIN_BIAS
    # The square root of the absolute value of a normal error is approximately normal.
    _, is_rescaled = _run_mean_shift_test(np.sqrt(np.abs(old)), np.sqrt(np.abs(new)))
    ratio = (_compute_row_means(np.abs(new)) / _compute_row_means(np.abs(old)))[:, 0]
    count = _count_observed(new)
    is_tested = (count >= MIN_RECENT_ERRORS) & (_count_observed(old) >= MIN_REFERENCE_ERRORS)
    conditions = [is_biased & (bias > 0), is_biased, is_rescaled & (ratio > MIN_SCALE_RATIO)]
    reason = np.select([*conditions, is_rescaled & (ratio < 1 / MIN_SCALE_RATIO)], [1, 2, 3, 4], 0) * is_tested
    return DriftStatistics(count, np.where(is_tested, bias, np.nan), np.where(is_tested, ratio, np.nan), reason)


def _run_mean_shift_test(old: FloatArray, new: FloatArray) -> tuple[FloatArray, BoolArray]:
    """Return the change in the mean, and whether a t test with an AR(1) variance inflation finds it significant."""
    mean, count = _compute_row_means(old), _count_observed(old)
    centered, change = old - mean, (_compute_row_means(new) - mean)[:, 0]
    variance = _compute_row_means(centered**2)[:, 0]
    autocovariance = _compute_row_means(centered[:, 1:] * centered[:, :-1])[:, 0]
    correlation = np.clip(autocovariance / variance, 0, MAX_AUTOCORRELATION)
    inflation = (1 + np.nan_to_num(correlation)) / (1 - np.nan_to_num(correlation))
    standard_error = np.sqrt(variance * inflation * (1 / _count_observed(new) + 1 / count))
    t_correction = 1 + (DRIFT_T_THRESHOLD**2 + 1) / (4 * np.maximum(count / inflation - 1, 1))
    return change, np.abs(change) > DRIFT_T_THRESHOLD * t_correction * standard_error


def _count_observed(values: FloatArray) -> IntArray:
    return (~np.isnan(values)).sum(axis=1)


def _compute_row_means(values: FloatArray) -> FloatArray:
    return np.nansum(values, axis=1, keepdims=True) / _count_observed(values)[:, None]
