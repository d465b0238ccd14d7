"""Outliers, level shifts, structural zeros, counts, holidays and changing variance, on data with a known truth.

The noise has a standard deviation of 1 unless a test scales it.
"""

from datetime import date

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtr

import skedast as sk
from skedast.models.auto.preprocessing.effect_form import compute_additive_error_ratio
from skedast.models.auto.time_scales import TimeScales

from support import (
    compute_forecast_columns,
    get_summary_row,
    make_long_frame,
    make_noise,
    make_seasonal_series,
    replace_values,
)

SATURDAYS = np.datetime64("2015-01-03") + 7 * np.arange(230, dtype="m8[D]")
NORMAL_95_WIDTH = 2 * 1.96


def compute_mean_width(forecast):
    return (forecast["hi_95"] - forecast["lo_95"]).mean()


@pytest.mark.parametrize("index", [0, 40, -6, -1])
@pytest.mark.parametrize("season", [1, 12])
def test_single_outlier_barely_changes_forecast(index, season):
    y = make_seasonal_series(120, swing=10 * (season > 1))
    contaminated = replace_values(y, index, 10_000 * y[index])
    before = compute_forecast_columns(y, 12, "auto", season)
    after = compute_forecast_columns(contaminated, 12, "auto", season)
    assert_allclose(after["median"], before["median"], atol=0.7)  # less than 1 noise std
    assert compute_mean_width(after) == pytest.approx(compute_mean_width(before), rel=0.2)  # measured: up to 4%


@pytest.mark.parametrize("length", [6, 11])
@pytest.mark.parametrize("index", [0, 3, -1])
def test_single_outlier_in_short_series_is_ignored(length, index):
    contaminated = replace_values(100 + make_noise(length), index, 1e6)
    result = compute_forecast_columns(contaminated, 2, "auto")
    assert_allclose(result["median"], 100, atol=3)  # 3 noise stds
    assert 0 < compute_mean_width(result) < 30  # the outlier is 1e6


@pytest.mark.parametrize("index", [0, 40, -6, -1])
@pytest.mark.parametrize("season", [1, 12])
def test_single_outlier_is_reported(index, season):
    y = make_seasonal_series(120, swing=10 * (season > 1))
    assert (
        "treated as missing" in get_summary_row(replace_values(y, index, 10_000 * y[index]), "auto", season)["reason"]
    )


@pytest.mark.parametrize("length", [6, 11])
@pytest.mark.parametrize("index", [0, 3, -1])
def test_single_outlier_in_short_series_is_reported(length, index):
    assert (
        "treated as missing" in get_summary_row(replace_values(100 + make_noise(length), index, 1e6), "auto")["reason"]
    )


@pytest.mark.parametrize("rate", [0.3, 2])
def test_small_counts_with_outlier_are_forecast_as_counts(rate):
    y = np.random.default_rng(0).poisson(rate, 100) * 1.0
    result = compute_forecast_columns(replace_values(y, 40, 20_000), 5, "auto")
    # The standard error of the mean of 100 counts is 0.14 at rate=2.
    assert_allclose(result.pop("mean"), compute_forecast_columns(y, 5, "auto")["mean"], atol=0.2)
    assert all((quantiles % 1 == 0).all() for quantiles in result.values())


def test_outlier_does_not_bias_reported_effect():
    promotion = (np.arange(200) % 5 == 0) * 1.0
    y = replace_values(100 + 30 * promotion + make_noise(200), 101, 1e6)
    fit = sk.Auto().fit(
        pl.DataFrame({"ds": np.arange(200), "y": y, "promotion": promotion}), known="promotion", season=1
    )
    assert fit.summary()["effect_promotion"][0] == pytest.approx(30, abs=1)  # 1 noise std


@pytest.mark.parametrize("age", [8, 20, 60])
@pytest.mark.parametrize("shift", [-50, 30])
@pytest.mark.parametrize("season", [1, 12])
def test_forecast_after_level_shift_uses_new_level(age, shift, season):
    y = make_seasonal_series(132, swing=10 * (season > 1)) + shift * (np.arange(132) >= 120 - age)
    result = compute_forecast_columns(y[:120], 12, "auto", season)
    assert np.abs(result["median"] - y[120:]).mean() < 1.5  # the noise alone gives 0.8, with a standard error of 0.17
    assert 0.8 < compute_mean_width(result) / NORMAL_95_WIDTH < 1.8  # measured: 0.95 to 1.41
    assert "level shifted" in get_summary_row(y[:120], "auto", season)["reason"]


@pytest.mark.parametrize("start", [6, 185])
def test_large_level_shift_does_not_bias_covariate_effect(start):
    promotion = np.append(np.random.default_rng(1).random(200) < 0.2, [0, 1, 0, 1]) * 1.0
    truth = 100 + 30 * promotion + 500 * (np.arange(204) >= start)
    days = np.datetime64("2020-01-01") + np.arange(204, dtype="m8[D]")
    frame = pl.DataFrame(
        {"ds": days, "y": np.append(truth[:200] + 3 * make_noise(200), [np.nan] * 4), "promotion": promotion}
    )
    actual = sk.forecast(frame, 4, known="promotion").columns()["median"][0]
    assert_allclose(actual, truth[200:], atol=6)  # 2 noise stds


