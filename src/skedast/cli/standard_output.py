"""A standard output that writes every byte or raises `InputError`."""

import io
import os
import sys
from collections.abc import Buffer, Iterator
from contextlib import contextmanager, redirect_stdout

from skedast.errors import InputError

CLOSED_DESCRIPTOR = -1


class _RawOutput(io.RawIOBase):
    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._has_failed = descriptor, False

    def writable(self) -> bool:
        return True

    def write(self, data: Buffer) -> int:
        if self._has_failed:  # discard the buffer, so that closing it does not raise again
            return memoryview(data).nbytes
        try:
            return os.write(self._descriptor, data)
        except OSError as error:
            self._has_failed = True
            if isinstance(error, BrokenPipeError):  # Typer exits without a message, as `| head` expects
                raise
            raise InputError(f"Cannot write standard output: {error.strerror}.") from None


@contextmanager
def check_standard_output() -> Iterator[None]:
    """Buffer a redirected standard output: with PYTHONUNBUFFERED, Python ignores short writes."""
    stream = sys.__stdout__
    if sys.stdout is not stream or (stream and stream.isatty()):
        yield
        return
    buffer = io.BufferedWriter(_RawOutput(stream.fileno() if stream else CLOSED_DESCRIPTOR))
    with io.TextIOWrapper(buffer, "utf-8", line_buffering=True) as output, redirect_stdout(output):
        yield
