"""Join a table of future covariates to a panel by id, time and column name."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from skedast.data.calendar import Calendar, to_epoch_ticks
from skedast.data.covariates import Covariate, FutureCovariates
from skedast.data.events import has_multiday_steps
from skedast.data.grids import DAY, SECOND, BusinessFrequency, MonthlyFrequency
from skedast.data.ids import match_ids
from skedast.data.panel import Panel
from skedast.data.time_zones import format_offset, from_local_clock, get_zone, parse_offset, to_local_clock
from skedast.errors import format_names
from skedast.io.alignment.calendar_inference import ANCHOR_TOLERANCE
from skedast.io.alignment.irregular_times import locate_periods
from skedast.io.alignment.new_series import build_new_series, select_current_series
from skedast.io.alignment.resampling import aggregate_known_covariates, get_source_covariates, split_pending_rows
from skedast.io.alignment.row_sorting import SortedRows, find_first_conflict, merge_duplicates
from skedast.io.alignment.sentinels import SentinelStatistics, mask_sentinels, select_numeric_columns
from skedast.io.alignment.trailing_rows import extend_history_to_future
from skedast.io.parsing.covariate_columns import encode_covariate
from skedast.io.parsing.time_columns import INTEGER_TIME_FORMAT, read_times
from skedast.io.parsing.time_parsing import TimeHints
from skedast.io.parsing.zoned_times import apply_timezone, parse_time_column
from skedast.io.partition_consensus import outside_partition, reduce_across_partitions
from skedast.io.series_keys import match_rows_to_series
from skedast.io.table import UNNAMED_PREFIX, Table
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray

MAX_EXPECTED_TIMES = 100


def get_future_columns(future: Table, excluded: list[str]) -> list[str]:
    """Return the named columns of `future` that are not in `excluded`, ignoring case."""
    folded = {name.casefold() for name in excluded}
    names = [name for name in future.frame.columns if name.casefold() not in folded]
    return [name for name in names if not name.startswith(UNNAMED_PREFIX)]


def attach_future_covariates(panel: Panel, table: Table) -> Panel:
    """Return `panel` with `table` as its future covariates. A table with no id columns applies to every series.

    Series that only `table` has go into `Panel.new_series`.
    """
    known = [covariate for covariate in get_source_covariates(panel) if covariate.is_known]
    layout, tabular = panel.layout, [covariate for covariate in known if not covariate.events]
    expected = [*layout.id, layout.time, *layout.target, *(covariate.name for covariate in (*tabular, *panel.static))]
    expected += [column] if (stockouts := layout.read_settings.stockouts) and (column := stockouts.column) else []
    if unexpected := [name for name in get_future_columns(table, expected) if table.has_values(name)]:
        raise table.make_error(
            f"{format_names(unexpected)} is not a known covariate of the history. Remove it, or name it with `known`."
        )
    table = table.drop_empty_rows()
    column_names = {name.casefold() for name in table.frame.columns}
    id_columns = [name for name in layout.id if name.casefold() in column_names]
    id_names = [table.resolve_column(name) for name in id_columns]
    new_series = build_new_series(panel, table, table.select_columns(id_names))
    if not tabular and not reduce_across_partitions("has new series", lambda: new_series is not None, any):
        raise table.make_error("the table has no covariate column and no new series. Omit `future`.")
    table = align_times(panel, table, id_names)
    keys = table.select_columns(id_names)

    times = table.frame[table.resolve_column(layout.time)]
    if layout.read_settings.resampling:  # only equal times are duplicates, so ticks serve as positions
        times, periods, is_on_calendar = locate_periods(panel, times)
        positions = to_epoch_ticks(times, on_local_clock=False)
    else:
        positions, is_on_calendar = _locate_rows(panel, table, times)
    values = np.array([encode_covariate(table, covariate) for covariate in known]).reshape(len(known), len(times))
    notes: list[str] = []

    def join_rows(target: Panel) -> Panel:
        indices, series = match_rows_to_series(target.ids.select(id_columns), keys, len(target), len(times))
        order = np.lexsort((positions[indices], series))
        indices, series = indices[order], series[order]
        rows = SortedRows(series, positions[indices], indices, values[:, indices]).filter_rows(is_on_calendar[indices])
        notes.extend(f"In {table.name}: {note}" for note in _mask_future_sentinels(panel, rows.values, known))
        rows = _merge_future_rows(target, table, rows)
        if len(rows.groups) and layout.read_settings.resampling:
            rows = _aggregate_periods(target, rows, periods[rows.source_indices])
        return replace(target, future=FutureCovariates(table.name, rows.groups, rows.positions, rows.values))

    joined = join_rows(panel)
    assert joined.future is not None
    joined = replace(extend_history_to_future(panel, joined.future), future=joined.future)
    if new_series is not None:
        with outside_partition():  # only some partitions have new series
            new_series = select_current_series(join_rows(new_series))
    return replace(joined, new_series=new_series, notes=(*panel.notes, *notes))


def _merge_future_rows(panel: Panel, table: Table, rows: SortedRows) -> SortedRows:
    if (conflict := find_first_conflict(rows)) is not None:
        location = table.format_row_location(rows.source_indices[conflict])
        problem = (
            f"series {panel.get_series_name(rows.groups[conflict])!r} has other values for the same time on {location}."
        )
        raise table.make_error(
            f"{problem} Keep one of them, or add the id columns.", row=rows.source_indices[conflict + 1]
        )
    return merge_duplicates(rows, ["first"] * len(rows.values)) if len(rows.groups) else rows


def _mask_future_sentinels(panel: Panel, values: FloatArray, known: Sequence[Covariate]) -> list[str]:
    """Replace sentinels in `values` (known covariate, row) with NaN, as in the history, and return the notes."""
    history = (
        column for column, covariate in zip(panel.covariate_values, panel.covariates, strict=True) if covariate.is_known
    )
    statistics = [SentinelStatistics.from_values(column) for _, column in select_numeric_columns(history, (), known)]
    sentinels = panel.layout.read_settings.file_options.get("missing")
    return mask_sentinels(select_numeric_columns(values, (), known), sentinels, statistics)


def _aggregate_periods(panel: Panel, rows: SortedRows, periods: IntArray) -> SortedRows:
    """Aggregate future `rows`, whose positions are ticks, with the pending history rows that precede them."""
    ids, times, values = split_pending_rows(panel)
    series = match_ids(ids, panel.ids) if ids.width else np.zeros(len(times), np.int64)
    first_ticks = np.full(len(panel) + 1, np.iinfo(np.int64).min)  # the last is for unmatched ids
    first_ticks[rows.groups] = np.iinfo(np.int64).max
    np.minimum.at(first_ticks, rows.groups, rows.positions)
    is_earlier = to_epoch_ticks(times, on_local_clock=False) < first_ticks[series]
    is_known = np.array([False, *(covariate.is_known for covariate in panel.covariates)])
    series = np.append(series[is_earlier], rows.groups)
    periods = np.append(panel.calendar.locate(times)[0][is_earlier], periods)
    return aggregate_known_covariates(panel, series, periods, np.hstack([values[is_known][:, is_earlier], rows.values]))


def align_times(panel: Panel, table: Table, id_names: Sequence[str], expected: pl.Series | None = None) -> Table:
    """Return the table with its times parsed as the panel's were, and in the panel's time zone.

    The `expected` dates decide whether the day or the month comes first; by default, those after the history.
    """
    name, calendar = table.resolve_column(panel.layout.time), panel.calendar
    zone = panel.layout.read_settings.file_options.get("timezone") or calendar.zone
    hints = _build_time_hints(panel, table.frame[name], expected)
    parsed = parse_time_column(table, name, hints._replace(offsets="apply" if zone else "drop"))
    times = parsed.frame[name]
    if times.dtype.is_integer() != calendar.dtype.is_integer():
        raise table.make_error(f"these times are not of the history's kind ({calendar}). Use its time format.", name)
    if calendar.zone is None:
        clock_times = to_local_clock(times, zone or parsed.get_zone(name))
        if offsets := panel.layout.read_settings.file_options.get("offsets"):
            _validate_offsets(table, clock_times, read_times(table, name, hints._replace(offsets="apply")), offsets)
        return parsed.with_columns(clock_times)
    if times.dtype == pl.Date:
        parsed = parsed.with_columns(times.cast(pl.Datetime))
    elif get_zone(times.dtype) and _has_daily_offset_stamps(calendar) and not calendar.locate(times)[1].all():
        # The source's offset has changed since the fit, as it does for daylight saving time.
        clock = to_local_clock(read_times(table, name, hints._replace(offsets="drop")), table.get_zone(name))
        if calendar.locate(clock)[1].all():
            return table.with_zone(from_local_clock(clock, calendar.zone), calendar.zone)
    targets = [column for target in panel.layout.target if (column := table.find_column(target))]
    value_names = targets or [column for column in table.frame.columns if column not in (name, *id_names)]
    return apply_timezone(parsed, name, str(zone), id_names, value_names)


def _validate_offsets(table: Table, clock_times: pl.Series, instants: pl.Series, valid_offsets: list[int]) -> None:
    """Raise InputError for a time whose UTC offset, in seconds, is not one of the history's `valid_offsets`."""
    if get_zone(instants.dtype) is None:
        return
    offsets = (to_epoch_ticks(clock_times, False) - to_epoch_ticks(instants, False)) // SECOND
    if len(rows := np.flatnonzero(~np.isin(offsets, valid_offsets))):
        raise table.make_error(
            f"the UTC offset {format_offset(int(offsets[rows[0]]))} cannot be converted, because the history has "
            f"the offsets {' and '.join(map(format_offset, valid_offsets))} but no time zone. Write the times on "
            "the history's local clock, or read the history again with its time zone.",
            clock_times.name,
            rows[0],
        )


