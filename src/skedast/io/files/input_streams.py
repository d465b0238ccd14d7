"""Read and decompress the bytes of a file or of standard input."""

import gzip
import io
import mmap
import sys
import zlib
from pathlib import Path
from typing import IO, NamedTuple

from skedast.errors import InputError

STANDARD_INPUT = "-"
MAX_FILE_BYTES = 16_000_000_000  # for a memory-mapped file
MAX_IN_MEMORY_BYTES = 2_000_000_000  # for content held in memory: gzip, xlsx and pipes
READ_CHUNK_BYTES = 1 << 24
GZIP_MAGIC = b"\x1f\x8b"


class InputSource(NamedTuple):
    name: str
    content: bytes | mmap.mmap
    path: Path | None = None  # set only if the file's bytes equal `content`

    @property
    def path_or_bytes(self) -> Path | bytes:
        return self.path or bytes(self.content)


def open_source(path: Path) -> InputSource:
    if str(path) == STANDARD_INPUT:
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("Nothing is piped to standard input. Pipe a table in, or give a file's path.")
        source = InputSource("standard input", _read_stream(sys.stdin.buffer, "standard input"))
    elif path.is_file() or path.is_fifo():
        with path.open("rb") as file:
            if size := path.stat().st_size * path.is_file():
                validate_byte_count(str(path), size, MAX_FILE_BYTES)
                source = InputSource(str(path), mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), path)
            else:
                source = InputSource(str(path), _read_stream(file, str(path)))
    else:
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise InputError(
            f"{path} {problem}. Give the path of a CSV, Excel, Parquet or JSON Lines file, or of a "
            "directory of Parquet files."
        )
    if source.content[:2] == GZIP_MAGIC:
        source = InputSource(source.name, _decompress_gzip(source))
    if not len(source.content):
        raise InputError(f"{source.name} is empty.")
    return source


def _decompress_gzip(source: InputSource) -> bytes:
    compressed: IO[bytes] = source.path.open("rb") if source.path else io.BytesIO(source.content)
    try:
        with compressed, gzip.open(compressed) as file:
            return _read_stream(file, source.name)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"Cannot decompress {source.name}: {error}. Download or compress it again.") from None


def _read_stream(file: IO[bytes] | gzip.GzipFile, name: str) -> bytes:
    content = io.BytesIO()
    while chunk := file.read(READ_CHUNK_BYTES):
        validate_byte_count(name, content.tell() + len(chunk), MAX_IN_MEMORY_BYTES)
        content.write(chunk)
    return content.getvalue()


def validate_byte_count(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{name} exceeds the limit of {limit / 1e9:g} GB. Split it, or save it as a Parquet file.")
