"""Escape CSV text that a spreadsheet would evaluate as a formula, and restore it when reading."""

import polars as pl

ESCAPE_PREFIX = "'"
# Text that already looks escaped is escaped again, so that restoring is exact.
FORMULA_PATTERN = r"^'*(?:\s*[-+=@\uff0d\uff0b\uff1d\uff20]|[\t\r\n])"
# The options that `diagnose` recommends, which scripts pass on to other commands.
REMEDY_COLUMN, REMEDY_PATTERN = "remedy", r"^--(?:transform|variance) [a-z]+$"
SIGNED_NUMBER_PATTERN = r"^[-+](?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?$"


def escape_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` with ESCAPE_PREFIX before each column name and text cell that could be a formula."""
    names = _escape_text(pl.Series(frame.columns, dtype=pl.String))
    columns = (
        _escape_text(column.cast(pl.String)) if column.dtype in (pl.String, pl.Categorical, pl.Enum) else column
        for column in frame
    )
    return pl.DataFrame([column.alias(name) for column, name in zip(columns, names, strict=True)])


def unescape_formulas(cells: pl.DataFrame) -> pl.DataFrame:
    """Invert `escape_formulas` on the text cells of a file."""
    return pl.DataFrame([_unescape_text(column) if column.dtype == pl.String else column for column in cells])


def _escape_text(text: pl.Series) -> pl.Series:
    if not text.str.contains(FORMULA_PATTERN).any():
        return text
    is_safe = ~_needs_escape(text)
    if text.name == REMEDY_COLUMN:
        is_safe |= text.str.contains(REMEDY_PATTERN)
    return text.zip_with(is_safe, ESCAPE_PREFIX + text)


def _unescape_text(text: pl.Series) -> pl.Series:
    if not text.str.starts_with(ESCAPE_PREFIX).any():
        return text
    unescaped = text.str.strip_prefix(ESCAPE_PREFIX)
    return unescaped.zip_with(_needs_escape(unescaped), text)


def _needs_escape(text: pl.Series) -> pl.Series:
    return (text.str.contains(FORMULA_PATTERN) & ~text.str.contains(SIGNED_NUMBER_PATTERN)).fill_null(False)
