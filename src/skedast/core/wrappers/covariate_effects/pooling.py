"""Least squares for covariate effects, pooled across the panel.

Each series' coefficients are shrunk toward the panel mean by empirical Bayes, so a series in which a
covariate is constant gets the effect estimated from the other series.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from skedast.data.shared_state import compute_shared_state
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.jit import kernel
from skedast.numerics.least_squares import accumulate_row
from skedast.numerics.threads import map_chunks
from skedast.stats.empirical_bayes import VAGUE_VARIANCE, compute_posterior, fit_prior_mackay

MIN_POOLED_SERIES, MIN_INFORMATION = 5, 1e-6
SHRINKAGE_T4_THRESHOLD = 4.0  # the fourth power of the t statistic at which an effect is halved
OUTLIER_T_SQUARED = 9.0  # a series whose own estimate is further from the panel mean gets a wider prior


class EffectPosterior(NamedTuple):
    coefficients: FloatArray
    covariance: FloatArray  # (series, term, term); 0 for a term that neither the series nor the panel determines
    loss_reductions: FloatArray  # per series: the decrease in half the sum of squares


def compute_gram_matrices(offsets: IntArray, columns: FloatArray) -> FloatArray:
    """Return each series' Gram matrix. `columns` holds the Jacobian, then the errors scaled to variance 1."""
    gram = np.zeros((len(offsets) - 1, columns.shape[1], columns.shape[1]))
    map_chunks(lambda start, stop: _accumulate_gram_matrices(offsets, start, stop, columns, gram), offsets)
    return gram + np.tril(gram, -1).mT


class EffectPrior(NamedTuple):
    """The distribution of the coefficients across series. Arrays have one entry per term."""

    median_scale: float
    uses_common_scale: BoolArray  # whether the term is pooled in common units, or relative to each series' scale
    is_pooled: BoolArray
    mean: FloatArray
    variance: FloatArray
    mean_variance: FloatArray  # the sampling variance of `mean`


class _EffectNormalEquations(NamedTuple):
    """One entry per series, in the units that each term is pooled in."""

    scale_ratios: FloatArray
    information: FloatArray
    score: FloatArray
    initial_coefficients: FloatArray

    @staticmethod
    def from_gram_matrices(
        gram: FloatArray, initial: FloatArray, scales: FloatArray, prior: EffectPrior
    ) -> _EffectNormalEquations:
        size = initial.shape[1]
        ratios = np.where(prior.uses_common_scale, (scales / prior.median_scale)[:, None], 1.0)
        information = gram[:, :size, :size] / ratios[:, :, None] / ratios[:, None]
        return _EffectNormalEquations(ratios, information, gram[:, :size, size] / ratios, initial * ratios)

    @property
    def moments(self) -> FloatArray:
        return self.score + np.einsum("sij,sj->si", self.information, self.initial_coefficients)


def _fit_effect_prior(gram: FloatArray, initial: FloatArray, scales: FloatArray) -> EffectPrior:
    """Fit the prior. Each term is pooled in relative or common units, whichever gives the lower dispersion."""
    size = initial.shape[1]
    is_informed = np.einsum("sii->si", gram)[:, :size] > MIN_INFORMATION
    is_pooled = is_informed.sum(axis=0) >= MIN_POOLED_SERIES
    prior = EffectPrior(
        1.0, np.zeros(size, bool), is_pooled, np.zeros(size), np.full(size, VAGUE_VARIANCE), np.zeros(size)
    )
    if not len(scales):
        return prior

    def compute_dispersion(values: FloatArray) -> FloatArray:
        return np.abs(values - values.mean(axis=0)).sum(axis=0) / np.maximum(np.abs(values).sum(axis=0), 1e-9)

    median_scale = float(np.median(scales))
    is_common = compute_dispersion(initial * (scales / median_scale)[:, None]) < compute_dispersion(initial) - 1e-6
    is_common &= np.count_nonzero(initial, axis=0) >= MIN_POOLED_SERIES
    prior = prior._replace(median_scale=median_scale, uses_common_scale=is_common)
    equations = _EffectNormalEquations.from_gram_matrices(gram, initial, scales, prior)
    mean, variance = fit_prior_mackay(equations.information, equations.moments, is_informed, is_pooled)
    posterior_variances = compute_posterior(equations.information, equations.moments, mean, variance)[1]
    mean_precision = np.maximum(1 - posterior_variances / variance, 0).sum(axis=0) / variance
    mean_variance = is_pooled / np.maximum(mean_precision, 1 / VAGUE_VARIANCE)
    return prior._replace(mean=mean, variance=variance, mean_variance=mean_variance)


def _compute_robust_posterior(equations: _EffectNormalEquations, prior: EffectPrior) -> tuple[FloatArray, FloatArray]:
    """Return the posterior mean and covariance, under a prior that is widened for a series that contradicts it."""
    information, moments, identity = equations.information, equations.moments, np.eye(len(prior.mean))
    coefficients, variances = compute_posterior(information, moments, prior.mean, prior.variance)
    # Dividing the posterior by the prior gives the series' own estimate, and its variance about the panel mean.
    weights = np.maximum(1 - variances / prior.variance, 1e-6)
    excess = ((coefficients - prior.mean) / weights) ** 2 - OUTLIER_T_SQUARED * prior.variance / weights
    precisions = 1 / (prior.variance + np.maximum(excess, 0) * prior.is_pooled)
    covariance = np.linalg.inv(information + precisions[:, None] * identity)
    coefficients = np.einsum("sij,sj->si", covariance, moments + precisions * prior.mean)
    sensitivities = covariance * precisions[:, None]  # of the posterior mean to the prior mean
    return coefficients, covariance + (sensitivities * prior.mean_variance) @ sensitivities.mT


def solve_pooled_step(name: str, gram: FloatArray, initial: FloatArray, scales: FloatArray) -> EffectPosterior:
    """Take a least-squares step from `initial` (series, term), in units of `scales`. `name` is the prior's key."""
    prior = compute_shared_state(name, partial(_fit_effect_prior, gram, initial, scales))
    equations = _EffectNormalEquations.from_gram_matrices(gram, initial, scales, prior)
    ratios, information, score, initial = equations
    coefficients, covariance = _compute_robust_posterior(equations, prior)
    inverse_ratios = (prior.is_pooled | (np.einsum("sii->si", gram)[:, :-1] > MIN_INFORMATION)) / ratios
    # Without pooling, an insignificant effect, such as that of a rare holiday, is shrunk toward 0.
    t4 = (coefficients**2 * np.einsum("sii->si", information)) ** 2
    coefficients = np.where(prior.is_pooled, coefficients, coefficients * t4 / (t4 + SHRINKAGE_T4_THRESHOLD))
    step = coefficients - initial
    return EffectPosterior(
        coefficients / ratios,
        covariance * inverse_ratios[:, :, None] * inverse_ratios[:, None],
        np.einsum("si,si->s", step, score - np.einsum("sij,sj->si", information, step) / 2),
    )


@kernel
def _accumulate_gram_matrices(offsets: IntArray, start: int, stop: int, columns: FloatArray, gram: FloatArray) -> None:
    for index in range(start, stop):
        for t in range(offsets[index], offsets[index + 1]):
            accumulate_row(gram[index], columns[t], columns.shape[1], 1.0)
