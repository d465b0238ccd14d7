from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import skedast as sk

NEXT_DAYS = list(pd.to_datetime(["2024-01-13", "2024-01-14"]))


def forecast_naive(data, **options):
    return sk.forecast(data, 2, model="naive", **options).to_frame()


@pytest.mark.parametrize(
    ("ids", "dtype"),
    [
        *((["007", "7"], dtype) for dtype in ("str", "object", "string", "category", "string[pyarrow]")),
        *(([7, 12], dtype) for dtype in ("int8", "uint64", "Int64", "category", "int32[pyarrow]", "object")),
    ],
)
def test_pandas_id_dtype_is_preserved(sales, ids, dtype):
    sales["store"] = pd.Series(np.repeat(ids, 12).tolist(), dtype=dtype)
    result = forecast_naive(sales)
    assert result.columns[:3].tolist() == ["store", "date", "mean"]
    assert result["store"].dtype == sales["store"].dtype
    assert result["store"].tolist() == np.repeat(ids, 2).tolist()
    assert result["median"].tolist() == pytest.approx([11.5, 11.5, 23.5, 23.5])


@pytest.mark.parametrize(
    "convert",
    [
        *(lambda times, unit=unit: times.dt.as_unit(unit) for unit in ("s", "ms", "us", "ns")),
        *(lambda times, zone=zone: times.dt.tz_localize(zone) for zone in ("UTC", "Asia/Tokyo", "-03:30")),
        lambda times: times.dt.tz_localize("dateutil/Europe/Berlin"),
        lambda times: times.dt.tz_localize("Europe/Berlin").convert_dtypes(dtype_backend="pyarrow"),
        lambda times: times.astype("timestamp[s][pyarrow]"),
        lambda times: times.dt.date.astype("date32[pyarrow]"),
        lambda times: times.dt.date,
        lambda times: times.dt.to_period("D"),
    ],
)
def test_pandas_time_dtype_is_preserved(sales, convert):
    result = forecast_naive(sales.assign(date=convert(sales["date"].dt.as_unit("us"))))
    pd.testing.assert_series_equal(result["date"], convert(pd.Series(NEXT_DAYS * 2, name="date", dtype="M8[us]")))


@pytest.mark.parametrize("dtype", ["str", "object", "category", "string[pyarrow]"])
def test_text_times_are_returned_as_datetimes(sales, dtype):
    assert forecast_naive(sales.astype({"date": str}).astype({"date": dtype}))["date"].tolist() == NEXT_DAYS * 2


@pytest.mark.parametrize("dtype", ["int8", "category"])
def test_future_times_beyond_input_dtype_are_widened(dtype):
    frame = pd.DataFrame({"t": pd.Series([125, 126, 127], dtype=dtype), "y": [1.0, 3.0, 2.0]})
    assert forecast_naive(frame)["t"].tolist() == [128, 129]


@pytest.mark.parametrize("frequency", ["h", "D", "W", "M", "Q", "Q-MAR", "Y"])
def test_period_index_is_continued(frequency):
    periods = pd.period_range("2020-01-01", periods=14, freq=frequency, name="when")
    assert forecast_naive(pd.Series(np.arange(12.0), periods[:12]))["when"].tolist() == list(periods[12:])


@pytest.mark.parametrize(
    "reshape",
    [
        lambda frame: frame.set_index("date"),
        lambda frame: frame.set_index(["store", "date"]),
        lambda frame: frame.set_index(["date", "store"])["sales"],
        lambda frame: frame.set_index("date", drop=False),
        lambda frame: frame.sample(frac=1, random_state=0),
        lambda frame: frame.pivot(index="date", columns="store", values="sales"),
        lambda frame: frame.pivot(index="date", columns="store"),
        lambda frame: pd.concat({key: part.drop(columns="store") for key, part in frame.groupby("store")}),
        lambda frame: frame.reset_index(),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.assign(sales=[Decimal(value) for value in frame["sales"]]),
        lambda frame: frame.assign(sales=frame["sales"].astype(str)),
        lambda frame: frame.assign(tags=[[1]] * 24, more=[{}] * 24, band=pd.cut(frame["sales"], 2)),
        lambda frame: frame.assign(blank=np.nan, nothing=None),
        lambda frame: pa.Table.from_pandas(frame.sample(frac=1, random_state=0)),
        lambda frame: pa.RecordBatch.from_pandas(frame),
        lambda frame: pl.from_pandas(frame).lazy(),
    ],
)
def test_read_gives_same_panel_for_any_frame_layout(sales, reshape):
    panel = sk.read(reshape(sales))
    assert panel.values.tolist() == sales["sales"].tolist()
    assert panel.lengths.tolist() == [12, 12]
    assert panel.calendar.format_position(panel.starts[1]) == "2024-01-01"


