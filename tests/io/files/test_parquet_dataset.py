"""Reading a directory of Parquet files as one table."""

from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import skedast as sk

from support import make_shop_sales

SALES = make_shop_sales(4)[0].select("shop", "day", "sold")


def write_files(directory, files):
    for name, content in files.items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        content.write_parquet(path) if isinstance(content, pl.DataFrame) else path.write_bytes(content)
    return directory


def test_read_directory_skips_metadata_files(tmp_path):
    files = {
        "part-0.snappy.parquet": SALES[::2],
        "deeper/000001_0": SALES[1::2].select(pl.col("sold").cast(pl.Int32), "day", "shop"),
        "empty.parquet": pl.DataFrame({"shop": []}),
        "_SUCCESS": b"",
        ".part-0.snappy.parquet.crc": b"crc",
        "_temporary/0/part-9.parquet": b"PAR1 truncated",
        "notes.txt": b"exported nightly",
    }
    panel = sk.read(write_files(tmp_path, files))
    assert_frame_equal(panel.to_frame(), sk.read(SALES).to_frame())
    assert panel.notes == ("Skipped 1 file in another format than Parquet: 'notes.txt'.",)


@pytest.mark.parametrize(
    ("partition_values", "expected"),
    [(["7", "12"], [7, 12]), (["007", "7"], ["007", "7"]), (["a%2Fb", "c%20d"], ["a/b", "c d"])],
)
def test_read_hive_partitions_become_lossless_columns(partition_values, expected, tmp_path):
    files = {
        f"store={store}/day=2024-01-{day:02}/0.parquet": pl.DataFrame({"sold": [day + 0.5]})
        for store in partition_values
        for day in range(1, 6)
    }
    frame = sk.read(write_files(tmp_path, files)).to_frame()
    assert frame["store"].unique(maintain_order=True).to_list() == expected
    assert frame.row(4) == (expected[0], date(2024, 1, 5), 5.5)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"b.parquet": SALES.drop("sold")}, "b.parquet and the files before it differ in 'sold'"),
        ({"b.parquet": SALES.cast({"day": pl.Int32})}, "differ in 'day'"),
        ({"b.parquet": b"PAR1 truncated"}, "b.parquet.*complete Parquet"),
        ({"b.parquet": SALES[5].with_columns(sold=-1.0)}, "row 6 of a.parquet and row 1 of b.parquet"),
        ({"year=2024/b.parquet": SALES}, "not partitioned by the same columns"),
        ({"_delta_log/0.json": b"{}"}, "Delta format"),
    ],
)
def test_read_directory_incompatible_file_is_error(files, message, tmp_path):
    with pytest.raises(sk.InputError, match=message):
        sk.read(write_files(tmp_path, {"a.parquet": SALES} | files))


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param(["forecast", "--horizon", 3], marks=pytest.mark.slow),
        ["backtest", "--horizon", 3, "--model", "naive"],
        pytest.param(["diagnose"], marks=pytest.mark.slow),
        ["tidy"],
    ],
)
def test_commands_accept_parquet_directory(arguments, skedast, tmp_path):
    SALES.write_parquet(tmp_path / "sales", partition_by="shop")
    status, stdout, stderr = skedast(*arguments, tmp_path / "sales")
    assert status == 0
    assert "4 series" in stderr
    assert stdout.count("\n") > 1


def test_forecast_output_inside_input_directory_is_error(tmp_path):
    with pytest.raises(sk.InputError, match="would be read as input"):
        sk.forecast(write_files(tmp_path, {"a.parquet": SALES}), 3, output=tmp_path / "forecast.parquet")


def test_read_directory_different_enums_are_merged(tmp_path):
    text = SALES.cast({"shop": pl.String})
    files = {
        f"{number}.parquet": rows.cast({"shop": pl.Enum(rows["shop"].unique())})
        for number, rows in enumerate(text.partition_by("shop"))
    }
    assert_frame_equal(sk.read(write_files(tmp_path, files)).to_frame(), sk.read(text).to_frame())
