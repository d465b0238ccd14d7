from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import skedast as sk
from skedast.core.cross_series import fit_block
from skedast.data.origins import compute_floors, get_latest_origins, make_origins
from skedast.data.panel_subsets import take_series
from skedast.models.auto.regimes.inner_estimate import get_auto_estimate

DAY_COUNT, HOLIDAY_EFFECT, HOT_TEMPERATURE = 500, -30.0, 30.0


def compute_load(hours, temperature, is_holiday):
    return 100 + 10 * np.sin(2 * np.pi * hours / 24) + 0.1 * (temperature - 15) ** 2 + HOLIDAY_EFFECT * is_holiday


@pytest.fixture(scope="module")
def load_fit():
    """Hourly load whose last 16 weeks have no holiday and no hot day."""
    generator, hours = np.random.default_rng(0), np.arange(24 * DAY_COUNT)
    days = hours // 24
    weather = np.interp(hours / 24, np.arange(DAY_COUNT), generator.normal(0, 3, DAY_COUNT))
    temperature = 15 - 10 * np.cos(2 * np.pi * (days - DAY_COUNT + 50) / 365) + weather
    is_holiday = np.isin(days, generator.choice(DAY_COUNT - 130, 12, replace=False))
    load = compute_load(hours, temperature, is_holiday) + generator.normal(0, 1, len(hours))
    columns = {"time": make_times(hours), "load": load, "temperature": temperature, "holiday": is_holiday}
    return sk.Auto().fit(pl.DataFrame(columns), known=["temperature", "holiday"])


def make_times(hours):
    return (np.datetime64("2022-01-03T00") + hours).astype("M8[us]")


def forecast_load(fit, temperature, is_holiday, horizon=24):
    hours = 24 * DAY_COUNT + np.arange(horizon)
    future = pl.DataFrame({"time": make_times(hours), "temperature": temperature, "holiday": is_holiday})
    return fit.forecast(horizon, future=future).to_frame(levels=[95]), compute_load(hours, temperature, is_holiday)


@pytest.mark.parametrize(("temperature", "is_holiday"), [(8.0, False), (8.0, True), (HOT_TEMPERATURE, False)])
def test_forecast_uses_covariate_values_older_than_context_window(load_fit, temperature, is_holiday):
    forecast, expected = forecast_load(load_fit, temperature, is_holiday)
    assert np.abs(forecast["mean"].to_numpy() / expected - 1).mean() < 0.05
    assert ((forecast["lo_95"] <= pl.Series(expected)) & (forecast["hi_95"] >= pl.Series(expected))).mean() >= 0.75


def test_forecast_does_not_depend_on_horizon(load_fit):
    short, long = (forecast_load(load_fit, 8.0, False, horizon)[0]["mean"] for horizon in (5, 900))
    assert_allclose(short, long[:5], rtol=1e-6)


def test_forecast_from_past_origin_ignores_later_values(load_fit):
    panel, length = load_fit.panel, 24 * (DAY_COUNT - 10)
    changed = replace(panel, values=np.where(np.arange(len(panel.values)) < length, panel.values, 3 * panel.values))
    origins = make_origins(panel, np.zeros(1, np.int64), np.array([length]))
    actual, expected = (load_fit.forecast_from(data, origins, 24).mean()["mean"] for data in (changed, panel))
    assert_allclose(actual, expected, rtol=1e-9)


@pytest.fixture(scope="module")
def follower_fit():
    """Daily noise in `leader`, which `follower` repeats a day later."""
    noise = np.random.default_rng(1).normal(0, 10, 701)
    days = np.datetime64("2022-01-03") + np.arange(700)
    frame = pl.DataFrame({"day": days, "leader": 100 + noise[1:], "follower": 100 + noise[:-1]})
    return sk.Auto().fit(frame[:600], target=["follower", "leader"]), frame


def test_forecast_after_update_uses_latest_value_of_leading_series(follower_fit):
    fit, frame = follower_fit
    stops = range(601, 700, 9)
    means = [fit.update(frame[600:stop]).forecast(1).mean().row(0)[-1] for stop in stops]
    assert fit.panel.get_series_name(0) == "follower"
    assert np.corrcoef(means, frame["follower"].gather(list(stops)))[0, 1] > 0.8


def test_block_without_leading_series_has_same_forecast(follower_fit):
    fit, _ = follower_fit
    block = take_series(fit.panel, np.zeros(1, np.int64))
    origins = get_latest_origins(block)
    estimate = fit_block(fit.model, block, fit.shared_state)
    actual = estimate.predict_marginals(block, origins, 3, compute_floors(block, origins)).mean(slice(None))
    assert sum(get_auto_estimate(fit.estimate).direct.weights.interpolate(0.0)) > 0.5  # at the first step
    assert_allclose(actual[0], fit.forecast(3).mean()["mean"][:3], rtol=1e-9)


def test_white_noise_gets_no_direct_members():
    y = np.random.default_rng(2).normal(100, 5, 600)
    assert get_auto_estimate(sk.Auto().fit(y, season=7).estimate).direct is None
