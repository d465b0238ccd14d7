"""Rolling and group medians that skip missing values."""

import math

import numpy as np

from skedast.numerics.arrays import FloatArray, IntArray, lengths_to_offsets
from skedast.numerics.jit import jit_inline, jit_internal, kernel
from skedast.numerics.lanes import (
    LANE_COUNT,
    Lanes,
    allocate_lanes,
    is_greater_lanes,
    load_lanes,
    max_lanes,
    min_lanes,
    store_lanes,
)
from skedast.numerics.ragged import Ragged


def compute_rolling_median(ragged: Ragged, values: FloatArray, before: int, after: int) -> FloatArray:
    """Return the median of the window from t - `before` to t + `after`, truncated at the ends of the series."""
    medians, windows = np.empty(len(values)), allocate_lanes(2, before + after + 2 * LANE_COUNT + 2)
    _fill_rolling_median(ragged.offsets, values, before, after, windows, medians)
    return medians


def compute_group_medians(ragged: Ragged, values: FloatArray, groups: IntArray | None = None) -> FloatArray:
    """Return, for each value, the median of its series, or of its group within the series."""
    if groups is None:
        return np.repeat(compute_segment_medians(ragged.offsets, values), ragged.lengths)
    keys = ragged.repeat_per_value(np.arange(len(ragged)) * (groups.max() + 1)) + groups
    offsets, grouped = lengths_to_offsets(np.bincount(keys)), np.empty(len(values))
    _sort_by_key(keys, values, offsets.copy(), grouped)
    return compute_segment_medians(offsets, grouped).take(keys)


def compute_segment_medians(offsets: IntArray, values: FloatArray) -> FloatArray:
    medians = np.empty(len(offsets) - 1)
    _fill_segment_medians(offsets, values, np.empty((2, np.diff(offsets).max(initial=0))), medians)
    return medians


@jit_inline
def _load_after_removal(windows: FloatArray, row: int, column: int, removed: float) -> Lanes:
    """Return the vector at `column` that the sorted `row` would have without one entry equal to `removed`."""
    current = load_lanes(windows, row, column)
    bound = (0.5 - is_greater_lanes(removed, current)) * math.inf
    return max_lanes(current, min_lanes(load_lanes(windows, row, column + 1), bound))


@kernel
def _fill_rolling_median(
    offsets: IntArray, values: FloatArray, before: int, after: int, windows: FloatArray, medians: FloatArray
) -> None:
    """The two rows of `windows` alternately hold the sorted window from column LANE_COUNT, padded with infinities."""
    for index in range(len(offsets) - 1):
        for row in range(2):
            for column in range(windows.shape[1]):
                windows[row, column] = -math.inf if column < LANE_COUNT else math.inf
        start, stop, count, row = offsets[index], offsets[index + 1], 0, 0
        for t in range(start - after, stop):
            leaving = values[t - before - 1] if t - before > start else math.nan
            entering = values[t + after] if t + after < stop else math.nan
            is_leaving, is_entering = not math.isnan(leaving), not math.isnan(entering)
            if is_leaving or is_entering:
                leaving, entering = leaving if is_leaving else math.inf, entering if is_entering else math.inf
                # A branchless pass over the whole window is faster than a search.
                for column in range(LANE_COUNT, LANE_COUNT + before + after + 1, LANE_COUNT):
                    lower = _load_after_removal(windows, row, column - 1, leaving)
                    upper = _load_after_removal(windows, row, column, leaving)
                    store_lanes(windows, 1 - row, column, max_lanes(lower, min_lanes(upper, entering)))
                count, row = count + int(is_entering) - int(is_leaving), 1 - row
            if t >= start:
                total = windows[row, LANE_COUNT + (count - 1) // 2] + windows[row, LANE_COUNT + count // 2]
                medians[t] = total / 2 if count else math.nan


@kernel
def _sort_by_key(keys: IntArray, values: FloatArray, next_indices: IntArray, grouped: FloatArray) -> None:
    for t in range(len(values)):
        grouped[next_indices[keys[t]]] = values[t]
        next_indices[keys[t]] += 1


@kernel
def _fill_segment_medians(offsets: IntArray, values: FloatArray, buffers: FloatArray, medians: FloatArray) -> None:
    for index in range(len(medians)):
        y, count = values[offsets[index] : offsets[index + 1]], 0
        for t in range(len(y)):
            buffers[0, count] = y[t]
            count += not math.isnan(y[t])
        medians[index] = _select_median(buffers, count) if count else math.nan


@jit_internal
def _select_median(buffers: FloatArray, count: int) -> float:
    """Return the median of `buffers[0, :count]`, by quickselect with a branchless partition into the other row."""
    middle, low, high, row, lower = count // 2, 0, count, 0, -math.inf
    while True:
        source, row = buffers[row, low:high], 1 - row
        pivot, target, below, above = source[len(source) * 5 // 13], buffers[row], low, high
        for i in range(len(source)):
            value = source[i]
            # Unsigned indices skip the check for negative ones.
            target[np.uintp(below)] = target[np.uintp(above - 1)] = value
            below, above = below + (value < pivot), above - (value > pivot)
        if middle < below:
            high = below
        elif middle >= above:
            low, lower = above, pivot
        elif count % 2 or middle > below:
            return pivot
        else:
            for i in range(low, below):
                lower = max(lower, target[i])
            return (lower + pivot) / 2
