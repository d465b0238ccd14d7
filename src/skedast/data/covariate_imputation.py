"""Multiple imputation of the missing values of known covariates over a forecast horizon.

Each covariate, or each indicator of a category, is a seasonal mean plus an AR(1) process. A missing value
is drawn from its distribution given the nearest observed values before and after it.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from skedast.data.covariates import Covariate
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.numerics.arrays import BoolArray, FloatArray

IMPUTATION_COUNT = 16
CONTEXT_LENGTH = 512  # steps of history before the origin
MIN_SEASONAL_CYCLES = 3
MIN_EFFECTIVE_COUNT = 2
MAX_AUTOCORRELATION = 0.999
# The imputations of a value lie at these probabilities, so that 16 of them have the exact mean and variance.
STRATA = (np.arange(IMPUTATION_COUNT) + 0.5) / IMPUTATION_COUNT
STRATUM_SCORES = ndtri(STRATA) / ndtri(STRATA).std()


class ConditionalMoments(NamedTuple):
    """Arrays of shape (origin, time)."""

    mean: FloatArray
    std: FloatArray
    lag_correlation: FloatArray  # with the previous step; 0 if that is observed
    residuals: FloatArray  # from the seasonal mean; 0 where missing


class ImputationDraws(NamedTuple):
    mask: BoolArray  # (origin, step), of the missing cells
    scores: FloatArray  # (missing cell, imputation), for a continuous covariate
    probabilities: FloatArray  # (missing cell, imputation), for a discrete one


def impute_covariates(panel: Panel, origins: Origins, values: FloatArray) -> FloatArray:
    """Return copies of `values` (known covariate, origin, step) with NaN imputed, along a new last axis.

    An origin's imputations depend only on its own history and `values`. Events, and a covariate with no
    observed value, remain NaN.
    """
    known = [(index, covariate) for index, covariate in enumerate(panel.covariates) if covariate.is_known]
    rows = [row for row, (_, covariate) in enumerate(known) if not covariate.events]
    steps = origins.lengths[:, None] + np.arange(-CONTEXT_LENGTH, 0)
    indices = panel.offsets[origins.series, None] + np.maximum(steps, 0)
    timelines = [
        np.hstack([np.where(steps >= 0, panel.covariate_values[known[row][0], indices], np.nan), values[row]])
        for row in rows
    ]
    moments = [_compute_moments(timeline, panel.period) for timeline in timelines]
    is_missing = np.isnan(values[rows])
    result = np.repeat(values[..., None], IMPUTATION_COUNT, axis=-1)
    scores = _sample_scores(moments, is_missing)
    strata = scores.argsort(kind="stable").argsort()
    # Stratification gives a single covariate its exact distribution, but would distort a correlation.
    scores = np.where(is_missing.sum(axis=0)[..., None] == 1, STRATUM_SCORES[strata], scores)
    for index, (row, mask) in enumerate(zip(rows, is_missing, strict=True)):
        draws = ImputationDraws(mask, scores[index, mask], STRATA[strata[index, mask]])
        result[row, mask] = _compute_values(known[row][1], timelines[index], moments[index], panel.period, draws)
    return result


def _compute_values(
    covariate: Covariate, timeline: FloatArray, moments: ConditionalMoments, period: int, draws: ImputationDraws
) -> FloatArray:
    """Return the imputed values, of shape (missing cell, imputation)."""
    mask, scores, probabilities = draws

    def select_cells(array: FloatArray) -> FloatArray:
        return array[:, CONTEXT_LENGTH:][mask][:, None]

    origin_indices = np.nonzero(mask)[0][:, None]
    low, high = np.fmin.reduce(timeline, axis=1), np.fmax.reduce(timeline, axis=1)
    if covariate.kind == "categorical":
        indicators = (
            np.where(np.isnan(timeline), np.nan, timeline == code) for code in range(len(covariate.categories))
        )
        means = [select_cells(_compute_moments(indicator, period).mean) for indicator in indicators]
        cumulative = np.cumsum(np.clip(means, 0, 1), axis=0)
        codes = (cumulative < probabilities * cumulative[-1]).sum(axis=0)
        return np.where(np.isnan(low[origin_indices]), np.nan, codes)
    is_binary = ~((timeline > low[:, None]) & (timeline < high[:, None])).any(axis=1)
    mean, low, high = select_cells(moments.mean), low[origin_indices], high[origin_indices]
    binary = np.where(mean > high - probabilities * (high - low), high, low)
    normal = mean + select_cells(moments.std) * scores
    return np.where(is_binary[origin_indices], binary, normal)


def _compute_moments(timeline: FloatArray, period: int) -> ConditionalMoments:
    is_observed, length = ~np.isnan(timeline), timeline.shape[1]
    level = _compute_mean(timeline)
    level = level + _estimate_season(timeline - level, period)
    residuals = timeline - level
    variance = _compute_mean(residuals**2)
    # From the differences, so that a trend has the right one-step variance.
    differences = np.diff(residuals)
    semivariance = _compute_mean(differences**2) / 2
    # The sample variance omits the error of the level, which a forecast then adds: 2 / effective sample size.
    effective_count = (
        is_observed.sum(axis=1, keepdims=True) * semivariance / np.where(variance > 0, 2 * variance, np.inf)
    )
    variance *= 1 + 2 / np.maximum(effective_count, MIN_EFFECTIVE_COUNT)
    phi = 1 - semivariance / np.where(variance > 0, variance, np.inf)
    phi = np.clip(phi, 0, MAX_AUTOCORRELATION) * ~np.isnan(differences).all(axis=1, keepdims=True)

    residuals, times = np.nan_to_num(residuals), np.arange(length)
    previous = np.maximum.accumulate(np.where(is_observed, times, -1), axis=1)
    following = np.minimum.accumulate(np.where(is_observed, times, length)[:, ::-1], axis=1)[:, ::-1]
    # `left` and `right` are the correlations with the nearest observed values.
    left = np.where(previous >= 0, phi ** np.maximum(times - previous, 1), 0.0)
    right = np.where(following < length, phi ** np.maximum(following - times, 1), 0.0)
    before, after = (np.take_along_axis(residuals, indices % length, axis=1) for indices in (previous, following))
    denominator = 1 - (left * right) ** 2
    mean = level + (left * (1 - right**2) * before + right * (1 - left**2) * after) / denominator
    fraction = np.where(is_observed, 0.0, (1 - left**2) * (1 - right**2) / denominator)
    # The regression coefficient on the previous step, times the ratio of the standard deviations.
    slope = phi * (1 - right**2) / (1 - (phi * right) ** 2)
    lag_correlation = slope * np.sqrt(np.roll(fraction, 1, axis=1) / np.where(is_observed, np.inf, fraction))
    return ConditionalMoments(mean, np.sqrt(variance * fraction), np.minimum(lag_correlation, 1), residuals)


def _compute_mean(values: FloatArray) -> FloatArray:
    """Return the mean along axis 1, kept as an axis, ignoring NaN; 0 if all values are NaN."""
    count = (~np.isnan(values)).sum(axis=1, keepdims=True)
    return np.nansum(values, axis=1, keepdims=True) / np.maximum(count, 1)


def _estimate_season(centered: FloatArray, period: int) -> FloatArray:
    """Return the seasonal means by time, shrunk by their F statistic (James-Stein)."""
    length = centered.shape[1]
    padded = np.pad(centered, ((0, 0), (0, -length % period)), constant_values=np.nan)
    phase_means = _compute_mean(padded.reshape(len(centered), -1, period))[:, 0]
    season = phase_means[:, np.arange(length) % period]
    count = (~np.isnan(centered)).sum(axis=1, keepdims=True)
    within = _compute_mean((centered - season) ** 2)
    between = _compute_mean(centered**2) - within
    noise = within * (period - 1) / np.maximum(count - period, 1)
    shrinkage = np.maximum(between - noise, 0) / np.where(between > 0, between, np.inf)
    return season * shrinkage * (count >= MIN_SEASONAL_CYCLES * period)


def _sample_scores(moments: list[ConditionalMoments], is_missing: BoolArray) -> FloatArray:
    """Return normal scores (covariate, origin, step, imputation), correlated like the residuals."""
    covariate_count, origin_count, _ = is_missing.shape
    residuals = np.stack([moment.residuals for moment in moments], axis=1)
    residuals /= np.maximum(np.linalg.norm(residuals, axis=-1, keepdims=True), np.finfo(float).tiny)
    factors = np.linalg.cholesky(residuals @ residuals.mT + 1e-9 * np.eye(covariate_count))
    correlations = np.stack([moment.lag_correlation[:, CONTEXT_LENGTH:] for moment in moments], axis=1)
    has_missing = is_missing.any(axis=0)
    draw_indices = np.cumsum(has_missing, axis=1) - 1
    noise = _sample_orthogonal((draw_indices.max() + 1) * covariate_count)
    noise = noise.reshape(-1, covariate_count, IMPUTATION_COUNT)
    result = np.zeros((*is_missing.shape, IMPUTATION_COUNT))
    scores = np.zeros((origin_count, covariate_count, IMPUTATION_COUNT))
    for step in np.flatnonzero(has_missing.any(axis=0)):
        correlation = correlations[:, :, step, None]
        scores = correlation * scores + np.sqrt(1 - correlation**2) * (factors @ noise[draw_indices[:, step]])
        if covariate_count < IMPUTATION_COUNT:  # the sample correlations can then be exact
            scores = factors @ _orthonormalize(scores)
        result[:, :, step] = scores.swapaxes(0, 1)
    return result * np.sqrt(IMPUTATION_COUNT)


def _sample_orthogonal(count: int) -> FloatArray:
    """Return `count` fixed random unit vectors of mean 0, in orthogonal groups to reduce sampling error."""
    group_size = IMPUTATION_COUNT - 1
    draws = np.random.default_rng(0).standard_normal((-(-count // group_size), group_size, IMPUTATION_COUNT))
    return _orthonormalize(draws - draws.mean(axis=-1, keepdims=True)).reshape(-1, IMPUTATION_COUNT)[:count]


def _orthonormalize(matrices: FloatArray) -> FloatArray:
    """Apply Gram-Schmidt to the rows of each matrix."""
    basis, triangle = np.linalg.qr(matrices.mT)
    return basis.mT * np.sign(np.diagonal(triangle, axis1=1, axis2=2))[..., None]
