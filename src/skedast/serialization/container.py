"""The file layout: a header, JSON, arrays and a checksum. See docs/reference/file-format.md."""

import hashlib
import json
import os
import struct
from typing import IO, Any

import numpy as np
import polars as pl

from skedast import __version__
from skedast.errors import InputError
from skedast.serialization.codec import ALIGNMENT, Decoder, Encoder
from skedast.serialization.migrations import FORMAT_VERSION

MAGIC = b"\x89SKEDAST"
HEADER = struct.Struct("<8sQQQ")  # magic number, format version, JSON size and array size in bytes
CHECKSUM_BYTES = 32
MAX_JSON_BYTES, MAX_ARRAY_BYTES = 2_000_000_000, 64_000_000_000
DECODING_ERRORS = (
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, OSError),
    pl.exceptions.PolarsError,
)
RECOVERY_HINT = "Restore it from a backup, or fit and save again."


def serialize_to_chunks(value: object) -> list[Any]:
    """Return the file's content as a list of buffers, so that no array is copied. The last is the checksum."""
    encoder = Encoder()
    tree = {"written_by": f"skedast {__version__}", "content": encoder.encode(value)}
    text = json.dumps(tree, allow_nan=False, separators=(",", ":")).encode()
    text += b" " * (-(HEADER.size + len(text)) % ALIGNMENT)
    _validate_sizes("The fit", len(text), encoder.byte_count)
    try:
        Decoder(encoder.read_bytes, FORMAT_VERSION).decode(json.loads(text)["content"])
    except DECODING_ERRORS as error:
        raise InputError(f"The fit was not saved, because the file could not be loaded: {error}") from error
    chunks = [HEADER.pack(MAGIC, FORMAT_VERSION, len(text), encoder.byte_count), text, *encoder.chunks]
    return [*chunks, _compute_checksum(chunks)]


def deserialize_file(file: IO[bytes], size: int, name: str) -> Any:
    """Return the object in `file`. The header is checked before any allocation, and the checksum before decoding."""
    header = file.read(HEADER.size)
    if not header or not MAGIC.startswith(header[: len(MAGIC)]):
        problem = "is not a saved skedast fit" if header else "is empty"
        raise InputError(f"{name} {problem}. Pass a file written by `save` or fit.save().")
    if len(header) < HEADER.size:
        raise InputError(f"{name} is truncated: it has only {size} bytes. {RECOVERY_HINT}")
    _, version, text_size, array_size = HEADER.unpack(header)
    if version > FORMAT_VERSION:
        raise InputError(
            f"{name} is in format {version}, from a newer skedast; version {__version__} reads up to format "
            f"{FORMAT_VERSION}. Upgrade skedast, or fit and save again with this one."
        )
    _validate_sizes(name, text_size, array_size)
    if (declared := HEADER.size + text_size + array_size + CHECKSUM_BYTES) != size:
        problem = "truncated" if size < declared else "corrupt"
        raise InputError(f"{name} is {problem}: it has {size:,} bytes, and should have {declared:,}. {RECOVERY_HINT}")

    text, buffer = file.read(text_size), np.empty(array_size + ALIGNMENT, np.uint8)
    arrays = buffer[-buffer.ctypes.data % ALIGNMENT :][:array_size]
    file.readinto(arrays)  # type: ignore[attr-defined]
    if file.read() != _compute_checksum([header, text, arrays]):
        raise InputError(f"{name} is corrupt: its checksum does not match its content. {RECOVERY_HINT}")
    try:
        return Decoder(lambda start, stop: arrays[start:stop], version).decode(json.loads(text)["content"])
    except DECODING_ERRORS as error:
        problem = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"{name} is not a valid skedast file: {problem}. {RECOVERY_HINT}") from None


def read_checksum(file: IO[bytes]) -> bytes:
    """Return the stored checksum, which identifies the file's content."""
    file.seek(max(file.seek(0, os.SEEK_END) - CHECKSUM_BYTES, 0))
    return file.read()


def _compute_checksum(chunks: list[Any]) -> bytes:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.digest()


def _validate_sizes(name: str, text_size: int, array_size: int) -> None:
    for section, size, max_size in (("JSON", text_size, MAX_JSON_BYTES), ("arrays", array_size, MAX_ARRAY_BYTES)):
        if size > max_size:
            raise InputError(
                f"{name} declares {size:,} bytes of {section}; the limit is {max_size / 1e9:g} GB. "
                "Fit and save the series in parts."
            )
