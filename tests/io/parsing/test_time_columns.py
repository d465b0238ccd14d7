import numpy as np
import pandas as pd
import polars as pl
import pytest

import skedast as sk

HOURS = list(pd.date_range("2024-01-01", periods=30, freq="h"))


def read_times(path, **options):
    return sk.read(path, **options).to_frame()["date"].cast(pl.Datetime).to_list()


@pytest.mark.parametrize(
    ("frequency", "pattern"),
    [
        *(("D", form) for form in ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m/%d/%y", "%Y%m%d")),
        *(("D", form) for form in ("%d-%b-%Y", "%B %d, %Y", "%a, %d %b %Y", "%Y-%m-%d %H:%M:%S")),
        *(("MS", form) for form in ("%Y-%m", "%b %Y", "%b-%y", "%Y%m", "%YM%m", "%m/%d/%Y", "%d/%m/%Y")),
        *(("h", form) for form in ("%Y-%m-%dT%H:%M:%S", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p")),
        ("W-MON", "%G-W%V"),
    ],
)
def test_read_common_time_formats_are_inferred(at_times, frequency, pattern):
    times = pd.date_range("2019-12-20", periods=60, freq=frequency)
    assert read_times(at_times(times.strftime(pattern))) == list(times)


@pytest.mark.parametrize("pattern", ["{0}Q{1}", "{0}-Q{1}", "Q{1} {0}"])
def test_read_quarter_is_its_first_day(at_times, pattern):
    times = pd.date_range("2020", periods=9, freq="QS")
    assert read_times(at_times(pattern.format(time.year, time.quarter) for time in times)) == list(times)


@pytest.mark.parametrize("pattern", ["%d.%m.%y", "%m/%d/%y", "%y-%m-%d"])
@pytest.mark.parametrize("days", [365, 1800])
def test_read_two_digit_years_with_missing_days_are_parsed(at_times, pattern, days):
    times = pd.date_range("2019-01-01", periods=days).delete(slice(100, 100 + days // 20))
    frame = sk.read(at_times(times.strftime(pattern))).to_frame().drop_nulls()
    assert frame["date"].to_list() == list(times.date)


@pytest.mark.parametrize("first", ["1949", "1960", "1990", "2015"])
def test_read_two_digit_years_are_contiguous(at_times, first):
    times = pd.date_range(first, periods=240, freq="MS")
    assert read_times(at_times(times.strftime("%b-%y"))) == list(times)


@pytest.mark.parametrize(
    ("frequency", "pattern"), [("D", "%d/%m/%Y"), ("D", "%y%m%d"), ("W-MON", "%G%V"), ("h", "%Y%m%d%H")]
)
def test_read_explicit_time_format_is_used(at_times, frequency, pattern):
    times = pd.date_range("2024-01-01", periods=12, freq=frequency)
    assert read_times(at_times(times.strftime(pattern)), time_format=pattern) == list(times)


@pytest.fixture(params=[(1_704_067_200, 3600, "%s"), (1_704_067_200_000, 3_600_000, "ms"), (45_292, 1 / 24, "excel")])
def epoch_file(request, at_times):
    """Return the path of a file with HOURS as epoch numbers, and their `time_format`."""
    start, step, time_format = request.param
    return at_times(round(start + index * step, 6) for index in range(len(HOURS))), time_format


def test_read_epoch_times_in_date_column_are_inferred(epoch_file):
    path, _ = epoch_file
    assert read_times(path) == HOURS
    assert '`time_format="number"`' in sk.read(path).notes[0]


def test_read_epoch_times_with_time_format_are_parsed(epoch_file, csv):
    path, time_format = epoch_file
    unnamed = csv(path.read_text().replace("date", "t"), "unnamed.csv")
    assert sk.read(unnamed, time_format=time_format).to_frame()["t"].to_list() == HOURS


def test_read_monthly_serial_days_are_inferred_from_spacing():
    months = pd.date_range("2020", periods=20, freq="MS")
    frame = pd.DataFrame({"x": (months - pd.Timestamp("1899-12-30")).days, "y": 1.5})
    assert sk.read(frame).to_frame()["x"].tolist() == list(months)


def test_read_consecutive_integers_in_ds_stay_integers():
    assert sk.read(pd.DataFrame({"ds": range(45_000, 45_009), "y": 1.5})).calendar.dtype.is_integer()


def test_read_number_format_disables_epoch_inference(at_times):
    assert sk.read(at_times(range(45_000, 45_009)), time_format="number").calendar.dtype.is_integer()


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["28. Februar 2023", "1. März 2023"], "2023-02-28"),
        (["juil. 2024", "août 2024"], "2024-07-01"),
        (["1 de enero de 2024", "2 de enero de 2024"], "2024-01-01"),
        (["Sept 1st, 2024, 11 AM", "Sept 1st, 2024, 12 PM"], "2024-09-01 11:00"),
        (["31JAN2024", "01FEB2024"], "2024-01-31"),
        (["2024年1月31日", "2024年2月1日"], "2024-01-31"),
        (["4Q23", "1Q24"], "2023-10-01"),
        (["KW 5 2024", "KW 6 2024"], "2024-01-29"),
        (["2004-01-04 - 2004-01-10", "2004-01-11 - 2004-01-17"], "2004-01-04"),
        (["2024-01-01 24:00", "2024-01-02 01:00"], "2024-01-02"),
    ],
)
def test_read_localized_dates_or_ranges_are_parsed(at_times, texts, expected):
    times = read_times(at_times(texts))
    assert (times[0], len(times)) == (pd.Timestamp(expected), 2)


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 80))])
def test_read_random_time_format_is_exact_or_error(at_times, seed):
    rng = np.random.default_rng(seed)
    order = rng.choice(["%d %m %Y", "%m %d %Y", "%Y %m %d", "%d %b %Y", "%B %d %Y", "%d %m %y", "%m %d %y"])
    pattern = order.replace(" ", rng.choice(list("/-.")))
    frequency = rng.choice(["D", "B", "W", "MS", "ME", "QS", "6h", "15min"])
    if frequency[0].isdigit():
        pattern += rng.choice([" %H:%M", " %H:%M:%S", " %I:%M %p"])
    start = pd.Timestamp("1975") + pd.Timedelta(days=rng.integers(17_000))
    times = pd.date_range(start, periods=rng.integers(10, 80), freq=frequency)
    texts = times.strftime(pattern)[:: rng.choice([1, -1])]
    assert read_times(at_times(texts), time_format=pattern) == list(times)
    try:
        assert read_times(at_times(texts.str.replace(r"(?<![:\d])0(?=\d\D)", "", regex=True))) == list(times)
    except sk.InputError as error:
        assert "could be" in str(error)
        assert "`time_format=" in str(error)
        assert "%m" in pattern


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_read_hourly_times_with_offsets_are_instants(at_times, zone):
    times = pd.date_range("2024-10-26", periods=60, freq="h", tz="Europe/Berlin")
    actual = sk.read(at_times(times), timezone=zone).to_frame()["date"]
    assert actual.dtype.time_zone == (zone or "UTC")
    assert actual.dt.epoch("s").to_list() == [time.timestamp() for time in times]


