"""Covariate effects in `auto`, on simulations with a known truth."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import skedast as sk
from skedast.models.auto import history_cache
from skedast.models.auto.preprocessing import pipeline

UNITS = {"hourly": "h", "daily": "D", "weekly": "W", "monthly": "M"}
FUTURE_X = np.array([0.0, 50.0, 150.0])


def split_frame(y, covariates, horizon, frequency="daily"):
    """Return the history and the future covariates of `(series, time)` arrays."""
    series_count, length = np.atleast_2d(y).shape
    times = (np.datetime64("2010", UNITS[frequency]) + np.arange(length)).astype("M8[us]")
    columns = {name: np.ravel(values) for name, values in {"y": y, **covariates}.items()}
    frame = pl.DataFrame(
        {"unique_id": np.arange(series_count).repeat(length), "ds": np.tile(times, series_count), **columns}
    )
    is_history = pl.col("ds") < times[-horizon]
    return frame.filter(is_history), frame.filter(~is_history).drop("y")


def to_arrays(forecast, horizon):
    frame = forecast.to_frame(levels=[95])
    return {name: frame[name].to_numpy().reshape(-1, horizon) for name in ("mean", "median", "lo_95", "hi_95")}


def compute_forecast(y, covariates, horizon, frequency="daily"):
    history, future = split_frame(y, covariates, horizon, frequency)
    return to_arrays(sk.forecast(history, horizon, future=future), horizon)


def draw_covariate(generator, length, future=FUTURE_X):
    return np.append(generator.uniform(30, 70, length), future)


def compute_coverage(forecast, actual):
    return ((forecast["lo_95"] <= actual) & (actual <= forecast["hi_95"])).mean()


@pytest.mark.parametrize(("frequency", "length"), [("hourly", 700), ("daily", 300), ("weekly", 200), ("monthly", 150)])
def test_linear_effect_beyond_range_is_extrapolated(frequency, length):
    generator = np.random.default_rng(0)
    x = draw_covariate(generator, length)
    forecast = compute_forecast(100 + 3 * x + generator.normal(0, 3, len(x)), {"x": x}, 3, frequency)
    assert_allclose(forecast["mean"][0], [100, 250, 550], rtol=0.05)


def test_two_linear_effects_in_panel_are_extrapolated():
    generator = np.random.default_rng(0)
    x, z = generator.uniform(30, 70, (2, 5, 203))
    x[:, -3:], z[:, -3:] = FUTURE_X, [50, 0, 100]
    expected = 300 + 3 * x - 2 * z
    forecast = compute_forecast(expected + generator.normal(0, 3, x.shape), {"x": x, "z": z}, 3)
    assert_allclose(forecast["mean"], expected[:, -3:], rtol=0.05)


def test_linear_effect_of_skewed_covariate_is_extrapolated():
    generator = np.random.default_rng(0)
    x = np.append(generator.lognormal(np.log(40), 0.6, 300), [0, 150, 600])
    forecast = compute_forecast(100 + 3 * x + generator.normal(0, 3, len(x)), {"x": x}, 3)
    assert_allclose(forecast["mean"][0], [100, 550, 1900], rtol=0.05)


def test_constant_elasticity_beyond_range_is_extrapolated():
    generator = np.random.default_rng(0)
    x = draw_covariate(generator, 300, [20, 50, 120])
    expected = 300 * (x / 50) ** -1.5
    forecast = compute_forecast(expected * generator.lognormal(0, 0.03, len(x)), {"x": x}, 3)
    assert_allclose(forecast["mean"][0], expected[-3:], rtol=0.1)


def test_saturated_effect_beyond_range_stays_near_its_limit():
    generator = np.random.default_rng(0)
    x = draw_covariate(generator, 300, [80, 150, 1000])
    forecast = compute_forecast(100 + 3 * np.minimum(x, 55) + generator.normal(0, 3, len(x)), {"x": x}, 3)
    assert_allclose(forecast["mean"][0], 265, rtol=0.05)


def test_interval_beyond_range_has_nominal_coverage():
    generator = np.random.default_rng(0)
    x = generator.uniform(30, 70, (80, 63))
    x[:, -3:] = [0, 100, 150]
    y = 300 + generator.normal(0.5, 0.5, (80, 1)) * x + generator.normal(0, 10, x.shape)
    assert 0.92 < compute_coverage(compute_forecast(y, {"x": x}, 3, "weekly"), y[:, -3:]) < 0.995


def test_interval_widens_with_distance_from_range():
    generator = np.random.default_rng(0)
    x = draw_covariate(generator, 300, [150, 100, 50])
    forecast = compute_forecast(100 + 3 * x + generator.normal(0, 3, len(x)), {"x": x}, 3)
    assert (np.diff(forecast["hi_95"] - forecast["lo_95"]) < 0).all()


def test_price_with_three_changes_and_no_effect_is_shrunk():
    generator = np.random.default_rng(0)
    price = np.repeat(5 * generator.lognormal(0, 0.05, (12, 4)), 100, axis=1)
    y = 100 * np.exp(generator.normal(0, 0.03, price.shape).cumsum(axis=1) + generator.normal(0, 0.1, price.shape))
    history, future = split_frame(y, {"price": price}, 1)
    fit = sk.Auto().fit(history, future=future)
    before, after = (fit.forecast(1, future=future.with_columns(pl.col("price") * ratio)) for ratio in (1, 1.2))
    assert_allclose(to_arrays(after, 1)["mean"], to_arrays(before, 1)["mean"], rtol=0.1)


@pytest.fixture(scope="module")
def promotion_ratios():
    """The forecast's ratio with and without a promotion. Item 0 has no response; item 1 had 2 promotions."""
    generator, promotion = np.random.default_rng(0), np.zeros((20, 301))
    for item, row in enumerate(promotion):
        row[generator.choice(300, 2 if item == 1 else 32, replace=False)] = 1
    lifts = 0.5 * (np.arange(20) > 0)[:, None]
    y = 100 * (1 + lifts * promotion) * generator.lognormal(0, 0.25, promotion.shape)
    history, future = split_frame(y, {"promotion": promotion}, 1)
    fit = sk.Auto().fit(history, future=future)
    off, on = (to_arrays(fit.forecast(1, future=future.with_columns(promotion=value)), 1) for value in (0.0, 1.0))
    return (on["mean"] / off["mean"])[:, 0]


