"""Counts that fall to a rate at which most values are zero."""

import numpy as np
import pytest

import skedast as sk
from skedast.data.origins import get_latest_origins
from skedast.models.auto.regimes.episodes import Kind
from skedast.models.auto.regimes.scan import scan_origins
from skedast.models.auto.time_scales import TimeScales

from support import make_long_frame

SERIES_COUNT = 50


def simulate_counts(before, after):
    return np.random.default_rng(0).poisson(np.repeat([before, after], [100, 40]), (SERIES_COUNT, 140)) * 1.0


def compute_open_probability(series, kind):
    panel = sk.read(make_long_frame(list(series)), season=7)
    episodes = scan_origins(panel, get_latest_origins(panel), TimeScales.from_seasons(panel.seasons))
    return episodes.probabilities[episodes.is_open & (episodes.kinds == kind)].sum() / len(series)


@pytest.mark.parametrize(("before", "after"), [(20, 0.2), (100, 0.5), (8, 0.3)])
def test_fall_to_sparse_counts_is_an_open_fall(before, after):
    assert compute_open_probability(simulate_counts(before, after), Kind.FALL) > 0.85


def test_fall_to_zero_stays_a_run_of_zeros():
    assert compute_open_probability(simulate_counts(4, 0), Kind.ZEROS) > 0.95


def test_stationary_small_counts_have_no_fall():
    assert compute_open_probability(simulate_counts(2, 2), Kind.FALL) < 0.01


def test_mean_after_fall_to_sparse_counts_is_near_new_rate():
    forecast = sk.forecast(simulate_counts(20, 0.25)[0], 28)
    assert forecast.columns()["mean"].mean() == pytest.approx(0.25, abs=0.2)
