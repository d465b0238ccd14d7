"""The log-density against SciPy, and its gradients against finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import skedast as sk
from skedast.distributions.families import FAMILIES
from skedast.distributions.parametric import compute_family_cdf
from skedast.models.additive.nuts import WhitenedLogDensity
from skedast.models.additive.residual_state_space import ResidualStateSpace

from support import make_growing_sales, make_noise, replace_values

FRAME = make_growing_sales(140)[0].with_columns(price=5 + make_noise(140), y=make_growing_sales(140)[0]["sales"] + 1)


def fit_mode(family):
    panel = sk.read(FRAME, target="y", known="spend,price")
    model = sk.Spline("trend + season(7) + add(spend) + multiply(spline(price))", family=family)
    return model.fit_each_series(panel, lambda problem, _: problem.mode, is_forecast=False)[0]


def make_scipy_distribution(family, mean, dispersion, df):
    return {
        "normal": lambda: stats.norm(mean, np.sqrt(dispersion)),
        "student": lambda: stats.t(df, mean, np.sqrt(dispersion * (df - 2) / df)),
        "poisson": lambda: stats.poisson(mean),
        "negbin": lambda: stats.nbinom(1 / dispersion, 1 / (1 + dispersion * mean)),
        "gamma": lambda: stats.gamma(1 / dispersion, scale=mean * dispersion),
    }[family]()


@pytest.mark.parametrize("family", FAMILIES)
def test_likelihood_and_cdf_match_scipy(family):
    mode = fit_mode(family)
    y, parameters = (
        mode.density.y,
        (mode.likelihood.mean, mode.likelihood.dispersion, mode.density.link.compute_df(mode.likelihood.parameters)),
    )
    distribution = make_scipy_distribution(family, *parameters)
    expected = distribution.logpmf(y) if family in ("poisson", "negbin") else distribution.logpdf(y)
    assert mode.is_converged
    assert mode.likelihood.log_likelihood == pytest.approx(expected.sum())
    assert_allclose(compute_family_cdf(FAMILIES.index(family), y, *parameters), distribution.cdf(y), atol=1e-9)


@pytest.mark.parametrize("family", FAMILIES)
def test_whitened_gradient_matches_finite_differences(family):
    density = WhitenedLogDensity(fit_mode(family))
    position = 0.5 * make_noise(density.dimension)
    expected = optimize.approx_fprime(position, lambda point: density(point)[0], 1e-5)
    # A forward difference errs by half the step times the curvature. The measured error is up to 8e-5.
    assert_allclose(density(position)[1], expected, atol=5e-4)


def test_residual_forecast_matches_conditional_normal_moments():
    model, count = ResidualStateSpace(0, 0.6, 1e-3, 0.01, 0.95), 24
    residuals = replace_values(make_noise(20), [3, 19], np.nan)
    transition, covariance = np.array([[1, 1, 0], [0, 0.95, 0], [0, 0, 0.6]]), np.diag([1, 0.01, 1])
    joint, observation = np.zeros((count, count)), np.array([1, 0, 1])
    for s in range(count):
        for t in range(s, count):
            joint[s, t] = joint[t, s] = (
                observation @ np.linalg.matrix_power(transition, t - s) @ covariance @ observation
            )
        covariance = transition @ covariance @ transition.T + np.diag([0, 1e-3, 0.64])
    past = np.flatnonzero(~np.isnan(residuals))
    weights = np.linalg.solve(joint[np.ix_(past, past)], joint[past, 20:]).T
    conditional = joint[20:, 20:] - weights @ joint[past, 20:]
    expected = [weights @ residuals[past], np.diag(conditional), conditional[0] / conditional[0, 0]]
    assert_allclose(model.forecast_moments(residuals, np.array([20]), 4)[:, 0], expected)
