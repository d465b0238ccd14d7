"""Shrinkage, sign constraints and uncertainty of the covariate effects of a fitted ARIMA model."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from skedast.core.effect_uncertainty import EffectUncertainty
from skedast.core.wrappers.covariate_effects.pooling import compute_gram_matrices
from skedast.data.covariates import encode_covariates, get_term_signs
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.models.arima.forecasting import forecast_moments
from skedast.models.arima.local_time import build_local_time_index, reindex_to_local_time
from skedast.models.arima.polynomials import (
    AR,
    ARMA_PART_COUNT,
    CONSTANT,
    DIFFERENCES,
    MA,
    PERIOD,
    SEASONAL_AR,
    SEASONAL_MA,
    create_kalman_workspace,
)
from skedast.numerics.arrays import FloatArray
from skedast.numerics.ragged import Ragged
from skedast.numerics.threads import map_chunks
from skedast.stats.effect_regularization import (
    build_coefficient_priors,
    factorize_covariance,
    invert_gram_matrices,
    regularize_coefficients,
)

if TYPE_CHECKING:
    from skedast.models.arima.estimate import ARIMAEstimate


def regularize_effects(estimate: ARIMAEstimate, panel: Panel) -> ARIMAEstimate:
    """Adjust the effects, the constant and sigma by generalized least squares, with the ARMA coefficients fixed."""
    fits, effects = estimate.fits, estimate.mean.effects
    if not effects.names:
        return estimate
    terms = list(encode_covariates(panel.covariates, panel.covariate_values).values())
    priors = build_coefficient_priors(Ragged(panel.offsets), terms, panel.values)
    # The first column is the constant, whose change is relative to its estimate.
    initial = np.column_stack([np.zeros(len(panel)), effects.coefficients])
    is_used = np.column_stack([fits.orders[:, CONSTANT] > 0, ~np.isnan(effects.coefficients)])
    result = regularize_coefficients(
        initial,
        invert_gram_matrices(_compute_whitened_gram(estimate, panel) * is_used[:, :, None] * is_used[:, None, :]),
        fits.sigma,
        priors.prepend_flat(1),
        np.append(0, get_term_signs(panel.covariates, effects.names)),
    )
    counts = np.maximum(estimate.scored_counts, 1)
    sigma = np.hypot(fits.sigma, np.sqrt(result.rss_increase / counts))
    log_ratios = np.log(np.divide(sigma, fits.sigma, out=np.ones_like(sigma), where=fits.sigma > 0))
    # Maximum likelihood underestimates sigma by the degrees of freedom that the coefficients use.
    unbiased_sigma = np.nan_to_num(sigma) * np.sqrt(counts / np.maximum(counts - is_used.sum(axis=1), 1))
    factors = unbiased_sigma[:, None, None] * factorize_covariance(result.covariance[:, 1:, 1:])
    standard_errors = fits.standard_errors.copy()
    effect_errors = standard_errors[:, estimate.parameter_offsets[ARMA_PART_COUNT] + 1 :]
    is_changed = np.abs(result.coefficients - initial)[:, 1:] > 0
    effect_errors[is_changed] = np.sqrt((factors**2).sum(axis=2))[is_changed]
    return replace(
        estimate,
        fits=fits._replace(
            sigma=sigma, log_likelihood=fits.log_likelihood - counts * log_ratios, standard_errors=standard_errors
        ),
        mean=estimate.mean.add_to_coefficients(result.coefficients - initial),
        effect_uncertainty=EffectUncertainty(factors, _compute_smoothing_rates(estimate)),
    )


def _compute_whitened_gram(estimate: ARIMAEstimate, panel: Panel) -> FloatArray:
    """Return each series' Gram matrix of the standardized Kalman innovations of the constant and the terms."""
    time_index = build_local_time_index(panel, estimate.is_seasonal)

    def process_chunk(start: int, stop: int) -> FloatArray:
        series, lengths = np.arange(start, stop), panel.lengths[start:stop]
        runs, _ = estimate.build_runs(panel, time_index, Origins(series, lengths, 0 * lengths))
        kalman = create_kalman_workspace(runs.orders, estimate.parameter_offsets)
        regressors = estimate.mean.build_regressors(panel, reindex_to_local_time(panel, time_index, series))
        innovations, moments = np.empty((len(runs.values), len(regressors))), np.empty((2, len(runs.values)))
        for index, regressor in enumerate(regressors):
            values = np.where(np.isnan(runs.values), np.nan, regressor)
            workspace, no_forecasts = np.empty((1, len(kalman.vectors))), np.empty((3, len(series), 0))
            forecast_moments(runs._replace(values=values), kalman, moments, workspace, no_forecasts)
            innovations[:, index] = (values - moments[0]) / np.sqrt(moments[1])
        innovations[~np.isfinite(innovations)] = 0.0
        return compute_gram_matrices(runs.offsets, innovations)

    return np.concatenate(map_chunks(process_chunk, panel.offsets))


def _compute_smoothing_rates(estimate: ARIMAEstimate) -> FloatArray:
    """Return the fraction of an error that persists in the level: 0 for a stationary model."""
    fits, offsets = estimate.fits, estimate.parameter_offsets
    ar, seasonal_ar, ma, seasonal_ma = (
        1 + np.nansum(fits.parameters[:, offsets[part] : offsets[part + 1]], axis=1)
        for part in (AR, SEASONAL_AR, MA, SEASONAL_MA)
    )
    differences, seasonal_differences = fits.orders[:, DIFFERENCES], fits.orders[:, DIFFERENCES + 1]
    rates = ma * seasonal_ma / np.maximum(ar * seasonal_ar, 1e-6) / np.where(differences, 1, fits.orders[:, PERIOD])
    return np.where(differences + seasonal_differences > 1, 1.0, np.clip(rates, 0, 1) * estimate.mean.is_differenced)
