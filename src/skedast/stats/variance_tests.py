"""Tests of constant error variance.

The classical tests use squared errors. The robust tests use bounded scale scores (`compute_scale_scores`), so that
heavy tails and outliers are not mistaken for heteroskedasticity.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
from scipy.special import chdtrc, fdtr, fdtrc, kolmogorov, ndtr

from skedast.data.panel_subsets import ColumnArrays
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.ragged import Ragged, fill_nan_with_zero
from skedast.stats.correlation import sum_lagged_products
from skedast.stats.lag_regression import UNUSED_LAG, LaggedTerm, LagRegressionFit, fit_lag_regression

SCALE_SCORE_DF = 5.0  # the scores are optimal for Student t errors with these degrees of freedom
CLUSTER_DECAY, CLUSTER_LAGS = 0.8, 20
MIN_CYCLES = 6
MIN_ERROR_COUNT = 10


def run_breusch_pagan_test(
    ragged: Ragged, errors: FloatArray, regressors: Sequence[FloatArray], is_studentized: bool
) -> ColumnArrays:
    """Regress squared errors on `regressors`: n R^2 (Koenker, 1981), or half the explained sum of squares."""
    fit = fit_lag_regression(
        ragged, ragged.normalize_rms(errors) ** 2, [LaggedTerm(regressor) for regressor in regressors]
    )
    statistic, _ = fit.run_lm_test()
    if not is_studentized:
        statistic *= fit.tss / fit.row_counts / 2
    return {"statistic": statistic, "p_value": chdtrc(fit.rank, statistic), "freedom": fit.rank}


def run_white_test(ragged: Ragged, errors: FloatArray, regressors: Sequence[FloatArray]) -> ColumnArrays:
    """Run the Breusch-Pagan test on `regressors`, their squares and their cross products (White, 1980)."""
    products = [left * right for left, right in combinations_with_replacement(regressors, 2)]
    return run_breusch_pagan_test(ragged, errors, [*regressors, *products], is_studentized=True)


def run_goldfeld_quandt_test(
    ragged: Ragged,
    values: FloatArray,
    regressors: Sequence[FloatArray],
    order: FloatArray | None,
    drop: float,
    alternative: str,
) -> ColumnArrays:
    """Divide the residual variance of the last rows by that of the first rows (Goldfeld and Quandt, 1965)."""
    presence = 1 + 0 * np.sum([values, *regressors], axis=0)
    ranks = ragged.cumsum(presence) - 1
    if order is not None:  # rows with a missing value sort last
        ranks[np.lexsort((order * presence, ragged.repeat_per_value(np.arange(len(ragged)))))] = ragged.step_indices
    count, terms = ragged.repeat_per_value(ragged.count(presence)), [LaggedTerm(regressor) for regressor in regressors]
    low_end = (count * (1 - drop) / 2).astype(np.int64)
    is_low, is_high = ranks < low_end, ranks >= low_end + (count * drop).astype(np.int64)
    low, high = (fit_lag_regression(ragged, np.where(mask, values, np.nan), terms) for mask in (is_low, is_high))
    statistic = high.residual_variance / low.residual_variance
    above, below = (tail(high.residual_df, low.residual_df, statistic) for tail in (fdtrc, fdtr))
    p_value = {"increasing": above, "decreasing": below, "two-sided": 2 * np.minimum(above, below)}
    return {"statistic": statistic, "p_value": p_value[alternative]}


def run_arch_lm_test(ragged: Ragged, errors: FloatArray, lags: IntArray) -> ColumnArrays:
    """Compute n R^2 of the squared errors on their lags (Engle, 1982). A missing lag is replaced by the mean."""
    squares = ragged.center(ragged.normalize_rms(errors) ** 2)
    filled = fill_nan_with_zero(squares)
    terms = [LaggedTerm(filled, np.where(lag <= lags, lag, UNUSED_LAG)) for lag in range(1, lags.max() + 1)]
    # The first `lags` observed errors are excluded, so that a model's warm-up period is not imputed.
    observed_count = ragged.cumsum(1.0 - np.isnan(errors))
    statistic, p_value = fit_lag_regression(
        ragged, np.where(observed_count > ragged.repeat_per_value(lags), squares, np.nan), terms
    ).run_lm_test()
    return {"statistic": statistic, "p_value": p_value, "lags": lags}


def compute_scale_scores(ragged: Ragged, errors: FloatArray) -> FloatArray:
    """Return the standardized Student t scale score, z^2 / (5 + z^2), of the standardized errors z.

    Its mean derivative times z is subtracted. Otherwise, with skewed errors, estimating the mean would distort the
    size of the tests (Im, 2000).
    """
    z = errors / ragged.repeat_per_value(ragged.mean(np.abs(errors)) * np.sqrt(np.pi / 2))
    weight = 1 / (SCALE_SCORE_DF + z * z)
    slope = ragged.repeat_per_value(ragged.mean(2 * SCALE_SCORE_DF * z * weight * weight))
    bounded = z * z * weight - slope * np.clip(z, -3, 3)
    return np.where(ragged.repeat_per_value(ragged.count(z) >= MIN_ERROR_COUNT), ragged.standardize(bounded), np.nan)


def run_regressor_test(ragged: Ragged, scores: FloatArray, regressors: Sequence[FloatArray]) -> ColumnArrays:
    """Compute n R^2 of the scale `scores` on `regressors`."""
    fit = fit_lag_regression(ragged, scores, [LaggedTerm(regressor) for regressor in regressors])
    statistic, p_value = fit.run_lm_test()
    return {"statistic": statistic, "p_value": p_value, "freedom": fit.rank, "slope": fit.coefficients[:, 0]}


def run_levene_test(ragged: Ragged, scores: FloatArray, season_indices: IntArray) -> ColumnArrays:
    """Run Levene's F test for equal mean `scores` at every season index."""
    grouped, pooled = fit_lag_regression(ragged, scores, [], season_indices), fit_lag_regression(ragged, scores, [])
    statistic, _ = grouped.run_f_test(pooled)
    statistic = np.where(grouped.row_counts >= MIN_CYCLES * grouped.intercept_counts, statistic, np.nan)
    df = grouped.intercept_counts - 1
    p_value = fdtrc(df, grouped.residual_df, statistic / _compute_levene_inflation(grouped))
    return {"statistic": statistic, "p_value": p_value, "freedom": df}


