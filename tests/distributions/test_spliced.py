import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtri

from skedast.distributions.knots import KNOTS, PiecewiseLinearMarginals
from skedast.distributions.marginals import MomentMarginals
from skedast.distributions.spliced import SplicedMarginals


def make_marginals(sign):
    """Return two rows of N(0, 1), of which the second is N(100 * sign, 5^2) with probability 0.03."""
    ones, floor = np.ones((1, 1)), np.full(2, -np.inf)
    excess = PiecewiseLinearMarginals(50 * ones, 5 * ones, KNOTS[None, None], np.zeros(1), np.zeros(1, bool))
    base = MomentMarginals(np.zeros((2, 1)), np.ones((2, 1)), floor)
    return SplicedMarginals(base, np.array([1]), sign, 0.03 * ones, sign * 50 * ones, excess, floor)


@pytest.mark.parametrize("sign", [1, -1])
def test_spliced_mean_is_that_of_the_mixture(sign):
    assert_allclose(make_marginals(sign).mean(slice(None)), [[0], [3 * sign]])


@pytest.mark.parametrize("sign", [1, -1])
def test_spliced_quantiles_are_those_of_the_mixture(sign):
    scores = sign * ndtri([0.97 * 0.1, 0.97 * 0.9, 0.97 + 0.03 * 0.5, 0.97 + 0.03 * 0.9])
    expected = sign * np.array([ndtri(0.1), ndtri(0.9), 100, 100 + 5 * ndtri(0.9)])
    assert_allclose(make_marginals(sign).evaluate_at_scores(scores, slice(1, 2))[0, 0], expected)


def test_row_without_events_has_base_quantiles():
    assert_allclose(make_marginals(1).evaluate_at_scores(KNOTS, slice(None))[0, 0], KNOTS)
