"""Read a table of forecasts, and locate its rows among the actual values."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from skedast.data.frames import DEFAULT_VALUE_NAME
from skedast.data.grids import BusinessFrequency, MonthlyFrequency
from skedast.data.ids import match_ids
from skedast.data.panel import Panel
from skedast.errors import InputError, format_count, format_names
from skedast.evaluation.forecast_columns import MEAN, ModelColumns, assign_model_columns, is_statistic_name
from skedast.io.alignment.data_rows import align_data_rows
from skedast.io.alignment.future_covariates import align_times, locate_with_tolerance
from skedast.io.layout.wide_to_long import unpivot_periods
from skedast.io.parsing.id_inference import is_id_name
from skedast.io.parsing.multi_column_times import find_time_parts, join_time_parts
from skedast.io.parsing.number_parsing import describe_number_conversions, is_numeric_text, read_numbers
from skedast.io.parsing.roles import STANDARD_TIME_NAME, ColumnRoles, find_time_column, infer_ids_and_targets
from skedast.io.parsing.time_parsing import TimeHints
from skedast.io.table import Table
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray

ORIGIN_NAMES = ("origin", "cutoff")
MODEL_NAMES = ("model", "method", "version", "scenario", "source", "forecaster", "measure")
ACTUAL_NAMES = ("y", "actual", "actuals")
TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)
MAX_EXPECTED_DATES = 2_000
SUMS_ADVICE = 'If the forecasts are sums of series, give `duplicates="sum"`, and name only their id columns with `id`.'


class ModelForecasts(NamedTuple):
    """One model's forecasts at the times that have an actual value."""

    name: str  # empty if the table does not name its only model
    keys: pl.DataFrame  # `series`, `position` and, if the table has origins, `origin`: the last position seen
    values: dict[float, FloatArray]  # by probability or MEAN
    first_positions: IntArray  # by series: its earliest forecast, with or without an actual value


def read_forecast_table(table: Table, panel: Panel, is_actual: BoolArray) -> tuple[list[ModelForecasts], list[str]]:
    """Return the models of `table`, and notes. `is_actual` marks the entries of `panel.values` that can be scored."""
    origin = _find_first_column(table, ORIGIN_NAMES, panel)
    table, value_name = _rename_time_column(table, panel, origin)
    time, calendar, expected = panel.layout.time, panel.calendar, None
    if not calendar.dtype.is_integer():
        positions = np.arange(max(panel.starts.min(), panel.ends.max() - MAX_EXPECTED_DATES), panel.ends.max())
        expected = calendar.get_clock_times(positions).cast(pl.Date)
    id_names = _find_id_columns(table, panel, [time, origin, value_name])
    table = align_data_rows(panel, table.drop_empty_rows(), list(id_names.values()), expected)
    label_name = _find_first_column(table, MODEL_NAMES, panel)
    if label_name and (label_name in id_names.values() or is_numeric_text(table.frame[label_name].cast(pl.String))):
        label_name = None
    if panel.ids.width and (last_id := panel.ids.columns[-1]) not in id_names and value_name is None:
        table, value_name = _unpivot_series(table, panel.ids[last_id], [*id_names.values(), time, origin, label_name])
        id_names |= {last_id: last_id} if value_name else {}
    series = _match_series(table, panel, id_names)
    positions, is_on_calendar = _locate_times(table, panel)
    keys = pl.DataFrame({"series": series, "position": positions})
    if origin is not None:
        keys = keys.with_columns(origin=_locate_origins(table, panel, origin, positions, expected))

    key_names = [*id_names.values(), *filter(None, [origin, label_name])]
    models, unused = _find_models(table, panel, key_names, value_name)
    is_located = (series >= 0) & is_on_calendar
    indices = panel.offsets[series] + positions - panel.starts[series]
    is_scored = is_located & (positions >= panel.starts[series]) & (positions < panel.ends[series])
    is_scored[is_scored] = is_actual[indices[is_scored]]
    numbers = {name: read_numbers(table, name) for columns in models.values() for name in columns.values()}
    results, has_forecast = [], np.zeros(len(keys), bool)
    for label, is_selected in _split_by_label(table, label_name).items():
        for model, columns in models.items():
            values = {key: numbers[name].to_numpy() for key, name in columns.items()}
            values = {key: array for key, array in values.items() if np.isfinite(array[is_selected]).any()}
            if not values:
                continue
            is_given = is_selected & np.isfinite(list(values.values())).all(axis=0)
            has_forecast |= is_given
            rows = _select_distinct_rows(table, panel, keys, values, is_given & is_located)
            first_positions = np.full(len(panel), np.iinfo(np.int64).max)
            np.minimum.at(first_positions, series[rows], positions[rows])
            rows, name = rows[is_scored[rows]], " ".join(filter(None, [label, model * (not label or len(models) > 1)]))
            values = {key: array[rows] for key, array in values.items()}
            results.append(ModelForecasts(name, keys[rows], values, first_positions))
    notes = [*table.notes, *describe_number_conversions(table.frame[name] for name in numbers)]
    notes += [f"Left out the columns {format_names(unused)}, which are neither point forecasts nor quantiles."] * bool(
        unused
    )
    unmatched = _describe_unmatched_rows(table, panel, id_names, series, has_forecast & ~is_scored)
    if not (has_forecast & is_scored).any():
        raise table.make_error(f"no forecast has an actual value. {' '.join(unmatched)}".strip())
    return results, [f"In {table.name}: {note}".replace("`sheet`", "`forecast_sheet`") for note in (*notes, *unmatched)]


