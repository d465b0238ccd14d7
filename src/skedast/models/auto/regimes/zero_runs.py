"""Runs of zeros and launches, scored by beta-binomial Bayes factors against the rest of their window."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln

from skedast.data.panel import Panel
from skedast.models.auto.regimes.episodes import Episodes, Kind, apply_ramp
from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    concatenate_ranges,
)

MIN_RUN_LENGTH = 3  # a shorter run is left to the level scan
# The log Bayes factors at which the probability is 0 and 1. A run that has ended could be anywhere.
OPEN_RUN_EVIDENCE, ENDED_RUN_EVIDENCE, LAUNCH_EVIDENCE = (6.0, 13.0), (11.0, 19.0), (4.5, 9.5)
RATES_BEFORE_LAUNCH, RATES_AFTER_LAUNCH, MIN_SEASON_RATE = (0.15, 0.075), (0.45, 0.7), 0.3  # of nonzero values
# Below these fractions of nonzero values that another follows, and these mean counts, `events` forecasts the series.
NONZERO_CONTINUATIONS, LAUNCH_COUNT_MEANS = (0.5, 0.75), (1.5, 3.5)
LAUNCH_AGES = (36, 24)  # in steps; the context window excludes the zeros before an older launch
PRIOR_COUNT, SINGLE_ZERO_HALF_WEIGHT = 0.5, 4

type Counts = FloatArray | IntArray | int


class _Runs(NamedTuple):
    """The runs of zeros, by row. Missing values do not interrupt a run, so positions count only observed values."""

    rows: IntArray
    starts: IntArray  # this field and the next are positions in `observed`
    stops: IntArray
    observed: IntArray  # indices into the windows' values
    offsets: IntArray  # of the windows in `observed`

    @staticmethod
    def from_windows(windows: Panel) -> _Runs:
        observed = np.flatnonzero(~np.isnan(windows.values))
        is_zero, offsets = windows.values[observed] == 0, np.searchsorted(observed, windows.offsets)
        is_boundary = np.append(True, np.append(is_zero[1:] != is_zero[:-1], True))
        is_boundary[offsets] = True
        boundaries = np.flatnonzero(is_boundary)
        runs = np.flatnonzero(is_zero[boundaries[:-1]])
        rows = np.searchsorted(offsets, boundaries[runs], side="right") - 1
        return _Runs(rows, boundaries[runs], boundaries[runs + 1], observed, offsets)

    def sum_by_row(self, weights: IntArray | BoolArray) -> FloatArray:
        return np.bincount(self.rows, weights, len(self.offsets) - 1).astype(float)

    def build_episodes(self, windows: Panel, kind: Kind, rows: IntArray, starts: IntArray, stops: IntArray) -> Episodes:
        """Return episodes of probability 1, between the positions `starts` and `stops`."""
        steps = self.observed[starts] - windows.offsets[rows], self.observed[stops - 1] + 1 - windows.offsets[rows]
        kinds, ones, is_open = np.full(len(rows), kind), np.ones(len(rows)), stops == self.offsets[rows + 1]
        return Episodes(
            rows, *steps, kinds, ones * (stops - starts), is_open, ones, 0 * ones, 0 * rows, np.zeros(len(rows), bool)
        )


def find_zero_episodes(windows: Panel, time_scales: TimeScales) -> Episodes:
    runs = _Runs.from_windows(windows)
    return Episodes.concatenate([_score_runs(windows, runs), _score_launches(windows, runs, time_scales)])


def _score_runs(windows: Panel, runs: _Runs) -> Episodes:
    all_lengths, is_leading = runs.stops - runs.starts, runs.starts == runs.offsets[runs.rows]
    indices = np.flatnonzero(all_lengths >= MIN_RUN_LENGTH)
    rows, lengths = runs.rows[indices], all_lengths[indices]
    episodes = runs.build_episodes(windows, Kind.ZEROS, rows, runs.starts[indices], runs.stops[indices])
    nonzeros = (np.diff(runs.offsets) - runs.sum_by_row(all_lengths))[rows]
    zeros = np.maximum(runs.sum_by_row(all_lengths * ~is_leading)[rows] - lengths, 0)
    evidence = -compute_bernoulli_log_likelihood(lengths, 0, zeros, nonzeros)
    # Where zeros are part of ordinary variation, as single ones show, their runs may persist as in a Markov chain.
    singles, others = runs.sum_by_row(all_lengths == 1)[rows], runs.sum_by_row(all_lengths > 1)[rows] - 1
    chain_evidence = -compute_bernoulli_log_likelihood(1, 0, zeros, nonzeros) - compute_bernoulli_log_likelihood(
        lengths - 1, 0, others, singles
    )
    evidence += np.minimum(chain_evidence - evidence, 0) * singles / (singles + SINGLE_ZERO_HALF_WEIGHT)
    probabilities = np.where(
        episodes.is_open, apply_ramp(evidence, *OPEN_RUN_EVIDENCE), apply_ramp(evidence, *ENDED_RUN_EVIDENCE)
    )
    probabilities *= apply_ramp(1 - (singles + others) / np.maximum(nonzeros, 1), *NONZERO_CONTINUATIONS)
    return episodes._replace(probabilities=probabilities * ~is_leading[indices])


def _score_launches(windows: Panel, runs: _Runs, time_scales: TimeScales) -> Episodes:
    """Return each row's most probable launch, which may follow any recent run."""
    lengths, ages = runs.stops - runs.starts, runs.offsets[runs.rows + 1] - runs.stops
    indices, cumulative = np.flatnonzero((ages > 0) & (ages < LAUNCH_AGES[0])), np.append(0, np.cumsum(lengths))
    rows, ages, starts = runs.rows[indices], ages[indices], runs.stops[indices]
    zeros_before = cumulative[indices + 1] - cumulative[np.searchsorted(runs.rows, rows)]
    zeros_after = cumulative[np.searchsorted(runs.rows, rows, side="right")] - cumulative[indices + 1]
    before, after = (starts - runs.offsets[rows] - zeros_before, zeros_before), (ages - zeros_after, zeros_after)
    evidence = compute_bernoulli_log_likelihood(*after, 1, 0) - compute_bernoulli_log_likelihood(*after, *before)
    probabilities = (
        apply_ramp(evidence, *LAUNCH_EVIDENCE)
        * apply_ramp(ages, *LAUNCH_AGES)
        * apply_ramp(before[0] / (before[0] + zeros_before), *RATES_BEFORE_LAUNCH)
        * apply_ramp(after[0] / ages, *RATES_AFTER_LAUNCH)
    )
    order = np.lexsort((-evidence, rows))
    best = order[np.unique(rows[order], return_index=True)[1]]
    best = best[probabilities[best] > 0]
    launches = runs.build_episodes(windows, Kind.LAUNCH, rows[best], starts[best], runs.offsets[rows[best] + 1])
    values = np.abs(windows.values[runs.observed[concatenate_ranges(starts[best], ages[best])]])
    owners = np.repeat(np.arange(len(best)), ages[best])
    is_count, means = np.bincount(owners, values % 1) == 0, np.bincount(owners, values) / ages[best]
    factors = np.where(is_count, apply_ramp(means, *LAUNCH_COUNT_MEANS), 1)
    return launches._replace(
        probabilities=probabilities[best] * factors * ~_is_season_start(windows, launches, time_scales)
    )


def compute_bernoulli_log_likelihood(
    successes: Counts, failures: Counts, other_successes: Counts, other_failures: Counts
) -> FloatArray:
    """Return the log probability of a sequence of Bernoulli trials, given other trials with the same rate."""
    alpha, beta = other_successes + PRIOR_COUNT, other_failures + PRIOR_COUNT
    return betaln(alpha + successes, beta + failures) - betaln(alpha, beta)


def _is_season_start(windows: Panel, launches: Episodes, time_scales: TimeScales) -> BoolArray:
    """Return a mask of the launches whose series was also active one long period earlier."""
    period = time_scales.long_period
    steps = launches.starts[:, None] - period + np.arange(max(period // 24, 1))
    values = windows.values[windows.offsets[launches.rows, None] + np.maximum(steps, 0)]
    return ((np.abs(values) > 0) & (steps >= 0)).mean(axis=1) > MIN_SEASON_RATE
