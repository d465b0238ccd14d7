"""Validate output paths, and write files atomically."""

import io
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import polars as pl

from skedast.data.calendar import format_timestamps
from skedast.data.ids import format_non_text_ids
from skedast.data.time_zones import format_zoned_columns
from skedast.errors import InputError
from skedast.io.files.formula_escaping import escape_formulas
from skedast.io.files.workbook_writing import write_workbook

type PathLike = str | os.PathLike[str]
type TableOutput = tuple[PathLike | None, Callable[[], pl.DataFrame]]

OUTPUT_SUFFIXES = (".csv", ".parquet", ".xlsx")
PAGE_SUFFIXES = (".html", ".htm")
CSV_BATCH_ROWS = 100_000


def get_input_paths(data: object, options: Mapping[str, object]) -> list[object]:
    """Return the inputs of a call, which its outputs must not overwrite."""
    return [data, *map(options.get, ("future", "events", "stockouts"))]


def validate_output_paths(
    outputs: Iterable[PathLike | None], inputs: Iterable[object], report: PathLike | None = None
) -> None:
    """Raise if a path in `outputs` or `report` is not writable, or would overwrite an input or another output."""
    used_paths = [Path(path).expanduser() for path in inputs if isinstance(path, str | os.PathLike)]
    requested = [*((output, OUTPUT_SUFFIXES) for output in outputs), (report, PAGE_SUFFIXES)]
    for path, suffixes in ((Path(name).expanduser(), allowed) for name, allowed in requested if name is not None):
        if path.suffix.lower() not in suffixes:
            *others, last = suffixes
            raise InputError(f"Cannot write {path}: its name must end in {', '.join(others)} or {last}.")
        validate_output_path(path, used_paths)
        used_paths.append(path)


def validate_output_path(path: Path, used_paths: Iterable[Path]) -> None:
    for other in used_paths:
        if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
            raise InputError(f"Cannot write {path}: this run also reads or writes it. Choose another name.")
        if path.suffix.lower() == ".parquet" and other.resolve() in path.resolve().parents:
            raise InputError(f"Cannot write {path}: it would be read as input from {other}. Choose another directory.")
    if path.exists() and not path.is_file():
        raise InputError(f"Cannot write {path}: it is not a regular file. Choose another name.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the directory {path.parent} does not exist. Create it first.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: the directory {path.parent} is read-only. Choose another.")


def write_tables(*tables: TableOutput, zone: str | None) -> None:
    """Build and write each of `tables` whose path is not None."""
    for path, build_frame in tables:
        if path is not None:
            write_frame(build_frame(), path, zone)


def write_frame(frame: pl.DataFrame, output: PathLike, zone: str | None = None) -> None:
    path = Path(output).expanduser()
    with open_atomic(path) as file:
        if path.suffix.lower() == ".csv":
            write_csv([format_times_and_ids(frame, zone)], file)
        elif path.suffix.lower() == ".xlsx":
            write_workbook(format_zoned_columns(format_non_text_ids(frame), zone), file, str(path))
        else:
            frame.write_parquet(file)


def write_csv(frames: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    """Write `frames` under one header, with formulas escaped."""
    for index, frame in enumerate(map(escape_formulas, frames)):
        # Given the file, Polars would replace the exception of a failed write with its own.
        for start in range(0, max(len(frame), 1), CSV_BATCH_ROWS):
            batch = io.BytesIO()
            frame.slice(start, CSV_BATCH_ROWS).write_csv(batch, include_header=index + start == 0)
            file.write(batch.getbuffer())


def format_times_and_ids(frame: pl.DataFrame, zone: str | None) -> pl.DataFrame:
    frame = format_non_text_ids(frame)
    return frame.with_columns(format_timestamps(column, zone) for column in frame if column.dtype.is_temporal())


@contextmanager
def open_atomic(path: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary file that replaces `path` if the block completes."""
    target = path.resolve()
    temporary = target.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                temporary.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
        _sync_directory(target.parent)
    except (OSError, pl.exceptions.ComputeError) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise InputError(f"Cannot write {path}: {cause}.") from None
    finally:
        temporary.unlink(missing_ok=True)


def _sync_directory(directory: Path) -> None:
    """Make a rename durable. Windows and some network file systems cannot sync a directory."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
