"""The decomposition and the seasonality test that the models share."""

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose
from statsmodels.tsa.seasonal import seasonal_decompose
from statsmodels.tsa.stattools import acf

from skedast.stats.seasonal import (
    compute_centered_average,
    compute_seasonal_factors,
    fit_deseasonalized_line,
    has_season,
)

from support import load_air_passengers, make_seasonal_series, replace_values


@njit
def run_decomposition_kernel(y, season_indices, is_multiplicative, trend, factors, counts):
    compute_centered_average(y, len(factors), trend)
    compute_seasonal_factors(y, trend, season_indices, is_multiplicative, factors, counts)
    return fit_deseasonalized_line(y, season_indices, factors, is_multiplicative, len(y))


def decompose_series(y, period, kind):
    trend, factors = np.zeros(len(y)), np.zeros(period)
    line = run_decomposition_kernel(
        y, np.arange(len(y)) % period, kind == "multiplicative", trend, factors, np.zeros(period)
    )
    return trend, factors, line


@pytest.mark.parametrize("kind", ["additive", "multiplicative"])
@pytest.mark.parametrize("period", [7, 12])
@pytest.mark.slow
def test_decomposition_matches_statsmodels(period, kind):
    y = load_air_passengers()
    expected, (trend, factors, line) = seasonal_decompose(y, kind, period=period), decompose_series(y, period, kind)
    assert_allclose(trend, expected.trend)
    assert_allclose(factors, expected.seasonal[:period])
    adjusted = y - expected.seasonal if kind == "additive" else y / expected.seasonal
    assert_allclose(line, [adjusted.mean(), *np.polyfit(np.arange(1, 145), adjusted, 1)[::-1]])


@pytest.mark.slow
def test_centered_average_skips_missing_values():
    y = replace_values(load_air_passengers(), [10, 11, 40], np.nan)
    expected = [np.nanmean(y[t - 3 : t + 4]) for t in range(3, 141)]
    assert_allclose(decompose_series(y, 7, "additive")[0][3:-3], expected)


@pytest.mark.slow
def test_has_season_matches_bartlett_test():
    compiled, expected = njit(lambda centered: has_season(centered, 12)), []
    for seed, amplitude in enumerate(np.linspace(0, 2, 40)):
        y = make_seasonal_series(seed=seed, swing=amplitude)
        *shorter_lags, seasonal_lag = acf(y, nlags=12)[1:]
        expected.append(abs(seasonal_lag) > 1.645 * np.sqrt((1 + 2 * np.sum(np.square(shorter_lags))) / len(y)))
        assert compiled(y - y.mean()) == expected[-1]
    assert 5 < sum(expected) < 35  # both outcomes are covered
