"""Join the actual values to the history that precedes them."""

import numpy as np
import polars as pl

from skedast.data.ids import match_ids
from skedast.data.panel import Panel
from skedast.errors import InputError, format_names
from skedast.io.alignment.periods import get_duration
from skedast.io.alignment.reindexing import validate_value_count
from skedast.numerics.arrays import BoolArray, IntArray, concatenate_ranges, lengths_to_offsets

MAX_STEP_RATIO = 1.5  # of the actual values' step to the history's


def join_history(actuals: Panel, history: Panel | None, is_absent_zero: bool) -> tuple[Panel, BoolArray]:
    """Return both as one panel on the calendar of `history`, and a mask of the actual values in it.

    With `is_absent_zero`, every series, even one that only `history` has, is 0 wherever `actuals` has no row.
    """
    base = actuals if history is None else history
    positions = _locate_on_calendar(actuals, base)
    ids, history_series = actuals.ids, _match_history_series(actuals, base)
    if is_absent_zero and ids.width and len(others := np.setdiff1d(np.arange(len(base)), history_series)):
        other_ids = pl.DataFrame(dict(zip(ids.columns, _select_id_columns(actuals, base)[others], strict=True)))
        ids, history_series = pl.concat([ids, other_ids], how="vertical_relaxed"), np.append(history_series, others)
    count, first, end = len(history_series), int(positions.min()), int(positions.max()) + 1
    matched = np.flatnonzero(history_series >= 0)
    sources, starts = history_series[matched], np.full(count, first)
    starts[: len(actuals)] = first if is_absent_zero else positions[actuals.offsets[:-1]]
    starts[matched] = np.minimum(starts[matched], base.starts[sources])
    offsets = lengths_to_offsets(end - starts)
    validate_value_count(int(offsets[-1]), actuals.layout, base.calendar)
    values, is_actual, bases = np.full(offsets[-1], np.nan), np.zeros(offsets[-1], bool), offsets[:-1] - starts
    lengths = np.clip(end - base.starts[sources], 0, base.lengths[sources])
    history_values = base.values[concatenate_ranges(base.offsets[sources], lengths)]
    values[concatenate_ranges(bases[matched] + base.starts[sources], lengths)] = history_values
    if is_absent_zero:
        indices = concatenate_ranges(bases + first, np.full(count, end - first))
        values[indices], is_actual[indices] = 0, True
    indices = actuals.repeat_per_value(bases[: len(actuals)]) + positions
    values[indices], is_actual[indices] = actuals.values, ~np.isnan(actuals.values)

    static = {}  # the history has every series, so its columns are preferred
    for source, series in (
        (actuals, np.where(np.arange(count) < len(actuals), np.arange(count), -1)),
        (base, history_series),
    ):
        for covariate, column in zip(source.static, source.static_values, strict=False):
            static[covariate.name] = covariate, np.where(series >= 0, column[series], np.nan)
    panel = Panel(
        ids,
        base.calendar,
        starts,
        offsets,
        values,
        base.seasons,
        actuals.layout,
        notes=(*actuals.notes, *(f"In {base.layout.source}: {note}" for note in base.notes if base is not actuals)),
        static=tuple(covariate for covariate, _ in static.values()),
        static_values=np.array([column for _, column in static.values()]).reshape(len(static), count),
    )
    return panel, is_actual


def _locate_on_calendar(actuals: Panel, history: Panel) -> IntArray:
    """Return the position of each entry of `actuals.values` on the calendar of `history`."""
    own, calendar = actuals.calendar, history.calendar
    if own == calendar:
        return concatenate_ranges(actuals.starts, actuals.lengths)
    first = int(actuals.starts.min())
    if own.dtype.is_integer() == calendar.dtype.is_integer() and bool(own.zone) == bool(calendar.zone):
        positions, is_exact = calendar.locate(own.times(np.arange(first, actuals.ends.max())))
        steps = concatenate_ranges(actuals.starts - first, actuals.lengths)
        is_coarser = get_duration(own.frequency) > MAX_STEP_RATIO * get_duration(calendar.frequency)
        if is_exact[steps].all() and not (is_coarser and len(positions) > 2):
            return positions[steps]
    raise InputError(
        f"The actual values ({own}) are not on the calendar of `history` ({calendar}). Give both the same periods, "
        "as with `resample`."
    )


def _select_id_columns(actuals: Panel, history: Panel) -> pl.DataFrame:
    """Return the ids of `history` in the column order of `actuals`. Columns with other names match by order."""
    if set(actuals.ids.columns) == set(history.ids.columns):
        return history.ids.select(actuals.ids.columns)
    if actuals.ids.width != history.ids.width:
        raise InputError(
            f"The actual values have the id columns {format_names(actuals.ids.columns) or 'none'}, and `history` has "
            f"{format_names(history.ids.columns) or 'none'}. Name the same ones with `id` and `target`."
        )
    return history.ids


def _match_history_series(actuals: Panel, history: Panel) -> IntArray:
    """Return the index in `history` of each series of `actuals`, or -1."""
    if len(actuals) == len(history) == 1 and actuals.ids.width != history.ids.width:
        return np.zeros(1, np.int64)
    series = match_ids(actuals.ids, _select_id_columns(actuals, history))
    if (series < 0).all():
        raise InputError(
            f"`history` has none of the series of the actual values, such as {actuals.get_series_name(0)!r}. "
            f"Its first series is {history.get_series_name(0)!r}."
        )
    return series
