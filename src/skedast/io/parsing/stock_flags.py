"""Parse the column that marks stockouts: a flag, or a stock level."""

import numpy as np
import polars as pl

from skedast.data.panel import StockoutSettings
from skedast.errors import format_names
from skedast.io.parsing.covariate_columns import BOOLEAN_LITERALS
from skedast.io.parsing.number_parsing import is_numeric_text, mask_na_strings, read_numbers
from skedast.io.table import Table
from skedast.numerics.arrays import FloatArray

FLAG_LITERALS = BOOLEAN_LITERALS | {"t": 1.0, "f": 0.0, "y": 1.0, "n": 0.0, "1": 1.0, "0": 0.0}
# These mean the same under either option; 1 is a stockout.
STATUS_LITERALS = {"out of stock": 1.0, "sold out": 1.0, "oos": 1.0, "out": 1.0, "in stock": 0.0, "in": 0.0}


def parse_stockout_column(table: Table, settings: StockoutSettings | None) -> Table:
    """Return `table` with the column of `settings`, if it has it, as 1.0 for a stockout and otherwise 0.0 or null."""
    if settings is None or settings.column is None or settings.column not in table.frame:
        return table
    column = table.frame[settings.column]
    if column.dtype in (pl.String, pl.Categorical, pl.Enum) and not is_numeric_text(column.cast(pl.String)):
        return table.with_columns(_parse_text_flags(table, column, settings.marks_availability))
    numbers = read_numbers(table, column.name).fill_nan(None)
    return table.with_columns((numbers <= 0 if settings.marks_availability else numbers > 0).cast(pl.Float64))


def fill_marked_targets(values: FloatArray, target_count: int, settings: StockoutSettings | None) -> None:
    """Set the empty targets of stockout rows to 0 in `values` (column, row), whose last column is the flag.

    Empty rows after the last value would otherwise be dropped, and the forecast would start before them.
    """
    if settings is not None and settings.column is not None:
        targets = values[:target_count]
        targets[np.isnan(targets) & (values[-1] > 0)] = 0


def _parse_text_flags(table: Table, column: pl.Series, marks_availability: bool) -> pl.Series:
    literals = {text: 1 - flag if marks_availability else flag for text, flag in FLAG_LITERALS.items()}
    literals |= STATUS_LITERALS | ({} if marks_availability else {"x": 1.0})
    text = mask_na_strings(column.cast(pl.String).str.strip_chars().replace("", None))
    words = text.str.to_lowercase().str.replace_all("[_-]", " ")
    flags = words.replace_strict(literals, default=None, return_dtype=pl.Float64)
    for row in (flags.is_null() & text.is_not_null()).arg_true().head(1):
        problem = (
            f"{column[row]!r} is not a stock flag. Use numbers, or one of {format_names(literals, len(literals))}."
        )
        raise table.make_error(problem, column.name, row)
    return flags
