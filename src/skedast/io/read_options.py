"""The options of `read`, and their parsing."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, Literal, TypedDict

from skedast.errors import ENGINE_UNSUPPORTED_MESSAGE, InputError, make_unknown_name_error
from skedast.io.parsing.time_parsing import TimeHints
from skedast.io.table import Table
from skedast.validation import validate_choice

type DataLike = Any  # a path, a pandas or Polars frame or Series, an Arrow table, a 1-D array, a Panel
type ColumnNamesLike = str | Iterable[str]  # a string may hold several names, separated by commas
MAX_SEASONAL_PERIOD = 1_000_000


class ReadOptions(TypedDict, total=False):
    """The options of `read`, which documents them."""

    id: ColumnNamesLike | None
    time: str | None
    target: ColumnNamesLike | None
    known: ColumnNamesLike | None
    past: ColumnNamesLike | None
    static: ColumnNamesLike | None
    future: DataLike
    signs: Mapping[str, str] | str | None
    holidays: str | None
    events: DataLike
    out_of_stock: str | None
    in_stock: str | None
    stockouts: DataLike
    stamp: str | None
    season: float | str | Iterable[float] | None
    ceiling: float | str | None
    duplicates: str | None
    absent: str | None
    resample: str | int | None
    how: str | None
    missing: float | str | Iterable[float] | None
    timezone: str | None
    time_format: str | None
    decimal: str | None
    dash: str | None
    sheet: str | int | None
    encoding: str | None
    separator: str | None


def validate_option_names(options: Iterable[str]) -> None:
    for name in options:
        if name == "engine":
            raise InputError(f"{ENGINE_UNSUPPORTED_MESSAGE} Omit `engine`, or call sk.forecast.")
        if name not in ReadOptions.__annotations__:
            raise make_unknown_name_error("option", name, ReadOptions.__annotations__)


def build_time_hints(options: ReadOptions) -> TimeHints:
    offsets: Literal["apply", "infer"] = "apply" if options.get("timezone") else "infer"
    is_resampled, is_measurement = options.get("resample") is not None, options.get("how") not in (None, "sum")
    return TimeHints(options.get("time_format"), offsets, is_resampled=is_resampled, is_measurement=is_measurement)


def parse_column_names(table: Table, names: Any) -> list[str] | None:
    if names is None:
        return None
    if not isinstance(names, str):
        return [str(name) for name in names] if isinstance(names, Iterable) else [str(names)]
    return [names] if table.find_column(names) else [name for name in names.split(",") if name.strip()]


def validate_optional_choice(keyword: str, value: str | None, choices: tuple[str, ...]) -> str | None:
    return None if value is None else validate_choice(keyword, value, choices)


def parse_sentinels(missing: float | str | Iterable[float] | None) -> list[float] | None:
    if missing is None:
        return None
    return parse_number_list("missing", [] if str(missing).lower() == "none" else missing)


def parse_seasons(season: Any) -> tuple[float, ...]:
    """Return the seasonal periods in steps, ascending. 1 and "none" mean no seasonality."""
    periods = parse_number_list("season", [] if str(season).lower() == "none" else season)
    for period in periods:
        if not (period == 1 or 2 <= period <= MAX_SEASONAL_PERIOD):
            raise InputError(
                f"`season` must be from 2 to {MAX_SEASONAL_PERIOD:,} steps, or 1 for no season, got {period:g}."
            )
    return tuple(sorted({period for period in periods if period > 1}))


def parse_number_list(name: str, value: Any) -> list[float]:
    """Return the numbers of option `name`, whose `value` is a number, an iterable or comma-separated text."""
    parts = value.split(",") if isinstance(value, str) else [value] if isinstance(value, Real) else value
    try:
        numbers = [float(part) for part in parts]
    except TypeError, ValueError:
        numbers = [math.nan]
    if not all(map(math.isfinite, numbers)):
        raise InputError(f"`{name}` must be a number or a list of numbers, got {value!r}.")
    return numbers
