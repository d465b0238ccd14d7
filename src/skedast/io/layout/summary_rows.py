"""Detect rows that are not observations: subtotals, repeated headers and lower-frequency periods."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from skedast.errors import format_names
from skedast.io.parsing.column_keywords import SUBTOTAL_PATTERN
from skedast.io.parsing.number_parsing import NA_STRINGS, NUMBER_LIKE_PATTERN
from skedast.io.parsing.time_parsing import classify_periods
from skedast.io.partition_consensus import reduce_across_partitions, sum_across_partitions
from skedast.io.table import Table

ANNUAL_PERIOD_PATTERN = r"^\s*(?:\d{4}\W?)?(?:M13|Q05|S03)\s*$"
PAGE_NUMBER_PATTERN = r"\b(?:page|seite|p[aá]gina) \d"
MIN_COARSER_PERIODS = 2  # a single year among months is a typo
MULTIPLE_TABLES_MESSAGE = (
    "a new header starts here, so the file contains several tables. Save each in its own file or sheet."
)
MAX_COMPARED_COLUMNS = 30


def reject_stacked_tables(table: Table) -> None:
    """Raise at a row of new column names that follows a blank or title row, or starts like the header."""
    names = table.frame.columns[:MAX_COMPARED_COLUMNS]
    if not table.is_text or len(names) < 2:
        return
    cells = [pl.col(name).cast(pl.String).str.strip_chars().str.to_lowercase() for name in names]
    is_number = [cell.str.contains(r"^\W*\d").fill_null(False) for cell in cells]
    is_new_name = [
        ~cell.is_in(NA_STRINGS) & ~pl.lit(name.lower()).str.contains(cell, literal=True) & number.shift(-1)
        for name, cell, number in zip(names, cells, is_number, strict=True)
    ]
    cell_count = pl.sum_horizontal(cell.is_not_null() for cell in cells)
    follows_break = (cell_count.shift(1) < 2) | (cells[0] == names[0].lower())
    if table.source_rows is not None:
        follows_break |= pl.lit(pl.Series(table.source_rows)).diff() > 1
    is_header = follows_break & (cell_count > 1) & ~pl.any_horizontal(is_number) & pl.any_horizontal(is_new_name)
    if len(rows := table.frame.select(is_header).to_series().arg_true()):
        raise table.make_error(MULTIPLE_TABLES_MESSAGE, row=rows[0])


def reject_titled_headers(table: Table, header: Sequence[str | None], preamble: set[str]) -> None:
    """Raise at a repetition of `header` below a new title, such as "Store B".

    Page numbers, subtotals, and lines that are also in `preamble` or the footer are not new titles.
    """
    frame = table.frame
    if not 0 < frame.width - 1 <= sum(column.has_nulls() for column in frame):  # a title row has one cell
        return
    matches = [pl.nth(index) == name for index, name in enumerate(header[:MAX_COMPARED_COLUMNS]) if name]
    if not matches or not (is_header := frame.select(pl.all_horizontal(matches)).to_series()).any():
        return
    cell_count = pl.sum_horizontal(pl.all().is_not_null())
    rows = frame.select(cell_count=cell_count, text=pl.coalesce(pl.all()), is_header=is_header).with_row_index()
    text = pl.col("text").str.replace_all(r"\s+", " ")
    is_known = text.is_in([*preamble, *table.footer]) | text.str.contains(f"{SUBTOTAL_PATTERN}|{PAGE_NUMBER_PATTERN}")
    is_title = (pl.col("cell_count") == 1) & ~is_known & text.str.contains(r"^\W*\p{L}")
    rows = rows.filter(pl.col("cell_count") > 0).filter(pl.col("is_header") & is_title.shift())
    if len(rows):
        raise table.make_error(MULTIPLE_TABLES_MESSAGE, row=rows["index"][0])


def drop_summary_rows(table: Table, time: str) -> Table:
    """Drop subtotals, comments and repeated headers. Scans every cell, so call it only if `time` fails to parse."""
    reject_stacked_tables(table)
    column = table.frame[time]
    texts = [pl.col(name).str.strip_chars() for name, dtype in table.frame.schema.items() if dtype == pl.String]
    if not texts:
        return table
    time_text = pl.col(time).cast(pl.String).str.strip_chars()
    lacks_time = ~time_text.str.contains(r"\d").fill_null(False) | time_text.str.contains(SUBTOTAL_PATTERN).fill_null(
        False
    )
    is_total = pl.any_horizontal(text.str.contains(SUBTOTAL_PATTERN) for text in texts)
    is_header = time_text.str.strip_prefix("\N{BYTE ORDER MARK}") == time
    is_note = pl.sum_horizontal(pl.all().is_not_null()) == pl.sum_horizontal(
        text.is_not_null() & ~text.str.contains(r"^\W*\d") for text in texts
    )
    is_comment = texts[0].str.starts_with("#") & (pl.sum_horizontal(pl.all().is_not_null()) == 1)
    is_summary = (lacks_time & (is_total | is_note)) | is_header | is_comment
    if table.is_text and column.null_count() == 1:  # a total with no label, in the last row
        is_numbers = pl.all_horizontal(text.str.contains(NUMBER_LIKE_PATTERN).fill_null(True) for text in texts)
        is_summary |= time_text.is_null() & is_numbers & (pl.int_range(pl.len()) == pl.len() - 1)
    table = _drop_rows_with_note(table, table.frame.select(is_summary.fill_null(False)).to_series(), "among the data")
    table = drop_annual_rows(table, time)
    return _drop_coarser_periods(table, time) if column.dtype == pl.String else table


def describe_total_series(ids: pl.DataFrame) -> list[str]:
    """Return a note on the series whose `ids` suggest a total, which a sum across series would count twice."""
    texts = [column.cast(pl.String) for column in ids if column.dtype in (pl.String, pl.Categorical, pl.Enum)]
    local_totals = [text.filter(text.str.contains(SUBTOTAL_PATTERN)) for text in texts]
    other_counts = [
        sum_across_partitions("non-total ids", len(text) - len(totals))
        for text, totals in zip(texts, local_totals, strict=True)
    ]
    global_totals = [
        reduce_across_partitions("total ids", partial(set, totals), _merge_sets, sorted, is_binding=False)
        for totals in local_totals
    ]
    names = [name for totals, count in zip(global_totals, other_counts, strict=True) if count for name in totals]
    note = (
        f"Kept {format_names(names, 4)} among the series, though the name suggests a total of the others. "
        "Leave it out of any sum across series."
    )
    return [note] * bool(names)


def _merge_sets(sets: list[set[str]]) -> set[str]:
    return set().union(*sets)


def drop_annual_rows(table: Table, period: str) -> Table:
    """Drop the annual averages that statistics offices list as month M13, quarter Q05 or half-year S03."""
    if (column := table.frame[period]).dtype not in (pl.String, pl.Categorical, pl.Enum):
        return table
    is_annual = column.cast(pl.String).str.contains(ANNUAL_PERIOD_PATTERN).fill_null(False)
    return table if is_annual.all() else _drop_rows_with_note(table, is_annual, "with values for a whole year")


def _drop_coarser_periods(table: Table, time: str) -> Table:
    """Keep only the highest frequency, if column `time` mixes years, half-years, quarters and months."""
    text = table.frame[time]
    distinct = text.drop_nulls().unique()
    if distinct.is_empty():
        return table
    frequencies = classify_periods(distinct)
    present = [frequency for frequency in ("month", "quarter", "half", "year") if frequency in frequencies]
    if frequencies.has_nulls() or len(present) < 2 or (frequencies != present[0]).sum() < MIN_COARSER_PERIODS:
        return table
    is_coarser = text.is_in(distinct.filter(frequencies != present[0]).implode()).fill_null(False)
    return _drop_rows_with_note(table, is_coarser, f"with periods longer than a {present[0]}")


def _drop_rows_with_note(table: Table, is_dropped: pl.Series, description: str) -> Table:
    if not is_dropped.any():
        return table
    return table.add_skipped_rows_note(np.flatnonzero(is_dropped.to_numpy()), description).filter_rows(
        ~is_dropped.to_numpy()
    )
