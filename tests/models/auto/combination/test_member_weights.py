import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skedast.models.auto.combination.member_weights import (
    COUNT,
    ERROR_WINDOW_HORIZONS,
    EXTRA_COLUMN_COUNT,
    WEIGHT_PRIOR,
    BacktestTargets,
    combine_members,
    compute_member_weights,
)
from skedast.models.auto.members.kernel_support import ForecastGrid
from skedast.models.auto.time_scales import TimeScales

from support import make_noise

ORIGIN_COUNT, TIME_SCALES = 60, TimeScales.from_seasons(())
FORECASTS = make_noise(3 * ORIGIN_COUNT).reshape(3, -1) * 0.2 + [[0.0], [0.2], [-0.4]]
VALUES = np.resize([1.0, -1.0, 0.8], ORIGIN_COUNT)


def run_combination(forecasts=FORECASTS, values=VALUES, step=1):
    """Combine forecasts from consecutive origins of one series, with errors in the first step bucket."""
    ones = np.ones((ORIGIN_COUNT, 1))
    ends, steps = 100 + np.arange(ORIGIN_COUNT), np.full((ORIGIN_COUNT, 1), step)
    grid = ForecastGrid(np.array([0, ends[-1]]), np.array([0, ORIGIN_COUNT]), ends, steps)
    values = np.where(ends + step <= ends[-1], values, np.nan)
    targets = BacktestTargets(values[:, None].copy(), ones, ones, 0 * ones)
    return combine_members(forecasts[..., None].copy(), grid, targets, TIME_SCALES, None)


def combine_reference(forecasts, values):
    """Recompute the weights at each origin from all earlier one-step errors."""
    combined = []
    for origin in range(len(values)):
        discounts = np.exp(-np.arange(origin)[::-1] / (ERROR_WINDOW_HORIZONS * TIME_SCALES.default_horizon))
        relative_errors = np.ones(len(forecasts))
        if origin:
            member_errors = np.abs(values[:origin] - forecasts[:, :origin]) @ discounts
            combined_error = np.abs(values[:origin] - combined) @ discounts
            fraction = discounts.sum() / (discounts.sum() + WEIGHT_PRIOR)
            relative_errors = fraction * member_errors / combined_error + 1 - fraction
        combined.append(np.average(forecasts[:, origin], weights=relative_errors**-16))
    return combined


def test_combination_matches_reference_implementation():
    assert_allclose(run_combination().base[:, 0], combine_reference(FORECASTS, VALUES))


def test_combination_without_errors_equals_member_mean():
    assert run_combination().base[0, 0] == pytest.approx(FORECASTS[:, 0].mean())


def test_reported_weights_reproduce_the_combination():
    result = run_combination()
    weights = compute_member_weights(result.relative_errors[:, 0, :-EXTRA_COLUMN_COUNT])
    assert_allclose((weights * FORECASTS.T).sum(axis=1), result.base[:, 0])


def test_error_changes_weights_only_after_target_is_observed():
    revised = VALUES.copy()
    revised[20] = -2
    is_changed = run_combination(values=revised, step=5).base != run_combination(step=5).base
    assert_array_equal(np.flatnonzero(is_changed), np.arange(25, ORIGIN_COUNT))


def test_missing_values_are_not_scored():
    assert not run_combination(values=np.full(ORIGIN_COUNT, np.nan)).error_sums[..., COUNT].any()