def _has_daily_offset_stamps(calendar: Calendar) -> bool:
    """Return whether the calendar has a fixed offset and steps of a day or longer."""
    is_daily = isinstance(calendar.frequency, MonthlyFrequency) or calendar.frequency.step >= DAY
    return is_daily and parse_offset(calendar.zone or "") is not None


def _build_time_hints(panel: Panel, column: pl.Series, expected: pl.Series | None) -> TimeHints:
    """Return hints from the history for parsing the times in `column`."""
    calendar, time_format = panel.calendar, panel.layout.time_format
    if calendar.dtype.is_integer():
        return TimeHints(
            INTEGER_TIME_FORMAT if time_format == INTEGER_TIME_FORMAT or column.dtype.is_integer() else None
        )
    is_iso = column.dtype == pl.String and column.str.contains(r"^\d{4}-\d\d-\d\d").all()
    if is_iso and not (time_format or "").startswith("%Y-%d"):
        time_format = None
    if expected is None:
        expected = calendar.get_clock_times(panel.ends.max() + np.arange(min(len(column), MAX_EXPECTED_TIMES)))
    return TimeHints(time_format, expected_dates=expected.cast(pl.Date), has_us_weeks=calendar.has_us_weeks)


def locate_with_tolerance(calendar: Calendar, times: pl.Series) -> tuple[IntArray, BoolArray]:
    """Return `calendar.locate(times)`, allowing a holiday to shift a month's first or last business day."""
    positions, is_on_calendar = calendar.locate(times)
    if isinstance(calendar.frequency, MonthlyFrequency) and isinstance(calendar.frequency.anchor, str):
        residuals = calendar.to_ticks(times) - calendar.frequency.to_ticks(positions)
        is_on_calendar = np.abs(residuals) <= ANCHOR_TOLERANCE
    return positions, is_on_calendar


def _locate_rows(panel: Panel, table: Table, times: pl.Series) -> tuple[IntArray, BoolArray]:
    """Return each row's position, and a mask of the rows on the calendar. The others must be at closed times."""
    calendar = panel.calendar
    positions, is_on_calendar = locate_with_tolerance(calendar, times)
    if not isinstance(calendar.frequency, BusinessFrequency) and not is_on_calendar.all():
        row = int(np.argmin(is_on_calendar))
        problem = (
            f"{table.format_time(times.name, row)} is not on the history's calendar ({calendar}), "
            f"which continues at {calendar.format_position(int(panel.ends.max()))}. Give one row for each of its times."
            + " List single days, past and future, with `events`."
            * (has_multiday_steps(calendar) and times.dtype.is_temporal())
        )
        raise table.make_error(problem, table.resolve_column(panel.layout.time), row)
    return positions, is_on_calendar
