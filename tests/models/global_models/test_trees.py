import importlib
import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.neighbors import KNeighborsRegressor

import skedast as sk
from skedast.errors import InputError
from skedast.models.global_models import regressor_backends
from skedast.models.global_models.interval_calibration import compute_design_effect
from skedast.models.global_models.smoother import smooth_panel

from support import make_long_frame, make_noise, make_seasonal_series, replace_values


def make_logistic_maps(count=30, length=120):
    """Return deterministic series that have no linear autocorrelation."""
    y = np.empty((count, length))
    y[:, 0] = np.random.default_rng(0).uniform(0.1, 0.9, count)
    for t in range(1, length):
        y[:, t] = 3.99 * y[:, t - 1] * (1 - y[:, t - 1])
    return y - 0.5


def compute_one_step_mae(model, y):
    result = model.rolling_forecast(make_long_frame(y), 1, windows=10, threads=1)
    return np.abs(result.columns()["median"].reshape(-1, 10) - y[:, -10:]).mean()


@pytest.fixture(scope="module", params=["lightgbm", "xgboost", ExtraTreesRegressor(20)], ids=str)
def model_and_mae(request):
    if request.param == "xgboost":
        pytest.importorskip("xgboost")
    model = sk.Trees(learner=request.param)
    return model, compute_one_step_mae(model, make_logistic_maps())


@pytest.mark.slow
def test_learner_halves_ets_error_on_logistic_map(model_and_mae):
    assert model_and_mae[1] < 0.5 * compute_one_step_mae(sk.ETS(), make_logistic_maps())


@pytest.mark.slow
def test_learner_is_deterministic(model_and_mae):
    model, expected = model_and_mae
    assert compute_one_step_mae(model, make_logistic_maps()) == expected


def test_trend_is_extrapolated_beyond_trained_steps():
    y = make_seasonal_series(220, slope=1.5)
    result = sk.forecast(y[:120], 100, model="trees(reach=12)", season=12).columns()
    assert np.abs(result["median"][0] - y[120:]).max() < 6  # 4% of the trend's rise over the horizon


@pytest.mark.parametrize("kind", ["noise", "walk"])
@pytest.mark.slow
def test_step_and_total_coverage_is_near_nominal(kind):
    y = np.random.default_rng(1).standard_normal((400, 112))
    y = y.cumsum(axis=1) if kind == "walk" else y
    result = sk.forecast(make_long_frame(y[:, :100]), 12, model="trees")
    columns, total, truth = result.columns(), result.total(300).columns(), y[:, 100:]
    is_inside = (columns["lo_80"] < truth) & (truth < columns["hi_80"])
    assert_allclose(is_inside.mean(axis=0)[[0, 5, 11]], 0.8, atol=0.06)  # 3 binomial standard errors for 400 series
    sums = truth.sum(axis=1, keepdims=True)
    # 4 binomial standard errors for 400 series. The totals' quantiles also have the Monte Carlo error of 300 paths.
    assert ((total["lo_80"] < sums) & (sums < total["hi_80"])).mean() == pytest.approx(0.8, abs=0.08)


@pytest.mark.slow
def test_single_series_coverage_is_near_nominal():
    is_covered = []
    for seed in range(40):
        y = make_seasonal_series(72, seed=seed, slope=0.3) + 0.5 * make_noise(72, 100 + seed).cumsum()
        columns = sk.forecast(y[:60], 12, model="trees", season=12).columns()
        is_covered.append((columns["lo_95"] < y[60:]) & (y[60:] < columns["hi_95"]))
    assert 0.9 < np.mean(is_covered) < 0.995  # the standard error is 0.01 to 0.03, for 40 series of 12 correlated steps


@pytest.fixture(scope="module")
def leading_covariate_fit():
    """A fit to series that follow a past covariate with a lag of 2, and their next values."""
    x = np.random.default_rng(2).standard_normal((20, 103))
    y = 5 * x[:, :-2] + 0.5 * np.random.default_rng(3).standard_normal((20, 101))
    frame = make_long_frame(y[:, :100]).with_columns(visits=x[:, 2:102].ravel())
    return sk.Trees().fit(frame, past="visits"), y[:, 100]


@pytest.mark.slow
def test_leading_past_covariate_reduces_error(leading_covariate_fit):
    fit, expected = leading_covariate_fit
    assert np.abs(fit.forecast(1).columns()["median"][:, 0] - expected).mean() < 2  # 4 without the covariate


@pytest.mark.slow
def test_leading_past_covariate_has_highest_importance(leading_covariate_fit):
    assert leading_covariate_fit[0].importances()["feature"][0] == "visits"


@pytest.mark.slow
def test_importances_sum_to_one(leading_covariate_fit):
    assert leading_covariate_fit[0].importances()["importance"].sum() == pytest.approx(1)


@pytest.mark.slow
def test_static_covariate_improves_drift_of_short_series():
    drifts = np.resize([0.5, -0.5], 400)
    y = (drifts[:, None] + make_noise(400 * 10).reshape(400, -1)).cumsum(axis=1)
    frame = make_long_frame(y).with_columns(kind=np.repeat(np.where(drifts > 0, "new", "old"), 10))
    with_static, without_static = sk.Trees().fit(frame, static="kind"), sk.Trees().fit(frame.drop("kind"))
    errors = [
        np.abs(fit.forecast(3).columns()["median"][:, 2] - y[:, -1] - 3 * drifts)
        for fit in (with_static, without_static)
    ]
    assert errors[0].mean() < 0.9 * errors[1].mean()
    assert not any("Ignored" in note for note in with_static.notes)