def _find_first_column(table: Table, names: Sequence[str], panel: Panel) -> str | None:
    """Return the column for the first of `names` that is not also an id, as the origin of a flight is."""
    ids = {name.casefold() for name in panel.ids.columns}
    return next((column for name in names if name not in ids and (column := table.find_column(name))), None)


def _rename_time_column(table: Table, panel: Panel, origin: str | None) -> tuple[Table, str | None]:
    """Return `table` with one time column, named as the panel's, and its value column if the times ran across."""
    name, value_name, excluded = table.find_column(panel.layout.time), None, [origin] if origin else []
    if name is None:
        table, value_name = unpivot_periods(table)
    if parts := find_time_parts(table, [name] if name else [], [*excluded, *filter(None, [value_name])]):
        table, name = join_time_parts(table, parts, TimeHints(has_us_weeks=panel.calendar.has_us_weeks))
    try:
        name = name or table.find_column(STANDARD_TIME_NAME) or find_time_column(table, ColumnRoles(past=excluded))
    except InputError:  # its remedy, `time`, applies to the actual values
        name = None
    if name is None:
        raise table.make_error(
            f"cannot tell which of {format_names(table.frame.columns)} holds the forecasts' times. Name it "
            f"{panel.layout.time!r}, and name the time at which they were made 'origin'."
        )
    time = panel.layout.time
    zones = table.zones | ({time: zone} if (zone := table.get_zone(name)) else {})
    return replace(table, frame=table.frame.rename({name: time}), zones=zones), value_name


def _find_id_columns(table: Table, panel: Panel, excluded: Sequence[str | None]) -> dict[str, str]:
    """Return the column of `table` for each id column of `panel`: that of its name, or else that with its values."""
    names = {name: column for name in panel.ids.columns if (column := table.find_column(name))}
    for ids in (column.unique().to_frame() for column in panel.ids if column.name not in names):
        counts = {
            column.name: int((match_ids(column.unique().to_frame(), ids) >= 0).sum())
            for column in table.frame
            if column.name not in (*excluded, *names.values()) and not column.dtype.is_nested()
            if is_id_name(column.name) or (column.dtype in TEXT_TYPES and not is_numeric_text(column.cast(pl.String)))
        }
        if any(counts.values()):
            names[ids.columns[0]] = max(counts, key=lambda name: counts[name])
    return names


