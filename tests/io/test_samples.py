"""Small files in the layouts of real exports, with their expected results."""

from pathlib import Path

import pytest

import skedast as sk
from skedast.data.calendar import format_timestamps

SAMPLES = Path(__file__).parent / "samples"
ORDER_OPTIONS = {"time": "Created at", "target": "Total", "resample": "day"}
ORDER_DAYS = (14, "2024-05-01", "2024-05-14")
MONTHS_1880, MONTHS_2021 = (24, "1880-01-01", "1881-12-01"), (24, "2021-01-01", "2022-12-01")
# The file, the options, the series (None for all), and its row count, first time, last time and sum.
CASES = [
    ("aligned_columns.txt", {}, "column_4", (*MONTHS_2021, 9652.69)),
    ("aligned_columns.txt", {"separator": "space"}, "column_4", (*MONTHS_2021, 9652.69)),
    ("chart_sheet_before_data.xlsx", {}, "Price", (*MONTHS_2021, 1498.31)),
    ("dash_is_zero.csv", {}, None, (*MONTHS_2021, 3.0)),
    ("date_hour_digits.csv", {}, None, (48, "2024-04-06T00:00:00", "2024-04-07T23:00:00", 2336)),
    ("dot_thousands_beside_decimal_comma.csv", {}, "Fecho", (15, "2024-03-11", "2024-03-29", 1837547)),
    (
        "empty_row_in_skipped_hour.csv",
        {"timezone": "Europe/Berlin"},
        None,
        (71, "2023-03-25T00:00:00+01:00", "2023-03-27T23:00:00+02:00", 459469),
    ),
    (
        "epoch_hourly_timezone.csv",
        {"timezone": "Europe/Madrid"},
        None,
        (48, "2024-01-01T01:00:00+01:00", "2024-01-03T00:00:00+01:00", 242.9),
    ),
    ("fiscal_445.csv", {}, None, (24, "2021-01-30", "2022-12-31", 24409)),
    ("meter_number_as_series.csv", {}, None, (24, "2024-05-06T00:00:00+00:00", "2024-05-06T23:00:00+00:00", 12.817)),
    ("order_lines.csv", ORDER_OPTIONS, "Total", (*ORDER_DAYS, 1523.6)),
    ("order_lines.csv", ORDER_OPTIONS | {"duplicates": "sum"}, None, (*ORDER_DAYS, 1523.6)),
    ("time_in_corner.csv", {}, None, (8, "2019-01-01", "2022-01-01", 57)),
    ("week_53_not_iso.csv", {}, None, (28, "2014-09-28", "2015-04-05", 14603)),
    ("year_dot_month_1880.xlsx", {}, None, (*MONTHS_1880, 1498.31)),
    ("year_dot_month_1880.xlsx", {"time_format": "%Y.%m"}, None, (*MONTHS_1880, 1498.31)),
]


@pytest.mark.parametrize(("name", "options", "series", "expected"), CASES, ids=[case[0] for case in CASES])
def test_tidy_sample_matches_expected_summary(name, options, series, expected):
    frame = sk.tidy(SAMPLES / name, **options)
    frame = frame if series is None else frame.filter(series=series)
    times = format_timestamps(frame["time"].sort())
    assert (len(frame), times[0], times[-1], round(frame["value"].sum(), 6)) == expected


def test_tidy_stacked_tables_raises():
    with pytest.raises(sk.InputError, match="several tables"):
        sk.tidy(SAMPLES / "stacked_tables.csv")
