import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import skedast as sk
from skedast.core import cross_series
from skedast.models.auto.members.registry import MEMBER_NAMES

from support import (
    compute_forecast_columns,
    get_summary_row,
    load_air_passengers,
    make_long_frame,
    make_noise,
    make_seasonal_series,
)


def test_air_passengers_error_is_below_half_of_seasonal_naive():
    y = load_air_passengers()
    baseline = compute_forecast_columns(y[:120], 24, "seasonal-naive", 12)
    auto = compute_forecast_columns(y[:120], 24, "auto", 12)
    # The measured mean absolute errors are 27.6 and 71.3.
    assert np.abs(auto["median"] - y[120:]).mean() < 0.5 * np.abs(baseline["median"] - y[120:]).mean()


@pytest.mark.parametrize("name", ["naive", "seasonal-naive"])
def test_baseline_member_matches_standalone_model(name):
    member = compute_forecast_columns(load_air_passengers(), 30, f"auto({name.replace('-', '_')})", 12)
    assert_allclose(member["median"], compute_forecast_columns(load_air_passengers(), 30, name, 12)["median"])


def test_unknown_member_error_suggests_closest_name():
    with pytest.raises(sk.InputError, match="Did you mean 'log_theta'"):
        sk.Auto("logtheta")


def test_forecast_is_independent_of_horizon():
    short, long = (compute_forecast_columns(load_air_passengers(), horizon, "auto", 12) for horizon in (3, 40))
    assert_allclose(short["hi_95"], long["hi_95"][:3])


@pytest.fixture(scope="module")
def seasonal_variance_summary():
    """The summary of white noise whose standard deviation is 5 in one month and 1 in the others."""
    return get_summary_row(100 + make_noise(240) * np.where(np.arange(240) % 12 == 3, 5, 1), "auto", 12)


def test_summary_weights_sum_to_one(seasonal_variance_summary):
    assert sum(seasonal_variance_summary[f"weight_{name}"] for name in MEMBER_NAMES) == pytest.approx(1)


def test_summary_weight_of_naive_is_small_for_white_noise(seasonal_variance_summary):
    assert seasonal_variance_summary["weight_steady"] > 10 * seasonal_variance_summary["weight_naive"]


def test_summary_reports_seasonal_variance(seasonal_variance_summary):
    assert seasonal_variance_summary["spread_by_season"] > 2.5  # the true ratio is 5; measured: 4.4


def test_summary_error_growth_is_small_for_white_noise(seasonal_variance_summary):
    assert seasonal_variance_summary["spread_by_step"] < 1.3  # the true ratio is 1


def test_summary_error_growth_is_large_for_random_walk():
    assert get_summary_row(200 + make_noise(240).cumsum(), "auto", 12)["spread_by_step"] > 2  # measured: 2.8


def test_summary_coverage_is_near_nominal(seasonal_variance_summary):
    assert seasonal_variance_summary["backtests"] > 300
    # The backtests overlap, so they have no binomial standard error. The measured coverages are 0.969 and 0.800.
    assert 0.9 < seasonal_variance_summary["cover_95"] <= 1
    assert 0.7 < seasonal_variance_summary["cover_80"] < 0.92


def test_summary_leaves_information_criteria_empty():
    row = get_summary_row(load_air_passengers(), "auto", 12)
    assert [row["aic"], row["aicc"], row["bic"]] == [None] * 3


PROCESSES = {
    "noise": lambda shocks: shocks,
    "walk": lambda shocks: shocks.cumsum(axis=1),
    "both": lambda shocks: 0.3 * shocks.cumsum(axis=1) + shocks[::-1],
}


@pytest.mark.parametrize("kind", PROCESSES)
@pytest.mark.slow
def test_step_and_total_coverage_is_near_nominal(kind):
    y = PROCESSES[kind](make_noise(300 * 132).reshape(300, 132))
    result, truth = sk.forecast(make_long_frame(list(y[:, :120])), 12, season=12), y[:, 120:]
    for forecast, values in ((result, truth), (result.total(500), truth.sum(axis=1, keepdims=True))):
        columns = forecast.columns()
        # The binomial standard error for 300 series is 0.013.
        assert 0.92 < ((columns["lo_95"] <= values) & (values <= columns["hi_95"])).mean() < 0.99


