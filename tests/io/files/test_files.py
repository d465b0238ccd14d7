import gzip
import io
import os

import pandas as pd
import polars as pl
import pytest

import skedast as sk
from skedast.io.files.writing import open_atomic, validate_output_paths, write_frame

PLAIN = "date,sales\n2024-01-01,1.5\n2024-01-02,2.5\n2024-01-03,4\n"


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("id_column", ["store", "series"], ids=["long", "wide"])
def test_forecast_input_file_writes_output_file(sales, tmp_path, suffix, id_column):
    source, output = tmp_path / f"sales [1].{suffix}", tmp_path / f"forecast.{suffix}"
    frame = sales if id_column == "store" else sales.pivot(index="date", columns="store", values="sales")
    getattr(frame, f"to_{suffix}")(source)
    sk.forecast(source, 1, model="naive", output=output)
    actual = getattr(pd, f"read_{suffix}")(output)
    assert actual[id_column].tolist() == ["a", "b"]
    assert actual["date"].astype(str).tolist() == ["2024-01-13"] * 2
    assert actual["median"].tolist() == pytest.approx([11.5, 23.5])


@pytest.mark.parametrize("frequency", ["D", "W", "M", "Q-MAR", "Y"])
def test_read_parquet_pandas_periods_is_error(tmp_path, frequency):
    periods = pd.period_range("2020-01-01", periods=9, freq=frequency)
    pd.DataFrame({"date": periods, "y": 1.5}).to_parquet(tmp_path / "periods.parquet")
    with pytest.raises(sk.InputError, match=r"column 'date'.*to_timestamp"):
        sk.read(tmp_path / "periods.parquet")


@pytest.mark.parametrize(
    "text",
    [
        *(PLAIN.replace(",", separator) for separator in (";", "\t", "|", " , ")),
        *(PLAIN.replace("\n", end) for end in ("\r\n", "\r", ",\n", "\n\n")),
        "\N{BYTE ORDER MARK}" + PLAIN,
        PLAIN + ",\n,\n",
        PLAIN.rstrip(),
        PLAIN.replace("1.5\n", "1.5\r").replace("2.5\n", "2.5\r\n"),
        "sep=;\n" + PLAIN.replace(",", ";"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        gzip.compress(PLAIN.encode(), mtime=0),
        "".join(f'{{"date": "2024-01-0{day}", "sales": {y}}}\n' for day, y in ((1, 1.5), (2, 2.5), (3, 4))),
        PLAIN.replace(",", ";").replace(".", ",").replace("sales", "sales, net"),
    ],
)
def test_read_csv_dialects_give_same_panel(csv, text):
    panel = sk.read(csv(text))
    assert (panel.values.tolist(), panel.layout.time, str(panel.calendar)) == ([1.5, 2.5, 4], "date", "daily")


@pytest.mark.parametrize("name", ["São Paulo", "€", "a\N{MINUS SIGN}b", "Größe"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_read_common_encodings_are_inferred(csv, name, encoding):
    content = PLAIN.replace("sales", name).encode(encoding, "replace")
    assert sk.read(csv(content)).layout.target == (name.encode(encoding, "replace").decode(encoding),)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_read_first_non_ascii_byte_after_11_mb_is_decoded(csv, encoding):
    rows = "".join(f"a,{step},1.5,{'x' * 1000}\n" for step in range(11_000))
    path = csv(f"store,t,y,remark\n{rows}Köln,1,2.5,x\n".encode(encoding))
    assert sk.read(path).ids["store"].to_list() == ["Köln", "a"]


def test_read_explicit_encoding_is_used(csv):
    path = csv(PLAIN.replace("sales", "Цена").replace(",", " ").encode("cp1251"))
    assert sk.read(path, encoding="cp1251", separator="space").layout.target == ("Цена",)


def test_read_inferred_encoding_is_reported(csv):
    path = csv(PLAIN.replace("sales", "Цена").replace(",", " ").encode("cp1251"))
    assert "`encoding`" in sk.read(path, separator=" ").notes[0]


def test_read_unknown_encoding_is_error(csv):
    with pytest.raises(sk.InputError, match="`encoding` 'klingon'"):
        sk.read(csv(PLAIN), encoding="klingon")


@pytest.mark.parametrize("kind", ["csv", "parquet", "excel"])
def test_read_standard_input_format_is_detected_from_content(monkeypatch, sales, kind):
    content = io.BytesIO()
    getattr(sales, f"to_{kind}")(content, index=False)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content.getvalue())))
    assert sk.read("-").values.tolist() == sales["sales"].tolist()


@pytest.mark.parametrize(("middle", "footer"), [("300.5", ""), ("NA", ""), ("$300.5", ""), ("300.5", "Total,9.5\n")])
def test_read_file_larger_than_sample_gives_same_values(csv, monkeypatch, middle, footer):
    days = pd.date_range("2020", periods=2000).strftime("%F")
    rows = (f"{day},{middle if index == 1000 else index + 0.25}\n" for index, day in enumerate(days))
    path = csv("date,sales\n" + "".join(rows) + footer)
    expected = sk.tidy(path)
    monkeypatch.setattr("skedast.io.files.delimited.SAMPLE_BYTES", 12_000)
    assert sk.tidy(path).equals(expected)
    assert (len(expected), expected["value"][-1]) == (2000, 1999.25)


