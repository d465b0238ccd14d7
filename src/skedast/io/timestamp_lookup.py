"""Find the calendar position of a timestamp that an option specifies."""

from datetime import UTC, date, datetime
from numbers import Integral

import numpy as np
import polars as pl

from skedast.data.calendar import Calendar
from skedast.data.time_zones import from_local_clock
from skedast.errors import InputError
from skedast.numerics.arrays import IntArray
from skedast.validation import validate_integer

type TimestampLike = str | int | date | np.datetime64


def find_ceiling_positions(calendar: Calendar, times: pl.Series) -> IntArray:
    """Return the first position at or after each of `times`."""
    positions, is_exact = calendar.locate(times)
    return positions + (~is_exact & (calendar.frequency.to_ticks(positions) < calendar.to_ticks(times)))


def parse_time_position(calendar: Calendar, name: str, timestamp: TimestampLike) -> int:
    """Return the first position at or after `timestamp`, the option `name`. A naive one is in the calendar's zone."""
    if calendar.dtype.is_integer():
        if not isinstance(timestamp, Integral):
            raise InputError(f"The times are plain numbers, so {name} must be an integer, got {timestamp!r}.")
        return int(find_ceiling_positions(calendar, pl.Series([validate_integer(name, timestamp, -(2**62), 2**62)]))[0])
    text = str(timestamp).strip()
    try:
        time = datetime.fromisoformat(text + {4: "-01-01", 7: "-01"}.get(len(text), ""))
    except ValueError:
        raise InputError(f"{name} must be a time such as 2024-01-31, got {timestamp!r}.") from None
    if time.tzinfo and calendar.zone:
        times = pl.Series([time.astimezone(UTC)])
    else:
        times = pl.Series([time.replace(tzinfo=None)])
        times = from_local_clock(times, calendar.zone) if calendar.zone else times
    return int(find_ceiling_positions(calendar, times)[0])
