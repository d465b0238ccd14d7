"""Find improbable runs of one value, such as the zeros of a stockout or the readings of a stuck sensor.

The test reads only the data, since a model that adapts to the run soon has small errors. A run's probability is
that of a two-state Markov chain fitted to the values before it, so it does not change as the run continues.
"""

from typing import NamedTuple

import numpy as np

from skedast.data.panel import Panel
from skedast.errors import format_count
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, concatenate_ranges

MAX_RUN_PROBABILITY = 2e-4  # of starting at a given step and lasting as long; 0.8% over 40 nightly updates
MIN_RUN_LENGTH, MIN_REFERENCE_VALUES = 3, 10
REFERENCE_WINDOWS = ((56, 4), (182, 8))  # minimum steps, and minimum seasonal cycles
RECENT_STEP_COUNT = 28
MAX_PHASE_PERIOD = 2_016  # a week of 5-minute steps
CYCLE_TOLERANCE = 0.02  # of a longer or fractional period: a week of a year
MIN_RECURRING_RATE = 0.1
STRUCTURAL_RATE = 0.9  # a season index or covariate level at which the value is this frequent is no evidence
MIN_CONTEXT_Z_SCORE = 2.0  # for a context's rate to replace that of the whole reference window
MAX_EXCLUDED_OUTAGES, MAX_OUTAGE_PROBABILITY = 3, 0.01
PRIOR_RUN_COUNT, MIN_PRIOR_PERSISTENCE = 4, 0.1
KNOWN_RUN_STEP_COUNT = 7  # a run that was improbable this long before the fit's end is not reported
CHUNK_CELL_COUNT = 500_000
MAX_LISTED_RUNS = 3


class ConstantRuns(NamedTuple):
    """Runs of one value, at most one per series. Missing values do not interrupt a run."""

    series: IntArray
    starts: IntArray  # indices into `Panel.values`
    stops: IntArray

    def take_rows(self, rows: IntArray | BoolArray | slice) -> ConstantRuns:
        return ConstantRuns(*(array[rows] for array in self))

    def get_start_positions(self, panel: Panel) -> IntArray:
        return self.starts - panel.offsets[self.series] + panel.starts[self.series]

    def format_notes(self, panel: Panel, state: str) -> list[str]:
        """Return the note on these runs, which names the latest. `state` is "ongoing" or "ended"."""
        if not len(self.series):
            return []
        positions, lengths = self.get_start_positions(panel), self.stops - self.starts
        examples = [
            f"{panel.get_series_name(self.series[row])!r} at {panel.values[self.starts[row]]:.7g} for "
            f"{format_count(int(lengths[row]), 'step')} from {panel.calendar.format_position(positions[row])}"
            for row in np.argsort(-positions, kind="stable")[:MAX_LISTED_RUNS]
        ]
        count = format_count(len(self.series), "series")
        return [f"{count} with an improbable run of one value, {state}. Latest: {'; '.join(examples)}."]


def find_ongoing_runs(panel: Panel, fitted_lengths: IntArray) -> ConstantRuns:
    """Return the improbable runs that last until the end of a series that is longer than its `fitted_lengths`."""
    runs, is_last = _list_runs(panel, fitted_lengths)
    return _select_improbable_runs(panel, runs.take_rows(is_last), fitted_lengths)


def find_ended_runs(panel: Panel, previous_lengths: IntArray) -> ConstantRuns:
    """Return each series' longest run that ended after its first `previous_lengths` values, if it is improbable."""
    runs, is_last = _list_runs(panel, previous_lengths)
    runs = runs.take_rows(~is_last)
    runs = runs.take_rows(np.lexsort((runs.starts - runs.stops, runs.series)))
    longest = runs.take_rows(np.unique(runs.series, return_index=True)[1])
    return _select_improbable_runs(panel, longest, previous_lengths)


def _get_phase_periods(panel: Panel) -> list[int]:
    return [int(period) for period in panel.seasons if period % 1 == 0 and period <= MAX_PHASE_PERIOD]


def _get_reference_windows(panel: Panel) -> list[int]:
    return [max(steps, cycles * max(_get_phase_periods(panel), default=1)) for steps, cycles in REFERENCE_WINDOWS]


def _list_runs(panel: Panel, old_lengths: IntArray) -> tuple[ConstantRuns, BoolArray]:
    """Return the runs that include a value after the first `old_lengths`, and a mask of those that end a series."""
    skipped = np.maximum(old_lengths - _get_reference_windows(panel)[-1], 0)
    counts = (panel.lengths - skipped) * (panel.lengths > old_lengths)
    indices = concatenate_ranges(panel.offsets[:-1] + skipped, counts)
    indices = indices[~np.isnan(panel.values[indices])]
    values, is_first = panel.values[indices], np.zeros(len(indices) + 1, bool)
    is_first[np.searchsorted(indices, panel.offsets)] = True
    edges = np.flatnonzero(is_first | (np.diff(values, prepend=np.nan, append=np.nan) != 0))
    is_candidate = (np.diff(edges) >= MIN_RUN_LENGTH) & ~is_first[edges[:-1]]
    first, stop = edges[:-1][is_candidate], edges[1:][is_candidate]
    series = np.searchsorted(panel.offsets, indices[first], side="right") - 1
    runs = ConstantRuns(series, indices[first], indices[stop - 1] + 1)
    is_recent = runs.stops > panel.offsets[series] + old_lengths[series]
    return runs.take_rows(is_recent), is_first[stop][is_recent]


