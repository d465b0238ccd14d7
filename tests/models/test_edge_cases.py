"""Edge cases that occur in real series, on every registered model."""

import time
from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import skedast as sk
from skedast.catalog import TRANSFORMS
from skedast.core.cross_series import is_local_model
from skedast.core.registry import build_model

from support import (
    MODELS,
    NEEDS_TORCH,
    compute_forecast_columns,
    get_summary_row,
    make_long_frame,
    make_noise,
    make_seasonal_series,
    preserve_trailing_nan,
    replace_values,
    to_float_matrix,
)

SEASONAL = make_seasonal_series(120)
T = np.arange(120.0)
EXTREMES = {
    "perfect line": 10 + 2 * T,
    "perfect wave": 100 + 10 * np.sin(T * np.pi / 6),
    "falling to zero": 125 - T + make_noise(120),
    "falling through zero": 50 - T + make_noise(120),
    "decaying": np.exp(-0.2 * T + 0.05 * make_noise(120)),
    "one value near zero": replace_values(SEASONAL, 50, 1e-12),
    "spike": replace_values(SEASONAL, 60, 1e6),
    "spike at the end": replace_values(SEASONAL, -1, 1e6),
    "long missing run": replace_values(SEASONAL, slice(20, 100), np.nan),
    "trailing missing run": replace_values(SEASONAL, slice(60, None), np.nan),
    "every other value missing": replace_values(SEASONAL, slice(1, None, 2), np.nan),
    "one sale": replace_values(0 * T, 3, 1),
    "one step": replace_values(0 * T + 5, slice(60, None), 9),
    "far from zero": 1e12 + make_noise(120),
    "huge": SEASONAL * 1e97,
    "tiny": SEASONAL * 1e-99,
}

WITH_VARIANCE = {
    "-".join(names): build_model(names[0], None, *names[1:])
    for names in [("ets", "garch", "student"), ("theta", "egarch"), ("regression", "regression")]
}

MODEL_PARAMS = [
    *(pytest.param(name, marks=() if name in ("naive", "drift") else pytest.mark.slow) for name in MODELS),
    *(pytest.param(name, marks=pytest.mark.slow) for name in ("ets+trees", "arima+trees")),
    pytest.param("ets+lstm(epochs=2, sample=3000)", marks=[NEEDS_TORCH, pytest.mark.slow]),
    *(pytest.param(model, id=name, marks=pytest.mark.slow) for name, model in WITH_VARIANCE.items()),
]

pytestmark = pytest.mark.parametrize("model", MODEL_PARAMS)


def test_missing_value_is_skipped(model):
    for index in (20, -1):
        y = replace_values(100 + make_noise(60), index, np.nan)
        assert_allclose(compute_forecast_columns(y, 3, model)["mean"], 100, atol=4)  # 4 times the noise std
        assert get_summary_row(y, model)["missing"] == 1


def test_absent_dates_equal_missing_values(model):
    days = pl.date_range(date(2024, 1, 1), date(2024, 3, 10), eager=True)
    frame = pl.DataFrame({"day": days, "y": replace_values(make_seasonal_series(70, 7), [10, 11, 40], np.nan)})
    absent, empty = (sk.forecast(data, 7, model=model).to_frame() for data in (frame.drop_nans(), frame))
    assert absent.equals(empty)


def test_each_series_is_forecast_from_its_last_time(model):
    frame = make_long_frame({"early": SEASONAL[:60], "late": SEASONAL[:40]})
    frame = frame.with_columns(pl.col("ds") - 5 * (pl.col("unique_id") == "early"))
    result = sk.forecast(frame, 2, model=model, season=12)
    assert result.to_frame()["ds"].to_list() == [-4, -3, 1, 2]
    assert result.summary()["status"].to_list() == ["flagged", "ok"]
    expected = compute_forecast_columns(SEASONAL[:60], 2, model, 12)["mean"]
    # A global model may differ, but by less than the noise std of 1.
    assert_allclose(result.columns()["mean"][0], expected, atol=0 if is_local_model(build_model(model)) else 1)


