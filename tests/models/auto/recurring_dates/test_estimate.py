"""Recurring dates on simulations with a known mean. The noise has a standard deviation of 3 unless it is Poisson."""

from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import skedast as sk

from support import make_noise

TIME = pl.col("ds").dt
CHRISTMAS_EVE, CHRISTMAS = ((TIME.month() == 12) & (TIME.day() == day) for day in (24, 25))
HORIZON = 45
DAYS = pl.date_range(date(2022, 6, 1), date(2025, 1, 10), eager=True).alias("ds").to_frame()  # two past Decembers


def simulate_series(mean, times=DAYS, seed=0):
    """Return `times` with the expression `mean` as `truth`, and `y`, which has noise where `truth` is not 0."""
    frame = times.with_columns(truth=mean)
    return frame.with_columns(y=pl.col("truth") + 3 * make_noise(len(times), seed) * (frame["truth"] != 0).to_numpy())


def forecast_holdout(frame, horizon=HORIZON, **options):
    return sk.forecast(frame.drop("truth")[:-horizon], horizon, **options).to_frame().join(frame, on="ds")


MEANS = {
    "peak": 100 + 400 * CHRISTMAS_EVE,
    "closure": 100 - 100 * CHRISTMAS,
    "run": 100 - 60 * ((TIME.month() == 12) & (TIME.day() >= 20)),
    "negative": -20 + 80 * CHRISTMAS_EVE,
    "black_friday": 100 + 200 * ((TIME.month() == 11) & (TIME.weekday() == 5) & TIME.day().is_between(23, 29)),
    "second_monday": 100 + 100 * ((TIME.month() == 12) & (TIME.weekday() == 1) & TIME.day().is_between(8, 14)),
    "payroll": 500 * (TIME.day() == 15),
    "last_day": 100 + 50 * (TIME.month_end() == pl.col("ds")),
    "first_business_day": 100 + 50 * (TIME.month_start().dt.add_business_days(0, roll="forward") == pl.col("ds")),
    "monthly_and_yearly": (100 + 200 * (TIME.day() == 1)) * (TIME.ordinal_day() > 1),
}


@pytest.mark.parametrize("name", MEANS)
def test_daily_forecast_matches_true_mean(name):
    result = forecast_holdout(simulate_series(MEANS[name]))
    assert_allclose(result["mean"], result["truth"], rtol=0.05, atol=3)  # 3 standard errors of a gain, or 1 noise std


def test_first_of_month_peak_is_forecast_after_13_months():
    result = forecast_holdout(simulate_series(100 + 200 * (TIME.day() == 1), DAYS[-410:]), 14)
    assert_allclose(result["mean"], result["truth"], rtol=0.03)


def test_weekly_peak_is_in_week_that_contains_date():
    weeks = pl.date_range(date(2020, 1, 6), date(2025, 1, 13), "1w", eager=True).alias("ds").to_frame()
    days_until = (pl.date(TIME.year(), 12, 24) - pl.col("ds")).dt.total_days()
    result = forecast_holdout(simulate_series(100 + 200 * days_until.is_between(0, 6), weeks), 10)
    assert_allclose(result["mean"], result["truth"], rtol=0.05)


def test_hourly_peak_beyond_context_window_covers_local_day():
    hours = pl.datetime_range(datetime(2022, 11, 1), datetime(2024, 12, 26), "1h", time_zone="Asia/Tokyo", eager=True)
    result = forecast_holdout(simulate_series(100 + 200 * CHRISTMAS_EVE, hours.alias("ds").to_frame()), 72)
    assert_allclose(result["mean"], result["truth"], rtol=0.03)


def test_sparse_count_peak_has_poisson_interval():
    frame = DAYS.with_columns(truth=0.3 + 20 * CHRISTMAS_EVE)
    result = forecast_holdout(frame.with_columns(y=np.random.default_rng(0).poisson(frame["truth"])))
    # Poisson(20) has the interval 12 to 29, and the mean of two occurrences has a standard error of 3.
    assert_allclose(result.filter(CHRISTMAS_EVE).select("lo_95", "mean", "hi_95").row(0), (10, 20, 31), atol=6)


def test_date_explained_by_covariate_has_no_peak_without_it():
    is_promotion = (TIME.day() == 1) | (TIME.ordinal_day() % 37 == 0)
    frame = simulate_series(100 + 100 * is_promotion).with_columns(promotion=is_promotion).drop("truth")
    future = frame[-HORIZON:].select("ds", promotion=False)
    assert_allclose(sk.forecast(frame[:-HORIZON], HORIZON, future=future).columns()["mean"], 100, atol=3)


@pytest.fixture(scope="module")
def peak_frame():
    return simulate_series(MEANS["peak"] - 100 * CHRISTMAS).drop("truth")


@pytest.fixture(scope="module")
def peak_fit(peak_frame):
    return sk.Auto().fit(peak_frame[:-HORIZON])


def test_summary_counts_recurring_dates_as_no_outliers(peak_fit):
    assert peak_fit.summary()["recurring_dates", "outliers", "status"].row(0) == (2, 0, "ok")


def test_fitted_values_include_peak(peak_fit):
    assert_allclose(peak_fit.fitted().filter(CHRISTMAS_EVE)["fitted"], 500, rtol=0.05)


def test_update_through_peak_keeps_level(peak_fit, peak_frame):
    updated = peak_fit.update(peak_frame[-HORIZON:].filter(pl.col("ds") <= date(2024, 12, 25)))
    assert_allclose(updated.forecast(7).columns()["mean"], 100, atol=3)


def test_saved_fit_has_same_forecast(peak_fit, tmp_path):
    peak_fit.save(tmp_path / "fit.skedast")
    assert_frame_equal(
        sk.load(tmp_path / "fit.skedast").forecast(HORIZON).to_frame(), peak_fit.forecast(HORIZON).to_frame()
    )


@pytest.mark.parametrize("variance", [sk.GARCH(), sk.VarianceRegression()], ids=["garch", "regression"])
def test_variance_model_keeps_peak(peak_frame, variance):
    result = sk.Auto().with_variance(variance).fit(peak_frame[:-HORIZON]).forecast(HORIZON).to_frame()
    assert result.filter(CHRISTMAS_EVE)["mean"][0] == pytest.approx(500, rel=0.05)