@pytest.mark.parametrize(
    ("index", "values", "next_time"),
    [
        (pd.RangeIndex(4), [5, 6, 7, 8], 4),
        (pd.Index([2001, 2002, 2003, 2004]), [5, 6, 7, 8], 2005),
        (pd.Index([2004, 2003, 2002, 2001]), [8, 7, 6, 5], 2005),
        (pd.Index([2, 0, 3, 1]), [5, 6, 7, 8], 4),
        (pd.Index([5, 10, 15, 20], name="age"), [5, 6, 7, 8], 25),
    ],
)
def test_integer_index_is_time_unless_it_is_a_permutation(index, values, next_time):
    series = pd.Series([5, 6, 7, 8], index, name="units")
    assert sk.read(series).values.tolist() == values
    assert forecast_naive(series).iloc[0, 0] == next_time


@pytest.mark.parametrize("id_type", [pl.String, pl.Categorical, pl.Enum(["7", "12"]), pl.UInt8])
@pytest.mark.parametrize("time_type", [pl.Date, pl.Datetime("ms"), pl.Datetime("ns", "UTC")])
def test_polars_dtypes_are_preserved(sales, id_type, time_type):
    frame = pl.from_pandas(sales.replace({"a": "7", "b": "12"})).cast({"store": id_type, "date": time_type})
    result = forecast_naive(frame)
    assert result.schema["store"] == id_type
    assert result.schema["date"] == time_type
    assert result["date"].cast(pl.Date).to_list() == [day.date() for day in NEXT_DAYS * 2]


@pytest.mark.parametrize(
    ("ids", "time_type"),
    [
        (pa.array(["a", "b"]), pa.date32()),
        (pa.array(["a", "b"]).dictionary_encode(), pa.timestamp("s")),
        (pa.array([1, 2]).dictionary_encode(), pa.timestamp("ns", "Asia/Tokyo")),
        (pa.array([1, 2], pa.int16()), pa.timestamp("us", "+05:30")),
    ],
)
def test_arrow_types_are_preserved(sales, ids, time_type):
    times = pa.array(sales["date"]).cast(time_type)
    table = pa.table({"store": ids.take([0] * 12 + [1] * 12), "date": times, "sales": sales["sales"]})
    result = forecast_naive(table)
    assert result.schema.types[:2] == [ids.type, time_type]
    assert result["date"].to_pylist() == pa.array(NEXT_DAYS * 2).cast(time_type).to_pylist()


@pytest.mark.parametrize(
    "data", [[3, None, 4], (3, np.nan, 4), np.ma.masked_equal([3, -1, 4], -1), pl.Series([3, None, 4])]
)
def test_array_is_one_series_without_id(data):
    np.testing.assert_array_equal(sk.read(data).values, [3, np.nan, 4])
    assert forecast_naive(data).columns[:2] == ["time", "mean"]


def test_single_column_with_time_like_name_is_target():
    assert sk.read(pd.Series([1, 2, 3], name="day")).values.tolist() == [1, 2, 3]


def test_input_frame_is_not_modified(sales):
    expected = sales.copy(deep=True)
    sk.read(sales).values[:] = 0
    forecast_naive(sales)
    pd.testing.assert_frame_equal(sales, expected)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.ones((3, 2)), r"shape \(3, 2\)"),
        (np.array([1j]), "real numbers"),
        (["a"], "real numbers"),
        ([], "no rows"),
        (pd.DataFrame(), "no rows"),
        ({"y": [1]}, "Cannot read `data` of type dict"),
        (pd.DataFrame([[1, 2]], columns=["y", "y"]), "Several columns are named 'y'"),
        (pl.DataFrame({"^y$": [1.0]}), "Rename the column"),
    ],
)
def test_unsupported_input_raises(data, message):
    with pytest.raises(sk.InputError, match=message):
        sk.read(data)
