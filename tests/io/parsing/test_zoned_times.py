"""Time zones and fixed offsets from each kind of input to each kind of output."""

from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from dateutil import tz

import skedast as sk

OFFSETS = {"+02:00": 120, "+05:30": 330, "-03:30": -210}
SOURCES = ["pandas", "dateutil", "objects", "arrow", "arrow_dtype", "csv", "parquet", "parquet_directory"]
VANCOUVER = ZoneInfo("America/Vancouver")


def make_frame(offset, start="2024-01-01", periods=48, freq="h"):
    zone = timezone(timedelta(minutes=OFFSETS[offset])) if offset in OFFSETS else offset
    times = pd.date_range(start, periods=periods, freq=freq, tz=zone)
    return pd.DataFrame({"time": times, "value": np.arange(periods, dtype=float)})


def convert_frame(frame, source, tmp_path):
    times = frame["time"]
    if source == "dateutil":
        return frame.assign(time=times.dt.tz_convert(tz.tzoffset(None, times[0].utcoffset())))
    if source == "objects":
        return frame.assign(time=times.astype(object))
    if source == "csv":
        frame.to_csv(tmp_path / "data.csv", index=False)
        return tmp_path / "data.csv"
    table = pa.table(frame)
    if source.startswith("parquet"):
        (tmp_path / "data").mkdir()
        pq.write_table(table, path := tmp_path / "data" / "part.parquet")
        return path if source == "parquet" else path.parent
    return {"pandas": frame, "arrow": table, "arrow_dtype": table.to_pandas(types_mapper=pd.ArrowDtype)}[source]


def format_times(times):
    return [time.isoformat() for time in times]


def read_csv_times(path):
    return pl.read_csv(path, infer_schema=False)["time"].to_list()


def get_tidy_times(data, tmp_path, **options):
    sk.tidy(data, output=tmp_path / "tidy.csv", **options)
    return read_csv_times(tmp_path / "tidy.csv")


@pytest.mark.parametrize("offset", OFFSETS)
@pytest.mark.parametrize("source", SOURCES)
def test_csv_output_keeps_input_offset(source, offset, tmp_path):
    frame = make_frame(offset)
    assert get_tidy_times(convert_frame(frame, source, tmp_path), tmp_path) == format_times(frame["time"])


@pytest.mark.parametrize("target", ["UTC", "-03:30", "Asia/Tokyo"])
@pytest.mark.parametrize("source", ["pandas", "arrow", "csv", "parquet"])
def test_timezone_converts_fixed_offset(source, target, tmp_path):
    frame = make_frame("+05:30")
    actual = get_tidy_times(convert_frame(frame, source, tmp_path), tmp_path, timezone=target)
    assert actual == format_times(frame["time"].dt.tz_convert(target))


@pytest.mark.parametrize("target", [None, "UTC", "-03:30"])
@pytest.mark.parametrize("source", ["pandas", "arrow", "arrow_dtype"])
def test_forecast_frame_has_input_or_requested_offset(source, target, tmp_path):
    frame = make_frame("+05:30", periods=50)
    data = convert_frame(frame[:48], source, tmp_path)
    times = sk.forecast(data, 2, model="naive", timezone=target).to_frame()["time"]
    expected = frame["time"][48:].dt.tz_convert(target or "+05:30")
    assert format_times(times.to_pylist() if source == "arrow" else times) == format_times(expected)


def test_xlsx_output_keeps_input_offset(tmp_path):
    frame = make_frame("+05:30")
    sk.tidy(frame, output=tmp_path / "out.xlsx")
    assert openpyxl.load_workbook(tmp_path / "out.xlsx").active["B2"].value == "2024-01-01T00:00:00+05:30"


def test_report_and_repr_show_input_offset():
    result = sk.forecast(make_frame("+05:30"), 2, model="naive")
    for text in (repr(result), result._repr_html_()):
        assert "2024-01-03T00:00:00+05:30" in text


def test_parquet_column_named_like_an_offset_keeps_its_name(tmp_path):
    pq.write_table(pa.table(make_frame("-03:30").rename(columns={"value": "+05:30"})), tmp_path / "in.parquet")
    panel = sk.read(tmp_path / "in.parquet")
    assert (panel.layout.target, panel.calendar.zone) == (("+05:30",), "-03:30")


@pytest.mark.parametrize("freq", ["h", "D"])
@pytest.mark.parametrize("offset", ["+02:00", "+05:30"])
@pytest.mark.parametrize("source", ["pandas", "arrow", "csv", "parquet"])
def test_saved_fit_on_offset_aligns_utc_update_rows(source, offset, freq, tmp_path):
    frame = make_frame(offset, periods=52, freq=freq)
    sk.forecast(convert_frame(frame[:48], source, tmp_path), 1, model="naive", save=tmp_path / "fit.skedast")
    rows = frame[48:].assign(time=frame["time"].dt.tz_convert("UTC"))
    panel = sk.update(tmp_path / "fit.skedast", rows, 1).panel
    assert get_tidy_times(panel, tmp_path) == format_times(frame["time"])
    assert panel.values.tolist() == frame["value"].tolist()


