import re
import zipfile
from datetime import date, datetime

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

import skedast as sk
from skedast.io.files.writing import write_frame

VALUES = [1 / 3, 1e-12, 123456789.12345678, 2]


@pytest.fixture
def book(tmp_path):
    book = openpyxl.Workbook()
    book.active.title = "Notes"
    book.active.append(["Published", date(2024, 5, 1)])
    for name, scale in (("North", 1), ("South", 2)):
        sheet = book.create_sheet(name)
        for row in ([], [None, "Sales report"], [], [None, "store", "date", "sales"]):
            sheet.append(row)
        for day, value in enumerate(VALUES, start=1):
            sheet.append([None, "007", date(2024, 1, day), scale * value])
        sheet.append([None, "Total", None, 5])
    book.save(tmp_path / "book.xlsx")
    return tmp_path / "book.xlsx"


def test_read_workbook_keeps_full_precision(book):
    np.testing.assert_allclose(sk.read(book).values, VALUES, rtol=1e-15)


def test_read_workbook_keeps_cell_types(book):
    panel = sk.read(book)
    assert (panel.ids["store"].to_list(), panel.calendar.dtype) == (["007"], pl.Date)


def test_read_workbook_reports_skipped_content(book):
    notes = sk.read(book).notes
    assert "Read sheet 'North', and not 'Notes', 'South'" in notes[0]
    assert notes[1] == "Skipped row 2 ('Sales report') above the data."


@pytest.mark.parametrize("sheet", ["south", 3, "3"])
def test_read_sheet_is_selected_by_name_or_number(book, sheet):
    assert sk.read(book, sheet=sheet).values[-1] == 4


def test_read_unknown_sheet_is_error(book):
    with pytest.raises(sk.InputError, match=r"Unknown `sheet` 'Sout'. Did you mean 'South'"):
        sk.read(book, sheet="Sout")


def test_read_sheet_of_csv_is_error(csv):
    with pytest.raises(sk.InputError, match="workbook"):
        sk.read(csv("y\n1\n"), sheet=1)


def test_read_inexact_time_cells_are_rounded(tmp_path):
    hours = pd.date_range("2024-01-01", periods=30, freq="h")
    pd.DataFrame({"t": hours - pd.to_timedelta(hours.hour % 4, "ms"), "y": 1.5}).to_excel(tmp_path / "a.xlsx")
    assert sk.read(tmp_path / "a.xlsx").to_frame()["t"].to_list() == list(hours)


def test_read_sheet_over_cell_limit_is_error(book):
    content = openpyxl.load_workbook(book)
    content["North"]["XFD1000000"] = "x"
    content.save(book)
    with pytest.raises(sk.InputError, match="extends to cell XFD1000000"):
        sk.read(book)


def test_write_workbook_preserves_cell_types(tmp_path):
    names = ["=1+1", "{=A1}", "007", "2024-01-01", "@x", "http://example.com", "TRUE", "<r>a</r>", "é<&"]
    frame = pl.DataFrame({"=name": names, "day": date(2024, 1, 2), "mean": [1.5, None, np.nan] * 3})
    write_frame(frame.with_columns(code=10**17 + 1, ok=True), tmp_path / "out.xlsx")
    rows = list(openpyxl.load_workbook(tmp_path / "out.xlsx").active)
    assert [(row[0].value, row[0].data_type) for row in rows] == [(name, "s") for name in ["=name", *names]]
    assert [cell.value for cell in rows[1][1:]] == [datetime(2024, 1, 2), 1.5, str(10**17 + 1), True]
    assert rows[2][2].value is rows[3][2].value is None


@pytest.mark.parametrize(("start", "zone"), [("2024-10-27", "Europe/Berlin"), ("1850", None), ("2024", None)])
def test_write_workbook_round_trips(tmp_path, start, zone):
    series = pd.Series(np.arange(9) / 7, pd.date_range(start, periods=9, freq="h", tz=zone))
    expected = sk.tidy(series, output=tmp_path / "out.xlsx")
    actual = sk.tidy(tmp_path / "out.xlsx", timezone=zone)
    assert actual["time"].dt.epoch("s").to_list() == [time.timestamp() for time in expected["time"]]
    np.testing.assert_allclose(actual["value"], series, rtol=1e-15)


def test_write_workbook_over_row_limit_is_error(tmp_path):
    with pytest.raises(sk.InputError, match="do not fit on a sheet"):
        write_frame(pl.DataFrame({"y": np.zeros(2**20)}), tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())


