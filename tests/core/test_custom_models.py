"""The models of docs/guides/custom-models.md, which use only exported names."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import skedast as sk

from support import make_long_frame, to_float_matrix

GUIDE = Path(__file__).parents[2] / "docs" / "guides" / "custom-models.md"
NAMESPACE = {"__name__": __name__}
exec(re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)[0], NAMESPACE)
AR1, AR1Estimate = NAMESPACE["AR1"], NAMESPACE["AR1Estimate"]

MU, PHI, SIGMA = 50.0, 0.7, 2.0
VALUES = sk.simulate_ar(120, rho=PHI, mean=MU, sigma=SIGMA).values
WITH_COVARIATE = make_long_frame([VALUES]).with_columns(x=1.0 * (pl.col("ds") % 7 == 0))


@dataclass(frozen=True)
class KnownAR1(sk.Model):
    def estimate(self, panel):
        return AR1Estimate(*np.array([[MU], [PHI], [SIGMA]]))


def test_default_one_step_follows_recursion():
    fit = KnownAR1().fit(VALUES)
    assert_allclose(fit.one_step_forecast.mean, np.append(np.nan, MU + PHI * (VALUES[:-1] - MU)))
    assert_allclose(fit.one_step_forecast.std[1:], SIGMA)


def test_default_paths_follow_recursion():
    fit, shocks = KnownAR1().fit(VALUES), np.random.default_rng(0).normal(size=8)
    expected = [VALUES[-1]]
    for shock in shocks:
        expected.append(MU + PHI * (expected[-1] - MU) + SIGMA * shock)
    origins = sk.Origins(np.array([0]), np.array([len(VALUES)]), np.array([0]))
    assert_allclose(fit.estimate.simulate_paths(fit.panel, origins, shocks[None, :, None]).ravel(), expected[1:])


def test_default_statistics_have_gaussian_likelihood():
    errors = VALUES[1:] - MU - PHI * (VALUES[:-1] - MU)
    row = KnownAR1().fit(make_long_frame([VALUES])).summary().row(0, named=True)
    assert row["model"] == "AR1"
    assert row["log_likelihood"] == pytest.approx(-len(errors) / 2 * np.log(2 * np.pi * np.e * np.mean(errors**2)))


@pytest.mark.parametrize(
    "model",
    [
        AR1().with_transform(sk.Log()),
        AR1().with_transform(sk.Difference()),
        AR1().with_transform(sk.VolatilityScale()),
        AR1().with_variance(sk.GARCH()),
        AR1().with_residuals(sk.Theta()),
        sk.Ensemble([AR1(), "theta"], weights="learned"),
    ],
    ids=["log", "difference", "volatility", "garch", "hybrid", "ensemble"],
)
@pytest.mark.slow
def test_composition_of_custom_model_passes_checks(model):
    sk.testing.check_model(model)


def test_undeclared_covariates_raise_with_valid_models():
    with pytest.raises(sk.InputError, match=r"AR1\(.*cannot use covariates \('x'\).*arima, auto"):
        AR1().fit(WITH_COVARIATE, known="x")


def test_backtest_drops_undeclared_covariates():
    actual = sk.backtest(WITH_COVARIATE, AR1(), 3, known="x").to_frame()
    expected = sk.backtest(WITH_COVARIATE.drop("x"), AR1(), 3).to_frame()
    assert_allclose(to_float_matrix(actual.drop("seconds")), to_float_matrix(expected.drop("seconds")))
