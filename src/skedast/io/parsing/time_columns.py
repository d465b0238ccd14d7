"""Parse a column as times, from text or from numbers such as 20190131."""

import re
from datetime import date
from typing import NamedTuple

import numpy as np
import polars as pl

from skedast.data.grids import DAY, SECOND, YEAR
from skedast.io.parsing.column_keywords import TIME_PART_BY_KEYWORD, is_date_name, parse_time_part, tokenize_name
from skedast.io.parsing.fiscal_years import parse_fiscal_years
from skedast.io.parsing.number_parsing import has_digits, is_mostly_float, sample_column
from skedast.io.parsing.time_parsing import (
    FORMAT_HINT,
    TimeHints,
    TimeParseError,
    match_date_like,
    parse_date_candidates,
    parse_times,
)
from skedast.io.table import SAMPLE_ROW_COUNT, Table, factorize_strings
from skedast.numerics.arrays import FloatArray

COMPACT_DATE_PATTERN = r"^(?:1[89]|2[01])\d{2}(?:(?:0[1-9]|1[0-2])(?:[0-3]\d)?|[1-5]\d)$"
YEAR_PATTERN = r"((?:1[6-9]|2[01])\d\d)"
COMPACT_HOUR_PATTERN = rf"^{YEAR_PATTERN}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([01]\d|2[0-4])"
# (time part required in the column name, pattern for all values, unambiguous replacement)
NUMBERED_PERIOD_REWRITES = (
    ("quarter", r"^((?:19|20)\d\d)[-/._ ]?0?([1-4])$", "${1}-Q${2}"),
    ("week", r"^((?:19|20)\d\d)(?:[-/._ ](\d\d?)|(\d\d))$", "${1}-W${2}${3}"),
    (None, rf"^{YEAR_PATTERN}\.(0[1-9]|1[0-2])$", "${1}-M${2}"),
    (None, rf"^(0?[1-9]|1[0-2])\.{YEAR_PATTERN}$", "${2}-M${1}"),
    (None, rf"{COMPACT_HOUR_PATTERN}$", "${1}-${2}-${3} ${4}:00"),
    (None, rf"{COMPACT_HOUR_PATTERN}([0-5]\d)$", "${1}-${2}-${3} ${4}:${5}"),
    (None, rf"{COMPACT_HOUR_PATTERN}([0-5]\d)([0-5]\d)$", "${1}-${2}-${3} ${4}:${5}:${6}"),
)
FLAGGED_YEAR_PATTERN = r"^(\d{4}) ?(?:\*+|\(?[prPR]\)?)$"  # provisional or revised
MIN_ENCODED_DATE = 10_000  # smaller integers are steps or years
INTEGER_TIME_FORMAT = "number"


class EpochEncoding(NamedTuple):
    """A numeric encoding of times, and the range of values in which it is inferred."""

    description: str
    unit: float  # in microseconds
    origin: int
    minimum: float
    maximum: float


EPOCH_ENCODINGS = {
    "excel": EpochEncoding("spreadsheet days", DAY, -25_569 * DAY, MIN_ENCODED_DATE, 73_050),
    "%s": EpochEncoding("seconds since 1970", SECOND, 0, 3e8, 4e9),
    "ms": EpochEncoding("milliseconds since 1970", 1000, 0, 3e11, 4e12),
    "us": EpochEncoding("microseconds since 1970", 1, 0, 3e14, 4e15),
    "ns": EpochEncoding("nanoseconds since 1970", 0.001, 0, 3e17, 4e18),
}


def is_time_column(column: pl.Series) -> bool:
    """Return whether `column` has a date type, or is mostly text that parses as dates. Plain digits do not count."""
    if column.dtype in (pl.Date, pl.Datetime):
        return True
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return False
    sample = sample_column(column).cast(pl.String)
    if is_mostly_float(sample) or not has_digits(sample):
        return False
    if 2 * int(match_date_like(sample).sum()) <= len(sample):
        return False
    return any(2 * dates.null_count() < len(sample) for dates in parse_date_candidates(sample))


def is_compact_date_column(column: pl.Series) -> bool:
    """Return whether `column` has integers such as 20190131 or 201901."""
    if len(column) and column[0] is not None and len(str(column[0])) < len("201901"):
        return False
    return bool(sample_column(column).cast(pl.String).str.contains(COMPACT_DATE_PATTERN).all())


