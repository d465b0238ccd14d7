import re
import subprocess
import sys
from datetime import date

import holidays
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import skedast as sk
from skedast.data.covariates import encode_covariates

from support import make_noise


def make_frame(times):
    return pd.DataFrame({"ds": times, "y": 100 + make_noise(len(times))})


def get_indicator_times(panel, term):
    is_set = encode_covariates(panel.covariates, panel.covariate_values)[term] == 1
    return list(panel.to_frame()["ds"][is_set])


def to_timestamps(*texts):
    return [pd.Timestamp(text) for text in texts]


def test_each_holiday_has_own_indicator():
    panel = sk.read(make_frame(pd.date_range("2021-01-01", "2022-12-31")), holidays="us")
    assert get_indicator_times(panel, "holiday=Thanksgiving Day") == to_timestamps("2021-11-25", "2022-11-24")
    assert get_indicator_times(panel, "holiday=Christmas Day") == to_timestamps("2021-12-25", "2022-12-25")
    assert panel.to_frame()["holiday"][:2].tolist() == ["New Year's Day", "none"]


def test_observed_holidays_share_one_indicator():
    panel = sk.read(make_frame(pd.date_range("2021-01-01", "2022-12-31")), holidays="us")
    expected = to_timestamps("2021-07-05", "2021-12-24", "2022-12-26")
    assert {*expected} < {*get_indicator_times(panel, "holiday=Observed holiday")}


def test_subdivision_holiday_has_english_name_in_any_locale(monkeypatch):
    monkeypatch.setenv("LANGUAGE", "de")
    frame = make_frame(pd.date_range("2023-01-01", "2023-12-31"))
    assert get_indicator_times(sk.read(frame, holidays="DE-BY"), "holiday=Epiphany") == to_timestamps("2023-01-06")


def test_national_calendar_omits_subdivision_holiday():
    frame = make_frame(pd.date_range("2023-01-01", "2023-12-31"))
    assert "Epiphany" not in sk.read(frame, holidays="DE").covariates[0].categories


@pytest.mark.parametrize(
    ("frequency", "stamp", "expected"),
    [
        ("W-MON", None, "2023-11-20"),
        ("W-THU", None, "2023-11-23"),
        ("W-THU", "end", "2023-11-23"),
        ("W-SUN", None, "2023-11-26"),
        ("W-SUN", "start", "2023-11-19"),
        ("B", None, "2023-11-23"),
        ("MS", None, "2023-11-01"),
        ("ME", None, "2023-11-30"),
        ("QS", None, "2023-10-01"),
        ("QE", None, "2023-12-31"),
        ("QS-DEC", None, "2023-12-01"),
        ("QS-DEC", "start", "2023-09-01"),
        ("YS", None, "2023-01-01"),
        ("YS-JUL", None, "2023-07-01"),
        ("YE-JUN", None, "2024-06-30"),
    ],
)
def test_event_is_assigned_to_containing_period(frequency, stamp, expected):
    frame = make_frame(pd.date_range("2019-01-01", "2025-12-31", freq=frequency))
    panel = sk.read(frame, events=pl.DataFrame({"day": [date(2023, 11, 23)]}), stamp=stamp)
    assert get_indicator_times(panel, "event") == to_timestamps(expected)


def test_holidays_in_one_week_have_separate_indicators():
    panel = sk.read(make_frame(pd.date_range("2022-01-03", "2023-12-25", freq="W-MON")), holidays="DE")
    assert get_indicator_times(panel, "holiday=Christmas Day") == to_timestamps("2022-12-19", "2023-12-25")
    assert get_indicator_times(panel, "holiday=Second Day of Christmas") == to_timestamps("2022-12-26", "2023-12-25")
    assert '`stamp="end"`' in panel.notes[-1]


def test_event_covers_every_hour_of_local_day():
    times = pd.date_range("2024-03-25", "2024-04-05", freq="h", tz="Europe/Berlin")
    hours = get_indicator_times(sk.read(make_frame(times), events=pd.DataFrame({"day": ["2024-03-31"]})), "event")
    assert hours == [time for time in times if time.day == 31]
    assert len(hours) == 23