@pytest.mark.parametrize("length", [6, 8, 9, 11, 12, 13, 24, 26])
def test_two_cycles_or_fewer_give_bounded_interval(model, length):
    result = compute_forecast_columns(SEASONAL[:length], 1, model, 12)
    assert 50 < result["lo_95"][0] < result["hi_95"][0] < 150


def test_dropped_season_is_reported(model):
    uses_season = not np.allclose(*(compute_forecast_columns(SEASONAL, 6, model, season)["mean"] for season in (1, 12)))
    assert ("season" in get_summary_row(SEASONAL[:11], model, 12)["reason"]) == uses_season


def test_hourly_season_follows_local_time(model):
    start = datetime(2024, 3, 22, tzinfo=UTC)
    times = pl.datetime_range(start, start + timedelta(days=11), "1h", eager=True)
    times = times.dt.convert_time_zone("Europe/Berlin")
    y = 100 + 50 * (times.dt.hour() == 9).to_numpy() + 0.1 * make_noise(len(times))
    for length in (len(times), 9 * 24 - 6):  # daylight saving starts in the history, then in the horizon
        result = sk.forecast(pl.DataFrame({"time": times, "y": y})[:length], 24, model=model).to_frame()
        assert result.filter(pl.col("mean") > 110)["time"].dt.hour().to_list() in ([9], [])


@pytest.mark.parametrize("transform", [None, *TRANSFORMS])
@pytest.mark.parametrize("value", [5.0, 0.0])
def test_constant_series_has_constant_forecast(model, transform, value):
    result = sk.forecast(np.full(40, value), 3, model=model, transform=transform, season=12)
    assert_allclose([*result.columns().values()], value)
    assert_allclose(result.sample(5), value)
    assert result.fit.build_summary_table()["status"][0] == "constant"


@pytest.mark.parametrize("transform", [None, "boxcox"])
@pytest.mark.parametrize("y", [[7], [7, 7], [7, 9], [7, 9, 8], [6, 7, 8, 9], [7, 9, 8, 7, 8]], ids=str)
def test_short_series_has_nonzero_interval_width(model, transform, y):
    result = compute_forecast_columns(y, 3, model, 12, transform=transform)
    assert ((result["median"] > 5) & (result["median"] < 13)).all()
    assert (result["hi_95"] - result["lo_95"] > 1).all()
    assert "at most 5 values" in get_summary_row(y, model, 12, transform=transform)["reason"]


@pytest.mark.parametrize("transform", [None, "boxcox", "yeojohnson"])
@pytest.mark.parametrize("invalid", [SEASONAL * np.nan, SEASONAL * 1e200], ids=["empty", "enormous"])
def test_invalid_series_does_not_fail_other_series(model, transform, invalid):
    frame = make_long_frame({"bad": invalid, "good": SEASONAL})
    with pytest.warns(sk.SeriesWarning, match="'bad'"):
        result = sk.forecast(frame, 3, model=model, transform=transform, season=12)
    assert result.summary()["status"].to_list() == ["failed", "ok"]
    for table in (result.to_frame(), result.total(50).to_frame(), result.prob_above(100)):
        assert np.isnan(to_float_matrix(table.filter(unique_id="bad"))).all()
        assert np.isfinite(to_float_matrix(table.filter(unique_id="good"))).all()


@pytest.mark.parametrize("transform", [None, *TRANSFORMS])
def test_nonnegative_series_has_no_negative_bound(model, transform):
    y, season = np.maximum(1 + 3 * make_noise(80), 0), 4 if transform == "seasonal-diff" else None
    result = sk.forecast(y, 24, model=model, transform=transform, season=season)
    assert result.columns(99)["lo_99"].min() == 0
    assert result.sample(200).min() == 0


def test_series_with_negative_values_has_negative_bound(model):
    assert compute_forecast_columns(1 + 3 * make_noise(80), 12, model)["lo_95"].min() < 0