def read_times(table: Table, name: str, hints: TimeHints) -> pl.Series:
    """Return column `name` as dates, datetimes or integers. Raise if a time is missing or invalid."""
    column = table.frame[name]
    column = column.fill_nan(None) if column.dtype.is_float() else column
    if column.has_nulls():
        problem = "the time is empty. Fill it in, or remove the row if it is a total or a note."
        raise table.make_error(problem, name, column.is_null().arg_true()[0])
    if column.dtype in (pl.Date, pl.Datetime):
        return column
    if hints.format == INTEGER_TIME_FORMAT:
        return _parse_integer_times(table, column)
    hints = hints.with_week_numbering(name)
    column = _pad_months(_restore_october(column, hints), hints)
    if hints.format is None and (years := parse_fiscal_years(column)) is not None:
        return years
    if hints.format is None and (periods := _normalize_numbered_periods(column)) is not None:
        return _parse_text_times(table, column, hints, periods)
    if (encoding := hints.format or infer_epoch_format(column)) in EPOCH_ENCODINGS:
        return _decode_epoch_times(table, column, EPOCH_ENCODINGS[encoding])
    if column.dtype.is_numeric() or (hints.format is None and not is_time_column(column)):
        column = _parse_integer_times(table, column)
        if hints.format is None and not is_compact_date_column(column):
            _reject_encoded_dates(table, column)
            return column
    return _parse_text_times(table, column, hints, column.cast(pl.String))


def _restore_october(column: pl.Series, hints: TimeHints) -> pl.Series:
    """Return year.month numbers as text with two-digit months: a number stores 1880.10 as 1880.1."""
    pattern = rf"^{YEAR_PATTERN}\.(?:0[1-9]|1[12]?)$"
    if hints.format not in (None, "%Y.%m") or not re.match(pattern, str(column[0])):
        return column
    text = column.cast(pl.String)
    if text.str.ends_with(".1").all():  # could also be January, or a first quarter
        october = date(int(text[0][:4]), 10, 1)
        if (
            hints.expected_dates is None
            or october not in hints.expected_dates
            or parse_time_part(column.name) == "quarter"
        ):
            return column
    return text.str.pad_end(7, "0") if text.str.contains(pattern).all() else column


def _pad_months(column: pl.Series, hints: TimeHints) -> pl.Series:
    """Return year.month text with two-digit months, if 2020.10 or the history shows that 2020.2 is February."""
    pattern = rf"^{YEAR_PATTERN}\.(?:[1-9]|1[0-2])$"
    if column.dtype != pl.String or hints.format is not None or not re.match(pattern, column[0]):
        return column
    has_history = hints.expected_dates is not None and parse_time_part(column.name) != "quarter"
    is_monthly = column.str.contains(r"\.(?:10|[2-9])$" if has_history else r"\.10$").any()
    return column.str.replace(r"\.(\d)$", ".0$1") if is_monthly and column.str.contains(pattern).all() else column


def is_compact_time_column(column: pl.Series) -> bool:
    """Return whether `column` has integers such as 2024013123, with optional minutes and seconds."""
    return bool(sample_column(column).cast(pl.String).str.contains(rf"{COMPACT_HOUR_PATTERN}(?:[0-5]\d){{0,2}}$").all())


def _normalize_numbered_periods(column: pl.Series) -> pl.Series | None:
    """Rewrite 2021-3 as the quarter or week that the column name implies, and 03.2021 or 2021030123 as times."""
    if not (column.dtype.is_integer() or column.dtype == pl.String):
        return None
    name_parts = {TIME_PART_BY_KEYWORD.get(word) for word in tokenize_name(column.name)}
    for part, pattern, replacement in NUMBERED_PERIOD_REWRITES:
        if (part is None or part in name_parts) and re.match(pattern, str(column[0])):
            text = column.cast(pl.String)
            # Quarters dated by a month, such as 2021-01 and 2021-04, have no number 2.
            if text.str.contains(pattern).all() and (part != "quarter" or text.str.ends_with("2").any()):
                return text.str.replace(pattern, replacement)
    return None


def _parse_text_times(table: Table, column: pl.Series, hints: TimeHints, text: pl.Series) -> pl.Series:
    name = column.name
    distinct, codes, indices = factorize_strings(text)
    try:
        times = parse_times(distinct.str.strip_chars(), hints)
    except TimeParseError as error:
        row = (text == distinct[error.index]).arg_true()[0]
        raise table.make_error(f"{str(column[row])!r} {error}", name, row) from None
    return times.gather(indices).gather(codes).alias(name)


