"""Merge new rows into a panel: append to its series, revise stored values and add new series."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from skedast.data.covariates import FutureCovariates
from skedast.data.ids import match_ids
from skedast.data.panel import Panel
from skedast.errors import format_count, format_names
from skedast.io.alignment.id_merging import merge_frame_schema, merge_ids
from skedast.io.alignment.reindexing import validate_value_count
from skedast.io.alignment.row_sorting import SortedRows, merge_duplicates
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, lengths_to_offsets
from skedast.updating.update_reader import UpdateBatch


class PanelMergeResult(NamedTuple):
    panel: Panel  # its notes describe only this merge
    series_indices: IntArray  # the index in `panel` of each earlier series
    is_revised: BoolArray  # per series: whether a stored value or covariate changed
    revisions: pl.DataFrame


def merge_new_rows(old: Panel, new: UpdateBatch, is_fitted: BoolArray, is_frame: bool) -> PanelMergeResult:
    """Merge `new` into `old`. A series in the mask `is_fitted` keeps its start, since its parameters depend on it."""
    ids, old_indices, new_indices = _assign_series_indices(old, new)
    notes, rows = list(new.table.notes), replace(new.rows, groups=new_indices[new.rows.groups])
    if skipped := int((new_indices < 0).sum()):
        notes.append(f"Left out {format_count(skipped, 'new series')} with no value yet.")
    rows, count = rows.filter_rows(rows.groups >= 0), max(len(ids), 1)
    schema = merge_frame_schema(old, ids, new.table, is_frame)
    layout = replace(old.layout, source=new.table.name, target=new.targets, frame_schema=schema)
    draft = replace(old, ids=ids, layout=layout)  # only for series names in notes

    # A series that had no observed value is treated as new.
    old_lengths = np.zeros(count, np.int64)
    has_new_values = np.isin(old_indices, rows.groups[_has_value(rows)])
    old_lengths[old_indices] = old.lengths * ((old.observed > 0) | ~has_new_values)
    old_starts, earliest = np.full(count, np.iinfo(np.int64).max), np.full(count, np.iinfo(np.int64).min)
    old_starts[old_indices] = np.where(old_lengths[old_indices], old.starts, old_starts[old_indices])
    earliest[:] = earliest if old.calendar.on_local_clock else 0  # clock shifts are counted from 0
    earliest[old_indices[is_fitted]] = old.starts[is_fitted]
    is_early = (rows.positions < earliest[rows.groups]) & (old_lengths[rows.groups] > 0)
    notes += _format_row_notes(
        draft, rows.filter_rows(is_early & _has_value(rows)), "Left out {} before the fitted start"
    )
    rows, starts = rows.filter_rows(~is_early), old_starts.copy()
    observed = rows.filter_rows(_has_value(rows))
    np.minimum.at(starts, observed.groups, observed.positions)
    last = int(observed.positions.max(initial=old.ends.max() - 1))
    future_rows, rows = rows.filter_rows(rows.positions > last), rows.filter_rows(rows.positions <= last)
    rows = rows.filter_rows(rows.positions >= starts[rows.groups])
    old_ends = np.where(old_lengths, old_starts, starts) + old_lengths
    ends = old_ends.copy()
    np.maximum.at(ends, rows.groups, rows.positions + 1)
    is_zero = np.full(count, layout.read_settings.absent == "zero")
    is_zero[old_indices] &= (old.observed > 0) | (old_lengths[old_indices] == 0)
    ends[is_zero] = last + 1

    column_count, offsets = 1 + len(old.covariates), lengths_to_offsets(ends - starts)
    validate_value_count(int(offsets[-1]) * column_count, layout, old.calendar)
    run_lengths = np.column_stack([old_ends - old_lengths - starts, old_lengths, ends - old_ends]).ravel()
    is_old, matrix = np.repeat(np.tile([False, True, False], count), run_lengths), np.empty((column_count, offsets[-1]))
    is_copied = slice(None) if old_lengths[old_indices].all() else old.repeat_per_value(old_lengths[old_indices] > 0)
    for column, values in zip(matrix, (old.values, *old.covariate_values), strict=False):
        column[is_old] = values[is_copied]
    base, added_cells = offsets[:-1] - starts, np.flatnonzero(~is_old)
    cell_series = np.searchsorted(offsets, added_cells, side="right") - 1
    matrix[:, added_cells] = np.nan
    matrix[0, added_cells[is_zero[cell_series]]] = 0
    future = _get_future_rows(old, old_indices)
    is_known = np.array([False, *(covariate.is_known for covariate in old.covariates)])
    elapsed = future.filter_rows(
        (future.positions >= old_ends[future.groups]) & (future.positions < ends[future.groups])
    )
    matrix[np.flatnonzero(is_known)[:, None], base[elapsed.groups] + elapsed.positions] = elapsed.values
    for column, covariate in zip(matrix[1:], old.covariates, strict=True):
        if covariate.events and len(added_cells):
            column[added_cells] = covariate.events.get_codes(old.calendar, added_cells - base[cell_series])

    cells = base[rows.groups] + rows.positions
    before, is_stored, is_given = matrix[:, cells], is_old[cells], ~np.isnan(rows.values)
    before[0, ~is_stored] = np.nan
    matrix[:, cells] = after = np.where(is_given, rows.values, before)
    _validate_covariate_columns(old, new, np.isnan(after[1:]) & is_given[0] & ~is_stored)
    differs = is_given & is_stored & (before != rows.values)
    future_rows = replace(future_rows, values=future_rows.values[is_known])
    panel = replace(
        draft,
        starts=starts,
        offsets=offsets,
        values=matrix[0],
        covariate_values=matrix[1:],
        future=_build_remaining_future(old, future, future_rows, ends, new.table.name),
        static_values=_merge_static_covariates(old, new, old_indices, new_indices, count, notes),
    )

    added, is_unchanged = is_given[0] & ~is_stored, np.ones(count, bool)
    is_unchanged[rows.groups[is_given[0]]] = False
    notes.insert(0, f"Added {format_count(int(added.sum()), 'value')}, up to {old.calendar.format_position(last)}.")
    if repeated := int((is_stored & is_given[0] & ~differs.any(axis=0)).sum()):
        notes.append(f"Already had {format_count(repeated, 'value')}, unchanged.")
    notes += _format_row_notes(panel, rows.filter_rows(differs[0]), "Revised {}")
    notes += _format_row_notes(panel, rows.filter_rows(differs[1:].any(axis=0)), "Revised the covariates of {}")
    is_blank = ~is_given[0] & ~np.isnan(before[0])
    notes += _format_row_notes(panel, rows.filter_rows(is_blank), "Kept {} that the new rows leave empty")
    if added.any() and is_unchanged.any():
        names = panel.format_series_names(is_unchanged)
        notes.append(f"{format_count(int(is_unchanged.sum()), 'series')} had no new value ({names}).")
    if absent_count := len(added_cells) - int((~is_stored).sum()):
        notes.append(f"{format_count(absent_count, 'time')} with no row counted as {layout.read_settings.absent}.")
    changes = {"before": before[0, differs[0]], "after": after[0, differs[0]]}
    revisions = panel.prepend_ids(changes, rows.groups[differs[0]], rows.positions[differs[0]])
    is_revised = np.bincount(rows.groups[differs.any(axis=0)], minlength=count) > 0
    return PanelMergeResult(replace(panel, notes=tuple(notes)), old_indices, is_revised, revisions)


def make_unchanged_result(panel: Panel) -> PanelMergeResult:
    no_rows, count = np.zeros(0, np.int64), len(panel)
    revisions = panel.prepend_ids({"before": np.zeros(0), "after": np.zeros(0)}, no_rows, no_rows)
    return PanelMergeResult(panel, np.arange(count), np.zeros(count, bool), revisions)


def merge_saved_future_covariates(before: Panel, after: Panel) -> Panel:
    """Return `after` with the future rows of `before` that it lacks, for the series that end before the others.

    Such a series is forecast from its own end, which may precede the new future covariates.
    """
    series = np.arange(len(before))
    saved, new = _get_future_rows(before, series), _get_future_rows(after, series)
    saved = saved.filter_rows(before.ends[saved.groups] < before.ends.max())
    if after.future is None or not len(saved.groups):
        return after
    rows = _overlay_rows(saved, new)
    is_kept = np.bincount(rows.groups, minlength=len(series)) > np.bincount(new.groups, minlength=len(series))
    note = (
        f"Kept the saved future covariates of {format_count(int(is_kept.sum()), 'series')} "
        f"({after.format_series_names(is_kept)}) ending before the others, where the new ones have no row."
    )
    future = FutureCovariates(after.future.source, rows.groups, rows.positions, rows.values)
    return replace(after, future=future, notes=after.notes + (note,) * bool(is_kept.any()))


def _has_value(rows: SortedRows) -> BoolArray:
    return ~np.isnan(rows.values[0])


def _assign_series_indices(old: Panel, new: UpdateBatch) -> tuple[pl.DataFrame, IntArray, IntArray]:
    """Return all ids, and the index among them of each series of `old` and of `new`; -1 if new and all NaN."""
    matches = match_ids(new.ids, old.ids)
    has_values = np.bincount(new.rows.groups[_has_value(new.rows)], minlength=len(matches)) > 0
    is_added = (matches < 0) & has_values
    ids, indices = merge_ids(old, new.ids.filter(is_added) if is_added.any() else pl.DataFrame(), new.targets)
    matches = np.where(is_added, len(old) + np.cumsum(is_added) - 1, matches)
    return ids, indices[: len(old)], np.where(matches < 0, -1, indices[matches])


def _format_row_notes(panel: Panel, rows: SortedRows, template: str) -> list[str]:
    """Return a note of `template`, filled with the count of `rows`, and their first 3 series and times."""
    examples = [
        f"{panel.get_series_name(int(series))!r} at {panel.calendar.format_position(position)}"
        for series, position in zip(rows.groups[:3], rows.positions[:3], strict=True)
    ]
    suffix = f" and {len(rows.groups) - 3:,} more" * (len(rows.groups) > 3)
    return [f"{template.format(format_count(len(rows.groups), 'value'))}: {', '.join(examples)}{suffix}."] * bool(
        examples
    )


def _get_future_rows(old: Panel, indices: IntArray) -> SortedRows:
    if (future := old.future) is None:
        no_rows = np.zeros(0, np.int64)
        known_count = sum(covariate.is_known for covariate in old.covariates)
        return SortedRows(no_rows, no_rows, no_rows, np.zeros((known_count, 0)))
    return SortedRows(indices[future.series], future.positions, future.series, future.values)


def _build_remaining_future(
    old: Panel, saved: SortedRows, new: SortedRows, ends: IntArray, source: str
) -> FutureCovariates | None:
    """Return the `saved` future rows from `ends` on, overlaid with the `new` rows after the last value."""
    if not (len(saved.values) or old.is_new.any()) or (old.future is None and not len(new.groups)):
        return None
    is_kept = saved.positions >= ends[saved.groups]
    # If the row at a series' new end is absent, the row before it shows that the future covariates span that time.
    is_kept[:-1] |= (np.diff(saved.groups) == 0) & (saved.positions[1:] > ends[saved.groups[1:]])
    rows = saved.filter_rows(is_kept)
    if len(new.groups):
        rows = _overlay_rows(rows, new)
    elif old.future is not None:
        source = old.future.source
        source = source if source.startswith("the saved ") else f"the saved future covariates ({source})"
    return FutureCovariates(source, rows.groups, rows.positions, rows.values)


def _overlay_rows(base: SortedRows, overlay: SortedRows) -> SortedRows:
    """Return the rows of both, with the values of `overlay` where they have the same series and position."""
    series, positions = np.append(base.groups, overlay.groups), np.append(base.positions, overlay.positions)
    order, values = np.lexsort((positions, series)), np.hstack([base.values, overlay.values])
    return merge_duplicates(
        SortedRows(series[order], positions[order], order, values[:, order]), ["last"] * len(values)
    )


def _validate_covariate_columns(old: Panel, new: UpdateBatch, is_unknown: BoolArray) -> None:
    pairs = zip(old.covariates, is_unknown, strict=True)
    if names := [column.name for column, row in pairs if column.name in new.missing_covariates and row.any()]:
        raise new.table.make_error(
            f"the fit uses {format_names(names)}, but neither these rows nor its future covariates have values at "
            "their times. Add the column; a cell may be empty."
        )


def _merge_static_covariates(
    old: Panel, new: UpdateBatch, old_indices: IntArray, new_indices: IntArray, count: int, notes: list[str]
) -> FloatArray:
    if not old.static:
        return old.static_values
    values, new_values = np.full((2, len(old.static), count), np.nan)
    values[:, old_indices] = old.static_values
    new_values[:, new_indices[new_indices >= 0]] = new.static_values[:, new_indices >= 0]
    for covariate, differs in zip(old.static, np.abs(values - new_values) > 0, strict=True):
        if differs.any():
            notes.append(
                f"Kept the static {covariate.name!r} of {format_count(int(differs.sum()), 'series')} as it was."
            )
    values[np.isnan(values)] = new_values[np.isnan(values)]
    return values
