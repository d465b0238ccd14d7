"""Runs of zeros and of other constants after an update, on simulated daily data."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import skedast as sk

FIRST_DATE, FIT_LENGTH, NEW_LENGTH = date(2022, 1, 3), 750, 40
DAYS = np.arange(FIT_LENGTH + NEW_LENGTH)


def make_daily_frame(values):
    count, length = values.shape
    dates = np.datetime64(FIRST_DATE) + np.tile(np.arange(length), count)
    return pl.DataFrame({"unique_id": np.repeat(np.arange(count), length), "ds": dates, "y": values.ravel() * 1.0})


def select_days(frame, start, stop):
    return frame.filter(pl.col("ds").is_between(*(FIRST_DATE + timedelta(day) for day in (start, stop)), "left"))


def update_until(frame, new_length, **options):
    fit = sk.Naive().fit(select_days(frame, 0, FIT_LENGTH), **options)
    return fit.update(select_days(frame, FIT_LENGTH, FIT_LENGTH + new_length))


def simulate_sales(count=1, factors=1):
    return np.random.default_rng(0).poisson(7 * factors, (count, len(DAYS))).astype(float)


@pytest.mark.parametrize("open_weekdays", [7, 6, 5])
def test_run_of_zeros_is_reported_within_7_days(open_weekdays):
    values = simulate_sales(20, open_weekdays > DAYS % 7)
    values[:, FIT_LENGTH:] = 0
    assert set(update_until(make_daily_frame(values), 7).drift()["reason"]) == {"run of zeros"}


def test_run_of_zeros_is_reported_after_earlier_stockouts():
    values = simulate_sales(20)
    values[:, 660:674] = values[:, 680:700] = values[:, FIT_LENGTH:] = 0
    assert set(update_until(make_daily_frame(values), 7).drift()["reason"]) == {"run of zeros"}


@pytest.mark.parametrize(("value", "reason"), [(0, "run of zeros"), (7.25, "run of a constant")])
def test_ongoing_run_is_reported_with_start_and_length(value, reason):
    values = simulate_sales()
    values[:, FIT_LENGTH - 2 :] = value
    values[:, FIT_LENGTH + 9] = np.nan
    fit, start = update_until(make_daily_frame(values), NEW_LENGTH), FIRST_DATE + timedelta(FIT_LENGTH - 2)
    assert fit.drift().select("refit", "reason", "run_start", "run_length").row(0) == (True, reason, start, 42)
    assert f"'0' at {value} for 42 steps from {start}" in " ".join(fit.notes)


def test_nightly_updates_match_batch_update():
    values = simulate_sales(3)
    values[0, FIT_LENGTH:] = 0
    fit = update_until(frame := make_daily_frame(values), 1)
    for day in range(FIT_LENGTH + 1, FIT_LENGTH + 6):
        fit = fit.update(select_days(frame, day, day + 1))
    assert_frame_equal(fit.drift(), update_until(frame, 6).drift())


def test_run_that_ended_within_batch_is_noted():
    values = simulate_sales()
    values[:, FIT_LENGTH + 5 : FIT_LENGTH + 15] = 0
    fit = update_until(make_daily_frame(values), NEW_LENGTH)
    assert fit.drift()["run_length"][0] == 0
    assert "ended. Latest: '0' at 0 for 10 steps" in " ".join(fit.notes)


def test_run_that_fit_has_long_seen_is_not_reported():
    values = simulate_sales()
    values[:, FIT_LENGTH - 60 :] = 0
    assert not update_until(make_daily_frame(values), 7).drift()["refit"][0]


def test_closure_marked_by_known_covariate_is_not_reported():
    is_open = (DAYS < FIT_LENGTH) & ((DAYS < 650) | (DAYS > 660))
    frame = make_daily_frame(simulate_sales(1, is_open)).with_columns(is_open=is_open)
    fit = sk.Regression().fit(frame[:FIT_LENGTH], known="is_open").update(frame[FIT_LENGTH:])
    assert fit.drift()["run_length"][0] == 0


@pytest.mark.parametrize("kind", ["poisson", "overdispersed", "off_season", "closed_sunday", "intermittent", "prices"])
def test_false_alarm_rate_is_at_most_1_percent(kind):
    generator, shape = np.random.default_rng(1), (300, len(DAYS))
    means, uniforms = np.geomspace(0.1, 20, 300)[:, None], generator.uniform(size=(300, 1))
    factors = {
        "overdispersed": generator.gamma(0.7, 1 / 0.7, shape),
        "off_season": np.sin(2 * np.pi * (DAYS / 365.25 + uniforms)) > 0,
        "closed_sunday": DAYS % 7 < 6,
        "intermittent": 10 * (generator.uniform(size=shape) < 0.02 + 0.6 * uniforms),
    }
    values = generator.poisson(means * factors.get(kind, 1), shape)
    if kind == "prices":  # constant between changes
        values = 100 + np.cumsum(generator.normal(size=shape) * (generator.uniform(size=shape) < 0.3 * uniforms), 1)
    assert (update_until(make_daily_frame(values), NEW_LENGTH).drift()["run_length"] > 0).mean() <= 0.01
