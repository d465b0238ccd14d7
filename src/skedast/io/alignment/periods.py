"""Resampling periods: parse their names, and build the calendar that they form."""

import re
from dataclasses import replace
from numbers import Integral

import numpy as np

from skedast.data.calendar import Calendar, to_epoch_ticks
from skedast.data.grids import (
    DAY,
    FIRST_MONDAY,
    HOUR,
    UNIT_DURATIONS,
    WEEK,
    YEAR,
    BusinessFrequency,
    FixedFrequency,
    Frequency,
    MonthlyFrequency,
)
from skedast.errors import InputError
from skedast.validation import validate_integer

MONTHS_PER_UNIT = {"month": 1, "quarter": 3, "year": 12}
UNIT_ABBREVIATIONS = {"s": "second", "sec": "second", "min": "minute", "h": "hour", "d": "day", "w": "week"}
MAX_PERIOD_STEPS, MAX_PERIOD_YEARS = 1_000_000, 100


def parse_period(period: object) -> tuple[int, str]:
    """Return the count and the unit of a period such as "day", "2 weeks" or "15min"."""
    text = str(period).strip().lower().replace("daily", "day")
    match = re.fullmatch(r"([1-9]\d{0,5})?\s*([a-z]+?)(?:s|ly)?", text)
    if not match or (unit := UNIT_ABBREVIATIONS.get(match[2], match[2])) not in MONTHS_PER_UNIT | UNIT_DURATIONS:
        raise InputError(
            f'Unknown period {period!r} for `resample`. Valid values: "hour", "day", "week", "month", "quarter", '
            '"year", a multiple such as "15 minutes" or "15min", or a number of steps.'
        )
    return int(match[1] or 1), unit


def build_period_calendar(calendar: Calendar, first_position: int, period: str | int) -> Calendar:
    """Return the calendar whose step is `period`, for data that start at `first_position` of `calendar`."""
    frequency, first_positions = calendar.frequency, np.array([first_position])
    target: Frequency
    if isinstance(period, Integral):
        steps = validate_integer("The number of steps in `resample`", period, 1, MAX_PERIOD_STEPS)
        if isinstance(frequency, BusinessFrequency):
            raise InputError(f'The steps of this calendar ({frequency}) are uneven. Name a period, such as "week".')
        origin = int(frequency.origin + first_positions[0] * frequency.step)
        return replace(
            calendar,
            frequency=_validate_period_duration(
                replace(frequency, origin=origin, step=frequency.step * steps), calendar
            ),
        )
    count, unit = parse_period(period)
    if calendar.dtype.is_integer():
        raise InputError(
            f"The times are plain numbers, so period {period!r} for `resample` is undefined. Pass a step count."
        )
    if unit in MONTHS_PER_UNIT:
        target = _validate_period_duration(MonthlyFrequency(0, count * MONTHS_PER_UNIT[unit], 1), calendar)
    else:
        step, time = count * UNIT_DURATIONS[unit], calendar.times(first_positions)
        local, elapsed = (
            int(to_epoch_ticks(time, on_local_clock, calendar.zone)[0]) for on_local_clock in (True, False)
        )
        origin = local - (local - FIRST_MONDAY) % (WEEK if unit == "week" else DAY)
        target = _validate_period_duration(FixedFrequency(origin, step), calendar)
        if step <= HOUR and not calendar.on_local_clock:
            return replace(
                calendar, frequency=_validate_downsampling(FixedFrequency(origin + elapsed - local, step), frequency)
            )
        if isinstance(frequency, BusinessFrequency) and DAY % step == 0:
            open_steps = np.unique(
                (frequency.to_ticks(np.arange(len(frequency.open_steps))) - FIRST_MONDAY) % WEEK // step
            )
            if len(open_steps) < WEEK // step:
                target = BusinessFrequency(FIRST_MONDAY, step, tuple(open_steps.tolist()))
    return Calendar(_validate_downsampling(target, frequency), calendar.dtype, zone=calendar.zone)


def get_duration(frequency: Frequency) -> float:
    """Return the mean length of a step in ticks."""
    return frequency.step * YEAR / 12 if isinstance(frequency, MonthlyFrequency) else frequency.step


def _validate_period_duration(frequency: Frequency, calendar: Calendar) -> Frequency:
    if not calendar.dtype.is_integer() and get_duration(frequency) > MAX_PERIOD_YEARS * YEAR:
        raise InputError(
            f"The period of `resample` ({frequency}) exceeds {MAX_PERIOD_YEARS} years. Choose a shorter one."
        )
    return frequency


def _validate_downsampling(target: Frequency, source: Frequency) -> Frequency:
    if get_duration(target) < get_duration(source):
        raise InputError(
            f"The period of `resample` ({target}) is finer than the data's step ({source}). Choose a longer one."
        )
    return target