@pytest.mark.parametrize("frequency", ["12h", "D", "B", "W-SAT", "ME"])
def test_future_holidays_match_longer_history(frequency):
    frame = make_frame(pd.date_range("2021-01-01", "2040-12-31", freq=frequency))
    history_length = len(frame) // 4
    panel = sk.read(frame[:history_length], holidays="DE-BY")
    actual = panel.get_future_covariates(np.array([0]), panel.lengths, len(frame) - history_length)
    assert_array_equal(actual[:, 0], sk.read(frame, holidays="DE-BY").covariate_values[:, history_length:])


def test_estimated_dates_keep_holiday_name():
    panel = sk.read(make_frame(pd.date_range("2020-01-01", "2045-12-31")), holidays="SA")
    assert not any("estimated" in name for name in panel.covariates[0].categories)
    single_names = (name for name in panel.covariates[0].categories if " + " not in name)
    (arafah,) = (name for name in single_names if "Arafa" in name)  # spellings vary
    assert get_indicator_times(panel, f"holiday={arafah}")[-1].year == 2045


@pytest.fixture(scope="module")
def holiday_sales():
    times = pd.date_range("2019-01-01", "2023-12-31")
    frame = make_frame(times).assign(price=make_noise(len(times), 1))
    frame["y"] += 5 * frame["price"] - 60 * (times.strftime("%m%d") == "1225")
    frame["y"] += 20 * (times.strftime("%m%d") == "1111")
    return frame


@pytest.fixture(scope="module")
def holiday_forecast(holiday_sales):
    return sk.forecast(holiday_sales[:-60], 60, holidays="US", future=holiday_sales[-60:].drop(columns="y"))


@pytest.mark.slow
def test_forecast_with_future_table_recovers_each_holiday_effect(holiday_sales, holiday_forecast):
    # 5 standard deviations of the noise, for the largest of 60 errors.
    assert_allclose(holiday_forecast.columns()["mean"][0], holiday_sales["y"][-60:], atol=5)


@pytest.mark.slow
def test_holiday_forecast_from_inline_future_rows_matches_future_table(holiday_sales, holiday_forecast):
    frame = pd.concat([holiday_sales[:-60], holiday_sales[-60:].drop(columns="y")])
    actual = sk.forecast(frame, 60, holidays="US", known="price")
    assert_allclose(actual.columns()["mean"], holiday_forecast.columns()["mean"])


@pytest.mark.slow
def test_fit_forecast_with_future_table_keeps_holidays(holiday_sales, holiday_forecast):
    actual = holiday_forecast.fit.forecast(60, future=holiday_sales[-60:].drop(columns="y"))
    assert_allclose(actual.columns()["mean"], holiday_forecast.columns()["mean"])


def test_resample_reassigns_holidays_to_periods():
    panel = sk.read(make_frame(pd.date_range("2023-01-02", "2023-12-31")), holidays="US")
    assert get_indicator_times(sk.resample(panel, "week"), "holiday=Thanksgiving Day") == to_timestamps("2023-11-20")


def test_event_absent_from_history_is_named_in_note(csv):
    events = csv("day,name\n2024-01-05,fair\n2024-03-01,launch\n", "events.csv")
    panel = sk.read(make_frame(pd.date_range("2024-01-01", periods=30)), events=events)
    assert get_indicator_times(panel, "event=fair") == to_timestamps("2024-01-05")
    assert "'launch'" in panel.notes[-1]


def test_years_before_supported_range_are_missing():
    panel = sk.read(make_frame(pd.date_range("1985-01-01", "1999-12-01", freq="MS")), holidays="DE")
    assert np.isnan(panel.covariate_values[0, :60]).all()
    assert panel.covariate_values[0, -1] > 0


