"""Unit root and stationarity tests: augmented Dickey-Fuller, KPSS and variance ratio."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy.special import ndtr

from skedast.data.panel_subsets import ColumnArrays
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.ragged import Ragged, fill_nan_with_zero
from skedast.stats.correlation import estimate_long_run_variance, sum_lagged_products
from skedast.stats.lag_regression import UNUSED_LAG, LaggedTerm, LagRegressionFit, fit_lag_regression


class MacKinnonSurface(NamedTuple):
    """MacKinnon's response surfaces: for the p-value (1994), and for the critical values (1996, 2010)."""

    statistic_bounds: tuple[float, float]
    split_point: float
    lower_coefficients: tuple[float, ...]  # polynomial from the statistic to the z-score, up to `split_point`
    upper_coefficients: tuple[float, ...]
    critical_coefficients: tuple[tuple[float, ...], ...]  # at 1%, 5% and 10%, as polynomials in 1 / rows


# Ordered by the number of deterministic terms.
MACKINNON_SURFACES = {
    "none": MacKinnonSurface(
        (-19.04, np.inf),
        -1.04,
        (0.6344, 1.2378, 0.032496),
        (0.4797, 0.93557, -0.06999, 0.033066),
        ((-2.56574, -2.2358, -3.627), (-1.941, -0.2686, -3.365, 31.223), (-1.61682, 0.2656, -2.714, 25.364)),
    ),
    "constant": MacKinnonSurface(
        (-18.83, 2.74),
        -1.61,
        (2.1659, 1.4412, 0.038269),
        (1.7339, 0.93202, -0.12745, -0.010368),
        ((-3.43035, -6.5393, -16.786, -79.433), (-2.86154, -2.8903, -4.234, -40.04), (-2.56677, -1.5384, -2.809)),
    ),
    "linear": MacKinnonSurface(
        (-16.18, 0.7),
        -2.89,
        (3.2512, 1.6047, 0.049588),
        (2.5261, 0.61654, -0.37956, -0.060285),
        (
            (-3.95877, -9.0531, -28.428, -134.155),
            (-3.41049, -4.3904, -9.036, -45.374),
            (-3.12705, -2.5856, -3.925, -22.38),
        ),
    ),
}
# Kwiatkowski, Phillips, Schmidt and Shin (1992), table 1.
KPSS_LEVELS = (0.10, 0.05, 0.025, 0.01)
KPSS_CRITICAL_VALUES = {"constant": (0.347, 0.463, 0.574, 0.739), "linear": (0.119, 0.146, 0.176, 0.216)}
MIN_KPSS_OBSERVATIONS = 4


def compute_schwert_lags(count: IntArray) -> IntArray:
    return np.ceil(12 * (count / 100) ** 0.25).astype(np.int64)


