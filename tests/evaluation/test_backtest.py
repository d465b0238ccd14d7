from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import skedast as sk
from skedast.catalog import TRANSFORMS
from skedast.core.cross_series import is_local_model
from skedast.core.registry import build_model
from skedast.evaluation import refit_schedule

from support import MODELS, make_long_frame, make_noise, make_seasonal_series, make_varied_series, to_float_matrix

FRAME = make_long_frame(make_varied_series())
REFIT_OPTIONS = [{}, {"refit": False}, {"sliding": 40}, {"sliding": 40, "refit": False}]


@dataclass(frozen=True)
class GlobalDrift(sk.Model):
    """A naive model whose drift depends on every value and covariate of the panel."""

    def estimate(self, panel):
        drift = np.nanmean(panel.values) + panel.covariate_values.sum()
        return replace(sk.Naive().estimate(replace(panel, covariates=())), drift=np.full(len(panel), drift))


@dataclass(frozen=True)
class FailingETS(sk.Model):
    """ETS that forecasts NaN for series with a zero, or raises for all series if `raises_error`."""

    is_local = True
    raises_error: bool = False

    def estimate(self, panel):
        if self.raises_error:
            raise ArithmeticError("singular matrix")
        estimate = sk.ETS().estimate_forms(panel)
        estimate.members.parameters[panel.minima[estimate.members.series] == 0] = np.nan
        return estimate


def make_staggered_frame(count):
    """Return `count` series that end at times 0, -1, -2 and so on."""
    frame = make_long_frame([make_seasonal_series(70, seed=seed) for seed in range(count)])
    return frame.with_columns(pl.col("ds") - pl.col("unique_id").str.slice(1).cast(int))


def compute_forecasts(frame, model, **options):
    return sk.backtest(frame, {"model": model}, 4, windows=2, season=12, **options).forecasts("model").drop("actual")


def assert_no_leakage(frame, model, cutoff, **options):
    values = pl.exclude("unique_id", "ds")
    perturbed = frame.with_columns(pl.when(pl.col("ds") > cutoff).then(values * -3 + 50).otherwise(values))
    before, after = compute_forecasts(frame, model, **options), compute_forecasts(perturbed, model, **options)
    is_before_cutoff = before["origin"] <= cutoff
    assert is_before_cutoff.any()
    assert np.isfinite(to_float_matrix(before)).all()
    assert_frame_equal(before.filter(is_before_cutoff), after.filter(is_before_cutoff), check_exact=True)
    assert (to_float_matrix(before.filter(~is_before_cutoff)) != to_float_matrix(after.filter(~is_before_cutoff))).any()


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name in ("auto", "bart", "spline", "trees", "ets+trees")))
        for name in [*MODELS, "ets+trees", *(f"theta --transform {name}" for name in TRANSFORMS)]
    ],
)
def test_forecast_ignores_values_after_origin(name):
    assert_no_leakage(make_staggered_frame(2), name, -8)


@pytest.mark.parametrize("options", REFIT_OPTIONS)
@pytest.mark.parametrize(("count", "cutoff"), [(3, -9), (3, -6), (30, -20), (30, -11)])
def test_global_model_ignores_later_values_of_all_series(options, count, cutoff):
    frame = make_staggered_frame(count).with_columns(rain=pl.col("y") ** 2)
    assert_no_leakage(frame, GlobalDrift(), cutoff, past="rain", **options)


def test_global_model_uses_other_series_up_to_origin():
    frame = make_staggered_frame(3)
    for row in compute_forecasts(frame, GlobalDrift()).filter(pl.col("ds") == pl.col("origin") + 1).to_dicts():
        history = frame.filter(pl.col("ds") <= row["origin"])
        last = history.filter(unique_id=row["unique_id"])["y"][-1]
        assert row["median"] == pytest.approx(last + history["y"].mean())


def test_global_fits_are_shared_with_many_end_times():
    splits = sk.backtest(make_staggered_frame(40), "naive", 4, windows=2).losses.splits
    batches = list(refit_schedule.iter_refit_batches(splits, GlobalDrift()))
    assert len(batches) <= 8  # 4 fits per window
    assert sorted(np.concatenate([batch.origin_indices for batch in batches])) == list(range(80))
    for batch in batches:
        assert (
            batch.stops[batch.segment_indices] >= 0.8 * splits.origins.lengths[batch.origin_indices]
        ).all()  # 20% staleness


