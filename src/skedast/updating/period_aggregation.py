"""Aggregate new rows into the periods of a fit that was read with `resample`.

The rows of a period that has not ended stay in `ResamplingConfig.pending_rows`, so the result does not depend on
how the rows are split among updates.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from skedast.data.calendar import to_epoch_ticks
from skedast.data.ids import match_ids
from skedast.data.panel import Panel, ResamplingConfig
from skedast.errors import format_count
from skedast.io.alignment.event_log import find_outage_periods
from skedast.io.alignment.irregular_times import compute_margins, locate_periods
from skedast.io.alignment.resampling import build_pending_rows, get_covariate_rule, get_min_fraction, split_pending_rows
from skedast.io.alignment.row_sorting import SortedRows, merge_duplicates
from skedast.io.timestamp_lookup import find_ceiling_positions
from skedast.numerics.arrays import BoolArray, IntArray
from skedast.updating.overlaps import SUMMATION_TOLERANCE, accepts_late_rows, get_stored_values
from skedast.updating.update_reader import UpdateBatch


def aggregate_new_rows(panel: Panel, new: UpdateBatch, overlap: str | None) -> tuple[UpdateBatch, ResamplingConfig]:
    """Return a row for each series and period of `new`, and the resampling state for the next update.

    The positions of `new.rows` are elapsed ticks. The target of an incomplete period is NaN.
    """
    resampling = panel.layout.read_settings.resampling
    assert resampling is not None
    new, times = _join_pending_rows(panel, new, overlap)
    rules = [resampling.how, *map(get_covariate_rule, panel.covariates)]
    new_row_count = len(new.table.frame)  # pending rows have `source_indices` from here on

    rows = replace(new.rows, positions=locate_periods(panel, times)[1][new.rows.source_indices])
    periods, indices = merge_duplicates(rows, rules), _index_periods(rows)
    stored = get_stored_values(panel, match_ids(new.ids, panel.ids)[periods.groups], periods.positions)[0]
    is_stored, is_pending = ~np.isnan(stored), rows.source_indices >= new_row_count
    has_new_rows, has_pending_rows = (
        np.isin(np.arange(len(stored)), indices[mask]) for mask in (~is_pending, is_pending)
    )
    if resampling.source_calendar is None:
        # Rows that were kept from a stored period serve only to recognize a repeated update.
        is_repeat = np.isclose(periods.values[0], stored, rtol=SUMMATION_TOLERANCE, atol=0) & (overlap != "add")
        is_stale = is_pending & (is_stored & has_new_rows & ~is_repeat)[indices]
        rows, indices = rows.filter_rows(~is_stale), indices[~is_stale]
        periods = merge_duplicates(rows, rules)
    has_value = ~np.isnan(periods.values[0])
    is_complete = _find_complete_periods(panel, resampling, rows, times, periods) & has_value
    if resampling.source_calendar is None or overlap == "add":  # the overlap rule decides on stored periods
        is_complete |= is_stored

    last_periods = np.full(max(len(new.ids), 1), np.iinfo(np.int64).min)
    np.maximum.at(last_periods, periods.groups[has_value], periods.positions[has_value])
    is_partial = has_value & ~is_complete
    is_open = is_partial & ~is_stored & (periods.positions == last_periods[periods.groups])
    is_unusable = is_partial & is_stored & has_new_rows
    if (is_only := is_unusable & (np.bincount(periods.groups, has_new_rows)[periods.groups] == 1)).any():
        label = panel.calendar.format_position(periods.positions[is_only][0])
        raise new.table.make_error(
            f"the rows cover only part of the period from {label}, "
            f"whose {resampling.how} the fit already has. Give all rows of that period."
        )
    notes = {
        "Kept the rows of {} until later rows complete it.": is_open,
        "Left {} with gaps empty.": is_partial & ~is_stored & ~is_open,
        "Kept the stored value of {} that the new rows cover only in part.": is_unusable,
    }
    table = new.table.add_notes(
        *(text.format(format_count(int(mask.sum()), "period")) for text, mask in notes.items() if mask.any())
    )

    retained = rows.filter_rows((is_open | (has_pending_rows & has_new_rows))[indices])
    ids = new.ids[retained.groups] if new.ids.width else new.ids
    pending_rows = build_pending_rows(ids, times.gather(retained.source_indices), retained.values)
    values = np.vstack([np.where(is_complete, periods.values[0], np.nan), periods.values[1:]])
    sources = np.minimum.reduceat(rows.source_indices, np.flatnonzero(np.diff(indices, prepend=-1)))
    periods = replace(periods, values=values, source_indices=np.minimum(sources, new_row_count - 1))
    periods = periods.filter_rows(~is_stored | (has_new_rows & ~is_partial))
    return new._replace(rows=periods, table=table), replace(resampling, pending_rows=pending_rows)


def _index_periods(rows: SortedRows) -> IntArray:
    """Number the distinct pairs of group and position, and return each row's number."""
    return np.cumsum(np.append(False, (np.diff(rows.groups) != 0) | (np.diff(rows.positions) != 0)))


