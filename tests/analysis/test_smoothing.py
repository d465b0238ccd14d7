import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import skedast as sk

from support import load_air_passengers, make_long_frame, make_noise, make_varied_series, replace_values

SERIES = make_varied_series()
FRAME = make_long_frame(SERIES)


def apply_per_series(function):
    return np.concatenate([function(pd.Series(y)) for y in SERIES.values()])


@pytest.mark.parametrize(("window", "least"), [(1, 1), (5, 5), (5, 2), (31, 31), (301, 3)])
def test_moving_average_matches_pandas(window, least):
    expected = {
        "trailing": lambda y: y.rolling(window, least).mean(),
        "centred": lambda y: y.rolling(window, least, center=True).mean(),
        "leading": lambda y: y[::-1].rolling(window, least).mean()[::-1],
    }
    for align, function in expected.items():
        actual = sk.moving_average(FRAME, window, align=align, least=least).columns["average"]
        assert_allclose(actual, apply_per_series(function), atol=1e-10)


def test_even_centered_window_halves_end_weights():
    y = make_noise(30)
    actual = sk.moving_average(y, 4, align="centred").columns["average"]
    assert_allclose(actual[2:-2], np.convolve(y, np.array([1, 2, 2, 2, 1]) / 8, "valid"))


@pytest.mark.parametrize("align", ["centred", "leading"])
def test_moving_average_with_lookahead_to_panel_raises(align):
    with pytest.raises(sk.InputError, match="trailing"):
        sk.moving_average(make_noise(30), 3, align=align).to_panel()


def test_moving_average_detrending_to_panel_raises():
    with pytest.raises(sk.InputError, match="later values"):
        sk.detrend(make_noise(30), "moving-average", window=3).to_panel()


def test_trailing_moving_average_can_be_forecast():
    forecast = sk.forecast(sk.moving_average(np.arange(10.0), 3).to_panel(), 1, model="naive")
    assert forecast.columns()["median"][0, 0] == 8


@pytest.mark.parametrize(("window", "least"), [(2, 2), (12, 12), (12, 4)])
def test_rolling_deviation_matches_pandas(window, least):
    actual = sk.rolling_deviation(FRAME, window, least=least).columns["deviation"]
    # The running sums of pandas lose about half their digits where a window is nearly constant.
    assert_allclose(actual, apply_per_series(lambda y: y.rolling(window, least).std()), atol=1e-6)


@pytest.mark.parametrize("index", range(20, 25))
def test_extreme_value_does_not_affect_other_windows(index):
    y = replace_values(make_noise(60), index, 1e15)
    windows = np.lib.stride_tricks.sliding_window_view(y, 5)
    assert_allclose(sk.moving_average(y, 5).columns["average"][4:], windows.mean(axis=1))
    assert_allclose(sk.rolling_deviation(y, 5).columns["deviation"][4:], windows.std(axis=1, ddof=1))


@pytest.mark.parametrize("alpha", [0.3, 1])
def test_smooth_with_fixed_alpha_matches_pandas(alpha):
    expected = apply_per_series(lambda y: y.ewm(alpha=alpha, adjust=False, ignore_na=True).mean())
    assert_allclose(sk.smooth(FRAME, alpha).columns["smoothed"], expected, atol=1e-9)
    assert_allclose(sk.smooth(np.array([4.0, 8]), alpha).columns["smoothed"], [4, 4 + 4 * alpha])


def test_smooth_recovers_generating_alpha():
    shocks = make_noise(5_000)
    y = 0.3 * shocks.cumsum() + 0.7 * shocks
    # 3 standard errors of sqrt((1 - 0.7^2) / 5,000).
    assert sk.smooth(make_long_frame([y])).summary()["alpha"][0] == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize("degree", [0, 1, 4, 10])
def test_polynomial_trend_matches_numpy(degree):
    def fit_polynomial(y):
        return np.polynomial.Polynomial.fit(y.dropna().index, y.dropna(), degree)(y.index.to_numpy())

    assert_allclose(sk.detrend(FRAME, degree=degree).columns["trend"], apply_per_series(fit_polynomial), atol=1e-6)


def test_multiplicative_detrend_divides_by_yearly_means():
    y = load_air_passengers()
    series = pd.Series(y, pd.date_range("1949-01", periods=144, freq="MS"))
    result = sk.detrend(series, "averages", every="year", multiplicative=True)
    assert_allclose(result.columns["detrended"], y / np.repeat(y.reshape(12, 12).mean(axis=1), 12))


def test_detrend_parameter_of_another_method_raises():
    with pytest.raises(sk.InputError, match="'smoothing'"):
        sk.detrend(make_noise(30), alpha=0.2)