def _unpivot_series(table: Table, ids: pl.Series, key_names: Sequence[str | None]) -> tuple[Table, str | None]:
    """Return `table` in long format and its value column, if columns are named after `ids`; else it and None."""
    headers = pl.DataFrame({ids.name: [name for name in table.frame.columns if name not in key_names]})
    if not len(headers) or not len(matched := headers.filter(match_ids(headers, ids.unique().to_frame()) >= 0)):
        return table, None
    names, keys = matched.to_series(), table.frame.select(pl.col(filter(None, key_names)))
    rows = np.tile(np.arange(len(keys)), len(names))
    value_name = DEFAULT_VALUE_NAME + "_" * (DEFAULT_VALUE_NAME in (*key_names, ids.name))
    values = pl.concat([read_numbers(table, name) for name in names]).alias(value_name)
    frame = keys[rows].with_columns(names.gather(np.repeat(np.arange(len(names)), len(keys))), values)
    if others := [name for name in headers.to_series() if name not in set(names)]:
        table = table.add_notes(f"Left out the columns {format_names(others)}, which name no series.")
    return replace(
        table, frame=frame, source_rows=rows if table.source_rows is None else table.source_rows[rows]
    ), value_name


def _match_series(table: Table, panel: Panel, id_names: dict[str, str]) -> IntArray:
    """Return each row's index into the series of `panel`, or -1. An id that all series share needs no column."""
    for column in panel.ids:
        if column.name not in id_names and column.n_unique() > 1:
            is_target = len(panel.layout.target) > 1 and column.name == panel.ids.columns[-1]
            raise table.make_error(
                f"no column says which {column.name!r} a forecast is for. The actual values have "
                f"{format_names(column.unique(maintain_order=True), 3)}. Add that column"
                + (", or name the column of actual values with `target`." if is_target else f". {SUMS_ADVICE}")
            )
    if not id_names:
        return np.zeros(len(table.frame), np.int64)
    keys = table.strip_whitespace(list(id_names.values())).select_columns(list(id_names.values()))
    return match_ids(keys, panel.ids.select(pl.col(id_names)))


def _locate_times(table: Table, panel: Panel) -> tuple[IntArray, BoolArray]:
    """Return each row's position, and a mask of the rows on the calendar. Raise InputError at a finer frequency."""
    calendar, times = panel.calendar, table.frame[panel.layout.time]
    positions, is_on_calendar = locate_with_tolerance(calendar, times)
    frequency = calendar.frequency
    if type(frequency) is MonthlyFrequency and frequency.step == 1 and len(np.unique(positions)) == times.n_unique():
        return positions, np.ones(len(times), bool)  # any day can stand for its month
    first, last = frequency.to_ticks(np.array([panel.starts.min(), panel.ends.max() - 1]))
    is_between = ~is_on_calendar & (calendar.to_ticks(times) > first) & (calendar.to_ticks(times) < last)
    if is_between.any() and not isinstance(frequency, BusinessFrequency):
        row = int(is_between.argmax())
        raise table.make_error(
            f"{table.format_time(times.name, row)} is not on the calendar of the actual values ({calendar}). "
            "Give both tables the same periods and dates.",
            row=row,
        )
    return positions, is_on_calendar


def _locate_origins(table: Table, panel: Panel, name: str, positions: IntArray, expected: pl.Series | None) -> IntArray:
    """Return the last position that each row's forecast could see, from its origin in column `name`."""
    time, calendar = panel.layout.time, panel.calendar
    zones = {time: zone} if (zone := table.get_zone(name)) else {}
    renamed = replace(table, frame=table.frame.select(pl.col(name).alias(time)), zones=zones)
    times = align_times(panel, renamed, [], expected).frame[time]
    origins, is_exact = calendar.locate(times)
    origins = origins - (~is_exact & (calendar.frequency.to_ticks(origins) > calendar.to_ticks(times)))
    if (is_late := origins > positions).any():
        raise table.make_error("the origin is after the time that is forecast.", name, int(is_late.argmax()))
    return origins - int((origins == positions).any())  # a planner's origin may be the first period forecast


