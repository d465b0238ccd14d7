"""Contract tests for every registered model and transform."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from polars.testing import assert_frame_equal

import skedast as sk
from skedast.catalog import TRANSFORMS, VARIANCES
from skedast.core.registry import build_model
from skedast.testing import MODEL_CHECKS
from skedast.testing.model_checks import FRAME

from support import MODELS, NEEDS_TORCH, make_long_frame, make_seasonal_series, make_varied_series, to_float_matrix

SERIES = make_varied_series()
HORIZON = 6
CASES = [(name, None) for name in MODELS]
CASES += [("naive", transform) for transform in TRANSFORMS]
# The power transforms share one mapping, so with the slower model log and boxcox represent the others.
TRANSFORMED_AUTO = [("auto", name) for name in TRANSFORMS if name not in ("sqrt", "cbrt", "yeojohnson")]
CASES += TRANSFORMED_AUTO
CASES += [("ets", None, name) for name in VARIANCES if name != "constant"]
CASES += [("auto", "log", "garch", "student"), ("naive", "diff", "regression"), ("regression", None, "gjr")]
CASES += [("ensemble(weights=learned)", None), ("ensemble(combine=mixture)", None), ("ensemble", "diff")]
CASES += [(name, None) for name in ("ets+trees", "arima+trees", "theta+ets")]
CASES += [("trees", "volatility"), ("trees", None, "ewma"), ("auto", None, "regression")]
FAST_CASES = [("naive", None), ("drift", None), ("naive", "log")]
CASES = [pytest.param(case, marks=() if case in FAST_CASES else pytest.mark.slow) for case in CASES]
CASES += [pytest.param(("ets+lstm(epochs=2)", None), marks=[NEEDS_TORCH, pytest.mark.slow])]


def format_case(case):
    return "-on-".join(filter(None, case))


@pytest.fixture(params=CASES, ids=format_case)
def model(request):
    return build_model(*request.param)


@pytest.fixture(scope="module", autouse=True)
def cache_results_for_unaltered_frame():
    """Fit each model to FRAME once for all checks. Any other frame, even an equal one, is fitted again."""

    def add_cache(method):
        cached = cache(lambda model, *args, **options: method(model, FRAME, *args, **options))
        return lambda model, data, *args, **options: (
            cached(model, *args, **options) if data is FRAME else method(model, data, *args, **options)
        )

    with pytest.MonkeyPatch.context() as patch:
        for name in ("fit", "rolling_forecast"):
            patch.setattr(sk.Model, name, add_cache(getattr(sk.Model, name)))
        yield


def forecast_frame(model, frame=FRAME, **options):
    return sk.forecast(frame, HORIZON, model=model, season=12, **options)


def filter_times(start, stop, frame=FRAME):
    return frame.filter(pl.col("ds") > start, pl.col("ds") <= stop)


@cache
def fit_early_history(model):
    return model.fit(filter_times(-99, -16), season=12)


def assert_same_fit(actual, expected):
    first, second = actual.forecast(HORIZON), expected.forecast(HORIZON)
    assert_frame_equal(first.to_frame(), second.to_frame(), check_exact=True)
    assert_array_equal(first.sample(9), second.sample(9))
    assert_frame_equal(actual.summary(), expected.summary(), check_exact=True)
    assert_frame_equal(actual.residuals(), expected.residuals(), check_exact=True)


@pytest.mark.parametrize("check", MODEL_CHECKS, ids=lambda check: check.__name__)
def test_model_passes_check(model, check):
    check(model)


def test_rolling_forecast_depends_on_values_before_origin(model):
    altered = FRAME.with_columns(y=pl.when(pl.col("ds") > -9).then(50 - 3 * pl.col("y")).otherwise("y"))
    before, after = (
        model.rolling_forecast(frame, HORIZON, windows=3, step=3, season=12).to_frame().filter(origin=-6)
        for frame in (FRAME, altered)
    )
    assert (to_float_matrix(before) != to_float_matrix(after)).any()


# Other cases cover the threads of auto, and those of each transform.
@pytest.mark.parametrize("case", [case for case in CASES if case.values[0] not in TRANSFORMED_AUTO], ids=format_case)
def test_thread_count_does_not_change_results(case):
    model = build_model(*case)
    count = 20 if isinstance(model, sk.Spline | sk.BART) else 90  # enough for two chunks
    panel = sk.read(make_long_frame([make_seasonal_series(60, seed=seed) for seed in range(count)]))
    one, three = (forecast_frame(model, panel, threads=threads) for threads in (1, 3))
    assert_frame_equal(one.to_frame(), three.to_frame(), check_exact=True)
    assert_frame_equal(one.summary(), three.summary(), check_exact=True)
    assert_array_equal(one.sample(400), three.sample(400))


def test_loaded_fit_equals_saved_fit(model, tmp_path):
    fit = fit_early_history(model)
    fit.save(tmp_path / "fit.skedast")
    assert_same_fit(sk.load(tmp_path / "fit.skedast"), fit)


def test_incremental_updates_with_new_series_equal_single_update(model, tmp_path):
    late = make_long_frame({"late": make_seasonal_series(30, seed=7), "today": [5.0]})
    rows, path = pl.concat([filter_times(-16, 0), late]), tmp_path / "fit.skedast"
    fit = incremental = fit_early_history(model)
    for start, stop in ((-99, -15), (-15, -4), (-6, 0)):
        incremental.update(filter_times(start, stop, rows)).save(path)
        incremental = sk.load(path)
    assert_same_fit(incremental, once := fit.update(rows))
    assert_frame_equal(incremental.drift(), once.drift())
    forecasts = once.forecast(HORIZON).to_frame()
    assert forecasts["unique_id"].unique(maintain_order=True).to_list() == sorted([*SERIES, "late", "today"])
    assert np.isfinite(to_float_matrix(forecasts)).all()
    assert 80 < forecasts.filter(unique_id="late")["median"].mean() < 120


def test_first_zero_after_positive_fit_is_flagged(model):
    result = fit_early_history(model).update(filter_times(-16, -15).with_columns(y=0.0))
    assert np.isfinite(to_float_matrix(result.forecast(HORIZON).to_frame())).all()
    assert "a later one is not" in result.summary().filter(unique_id="growing")["reason"].item()


def test_standardized_residuals_have_unit_variance(model):
    residuals = model.fit(FRAME, season=12).residuals()
    assert residuals.columns == ["unique_id", "ds", "residual", "standardised"]
    standardized = residuals.filter(unique_id="walk")["standardised"].drop_nulls()
    # For about 70 residuals, the mean square has a standard error of 0.17.
    assert len(standardized) > 50
    assert (standardized**2).mean() == pytest.approx(1, abs=0.2)


def test_summary_has_one_row_per_series(model):
    summary = model.fit(FRAME, season=12).summary()
    assert summary["unique_id"].to_list() == list(SERIES)
    assert summary.columns[:2] == ["unique_id", "model"]
    assert summary.columns[-8:] == ["log_likelihood", "aic", "aicc", "bic", "observed", "missing", "status", "reason"]
    row = summary.filter(unique_id="gaps").row(0, named=True)
    assert (row["observed"], row["missing"], row["status"]) == (74, 6, "ok")
    if "auto(" not in row["model"]:  # which has no parameter count
        assert -2 * row["log_likelihood"] < row["aic"] < row["aicc"] < row["bic"]
