import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtr, ndtri

import skedast as sk
from skedast.distributions.regime_mixture import RegimeMixture

STEP_COUNT, PATH_COUNT = 3, 20_000
NEW_LEVEL_WEIGHTS = np.array([0.8, 0.6, 0.5])


def make_normal(mean, row_count):
    means = np.full((row_count, STEP_COUNT), mean)
    return sk.MomentMarginals(means, np.ones_like(means), np.full(row_count, -np.inf))


def make_mixture(level_std=0.0):
    """Return two rows of N(0, 1). The second is N(20, 1) with NEW_LEVEL_WEIGHTS, and otherwise N(-20, 1)."""
    weights = np.array([0 * NEW_LEVEL_WEIGHTS, NEW_LEVEL_WEIGHTS, 1 - NEW_LEVEL_WEIGHTS])[:, None]
    alternatives, level_stds = (make_normal(20.0, 1), make_normal(-20.0, 1)), np.array([[0], [level_std], [0]])
    return RegimeMixture(make_normal(0.0, 2), np.array([1]), alternatives, weights, level_stds)


def sample_second_row(mixture):
    generator = np.random.default_rng(0)
    scores = generator.standard_normal((2, STEP_COUNT, PATH_COUNT))
    return mixture.evaluate_paths(scores, slice(None), lambda _: generator.standard_normal((2, PATH_COUNT)))[1]


def test_quantiles_invert_the_mixture_cdf():
    probabilities = np.array([0.01, 0.1, 0.45, 0.7, 0.99])
    values, weights = (
        make_mixture().evaluate_at_scores(ndtri(probabilities), slice(1, 2))[0],
        NEW_LEVEL_WEIGHTS[:, None],
    )
    cdf = weights * ndtr(values - 20) + (1 - weights) * ndtr(values + 20)
    assert_allclose(cdf, np.broadcast_to(probabilities, cdf.shape), atol=0.003)  # the grid is up to 0.6 scores wide


def test_other_rows_keep_the_base_quantiles():
    scores = np.array([-2.0, 0.3])
    assert_array_equal(make_mixture().evaluate_at_scores(scores, slice(None))[0], [scores] * STEP_COUNT)


def test_mean_is_the_weighted_mean():
    assert_allclose(make_mixture().mean(slice(None))[1], 40 * NEW_LEVEL_WEIGHTS - 20, atol=1e-12)


def test_paths_have_the_regime_weights():
    # The tolerance is 4 standard errors.
    assert_allclose((sample_second_row(make_mixture()) > 0).mean(axis=1), NEW_LEVEL_WEIGHTS, atol=0.015)


def test_path_never_returns_to_a_regime_that_it_left():
    assert (np.diff(np.sign(sample_second_row(make_mixture())), axis=0) <= 0).all()


def test_level_error_is_common_to_the_steps():
    paths = sample_second_row(make_mixture(level_std=1.0))
    assert np.corrcoef(paths[:, paths[-1] > 0])[0, 2] == pytest.approx(0.5, abs=0.03)  # 4 standard errors
