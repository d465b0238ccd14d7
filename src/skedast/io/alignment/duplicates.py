"""Rows that share a series and a time: their merge rules, and the error for conflicting values."""

import polars as pl

from skedast.data.covariates import Covariate
from skedast.io.alignment.row_sorting import SortedRows, find_first_conflict
from skedast.io.table import Table


def get_duplicate_rule(covariate: Covariate, duplicates: str | None) -> str:
    """Return the rule that merges duplicates of `covariate`. Prices must not be summed, nor categories averaged."""
    if duplicates in ("first", "last"):
        return duplicates
    return "mean" if duplicates and covariate.kind == "numeric" else "first"


def validate_no_conflicts(table: Table, time_name: str, ids: pl.DataFrame, rows: SortedRows, hint: str = "") -> None:
    """Raise InputError if two of `rows` have the same series and position but different values."""
    if (conflict := find_first_conflict(rows)) is None:
        return
    series = f" for series {', '.join(map(str, ids.row(rows.groups[conflict])))!r}" if ids.width else ""
    locations = " and ".join(table.format_row_location(row) for row in rows.source_indices[conflict : conflict + 2])
    time = table.format_time(time_name, rows.source_indices[conflict])
    raise table.make_error(
        f"{locations} give different values{series} at {time}. "
        f'Merge such rows with `duplicates="sum"`, mean, first or last.{hint}'
    )
