"""Read the cells of an Excel workbook as text."""

import io
import logging
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl

from skedast.errors import MAX_LISTED_NAMES, InputError, make_unknown_name_error
from skedast.io.files.input_streams import MAX_IN_MEMORY_BYTES, InputSource, validate_byte_count
from skedast.io.files.workbook_writing import MAX_SHEET_COLUMNS
from skedast.io.table import HEADER_SEARCH_ROWS, Table

ZIP_MAGIC, XLS_MAGIC = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
MAX_SHEET_CELLS = 100_000_000
MAX_ROUNDING_MS, MAX_DRIFT_MS = 9, 250  # from a whole second: for one cell, and if no cell is further
DIMENSION = re.compile(rb"<(?:\w+:)?dimension [^>]*/>")
ERROR_VALUE = re.compile(rb'( t="e"(?:(?! r=").){1,9000}?v>)#[^<]*', re.DOTALL)
FILLED_CELL = re.compile(rb' r="([A-Z]+)(\d+)"[^>/]*>(?!</)')
DATE_1904 = re.compile(rb'date1904="(?:1|true)"')
LOCALE_DEPENDENT = r"\d,\d|\d\.\d{3}(?:\D|$)"
# A time of day is stored as a fraction of day 0, and 24:00 as the start of day 1.
EXCEL_EPOCH_DAYS = (("1899-12-31", "1900-01-01"), ("1904-01-01", "1904-01-02"))


class Workbook:
    def __init__(self, source: InputSource) -> None:
        import fastexcel

        logging.getLogger("fastexcel").setLevel(logging.ERROR)
        self._name, self._uses_1904_epoch, content = source.name, False, bytes(source.content)
        with self._translate_errors():
            self._book = fastexcel.read_excel(
                self._repair_archive(content) if content.startswith(ZIP_MAGIC) else content
            )
        self.sheet_names = self._book.sheet_names

    def find_sheet(self, sheet: str | int) -> str:
        """Return the name of the sheet with this name, or this number from 1."""
        choices = {str(number): name for number, name in enumerate(self.sheet_names, start=1)}
        choices |= {name.strip().casefold(): name for name in self.sheet_names}
        if (name := choices.get(str(sheet).strip().casefold())) is None:
            error = make_unknown_name_error(None, sheet, self.sheet_names, "sheet", max_count=MAX_LISTED_NAMES)
            raise InputError(f"In {self._name}: {error}")
        return name

    def read_head(self, name: str) -> Table | None:
        """Return the first HEADER_SEARCH_ROWS rows of a sheet, or None if it is hidden."""
        sheet = self._load_sheet(name, "string", HEADER_SEARCH_ROWS)
        return Table(sheet.to_polars(), name, is_text=True) if sheet.visible == "visible" else None

    def read_grid(self, name: str) -> Table:
        """Return every cell of a sheet as text."""
        cells, text_numbers = self._load_sheet(name, "string").to_polars(), pl.Series(dtype=pl.String)
        if not cells.is_empty():
            text = pl.concat(cells.get_columns())
            # fastexcel rounds numbers when it converts them to text.
            numbers = pl.concat(self._load_sheet(name, "float").to_polars().get_columns())
            is_rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
            text = text.zip_with(~is_rounded, numbers.cast(pl.String)) if is_rounded.any() else text
            if text.str.contains(LOCALE_DEPENDENT).any():
                # Only as booleans are text cells null and numeric cells not.
                is_text = pl.concat(self._load_sheet(name, "boolean").to_polars().get_columns()).is_null()
                text_numbers = text.filter(is_text & text.str.contains(r"\d\.|\.\d")).str.strip_chars().unique()
                is_collision = (~is_text & text.is_in(text_numbers.implode())).fill_null(False)
                text = text.zip_with(~is_collision, text + "e0")
            text, height = _format_times(text).replace("", None), cells.height
            cells = pl.DataFrame(
                {column: text.slice(index * height, height) for index, column in enumerate(cells.columns)}
            )
        return Table(
            cells,
            f"{self._name}, sheet {name!r}",
            is_text=True,
            text_numbers=text_numbers,
            uses_1904_epoch=self._uses_1904_epoch,
        )

    def _load_sheet(self, name: str, dtype: Any, row_count: int | None = None) -> Any:
        with self._translate_errors():
            return self._book.load_sheet(name, header_row=None, skip_rows=0, n_rows=row_count, dtypes=dtype)

    def _repair_archive(self, content: bytes) -> bytes:
        """Remove what fastexcel rejects: wrong <dimension> elements, and error values newer than #N/A."""
        output = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(content)) as archive, zipfile.ZipFile(output, "w") as repaired:
            parts = archive.infolist()
            if not any(part.filename.startswith(("xl/", "content.xml")) for part in parts):
                raise InputError(f"{self._name} is a zip archive, not a workbook. Extract it first.")
            validate_byte_count(self._name, sum(part.file_size for part in parts), MAX_IN_MEMORY_BYTES)
            for part in parts:
                xml = archive.read(part)
                if re.fullmatch(r"xl/worksheets/[^/]*\.xml", part.filename):
                    _validate_sheet_size(self._name, xml)
                    xml = ERROR_VALUE.sub(rb"\1#N/A", DIMENSION.sub(b"", xml[:4096]) + xml[4096:])
                elif part.filename == "xl/workbook.xml":
                    self._uses_1904_epoch = DATE_1904.search(xml) is not None
                repaired.writestr(part.filename, xml)
        return output.getvalue()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        from fastexcel import FastExcelError

        try:
            yield
        except (FastExcelError, zipfile.BadZipFile, zlib.error) as error:
            cause = str(error).splitlines()[0]
            raise InputError(
                f"Cannot read {self._name}: {cause}. The file must be a complete workbook with no password."
            ) from None