def infer_epoch_format(column: pl.Series) -> str | None:
    """Return the key of EPOCH_ENCODINGS that the magnitude and the name or spacing of `column` imply, or None."""
    if not (column.dtype.is_numeric() or column.dtype == pl.String):
        return None
    first = column.head(1).cast(pl.Float64, strict=False).item()
    matches = [
        name for name, encoding in EPOCH_ENCODINGS.items() if encoding.minimum <= (first or 0) <= encoding.maximum
    ]
    if not matches:
        return None
    encoding = EPOCH_ENCODINGS[matches[0]]
    numbers = np.unique(column.head(SAMPLE_ROW_COUNT).cast(pl.Float64, strict=False).drop_nulls().to_numpy())
    steps = np.diff(numbers) * encoding.unit
    if not encoding.minimum <= numbers[0] <= numbers[-1] <= encoding.maximum or _find_first_carry(numbers) is not None:
        return None
    is_monthly = len(steps) > 5 and 28 * DAY <= steps.min() < steps.max() == 31 * DAY
    is_named = is_date_name(column.name) or parse_time_part(column.name) in ("day", "week", "month")
    if column.name.lower() in ("ds", "ts", "time"):  # these names are also common for step indices
        is_named = encoding.unit < DAY and bool((steps > encoding.unit).all())
    return matches[0] if (is_named or is_monthly) and not is_compact_time_column(column) else None


def _decode_epoch_times(table: Table, column: pl.Series, encoding: EpochEncoding) -> pl.Series:
    numbers = (column if column.dtype.is_numeric() else column.cast(pl.String)).cast(pl.Float64, strict=False)
    if (is_invalid := ~(numbers.abs() * encoding.unit < 7000 * YEAR).fill_null(False)).any():
        row = is_invalid.arg_true()[0]
        raise table.make_error(
            f"{column[row]!r} is not a count of {encoding.description}. {FORMAT_HINT}", column.name, row
        )
    if encoding.unit == DAY and table.uses_1904_epoch:
        numbers += 1_462  # days from 1899-12-30 to 1904-01-01
    resolution = (
        SECOND if encoding.unit == DAY else 1000 if encoding.unit > 1 else 1
    )  # a fraction of a day is saved with few digits
    ticks = (numbers * (encoding.unit / resolution)).round().cast(pl.Int64) * resolution + encoding.origin
    times = ticks.cast(pl.Datetime("us"))
    return times.cast(pl.Date) if encoding.unit == DAY and (ticks % DAY == 0).all() else times


def _parse_integer_times(table: Table, column: pl.Series) -> pl.Series:
    if column.dtype in (pl.Int32, pl.Int64):
        return column
    if not column.dtype.is_numeric() and column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        raise table.make_error(f"its type is {column.dtype}, not date or integer. Choose another `time`.", column.name)
    unflagged = column if column.dtype.is_numeric() else column.cast(pl.String).str.replace(FLAGGED_YEAR_PATTERN, "$1")
    numbers = unflagged.cast(pl.Float64, strict=False)
    is_invalid = ((numbers % 1 != 0) | (numbers.abs() > 2**53)).fill_null(True)
    if is_invalid.any():
        row = is_invalid.arg_true()[0]
        raise table.make_error(f"{column[row]!r} is not a date or an integer. {FORMAT_HINT}", column.name, row)
    return numbers.cast(pl.Int64)


def _reject_encoded_dates(table: Table, numbers: pl.Series) -> None:
    """Raise if `numbers` jump at each digit carry, as 240131, 240201 do, since they are then encoded dates."""
    if (numbers < MIN_ENCODED_DATE).any():
        return
    distinct = numbers.unique().sort().to_numpy()
    if (index := _find_first_carry(distinct)) is not None:
        raise table.make_error(
            f"{distinct[index + 1]} follows {distinct[index]}, so these look like dates written as "
            'numbers. Give their format, such as `time_format="%y%m%d"`, or write them as 2024-01-31.',
            numbers.name,
            numbers.index_of(int(distinct[index + 1])),
        )


def _find_first_carry(distinct: FloatArray) -> int | None:
    steps = np.diff(distinct)
    for base in (10, 100):
        is_carry = np.diff(distinct // base) > 0
        if 0 < is_carry.sum() <= len(steps) / 3 and steps[is_carry].min() > 3 * steps[~is_carry].max():
            return int(np.argmax(is_carry))
    return None
