import numpy as np
import pytest
from numpy.testing import assert_allclose

from skedast.stats.empirical_bayes import compute_posterior, fit_prior_mackay, fit_regularized_prior

from support import make_noise

SERIES_COUNT, PRECISION = 2_000, 16.0
# Coefficients are Normal(2, 0.5^2), and each is observed with variance 1 / PRECISION.
ESTIMATES = 2 + 0.5 * make_noise(SERIES_COUNT) + make_noise(SERIES_COUNT, seed=1) / np.sqrt(PRECISION)
INFORMATION, MOMENTS = np.full((SERIES_COUNT, 1, 1), PRECISION), PRECISION * ESTIMATES[:, None]
MAXIMUM_LIKELIHOOD = [ESTIMATES.mean(), ESTIMATES.var() - 1 / PRECISION]


def test_posterior_mean_is_precision_weighted():
    actual = compute_posterior(np.array([[[3.0]]]), np.array([[3.0 * 10]]), np.array([2.0]), np.array([1.0]))
    assert_allclose(np.ravel(actual), [(3 * 10 + 2) / 4, 1 / 4])


def test_regularized_prior_matches_maximum_likelihood():
    # The pseudo-series shifts each estimate by O(1 / SERIES_COUNT).
    actual = fit_regularized_prior(INFORMATION, MOMENTS, np.ones_like(MOMENTS))
    assert_allclose(np.ravel(actual), MAXIMUM_LIKELIHOOD, atol=3 / SERIES_COUNT)


@pytest.mark.parametrize("uninformed_count", [0, 10_000])
def test_mackay_prior_matches_maximum_likelihood(uninformed_count):
    information = np.append(INFORMATION, np.zeros((uninformed_count, 1, 1)), axis=0)
    moments = np.append(MOMENTS, np.zeros((uninformed_count, 1)), axis=0)
    actual = fit_prior_mackay(information, moments, information[:, 0] > 0, np.array([True]))
    assert_allclose(np.ravel(actual), MAXIMUM_LIKELIHOOD, rtol=1e-6)