def _join_pending_rows(panel: Panel, new: UpdateBatch, overlap: str | None) -> tuple[UpdateBatch, pl.Series]:
    """Return `new` with the pending rows that it does not repeat, and the times at its `source_indices`."""
    pending_ids, pending_times, values = split_pending_rows(panel)
    rows, ids, times = new.rows, new.ids, new.table.frame[panel.layout.time]
    groups = np.zeros(len(pending_times), np.int64)
    if ids.width and len(pending_ids):
        others = pending_ids.filter(match_ids(pending_ids, ids) < 0).unique(maintain_order=True)
        ids = pl.concat([ids, others], how="vertical_relaxed") if len(others) else ids
        groups = match_ids(pending_ids, ids)
    static = np.pad(new.static_values, ((0, 0), (0, len(ids) - len(new.ids))), constant_values=np.nan)
    groups, ticks = np.append(groups, rows.groups), np.append(to_epoch_ticks(pending_times, False), rows.positions)
    source = np.append(len(times) + np.arange(len(pending_times)), rows.source_indices)
    order = np.lexsort((ticks, groups))
    rows = SortedRows(groups[order], ticks[order], source[order], np.hstack([values, rows.values])[:, order])

    if overlap != "add":
        indices, is_pending = _index_periods(rows), rows.source_indices >= len(times)
        has_value = ~np.isnan(rows.values[0])
        is_shared = np.isin(indices, indices[is_pending & has_value])
        is_shared &= np.isin(indices, indices[~is_pending & has_value])
        old_sums, new_sums = (
            np.bincount(indices, np.where(mask & has_value, rows.values[0], 0)) for mask in (is_pending, ~is_pending)
        )
        differs = ~np.isclose(old_sums, new_sums, rtol=SUMMATION_TOLERANCE, atol=0)[indices] & is_shared & ~is_pending
        if overlap is None and accepts_late_rows(panel) and differs.any():
            raise new.table.make_error(
                'the fit already has other rows for this series and time. Pass `overlap="add"` if these are '
                'late rows, or `overlap="replace"` if they are all the rows of that time.',
                row=rows.source_indices[np.argmax(differs)],
            )
        rows = rows.filter_rows(~(is_shared & is_pending))
    dtype = pending_times.dtype if times.dtype == pl.Date else times.dtype
    times = pl.concat([times.cast(dtype), pending_times.cast(dtype)])
    return new._replace(ids=ids, rows=rows, static_values=static), times


def _find_complete_periods(
    panel: Panel, resampling: ResamplingConfig, rows: SortedRows, times: pl.Series, periods: SortedRows
) -> BoolArray:
    """Return a mask over `periods`, the aggregates of `rows`, by the rules that the first read applied."""
    calendar, source = panel.calendar, resampling.source_calendar
    rows_with_values = rows.filter_rows(~np.isnan(rows.values[0]))
    if not len(rows_with_values.source_indices):
        return np.zeros(len(periods.groups), np.bool_)
    times = locate_periods(panel, times)[0].gather(rows_with_values.source_indices)
    if source is None:
        end_ticks = calendar.frequency.to_ticks(periods.positions + 1)
        margins = compute_margins(calendar.to_ticks(times).max(keepdims=True), end_ticks, resampling.closed_weekdays)
        has_ended = (margins <= resampling.max_end_margin) | (periods.positions < rows_with_values.positions.max())
        return has_ended & ~find_outage_periods(rows, 1, calendar, resampling)[0]
    steps = source.locate(times)[0]
    starts, ends = (find_ceiling_positions(source, calendar.times(periods.positions + side)) for side in (0, 1))
    if panel.layout.read_settings.absent == "zero":
        is_new = periods.positions >= panel.ends.max()
        return (ends <= steps.max() + 1) & (is_new | (starts >= steps.min()))
    indices = _index_periods(rows)[~np.isnan(rows.values[0])]
    is_first = np.append(True, (np.diff(indices) != 0) | (np.diff(steps) != 0))
    step_counts = np.bincount(indices[is_first], minlength=len(starts))
    first_steps, last_steps = np.full(rows.groups.max() + 1, steps.max()), np.full(rows.groups.max() + 1, steps.min())
    np.minimum.at(first_steps, rows_with_values.groups, steps)
    np.maximum.at(last_steps, rows_with_values.groups, steps)
    has_start = (first_steps[periods.groups] <= starts) | (periods.positions >= panel.ends.max())
    is_spanned = has_start & (last_steps[periods.groups] >= ends - 1)
    return is_spanned & (step_counts >= get_min_fraction(resampling.how) * (ends - starts))
