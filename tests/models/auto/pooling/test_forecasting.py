"""Short and new series in a simulated weekly panel of stores and brands, whose true means are known."""

from datetime import date, timedelta
from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import skedast as sk
from skedast.cli.main import app
from skedast.distributed import blocks, job
from skedast.models.auto import backtesting
from skedast.models.auto.network import fine_tuning

STORE_COUNT, BRAND_COUNT, LENGTH, HORIZON = 24, 6, 110, 8
HISTORY_LENGTHS = (0, 1, 4, 7, 20)
KEYS, OPTIONS = ["store", "brand"], {"id": "store,brand", "time": "ds", "target": "y"}
NOISE, ELASTICITY = 0.2, -2.0


@pytest.fixture(autouse=True)
def skip_fine_tuning(monkeypatch):
    """The network takes most of the CPU time, and has little weight in a short series' forecast."""
    monkeypatch.setattr(fine_tuning, "MAX_STEPS", 1)
    monkeypatch.setattr(backtesting, "EXAMPLE_COUNT", 1_000)


@cache
def simulate_sales():
    """Return all rows, with the true `expected` value and the `length` of history that each series keeps."""
    rng, shape = np.random.default_rng(0), (STORE_COUNT, BRAND_COUNT, LENGTH + HORIZON)
    stores, brands, weeks = np.indices(shape)
    price = np.exp(rng.normal(0, 0.15, shape))
    levels = 6 + rng.normal(0, 0.5, STORE_COUNT)[stores] + rng.normal(0, 0.8, BRAND_COUNT)[brands]
    logs = levels + rng.normal(0, 0.1, (*shape[:2], 1)) + ELASTICITY * np.log(price) + 0.5 * np.sin(weeks / 8.3)
    lengths = np.append(np.repeat(HISTORY_LENGTHS, 12), np.full(STORE_COUNT * BRAND_COUNT - 60, LENGTH))
    columns = {
        "store": stores,
        "brand": np.array(list("abcdef"))[brands],
        "week": weeks,
        "price": price,
        "y": np.exp(logs + rng.normal(0, NOISE, shape)),
        "expected": np.exp(logs + NOISE**2 / 2),
        "length": np.broadcast_to(rng.permutation(lengths).reshape(*shape[:2], 1), shape),
    }
    frame = pl.DataFrame({name: values.ravel() for name, values in columns.items()})
    return frame.with_columns(ds=date(2022, 1, 3) + pl.duration(weeks="week")).filter(
        pl.col("week") >= LENGTH - pl.col("length")
    )


def get_history(rows=None):
    return (
        (simulate_sales() if rows is None else rows).filter(pl.col("week") < LENGTH).select(*KEYS, "ds", "y", "price")
    )


def get_future(rows=None):
    return (simulate_sales() if rows is None else rows).filter(pl.col("week") >= LENGTH).select(*KEYS, "ds", "price")


@cache
def forecast_sales():
    return sk.forecast(get_history(), HORIZON, future=get_future(), **OPTIONS)


@cache
def summarize_sales():
    return forecast_sales().summary()


@cache
def fit_long_series():
    return sk.Auto().fit(get_history(simulate_sales().filter(length=LENGTH)), known="price", **OPTIONS)


def join_truth(forecast, length):
    return forecast.to_polars().join(simulate_sales().filter(length=length), on=[*KEYS, "ds"])


def compute_relative_error(rows):
    return (rows["mean"] / rows["expected"]).log().abs().mean()


@pytest.mark.parametrize("length", HISTORY_LENGTHS)
def test_mean_of_short_series_is_near_true_mean(length):
    rows = join_truth(forecast_sales(), length)
    assert len(rows) == 12 * HORIZON
    assert compute_relative_error(rows) < (0.25 if length < 2 else 0.15)


def test_intervals_of_short_series_have_nominal_coverage():
    rows = pl.concat(join_truth(forecast_sales(), length) for length in HISTORY_LENGTHS)
    assert 0.9 <= rows["y"].is_between(rows["lo_95"], rows["hi_95"]).mean() <= 0.99


def test_pooled_weight_falls_with_history_length():
    rows = summarize_sales().join(simulate_sales().select(*KEYS, "length").unique(), on=KEYS)
    weights = dict(rows.select("length", "pooled_weight").iter_rows())
    assert 1 == weights[0] == weights[4] > weights[7] > weights[20] > weights[LENGTH] == 0


def test_new_series_has_status_new():
    summary = summarize_sales().filter(observed=0)
    assert summary.select("status", "model").rows() == [("new", "auto(pooled)")] * 12
    assert any(note.startswith("12 series new") for note in forecast_sales().notes)


