import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from skedast.distributions.marginals import MomentMarginals

ALL = slice(None)
SCORES = np.linspace(-9, 9, 200_001)
WEIGHTS = stats.norm.pdf(SCORES) / stats.norm.pdf(SCORES).sum()


def make_marginals(center, std, floor=-np.inf, skew=0.0):
    center, std, skew = np.array([center, std, skew], float)[:, None, None]
    return MomentMarginals(center, std, np.array([floor], float), skew)


def integrate_moments(marginals):
    values = marginals.evaluate_at_scores(SCORES, ALL)[0, 0]
    return values @ WEIGHTS, np.sqrt((values - values @ WEIGHTS) ** 2 @ WEIGHTS)


def test_skewed_quantiles_match_lognormal():
    expected = stats.lognorm(0.5, loc=3, scale=2)
    marginals = make_marginals(expected.mean(), expected.std(), skew=0.5)
    assert_allclose(
        marginals.evaluate_at_scores(np.array([-2, 0, 3.0]), ALL)[0, 0], expected.ppf(stats.norm.cdf([-2, 0, 3]))
    )


@pytest.mark.parametrize("skew", [0, 0.3, 1.2])
@pytest.mark.parametrize("center", [-20, -3, 0, 1, 5, 40])
def test_censored_mean_matches_integral_of_quantiles(center, skew):
    marginals = make_marginals(center, 2, 0, skew)
    assert marginals.mean(ALL)[0, 0] == pytest.approx(integrate_moments(marginals)[0], abs=1e-6)


@pytest.mark.parametrize("center", [0.5, 1, 3, 20])
def test_censoring_correction_preserves_moments(center):
    corrected = make_marginals(center, 2, 0).correct_for_censoring(np.array([[2.0]]))
    assert integrate_moments(corrected) == pytest.approx((center, 2), rel=1e-3)  # the correction interpolates a table


def test_weighted_average_of_normals_has_mixture_moments():
    centers, stds, weights = np.array([[10, 14], [1, 2], [0.75, 0.25]])[..., None]
    average = MomentMarginals.from_weighted_average(
        centers, stds, 0 * centers, weights, np.array([0, 2]), np.array([-np.inf])
    )
    assert integrate_moments(average) == pytest.approx((11, np.sqrt(0.75 * (1 + 1) + 0.25 * (4 + 9))))
