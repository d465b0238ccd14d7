"""Read a table of stockout periods, and find the values of a panel that lie in them."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl

from skedast.data.calendar import Calendar, to_epoch_ticks
from skedast.data.events import convert_days_to_periods, has_multiday_steps, infer_stamp
from skedast.data.grids import DAY
from skedast.data.panel import Panel
from skedast.data.time_zones import from_local_clock, to_local_clock
from skedast.errors import InputError, format_names
from skedast.io.alignment.future_covariates import align_times
from skedast.io.parsing.column_keywords import START_KEYWORDS, tokenize_name
from skedast.io.parsing.time_columns import is_time_column
from skedast.io.series_keys import build_key_frame, match_rows_to_series
from skedast.io.table import UNNAMED_PREFIX, Table
from skedast.io.timestamp_lookup import find_ceiling_positions
from skedast.numerics.arrays import IntArray, concatenate_ranges

END_KEYWORDS = {"end", "to", "until", "through", "bis", "fin", "hasta"}
OPEN_END = 2**62  # the stop position of a period with no end
MAX_EXPECTED_DATES = 10_000


def read_stockout_periods(panel: Panel, table: Table, stamp: str | None) -> pl.DataFrame:
    """Return the key columns of `table`, then each period's first position and the position after its last."""
    table = table.drop_empty_rows()
    key_names = {name: column for name in build_key_frame(panel).columns if (column := table.find_column(name))}
    names = [name for name in table.frame.columns if name not in key_names.values()]
    names = [name for name in names if not name.startswith(UNNAMED_PREFIX)]
    time_names = [name for name in names if _is_period_bound(panel, table, name)]
    time_names.sort(key=lambda name: bool(END_KEYWORDS & {*tokenize_name(name)}))
    if len(time_names) not in (1, 2):
        raise table.make_error(
            f"expected one column of times, or columns 'start' and 'end', got {format_names(time_names) or 'none'}."
        )
    # An id column under another name would apply its periods to every series.
    absent_ids = [name for name in panel.layout.id if name not in key_names]
    if absent_ids and (others := [name for name in names if name not in time_names]):
        raise table.make_error(
            f"{format_names(others)} is not an id column or a static covariate. Rename it to one of "
            f"{format_names(absent_ids)}, or remove it."
        )
    stamp = stamp or ("start" if panel.layout.read_settings.resampling else None)
    table, stops = _parse_text_bounds(panel, table, time_names), np.full(len(table.frame), OPEN_END)
    starts = _locate_bounds(panel, table, time_names[0], stamp, is_end=False)
    if (has_end := table.frame[time_names[-1]].is_not_null().to_numpy()).any():
        stops[has_end] = _locate_bounds(panel, table.filter_rows(has_end), time_names[-1], stamp, is_end=True)
    for row in np.flatnonzero(stops < starts)[:1]:
        raise table.make_error(f"the period ends before its {time_names[0]!r}.", time_names[-1], row)
    stripped = table.strip_whitespace(list(key_names.values())).frame
    keys = [stripped[column].alias(name) for name, column in key_names.items()]
    return pl.DataFrame([*keys, pl.Series("start position", starts), pl.Series("stop position", stops)])


def find_values_in_periods(panel: Panel, periods: pl.DataFrame) -> IntArray:
    """Return the indices of `panel.values` that lie in `periods`, a result of `read_stockout_periods`."""
    *keys, starts, stops = periods.get_columns()
    series_keys = build_key_frame(panel).select(key.name for key in keys)
    rows, series = match_rows_to_series(series_keys, pl.DataFrame(keys or None), len(panel), len(periods))
    first, stop = (
        np.clip(bounds.to_numpy()[rows], panel.starts[series], panel.ends[series]) for bounds in (starts, stops)
    )
    return concatenate_ranges(panel.offsets[series] + first - panel.starts[series], stop - first)


def _is_period_bound(panel: Panel, table: Table, name: str) -> bool:
    is_named = name == table.find_column(panel.layout.time) or (START_KEYWORDS | END_KEYWORDS) & {*tokenize_name(name)}
    return bool(is_named) or is_time_column(table.frame[name])


def _parse_text_bounds(panel: Panel, table: Table, names: list[str]) -> Table:
    """Parse a start and an end column of text together, so that 03/04 is read in the same order in both."""
    if len(names) < 2 or any(table.frame[name].dtype != pl.String for name in names):
        return table
    text = pl.concat(table.frame[name] for name in names).drop_nulls().unique(maintain_order=True)
    with suppress(InputError):  # parsing each column then raises it with the right row
        parsed = _align_bounds(panel, replace(table, frame=text.to_frame(), source_rows=None), text.name)
        return table.with_columns(*(table.frame[name].replace_strict(text, parsed, default=None) for name in names))
    return table


def _align_bounds(panel: Panel, table: Table, name: str) -> pl.Series:
    """Return column `name` parsed as the panel's times were. The history's dates decide if day or month is first."""
    table, end = (
        replace(table, frame=table.frame.select(name), aliases={panel.layout.time: name}),
        int(panel.ends.max()),
    )
    positions = np.arange(max(int(panel.starts.min()), end - MAX_EXPECTED_DATES), end)
    expected = None if panel.calendar.dtype.is_integer() else panel.calendar.get_clock_times(positions)
    return align_times(panel, table, (), expected).frame[name]


def _locate_bounds(panel: Panel, table: Table, name: str, stamp: str | None, is_end: bool) -> IntArray:
    """Return the position of the step that contains each time in column `name`; with `is_end`, the next position."""
    calendar, times = panel.calendar, _align_bounds(panel, table, name)
    if calendar.dtype.is_integer():
        return find_ceiling_positions(calendar, times + is_end)
    times = to_local_clock(times, calendar.zone).cast(pl.Datetime("us"))
    ticks = to_epoch_ticks(times, on_local_clock=True)
    if has_multiday_steps(calendar):
        return convert_days_to_periods(calendar, ticks // DAY, stamp or infer_stamp(calendar)) + is_end
    if calendar.frequency.step == DAY or not (ticks % DAY).any():  # a date stands for its entire day
        return _find_ceiling_on_clock(calendar, times.dt.truncate("1d") + timedelta(days=is_end))
    return _find_ceiling_on_clock(calendar, times + timedelta(microseconds=1)) - (not is_end)


def _find_ceiling_on_clock(calendar: Calendar, times: pl.Series) -> IntArray:
    return find_ceiling_positions(calendar, from_local_clock(times, calendar.zone) if calendar.zone else times)
