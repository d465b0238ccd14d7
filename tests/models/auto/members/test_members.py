"""The members' kernels, checked against reference implementations, known signals and leakage."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skedast.models.auto.members.autoregression import Autoregression, forecast_autoregressions
from skedast.models.auto.members.deseasonalized_smoothing import fit_deseasonalized
from skedast.models.auto.members.discounted_trend import forecast_discounted_trend
from skedast.models.auto.members.holt_winters import forecast_holt_winters
from skedast.models.auto.members.kernel_support import ForecastGrid
from skedast.models.auto.members.registry import forecast_seasonal_medians

from support import make_noise

STEPS = np.array([1, 2, 5, 12, 13, 30])
LAGS = np.array([1, 2, 11, 12, 13])
FORECASTERS = {
    "seasonal median": lambda y, grid: forecast_seasonal_medians(y, grid, 12, 3),
    "theta": lambda y, grid: fit_deseasonalized(y, grid, (12,)).forecast_theta(),
    "two seasons": lambda y, grid: fit_deseasonalized(y, grid, (4, 12.2), np.sin(y)).forecast_damped_trend(24),
    "holt-winters": lambda y, grid: forecast_holt_winters(y, grid, 4, 12).forecasts,
    "discounted trend": lambda y, grid: forecast_discounted_trend(y, grid, 12, 100),
    "autoregression": lambda y, grid: forecast_autoregressions([Autoregression(y, 0, 0.5)], grid, LAGS)[0],
    "differenced ar": lambda y, grid: forecast_autoregressions([Autoregression(y, 12, 3)], grid, LAGS)[0],
}


def build_grid(length, ends, series_count=1):
    """Return a grid with the origins `ends` in each of `series_count` series."""
    offsets = np.arange(series_count + 1)
    return ForecastGrid(
        offsets * length,
        offsets * len(ends),
        np.tile(ends, series_count),
        np.tile(STEPS, (series_count * len(ends), 1)),
    )


def compute_sine(t):
    return np.sin(t * np.pi / 6)


@pytest.mark.parametrize("name", FORECASTERS)
def test_forecast_is_independent_of_later_values_and_other_series(name):
    y, ends = compute_sine(np.arange(90)) + 0.3 * make_noise(90), [1, 2, 13, 40, 60, 90]
    expected = FORECASTERS[name](y, build_grid(90, ends))
    actual = FORECASTERS[name](
        np.concatenate([make_noise(90, 1), y[:60], 9 * make_noise(30, 2)]), build_grid(90, ends, 2)
    )
    assert np.isfinite(expected).all()
    assert_array_equal(actual[len(ends) : -1], expected[:-1])


@pytest.mark.parametrize("name", [name for name in FORECASTERS if name != "two seasons"])
def test_forecast_extrapolates_sine_wave(name):
    y = compute_sine(np.arange(600)) + 0.03 * make_noise(600)
    # 4 noise stds.
    assert_allclose(FORECASTERS[name](y, build_grid(600, [595]))[0], compute_sine(594 + STEPS), atol=0.12)


@pytest.mark.parametrize(("period", "cycles"), [(1, 1), (1, 6), (12, 1), (7, 4), (12, 5)])
def test_seasonal_medians_match_numpy(period, cycles):
    y = make_noise(50)
    expected = [np.median(y[:47][::-1][-step % period :: period][: min(cycles, 47 // period)]) for step in STEPS]
    assert_allclose(forecast_seasonal_medians(y, build_grid(50, [47]), period, cycles)[0], expected)


def test_autoregression_recovers_ar1_forecasts():
    y = make_noise(3_000)
    for t in range(1, len(y)):
        y[t] += 0.8 * y[t - 1]
    y[-1] = 4
    # The error is the sampling error of the fitted coefficient and mean. Its measured maximum is 0.346, at step 5.
    forecasts = forecast_autoregressions([Autoregression(y, 0, 1)], build_grid(3_000, [3_000]), LAGS[:1])
    assert_allclose(forecasts[0, 0], 4 * 0.8**STEPS, atol=0.35)


def test_autoregressions_in_one_call_match_separate_calls():
    grid = build_grid(200, [1, 5, 12, 13, 30, 31, 150, 151, 152, 200])
    settings = [(0, 3.0, None), (12, 5.0, None), (1, 2.0, 2), (300, 1.0, None)]
    models = [Autoregression(make_noise(200, seed).cumsum(), *setting) for seed, setting in enumerate(settings)]
    expected = [forecast_autoregressions([model], grid, LAGS[: model.lag_count])[0] for model in models]
    assert_allclose(forecast_autoregressions(models, grid, LAGS), expected, rtol=1e-10)


def test_theta_on_linear_series_extrapolates_half_the_slope():
    forecasts = fit_deseasonalized(np.arange(400) / 100, build_grid(400, [400]), ()).forecast_theta()
    assert np.diff(forecasts[0, :2]) == pytest.approx(0.005, rel=0.02)  # damping removes 1.5%


def test_discounted_trend_on_linear_series_extrapolates_the_slope():
    forecasts = forecast_discounted_trend(np.arange(400) / 100, build_grid(400, [400]), 1, 100)
    assert_allclose(forecasts[0], (399 + STEPS) / 100, atol=0.02)  # damping removes 0.011 at step 30


def test_seasonal_profile_of_white_noise_is_shrunk():
    # Without shrinkage, the expected mean absolute value is at least 0.8 / sqrt(20 cycles) = 0.18.
    assert np.abs(fit_deseasonalized(make_noise(240), build_grid(240, [240]), (12,)).season).mean() < 0.15
