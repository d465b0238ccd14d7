"""Aggregate rows that share a position when `resample` is given: the periods of an event log."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from skedast.data.calendar import Calendar, to_epoch_ticks
from skedast.data.panel import Panel, ResamplingConfig
from skedast.io.alignment.resampling import build_pending_rows, get_min_fraction, mark_resampled
from skedast.io.alignment.row_sorting import SortedRows, merge_duplicates
from skedast.io.alignment.time_indexing import TimeIndex
from skedast.numerics.arrays import BoolArray

MAX_REQUIRED_FRACTION = 0.99  # allows for the error of an estimated sampling interval


def merge_equal_times(rows: SortedRows, times: pl.Series, rules: Sequence[str]) -> SortedRows:
    """Merge only the rows of a series that have the same value in `times`, the table's time column."""
    positions = np.empty(len(times), np.int64)
    positions[rows.source_indices] = rows.positions
    ticks = times.to_physical().to_numpy()[rows.source_indices]
    merged = merge_duplicates(replace(rows, positions=ticks), list(rules))
    return replace(merged, positions=positions[merged.source_indices])


def find_outage_periods(
    rows: SortedRows, target_count: int, calendar: Calendar, resampling: ResamplingConfig
) -> BoolArray:
    """Return a mask (target, period of a series) of the periods with too few readings for `sampling_interval`."""
    is_observed = (~np.isnan(rows.values[:target_count])).astype(np.float64)
    counts = merge_duplicates(replace(rows, values=is_observed), ["sum"] * target_count)
    if not resampling.sampling_interval:
        return np.zeros(counts.values.shape, np.bool_)
    starts, ends = (to_epoch_ticks(calendar.times(counts.positions + side), on_local_clock=False) for side in (0, 1))
    min_fraction = min(get_min_fraction(resampling.how), MAX_REQUIRED_FRACTION)
    return counts.values < np.floor(min_fraction * (ends - starts) / resampling.sampling_interval)


def aggregate_event_log(rows: SortedRows, rules: list[str], target_count: int, time_index: TimeIndex) -> SortedRows:
    """Return a row for each series and period. The targets of an incomplete period are NaN; its covariates remain."""
    calendar, complete_periods = time_index.calendar, time_index.complete_periods
    assert calendar is not None and complete_periods is not None and time_index.event_log is not None
    periods = merge_duplicates(rows, rules)
    values = periods.values.copy()
    is_outside = (periods.positions < complete_periods.start) | (periods.positions >= complete_periods.stop)
    values[:target_count, is_outside] = np.nan
    if time_index.event_log.sampling_interval:
        values[:target_count][find_outage_periods(rows, target_count, calendar, time_index.event_log)] = np.nan
    return replace(periods, values=values)


def finalize_event_log(panel: Panel, rows: SortedRows, times: pl.Series, time_index: TimeIndex) -> Panel:
    """Record the resampling, with those of the unaggregated `rows` that are in an incomplete last period."""
    assert time_index.event_log is not None and time_index.complete_periods is not None
    rows, target_count = rows.filter_rows(rows.positions >= time_index.complete_periods.stop), len(panel.layout.target)
    rows = rows.filter_rows(~np.isnan(rows.values[:target_count]).all(axis=0))
    rows = rows.unpivot_targets(target_count, len(panel) // target_count)
    ids = panel.ids[rows.groups] if panel.ids.width else panel.ids
    resampling = replace(
        time_index.event_log, pending_rows=build_pending_rows(ids, times.gather(rows.source_indices), rows.values)
    )
    return mark_resampled(panel, resampling)
