"""Regression terms for daily and weekly effects that no fixed season captures: day of month and Easter."""

import numpy as np
from dateutil.easter import easter

from skedast.data.calendar import Calendar
from skedast.data.grids import DAY, WEEK, MonthlyFrequency, get_first_days
from skedast.data.panel import Panel
from skedast.numerics.arrays import FloatArray, IntArray

HARMONICS = (1, 2)
MIN_HISTORY_DAYS = 120  # in a shorter history, a drifting level is confounded with the day-of-month pattern
# Bin edges in days from Easter Sunday. Each bin has its own coefficient.
EASTER_DAYS, EASTER_WEEKS = (-6, -3, -2, -1, 0, 1, 2, 4), (-14, -7, 0, 7, 14)


def supports_calendar_effects(calendar: Calendar) -> bool:
    frequency = calendar.frequency
    return (
        not calendar.dtype.is_integer()
        and not isinstance(frequency, MonthlyFrequency)
        and frequency.step in (DAY, WEEK)
    )


def can_fit_calendar_effects(windows: Panel) -> bool:
    calendar = windows.calendar
    return (
        supports_calendar_effects(calendar)
        and int(windows.observed.max()) * calendar.frequency.step >= MIN_HISTORY_DAYS * DAY
    )


def count_calendar_terms(calendar: Calendar) -> int:
    return len(build_calendar_terms(calendar, np.zeros(1, np.int64), 1))


def build_calendar_terms(calendar: Calendar, starts: IntArray, span: int) -> FloatArray:
    """Return `(term, window, time)` terms for windows of length `span` at the calendar positions `starts`."""
    min_start = int(starts.min())
    days = (calendar.frequency.to_ticks(np.arange(min_start, starts.max() + span)) // DAY).astype("M8[D]")
    month_start, month_end = (get_first_days(days.astype("M8[M]").astype(np.int64) + offset) for offset in (0, 1))
    angles = 2 * np.pi * ((days - month_start) / (month_end - month_start))
    years, year_indices = np.unique(np.clip(days.astype("M8[Y]").astype(int) + 1970, 1, 9999), return_inverse=True)
    easter_offsets = (days - np.array([easter(year) for year in years.tolist()], "M8[D]")[year_indices]).astype(int)
    edges = EASTER_DAYS if calendar.frequency.step == DAY else EASTER_WEEKS
    harmonics = [function(order * angles) for order in HARMONICS for function in (np.sin, np.cos)]
    terms = np.vstack([*harmonics, np.digitize(easter_offsets, edges) == np.arange(1, len(edges))[:, None]])
    return terms[:, starts[:, None] - min_start + np.arange(span)]
