"""Frequencies: the rules that convert between calendar positions and ticks.

A tick is a microsecond since 1970, or an integer time. `to_positions` rounds a tick that is off the grid, so a
tick is on the grid if the round trip returns it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from skedast.numerics.arrays import IntArray

SECOND = 1_000_000
MINUTE, HOUR, DAY, WEEK = 60 * SECOND, 3_600 * SECOND, 86_400 * SECOND, 604_800 * SECOND
YEAR = 365.25 * DAY
FIRST_MONDAY = 4 * DAY
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
UNIT_DURATIONS = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": MINUTE, "second": SECOND, "microsecond": 1}
FREQUENCY_NAMES = {WEEK: "weekly", DAY: "daily", HOUR: "hourly"}

# Anchors of a monthly calendar, other than a day of the month.
FIRST_BUSINESS_DAY, LAST_BUSINESS_DAY = "first business day", "last business day"
MONTH_END = 31


def format_frequency(step: int) -> str:
    unit, size = next((unit, size) for unit, size in UNIT_DURATIONS.items() if step % size == 0)
    return FREQUENCY_NAMES.get(step, f"every {unit}" if step == size else f"every {step // size} {unit}s")


@dataclass(frozen=True)
class FixedFrequency:
    origin: int
    step: int
    is_temporal: bool = True

    def to_ticks(self, positions: IntArray) -> IntArray:
        return self.origin + positions * self.step

    def to_positions(self, ticks: IntArray) -> IntArray:
        return (ticks - self.origin) // self.step

    @property
    def seasons(self) -> tuple[float, ...]:
        if not self.is_temporal:
            return ()
        if self.step > DAY:
            return (round(YEAR / self.step, 2),) if 2 * self.step <= YEAR else ()
        if self.step == DAY:
            return (7, 365.25)
        cycles = (MINUTE, HOUR) if self.step < MINUTE else (DAY, WEEK)
        return tuple(cycle // self.step for cycle in cycles if cycle % self.step == 0)

    def __str__(self) -> str:
        if not self.is_temporal:
            return "integer times" + (f" in steps of {self.step}" if self.step > 1 else "")
        weekday = WEEKDAYS[(self.origin - FIRST_MONDAY) // DAY % 7]
        return format_frequency(self.step) + (f" ({weekday})" if self.step % WEEK == 0 else "")


@dataclass(frozen=True)
class BusinessFrequency:
    """A subset of each week's steps, such as business days or opening hours."""

    origin: int  # the tick of the first step of a Monday, from which `open_steps` count
    step: int
    open_steps: tuple[int, ...]

    def to_ticks(self, positions: IntArray) -> IntArray:
        weeks, ranks = np.divmod(positions, len(self.open_steps))
        return self.origin + weeks * WEEK + np.array(self.open_steps)[ranks] * self.step

    def to_positions(self, ticks: IntArray) -> IntArray:
        weeks, remainders = np.divmod(ticks - self.origin, WEEK)
        return weeks * len(self.open_steps) + np.searchsorted(self.open_steps, remainders // self.step)

    @property
    def _weekday_step_counts(self) -> IntArray:
        return np.bincount(np.array(self.open_steps) * self.step // DAY, minlength=7)

    @property
    def seasons(self) -> tuple[float, ...]:
        per_week = len(self.open_steps)
        if self.step == DAY:
            return (per_week, round(per_week * YEAR / WEEK, 2))
        per_day = set(self._weekday_step_counts.tolist()) - {0}
        return (*per_day, per_week) if len(per_day) == 1 and 1 < min(per_day) < per_week else (per_week,)

    def __str__(self) -> str:
        days = [WEEKDAYS[day] for day in np.flatnonzero(self._weekday_step_counts)]
        if self.step < DAY:
            return f"{format_frequency(self.step)} in opening hours ({len(self.open_steps)} steps a week)"
        return "business days" if days == list(WEEKDAYS[:5]) else f"daily ({', '.join(days)})"


@dataclass(frozen=True)
class MonthlyFrequency:
    origin: int  # months since 1970
    step: int
    # A day of the month (short months use their last), a business day, or (week of the month, weekday).
    anchor: int | str | tuple[int, int]
    time_of_day: int = 0

    def to_ticks(self, positions: IntArray) -> IntArray:
        months = self.origin + positions * self.step
        first, last = get_first_days(months), get_first_days(months + 1) - np.timedelta64(1, "D")
        if isinstance(self.anchor, int):
            days = np.minimum(first + np.timedelta64(self.anchor - 1, "D"), last)
        elif isinstance(self.anchor, tuple):
            week, weekday = self.anchor
            start = first + np.timedelta64(week, "W") if week >= 0 else last - np.timedelta64(6, "D")
            days = np.busday_offset(start, 0, roll="forward", weekmask=WEEKDAYS[weekday])
        elif self.anchor == FIRST_BUSINESS_DAY:
            days = np.busday_offset(first, 0, roll="forward")
        else:
            days = np.busday_offset(last, 0, roll="backward")
        return days.astype(np.int64) * DAY + self.time_of_day

    def to_positions(self, ticks: IntArray) -> IntArray:
        return (to_epoch_months(ticks) - self.origin) // self.step

    @property
    def seasons(self) -> tuple[float, ...]:
        return (12 // self.step,) if self.step < 12 and 12 % self.step == 0 else ()

    def __str__(self) -> str:
        name = {1: "monthly", 3: "quarterly", 12: "yearly"}.get(self.step, f"every {self.step} months")
        if isinstance(self.anchor, tuple):
            week, weekday = self.anchor
            return f"{name} ({('first', 'second', 'third', 'fourth', 'last')[week]} {WEEKDAYS[weekday]})"
        if isinstance(self.anchor, str):
            return f"{name} ({self.anchor})"
        return name + {1: "", MONTH_END: " (month end)"}.get(self.anchor, f" (day {self.anchor})")


@dataclass(frozen=True)
class FiscalFrequency(MonthlyFrequency):
    """Twelve periods of complete weeks in a 52-53-week year. The last period takes the 53rd week.

    Each period is numbered as the month that it mostly covers. `anchor` is 1 if times are the periods' first
    days, and MONTH_END if they are the last days.
    """

    quarter_weeks: tuple[int, ...] = (4, 4, 5)
    last_month: int = 11  # of the fiscal year; 0 is January
    last_weekday: int = 5  # 0 is Monday
    max_days_late: int = 3  # after that month's end: 3 for the nearest such weekday, 0 for the last one

    def to_ticks(self, positions: IntArray) -> IntArray:
        is_start = self.anchor == 1
        years, periods = np.divmod(self.origin + positions * self.step - is_start - self.last_month, 12)
        limits = get_first_days(12 * years + self.last_month + 1).astype(np.int64) - 1 + self.max_days_late
        year_ends = limits - (limits - FIRST_MONDAY // DAY - self.last_weekday) % 7
        weeks = np.cumsum([0, *self.quarter_weeks * 4])[periods]
        return (year_ends + 7 * weeks + is_start) * DAY + self.time_of_day

    def to_positions(self, ticks: IntArray) -> IntArray:
        return super().to_positions(ticks + (15 if self.anchor == 1 else -15) * DAY)

    def __str__(self) -> str:
        return f"{'-'.join(map(str, self.quarter_weeks))} fiscal periods"


def get_first_days(months: IntArray) -> NDArray[np.datetime64]:
    """Return the first day of each month, where `months` counts from January 1970."""
    return months.astype("M8[M]").astype("M8[D]")


def to_epoch_months(ticks: IntArray) -> IntArray:
    return ticks.astype("M8[us]").astype("M8[M]").astype(np.int64)


Frequency = FixedFrequency | BusinessFrequency | MonthlyFrequency