def test_per_series_models_are_local():
    names = ["naive", "seasonal-naive", "drift", "theta", "ets", "arima", "regression", "stl", "garch", "ensemble"]
    assert all(is_local_model(build_model(name, "log,diff", "ewma")) for name in names)


def test_ensemble_with_global_member_is_not_local():
    assert not is_local_model(sk.Ensemble(["ets", GlobalDrift()]).with_transform(sk.Log()))


@pytest.mark.parametrize("sliding", [None, 30])
def test_refit_matches_forecast_from_truncated_history(sliding):
    actual = compute_forecasts(FRAME, "ets", sliding=sliding)
    for origin in (-8, -4):
        history = FRAME.filter(pl.col("ds").is_between(origin - (sliding or 999) + 1, origin))
        expected = sk.forecast(history, 4, model="ets", season=12).to_frame()
        assert_frame_equal(actual.filter(origin=origin).drop("origin"), expected, rel_tol=1e-9)


def test_backtest_without_refit_matches_rolling_forecast():
    expected = sk.ETS().rolling_forecast(FRAME, 4, windows=2, season=12).to_frame()
    assert_frame_equal(compute_forecasts(FRAME, "ets", refit=False), expected, rel_tol=1e-9)


@pytest.mark.parametrize("options", REFIT_OPTIONS)
def test_scores_are_independent_of_batching(options, monkeypatch):
    def compute_table(threads):
        return sk.backtest(FRAME, "theta", 4, season=12, threads=threads, **options).to_frame("step")

    expected = compute_table(1)
    monkeypatch.setattr(refit_schedule, "FIT_BATCH_SIZE", 150)
    monkeypatch.setattr(refit_schedule, "FORECAST_BATCH_SIZE", 8)
    assert_frame_equal(compute_table(3), expected, rel_tol=1e-12)


@pytest.mark.parametrize("unit", [1e-90, 1e90])
def test_scaled_metrics_are_scale_invariant(unit):
    expected, scaled = (
        sk.backtest(frame, "drift", 4, season=12).to_frame().select("mase", "sql", "msis", "gap_se", "mape")
        for frame in (FRAME, FRAME.with_columns(pl.col("y") * unit))
    )
    assert_allclose(scaled, expected)


@pytest.fixture(scope="module")
def failed_backtest():
    return sk.backtest(FRAME, {"ets": "ets", "some": FailingETS(), "all": FailingETS(True)}, 4, season=12)


def test_failed_forecasts_get_worst_scores(failed_backtest):
    table = failed_backtest.to_frame()
    by_series = failed_backtest.to_frame("series").filter(unique_id="zeros").sort("sql")
    assert table["points"].n_unique() == 1
    assert (table["model"][0], table["model"][-1]) == ("ets", "all")
    assert set(by_series["model"][-2:]) == {"some", "all"}
    assert by_series["cover_95"][-1] == 0


def test_failed_origins_are_reported(failed_backtest):
    table = failed_backtest.to_frame()
    assert dict(table.filter(pl.col("failed") > 0).select("model", "failed").rows()) == {"some": 5, "all": 29}
    assert "'all' failed at 29 of 29 origins" in repr(failed_backtest)
    assert "singular matrix" in repr(failed_backtest)


def test_failure_penalty_is_included_in_step_scores(failed_backtest):
    steps = failed_backtest.to_frame("step").filter(model="all")
    # Not exact, because missing values give the steps unequal weights.
    assert steps["sql"].mean() == pytest.approx(failed_backtest.to_frame()["sql"][-1], rel=0.02)


def test_short_series_are_excluded_with_note():
    frame = make_long_frame(
        {"long": make_noise(60), "part": make_noise(15), "tiny": make_noise(5), "void": np.full(60, np.nan)}
    )
    result = sk.backtest(frame, "ets", 4)
    assert result.to_frame("series").filter(model="ets")["points"].to_list() == [20, 8, 0, 0]
    assert "Left out 2 series ('tiny', 'void')" in repr(result)
    assert "Left out 3 windows of 1 series ('part')" in repr(result)