@pytest.fixture
def write_sheet(tmp_path):
    def write(rows, formats=(), is_1904=False, xml_edit=(b"", b"")):
        book, path = openpyxl.Workbook(), tmp_path / "sheet.xlsx"
        if is_1904:
            book.epoch = CALENDAR_MAC_1904
        for row in rows:
            book.active.append(row)
        for column, number_format in formats:
            for cell in book.active[column]:
                cell.number_format = number_format
        book.save(path)
        with zipfile.ZipFile(path) as archive:
            parts = {name: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(path, "w") as archive:
            for name, xml in parts.items():
                archive.writestr(name, re.sub(*xml_edit, xml))
        return path

    return write


def make_rows(values):
    return [["date", "y"], *([date(2024, 1, day), value] for day, value in enumerate(values, start=1))]


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        ([1.125, "1,5", 2.375], None, [1.125, 1.5, 2.375]),
        ([1.25, "1.234,5", 7], None, [1.25, 1234.5, 7]),
        ([1.125, "1.125", "2,5"], None, [1.125, 1125, 2.5]),
        ([1.125, 2.5, 3], "comma", [1.125, 2.5, 3]),
        ([987, *[1.125] * 6], None, [987, *[1.125] * 6]),
        (["1,204", "987.5", 1.125], None, [1204, 987.5, 1.125]),
    ],
)
def test_read_numeric_cells_ignore_decimal_mark(write_sheet, cells, decimal, expected):
    assert sk.read(write_sheet(make_rows(cells)), decimal=decimal).values.tolist() == expected


def test_read_numeric_cells_ignore_decimal_mark_in_wide_layout(write_sheet):
    path = write_sheet([["geo", 2019, 2020, 2021], ["a", 1.125, "1,5", 2], ["b", 3, 4.375, 5]])
    assert sk.read(path).values.tolist() == [1.125, 1.5, 2, 3, 4.375, 5]


@pytest.mark.parametrize("reference", [b"", b"A1", b"A1:B2", b"A1:XFD1048576"])
def test_read_wrong_dimension_is_ignored(write_sheet, reference):
    path = write_sheet(make_rows([5, 6, 7]), xml_edit=(b'ref="A1:B4"', b'ref="%s"' % reference))
    assert sk.read(path).values.tolist() == [5, 6, 7]


@pytest.mark.parametrize("error", [b"#SPILL!", b"#CALC!", b"#GETTING_DATA", b"#FIELD!"])
def test_read_newer_error_cell_is_missing(write_sheet, error):
    path = write_sheet(make_rows([5, "#REF!", 7]), xml_edit=(b"<v>#REF!", b"<f>A1#</f><v>" + error))
    np.testing.assert_array_equal(sk.read(path).values, [5, np.nan, 7])


@pytest.mark.parametrize("is_1904", [False, True])
@pytest.mark.parametrize("number_format", ["hh:mm", "[h]:mm"])
def test_read_time_cell_24_00_is_end_of_day(write_sheet, is_1904, number_format):
    rows = [[date(2024, 1, day), hour / 24, 1.5] for day in (1, 2) for hour in range(1, 25)]
    path = write_sheet([["date", "time", "y"], *rows], [("B", number_format)], is_1904)
    assert sk.tidy(path)["time"].to_list() == list(pd.date_range("2024-01-01 01:00", periods=48, freq="h"))


@pytest.mark.parametrize("number_format", ["yyyy-mm-dd", "General"])
def test_read_1904_serial_days_count_from_1904(write_sheet, number_format):
    serial = (date(2024, 1, 1) - date(1904, 1, 1)).days
    path = write_sheet([["date", "y"], *([serial + day, 1.5] for day in range(3))], [("A", number_format)], True)
    assert sk.tidy(path)["time"][0] == date(2024, 1, 1)


@pytest.mark.parametrize("first_rows", [[[1.5, 2.5]] * 40, [["x", "z"], *[[1.5, 2.5]] * 4], []])
def test_read_prefers_sheet_with_header_and_dates(tmp_path, first_rows):
    book = openpyxl.Workbook()
    for sheet, rows in ((book.active, first_rows), (book.create_sheet("Data"), make_rows([5, 6, 7, 8]))):
        for row in rows:
            sheet.append(row)
    chart = openpyxl.chart.LineChart()
    book.create_chartsheet("Chart", 0).add_chart(chart)
    book.save(tmp_path / "book.xlsx")
    assert sk.read(tmp_path / "book.xlsx").values.tolist() == [5, 6, 7, 8]


def test_read_accumulated_time_error_is_rounded(write_sheet):
    hours = pd.date_range("2024-01-01", periods=30, freq="h")
    rows = [[hour + pd.Timedelta(milliseconds=3 * index), 1.5] for index, hour in enumerate(hours)]
    assert sk.tidy(write_sheet([["time", "y"], *rows]))["time"].to_list() == list(hours)


@pytest.mark.parametrize("is_swapped", [False, True])
def test_read_date_cells_mixed_with_text_dates(write_sheet, is_swapped):
    days = pd.date_range("2024-01-01", periods=50).date
    cells = [
        f"{day:%d/%m/%Y}" if day.day > 12 else date(2024, day.day, day.month) if is_swapped else day for day in days
    ]
    actual = sk.tidy(write_sheet([["date", "y"], *([cell, index] for index, cell in enumerate(cells))]))
    assert actual.select("time", "value").rows() == list(zip(days, range(50), strict=True))
