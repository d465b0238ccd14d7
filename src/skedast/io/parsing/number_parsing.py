"""Parse numbers from text, with locale-specific marks, units and missing-value markers."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from skedast.errors import format_count
from skedast.io.parsing.id_inference import is_id_name
from skedast.io.table import Table

NA_STRINGS = [
    *("", "na", "n/a", "n.a.", "nan", "null", "none", "<na>", "\\n", "?", ":", ".", "..", "...", "-", "--"),
    *("\N{HORIZONTAL ELLIPSIS}", "\N{EN DASH}", "\N{EM DASH}", "nd", "n/e", "[x]"),
    *(": c", ": u", ": z"),
    *("#n/a", "#nv", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
    *("#spill!", "#calc!", "#field!", "#blocked!", "#connect!", "#busy!", "#unknown!", "#getting_data"),
    *("#external!", "#python!", "#timeout!", "#error!"),
]
SAMPLE_SIZE = 200
LESS_THAN_ONE_TEXT = "<1"  # a small percentage in dashboard exports
UNIT_SYMBOL_PATTERN = r"(?:[A-Z]{0,2}\p{Sc}|%|EUR|USD|GBP|CHF|JPY|CAD|AUD|SEK|NOK|DKK|PLN|INR|BRL|kr\.?|zł)"
# A statistics office's flags: break, definition, estimated, provisional, revised, unreliable.
STATUS_FLAG_PATTERN = r"\s\(?(?:[bepru]|[bde][depru]{1,2})\)?"
FLAGGED_NUMBER_PATTERN = rf"(\d)(?:\s?\*+|{STATUS_FLAG_PATTERN})$"
# Digits with separators, signs or a short unit: intended as a number, even if it cannot be parsed.
NUMBER_LIKE_PATTERN = (
    rf"^(?:[^\w\[{{#]{{0,3}}|\W?{UNIT_SYMBOL_PATTERN}\W{{0,2}})\d(?:[\d\s.'\u2019]|,\d)*(?:[eE][-+]?\d+)?"
    rf"\s?(?:[^\w]{{0,2}}|{UNIT_SYMBOL_PATTERN}\)?|{STATUS_FLAG_PATTERN})$"
)
# Magnitude suffixes. After a space, K could be kelvin; m could be meters or minutes.
SUFFIX_EXPONENTS = {"[Kk]": 3, "M": 6, "B|bn": 9, "T": 12}
ABBREVIATED_NUMBER_PATTERN = rf"^[-+(]?{UNIT_SYMBOL_PATTERN}?\d[\d.,]*(?:{'|'.join(SUFFIX_EXPONENTS)})\)?$"
MAX_TENOR_COUNT = 12  # up to this many values such as 1M, 3M and 6M are labels
SPACED_THOUSANDS_PATTERN = r"^[-+]?\d{1,3}(?:[\s'\u2019]\d{3})+(?:[.,]\d+)?$"
NUMERIC_CODE_PATTERN = r"^(?:0\d+|\+\d+|\d{19,})$"  # would not round-trip through Int64
# The pattern of a number for each decimal mark. The Indian system groups digits by two above the thousands.
DECIMAL_MARK_PATTERNS = {
    ".": r"^[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}|\d*)(?:\.\d*)?(?:[eE][-+]?\d+)?$",
    ",": r"^[-+]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d*)(?:,\d+)?(?:[eE][-+]?\d+)?$",
}
POINT_THOUSANDS_PATTERN = r"^-?(?:[1-9]\d{0,2}\.\d{3}|\d{1,3})$"
INTEGER_LIST_PATTERN = r"^[1-9]\d?(?:,[1-9]\d?)?$"  # "1,2" may be a list of tags
DASH_PATTERN = rf"^\s*{UNIT_SYMBOL_PATTERN}?\s*(?:--?|[\u2013\u2014])\s*{UNIT_SYMBOL_PATTERN}?\s*$"
MAX_INSPECTED_COLUMNS = 30


def mask_na_strings(text: pl.Series) -> pl.Series:
    text = text.str.strip_chars()
    return text.set(text.str.to_lowercase().is_in(NA_STRINGS).fill_null(False), None)


def is_numeric_text(text: pl.Series) -> bool:
    """Return whether at least half of `text` is numbers, so that the other values are errors rather than labels."""
    if is_mostly_float(sample := sample_column(text)):
        return True
    sample = mask_na_strings(sample).drop_nulls()
    abbreviated = sample.filter(sample.str.contains(ABBREVIATED_NUMBER_PATTERN))
    are_amounts = abbreviated.n_unique() > MAX_TENOR_COUNT or bool(abbreviated.str.contains(r"[.,]").any())
    return 2 * (int(match_number_like(sample).sum()) + len(abbreviated) * are_amounts) >= len(sample)


def is_mostly_float(sample: pl.Series) -> bool:
    """Return whether most of `sample` casts to float. This is the fast path for wide files."""
    return 2 * sample.cast(pl.Float64, strict=False).null_count() < len(sample)


def has_digits(sample: pl.Series) -> bool:
    return re.search(r"\d", "".join(sample.to_list())) is not None


def match_number_like(text: pl.Series) -> pl.Series:
    return text.cast(pl.Float64, strict=False).is_not_null() | text.str.contains(NUMBER_LIKE_PATTERN)


def sample_column(column: pl.Series) -> pl.Series:
    present = column.drop_nulls() if column.has_nulls() else column
    return (
        present if len(present) < SAMPLE_SIZE else present[np.arange(0, len(present), len(present) // SAMPLE_SIZE + 1)]
    )


def try_parse_integers(text: pl.Series) -> pl.Series | None:
    """Return `text` as integers, or None unless the conversion round-trips."""
    if sample_column(text).cast(pl.Int64, strict=False).has_nulls():
        return None
    numbers = text.cast(pl.Int64, strict=False)
    return (
        numbers
        if numbers.null_count() == text.null_count() and not text.str.contains(NUMERIC_CODE_PATTERN).any()
        else None
    )


def read_numbers(table: Table, name: str) -> pl.Series:
    """Return column `name` as floats, with null or NaN for missing values."""
    column = table.frame[name]
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        return column.cast(pl.Float64)
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        raise table.make_error(f"its type is {column.dtype}, not numeric. Choose another column.", name)
    text = column.cast(pl.String)
    numbers = text.cast(pl.Float64, strict=False)
    cell_values = _get_numeric_cells(table, text)
    if numbers.null_count() > text.null_count():
        text = mask_na_strings(text)
        numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count():
        _reject_mixed_units(table, text)
        text = _normalize_number_text(text)
        numbers = text.cast(pl.Float64, strict=False)
    if cell_values is not None:
        text = text.set(cell_values.is_not_null(), None)
    is_plain = (numbers.is_not_null() | text.is_null()).all() and table.decimal != ","
    if is_plain and (table.decimal or not _has_ambiguous_point(table, text)):
        return numbers
    numbers = _parse_localized(table, text)
    return numbers if cell_values is None else numbers.fill_null(cell_values)


def _get_numeric_cells(table: Table, text: pl.Series) -> pl.Series | None:
    """Return the values of a sheet's numeric cells that have decimals, which no decimal mark applies to."""
    if table.text_numbers is None:
        return None
    is_numeric = text.str.contains(".", literal=True) & ~text.str.strip_chars().is_in(table.text_numbers.implode())
    return text.set(~is_numeric.fill_null(False), None).cast(pl.Float64, strict=False)


