"""Calendar inference. Expected times come from pandas.date_range."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import skedast as sk

SEASONS = {
    "s": (60, 3600),
    "10s": (6, 360),
    "min": (1440, 10080),
    "15min": (96, 672),
    "h": (24, 168),
    "6h": (4, 28),
    "bh": (8, 40),
    "D": (7, 365.25),
    "B": (5, 260.89),
    "W-MON": (52.18,),
    "2W-SUN": (26.09,),
    "4W-SAT": (13.04,),
    **dict.fromkeys(["MS", "ME", "BMS", "BME", "WOM-3FRI"], (12,)),
    **dict.fromkeys(["QS", "QE", "QS-FEB", "BQE"], (4,)),
    **dict.fromkeys(["YS", "YE-JUN", "2YS"], ()),
}


def read_times(times, **options):
    return sk.read(pd.DataFrame({"when": times, "y": np.arange(len(times)) + 0.5}), **options)


def get_next_times(panel, count):
    return panel.calendar.times(panel.ends[0] + np.arange(count)).to_list()


def assert_continues(times, history_length):
    panel = read_times(times[:history_length])
    assert panel.values.tolist() == list(np.arange(history_length) + 0.5)
    assert [t.isoformat() for t in get_next_times(panel, len(times) - history_length)] == [
        t.isoformat() for t in times[history_length:]
    ]
    return panel


@pytest.mark.parametrize("zone", [None, "America/New_York"])
@pytest.mark.parametrize("frequency", SEASONS)
def test_frequency_is_inferred_with_its_seasons(frequency, zone):
    times = pd.date_range("1990-03-29", periods=110, freq=frequency, tz=zone)
    assert assert_continues(times, 90).seasons == SEASONS[frequency]


@pytest.mark.parametrize("day", [15, 28, 29, 30])
def test_day_of_month_is_kept_after_february(day):
    first = pd.Timestamp(2020, 1, day)
    assert_continues([first + pd.DateOffset(months=count) for count in range(40)], 14)


@pytest.mark.parametrize("weekmask", ["Mon Wed Fri", "Mon Tue Wed Thu Fri Sat", "Sun Mon Tue Wed Thu"])
def test_closed_weekdays_are_skipped(weekmask):
    assert_continues(pd.bdate_range("2024-01-01", periods=60, freq="C", weekmask=weekmask), 45)


def test_opening_hours_are_inferred_by_weekday():
    hours = pd.date_range("2024-01-01", periods=6 * 168, freq="h")
    closing = np.array([18, 18, 18, 20, 18, 13, 0])[hours.day_of_week]
    panel = assert_continues(hours[(hours.hour >= 9) & (hours.hour < closing)], 220)
    assert panel.seasons == (51,)


def test_market_holidays_are_missing_business_days():
    days = pd.bdate_range("2024-01-02", "2024-05-31", freq="C", holidays=["2024-01-15", "2024-03-29"])
    panel = read_times(days)
    frame = panel.to_frame()
    assert frame["when"][frame["y"].isna()].astype(str).tolist() == ["2024-01-15", "2024-03-29"]
    assert get_next_times(panel, 6) == list(pd.bdate_range("2024-06-03", periods=6))


def test_single_saturday_among_trading_days_raises():
    days = pd.bdate_range("2023-01-02", periods=400).insert(5, pd.Timestamp("2023-01-07"))
    with pytest.raises(sk.InputError, match=r"row 6: 2023-01-07 is on a weekday \(Sat\).*`absent="):
        read_times(days)


def test_absent_option_keeps_rare_weekday():
    days = pd.bdate_range("2023-01-02", periods=400).insert(5, pd.Timestamp("2023-01-07"))
    assert read_times(days, absent="missing").seasons[0] == 6


def test_saturday_replaces_absent_monday():
    days = pd.bdate_range("2023-01-02", periods=400)
    panel = read_times(days.delete(5).insert(5, pd.Timestamp("2023-01-07")))
    assert panel.to_frame()["when"].tolist() == list(days)
    assert "2023-01-07 to 2023-01-09" in panel.notes[0]


@pytest.fixture
def rows_between_steps():
    times = pd.date_range("2024-03-09 00:01", periods=60, freq="5min").insert(12, pd.Timestamp("2024-03-09 01:00"))
    return pd.DataFrame({"when": times.insert(12, times[12]), "y": np.arange(62) + 0.5})


def test_conflicting_rows_between_steps_raise(rows_between_steps):
    with pytest.raises(sk.InputError, match="row 13 and row 14 give different values at 2024-03-09T01:00"):
        sk.read(rows_between_steps)


def test_duplicates_rule_merges_rows_into_previous_step(rows_between_steps):
    assert sk.read(rows_between_steps, duplicates="sum").values[10:13].tolist() == [10.5, 11.5 + 12.5 + 13.5, 14.5]


def test_last_trading_day_shifted_by_holiday_keeps_its_month():
    times = pd.Series(pd.date_range("2023-01-01", periods=24, freq="BME"))
    panel = read_times(times.replace(pd.Timestamp("2024-03-29"), pd.Timestamp("2024-03-28")))
    assert panel.to_frame()["when"].tolist() == times.tolist()
    assert "Moved 1 time" in panel.notes[0]


@pytest.mark.parametrize("seed", range(25))
def test_shuffled_rows_with_absent_times_are_reindexed(seed):
    rng = np.random.default_rng(seed)
    frequency = rng.choice(["15min", "h", "D", "B", "W-THU", "MS", "ME", "QE"])
    start = pd.Timestamp("2000-01-01") + pd.Timedelta(days=int(rng.integers(3000)))
    times = pd.date_range(start, periods=125, freq=frequency)
    expected = pd.Series(rng.normal(size=120), times[:120])
    shuffled = expected.drop(rng.choice(times[1:119], 12, replace=False)).sample(frac=1, random_state=seed)
    panel = sk.read(shuffled)
    np.testing.assert_array_equal(panel.values, shuffled.reindex(expected.index))
    assert get_next_times(panel, 5) == list(times[120:])


@pytest.mark.parametrize("frequency", ["30min", "h", "D", "W-SUN"])
@pytest.mark.parametrize("steps_before", [10, 45], ids=["in the history", "in the horizon"])
@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("Europe/Berlin", "2024-03-31"),
        ("Europe/Berlin", "2024-10-27"),
        ("Australia/Sydney", "2024-04-07"),
        ("Australia/Sydney", "2024-10-06"),
    ],
)
def test_calendar_continues_across_clock_change(zone, change, steps_before, frequency):
    start = pd.date_range(end=change, periods=steps_before, freq=frequency)[0]
    assert_continues(pd.date_range(start, periods=60, freq=frequency, tz=zone), 40)


@pytest.mark.parametrize(("start", "shift"), [("2024-03-30", 1), ("2024-10-26", -1)])
def test_hourly_seasons_follow_local_clock(start, shift):
    times = pd.date_range(start, periods=48, freq="h", tz="Europe/Berlin")
    panel = read_times(times)
    shifts = panel.calendar.compute_clock_shifts(panel.starts[0], 48)
    assert shifts[-1] == shift
    assert ((np.arange(48) + shifts) % 24).tolist() == times.hour.tolist()


@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("start", ["2024-03-30", "2024-10-26"])
@pytest.mark.parametrize("stores", [[None], ["a", "b"]])
def test_timezone_localizes_naive_times(start, order, stores):
    times = pd.date_range(start, periods=48, freq="h", tz="Europe/Berlin")
    store_rows = pd.DataFrame({"when": times.tz_localize(None), "y": np.arange(48.0)})
    frame = pd.concat([store_rows.assign(store=store) for store in stores]).dropna(axis=1)
    actual = sk.read(frame[::order], timezone="europe/berlin").to_frame()
    assert actual["when"].tolist() == list(times) * len(stores)
    assert actual["y"].tolist() == list(range(48)) * len(stores)


def test_local_midnights_in_utc_without_timezone_raise():
    days = pd.date_range("2024-03-01", periods=90, tz="Europe/Berlin")
    with pytest.raises(sk.InputError, match="`timezone`"):
        read_times(days.tz_convert("UTC"))


def test_timezone_restores_local_midnights_from_utc():
    days = pd.date_range("2024-03-01", periods=90, tz="Europe/Berlin")
    assert read_times(days.tz_convert("UTC"), timezone="Europe/Berlin").to_frame()["when"].tolist() == list(days)


@pytest.mark.parametrize(
    ("times", "zone", "message"),
    [
        (pd.date_range("2024-03-31", periods=5, freq="h"), "Europe/Berlin", "row 3: .* does not exist"),
        (pd.date_range("2024-01-01", periods=5), "Europe/Berln", "Did you mean 'Europe/Berlin'"),
        (pd.date_range("2024-10-27", periods=5, freq="h").repeat([1, 1, 2, 1, 1]), None, "pass `timezone`"),
        (range(5), "UTC", r"plain numbers.*`timezone`"),
    ],
)
def test_invalid_or_omitted_timezone_raises(times, zone, message):
    with pytest.raises(sk.InputError, match=message):
        read_times(times, time="when", timezone=zone)


@pytest.mark.parametrize(
    ("times", "next_time"), [([1, 2, 3, 5, 6], 7), ([-10, -5, 0, 5], 10), ([1999, 2000, 2001], 2002), ([7], 8)]
)
def test_integer_times_continue_without_season(times, next_time):
    panel = read_times(times, time="when")
    assert (get_next_times(panel, 1), panel.seasons) == ([next_time], ())


@pytest.mark.parametrize(
    ("frequency", "mistyped", "message"),
    [
        ("min", "2204-01-01 00:20", "row 21: 2204-01-01T00:20:00 .* mistyped"),
        ("D", "1924-01-21", "row 21: 1924-01-21 .* mistyped"),
        ("h", "2024-01-01 20:07", "row 21: 2024-01-01T20:07:00 falls between"),
        ("W-MON", "2024-05-21", "row 21: 2024-05-21 falls between"),
        ("MS", "2025-09-17", "row 21: 2025-09-17 is not on the day of the month"),
    ],
)
def test_mistyped_time_raises_error_naming_row(frequency, mistyped, message):
    times = list(pd.date_range("2024-01-01", periods=50, freq=frequency))
    times[20] = pd.Timestamp(mistyped)
    with pytest.raises(sk.InputError, match=f"column 'when', {message}"):
        read_times(times)


def test_irregular_times_raise():
    seconds = np.random.default_rng(0).integers(60, 5000, 100).cumsum()
    with pytest.raises(sk.InputError, match="not evenly spaced"):
        read_times(pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s"))


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (pl.Series(pd.date_range("2250", periods=9, freq="YS", unit="ns")), "past the year 2261"),
        (pl.Series([2**31 - 4, 2**31 - 3, 2**31 - 2], dtype=pl.Int32), "Int32"),
    ],
)
def test_horizon_beyond_time_dtype_raises(times, message):
    with pytest.raises(sk.InputError, match=message):
        sk.forecast(pl.DataFrame({"ds": times, "y": 1.0}), 10, model="naive")
