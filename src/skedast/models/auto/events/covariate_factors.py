"""Multiplicative covariate effects on a rate: a Poisson regression per series, with a heavy-tailed panel prior."""

from typing import NamedTuple

import numpy as np

from skedast.models.auto.events.observations import MIN_EXPOSURE, RateObservations
from skedast.numerics.arrays import FloatArray, IntArray

NEWTON_ITERATION_COUNT, MAX_NEWTON_STEP = 6, 1.0
DEFAULT_VARIANCE, MIN_VARIANCE = 0.25, 0.005  # of a coefficient, when there is one term
DEFAULT_VARIANCE_COUNT = 2.0  # in series
PRIOR_DF = 1.0
MAX_LOG_FACTOR = 7.0


class CovariatePrior(NamedTuple):
    """The location and squared scale of each coefficient's Student distribution."""

    means: FloatArray
    variances: FloatArray


class CovariateFit(NamedTuple):
    coefficients: FloatArray  # (window, term)
    covariances: FloatArray  # (window, term, term)
    terms: FloatArray  # (window, term, time), centered
    factors: FloatArray  # (window, time)


def fit_covariate_factors(
    observations: RateObservations, prior: CovariatePrior | None, signs: IntArray, width: int
) -> CovariateFit:
    """Return the posterior mode, with the level profiled out in moving windows of `width` steps."""
    terms, (window_count, term_count, _) = observations.terms, observations.terms.shape
    coefficients, factors = np.zeros((window_count, term_count)), np.ones(observations.values.shape)
    covariances = np.zeros((window_count, term_count, term_count))
    if not term_count:
        return CovariateFit(coefficients, covariances, terms, factors)
    prior = prior or _get_default_prior(term_count)
    coefficients, variances = coefficients + prior.means, np.broadcast_to(prior.variances, coefficients.shape)
    bounds = np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf)
    terms = _center_terms(terms, observations.is_observed.astype(float))
    for _ in range(NEWTON_ITERATION_COUNT):
        expected = observations.compute_expected(_compute_factors(coefficients, terms), width)
        terms = _center_terms(terms, expected)
        information = (terms * expected[:, None]) @ terms.transpose(0, 2, 1)
        covariances = np.linalg.inv(information + np.eye(term_count) / variances[..., None])
        gradients = np.matvec(terms, observations.values - expected) - (coefficients - prior.means) / variances
        steps = np.matvec(covariances, gradients)
        steps /= np.maximum(np.abs(steps).max(axis=1, keepdims=True) / MAX_NEWTON_STEP, 1)
        coefficients = np.clip(coefficients + steps, *bounds)
        # The EM step for a Student prior: a coefficient that is far from the panel's is shrunk less.
        squares = (coefficients - prior.means) ** 2 + np.diagonal(covariances, axis1=1, axis2=2)
        variances = (PRIOR_DF * prior.variances + squares) / (PRIOR_DF + 1)
    return CovariateFit(coefficients, covariances, terms, _compute_factors(coefficients, terms))


def fit_covariate_prior(fit: CovariateFit) -> CovariatePrior:
    """Return the random-effects estimate from a `fit` with the default prior."""
    default = _get_default_prior(fit.coefficients.shape[1])
    posterior_variances = np.diagonal(fit.covariances, axis1=1, axis2=2)
    # Divide the prior out of each posterior, which leaves a normal approximation of the likelihood.
    prior_variances = (PRIOR_DF * default.variances + fit.coefficients**2 + posterior_variances) / (PRIOR_DF + 1)
    precisions = np.maximum(1 / posterior_variances - 1 / prior_variances, MIN_EXPOSURE)
    estimates = np.clip(fit.coefficients / posterior_variances / precisions, -MAX_LOG_FACTOR, MAX_LOG_FACTOR)
    (means, variances), other_count = default, len(estimates) - 1
    for _ in range(3 * NEWTON_ITERATION_COUNT * (other_count > 0)):
        weights = 1 / (variances + 1 / precisions)
        means = (weights * estimates).sum(axis=0) / (weights.sum(axis=0) + 1 / default.variances)
        reliabilities = (variances * weights) ** 2
        excess = (reliabilities * ((estimates - means) ** 2 - 1 / precisions)).sum(axis=0)
        variances = (np.maximum(excess, 0) + DEFAULT_VARIANCE_COUNT * default.variances) / (
            reliabilities.sum(axis=0) + DEFAULT_VARIANCE_COUNT
        )
    return CovariatePrior(means, np.maximum(variances, MIN_VARIANCE))


def _get_default_prior(term_count: int) -> CovariatePrior:
    return CovariatePrior(np.zeros(term_count), np.full(term_count, DEFAULT_VARIANCE) / max(term_count, 1))


def _center_terms(terms: FloatArray, weights: FloatArray) -> FloatArray:
    return terms - (np.matvec(terms, weights) / (weights.sum(axis=1, keepdims=True) + MIN_EXPOSURE))[..., None]


def _compute_factors(coefficients: FloatArray, terms: FloatArray) -> FloatArray:
    return np.exp(np.clip(np.vecmat(coefficients, terms), -MAX_LOG_FACTOR, MAX_LOG_FACTOR))
