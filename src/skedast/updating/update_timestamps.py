"""Parse, locate and validate the times of new rows on a fit's calendar."""

from dataclasses import replace

import numpy as np
import polars as pl

from skedast.data.calendar import to_epoch_ticks
from skedast.data.grids import DAY, BusinessFrequency, MonthlyFrequency
from skedast.data.ids import match_ids
from skedast.data.panel import Panel
from skedast.data.time_zones import from_local_clock
from skedast.errors import format_count
from skedast.io.alignment.data_rows import align_data_rows
from skedast.io.alignment.future_covariates import locate_with_tolerance
from skedast.io.alignment.row_sorting import SortedRows
from skedast.io.reader import read_value_matrix
from skedast.io.table import Table
from skedast.numerics.arrays import BoolArray, IntArray

REFERENCE_DAYS, REFERENCE_STEPS = 12, 100  # the two interpretations of a date such as 03/04 are 27 or more days apart
MIN_JUMP_STEPS = 30
MIN_YEAR_JUMP_DAYS, MIN_YEAR_JUMP_STEPS = 300, 10  # the minimum jump that a mistyped year causes within an update


def resolve_time_column(panel: Panel, table: Table) -> Table:
    name, ids = panel.layout.time, panel.layout.id
    if name not in table.frame:
        if not panel.calendar.dtype.is_integer() and table.frame.width > 1:
            table.resolve_column(name)
        return _generate_time_column(panel, table)
    table = table.drop_empty_rows()
    if table.frame.is_empty():
        return table
    return align_data_rows(panel, table, ids, _get_reference_dates(panel))


def _get_reference_dates(panel: Panel) -> pl.Series | None:
    """Return dates near the end of `panel`, which decide between day-first and month-first formats."""
    calendar, end = panel.calendar, int(panel.ends.max())
    if calendar.dtype.is_integer():
        return None
    next_date = calendar.get_clock_times(np.array([end])).cast(pl.Date)
    if isinstance(calendar.frequency, MonthlyFrequency):
        return pl.concat(
            [next_date, calendar.get_clock_times(np.arange(max(end - REFERENCE_STEPS, 0), end + 3)).cast(pl.Date)]
        )
    days = pl.Series(
        to_epoch_ticks(next_date, on_local_clock=True) // DAY + np.arange(-REFERENCE_DAYS, REFERENCE_DAYS + 1)
    )
    return days.cast(pl.Date)


