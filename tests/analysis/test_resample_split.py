from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import skedast as sk

from support import make_long_frame, make_noise, make_varied_series, replace_values

SERIES = make_varied_series()
FRAME = make_long_frame(SERIES)


def make_dated_series(start, length, frequency="D", zone=None):
    return pd.Series(make_noise(length), pd.date_range(start, periods=length, freq=frequency, tz=zone), name="y")


def get_times(panel):
    return pd.DatetimeIndex(panel.calendar.times(np.arange(panel.starts[0], panel.ends[0])).to_list())


@pytest.mark.parametrize("how", ["sum", "mean", "min", "max", "first", "last"])
@pytest.mark.parametrize(
    ("series", "every", "rule"),
    [
        (make_dated_series("2024-01-10", 100), "month", "MS"),
        (make_dated_series("2024-01-10", 100), "week", "W-MON"),
        (make_dated_series("2024-01-10", 100, "B"), "week", "W-MON"),
        (make_dated_series("2024-01-10", 100, "B"), "month", "MS"),
        (make_dated_series("2020-02-29", 31, "ME"), "quarter", "QS"),
        (make_dated_series("2020-04-01", 17, "QS"), "year", "YS"),
        (make_dated_series("2024-01-01 00:07", 100, "min"), "15 minutes", "15min"),
        (make_dated_series("2024-03-28 05:00", 150, "h", "Europe/Berlin"), "day", "D"),
        (make_dated_series("2024-10-26 05:15", 150, "15min", "Europe/Berlin"), "hour", "h"),
    ],
)
def test_resample_matches_pandas_on_complete_periods(series, every, rule, how):
    expected = series.resample(rule, closed="left", label="left").agg(how).iloc[1:-1]
    result = sk.resample(series, every, how=how)
    assert_allclose(result.values, expected)
    assert list(get_times(result)) == list(expected.index)
    assert "Left out 2 periods" in result.notes[-1]


def test_resample_incomplete_period_is_missing_by_default():
    assert_array_equal(sk.resample(replace_values(np.ones(12), 5, np.nan), 4).values, [4, np.nan, 4])


def test_resample_scales_up_sum_above_least_share():
    result = sk.resample(replace_values(np.ones(12), 5, np.nan), 4, least_share=0.75)
    assert_array_equal(result.values, [4, 4, 4])
    assert "scaled up" in result.notes[-1]


def test_resampled_panel_is_forecast_on_coarser_calendar():
    months = sk.resample(make_dated_series("2021-01-01", 1_100), "month")
    assert months.seasons == (12,)
    assert str(sk.forecast(months, 1, model="naive").to_polars()[0, 0]).startswith("2024-01-01")


@pytest.mark.parametrize(
    ("frequency", "every", "message"),
    [("W", "month", "straddle"), ("D", "hour", "finer"), ("D", "year", "complete period"), ("D", "age", "Unknown")],
)
def test_resample_incompatible_period_raises(frequency, every, message):
    with pytest.raises(sk.InputError, match=message):
        sk.resample(make_dated_series("2024-01-01", 40, frequency), every)


@pytest.mark.parametrize(
    "arguments", [{"at": "2024-03-21"}, {"at": date(2024, 3, 21)}, {"count": 20}, {"share": 0.2}], ids=str
)
def test_split_puts_latest_values_in_test_set(arguments):
    series = make_dated_series("2024-01-01", 100)
    train, test = sk.split(series, **arguments)
    assert_array_equal(train.values, series[:80])
    assert_array_equal(test.values, series[80:])
    assert get_times(test)[0] == pd.Timestamp("2024-03-21")


def test_split_at_naive_time_uses_local_zone():
    test = sk.split(make_dated_series("2024-03-30", 100, "h", "Europe/Berlin"), at="2024-04-01").test
    assert get_times(test)[0] == pd.Timestamp("2024-04-01", tz="Europe/Berlin")


def test_split_reports_series_without_training_data():
    result = sk.split(FRAME, count=30)
    assert len(result.train) == 5
    assert len(result.test) == 6
    assert "'short'" in result.train.notes[-1]
    assert (result.to_frame()["part"] == "test").sum() == 5 * 30 + 22


@pytest.mark.slow
def test_split_passes_test_covariates_as_future_covariates():
    promotion = (make_noise(90, 1) > 0.5).astype(float)
    frame = pl.DataFrame({"ds": range(90), "y": 100 + 30 * promotion + make_noise(90), "deal": promotion})
    forecast = sk.forecast(sk.split(frame, count=10, known="deal").train, 10)
    assert_allclose(forecast.columns()["mean"][0], 100 + 30 * promotion[80:], atol=3)  # 3 noise stds


@pytest.mark.parametrize("arguments", [{}, {"count": 3, "share": 0.5}, {"share": 20}, {"count": 99}, {"at": "May"}])
def test_split_invalid_arguments_raise(arguments):
    with pytest.raises(sk.InputError):
        sk.split(make_dated_series("2024-01-01", 30), **arguments)
