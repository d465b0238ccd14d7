"""The ARIMA order search, parameter validation, Fourier terms and covariates."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import skedast as sk
from skedast.core.registry import build_model

from support import (
    compute_forecast_columns,
    get_summary_row,
    load_air_passengers,
    make_long_frame,
    make_noise,
    make_seasonal_series,
    replace_values,
)

# The MA polynomial, the AR polynomial including differences, and the drift.
PROCESSES = {
    "ARIMA(2,0,0) with mean": ([1], [1, -0.3, 0.5], 0),
    "ARIMA(0,1,1) with drift": ([1, -0.5], [1, -1], 0.5),
    "ARIMA(0,1,1)(0,1,1)[4]": (np.convolve([1, 0.4], [1, 0, 0, 0, -0.5]), [1, -1, 0, 0, -1, 1], 0),
}


def simulate_process(name, count, length):
    ma, ar, drift = PROCESSES[name]
    shocks = np.random.default_rng(7).standard_normal((count, length + 100))
    return 1e5 + lfilter(ma, ar, shocks)[:, 100:] + drift * np.arange(length)


@pytest.mark.parametrize("name", PROCESSES)
def test_bic_selects_true_orders_for_most_series(name):
    summary = sk.ARIMA(criterion="bic").fit(make_long_frame(simulate_process(name, 60, 300)), season=4).summary()
    # The measured fractions are 0.90 to 0.95. At 0.9, the standard error for 60 series is 0.039.
    assert (summary["model"] == name).mean() > 0.78
    assert (summary["status"] == "ok").all()


@pytest.mark.parametrize("name", PROCESSES)
@pytest.mark.slow
def test_intervals_have_nominal_coverage_on_simulated_series(name):
    y = simulate_process(name, 600, 158)
    result = sk.forecast(make_long_frame(y[:, :150]), 8, model=sk.ARIMA(calibrate=False), season=4).columns()
    # About 2.2 binomial standard errors for 600 series.
    for level, tolerance in ((80, 0.035), (95, 0.02)):
        is_inside = (result[f"lo_{level}"] < y[:, 150:]) & (y[:, 150:] < result[f"hi_{level}"])
        assert is_inside.mean() == pytest.approx(level / 100, abs=tolerance)


def test_search_selects_airline_model_for_log_passengers():
    assert get_summary_row(np.log(load_air_passengers()), "arima", 12)["model"] == "ARIMA(0,1,1)(0,1,1)[12]"


def test_selected_model_size_increases_from_bic_to_aicc_to_aic():
    frame = make_long_frame(simulate_process("ARIMA(2,0,0) with mean", 100, 40))
    sizes = [
        sk.ARIMA(criterion=name).fit(frame).summary().select(pl.col(r"^(ar|ma)\d$").count()).to_numpy().sum()
        for name in ("bic", "aicc", "aic")
    ]
    assert sizes[0] < sizes[1] < sizes[2]


def test_search_selects_two_differences_for_integrated_random_walk():
    assert ",2," in get_summary_row(make_noise(200).cumsum().cumsum(), "arima")["model"]


def test_build_model_parses_orders():
    assert build_model("arima(order=0,1,1, seasonal=0,1,1)") == sk.ARIMA((0, 1, 1), [0, 1, 1])
    assert build_model("arima(auto,1,0, criterion=BIC)") == sk.ARIMA((None, 1, 0), criterion="bic")


def test_search_covers_only_unspecified_orders():
    y = simulate_process("ARIMA(2,0,0) with mean", 1, 400)[0].cumsum()
    assert get_summary_row(y, sk.ARIMA((None, 1, 0), criterion="bic"))["model"] == "ARIMA(2,1,0) with drift"


def test_fixed_order_has_no_seasonal_part_by_default():
    assert get_summary_row(make_seasonal_series(), sk.ARIMA((1, 1, 0)), 12)["model"] == "ARIMA(1,1,0)"


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"order": (1, 1)}, "three orders"),
        ({"order": 1}, "three orders"),
        ({"seasonal": (0, 1, 1, 12)}, "`season`"),
        ({"order": (1, 3, 0)}, "d in order must be .* from 0 to 2"),
        ({"order": (-1, 0, 0)}, "p in order"),
        ({"order": (1.5, 0, 0)}, "p in order"),
        ({"criterion": "aicx"}, "Did you mean"),
        ({"constant": "yes"}, "(?i)true or false"),
        ({"order": (0, 2, 0), "constant": True}, "Two differences"),
    ],
)
def test_invalid_parameters_raise(parameters, message):
    with pytest.raises(sk.InputError, match=message):
        sk.ARIMA(**parameters)


@pytest.mark.parametrize(("season", "message"), [(1, "seasonal period is 1"), (1_000, "the limit is 800")])
def test_seasonal_orders_raise_for_unsupported_period(season, message):
    with pytest.raises(sk.InputError, match=message):
        sk.ARIMA((0, 1, 1), (0, 1, 1)).fit(make_noise(50), season=season)


def test_seasonal_part_is_dropped_without_enough_seasonal_data():
    airline, y = sk.ARIMA((0, 1, 1), (0, 1, 1)), make_seasonal_series()
    for values in (y[:20], replace_values(y, slice(3, None, 12), np.nan)):
        row = get_summary_row(values, airline, 12)
        assert row["model"] == "ARIMA(0,1,1)"
        assert "season" in row["reason"]


def test_too_short_series_falls_back_to_random_walk():
    row = get_summary_row(make_seasonal_series()[:8], sk.ARIMA((3, 0, 3)))
    assert (row["model"], row["status"]) == ("ARIMA(0,1,0)", "simplified")


def test_status_reports_nonconvergence():
    parabolas = make_long_frame([np.arange(60.0) ** 2 + make_noise(60, seed) for seed in range(80)])
    assert set(sk.ARIMA((5, 0, 5)).fit(parabolas).summary()["status"]) == {"ok", "not converged"}


def test_filter_is_stable_with_repeated_unit_roots():
    lengths = np.arange(50, 170, 3)
    parabolas = make_long_frame([np.arange(float(length)) ** 2 for length in lengths])
    result = sk.forecast(parabolas, 1, model=sk.ARIMA((3, 1, 3), (1, 1, 1)), season=7).columns()
    # Partial autocorrelations are bounded, so a unit root is approximate. The measured relative error is 2e-9.
    assert_allclose(result["mean"][:, 0], lengths**2, rtol=1e-4)


def test_noiseless_sinusoid_with_trend_is_extrapolated():
    y = 100 + np.arange(260) + 10 * np.sin(np.arange(260) * np.pi / 26)
    assert_allclose(compute_forecast_columns(y[:208], 52, "arima", 52)["mean"], y[208:], atol=1e-6)


@pytest.mark.parametrize("seasons", [(52.18,), (7, 365.25), (24, 168)], ids=str)
def test_fourier_terms_recover_long_or_multiple_seasons(seasons):
    t = np.arange(int(4 * seasons[-1]))
    expected = 100 + sum(10 * np.sin(2 * np.pi * t / m) + 4 * np.cos(4 * np.pi * t / m) for m in seasons)
    y, horizon = expected + lfilter([1], [1, -0.5], make_noise(len(t))), int(seasons[-1])
    result = sk.forecast(y[:-horizon], horizon, model="arima", season=seasons)
    assert "Fourier" in result.fit.build_summary_table()["model"][0]
    # The noise has a standard deviation of 1.15, and the seasonal amplitude is over 10.
    assert np.abs(result.columns()["mean"][0] - expected[-horizon:]).mean() < 1


def test_fourier_terms_are_rarely_selected_for_random_walks():
    walks = np.random.default_rng(0).standard_normal((200, 260)).cumsum(axis=1)
    assert sk.ARIMA().fit(make_long_frame(walks), season=52).summary()["model"].str.contains("Fourier").mean() < 0.05


@pytest.mark.parametrize("days", [8, 8.97, 9.001, 10])
def test_season_follows_local_time_across_repeated_hour(days):
    start = datetime(2024, 10, 18, 1, tzinfo=UTC)
    times = pl.datetime_range(start, start + timedelta(days=days), "1h", eager=True).dt.convert_time_zone(
        "Europe/Berlin"
    )
    y = 100 + 50 * (times.dt.hour() == 9).to_numpy() + 0.1 * make_noise(len(times))
    result = sk.forecast(pl.DataFrame({"time": times, "y": y}), 49, model="arima")
    assert result.to_frame().filter(pl.col("mean") > 110)["time"].dt.hour().to_list() == [9, 9]
    # The noise has a standard deviation of 0.1, and a misplaced peak would give an error of 50.
    assert_allclose(result.sample(400)[0].mean(axis=1), result.columns()["mean"][0], atol=0.1)
    assert np.nanmax(np.abs(result.fit.residuals()["residual"])) < 1


@pytest.fixture(scope="module")
def covariate_fit():
    price = replace_values(make_noise(100, 1), [10, 50], 0)
    columns = {
        "price": replace_values(price, [10, 50], np.nan),
        "flat": np.ones(100),
        "shop": ["a", "b", "c", "b", "a"] * 20,
    }
    frame = pl.DataFrame({"ds": range(100), "y": 50 + 3 * price + 0.2 * make_noise(100).cumsum(), **columns})
    frame = frame.with_columns(pl.col("y") + 2 * (pl.col("shop") == "c"), twice=2 * pl.col("price"))
    return sk.ARIMA().fit(frame, id=[], known=[*columns, "twice"])


def test_covariate_effects_are_recovered(covariate_fit):
    row = covariate_fit.summary().row(0, named=True)
    # The noise increments have a std of 0.2. The measured error is up to 0.031.
    assert_allclose([row["effect_price"], row["effect_shop=b"], row["effect_shop=c"]], [3, 0, 2], atol=0.15)


def test_constant_or_collinear_covariate_is_dropped(covariate_fit):
    row = covariate_fit.summary().row(0, named=True)
    assert row["effect_flat"] is None
    assert row["effect_twice"] is None
    assert "covariate" in row["reason"]


def test_missing_covariate_values_discard_no_observations(covariate_fit):
    assert covariate_fit.residuals()["residual"].null_count() == 1


def test_ar_coefficient_is_recovered_with_a_third_of_values_missing():
    y = replace_values(100 + lfilter([1], [1, 0.7], make_noise(400)), make_noise(400, 1) > 0.4, np.nan)
    # About two standard errors for 260 observations.
    assert get_summary_row(y, "arima(criterion=bic)")["ar1"] == pytest.approx(-0.7, abs=0.1)
    assert np.isfinite(compute_forecast_columns(y, 3, "arima")["hi_95"]).all()
