"""Times that are written as numbers or numbered periods, and numeric codes beside the values."""

import numpy as np
import pandas as pd
import pytest

import skedast as sk

US_WEEKS = pd.date_range("2014-12-14", periods=6, freq="W-SUN")
US_WEEK_NUMBERS = pd.DataFrame({"year": [2014] * 3 + [2015] * 3, "week": [51, 52, 53, 1, 2, 3], "cases": 5.5})
# The retail 4-5-4 calendar: the period ends of 2023, which has 53 weeks, and of early 2024.
NRF_ENDS = pd.Timestamp("2023-01-28") + pd.to_timedelta(np.cumsum([4, 5, 4] * 3 + [4, 5, 5] + [4, 5, 4]), "W")


def read_times(frame, **options):
    return list(pd.to_datetime(sk.tidy(frame, **options)["time"]))


def join_week_numbers(frame):
    return frame[["cases"]].assign(period=frame["year"].astype(str) + "-W" + frame["week"].astype(str))


@pytest.mark.parametrize("time_format", [None, "%Y.%m"])
def test_year_dot_month_floats_keep_october(time_format):
    months = pd.date_range("1871-10-01", periods=15, freq="MS")
    frame = pd.DataFrame({"Date": months.strftime("%Y.%m").astype(float), "price": 2.5})
    assert read_times(frame, time_format=time_format) == list(months)


@pytest.mark.parametrize(("frequency", "clock_format"), [("h", "%H"), ("15min", "%H%M"), ("30s", "%H%M%S")])
def test_compact_timestamps_are_parsed(frequency, clock_format):
    times = pd.date_range("2024-01-31 23:00", periods=130, freq=frequency)
    frame = pd.DataFrame({"MESS": times.strftime(f"%Y%m%d{clock_format}").astype("int64"), "value": 2.5})
    assert read_times(frame) == list(times)


@pytest.mark.parametrize("convert", [pd.DataFrame, join_week_numbers])
def test_week_53_outside_iso_year_selects_us_weeks(convert):
    assert read_times(convert(US_WEEK_NUMBERS)) == list(US_WEEKS)


@pytest.mark.parametrize("convert", [pd.DataFrame, join_week_numbers])
def test_update_keeps_us_weeks(convert):
    frame = convert(US_WEEK_NUMBERS)
    fit = sk.Naive().fit(frame[:5]).update(frame[5:])
    assert fit.panel.calendar.format_position(fit.panel.ends[0] - 1) == "2015-01-18"


@pytest.mark.parametrize("days_after_end", [0, 1])
def test_fiscal_periods_continue_through_53rd_week(days_after_end):
    previous_year = pd.Timestamp("2022-01-29") + pd.to_timedelta(np.cumsum([0] + [4, 5, 4] * 4), "W")
    times = previous_year.append(NRF_ENDS)[1 - days_after_end :] + pd.Timedelta(days=days_after_end)
    frame = pd.DataFrame({"date": times[:-6], "sales": 2.5})
    assert list(sk.forecast(frame, 6, model="naive").to_frame()["date"]) == list(times[-6:])


def test_fiscal_periods_have_season_12():
    assert sk.read(pd.DataFrame({"date": NRF_ENDS, "sales": 2.5})).seasons == (12,)


def test_long_codes_constant_within_series_are_not_targets():
    meters = [
        pd.DataFrame({"date": pd.date_range("2024-01-01", periods=9), "meter": 64 * 10**16 + index}).assign(
            contract=8_700_000_000_011 + index, kwh=np.arange(9) / 2
        )
        for index in range(2)
    ]
    assert sk.read(pd.concat(meters)).layout.target == ("kwh",)


@pytest.mark.parametrize("names", [["MMWR year", "MMWR week"], ["epi_year", "epi_week"]])
def test_us_week_column_name_selects_us_weeks(names):
    assert read_times(US_WEEK_NUMBERS[3:].set_axis([*names, "cases"], axis=1)) == list(US_WEEKS[3:])


def test_compact_epiweeks_are_us_weeks():
    frame = pd.DataFrame({"epiweek": range(201_401, 201_454), "cases": 5.5})
    assert read_times(frame) == list(pd.date_range("2013-12-29", periods=53, freq="W-SUN"))


def test_update_us_week_53_after_iso_weeks_is_error():
    with pytest.raises(sk.InputError, match=r"no ISO week 53.*'MMWR week'"):
        sk.Naive().fit(US_WEEK_NUMBERS[:2]).update(US_WEEK_NUMBERS[2:])


def test_unpadded_year_dot_month_text_is_monthly(at_times):
    months = pd.date_range("2020", periods=15, freq="MS")
    assert read_times(at_times(f"{month.year}.{month.month}" for month in months)) == list(months)
