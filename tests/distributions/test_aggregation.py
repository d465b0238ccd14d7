"""`Forecast.aggregate`, and the keywords and options that call it."""

import io

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import skedast as sk
from skedast.distributions.aggregation import joint, path_sums

LENGTH, ROLES = 40, {"id": ["store", "item"], "time": "t", "target": "y", "static": "size"}
VALUES = 100 + np.random.default_rng(0).normal(size=(6, LENGTH)).cumsum(axis=1)
SALES = pl.DataFrame(
    {
        "store": np.repeat(["a", "a", "b", "b", "c", "c"], LENGTH),
        "item": np.repeat(["x", "y"] * 3, LENGTH),
        "size": np.repeat([1, 1, 1, 1, 2, 2], LENGTH),
        "t": np.tile(np.arange(LENGTH), 6),
        "y": VALUES.ravel(),
    }
)


def forecast_sales(sales=SALES, **options):
    return sk.forecast(sales, 3, **ROLES | {"model": "naive"} | options)


@pytest.fixture(scope="module")
def forecast():
    return forecast_sales()


@pytest.mark.parametrize("by", [["store"], ["item"], ["size"], ["size", "item"], []], ids=str)
def test_means_are_sums_of_series_means(forecast, by):
    means = forecast.mean().join(SALES.select("store", "size").unique(), on="store")
    expected = means.group_by(*by, "t").agg(pl.col("mean").sum()).sort(*by, "t")
    assert_frame_equal(forecast.aggregate(by).mean(), expected, rel_tol=1e-12)


def test_paths_are_weighted_sums_of_series_paths(forecast):
    paths, portfolio = forecast.sample(50), forecast.aggregate(weights={("a", "x"): 0.5, ("b", "y"): -2})
    assert_allclose(portfolio.sample(50)[0], 0.5 * paths[0] - 2 * paths[3], rtol=1e-12)


def test_paths_do_not_depend_on_batch_size(forecast, monkeypatch):
    expected = forecast.sample(50).reshape(3, 2, 3, 50).sum(axis=1)
    for module in (joint, path_sums):
        monkeypatch.setattr(module, "MAX_PATH_VALUES", 1)
    assert_allclose(forecast_sales().aggregate("store").sample(50), expected, rtol=1e-12)


def test_history_is_sum_of_histories(forecast):
    assert_allclose(forecast.aggregate("item").panel.values, np.r_[VALUES[::2].sum(axis=0), VALUES[1::2].sum(axis=0)])


def test_aggregate_of_aggregate_equals_direct_aggregate(forecast):
    assert_allclose(forecast.aggregate("store").aggregate().sample(20), forecast.aggregate().sample(20), rtol=1e-12)


def test_total_commutes_with_aggregate(forecast):
    expected = forecast.aggregate("store").total(steps=2).to_frame()
    assert_frame_equal(forecast.total(steps=2).aggregate("store").to_frame(), expected)


def test_split_is_sum_of_series_splits():
    sales = SALES.with_columns(promo=pl.col("t") % 5 == 3).with_columns(y=pl.col("y") + 30 * pl.col("promo"))
    history, future = sales.filter(pl.col("t") < 37), sales.filter(pl.col("t") >= 37).drop("y", "size")
    forecast = forecast_sales(history, future=future, model=sk.Naive().with_covariates())
    expected = forecast.split().select(pl.col("mean", "baseline", "effect").sum())
    assert_frame_equal(forecast.aggregate().total().split().drop("t"), expected, rel_tol=1e-12)


def test_rolling_forecast_is_summed_by_origin():
    rolling = sk.Naive().rolling_forecast(SALES, 2, windows=3, step=1, **ROLES)
    expected = rolling.mean().group_by("t", "origin").agg(pl.col("mean").sum()).sort("origin", "t")
    assert_frame_equal(rolling.aggregate().mean(), expected, rel_tol=1e-12)


