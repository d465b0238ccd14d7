"""Infer the type of a covariate column, and encode its values as floats."""

from typing import Any

import numpy as np
import polars as pl

from skedast.data.covariates import MAX_CATEGORIES, Covariate
from skedast.errors import format_names
from skedast.io.parsing.number_parsing import is_numeric_text, mask_na_strings, read_numbers
from skedast.io.partition_consensus import reduce_across_partitions
from skedast.io.table import Table
from skedast.numerics.arrays import FloatArray

BOOLEAN_LITERALS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


def encode_covariate(table: Table, covariate: Covariate) -> FloatArray:
    """Return the column of `table` that holds `covariate`, encoded as floats."""
    if covariate.events:  # events are not table columns
        return np.full(len(table.frame), np.nan)
    name = table.resolve_column(covariate.name)
    column = table.frame[name]
    if covariate.kind == "numeric" and column.dtype in (pl.Float64, pl.Int64):
        return replace_inf_with_nan(column)
    if covariate.kind == "numeric" or (covariate.kind == "boolean" and _is_numeric_column(table, column)):
        return replace_inf_with_nan(read_numbers(table, name))
    text = column.cast(pl.String)
    codes = dict(zip(covariate.categories, map(float, range(len(covariate.categories))), strict=True))
    if covariate.kind == "boolean":
        text, codes = text.str.to_lowercase(), BOOLEAN_LITERALS
    values = text.replace_strict(codes, default=None, return_dtype=pl.Float64)
    if values.null_count() > text.null_count():
        # NA and the like are missing values, unless the history has them as categories.
        for row in (values.is_null() & mask_na_strings(text).is_not_null()).arg_true().head(1):
            problem = f"{column[row]!r} never occurs in the history. Use one of {format_names(codes)}."
            raise table.make_error(problem, name, row)
    return values.to_numpy()


def infer_covariate(table: Table, name: str, is_known: bool, max_categories: int = MAX_CATEGORIES) -> Covariate:
    column = table.frame[name]
    if column.dtype == pl.Boolean:
        return Covariate(name, is_known, "boolean")
    if _is_numeric_column(table, column):
        return Covariate(name, is_known, "numeric")
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        raise table.make_error(f"a covariate must be numeric, boolean or categorical, got {column.dtype}.", name)
    categories = pl.Series(name, collect_unique_values(column.cast(pl.String)), pl.String)
    if categories.str.to_lowercase().is_in(list(BOOLEAN_LITERALS)).all():
        return Covariate(name, is_known, "boolean")
    if len(categories) > max_categories:
        problem = f"it has {len(categories):,} categories; the limit is {max_categories:,}. Group them."
        raise table.make_error(problem, name)
    return Covariate(name, is_known, "categorical", tuple(categories))


def collect_unique_values(column: pl.Series) -> tuple[Any, ...]:
    """Return the sorted distinct values of `column` across all partitions."""
    return reduce_across_partitions(
        f"distinct values of {column.name}", lambda: column.drop_nulls().unique(), pl.concat, _sort_unique
    )


def _sort_unique(values: pl.Series) -> tuple[Any, ...]:
    return tuple(values.unique().sort())


def _is_numeric_column(table: Table, column: pl.Series) -> bool:
    is_text_of_numbers = table.is_text and is_numeric_text(column)
    return is_text_of_numbers or column.dtype.is_numeric() or column.dtype == pl.Null


def replace_inf_with_nan(numbers: pl.Series) -> FloatArray:
    values = numbers.to_numpy().astype(np.float64)
    values[np.isinf(values)] = np.nan
    return values
