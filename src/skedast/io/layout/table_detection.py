"""Locate the table in a grid of cells: below titles and header rows, and above totals and footnotes."""

import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from skedast.errors import format_names
from skedast.io.layout.header_names import infer_column_names
from skedast.io.layout.summary_rows import reject_stacked_tables, reject_titled_headers
from skedast.io.layout.wide_to_long import find_period_columns
from skedast.io.parsing.column_keywords import TOTAL_PATTERN, is_time_name
from skedast.io.parsing.number_parsing import mask_na_strings, match_number_like
from skedast.io.parsing.time_parsing import match_date_like
from skedast.io.table import HEADER_SEARCH_ROWS, Table
from skedast.numerics.arrays import BoolArray

FOOTER_SEARCH_ROWS, WHITESPACE_SAMPLE_ROWS = 200, 200_000
MAX_TITLE_ROWS = 12  # from a blank row to the first data row of another table
LEADING_COLUMN_COUNT, TRAILING_COLUMN_COUNT = 24, 8  # inspected to classify a row


class CellTypeMasks(NamedTuple):
    """The type of each cell, as masks of shape (row, column)."""

    is_filled: BoolArray
    is_time: BoolArray
    is_number: BoolArray
    is_text: BoolArray  # excluding missing-value markers
    has_digit: BoolArray
    is_total: BoolArray
    is_compact_date: BoolArray  # numbers such as 20240131

    def with_compact_dates(self, column: int) -> CellTypeMasks:
        is_date = self.is_compact_date & (np.arange(self.is_compact_date.shape[1]) == column)
        return self._replace(is_time=self.is_time | is_date, is_number=self.is_number & ~is_date)


def compute_cell_masks(cells: pl.DataFrame) -> CellTypeMasks:
    flat = pl.concat(cells.get_columns()).str.strip_chars()
    present = mask_na_strings(flat)
    masks = (
        flat != "",
        present.is_not_null(),
        match_date_like(present),
        match_number_like(present),
        present.str.contains(r"\d"),
        present.str.contains(TOTAL_PATTERN),
        present.str.contains(r"^(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d$"),
    )
    filled, is_present, time, number, has_digit, total, compact = (
        mask.fill_null(False).to_numpy().reshape(cells.width, -1).T for mask in masks
    )
    return CellTypeMasks(filled, time, number & ~time, is_present & ~number & ~time, has_digit, total, compact)


def classify_cells(cells: pl.DataFrame) -> CellTypeMasks:
    """Classify the cells in the first and last columns that are not empty."""
    return compute_cell_masks(_select_edge_columns(cells))