@pytest.mark.parametrize("frequency", ["D", "bh"])
def test_read_daily_or_business_hours_with_offsets_keep_local_clock(at_times, frequency):
    times = pd.date_range("2024-03-11", periods=250, freq=frequency, tz="Europe/Berlin")
    assert read_times(at_times(times)) == list(times.tz_localize(None))


def test_read_timezone_converts_times_with_offsets(at_times):
    path = at_times(pd.date_range("2024-01-02", periods=5, tz="Europe/Berlin"))
    assert sk.read(path, timezone="Asia/Tokyo").to_frame()["date"][0].isoformat() == "2024-01-02T08:00:00+09:00"


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/01/2020", "02/01/2020", "03/01/2020"], "line 3: '02/01/2020' could be .* `time_format="),
        (["2024-02-28", "2024-02-29", "2024-02-30"], "line 4: '2024-02-30' is not a date"),
        (["2024-01-01", "", "2024-01-03"], "line 3: the time is empty"),
        (["2024-01-01 23:00", "2024-01-01 25:00"], "line 3: .* no valid time of day"),
        (["2024-01-01 01:00Z", "2024-01-01 02:00"], "line 3: .* no UTC offset"),
        (["Jan 01", "Jan 02", "Jan 03"], "line 2: 'Jan 01' could be a month and a day"),
        (pd.date_range("2024", periods=70).strftime("%y%m%d"), "line 33: 240201 follows 240131"),
        (pd.date_range("2023", periods=365).strftime("%b %d"), "line 2: 'Jan 01' could be a month and a day"),
        (pd.date_range("2023", periods=70).strftime("%b-%d")[::-1], "line 2: .* could be a month and a day"),
        ([f"{year}-{n}" for year in (2021, 2022) for n in (1, 2, 3, 4)], "line 2: .* a quarter or a month"),
        ([20231, 20232, 20233, 20234, 20241, 20242], "line 6: 20241 follows 20234"),
        ([2000.25, 2000.5], "line 2: '2000.25' is not a date or an integer"),
    ],
)
def test_read_invalid_or_ambiguous_time_error_names_line(at_times, times, message):
    with pytest.raises(sk.InputError, match=f"sales.csv, column 'date', {message}"):
        sk.read(at_times(times))


@pytest.mark.parametrize(
    ("name", "frequency", "pattern"),
    [
        *(("Quarter", "QS", form) for form in ("{0:%Y}-{1}", "{0:%Y}0{1}", "{0:%Y}.{1}", "{0:%Y-%m}")),
        *((name, "W-MON", form) for name in ("Week", "year_week") for form in ("{0:%G%V}", "{0:%G-%V}")),
        *(("date", "MS", form) for form in ("{0:%Y.%m}", "{0:%m.%Y}")),
    ],
)
@pytest.mark.parametrize("periods", [12, 60])
def test_read_numbered_period_is_inferred_from_column_name(csv, name, frequency, pattern, periods):
    times = pd.date_range("2019-12-30", periods=periods, freq=frequency)
    rows = "".join(f"{pattern.format(time, time.quarter)},1.5\n" for time in times)
    assert sk.read(csv(f"{name},y\n{rows}")).to_frame()[name].to_list() == list(times.date)


def test_read_alphabetically_sorted_months_are_not_days(at_times):
    times = pd.date_range("2015-03", periods=50, freq="MS")
    assert read_times(at_times(sorted(times.strftime("%b-%y")))) == list(times)
