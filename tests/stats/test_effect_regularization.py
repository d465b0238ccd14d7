"""Shrinkage and sign constraints, as functions and in every model with linear effects."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import lsq_linear

import skedast as sk
from skedast.stats.effect_regularization import CoefficientPriors, regularize_coefficients

from support import make_noise

MODELS = ["ets", "arima", "regression", "spline", "trees(rounds=10)"]


def forecast_scenarios(model, x, y, future_values, **options):
    """Return the summary, and the mean forecast of one step for each of `future_values` of x."""
    frame = pl.DataFrame({"ds": range(len(y)), "y": y, "x": x})
    futures = [pl.DataFrame({"ds": [len(y)], "x": [float(value)]}) for value in future_values]
    fit = sk.forecast(frame, 1, model=model, future=futures[0], **options).fit
    return fit.summary(), np.array([fit.forecast(1, future=future).columns()["mean"][0, 0] for future in futures])


@pytest.mark.parametrize("seed", range(4))
def test_sign_constraints_match_bounded_least_squares(seed):
    generator = np.random.default_rng(seed)
    design, y = generator.normal(size=(30, 5)) + generator.normal(size=(30, 1)), generator.normal(size=30)
    signs, (estimate, (rss,), *_) = np.array([1, -1, 0, 1, -1]), np.linalg.lstsq(design, y)
    expected = lsq_linear(design, y, (np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf)), "bvls")
    actual = regularize_coefficients(estimate[None], np.linalg.inv(design.T @ design)[None], np.ones(1), None, signs)
    assert_allclose(actual.coefficients[0], expected.x, atol=1e-9)
    assert_allclose(rss + actual.rss_increase[0], 2 * expected.cost)


@pytest.mark.parametrize(("estimate", "prior_std"), [(1.0, 4.0), (5.0, 0.1)], ids=["precise", "significant"])
def test_well_identified_coefficient_is_unchanged(estimate, prior_std):
    priors = CoefficientPriors(np.array([[prior_std]]), np.array([[100.0]]))
    result = regularize_coefficients(np.array([[estimate]]), np.ones((1, 1, 1)), np.ones(1), priors, np.zeros(1, int))
    assert_array_equal(result.coefficients, [[estimate]])


@pytest.mark.parametrize("model", MODELS)
def test_well_identified_effect_extrapolates(model):
    x = np.random.default_rng(0).uniform(30, 70, 200)
    # The standard error at x = 0 is 0.7.
    assert forecast_scenarios(model, x, 100 + 3 * x + 2 * make_noise(200), [0])[1] == pytest.approx([100], abs=3)


@pytest.mark.parametrize("model", MODELS)
def test_small_price_change_at_level_shift_is_not_extrapolated(model):
    price = np.where(np.arange(300) < 150, 2.0, 2.02)
    y = 50 + 4 * (price > 2) + 0.7 * make_noise(300, 1).cumsum() + 5 * make_noise(300)
    current, raised = forecast_scenarios(model, price, y, [2.02, 2.42])[1]
    assert raised / current == pytest.approx(1, abs=0.15)  # the unshrunk slope implies about 2.5


@pytest.mark.parametrize("model", [*MODELS, "stl", "theta+theta", "ensemble", "trees(learner=xgboost,rounds=10)"])
def test_effect_against_its_sign_is_zero(model):
    x = np.random.default_rng(0).uniform(2, 4, 200)
    summary, means = forecast_scenarios(model, x, 50 + 6 * x + make_noise(200), [2, 3, 4], signs="x=negative")
    assert (np.diff(means) <= 1e-9).all()
    assert 0 in summary.select("^.*(effect|percent)_x$").row(0)


@pytest.mark.parametrize("model", ["ets", "arima", "regression", "spline"])
def test_sign_that_holds_changes_no_forecast(model):
    x = np.random.default_rng(0).uniform(2, 4, 100)
    expected, actual = (
        forecast_scenarios(model, x, 50 + 6 * x + make_noise(100), [4], signs=signs)[1]
        for signs in (None, "x=positive")
    )
    assert_array_equal(actual, expected)


@pytest.mark.parametrize("model", ["bart", "spline(method=nuts)", sk.Spline(mean="spline(x)"), "ets+lstm", "chronos"])
def test_model_that_cannot_constrain_signs_raises(model):
    with pytest.raises(sk.InputError, match=r"cannot constrain the effect of 'x'.*omit `signs`"):
        forecast_scenarios(model, make_noise(40), make_noise(40, 1), [0], signs="x=negative")


def test_effects_interval_respects_sign():
    frame = pl.DataFrame({"ds": range(100), "x": make_noise(100), "y": make_noise(100) + make_noise(100, 1)})
    row = sk.effects(frame, known="x", signs="x=negative").to_polars().row(0, named=True)
    assert row["lo_95"] < row["estimate"] == row["hi_95"] == 0
