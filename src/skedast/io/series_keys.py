"""Join the rows of a secondary table, such as lead times, to the series of a panel."""

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import polars as pl

from skedast.data.ids import find_ids, normalize_id_frames
from skedast.data.panel import Panel
from skedast.errors import InputError, format_names
from skedast.io.parsing.column_keywords import tokenize_name
from skedast.io.parsing.number_parsing import read_numbers
from skedast.io.table import UNNAMED_PREFIX, Table
from skedast.numerics.arrays import FloatArray, IntArray


def build_key_frame(panel: Panel) -> pl.DataFrame:
    """Return the id columns and the static covariates, with one row per series."""
    static = (
        covariate.decode(values)
        for covariate, values in zip(panel.static, panel.static_values, strict=False)
        if covariate.name not in panel.ids.columns
    )
    return pl.DataFrame([*panel.ids, *static] or None)


def match_rows_to_series(
    ids: pl.DataFrame, keys: pl.DataFrame, series_count: int, row_count: int
) -> tuple[IntArray, IntArray]:
    """Return the row and series indices of every pair of a table row and a series that it applies to.

    `ids` has a row per series, and `keys` the same columns with a row per table row. Without columns, all pairs match.
    """
    row_groups, series_groups = np.zeros(row_count, np.int64), np.zeros(series_count, np.int64)
    if keys.width:
        keys, ids = normalize_id_frames(keys, ids)
        unique_ids = ids.unique()
        row_groups, series_groups = find_ids(keys, unique_ids), find_ids(ids, unique_ids)
    rows = pl.DataFrame({"group": row_groups}).with_row_index("row").filter(pl.col("group") >= 0)
    pairs = rows.join(pl.DataFrame({"group": series_groups}).with_row_index("series"), on="group")
    pairs = pairs.sort("row").cast(pl.Int64)
    return pairs["row"].to_numpy(), pairs["series"].to_numpy()


def parse_series_mapping(mapping: Any, keyword: str, expected: str) -> dict[str, float] | None:
    """Return a dict or a pandas Series as numbers by series name, or None for any other type.

    `keyword` is the parameter that gave `mapping`, and `expected` describes a valid value.
    """
    if not isinstance(mapping, Mapping) and not (hasattr(mapping, "items") and getattr(mapping, "ndim", 0) == 1):
        return None
    names = {", ".join(map(str, key)) if isinstance(key, tuple) else str(key): value for key, value in mapping.items()}
    for name, value in names.items():
        if isinstance(value, bool) or not isinstance(value, Number):
            raise InputError(f"`{keyword}` must be {expected} for each series, got {value!r} for {name!r}.")
    return names


def join_series_values(table: Table, panel: Panel, value_names: Sequence[str], is_strict: bool = False) -> FloatArray:
    """Return each series' value in `table`, or NaN. The keys are any of the id columns and static covariates.

    Of several other columns, the values are in the one whose name has a word of `value_names`. With `is_strict`,
    every row needs a value and a series.
    """
    series_keys = build_key_frame(panel)
    key_names = {name: match for name in series_keys.columns if (match := table.find_column(name))}
    if not key_names:
        expected = format_names(series_keys.columns) or "none"
        raise table.make_error(f"no column identifies the series. The id columns and static covariates are {expected}.")
    names = [name for name in table.frame.columns if name not in key_names.values()]
    names = [name for name in names if not name.startswith(UNNAMED_PREFIX)] or names
    candidates = names if len(names) == 1 else [name for name in names if {*value_names} & {*tokenize_name(name)}]
    if len(candidates) != 1:
        raise table.make_error(
            f"expected one column of values besides {format_names(key_names.values())}, got "
            f"{format_names(names) or 'none'}. Name it {value_names[0]!r} or {value_names[1]!r}."
        )
    keys = table.strip_whitespace(list(key_names.values())).select_columns(list(key_names.values()))
    rows, series = match_rows_to_series(series_keys[list(key_names)], keys, len(panel), len(keys))
    column = read_numbers(table, candidates[0]).to_numpy().astype(np.float64)
    # A weight of 60% is 0.6, whereas `read_numbers` only drops the sign.
    column[table.frame[candidates[0]].cast(pl.String).str.contains("%").fill_null(False).to_numpy()] /= 100
    if is_strict:
        for row in np.setdiff1d(np.arange(len(keys)), rows)[:1].tolist():
            raise table.make_error(f"no series has the id {format_names(keys.row(row))}.", keys.columns[0], row)
        for row in np.flatnonzero(np.isnan(column))[:1].tolist():
            raise table.make_error("expected a number, got an empty cell.", candidates[0], row)
    values, result = column[rows], np.full(len(panel), np.nan)
    np.fmax.at(result, series, values)
    for index in np.flatnonzero(values < result[series])[:1]:
        problem = f"series {panel.get_series_name(series[index])!r} has both {values[index]:g} and "
        raise table.make_error(f"{problem}{result[series[index]]:g}. Keep one of them.", candidates[0], rows[index])
    return result