def _generate_time_column(panel: Panel, table: Table) -> Table:
    """Add times that follow each series' end, unless `table` has an index or starts with the entire history."""
    layout, calendar, index = panel.layout, panel.calendar, table.index
    if calendar.dtype.is_integer() and not layout.id and index is not None and index[0] != 0:
        return table.with_columns(pl.Series(layout.time, index))
    steps, starts = np.arange(len(table.frame)), np.full(len(table.frame), panel.ends.max())
    if layout.id:
        keys = table.select_columns(layout.id)
        steps = keys.select(pl.int_range(pl.len()).over(pl.all())).to_series().to_numpy()
        series = match_ids(keys, panel.ids[: len(panel) // len(layout.target), list(layout.id)])
        starts = np.where(series < 0, 0, panel.ends[series])
    elif (name := layout.target[0]) in table.frame and len(table.frame) >= panel.ends[0] > panel.starts[0] + 2:
        prefix = read_value_matrix(table, [name], ())[0][0, panel.starts[0] : panel.ends[0]]
        if np.array_equal(prefix, panel.values[: panel.lengths[0]], equal_nan=True):
            return table.with_columns(calendar.times(steps).alias(layout.time))
    table = table.add_notes("The new rows have no times, so they are taken to follow the history, in order.")
    return table.with_columns(calendar.times(starts + steps).alias(layout.time))


def locate_update_rows(
    panel: Panel, table: Table, has_value: BoolArray, duplicates: str | None
) -> tuple[IntArray, BoolArray, Table]:
    """Return the position of each row, a mask of the rows to keep, and `table` with any notes."""
    calendar, times = panel.calendar, table.frame[panel.layout.time]
    positions, is_exact = locate_with_tolerance(calendar, times)
    if is_exact.all() or not (is_off_calendar := has_value & ~is_exact).any():
        return positions, is_exact, table
    row, count = int(np.argmax(is_off_calendar)), format_count(int(is_off_calendar.sum()), "row")
    example = table.format_time(times.name, row)
    if duplicates:
        positions -= ~is_exact & (calendar.frequency.to_ticks(positions) > calendar.to_ticks(times))
        note = f"Counted {count} off the calendar in the step before, such as {example}."
        return positions, is_exact | is_off_calendar, table.add_notes(note)
    if isinstance(calendar.frequency, BusinessFrequency):
        note = f"Left out {count} at times that the calendar ({calendar}) skips, such as {example}."
        return positions, is_exact, table.add_notes(f"{note} Refit to include them.")
    raise table.make_error(
        f"{example} is not on the fit's calendar ({calendar}), whose next time is "
        f"{calendar.format_position(int(panel.ends.max()))}. Correct the row; or with `duplicates`, it counts "
        "in the step before it.",
        panel.layout.time,
        row,
    )


def validate_time_jumps(panel: Panel, table: Table, positions: IntArray, has_value: BoolArray) -> None:
    """Reject a jump longer than the history, since a mistyped year would fill it with missing values."""
    first, last = int(panel.starts.min()), int(panel.ends.max()) - 1
    observed = positions[has_value]
    distinct = np.unique(np.append(observed[(observed < first) | (observed > last)], [first, last]))
    if len(jumps := np.flatnonzero(np.diff(distinct) > max(last - first, MIN_JUMP_STEPS))):
        index = jumps[0]
        row = int(np.argmax(has_value & (positions == distinct[index + (distinct[index] >= last)])))
        raise table.make_error(
            f"{table.format_time(panel.layout.time, row)} lies "
            f"{format_count(int(np.diff(distinct)[index]), 'step')} from the other times, which is more than the "
            "entire history. Correct the row, or fit again.",
            panel.layout.time,
            row,
        )


def validate_year_jumps(panel: Panel, table: Table, positions: IntArray, has_value: BoolArray) -> None:
    """Reject a minority of rows about a year after the others, which would move the end of every series."""
    distinct, counts = np.unique(positions[has_value & (positions >= panel.ends.max() - 1)], return_counts=True)
    if panel.calendar.dtype.is_integer() or not (is_jump := np.diff(distinct) >= MIN_YEAR_JUMP_STEPS).any():
        return
    ticks = to_epoch_ticks(panel.calendar.times(distinct), on_local_clock=False)
    is_jump &= np.diff(ticks) >= MIN_YEAR_JUMP_DAYS * DAY
    is_jump &= 2 * np.cumsum(counts)[:-1] > counts.sum()
    if is_jump.any():
        before, after = distinct[np.argmax(is_jump) :][:2]
        raise table.make_error(
            f"{panel.calendar.format_position(after)} lies {format_count(int(after - before), 'step')} after "
            "most of the new rows. Correct the row; or if it is right, pass it in a separate update.",
            panel.layout.time,
            int(np.argmax(has_value & (positions == after))),
        )


def resolve_ambiguous_times(panel: Panel, ids: pl.DataFrame, rows: SortedRows) -> SortedRows:
    """Move a row at a repeated clock time to its second occurrence, if the first has a different stored value."""
    calendar = panel.calendar
    assert calendar.zone is not None
    clock = calendar.get_clock_times(rows.positions)
    later = calendar.locate(from_local_clock(clock, calendar.zone, fold=1))[0]
    if not (ambiguous := np.flatnonzero(later != rows.positions)).size:
        return rows
    series, cells = match_ids(ids, panel.ids)[rows.groups[ambiguous]], np.array([rows.positions, later])[:, ambiguous]
    is_stored = (series >= 0) & (cells >= panel.starts[series]) & (cells < panel.ends[series])
    stored = panel.values.take(panel.offsets[series] + cells - panel.starts[series], mode="clip")
    differences = np.abs(np.where(is_stored, stored, np.nan) - rows.values[0, ambiguous])
    is_occupied = np.isin(
        later[ambiguous] * len(rows.groups) + rows.groups[ambiguous], rows.positions * len(rows.groups) + rows.groups
    )
    moved = ambiguous[(differences[0] > 0) & ~(differences[1] > 0) & ~is_occupied]
    positions = rows.positions.copy()
    positions[moved] = later[moved]
    return replace(rows, positions=positions)