def test_daily_fit_on_offset_accepts_midnights_in_another_offset(tmp_path):
    frame = make_frame("Europe/Berlin", "2024-03-01", periods=35, freq="D")
    sk.forecast(convert_frame(frame[:25], "csv", tmp_path), 1, model="naive", save=tmp_path / "fit.skedast")
    panel = sk.update(tmp_path / "fit.skedast", convert_frame(frame[25:], "csv", tmp_path), 1).panel
    assert panel.values.tolist() == frame["value"].tolist()


def test_future_covariates_in_utc_align_with_offset_history():
    frame = make_frame("+05:30", periods=52).assign(price=lambda rows: rows["value"] + 0.5)
    future = frame[48:].assign(time=frame["time"].dt.tz_convert("UTC")).drop(columns="value")
    actual = sk.tidy(frame[:48], future=future)
    assert format_times(actual["time"]) == format_times(frame["time"])
    assert actual["price"].tolist() == frame["price"].tolist()


def test_event_in_utc_falls_on_local_day_of_offset_history():
    events = pd.DataFrame({"day": pd.to_datetime(["2024-01-09 20:00Z"])})
    actual = sk.tidy(make_frame("+05:30", freq="D"), events=events)
    assert format_times(actual["time"][actual["event"] == "event"]) == ["2024-01-10T00:00:00+05:30"]


def test_resample_uses_days_of_input_offset():
    actual = sk.tidy(make_frame("+05:30"), resample="day")
    assert format_times(actual["time"]) == ["2024-01-01T00:00:00+05:30", "2024-01-02T00:00:00+05:30"]
    assert actual["value"].tolist() == [sum(range(24)), sum(range(24, 48))]


@pytest.mark.parametrize(("scale", "time_format"), [(1, None), (1, "%s"), (1000, None), (10**6, None), (10**9, None)])
def test_timezone_converts_epoch_times(scale, time_format, tmp_path):
    frame = pl.DataFrame({"timestamp": (1_704_067_200 + 3600 * np.arange(48)) * scale, "kwh": np.ones(48)})
    actual = get_tidy_times(frame, tmp_path, timezone="Europe/Madrid", time_format=time_format)
    assert (actual[0], actual[-1]) == ("2024-01-01T01:00:00+01:00", "2024-01-03T00:00:00+01:00")


@pytest.mark.parametrize("zone", [None, "Europe/Madrid"])
@pytest.mark.parametrize("is_epoch_update", [False, True])
def test_fit_on_epoch_times_aligns_update_rows(zone, is_epoch_update, tmp_path):
    frame = make_frame("+02:00", periods=52).rename(columns={"time": "timestamp"})
    epochs = frame.assign(timestamp=[int(time.timestamp()) for time in frame["timestamp"]])
    sk.forecast(epochs[:48], 1, model="naive", timezone=zone, save=tmp_path / "fit.skedast")
    panel = sk.update(tmp_path / "fit.skedast", (epochs if is_epoch_update else frame)[48:], 1).panel
    assert panel.values.tolist() == frame["value"].tolist()


def test_vancouver_daily_times_follow_zoneinfo(tmp_path):
    days = [datetime(2026, 1, 1, tzinfo=VANCOUVER) + timedelta(days=day) for day in range(370)]
    frame = pd.DataFrame({"time": days, "value": np.arange(370.0)})
    assert get_tidy_times(frame, tmp_path) == format_times(days)


@pytest.mark.parametrize("is_naive", [False, True])
def test_vancouver_hourly_forecast_follows_zoneinfo(is_naive, tmp_path):
    start = datetime(2026, 10, 30, tzinfo=UTC)
    hours = [(start + timedelta(hours=hour)).astimezone(VANCOUVER) for hour in range(120)]
    frame = pd.DataFrame({"time": hours[:96], "value": np.arange(96.0)})
    frame = frame.assign(time=frame["time"].dt.tz_localize(None)) if is_naive else frame
    sk.forecast(frame, 24, model="naive", timezone="America/Vancouver", output=tmp_path / "out.csv")
    assert read_csv_times(tmp_path / "out.csv") == format_times(hours[96:])


@pytest.mark.parametrize("is_naive", [False, True])
def test_daily_times_include_day_with_skipped_midnight(is_naive, tmp_path):
    days = pd.date_range("2017-10-01", periods=30)
    expected = days.tz_localize("America/Sao_Paulo", nonexistent="shift_forward")
    frame = pd.DataFrame({"time": days if is_naive else expected, "value": np.arange(30.0)})
    assert get_tidy_times(frame, tmp_path, timezone="America/Sao_Paulo") == format_times(expected)


