"""Read files and data frames as Tables."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from skedast.data.frames import to_polars
from skedast.errors import EmptyTableError, InputError
from skedast.io.files.delimited import DelimitedFile
from skedast.io.files.input_streams import InputSource, open_source
from skedast.io.files.parquet_dataset import PANDAS_PERIOD_MESSAGE, open_parquet_dataset, scan_parquet
from skedast.io.files.workbooks import XLS_MAGIC, ZIP_MAGIC, Workbook
from skedast.io.layout.file_tables import find_csv_table, find_sheet_table
from skedast.io.parsing.number_parsing import replace_dashes
from skedast.io.table import Table, validate_table_size
from skedast.validation import validate_choice

DECIMAL_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ","}
DASH_VALUES = {"missing": None, "zero": "0"}
FORMAT_REQUIREMENTS = {
    "Parquet": "complete Parquet",
    "JSON": "JSON Lines: one object of plain values on each line",
    "CSV": "text in one encoding (see `encoding`), with any quote inside a value doubled",
}


class FileOptions(NamedTuple):
    sheet: str | int | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    dash: str | None = None

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> FileOptions:
        return cls(*map(options.get, cls._fields))


def read_table(
    data: object, name: str = "the data", options: FileOptions | None = None, keyword: str = "data"
) -> Table:
    """Return a path or a data frame as a Table with at least one row."""
    options = options or FileOptions()
    if isinstance(data, Table):
        table = data
    elif isinstance(data, str | os.PathLike):
        table = _read_file(Path(data).expanduser(), options)
    else:
        frame, schema, index = to_polars(data, keyword)
        table = Table(frame, name, schema, index=index)
    if table.frame.is_empty():
        raise EmptyTableError(*table.make_error("there are no rows of data.").args)
    for column, dtype in zip(table.frame.columns, table.frame.dtypes, strict=True):
        if "pandas.period" in str(dtype):
            raise table.make_error(PANDAS_PERIOD_MESSAGE, column)
        # Polars interprets such a name as a pattern that selects other columns.
        if column == "*" or (column.startswith("^") and column.endswith("$")):
            raise table.make_error("this name cannot be used. Rename the column.", column)
    if options.dash is not None:
        table = replace_dashes(table, DASH_VALUES[validate_choice("dash", options.dash, DASH_VALUES)])
    if options.decimal is None:
        return table
    return replace(
        table, decimal=DECIMAL_MARKS[validate_choice("decimal", options.decimal, DECIMAL_MARKS, "decimal mark")]
    )


def read_future_table(future: object, options: Mapping[str, Any]) -> Table | None:
    """Read the future covariates with those of the history's `options` that say how numbers are written."""
    number_options = FileOptions(decimal=options.get("decimal"), dash=options.get("dash"))
    return None if future is None else read_table(future, "the future covariates", number_options, "future")


def read_events(events: object) -> Table | None:
    return None if events is None else read_table(events, "the events", keyword="events")


def read_stockouts(stockouts: object) -> Table | None:
    """Return None for a table with no rows, too: an export of stockouts may be empty."""
    try:
        return None if stockouts is None else read_table(stockouts, "the stockouts", keyword="stockouts")
    except EmptyTableError:
        return None


def _read_file(path: Path, options: FileOptions) -> Table:
    with translate_read_errors(path, "CSV"):
        source = None if path.is_dir() else open_source(path)
    file_format = "Parquet" if source is None else _detect_file_format(source, path.suffix.lower())
    if options.sheet is not None and file_format != "Excel":
        raise InputError(f"{source.name if source else path} is not a workbook, so it has no sheets. Omit `sheet`.")
    with translate_read_errors(path, file_format):
        if source is None:
            return _read_parquet_directory(path)
        if file_format == "Excel":
            return find_sheet_table(Workbook(source), options.sheet)
        if file_format == "CSV":
            return find_csv_table(DelimitedFile(source, options.encoding, options.separator))
        return _read_parquet_file(source) if file_format == "Parquet" else Table(_read_json(source), source.name)


@contextmanager
def translate_read_errors(path: Path, file_format: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except pl.exceptions.NoDataError:
        raise InputError(f"{path} is empty.") from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, UnicodeError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(
            f"Cannot read {path}: {cause}. The file must be {FORMAT_REQUIREMENTS.get(file_format, file_format)}."
        ) from None


def _detect_file_format(source: InputSource, suffix: str) -> str:
    """Detect the format from the first bytes, since a pipe has no name and some text exports are named .xls."""
    start = source.content[:64]
    if start.startswith((ZIP_MAGIC, XLS_MAGIC)) or suffix == ".xlsx":
        return "Excel"
    if start.startswith(b"PAR1") or suffix in (".parquet", ".pq"):
        return "Parquet"
    text = b"".join(start.removeprefix(b"\xef\xbb\xbf").lower().split())
    if text.startswith((b"<!doctype", b"<html", b"<?xml", b"<table", b"%pdf", b"arrow1")):
        raise InputError(f"{source.name} is HTML, XML, PDF or Feather. Save it as CSV, xlsx or Parquet.")
    return "JSON" if text.startswith((b'{"', b"[{")) else "CSV"


def _read_parquet_file(source: InputSource) -> Table:
    rows, zones = scan_parquet(source.path_or_bytes, source.name)
    validate_table_size(source.name, rows.select(pl.len()).collect().item(), len(rows.collect_schema()))
    return Table(rows.collect(), source.name, zones=zones)


def _read_parquet_directory(path: Path) -> Table:
    rows = open_parquet_dataset(path)
    validate_table_size(str(path), len(rows), rows.empty_table.frame.width)
    return replace(rows.empty_table, frame=pl.concat(rows.scans).collect())


def _read_json(source: InputSource) -> pl.DataFrame:
    content = bytes(source.content).removeprefix(b"\xef\xbb\xbf")
    read = pl.read_json if content.lstrip()[:1] == b"[" else pl.read_ndjson
    frame = read(content, infer_schema_length=None)
    validate_table_size(source.name, *frame.shape)
    if all(dtype.is_nested() for dtype in frame.dtypes):
        raise InputError(f"{source.name} holds nested JSON. The file must be {FORMAT_REQUIREMENTS['JSON']}.")
    return frame
