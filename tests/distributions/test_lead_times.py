"""Totals over a lead time, and quantile columns."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import norm

import skedast as sk
from skedast.report.forecast_page import build_forecast_page

HORIZON = 10
LEAD_TIMES = pl.DataFrame({"store": [1, 1, 2, 2], "item": ["a", "b", "a", "b"], "days": [2, 10, 1, 5]})


@pytest.fixture(scope="module")
def sales():
    frame = LEAD_TIMES.drop("days").join(pl.DataFrame({"t": range(60)}), how="cross")
    values = 1000 + np.random.default_rng(0).standard_normal((4, 60)).cumsum(axis=1).ravel()
    return frame.with_columns(y=values, supplier=pl.col("item").replace({"a": "near", "b": "far"}))


@pytest.fixture(scope="module")
def forecast(sales):
    return sk.forecast(sales, HORIZON, model="naive", id="store,item", time="t", static="supplier")


def test_total_of_first_steps_is_dated_at_its_last_step(forecast):
    assert forecast.total(steps=3).mean()["t"].to_list() == [62] * 4


def test_total_mean_is_lead_time_times_last_value(sales, forecast):
    expected = sales.filter(t=59)["y"] * LEAD_TIMES["days"]
    np.testing.assert_allclose(forecast.total(steps=LEAD_TIMES).mean()["mean"], expected)


def test_total_quantile_matches_random_walk_formula(forecast):
    days, step_std = LEAD_TIMES["days"].to_numpy(), forecast.volatility().filter(t=60)["volatility"].to_numpy()
    total = forecast.total(20_000, steps=LEAD_TIMES)
    safety_stock = total.quantile(0.95)["q_0.95"] - total.mean()["mean"]
    expected = norm.ppf(0.95) * step_std * np.sqrt(days * (days + 1) * (2 * days + 1) / 6)
    np.testing.assert_allclose(safety_stock, expected, rtol=0.03)


@pytest.mark.parametrize(
    "steps",
    [
        {(1, "a"): 2, (1, "b"): 10, (2, "a"): 1, (2, "b"): 5, (3, "a"): 99},
        pd.Series([2, 10, 1, 5], pd.MultiIndex.from_product([[1, 2], ["a", "b"]])),
        LEAD_TIMES.reverse().to_pandas(),
        LEAD_TIMES.rename({"days": "Lead time", "item": "ITEM"}).with_columns(cost=1.5),
    ],
    ids=["dict", "series", "reversed", "other_columns"],
)
def test_lead_times_are_matched_by_id(forecast, steps):
    assert forecast.total(steps=steps).mean()["t"].to_list() == [61, 69, 60, 64]


@pytest.mark.parametrize("keys", [{"item": ["a", "b"]}, {"supplier": ["near", "far"]}])
def test_lead_times_apply_to_groups_of_series(forecast, keys):
    assert forecast.total(steps=pl.DataFrame(keys | {"days": [2, 4]})).mean()["t"].to_list() == [61, 63, 61, 63]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (11, "`steps=11` exceeds `horizon=10`"),
        (0, "must be an integer from 1"),
        (2.5, "must be an integer from 1"),
        ([1, 2, 3, 4], "must be an integer, a dict"),
        ("absent.csv", "the path of an existing file"),
        (LEAD_TIMES.head(3), "no value for series '2, b'"),
        (LEAD_TIMES.with_columns(days=2.5), "got 2.5 for series '1, a'"),
        (LEAD_TIMES.with_columns(cost=1), "expected one column of values"),
        (LEAD_TIMES.drop("store"), "has both 1 and 2"),
        (LEAD_TIMES.select("days"), "no column identifies the series"),
    ],
)
def test_invalid_lead_times_are_rejected(forecast, steps, message):
    with pytest.raises(sk.InputError, match=message):
        forecast.total(steps=steps)


def test_total_steps_and_quantiles_in_blocks_match_methods(sales, forecast, tmp_path, monkeypatch):
    monkeypatch.setattr("skedast.distributed.blocks.LARGE_INPUT_THRESHOLD", 0)
    monkeypatch.setattr("skedast.distributed.job.MAX_BLOCK_VALUES", 100)
    LEAD_TIMES.write_csv(path := tmp_path / "lead_times.csv")
    options = {"model": "naive", "id": "store,item", "time": "t", "engine": "blocks"}
    actual = sk.forecast(sales, HORIZON, total_steps=path, quantiles="0.5,0.95", **options)
    expected = forecast.total(steps=LEAD_TIMES).quantile([0.5, 0.95])
    assert not isinstance(actual, sk.Forecast)
    assert_frame_equal(actual.to_frame().select(expected.columns), expected)


def test_update_takes_total_steps_and_quantiles(sales):
    fit = sk.Naive().fit(sales.filter(pl.col("t") < 59), id="store,item", time="t")
    actual = sk.update(fit, sales.filter(t=59), HORIZON, total_steps=3, quantiles=0.5).to_frame()
    np.testing.assert_allclose(actual["q_0.5"], 3 * sales.filter(t=59)["y"], atol=0.5)


def test_quantiles_of_count_totals_are_integer_order_statistics():
    total = sk.forecast(np.random.default_rng(0).poisson(3, 100), 5).total(101, steps=4)
    paths, quantiles = total.sample(101).ravel(), total.quantile([0.333, 0.777, 0.995]).row(0)[-3:]
    assert quantiles == tuple(np.sort(paths)[[33, 78, 100]])
    assert all(quantile.is_integer() for quantile in quantiles)


def test_plot_of_total_is_labeled_with_series_lead_time(forecast):
    figure = forecast.total(steps=LEAD_TIMES).plot((2, "b"))
    assert figure.axes[0].get_ylabel() == "y, 5-step total"


def test_report_of_totals_lists_requested_quantile(forecast):
    page = build_forecast_page(forecast.showing(total_steps=LEAD_TIMES, quantiles=0.9))
    assert "q_0.9" in page.tables[-1].frame


def test_total_of_aggregate_sums_lead_time_of_each_group(sales, forecast):
    means = forecast.aggregate("item").total(steps={"a": 2, "b": 5}).mean()
    last_values = sales.filter(t=59).group_by("item").agg(pl.sum("y")).sort("item")["y"]
    np.testing.assert_allclose(means["mean"], last_values * pl.Series([2, 5]))