def test_new_series_responds_to_price_with_panel_elasticity():
    raised = get_future().with_columns(price=pl.col("price") * (1 + 0.1 * (pl.col("ds") == pl.col("ds").max())))
    before, after = (join_truth(fit_long_series().forecast(HORIZON, future=rows), 0) for rows in (get_future(), raised))
    ratios = (after["median"] / before["median"]).filter(after["ds"] == after["ds"].max())
    np.testing.assert_allclose(ratios, 1.1**ELASTICITY, rtol=0.02)


def test_unseen_brand_has_wider_interval_than_known_brand():
    rows = get_future().filter(store=0, brand="a")
    future = pl.concat([get_future(), *(rows.with_columns(store=pl.lit(99, pl.Int64), brand=pl.lit(x)) for x in "az")])
    result = fit_long_series().forecast(1, future=future).to_polars().filter(store=99)
    known, unseen = (result["hi_95"] / result["lo_95"]).log()
    assert unseen > 1.2 * known


def test_total_of_new_series_includes_level_error():
    is_new = (summarize_sales()["status"] == "new").to_numpy()
    logs = np.log(forecast_sales().sample(200)[is_new])
    # The error of the level, at least 0.1, is common to all steps; independent noise would average out.
    assert logs.mean(axis=1).std(axis=1).min() > np.sqrt(0.1**2 + NOISE**2 / HORIZON)


def test_update_pools_added_series_from_saved_state(tmp_path):
    fit_long_series().save(tmp_path / "fit.skedast")
    short = get_history(simulate_sales().filter(pl.col("length") < LENGTH))
    forecast = sk.update(tmp_path / "fit.skedast", short, HORIZON, future=get_future())
    assert compute_relative_error(join_truth(forecast, 4)) < 0.15
    assert compute_relative_error(join_truth(forecast, 0)) < 0.25


def test_update_moves_new_series_to_new_end():
    rows = simulate_sales().filter(pl.col("week") == LENGTH, pl.col("length") > 0).select(*KEYS, "ds", "y", "price")
    forecast = forecast_sales().fit.update(rows).forecast(2)
    assert forecast.to_polars()["ds"].unique().sort().to_list() == [rows["ds"][0] + timedelta(7 * n) for n in (1, 2)]
    assert compute_relative_error(join_truth(forecast, 0)) < 0.25


def test_update_with_first_value_ends_status_new():
    rows = simulate_sales().filter(week=LENGTH).select(*KEYS, "ds", "y", "price")
    assert not any("series new" in note for note in forecast_sales().fit.update(rows).forecast(1).notes)


def test_blocks_give_the_forecasts_of_the_complete_panel(monkeypatch):
    monkeypatch.setattr(blocks, "LARGE_INPUT_THRESHOLD", 0)
    monkeypatch.setattr(job, "MAX_BLOCK_VALUES", 5_000)
    actual = sk.forecast(get_history(), HORIZON, future=get_future(), engine="blocks", **OPTIONS)
    assert_frame_equal(actual.to_frame(), forecast_sales().to_frame(), rel_tol=1e-5)


def test_forecast_of_short_series_does_not_depend_on_horizon():
    actual = forecast_sales().fit.forecast(1).to_polars()
    assert_frame_equal(actual, forecast_sales().to_polars().filter(ds=actual["ds"][0]), rel_tol=1e-5)


def test_model_without_support_notes_omitted_series():
    forecast = sk.forecast(get_history(), 1, future=get_future(), model=sk.Naive().with_covariates(), **OPTIONS)
    assert len(forecast.to_frame()) == STORE_COUNT * BRAND_COUNT - 12
    assert any(note.startswith("Left out 12 series") for note in forecast.notes)


def test_new_series_that_starts_within_horizon_is_forecast():
    future = get_future(simulate_sales().filter((pl.col("length") > 0) | (pl.col("week") > LENGTH)))
    rows = join_truth(fit_long_series().forecast(2, future=future), 0)
    assert compute_relative_error(rows.filter(week=LENGTH + 1)) < 0.25


def simulate_panel(means, sample, short_length):
    """Return the history and the test rows of series with constant `means`. Every second series is short."""
    series, times = np.indices((len(means), 60))
    rows = pl.DataFrame({"unique_id": series.ravel(), "ds": times.ravel(), "y": sample(means[series]).ravel() * 1.0})
    rows = rows.filter((pl.col("unique_id") % 2 == 0) | (pl.col("ds") >= 52 - short_length))
    return rows.filter(pl.col("ds") < 52), rows.filter(pl.col("ds") >= 52, pl.col("unique_id") % 2 == 1)


