"""Join a time that is split over columns, such as a year and a month, or a date and an hour."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import polars as pl

from skedast.data.frames import DEFAULT_TIME_NAME, PLAUSIBLE_YEARS
from skedast.data.grids import MINUTE
from skedast.data.time_zones import from_local_clock, parse_offset, to_local_clock
from skedast.errors import format_names
from skedast.io.layout.summary_rows import drop_annual_rows
from skedast.io.parsing.column_keywords import MONTH_NUMBERS, TIME_NAMES, is_date_name, parse_time_part, tokenize_name
from skedast.io.parsing.fiscal_years import CALENDAR_YEAR_NOTE, parse_fiscal_years
from skedast.io.parsing.id_inference import is_id_name
from skedast.io.parsing.number_parsing import has_digits, is_mostly_float, sample_column
from skedast.io.parsing.time_columns import is_compact_date_column, is_time_column
from skedast.io.parsing.time_parsing import (
    OFFSET_PATTERN,
    TimeHints,
    compute_week_starts,
    parse_month_names,
    parse_time_of_day,
)
from skedast.io.parsing.zoned_times import parse_time_column
from skedast.io.table import Table

TimePartColumns = dict[str, str]  # from a part such as "year", "date" or "clock" to its column name

PERIODS_PER_YEAR = (4, 12, 52, 53)
TIME_OF_DAY_PATTERN = (
    r"(?i)^\s*(\d{1,2}(?::\d\d(?::\d\d(?:\.\d+)?)?\s?(?:[AP]M)?|\s?[AP]M))"
    rf"\s?(-\s?[\d:]+|{OFFSET_PATTERN})?\s*$"  # the end of an interval, or a UTC offset
)
PERIOD_PATTERNS = {"month": r"^M\d\d?$", "quarter": r"^(?:Q[1-4]|[1-4]Q|Q0[1-4])$", "week": r"^W\d\d?$"}
HALF_YEAR_PATTERN = r"^(?:[HS]0?[12]|[12]H)$"
# The parts that determine a date and a time of day, in order of preference.
DATE_PART_COMBINATIONS = (
    ("date",),
    ("year", "month", "day"),
    ("year", "yearday"),
    ("year", "week"),
    ("year", "month"),
    ("year", "quarter"),
    ("year", "half"),
)
CLOCK_PART_COMBINATIONS = (("clock",), ("hour", "minute"), ("hour",))
MONTHS_PER_PERIOD = {"month": 1, "quarter": 3, "half": 6}
DATE_PARTS = ("year", "half", "quarter", "month", "week", "day", "yearday")
TIME_PART_BOUNDS = {
    "year": (1, 9999),
    "half": (1, 2),
    "quarter": (1, 4),
    "month": (1, 12),
    "week": (1, 53),
    "day": (1, 31),
    "yearday": (1, 366),
    "hour": (0, 24),
    "minute": (0, 59),
}


def _is_majority(mask: pl.Series) -> bool:
    return 2 * int(mask.sum()) > len(mask)


def _sample_as_text(column: pl.Series) -> pl.Series:
    is_castable = column.dtype.is_numeric() or column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Time)
    return sample_column(column).cast(pl.String) if is_castable else pl.Series(dtype=pl.String)


def is_year_column(column: pl.Series) -> bool:
    years = _sample_as_text(column).cast(pl.Float64, strict=False)
    return len(years) > 0 and bool(years.is_in(list(map(float, PLAUSIBLE_YEARS))).all(ignore_nulls=False))


def find_time_parts(table: Table, time: Sequence[str], excluded: Collection[str]) -> TimePartColumns:
    """Return the columns that form the time, if several do. `time` holds any that the caller specified."""
    if table.frame.width < 3:
        return {}
    names = time if len(time) > 1 else [name for name in table.frame.columns if name not in excluded]
    parts: TimePartColumns = {}
    for name in sorted(names, key=lambda name: (name not in time, parse_time_part(name) is None)):
        if part := _infer_time_part(table.frame[name], name in time):
            parts.setdefault(part, name)
    if "date" not in parts and "year" not in parts and {"month", "quarter"} & set(parts):
        years = [name for name in names if not is_id_name(name) and is_year_column(table.frame[name])]
        if "month" not in parts:  # a fiscal year's quarters keep their order, but its months would not
            years += [name for name in names if parse_fiscal_years(table.frame[name]) is not None]
        parts |= {"year": years[0]} if years else {}
    date_parts = next((kinds for kinds in DATE_PART_COMBINATIONS if set(kinds) <= set(parts)), ())
    clock_parts = next(
        (
            kinds
            for kinds in CLOCK_PART_COMBINATIONS
            if set(kinds) <= set(parts) and date_parts[-1:] in (("date",), ("day",), ("yearday",))
        ),
        (),
    )
    selected = {kind: parts[kind] for kind in (*date_parts, *clock_parts)}
    if len(time) > 1 and set(time) != set(selected.values()):
        raise table.make_error(
            f"{format_names(time)} do not form a time. Set `time` to a year with its month, quarter or week, or a "
            "date with its hour, in columns with those names."
        )
    if len(selected) < 2 or not set(time) <= set(selected.values()):
        return {}
    # A clock column is redundant if there is one row per date, or the dates have a time of day.
    if "date" in selected and len(time) < 2 and not _needs_time_of_day(table, selected):
        return {}
    return selected


def _infer_time_part(column: pl.Series, is_named: bool) -> str | None:
    name, dtype = column.name, column.dtype
    if dtype in (pl.Date, pl.Datetime, pl.Time):
        return "clock" if dtype == pl.Time else "date"
    part = parse_time_part(name)
    if (dtype.is_numeric() and not (part or is_named or is_date_name(name))) or is_id_name(name):
        return None
    if dtype.is_integer() and column.count():  # skips the conversion to text
        return "date" if (part or is_date_name(name)) and is_compact_date_column(column) else part
    sample = _sample_as_text(column)
    if not has_digits(sample):
        is_month = 2 * sum("".join(tokenize_name(text)) in MONTH_NUMBERS for text in set(sample)) > sample.n_unique()
        return "month" if is_month else None
    if is_mostly_float(sample):
        return "date" if (part or is_date_name(name)) and is_compact_date_column(sample) else part
    if _is_majority(sample.str.contains(TIME_OF_DAY_PATTERN)):
        return "clock"
    if is_time_column(sample):
        return "date"
    # S1 and H2 could also be store ids.
    if (is_named or tokenize_name(name)[:1] in (["half"], ["semester"], ["period"])) and _is_majority(
        sample.str.contains(HALF_YEAR_PATTERN)
    ):
        return "half"
    return next((kind for kind, code in PERIOD_PATTERNS.items() if _is_majority(sample.str.contains(code))), None)


def _needs_time_of_day(table: Table, parts: TimePartColumns) -> bool:
    dates, *clock = (table.frame[name] for name in parts.values())
    sample = sample_column(dates).cast(pl.String)
    if sample.str.contains(r"\d:\d").any() and not sample.str.contains(r"[ T]0?0:00(?::00)?(?:\.0+)?$").all():
        return False
    return dates.n_unique() < len(dates) and any(column.n_unique() > 1 for column in clock)


def join_time_parts(table: Table, parts: TimePartColumns, hints: TimeHints) -> tuple[Table, str]:
    """Return `table` with one time column instead of the `parts`, and the name of that column."""
    table = table.drop_empty_rows()
    for kind in MONTHS_PER_PERIOD.keys() & parts.keys():
        table = drop_annual_rows(table, parts[kind])
    zone = None
    if "date" in parts:
        name = parts["date"]
        parsed = parse_time_column(table, name, hints._replace(offsets="infer"))
        times = to_local_clock(parsed.frame[name], zone := parsed.get_zone(name))
    else:
        name = DEFAULT_TIME_NAME + "_" * (
            DEFAULT_TIME_NAME in table.frame.columns and DEFAULT_TIME_NAME not in parts.values()
        )
        times = _build_dates(table, parts, hints)
        if parse_fiscal_years(table.frame[parts["year"]]) is not None:
            table = table.add_notes(f"{CALENDAR_YEAR_NOTE}.")
    has_offsets = "clock" in parts and _has_utc_offsets(table.frame[parts["clock"]])
    if has_offsets:
        times = times.cast(pl.Date).cast(pl.String) + " " + table.frame[parts["clock"]].cast(pl.String)
    elif "clock" in parts or "hour" in parts:
        table, since_midnight = _build_time_of_day(table, parts)
        times = times.cast(pl.Date).cast(pl.Datetime("us")) + since_midnight
    frame = table.frame.drop(parts.values()).insert_column(0, times.alias(name))
    dtypes = {column: dtype for column, dtype in table.frame_schema.dtypes.items() if column not in parts.values()}
    table = replace(table, frame=frame, frame_schema=replace(table.frame_schema, dtypes=dtypes), time_parts=dict(parts))
    if has_offsets:
        table = parse_time_column(table, name, hints._replace(format=None, expected_dates=None))
    elif zone and parse_offset(zone):
        table = table.with_zone(from_local_clock(table.frame[name], zone), zone)
    return table.add_notes(f"Joined {format_names(parts.values())} into the time."), name


def _has_utc_offsets(column: pl.Series) -> bool:
    """Return whether the clock times in `column` end in a UTC offset, as opposed to the end of an interval."""
    text = column.unique().cast(pl.String)
    clocks, suffixes = text.str.extract_groups(TIME_OF_DAY_PATTERN).struct.unnest().drop_nulls()
    # In 04:00-05:00, an interval's end has the format of its start, and changes with it.
    is_interval = suffixes.str.starts_with("-") & (suffixes.str.count_matches(":") >= clocks.str.count_matches(":"))
    is_interval |= suffixes.str.contains(r"^-\s?\d\d?$")
    return not is_interval.all() or suffixes.n_unique() <= 2 < clocks.n_unique()


def _parse_part_numbers(table: Table, kind: str, name: str) -> pl.Series:
    column = table.frame[name]
    if kind == "year" and (years := parse_fiscal_years(column)) is not None:
        column = years
    text = (column.fill_nan(None) if column.dtype.is_float() else column).cast(pl.String)
    text = text.forward_fill() if kind == "year" else text  # often written only beside its first month
    distinct = text.unique()
    numbers = distinct.str.extract(r"^\s*[A-Za-z]{0,3} ?(\d{1,9})(?:\.0|[QH])?\s*$").cast(pl.Int64)
    numbers = numbers.fill_null(parse_month_names(distinct)) if kind == "month" else numbers
    numbers = text.replace_strict(distinct, numbers, return_dtype=pl.Int64)
    _reject_invalid_rows(
        table, ~numbers.is_between(*TIME_PART_BOUNDS[kind]).fill_null(False), name, f"is not a valid {kind}"
    )
    return numbers


def _reject_invalid_rows(table: Table, is_invalid: pl.Series, name: str, problem: str) -> None:
    if is_invalid.any():
        row = is_invalid.arg_true()[0]
        raise table.make_error(f"{table.frame[name][row] or ''!r} {problem}. Correct or remove that row.", name, row)


def _build_dates(table: Table, parts: TimePartColumns, hints: TimeHints) -> pl.Series:
    numbers = {kind: _parse_part_numbers(table, kind, parts[kind]) for kind in parts if kind in DATE_PARTS}
    _reject_invalid_rows(table, numbers["year"] < 1000, parts["year"], "is not a four-digit year")
    if "yearday" in numbers:
        text = numbers["year"].cast(pl.String) + "-" + numbers["yearday"].cast(pl.String)
        days = text.str.to_date("%Y-%j", strict=False)
        _reject_invalid_rows(table, days.is_null(), parts["yearday"], "is not a day of that year")
        return days
    if "week" in numbers:
        has_us_weeks = hints.with_week_numbering(parts["week"]).has_us_weeks
        days = compute_week_starts(numbers["year"], numbers["week"], has_us_weeks)
        if has_us_weeks is False and days.has_nulls():
            raise table.make_error(
                "this year has no ISO week 53, and the history was read as ISO weeks. If they are US weeks, name the "
                "column 'MMWR week' and fit again.",
                parts["week"],
                days.is_null().arg_true()[0],
            )
        _reject_invalid_rows(table, days.is_null(), parts["week"], "is not an ISO or US (MMWR) week of that year")
        return days
    period = next(kind for kind in MONTHS_PER_PERIOD if kind in numbers)
    months = MONTHS_PER_PERIOD[period] * (numbers[period] - 1) + 1
    _reject_fiscal_years(table, parts["year"], numbers["year"], months)
    text = numbers["year"].cast(pl.String) + "-" + months.cast(pl.String) + "-"
    text += numbers["day"].cast(pl.String) if "day" in numbers else "1"
    days = text.str.to_date("%Y-%m-%d", strict=False)
    _reject_invalid_rows(table, days.is_null(), parts[list(numbers)[-1]], "is not a day of that month")
    return days


def _reject_fiscal_years(table: Table, name: str, years: pl.Series, months: pl.Series) -> None:
    """Raise if `years` changes in another month than January, since the months would be out of order."""
    month_steps, year_steps = months.diff(), years.diff()
    wraps = (month_steps.abs() == 11) & (year_steps == 0)
    if wraps.any() and not ((month_steps.abs() == 11) & (year_steps == -month_steps.sign())).any():
        is_year_start = ((month_steps.abs() == 1) & (year_steps == month_steps)).fill_null(False)
        if is_year_start.any():
            row = is_year_start.arg_true()[0]
            raise table.make_error(
                f"{years[row]} starts within a calendar year, so these look like fiscal years. "
                "Give each row its calendar year.",
                name,
                row,
            )


def _build_time_of_day(table: Table, parts: TimePartColumns) -> tuple[Table, pl.Series]:
    if "clock" in parts:
        text = table.frame[parts["clock"]].cast(pl.String)
        distinct = text.unique()
        clocks = parse_time_of_day(distinct.str.replace(r"\s?-\s?[\d:]+\s*$", ""))
        micros = text.replace_strict(distinct, clocks, return_dtype=pl.Int64)
        _reject_invalid_rows(table, micros.is_null(), parts["clock"], "is not a time of day")
        return table, micros.cast(pl.Duration("us"))
    hours = _parse_part_numbers(table, "hour", parts["hour"])
    if (hours.min(), hours.max()) == (1, 24):
        table, hours = (table.add_notes("Hours run from 1 to 24, so hour 1 is taken to start at 00:00."), hours - 1)
    minutes = 60 * hours + (_parse_part_numbers(table, "minute", parts["minute"]) if "minute" in parts else 0)
    return table, (minutes * MINUTE).cast(pl.Duration("us"))


def reject_time_parts_as_ids(table: Table, time: str, ids: Sequence[str]) -> None:
    """Raise if one of the inferred `ids` is a time part that could not be joined to `time`."""
    times = table.frame[time]
    is_within_year = bool(ids) and times.dtype.is_integer() and times.max() in PERIODS_PER_YEAR
    for name in ids:
        if is_id_name(name):
            continue
        column = table.frame[name]
        is_clock = _is_majority(_sample_as_text(column).str.contains(TIME_OF_DAY_PATTERN))
        if (
            is_clock
            or (is_within_year and is_year_column(column))
            or parse_time_part(name)
            or name.lower() in TIME_NAMES
        ):
            raise table.make_error(
                f"the time is split over {format_names([time, name])}. Join them into one column; "
                f"or, if each {name} is a separate series, name it with `id`."
            )
