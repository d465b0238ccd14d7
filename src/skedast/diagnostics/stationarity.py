"""Classification as white noise, stationary, random walk or trending, and selection of differencing orders."""

import numpy as np

from skedast.data.panel import Panel
from skedast.data.panel_subsets import ColumnArrays, get_season_indices
from skedast.numerics.arrays import BoolArray, FloatArray
from skedast.numerics.ragged import Ragged
from skedast.stats.correlation import estimate_long_run_variance
from skedast.stats.differencing_order import (
    apply_differences,
    select_difference_order,
    select_seasonal_difference_order,
)
from skedast.stats.lag_regression import LaggedTerm, fit_lag_regression
from skedast.stats.noise_tests import compute_default_lags, run_ljung_box_test
from skedast.stats.strength import compute_stl_strengths
from skedast.stats.unit_root import compute_schwert_lags, run_adf_test

STATIONARITY_KINDS = ("white noise", "stationary", "random walk", "trending")
WHITE_NOISE, STATIONARY, RANDOM_WALK, TRENDING = range(4)
# Any one of several tests can change the classification, so each uses a level below 5%.
WHITE_NOISE_ALPHA, UNIT_ROOT_ALPHA = 0.01, 0.025
SLOPE_T_THRESHOLD, DRIFT_T_THRESHOLD = 3.3, 2.8
SEGMENT_COUNT, SEGMENT_T_THRESHOLD = 6, 5.0


def classify_stationarity(
    panel: Panel, ragged: Ragged, values: FloatArray, shifts: FloatArray, is_seasonal: BoolArray
) -> ColumnArrays:
    """Classify each series after removing its seasonal means and level `shifts`."""
    level, count = ragged.standardize(values), ragged.count(values)
    season_indices = get_season_indices(panel, panel.period) * ragged.repeat_per_value(is_seasonal)
    line = fit_lag_regression(
        ragged,
        level,
        [LaggedTerm(ragged.standardize(shifts)), LaggedTerm(ragged.normalized_time)],
        season_indices,
        with_residuals=True,
    )
    slope = line.coefficients[:, 1]
    adjusted = line.residuals + ragged.repeat_per_value(slope) * ragged.normalized_time

    change, lags = ragged.diff(adjusted), compute_schwert_lags(count)
    drift = ragged.mean(change) / np.sqrt(estimate_long_run_variance(ragged, ragged.center(change), lags) / count)
    slope_score = line.effects[:, 1] / np.sqrt(estimate_long_run_variance(ragged, line.residuals, lags))
    is_trend_stationary = _is_white_noise(ragged, line.residuals) | _is_mean_reverting(ragged, adjusted, "linear")
    is_trending = (np.abs(drift) > DRIFT_T_THRESHOLD) | (
        is_trend_stationary & (np.abs(slope_score) > SLOPE_T_THRESHOLD)
    )
    is_trending |= _compute_segment_t_statistic(ragged, values) > SEGMENT_T_THRESHOLD
    is_exact = line.rss == 0
    cases = {
        TRENDING: np.where(is_exact, np.abs(slope) > 1e-6, is_trending),
        WHITE_NOISE: _is_white_noise(ragged, adjusted) & ~is_exact,
        STATIONARY: is_exact | _is_mean_reverting(ragged, adjusted, "constant"),
    }
    kind = np.select(list(cases.values()), list(cases), RANDOM_WALK)

    trend_strength, season_strength = compute_stl_strengths(panel.with_values(values))
    seasonal = select_seasonal_difference_order(panel, season_strength) * is_seasonal
    kpss_order = select_difference_order(ragged, apply_differences(ragged, values, seasonal, panel.period))
    is_nonstationary = kind >= RANDOM_WALK
    needs_second = (kpss_order > 1) & ~_is_mean_reverting(ragged, change, "constant") if (kpss_order > 1).any() else 0
    return {
        "kind": kind,
        "is_rising": slope > 0,
        "differences": is_nonstationary * (np.where(seasonal, kpss_order > 0, 1) + needs_second),
        "seasonal_differences": seasonal,
        "trend_strength": trend_strength,
        "season_strength": season_strength,
    }


def _compute_segment_t_statistic(ragged: Ragged, values: FloatArray) -> FloatArray:
    """Return the larger t statistic of the differences and log differences between consecutive segment means."""
    is_present = ~np.isnan(values)
    keys = (
        ragged.repeat_per_value(np.arange(len(ragged))) * SEGMENT_COUNT
        + ragged.step_indices * SEGMENT_COUNT // ragged.repeat_per_value(ragged.lengths)
    )[is_present]
    totals, counts = (np.bincount(keys, x, len(ragged) * SEGMENT_COUNT) for x in (values[is_present], None))
    means = (totals / counts).reshape(-1, SEGMENT_COUNT)
    increments = np.diff([means, np.log(means)])
    return np.fmax(*np.abs(increments.mean(axis=2)) / increments.std(axis=2, ddof=1)) * np.sqrt(SEGMENT_COUNT - 1)


def _is_white_noise(ragged: Ragged, values: FloatArray) -> BoolArray:
    lags = compute_default_lags(ragged.count(values), 1)
    return run_ljung_box_test(ragged, values, lags, is_robust=True)["p_value"] > WHITE_NOISE_ALPHA


def _is_mean_reverting(ragged: Ragged, values: FloatArray, trend: str) -> BoolArray:
    return run_adf_test(ragged, values, trend, criterion="bic")["p_value"] < UNIT_ROOT_ALPHA
