"""Every supported id and time type comes back from a saved fit as it was given."""

from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import skedast as sk

from support import dumps, loads

HISTORY_LENGTH = 6
PROPERTY_SETTINGS = settings(derandomize=True, max_examples=3, deadline=None, phases=[Phase.generate])

TEXTS = st.text("abé漢 ,7", min_size=1, max_size=20)
INTEGERS = st.integers(0, 127)
FLOATS = st.integers(-99, 99).map(lambda number: number / 4)
DECIMALS = st.integers(-9999, 9999).map(lambda number: Decimal(number).scaleb(-2))
DATES = st.dates(date(1990, 1, 1), date(2030, 1, 1))
DATETIMES = DATES.map(lambda day: datetime.combine(day, time(12)))
DURATIONS = INTEGERS.map(lambda hours: timedelta(hours=hours))
CLOCK_TIMES = st.integers(0, 23).map(time)
INTEGER_NAMES = [f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]

POLARS_IDS = [
    *((getattr(pl, name), INTEGERS) for name in INTEGER_NAMES),
    (pl.Int128, st.integers(-(2**100), 2**100)),
    (pl.UInt128, st.integers(2**127, 2**128 - 1)),
    *((dtype, FLOATS) for dtype in (pl.Float16, pl.Float32, pl.Float64)),
    *((dtype, TEXTS) for dtype in (pl.String, pl.Categorical)),
    (pl.Enum(["z", "b", "a"]), st.sampled_from("abz")),
    (pl.Extension("example.code", pl.Int32()), INTEGERS),
    (pl.Boolean, st.booleans()),
    (pl.Binary, st.binary(min_size=1)),
    (pl.Decimal(6, 2), DECIMALS),
    (pl.Date, DATES),
    (pl.Datetime("ns", "Asia/Tokyo"), DATETIMES),
    (pl.Duration, DURATIONS),
    (pl.Time, CLOCK_TIMES),
]
ARROW_IDS = [
    *((pa.type_for_alias(name.lower()), INTEGERS) for name in INTEGER_NAMES),
    *((dtype, FLOATS) for dtype in (pa.float16(), pa.float32(), pa.float64())),
    *((dtype, TEXTS) for dtype in (pa.string(), pa.large_string(), pa.string_view(), pa.json_())),
    *((dtype, st.binary(min_size=1)) for dtype in (pa.binary(), pa.large_binary(), pa.binary_view())),
    *((dtype(6, 2), DECIMALS) for dtype in (pa.decimal32, pa.decimal64, pa.decimal128, pa.decimal256)),
    (pa.decimal256(76, 38), DECIMALS),
    (pa.decimal256(60, 0), st.integers(10**50, 10**55).map(Decimal)),
    (pa.uuid(), st.uuids().map(lambda value: value.bytes)),
    (pa.binary(3), st.binary(min_size=3, max_size=3)),
    (pa.bool_(), st.booleans()),
    (pa.bool8(), st.integers(0, 1)),
    (pa.opaque(pa.int32(), "code", "example"), INTEGERS),
    (pa.dictionary(pa.int8(), pa.string()), TEXTS),
    (pa.dictionary(pa.int32(), pa.int64()), INTEGERS),
    (pa.run_end_encoded(pa.int32(), pa.string()), TEXTS),
    *((dtype, DATES) for dtype in (pa.date32(), pa.date64())),
    (pa.timestamp("s", "Asia/Tokyo"), DATETIMES),
    (pa.duration("s"), DURATIONS),
    *((dtype, CLOCK_TIMES) for dtype in (pa.time32("s"), pa.time64("us"))),
]
PANDAS_IDS = [
    *((name, INTEGERS) for name in (*INTEGER_NAMES, *map(str.lower, INTEGER_NAMES), "int32[pyarrow]")),
    *((name, FLOATS) for name in ("float16", "float32", "float64", "Float64")),
    *((name, TEXTS) for name in ("str", "string[python]", "string[pyarrow]")),
    *((name, st.booleans()) for name in ("bool", "boolean")),
    *(("category", values) for values in (TEXTS, INTEGERS, DATES, DATETIMES, st.booleans())),
    *(("object", values) for values in (TEXTS, INTEGERS, DECIMALS, DATES, CLOCK_TIMES, st.binary(min_size=1))),
    ("object", st.integers(2**70, 2**80)),
    *((name, DATETIMES) for name in ("datetime64[s]", "datetime64[ns, Asia/Tokyo]", "period[D]")),
    ("timedelta64[s]", DURATIONS),
    (pd.ArrowDtype(pa.uuid()), st.uuids().map(lambda value: value.bytes)),
    (pd.ArrowDtype(pa.decimal256(50, 2)), DECIMALS),
]

