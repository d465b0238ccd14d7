"""Reshape a wide table with one column per period to long format."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from skedast.data.frames import DEFAULT_TIME_NAME, DEFAULT_VALUE_NAME
from skedast.data.ids import format_ids
from skedast.errors import format_names
from skedast.io.layout.summary_rows import MULTIPLE_TABLES_MESSAGE
from skedast.io.parsing.column_keywords import MONTH_NUMBERS, TIME_NAMES, is_time_name, parse_time_part, tokenize_name
from skedast.io.parsing.id_inference import is_id_name
from skedast.io.parsing.multi_column_times import find_time_parts, is_year_column
from skedast.io.parsing.number_parsing import is_numeric_text, sample_column
from skedast.io.parsing.time_columns import is_time_column
from skedast.io.parsing.time_parsing import match_date_like
from skedast.io.table import UNNAMED_PREFIX, Table, validate_table_size

# Column names for each kind of period. Group 1 captures the period.
YEAR_COLUMN_PATTERN = re.compile(
    r"(?i)(?:FY|X|Y|YR)? ?((?:1[89]|2[01])\d\d(?:0[1-9]|1[0-2])?(?:[0-3]\d)?)(?:\.0| ?[\[(*].*)?"
)
STEP_COLUMN_PATTERN = re.compile(r"(?i)(?:[dqtw]|wk|day|week|month|period)[ _]?(\d+)")
QUARTER_COLUMN_PATTERN = re.compile(r"(?i)(Q[1-4])")
CLOCK_COLUMN_PATTERN = re.compile(r"(\d\d?:\d\d(?::\d\d)?)(?: ?- ?[\d:]+)?")
DATE_CANDIDATE_PATTERN = re.compile(r"\d{4}|\d\d?\D+\d\d|^\w{3,9}\W\d\d$")


class PeriodColumns(NamedTuple):
    kind: str  # the name of the resulting column
    names: list[str]
    labels: list[str]

    @property
    def is_regular(self) -> bool:
        """Whether the names are unlikely to be a row of values, such as 2012, 1987, 2050."""
        if not all(name.replace(".", "").isdigit() for name in self.names):
            return True
        steps = np.diff([int(label) for label in self.labels])
        return bool((steps > 0).all() or (steps < 0).all()) and np.median(np.abs(steps)) in (1, 2, 5, 10)


def find_period_columns(names: Sequence[str], has_dates: bool) -> PeriodColumns | None:
    """Return the `names` that are periods, if several are. If `has_dates`, years and steps are series names."""
    candidates = []
    if len(dated := [name for name in names if DATE_CANDIDATE_PATTERN.search(name)]) > 1:
        dated = pl.Series(dated).filter(match_date_like(pl.Series(dated))).to_list()
        candidates.append(PeriodColumns(DEFAULT_TIME_NAME, dated, dated))
    patterns = (
        {"hour": CLOCK_COLUMN_PATTERN}
        if has_dates
        else {"year": YEAR_COLUMN_PATTERN, "quarter": QUARTER_COLUMN_PATTERN, "step": STEP_COLUMN_PATTERN}
    )
    for kind, pattern in patterns.items():
        matches = [match for name in names if (match := pattern.fullmatch(name))]
        candidates.append(PeriodColumns(kind, [match[0] for match in matches], [match[1] for match in matches]))
    if not has_dates:
        months = [name for name in names if "".join(tokenize_name(name)) in MONTH_NUMBERS]
        candidates.append(PeriodColumns("month", months, months))
    # If there are monthly columns, annual and quarterly ones are totals.
    finest = [group for group in candidates if group.kind in (DEFAULT_TIME_NAME, "month") and len(group.names) > 2]
    best = max(finest or candidates, key=lambda periods: len(periods.names))
    return best if len(best.names) > 1 else None


def unpivot_periods(table: Table) -> tuple[Table, str | None]:
    """Return `table` in long format and the name of its value column; or `table` and None if it is not wide."""
    names = table.frame.columns
    if len(names) < 3 or not (find_period_columns(names, False) or find_period_columns(names, True)):
        return table, None
    # Above labels, a name such as TIME describes the header row and not its own column.
    row_header = next((name for name in names[:2] if is_time_name(name) and _has_only_words(table.frame[name])), None)
    dated = (
        name
        for name in names[:8]
        if name != row_header and (is_time_column(table.frame[name]) or name.lower() in TIME_NAMES)
    )
    periods = find_period_columns(names, has_dates=any(dated))
    if periods is None:
        return table, None
    table = table.drop_empty_rows()
    period_names = set(periods.names)
    others = [column for column in table.frame if column.name not in period_names and column.count()]
    is_unnamed = others and (
        others[0].name == row_header
        or others[0].name.startswith(UNNAMED_PREFIX)
        or (others[0].name,) == table.frame_schema.index_names == (DEFAULT_TIME_NAME,)
    )
    if is_unnamed and _is_label(others[0]) and "series" not in names:  # the label column has no header
        others[0] = others[0].alias("series")
    _validate_row_labels(table, periods, others)
    if table.is_text:
        is_header = pl.all_horizontal(pl.col(name).cast(pl.String) == name for name in periods.names[:4])
        if len(repeats := table.frame.select(is_header).to_series().arg_true()):
            raise table.make_error(MULTIPLE_TABLES_MESSAGE, row=repeats[0])
    row_count, period_count = len(table.frame), len(periods.names)
    validate_table_size(table.name, row_count * period_count, len(others) + 2)

    cells = table.frame.select(periods.names)
    is_numeric = all(dtype.is_numeric() or dtype == pl.Null for dtype in cells.dtypes)
    values = pl.concat(cells.cast(pl.Float64 if is_numeric else pl.String).get_columns())
    row, period = np.repeat(np.arange(row_count), period_count), np.tile(np.arange(period_count), row_count)
    used_names = {column.name for column in others}
    time, value = (name + "_" * (name in used_names) for name in (periods.kind, DEFAULT_VALUE_NAME))
    # An empty label, such as a country's province, is still a valid id.
    columns = [(column.fill_null("") if _is_label(column) else column).gather(row) for column in others]
    columns += [pl.Series(time, periods.labels).gather(period), values.gather(period * row_count + row).alias(value)]
    source_rows = row if table.source_rows is None else table.source_rows[row]
    table = replace(table, frame=pl.DataFrame(columns), source_rows=source_rows, index=None)
    if periods.kind == "year" and len(periods.labels[0]) == 4 and not find_time_parts(table, (), ()):
        table = table.with_columns(table.frame[time] + "-01-01")
    return table.add_notes(f"Took the columns {periods.names[0]!r} to {periods.names[-1]!r} as times."), value


def _has_only_words(column: pl.Series) -> bool:
    """Return whether `column` is text with neither times nor time parts, such as month names."""
    if column.dtype != pl.String or is_time_column(column):
        return False
    labels = sample_column(column)
    is_time_part = [
        label[:1].isdigit() or "".join(tokenize_name(label)) in MONTH_NUMBERS or QUARTER_COLUMN_PATTERN.match(label)
        for label in labels
    ]
    return 2 * sum(map(bool, is_time_part)) < len(labels)


def _is_label(column: pl.Series) -> bool:
    return column.dtype == pl.String and not is_numeric_text(column)


def _validate_row_labels(table: Table, periods: PeriodColumns, others: list[pl.Series]) -> None:
    """Raise unless `others` identify each row, since columns such as t1, t2 or Jan, Feb could also be series."""
    has_year = any(parse_time_part(column.name) == "year" or is_year_column(column) for column in others)
    has_names = any(
        is_id_name(column.name) or not (column.dtype.is_numeric() or is_numeric_text(format_ids(column)))
        for column in others
        if not column.dtype.is_nested()
    )
    if periods.kind in ("month", "quarter") and not has_year:
        remedy = "Add the year to their names, or a column of years"
    elif len(table.frame) > 1 and not (has_names or (others and periods.kind != "step")):
        remedy = "Add a column that names each row's series"
    else:
        return
    raise table.make_error(
        f"the times run across the columns ({format_names(periods.names, 2)}). {remedy}; or, if these columns "
        "are series, name the `time` or the `target`."
    )
