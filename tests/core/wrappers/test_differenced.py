import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtri

import skedast as sk

from support import (
    MODELS,
    compute_forecast_columns,
    load_air_passengers,
    make_long_frame,
    make_noise,
    make_seasonal_series,
    preserve_trailing_nan,
    replace_values,
)


@pytest.mark.parametrize("horizon", [12, 200])
def test_naive_on_differences_matches_integrated_random_walk(horizon):
    y = make_noise(300).cumsum().cumsum() - 1e4
    result, steps = compute_forecast_columns(y, horizon, "naive", transform="diff"), np.arange(1, horizon + 1)
    assert_allclose(result["mean"], y[-1] + steps * (y[-1] - y[-2]))
    width = result["hi_95"] - result["mean"]
    assert_allclose(width / width[0], np.sqrt(np.cumsum(steps**2)))
    # The small-sample inflation for 298 errors is 0.4%.
    assert width[0] == pytest.approx(ndtri(0.975) * np.sqrt(np.mean(np.diff(y, 2) ** 2)), rel=0.01)


def test_seasonal_differences_integrate_at_same_season_index():
    y = load_air_passengers()
    expected = np.tile(y[-12:], 2) + np.repeat([1, 2], 12) * (y[-1] - y[-13])
    assert_allclose(compute_forecast_columns(y, 24, "naive", 12, transform="seasonal-diff")["median"], expected)


def test_trailing_missing_values_count_as_horizon_steps():
    y = make_noise(100).cumsum()
    actual = compute_forecast_columns(replace_values(y, slice(97, None), np.nan), 2, "naive", transform="diff")
    for name, column in compute_forecast_columns(y[:97], 5, "naive", transform="diff").items():
        assert_allclose(actual[name], column[3:])


def test_intervals_have_nominal_coverage_on_random_walks_with_drift():
    y = sk.simulate_random_walk(212, series=600, drift=0.3, start=-200).values.reshape(600, -1)
    result = sk.forecast(make_long_frame(y[:, :200]), 12, model="ets(ANN)", transform="diff").columns()
    is_covered = (result["lo_95"] < y[:, 200:]) & (y[:, 200:] < result["hi_95"])
    # The standard error for 600 series is 0.009.
    assert 0.92 < is_covered[:, 0].mean() < 0.98
    assert 0.92 < is_covered[:, -1].mean() < 0.99


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("transform", ["log,seasonal-diff", "diff,seasonal-diff", "seasonal-diff,yeojohnson"])
def test_differenced_model_forecasts_air_passengers(model, transform):
    y = load_air_passengers()
    # A gross error bound for every model. The measured error is up to 13%.
    assert_allclose(
        compute_forecast_columns(y[:132], 2, model, 12, transform=transform)["median"], y[132:134], rtol=0.15
    )


@pytest.mark.parametrize("transform", ["diff", "seasonal-diff", "diff(2)"])
@pytest.mark.parametrize(
    "missing", [slice(20, 80), slice(60, None), slice(1, None, 2), slice(1, 14), slice(2, None, 12)], ids=str
)
def test_missing_values_give_forecast_near_true_mean(transform, missing):
    y = replace_values(make_seasonal_series(), missing, np.nan)
    result = sk.forecast(preserve_trailing_nan(y), 14, model="ets", transform=transform, season=12)
    columns = result.columns()
    assert np.isfinite([*columns.values()]).all()
    assert np.isfinite(result.sample(9)).all()
    true_mean = 100 + 10 * np.sin((len(y) + np.arange(14)) * np.pi / 6)
    # The interval's width is 3.9 standard deviations, so this fails for a wrong level or phase, or a collapsed width.
    is_close = np.abs(columns["mean"][0] - true_mean) < (columns["hi_95"] - columns["lo_95"])[0]
    # The mean at a season index that was never observed is not identifiable.
    is_observed = np.resize(np.isfinite(y).reshape(-1, 12).any(axis=0), 14)
    assert is_close[is_observed].all()


def test_series_with_too_few_differences_is_not_differenced():
    frame = make_long_frame([make_seasonal_series(15), make_seasonal_series()])
    summary = sk.Naive().with_transform(sk.SeasonalDifference()).fit(frame, season=12).summary()
    assert summary.select("model", "status").rows() == [("naive", "simplified"), ("naive on seasonal-diff", "ok")]


def test_warmup_values_have_no_residual():
    model = sk.ETS("ANN").with_transform(sk.Difference(), sk.SeasonalDifference())
    residuals = model.fit(make_long_frame([load_air_passengers()]), season=12).residuals()
    assert residuals.select(pl.col("residual").is_null().arg_true()).to_series().to_list() == list(range(13))


@pytest.mark.parametrize("transform", ["diff", "volatility"])
def test_regression_uses_covariates_under_stateful_transform(transform):
    promotion = np.append(make_noise(100, 1) > 1, [True, False])
    y = np.append(50 + 10 * promotion[:100] + make_noise(100) / 5, [np.nan] * 2)
    frame = pl.DataFrame({"ds": np.arange(102), "y": y, "deal": promotion})
    actual = sk.forecast(frame, 2, model="regression", transform=transform, known="deal")
    assert_allclose(actual.mean()["mean"], [60, 50], atol=1)  # 5 standard deviations of the noise
