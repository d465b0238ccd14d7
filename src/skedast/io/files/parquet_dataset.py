"""Read a directory of Parquet files, as written by Spark, Hive and Arrow, as one table."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import cast
from urllib.parse import unquote

import numpy as np
import polars as pl

from skedast.data.column_types import create_placeholder, format_binary, is_readable_type
from skedast.errors import InputError, format_count, format_names
from skedast.io.files.parquet_zones import PLACEHOLDER_ZONE, replace_unsupported_zones
from skedast.io.table import Table
from skedast.numerics.arrays import IntArray, lengths_to_offsets

PARQUET_MAGIC, PARQUET_SUFFIXES = b"PAR1", (".parquet", ".pq")
HIVE_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Their files include rows that were since replaced or deleted.
TABLE_FORMATS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
MAX_FILE_COUNT = 1_000_000
PANDAS_PERIOD_MESSAGE = "it contains pandas periods. Convert them with to_timestamp() first."


@dataclass(frozen=True)
class MultiFileTable(Table):
    files: tuple[str, ...] = ()
    file_offsets: tuple[int, ...] = ()  # the index of each file's first row

    def format_row_location(self, row: int) -> str:
        source_row = row if self.source_rows is None else int(self.source_rows[row])
        file_index = int(np.searchsorted(self.file_offsets, source_row, side="right")) - 1
        file = f" of {self.files[file_index]}" if self.files else ""
        return f"row {source_row - self.file_offsets[file_index] + 1}{file}"


@dataclass(frozen=True)
class ParquetDataset:
    """A Parquet file or directory, of which only the footers have been read."""

    scans: list[pl.LazyFrame]  # one per file, all with the same schema
    offsets: IntArray
    empty_table: MultiFileTable

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def iter_batches(self, size: int, columns: list[str]) -> Iterator[pl.DataFrame]:
        """Yield `columns` of all rows in order, in batches of about `size` rows."""
        pending, row_count = [], 0
        for scan, length in zip(self.scans, np.diff(self.offsets).tolist(), strict=True):
            for start in range(0, length, size):
                pending.append(scan.slice(start, size).select(columns))
                if (row_count := row_count + min(length - start, size)) >= size:
                    yield pl.concat(pending).collect()
                    pending, row_count = [], 0
        if pending:
            yield pl.concat(pending).collect()


def is_parquet(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC


def scan_parquet(file: Path | bytes, name: str) -> tuple[pl.LazyFrame, dict[str, str]]:
    """Return a scan of `file` and its `Table.zones`. Extension columns become their storage, and binary ones text."""
    file, zone = replace_unsupported_zones(file)
    scan = pl.scan_parquet(file, glob=False, hive_partitioning=False)
    columns, zones = [], {}
    for index, (column_name, dtype) in enumerate(scan.collect_schema().items()):
        column = pl.nth(index)
        if "pandas.period" in str(dtype):
            raise Table(pl.DataFrame(), name).make_error(PANDAS_PERIOD_MESSAGE, column_name)
        if isinstance(dtype, pl.BaseExtension):
            column, dtype = column.ext.storage(), cast(pl.DataType, dtype.ext_storage())
        if not is_readable_type(dtype):
            column = create_placeholder(dtype)
        elif dtype == pl.Binary:
            column = format_binary(column)
        elif dtype == pl.Float16:
            column = column.cast(pl.Float32)
        elif zone and isinstance(dtype, pl.Datetime) and dtype.time_zone == PLACEHOLDER_ZONE:
            column, zones[column_name] = column.cast(pl.Datetime(dtype.time_unit, "UTC")), zone
        columns.append(column.alias(column_name))
    return scan.select(columns), zones


def open_parquet_dataset(path: Path) -> ParquetDataset:
    files, notes = _list_parquet_files(path) if path.is_dir() else ([path], ())
    names = [str(file.relative_to(path)) for file in files if file != path]
    scans, lengths, schemas, file_zones = [], [], [], []
    for file in files:
        try:
            scan, zones = scan_parquet(file, str(file))
            scans.append(scan)
            file_zones.append(zones)
            schemas.append(scans[-1].collect_schema())
            lengths.append(scans[-1].select(pl.len()).collect().item())
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"Cannot read {file}: {cause}. The file must be a complete Parquet file.") from None
    for column in _parse_partition_columns(path, names):
        for index, schema in enumerate(schemas):
            if column.name not in schema:
                scans[index] = scans[index].with_columns(pl.lit(column[index], column.dtype).alias(column.name))
                schema[column.name] = column.dtype
    # A file with no rows may have null column types.
    nonempty = [index for index, length in enumerate(lengths) if length] or [0]
    names = [names[index] for index in nonempty] if names else []
    schema = _merge_schemas(path, names, [schemas[index] for index in nonempty])
    typed_scans = [
        scans[index].select(pl.col(name).cast(dtype) for name, dtype in schema.items()) for index in nonempty
    ]
    offsets = lengths_to_offsets(np.array(lengths)[nonempty])
    empty_table = MultiFileTable(
        pl.DataFrame(schema=schema),
        str(path),
        notes=notes,
        zones=zones if all(other == zones for other in file_zones) else {},
        files=tuple(names),
        file_offsets=tuple(offsets.tolist()),
    )
    return ParquetDataset(typed_scans, offsets, empty_table)


def _list_parquet_files(directory: Path) -> tuple[list[Path], tuple[str, ...]]:
    """Return the Parquet files under `directory` in natural sort order, and a note on any other files."""
    for pattern, table_format in TABLE_FORMATS.items():
        if any(directory.glob(pattern)):
            raise InputError(
                f"{directory} is a table in the {table_format} format, whose files also contain replaced rows. Read it "
                "with Polars or Spark, and pass the frame to sk.forecast."
            )
    files, others = list[Path](), list[Path]()
    for parent, subdirectories, names in os.walk(directory, onerror=_raise_error):
        subdirectories[:] = [name for name in subdirectories if not _is_hidden(name)]
        for path in (Path(parent, name) for name in names if not _is_hidden(name)):
            (files if path.suffix.lower() in PARQUET_SUFFIXES or is_parquet(path) else others).append(path)
        if len(files) + len(others) > MAX_FILE_COUNT:
            raise InputError(f"{directory} exceeds the limit of {MAX_FILE_COUNT:,} files. Merge them.")
    if not files:
        raise InputError(f"{directory} is not a regular file, and contains no Parquet file. Give a file's path.")
    skipped = format_names(sorted(path.name for path in others), 3)
    note = f"Skipped {format_count(len(others), 'file')} in another format than Parquet: {skipped}."
    files.sort(key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(20), str(path)) + str(path))
    return files, (note,) * bool(others)


def _raise_error(error: OSError) -> None:
    raise error


def _is_hidden(name: str) -> bool:
    """Return whether `name` is metadata, such as _SUCCESS, _temporary or a checksum file."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _parse_partition_columns(directory: Path, names: list[str]) -> list[pl.Series]:
    """Parse directories named column=value: as integers or dates if that is lossless, and otherwise as text."""
    rows = [dict(part.split("=", 1) for part in Path(name).parent.parts if "=" in part) for name in names]
    for name, row in zip(names, rows, strict=True):
        if row.keys() != rows[0].keys():
            raise InputError(
                f"In {directory}: {names[0]} and {name} are not partitioned by the same columns. Remove one of them."
            )
    columns = []
    for key in rows[0] if rows else ():
        values = [None if row[key] == HIVE_NULL_PARTITION else unquote(row[key]) for row in rows]
        text = pl.Series(unquote(key), values, pl.String)
        candidates = text.cast(pl.Int64, strict=False), text.str.to_date("%Y-%m-%d", strict=False)
        columns.append(next((parsed for parsed in candidates if parsed.cast(pl.String).equals(text)), text))
    return columns