@pytest.mark.slow
def test_holiday_effect_is_recovered():
    days = pl.date_range(pl.date(2021, 1, 1), pl.date(2024, 12, 20), eager=True)
    is_christmas = ((days.dt.month() == 12) & (days.dt.day() == 25)).to_numpy()
    frame = pl.DataFrame({"day": days, "y": 100 - 40 * is_christmas + make_noise(len(days))})
    effects = sk.forecast(frame, 7, model="trees", holidays="DE").split()["effect"]
    assert_allclose(effects, [0, 0, 0, 0, -40, 0, 0], atol=3)  # 3 noise stds


def make_heteroskedastic_frame():
    stds = np.where(np.arange(400) // 50 % 2, 6, 1)
    return make_long_frame([stds * make_noise(400, seed) for seed in range(3)])


@pytest.mark.slow
def test_variance_model_passes_inverse_variance_weights_to_learner():
    calls = []

    class RecordingRegressor(ExtraTreesRegressor):
        def fit(self, rows, targets, sample_weight=None):
            calls.append((targets, sample_weight))
            return super().fit(rows, targets, sample_weight)

    sk.Trees(learner=RecordingRegressor(3)).with_variance(sk.EWMA()).fit(make_heteroskedastic_frame())
    targets, weights = calls[-1]
    assert calls[0][1] is None
    assert np.abs(targets[weights > 1]).mean() < 0.5 * np.abs(targets[weights < 0.3]).mean()  # the true ratio is 1 / 6


@pytest.mark.slow
def test_variance_model_with_unweighted_learner_raises():
    with pytest.raises(sk.InputError, match="does not accept sample weights"):
        sk.Trees(learner=KNeighborsRegressor()).with_variance(sk.EWMA()).fit(make_heteroskedastic_frame())


def test_lightgbm_forecast_is_independent_of_thread_count(monkeypatch):
    monkeypatch.setattr(regressor_backends, "ROWS_PER_THREAD", 100)
    frame = make_long_frame(make_logistic_maps())
    one, two = (sk.Trees(rounds=5).fit(frame, threads=count).forecast(3).columns() for count in (1, 2))
    assert_array_equal(one["median"], two["median"])


@pytest.mark.slow
def test_lightgbm_learner_rebuilt_from_text_gives_same_forecast():
    fit = sk.Trees().fit(make_long_frame(make_logistic_maps()))
    correction = fit.estimate.correction
    copy = regressor_backends.LightGBMTrees(str(correction.learner.serialized_model), correction.learner.importances)
    other = replace(fit, estimate=replace(fit.estimate, correction=replace(correction, learner=copy)))
    assert other.forecast(3).to_frame().equals(fit.forecast(3).to_frame())


def test_training_row_count_is_limited_by_sample():
    sizes = []

    class CountingRegressor(ExtraTreesRegressor):
        def fit(self, rows, targets):
            sizes.append(len(rows))
            return super().fit(rows, targets)

    sk.Trees(learner=CountingRegressor(3), sample=500).fit(make_long_frame(make_logistic_maps()))
    assert 300 < max(sizes) <= 500


def test_smoother_states_are_independent_of_later_values():
    y = replace_values(make_seasonal_series(80, slope=0.4), [3, 40, 41], np.nan)
    expected = np.array(smooth_panel(sk.read(y, season=12), 6.0).states)
    for length in (5, 14, 30, 60):
        assert_array_equal(smooth_panel(sk.read(y[:length], season=12), 6.0).states, expected[:, :length])


def test_missing_libgomp_error_has_install_command(monkeypatch):
    def raise_os_error(name):
        raise OSError("libgomp.so.1: cannot open shared object file")

    monkeypatch.setattr(importlib, "import_module", raise_os_error)
    with pytest.raises(InputError, match="apt-get install libgomp1"):
        regressor_backends.import_backend("lightgbm", "")


@pytest.mark.slow
def test_backends_are_imported_lazily():
    code = "import sys, skedast.core.registry; print({'lightgbm', 'xgboost', 'torch'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    "settings",
    [{"lags": 0}, {"lags": []}, {"lags": [1, -2]}, {"lags": "7"}, {"learner": "forest"}, {"learner": 3},
     {"learner": ExtraTreesRegressor}, {"rounds": 0}, {"learning_rate": None}, {"sample": 5}, {"log": "yes"}],
    ids=str,
)  # fmt: skip
def test_invalid_settings_raise(settings):
    with pytest.raises(sk.InputError):
        sk.Trees(**settings)


STEPS = np.arange(120)


@pytest.mark.parametrize("model", ["trees", "ets+trees"])
@pytest.mark.parametrize(
    "level",
    [np.where(STEPS < 110, 10, 100), np.where(STEPS < 110, 0, 100), np.where(STEPS == 115, 1000, 100)],
    ids=["step", "launch", "spike"],
)
def test_mean_is_near_level_after_shared_event(model, level):
    values = level * (1 + 0.03 * np.random.default_rng(0).standard_normal((8, len(STEPS))))
    means = sk.forecast(make_long_frame(list(values)), 28, model=model).columns()["mean"]
    assert_allclose(means.mean(axis=0), 100, rtol=0.15)  # wide intervals on the log scale raise the mean


def test_design_effect_counts_copies_of_a_series_once():
    errors, (series, positions) = np.random.default_rng(0).standard_normal(50), np.indices((8, 50)).reshape(2, -1)
    assert compute_design_effect(errors[positions], series, positions) == pytest.approx(8)