def extract_table(grid: Table) -> tuple[Table, list[int]]:
    """Return the table in `grid` with its column names, and the indices of the header rows."""
    if grid.frame.is_empty():
        raise grid.make_error("there are no rows of data.")
    # Below the sampled rows, whitespace is stripped when a column is parsed.
    grid = grid.strip_whitespace(grid.frame.columns, WHITESPACE_SAMPLE_ROWS)
    inspected = _select_edge_columns(grid.frame)
    head = compute_cell_masks(inspected.head(HEADER_SEARCH_ROWS))
    if not head.is_filled.any():
        raise grid.make_error("there are no rows of data.")
    is_numeric = head.is_number.sum(axis=0) > (head.is_text | head.is_time)[len(head.is_text) // 2 :].sum(axis=0)
    time = _find_time_column(head)
    if time is None and (is_compact := head.is_compact_date.sum(axis=0) > 0.9 * head.is_number.sum(axis=0)).any():
        time = int(np.argmax(is_compact))
    if time is not None:
        head, is_numeric[time] = head.with_compact_dates(time), False
    if (period_row := _find_period_header_row(grid.frame, head, time)) is not None:
        start, time = period_row + 1, None
        is_numeric |= ~head.is_text[start:].any(axis=0)
    elif time is not None:
        start = _find_first_dated_row(head, time, is_numeric)
    else:
        start = _find_first_undated_row(grid.frame, head, is_numeric)
    tail = compute_cell_masks(inspected.slice(max(start, len(inspected) - FOOTER_SEARCH_ROWS)))
    tail = tail if time is None else tail.with_compact_dates(time)
    end = len(inspected) - _count_footer_rows(tail, time, is_numeric)

    # Eurostat writes TIME beside the periods, and names the label columns in a row of its own.
    has_label_row = (
        period_row is not None
        and start + 1 < min(end, len(head.is_text))
        and is_time_name(inspected.item(period_row, 0) or "")
        and head.is_text[start, 0]
        and not head.is_filled[start, is_numeric].any()
    )
    start += int(has_label_row)

    body = grid.frame.slice(start, end - start)
    preamble = [[cell and " ".join(cell.split()) for cell in row] for row in grid.frame.head(start).rows()]
    if has_label_row:
        preamble[-2:] = [[None] * body.width, [label or name for name, label in zip(*preamble[-2:], strict=True)]]
    time_index = None if time is None else grid.frame.get_column_index(inspected.columns[time])
    is_used = [column.count() > 0 for column in body]
    names, header, aliases = infer_column_names(preamble, is_used, time_index, is_header_last=period_row is not None)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise grid.make_error(f"several columns are named {format_names(repeated)}. Use unique names.", row=header[-1])

    grid = grid.add_skipped_rows_note(
        [row for row in range(start) if any(preamble[row]) and row not in header], "above the data"
    )
    footer_rows = grid.frame.slice(end).rows()
    grid = grid.add_skipped_rows_note(
        [end + row for row, cells in enumerate(footer_rows) if any(cells)], "below the data"
    )
    if not header:
        date_parts = _infer_date_part_names(body.head(HEADER_SEARCH_ROWS))
        names[: len(date_parts)] = date_parts
        grid = grid.add_notes(f"No {grid.row_label} names the columns, so they are {format_names(names, 4)}.")
    body.columns = names
    footer = tuple(cell for cells in footer_rows for cell in cells if cell)
    table = replace(grid, frame=body, first_row_number=start + 1, footer=footer, aliases=aliases)
    if all(column.has_nulls() for column in body):  # a blank row may end the first of several tables
        is_blank = body.select(pl.all_horizontal(pl.all().is_null())).to_series()
        is_near_blank = is_blank.cast(pl.UInt8).rolling_max(MAX_TITLE_ROWS, min_samples=1) > 0
        reject_stacked_tables(table.filter_rows(is_near_blank.to_numpy()))
    if header:
        reject_titled_headers(table, preamble[header[0]], {cell for row in preamble for cell in row if cell})
    return table, header


def _infer_date_part_names(body: pl.DataFrame) -> list[str]:
    """Return names for the first columns of a table with no header, if they are a year, month and day."""
    if body.width < 3:
        return []
    year, month, day = (column.cast(pl.Int64, strict=False) for column in body.get_columns()[:3])
    if not year.is_between(1000, 2200).all(ignore_nulls=False) or not month.is_between(1, 12).all(ignore_nulls=False):
        return []
    if month.max() == 12 and 2 * ((12 * year + month).diff().abs() == 1).sum() > len(body):
        return ["year", "month"]
    dates = (10_000 * year + 100 * month + day).cast(pl.String).str.to_date("%Y%m%d", strict=False)
    is_daily = 2 * (dates.to_physical().diff().abs() == 1).sum() > len(body) and not dates.has_nulls()
    return ["year", "month", "day"] if is_daily and body.width > 3 else []


def _select_edge_columns(cells: pl.DataFrame) -> pl.DataFrame:
    columns = [column for column in cells if column.count()] or cells.get_columns()
    return pl.DataFrame(columns[:LEADING_COLUMN_COUNT] + columns[LEADING_COLUMN_COUNT:][-TRAILING_COLUMN_COUNT:])


def _find_time_column(head: CellTypeMasks) -> int | None:
    """Return the first column with about the most times, unless most numeric rows below its first time lack one."""
    time_counts = head.is_time.sum(axis=0)
    column = int(np.argmax(time_counts >= 0.9 * time_counts.max()))
    start = int(np.argmax(head.is_time[:, column]))
    undated_count = (head.is_number[start:].any(axis=1) & ~head.is_time[start:, column]).sum()
    return column if time_counts[column] > undated_count else None


def _find_period_header_row(cells: pl.DataFrame, head: CellTypeMasks, time: int | None) -> int | None:
    """Return the index of a header row of years or dates, which would otherwise be parsed as data."""
    is_candidate = (head.is_number | head.is_time).sum(axis=1) > 1
    if time is not None or not is_candidate.any():
        return None
    for row in np.flatnonzero(is_candidate)[:3].tolist():
        names = [cell.strip() for cell in cells.row(row) if cell]
        periods = find_period_columns(names, has_dates=False)
        if periods and periods.is_regular and 2 * len(periods.names) >= sum(map(_has_digit, names)):
            # Numbers that each have a distinct name above them are values.
            names_above = [
                name for name, cell in zip(cells.row(row - 1), cells.row(row), strict=True) if cell in periods.names
            ]
            if row and periods.kind == "year" and len(set(names_above) - {None}) == len(names_above):
                return None
            return row if head.is_number[row + 1 :].any() else None
    return None


def _has_any_per_row(cells: BoolArray) -> BoolArray:
    return np.asarray(cells.any(axis=1))


def _has_digit(text: str) -> bool:
    return re.search(r"\d", text) is not None


def _find_first_dated_row(head: CellTypeMasks, time: int, is_numeric: BoolArray) -> int:
    has_numbers = _has_any_per_row(head.is_number[:, is_numeric])
    is_dated, is_blank = head.is_time[:, time], ~_has_any_per_row(head.is_filled)
    start = int(np.argmax(is_dated & has_numbers if (is_dated & has_numbers).any() else is_dated))
    # Earlier rows may lack their values, or have a mistyped time, which must raise rather than be skipped.
    is_mistyped = head.has_digit[:, time] & has_numbers & ~head.is_text[:, is_numeric].any(axis=1)
    for row in range(start - 1, -1, -1):
        if is_dated[row] or is_mistyped[row]:
            start = row
        elif not is_blank[row]:
            break
    return start


def _find_first_undated_row(cells: pl.DataFrame, head: CellTypeMasks, is_numeric: BoolArray) -> int:
    rows = np.flatnonzero(head.is_filled.any(axis=1))
    has_numbers, has_text = (
        _has_any_per_row(head.is_number[:, is_numeric]),
        _has_any_per_row((head.is_text | head.is_time)[:, is_numeric]),
    )
    is_data, is_label = has_numbers & ~has_text, has_text & ~has_numbers
    # Metadata rows such as "Rows,120" are followed by more labels, unlike the first data rows.
    starts = [row for index, row in enumerate(rows) if is_data[row] and not is_label[rows[index : index + 3]].any()]
    if not starts:
        return int(rows[np.argmax(head.is_filled[rows].sum(axis=1))]) + 1
    preamble = rows[rows < starts[0]]
    width = head.is_filled[starts[0]].sum()
    label_rows = [row for row in preamble if has_text[row] and head.is_filled[row].sum() >= width - 1]
    label_rows = [row for row in label_rows if not (head.has_digit[row, is_numeric].all() and row > label_rows[0])]
    for row in label_rows:
        if is_label[row] and is_data[row + 1] and head.is_filled[row + 1 : starts[0]].any(axis=1).all():
            return int(row) + 1  # a text cell separates the first data rows from the rest
    if label_rows:
        return int(max(row for row in label_rows if is_label[row] or row == label_rows[0])) + 1
    first_cells = [cell for cell in cells.row(int(starts[0])) if cell]
    is_range_index = first_cells in (
        [str(index + base) for index in range(len(first_cells))] for base in (0, len(first_cells) > 2)
    )
    is_from_frame = is_range_index or (not head.is_filled[starts[0], 0] and head.is_filled[starts[0] + 1 :, 0].all())
    return int(starts[0]) + int(is_from_frame and starts[0] < rows[-1])


def _count_footer_rows(tail: CellTypeMasks, time: int | None, is_numeric: BoolArray) -> int:
    """Return the number of trailing rows that are totals, footnotes, or blank rows among them."""
    has_numbers, is_blank = _has_any_per_row(tail.is_number[:, is_numeric]), ~_has_any_per_row(tail.is_filled)
    is_label = ~is_numeric & (2 * tail.is_text[has_numbers].sum(axis=0) > has_numbers.sum())
    if time is not None:
        lacks_time = ~tail.is_filled[:, time] & ~tail.is_filled[:, is_label].any(axis=1)
        # A single row with only numbers is a total; several such rows are data with missing times.
        is_total = tail.is_total.any(axis=1) | (lacks_time & ((lacks_time & has_numbers).sum() == 1))
        has_text_time = tail.is_text[:, time] & ~tail.has_digit[:, time]
        is_footer = ~tail.is_time[:, time] & (~has_numbers | is_total | has_text_time)
    elif is_numeric.any():
        is_single_cell = (tail.is_filled.sum(axis=1) == 1) & tail.is_text[:, 0] & (tail.is_filled.shape[1] > 1)
        is_prose = (tail.is_text & ~tail.has_digit)[:, is_numeric].any(axis=1) & ~has_numbers
        is_footer = (tail.is_total.any(axis=1) & (tail.is_total.any(axis=1).sum() == 1)) | is_single_cell | is_prose
    else:
        return 0
    data_rows = np.flatnonzero(~is_footer & ~is_blank)
    start = data_rows[-1] + 1 if len(data_rows) else 0
    return int(len(is_blank) - start) if (~is_blank[start:]).any() else 0