def test_read_unicode_equivalent_ids_are_one_series(csv):
    names = ["Caf\xe9 Sud", "Cafe\u0301 Sud", "Caf\xe9\xa0Sud", " Caf\xe9 Sud "]
    rows = "".join(f"{name},2024-01-0{day + 1},1.5\n" for day, name in enumerate(names))
    assert sk.read(csv("store,date,y\n" + rows), id="store").ids["store"].to_list() == names[:1]


@pytest.mark.parametrize(
    ("limit", "content"),
    [
        ("files.input_streams.MAX_IN_MEMORY_BYTES", gzip.compress(PLAIN.encode(), mtime=0)),
        ("files.input_streams.MAX_FILE_BYTES", PLAIN),
        ("table.MAX_COLUMN_COUNT", PLAIN),
    ],
)
def test_read_file_over_limit_is_error(csv, monkeypatch, limit, content):
    monkeypatch.setattr(f"skedast.io.{limit}", 1)
    with pytest.raises(sk.InputError, match="limit"):
        sk.read(csv(content))


@pytest.mark.parametrize("ids", [["007", "7"], ["NA", "null"], ["1.0", "1.00"], [7, 12]])
def test_read_csv_ids_are_preserved(csv, sales, ids):
    path = csv(sales.assign(store=[ids[0]] * 12 + [ids[1]] * 12).to_csv(index=False))
    assert sk.read(path).ids["store"].to_list() == ids


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "date,sales\n", "no rows"),
        ("a.csv", PLAIN + ",8\n,9\n", "line 5: the time is empty"),
        ("a.csv", "sales\n1,5\n2,25\n", "line 2: there are 2 fields.*`separator`"),
        ("a.csv", PLAIN + "2024-01-04,1,200\n", "line 5: there are 3 fields"),
        ("a.csv", "date,x,x\n2024-01-01,1,2\n", "several columns are named 'x'"),
        ("a.csv", PLAIN.replace("sales", "\x81").encode("latin-1"), "`encoding`"),
        ("a.csv", gzip.compress(PLAIN.encode(), mtime=0)[:30], "compress it again"),
        ("a.xls", "<html><table></table></html>", "is HTML"),
        ("a.jsonl", '{"a": 1}\n{"a":', "must be JSON Lines"),
        ("a.xlsx", b"PK", "complete workbook"),
        ("a.parquet", PLAIN, "must be .*Parquet"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_read_invalid_file_error_names_cause(csv, name, content, message):
    with pytest.raises(sk.InputError, match=f"{name}.*{message}"):
        sk.read(csv(content, name))


@pytest.mark.parametrize(("name", "message"), [("absent.csv", "does not exist"), ("", "not a regular file")])
def test_read_invalid_path_is_error(tmp_path, name, message):
    with pytest.raises(sk.InputError, match=message):
        sk.read(tmp_path / name)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["out.txt"], "must end in .csv, .parquet or .xlsx"),
        (["absent/out.csv"], "does not exist"),
        (["sales.csv"], "also reads or writes"),
        (["link.csv"], "also reads or writes"),
        (["out.csv", "out.csv"], "also reads or writes"),
    ],
)
def test_validate_output_paths_invalid_path_is_error(csv, tmp_path, names, message):
    source = csv(PLAIN)
    (tmp_path / "link.csv").hardlink_to(source)
    with pytest.raises(sk.InputError, match=message):
        validate_output_paths([tmp_path / name for name in names], [source])


@pytest.mark.parametrize(
    ("failure", "expected"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError("disk full"), sk.InputError)]
)
def test_open_atomic_failed_write_leaves_only_old_file(csv, tmp_path, failure, expected):
    path = csv("old")
    with pytest.raises(expected), open_atomic(path) as file:
        file.write(b"half")
        raise failure
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot sync a directory")
def test_open_atomic_syncs_directory_after_rename(tmp_path, monkeypatch):
    path, syncs = tmp_path / "out.csv", []
    monkeypatch.setattr(os, "fsync", lambda descriptor: syncs.append((os.fstat(descriptor).st_ino, path.exists())))
    with open_atomic(path):
        pass
    assert syncs == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def test_write_frame_existing_file_keeps_permissions(csv):
    path = csv("old")
    path.chmod(0o600)
    expected = path.stat().st_mode
    write_frame(pl.DataFrame({"y": [1]}), path)
    assert path.stat().st_mode == expected


def test_write_frame_zoned_times_are_iso_8601(csv):
    path = csv("old")
    write_frame(pl.DataFrame({"t": pl.Series(pd.date_range("2024", periods=1, tz="Asia/Tokyo"))}), path)
    assert path.read_text() == "t\n2024-01-01T00:00:00+09:00\n"
