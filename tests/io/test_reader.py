import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest

import skedast as sk
from skedast.io.alignment import row_sorting


@pytest.mark.parametrize("seed", range(15))
def test_shuffled_ragged_series_are_restored(seed, monkeypatch):
    monkeypatch.setattr(row_sorting, "SAMPLE_ROW_COUNT", 10)
    rng = np.random.default_rng(seed)
    times = pd.date_range("2020-01-01", periods=80, freq=rng.choice(["h", "D", "W", "ME"]))
    spans = [times[rng.integers(30) : rng.integers(50, 80)] for _ in range(5)]
    expected = pd.concat(
        [pd.DataFrame({"item": n, "when": t, "v": rng.normal(size=len(t))}) for n, t in enumerate(spans)],
        ignore_index=True,
    )
    expected.loc[expected["when"].isin(rng.choice(times[31:48], 3)), "v"] = np.nan
    actual = sk.read(expected.dropna().sample(frac=1, random_state=seed)).to_frame()
    pd.testing.assert_frame_equal(actual, expected)


def test_forecast_starts_at_each_series_end(sales):
    frame = sk.forecast(sales.drop(index=[9, 10, 11, 12, 13]), 1, model="naive").to_frame()
    assert frame["date"].astype(str).tolist() == ["2024-01-10", "2024-01-13"]
    assert frame["median"].tolist() == pytest.approx([8.5, 23.5])


def test_only_leading_empty_cells_are_trimmed(sales):
    sales.loc[[0, 1, 5, 11], "sales"] = np.nan
    panel = sk.read(sales)
    assert (panel.lengths.tolist(), panel.observed.tolist()) == ([10, 12], [8, 12])
    assert "2 missing values" in panel.describe()


def test_infinite_value_is_missing_with_note():
    panel = sk.read([1.0, np.inf, 2.0])
    assert (panel.observed[0], panel.notes) == (2, ("Took 1 infinite value as missing.",))


@pytest.mark.parametrize(
    ("values", "absent", "expected"),
    [
        ([1, 2, 1, 1, 3], None, [1, 0, 2, 1, 0, 0, 1, 3, 0, 0]),
        ([1, 2, 1, 1, 3], "missing", [1, None, 2, 1, None, None, 1, 3]),
        ([1, 0, 1, 1, 3], None, [1, None, 0, 1, None, None, 1, 3]),
        ([5, 6, 7, 8, 9], None, [5, None, 6, 7, None, None, 8, 9]),
        ([5, 6, 7, 8, 9], "zero", [5, 0, 6, 7, 0, 0, 8, 9, 0, 0]),
    ],
)
def test_absent_rows_follow_option_or_count_inference(values, absent, expected):
    days = [0, 2, 3, 6, 7, *range(10)]
    frame = pl.DataFrame({"item": ["a"] * 5 + ["b"] * 10, "t": days, "y": values + [1, 2] * 5})
    panel = sk.read(frame, absent=absent)
    assert panel.to_frame().filter(item="a")["y"].to_list() == expected
    assert any("counted as zero" in note for note in panel.notes) == (None not in expected)


def test_identical_rows_are_merged(sales):
    panel = sk.read(pd.concat([sales, sales[:3]]))
    assert panel.values.tolist() == sales["sales"].tolist()
    assert panel.notes == ("Merged 3 repeated rows.",)


def test_conflicting_rows_raise_error_naming_duplicates(sales, csv):
    path = csv(sales.to_csv(index=False) + "b,2024-01-02,99\n")
    message = r"sales.csv: line 15 and line 26 .* series 'b' at 2024-01-02\. .*`duplicates="
    with pytest.raises(sk.InputError, match=message):
        sk.read(path)


@pytest.mark.parametrize(("rule", "value", "price"), [("sum", 10, 3), ("mean", 5, 3), ("first", 3, 2), ("last", 7, 4)])
def test_duplicates_rule_never_sums_covariates(rule, value, price):
    frame = pl.DataFrame({"t": [1, 2, 1, 1], "y": [3, 9, 7, None], "price": [2, 1, 4, None]})
    actual = sk.read(frame, duplicates=rule, past="price").to_frame()
    assert actual.rows() == [(1, value, price), (2, 9, 1)]


def test_quarterly_series_among_monthly_raises():
    months = pd.date_range("2020", periods=36, freq="MS")
    frame = pd.DataFrame({"id": ["m"] * 36 + ["q"] * 12, "ds": [*months, *months[::3]], "y": 2.5})
    with pytest.raises(sk.InputError, match="series 'q' has a row only every 3 steps"):
        sk.read(frame)


def test_value_limit_raises_before_allocation():
    times = np.r_[np.arange(60_000), np.zeros(10_000, int)]
    frame = pl.DataFrame({"unique_id": np.r_[np.zeros(60_000, int), 1:10_001], "ds": times, "y": 2.5})
    tracemalloc.start()
    try:
        with pytest.raises(sk.InputError, match="600,060,000 values; the limit is 500,000,000"):
            sk.read(frame, absent="zero")
        # The panel itself would take 4.8 GB.
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("season", "seasons"), [(4, (4,)), ("365.25, 7", (7, 365.25)), ([12, 3], (3, 12)), (1, ()), ("none", ())]
)
def test_season_option_replaces_calendar_seasons(sales, season, seasons):
    assert sk.read(sales, season=season).seasons == seasons
    assert sk.read(sk.read(sales), season=season).seasons == seasons


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"season": season}, "from 2 to 1,000,000 steps") for season in (0, 1.5, -7, 1e7)),
        ({"season": "weekly"}, "`season` must be a number"),
        ({"duplicates": "add"}, "Valid values: 'sum', 'mean', 'first', 'last'"),
        ({"absent": 0}, "Valid values: 'missing', 'zero'"),
        ({"timezone": 5}, "Unknown time zone '5'"),
        ({"traget": "sales"}, "Did you mean 'target'"),
    ],
)
def test_invalid_option_raises_error_with_valid_values(sales, options, message):
    with pytest.raises(sk.InputError, match=message):
        sk.read(sales, **options)


def test_read_returns_panel_unchanged(sales):
    panel = sk.read(sales)
    assert sk.read(panel) is panel


def test_table_option_with_panel_raises(sales):
    panel = sk.read(sales)
    with pytest.raises(sk.InputError, match="'target' cannot apply"):
        sk.read(panel, target="sales")


@pytest.mark.parametrize("order", ["series", "time", "shuffled"])
@pytest.mark.slow
def test_table_above_sample_size_is_read_in_any_row_order(tmp_path, order):
    series_count, time_count = 1_100, 1_000
    rows = np.arange(series_count * time_count)
    frame = pl.DataFrame(
        {
            "region": pl.Series([f"r{number}" for number in range(series_count)]).gather(rows // time_count),
            "date": np.datetime64("2020-01-01") + (rows % time_count * 7).astype("m8[D]"),
            "sales": rows + 0.5,
        }
    ).with_columns(region=pl.when(pl.Series(rows == rows[-1])).then(pl.col("region") + " ").otherwise("region"))
    by_order = {"series": frame, "time": frame.sort("date"), "shuffled": frame.sample(fraction=1, shuffle=True, seed=0)}
    by_order[order].write_csv(tmp_path / "large.csv")
    panel = sk.read(tmp_path / "large.csv")
    series_indices = panel.ids["region"].str.slice(1).cast(pl.Int64).to_numpy()
    np.testing.assert_array_equal(panel.values, (rows.reshape(series_count, time_count)[series_indices] + 0.5).ravel())
    assert (len(panel), panel.starts.dtype) == (series_count, np.int64)
