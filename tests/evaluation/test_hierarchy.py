import io

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import skedast as sk

from support import make_long_frame


def make_correlated_walks(count=6, length=80):
    """Return random walks whose steps have correlation 0.7, in two brands and three regions."""
    generator = np.random.default_rng(0)
    steps = 0.3**0.5 * generator.normal(size=(count, length)) + 0.7**0.5 * generator.normal(size=length)
    index = pl.col("unique_id").rank("dense")
    return make_long_frame(500 + steps.cumsum(axis=1)).with_columns(brand=index % 2, region=index % 3)


FRAME = make_correlated_walks()
OPTIONS = {"horizon": 3, "windows": 3, "static": "brand,region"}


@pytest.mark.parametrize("options", [{}, {"refit": False}, {"sliding": 30}])
def test_series_scores_are_unchanged_by_aggregate(options):
    expected = sk.backtest(FRAME, "drift", **OPTIONS, **options).to_frame("window")
    actual = sk.backtest(FRAME, "drift", aggregate="all", **OPTIONS, **options).to_frame("window")
    assert_frame_equal(actual.filter(level="series").drop("level"), expected, rel_tol=1e-9)


@pytest.mark.parametrize("level", ["brand", "brand,region"])
def test_level_mean_scores_match_backtest_of_sums(level):
    """The mean of the naive forecast is linear in the data, so it is the same for a sum."""
    names, metrics = level.split(","), ["rmse", "bias", "bias_pct", "points"]
    sums = FRAME.group_by(*names, "ds").agg(pl.col("y").sum())
    expected = sk.backtest(sums, "naive", 3, windows=3, id=names).to_frame().filter(model="naive")
    actual = sk.backtest(FRAME, "naive", aggregate=["all", level], **OPTIONS).to_frame()
    assert_frame_equal(actual.filter(level=level, model="naive")[metrics], expected[metrics])


def test_total_of_correlated_series_has_nominal_coverage():
    result = sk.backtest(make_correlated_walks(12, 150), "naive", 1, windows=20, refit=False, aggregate="all")
    # The standard error is 0.09. Independent paths would cover 0.34.
    assert result.to_frame().filter(level="all", model="naive")["cover_80"].item() == pytest.approx(0.8, abs=0.25)


def test_series_with_too_little_history_is_left_out_of_forecast_and_actual_sum():
    late = make_long_frame({"late": [1e6 + step for step in range(7)]})
    frame = pl.concat([FRAME.drop("brand", "region"), late])
    table = sk.backtest(frame, "naive", 1, windows=3, aggregate="all").to_frame("window")
    assert table.filter(level="all")["rmse"].max() < 30


def test_series_that_ends_early_raises():
    with pytest.raises(sk.InputError, match="end on one date"):
        sk.backtest(FRAME[:-1], "naive", aggregate="all", **OPTIONS)


def test_command_scores_each_repeated_level(skedast, tmp_path):
    FRAME.write_csv(path := tmp_path / "data.csv")
    levels = "--aggregate", "all", "--aggregate", "brand"
    _, output, _ = skedast(
        "backtest", path, "--horizon", 2, "--windows", 1, "--model", "naive", "--static", "brand", *levels
    )
    table = pl.read_csv(io.StringIO(output)).filter(model="naive")
    assert table.select("level", "points").rows() == [("series", 12), ("all", 2), ("brand", 4)]