def _find_models(
    table: Table, panel: Panel, key_names: Sequence[str], value_name: str | None
) -> tuple[dict[str, ModelColumns], list[str]]:
    """Return the columns by model, and the numeric columns that are not used."""
    if value_name is not None:
        return {"": {MEAN: value_name}}, []
    static = [column for item in panel.static if (column := table.find_column(item.name)) and column not in key_names]
    try:
        roles = infer_ids_and_targets(table, ColumnRoles(key_names, panel.layout.time, static=static))[1]
    except InputError:  # its remedy, `target`, applies to the actual values
        roles = ColumnRoles()
    names, actual_names = list(roles.target or ()), {*ACTUAL_NAMES, *map(str.casefold, panel.layout.target)}
    models = assign_model_columns([name for name in names if name.casefold() not in actual_names])
    # A plan may have the header of the actual values.
    models = models or assign_model_columns([name for name in names if name.casefold() not in ACTUAL_NAMES[1:]])
    if not models:
        raise table.make_error(
            f"none of {format_names(table.frame.columns)} holds point forecasts. Give each model a numeric column."
        )
    used = {name for columns in models.values() for name in columns.values()}
    return models, [
        name for name in names if not (name in used or name.casefold() in actual_names or is_statistic_name(name))
    ]


def _split_by_label(table: Table, name: str | None) -> dict[str, BoolArray]:
    """Return the row mask of each model that column `name` lists, except for the rows of actual values."""
    if name is None:
        return {"": np.ones(len(table.frame), bool)}
    labels = table.frame[name].cast(pl.String).fill_null("")
    distinct = (label for label in labels.unique(maintain_order=True) if label.casefold() not in ACTUAL_NAMES)
    return {label: (labels == label).to_numpy() for label in distinct}


def _select_distinct_rows(
    table: Table, panel: Panel, keys: pl.DataFrame, values: dict[float, FloatArray], mask: BoolArray
) -> IntArray:
    """Return the indices of the rows in `mask`, without repeats. Raise InputError if repeats have other values."""
    columns = {f"value {key}": array for key, array in values.items()}
    frame = keys.with_columns(**columns).with_row_index("row").filter(mask)
    if frame.select(keys.columns).is_duplicated().any():
        frame = frame.unique([*keys.columns, *columns], keep="first", maintain_order=True)
        if len(conflicts := frame.filter(frame.select(keys.columns).is_duplicated())):
            first, second = conflicts.sort(*keys.columns, "row").head(2).to_dicts()
            raise table.make_error(
                f"series {panel.get_series_name(first['series'])!r} has another forecast for "
                f"{panel.calendar.format_position(first['position'])} on {table.format_row_location(first['row'])}. "
                "Keep one of them, or tell them apart by a column named 'origin' or 'model', or by an id column that "
                "the actual values have too.",
                row=second["row"],
            )
    gaps = pl.col("position").sort().diff().over(*(set(keys.columns) - {"position"}))
    if (min_gap := frame.select(gaps.min()).item() or 1) > 1:
        raise table.make_error(
            f"the forecasts are at least {min_gap} steps apart, but the actual values are {panel.calendar}. "
            'Aggregate those to the same periods, as with `resample="month"`.'
        )
    return frame["row"].cast(pl.Int64).to_numpy()


def _describe_unmatched_rows(
    table: Table, panel: Panel, id_names: dict[str, str], series: IntArray, is_unmatched: BoolArray
) -> list[str]:
    notes = []
    if len(rows := np.flatnonzero(is_unmatched & (series < 0))):
        keys = table.frame[rows, list(id_names.values())].unique(maintain_order=True)
        names = format_names((", ".join(map(str, row)) for row in keys.iter_rows()), 3)
        notes.append(
            f"Left out {format_count(len(rows), 'forecast')} of {format_count(len(keys), 'series')} ({names}) that "
            f"the actual values lack; they have {panel.format_series_names(np.ones(len(panel), bool))}."
        )
    if len(rows := np.flatnonzero(is_unmatched & (series >= 0))):
        notes.append(
            f"Left out {format_count(len(rows), 'forecast')} for a time with no actual value, such as "
            f"{panel.get_series_name(series[rows[0]])!r} at {table.format_time(panel.layout.time, int(rows[0]))}."
        )
    return notes
