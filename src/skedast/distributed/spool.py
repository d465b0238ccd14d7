"""Frames stored in an anonymous temporary file, which the system deletes when the process exits."""

import io
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

from skedast.data.calendar import format_timestamps
from skedast.errors import InputError
from skedast.io.files.workbook_writing import validate_sheet_shape
from skedast.io.files.writing import PathLike, format_times_and_ids, open_atomic, write_csv, write_frame


class Spool:
    def __init__(self) -> None:
        with _report_write_errors():
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets, self.row_count = [0], 0
        self._schemas: list[pl.Schema] = []

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def add(self, frame: pl.DataFrame) -> int:
        """Append `frame`, and return its index."""
        content = io.BytesIO()
        frame.write_parquet(content, compression="lz4", statistics=False)
        unwritten = content.getbuffer()
        with _report_write_errors():
            self._file.seek(self._offsets[-1])
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        self._offsets.append(self._file.tell())
        self.row_count += len(frame)
        self._schemas += [frame.schema] * (frame.schema not in self._schemas)
        return len(self) - 1

    def __getitem__(self, index: int) -> pl.DataFrame:
        self._file.seek(self._offsets[index])
        return pl.read_parquet(self._file.read(self._offsets[index + 1] - self._offsets[index]))

    def iter_frames(self) -> Iterator[pl.DataFrame]:
        """Yield each frame with the union of all columns, since a summary's columns depend on its series."""
        empty = build_empty_union_frame(self._schemas)
        return (pl.concat([empty, self[index]], how="diagonal_relaxed") for index in range(len(self)))

    def read_all(self) -> pl.DataFrame:
        return pl.concat(self.iter_frames())

    def iter_text_frames(self, zone: str | None) -> Iterator[pl.DataFrame]:
        """Yield each frame with its times as text, in one format for all frames."""
        unique_times = {
            name: pl.concat(frame[name].unique() for frame in self.iter_frames()).unique()
            for name, dtype in self._schemas[0].items()
            if dtype == pl.Datetime
        }
        texts = [
            pl.col(name).replace_strict(times, format_timestamps(times, zone)) for name, times in unique_times.items()
        ]
        return (format_times_and_ids(frame.with_columns(texts), zone) for frame in self.iter_frames())

    def write(self, output: PathLike, zone: str | None) -> None:
        path = Path(output).expanduser()
        if path.suffix.lower() == ".xlsx":
            validate_sheet_shape(str(path), self.row_count, len(self._schemas[0]))
            write_frame(self.read_all(), path, zone)
            return
        with open_atomic(path) as file:
            if path.suffix.lower() == ".csv":
                write_csv(self.iter_text_frames(zone), file)
            else:
                schema = build_empty_union_frame(self._schemas).schema
                register_io_source(lambda *_: self.iter_frames(), schema=schema).sink_parquet(file)


@contextmanager
def _report_write_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write a temporary file: {error.strerror}. Set TMPDIR to a directory with free space."
        ) from None


def build_empty_union_frame(schemas: list[pl.Schema]) -> pl.DataFrame:
    """Return an empty frame with the columns of all `schemas`, in the order of the widest."""
    widest_first = sorted(schemas, key=len, reverse=True)
    return pl.concat([pl.DataFrame(schema=schema) for schema in widest_first], how="diagonal_relaxed")
