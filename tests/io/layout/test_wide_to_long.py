import numpy as np
import pandas as pd
import polars as pl
import pytest

import skedast as sk

MONTHS = pd.date_range("2020", periods=24, freq="MS")
HOURS = pd.date_range("2024-01-13", periods=48, freq="h")
WEEKS = pd.date_range("2020-11-02", periods=20, freq="W-MON")


@pytest.fixture(params=["frame", "csv", "xlsx"])
def read(request, tmp_path):
    def read(frame, **options):
        path = tmp_path / f"table.{request.param}"
        if request.param != "frame":
            (frame.to_csv if request.param == "csv" else frame.to_excel)(path, index=False)
        return sk.read(frame if request.param == "frame" else path, **options)

    return read


def get_times(panel):
    return panel.calendar.times(panel.starts[0] + np.arange(panel.lengths[0])).cast(pl.Datetime).to_list()


@pytest.mark.parametrize(
    ("periods", "calendar"),
    [
        ("2020,2021,2022", "yearly"),
        ("2020 [YR2020],2021 [YR2021],2022 [YR2022]", "yearly"),
        ("Jan-20,Feb-20,Mar-20", "monthly"),
        ("2020Q1,2020Q2,2020Q3", "quarterly"),
        ("1/22/20,1/23/20,1/24/20", "daily"),
        ("d_1,d_2,d_3", "integer times"),
    ],
)
@pytest.mark.parametrize("ids", ["ab", [7, 12]])
def test_read_period_columns_are_unpivoted(read, periods, calendar, ids):
    frame = pd.DataFrame([[5, 3, 8], [2, 0.5, 4]], columns=periods.split(",")).assign(Total=[16, 6.5])
    frame.insert(0, "sku", list(ids))
    panel = read(frame)
    assert (panel.values.tolist(), str(panel.calendar)) == ([5, 3, 8, 2, 0.5, 4], calendar)
    assert panel.ids["sku"].to_list() == list(ids)


@pytest.mark.parametrize(
    ("times", "row_format", "column_format"), [(MONTHS, "%Y", "%b"), (MONTHS, "%B", "%Y"), (HOURS, "%d.%m.%Y", "%H:%M")]
)
def test_read_grid_of_time_parts_is_one_series(read, times, row_format, column_format):
    cells = pd.DataFrame(
        {"row": times.strftime(row_format), "column": times.strftime(column_format), "y": range(len(times))}
    )
    grid = cells.pivot_table("y", "row", "column", sort=False)
    panel = read(grid.reset_index())
    assert (get_times(panel), panel.values.tolist()) == (list(times), cells["y"].tolist())


@pytest.mark.parametrize("text", ["sku,Jan,Feb,Mar\na,5,3,8\nb,1,2,2\n", "t1,t2,t3\n5,3,8\n1,2,2\n"])
def test_read_ambiguous_period_columns_is_error(csv, text):
    with pytest.raises(sk.InputError, match=r"the times run across the columns.*`target`"):
        sk.read(csv(text))


@pytest.mark.parametrize(
    ("times", "parts"),
    [
        (MONTHS, {"Year": MONTHS.year, "Month": MONTHS.month}),
        (MONTHS, {"Monat": MONTHS.strftime("%B"), "Jahr": MONTHS.year.where(MONTHS.month == 1)}),
        (MONTHS, {"Year": MONTHS.year, "Period": MONTHS.strftime("M%m")}),
        (MONTHS[::3], {"year": MONTHS.year[::3], "quarter": [f"Q{quarter}" for quarter in MONTHS.quarter[::3]]}),
        (WEEKS, {"year": WEEKS.strftime("%G"), "week no": WEEKS.strftime("%V")}),
        (HOURS, {"year": HOURS.year, "month": HOURS.month, "day": HOURS.day, "hour": HOURS.hour}),
        (HOURS, {"Date": HOURS.strftime("%d/%m/%Y"), "Time": HOURS.time}),
        (HOURS, {"Date": HOURS.normalize(), "Hour Ending": HOURS.hour + 1}),
    ],
)
def test_read_time_parts_are_joined(read, times, parts):
    series = pd.DataFrame(parts).assign(sales=np.arange(len(times)) + 0.5)
    panel = read(pd.concat([series.assign(region="north"), series.assign(region="south")], ignore_index=True))
    assert (get_times(panel), panel.values.tolist()) == (list(times), series["sales"].tolist() * 2)


