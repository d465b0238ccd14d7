"""Infer the role of each column: time, id, target or covariate."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from skedast.data.frames import DEFAULT_TIME_NAME
from skedast.errors import InputError, format_names
from skedast.io.layout.summary_rows import drop_summary_rows
from skedast.io.parsing.column_keywords import (
    START_KEYWORDS,
    TIME_NAMES,
    is_date_name,
    is_time_name,
    parse_time_part,
    tokenize_name,
)
from skedast.io.parsing.fiscal_years import describe_fiscal_years, parse_fiscal_years
from skedast.io.parsing.id_inference import TRANSACTION_KEYWORDS, infer_ids, infer_resampled_ids, is_id_name
from skedast.io.parsing.multi_column_times import reject_time_parts_as_ids
from skedast.io.parsing.number_parsing import (
    describe_thousands_points,
    is_numeric_text,
    sample_column,
    try_parse_integers,
)
from skedast.io.parsing.time_columns import (
    EPOCH_ENCODINGS,
    infer_epoch_format,
    is_compact_date_column,
    is_compact_time_column,
    is_time_column,
)
from skedast.io.parsing.time_parsing import FORMAT_HINT, TimeHints
from skedast.io.parsing.zoned_times import parse_time_column
from skedast.io.table import UNNAMED_PREFIX, Table

LABEL_NAME_PATTERN = re.compile(r"(?i)(^|[\W_])id$|^(index|level_\d+|__index_level_\d+__|dow|weekday|day_?of_?week)$")
DECIMAL_PATTERN = re.compile(r"-?\d*\.\d+")
MIN_CODE_DIGITS, MIN_ROWS_PER_CODE = 8, 4
# Last words of the names of code columns: always; after an entity; and entities, if the value is nearly constant.
CODE_SUFFIXES, NUMBER_SUFFIXES = {"id", "code", "sku"}, {"no", "nr", "num", "number"}
ENTITY_KEYWORDS = {"station", "meter", "sensor", "device", "site", "account", "contract", "serial", "zip", "postcode"}
STANDARD_ID_NAME, STANDARD_TIME_NAME, STANDARD_TARGET_NAME = "unique_id", "ds", "y"


@dataclass(frozen=True)
class ColumnRoles:
    """The column names for each role. None means that the role is inferred."""

    id: Sequence[str] | None = None
    time: str | None = None
    target: Sequence[str] | None = None
    known: Sequence[str] = ()
    past: Sequence[str] = ()
    static: Sequence[str] = ()  # may also be ids
    is_row_order: bool = False  # the table has several columns, but no time column

    @property
    def assigned_columns(self) -> list[str]:
        time = [self.time] if self.time else []
        static = [name for name in self.static if name not in (self.id or ())]
        return [*(self.id or ()), *time, *(self.target or ()), *self.known, *self.past, *static]


def resolve_names(table: Table, roles: ColumnRoles) -> ColumnRoles:
    """Return `roles` in the spelling of `table`, with the roles that the names unique_id, ds and y imply."""

    def resolve_columns(names: Sequence[str], keyword: str) -> list[str]:
        return list(dict.fromkeys(table.resolve_column(name, keyword) for name in names))

    roles = ColumnRoles(
        id=None if roles.id is None else resolve_columns(roles.id, "id"),
        time=None if roles.time is None else table.resolve_column(roles.time, "time"),
        target=resolve_columns(roles.target, "target") if roles.target else None,
        known=resolve_columns(roles.known, "known"),
        past=resolve_columns(roles.past, "past"),
        static=resolve_columns(roles.static, "static"),
    )
    for name in roles.assigned_columns:
        if roles.assigned_columns.count(name) > 1:
            raise table.make_error("it is named in two roles. Keep one of them.", name)
    unassigned = {name.lower(): name for name in table.frame.columns if name not in roles.assigned_columns}
    unassigned |= {name.lower(): name for name in roles.static if name.lower() == STANDARD_ID_NAME}
    if roles.id is None and STANDARD_ID_NAME in unassigned:
        roles = replace(roles, id=[unassigned[STANDARD_ID_NAME]])
    if roles.target is None and STANDARD_TARGET_NAME in unassigned:
        roles = replace(roles, target=[unassigned[STANDARD_TARGET_NAME]])
    return replace(roles, time=roles.time or unassigned.get(STANDARD_TIME_NAME))


def infer_roles(table: Table, roles: ColumnRoles, hints: TimeHints) -> tuple[Table, ColumnRoles]:
    """Return `table` with its times parsed, and `roles` with every unspecified role inferred."""
    time = find_time_column(table, roles)
    if time is None:
        return _add_row_number_times(table, roles)
    table = table.drop_empty_rows()
    if table.frame.is_empty():
        raise table.make_error("there are no rows of data.")
    try:
        parsed = parse_time_column(table, time, hints)
    except InputError:
        if (data_rows := drop_summary_rows(table, time)) is table or data_rows.frame.is_empty():
            raise
        table, parsed = data_rows, parse_time_column(data_rows, time, hints)
    if hints.format is None and (encoding := infer_epoch_format(table.frame[time])):
        parsed = parsed.add_notes(
            f"Took the numbers in {time!r} as {EPOCH_ENCODINGS[encoding].description}. "
            'If they are not, give `time_format="number"`.'
        )
    parsed = parsed.add_notes(*describe_fiscal_years(table.frame[time], parsed.frame[time]))
    return infer_ids_and_targets(parsed, replace(roles, time=time), hints)


def find_time_column(table: Table, roles: ColumnRoles) -> str | None:
    return roles.time or _find_date_column(table, roles) or _find_numeric_time_column(table, roles)


def _get_unassigned_columns(table: Table, roles: ColumnRoles) -> list[pl.Series]:
    assigned = set(roles.assigned_columns)
    return [table.frame.get_column(name) for name in table.frame.columns if name not in assigned]


def _find_date_column(table: Table, roles: ColumnRoles) -> str | None:
    unassigned = _get_unassigned_columns(table, roles)
    candidates = [column for column in unassigned if is_time_column(column)]
    if len(candidates) > 1:
        candidates = [column for column in candidates if column.n_unique() > 1] or candidates
    if len(candidates) > 1:
        candidates = [column for column in candidates if column.name.lower() in TIME_NAMES] or candidates
    if len(candidates) > 1:
        candidates = [column for column in candidates if START_KEYWORDS & set(tokenize_name(column.name))] or candidates
    if len(candidates) == 2 and _is_start_end_pair(*candidates):
        candidates = candidates[:1]
    if len(candidates) > 1:
        raise table.make_error(f"{format_names(c.name for c in candidates)} all contain times. Choose one with `time`.")
    return candidates[0].name if candidates else None


def _is_start_end_pair(starts: pl.Series, ends: pl.Series) -> bool:
    """Return whether most intervals end where the next one starts."""
    return starts.dtype == ends.dtype and 2 * (starts.slice(1) == ends.head(-1)).sum() > len(starts)


def _find_numeric_time_column(table: Table, roles: ColumnRoles) -> str | None:
    """Return the column whose name or integer values identify it as the time, or None."""
    unassigned = _get_unassigned_columns(table, roles)
    if len(unassigned) + len(roles.target or ()) < 2:
        return None
    by_name = {column.name.lower(): column.name for column in unassigned}
    parts = [column.name for column in unassigned if parse_time_part(column.name)]
    if named := [by_name[name] for name in TIME_NAMES if name in by_name]:
        return named[0]
    if named := [c.name for c in unassigned if is_date_name(c.name) and not c.dtype.is_float()]:
        return named[0]
    if len(parts) > 1:
        raise table.make_error(f"the time is split over {format_names(parts)}. Join them into one column of dates.")
    if parts:
        return parts[0]
    if named := [c.name for c in unassigned if is_time_name(c.name) and not c.dtype.is_float()]:
        return named[0]
    if fiscal := [column.name for column in unassigned[:4] if parse_fiscal_years(column) is not None]:
        return fiscal[0]
    has_ids = bool(roles.id) or any(map(_is_repeating_id, unassigned))
    for column in unassigned[:4] + unassigned[-1:]:
        if column.count() and infer_epoch_format(column.drop_nulls()):
            return column.name
        numbers = try_parse_integers(column) if table.is_text else column
        if numbers is None or not numbers.dtype.is_integer() or _is_repeating_id(column):
            continue
        is_index = column.name in table.frame_schema.index_names[-1:] and numbers.n_unique() > 1
        is_first = column is unassigned[0]
        if is_index or _is_integer_time(numbers.drop_nulls(), is_first, has_ids):
            return column.name
    return None


def _is_integer_time(numbers: pl.Series, is_first: bool, has_ids: bool) -> bool:
    """Return whether `numbers` are compact dates, or have a constant step in every series."""
    if len(numbers) < 3:
        return False
    if is_compact_date_column(numbers) or is_compact_time_column(numbers):
        return True
    steps = np.diff(numbers.cast(pl.Int64, strict=False).to_numpy())
    if has_ids:  # the rows may be sorted by time, then id
        steps = steps[steps != 0] if np.count_nonzero(steps) > 1 else steps
    median_step = np.median(steps)
    return bool((abs(median_step) == 1 or (is_first and median_step != 0)) and np.mean(steps == median_step) > 0.75)


def _add_row_number_times(table: Table, roles: ColumnRoles) -> tuple[Table, ColumnRoles]:
    """Add a time column of row numbers, for a table that has no times."""
    labels = [column for column in _get_unassigned_columns(table, roles) if not _is_numeric(table, column)]
    labels = [column for column in labels if column.dtype != pl.Boolean]
    if roles.id is None:
        roles = replace(roles, id=[c.name for c in _get_unassigned_columns(table, roles) if _is_repeating_id(c)])
    for column in labels:
        if column.name not in roles.assigned_columns:
            example = format_names(column.drop_nulls().head(2).cast(pl.String, strict=False))
            problem = f"no column could be read as times; {column.name!r} contains {example}."
            raise table.make_error(f"{problem} Name the column with `time`. {FORMAT_HINT}")
    name = DEFAULT_TIME_NAME if DEFAULT_TIME_NAME not in table.frame.columns else f"{DEFAULT_TIME_NAME}_"
    if roles.id:
        times = table.frame[list(roles.id)].select(pl.int_range(pl.len()).over(pl.all())).to_series()
    else:
        times = pl.Series(np.arange(len(table.frame)) if table.index is None else table.index)
    roles = replace(roles, time=name, is_row_order=len(table.frame.columns) > 1 and times[0] == 0)
    return infer_ids_and_targets(table.with_columns(times.alias(name)), roles)


def _is_repeating_id(column: pl.Series) -> bool:
    return is_id_name(column.name) and 2 * column.n_unique() <= len(column)


def _is_numeric(table: Table, column: pl.Series) -> bool:
    if column.dtype == pl.String and (table.is_text or not is_id_name(column.name)):
        return is_numeric_text(column)
    return column.dtype.is_numeric() or column.dtype == pl.Null


def infer_ids_and_targets(
    table: Table, roles: ColumnRoles, hints: TimeHints | None = None
) -> tuple[Table, ColumnRoles]:
    assert roles.time is not None
    unassigned = [
        column for column in _get_unassigned_columns(table, roles) if not column.name.startswith(UNNAMED_PREFIX)
    ]
    numeric = [column.name for column in unassigned if _is_numeric(table, column)]
    ids = roles.id
    if ids is None:
        # The only numeric column is the target, even if its values would make the keys unique.
        unassigned = [column for column in unassigned if roles.target or [column.name] != numeric]
        infer = infer_ids
        if hints and hints.is_resampled:
            infer = partial(infer_resampled_ids, is_measurement=hints.is_measurement)
        ids = infer(table.frame[roles.time], [column for column in unassigned if _is_id_candidate(column)], numeric)
        reject_time_parts_as_ids(table, roles.time, ids)
    if table.is_text:
        integer_ids = (try_parse_integers(table.frame[name]) for name in ids)
        table = table.with_columns(*(numbers for numbers in integer_ids if numbers is not None))

    targets = roles.target
    if targets is None:
        targets = [name for name in numeric if name not in ids]
        targets = [name for name in targets if not _is_label(table, name)] or targets
        targets = [name for name in targets if not _is_code(table, name, ids)] or targets
        if len(targets) > 1:
            targets = [name for name in targets if table.has_values(name)] or targets
    if roles.id is None and len(targets) > 1:  # the targets identify the series, so a constant column is not an id
        ids = [name for name in ids if is_id_name(name) or table.frame[name].n_unique() > 1]
    if roles.id is None and len(codes := [name for name in numeric if _is_constant_code(table.frame[name])]) > 1:
        ids = [name for name in ids if name not in codes]  # none of several constant codes is the id
    if not targets:
        others = format_names(name for name in table.frame.columns if name != roles.time)
        among = f" among {others}" if others else ""
        raise table.make_error(f"no column of numbers is left to forecast{among}. Name one with `target`.")
    notes = describe_thousands_points(table, [*targets, *roles.known, *roles.past])
    return table.add_notes(*notes), replace(roles, id=ids, target=targets)


def _is_id_candidate(column: pl.Series) -> bool:
    if column.dtype.is_float():
        return is_id_name(column.name)
    if column.dtype == pl.String and not is_id_name(column.name):
        if is_time_column(column):  # an interval's end would disambiguate a repeated hour
            return 2 * column.n_unique() <= len(column)
        return not any(map(DECIMAL_PATTERN.fullmatch, sample_column(column).to_list()))
    return column.dtype.is_integer() or column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean)


def _count_leading_digits(column: pl.Series) -> int:
    """Return the number of digits of the first value of `column`, or 0 if it is not a nonnegative integer."""
    match = re.fullmatch(r"(\d+)(?:\.0)?", str(column[0]).strip())
    return len(match[1]) if match else 0


def _is_constant_code(column: pl.Series) -> bool:
    return _count_leading_digits(column) >= MIN_CODE_DIGITS and column.n_unique() == 1 < len(column)


def _is_code(table: Table, name: str, ids: Sequence[str]) -> bool:
    """Return whether numeric column `name` is an identifier, such as an invoice or meter number.

    Either its name says so; or it is a long integer, or named like an entity, and nearly constant in each series.
    """
    *qualifiers, noun = tokenize_name(name) or [""]
    is_entity_number = noun in NUMBER_SUFFIXES and bool((TRANSACTION_KEYWORDS | ENTITY_KEYWORDS) & set(qualifiers))
    if is_entity_number or (qualifiers and noun in CODE_SUFFIXES):
        return True
    if _count_leading_digits(table.frame[name]) < (1 if noun in ENTITY_KEYWORDS else MIN_CODE_DIGITS):
        return False
    series_count, row_count = table.select_columns(ids).n_unique() if ids else 1, len(table.frame)
    code_count = table.select_columns([*ids, name]).n_unique()
    # A replaced meter gives its series a second code.
    return code_count == series_count <= row_count // 2 or code_count <= min(
        2 * series_count, row_count // MIN_ROWS_PER_CODE
    )


def _is_label(table: Table, name: str) -> bool:
    """Return whether numeric column `name` is a row number or a date part rather than a series."""
    return (
        parse_time_part(name) is not None
        or name in table.frame_schema.index_names
        or bool(LABEL_NAME_PATTERN.search(name))
    )
