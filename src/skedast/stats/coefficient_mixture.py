"""Refine normal posteriors of regression coefficients with a spike-and-slab prior and with sign constraints.

In each series, a group of coefficients comes from one of three components:

- null: all are 0;
- pooled: Normal(mean, diag(variance)), the prior that the normal posterior was computed with;
- scaled: the same, with `mean` multiplied by a Normal(1, 1) factor.

A series with enough evidence thus departs from the others, and one with little evidence still borrows from them.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from skedast.numerics.arrays import FloatArray, IntArray

PSEUDO_COUNTS = np.array([1.0, 0.5, 0.5])  # of series, by component
WEIGHT_ITERATIONS = 20
DIAGONAL_JITTER = 1e-9  # relative; keeps the covariance of collinear terms positive definite


class MixturePosterior(NamedTuple):
    means: FloatArray  # (series, term)
    covariances: FloatArray
    nonzero_probabilities: FloatArray  # (series, term)
    log_bayes_factors: FloatArray  # (group, series, component), against the pooled component


def apply_mixture_prior(
    means: FloatArray,
    covariances: FloatArray,
    prior_mean: FloatArray,
    prior_variance: FloatArray,
    groups: IntArray,
    weights: FloatArray,
) -> MixturePosterior:
    """Return the posterior under the `(group, component)` prior `weights`, matching moments after each group.

    `groups` holds each term's group. A term whose group has no row in `weights` keeps the pooled prior.
    """
    means, covariances, nonzero_probabilities = means.copy(), covariances.copy(), np.ones(means.shape)
    log_factors = np.zeros((len(weights), len(means), len(PSEUDO_COUNTS)))
    for group, group_weights in enumerate(weights):
        indices = np.flatnonzero(groups == group)
        mean, variance, estimates = prior_mean[indices], prior_variance[indices], means[:, indices]
        cross = covariances[:, :, indices]
        marginal = _add_jitter(cross[:, indices])
        precision = np.linalg.inv(marginal)
        # Null component: the Savage-Dickey density ratio at 0.
        standardized = np.matvec(precision, estimates)
        log_ratio = np.log(variance).sum() - np.linalg.slogdet(marginal).logabsdet
        log_factors[group, :, 0] = (log_ratio + mean**2 @ (1 / variance) - np.vecdot(standardized, estimates)) / 2
        # Scaled component: the likelihood of the factor is normal.
        direction = mean / variance
        score, loading = (estimates - mean) @ direction, cross @ direction
        factor_variance = 1 / (1 + np.maximum((mean - loading[:, indices]) @ direction, 0))
        log_factors[group, :, 2] = (np.log(factor_variance) + score**2 * factor_variance) / 2

        probabilities = softmax(log_factors[group] + np.log(group_weights), axis=1)
        null, scaled = probabilities[:, 0, None, None], probabilities[:, 2, None, None]
        changes = np.stack(
            [-np.matvec(cross, standardized), np.zeros(means.shape), loading * (score * factor_variance)[:, None]], 1
        )
        change = np.vecmat(probabilities, changes)
        means += change
        deviations = np.hstack([changes - change[:, None], loading[:, None], cross.mT])
        weighted = [
            probabilities[..., None] * deviations[:, :3],
            scaled * factor_variance[:, None, None] * loading[:, None],
            -(1 - DIAGONAL_JITTER) * null * precision @ cross.mT,
        ]
        covariances += deviations.mT @ np.hstack(weighted)
        nonzero_probabilities[:, indices] = 1 - null[:, 0]
    return MixturePosterior(means, covariances, nonzero_probabilities, log_factors)


def fit_mixture_weights(
    means: FloatArray, covariances: FloatArray, prior_mean: FloatArray, prior_variance: FloatArray, groups: IntArray
) -> FloatArray:
    """Return the `(group, component)` prior weights, by EM."""
    weights = np.tile(PSEUDO_COUNTS / PSEUDO_COUNTS.sum(), (int(groups.max(initial=-1)) + 1, 1))
    log_factors = apply_mixture_prior(means, covariances, prior_mean, prior_variance, groups, weights).log_bayes_factors
    for _ in range(WEIGHT_ITERATIONS):
        counts = softmax(log_factors + np.log(weights)[:, None], axis=2).sum(axis=1) + PSEUDO_COUNTS
        weights = counts / counts.sum(axis=1, keepdims=True)
    return weights


def project_to_signs(means: FloatArray, covariances: FloatArray, signs: IntArray) -> FloatArray:
    """Return each series' most probable coefficients among those with `signs * coefficients >= 0`."""
    result, indices = means.copy(), np.flatnonzero(signs)
    for series in np.flatnonzero((means * signs < 0).any(axis=1)):
        # The Lagrange multipliers solve a nonnegative least-squares problem.
        cross = covariances[series][:, indices] * signs[indices]
        values, vectors = np.linalg.eigh(signs[indices, None] * cross[indices])
        roots = np.sqrt(np.maximum(values, DIAGONAL_JITTER * values.max()))
        from scipy.optimize import nnls  # slow to import

        multipliers = nnls((vectors * roots).T, -(means[series] * signs)[indices] @ vectors / roots)[0]
        result[series] += cross @ multipliers
    return np.where(result * signs < 0, 0.0, result)


def _add_jitter(matrices: FloatArray) -> FloatArray:
    return matrices * (1 + DIAGONAL_JITTER * np.eye(matrices.shape[-1]))
