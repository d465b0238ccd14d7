import numpy as np
import pytest
from scipy import stats

import skedast as sk
from skedast.distributions.families import FAMILIES, evaluate_likelihood_terms
from skedast.stats.distribution_selection import fit_families, select_family

DISTRIBUTIONS = {
    "normal": stats.norm(-3, 2),
    "student": stats.t(3, 1, 2),
    "poisson": stats.poisson(3),
    "negbin": stats.nbinom(2, 0.2),
    "gamma": stats.gamma(2, scale=3),
}


def draw_sample(name, count):
    return DISTRIBUTIONS[name].rvs(count, random_state=np.random.default_rng(0)).astype(float)


@pytest.mark.parametrize("name", FAMILIES)
def test_log_likelihood_from_summary_statistics_matches_log_density(name):
    family, values = FAMILIES.index(name), draw_sample(name, 200)
    values[7] = np.nan
    fits = fit_families(sk.read(values), np.array([name in ("poisson", "negbin")]))
    likelihood, *parameters = (field[family, 0] for field in fits)
    assert likelihood == pytest.approx(
        np.nanmean(evaluate_likelihood_terms(family, values, *parameters).log_density), 1e-10
    )


@pytest.mark.parametrize("name", FAMILIES)
def test_selected_family_recovers_true_distribution(name):
    selected, limits = select_family(sk.read(draw_sample(name, 20_000))), np.arange(-8.5, 30)
    assert FAMILIES[selected.family[0]] == name
    actual = selected.cdf(np.zeros(len(limits), np.int64), limits)
    # About 4 standard errors of an empirical CDF: 0.5 / sqrt(20,000) = 0.0035.
    np.testing.assert_allclose(actual, DISTRIBUTIONS[name].cdf(limits), atol=0.015)
