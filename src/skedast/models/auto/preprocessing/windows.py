"""Extract the context window of each forecast origin, indexed in local time.

Later stages read only these windows, which prevents leakage of future values.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.data.series_hash import HashArray
from skedast.numerics.arrays import FloatArray, IntArray, concatenate_ranges, lengths_to_offsets

SURPRISAL_THRESHOLD = 12.0  # negative log probability above which a run of zeros is not considered random


@dataclass(frozen=True)
class ContextWindows:
    panel: Panel  # one series per origin, whose first and last values are observed
    series: IntArray  # indices into the source panel
    keys: HashArray  # id hashes of those series
    steps: IntArray  # (window, step): distance of each forecast step from the last observed value
    covariates: FloatArray  # (covariate, window, time), from each window's start to its last forecast step

    def __len__(self) -> int:
        return len(self.series)


def extract_windows(
    panel: Panel, origins: Origins, max_length: int, clock_shifts: IntArray, horizon: int = 0
) -> ContextWindows:
    """Return one window per origin. Each origin must follow at least one observed value.

    `clock_shifts` is the result of `get_clock_shifts`, indexed from calendar position 0.
    """
    series, stops = origins.series, origins.lengths - origins.trailing_missing
    first_steps = np.maximum(stops - max_length, 0)
    first_steps += _count_leading_inactive(
        panel.values[concatenate_ranges(panel.offsets[series] + first_steps, stops - first_steps)], stops - first_steps
    )

    def to_local_position(times: IntArray, rows: IntArray) -> IntArray:
        positions = panel.starts[rows] + times
        return positions + clock_shifts[positions] if len(clock_shifts) else positions

    rows = np.repeat(np.arange(len(series)), stops - first_steps)
    times = concatenate_ranges(first_steps, stops - first_steps)
    starts = to_local_position(first_steps, series)
    lengths = np.maximum(to_local_position(stops - 1, series) - starts, 0) + 1
    indices = np.clip(to_local_position(times, series[rows]) - starts[rows], 0, lengths[rows] - 1)
    offsets, sources = lengths_to_offsets(lengths), panel.offsets[series[rows]] + times
    values = np.full(offsets[-1], np.nan)
    values[offsets[rows] + indices] = panel.values[sources]
    values[offsets[:-1]] = panel.values[panel.offsets[series] + first_steps]
    values[offsets[1:] - 1] = panel.values[panel.offsets[series] + stops - 1]
    future_positions = to_local_position(origins.lengths[:, None] + np.arange(horizon), series[:, None])
    # An hour repeated by a clock change gets the forecast of the hour after the last value.
    steps = np.maximum.accumulate(np.maximum(future_positions - (starts + lengths - 1)[:, None], 1), axis=1)

    span = (lengths + steps.max(axis=1, initial=0)).max()
    covariates = np.full((len(panel.covariates), len(series), span), np.nan)
    if panel.covariates:
        covariates[:, rows, indices] = panel.covariate_values[:, sources]
        known = np.flatnonzero([covariate.is_known for covariate in panel.covariates])
        if horizon and len(known):
            covariates[known[:, None, None], np.arange(len(series))[:, None], lengths[:, None] + steps - 1] = (
                panel.get_future_covariates(series, origins.lengths, horizon)
            )
    windows = Panel(
        ids=pl.DataFrame({"series": series}),
        calendar=replace(panel.calendar, on_local_clock=True),
        starts=starts,
        offsets=offsets,
        values=values,
        seasons=panel.seasons,
        layout=panel.layout,
        is_ratio_scale=panel.is_ratio_scale,
    )
    return ContextWindows(windows, series, panel.id_hashes[series], steps, covariates)


def pad_windows(windows: Panel, span: int) -> FloatArray:
    """Return the values as a `(window, time)` array with `span` columns, padded with NaN."""
    values = np.full((len(windows), span), np.nan)
    values[np.arange(span) < windows.lengths[:, None]] = windows.values
    return values


def _count_leading_inactive(values: FloatArray, lengths: IntArray) -> IntArray:
    """Return the number of leading values to skip: NaN, and zeros that are improbable at the later rate of zeros."""
    starts = lengths_to_offsets(lengths)[:-1]
    times, sentinel = concatenate_ranges(np.zeros_like(lengths), lengths), np.repeat(lengths, lengths)
    first_value = np.minimum.reduceat(np.where(np.isnan(values), sentinel, times), starts)
    first_nonzero = np.minimum.reduceat(np.where(np.abs(values) > 0, times, sentinel), starts)
    later_zeros = np.add.reduceat((values == 0) & (times > np.repeat(first_nonzero, lengths)), starts, dtype=int)
    surprisal = (first_nonzero - first_value) * np.log((lengths - first_nonzero + 2) / (later_zeros + 1))
    return np.where(
        (surprisal > SURPRISAL_THRESHOLD) & (lengths - first_nonzero > SURPRISAL_THRESHOLD), first_nonzero, first_value
    )
