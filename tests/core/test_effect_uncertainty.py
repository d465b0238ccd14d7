"""Intervals that include the estimation error of covariate effects, on simulations with known truth."""

from functools import cache

import numpy as np
import polars as pl
import pytest

import skedast as sk

HORIZON = 8
MODELS = {
    "theta": sk.Theta(),
    "arima": sk.ARIMA(order=(0, 1, 1)),
    "regression": sk.Regression(),
    "hybrid": sk.Theta().with_residuals(sk.Theta()),
    "ensemble": sk.Ensemble(["theta", "naive"], weights=[9, 1]),
    "variance": sk.Theta().with_variance(sk.ConstantVariance()),
}


def forecast_holdout(model, x, y):
    """Forecast the last HORIZON columns of `y` (series, step) with the covariate `x`."""
    series, steps = np.indices(y.shape)
    frame = pl.DataFrame({"unique_id": series.ravel(), "ds": steps.ravel(), "y": y.ravel(), "x": x.ravel()})
    is_future = pl.col("ds") >= y.shape[1] - HORIZON
    future = frame.filter(is_future).drop("y")
    return sk.forecast(frame.filter(~is_future), HORIZON, model=model, future=future, missing="none")


def compute_coverage(forecast, actual):
    columns = forecast.columns()
    return np.mean((columns["lo_95"] <= actual) & (actual <= columns["hi_95"]))


def simulate_distant_covariate(series_count):
    """Return x, whose future is 30 standard deviations from its history, and y with a random-walk level."""
    generator = np.random.default_rng(0)
    x, noise, shocks = generator.normal(size=(3, series_count, 120 + HORIZON))
    x[:, -HORIZON:] = 30
    return x, generator.uniform(-3, 3, (series_count, 1)) * x + noise + 0.2 * shocks.cumsum(axis=1)


@cache
def forecast_distant_covariate(name):
    x, y = simulate_distant_covariate(200)
    return forecast_holdout(MODELS[name], x, y), y[:, -HORIZON:]


# With 200 series the standard error of a coverage is 0.015. Without the effects' error, coverage is about 0.6.
@pytest.mark.parametrize("name", MODELS)
def test_intervals_cover_far_outside_historical_range(name):
    assert compute_coverage(*forecast_distant_covariate(name)) == pytest.approx(0.95, abs=0.045)


@pytest.mark.parametrize("name", MODELS)
def test_totals_cover_far_outside_historical_range(name):
    forecast, actual = forecast_distant_covariate(name)
    assert compute_coverage(forecast.total(300), actual.sum(axis=1, keepdims=True)) == pytest.approx(0.95, abs=0.045)


def test_spline_paths_share_effect_error():
    paths = forecast_holdout(sk.Spline(), *simulate_distant_covariate(1)).sample(500)[0]
    # The effect's error has a variance of 30^2 / 120 = 7.5, against about 1.3 for the noise.
    assert np.corrcoef(paths[0], paths[-1])[0, 1] > 0.75


def test_unchanged_covariate_adds_no_width_to_random_walk():
    x, y = np.zeros((1, 128)), np.random.default_rng(1).normal(size=(1, 128)).cumsum(axis=1)
    x[:, 60:] = 1
    forecast = forecast_holdout(sk.Naive().with_covariates(), x, y + 5 * x)
    remainder = (y + (5 - forecast.summary()["effect_x"][0]) * x)[0, :-HORIZON]
    expected, actual = (result.columns() for result in (sk.forecast(remainder, HORIZON, model="naive"), forecast))
    assert actual["hi_95"] - actual["lo_95"] == pytest.approx(expected["hi_95"] - expected["lo_95"])


@pytest.mark.parametrize(
    ("model", "series_count"),
    [("theta", 100), (sk.Spline(mean="x", dispersion="1", family="normal"), 16)],
    ids=["theta", "spline"],
)
def test_intervals_cover_when_additive_and_multiplicative_effects_fit_equally(model, series_count):
    generator = np.random.default_rng(2)
    x = generator.uniform(30, 70, (series_count, 100 + HORIZON))
    x[:, -HORIZON:] = -200
    y = 1000 + 3 * x + generator.normal(0, 10, x.shape)
    assert compute_coverage(forecast_holdout(model, x, y), y[:, -HORIZON:]) > 0.87  # 0.55 with the selected form only
