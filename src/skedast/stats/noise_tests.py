"""The Ljung-Box test for autocorrelation and the Jarque-Bera test for normality."""

import numpy as np
from scipy.special import chdtrc

from skedast.data.panel_subsets import ColumnArrays
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.ragged import Ragged
from skedast.stats.correlation import count_observed_pairs, sum_lagged_products

DEFAULT_LAGS, MIN_OBSERVATIONS_PER_LAG = 10, 5
MIN_OBSERVATIONS_FOR_MOMENTS = 4


def compute_default_lags(count: IntArray, period: int) -> IntArray:
    """Return max(10, 2 * period), limited to count / 5."""
    return np.minimum(max(DEFAULT_LAGS, 2 * period), count // MIN_OBSERVATIONS_PER_LAG)


def run_ljung_box_test(
    ragged: Ragged, values: FloatArray, lags: IntArray, model_df: int = 0, is_robust: bool = False
) -> ColumnArrays:
    """Compute n (n + 2) sum(r[k]^2 / (n - k)) (Ljung and Box, 1978), where n - k counts the observed pairs.

    If `is_robust`, the variance of each r[k] is estimated from the data, so that heteroskedasticity is not
    mistaken for autocorrelation (Lobato, Nankervis and Savin, 2001).
    """
    count, z = ragged.count(values), ragged.standardize(values)
    max_lag = int(np.clip(np.minimum(lags, ragged.lengths).max(), 1, None))
    pairs = count_observed_pairs(ragged, values, max_lag)
    variances = pairs * (count / (count + 2))[:, None]
    if is_robust:
        variances = np.maximum(variances, sum_lagged_products(ragged, z * z, max_lag)[:, 1:])
    is_used = (np.arange(max_lag) < lags[:, None]) & (pairs > 0)
    products = sum_lagged_products(ragged, z, max_lag)
    df = is_used.sum(axis=1) - model_df
    statistic = np.where(is_used, products[:, 1:] ** 2 / variances, 0).sum(axis=1)
    statistic = np.where((df > 0) & (lags < count) & (products[:, 0] > 0), statistic, np.nan)
    return {"statistic": statistic, "p_value": chdtrc(df, statistic), "lags": lags}


def run_jarque_bera_test(ragged: Ragged, values: FloatArray) -> ColumnArrays:
    """Compute n (skewness^2 / 6 + (kurtosis - 3)^2 / 24) (Jarque and Bera, 1980)."""
    count, z = ragged.count(values), ragged.standardize(values)
    squares = z * z
    skewness, kurtosis = ragged.mean(squares * z), ragged.mean(squares * squares)
    kurtosis = np.where((count >= MIN_OBSERVATIONS_FOR_MOMENTS) & (kurtosis > 0), kurtosis, np.nan)
    statistic = count * (skewness**2 / 6 + (kurtosis - 3) ** 2 / 24)
    return {"statistic": statistic, "p_value": chdtrc(2, statistic), "skewness": skewness, "kurtosis": kurtosis}
