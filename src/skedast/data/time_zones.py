"""Conversions between instants and local clock times, by the rules of `zoneinfo` alone.

Polars bundles its own, older rules, so the time zone of a Polars column is only a label here. A zone is an
IANA name or a fixed offset such as "+05:30". Polars rejects some of them: their columns are labeled UTC,
and the zone is passed as a separate argument.
"""

import re
from bisect import bisect_left
from datetime import datetime, timedelta, timezone, tzinfo
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import polars as pl

from skedast.data.grids import DAY, SECOND
from skedast.numerics.arrays import IntArray

UTC_OFFSET = re.compile(r"(?i)(?:UTC?|GMT)?([-+])([01]?\d)(?::?([0-5]\d)(?::?([0-5]\d))?)?")
DAY_SECONDS = DAY // SECOND
BLOCK_SECONDS = 366 * DAY_SECONDS  # transitions are searched and cached in blocks of this length
MAX_CONTIGUOUS_BLOCKS = 100
MIN_SECONDS, MAX_SECONDS = -62_135_400_000, 253_402_100_000  # just inside the range of `datetime`


def parse_zone(text: str) -> str | None:
    """Return the canonical form of an offset or a case-insensitive IANA name, or None if it is neither."""
    text = text.strip()
    if text.upper() in ("Z", "UT", "UTC"):
        return "UTC"
    if (seconds := parse_offset(text)) is not None:
        return format_offset(seconds) if seconds else "UTC"
    return get_zone_names().get(text.lower())


@cache
def get_zone_names() -> dict[str, str]:
    """Return the IANA names, keyed by their lowercase form."""
    return {name.lower(): name for name in available_timezones()}


def parse_offset(text: str) -> int | None:
    """Return the seconds ahead of UTC for text such as "+05:30" or "GMT-8", or None for other text."""
    if not (match := UTC_OFFSET.fullmatch(text)):
        return None
    sign, hours, minutes, seconds = match.groups("0")
    return int(f"{sign}1") * (3600 * int(hours) + 60 * int(minutes) + int(seconds))


def format_offset(seconds: int) -> str:
    minutes, remainder = divmod(abs(seconds), 60)
    return f"{'-' if seconds < 0 else '+'}{minutes // 60:02}:{minutes % 60:02}" + (
        f":{remainder:02}" if remainder else ""
    )


def get_tzinfo(zone: str) -> tzinfo:
    seconds = 0 if zone == "UTC" else parse_offset(zone)
    return ZoneInfo(zone) if seconds is None else timezone(timedelta(seconds=seconds))


def has_transitions(zone: str | None) -> bool:
    """Return whether `zone` is a named zone, whose offset may change."""
    return zone is not None and isinstance(get_tzinfo(zone), ZoneInfo)


def get_native_zone(dtype: Any) -> str | None:
    """Return the zone of a pandas or Arrow dtype: None if it has none, and UTC if its rules have no name."""
    if (zone := getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None)) is None:
        return None
    if isinstance(zone, str):
        return zone if parse_offset(zone) is None and zone != "Z" else parse_zone(zone)
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):  # zoneinfo and dateutil, or pytz
        return str(name)
    return format_offset(int(offset.total_seconds())) if (offset := zone.utcoffset(None)) else "UTC"


@cache
def get_polars_label(zone: str) -> str:
    """Return the `time_zone` of a Polars column in `zone`, such as Etc/GMT-2 for +02:00."""
    try:
        return get_zone(pl.Series(dtype=pl.Int64).cast(pl.Datetime("us", zone)).dtype) or "UTC"
    except pl.exceptions.ComputeError:
        return "UTC"


def get_zone(dtype: pl.DataType, zone: str | None = None) -> str | None:
    """Return `zone` if `dtype` has its label, and otherwise the time zone of `dtype`, if any."""
    label: str | None = getattr(dtype, "time_zone", None)
    return zone if label and zone and label == get_polars_label(zone) else label


def label_instants(times: pl.Series, zone: str) -> pl.Series:
    """Return the same instants, labeled for `zone`. Naive `times` are taken as UTC."""
    return times.to_physical().cast(pl.Datetime(_get_time_unit(times), get_polars_label(zone)))


def to_local_clock(times: pl.Series, zone: str | None = None) -> pl.Series:
    """Return zoned `times` as naive clock times in `zone`, by default their own. Others are unchanged."""
    if (label := get_zone(times.dtype)) is None:
        return times
    return _add_seconds(times, compute_utc_offsets(_to_seconds(times), zone or label))