def test_series_with_different_ends_are_rejected():
    forecast = forecast_sales(SALES.filter((pl.col("t") < 35) | (pl.col("store") != "b")))
    with pytest.raises(sk.InputError, match="series 'b, x' ends at 34, but 'a, x' ends at 39"):
        forecast.aggregate("item")


def test_groups_with_different_ends_keep_their_dates():
    forecast = forecast_sales(SALES.filter((pl.col("t") < 35) | (pl.col("store") != "b")))
    assert forecast.aggregate("store").mean()["t"].to_list() == [40, 41, 42, 35, 36, 37, 40, 41, 42]


def test_failed_series_are_left_out_with_note():
    with pytest.warns(sk.SeriesWarning):
        total = forecast_sales(SALES.with_columns(y=pl.when(pl.col("store") != "c").then("y"))).aggregate()
    assert_allclose(total.mean()["mean"], VALUES[:4, -1].sum())
    assert "The sums leave out 2 series with no forecast ('c, x', 'c, y')." in total.notes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"aggregate": "stor"}, "Unknown column 'stor' for `aggregate`. Did you mean 'store'"),
        ({"aggregate": 3}, "`aggregate` must be 'all', a column name"),
        ({"weights": {("a", "z"): 1}}, "Unknown series 'a, z' for `weights`"),
        ({"weights": {("a", "x"): np.nan}}, "`weights` must be finite"),
        ({"weights": {("a", "x"): 0}}, "must have a nonzero value"),
        ({"weights": [1, 2]}, "`weights` must be a dict by series id"),
        ({"weights": pl.DataFrame({"store": ["a", "d"], "weight": [1, 2]})}, "no series has the id 'd'"),
        ({"weights": pl.DataFrame({"store": ["a", "b"], "weight": [1, None]})}, "got an empty cell"),
    ],
)
def test_invalid_aggregation_is_rejected(options, message):
    with pytest.raises(sk.InputError, match=message):
        forecast_sales(**options)


def test_command_applies_weights_within_groups(skedast, csv):
    weights = csv("item,weight\nx,2\ny,-1\n", "weights.csv")
    options = ["--id", "store,item", "--time", "t", "--target", "y", "--model", "naive", "--horizon", 1]
    _, output, _ = skedast("forecast", csv(SALES.write_csv()), *options, "--aggregate", "store", "--weights", weights)
    assert_allclose(pl.read_csv(io.StringIO(output))["mean"], 2 * VALUES[::2, -1] - VALUES[1::2, -1])


def test_update_of_saved_fit_matches_update_in_memory(tmp_path):
    history, new_rows = SALES.filter(pl.col("t") < 38, pl.col("store") != "c"), SALES.filter(pl.col("t") >= 38)
    fit = sk.Naive().fit(history, **ROLES)
    fit.save(tmp_path / "fit.skedast")
    expected = fit.update(new_rows).forecast(3).aggregate("item").to_frame()
    assert_frame_equal(sk.update(tmp_path / "fit.skedast", new_rows, 3, aggregate="item").to_frame(), expected)


def test_report_names_groups(forecast, tmp_path):
    pytest.importorskip("matplotlib")
    forecast.aggregate(paths=200).report(tmp_path / "report.html")
    assert "y is forecast to average" in (tmp_path / "report.html").read_text()


def test_weights_in_percent_are_fractions(forecast, csv):
    means = forecast.aggregate(weights=csv("item,weight\nx,60%\ny,-20%\n")).mean()["mean"]
    assert_allclose(means, 0.6 * VALUES[::2, -1].sum() - 0.2 * VALUES[1::2, -1].sum())


@pytest.mark.parametrize(("flags", "expected"), [([], 6), (["--aggregate", "size", "--aggregate", "item"], 4)])
def test_command_groups_by_every_aggregate_option(skedast, csv, flags, expected):
    options = ["--id", "store,item", "--time", "t", "--target", "y", "--static", "size", "--model", "naive"]
    _, output, _ = skedast("forecast", csv(SALES.write_csv()), *options, "--horizon", 1, *flags)
    assert len(pl.read_csv(io.StringIO(output))) == expected