def _merge_schemas(directory: Path, names: list[str], schemas: list[pl.Schema]) -> pl.Schema:
    """Return the supertype of `schemas`, which may differ only in numeric types and time units."""
    merged = schemas[0]
    for index, schema in enumerate(schemas):
        if schema == merged:
            continue
        differing = sorted(set(schema) ^ set(merged)) or [
            name for name in merged if not _is_compatible_dtype(merged[name], schema[name])
        ]
        if differing:
            raise InputError(
                f"In {directory}: {names[index]} and the files before it differ in {format_names(differing)}. Every "
                "file needs the same columns, of the same types."
            )
        enums = [name for name, dtype in merged.items() if dtype == pl.Enum and dtype != schema[name]]
        merged = pl.Schema({name: pl.String() if name in enums else dtype for name, dtype in merged.items()})
        frames = pl.DataFrame(schema=merged), pl.DataFrame(schema=schema).select(merged.names())
        merged = pl.concat(frames, how="vertical_relaxed").schema
    return merged


def _is_compatible_dtype(left: pl.DataType, right: pl.DataType) -> bool:
    def get_family(dtype: pl.DataType) -> object:
        if dtype in (pl.String, pl.Categorical, pl.Enum):
            return pl.String
        return "number" if dtype.is_numeric() else (dtype.base_type(), getattr(dtype, "time_zone", None))

    return pl.Null in (left, right) or get_family(left) == get_family(right)
