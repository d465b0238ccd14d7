"""Reindex series to local time, in which a seasonal lag is a constant number of steps.

An hour that daylight saving time skips is missing. For a repeated hour, the first observation is used.
"""

from typing import NamedTuple

import numpy as np

from skedast.data.panel import Panel
from skedast.numerics.arrays import FloatArray, IntArray, concatenate_ranges, lengths_to_offsets


class LocalTimeIndex(NamedTuple):
    """The local step of each position that a panel spans; empty if the UTC offset is constant."""

    local_steps: IntArray
    starts: IntArray

    def to_local_steps(self, series: IntArray, times: IntArray) -> IntArray:
        """Convert `times` to local steps since the start of each series."""
        if not len(self.local_steps):
            return times
        return self.local_steps[self.starts[series] + times] - self.local_steps[self.starts[series]]


class LocalTimeSeries(NamedTuple):
    """Concatenated series of a panel, indexed by local step."""

    offsets: IntArray
    series: IntArray  # by local step, like the fields below
    steps: IntArray
    source_indices: IntArray  # indices into `panel.values`; for a skipped hour, that of the next value
    values: FloatArray


def build_local_time_index(panel: Panel, is_seasonal: bool, horizon: int = 0) -> LocalTimeIndex:
    series = panel.to_kernel_panel(horizon)
    shifts = series.clock_shifts if is_seasonal else series.clock_shifts[:0]
    return LocalTimeIndex(np.maximum.accumulate(np.arange(len(shifts)) + shifts), series.clock_starts)


def reindex_to_local_time(panel: Panel, time_index: LocalTimeIndex, series: IntArray) -> LocalTimeSeries:
    lengths = time_index.to_local_steps(series, panel.lengths[series] - 1) + 1
    row_series, steps = np.repeat(series, lengths), concatenate_ranges(np.zeros_like(lengths), lengths)
    if not len(time_index.local_steps):
        sources = np.repeat(panel.offsets[series], lengths) + steps
        return LocalTimeSeries(lengths_to_offsets(lengths), row_series, steps, sources, panel.values[sources])
    starts = time_index.starts[row_series]
    times = np.maximum(np.searchsorted(time_index.local_steps, time_index.local_steps[starts] + steps) - starts, 0)
    sources = panel.offsets[row_series] + times
    values = np.where(time_index.to_local_steps(row_series, times) == steps, panel.values[sources], np.nan)
    return LocalTimeSeries(lengths_to_offsets(lengths), row_series, steps, sources, values)
