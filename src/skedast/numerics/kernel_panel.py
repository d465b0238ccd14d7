"""The view of a panel that kernels receive, and their shared accessors."""

import math
from typing import NamedTuple

from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import jit_inline, jit_internal


class KernelPanel(NamedTuple):
    """Concatenated series, with NaN for missing values."""

    values: FloatArray
    offsets: IntArray
    # The offset of local time, in steps, at each of the panel's timestamps; empty if it is constant.
    clock_shifts: IntArray
    clock_starts: IntArray  # the index in `clock_shifts` of each series' first value


class SeriesStatistics(NamedTuple):
    observation_count: int
    mean: float
    mean_abs_deviation: float  # unlike a variance, it cannot overflow
    minimum: float


@jit_inline
def get_series_values(series: KernelPanel, index: int) -> FloatArray:
    return series.values[series.offsets[index] : series.offsets[index + 1]]


@jit_internal
def get_season_index(series: KernelPanel, index: int, t: int, period: int) -> int:
    """Return the season index, in local time, of step `t` of series `index`.

    This is not `jit_inline`, which would update the reference count of every array in `series` at each step.
    """
    if len(series.clock_shifts):
        first = series.clock_starts[index]
        t += series.clock_shifts[first + t] - series.clock_shifts[first]
    return t % period


@jit_internal
def fill_season_indices(series: KernelPanel, index: int, period: int, count: int, season_indices: IntArray) -> None:
    season_index = 0
    for t in range(count):
        season_indices[t] = get_season_index(series, index, t, period) if len(series.clock_shifts) else season_index
        season_index = season_index + 1 if season_index + 1 < period else 0


@jit_internal
def compute_series_statistics(y: FloatArray) -> SeriesStatistics:
    """Summarize the non-NaN values of `y`. The mean absolute deviation of a constant series is exactly 0."""
    count, first_value, total, minimum = 0, 0.0, 0.0, math.inf
    for t in range(len(y)):
        if not math.isnan(y[t]):
            if count == 0:
                first_value = y[t]
            count += 1
            total += y[t] - first_value
            minimum = y[t] if y[t] < minimum else minimum
    mean = first_value + total / count
    deviation = 0.0
    for t in range(len(y)):
        if not math.isnan(y[t]):
            deviation += abs(y[t] - mean)
    return SeriesStatistics(count, mean, deviation / count, minimum)