def test_two_trailing_values_on_new_level_widen_interval():
    y = 100 + make_noise(200) + 40 * (np.arange(200) >= 198)
    assert compute_forecast_columns(y, 1, "auto")["hi_95"][0] > 135


def test_annual_spike_is_not_an_outlier():
    y = 100 + make_noise(48) + 200 * (np.arange(48) % 12 == 11)
    # The tolerance is 3 noise stds. Removing the spike would give 100.
    assert compute_forecast_columns(y[:36], 12, "auto", 12)["median"][-1] == pytest.approx(300, abs=3)
    assert get_summary_row(y[:36], "auto", 12)["outliers"] == 0


def make_daily_frame(y, **columns):
    days = np.datetime64(date(2020, 1, 6)) + np.arange(len(y), dtype="m8[D]")  # starts on a Monday
    return pl.DataFrame({"day": days, "y": y, **columns})


def test_structural_zero_weekday_changes_only_that_weekday():
    y, is_sunday = 100 + 5 * make_noise(140), np.arange(140) % 7 == 6
    expected, actual = (sk.forecast(make_daily_frame(values), 14).columns() for values in (y, y * ~is_sunday))
    for name, column in actual.items():
        assert (column[0, is_sunday[:14]] == 0).all()
        # The tolerance is 0.6 noise stds.
        assert_allclose(column[0, ~is_sunday[:14]], expected[name][0, ~is_sunday[:14]], atol=3)


def test_leading_zeros_before_launch_are_ignored():
    y = 100 + make_noise(40)
    launched = compute_forecast_columns(np.append(np.zeros(50), y), 6, "auto")
    assert_allclose(launched["hi_95"], compute_forecast_columns(y, 6, "auto")["hi_95"], rtol=1e-6)


@pytest.mark.parametrize("rate", [0.15, 0.6, 4])
@pytest.mark.slow
def test_small_count_forecast_is_calibrated(rate):
    y = np.random.default_rng(0).poisson(rate, (150, 72))
    result = sk.forecast(make_long_frame(list(y[:, :60])), 12, season=12)
    columns = result.columns()
    mean = columns.pop("mean")
    for values in [*columns.values(), result.sample(20)]:
        assert (values >= 0).all()
        assert (values % 1 == 0).all()
    assert mean.mean() == pytest.approx(rate, rel=0.08)  # 3 standard errors of the history's mean at rate=0.15
    assert (y[:, 60:] <= columns["hi_95"]).mean() > 0.95


@pytest.mark.slow
def test_very_sparse_count_mean_is_near_true_rate():
    y = np.random.default_rng(0).poisson(0.02, (150, 400))
    columns = sk.forecast(make_long_frame(list(y)), 28, season=[7, 365.25]).columns()
    assert columns["mean"].mean() == pytest.approx(0.02, rel=0.1)  # the sampling error is 3%


def make_noise_stds(kind, generator, length):
    t, change = np.arange(length), length - 28 - generator.integers(50, 70)
    return {
        "jumps": np.where(t >= change, 4.0, 1.0),
        "drops": np.where(t >= change, 1.0, 4.0),
        "grows": 1 + 3 * t / length,
        "weekday": np.where(t % 7 == generator.integers(7), 5.0, 1.0),
    }[kind]


@pytest.mark.parametrize("kind", ["jumps", "drops", "grows", "weekday"])
@pytest.mark.slow
def test_intervals_track_changing_variance(kind):
    generator, t = np.random.default_rng(1), np.arange(528)
    stds = np.array([make_noise_stds(kind, generator, len(t)) for _ in range(60)])
    mean = 100 + 5 * np.sin(2 * np.pi * t / 7)
    y = mean + stds * generator.standard_normal(stds.shape)
    frame = make_long_frame(list(y[:, :500]))
    columns = sk.forecast(frame, 28, season=[7, 365.25], seed=0).columns()
    stds = stds[:, 500:]
    # Exact coverage probabilities, since a count over 240 values has a standard error of 0.018.
    coverage = np.subtract(*(ndtr((columns[side] - mean[500:]) / stds) for side in ("hi_95", "lo_95")))
    assert coverage.reshape(-1, 7).mean(axis=0).min() >= 0.9
    # Known weakness: the 95% interval covers 0.912 on the weekday with 5 times the noise std.
    assert coverage[stds == stds.max(axis=1, keepdims=True)].mean() >= 0.9
    # The measured width is up to 1.16 times that of the true interval, and up to 1.18 for "jumps" with seeds 1 to 3.
    assert compute_mean_width(columns) < 1.3 * NORMAL_95_WIDTH * stds.mean()


def test_holiday_with_next_day_effect_is_forecast():
    t = np.arange(742)
    holiday = (t % 45 == 10) | (t == 727)
    mean = 1000 * (1 - 0.3 * (t % 7 > 4)) * (1 - 0.5 * holiday) * (1 - 0.2 * np.roll(holiday, 1))
    frame = make_daily_frame(mean * np.exp(0.02 * make_noise(742)), holiday=holiday)
    result = sk.forecast(frame[:729], 13, future=frame[729:].drop("y")).columns()
    assert_allclose(result["median"][0], mean[729:], rtol=0.04)  # 2 noise stds