def from_local_clock(times: pl.Series, zone: str, fold: int = 0) -> pl.Series:
    """Return the instants of naive clock `times` in `zone`, as `datetime` defines them for `fold`.

    With fold=0, a repeated time is its first occurrence, and a skipped time moves forward by the gap.
    With fold=1, a repeated time is its second occurrence, and a skipped time moves back.
    """
    return label_instants(_add_seconds(times, -compute_utc_offsets(_to_seconds(times), zone, fold)), zone)


def format_instants(times: pl.Series, zone: str) -> pl.Series:
    """Return zoned `times` as ISO 8601 text, with the clock time and the UTC offset of `zone`."""
    offsets = compute_utc_offsets(_to_seconds(times), zone)
    suffixes = {offset: format_offset(offset) for offset in pl.Series(offsets).unique()}
    clock_text = _add_seconds(times, offsets).dt.strftime("%Y-%m-%dT%H:%M:%S%.f")
    return clock_text + pl.Series(offsets).replace_strict(suffixes, return_dtype=pl.String)


def format_zoned_columns(frame: pl.DataFrame, zone: str | None) -> pl.DataFrame:
    """Return `frame` with its zoned columns as text. See `get_zone` for `zone`."""
    return frame.with_columns(
        format_instants(column, column_zone) for column in frame if (column_zone := get_zone(column.dtype, zone))
    )


def compute_utc_offsets(seconds: IntArray, zone: str, fold: int | None = None) -> IntArray:
    """Return the UTC offset in seconds at each epoch time; or, if `fold` is given, at each clock time."""
    if isinstance(rules := get_tzinfo(zone), timezone) or not len(seconds):
        return np.full(len(seconds), _get_offset(rules, 0))
    first_block = (seconds.min() - DAY_SECONDS) // BLOCK_SECONDS
    last_block = (seconds.max() + DAY_SECONDS) // BLOCK_SECONDS
    if last_block - first_block < MAX_CONTIGUOUS_BLOCKS:
        blocks = np.arange(first_block, last_block + 1)
    else:  # one mistyped year must not cost a search of every year between
        blocks = np.unique(np.unique(seconds // BLOCK_SECONDS)[:, None] + [-1, 0, 1])
    starts, offsets = np.array([row for block in blocks.tolist() for row in _find_transitions(zone, block)]).T
    thresholds = starts[1:]
    if fold is not None:
        thresholds = thresholds + (np.minimum if fold else np.maximum)(offsets[:-1], offsets[1:])
    is_change = offsets[:-1] != offsets[1:]
    return offsets[np.append(True, is_change)][np.searchsorted(thresholds[is_change], seconds, side="right")]


@cache
def _find_transitions(zone: str, block: int) -> list[tuple[int, int]]:
    """Return (epoch seconds, offset from then on) for the start of `block` and each transition in it.

    `zoneinfo` does not list its transitions. They are days apart, so daily samples bracket each one.
    """
    rules, start = ZoneInfo(zone), block * BLOCK_SECONDS
    transitions = [(start, _get_offset(rules, start))]
    for day_start in range(start, start + BLOCK_SECONDS, DAY_SECONDS):
        if (offset := _get_offset(rules, day_start + DAY_SECONDS)) != transitions[-1][1]:
            day = range(day_start, day_start + DAY_SECONDS)
            elapsed = bisect_left(day, True, key=lambda second: _get_offset(rules, second) == offset)
            transitions.append((day_start + elapsed, offset))
    return transitions


def _get_offset(rules: tzinfo, seconds: int) -> int:
    offset = datetime.fromtimestamp(min(max(seconds, MIN_SECONDS), MAX_SECONDS), rules).utcoffset()
    return int(offset.total_seconds()) if offset else 0


def _get_time_unit(times: pl.Series) -> Any:
    assert isinstance(times.dtype, pl.Datetime)
    return times.dtype.time_unit


def _get_ticks_per_second(times: pl.Series) -> int:
    return {"ms": 10**3, "us": 10**6, "ns": 10**9}[_get_time_unit(times)]


def _to_seconds(times: pl.Series) -> IntArray:
    ticks = times.to_physical()
    return (ticks.fill_null(0) if ticks.has_nulls() else ticks).to_numpy() // _get_ticks_per_second(times)


def _add_seconds(times: pl.Series, seconds: IntArray) -> pl.Series:
    """Return `times` plus `seconds`, as naive times."""
    ticks = times.to_physical() + pl.Series(seconds * _get_ticks_per_second(times))
    return ticks.cast(pl.Datetime(_get_time_unit(times)))