def _parse_localized(table: Table, text: pl.Series) -> pl.Series:
    """Parse numbers that have a decimal comma or thousands separators."""
    name, column = text.name, table.frame[text.name]
    marks = [table.decimal] if table.decimal else list(DECIMAL_MARK_PATTERNS)
    invalid_rows = {
        mark: (~text.str.contains(DECIMAL_MARK_PATTERNS[mark]) | ~text.str.contains(r"\d")).arg_true() for mark in marks
    }
    valid_marks = [mark for mark in marks if not len(invalid_rows[mark])]
    if not valid_marks:
        row = min(invalid_rows.values(), key=len)[0]
        qualifier = " like the others" * any(
            re.match(pattern, text[row]) is not None for pattern in DECIMAL_MARK_PATTERNS.values()
        )
        qualifier = f" with the decimal mark {table.decimal!r}" if qualifier and table.decimal else qualifier
        has_unit = not qualifier and re.fullmatch(r"[-+]?[\d.,]+\s?[^\W\d]{1,7}", text[row])
        remedy = "Write it without its unit." if has_unit else "Correct it, or leave the cell empty."
        raise table.make_error(f"{column[row]!r} is not a number{qualifier}. {remedy}", name, row)
    if (mark := valid_marks[0] if len(valid_marks) == 1 else infer_decimal_mark(table)) is None:
        row = text.str.contains(r"[.,]").arg_true()[0]
        problem = 'could be read with a decimal mark or a thousands mark. Give `decimal="point"` or `decimal="comma"`.'
        raise table.make_error(f"{column[row]!r} {problem}", name, row)
    thousands = "," if mark == "." else "."
    return text.str.replace_all(thousands, "", literal=True).str.replace(",", ".", literal=True).cast(pl.Float64)


