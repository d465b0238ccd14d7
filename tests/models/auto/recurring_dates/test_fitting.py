import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import skedast as sk
from skedast.data.panel_subsets import select_series
from skedast.data.shared_state import record_shared_state, reuse_shared_state
from skedast.models.auto.recurring_dates.fitting import fit_date_effects

DAYS = np.arange("2021-06-01", "2024-12-01", dtype="M8[D]")
IS_CHRISTMAS_EVE = np.strings.endswith(DAYS.astype(str), "12-24")
SHAPE = SERIES_COUNT, _ = 40, len(DAYS)


def make_panel(values):
    columns = {"unique_id": np.repeat(np.arange(len(values)), len(DAYS)), "ds": np.tile(DAYS, len(values))}
    return sk.read(pl.DataFrame(columns | {"y": 1.0 * values.ravel()}))


def compute_christmas_eve_means(values, level):
    """Return each series' mean on 24 December 2024, if its mean on an ordinary day is `level`."""
    panel, period = make_panel(values), np.datetime64("2024-12-24").astype(int)
    gain, shift, *_ = fit_date_effects(panel).evaluate(panel.calendar, np.arange(len(values)), np.array([period]))
    return gain * level + shift


NULL_PROCESSES = {
    "noise": lambda generator: 100 + generator.normal(size=SHAPE),
    "random_walk": lambda generator: 500 + generator.normal(size=SHAPE).cumsum(axis=1),
    "random_spikes": lambda generator: 100 + generator.normal(size=SHAPE) + 50 * (generator.random(SHAPE) < 0.03),
    "sparse_counts": lambda generator: generator.poisson(0.1, SHAPE),
    "common_shocks": lambda generator: 100 + generator.normal(size=SHAPE) + 3 * generator.standard_t(3, len(DAYS)),
    "season": lambda generator: 100 + generator.normal(size=SHAPE) + 50 * np.sin(np.arange(len(DAYS)) / 58.1),
}


@pytest.mark.parametrize("name", NULL_PROCESSES)
def test_effects_are_rare_without_recurring_dates(name):
    effects = fit_date_effects(make_panel(NULL_PROCESSES[name](np.random.default_rng(0))))
    assert effects is None or len(effects.series) <= 3  # 2% of the series is 0.8


def test_one_off_spike_in_every_series_gives_no_effect():
    values = 100 + np.random.default_rng(0).normal(size=SHAPE) + 400 * (np.datetime64("2023-12-24") == DAYS)
    effects = fit_date_effects(make_panel(values))
    assert effects is None or np.allclose(effects.adjustments[:, 0], 1, atol=0.04)  # 4 noise stds


def test_peak_of_one_noise_std_is_found_in_panel():
    values = 100 + 5 * np.random.default_rng(0).normal(size=SHAPE) + 5 * IS_CHRISTMAS_EVE
    assert compute_christmas_eve_means(values, 100).mean() == pytest.approx(105, abs=1.5)  # 3 standard errors


def test_closure_of_small_counts_is_found_in_panel():
    values = np.random.default_rng(0).poisson(1.0, SHAPE) * ~IS_CHRISTMAS_EVE
    assert compute_christmas_eve_means(values, 1).max() < 0.1


def test_series_without_peak_does_not_get_it_from_panel():
    ratios = np.linspace(2, 5, SERIES_COUNT)
    ratios[::10] = 1
    values = 100 * np.where(IS_CHRISTMAS_EVE, ratios[:, None], 1) + 3 * np.random.default_rng(0).normal(size=SHAPE)
    assert_allclose(compute_christmas_eve_means(values, 100), 100 * ratios, rtol=0.05)


def test_block_has_same_effects_as_panel():
    panel = make_panel(np.random.default_rng(0).poisson(3 + 6 * IS_CHRISTMAS_EVE, SHAPE))
    with record_shared_state(state := {}):
        expected = fit_date_effects(panel)
    with reuse_shared_state(state):
        actual = fit_date_effects(select_series(panel, np.arange(5)))
    assert_allclose(actual.adjustments, expected.adjustments[expected.series < 5])
