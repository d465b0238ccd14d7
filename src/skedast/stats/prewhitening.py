"""Prewhitening: remove the conditional mean, so that variance tests apply to the innovations.

    change[t] = season + trend + g y[t - 1] + lagged changes + seasonally lagged changes + covariates + error

This nests white noise, autoregressions, random walks and trends. On a series that is only detrended, variance
tests mistake autocorrelation for heteroskedasticity.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from skedast.data.covariates import encode_covariates
from skedast.data.panel import Panel
from skedast.data.panel_subsets import get_season_indices
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.ragged import Ragged, fill_nan_with_zero
from skedast.stats.lag_regression import UNUSED_LAG, LaggedTerm, fit_lag_regression

MAX_LAGS, MIN_OBSERVATIONS_PER_LAG = 8, 20
MIN_CYCLES_FOR_SEASON, MIN_CYCLES_FOR_SEASONAL_LAGS, MIN_CYCLES_FOR_LONG_SEASON = 2, 5, 8
MIN_RANGE_RATIO_FOR_LOG, MAX_LOG_ERROR_RATIO = 1.2, 0.98
SEASONALITY_ALPHA, PREDICTABILITY_ALPHA = 0.005, 1e-4


class PrewhiteningResult(NamedTuple):
    errors: FloatArray  # per value, in the original units; NaN during warm-up, and 0 for an exact fit
    is_multiplicative: BoolArray  # whether the log scale gave smaller errors
    has_varying_mean: BoolArray  # whether the regression is significant at PREDICTABILITY_ALPHA
    residual_df: IntArray
    is_seasonal: BoolArray
    season_statistic: FloatArray  # F statistic of the seasonal means
    season_p_value: FloatArray


def standardize_covariates(panel: Panel, ragged: Ragged) -> dict[str, FloatArray]:
    terms = encode_covariates(panel.covariates, panel.covariate_values)
    return {name: ragged.standardize(values) for name, values in terms.items()}


def prewhiten_series(panel: Panel, ragged: Ragged, values: FloatArray) -> PrewhiteningResult:
    """Fit the conditional mean to `values`, or to their logs if that gives a smaller mean absolute error."""
    raw_fit = _fit_conditional_mean(panel, ragged, values)
    minima, maxima = (extreme.reduceat(values, ragged.offsets[:-1]) for extreme in (np.fmin, np.fmax))
    is_candidate = (
        panel.is_positive & (minima > 0) & (maxima > MIN_RANGE_RATIO_FOR_LOG * minima) & raw_fit.has_varying_mean
    )
    if not is_candidate.any():
        return raw_fit
    log_fit = _fit_conditional_mean(panel, ragged, np.log(np.where(ragged.repeat_per_value(is_candidate), values, 1.0)))
    errors = -values * np.expm1(-log_fit.errors)
    is_better = is_candidate & (ragged.mean(np.abs(errors)) < MAX_LOG_ERROR_RATIO * ragged.mean(np.abs(raw_fit.errors)))
    fields = (np.where(is_better, *pair) for pair in zip(log_fit[2:], raw_fit[2:], strict=True))
    return PrewhiteningResult(np.where(ragged.repeat_per_value(is_better), errors, raw_fit.errors), is_better, *fields)


def _fit_conditional_mean(panel: Panel, ragged: Ragged, values: FloatArray) -> PrewhiteningResult:
    period, count, level = panel.period, ragged.count(values), ragged.standardize(values)
    std = np.sqrt(ragged.mean(ragged.center(values) ** 2))
    change, has_cycles = ragged.diff(level), (count > MIN_CYCLES_FOR_SEASON * period + 2) & (period > 1)
    season_indices = get_season_indices(panel, period) * ragged.repeat_per_value(has_cycles)
    lags = np.minimum(count // MIN_OBSERVATIONS_PER_LAG, MAX_LAGS)

    def build_terms(past: FloatArray, max_lags: IntArray) -> list[LaggedTerm]:
        changes = [LaggedTerm(past, np.where(lag <= max_lags, lag, UNUSED_LAG)) for lag in range(1, max_lags.max() + 1)]
        return [LaggedTerm(ragged.normalized_time), LaggedTerm(level, 1), *changes]

    # At most one lag here, because a full period of lags would absorb the seasonal effect.
    terms = build_terms(fill_nan_with_zero(change), np.minimum(lags, 1))
    statistic, p_value = fit_lag_regression(ragged, change, terms, season_indices).run_f_test(
        fit_lag_regression(ragged, change, terms)
    )
    is_seasonal = p_value < SEASONALITY_ALPHA

    cycle = np.where(is_seasonal, period, 1)
    season_indices *= ragged.repeat_per_value(is_seasonal)
    for long_period in (round(season) for season in panel.seasons[1:] if season % period == 0):
        is_long = is_seasonal & (count >= MIN_CYCLES_FOR_LONG_SEASON * long_period)
        cycle = np.where(is_long, long_period, cycle)
        season_indices = np.where(
            ragged.repeat_per_value(is_long), get_season_indices(panel, long_period), season_indices
        )
    past = fill_nan_with_zero(fit_lag_regression(ragged, change, [], season_indices, with_residuals=True).residuals)
    terms = build_terms(past, lags)
    has_seasonal_lags = is_seasonal & (count >= MIN_CYCLES_FOR_SEASONAL_LAGS * period)
    for lag in (period - 1, period, period + 1, cycle):
        terms.append(LaggedTerm(past, np.where(has_seasonal_lags & (lag > lags), lag, UNUSED_LAG)))
    for covariate in map(fill_nan_with_zero, standardize_covariates(panel, ragged).values()):
        terms += [LaggedTerm(covariate), LaggedTerm(covariate, 1)]
    fit = fit_lag_regression(ragged, change, terms, season_indices, with_residuals=True)
    errors = fit.residuals * ragged.repeat_per_value(std * (fit.rss > 0))
    # With skewed errors, insignificant fitted values would spuriously explain the error magnitudes.
    explained = fit.row_counts * ragged.mean((level + 0 * errors) ** 2) - fit.rss
    has_varying_mean = ~(
        chdtrc(fit.row_counts - fit.residual_df, np.maximum(explained / fit.residual_variance, 0))
        > PREDICTABILITY_ALPHA
    )
    return PrewhiteningResult(
        errors, np.zeros(len(ragged), bool), has_varying_mean, fit.residual_df, is_seasonal, statistic, p_value
    )
