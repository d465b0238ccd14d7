"""Merge the ids of new series into those of a fit, keeping its order and, where possible, its dtypes."""

import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from skedast.data.frames import FrameSchema, from_pandas_column, to_pandas
from skedast.data.ids import is_representable, normalize_id_text, normalize_ids_for_dtype, parse_ids
from skedast.data.panel import Panel
from skedast.io.table import Table
from skedast.numerics.arrays import IntArray


def merge_ids(panel: Panel, new: pl.DataFrame, targets: tuple[str, ...]) -> tuple[pl.DataFrame, IntArray]:
    """Return all ids in the order of `read`, and the index among them of each id of `panel` and then of `new`."""
    if new.is_empty():
        return panel.ids, np.arange(len(panel))
    ids = pl.DataFrame([_concat_id_columns(*pair) for pair in zip(panel.ids, new, strict=True)])
    keys = [pl.col(name) for name in panel.layout.id]
    if len(targets) > 1:
        keys.insert(0, pl.col(ids.columns[-1]).cast(pl.Enum(targets)))
    order = ids.select(pl.arg_sort_by(keys)).to_series().cast(pl.Int64).to_numpy()
    indices = np.argsort(order)
    if (np.diff(indices[: len(panel)]) < 0).any():  # as when numbers became text; the fitted order must be kept
        return ids, np.arange(len(ids))
    return ids[order], indices


def _concat_id_columns(old: pl.Series, new: pl.Series) -> pl.Series:
    """Concatenate in the dtype of `old` if it can represent `new`, or else in a wider one."""
    if new.dtype == old.dtype:
        return pl.concat([old, new])
    text = normalize_ids_for_dtype(new, old.dtype)
    if isinstance(old.dtype, pl.Enum):
        dtype = pl.Enum(pl.concat([old.dtype.categories, text]).unique(maintain_order=True))
        return pl.concat([old.cast(pl.String), text]).cast(dtype)
    for candidate in (old.dtype, *[pl.Int64()] * old.dtype.is_integer()):
        if is_representable(text, candidate).all():
            return pl.concat([old.cast(candidate), parse_ids(text, candidate)])
    return pl.concat([normalize_id_text(old), text])


def merge_frame_schema(panel: Panel, ids: pl.DataFrame, table: Table, is_frame: bool) -> FrameSchema:
    """Return the schema for results: the library of the latest input frame, with dtypes that can hold all `ids`."""
    schema, types = panel.layout.frame_schema, panel.ids.schema
    if is_frame and table.frame_schema.library != schema.library:
        schema, types = table.frame_schema.select_columns(list(panel.layout.id)), table.frame.schema
    elif len(ids) == len(panel.ids):
        return schema
    return widen_frame_schema(schema, ids, types)


def widen_frame_schema(schema: FrameSchema, ids: pl.DataFrame, types: pl.Schema) -> FrameSchema:
    """Return `schema` with native dtypes that can hold all `ids`. `types` are the Polars dtypes that it describes."""
    dtypes = {name: dtype for name, dtype in schema.dtypes.items() if name not in ids}
    for column in ids:
        if column.name in schema.dtypes and column.dtype == types[column.name]:
            with suppress(ValueError, pl.exceptions.ComputeError):  # such as a new id that is no UUID
                dtype = _widen_native_dtype(schema.dtypes[column.name], column, schema.library)
                FrameSchema(schema.library, {column.name: dtype}).to_native_frame(column.to_frame())
                dtypes[column.name] = dtype
    return replace(schema, dtypes=dtypes)


def _widen_native_dtype(dtype: Any, column: pl.Series, library: str) -> Any:
    if library == "arrow":
        arrow = sys.modules["pyarrow"]
        return arrow.dictionary(arrow.int32(), dtype.value_type) if arrow.types.is_dictionary(dtype) else dtype
    pandas = sys.modules["pandas"]
    if not isinstance(dtype, pandas.CategoricalDtype):
        return dtype
    added = column.filter(
        ~normalize_id_text(column).is_in(normalize_id_text(from_pandas_column(dtype.categories)).implode())
    )
    categories = pandas.Index(to_pandas(added.unique(maintain_order=True), dtype.categories.dtype))
    return pandas.CategoricalDtype(dtype.categories.append(categories).unique(), dtype.ordered)