def test_season_is_detected_for_integer_times():
    y = make_seasonal_series(140, 7)
    result = sk.forecast(y[:126], 14)
    assert result.fit.build_summary_table()["season"][0] == 7
    # The noise alone gives 0.8, with a standard error of 0.16.
    assert np.abs(result.columns()["median"][0] - y[126:]).mean() < 1.3


def test_last_value_of_steep_curve_is_not_an_outlier():
    y = 400 * np.exp(np.linspace(0, 1, 30) ** 2 * 2.5)
    assert get_summary_row(y, "auto")["outliers"] == 0
    assert compute_forecast_columns(y, 1, "auto")["median"][0] > y[-1]


def test_downward_level_shift_preserves_growing_history():
    t = np.arange(290)
    y = 5 * np.exp(0.035 * np.minimum(t, 215) + 0.05 * make_noise(290)) * np.where(t < 215, 1, 0.1)
    promotion = (t % 7 == 0) * 1.0
    frame = pl.DataFrame({"ds": t, "y": np.where(t < 284, y, np.nan), "promotion": promotion})
    result = sk.forecast(frame, 6, known="promotion", season=1).columns()
    assert_allclose(result["median"][0], y[284:], rtol=0.2)  # 4 noise stds
    assert compute_mean_width(result) < y[-1]


def make_weekly_frame(y):
    return pl.DataFrame({"week": SATURDAYS, "y": y})


def test_calendar_effects_are_detected_in_weekly_data():
    easter_eves = np.array(["2015-04-04", "2016-03-26", "2017-04-15", "2018-03-31", "2019-04-20"], "M8[D]")
    day_of_month = (SATURDAYS - SATURDAYS.astype("M8[M]")).astype(int)
    truth = 100 * (1 + 0.3 * np.isin(SATURDAYS, easter_eves) + 0.08 * np.cos(2 * np.pi * day_of_month / 30.4))
    fit = sk.Auto().fit(make_weekly_frame(truth + make_noise(230))[:218])
    assert_allclose(fit.forecast(12).columns()["median"][0], truth[218:], rtol=0.04)  # half the monthly amplitude
    assert fit.summary()["almanac"][0] == 1


def test_calendar_effects_disabled_for_weekly_white_noise():
    assert sk.Auto().fit(make_weekly_frame(100 + make_noise(230))).summary()["almanac"][0] == 0


def test_covariate_interaction_is_forecast():
    generator = np.random.default_rng(3)
    deal, advert = generator.random((2, 404)) < 0.3
    deal[400:], advert[400:] = [0, 1, 0, 1], [0, 0, 1, 1]
    truth = 100 + 10 * deal + 10 * advert + 60 * deal * advert
    y = np.append(truth[:400] + make_noise(400), [np.nan] * 4)
    frame = pl.DataFrame({"ds": np.arange(404), "y": y, "deal": deal, "advert": advert})
    result = sk.forecast(frame, 4, known="deal,advert", season=1).columns()
    assert_allclose(result["median"][0], truth[400:], rtol=0.03)  # 3 noise stds at the baseline level


@pytest.mark.slow
def test_intermittent_series_has_nonzero_upper_quantile_in_season():
    t = np.arange(1100)
    y = np.random.default_rng(0).poisson(0.3 * ((t - 1100) % 365 < 40), (20, 1100))
    high = sk.forecast(make_long_frame(list(y)), 14, season=[7, 365.25]).columns()["hi_95"]
    assert (high >= 1).mean() > 0.8  # a nonzero value has a probability of 26%


@pytest.mark.slow
def test_high_variance_positive_series_has_positive_lower_quantile():
    y = 1000 * np.exp(1.2 * np.random.default_rng(0).standard_normal((60, 60)))
    low = sk.forecast(make_long_frame(list(y)), 8, season=1).columns()["lo_95"]
    assert low.min() > 0
    assert ndtr(np.log(low / 1000) / 1.2).mean() < 0.04  # nominally 0.025; the measured 0.003 is conservative


def test_additive_effect_loss_penalizes_negative_adjusted_values():
    promotion = (np.arange(100) % 5 == 0) * 1.0
    y = 100 * np.exp(3 * promotion + 0.5 * make_noise(100))
    effects = np.array([[1900 * promotion + 1000 * make_noise(101)[1:], 3 * promotion]])
    effects[0, 0] += 1e5  # a constant offset must not hide the additive form's errors
    assert compute_additive_error_ratio(y[None], effects, np.ones((1, 100), bool), TimeScales.from_seasons(()))[0] > 1


def test_calendar_effects_disabled_for_25_day_random_walk():
    for walk in np.random.default_rng(0).standard_normal((5, 25)).cumsum(axis=1):
        assert sk.Auto().fit(make_daily_frame(100 + walk)).summary()["almanac"][0] == 0
