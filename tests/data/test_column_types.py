"""Extension and uncommon types, as ids and as unused columns."""

import subprocess
import sys
from decimal import Decimal
from uuid import UUID

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import skedast as sk
from skedast.data.ids import format_ids

UUIDS = [UUID(int=1), UUID("f81d4fae-7dec-11d0-a765-00a0c91e6bf6")]
WIDE_DECIMAL = pa.decimal256(50, 2)
VALUES = [1.5, 2.5, 3.5, 4.5, 5.5, 6.5]
ROWS = [0, 0, 0, 1, 1, 1]

PARQUET_COLUMNS = [
    pa.array(UUIDS),
    pa.array([b"\xff", b"a"]),
    pa.array(["1", "{}"], pa.json_()),
    pa.array([0, 1], pa.bool8()),
    pa.array([1, 2], pa.opaque(pa.int32(), "code", "example")),
    pa.array([1.0, 2.0], pa.float16()),
    pa.array([Decimal(1), Decimal(10**45)], WIDE_DECIMAL),
    pa.array([[Decimal(1)], []], pa.list_(WIDE_DECIMAL)),
    pa.array([{"a": Decimal(1)}, None], pa.struct({"a": WIDE_DECIMAL})),
    pa.array([[("a", Decimal(1))], []], pa.map_(pa.string(), WIDE_DECIMAL)),
    pa.array([[1], [2]], pa.fixed_shape_tensor(pa.int8(), [1])),
    pa.array(pd.interval_range(0, 2).array),
    pa.array([1, 2], pa.duration("s")),
    pa.nulls(2),
]
ARROW_COLUMNS = [
    *PARQUET_COLUMNS,
    pa.array([Decimal(100), Decimal(200)], pa.decimal128(5, -2)),
    pa.array([(1, 1, 1), (2, 2, 2)], pa.month_day_nano_interval()),
    pa.array([[1], [2]], pa.list_view(pa.int8())),
    pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), [pa.array([1, 2]), pa.array(["a", "b"])]),
]


def create_table(extra):
    stores = pa.array(["a", "b"]).take(ROWS)
    return pa.table({"store": stores, "time": [1, 2, 3] * 2, "y": VALUES, "extra": extra.take(ROWS)})


def write_parquet(table, directory):
    pq.write_table(table, path := directory / "sales.parquet")
    return path


@pytest.mark.parametrize("extra", ARROW_COLUMNS, ids=lambda column: str(column.type))
def test_read_arrow_with_unused_column_returns_the_values(extra):
    assert sk.read(create_table(extra), target="y").values.tolist() == VALUES


@pytest.mark.parametrize("extra", PARQUET_COLUMNS, ids=lambda column: str(column.type))
def test_read_parquet_with_unused_column_returns_the_values(extra, tmp_path):
    path = write_parquet(create_table(extra), tmp_path)
    for source in (path, tmp_path):
        assert sk.read(source, target="y").values.tolist() == VALUES


@pytest.mark.parametrize("engine", ["local", "blocks"])
def test_forecast_of_parquet_uuid_ids_writes_their_text(engine, tmp_path):
    path, output = write_parquet(create_table(pa.array(UUIDS)).drop("store"), tmp_path), tmp_path / "out.csv"
    sk.forecast(path, 1, model="naive", output=output, engine=engine)
    assert pl.read_csv(output)["extra", "median"].rows() == [(str(UUIDS[0]), 3.5), (str(UUIDS[1]), 6.5)]


@pytest.mark.parametrize("role", ["id", "target"])
def test_read_with_unsupported_column_in_a_role_names_its_type(role, tmp_path):
    path = write_parquet(create_table(pa.array([1, 2], WIDE_DECIMAL)), tmp_path)
    with pytest.raises(sk.InputError, match=r"column 'extra'.*precision=50"):
        sk.read(path, **{"id": "store", "target": "y", role: "extra"})


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize(
    ("ids", "expected"),
    [(pa.array([b"a", b"\xff"]), ["a", "ff"]), (pa.array([3600, 7200], pa.duration("s")), ["PT1H", "PT2H"])],
)
def test_forecast_of_binary_or_duration_ids_writes_text(ids, expected, suffix, tmp_path):
    output = tmp_path / f"out{suffix}"
    sk.forecast(create_table(ids), 1, model="naive", id="extra", target="y", output=output)
    assert (pd.read_csv if suffix == ".csv" else pd.read_excel)(output)["extra"].tolist() == expected


def test_read_with_list_ids_names_the_type():
    with pytest.raises(sk.InputError, match=r"column 'extra'.*List"):
        sk.read(pl.DataFrame(create_table(pa.array([[1], [2]]))), id="extra", target="y")


def test_read_with_interval_categories_returns_them():
    frame = create_table(pa.nulls(2)).to_pandas().assign(store=pd.cut(ROWS, 2))
    pd.testing.assert_series_equal(sk.read(frame, id="store", target="y").to_frame()["store"], frame["store"])


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.binary() | st.text().map(str.encode) | st.binary(min_size=16, max_size=16), min_size=1))
@pytest.mark.slow
def test_format_ids_of_binary_agrees_with_python(values):
    def format_value(value):
        text = value.decode(errors="ignore")
        if text.encode() == value and not any(byte < 32 or byte == 127 for byte in value):
            return text
        return str(UUID(bytes=value)) if len(value) == 16 else value.hex()

    assert format_ids(pl.Series(values)).to_list() == [*map(format_value, values)]


@pytest.mark.slow
def test_read_pandas_without_pyarrow_names_the_package():
    code = "import sys; sys.modules['pyarrow'] = None; import pandas, skedast; skedast.read(pandas.Series([1]))"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "InputError: pandas input requires pyarrow" in result.stderr
