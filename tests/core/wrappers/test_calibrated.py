import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import skedast as sk

from support import compute_forecast_columns, load_air_passengers, make_long_frame

MODELS, HORIZON = ["ets", "theta", "arima", "stl"], 16


def simulate_exponential_growth(count, length):
    rng = np.random.default_rng(0)
    rates, noise_stds = rng.uniform(0.01, 0.04, (count, 1)), rng.uniform(0.02, 0.08, (count, 1))
    return 100 * np.exp(rates * np.arange(length) + noise_stds * rng.standard_normal((count, length)))


def simulate_holt(count, length):
    """Simulate ETS(A,A,N) with alpha=0.3 and beta=0.02."""
    errors = np.random.default_rng(0).standard_normal((count, length))
    earlier = errors.cumsum(axis=1) - errors
    return 500 + 0.5 * np.arange(length) + errors + 0.3 * earlier + 0.02 * earlier.cumsum(axis=1)


def forecast_holdout(y, model):
    return sk.forecast(make_long_frame(y[:, :-HORIZON]), HORIZON, model=model, season=1)


def get_covered_mask(forecast, actual):
    columns = forecast.columns()
    return (columns["lo_95"] <= actual) & (actual <= columns["hi_95"])


@pytest.mark.parametrize("model", MODELS)
def test_intervals_cover_exponential_growth(model):
    y = simulate_exponential_growth(300, 100 + HORIZON)
    assert get_covered_mask(forecast_holdout(y, model), y[:, -HORIZON:]).mean() > 0.92


@pytest.mark.parametrize("model", MODELS)
def test_intervals_of_random_walk_have_nominal_coverage(model):
    y = 500 + np.random.default_rng(0).standard_normal((400, 100 + HORIZON)).cumsum(axis=1)
    assert 0.92 < get_covered_mask(forecast_holdout(y, model), y[:, -HORIZON:]).mean() < 0.98


@pytest.mark.parametrize("length", [40, 100, 300])
def test_last_step_of_estimated_trend_has_nominal_coverage(length):
    y = simulate_holt(1_000, length + HORIZON)
    assert 0.92 < get_covered_mask(forecast_holdout(y, "ets(holt)"), y[:, -HORIZON:])[:, -1].mean() < 0.98


def test_total_of_estimated_trend_has_nominal_coverage():
    y = simulate_holt(400, 40 + HORIZON)
    total = forecast_holdout(y, "ets(holt)").total(400)
    assert 0.92 < get_covered_mask(total, y[:, -HORIZON:].sum(axis=1, keepdims=True)).mean() < 0.98


def test_total_of_biased_forecast_is_nearly_sum_of_step_widths():
    """Theta lags smooth exponential growth at every step, so the errors of the steps hardly cancel."""
    forecast = sk.forecast(100 * 1.03 ** np.arange(60), HORIZON, model="theta", season=1)
    steps, total = forecast.columns(), forecast.total(4_000).columns()
    assert (total["hi_80"] - total["median"]).item() / (steps["hi_80"] - steps["median"]).sum() > 0.93


@pytest.mark.parametrize("model", [sk.ETS, sk.Theta, sk.ARIMA, sk.STL])
def test_calibration_keeps_mean(model):
    expected, actual = (
        compute_forecast_columns(load_air_passengers(), 12, model(calibrate=calibrate), 12)["mean"]
        for calibrate in (False, True)
    )
    assert_allclose(actual, expected, rtol=1e-3)


@pytest.mark.parametrize(
    "model", ["ets(ANN, alpha=0.3{})", "theta(alpha=0.3{})", "arima(order=0,1,1{})"], ids=["ets", "theta", "arima"]
)
def test_fixed_parameters_disable_calibration_by_default(model):
    default, textbook, calibrated = (
        compute_forecast_columns(load_air_passengers(), 12, model.format(setting), 12)["hi_95"]
        for setting in ("", ", calibrate=false", ", calibrate=true")
    )
    assert_array_equal(default, textbook)
    assert (calibrated > textbook).all()


def test_variance_model_replaces_calibration():
    expected, actual = (
        compute_forecast_columns(load_air_passengers(), 12, sk.Theta(calibrate=calibrate), 12, variance="ewma")["hi_95"]
        for calibrate in (False, True)
    )
    assert_array_equal(actual, expected)


def test_calibration_keeps_mean_of_sparse_counts():
    frame = make_long_frame(np.random.default_rng(0).poisson(0.4, (200, 60)))
    assert sk.forecast(frame, 12, model="theta", season=1).columns()["mean"].mean() == pytest.approx(0.4, rel=0.1)
