"""Detection of running totals, including those that restart with each calendar period, and their increments."""

import numpy as np

from skedast.data.calendar import Calendar
from skedast.data.panel import Panel
from skedast.data.panel_subsets import drop_covariates, select_series
from skedast.data.shared_state import compute_shared_state
from skedast.models.auto.bounds.majority import find_majority
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, concatenate_ranges, count_by_series
from skedast.numerics.ragged import Ragged
from skedast.stats.imputation import fill_forward

# A series' kind is one of these two, or the index of a period in RESET_PERIODS.
NOT_CUMULATIVE, NEVER_RESET = -2, -1
RESET_PERIODS = ("1d", "1w", "1mo", "1q", "1y")
MIN_RESET_INTERVAL, MIN_RESET_FRACTION = 10, 0.8  # in steps; of the periods, which must start with a decrease
# Smooth growth also never decreases, but it does not pause, so a series without pauses needs more evidence.
MIN_INCREASE_COUNT, MIN_INCREASE_COUNT_WITH_PAUSES, MIN_PAUSE_COUNT = 24, 8, 2
# Smooth growth is common in yearly and quarterly data, whose longest season has fewer steps than this.
MIN_FINE_SEASON, MIN_COARSE_INCREASE_COUNT = 7, 64
# Noise around a trend gives the increments an autocorrelation of -0.5, and does not accumulate.
MIN_AUTOCORRELATION = -0.3


def classify_running_totals(panel: Panel) -> IntArray:
    """Return the kind of each series."""
    kinds, is_confirmed = np.full(len(panel), NOT_CUMULATIVE), np.zeros(len(panel), bool)
    is_decrease = np.append(False, panel.values[1:] < panel.values[:-1])
    is_decrease[panel.offsets[:-1]] = False
    is_candidate = MIN_RESET_INTERVAL * count_by_series(is_decrease, panel.offsets) <= panel.observed
    if panel.is_ratio_scale and len(indices := np.flatnonzero(is_candidate)):
        candidates = select_series(drop_covariates(panel), indices)
        kinds[indices] = _find_reset_periods(candidates)
        is_confirmed[indices] = _find_accumulating_series(candidates, kinds[indices])
    confirmed = np.where(is_confirmed, kinds, NOT_CUMULATIVE)
    common = compute_shared_state("running_totals", lambda: int(find_majority(panel, confirmed, NOT_CUMULATIVE)))
    if common is None:  # in a fit of file format 1
        return np.full(len(panel), NOT_CUMULATIVE)
    is_compatible = (kinds != NOT_CUMULATIVE) & ((panel.observed > 1) | panel.is_new)
    return np.where(~is_confirmed & is_compatible, common, confirmed)


def find_resets(calendar: Calendar, kinds: IntArray, positions: IntArray) -> BoolArray:
    """Return a mask of the `positions` at which a total restarts from 0. `kinds` broadcasts against them."""
    is_reset, start = np.zeros(positions.shape, bool), int(positions.min()) - 1
    for kind in np.unique(kinds[kinds >= 0]).tolist():
        periods = calendar.get_clock_times(np.arange(start, positions.max() + 1)).dt.truncate(RESET_PERIODS[kind])
        is_reset |= (kinds == kind) & (np.diff(periods.to_physical().to_numpy()) != 0)[positions - start - 1]
    return is_reset


def compute_previous_totals(panel: Panel, kinds: IntArray) -> FloatArray:
    """Return what each value's increment is added to: the previous value, or 0 at a reset or in any other series."""
    value_kinds = panel.repeat_per_value(kinds)
    is_reset = find_resets(panel.calendar, value_kinds, concatenate_ranges(panel.starts, panel.lengths))
    return np.where(is_reset | (value_kinds == NOT_CUMULATIVE), 0.0, Ragged(panel.offsets).shift(panel.values))


def _find_reset_periods(panel: Panel) -> IntArray:
    """Return the kind that explains every decrease of each series."""
    ragged = Ragged(panel.offsets)
    is_decrease = ragged.diff(fill_forward(ragged, panel.values)) < 0
    decrease_counts = count_by_series(is_decrease, panel.offsets)
    kinds = np.where(decrease_counts == 0, NEVER_RESET, NOT_CUMULATIVE)
    increase_counts = count_by_series(ragged.diff(panel.values) > 0, panel.offsets)
    # Sparse sales decrease as often as they increase.
    is_open = (decrease_counts > 0) & (increase_counts > 2 * decrease_counts) & (panel.minima >= 0)
    if panel.calendar.dtype.is_integer() or not is_open.any():
        return kinds
    positions, is_observed = concatenate_ranges(panel.starts, panel.lengths), ~np.isnan(ragged.diff(panel.values))
    is_decrease &= is_observed
    counts = count_by_series(is_decrease, panel.offsets)
    for kind in range(len(RESET_PERIODS)):
        is_reset = find_resets(panel.calendar, np.array([kind]), positions) & is_observed
        is_explained = (counts > 0) & (count_by_series(is_decrease & is_reset, panel.offsets) == counts)
        kinds[is_open & is_explained & (counts >= MIN_RESET_FRACTION * count_by_series(is_reset, panel.offsets))] = kind
    return kinds


def _find_accumulating_series(panel: Panel, kinds: IntArray) -> BoolArray:
    """Return a mask of the series of a cumulative kind whose increments are enough evidence of that kind."""
    ragged, increments = Ragged(panel.offsets), panel.values - compute_previous_totals(panel, kinds)
    increase_counts, pause_counts = (count_by_series(x, panel.offsets) for x in (increments > 0, increments == 0))
    deviations = ragged.center(increments)
    variances = ragged.mean(deviations**2)
    is_noisy = (variances > (1e-9 * ragged.mean(increments)) ** 2) & (
        ragged.mean(deviations * ragged.shift(deviations)) > MIN_AUTOCORRELATION * variances
    )
    has_pauses = (pause_counts >= MIN_PAUSE_COUNT) & (increase_counts >= MIN_INCREASE_COUNT_WITH_PAUSES)
    min_count = MIN_INCREASE_COUNT if max(panel.seasons, default=1) >= MIN_FINE_SEASON else MIN_COARSE_INCREASE_COUNT
    return (kinds != NOT_CUMULATIVE) & (has_pauses | (is_noisy & (increase_counts >= min_count)))
