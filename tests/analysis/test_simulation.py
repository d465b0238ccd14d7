import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import skedast as sk


def test_student_noise_matches_scaled_t_distribution():
    y = sk.simulate_white_noise(20_000, mean=3, sigma=2, noise="student", freedom=6).values
    assert stats.kstest(y, stats.t(6, 3, 2 * (4 / 6) ** 0.5).cdf).pvalue > 0.01


def test_random_walk_increments_are_normal_with_drift():
    steps = np.diff(sk.simulate_random_walk(20_000, start=50, drift=0.5, sigma=2).values, prepend=50)
    assert stats.kstest(steps, stats.norm(0.5, 2).cdf).pvalue > 0.01


def test_ar_is_stationary_from_first_value():
    y = sk.simulate_ar(4, 0.8, series=20_000, sigma=0.6).values.reshape(-1, 4)
    # 4 standard errors of sqrt(2 / 20,000).
    assert_allclose(np.cov(y.T), 0.8 ** np.abs(np.subtract.outer(range(4), range(4))), atol=0.04)


def test_garch_matches_reference_recursion():
    y, variance = sk.simulate_garch(200, omega=0.2, alpha=0.25, beta=0.7, seed=3).values, 4.0
    for value, shock in zip(y, sk.simulate_white_noise(200, seed=3).values, strict=True):
        assert value == pytest.approx(variance**0.5 * shock)
        variance = 0.2 + 0.25 * value**2 + 0.7 * variance


def test_simulated_series_is_independent_of_series_count():
    assert_array_equal(sk.simulate_ar(50, series=3, seed=4).values[:50], sk.simulate_ar(50, seed=4).values)


def test_different_seeds_give_different_series():
    assert (sk.simulate_ar(50, seed=5).values != sk.simulate_ar(50, seed=4).values).all()


@pytest.mark.parametrize(
    "call",
    [
        lambda: sk.simulate_ar(10, 1),
        lambda: sk.simulate_garch(10, alpha=0.3, beta=0.7),
        lambda: sk.simulate_white_noise(10**6, series=10**6),
        lambda: sk.simulate_white_noise(10, noise="student", freedom=2),
        lambda: sk.simulate_random_walk(10, sigma=float("nan")),
    ],
)
def test_simulation_invalid_parameters_raise(call):
    with pytest.raises(sk.InputError):
        call()
