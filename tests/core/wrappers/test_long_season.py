import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import skedast as sk

from support import compute_forecast_columns, make_long_frame, make_noise

MODELS = ["ets", "theta", "stl"]
DAILY, WEEKLY = [7, 365.25], [52.18]


def make_wave(length, period):
    return np.sin(2 * np.pi * np.arange(length) / period + 1)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("seasons", "length", "horizon"), [(DAILY, 730, 270), (DAILY, 1095, 270), (WEEKLY, 120, 40)])
def test_annual_wave_is_continued(model, seasons, length, horizon):
    expected = 100 + 30 * make_wave(length + horizon, seasons[-1])
    y = expected[:length] + 2 * np.random.default_rng(0).standard_normal(length)
    assert_allclose(compute_forecast_columns(y, horizon, model, seasons)["mean"], expected[length:], atol=4)


def test_wave_proportional_to_level_keeps_growing():
    expected = (100 + 0.2 * np.arange(1300)) * np.exp(0.3 * make_wave(1300, 365.25))
    y = expected[:1100] * np.exp(0.02 * np.random.default_rng(0).standard_normal(1100))
    y[300:340] = np.nan
    assert_allclose(compute_forecast_columns(y, 200, "ets", DAILY)["mean"], expected[1100:], rtol=0.04)


def test_wave_is_rarely_found_in_random_walks():
    walks = 500 + np.random.default_rng(0).standard_normal((200, 160)).cumsum(axis=1)
    summary = sk.Theta().fit(make_long_frame(walks), season=WEEKLY).summary()
    assert summary["model"].str.contains("Fourier").mean() < 0.03


@pytest.mark.parametrize("model", MODELS)
def test_wave_in_one_series_does_not_change_another(model):
    flat, wavy = 100 + make_noise(130), 100 + 30 * make_wave(150, 52.18) + make_noise(150)
    together = sk.forecast(make_long_frame([flat, wavy]), 20, model=model, season=WEEKLY).columns()["hi_95"]
    assert_array_equal(together, [compute_forecast_columns(y, 20, model, WEEKLY)["hi_95"] for y in (flat, wavy)])


def test_later_origins_continue_wave():
    y = 100 + 30 * make_wave(200, 52.18) + make_noise(200)
    forecast = sk.Theta().rolling_forecast(y, 10, windows=5, step=10, season=WEEKLY)
    assert_allclose(forecast.columns()["mean"].ravel(), 100 + 30 * make_wave(200, 52.18)[150:], atol=3)