def _validate_sheet_size(name: str, xml: bytes) -> None:
    """Raise if the bounding box of the nonempty cells, which fastexcel allocates, exceeds MAX_SHEET_CELLS."""
    last_cell = FILLED_CELL.match(xml, max(xml.rfind(b' r="', 0, xml.rfind(b"</c>")), 0))
    if last_cell is None or int(last_cell[2]) * MAX_SHEET_COLUMNS <= MAX_SHEET_CELLS:
        return
    columns = set(re.findall(rb' r="([A-Z]{2,3})\d+"[^>/]*>(?!</)', xml))
    letters = max(columns, key=lambda column: (len(column), column), default=b"Z")
    width = sum((letter - 64) * 26**power for power, letter in enumerate(letters[::-1]))
    if width * int(last_cell[2]) > MAX_SHEET_CELLS:
        raise InputError(
            f"A sheet of {name} extends to cell {(letters + last_cell[2]).decode()}; the limit is "
            f"{MAX_SHEET_CELLS:,} cells. Delete the rows and columns beyond the table."
        )


def _format_times(text: pl.Series) -> pl.Series:
    """Return `text` with midnight removed from dates, and the epoch day removed from times of day."""
    # A cell stores a fraction of a day, so 03:00 may be read as 02:59:59.997.
    if text.str.contains(r"^[-\d]{10} [\d:]{8}\.\d+$").any():
        times = text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False)
        rounded = times.dt.round("1s")
        errors = (times - rounded).dt.total_milliseconds().abs()
        # A formula such as =A1+1/24 accumulates the error.
        is_inexact = errors <= (MAX_DRIFT_MS if (errors <= MAX_DRIFT_MS).all() else MAX_ROUNDING_MS)
        text = text.zip_with(~is_inexact.fill_null(False), rounded.dt.strftime("%F %T"))
    for day_0, day_1 in EXCEL_EPOCH_DAYS:
        is_after_midnight = ~text.str.ends_with(" 00:00:00")
        has_day_0, has_day_1 = ((text.str.starts_with(f"{day} ") & is_after_midnight).any() for day in (day_0, day_1))
        if has_day_0 and not has_day_1:  # otherwise these are real dates
            text = text.str.strip_prefix(f"{day_0} ").replace(f"{day_1} 00:00:00", "24:00:00")
    return text.str.replace(r"^1899-12-3[01] (\d\d:\d\d)", "$1").str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1")
