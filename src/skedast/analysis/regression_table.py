"""Read the rows of a regression. Unlike those of a Panel, they need no time column."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from skedast.analysis.design_matrix import LeastSquaresTerm, parse_term, parse_term_names
from skedast.data.panel import Panel
from skedast.errors import InputError, format_count
from skedast.io.alignment.row_sorting import group_rows
from skedast.io.parsing.roles import STANDARD_ID_NAME, STANDARD_TARGET_NAME, STANDARD_TIME_NAME
from skedast.io.parsing.time_columns import is_time_column, read_times
from skedast.io.parsing.time_parsing import TimeHints
from skedast.io.table import UNNAMED_PREFIX, Table
from skedast.io.table_readers import read_table
from skedast.numerics.arrays import FloatArray, IntArray, lengths_to_offsets


@dataclass(frozen=True)
class LeastSquaresData:
    table: Table
    target: LeastSquaresTerm
    id: list[str]
    time: str | None
    ids: pl.DataFrame  # a row per series; no columns if the table is one series
    series: IntArray  # of each row of the table
    order: IntArray | slice  # sorts the rows by series, then time
    offsets: IntArray

    @property
    def candidate_columns(self) -> list[str]:
        reserved = {*self.id, self.time, self.target.covariate.name, *self.table.frame_schema.index_names}
        return [
            name for name in self.table.frame.columns if name not in reserved and not name.startswith(UNNAMED_PREFIX)
        ]


def read_regression_table(data: Any, name: str = "the data") -> Table:
    """Read any input of `read`, or a 2-D array, whose columns are named x1, x2, ..."""
    if isinstance(data, Panel):
        table = read_table(data.to_frame(), data.layout.source)
        return replace(table, frame_schema=data.layout.frame_schema)
    if isinstance(data, np.ndarray | list | tuple):
        columns = _to_float_array(data, name)
        if columns.ndim not in (1, 2):
            raise InputError(f"An array of rows must have 1 or 2 dimensions, but {name} has {columns.ndim}.")
        columns = np.atleast_2d(columns.T)
        data = pl.DataFrame({f"x{number}": column for number, column in enumerate(columns, start=1)})
    return read_table(data, name)


def resolve_row_values(table: Table, source: Any, name: str) -> FloatArray:
    """Return a value per row of `table` from `source`, which is a term or an array."""
    if isinstance(source, str):
        return next(iter(_parse_numeric_term(table, source, name).build_columns(table).values()))
    values = _to_float_array(source, name)
    if values.shape not in ((len(table.frame),), (len(table.frame), 1)):
        raise table.make_error(
            f"there are {format_count(len(table.frame), 'row')}, but `{name}` has the shape {values.shape}. "
            "Pass a column name, or a number for each row."
        )
    return np.where(np.isinf(values), np.nan, values).ravel()


def read_regression_data(data: Any, target: Any, id: Any, time: str | None) -> LeastSquaresData:
    table = read_regression_table(data)
    if isinstance(data, Panel):
        id = data.ids.columns if id is None else id
        time, target = time or data.layout.time, data.value_name if target is None else target
    by_lower_case = {name.lower(): name for name in table.frame.columns}
    if target is None and (target := by_lower_case.get(STANDARD_TARGET_NAME)) is None:
        raise table.make_error(f"no column is named {STANDARD_TARGET_NAME!r}. Name the response with `target`.")
    if not isinstance(target, str):
        values = resolve_row_values(table, target, "target")
        if getattr(target, "name", None) in table.frame.columns:
            target = target.name  # excludes that column from the default terms
        else:
            target = STANDARD_TARGET_NAME + "_" * (STANDARD_TARGET_NAME in by_lower_case)
        table = table.with_columns(pl.Series(target, values))

    id = by_lower_case.get(STANDARD_ID_NAME, []) if id is None else id
    id = [table.resolve_column(name, "id") for name in parse_term_names(table, id)]
    ids, series = group_rows(table, id)
    series = series.astype(np.int64)
    non_numeric = (name for name, dtype in table.frame.schema.items() if name not in id and not dtype.is_numeric())
    time_columns = (name for name in non_numeric if is_time_column(table.frame[name]))
    time = (
        table.resolve_column(time, "time")
        if time
        else by_lower_case.get(STANDARD_TIME_NAME) or next(time_columns, None)
    )
    keys = [_compute_time_sort_key(table, time), series] if time else [series]
    differences = [np.diff(key) for key in keys]
    is_sorted = ((differences[-1] > 0) | ((differences[-1] == 0) & (differences[0] >= 0))).all()
    order = slice(None) if is_sorted else np.lexsort(keys)
    return LeastSquaresData(
        table,
        _parse_numeric_term(table, target, "target"),
        id,
        time,
        ids,
        series,
        order,
        lengths_to_offsets(np.bincount(series)),
    )


def _parse_numeric_term(table: Table, text: str, keyword: str) -> LeastSquaresTerm:
    term = parse_term(table, text, keyword)
    if term.covariate.kind == "categorical":
        raise table.make_error("it holds text, not numbers. Name another column.", term.covariate.name)
    return term


def _compute_time_sort_key(table: Table, time: str) -> Any:
    column = table.frame[time]
    if column.dtype.is_float() and column.is_finite().all(ignore_nulls=False):
        return column.to_numpy()
    return read_times(table, time, TimeHints()).to_physical().to_numpy()


def _to_float_array(source: Any, name: str) -> FloatArray:
    try:
        return np.asarray(source, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot read {name} as numbers: {error}.") from None
