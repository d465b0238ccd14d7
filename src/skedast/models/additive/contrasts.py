"""Covariate effects, as the average change in the mean between two counterfactual histories."""

from typing import NamedTuple

import numpy as np

from skedast.distributions.families import POISSON
from skedast.models.additive.bases import AdditiveInputs, BasisBlock
from skedast.models.additive.laplace import PosteriorMode
from skedast.models.additive.posterior import AdditivePosterior
from skedast.numerics.arrays import FloatArray

CONTRAST_STEP = 1e-4  # in standard deviations of the covariate
MAX_LAGS, MIN_OBSERVATIONS_PER_LAG = 30, 10


class Contrast(NamedTuple):
    label: str
    low: dict[str, FloatArray]  # the encoded covariates that differ from the observed ones
    high: dict[str, FloatArray]
    distance: float  # mean of high - low, in the covariate's units


def build_contrasts(
    blocks: tuple[BasisBlock, ...],
    inputs: AdditiveInputs,
    exclusive_terms: dict[str, tuple[str, ...]],
    contrast_step: float = CONTRAST_STEP,
) -> list[Contrast]:
    """Return a contrast per covariate term. `exclusive_terms` lists each covariate's mutually exclusive indicators."""
    contrasts, zeros = [], np.zeros(len(inputs.steps))
    for block in blocks:
        if block.kind == "line" and block.source:
            values = block.get_input_values(inputs)
            low, high = values - contrast_step * block.scale, values + contrast_step * block.scale
            if contrast_step > CONTRAST_STEP:  # trees do not extrapolate
                low, high = np.maximum(low, block.low), np.minimum(high, block.high)
            contrasts.append(
                Contrast(block.label, {block.source: low}, {block.source: high}, float(np.mean(high - low)))
            )
        elif block.kind in ("switch", "level"):
            off = dict.fromkeys(exclusive_terms.get(block.term, ()), zeros) | {block.source: zeros + block.reference}
            on = zeros + (block.scale if block.kind == "level" else 1)
            contrasts.append(Contrast(block.label, off, off | {block.source: on}, 1.0))
    return contrasts


def replace_covariates(inputs: AdditiveInputs, covariates: dict[str, FloatArray]) -> AdditiveInputs:
    return inputs._replace(covariates=inputs.covariates | covariates)


def compute_effect_and_gradient(
    posterior: AdditivePosterior, inputs: AdditiveInputs, contrast: Contrast
) -> tuple[float, FloatArray]:
    """Return the effect of `contrast`, and its gradient with respect to the coefficients of the mean."""
    low, high = (
        posterior.compute_mean_and_gradient(replace_covariates(inputs, side)) for side in (contrast.low, contrast.high)
    )
    unit = posterior.link.scale / contrast.distance
    return unit * float(np.mean(high[0] - low[0])), unit * (high[1] - low[1]).mean(axis=1)


def compute_average_means(posterior: AdditivePosterior, inputs: AdditiveInputs) -> FloatArray:
    """Return the mean averaged over `inputs`, by draw, in standardized units."""
    return np.sum(
        [posterior.compute_mean_draws(chunk).sum(axis=1) for chunk in posterior.iter_input_chunks(inputs)], axis=0
    ) / len(inputs.steps)


def compute_effect_draws(posterior: AdditivePosterior, inputs: AdditiveInputs, contrast: Contrast) -> FloatArray:
    low, high = (
        compute_average_means(posterior, replace_covariates(inputs, side)) for side in (contrast.low, contrast.high)
    )
    return posterior.link.scale * (high - low) / contrast.distance


def compute_autocorrelation_inflation(mode: PosteriorMode, inputs: AdditiveInputs, gradients: FloatArray) -> FloatArray:
    """Return the factor by which residual autocorrelation inflates the standard error of each effect.

    An effect's error is a weighted sum of the residuals, with weights from its row of `gradients`. Its variance
    is recomputed under an autoregression fitted to the residuals. The factor is at least 1.
    """
    density, pointwise, steps = mode.density, mode.likelihood.pointwise, inputs.steps - inputs.steps[0]
    residuals = pointwise.mean_score / np.sqrt(pointwise.mean_information)
    fft_length = 2 * (int(steps[-1]) + 1)

    def compute_periodogram(values: FloatArray) -> FloatArray:
        padded = np.zeros((*values.shape[:-1], fft_length))
        padded[..., steps] = values
        return np.abs(np.fft.rfft(padded)) ** 2

    max_lag = min(MAX_LAGS, len(steps) // MIN_OBSERVATIONS_PER_LAG)
    lag_products, pair_counts = (
        np.fft.irfft(compute_periodogram(values))[: max_lag + 1] for values in (residuals, 0 * residuals + 1)
    )
    coefficients, variance_ratio = _fit_autoregression(lag_products / np.maximum(pair_counts, 1), len(steps))
    spectrum = variance_ratio / np.abs(np.fft.rfft(np.append(1, -coefficients), fft_length)) ** 2
    if density.link.family == POISSON:  # it has no dispersion parameter to absorb overdispersion
        spectrum *= max(np.mean(residuals**2), 1)
    sensitivities = gradients @ mode.covariance[density.mean_slice, density.mean_slice]
    excess_variance = np.fft.irfft(
        compute_periodogram(sensitivities @ density.compute_weighted_jacobian(mode.likelihood)) * (spectrum - 1)
    )[:, 0]
    return np.sqrt(np.maximum(1 + excess_variance / (sensitivities * gradients).sum(axis=1), 1))


def _fit_autoregression(covariances: FloatArray, count: int) -> tuple[FloatArray, float]:
    """Return AR coefficients by Durbin's recursion, and the ratio of the innovation variance to the variance.

    The Hannan-Quinn criterion selects the order.
    """
    correlations, coefficients, variance_ratio = covariances / max(covariances[0], 1e-300), np.zeros(0), 1.0
    best, min_criterion = (coefficients, variance_ratio), 0.0
    for order in range(1, len(correlations)):
        partial = (correlations[order] - coefficients @ correlations[order - 1 : 0 : -1]) / variance_ratio
        if abs(partial) >= 1:
            break
        coefficients = np.append(coefficients - partial * coefficients[::-1], partial)
        variance_ratio *= 1 - partial**2
        if (criterion := count * np.log(variance_ratio) + 2 * order * np.log(np.log(count))) < min_criterion:
            best, min_criterion = (coefficients, variance_ratio), criterion
    return best
