import io
from datetime import date, timedelta

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import skedast as sk
from skedast.io.files.formula_escaping import unescape_formulas
from skedast.io.files.writing import write_csv

TEXT = st.text("'=+-@\t\r\n \",;1.ea") | st.text()
IDS = ["'", "''=a", "'-5", "'=1+1", "'a", "+a", "-5", "=1+1", "@a"]


def format_csv(frame):
    file = io.BytesIO()
    write_csv([frame], file)
    return file.getvalue()


def make_rows(days):
    rows = [
        (name, date(2024, 1, 1) + timedelta(day), day + 0.5, "=on" if day % 2 else "-off")
        for name in IDS
        for day in days
    ]
    return pl.DataFrame(rows, schema=["=id", "date", "y", "@promo"], orient="row")


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
@pytest.mark.parametrize("text", ["=1+1", "+A1", "-1+1", "@SUM(A1)", "\t=1", " =1", "'=1"])
def test_write_csv_formula_is_escaped(text, dtype):
    assert format_csv(pl.Series(text, [text], dtype).to_frame()).decode() == f"'{text}\n'{text}\n"


@pytest.mark.parametrize("value", [-1.5, -3, "-1.5", "-2e-3", "a=b", "'a"])
def test_write_csv_number_or_plain_text_is_unchanged(value):
    assert format_csv(pl.DataFrame({"y": [value]})).decode() == f"y\n{value}\n"


@settings(derandomize=True, deadline=None)
@given(TEXT, st.lists(TEXT, min_size=1))
def test_unescape_any_written_text_is_identity(name, cells):
    content = format_csv(pl.DataFrame([pl.Series("\0", range(len(cells))), pl.Series(name + "x", cells)]))
    actual = unescape_formulas(pl.read_csv(content, has_header=False, infer_schema=False))
    assert actual.to_series(1).to_list() == [name + "x", *cells]


@pytest.mark.parametrize("engine", [None, "blocks"])
def test_forecast_output_ids_are_restored(tmp_path, engine):
    path = tmp_path / "out.csv"
    sk.forecast(make_rows(range(6)), 3, model="naive", output=path, engine=engine)
    assert "\n'=1+1," in path.read_text()
    assert sk.read(path, id="=id", target="median").ids["=id"].to_list() == IDS


def test_update_escaped_rows_extend_existing_series(csv):
    fit = sk.Naive().fit(sk.read(make_rows(range(6)), id="=id"))
    panel = fit.update(csv(format_csv(make_rows([6])))).panel
    assert panel.lengths.tolist() == [7] * len(IDS)


def test_future_escaped_categories_match_history(csv):
    history, future = make_rows(range(6)), make_rows([6, 7]).drop("y")
    actual = sk.tidy(history, id="=id", future=csv(format_csv(future)))
    assert actual.equals(sk.tidy(history, id="=id", future=future))


@pytest.mark.parametrize(
    ("name", "text", "prefix"),
    [("remedy", "--variance ewma", ""), ("remedy", "--variance ewma+A1", "'"), ("store", "--variance ewma", "'")],
)
def test_write_csv_only_recommended_options_are_unescaped(name, text, prefix):
    assert format_csv(pl.DataFrame({name: [text]})).decode() == f"{name}\n{prefix}{text}\n"
