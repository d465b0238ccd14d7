import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from skedast.distributions.families import (
    FAMILIES,
    NEGBIN,
    POISSON,
    STUDENT,
    compute_family_quantile,
    compute_family_variance,
    evaluate_likelihood_terms,
    sample_family,
)

DF = 6.0
PROBABILITIES = np.array([1e-9, 0.01, 0.3, 0.5, 0.9, 1 - 1e-9])
pytestmark = [
    pytest.mark.parametrize("family", range(len(FAMILIES)), ids=FAMILIES),
    pytest.mark.parametrize(("mean", "dispersion"), [(0.7, 0.8), (6.0, 0.3), (400.0, 0.01), (50.0, 1.5)]),
]


def make_scipy_distribution(family, mean, dispersion):
    return [
        stats.norm(mean, dispersion**0.5),
        stats.t(DF, mean, (dispersion * (1 - 2 / DF)) ** 0.5),
        stats.poisson(mean),
        stats.nbinom(1 / dispersion, 1 / (1 + mean * dispersion)),
        stats.gamma(1 / dispersion, scale=mean * dispersion),
    ][family]


def test_quantiles_match_scipy(family, mean, dispersion):
    expected = make_scipy_distribution(family, mean, dispersion).ppf(PROBABILITIES)
    assert_allclose(compute_family_quantile(family, PROBABILITIES, mean, dispersion, DF), expected, rtol=1e-9)


def test_log_density_matches_scipy(family, mean, dispersion):
    peer = make_scipy_distribution(family, mean, dispersion)
    y = peer.ppf(PROBABILITIES)
    expected = peer.logpmf(y) if family in (POISSON, NEGBIN) else peer.logpdf(y)
    assert_allclose(evaluate_likelihood_terms(family, y, mean, dispersion, DF).log_density, expected, rtol=1e-9)


def test_variance_matches_scipy(family, mean, dispersion):
    expected = make_scipy_distribution(family, mean, dispersion).var()
    assert compute_family_variance(family, mean, dispersion) == pytest.approx(expected)


def test_scores_at_fractional_values_match_finite_differences(family, mean, dispersion):
    y, step = mean * np.array([0.13, 0.9, 2.31]), 1e-5

    def evaluate_perturbed(link, log_dispersion):
        new_mean = mean + link if family <= STUDENT else mean * np.exp(link)
        return evaluate_likelihood_terms(family, y, new_mean, dispersion * np.exp(log_dispersion), DF)

    for actual, (a, b) in (
        (evaluate_perturbed(0, 0).mean_score, (step, 0)),
        (evaluate_perturbed(0, 0).dispersion_score, (0, step)),
    ):
        slope = (evaluate_perturbed(a, b).log_density - evaluate_perturbed(-a, -b).log_density) / (2 * step)
        # The central difference divides the log-density's rounding error by 2e-5.
        assert_allclose(actual, slope, rtol=1e-5, atol=1e-6)


@pytest.fixture
def y(family, mean, dispersion):
    """200,000 draws. The standard error of a variance is under 0.8% at kurtosis 12, so 3% is about 4 of them."""
    return sample_family(family, np.random.default_rng(0), np.full(200_000, mean), dispersion, DF)


def test_sample_moments_match_parameters(y, family, mean, dispersion):
    assert y.mean() == pytest.approx(mean, abs=4 * y.std() / len(y) ** 0.5)
    assert y.var() == pytest.approx(compute_family_variance(family, mean, dispersion), rel=0.03)


def test_score_variance_matches_information(y, family, mean, dispersion):
    actual = evaluate_likelihood_terms(family, y, mean, dispersion, DF)
    assert actual.mean_score.var() == pytest.approx(actual.mean_information[0], rel=0.03)
    tolerance = 0.15 if family == NEGBIN else 0.03  # the negative binomial's information is approximate
    assert actual.dispersion_score.var() == pytest.approx(actual.dispersion_information[0], rel=tolerance)