def _compute_levene_inflation(fit: LagRegressionFit) -> FloatArray:
    """Return the factor by which estimating the group means inflates F (O'Neill and Mathews, 2000)."""
    per_group = fit.row_counts / fit.intercept_counts
    return per_group / (per_group - 1)


def run_cusum_test(ragged: Ragged, scores: FloatArray) -> ColumnArrays:
    """Compute the maximum absolute cumulative sum of `scores`, which is a Brownian bridge under the null.

    This is the test of Inclan and Tiao (1994), with scale scores instead of squared errors.
    """
    count = ragged.count(scores)
    max_cusum, step = ragged.find_max(np.abs(ragged.cumsum(scores)) + 0 * scores)
    statistic = np.where(max_cusum > 0, max_cusum, np.nan) / np.sqrt(count)
    fraction = ragged.sum(np.where(ragged.step_indices <= ragged.repeat_per_value(step), 1 + 0 * scores, 0)) / count
    explained = statistic**2 / (fraction * (1 - fraction))  # n R^2 of a step function at the break
    return {"statistic": statistic, "p_value": kolmogorov(statistic), "step": step + 1, "explained": explained}


def run_clustering_test(ragged: Ragged, scores: FloatArray) -> ColumnArrays:
    """Compute a one-sided z-score from the exponentially weighted autocorrelations of `scores`."""
    products, weights = (sum_lagged_products(ragged, scores, CLUSTER_LAGS), CLUSTER_DECAY ** np.arange(CLUSTER_LAGS))
    correlations, overlaps = (products / products[:, :1], np.correlate(weights, weights, "full")[CLUSTER_LAGS - 1 :])
    weighted = (correlations[:, 1:] * weights).sum(axis=1) * np.sqrt(ragged.count(scores))
    statistic = weighted / np.sqrt(overlaps[0])
    # n R^2 of the scores on the weighted sum of their lags
    explained = np.maximum(weighted, 0) ** 2 / (2 * (correlations[:, :-1] * overlaps).sum(axis=1) - overlaps[0])
    return {"statistic": statistic, "p_value": ndtr(-statistic), "explained": explained}
