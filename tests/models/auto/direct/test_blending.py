import numpy as np
import pytest
from numpy.testing import assert_allclose

from skedast.distributions.knots import KNOTS
from skedast.models.auto.direct.blending import ValidationSet, estimate_spread_factors, fit_blend_weights

ROW_COUNT = 4_000


def make_validation_set(base_std, network_std):
    base, linear, network = np.random.default_rng(0).normal(0, [[base_std], [10], [network_std]], (3, ROW_COUNT))
    positions = np.linspace(0, 1, ROW_COUNT)
    return ValidationSet(
        base[:, None] + base_std * KNOTS,
        linear,
        network[:, None] + network_std * KNOTS,
        positions,
        ROW_COUNT,
        np.zeros(ROW_COUNT),
    )


@pytest.mark.parametrize(("base_std", "network_std", "expected"), [(1, 1, 0.5), (1, 5, 0.04), (5, 1, 0.96)])
def test_blend_weights_of_independent_errors_are_near_inverse_variance(base_std, network_std, expected):
    weights = fit_blend_weights(make_validation_set(base_std, network_std))
    assert_allclose(weights.network, expected, atol=0.1)
    assert_allclose(weights.linear, 0, atol=0.05)


def test_spread_factors_recover_ratio_of_standard_deviations():
    errors = np.random.default_rng(0).normal(0, 2, (20_000, 1)) + KNOTS
    assert_allclose(np.delete(estimate_spread_factors(errors, (0.1, 10)), len(KNOTS) // 2), 2, rtol=0.05)