DAYS = [datetime(2024, 3, 26) + timedelta(day) for day in range(HISTORY_LENGTH + 1)]
STEPS = list(range(1, HISTORY_LENGTH + 2))
ZONES = (None, "UTC", "Europe/Berlin")
POLARS_TIMES = [
    *(pl.Series(STEPS, dtype=dtype) for dtype in (pl.Int32, pl.Int64)),
    pl.Series(DAYS).cast(pl.Date),
    *(
        pl.Series(DAYS).dt.cast_time_unit(unit).dt.replace_time_zone(zone)
        for unit in ("ms", "us", "ns")
        for zone in ZONES
    ),
]
ARROW_TIMES = [
    *(pa.array(STEPS, dtype) for dtype in (pa.int32(), pa.int64())),
    *(pa.array(DAYS).cast(dtype) for dtype in (pa.date32(), pa.date64())),
    *(
        pa.array(pd.DatetimeIndex(DAYS).tz_localize(zone), pa.timestamp(unit, zone))
        for unit in ("s", "ms", "us", "ns")
        for zone in (*ZONES, "+05:30")
    ),
]
PANDAS_TIMES = [
    *(pd.Series(STEPS, dtype=name) for name in ("int32", "int64", "Int64")),
    pd.Series([day.date() for day in DAYS]),
    *(pd.Series(pd.period_range("2024", periods=len(DAYS), freq=code)) for code in ("D", "W", "M", "Q", "Y")),
    *(
        pd.Series(DAYS).dt.as_unit(unit).dt.tz_localize(zone)
        for unit in ("s", "ms", "us", "ns")
        for zone in (*ZONES, timezone(timedelta(hours=-3.5)))
    ),
    *(pd.Series(pd.arrays.ArrowExtensionArray(times)) for times in ARROW_TIMES[1:8]),
]


def create_polars_frame(ids, dtype, times, rows):
    if isinstance(dtype, pl.Extension):
        column = pl.Series(ids, dtype=dtype.ext_storage()).ext.to(dtype)
    else:
        column = pl.Series(ids, dtype=dtype)
    return pl.DataFrame({"store": column, "when": times.gather(rows)})


def create_arrow_table(ids, dtype, times, rows):
    return pa.table({"store": pa.array(ids, dtype), "when": times.take(rows)})


def create_pandas_frame(ids, dtype, times, rows):
    return pd.DataFrame({"store": pd.Series(ids, dtype=dtype), "when": times[rows].reset_index(drop=True)})


def add_values(frame, values):
    if isinstance(frame, pa.Table):
        return frame.append_column("sold", pa.array(values))
    return frame.assign(sold=values) if isinstance(frame, pd.DataFrame) else frame.with_columns(sold=values)


def get_column(frame, name):
    column = frame[name]
    return (column.to_pylist(), column.type) if isinstance(frame, pa.Table) else (list(column), column.dtype)


def assert_round_trip(create_frame, ids, id_type, times):
    """Each series is constant at its id's index, so the naive forecast shows which id came back where."""
    indices = np.arange(len(ids)).repeat(HISTORY_LENGTH)
    rows = [*range(HISTORY_LENGTH)] * len(ids)
    history = add_values(create_frame([ids[index] for index in indices], id_type, times, rows), indices + 0.5)
    expected = create_frame(ids, id_type, times, [HISTORY_LENGTH] * len(ids))

    fit = loads(dumps(sk.Naive().fit(history, id="store", time="when", target="sold")))
    actual = fit.forecast(1).to_frame()

    actual_ids, actual_type = get_column(actual, "store")
    expected_ids, expected_type = get_column(expected, "store")
    assert [actual_ids[row] for row in np.argsort(get_column(actual, "mean")[0])] == expected_ids
    assert actual_type == expected_type or id_type == pl.Float16 or isinstance(id_type, pl.Extension)
    assert get_column(actual, "when") == get_column(expected, "when")


LIBRARIES = [
    (create_polars_frame, POLARS_IDS, POLARS_TIMES),
    (create_arrow_table, ARROW_IDS, ARROW_TIMES),
    (create_pandas_frame, PANDAS_IDS, PANDAS_TIMES),
]


@pytest.mark.parametrize(
    ("create_frame", "id_type", "values", "times"),
    [
        pytest.param(create_frame, id_type, values, times, id=f"{create_frame.__name__}-{id_type}")
        for create_frame, id_types, times in LIBRARIES
        for id_type, values in id_types
    ],
)
@PROPERTY_SETTINGS
@given(data=st.data())
@pytest.mark.slow
def test_save_and_load_any_id_type_returns_the_given_ids(create_frame, id_type, values, times, data):
    ids = data.draw(st.lists(values, min_size=2, max_size=3, unique=True))
    assert_round_trip(create_frame, ids, id_type, times[data.draw(st.integers(0, len(times) - 1))])


@pytest.mark.parametrize(
    ("create_frame", "id_type", "times"),
    [(create_frame, id_types[0][0], times) for create_frame, id_types, all_times in LIBRARIES for times in all_times],
)
def test_save_and_load_any_time_type_returns_the_next_time(create_frame, id_type, times):
    assert_round_trip(create_frame, [7, 3], id_type, times)


@pytest.mark.parametrize("name", INTEGER_NAMES)
def test_save_and_load_any_integer_time_type_returns_the_next_step(name):
    history = pl.DataFrame({"when": pl.Series([1, 2, 3], dtype=getattr(pl, name)), "sold": 1.5})
    fit = loads(dumps(sk.Naive().fit(history, time="when")))
    assert fit.forecast(1).to_frame()["when"].to_list() == [4]


def test_update_with_uuid_text_matches_saved_arrow_uuids():
    identifier = UUID("f81d4fae-7dec-11d0-a765-00a0c91e6bf6")
    history = pa.table({"store": [identifier] * 3, "when": [1, 2, 3], "sold": [5.0, 6.0, 7.0]})
    fit = loads(dumps(sk.Naive().fit(history, id="store", time="when")))
    updated = fit.update(pl.DataFrame({"store": [str(identifier)], "when": [4], "sold": [8.0]}))
    assert updated.panel.values.tolist() == [5, 6, 7, 8]