def test_item_without_response_gets_no_lift_from_panel(promotion_ratios):
    assert promotion_ratios[0] == pytest.approx(1, abs=0.04)


def test_item_with_two_promotions_borrows_lift_from_panel(promotion_ratios):
    assert promotion_ratios[1] == pytest.approx(1.5, abs=0.15)


@pytest.mark.parametrize("frequency", ["hourly", "daily"])
def test_forecast_with_negative_sign_never_rises_with_covariate(frequency):
    generator = np.random.default_rng(0)
    scores, other = generator.normal(size=(2, 4, 202))
    # The series respond in both directions, and not monotonically.
    logs = np.array([[-0.3], [-0.05], [0], [0.2]]) * scores + 0.05 * scores**2 + 0.1 * other
    covariates = {"price": 3 * np.exp(0.3 * scores), "other": other}
    history, future = split_frame(100 * generator.lognormal(logs, 0.1), covariates, 2, frequency)
    fit = sk.Auto().fit(sk.read(history, future=future, signs={"price": "negative"}))
    forecasts = [
        list(to_arrays(fit.forecast(2, future=future.with_columns(price=price)), 2).values())
        for price in (0.3, 1, 2, 2.5, 3, 3.5, 5, 8, 30)
    ]
    assert np.diff(forecasts, axis=0).max() < 1e-3  # quantiles are stored in single precision
    assert (forecasts[2][0][0] / forecasts[6][0][0]) == pytest.approx([2.2, 2.2], rel=0.2)


def test_curved_effect_among_30_covariates_is_forecast():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(30, 603))
    x[-1, -3:] = [-1.5, 0, 1.5]
    expected = 4 * x[-1] ** 2 + x[:20].sum(axis=0) / 2
    covariates = {f"x{index}": values for index, values in enumerate(x)}
    forecast = compute_forecast(expected + generator.normal(0, 0.3, 603), covariates, 3, "hourly")
    assert_allclose(forecast["mean"][0], expected[-3:], atol=2)


@pytest.fixture(scope="module")
def fit_with_missing_future():
    generator = np.random.default_rng(0)
    x = draw_covariate(generator, 100, [np.nan, 90, np.nan])
    history, future = split_frame(100 + 3 * x + generator.normal(0, 3, len(x)), {"x": x}, 3)
    return sk.Auto().fit(history, future=future)


def test_imputations_of_future_covariates_share_one_regression(fit_with_missing_future, monkeypatch):
    calls, build = [], pipeline.build_window_regressions
    monkeypatch.setattr(pipeline, "build_window_regressions", lambda *args: calls.append(args) or build(*args))
    fit_with_missing_future.forecast(3)
    assert len(calls) == 2  # one without imputation


def test_forecast_with_missing_covariates_is_unchanged_by_cache(fit_with_missing_future, monkeypatch):
    actual = fit_with_missing_future.forecast(3).to_frame()
    monkeypatch.setattr(history_cache, "MAX_CACHED_BLOCKS", 0)
    assert actual.equals(fit_with_missing_future.forecast(3).to_frame())
