"""Parse fiscal years such as FY2021, FY21 and 2021/22. Their start month is unknown, so they become integers."""

import re

import polars as pl

from skedast.io.parsing.number_parsing import sample_column

FISCAL_YEAR_PATTERN = r"(?i)^\s*(FY)?[ ']?((?:1[89]|2[01])?\d\d)(?:\s?[-/\u2013]\s?((?:1[89]|2[01])?\d\d))?\s*$"
MIN_TWO_DIGIT_YEAR = 1950
CALENDAR_YEAR_NOTE = "Dated fiscal periods as if the year began in January"


def parse_fiscal_years(column: pl.Series) -> pl.Series | None:
    """Return the start year of each value, or None unless all values of `column` are fiscal years."""
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum) or not column.count():
        return None
    first = re.match(FISCAL_YEAR_PATTERN, column.drop_nulls()[0])
    if not first or not (first[1] or first[3]) or _extract_start_years(sample_column(column)) is None:
        return None
    return _extract_start_years(column)


def _extract_start_years(column: pl.Series) -> pl.Series | None:
    prefix, first, second = column.cast(pl.String).str.extract_groups(FISCAL_YEAR_PATTERN).struct.unnest()
    years, end_years = first.cast(pl.Int64), second.cast(pl.Int64) % 100
    is_span = (years + 1) % 100 == end_years
    is_fiscal = is_span.fill_null(prefix.is_not_null()) | column.is_null()
    # With no other year, 2011-12 is a month, and 11/12 a day.
    is_ambiguous = prefix.is_null().all() and years.n_unique() == 1 and (end_years <= 12).all()
    if is_ambiguous or not is_fiscal.all():
        return None
    four_digit_years = MIN_TWO_DIGIT_YEAR + (years - MIN_TWO_DIGIT_YEAR) % 100
    return years.zip_with(years >= 100, four_digit_years).alias(column.name)


def describe_fiscal_years(original: pl.Series, times: pl.Series) -> list[str]:
    if original.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return []
    if times.dtype.is_integer():
        note = f"Took {original.name!r} as fiscal years, so {original[0]!r} is the time {times[0]}."
        return [note] * (parse_fiscal_years(original) is not None)
    note = f"{CALENDAR_YEAR_NOTE}, so {original[0]!r} is {times[0]}."
    return [note] * ("FY" in original[0].upper())
