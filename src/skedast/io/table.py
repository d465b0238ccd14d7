"""`Table`: the user's rows, with their source locations for error messages."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

import numpy as np
import polars as pl

from skedast.data.calendar import format_timestamps
from skedast.data.frames import FrameSchema
from skedast.data.time_zones import get_native_zone, get_zone, label_instants
from skedast.errors import MAX_LISTED_NAMES, InputError, make_unknown_name_error
from skedast.numerics.arrays import BoolArray, IntArray

UNNAMED_PREFIX = "Unnamed: "  # the pandas name for a column with no header
MAX_ROW_COUNT, MAX_COLUMN_COUNT, MAX_CELL_COUNT = 200_000_000, 100_000, 1_000_000_000
SAMPLE_ROW_COUNT = 50_000
HEADER_SEARCH_ROWS = 500
MAX_PREVIEW_LENGTH = 60  # characters of a skipped row


@dataclass(frozen=True)
class Table:
    frame: pl.DataFrame
    name: str  # a file's path, or a label such as "the data"
    frame_schema: FrameSchema = field(default_factory=FrameSchema)
    is_text: bool = False  # read from CSV or a sheet: any text column may hold numbers
    source_rows: IntArray | None = None  # each row's original index, if any rows were dropped
    index: IntArray | None = None  # a pandas integer index, used as the times if no column has any
    separator: str | None = None  # of a CSV file, whose rows are named by line
    first_row_number: int = 1  # the first row's number in the source
    decimal: str | None = None  # the decimal mark, if the user specified it
    notes: tuple[str, ...] = ()  # what was skipped or assumed
    footer: tuple[str, ...] = ()  # the cells below the table, whose totals may show how numbers are written
    aliases: dict[str, str] = field(default_factory=dict)  # maps names in other header rows to column names
    time_parts: dict[str, str] = field(default_factory=dict)  # by time part: the column that was joined into the time
    # By column: the zone of instants whose Polars label does not give it, such as +05:30.
    zones: dict[str, str] = field(default_factory=dict)
    # Of a sheet: the text cells with a point beside a digit. Every other plain decimal is a numeric cell.
    text_numbers: pl.Series | None = None
    uses_1904_epoch: bool = False  # of a sheet: its serial days count from 1904

    @cached_property
    def has_comma_numbers(self) -> bool:
        """Whether the first rows have a comma between digits. Cached for wide tables."""
        texts = [column.head(HEADER_SEARCH_ROWS) for column in self.frame if column.dtype == pl.String]
        return bool(texts) and bool(pl.concat(texts).str.contains(r"\d,\d").any())

    @property
    def row_label(self) -> str:
        return "line" if self.separator else "row"

    def format_row_location(self, row: int) -> str:
        original = row if self.source_rows is None else self.source_rows[row]
        return f"{self.row_label} {original + self.first_row_number}"

    def make_error(self, problem: str, column: str | None = None, row: int | None = None) -> InputError:
        location = [self.name]
        location += [] if column is None else [f"column {column!r}"]
        location += [] if row is None else [self.format_row_location(int(row))]
        return InputError(f"In {', '.join(location)}: {problem}")

    def add_notes(self, *notes: str) -> Table:
        return replace(self, notes=(*self.notes, *notes))

    def add_skipped_rows_note(self, rows: Sequence[int] | IntArray, context: str) -> Table:
        """Return the table with a note on the skipped `rows`, which quotes the first and ends with `context`."""
        if not len(rows):
            return self
        text = ", ".join(str(cell) for cell in self.frame.row(int(rows[0])) if cell is not None)
        text = text[:MAX_PREVIEW_LENGTH] + "..." * (len(text) > MAX_PREVIEW_LENGTH)
        suffix = f" and {len(rows) - 1:,} more" * (len(rows) > 1)
        return self.add_notes(f"Skipped {self.format_row_location(int(rows[0]))} ({text!r}){suffix} {context}.")

    def find_column(self, name: object) -> str | None:
        """Return the column `name`, or the only one that matches it ignoring case and spacing, or None."""
        columns = self.frame.columns
        if str(name) in columns:
            return str(name)
        words = str(name).casefold().split()
        matches = [column for column in columns if column.casefold().split() == words]
        matches = matches or [self.aliases[alias] for alias in self.aliases if alias.casefold().split() == words]
        return matches[0] if len(matches) == 1 and matches[0] in columns else None

    def resolve_column(self, name: object, keyword: str | None = None) -> str:
        """Return `find_column(name)`, which must exist. `keyword` is the parameter that gave `name`."""
        if (column := self.find_column(name)) is None:
            error = make_unknown_name_error("column", name, self.frame.columns, keyword, max_count=MAX_LISTED_NAMES)
            raise self.make_error(str(error))
        return column

    def select_columns(self, names: Sequence[str]) -> pl.DataFrame:
        """Return the columns `names`; if there are none, a frame with no columns."""
        return pl.DataFrame([self.frame[name] for name in names] or None)

    def get_zone(self, name: str) -> str | None:
        """Return the time zone of column `name`, or None if it is not zoned."""
        zone = self.zones.get(name) or get_native_zone(self.frame_schema.dtypes.get(name))
        return get_zone(self.frame.schema[name], zone)

    def with_zone(self, times: pl.Series, zone: str) -> Table:
        """Return the table with the instants `times` as a column in `zone`."""
        return replace(self.with_columns(label_instants(times, zone)), zones=self.zones | {times.name: zone})

    def format_time(self, name: str, row: int) -> str:
        return str(format_timestamps(self.frame[name].slice(row, 1), self.get_zone(name))[0])

    def has_values(self, name: str) -> bool:
        column = self.frame[name]
        return bool(column.is_not_nan().any() if column.dtype.is_float() else column.count())

    def with_columns(self, *columns: pl.Series) -> Table:
        frame = self.frame.clone()
        for column in columns:
            if column.name in frame:
                frame.replace_column(frame.get_column_index(column.name), column)
            else:
                frame.insert_column(frame.width, column)
        return replace(self, frame=frame)

    def strip_whitespace(self, names: Sequence[str], max_rows: int = MAX_ROW_COUNT) -> Table:
        """Strip the text columns `names`. To avoid copies, skip those with no padding in the first `max_rows` rows."""
        if not self.is_text or not names:
            return self
        text = pl.col(pl.String)
        is_padded = (
            self.select_columns(names)
            .head(max_rows)
            .select((text.str.starts_with(" ") | text.str.ends_with(" ")).any())
        )
        padded = (self.frame[column.name] for column in is_padded if column.item())
        return self.with_columns(*(column.str.strip_chars().replace("", None) for column in padded))

    def filter_rows(self, mask: BoolArray) -> Table:
        source_rows = np.flatnonzero(mask) if self.source_rows is None else self.source_rows[mask]
        return replace(self, frame=self.frame.filter(mask), source_rows=source_rows)

    def drop_empty_rows(self) -> Table:
        if any(not column.has_nulls() for column in self.frame):
            return self
        return self.filter_rows(~self.frame.select(pl.all_horizontal(pl.all().is_null())).to_series().to_numpy())


def factorize_strings(text: pl.Series) -> tuple[pl.Series, pl.Series, IntArray]:
    """Return the distinct strings in order of appearance, each row's code, and each code's index into them."""
    codes = text.cast(pl.Categorical).to_physical()
    # The first rows often contain every distinct string.
    first_rows, max_code = codes.head(SAMPLE_ROW_COUNT).arg_unique(), cast(int, codes.max())
    first_rows = first_rows if len(first_rows) == max_code + 1 else codes.arg_unique()
    indices = np.zeros(max_code + 1, np.int64)
    indices[codes.gather(first_rows).to_numpy()] = np.arange(len(first_rows))
    return text.gather(first_rows), codes, indices


def validate_table_size(name: str, row_count: int, column_count: int) -> None:
    for kind, size, limit in (
        ("rows", row_count, MAX_ROW_COUNT),
        ("columns", column_count, MAX_COLUMN_COUNT),
        ("cells", row_count * column_count, MAX_CELL_COUNT),
    ):
        if size > limit:
            raise InputError(f"{name} has {size:,} {kind}; the limit is {limit:,}. Split the data.")