@pytest.mark.slow
def test_unsampled_series_get_their_own_backtests(monkeypatch):
    frame = make_long_frame([make_seasonal_series(seed=seed) * (1 + seed) for seed in range(30)])
    full = sk.forecast(frame, 6, season=12)
    monkeypatch.setattr(cross_series, "MAX_SAMPLE_SERIES", 7)
    sampled = sk.forecast(frame, 6, season=12)
    assert sampled.summary()["backtests"].min() > 10
    assert_allclose(sampled.columns()["hi_95"], full.columns()["hi_95"], rtol=0.01)  # about 1 noise std


@pytest.mark.slow
def test_short_series_seasonality_is_improved_by_panel():
    profile = np.array([1, 0, -1, 2, 0, -2, 1, 1, -1, 0, -2, 1]) * 0.1
    y = 100 * np.exp(np.tile(profile, 8) + 0.15 * make_noise(80 * 96).reshape(80, 96))
    frame = make_long_frame([*y[:40], *y[40:, -24:]])
    errors = [
        np.log(sk.forecast(item, 12, season=12).columns()["median"][-40:] / 100) - profile
        for item in (frame, *frame.filter(pl.col("unique_id") >= "s00070").partition_by("unique_id"))
    ]
    assert errors[0].std(axis=1).mean() < 0.6 * np.mean([item.std() for item in errors[1:]])


@pytest.mark.slow
def test_forecast_recovers_price_and_promotion_effects():
    generator, frames = np.random.default_rng(0), []
    for store in range(30):
        price, deal = generator.uniform(2, 4, 104), generator.random(104) < 0.15
        mean = 900 * price**-2 * np.where(deal, 1.5, 1)
        columns = {"price": price, "deal": deal, "mean": mean, "y": mean * np.exp(0.1 * make_noise(104, store))}
        frames.append(pl.DataFrame({"unique_id": store, "ds": np.arange(104), **columns}))
    history, future = (pl.concat(frames).filter((pl.col("ds") < 96) == is_history) for is_history in (True, False))
    result = sk.forecast(history.drop("mean"), 8, future=future.drop("mean", "y"), season=52).to_frame()
    assert np.abs(np.log(result["median"] / future["mean"])).mean() < 0.04  # 0.4 noise stds


@pytest.mark.parametrize("is_additive", [False, True])
@pytest.mark.parametrize("is_season_additive", [False, True])
def test_promotion_effect_form_is_identified_on_growing_series(is_additive, is_season_additive):
    t = np.arange(514)
    deal, wave = (make_noise(514, 1) > 1.3) | (t == 503), np.sin(t * 2 * np.pi / 7)
    level = 100 + t / 4 + (30 if is_season_additive else 20 + t / 20) * wave
    effect = deal * (40 if is_additive else 0.3 * level)
    frame = pl.DataFrame({"ds": t, "deal": deal, "y": level + effect + 3 * make_noise(514)})
    result = sk.forecast(frame[:500], 14, future=frame[500:].drop("y"), season=7)
    # The measured error is up to 5%.
    assert result.split()["effect"].sum() == pytest.approx(effect[500:].sum(), rel=0.08)


@pytest.mark.slow
def test_series_that_is_zero_every_night_has_an_unbiased_mean():
    hours, generator = np.arange(24 * 42), np.random.default_rng(0)
    clear_sky = 800 * np.maximum(np.sin(2 * np.pi * (hours - 6) / 24) - 0.1, 0)
    fractions = generator.uniform(0.3, 1, (8, 42)).repeat(24, axis=1)
    means = [sk.forecast(clear_sky * row, horizon=48, season=(24, 168)).columns()["mean"].mean() for row in fractions]
    np.testing.assert_allclose(np.mean(means), 0.65 * clear_sky.mean(), rtol=0.1)
    np.testing.assert_allclose(means, 0.65 * clear_sky.mean(), rtol=0.35)