def run_adf_test(
    ragged: Ragged, values: FloatArray, trend: str, lags: int | None = None, criterion: str = "aic"
) -> ColumnArrays:
    """Compute the t statistic of g in change[t] = trend + g y[t - 1] + lagged changes + error.

    A missing lagged change is replaced by the mean change, so each missing value removes at most 2 rows.
    """
    surface, deterministic = MACKINNON_SURFACES[trend], list(MACKINNON_SURFACES).index(trend)
    level = ragged.standardize(values) if deterministic else ragged.normalize_rms(values)
    change = ragged.diff(level)
    filled = np.where(
        np.isnan(change) & (ragged.step_indices > 0), ragged.repeat_per_value(ragged.mean(change)), change
    )

    def fit_regression(counts: IntArray, is_level_last: bool) -> LagRegressionFit:
        changes = [LaggedTerm(filled, np.where(lag <= counts, lag, UNUSED_LAG)) for lag in range(1, counts.max() + 1)]
        terms = [LaggedTerm(ragged.normalized_time)] * (deterministic == 2)
        terms += [*changes, LaggedTerm(level, 1)] if is_level_last else [LaggedTerm(level, 1), *changes]
        return fit_lag_regression(ragged, change, terms, has_intercept=deterministic > 0)

    if lags is None:
        count = ragged.count(change) + 1
        max_lags = np.clip(count // 2 - deterministic - 1, 0, compute_schwert_lags(count))
        lag_counts = _select_lag_count(fit_regression(max_lags, is_level_last=False), max_lags, criterion)
    else:
        lag_counts = np.full(len(ragged), lags)
    final = fit_regression(lag_counts, is_level_last=True)
    statistic = np.where(final.effects[:, -1] != 0, final.last_t_statistic, np.nan)
    bounded = np.clip(statistic, *surface.statistic_bounds)
    score = np.where(
        bounded <= surface.split_point,
        polyval(bounded, surface.lower_coefficients),
        polyval(bounded, surface.upper_coefficients),
    )
    critical = {
        f"critical_{percent}": polyval(1 / np.maximum(final.row_counts, 1), polynomial)
        for percent, polynomial in zip((1, 5, 10), surface.critical_coefficients, strict=True)
    }
    p_value = np.where(statistic > surface.statistic_bounds[1], 1.0, ndtr(score))
    return {"statistic": statistic, "p_value": p_value, "lags": lag_counts, **critical}


def _select_lag_count(full: LagRegressionFit, max_lags: IntArray, criterion: str) -> IntArray:
    """Minimize `criterion` over 0 to `max_lags` lags. The models are nested, so one factorization scores them all."""
    explained = full.effects[:, full.effects.shape[1] - max_lags.max() :] ** 2
    omitted = np.pad(np.cumsum(explained[:, ::-1], axis=1)[:, ::-1], ((0, 0), (0, 1)))
    counts, rows = np.arange(max_lags.max() + 1), full.row_counts[:, None]
    rss = full.rss[:, None] + omitted
    scores = rows * np.log(rss) + counts * (2 if criterion == "aic" else np.log(rows))
    return np.argmin(np.where((counts <= max_lags[:, None]) & (rss > 0), scores, np.inf), axis=1)


def run_kpss_test(ragged: Ragged, values: FloatArray, trend: str, lags: IntArray | int | None = None) -> ColumnArrays:
    """Compute the sum of squared partial sums of the detrended series, divided by n^2 times its long-run variance.

    If `lags` is None, it is selected as in Hobijn, Franses and Ooms (2004).
    """
    errors = ragged.standardize(values)
    if trend == "linear":
        line = fit_lag_regression(ragged, errors, [LaggedTerm(ragged.normalized_time)], with_residuals=True)
        errors = line.residuals * ragged.repeat_per_value(line.rss > 0)
    count = ragged.count(errors)
    if lags is None:
        pilot = (count ** (2 / 9)).astype(np.int64)
        lag = np.arange(pilot.max() + 1)
        products = sum_lagged_products(ragged, errors, int(pilot.max())) * (lag <= pilot[:, None])
        ratio = 2 * (products * lag).sum(axis=1) / (2 * products.sum(axis=1) - products[:, 0])
        lags = np.nan_to_num(1.1447 * np.cbrt(ratio * ratio * count)).clip(max=count).astype(np.int64)
    lag_counts = np.clip(lags, 0, np.maximum(count - 1, 0)).astype(np.int64)
    sums = ragged.cumsum(errors) + 0 * errors  # NaN at missing values
    variance = np.where(count >= MIN_KPSS_OBSERVATIONS, estimate_long_run_variance(ragged, errors, lag_counts), np.nan)
    statistic = ragged.sum(sums * sums) / count**2 / np.where(variance > 0, variance, np.nan)
    table = KPSS_CRITICAL_VALUES[trend]
    critical = {
        f"critical_{percent}": np.full(len(ragged), table[index]) for percent, index in ((1, 3), (5, 1), (10, 0))
    }
    return {"statistic": statistic, "p_value": np.interp(statistic, table, KPSS_LEVELS), "lags": lag_counts, **critical}


def run_variance_ratio_test(ragged: Ragged, values: FloatArray, lags: int) -> ColumnArrays:
    """Compare the variance of `lags`-step changes with `lags` times the variance of one-step changes.

    This is the overlapping, unbiased, heteroskedasticity-robust form of Lo and MacKinlay (1988).
    """
    level = ragged.standardize(values)
    change = ragged.diff(level)
    drift, count = ragged.repeat_per_value(ragged.mean(change)), ragged.count(change)
    squares, long_squares = (change - drift) ** 2, (ragged.diff(level, lags) - lags * drift) ** 2
    total = ragged.sum(squares)
    total = np.where((count > lags) & (ragged.count(long_squares) > 0) & (total > 1e-20), total, np.nan)
    ratio = ragged.mean(long_squares) / (lags * (1 - lags / count)) / (total / (count - 1))
    weights = 2 * (1 - np.arange(1, lags) / lags)
    products = sum_lagged_products(ragged, fill_nan_with_zero(squares), lags - 1)[:, 1:]
    variance = (products * weights**2).sum(axis=1) / total**2
    statistic = (ratio - 1) / np.sqrt(np.where(variance > 1e-14, variance, np.nan))
    return {"statistic": statistic, "p_value": 2 * ndtr(-np.abs(statistic)), "ratio": ratio}
