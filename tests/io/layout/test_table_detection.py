import numpy as np
import pytest

import skedast as sk

ROWS = "2024-01-01,1.5,10\n2024-01-02,2.5,20\n2024-01-03,4,30\n"
VALUES = [1.5, 2.5, 4, 10, 20, 30]


@pytest.mark.parametrize(
    ("preamble", "names"),
    [
        ("Sales report, by region, in full, 2024\n\ndate,a,b\n", "date a b"),
        ("# ----\n# 20240101-20240103\n\nDay,a,b\n", "Day a b"),
        ("January 2024,,\nExported,2024-03-01,\nRows,3,\nTarih,a,b\n", "Tarih a b"),
        ("Details,Values,\ndate,a,b\n", "date a b"),
        ("date,a,b\n,°C,m/s\n", "date a b"),
        ("Tarih,a,b\ngün,[kg],EUR\n", "Tarih a b"),
        ("date,a,b\n,8,60\n", "date a b"),
        ("Price,Close,High\nTicker,X,X\nDate,,\n", "Date Close High"),
        ("Price,Close,Close\nTicker,X,Y\nDate,,\n", "Date Close X Close Y"),
        ("Date,Sales,\n,a,b\n", "Date a b"),
        (",Cars,Cars\nType,Raw,Trend\nStart,2024-01-01,2024-01-01\nCount,3,3\nID,A1,A2\n", "time Cars Raw Cars Trend"),
        ("# date,a,b\n", "date a b"),
        ("", "column_1 column_2 column_3"),
    ],
)
def test_read_header_is_detected_in_preamble(csv, preamble, names):
    panel = sk.read(csv(preamble + ROWS))
    assert panel.values.tolist() == VALUES
    assert " ".join([panel.layout.time, *panel.layout.target]) == names


def test_read_code_in_second_header_row_is_column_alias(csv):
    assert sk.read(csv(",Cars,Vans\nID,A1,A2\nUnit,t,t\n" + ROWS), target="a2").values.tolist() == VALUES[3:]


@pytest.mark.parametrize(
    "footer", ["Total,8,60\n", "\n,8,60\n", "Summe,8,60\n\n1) provisional, see a, b, c\n", "Saved 2024-03-01\n"]
)
def test_read_footer_is_skipped_with_note(csv, footer):
    panel = sk.read(csv("Title\ndate,a,b\n" + ROWS + footer))
    assert panel.values.tolist() == VALUES
    assert panel.notes[0] == "Skipped line 1 ('Title') above the data."
    assert panel.notes[1].startswith(f"Skipped line {6 + footer.startswith(chr(10))}")


@pytest.mark.parametrize("times", [(2020, 2021, 2022), (20240101, 20240102, 20240103), (45292, 45293, 45294)])
@pytest.mark.parametrize("total", ["Total", ""])
def test_read_numeric_times_allow_preamble_and_footer(csv, times, total):
    rows = "".join(f"{time},{value}\n" for time, value in zip(times, VALUES, strict=False))
    panel = sk.read(csv(f"Source,Shop\nRows,3\n\nDate,Sales\n{rows}{total},8\nA note\n"))
    assert (panel.values.tolist(), panel.layout.target) == (VALUES[:3], ("Sales",))


def test_read_summary_rows_are_skipped(csv):
    text = "".join(f"store,date,y\n{name},2024-01-01,1.5\n{name},2024-01-02,2\n{name} Total,,3.5\n" for name in "ab")
    panel = sk.read(csv(text))
    assert panel.values.tolist() == [1.5, 2, 1.5, 2]
    assert "Skipped line 4 ('a Total, 3.5') and 2 more among the data." in panel.notes


def test_read_annual_rows_among_quarters_are_skipped(csv):
    quarters = "".join(f"{2020 + index // 4} Q{index % 4 + 1},{index}\n" for index in range(8))
    panel = sk.read(csv("Title,GDP\nCode,X\nNotes,\n2020,6\n2021,22\n" + quarters))
    assert (panel.values.tolist(), str(panel.calendar)) == ([*range(8)], "quarterly")
    assert "periods longer than a quarter" in panel.notes[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\ndate,a,b\n2023-12-3l,1,2\n" + ROWS, "line 4: '2023-12-3l' is not a date"),
        ("date,a,b\n" + ROWS + "2024-01-0x,1,2\n", "line 5: '2024-01-0x' is not a date"),
        ("date,a,b\n2023-12-31,ca. 5,many\n" + ROWS, "line 2: 'ca. 5' is not a number"),
        ("x\n5\noops\n3\n9\n1\n2\n", "line 3: 'oops' is not a number"),
        ("a,b\n5,1\n7,oops\n3,3\n9,3\n1,4\n", "line 3: 'oops' is not a number"),
    ],
)
def test_read_mistyped_first_or_last_row_is_error(csv, text, message):
    with pytest.raises(sk.InputError, match=message):
        sk.read(csv(text))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("5\n4.5\n3\n", [5, 4.5, 3]),
        ("y\n5\n\n3\n", [5, np.nan, 3]),
        ("2020,5\n2021,4\n2022,7\n", [5, 4, 7]),
        (",0\n0,5\n1,4\n2,7\n", [5, 4, 7]),
        ("t,a,b\n1,2010,2011\n2,5,6\n3,1,2\n", [2010, 5, 1, 2011, 6, 2]),
    ],
)
def test_read_numeric_first_row_is_kept(csv, text, values):
    np.testing.assert_array_equal(sk.read(csv(text)).values, values)


@pytest.mark.parametrize(
    "second_header",
    ["\ndate,c,d\n", "date,c,d\n", "\n# Views\nday,c,d\n", "\nregion,c\n", "\ndate,c,d,e\n2024-01-04,1,2,3\n"],
)
def test_read_stacked_tables_is_error(csv, second_header):
    with pytest.raises(sk.InputError, match="several tables"):
        sk.read(csv("date,a,b\n" + ROWS + second_header + ROWS.replace("-01-", "-02-")))


def test_read_stacked_tables_without_times_is_error(csv):
    with pytest.raises(sk.InputError, match=r"line 7.*several tables"):
        sk.read(csv("a,b\n5,1\n3,8\n9,2\n\n# Part 2\na,c\n4,6\n1,1\n7,3\n"))


def test_read_stacked_wide_tables_is_error(csv):
    with pytest.raises(sk.InputError, match=r"line 5.*several tables"):
        sk.read(csv("geo,2019,2020,2021\na,1,2,3\nb,4,5,6\n\ngeo,2019,2020,2021\nc,7,8,9\n"))


def test_read_unnamed_year_month_day_are_joined(csv):
    panel = sk.read(csv("2024,1,30,5.5\n2024,1,31,7\n2024,2,1,6\n2024,2,2,9\n"))
    assert (str(panel.calendar), panel.values.tolist()) == ("daily", [5.5, 7, 6, 9])


def test_read_repeated_header_below_new_title_is_error(csv):
    with pytest.raises(sk.InputError, match=r"line 8.*several tables"):
        sk.read(csv(f"Store A\ndate,a,b\n{ROWS}\nStore B\ndate,a,b\n2024-01-04,5,40\n"))


@pytest.mark.parametrize("title", ["Sales", "Page 2 of 2"])
def test_read_repeated_page_header_is_skipped(csv, title):
    text = f"Sales\nid,date,y\na,2024-01-01,1\na,2024-01-02,2\n{title}\nid,date,y\na,2024-01-03,3\n"
    assert sk.read(csv(text)).values.tolist() == [1, 2, 3]
