import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtri

from skedast.distributions.knots import KNOTS, PiecewiseLinearMarginals

ALL_ROWS = slice(None)


def test_linear_knots_give_normal_quantiles():
    normal = PiecewiseLinearMarginals(
        np.full((1, 1), 5.0),
        np.full((1, 1), 2.0),
        np.float32(KNOTS)[None, None],
        np.array([-np.inf]),
        np.array([False]),
    )
    scores = np.linspace(-6, 6, 25)
    assert_allclose(normal.evaluate_at_scores(scores, ALL_ROWS)[0, 0], 5 + 2 * scores, atol=1e-5)  # float32 knots


@pytest.mark.parametrize("floor", [-np.inf, 0])
@pytest.mark.parametrize("is_integer", [False, True])
def test_mean_matches_integral_of_quantiles(floor, is_integer):
    generator = np.random.default_rng(0)
    quantiles = np.cumsum(generator.exponential(0.4, (5, 3, len(KNOTS))), axis=-1, dtype=np.float32) - 3
    center, scale = generator.uniform(0, 2, (5, 3)), generator.uniform(0.3, 1, (5, 3))
    marginals = PiecewiseLinearMarginals(
        center, scale, quantiles, np.full(5, floor), np.full(5, is_integer and floor == 0)
    )
    # The midpoint rule on 100,000 probabilities errs by up to 5e-6 at each integer step, plus the omitted tails.
    scores = ndtri((np.arange(100_000) + 0.5) / 100_000)
    assert_allclose(marginals.mean(ALL_ROWS), marginals.evaluate_at_scores(scores, ALL_ROWS).mean(axis=-1), atol=2e-4)
