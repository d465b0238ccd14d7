"""The prior distribution of a series' parameters given its attributes, fitted to the reference series.

On the model scale, a series is a level, a damped drift, covariate effects, seasonal profiles and an error process.
In an additive model, all but the level are in units of the series' error scale, so series of any magnitude pool.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from skedast.models.auto.pooling.attribute_regression import AttributeRegression, SeriesCodes
from skedast.models.auto.pooling.attributes import Attribute
from skedast.models.auto.pooling.components import (
    ErrorProcess,
    RegressionFitter,
    SeasonalPrior,
    estimate_drifts,
    fit_coefficients,
    fit_error_process,
    fit_season,
    subtract_local_mean,
    winsorize_rows,
)
from skedast.models.auto.pooling.observations import ModelScale, Observations, compute_nan_mean
from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.arrays import FloatArray, IntArray

# With few reference series, variances are shrunk to these defaults with the weight of PRIOR_SERIES_COUNT series.
PRIOR_SERIES_COUNT = 2.0
DEFAULT_LEVEL_STD, DEFAULT_RELATIVE_STD = 1.0, 0.5  # in logs; relative to the parameter's mean
DEFAULT_LOG_SCALE_STD = 0.7


class _ReferenceFit(NamedTuple):
    coefficients: FloatArray  # (series, term)
    coefficient_covariance: FloatArray  # of their estimation errors
    seasons: tuple[SeasonalPrior, ...]
    drifts: FloatArray
    levels: FloatArray  # recent
    errors: ErrorProcess
    variances: FloatArray


@dataclass(frozen=True)
class TermScaling:
    """Centers a series' terms at an estimate of their long-run means, and divides them by their typical variation."""

    stds: FloatArray  # within a series; infinite for a term that never varies
    means: AttributeRegression
    attributes: tuple[Attribute, ...]  # of the means

    def estimate_means(self, series: SeriesCodes, terms: FloatArray) -> FloatArray:
        """Shrink each series' mean of `terms`, which are divided by `stds`, to that of similar series."""
        predicted, extra_variances = self.means.predict(series)
        between = self.means.estimate_covariance(1.0, PRIOR_SERIES_COUNT).diagonal()
        between = between * compute_inflation(extra_variances, between.sum())[:, None]
        ratio = between * np.sqrt((~np.isnan(terms)).sum(axis=1))  # the root allows for autocorrelation
        return predicted + ratio / (1 + ratio) * (compute_nan_mean(terms) - predicted)

    def append_codes(self, codes: IntArray, means: FloatArray) -> IntArray:
        pairs = zip(self.attributes, means.T, strict=True)
        return np.vstack([codes, *(attribute.encode(pl.Series(column)) for attribute, column in pairs)])


@dataclass(frozen=True)
class PanelPrior:
    scale: ModelScale
    terms: TermScaling
    horizon: int
    level: AttributeRegression
    level_variance: float
    drift: AttributeRegression
    drift_variance: float
    coefficients: AttributeRegression
    coefficient_factor: FloatArray  # the Cholesky factor of their covariance
    signs: IntArray  # the constraint on each coefficient
    seasons: tuple[SeasonalPrior, ...]
    errors: ErrorProcess
    log_scale: AttributeRegression  # of the errors
    magnitude: AttributeRegression
    magnitude_slope: float  # of the residual log scale on the residual magnitude

    def compute_magnitudes(self, values: FloatArray) -> FloatArray:
        return _compute_magnitudes(self.scale, values)


def compute_inflation(extra_variances: FloatArray, total_variance: float) -> FloatArray:
    """Return the factors on a covariance with the trace `total_variance` that add `extra_variances` to it."""
    return 1 + extra_variances / (total_variance or np.inf)


