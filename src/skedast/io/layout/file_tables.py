"""Find the table in a text file or a workbook."""

import re
from contextlib import suppress
from dataclasses import replace

import polars as pl

from skedast.errors import InputError, format_names
from skedast.io.files.delimited import DelimitedFile
from skedast.io.files.workbooks import Workbook
from skedast.io.layout.summary_rows import reject_stacked_tables
from skedast.io.layout.table_detection import WHITESPACE_SAMPLE_ROWS, classify_cells, extract_table
from skedast.io.layout.wide_to_long import find_period_columns
from skedast.io.parsing.column_keywords import is_time_name
from skedast.io.parsing.id_inference import is_id_name
from skedast.io.parsing.number_parsing import SPACED_THOUSANDS_PATTERN
from skedast.io.table import HEADER_SEARCH_ROWS, Table

DECIMAL_COMMAS = re.compile(r"[^,\n]+\n(?:-?[\d.]+(?:,\d+)?\r?\n)++.*\s*")  # one column of numbers with decimal commas
JOINED_FIELDS = r"\d\S*(?:\s+|[;|])[-+]?[\d.,]+$|^\S+\s+[-+]?[\d.,]+$"


def find_csv_table(file: DelimitedFile) -> Table:
    if file.is_large and not file.is_aligned and (typed_table := _read_typed_table(file)):
        return typed_table
    table, header = extract_table(file.read_grid())
    header_width = max((file.head_field_counts[row] for row in header), default=file.width)
    if file.is_separator_inferred and not header and table.first_row_number > 1 and DECIMAL_COMMAS.fullmatch(file.head):
        header_width = 1
    if file.is_aligned and not header:
        header_width = max(index for index, column in enumerate(table.frame, start=1) if column.count())
    if file.is_aligned or any(column.count() for column in table.frame.get_columns()[header_width:]):
        reject_stacked_tables(table)
        file.validate_field_counts(
            header_width, slice(table.first_row_number - 1, table.first_row_number - 1 + len(table.frame))
        )
    if file.is_separator_inferred and file.width == 1:
        _reject_joined_fields(table)
    return table


def _reject_joined_fields(table: Table) -> None:
    cells = table.frame.head(HEADER_SEARCH_ROWS)
    if cells.is_empty():
        return
    text = cells.to_series()
    is_number_pair = text.str.contains(r"^[\d.,]+\s+[\d.,]+$") & ~text.str.contains(SPACED_THOUSANDS_PATTERN)
    is_joined = is_number_pair | (text.str.contains(JOINED_FIELDS) & pl.Series(classify_cells(cells).is_text[:, 0]))
    if 2 * is_joined.sum() > len(cells):
        row = is_joined.arg_true()[0]
        problem = f"{cells.item(row, 0)!r} looks like several columns."
        raise table.make_error(f'{problem} Give `separator="space"`, or the character between them.', row=row)


def _read_typed_table(file: DelimitedFile) -> Table | None:
    """Read a file that contains only its table, and parse plain decimals directly, which is faster."""
    with suppress(pl.exceptions.PolarsError, InputError):
        table, header = extract_table(sample := file.read_head_and_tail())
        if header == [0] and table.first_row_number == 2 and table.notes == sample.notes:
            frame = file.read_body([pl.Float64 if _is_plain_decimals(text) else pl.String for text in table.frame])
            frame.columns = table.frame.columns
            return replace(table, frame=frame).strip_whitespace(frame.columns, WHITESPACE_SAMPLE_ROWS)
    return None


def _is_plain_decimals(text: pl.Series) -> bool:
    is_decimal = text.str.contains(r"^-?\d+\.(?:\d\d?|\d{4,})$")  # three digits could follow a thousands separator
    is_number = text.cast(pl.Float64, strict=False).null_count() == text.null_count()
    return is_number and bool(is_decimal.any()) and not is_id_name(text.name)


def find_sheet_table(workbook: Workbook, sheet: str | int | None) -> Table:
    name = _select_sheet(workbook) if sheet is None else workbook.find_sheet(sheet)
    grid = workbook.read_grid(name)
    if sheet is None and (others := [other for other in workbook.sheet_names if other != name]):
        grid = grid.add_notes(f"Read sheet {name!r}, and not {format_names(others)}. Choose another with `sheet`.")
    return extract_table(grid)[0]


def _select_sheet(workbook: Workbook) -> str:
    """Return the first visible sheet with the best label score, among those with half the maximum row count or more."""
    if len(workbook.sheet_names) == 1:
        return workbook.sheet_names[0]
    scores = {name: _score_sheet(workbook.read_head(name)) for name in workbook.sheet_names}
    if any(label_score == 2 for label_score, _ in scores.values()):
        scores = {name: score for name, score in scores.items() if score[0]}  # skip unlabeled chart data
    max_rows = max(row_count for _, row_count in scores.values())
    large = [name for name, (_, row_count) in scores.items() if 2 * row_count >= max_rows] or list(scores)
    return max(large, key=lambda name: scores[name][0])


def _score_sheet(grid: Table | None) -> tuple[int, int]:
    """Return the label score (1 for a header, plus 1 for times) and the count of rows with a number or time."""
    if grid is None:
        return 0, -1
    if grid.frame.is_empty():
        return 0, 0
    masks = classify_cells(grid.frame)
    row_count = int((masks.is_number | masks.is_time).any(axis=1).sum())
    if masks.is_number.sum() < 3:
        return 0, row_count
    has_times = (masks.is_number.any(axis=1) & masks.is_time.any(axis=1)).sum() > 2
    try:
        table, header = extract_table(grid)
    except InputError:  # reported if this sheet is selected
        return 1 + int(has_times), row_count
    names = table.frame.columns
    has_time_names = any(map(is_time_name, names)) or find_period_columns(names, has_dates=False)
    return bool(header) + bool(has_times or has_time_names), row_count