def test_models_receive_only_supported_covariates():
    spend = make_noise(96, 1)
    frame = make_long_frame([make_seasonal_series() + 9 * spend]).with_columns(spend=spend, rain=make_noise(96, 2))
    result = sk.backtest(frame, "ets,regression", 6, season=12, known="spend", past="rain")
    errors = dict(result.to_frame().select("model", "mae").rows())
    # Omitting 9 * spend costs an MAE of at least 9 * sqrt(2 / pi) = 7.2, against 0.8 for unit noise.
    assert max(errors["ets"], errors["regression"]) < 1.5 < 6 < min(errors["naive"], errors["seasonal-naive"])
    assert "without 'rain': 'ets', 'regression'" in repr(result)
    assert "without 'spend', 'rain': 'naive', 'seasonal-naive'" in repr(result)


@pytest.mark.parametrize(
    ("models", "labels"),
    [
        ("ets(form=A,N,N, alpha=0.3), naive,naive", ["ets(form=A,N,N, alpha=0.3)", "naive"]),
        ("drift --transform log,diff,theta", ["drift --transform log,diff", "theta", "naive"]),
        ([sk.Theta(2), "drift"], ["Theta(theta=2)", "drift", "naive"]),
        ({"mine": sk.Drift()}, ["mine", "naive"]),
    ],
)
def test_candidate_labels_include_baselines(models, labels):
    result = sk.backtest(make_seasonal_series(), models, 4)
    assert [candidate.label for candidate in result.candidates] == [*labels, "seasonal-naive"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 200}, "Reduce `horizon`"),
        ({"horizon": None}, "horizon=28"),
        ({"windows": 0}, "`windows` must"),
        ({"sliding": 2}, "`sliding` must"),
        ({"metric": "bias"}, "Unknown `metric` 'bias'"),
        ({"models": []}, "1 to 100 models"),
        ({"models": "etz"}, "Did you mean 'ets'"),
        ({"models": "ets --horizon 3"}, "Unknown model option 'horizon'"),
        ({"models": "ets(AAA)"}, "seasonal period is 1"),
    ],
)
def test_invalid_option_raises_input_error(options, message):
    with pytest.raises(sk.InputError, match=message):
        sk.backtest(make_seasonal_series(), **{"models": "ets", "horizon": 4} | options)


@pytest.mark.parametrize("by", ["model", "step", "size"])
def test_pooled_scores_match_sums_over_forecasts(by):
    frame = FRAME.with_columns(size=pl.col("unique_id").str.len_chars() > 4)
    result = sk.backtest(frame, "drift", 4, season=12, static="size")
    rows = result.forecasts("drift").drop_nulls("actual").join(frame.select("unique_id", "size").unique(), "unique_id")
    total = pl.col("actual").abs().sum() / 100
    expected = rows.group_by(rows.select(model=0, step=pl.col("ds") - pl.col("origin"), size="size")[by]).agg(
        wape=(pl.col("median") - pl.col("actual")).abs().sum() / total,
        bias_pct=(pl.col("mean") - pl.col("actual")).sum() / total,
    )
    actual = result.to_frame(by).filter(model="drift")
    assert_allclose(actual.select("wape", "bias_pct"), expected.sort(by).drop(by))


def test_volume_weighting_weights_series_by_actual_total():
    result = sk.backtest(FRAME, "drift", 4, season=12, weighting="volume")
    volumes = result.forecasts("drift").group_by("unique_id").agg(pl.col("actual").abs().sum())
    by_series = result.to_frame("series").filter(model="drift").join(volumes, "unique_id")
    expected = np.average(by_series["mae"], weights=by_series["actual"])
    assert result.to_frame().filter(model="drift")["mae"].item() == pytest.approx(expected)


def test_sample_option_limits_series_with_note():
    result = sk.backtest(FRAME, model="drift", horizon=4, sample=2)
    assert result.to_frame("series")["unique_id"].n_unique() == 2
    assert "Sampled 2 of 6" in repr(result)


def test_to_frame_with_pandas_input_returns_pandas():
    result = sk.backtest(FRAME.to_pandas(), model="drift", horizon=4, sample=2)
    assert isinstance(result.to_frame("series"), pd.DataFrame)


def test_plot_labels_models_in_ranking_order():
    result = sk.backtest(FRAME, "theta", 4, season=12)
    labels = [text.get_text() for text in result.plot().axes[0].get_yticklabels()]
    assert labels == result.to_frame()["model"].to_list()