def fit_prior(
    reference: Observations,
    attributes: list[Attribute],
    codes: IntArray,
    scale: ModelScale,
    time_scales: TimeScales,
    signs: IntArray,
) -> PanelPrior:
    values = scale.transform_values(reference.values, scale.compute_offsets(reference.values))
    terms = scale.transform_terms(reference.terms)
    means = compute_nan_mean(terms)
    stds = np.sqrt(compute_nan_mean((terms - means[:, None]) ** 2).mean(axis=0))
    # A term that varies only between series has no effect to estimate, but is still an attribute.
    is_constant = stds <= 1e-9 * np.abs(means).max(axis=0)
    stds = np.where(is_constant, np.maximum(1e-3 * means.std(axis=0), 1e-9 * np.abs(means).max(axis=0) + 1e-100), stds)
    terms, means = np.nan_to_num(terms - means[:, None]) / stds * ~is_constant, means / stds
    scaling = TermScaling(
        stds,
        AttributeRegression.fit(attributes, codes, means),
        tuple(Attribute.from_column(pl.Series(column)) for column in means.T),
    )
    fit_regression = partial(
        AttributeRegression.fit, [*attributes, *scaling.attributes], scaling.append_codes(codes, means)
    )

    units = np.ones(len(values))
    if not scale.is_multiplicative:
        units = np.nanstd(values, axis=1)
        first = _fit_reference(values / units[:, None], reference.positions, terms, time_scales, fit_regression)
        units = units * np.sqrt(first.variances)
    fit = _fit_reference(values / units[:, None], reference.positions, terms, time_scales, fit_regression)
    levels, scales = fit.levels * units, np.sqrt(fit.variances) * units
    level, drift, log_scale, magnitude = (
        fit_regression(column[:, None])
        for column in (levels, fit.drifts, np.log(scales), _compute_magnitudes(scale, reference.values))
    )
    coefficients, horizon = fit_regression(fit.coefficients), time_scales.default_horizon
    covariance = coefficients.estimate_covariance((DEFAULT_RELATIVE_STD * coefficients.mean) ** 2, PRIOR_SERIES_COUNT)
    covariance = (covariance + fit.coefficient_covariance) * np.outer(~is_constant, ~is_constant)
    # Without a true zero, as after a log transform, a magnitude depends on the units and must have no effect.
    magnitudes, log_scales = magnitude.residuals[:, 0] * scale.has_true_zero, log_scale.residuals[:, 0]
    level_variance, default_slope = DEFAULT_LEVEL_STD**2, 0.0
    if not scale.is_multiplicative:
        level_variance = np.mean(scales**2) + (np.mean(levels**2) if scale.has_true_zero else levels.var())
        default_slope = float(scale.has_true_zero)
    return PanelPrior(
        scale,
        scaling,
        horizon,
        level,
        level.estimate_covariance(level_variance, PRIOR_SERIES_COUNT).item(),
        drift,
        drift.estimate_covariance(drift.mean**2, PRIOR_SERIES_COUNT).item(),
        coefficients,
        np.linalg.cholesky(covariance + 1e-14 * (1 + covariance.trace()) * np.eye(len(covariance))),
        signs,
        fit.seasons,
        fit.errors,
        log_scale,
        magnitude,
        float((magnitudes @ log_scales + 0.1 * default_slope) / (magnitudes @ magnitudes + 0.1)),
    )


def _compute_magnitudes(scale: ModelScale, values: FloatArray) -> FloatArray:
    """Return the log of each row's mean absolute value, counting one extra unit, or a tiny amount, for all zeros."""
    counts = np.maximum((~np.isnan(values)).sum(axis=1), 1)
    means = compute_nan_mean(np.abs(values)) + scale.is_integer / counts
    return np.log(np.where(means > 0, means, scale.typical_mean / counts))


def _fit_reference(
    values: FloatArray,
    positions: IntArray,
    terms: FloatArray,
    time_scales: TimeScales,
    fit_regression: RegressionFitter,
) -> _ReferenceFit:
    """Estimate the components by backfitting."""
    horizon, is_missing = time_scales.default_horizon, np.isnan(values)
    local_terms = np.zeros_like(terms)
    for index in range(terms.shape[-1]):
        local_terms[..., index] = np.nan_to_num(
            subtract_local_mean(np.where(is_missing, np.nan, terms[..., index]), horizon)
        )
    times, seasonal = np.arange(1 - values.shape[1], 1), np.zeros_like(values)
    for _ in range(2 if terms.size and time_scales.seasons else 1):
        coefficients, covariance = fit_coefficients(
            winsorize_rows(subtract_local_mean(values - seasonal, horizon)), local_terms
        )
        adjusted, seasonal, seasons = values - np.matvec(terms, coefficients), np.zeros_like(values), []
        drifts = estimate_drifts(adjusted, time_scales.long_period)
        detrended = adjusted - drifts[:, None] * times
        for period in time_scales.seasons:
            if period < values.shape[1]:
                is_yearly = period > time_scales.frequent_period + 1
                season, component = fit_season(detrended - seasonal, positions, period, is_yearly, fit_regression)
                seasons.append(season)
                seasonal += component
    errors, variances = fit_error_process(detrended - seasonal, horizon)
    levels = compute_nan_mean((detrended - seasonal)[:, -horizon:])
    return _ReferenceFit(coefficients, covariance, tuple(seasons), drifts, levels, errors, variances)