@pytest.mark.parametrize("transform", [None, "log", "boxcox"])
def test_first_zero_after_fit_gives_finite_flagged_forecast(model, transform):
    y = replace_values(SEASONAL * np.exp(T / 60), 110, 0)
    result = build_model(model, transform).rolling_forecast(y, 3, windows=5, season=12)
    assert np.isfinite([*result.columns().values()]).all()
    assert np.isfinite(result.sample(20)).all()
    assert "a later one is not" in result.fit.build_summary_table()["reason"][0]


def test_rolling_forecast_omits_origins_before_short_series(model):
    frame = make_long_frame({"long": SEASONAL, "short": SEASONAL[:5], "shortest": SEASONAL[:2]})
    result = build_model(model).rolling_forecast(frame, 3, windows=4, season=12).to_frame()
    assert result["unique_id"].to_list() == ["long"] * 12 + ["short"] * 3
    assert np.isfinite(to_float_matrix(result)).all()


def test_rolling_forecast_is_nan_without_value_before_first_origin(model):
    panel = sk.read(make_long_frame([SEASONAL, SEASONAL]), season=12)
    panel = panel.with_values(replace_values(panel.values, slice(0, 110), np.nan), has_true_zero=True)
    with pytest.warns(sk.SeriesWarning):
        result = to_float_matrix(build_model(model).rolling_forecast(panel, 3, windows=5).to_frame())
    assert np.isnan(result[:15]).all()
    assert np.isfinite(result[15:]).all()


def test_covariates_are_used_or_rejected_with_valid_models(model):
    promotion = (make_noise(83, 1) > 1).astype(float)
    frame = pl.DataFrame({"ds": range(80), "y": 100 + 30 * promotion[:80] + make_noise(80), "deal": promotion[:80]})
    try:
        result = sk.forecast(frame, 2, model=model, future=pl.DataFrame({"ds": [80, 81], "deal": [0.0, 1.0]}))
    except sk.InputError as error:
        assert "'deal'" in str(error)
        assert "Set `model` to one of" in str(error)
    else:
        assert_allclose(result.columns()["mean"][0], [100, 130], atol=3)  # 3 times the noise std


@pytest.mark.slow
def test_cpu_time_is_independent_of_seasonal_period(model):
    def measure_seconds(period):
        panel, start = sk.read(make_seasonal_series(8_000, period), season=period), time.process_time()
        result = sk.forecast(panel, 1, model=model, threads=1).columns()
        seasonal = 0 if model == "garch" else 10 * np.sin(2 * np.pi * 8_000 / period)  # its mean is constant
        assert abs(result["mean"][0, 0] - 100 - seasonal) < 8
        return time.process_time() - start

    limit = 5 * min(measure_seconds(12) for _ in range(3))
    for period in (52, 168, 365):
        assert any(measure_seconds(period) < limit for _ in range(3)), period


@pytest.mark.slow
def test_series_of_100_000_values_has_bounded_interval(model):
    result = compute_forecast_columns(make_seasonal_series(100_000, 4, swing=1), 4, model, 4)
    assert ((result["lo_95"] > 88) & (result["hi_95"] < 112)).all()


def test_horizon_far_longer_than_history_gives_finite_forecast(model):
    result = compute_forecast_columns(SEASONAL * np.exp(T / 100), 20_000, model, 12)
    assert np.isfinite([*result.values()]).all()
    assert (result["lo_95"] <= result["hi_95"]).all()


@pytest.mark.parametrize("kind", EXTREMES)
def test_extreme_series_has_finite_bounded_forecast(model, kind):
    y = EXTREMES[kind]
    result = sk.forecast(preserve_trailing_nan(y), 24, model=model, season=12)
    columns, margin = np.array([*result.columns().values()])[:, 0], 5 * np.ptp(y[~np.isnan(y)])
    assert ((columns >= np.nanmin(y) - margin) & (columns <= np.nanmax(y) + margin)).all()
    assert np.isfinite(result.sample(50)).all()
    assert np.isfinite([*result.total(50).columns().values()]).all()


def test_old_outlier_does_not_collapse_interval(model):
    result = compute_forecast_columns(EXTREMES["spike"], 36, model, 12)
    assert (result["hi_95"] > SEASONAL[:36]).all()
