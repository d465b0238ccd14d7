import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import skedast as sk
from skedast.models.auto.preprocessing.cleaning import (
    clean_windows,
    find_extreme_values,
    find_structural_zeros,
    impute_from_past,
)
from skedast.models.auto.time_scales import TimeScales

from support import make_long_frame, make_noise


def build_panel(*series, season=1):
    return sk.read(make_long_frame([np.asarray(values, float) for values in series]), season=season)


def clean_series(values, season=1):
    return clean_windows(build_panel(values, season=season), TimeScales.from_seasons((season,)), np.zeros(1, bool))


def test_cleaning_leaves_white_noise_unchanged():
    values = 100 + make_noise(120)
    assert_array_equal(clean_series(values).values, values)


@pytest.mark.parametrize(("size", "expected"), [(10, []), (60, [50]), (-60, [50])])
def test_spike_is_removed_only_beyond_20_stds(size, expected):
    values = 100 + make_noise(120)
    values[50] += size
    assert np.flatnonzero(np.isnan(clean_series(values).values)).tolist() == expected


def test_spike_that_recurs_after_one_season_is_kept():
    values = 100 + make_noise(240)
    values[[100, 112]] += 60
    assert_array_equal(clean_series(values, season=12).values, values)


def test_level_shift_is_marked_at_first_value_on_new_level():
    values = 100 + make_noise(120) + 50 * (np.arange(120) >= 70)
    assert np.flatnonzero(clean_series(values).is_shift).tolist() == [70]


def test_values_before_level_shift_move_to_new_level():
    result = clean_series(100 + make_noise(120) + 50 * (np.arange(120) >= 70))
    assert result.values[:70].mean() == pytest.approx(150, abs=1)  # 1 noise std


def test_extreme_value_requires_500_times_every_other_value():
    panel = build_panel([1, 2, 1000, 2], [1, 2, 999, 2], [0, 0, 1000, 0], [1, 1000, 1000, 2])
    assert np.flatnonzero(find_extreme_values(panel)).tolist() == [2]


def test_weekday_that_is_always_zero_is_a_structural_zero():
    values = (100 + make_noise(70)) * (np.arange(70) % 7 != 6)
    assert find_structural_zeros(build_panel(values), 7).tolist() == [[False] * 6 + [True]]


def test_intermittent_series_has_no_structural_zeros():
    values = np.zeros(70)
    values[[3, 19, 44]] = 1
    assert not find_structural_zeros(build_panel(values), 7).any()


def test_imputation_restores_an_exact_seasonal_pattern():
    expected = np.tile([3.0, 9.0, 4.0, 1.0], 6)
    values = expected.copy()
    values[[9, 10, 22]] = np.nan
    assert_allclose(impute_from_past(values, np.array([0, 24]), 4), expected)


def test_imputation_without_season_carries_values_forward_within_each_series():
    values = np.array([1, np.nan, 3, np.nan, np.nan, 7, np.nan])
    assert impute_from_past(values, np.array([0, 4, 7]), 1).tolist() == [1, 1, 3, 3, 7, 7, 7]