def replace_dashes(table: Table, replacement: str | None) -> Table:
    """Return `table` with `replacement` for each cell of a numeric column that is only a dash."""
    columns = []
    for text in (column for column in table.frame if column.dtype == pl.String):
        is_dash = text.str.contains(DASH_PATTERN).fill_null(False)
        if is_dash.any() and is_numeric_text(text.filter(~is_dash)) and not is_id_name(text.name):
            columns.append(text.set(is_dash, replacement))
    return table.with_columns(*columns)


def describe_number_conversions(columns: Iterable[pl.Series]) -> list[str]:
    """Return notes on the values in `columns` that are written as "<1", as a dash, or with a suffix such as K."""
    less_than_one_count, suffix_count, dash_count, example = 0, 0, 0, None
    for text in (column for column in columns if column.dtype == pl.String):
        if len(text := text.filter(text.cast(pl.Float64, strict=False).is_null())):
            abbreviated = text.filter(text.str.contains(ABBREVIATED_NUMBER_PATTERN))
            less_than_one_count, suffix_count = (
                less_than_one_count + int((text == LESS_THAN_ONE_TEXT).sum()),
                suffix_count + len(abbreviated),
            )
            dash_count += int(text.str.contains(DASH_PATTERN).sum())
            example = example or abbreviated.first()
    notes = [f"Took {format_count(less_than_one_count, 'value')} written {LESS_THAN_ONE_TEXT} as 0.5."] * bool(
        less_than_one_count
    )
    notes += [
        f'Took {format_count(dash_count, "value")} written as a dash as missing. If a dash means 0, give `dash="zero"`.'
    ] * bool(dash_count)
    return notes + [
        f"Took K, M, B and T as thousands, millions, billions and trillions in {format_count(suffix_count, 'value')}, "
        f"such as {example!r}."
    ] * bool(suffix_count)


def _normalize_number_text(text: pl.Series) -> pl.Series:
    """Remove currency and percent signs, status flags and spaces from `text`, and move any minus to the front."""
    text = text.replace(LESS_THAN_ONE_TEXT, "5e-1").str.replace(FLAGGED_NUMBER_PATTERN, "$1")
    text = text.str.replace(r"[\u2212\u2013]", "-")
    text = text.str.replace(rf"^([-+(]?)\s*{UNIT_SYMBOL_PATTERN}\s*", "$1").str.replace(
        rf"\s*{UNIT_SYMBOL_PATTERN}(\)?)$", "$1"
    )
    text = mask_na_strings(text).str.replace(r"^\((\d.*)\)$|^(\d.*)-$", "-$1$2")
    if text.str.contains(ABBREVIATED_NUMBER_PATTERN).any():
        for letters, power in SUFFIX_EXPONENTS.items():
            text = text.str.replace(rf"(\d)(?:{letters})$", f"${{1}}e{power}")
    return text.zip_with(~text.str.contains(SPACED_THOUSANDS_PATTERN), text.str.replace_all(r"[\s'\u2019]", ""))


