"""The selection of calendar effects, on simulated series with and without a monthly cycle."""

import numpy as np
import polars as pl
import pytest

import skedast as sk
from skedast.data.origins import get_latest_origins
from skedast.data.panel_subsets import get_clock_shifts
from skedast.models.auto.preprocessing.preprocessor import AutoPreprocessor
from skedast.models.auto.time_scales import TimeScales


def has_calendar_effects(values, step_days=1):
    series, steps = np.indices(values.shape).reshape(2, -1)
    days = np.datetime64("2021-01-01") + step_days * steps.astype("m8[D]")
    panel = sk.read(pl.DataFrame({"unique_id": series, "ds": days, "y": 100 + values.ravel()}))
    preprocessor = AutoPreprocessor.from_sample(
        panel, get_latest_origins(panel), TimeScales.from_seasons(panel.seasons), get_clock_shifts(panel)
    )
    return preprocessor.coefficient_prior is not None


def test_calendar_effects_are_rare_in_random_walks():
    walks = np.random.default_rng(0).standard_normal((50, 1, 150)).cumsum(axis=-1)
    assert sum(map(has_calendar_effects, walks)) <= 1


def test_calendar_effects_disabled_for_correlated_random_walks():
    shocks = np.random.default_rng(0).standard_normal((10, 9, 150))
    assert not any(map(has_calendar_effects, (shocks[:, :1] + 0.4 * shocks[:, 1:]).cumsum(axis=-1)))


@pytest.mark.parametrize("step_days", [1, 7])
def test_calendar_effects_enabled_for_monthly_cycle(step_days):
    cycle = 1.5 * np.sin(2 * np.pi * step_days * np.arange(200) / 30.44)
    assert all(has_calendar_effects(cycle + x, step_days) for x in np.random.default_rng(0).normal(size=(5, 1, 200)))
