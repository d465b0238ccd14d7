"""Infer column names from the rows above the data, which may hold titles, groups, names, codes and units."""

import re
from collections import Counter
from typing import NamedTuple

from skedast.data.frames import DEFAULT_TIME_NAME
from skedast.io.parsing.column_keywords import is_time_name
from skedast.io.table import UNNAMED_PREFIX

type CellRow = list[str | None]

UNIT_PATTERN = re.compile(
    r"[(\[].*[)\]]|\W+|.{0,3}[%°€$£¥].{0,3}|\w{1,3}/\w{1,3}|EUR|USD|GBP|CHF|JPY|[kMG]Wh?|kg|mm|hPa|(?i:units?|number)"
)
COMMENT_PREFIX = re.compile(r"^#\s+")


class ParsedHeader(NamedTuple):
    names: list[str]
    row_indices: list[int]  # of the rows that the names come from
    aliases: dict[str, str]


def infer_column_names(
    preamble: list[CellRow], is_used: list[bool], time_index: int | None, is_header_last: bool
) -> ParsedHeader:
    """Infer the column names from `preamble`. If `is_header_last`, its last row is known to be the header."""
    used = [index for index, has_data in enumerate(is_used) if has_data] or list(range(len(is_used)))
    # The header cell of the time or first label column is often empty, or contains a title.
    value_indices = (
        [index for index in used[1:] if index != time_index] or [index for index in used if index != time_index] or used
    )
    cell_counts = [sum(bool(row[index]) for index in value_indices) for row in preamble]
    full_rows = [row for row, count in enumerate(cell_counts) if count and count == max(cell_counts)]
    if not full_rows and not (preamble and len(used) == 1 and any(preamble[-1])):
        return ParsedHeader([f"column_{index + 1}" for index in range(len(is_used))], [], {})
    last_row = len(preamble) - 1 if is_header_last or not full_rows else full_rows[-1]
    block = _find_row_block(preamble, last_row)
    main_row = (
        last_row
        if is_header_last
        else _select_header_row(
            preamble, [row for row in full_rows if row in block] or [last_row], value_indices, time_index
        )
    )

    rows = _select_distinguishing_rows(preamble, main_row, block, used)
    parts = [
        preamble[row] if row == main_row or len(rows) == 1 else _fill_merged_cells(preamble[row], value_indices)
        for row in rows
    ]
    names = [" ".join(dict.fromkeys(filter(None, cells))) for cells in zip(*parts, strict=True)]
    names[0] = COMMENT_PREFIX.sub("", names[0])
    for index in used:
        others = [(row, cell) for row in block if (cell := preamble[row][index])]
        if index == time_index and names[index] and not is_time_name(names[index]):
            others = [(row, cell) for row, cell in others if is_time_name(cell) and not cell_counts[row]]
            # Labels such as "Ticker" and "Series ID" describe their header row, not the time column.
            is_row_label = len([row for row in block if row >= main_row]) > 2 and DEFAULT_TIME_NAME not in names
            names[index] = "" if others else DEFAULT_TIME_NAME if is_row_label else names[index]
        if not names[index] and others:
            row, names[index] = others[-1]
            rows = sorted({*rows, row})
    names = [name or f"{UNNAMED_PREFIX}{index}" for index, name in enumerate(names)]
    return ParsedHeader(names, rows, _build_aliases([preamble[row] for row in block if row not in rows], names))


def _find_row_block(preamble: list[CellRow], row: int) -> range:
    """Return the range of consecutive nonblank rows that contains `row`."""
    blank_rows = [-1, *(index for index, cells in enumerate(preamble) if not any(cells)), len(preamble)]
    return range(
        max(index for index in blank_rows if index < row) + 1, min(index for index in blank_rows if index > row)
    )


def _select_header_row(
    preamble: list[CellRow], full_rows: list[int], value_indices: list[int], time_index: int | None
) -> int:
    def is_unit_row(row: int) -> bool:
        return 2 * sum(bool(UNIT_PATTERN.fullmatch(preamble[row][index] or "")) for index in value_indices) > len(
            value_indices
        )

    full_rows = [row for row in full_rows if not is_unit_row(row)] or full_rows[:1]
    full_rows = [row for row in full_rows if not COMMENT_PREFIX.match(preamble[row][0] or "")] or full_rows[-1:]
    time_cells = {row: preamble[row][time_index or 0] for row in full_rows}
    time_rows = [
        row for row in full_rows if is_time_name(time_cells[row] or "") and len((time_cells[row] or "").split()) < 3
    ]
    # "Export date,2024-03-01" is file metadata.
    if time_rows := [
        row for row in time_rows if not (preamble[row][value_indices[0]] or "")[:1].isdigit() or row == full_rows[-1]
    ]:
        return time_rows[0]
    is_bottom = all(not any(cells) or is_unit_row(row) for row, cells in enumerate(preamble) if row > full_rows[-1])
    return full_rows[-1] if is_bottom and time_cells[full_rows[0]] and time_cells[full_rows[-1]] else full_rows[0]


def _select_distinguishing_rows(preamble: list[CellRow], main_row: int, block: range, used: list[int]) -> list[int]:
    """Return `main_row` and as few of its neighbors as make the column names unique."""

    def count_distinct_names(rows: list[int]) -> int:
        filled = [_fill_merged_cells(preamble[row], used) for row in rows]
        return len({tuple(cells[index] for cells in filled) for index in used})

    rows = [main_row]
    for row in sorted(block, key=lambda row: abs(row - main_row - 0.25)):
        name_counts = Counter(tuple(preamble[other][index] for other in rows) for index in used)
        if any(count > 1 and any(name) for name, count in name_counts.items()) and count_distinct_names(
            [*rows, row]
        ) > count_distinct_names(rows):
            rows.append(row)
        if count_distinct_names(rows) == len(used):
            break
    return sorted(rows)


def _fill_merged_cells(row: CellRow, indices: list[int]) -> CellRow:
    """Forward-fill `row` at `indices`, since a merged cell stores its text only in its first column."""
    filled, last = list(row), None
    for index in indices:
        filled[index] = last = row[index] or last
    return filled


def _build_aliases(rows: list[CellRow], names: list[str]) -> dict[str, str]:
    pairs = [(cell, name) for row in rows for cell, name in zip(row, names, strict=True) if cell]
    counts = Counter(cell for cell, _ in pairs)
    return {cell: name for cell, name in pairs if counts[cell] == 1}
