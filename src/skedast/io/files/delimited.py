"""Read the cells of a CSV or TSV file as text, so that ids such as 007 and NA are preserved."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

import polars as pl

from skedast.errors import InputError
from skedast.io.files.decoding import convert_to_utf8
from skedast.io.files.formula_escaping import ESCAPE_PREFIX, unescape_formulas
from skedast.io.files.input_streams import InputSource
from skedast.io.files.separators import QUOTED_FIELD, infer_separator, parse_separator
from skedast.io.table import HEADER_SEARCH_ROWS, MAX_CELL_COUNT, MAX_ROW_COUNT, Table, validate_table_size

SAMPLE_BYTES, TAIL_BYTES = 4_000_000, 8_000
BARE_CARRIAGE_RETURN = re.compile(r"\r(?=[^\n])")


class DelimitedFile:
    """A text file in UTF-8, with its separator and the lines at both ends."""

    def __init__(self, source: InputSource, encoding: str | None, separator: str | None) -> None:
        source, self._notes = convert_to_utf8(source, encoding)
        sample = source.content[:SAMPLE_BYTES].decode(errors="replace")
        if BARE_CARRIAGE_RETURN.search(sample) and BARE_CARRIAGE_RETURN.search(QUOTED_FIELD.sub("", sample)):
            source = InputSource(source.name, re.sub(rb"\r\n?", b"\n", source.content))
        head = _read_head(source)
        self.is_separator_inferred = separator is None
        self.separator = infer_separator(source.name, head) if separator is None else parse_separator(separator)
        # With single spaces, two in a row enclose an empty cell, and every line has the same field count.
        self.is_aligned = self.separator == " " and len(set(self._count_fields(head)) - {0}) > 1
        if self.is_aligned:
            source = InputSource(source.name, _collapse_spaces(str(source.content, "utf-8-sig")).encode())
            head = _read_head(source)
        self._source, self.head = source, head
        self._tail = source.content[-TAIL_BYTES:].decode(errors="replace").partition("\n")[2]

        # Titles and footnotes are narrower or wider than the table, and Polars uses the first line's width.
        self.head_field_counts = field_counts = self._count_fields(head)
        if not any(field_counts):
            raise InputError(f"{source.name} is empty.")
        self.width = max(field_counts + self._count_fields(self._tail))
        self._is_first_line_widest = field_counts[0] == self.width
        self.is_large = self._is_first_line_widest and len(source.content) > SAMPLE_BYTES
        validate_table_size(source.name, 0, self.width)
        if len(source.content) > min(MAX_ROW_COUNT, MAX_CELL_COUNT // self.width):
            row_count = (
                source.content[:SAMPLE_BYTES].count(b"\n")
                * len(source.content)
                // min(len(source.content), SAMPLE_BYTES)
            )
            validate_table_size(source.name, row_count, self.width)

    def read_grid(self) -> Table:
        """Return every cell as text."""
        try:
            if self._is_first_line_widest:
                return self._make_grid(self._parse(self._source.path_or_bytes))
            first_line = f"x{self.separator * (self.width - 1)}\n".encode()
            content = bytes(self._source.content).removeprefix(codecs.BOM_UTF8)
            return self._make_grid(self._parse(first_line + content).slice(1))
        except pl.exceptions.ComputeError, pl.exceptions.SchemaError:
            self.validate_field_counts(self.width, slice(0, None))
            raise

    def read_head_and_tail(self) -> Table:
        """Return the cells of the first and last lines as text."""
        return self._make_grid(self._parse(f"{self.head}\n{self._tail}".encode()))

    def read_body(self, dtypes: Sequence[type[pl.DataType]]) -> pl.DataFrame:
        """Return the cells below the first line, with one of `dtypes` for each column."""
        return self._parse(self._source.path_or_bytes, skip_rows=1, schema_overrides=dtypes)

    def validate_field_counts(self, expected: int, lines: slice) -> None:
        """Raise if one of `lines` has more fields than `expected`, or fewer in an aligned file."""
        counts = self._count_fields(str(self._source.content, "utf-8-sig"), None)
        for line, count in enumerate(counts[lines], start=lines.start + 1):
            if count > expected or (self.is_aligned and 1 < count < expected):
                advice = (
                    "Write NA in empty cells, and quote values that contain spaces."
                    if self.is_aligned
                    else f"A value that contains {self.separator!r} needs quotes; or, if that is not the "
                    "separator, give `separator`."
                )
                raise InputError(
                    f"In {self._source.name}, line {line}: there are {count} fields, but the header has "
                    f"{expected}. {advice}"
                )

    def _make_grid(self, cells: pl.DataFrame) -> Table:
        return Table(cells, self._source.name, is_text=True, separator=self.separator, notes=self._notes)

    def _parse(self, content: Path | bytes, **options: Any) -> pl.DataFrame:
        cells = pl.read_csv(
            content,
            separator=self.separator,
            has_header=False,
            null_values=[""],
            infer_schema=False,
            glob=False,
            **options,
        )
        return cells if self._source.content.find(ESCAPE_PREFIX.encode(), 0) < 0 else unescape_formulas(cells)

    def _count_fields(self, text: str, line_count: int | None = HEADER_SEARCH_ROWS) -> list[int]:
        counts: list[int] = []
        with suppress(csv.Error):
            rows = csv.reader(io.StringIO(text, newline=None), delimiter=self.separator)
            counts.extend(map(len, islice(rows, line_count)))
        return counts


def _read_head(source: InputSource) -> str:
    """Return the first HEADER_SEARCH_ROWS lines."""
    *lines, rest = source.content[:SAMPLE_BYTES].split(b"\n", HEADER_SEARCH_ROWS)
    if not lines or (len(lines) < HEADER_SEARCH_ROWS and len(source.content) <= SAMPLE_BYTES):
        lines.append(rest)
    return b"\n".join(lines).decode("utf-8-sig", "replace")


def _collapse_spaces(text: str) -> str:
    """Return `text` with one space between fields. A comment is one field, unless it is the header."""

    def split_lines() -> Iterator[list[str]]:
        return csv.reader(map(str.strip, text.splitlines()), delimiter=" ", skipinitialspace=True)

    widths = Counter(len(row) for row in islice(split_lines(), HEADER_SEARCH_ROWS) if row and row[0][:1] != "#")
    width = max(widths, key=widths.__getitem__, default=0)
    output = io.StringIO()
    writer = csv.writer(output, delimiter=" ", lineterminator="\n")
    for row, following in pairwise(chain(split_lines(), [[]])):
        if row and row[0].startswith("#"):
            names = list(filter(None, [row[0].lstrip("#"), *row[1:]]))
            is_header = len(names) == width == len(following) and not following[0].startswith("#")
            row = names if is_header else [" ".join(row)]
        writer.writerow(row)
    return output.getvalue()