def test_horizon_beyond_supported_range_raises():
    panel = sk.read(make_frame(pd.date_range("1985-01-01", "1999-12-01", freq="MS")), holidays="DE")
    with pytest.raises(sk.InputError, match="holidays at 2101-01-01 are not known"):
        sk.forecast(panel, 1300)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"holidays": "Narnia"}, "Unknown country 'Narnia'"),
        ({"holidays": "ZZ"}, "Unknown country 'ZZ'"),
        ({"holidays": "DE-XY"}, "Unknown DE subdivision 'XY'.*'BY'"),
        ({"events": pl.DataFrame({"name": ["fair"]})}, "one column of days"),
        ({"events": pl.DataFrame({"day": ["2024-01-02"], "store": "a"})}, "apply to every series"),
        ({"stamp": "end"}, "Pass one of them"),
        ({"holidays": "US", "stamp": "middle"}, "Unknown `stamp` 'middle'"),
    ],
)
def test_invalid_option_raises(sales, options, message):
    with pytest.raises(sk.InputError, match=message):
        sk.read(sales, **options)


def test_holidays_with_integer_times_raise():
    with pytest.raises(sk.InputError, match="plain numbers"):
        sk.read(make_noise(20), holidays="US")


@pytest.mark.slow
def test_holidays_package_is_imported_lazily():
    code = "import sys, skedast as sk; sk.read([1.0, 2.0]); sys.exit('holidays' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_forecast_follows_substituted_working_days():
    calendar, times = holidays.country_holidays("CN"), pd.date_range("2021-01-01", "2026-10-14")
    frame = make_frame(times)
    frame["y"] -= [0 if calendar.is_working_day(time) else 60 for time in times]
    forecast = sk.forecast(frame[:-14], 14, holidays="CN").to_frame().set_index("ds")["mean"]
    # The tolerance is a fifth of the effect of 60, so it separates days off from working days.
    assert_allclose(forecast[to_timestamps("2026-10-06", "2026-10-07", "2026-10-10")], [40, 40, 100], atol=12)


@pytest.mark.parametrize("country", ["CN", "RU", "HU", "TW", "UZ", "GB", "SA", "KR"])
def test_holiday_names_have_no_date_or_qualifier(country):
    panel = sk.read(make_frame(pd.date_range("2015-01-01", "2026-12-31")), holidays=country)
    assert not [name for name in panel.covariates[0].events.names if re.search(r"\d{4}|\((obs|est)", name)]


def test_one_off_holiday_shares_the_observed_name():
    panel = sk.read(make_frame(pd.date_range("2022-01-01", "2022-12-31")), holidays="GB")
    assert pd.Timestamp("2022-09-19") in get_indicator_times(panel, "holiday=Observed holiday")  # a state funeral


@pytest.mark.parametrize(("location", "is_expected"), [("GB", True), ("GB-ENG", False), ("FR", False)])
def test_note_names_holidays_that_most_subdivisions_add(location, is_expected):
    panel = sk.read(make_frame(pd.date_range("2023-01-01", "2023-12-31")), holidays=location)
    assert any("omit 'Easter Monday'" in note for note in panel.notes) == is_expected


@pytest.mark.parametrize(("horizon", "is_expected"), [(12, False), (13, True)])
def test_note_names_holidays_that_end_before_the_horizon(horizon, is_expected):
    frame = make_frame(pd.date_range("2030-01-01", "2034-12-01", freq="MS"))
    notes = sk.forecast(frame, horizon, model="regression", holidays="FJ").notes
    assert any("no dates after 2035 for 'Diwali'" in note for note in notes) == is_expected


@pytest.mark.parametrize("model", ["auto", "ets", "theta", "arima", "stl"])
def test_annual_event_in_one_seasonal_week_has_an_effect(model):
    times = pd.date_range("2020-01-05", "2023-12-03", freq="W-SUN")
    frame = make_frame(times)
    frame["y"] += 80 * times.isin(to_timestamps("2020-12-27", "2021-12-26", "2022-12-25"))
    events = pl.DataFrame({"day": [date(year, 12, 25) for year in range(2020, 2024)]})
    forecast = sk.forecast(frame, 6, model=model, events=events)
    # The tolerance is a tenth of the effect of 80, which is estimated from 3 occurrences.
    assert_allclose(forecast.columns()["mean"][0], [100, 100, 100, 180, 100, 100], atol=8)
    assert not any("left empty" in note for note in forecast.notes)