def make_spring_rows(placeholder):
    """Return 72 clock hours around Berlin's skipped hour, whose row holds `placeholder`."""
    times = pd.date_range("2023-03-25", periods=72, freq="h")
    values = [placeholder if time == datetime(2023, 3, 26, 2) else "5" for time in times]
    return ["time,value", *(f"{time},{value}" for time, value in zip(times, values, strict=True))]


@pytest.mark.parametrize("placeholder", ["", "N/A"])
def test_empty_row_in_skipped_hour_is_dropped(placeholder, tmp_path):
    (tmp_path / "in.csv").write_text("\n".join(make_spring_rows(placeholder)))
    assert sk.read(tmp_path / "in.csv", timezone="Europe/Berlin").values.tolist() == [5] * 71


def test_empty_update_row_in_skipped_hour_is_dropped(tmp_path):
    header, *rows = make_spring_rows("")
    (tmp_path / "old.csv").write_text("\n".join([header, *rows[:24]]))
    (tmp_path / "new.csv").write_text("\n".join([header, *rows[24:]]))
    sk.forecast(tmp_path / "old.csv", 1, model="naive", timezone="Europe/Berlin", save=tmp_path / "fit.skedast")
    assert sk.update(tmp_path / "fit.skedast", tmp_path / "new.csv", 1).panel.values.tolist() == [5] * 71


def test_value_in_skipped_hour_is_an_error(tmp_path):
    (tmp_path / "in.csv").write_text("\n".join(make_spring_rows("0")))
    with pytest.raises(sk.InputError, match="line 28: 2023-03-26 02:00:00 does not exist in Europe/Berlin"):
        sk.read(tmp_path / "in.csv", timezone="Europe/Berlin")


def test_command_line_output_keeps_input_offset(skedast, tmp_path):
    path = convert_frame(make_frame("+05:30"), "parquet", tmp_path)
    status, output, _ = skedast("forecast", path, "--horizon", 1, "--model", "naive")
    assert (status, output.splitlines()[1].split(",")[0]) == (0, "2024-01-03T00:00:00+05:30")


def test_event_at_midnight_in_another_offset_keeps_its_day():
    events = pl.DataFrame({"day": ["2024-01-10T00:00:00+05:30"]})
    actual = sk.tidy(make_frame("+02:00", freq="D"), events=events)
    assert format_times(actual["time"][actual["event"] == "event"]) == ["2024-01-10T00:00:00+02:00"]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("freq", ["h", "15min"])
def test_jitter_in_repeated_hour_is_resolved_by_row_order(freq, order, seed):
    frame = make_frame("Europe/Berlin", "2024-10-26 20:00", freq=freq)
    jitter = pd.to_timedelta(np.random.default_rng(seed).integers(-1, 2, 48), "s")
    clock = frame.assign(time=(frame["time"] + jitter).dt.tz_localize(None))[::order]
    actual = sk.tidy(clock, timezone="Europe/Berlin", resample="hour")
    assert actual["value"].tolist() == frame.resample("h", on="time")["value"].sum().tolist()


@pytest.mark.parametrize(("suffix", "offset"), [("GMT+8", "+08:00"), ("EST", "-05:00"), ("CET", "+01:00")])
def test_zone_suffix_is_parsed_as_offset(suffix, offset, at_times, tmp_path):
    path = at_times(f"2024-01-01 0{hour}:00 {suffix}" for hour in range(3))
    assert get_tidy_times(path, tmp_path)[0] == f"2024-01-01T00:00:00{offset}"


def test_ambiguous_zone_suffix_is_error(at_times):
    with pytest.raises(sk.InputError, match="ambiguous time zone"):
        sk.read(at_times(f"2024-01-01 0{hour}:00 IST" for hour in range(3)))


@pytest.mark.parametrize("offset", OFFSETS)
@pytest.mark.parametrize("clock_format", ["%H:%M", "%H:%M:%S"])
def test_offset_in_separate_clock_column_is_kept(offset, clock_format, tmp_path):
    frame = make_frame(offset)
    times = frame["time"].dt
    parts = frame.assign(date=times.strftime("%F"), time=times.strftime(clock_format) + offset)
    assert get_tidy_times(parts, tmp_path) == format_times(frame["time"])


def test_offset_in_separate_date_column_is_kept(tmp_path):
    frame = make_frame("+05:30")
    parts = frame[["value"]].assign(date=frame["time"].dt.normalize(), hour=frame["time"].dt.hour)
    assert get_tidy_times(parts, tmp_path, time="date,hour") == format_times(frame["time"])
