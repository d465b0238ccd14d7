"""Convert a text file to UTF-8."""

import codecs
from collections.abc import Buffer

from skedast.errors import InputError
from skedast.io.files.input_streams import InputSource

ENCODINGS = ["utf_16", "cp1252"]  # besides UTF-8
CHUNK_BYTES = 1 << 16


def convert_to_utf8(source: InputSource, encoding: str | None) -> tuple[InputSource, tuple[str, ...]]:
    """Return `source` in UTF-8, and a note if its encoding was assumed."""
    if encoding is not None:
        try:
            return InputSource(source.name, str(source.content, encoding).encode()), ()
        except LookupError:
            raise InputError(f"Unknown `encoding` {encoding!r}. Give a codec name such as cp1251.") from None
    if _is_utf8(source.content):  # Polars reads it in place, without the three copies below
        return source, ()
    from charset_normalizer import from_bytes

    # A table is not prose, so the library's "mess" score must not reject an encoding.
    matches = from_bytes(bytes(source.content), cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False)
    if (match := matches.best()) is None:
        raise InputError(f"{source.name} is not UTF-8, UTF-16 or Windows-1252 text. Give its `encoding`.")
    note = "Read the text as Windows-1252. If names look wrong, give `encoding`."
    return InputSource(source.name, str(match).encode()), (note,) * (match.encoding == "cp1252")


def _is_utf8(content: Buffer) -> bool:
    view = memoryview(content)
    chunks = (bytes(view[start : start + CHUNK_BYTES]) for start in range(0, len(view), CHUNK_BYTES))
    try:
        return all(codecs.iterdecode(chunks, "utf-8"))
    except UnicodeDecodeError:
        return False
