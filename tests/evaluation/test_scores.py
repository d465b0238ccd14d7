import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.stats import lognorm, norm

import skedast as sk
from skedast.evaluation.scores import KNOTS, compute_crps

from support import make_long_frame, make_noise, make_seasonal_series, make_varied_series, replace_values

SERIES = make_varied_series()
DECILES = ["lo_80", "lo_60", "lo_40", "lo_20", "median", "hi_20", "hi_40", "hi_60", "hi_80"]


@pytest.fixture(scope="module")
def result():
    return sk.backtest(make_long_frame(SERIES), "ets", 6, windows=3, step=4, season=12, levels="20,40,60,80,95")


def compute_reference_losses(result):
    """Return one row of losses per point, computed from the metrics' definitions."""
    rows = []
    for row in result.forecasts("ets").drop_nulls("actual").to_dicts():
        y, history = row["actual"], SERIES[row["unique_id"]][: row["origin"]]
        lag = 12 if len(history) > 12 else 1
        scale, error = np.nanmean(np.abs(history[lag:] - history[:-lag])), abs(y - row["median"])
        pinball = [
            max(p * (y - row[q]), (p - 1) * (y - row[q])) for q, p in zip(DECILES, np.arange(1, 10) / 10, strict=True)
        ]
        exceedance = max(row["lo_95"] - y, 0) + max(y - row["hi_95"], 0)
        rows.append(
            {
                "unique_id": row["unique_id"],
                "step": row["ds"] - row["origin"],
                "mase": error / scale,
                "sql": 2 * np.mean(pinball) / scale,
                "msis": (row["hi_95"] - row["lo_95"] + 40 * exceedance) / scale,
                "cover_80": float(row["lo_80"] <= y <= row["hi_80"]),
                "mae": error,
                "rmse": (y - row["mean"]) ** 2,
                "mape": 100 * error / y if y else None,
                "smape": 200 * error / (y + row["median"]) if error else 0.0,
                "bias": row["mean"] - y,
            }
        )
    return pl.DataFrame(rows)


def test_scores_equal_mean_of_per_series_means(result):
    by_series = compute_reference_losses(result).drop("step").group_by("unique_id", maintain_order=True).mean()
    for by, expected in {"series": by_series, "model": by_series.mean()}.items():
        expected = expected.drop("unique_id").with_columns(pl.col("rmse").sqrt())
        assert_allclose(result.to_frame(by).filter(model="ets").select(expected.columns), expected, rtol=1e-9)


def test_step_scores_use_per_series_weights(result):
    weight = 1 / pl.len().over("unique_id")
    losses = compute_reference_losses(result).with_columns(weight=weight)
    expected = losses.group_by("step").agg(pl.col("sql").dot("weight") / pl.sum("weight")).sort("step")
    assert_allclose(result.to_frame("step").filter(model="ets")["sql"], expected["sql"])


@pytest.mark.parametrize("by", ["series", "window", "regime", "step"])
def test_point_counts_sum_to_total_for_each_grouping(result, by):
    assert result.to_frame(by).filter(model="ets")["points"].sum() == len(compute_reference_losses(result))


def test_crps_of_normal_forecast_matches_closed_form():
    z = np.linspace(-9, 9, 101)
    expected = z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5
    assert_allclose(compute_crps(3 * (KNOTS - z[:, None])), 3 * expected)


@pytest.mark.parametrize("y", [0.2, 1.0, 2.5, 30.0])
def test_crps_of_lognormal_forecast_matches_integral(y):
    x = np.linspace(0, 60, 120_001)
    expected = ((lognorm.cdf(x, 0.5) - (x >= y)) ** 2).sum() * x[1]
    # The error comes from linear interpolation between 17 quantiles.
    assert compute_crps(np.exp(0.5 * KNOTS) - y) == pytest.approx(expected, rel=0.015)


def test_crps_of_point_forecast_equals_absolute_error():
    assert_allclose(compute_crps(np.array([-2.0, 0, 3])[:, None] + 0 * KNOTS), [2, 0, 3], atol=1e-12)


@pytest.fixture(scope="module")
def degenerate():
    frame = make_long_frame(
        {"flat": np.full(40, 5.0), "missing": replace_values(9 + make_noise(40), [-2, -3], [0, np.nan])}
    )
    return sk.backtest(frame, "ets", 4, windows=2)


def test_undefined_points_are_excluded_from_scores(degenerate):
    assert np.isfinite(degenerate.to_frame().drop("model").to_numpy()).all()
    assert degenerate.to_frame("series").filter(unique_id="flat")["mase"].is_null().all()


def test_undefined_points_are_reported(degenerate):
    assert degenerate.to_frame().select("points", "no_scale", "no_mape").unique().rows() == [(15, 8, 1)]
    for message in ("at 1 point where the value is missing", "at 8 points whose", "1 point where the value is zero"):
        assert message in repr(degenerate)


def test_ranking_falls_back_to_crps_if_sql_is_undefined():
    result = sk.backtest(np.zeros(40), "ets", 4)
    assert result.metric == "crps"
    assert "SQL is undefined everywhere" in repr(result)


def test_smape_is_zero_for_all_zero_series():
    assert sk.backtest(np.zeros(40), "ets", 4).to_frame()["smape"].to_list() == [0, 0, 0]


@pytest.mark.parametrize(("factor", "regime"), [(0.1, "calm"), (10, "wild")])
def test_regime_uses_only_values_before_origin(factor, regime):
    scales = np.concatenate([np.ones(100), np.full(24, factor), np.full(6, 1 / factor)])
    table = sk.backtest(make_seasonal_series(130) + (scales - 1) * make_noise(130), "naive", 6, windows=1, season=12)
    assert set(table.to_frame("regime").filter(pl.col("points") > 0)["regime"]) == {regime}


def test_regimes_are_equally_frequent_for_white_noise():
    table = sk.backtest(make_noise(6_000), "naive", 1, windows=5_000, refit=False).to_frame("regime")
    # 5,000 origins are about 400 independent 12-step windows, so the standard error is 0.024.
    assert_allclose(table["points"] / 5_000, 1 / 3, atol=0.05)
