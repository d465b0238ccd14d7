import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

from skedast.stats.mcmc_diagnostics import compute_bulk_ess, compute_r_hat

SHOCKS = np.random.default_rng(0).standard_normal((4, 5_000, 2))
IS_FIRST_CHAIN = (np.arange(4) == 0)[:, None, None]


@pytest.mark.parametrize("phi", [0, 0.8])
def test_bulk_ess_of_ar1_matches_theory(phi):
    draws = signal.lfilter([1], [1, -phi], SHOCKS, axis=1)
    # The estimate sums noisy sample autocorrelations. The measured error is up to 9%.
    assert_allclose(compute_bulk_ess(draws), 20_000 * (1 - phi) / (1 + phi), rtol=0.15)


@pytest.mark.parametrize("phi", [0, 0.8])
def test_r_hat_of_stationary_chains_is_near_one(phi):
    # 1.01 is the convergence threshold of Vehtari et al. (2021).
    assert (compute_r_hat(signal.lfilter([1], [1, -phi], SHOCKS, axis=1)) < 1.01).all()


@pytest.mark.parametrize(
    "draws",
    [SHOCKS + IS_FIRST_CHAIN, SHOCKS * (1 + 2 * IS_FIRST_CHAIN), SHOCKS + np.linspace(0, 2, 5_000)[:, None]],
    ids=["shifted", "scaled", "drifting"],
)
def test_r_hat_detects_unmixed_chains(draws):
    assert (compute_r_hat(draws) > 1.05).all()
