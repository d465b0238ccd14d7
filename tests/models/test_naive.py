"""Against Hyndman and Athanasopoulos (2021), section 5.5, with Student's t for an estimated sigma."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import skedast as sk

from support import (
    compute_forecast_columns,
    get_summary_row,
    make_noise,
    make_seasonal_series,
    preserve_trailing_nan,
    replace_values,
)

WALK = 500 + (0.5 + make_noise(60)).cumsum()
STEPS = np.arange(1, 31)


def compute_half_width(result):
    return (result["hi_95"] - result["lo_95"]) / 2


def test_naive_forecast_matches_random_walk_formula():
    result, sigma = compute_forecast_columns(WALK, 30, "naive"), np.sqrt(np.mean(np.diff(WALK) ** 2))
    assert_allclose(result["mean"], WALK[-1])
    assert_allclose(compute_half_width(result), stats.t.ppf(0.975, 59) * sigma * np.sqrt(STEPS))


def test_naive_likelihood_matches_normal_differences():
    expected = stats.norm.logpdf(np.diff(WALK), scale=np.sqrt(np.mean(np.diff(WALK) ** 2))).sum()
    assert get_summary_row(WALK, "naive")["log_likelihood"] == pytest.approx(expected)


def test_seasonal_naive_forecast_matches_formula():
    y = make_seasonal_series(50)
    result, sigma = compute_forecast_columns(y, 30, "seasonal-naive", 12), np.sqrt(np.mean((y[12:] - y[:-12]) ** 2))
    assert_allclose(result["mean"], np.resize(y[-12:], 30))
    assert_allclose(compute_half_width(result), stats.t.ppf(0.975, 38) * sigma * np.sqrt((STEPS - 1) // 12 + 1))


def test_drift_forecast_matches_formula():
    result, sigma = compute_forecast_columns(WALK, 30, "drift"), np.diff(WALK).std(ddof=1)
    assert_allclose(result["mean"], WALK[-1] + STEPS * (WALK[-1] - WALK[0]) / 59)
    assert_allclose(compute_half_width(result), stats.t.ppf(0.975, 58) * sigma * np.sqrt(STEPS * (1 + STEPS / 59)))


def test_seasonal_naive_uses_previous_cycle_for_missing_value():
    y = make_seasonal_series(48)
    result = compute_forecast_columns(replace_values(y, 37, np.nan), 3, "seasonal-naive", 12)
    assert_allclose(result["mean"], y[[36, 25, 38]])
    assert_allclose(compute_half_width(result) / compute_half_width(result)[0], [1, 2**0.5, 1])


@pytest.mark.parametrize("model", ["naive", "drift"])
def test_trailing_missing_values_count_as_horizon_steps(model):
    actual, expected = (
        compute_forecast_columns([*WALK, np.nan, np.nan], 3, model),
        compute_forecast_columns(WALK, 5, model),
    )
    assert_allclose([*actual.values()], np.array([*expected.values()])[:, 2:])


@pytest.mark.parametrize(
    ("model", "missing_count", "covariance"),
    [
        ("naive", 0, lambda i, j: np.minimum(i, j)),
        ("naive", 4, lambda i, j: np.minimum(i, j) + 4),
        ("drift", 0, lambda i, j: np.minimum(i, j) + i * j / 59),
        ("seasonal-naive", 0, lambda i, j: (i % 4 == j % 4) * ((np.minimum(i, j) + 3) // 4)),
    ],
)
def test_paths_have_random_walk_correlations(model, missing_count, covariance):
    paths = sk.forecast(preserve_trailing_nan([*WALK, *[np.nan] * missing_count]), 30, model=model, season=4).sample(
        40_000
    )[0]
    expected = covariance(STEPS[:, None], STEPS)
    stds = np.sqrt(np.diag(expected))
    # 5 standard errors for 40,000 paths.
    assert_allclose(np.corrcoef(paths), expected / np.outer(stds, stds), atol=0.025)
