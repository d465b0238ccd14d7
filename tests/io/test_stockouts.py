"""Out-of-stock periods, in a first read and in updates."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from polars.testing import assert_frame_equal

import skedast as sk

START, DAY_COUNT, OUTAGE_LENGTH = date(2024, 1, 1), 140, 14


def get_day(index):
    return START + timedelta(days=index)


def make_sales():
    """Return items a and b with a demand of 20 a day. Item a is out of stock on its last OUTAGE_LENGTH days."""
    frame = pl.DataFrame({"item": ["a", "b"]}).join(pl.DataFrame({"date": map(get_day, range(DAY_COUNT))}), how="cross")
    is_out = (pl.col("item") == "a") & (pl.col("date") >= get_day(DAY_COUNT - OUTAGE_LENGTH))
    demand = pl.Series(np.random.default_rng(0).poisson(20, len(frame)))
    return frame.with_columns(units=pl.when(is_out).then(0).otherwise(demand), oos=is_out)


def get_expected_values(sales):
    return np.where(sales["oos"], np.nan, sales["units"])


def simulate_inventory(rate, order_quantity, generator, series_count=200, day_count=200):
    """Return Poisson sales and closing stock. An order arrives 4 days after the stock runs out."""
    stock, days_out, rows = np.full(series_count, order_quantity), np.zeros(series_count, int), []
    for day in range(day_count):
        stock = np.where(days_out == 4, order_quantity, stock)
        units = np.minimum(generator.poisson(rate, series_count), stock)
        stock = stock - units
        days_out = np.where(stock == 0, days_out % 4 + 1, 0)
        rows.append(pl.DataFrame({"item": range(series_count), "date": get_day(day), "units": units, "stock": stock}))
    return pl.concat(rows)


@pytest.mark.parametrize(
    ("keyword", "out", "available"),
    [
        ("out_of_stock", 1, 0),
        ("out_of_stock", True, False),
        ("out_of_stock", "Yes", "no"),
        ("out_of_stock", "x", None),
        ("out_of_stock", "OUT_OF_STOCK", "In stock"),
        ("in_stock", "N", "Y"),
        ("in_stock", False, True),
        ("in_stock", -2, 35),
    ],
)
def test_flag_column_of_csv_file_marks_missing_values(tmp_path, keyword, out, available):
    sales = make_sales()
    flags = pl.when("oos").then(pl.lit(out)).otherwise(pl.lit(available))
    sales.with_columns(oos=flags).write_csv(path := tmp_path / "sales.csv")
    panel = sk.read(path, **{keyword: "OOS"})
    assert_array_equal(panel.values, get_expected_values(sales))
    assert (panel.covariates, panel.notes) == ((), ("Took 14 out-of-stock values in 1 series as missing.",))


@pytest.mark.parametrize("model", ["auto", "ets", "naive"])
def test_forecast_after_trailing_stockout_is_near_demand(model):
    sales = make_sales().filter(item="a")
    forecast = sk.forecast(sales, 7, model=model, out_of_stock="oos").to_frame()
    assert forecast["date"][0] == get_day(DAY_COUNT)
    assert forecast["mean"].mean() == pytest.approx(20, abs=8 if model == "naive" else 2)


def test_empty_sales_in_trailing_stockout_do_not_move_forecast_start():
    sales = make_sales().filter(item="a").with_columns(units=pl.when(~pl.col("oos")).then("units"))
    assert sk.forecast(sales, 1, model="naive", out_of_stock="oos").to_frame()["date"][0] == get_day(DAY_COUNT)


@pytest.mark.parametrize(
    "periods",
    [
        {"item": ["a"], "start": [get_day(126)], "end": [get_day(139)], "reason": ["strike"]},
        {"item": ["a", "z"], "to": [None, None], "from": ["2024-05-06", "2024-01-01"]},
        {"item": "a", "date": list(map(get_day, range(126, 140)))},
        {"item": ["a"], "start": ["06/05/2024"], "end": ["19/05/2024"]},
    ],
    ids=["range", "open_end", "dates", "day_first"],
)
def test_period_table_marks_missing_values(periods):
    sales = make_sales()
    assert_array_equal(sk.read(sales.drop("oos"), stockouts=pl.DataFrame(periods)).values, get_expected_values(sales))


@pytest.mark.parametrize(
    ("interval", "start", "end", "expected"),
    [
        ("1w", date(2024, 1, 10), date(2024, 1, 15), [1, 2]),
        ("12h", date(2024, 1, 2), date(2024, 1, 3), [2, 3, 4, 5]),
        ("1h", datetime(2024, 1, 1, 2, 30), datetime(2024, 1, 1, 4, 10), [2, 3, 4]),
    ],
)
def test_period_marks_every_step_that_it_overlaps(interval, start, end, expected):
    times = pl.datetime_range(START, date(2024, 3, 1), interval, eager=True).head(8)
    sales = pl.DataFrame({"time": times, "units": np.arange(20.5, 12.5, -1)})
    panel = sk.read(sales, stockouts=pl.DataFrame({"start": [start], "end": [end]}))
    assert np.flatnonzero(np.isnan(panel.values)).tolist() == expected


@pytest.mark.parametrize(("rate", "order_quantity"), [(0.3, 6), (20, 200)])
def test_mean_of_retained_sales_is_near_demand_rate(rate, order_quantity):
    panel = sk.read(simulate_inventory(rate, order_quantity, np.random.default_rng(0)), in_stock="stock")
    assert np.nanmean(panel.values) == pytest.approx(rate, rel=0.04)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"in_stock": "oos"}, 'pass `out_of_stock="oos"`'),
        ({"out_of_stock": "item", "id": []}, "'a' is not a stock flag"),
        ({"out_of_stock": "oos", "in_stock": "oos"}, "Pass one of them"),
        ({"out_of_stock": "oos", "known": "oos"}, "two roles"),
        ({"stockouts": pl.DataFrame({"sku": ["a"], "date": [START]})}, "'sku' is not an id column"),
        ({"stockouts": pl.DataFrame({"start": [get_day(9)], "end": [START]})}, "ends before"),
    ],
)
def test_invalid_stockout_options_are_rejected(options, message):
    with pytest.raises(sk.InputError, match=message):
        sk.read(make_sales(), **options)


@pytest.mark.parametrize("options", [{}, {"resample": "week", "holidays": "US"}])
def test_updates_of_saved_fit_match_one_read(tmp_path, options):
    sales, path = simulate_inventory(5, 100, np.random.default_rng(1), 3, DAY_COUNT), tmp_path / "fit.skedast"
    sk.ETS().fit(sales.filter(pl.col("date") < get_day(100)), in_stock="stock", **options).save(path)
    for start in range(100, DAY_COUNT, 20):
        sk.load(path).update(sales.filter(pl.col("date").is_between(get_day(start), get_day(start + 19)))).save(path)
    assert_array_equal(sk.load(path).panel.values, sk.read(sales, in_stock="stock", **options).values)


def test_saved_open_period_applies_to_update(tmp_path):
    sales, periods = make_sales(), pl.DataFrame({"item": "a", "start": get_day(126), "end": None})
    is_old, path = pl.col("date") < get_day(130), tmp_path / "fit.skedast"
    sk.Naive().fit(sales.drop("oos").filter(is_old), stockouts=periods).save(path)
    assert_array_equal(sk.load(path).update(sales.filter(~is_old)).panel.values, get_expected_values(sales))


def test_stockout_in_update_raises_no_alarm():
    sales = make_sales().filter(item="a")
    updated = sk.ETS().fit(sales[:-OUTAGE_LENGTH], out_of_stock="oos").update(sales[-OUTAGE_LENGTH:])
    assert updated.outside().is_empty()
    assert not updated.drift()["refit"].any()


def test_repeated_stockout_rows_are_not_revisions():
    sales = make_sales()
    assert sk.Naive().fit(sales, out_of_stock="oos").update(sales).revisions().is_empty()


def test_stockout_marked_in_update_revises_stored_values():
    sales, periods = make_sales().drop("oos"), pl.DataFrame({"item": "a", "date": get_day(130)})
    updated = sk.Naive().fit(sales).update(sales.clear(), stockouts=periods)
    assert updated.revisions().rows() == [("a", get_day(130), 0.0, None)]


def test_update_without_flag_column_is_rejected():
    sales = make_sales()
    with pytest.raises(sk.InputError, match="marks stockouts with 'oos'"):
        sk.Naive().fit(sales, out_of_stock="oos").update(sales.drop("oos"))


def test_backtest_scores_exclude_stockouts():
    sales = make_sales().with_columns(units=pl.when("oos").then(0).otherwise(20))
    result = sk.backtest(sales, "naive", horizon=10, windows=3, out_of_stock="oos", metric="mae")
    assert result.to_frame()["mae"][0] == 0


def test_partitioned_read_masks_same_values(tmp_path, monkeypatch):
    monkeypatch.setattr("skedast.distributed.blocks.LARGE_INPUT_THRESHOLD", 0)
    monkeypatch.setattr("skedast.distributed.partitioned_reader.ROWS_PER_PARTITION", 200)
    simulate_inventory(5, 60, np.random.default_rng(2), 12, 60).write_parquet(path := tmp_path / "sales.parquet")
    options = {"model": "naive", "in_stock": "stock", "stockouts": pl.DataFrame({"item": 3, "date": get_day(59)})}
    expected, actual = (sk.forecast(path, 2, engine=engine, **options) for engine in ("local", "blocks"))
    assert_frame_equal(actual.to_frame(), expected.to_frame(), check_row_order=False)
    assert actual.notes == expected.notes
