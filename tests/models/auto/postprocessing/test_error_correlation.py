from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtri

import skedast as sk
from skedast.models.auto.combination.member_backtest import select_backtest_steps
from skedast.models.auto.combination.member_weights import EXTRA_COLUMN_COUNT, BacktestTargets, MemberCombination
from skedast.models.auto.members.kernel_support import ForecastGrid
from skedast.models.auto.postprocessing.error_correlation import (
    apply_impulse_response,
    estimate_error_correlations,
    get_total_lengths,
    select_response_parameters,
)
from skedast.models.auto.time_scales import BUCKET_COUNT, TimeScales

from support import make_noise

TIME_SCALES = TimeScales.from_seasons(())
STEPS = select_backtest_steps(TIME_SCALES.default_horizon, np.array([0.5]))[0]
DISTANCES = np.abs(STEPS[:, None] - STEPS)
CORRELATIONS = {
    "white_noise": np.eye(len(STEPS)),
    "autoregression": 0.6**DISTANCES,
    "random_walk": np.sqrt(np.minimum.outer(STEPS, STEPS) / np.maximum.outer(STEPS, STEPS)),
}


def summarize_correlations(matrix):
    """Return the mean correlation between adjacent steps, and between all pairs of steps."""
    return [np.diagonal(matrix, 1).mean(), matrix[DISTANCES > 0].mean()]


def build_backtest(errors):
    """Build the backtest of one series whose standardized `(origin, step)` errors are `errors`."""
    origin_count, ones = len(errors), np.ones(errors.shape)
    ends = origin_count + np.arange(origin_count)
    return SimpleNamespace(
        preprocessed=SimpleNamespace(time_scales=TIME_SCALES, ragged=SimpleNamespace(lengths=ends[-1:])),
        grid=ForecastGrid(None, np.array([0, origin_count]), ends, np.tile(STEPS, (origin_count, 1))),
        window_indices=np.zeros(origin_count, int),
        targets=BacktestTargets(errors, ones, ones, 0 * ones),
        combination=MemberCombination(0 * ones, np.ones((origin_count, BUCKET_COUNT, EXTRA_COLUMN_COUNT)), None),
    )


@pytest.mark.parametrize("process", CORRELATIONS)
def test_estimated_correlations_match_the_generating_process(process):
    matrix, origin_count = CORRELATIONS[process], 4_000
    errors = make_noise(origin_count * len(STEPS)).reshape(origin_count, -1) @ np.linalg.cholesky(matrix).T
    actual = estimate_error_correlations(build_backtest(errors))[0, :2]
    # Standard error of one correlation.
    assert_allclose(actual, summarize_correlations(matrix), atol=origin_count**-0.5)


@pytest.mark.parametrize(("process", "expected"), [("white_noise", [1, 0, 0]), ("random_walk", [1, 1, 1])])
def test_selected_impulse_response_is_that_of_the_generating_process(process, expected):
    horizon = TIME_SCALES.default_horizon
    stds = np.sqrt([[CORRELATIONS[process][:length, :length].sum() for length in get_total_lengths(horizon)]])
    response = select_response_parameters(stds, horizon)
    assert_allclose(apply_impulse_response(np.eye(3, 1)[None], response).ravel(), expected)


def compute_ten_day_values_at_risk(all_values, level):
    forecasts = (sk.forecast(values, horizon=10, season=5) for values in all_values)
    return np.array([forecast.total(20_000).value_at_risk(level)[0, -1] for forecast in forecasts])


@pytest.mark.slow
def test_total_of_independent_normal_values_has_the_normal_value_at_risk():
    actual = compute_ten_day_values_at_risk(np.random.default_rng(0).standard_normal((8, 1_500)), 99)
    expected = ndtri(0.99) * np.sqrt(10)
    assert_allclose(actual.mean(), expected, rtol=0.1)
    assert_allclose(actual, expected, rtol=0.25)


@pytest.mark.slow
def test_total_of_a_random_walk_has_the_value_at_risk_of_its_accumulated_shocks():
    walks = np.cumsum(np.random.default_rng(0).standard_normal((8, 500)), axis=1)
    actual = compute_ten_day_values_at_risk(walks - walks[:, -1:], 95)
    assert_allclose(actual.mean(), ndtri(0.95) * np.linalg.norm(np.arange(1, 11)), rtol=0.2)


def test_propagated_shocks_match_convolution_with_impulse_response():
    shocks, lags = make_noise(10), np.arange(10)
    expected = np.convolve(shocks, 0.3 + 0.7 * 0.5**lags + 0.1 * lags)[:10]
    assert_allclose(apply_impulse_response(shocks[None, :, None], np.array([[0.3, 0.5, 0.1]])).ravel(), expected)
