"""NUTS against the Laplace approximation and ArviZ. Requires the extra `mcmc`."""

from functools import cache

import numpy as np
import pytest

import skedast as sk

from support import make_growing_sales

pytest.importorskip("nutpie")
arviz = pytest.importorskip("arviz")

pytestmark = pytest.mark.slow
parametrize_cases = pytest.mark.parametrize(("role_label", "family"), [("adds", "negbin"), ("multiplies", "student")])


def fit_effects(role_label="adds", **options):
    return sk.effects(make_growing_sales(200, 1, role_label)[0], target="sales", known="spend", season=7, **options)


@cache
def fit_by_nuts(role_label, family):
    return fit_effects(role_label, family=family, method="nuts", warmup=200, draws=250)


@pytest.fixture(scope="module")
def short_fit():
    return fit_effects(method="nuts", warmup=20, draws=10)


@parametrize_cases
def test_laplace_effect_matches_nuts(role_label, family):
    result, laplace = fit_by_nuts(role_label, family), fit_effects(role_label, family=family).to_frame()
    draws = result.to_arviz().posterior["effect_spend"].to_numpy()
    assert result.summary()["status"][0] == "ok"
    assert draws.shape == (4, 250)
    # Status "ok" guarantees 100 effective draws: standard errors of std / 10 for the mean, and 7% for the std.
    assert abs(laplace["estimate"][0] - draws.mean()) < draws.std() / 4
    assert (laplace["hi_95"] - laplace["lo_95"])[0] == pytest.approx(3.92 * draws.std(), rel=0.2)


@parametrize_cases
def test_nuts_diagnostics_match_arviz(role_label, family):
    result = fit_by_nuts(role_label, family)
    actual, trace = result.summary().row(0, named=True), result.to_arviz()
    expected = arviz.summary(trace, round_to=6)
    assert actual["r_hat"] == pytest.approx(expected["r_hat"].max(), abs=1e-3)
    # The measured difference is up to 1.5%.
    assert actual["effective_size"] == pytest.approx(expected["ess_bulk"].min(), rel=0.05)
    assert actual["divergences"] == trace.sample_stats["diverging"].to_numpy().sum()


def test_nuts_status_is_not_mixed_with_10_draws(short_fit):
    assert short_fit.to_frame()["status"][0] == "not mixed"
    assert "not mixed" in repr(short_fit)


def test_nuts_is_deterministic_for_a_fixed_seed(short_fit):
    assert fit_effects(method="nuts", warmup=20, draws=10).to_frame().equals(short_fit.to_frame())


def test_nuts_forecast_matches_laplace():
    frame = make_growing_sales(200)[0].drop("spend")
    models = "spline", "spline(method=nuts, chains=2, warmup=100, draws=150)"
    expected, actual = (sk.forecast(frame, 7, model=model).columns()["mean"] for model in models)
    # Monte Carlo error of 300 draws. The measured difference is up to 0.6%.
    np.testing.assert_allclose(actual, expected, rtol=0.03)
