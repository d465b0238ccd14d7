"""Determine the time zone of a time column, from its values and from the `timezone` option."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from skedast.data.calendar import to_epoch_ticks
from skedast.data.grids import DAY, HOUR
from skedast.data.time_zones import from_local_clock, get_zone, get_zone_names, parse_zone, to_local_clock
from skedast.errors import make_unknown_name_error
from skedast.io.parsing.time_columns import infer_epoch_format, read_times
from skedast.io.parsing.time_parsing import ZONE_ABBREVIATIONS, TimeHints
from skedast.io.table import Table

EPOCH_FORMATS = ("%s", "ms", "us", "ns")
TRANSITION_WINDOW = 3 * HOUR  # on each side of a repeated hour, to measure the sampling interval
TRAILING_OFFSET = re.compile(r"([-+]\d\d?(?::?\d\d)?|[A-Z]{2,4}T)(?: UTC)?\s*$")


def parse_time_column(table: Table, name: str, hints: TimeHints) -> Table:
    """Return the table with column `name` parsed as times, in the UTC offset that all of its text shares.

    Epoch times stay naive, and `Table.zones` records that they are in UTC.
    """
    column, times = table.frame[name], read_times(table, name, hints)
    if not column.dtype.is_temporal() and (hints.format or infer_epoch_format(column)) in EPOCH_FORMATS:
        return replace(table.with_columns(times), zones=table.zones | {name: "UTC"})
    if column.dtype.is_temporal() or get_zone(times.dtype) is None:
        return table.with_columns(times)
    text = column.cast(pl.String)
    match = TRAILING_OFFSET.search(text[0])
    zone = (
        parse_zone(ZONE_ABBREVIATIONS.get(match[1], match[1])) if match and text.str.ends_with(match[0]).all() else None
    )
    return table.with_zone(times, zone or "UTC")


def apply_timezone(
    table: Table, name: str, timezone: str, id_names: Sequence[str], value_names: Sequence[str]
) -> Table:
    """Return `table` with time column `name` in `timezone`: instants are converted, and clock times localized.

    With two zones, as in "UTC,Europe/Berlin", clock times are localized in the first and converted to the second. A row
    at a nonexistent clock time is dropped if all of its `value_names` are empty.
    """
    source_text, _, target_text = timezone.partition(",")
    source, target = _validate_zone(table, source_text), _validate_zone(table, target_text or source_text)
    times = table.frame[name]
    if times.dtype.is_integer():
        raise table.make_error("the times are plain numbers, which have no zone. Leave out `timezone`.", name)
    if not isinstance(times.dtype, pl.Datetime):
        return table
    if times.dtype.time_zone or name in table.zones:
        return table.with_zone(times, target)

    instants = from_local_clock(times, source)
    is_skipped = (to_local_clock(instants, source) != times).to_numpy()
    if not is_skipped.any() or not (to_epoch_ticks(times, on_local_clock=True) % DAY).any():
        # A day whose midnight is skipped still exists.
        return table.with_zone(_resolve_repeated_times(table.select_columns(id_names), times, instants, source), target)
    skipped_rows = table.filter_rows(is_skipped)
    has_value = np.any([_has_value(skipped_rows.frame[column]).to_numpy() for column in value_names], axis=0)
    if has_value.any() or is_skipped.all():
        row = int(np.flatnonzero(is_skipped)[np.argmax(has_value)])
        raise table.make_error(
            f"{times[row]} does not exist in {source}, where clocks went forward. Check `timezone`. "
            f'If the times are in UTC, give `timezone="UTC,{target}"`.',
            name,
            row,
        )
    return apply_timezone(table.filter_rows(~is_skipped), name, timezone, id_names, value_names)


def _resolve_repeated_times(ids: pl.DataFrame, times: pl.Series, instants: pl.Series, zone: str) -> pl.Series:
    """Return `instants`, with the rows that follow a backward clock change in the second occurrence of their time.

    In each series, the change is at the only backward step in row order, or else at the only step under half the
    median. If there is no such step, a row is in the second occurrence if its clock time is a duplicate.
    """
    later_instants = from_local_clock(times, zone, fold=1)
    if not (is_ambiguous := later_instants > instants).any():
        return instants
    ticks = to_epoch_ticks(times, on_local_clock=True)
    ambiguous_ticks = np.unique(ticks[is_ambiguous.to_numpy()])
    nearest = ambiguous_ticks[np.searchsorted(ambiguous_ticks[:-1], ticks - TRANSITION_WINDOW)]
    rows = np.flatnonzero(np.abs(ticks - nearest) <= TRANSITION_WINDOW)
    steps = np.diff(ticks)
    rows = rows[::-1].copy() if (steps < 0).sum() > (steps > 0).sum() else rows
    window = pl.DataFrame(
        {"row": rows, "tick": ticks[rows], "day": nearest[rows] // DAY, "is_ambiguous": is_ambiguous.gather(rows)}
    ).with_columns(series=ids[rows].hash_rows() if ids.width else 0)

    step, in_repeated_hour = pl.col("tick").diff(), pl.col("is_ambiguous")
    is_candidate = in_repeated_hour | in_repeated_hour.shift()
    is_backward, is_short = step < 0, is_candidate & (2 * step < step.median())
    is_change = (is_candidate & is_backward & (is_backward.sum() == 1)) | (
        is_short & (is_short.sum() == 1) & ~is_backward.any()
    )
    has_changed = is_change.fill_null(False).cum_sum() > 0
    is_later = has_changed | (~is_change.any() & ~pl.col("tick").is_first_distinct())
    later_rows = window.filter(in_repeated_hour & is_later.over("series", "day"))["row"]
    return instants.to_physical().scatter(later_rows, later_instants.to_physical()[later_rows]).cast(instants.dtype)


def _has_value(column: pl.Series) -> pl.Series:
    """Return a mask of the cells that contain a digit, which excludes null, NaN and markers such as "N/A"."""
    text = (column.cast(pl.Int8) if column.dtype == pl.Boolean else column).cast(pl.String)
    return text.str.contains(r"\d").fill_null(False)


def _validate_zone(table: Table, text: str) -> str:
    if (zone := parse_zone(text)) is None:
        advice = "Give a name such as Europe/Berlin, or an offset such as +05:30."
        error = make_unknown_name_error("time zone", text, get_zone_names().values(), "timezone", advice=advice)
        raise table.make_error(str(error))
    return zone