def _select_improbable_runs(panel: Panel, runs: ConstantRuns, old_lengths: IntArray) -> ConstantRuns:
    windows, lengths = _get_reference_windows(panel), runs.stops - runs.starts
    detection_lengths, chunk_size = np.full(len(lengths), np.inf), max(CHUNK_CELL_COUNT // windows[-1], 1)
    order = np.argsort(lengths)  # so that most chunks have only short runs
    for start in range(0, len(order), chunk_size):
        rows = order[start : start + chunk_size]
        step_count = min(int(lengths[rows].max()), 2 * windows[-1])
        detection_lengths[rows] = _compute_detection_lengths(panel, runs.take_rows(rows), step_count)
    old_run_lengths = panel.offsets[runs.series] + old_lengths[runs.series] - runs.starts
    return runs.take_rows((detection_lengths <= lengths) & (detection_lengths + KNOWN_RUN_STEP_COUNT > old_run_lengths))


def _find_matches(panel: Panel, runs: ConstantRuns, steps: IntArray) -> tuple[BoolArray, BoolArray]:
    """Return masks (run, step) of the observed values, and of those like the run's, at `steps` from its start.

    A value is like a nonzero run's if it is equal to it, or repeats the previous nonzero value.
    """
    indices, run_values = runs.starts[:, None] + steps, panel.values[runs.starts, None]
    values = panel.values.take(indices, mode="clip")
    is_observed = (indices >= panel.offsets[runs.series, None]) & (indices < runs.stops[:, None]) & ~np.isnan(values)
    is_match = values == run_values
    is_match[:, 1:] |= (run_values != 0) & (values[:, 1:] != 0) & (values[:, 1:] == values[:, :-1])
    return is_observed, is_match & is_observed


def _compute_detection_lengths(panel: Panel, runs: ConstantRuns, step_count: int) -> FloatArray:
    """Return the length, up to `step_count`, at which each run becomes improbable, or infinity."""
    windows = _get_reference_windows(panel)
    steps = np.arange(-windows[-1], step_count)
    is_observed, is_match = _find_matches(panel, runs, steps)
    is_reference = is_observed & (steps < 0) & np.logical_or.accumulate(is_observed & ~is_match, axis=1)  # launched
    contexts, is_structural = _build_contexts(panel, runs, steps), np.zeros(is_match.shape, bool)
    for labels in contexts:
        totals, matches = _count_context_matches(labels, is_reference, is_match)
        is_structural |= matches >= STRUCTURAL_RATE * np.maximum(totals, 2)
    is_unexpected = (is_observed & ~is_structural)[:, -step_count:]
    is_unexpected[:, 0] &= panel.values[runs.starts] == 0  # the first value of a nonzero run could be any
    unexpected_counts = np.cumsum(is_unexpected, axis=1)
    long_periods = [period for period in panel.seasons if period not in _get_phase_periods(panel)]
    cycle_counts = [_count_earlier_cycle_matches(panel, runs, step_count, period) for period in long_periods]

    is_improbable = np.zeros(is_unexpected.shape, bool)
    for window in windows:
        is_typical = is_reference & ~is_structural & (steps >= -window)
        is_typical, probabilities = _compute_markov_probabilities(is_typical, is_match, unexpected_counts)
        typical_counts = _count_matches(is_typical, is_match)
        comparisons = [(_count_matches(is_typical & (steps >= -RECENT_STEP_COUNT), is_match), typical_counts)]
        comparisons += [
            (_count_context_matches(labels, is_typical, is_match)[..., -step_count:], typical_counts)
            for labels in contexts
        ]
        overall_counts = _count_matches(is_typical | (is_reference & is_structural & (steps >= -window)), is_match)
        for counts, base_counts in [*comparisons, *((counts, overall_counts) for counts in cycle_counts)]:
            probabilities = np.maximum(probabilities, _select_higher_rates(counts, base_counts))
        is_rare = np.cumprod(np.where(is_unexpected, probabilities, 1), axis=1) < MAX_RUN_PROBABILITY
        is_improbable |= is_rare & (typical_counts[0] - typical_counts[1] >= MIN_REFERENCE_VALUES)
    # On sub-daily data, a quarter of a day allows for a change of clocks or of the time of dusk.
    is_improbable &= unexpected_counts >= max(MIN_RUN_LENGTH, min(_get_phase_periods(panel), default=0) // 4)
    return np.where(is_improbable.any(axis=1), is_improbable.argmax(axis=1) + 1, np.inf)


def _compute_markov_probabilities(
    is_reference: BoolArray, is_match: BoolArray, run_lengths: IntArray
) -> tuple[BoolArray, FloatArray]:
    """Return `is_reference` without earlier outages, and the predictive probability of each step of the run.

    `run_lengths` (run, step) is the length that the run has reached. The transition probabilities have beta priors.
    """
    run_ids = np.cumsum(is_reference & ~is_match, axis=1)
    other_counts = run_ids[:, -1:]
    lengths = _count_by_label(run_ids, is_reference & is_match, is_match.shape[1])
    is_outage = _find_outages(lengths, other_counts)
    lengths[is_outage] = 0
    match_counts, run_counts = lengths.sum(axis=1, keepdims=True), (lengths > 0).sum(axis=1, keepdims=True)
    prior = np.maximum(match_counts / np.maximum(match_counts + other_counts, 1), MIN_PRIOR_PERSISTENCE)
    repeats = match_counts - run_counts + PRIOR_RUN_COUNT * prior + np.maximum(run_lengths - 2, 0)
    persistence = repeats / (repeats + run_counts + PRIOR_RUN_COUNT * (1 - prior))
    probabilities = np.where(run_lengths <= 1, (run_counts + 0.5) / (other_counts + 1), persistence)
    return is_reference & ~(is_match & np.take_along_axis(is_outage, run_ids, axis=1)), probabilities


def _count_matches(is_reference: BoolArray, is_match: BoolArray) -> IntArray:
    """Return the numbers of reference values and of matches, as (2, run, 1)."""
    return np.array([is_reference, is_reference & is_match]).sum(axis=-1, keepdims=True)


def _select_higher_rates(counts: IntArray, base_counts: IntArray) -> FloatArray:
    """Return the rate of matches in `counts` where it significantly exceeds that in `base_counts`, and 0 elsewhere."""
    (totals, matches), base_rates = counts, base_counts[1] / np.maximum(base_counts[0], 1)
    margins = MIN_CONTEXT_Z_SCORE * np.sqrt(totals * base_rates * (1 - base_rates)) + 0.5
    return (matches > totals * base_rates + margins) * matches / np.maximum(totals, 1)


def _build_contexts(panel: Panel, runs: ConstantRuns, steps: IntArray) -> list[IntArray]:
    """Return labels (run, step) that may explain a run: each season index, and each covariate's level."""
    indices = runs.starts[:, None] + steps
    contexts = [np.broadcast_to(steps % period, indices.shape) for period in _get_phase_periods(panel)]
    for covariate, column in zip(panel.covariates, panel.covariate_values, strict=False):
        if covariate.is_known:
            values = np.nan_to_num(column.take(indices, mode="clip"))
            contexts.append((values if covariate.kind == "categorical" else values != 0).astype(np.int64))
    return contexts


def _count_by_label(labels: IntArray, mask: BoolArray, label_count: int) -> IntArray:
    """Return the number of cells of `mask` (run, step) that have each label, as (run, label)."""
    keys = labels + label_count * np.arange(len(labels))[:, None]
    return np.bincount(keys[mask], minlength=label_count * len(labels)).reshape(len(labels), label_count)


def _count_context_matches(labels: IntArray, is_reference: BoolArray, is_match: BoolArray) -> IntArray:
    """Return the numbers of reference values and of matches that share each step's label, as (2, run, step)."""
    counts = [_count_by_label(labels, mask, int(labels.max()) + 1) for mask in (is_reference, is_reference & is_match)]
    return np.take_along_axis(np.array(counts), labels[None], axis=2)


def _find_outages(run_lengths: IntArray, other_counts: IntArray) -> BoolArray:
    """Return a mask of the few longest earlier runs that were improbable too, and would hide the next one."""
    match_counts = run_lengths.sum(axis=1, keepdims=True)
    rates = match_counts / np.maximum(match_counts + other_counts, 1)
    longest = np.argpartition(-run_lengths, MAX_EXCLUDED_OUTAGES, axis=1)[:, :MAX_EXCLUDED_OUTAGES]
    lengths, is_outage = np.take_along_axis(run_lengths, longest, axis=1), np.zeros(run_lengths.shape, bool)
    np.put_along_axis(is_outage, longest, other_counts * rates**lengths < MAX_OUTAGE_PROBABILITY, axis=1)
    return is_outage


def _count_earlier_cycle_matches(panel: Panel, runs: ConstantRuns, step_count: int, period: float) -> IntArray:
    """Return the numbers of values and of matches around the same time of earlier cycles, as (2, run, step).

    The last two cycles are pooled. Matches that one of them lacks were an outage, since an off-season recurs.
    """
    radius, counts = int(CYCLE_TOLERANCE * period), []
    for cycle in (1, 2):
        steps = np.arange(-radius - 1, step_count + radius) - round(cycle * period)
        sums = np.cumsum(np.array(_find_matches(panel, runs, steps)) & (steps < 0), axis=-1)
        counts.append(sums[..., 2 * radius + 1 :] - sums[..., :step_count])
    is_recurring = np.all([matches >= MIN_RECURRING_RATE * totals for totals, matches in counts], axis=0)
    return np.sum(counts, axis=0) * is_recurring
