"""Falls of a count series to a low rate, at which zeros are ordinary values and not an outage."""

import numpy as np

from skedast.data.panel import Panel
from skedast.models.auto.regimes.episodes import Episodes, Kind, apply_ramp
from skedast.models.auto.regimes.zero_runs import compute_bernoulli_log_likelihood
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, average_by_series, count_by_series
from skedast.numerics.ragged import Ragged

MIN_WINDOW_MEAN = 1.5  # `events` follows the rate of a sparser series
MAX_SMALL_COUNT = 2
MIN_ZERO_RUN_COUNT = 2  # a single run may be an outage
MAX_ZERO_RUN_EXPECTATION = 7.0  # the expected count in a run of zeros, at the rate of the fall
LOW_RUN_EVIDENCE = (10.0, 22.0)  # the log Bayes factors at which the probability is 0 and 1


def find_count_windows(windows: Panel) -> IntArray:
    """Return the indices of the integer windows that have zeros, other small values and a higher mean."""
    values, offsets = windows.values, windows.offsets
    is_candidate = (windows.minima == 0) & (average_by_series(values, offsets) >= MIN_WINDOW_MEAN)
    if is_candidate.any():
        is_candidate &= count_by_series((values > 0) & (values <= MAX_SMALL_COUNT), offsets) > 0
        is_candidate &= count_by_series(np.abs(np.rint(values) - values) > 0, offsets) == 0
    return np.flatnonzero(is_candidate)


def stabilize_counts(windows: Panel) -> Panel:
    """Return square roots of the dithered counts, whose variance is nearly the same before and after a fall."""
    phases = Ragged(windows.offsets).step_indices * np.sqrt(2)
    return windows.with_values(np.sqrt(windows.values + phases % 1), has_true_zero=False)


def merge_count_falls(episodes: Episodes, candidates: Episodes, windows: Panel) -> Episodes:
    """Return `episodes`, in which each fall among `candidates` that explains its zeros replaces those it overlaps."""
    falls = candidates.take(candidates.kinds == Kind.FALL)
    is_kept = np.ones(len(episodes.rows), bool)
    for index, (row, start, stop) in enumerate(zip(falls.rows, falls.starts, falls.stops, strict=True)):
        before, during = (
            part[~np.isnan(part)] for part in np.split(windows.values[windows.offsets[row] :][:stop], [start])
        )
        if not _has_ordinary_zeros(during):
            continue
        if falls.is_open[index]:
            falls.probabilities[index] = max(falls.probabilities[index], _score_low_run(before, during))
        same_row = slice(*np.searchsorted(episodes.rows, [row, row + 1]))
        is_overlap: BoolArray = (episodes.starts[same_row] < stop) & (episodes.stops[same_row] > start)
        if falls.probabilities[index] > episodes.probabilities[same_row][is_overlap].max(initial=0) / 2:
            is_kept[same_row] &= ~is_overlap
            falls.is_count_fall[index] = True
            # In the units of the other falls: logarithms, with the earlier level as offset.
            falls.sizes[index] = np.log(2 * (before.mean() + 1) / (before.mean() + during.mean() + 2))
    return Episodes.concatenate([episodes.take(is_kept), falls.take(falls.is_count_fall)])


def _has_ordinary_zeros(values: FloatArray) -> bool:
    """Return whether `values` has several runs of zeros, none of which is improbable at its mean."""
    lengths = np.diff(np.flatnonzero(np.diff(values == 0, prepend=False, append=False)))[::2]
    return len(lengths) >= MIN_ZERO_RUN_COUNT and bool(lengths.max() * values.mean() < MAX_ZERO_RUN_EXPECTATION)


def _score_low_run(before: FloatArray, during: FloatArray) -> float:
    """Return the probability of a fall, from how rarely the values `before` it were as low as all those `during` it."""
    low_count = int((before <= during.max()).sum())
    evidence = -compute_bernoulli_log_likelihood(len(during), 0, low_count, len(before) - low_count)
    return float(apply_ramp(evidence, *LOW_RUN_EVIDENCE))
