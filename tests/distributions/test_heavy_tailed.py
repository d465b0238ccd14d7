import numpy as np
import pytest
from scipy.special import ndtri

from skedast.distributions.heavy_tailed import HeavyTailedMarginals
from skedast.distributions.marginals import MomentMarginals

SCORES = ndtri((np.arange(200_000) + 0.5) / 200_000)


def build_marginals(center, skew, floor):
    moments = MomentMarginals(np.array([[center]]), np.ones((1, 1)), np.array([floor]), np.array([[skew]]))
    return HeavyTailedMarginals.from_tail_weights(moments, np.array([[0.3]]), np.array([[0.6]]))


@pytest.mark.parametrize("skew", [0.0, 0.3, 1.0])
@pytest.mark.parametrize("center", [0.5, 1.5, 2.0, 4.0, 50.0])
def test_censored_mean_matches_mean_of_quantiles(center, skew):
    marginals = build_marginals(center, skew, 0.0)
    expected = marginals.evaluate_at_scores(SCORES, slice(None)).mean()
    assert marginals.mean(slice(None)).item() == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("skew", [0.0, 1.0, 3.0])
def test_quantiles_increase_for_any_skew(skew):
    assert (np.diff(build_marginals(0.0, skew, -np.inf).evaluate_at_scores(SCORES[::100], slice(None))) > 0).all()
