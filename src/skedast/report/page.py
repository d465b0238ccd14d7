"""The structure of a report page, and the formatting of its numbers and tables."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from skedast.data.panel import Panel
from skedast.io.files.writing import format_times_and_ids
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_CHARTED_SERIES, MAX_TABLE_ROWS = 6, 10_000
MAX_TABLE_BYTES, CELL_MARKUP_BYTES, MAX_CELL_LENGTH = 3_500_000, 45, 160


class Chart(NamedTuple):
    title: str
    caption: str
    draw: Callable[[Figure], object]


class Section(NamedTuple):
    title: str
    sentences: Sequence[str] = ()
    charts: Sequence[Chart] = ()


class ReportTable(NamedTuple):
    title: str
    caption: str
    frame: pl.DataFrame
    is_overview: bool = False  # if True, it precedes the charts


class Page(NamedTuple):
    kind: str
    panel: Panel
    summary: Sequence[str]  # the first sentence is the headline
    notes: Sequence[str]
    tables: Sequence[ReportTable]
    # Called only when a file is written, so that the notebook view draws and fits nothing.
    iter_sections: Callable[[], Iterable[Section]]


class Cell(NamedTuple):
    text: str
    key: str = ""  # the sort key of a numeric cell


def format_number(value: float) -> str:
    """Format `value` with four significant digits, or with all integer digits from 1,000 to 1e15."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else str(value)
    return f"{value:,.0f}" if 1_000 <= abs(value) < 1e15 else f"{value + 0.0:.4g}"


def format_table_cells(frame: pl.DataFrame, zone: str | None, max_rows: int = MAX_TABLE_ROWS) -> list[list[Cell]]:
    """Format the first rows of `frame`, up to `max_rows` and MAX_TABLE_BYTES."""
    rows, size = [], 0
    for values in format_times_and_ids(frame.head(max_rows), zone).iter_rows():
        rows.append([_format_cell(value) for value in values])
        text = "".join(cell.text for cell in rows[-1])
        size += len(text.encode()) + 4 * sum(map(text.count, "<>&'\"")) + CELL_MARKUP_BYTES * len(values)
        if size > MAX_TABLE_BYTES:
            break
    return rows


def _format_cell(value: Any) -> Cell:
    if isinstance(value, bool):
        return Cell("yes" if value else "no")
    if isinstance(value, float):
        return Cell(format_number(value), f"{value:.9g}" if math.isfinite(value) else "")
    if isinstance(value, int):
        return Cell(str(value), str(value))
    text = "" if value is None else str(value)
    return Cell(text[:MAX_CELL_LENGTH] + "…" * (len(text) > MAX_CELL_LENGTH))


def argsort_by_priority(is_flagged: BoolArray, score: FloatArray) -> IntArray:
    """Return indices with flagged series first, then by descending `score`."""
    return np.lexsort((-np.nan_to_num(score, nan=-np.inf), ~is_flagged))


def select_charted_series(order: IntArray, is_drawable: BoolArray) -> list[int]:
    """Return all drawable series in index order, or if there are too many, the first ones in `order`."""
    indices = list(dict.fromkeys(order[is_drawable[order]].tolist()))
    return sorted(indices) if len(indices) <= MAX_CHARTED_SERIES else indices[:MAX_CHARTED_SERIES]


def build_selection_sections(panel: Panel, charted: Sequence[int], criterion: str) -> list[Section]:
    """Return a section that states the selection `criterion`, or none if all or no series are charted."""
    if len(charted) in (0, len(panel)):
        return []
    return [Section("Series that most need a look", [f"{len(charted)} of {len(panel):,} are charted: {criterion}."])]


def format_value_counts(heading: str, column: pl.Series) -> str:
    """Return a sentence with the number of series per value of `column`, most frequent first."""
    counts = column.drop_nulls().alias("value").value_counts().sort("count", "value", descending=[True, False])
    return f"{heading}: " + "; ".join(f"{value} ({count:,} series)" for value, count in counts.rows()) + "."


def drop_blank_columns(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.select(
        column for column in frame if column.count() and (column.dtype != pl.String or (column != "").any())
    )
