from functools import partial

import numpy as np
import polars as pl
import pytest
from scipy import signal
from statsmodels.tsa import stattools

import skedast as sk

from support import (
    AIR_PASSENGERS_PATH,
    load_air_passengers,
    make_long_frame,
    make_noise,
    make_seasonal_series,
    replace_values,
)


@pytest.mark.filterwarnings("ignore:.*result_object:FutureWarning")
@pytest.mark.parametrize("y", [load_air_passengers(), make_noise(61), make_noise(1_000).cumsum()], ids=len)
@pytest.mark.parametrize(
    ("function", "peer"),
    [(sk.acf, stattools.acf), (sk.pacf, partial(stattools.pacf, method="ywm"))],
    ids=["acf", "pacf"],
)
def test_correlogram_matches_statsmodels(function, peer, y):
    expected, bounds = peer(y, nlags=25, alpha=0.1)
    table = function(make_long_frame({"a": make_noise(33), "y": y}), 25, level=90).to_frame().filter(unique_id="y")
    np.testing.assert_allclose(table[function.__name__], expected[1:], atol=1e-9)
    np.testing.assert_allclose(table["band"], (bounds[:, 1] - expected)[1:], atol=1e-9)


def test_acf_with_missing_values_peaks_at_period():
    table = sk.acf(replace_values(make_seasonal_series(240), [7, 50, 51, 130], np.nan), 20).to_frame()
    assert table.filter(pl.col("lag") > 6).sort("acf")["lag"][-1] == 12


def test_pacf_of_constant_series_is_null_with_status():
    assert sk.pacf(np.ones(9)).to_frame().select("pacf", "status").unique().rows() == [(None, "constant")]


@pytest.mark.parametrize(
    ("ma", "ar", "orders"),
    [
        ([1], [1], (0, 0, 0)),
        ([1], [1, -0.5, -0.3], (2, 0, 0)),
        ([1, 0.7], [1], (0, 0, 1)),
        ([1, -0.6], [1, -1], (0, 1, 1)),
    ],
)
def test_suggest_orders_recovers_true_orders_for_most_series(ma, ar, orders):
    table = sk.suggest_orders(make_long_frame(signal.lfilter(ma, ar, make_noise((60, 800))))).to_frame()
    assert table.select("p", "d", "q").rows().count(orders) > 30


def test_suggest_orders_gives_airline_model_for_air_passengers():
    logs = sk.Log().fit(AIR_PASSENGERS_PATH).forward()
    assert sk.suggest_orders(logs).to_frame()["model"][0] == "arima(order=0,1,1, seasonal=0,1,1)"


@pytest.mark.parametrize("period", [2, 4, 7, 12, 24, 52])
def test_find_seasons_detects_period_in_random_walk(period):
    steps = np.arange(max(12 * period, 200))
    seasonal = 2 * np.cos(2 * np.pi * steps / period) + 3 * (steps % period == 0)
    table = sk.find_seasons(make_long_frame(seasonal + make_noise((40, len(steps))).cumsum(axis=1) / 2)).to_frame()
    assert (table.group_by("unique_id").first()["period"] == period).sum() >= 38  # 95% of 40 series


def test_find_seasons_detects_two_periods_in_hourly_data():
    hour = np.arange(24 * 70)
    y = 5 * np.sin(2 * np.pi * hour / 24) - 3 * (hour % 168 >= 120) + make_noise(len(hour))
    assert sorted(sk.find_seasons(y).to_frame()["period"]) == [24, 168]


def test_find_seasons_on_nonseasonal_series_has_few_false_positives():
    shocks = make_noise((200, 300))
    table = sk.find_seasons(make_long_frame([*shocks, *shocks.cumsum(axis=1)])).to_frame()
    assert table["period"].count() <= 8  # 2% of 400 series
    assert set(table.filter(pl.col("period").is_null())["reason"]) == {"no season stands out"}


# The noise has standard deviation 1, so the tolerance on a single value is 3; medians are more precise.
@pytest.mark.parametrize(
    ("detect", "expected"),
    [(sk.find_outliers, (63, pytest.approx(-15, abs=3))), (sk.find_level_shifts, (150, pytest.approx(12, abs=2)))],
)
def test_detector_distinguishes_outlier_from_level_shift(detect, expected):
    y = make_seasonal_series(240, slope=0.2) + 12 * (np.arange(240) >= 150) - 15 * (np.arange(240) == 63)
    assert detect(y, season=12).to_frame().select("time", "size").rows() == [expected]


@pytest.mark.parametrize("detect", [sk.find_outliers, sk.find_level_shifts])
def test_detector_finds_no_anomaly_in_air_passengers(detect):
    assert detect(AIR_PASSENGERS_PATH).to_frame().is_empty()


@pytest.mark.parametrize("detect", [sk.find_outliers, sk.find_level_shifts])
def test_detector_on_clean_series_has_few_false_positives(detect):
    series = [*make_noise((50, 200)).cumsum(axis=1), *np.random.default_rng(0).poisson(0.3, (50, 200))]
    assert detect(make_long_frame(series)).summary()["found"].sum() <= 2  # 1 in 10,000 values
