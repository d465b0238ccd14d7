"""Empirical Bayes for regression coefficients that vary across series: b ~ Normal(mean, diag(variance)).

Each series enters through its normal equations, `information` @ b = `moments`, in units of its noise.
"""

import numpy as np

from skedast.numerics.arrays import BoolArray, FloatArray

REGULARIZED_ITERATIONS, MACKAY_ITERATIONS = 6, 11
PRIOR_MEAN_SQUARE = 0.06  # of a coefficient
VAGUE_VARIANCE, MIN_VARIANCE = 30.0**2, 1e-4


def compute_joint_posterior(
    information: FloatArray, moments: FloatArray, mean: FloatArray, variance: FloatArray, inflation: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the posterior mean, as (series, term), and covariance of the coefficients.

    `inflation` (series, term) multiplies the sampling variance of each coefficient.
    """
    precision, factors = inflation / variance, np.sqrt(inflation)
    covariance = np.asarray(np.linalg.inv(information + precision[..., None] * np.eye(len(mean))), float)
    return np.matvec(covariance, moments + mean * precision), covariance * factors[:, None] * factors[..., None]


def compute_posterior(
    information: FloatArray, moments: FloatArray, mean: FloatArray, variance: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the posterior mean and variance of the coefficients, as (series, term)."""
    coefficients, covariance = compute_joint_posterior(information, moments, mean, variance, np.ones((1, 1)))
    return coefficients, np.einsum("sii->si", covariance)


def fit_regularized_prior(
    information: FloatArray, moments: FloatArray, inflation: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return each term's prior mean and variance, regularized by one pseudo-series of mean 0.

    The mean takes Newton steps and the variance MacKay's. They have the fixed point of EM, which would stay near its
    initial values where the series have little information.
    """
    count, term_count = moments.shape
    mean, variance = np.zeros(term_count), np.ones(term_count)
    for _ in range(REGULARIZED_ITERATIONS):
        coefficients, covariance = compute_joint_posterior(information, moments, mean, variance, inflation)
        # The derivative of the posterior means by the prior mean.
        shrinkage = np.einsum("sij,si,sj->ij", covariance, inflation**-0.5, inflation**0.5) / variance
        deviations = coefficients - mean
        if count > 1:
            step = np.linalg.solve((count + 1) * np.eye(term_count) - shrinkage, deviations.sum(axis=0) - mean)
            mean, deviations = mean + step, deviations - step + shrinkage @ step / count
        informed_count = np.maximum(count - shrinkage.diagonal(), 0)
        variance = ((deviations**2).sum(axis=0) + PRIOR_MEAN_SQUARE) / (informed_count + 1)
    return mean, variance


def fit_prior_mackay(
    information: FloatArray, moments: FloatArray, is_informed: BoolArray, is_pooled: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return each term's prior mean and variance, which are vague unless the term `is_pooled`.

    MacKay's update weights a series by its information, so a few series that are informed about a term
    (`is_informed`, of shape (series, term)) determine its prior without shrinkage to 0.
    """
    mean, variance = np.zeros(len(is_pooled)), np.full(len(is_pooled), VAGUE_VARIANCE)
    for _ in range(MACKAY_ITERATIONS * is_pooled.any()):
        coefficients, variances = compute_posterior(information, moments, mean, variance)
        count = np.maximum((np.maximum(1 - variances / variance, 0) * is_informed).sum(axis=0), 1e-9)
        change = ((coefficients - mean) * is_informed).sum(axis=0) / np.maximum(count, 1)
        mean = np.where(is_pooled, mean + change, 0)
        squares = ((coefficients - mean) ** 2 * is_informed).sum(axis=0)
        variance = np.where(is_pooled, np.maximum(squares / count, MIN_VARIANCE), variance)
    return mean, variance
