"""Sentinels, abbreviated numbers, total series, fiscal and half years, and naive times in UTC."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import skedast as sk

from support import make_noise, replace_values

TEMPERATURES = np.round(12 + 8 * make_noise(40), 1)
SALES = np.round(np.exp(9 + make_noise(40)))
SENTINEL_CASES = [(TEMPERATURES, sentinel) for sentinel in (-9999, -999.9, -99.9, 9999.9, 999)]
SENTINEL_CASES += [(SALES, -9999), (SALES, -999)]


def format_csv(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"


@pytest.mark.parametrize(("values", "sentinel"), SENTINEL_CASES)
def test_outlying_sentinel_is_missing_with_note(csv, values, sentinel):
    with_sentinels = replace_values(values, [3, 17], sentinel)
    for data in (csv(format_csv("t,y", enumerate(with_sentinels))), with_sentinels, with_sentinels.astype(np.float32)):
        panel = sk.read(data)
        assert_allclose(panel.values, replace_values(values, [3, 17], np.nan), rtol=1e-6)  # float32 rounding
        assert f"2 values of {sentinel} " in panel.notes[0]


@pytest.mark.parametrize(("values", "sentinel"), SENTINEL_CASES)
def test_missing_none_keeps_sentinel(values, sentinel):
    expected = replace_values(values, [3, 17], sentinel)
    assert_array_equal(sk.read(expected, missing="none").values, expected)


@pytest.mark.parametrize(
    "values",
    [
        replace_values(SALES, 3, 9999),
        replace_values(SALES - 9000, 3, -9999),
        replace_values(SALES, 3, -99),
        [0, 999, 0, 0, 999.0],
    ],
)
def test_plausible_all_nines_value_is_kept(values):
    assert_array_equal(sk.read(np.array(values)).values, values)


def test_saved_fit_applies_read_options_to_update(tmp_path):
    hours = pd.date_range("2024-10-25", periods=60, freq="h")
    frame = pd.DataFrame({"time": hours, "y": replace_values(20 + make_noise(60), 55, -9999)})
    for missing in (None, [-9999]):
        options = {"timezone": "UTC,Europe/Berlin", "missing": missing}
        sk.forecast(frame[:45], 3, model="naive", total=True, save=tmp_path / "fit.skedast", **options)
        fit = sk.load(tmp_path / "fit.skedast")
        for row in range(45, 60):
            fit = fit.update(frame[row : row + 1])
        assert_array_equal(fit.panel.values, replace_values(frame["y"], 55, np.nan))


def test_sentinel_in_covariate_is_missing(csv):
    rows = zip(range(40), replace_values(SALES, 5, -1), replace_values(TEMPERATURES, 7, -9999), strict=True)
    path = csv(format_csv("t,y,heat", rows))
    assert np.isnan(sk.read(path, past="heat").covariate_values[0, 7])


def test_missing_option_names_sentinels(csv, skedast):
    rows = zip(range(40), replace_values(SALES, 5, -1), replace_values(TEMPERATURES, 7, -9999), strict=True)
    path = csv(format_csv("t,y,heat", rows))
    status, output, messages = skedast("tidy", path, "--missing", "-1,-2")
    assert status == 0
    assert "Took 1 value of -1 or -2 as missing" in messages
    assert pl.read_csv(output.encode())["value"].is_null().arg_true().to_list() == [5]


@pytest.mark.parametrize("name", ["Total", "Grand total", "North Total"])
def test_total_series_is_kept_with_note(csv, name):
    rows = [(store, f"2024-01-0{day}", day + 0.5) for day in range(1, 8) for store in ("a", name, "Totalan")]
    panel = sk.read(csv(format_csv("store,date,sales", rows)))
    assert len(panel) == 3
    assert f"Kept {name!r} among the series" in panel.notes[0]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.2K", "950", "3.4M", "1.1B", "2k"], [1200, 950, 3.4e6, 1.1e9, 2000]),
        (["$1.5K", "$2K", "($3.25M)", "$1bn", "-"], [1500, 2000, -3.25e6, 1e9]),
        (["1,2K", "13,5K", "2M"], [1200, 13_500, 2e6]),
    ],
)
def test_magnitude_suffixes_are_expanded(csv, cells, expected):
    panel = sk.read(csv(format_csv("date,views", ((f"2024-01-0{i + 1}", f'"{c}"') for i, c in enumerate(cells)))))
    assert_array_equal(panel.values, expected)
    assert any("as thousands" in note for note in panel.notes)


def test_tenors_are_read_as_ids(csv):
    rows = [(f"2024-01-0{day}", tenor, day + 0.5) for day in range(1, 6) for tenor in ("1M", "3M", "6M")]
    assert sk.read(csv(format_csv("date,tenor,rate", rows))).ids["tenor"].to_list() == ["1M", "3M", "6M"]


def test_number_with_unit_raises(csv):
    with pytest.raises(sk.InputError, match=r"'2\.5 kg' is not a number\. Write it without its unit"):
        sk.read(csv("t,y\n1,3\n2,2.5 kg\n3,4\n4,5\n"))


@pytest.mark.parametrize("name", ["year", "label"])
@pytest.mark.parametrize("first_year", [1997, 2003, 2010])
@pytest.mark.parametrize(
    "template", ["FY{0}", "FY {0}", "FY{2:02}", "{0}/{3:02}", "{0}-{3:02}", "{0}-{1}", "FY{2:02}/{3:02}"]
)
def test_fiscal_years_are_integers(csv, name, first_year, template):
    years = range(first_year, first_year + 7)
    labels = [template.format(year, year + 1, year % 100, (year + 1) % 100) for year in years]
    text = format_csv(f"{name},revenue", zip(labels, TEMPERATURES, strict=False))
    panel = sk.read(csv(text + "Total,100\n"))
    assert panel.to_frame()[name].to_list() == list(years)
    assert_array_equal(panel.values, TEMPERATURES[:7])
    assert any("as fiscal years" in note for note in panel.notes)


def test_fiscal_year_columns_are_unpivoted(csv):
    panel = sk.read(csv("region,2010/11,2011/12,2012/13,2013/14\nnorth,1,2,3,4\nsouth,5,6,7,8\n"))
    assert panel.to_frame()["time"].to_list() == [2010, 2011, 2012, 2013] * 2


@pytest.mark.parametrize("template", ["{y}H{n}", "H{n} {y}", "{y}-S{n}", "{n}H{s}", "S{n} {y}", "H{n} FY{s}"])
def test_half_year_labels_give_period_starts(at_times, template):
    halves = [(year, n) for year in range(2019, 2023) for n in (1, 2)]
    panel = sk.read(at_times([template.format(y=year, n=n, s=year % 100) for year, n in halves]))
    assert panel.to_frame()["date"].to_list() == [date(year, 6 * n - 5, 1) for year, n in halves]
    assert panel.seasons == (2,)


@pytest.mark.parametrize("template", ["FY{s} Q{n}", "Q{n} FY{y}", "Q{n}FY{s}", "FY{y}-Q{n}"])
def test_fiscal_quarters_are_dated_with_note(at_times, template):
    quarters = [(year, n) for year in (2021, 2022) for n in (1, 2, 3, 4)]
    panel = sk.read(at_times([template.format(y=year, n=n, s=year % 100) for year, n in quarters]))
    assert panel.to_frame()["date"].to_list() == [date(year, 3 * n - 2, 1) for year, n in quarters]
    assert "as if the year began in January" in panel.notes[0]


@pytest.mark.parametrize(("letter", "count"), [("M", 12), ("Q", 4), ("S", 2)])
@pytest.mark.parametrize("separator", [",", ""])
def test_annual_average_row_is_skipped(csv, letter, count, separator):
    rows = [(f"{year}{separator}{letter}{n:02}", n + 0.5) for year in (2020, 2021, 2022) for n in range(1, count + 2)]
    panel = sk.read(csv(format_csv("year,period,value" if separator else "period,value", rows)))
    assert_array_equal(panel.values, np.tile(np.arange(count) + 1.5, 3))
    assert panel.seasons == (count,)
    assert any("a whole year" in note for note in panel.notes)


def test_fiscal_year_column_is_joined_with_quarter_column(csv):
    rows = [(f"FY{year}", f"Q{n}", n + 0.5) for year in (21, 22) for n in (1, 2, 3, 4)]
    panel = sk.read(csv(format_csv("Fiscal Year,Quarter,revenue", rows)))
    assert panel.to_frame()["time"][5] == date(2022, 4, 1)
    assert "began in January" in panel.notes[0]


def test_subtotal_columns_among_months_are_skipped(csv):
    header = "item,Jan 2024,Feb 2024,Mar 2024,Q1 2024,Apr 2024,May 2024,Jun 2024,Q2 2024,H1 2024"
    assert_array_equal(sk.read(csv(f"{header}\na,1,2,3,6,4,5,6,15,21\n")).values, range(1, 7))


def test_day_of_year_column_is_joined_with_year(csv):
    days = sk.read(csv("YEAR,DOY,T2M\n2024,365,1.5\n2024,366,2.5\n2025,1,3.5\n")).to_frame()["time"]
    assert days.to_list() == [date(2024, 12, 30), date(2024, 12, 31), date(2025, 1, 1)]


def test_flags_after_years_are_ignored(at_times):
    assert sk.read(at_times(["2020", "2021r", "2022*"])).to_frame()["date"].to_list() == [2020, 2021, 2022]


def test_week_of_prefix_is_ignored(at_times):
    weeks = sk.read(at_times([f"Week of Jan {day} 2023" for day in (2, 9, 16)])).to_frame()["date"]
    assert weeks.to_list() == [date(2023, 1, day) for day in (2, 9, 16)]


def test_fill_value_is_missing():
    assert np.isnan(sk.read(replace_values(SALES, [3, 7], [9.96921e36, -9.99e33])).values).sum() == 2


def test_uniformly_large_values_are_kept():
    assert_array_equal(sk.read(SALES * 1e16).values, SALES * 1e16)


def test_fraction_among_percentages_raises(csv):
    with pytest.raises(sk.InputError, match=r"line 4: some values are in %, and this one looks like a fraction"):
        sk.read(csv("t,y\n1,25%\n2,26%\n3,0.27\n4,0.24\n"))


def test_integers_among_percentages_are_kept(csv):
    assert_array_equal(sk.read(csv("t,y\n1,25%\n2,26%\n3,27\n4,0\n")).values, [25, 26, 27, 0])


def test_months_of_fiscal_years_raise(csv):
    months = pd.date_range("2020-07", periods=36, freq="MS")
    rows = zip(months.year + (months.month > 6), months.strftime("%b"), range(36), strict=True)
    with pytest.raises(sk.InputError, match=r"line 14: .* look like fiscal years"):
        sk.read(csv(format_csv("year,month,sales", rows)))


def test_two_zones_convert_future_table_like_history():
    hours = pd.date_range("2024-03-25", periods=240, freq="h")
    frame = pd.DataFrame({"time": hours, "y": make_noise(240), "heat": make_noise(240, 1)})
    aware = frame.assign(time=hours.tz_localize("UTC").tz_convert("Europe/Berlin"))

    def forecast_regression(table, **options):
        return sk.forecast(table[:-6], 6, model="regression", future=table[-6:].drop(columns="y"), **options)

    assert (
        forecast_regression(frame, timezone="UTC,Europe/Berlin")
        .to_polars()
        .equals(forecast_regression(aware).to_polars())
    )


def test_nonexistent_local_time_raises_error_suggesting_two_zones():
    frame = pd.DataFrame({"time": pd.date_range("2024-03-25", periods=240, freq="h"), "y": make_noise(240)})
    with pytest.raises(sk.InputError, match='`timezone="UTC,Europe/Berlin"`'):
        sk.read(frame, timezone="Europe/Berlin")