def test_read_index_labels_are_series_ids(csv):
    frame = pd.DataFrame([[5, 3, 8], [2, 0.5, 4]], ["a", "b"], MONTHS[:3])
    for data in (frame, csv(frame.to_csv())):
        assert sk.read(data).ids["series"].to_list() == ["a", "b"]


def test_read_future_time_parts_are_joined(read):
    frame = pd.DataFrame({"year": MONTHS.year, "month": MONTHS.month, "price": np.arange(24.0), "y": 1.5})
    panel = read(frame[:20], future=frame[20:].drop(columns="y"), time="year,month")
    assert panel.future.values.tolist() == [[20, 21, 22, 23]]


def test_read_hour_as_id_is_not_joined(read):
    frame = pd.DataFrame({"date": HOURS.normalize(), "hour": HOURS.hour, "y": 1.5})
    assert len(read(frame, id="hour")) == 24


def test_read_explicit_date_with_duplicates_rule_is_not_joined(read):
    frame = pd.DataFrame({"date": HOURS.normalize(), "hour": HOURS.hour, "y": 1.5})
    assert read(frame, time="date", id=[], duplicates="sum").values.tolist() == [36, 36]


def test_read_invalid_time_part_is_error(read):
    with pytest.raises(sk.InputError, match=r"column 'month', (line|row) [34]: '?13'? is not a valid month"):
        read(pd.DataFrame({"year": 2020, "month": [11, 12, 13], "y": 1.5}))


@pytest.fixture(params=[("Datum von", "Datum bis"), ("a", "b")])
def intervals(request):
    """Return 60 hourly intervals in local clock time, across a backward clock change."""
    text = pd.date_range("2024-10-26", periods=61, freq="h", tz="Europe/Berlin").strftime("%d.%m.%Y %H:%M")
    return pd.DataFrame({request.param[0]: text[:-1], request.param[1]: text[1:], "y": np.arange(60.0)})


def test_read_repeated_hour_without_timezone_is_error(read, intervals):
    with pytest.raises(sk.InputError, match=r"2024-10-27T02:00.*timezone"):
        read(intervals)


def test_read_intervals_use_start_time(read, intervals):
    panel = read(intervals, timezone="Europe/Berlin")
    assert (panel.values.tolist(), panel.layout.time) == ([*range(60)], intervals.columns[0])


@pytest.mark.parametrize("row_header", ["TIME", "Year", "Period", "date"])
@pytest.mark.parametrize("periods", ["2019,2020,2021", "2019-01,2019-02,2019-03", "2019-Q1,2019-Q2,2019-Q3"])
def test_read_time_name_above_labels_is_ignored(csv, row_header, periods):
    panel = sk.read(csv(f"{row_header},{periods}\nNorth,5,6,7\nEast,9,8,4\n"))
    assert (panel.ids["series"].to_list(), panel.values.tolist()) == (["East", "North"], [9, 8, 4, 5, 6, 7])


def test_read_eurostat_sheet_takes_id_name_from_second_header_row(csv):
    text = (
        "Dataset:,GDP\n\nTIME,2019,,2020,,2021,\nGEO (Labels),,,,,,\nBelgium,5.5,,6,b,7,p\nSpain,9,,8,,4,p\n"
        "\nSpecial value\n:,not available\n"
    )
    panel = sk.read(csv(text))
    assert (panel.ids["GEO (Labels)"].to_list(), panel.values.tolist()) == (["Belgium", "Spain"], [5.5, 6, 7, 9, 8, 4])