@pytest.mark.parametrize("kind", ["counts", "signed", "scales"])
def test_short_series_has_calibrated_intervals_on_any_scale(kind):
    rng = np.random.default_rng(1)
    means, sample = {
        "counts": (rng.gamma(2, 0.4, 120), rng.poisson),
        "signed": (rng.normal(0, 1, 120), lambda mean: rng.normal(mean, 2)),
        "scales": (10 ** rng.uniform(-6, 9, 120), lambda mean: mean * rng.lognormal(0, 0.2, mean.shape)),
    }[kind]
    history, test = simulate_panel(means, sample, 3)
    rows = sk.forecast(history, 8, season=1).to_polars().join(test, on=["unique_id", "ds"])
    assert 0.9 <= rows["y"].is_between(rows["lo_95"], rows["hi_95"]).mean() <= 0.995
    scales = means[rows["unique_id"]] if kind == "scales" else 2.0 if kind == "signed" else means.mean()
    assert abs(((rows["mean"].to_numpy() - means[rows["unique_id"]]) / scales).mean()) < 0.15


def test_level_unlike_the_panel_is_not_shrunk_to_it():
    rng = np.random.default_rng(2)
    history, _ = simulate_panel(np.array([100.0, 1e6, *[100.0] * 38]), lambda mean: rng.normal(mean, mean / 20), 3)
    np.testing.assert_allclose(
        sk.forecast(history, 1, season=1).to_polars().filter(unique_id=1)["mean"], 1e6, rtol=0.15
    )


def test_rolling_forecast_of_short_series_ignores_later_values_of_others():
    rng = np.random.default_rng(4)
    history, _ = simulate_panel(np.full(10, 100.0), lambda mean: rng.normal(mean, 5), 5)
    altered = history.with_columns(y=pl.col("y") * (1 + (pl.col("ds") >= 50)))
    expected, actual = (sk.Auto().rolling_forecast(rows, 2, windows=1, season=1) for rows in (history, altered))
    assert_frame_equal(actual.to_frame(), expected.to_frame(), check_exact=True)


def test_command_forecasts_new_series_from_static_covariate(tmp_path):
    rng = np.random.default_rng(3)
    history, _ = simulate_panel(np.repeat([100.0, 900.0], 15), lambda mean: rng.normal(mean, mean / 20), 52)
    history.with_columns(size=pl.when(pl.col("unique_id") < 15).then(pl.lit("S")).otherwise(pl.lit("L"))).write_csv(
        tmp_path / "history.csv"
    )
    pl.DataFrame({"unique_id": [50, 51], "ds": 52, "size": ["S", "L"]}).write_csv(tmp_path / "future.csv")
    paths = [str(tmp_path / name) for name in ("history.csv", "future.csv", "out.csv")]
    app(
        ["forecast", paths[0], "--horizon", "2", "--static", "size", "--future", paths[1], "--output", paths[2]],
        standalone_mode=False,
    )
    np.testing.assert_allclose(pl.read_csv(paths[2])["median"][-4:], [100, 100, 900, 900], rtol=0.1)


def test_new_series_gets_recurring_date_effect_of_panel():
    days = pl.date_range(date(2021, 1, 1), date(2024, 12, 24), eager=True)
    rows = pl.DataFrame({"unique_id": list("abcde")}).join(days.to_frame("ds"), how="cross")
    noise = np.random.default_rng(5).lognormal(0, 0.05, len(rows))
    rows = rows.with_columns(y=pl.Series(100 * noise) * (1 + 4 * (pl.col("ds").dt.strftime("%m%d") == "1224")))
    history = rows.filter(pl.col("ds") < days[-2], pl.col("unique_id") != "e")
    future = rows.filter(pl.col("ds") >= days[-2]).drop("y")
    ordinary, peak = sk.forecast(history, 2, future=future).to_polars().filter(unique_id="e")["mean"]
    assert peak / ordinary == pytest.approx(5, rel=0.15)


@pytest.mark.parametrize("jump", [1e3, 1e9, 1e60])
def test_short_signed_series_is_unaffected_by_jumps_of_other_series(jump):
    values = np.random.default_rng(0).normal(size=(6, 30))
    values[0, 15:] += jump
    values[1, 9] += jump
    frame = pl.DataFrame({"id": np.repeat(list("abcdef"), 30), "t": np.tile(np.arange(30), 6), "y": values.ravel()})
    forecast = sk.forecast(frame.filter((pl.col("id") != "f") | (pl.col("t") >= 26)), 3, id="id", time="t")
    assert forecast.to_frame().filter(id="f")["mean"].abs().max() < 2
