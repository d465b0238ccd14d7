"""Write a frame as an Excel workbook."""

import io
import math
import traceback
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import partial
from tempfile import TemporaryDirectory, gettempdir
from typing import IO, Any

import polars as pl

from skedast.data.calendar import format_timestamps
from skedast.errors import InputError

MAX_SHEET_ROWS, MAX_SHEET_COLUMNS, MAX_CELL_TEXT_LENGTH = 1_048_576, 16_384, 32_767  # Excel's own limits
MIN_EXCEL_DATE = date(1900, 3, 1)
EXACT_INTEGER_LIMIT = 10**15
WIDTH_SAMPLE_ROWS = 500


def validate_sheet_shape(name: str, rows: int, columns: int) -> None:
    if rows >= MAX_SHEET_ROWS or columns > MAX_SHEET_COLUMNS:
        raise InputError(
            f"Cannot write {name}: {rows:,} rows of {columns:,} columns do not fit on a sheet, "
            f"whose limit is {MAX_SHEET_ROWS - 1:,} rows of {MAX_SHEET_COLUMNS:,} columns. Write .csv or .parquet."
        )


def write_workbook(frame: pl.DataFrame, file: IO[bytes], name: str) -> None:
    """Write `frame` to `file` with explicit cell types, so that text such as =A1 or 007 stays text."""
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    validate_sheet_shape(name, *frame.shape)
    frame = pl.DataFrame([_to_excel_column(column, name) for column in frame])
    content = io.BytesIO()
    with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        book = Workbook(content, {"constant_memory": True, "tmpdir": directory})
        sheet = book.add_worksheet()
        try:
            _write_sheet(book, sheet, frame)
            book.close()
        except (OSError, FileCreateError) as error:
            # XlsxWriter leaves its files open, and they would print tracebacks when collected.
            for handle in (sheet.fh, sheet.row_data_fh):
                with suppress(OSError):
                    handle.close()
            cause = error.args[0] if isinstance(error, FileCreateError) else error
            traceback.clear_frames(cause.__traceback__)  # closes its ZipFile while `content` is open
            raise InputError(
                f"Cannot write {name}: {cause.strerror} in the temporary directory {gettempdir()}."
            ) from None
    file.write(content.getbuffer())


def _write_sheet(book: Any, sheet: Any, frame: pl.DataFrame) -> None:
    write_text = partial(_write_text, sheet)
    writers = [_get_cell_writer(book, sheet, column) or write_text for column in frame]
    for index, column in enumerate(frame):
        lengths = column.head(WIDTH_SAMPLE_ROWS).cast(pl.String).str.len_chars().to_list()
        width = 12 if column.dtype.is_float() else max(filter(None, lengths), default=0)
        sheet.set_column(index, index, min(max(width, len(column.name)) + 2, 50))
        write_text(0, index, column.name, book.add_format({"bold": True}))
    sheet.freeze_panes(1, 0)
    for row, cells in enumerate(frame.iter_rows(), start=1):
        for index, (write, cell) in enumerate(zip(writers, cells, strict=True)):
            if isinstance(cell, float) and math.isinf(cell):
                write_text(row, index, str(cell))
            elif cell is not None:
                write(row, index, cell)


def _to_excel_column(column: pl.Series, name: str) -> pl.Series:
    """Return `column`, as text if Excel would alter it: dates before March 1900, or integers of over 15 digits."""
    dtype = column.dtype
    if dtype in (pl.Date, pl.Datetime):
        is_representable = (column.cast(pl.Date) >= MIN_EXCEL_DATE).all()
        return column if is_representable else format_timestamps(column)
    if dtype.is_float():
        return column.fill_nan(None)
    if dtype == pl.Boolean or (dtype.is_integer() and (column.cast(pl.Float64).abs() < EXACT_INTEGER_LIMIT).all()):
        return column
    text = column.cast(pl.String)
    if (text.str.len_chars() > MAX_CELL_TEXT_LENGTH).any():
        raise InputError(
            f"Cannot write {name}: column {column.name!r} has a value of over {MAX_CELL_TEXT_LENGTH:,} characters. "
            "Write .csv instead."
        )
    return text


def _get_cell_writer(book: Any, sheet: Any, column: pl.Series) -> Callable[..., Any] | None:
    if column.dtype.is_temporal():
        has_clock = format_timestamps(column).str.contains("T").any()
        style = book.add_format({"num_format": "yyyy-mm-dd" + " hh:mm:ss" * has_clock})
        return partial(sheet.write_datetime, cell_format=style)
    if column.dtype == pl.Boolean:
        return sheet.write_boolean
    return sheet.write_number if column.dtype.is_numeric() else None


def _write_text(sheet: Any, row: int, column_index: int, text: str, style: Any = None) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would interpret it as rich-text markup
        sheet.write_rich_string(row, column_index, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, column_index, text, style)
