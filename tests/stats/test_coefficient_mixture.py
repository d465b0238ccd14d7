import numpy as np
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear
from scipy.stats import multivariate_normal

from skedast.stats.coefficient_mixture import apply_mixture_prior, project_to_signs
from skedast.stats.empirical_bayes import compute_joint_posterior

TERMS = np.random.default_rng(0).normal(size=(12, 3))
TARGET = TERMS @ [0.3, -0.2, 1.0] + np.random.default_rng(1).normal(size=12)
MEAN, VARIANCE = np.array([0.8, 0.4, 0.5]), np.array([0.1, 0.2, 0.3])
POSTERIOR = compute_joint_posterior((TERMS.T @ TERMS)[None], (TARGET @ TERMS)[None], MEAN, VARIANCE, np.ones((1, 3)))


def test_mixture_moments_with_one_group_match_exact_posterior():
    weights, is_grouped = np.array([0.2, 0.5, 0.3]), np.array([True, True, False])
    priors = [
        (MEAN * ~is_grouped, np.diag(VARIANCE * ~is_grouped)),
        (MEAN, np.diag(VARIANCE)),
        (MEAN, np.diag(VARIANCE) + np.outer(MEAN * is_grouped, MEAN * is_grouped)),
    ]
    evidences, means, second_moments = [], [], []
    for mean, covariance in priors:
        marginal = TERMS @ covariance @ TERMS.T + np.eye(len(TARGET))
        gain = covariance @ TERMS.T @ np.linalg.inv(marginal)
        evidences.append(multivariate_normal(TERMS @ mean, marginal).pdf(TARGET))
        means.append(mean + gain @ (TARGET - TERMS @ mean))
        second_moments.append(covariance - gain @ TERMS @ covariance + np.outer(means[-1], means[-1]))
    expected_mean, expected_second = (np.average(array, 0, weights * evidences) for array in (means, second_moments))

    actual = apply_mixture_prior(*POSTERIOR, MEAN, VARIANCE, np.array([0, 0, -1]), weights[None])
    assert_allclose(actual.means[0], expected_mean, rtol=1e-6)
    assert_allclose(actual.covariances[0], expected_second - np.outer(expected_mean, expected_mean), rtol=1e-6)


def test_sign_projection_matches_bounded_least_squares():
    matrix = np.vstack([TERMS, np.diag(VARIANCE**-0.5)])
    bounds = ([-np.inf, 0, -np.inf], [0, np.inf, np.inf])
    expected = lsq_linear(matrix, np.append(TARGET, MEAN * VARIANCE**-0.5), bounds, method="bvls").x
    assert_allclose(project_to_signs(*POSTERIOR, np.array([-1, 1, 0]))[0], expected, atol=1e-9)
