import numpy as np
import statsmodels.api as sm
from numpy.testing import assert_allclose

from skedast.stats.log_variance import fit_log_variance

RNG = np.random.default_rng(0)
TERMS = RNG.standard_normal((600, 2))
ERRORS = 1e3 * np.exp(TERMS @ [0.5, -0.2]) * RNG.standard_t(6, 600)


def test_log_variance_fit_matches_gamma_glm_with_sandwich_errors():
    fit = fit_log_variance(ERRORS, TERMS, np.array([0, 250, 600]))
    for index, rows in enumerate([slice(0, 250), slice(250, 600)]):
        family = sm.families.Gamma(sm.families.links.Log())
        peer = sm.GLM(ERRORS[rows] ** 2, sm.add_constant(TERMS[rows]), family).fit(cov_type="HC0", tol=1e-13)
        # TOLERANCE = 1e-10 on the loss allows about 1e-5 per coefficient. The measured error is 6e-10.
        assert_allclose(fit.coefficients[index], peer.params, atol=1e-5)
        assert_allclose(fit.standard_errors[index], peer.bse, rtol=1e-4)
        assert_allclose(fit.predict(TERMS[rows], index), np.log(peer.fittedvalues), atol=1e-4)
    assert fit.converged.all()


def test_log_variance_fit_excludes_missing_errors():
    expected = fit_log_variance(ERRORS[10:], TERMS[10:], np.array([0, 590]))
    actual = fit_log_variance(np.append(np.full(10, np.nan), ERRORS[10:]), TERMS, np.array([0, 600]))
    assert_allclose(actual.coefficients, expected.coefficients)


def test_log_variance_fit_drops_collinear_term():
    expected = fit_log_variance(ERRORS, TERMS, np.array([0, 600]))
    actual = fit_log_variance(ERRORS, TERMS[:, [0, 1, 0]], np.array([0, 600]))
    assert_allclose(actual.coefficients[0], [*expected.coefficients[0], 0])
    assert np.isnan(actual.standard_errors[0]).tolist() == [False, False, False, True]


def test_log_variance_fit_of_zero_errors_has_zero_coefficients():
    fit = fit_log_variance(np.append(ERRORS, np.zeros(600)), np.tile(TERMS, (2, 1)), np.array([0, 600, 1200]))
    assert_allclose(fit.coefficients[1], 0)


def test_log_variance_fit_with_tight_prior_gives_mean_square():
    fit = fit_log_variance(ERRORS, TERMS, np.array([0, 600]), 1e12)
    assert_allclose(fit.coefficients[0], [np.log(np.mean(ERRORS**2)), 0, 0], atol=1e-6)
