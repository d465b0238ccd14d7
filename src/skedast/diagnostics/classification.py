"""Classification of a block of series by stationarity, seasonality and variance pattern."""

from dataclasses import replace

import numpy as np

from skedast.data.panel import Panel
from skedast.data.panel_subsets import ColumnArrays, concatenate_columns, select_series
from skedast.diagnostics.heteroskedasticity import LEVEL_PATTERN, classify_heteroskedasticity, flatten_test_results
from skedast.diagnostics.stationarity import classify_stationarity
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, count_by_series
from skedast.numerics.ragged import Ragged
from skedast.stats import noise_tests, unit_root
from skedast.stats.anomalies import detect_level_shifts, detect_outliers
from skedast.stats.period_detection import find_periods
from skedast.stats.prewhitening import prewhiten_series

# Thresholds on p in std ~ level^p: the log is preferred to the square root above the first two.
LOG_POWER_THRESHOLD, MULTIPLICATIVE_LOG_POWER_THRESHOLD, MIN_TRANSFORM_POWER = 0.7, 0.5, 0.2
NO_TRANSFORM, SQRT, LOG = range(3)


def classify_with_detected_periods(panel: Panel, ragged: Ragged) -> ColumnArrays:
    """Classify each series at its detected period, for integer time indices, which imply no seasonality."""
    periods = np.nan_to_num(find_periods(ragged, panel.values)[0][:, 0], nan=1).astype(np.int64)
    results = []
    for period in np.unique(periods).tolist():
        subset = replace(select_series(panel, np.flatnonzero(periods == period)), seasons=(period,) * (period > 1))
        results.append(classify_series(subset, Ragged(subset.offsets)))
    order = np.argsort(np.argsort(periods, kind="stable"))
    return {name: column[order] for name, column in concatenate_columns(results).items()}


def classify_series(panel: Panel, ragged: Ragged) -> ColumnArrays:
    is_outlier, shifts = detect_outliers(panel).scores != 0, detect_level_shifts(panel)
    clean = np.where(is_outlier, np.nan, panel.values)
    steps = np.where(shifts.scores != 0, shifts.sizes, 0.0)
    offsets = _accumulate_level_shifts(ragged, steps)
    prewhitened = prewhiten_series(panel, ragged, clean - offsets)
    has_varying_mean = prewhitened.has_varying_mean | (count_by_series(steps != 0, ragged.offsets) > 0)
    fitted = np.where(ragged.repeat_per_value(has_varying_mean), clean - prewhitened.errors, np.nan)
    variance = classify_heteroskedasticity(panel, ragged, prewhitened.errors, fitted)
    transform = select_transform(panel, variance, prewhitened.is_multiplicative)

    scaled = clean
    if transform.any():
        positive = np.maximum(clean, 0)
        transformed = np.where(ragged.repeat_per_value(transform == LOG), np.log(positive), np.sqrt(positive))
        scaled = np.where(ragged.repeat_per_value(transform > 0), transformed, scaled)
    tests = {
        "adf": unit_root.run_adf_test(ragged, panel.values, "constant"),
        "kpss": unit_root.run_kpss_test(ragged, panel.values, "constant"),
        "variance_ratio": unit_root.run_variance_ratio_test(ragged, panel.values, 2),
        "ljung_box": noise_tests.run_ljung_box_test(
            ragged, panel.values, noise_tests.compute_default_lags(panel.observed, panel.period)
        ),
        "season": {"statistic": prewhitened.season_statistic, "p_value": prewhitened.season_p_value},
        "jarque_bera": noise_tests.run_jarque_bera_test(ragged, prewhitened.errors),
    }
    return {
        "transform": transform,
        "period": np.full(len(panel), panel.period),
        "is_seasonal": prewhitened.is_seasonal,
        "is_exact": (ragged.sum(np.abs(prewhitened.errors)) == 0) & (prewhitened.residual_df > 0),
        "outliers": count_by_series(is_outlier, ragged.offsets),
        "level_shifts": count_by_series(steps != 0, ragged.offsets),
        **classify_stationarity(panel, ragged, scaled, offsets, prewhitened.is_seasonal),
        **variance,
        **flatten_test_results(tests),
    }


def _accumulate_level_shifts(ragged: Ragged, steps: FloatArray) -> FloatArray:
    """Return the cumulative sum, scaled per series so that a large series adds no rounding error to a small one."""
    scale = ragged.repeat_per_value(np.maximum(ragged.sum(np.abs(steps)), 1e-300))
    return ragged.cumsum(steps / scale) * scale


def select_transform(panel: Panel, variance: ColumnArrays, is_multiplicative: BoolArray | bool = False) -> IntArray:
    """Return NO_TRANSFORM, SQRT or LOG. The LOG threshold is lower if `is_multiplicative`: logs linearize the mean."""
    needs_transform = (
        (variance["pattern"] == LEVEL_PATTERN) & (variance["power"] > MIN_TRANSFORM_POWER) & (panel.minima >= 0)
    )
    threshold = np.where(is_multiplicative, MULTIPLICATIVE_LOG_POWER_THRESHOLD, LOG_POWER_THRESHOLD)
    return needs_transform * np.where((variance["power"] > threshold) & (panel.minima > 0), LOG, SQRT)
