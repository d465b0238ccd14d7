"""The candidate rules for a recurring date, and the periods (days or weeks) that each rule matches.

A rule is an integer. Saved fits store rules, so a new family must be added at the end of its cycle.
"""

from typing import NamedTuple

import numpy as np
from dateutil.easter import easter

from skedast.data.calendar import Calendar
from skedast.data.events import infer_stamp
from skedast.data.grids import DAY, WEEK, MonthlyFrequency, get_first_days
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray

MONTHLY, YEARLY = CYCLES = (0, 1)
MAX_DAY_FROM_START, MAX_DAYS_FROM_END = 28, 3  # later days of the month are counted from its end
EASTER_OFFSETS = np.array([-48, -47, -46, *range(-7, 8), 39, 40, 49, 50, 60])  # Carnival to Corpus Christi
THANKSGIVING_OFFSETS = np.arange(-3, 6)
# A rule's preference multiplies the variation that it explains, to choose among rules that match the same history.
COMMON_DATE_PREFERENCE, BUSINESS_DAY_PREFERENCE, WEEKDAY_PREFERENCE = 1.02, 0.95, 0.8
COMMON_DAYS_OF_MONTH, COMMON_DATES = (1, 15), ((1, 1), (12, 24), (12, 25), (12, 31))


class RuleTable(NamedTuple):
    """The occurrences of the rules of one cycle in a range of periods."""

    occurrences: IntArray  # (rule, occurrence): index in the range, or -1
    preferences: FloatArray  # per rule

    def sum_by_rule(self, matrix: FloatArray | BoolArray) -> FloatArray:
        """Return the `(row, rule)` sums of a `(row, period)` matrix over each rule's occurrences."""
        columns, totals = np.pad(matrix.T, ((0, 1), (0, 0))).copy(), np.zeros((len(self.occurrences), len(matrix)))
        for periods in self.occurrences.T:
            totals += columns[periods]
        return totals.T


def supports_recurring_dates(calendar: Calendar) -> bool:
    frequency = calendar.frequency
    return (
        not calendar.dtype.is_integer()
        and not isinstance(frequency, MonthlyFrequency)
        and (frequency.step <= DAY or frequency.step == WEEK)
    )


def get_period_days(calendar: Calendar) -> int:
    return 7 if calendar.frequency.step == WEEK else 1


def compute_periods(calendar: Calendar, positions: IntArray) -> IntArray:
    """Return the period of each position: the position of a week, or else its local day since 1970."""
    if get_period_days(calendar) > 1:
        return positions
    if calendar.on_local_clock:
        return calendar.frequency.to_ticks(positions) // DAY
    return calendar.get_clock_times(positions.ravel()).dt.epoch("d").to_numpy().astype(int).reshape(positions.shape)


def get_first_period_days(calendar: Calendar, periods: IntArray) -> IntArray:
    """Return the first day of each period, in days since 1970."""
    if get_period_days(calendar) == 1:
        return periods
    return calendar.frequency.to_ticks(periods) // DAY - 6 * (infer_stamp(calendar) == "end")


def build_rule_table(calendar: Calendar, cycle: int, first_period: int, period_count: int) -> RuleTable:
    first_day, period_days = int(get_first_period_days(calendar, np.array(first_period))), get_period_days(calendar)
    # A date that is moved to a business day can be in the adjacent month.
    bounds = np.array([first_day - 3, first_day + period_count * period_days + 3], "M8[D]")
    first, last = bounds.astype("M8[M]" if cycle == MONTHLY else "M8[Y]").astype(int)
    families = (_list_monthly_families if cycle == MONTHLY else _list_yearly_families)(np.arange(first, last + 1))
    days = np.concatenate([dates for dates, _ in families]).astype("M8[D]")
    indices = (days.astype(int) - first_day) // period_days
    is_inside = ~np.isnat(days) & (indices >= 0) & (indices < period_count)
    preferences = np.concatenate([np.broadcast_to(preference, len(dates)) for dates, preference in families])
    return RuleTable(np.where(is_inside, indices, -1), preferences)


type _Family = tuple[np.ndarray, FloatArray | float]  # (rule, occurrence) dates, and their preferences


def _list_monthly_families(months: IntArray) -> list[_Family]:
    """Return the days of the month, those days moved to the next or previous business day, and the nth weekdays."""
    from_start = get_first_days(months) + np.arange(MAX_DAY_FROM_START, dtype="m8[D]")[:, None]
    from_end = get_first_days(months + 1) - np.arange(1, MAX_DAYS_FROM_END + 1, dtype="m8[D]")[:, None]
    days = np.vstack([from_start, from_end])
    is_common = np.isin(np.arange(len(days)) + 1, (*COMMON_DAYS_OF_MONTH, MAX_DAY_FROM_START + 1))
    preferences = np.where(is_common, COMMON_DATE_PREFERENCE, 1.0)
    late_days = _list_days_of_month(months)[MAX_DAY_FROM_START:-1]  # the 29th and the 30th
    return [
        (days, preferences),
        (late_days, 1.0),
        (np.busday_offset(days, 0, "forward"), BUSINESS_DAY_PREFERENCE * preferences),
        (np.busday_offset(days, 0, "backward"), BUSINESS_DAY_PREFERENCE * preferences),
        (_list_nth_weekdays(months), WEEKDAY_PREFERENCE),
    ]


def _list_yearly_families(years: IntArray) -> list[_Family]:
    """Return the dates of the year, the days around Easter and US Thanksgiving, and each month's nth weekdays."""
    months = 12 * years + np.arange(12)[:, None]
    preferences = np.ones((31, 12))
    for month, day in COMMON_DATES:
        preferences[day - 1, month - 1] = COMMON_DATE_PREFERENCE
    easters = np.array([easter(year) for year in np.clip(years + 1970, 1, 9999).tolist()], "M8[D]")
    thanksgivings = np.busday_offset(get_first_days(months[10]), 3, "forward", weekmask="Thu")
    return [
        (_list_days_of_month(months).reshape(-1, len(years)), preferences.ravel()),
        (easters + EASTER_OFFSETS.astype("m8[D]")[:, None], 1.0),
        (thanksgivings + THANKSGIVING_OFFSETS.astype("m8[D]")[:, None], COMMON_DATE_PREFERENCE),
        (_list_nth_weekdays(months).reshape(-1, len(years)), WEEKDAY_PREFERENCE),
    ]


def _list_days_of_month(months: IntArray) -> np.ndarray:
    """Return `(31, *months.shape)` dates, which are NaT beyond the end of a month."""
    days = np.add.outer(np.arange(31, dtype="m8[D]"), get_first_days(months))
    return np.where(days < get_first_days(months + 1), days, np.datetime64("NaT", "D"))


def _list_nth_weekdays(months: IntArray) -> np.ndarray:
    """Return `(35, *months.shape)` dates: the last, then the first to fourth, of each weekday."""
    starts, ends = get_first_days(months).astype(int), get_first_days(months + 1).astype(int)
    week_starts = [ends - 7, *(starts + 7 * week for week in range(4))]
    return np.array([start + (weekday - start) % 7 for start in week_starts for weekday in range(7)]).astype("M8[D]")