def _reject_mixed_units(table: Table, text: pl.Series) -> None:
    units = text.str.extract(f"({UNIT_SYMBOL_PATTERN})")
    if len(distinct := units.drop_nulls().unique(maintain_order=True)) > 1:
        problem = f"some values are in {distinct[0]}, and this one in {distinct[1]}. Convert them to one unit."
        raise table.make_error(problem, text.name, units.index_of(distinct[1]))
    if distinct.to_list() == ["%"]:  # a spreadsheet saves its unformatted cells as fractions
        magnitudes = text.str.strip_suffix("%").cast(pl.Float64, strict=False).abs()
        is_plain = (units.is_null() & (magnitudes > 0)).fill_null(False)
        plain, percentages = (np.nan_to_num(magnitudes.filter(mask).to_numpy()) for mask in (is_plain, units == "%"))
        if len(plain) > 1 and plain.max() <= 1 and np.median(percentages) > 20 * np.median(plain):
            problem = "some values are in %, and this one looks like a fraction. Convert them to one unit."
            raise table.make_error(problem, text.name, is_plain.arg_true()[0])


def infer_decimal_mark(table: Table) -> str | None:
    """Return the decimal mark that the columns and footer cells of `table` imply, or None unless they agree."""
    marks = {
        mark
        for mark, text in _find_decimal_marks(table)
        if not (table.separator == "," and text.str.contains(INTEGER_LIST_PATTERN).all())
    }
    return marks.pop() if len(marks) == 1 else None


def _find_decimal_marks(table: Table) -> Iterator[tuple[str, pl.Series]]:
    """Yield the mark and a sample of each column or footer cell that is valid with only one decimal mark."""
    samples = [sample_column(column) for column in table.frame if column.dtype == pl.String][:MAX_INSPECTED_COLUMNS]
    for text in [*samples, *(pl.Series([cell]) for cell in table.footer[:MAX_INSPECTED_COLUMNS])]:
        if (cell_values := _get_numeric_cells(table, text)) is not None:
            text = text.filter(cell_values.is_null())
        normalized = _normalize_number_text(text.str.strip_chars())
        marks = [mark for mark, pattern in DECIMAL_MARK_PATTERNS.items() if normalized.str.contains(pattern).all()]
        if len(marks) == 1 and not is_id_name(text.name):
            yield marks[0], text


def _has_decimal_comma_column(table: Table) -> bool:
    """Return whether a column has a decimal comma in half of its cells or more, and none has a decimal point."""
    evidence = list(_find_decimal_marks(table)) if table.has_comma_numbers else []
    return all(mark == "," for mark, _ in evidence) and any(
        2 * text.str.contains(",").sum() >= len(text) for _, text in evidence
    )


def describe_thousands_points(table: Table, names: Iterable[str]) -> list[str]:
    """Return a note if other columns cause a value such as 1.107 in the columns `names` to be parsed as 1107."""
    if table.decimal or pl.String not in table.frame.dtypes or not table.has_comma_numbers:
        return []
    for text in (table.frame[name] for name in names):
        if text.dtype == pl.String and _has_ambiguous_point(table, text) and infer_decimal_mark(table) == ",":
            if (cell_values := _get_numeric_cells(table, text)) is not None:
                text = text.filter(cell_values.is_null())
            if example := text.filter(text.str.contains(".", literal=True)).first():
                return [
                    f"Took the point in {example!r} as a thousands separator, since the table has decimal commas. "
                    'If it is a decimal mark, give `decimal="point"`.'
                ]
    return []


def _has_ambiguous_point(table: Table, text: pl.Series) -> bool:
    """Return whether the points in `text` may be thousands separators, as in 987, 1.204, 1.350."""
    if (
        not all(re.match(POINT_THOUSANDS_PATTERN, cell) for cell in text.head(SAMPLE_SIZE).to_list() if cell)
        or not text.str.contains(POINT_THOUSANDS_PATTERN).all()
    ):
        return False
    has_point = text.str.contains(".", literal=True)
    if not has_point.any():
        return False
    # Locales with a decimal comma use semicolons as separators.
    if table.separator == ";" or _has_decimal_comma_column(table):
        return True
    # A program that writes 987 for 987.000 would also write 1.35 for 1.350.
    return bool(not has_point.all() and (has_point.sum() > 5 or text.str.contains(r"\.\d\d0$").any()))
