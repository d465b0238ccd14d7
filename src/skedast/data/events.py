"""`EventSchedule`: named days, such as holidays, mapped to the steps of a calendar.

A step of a day or less has the events of its local day; a longer step has all the events that it contains.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

import numpy as np

from skedast.data.calendar import Calendar, to_epoch_ticks
from skedast.data.grids import DAY, FIRST_BUSINESS_DAY, FIRST_MONDAY, WEEK, FiscalFrequency, MonthlyFrequency
from skedast.numerics.arrays import FloatArray, IntArray

NO_EVENT = "none"
FRIDAY = 4
EPOCH = date(1970, 1, 1)
UNBOUNDED_DAY_RANGE = (-(2**31), 2**31)


@dataclass(frozen=True)
class EventSchedule:
    """Events encoded as one categorical covariate, whose categories are the sets of events that share a step."""

    occurrences: tuple[tuple[int, str], ...]  # (days since 1970, event name)
    day_range: tuple[int, int]  # the first and last day of which the events are known
    stamp: str  # whether a longer step's time is its "start" or its "end"
    name_sets: tuple[tuple[str, ...], ...]  # by category; the first is empty
    periods: tuple[int, ...]  # those with an event, ascending
    codes: tuple[int, ...]  # the category index of each of `periods`

    @property
    def names(self) -> list[str]:
        return sorted({name for names in self.name_sets for name in names})

    @property
    def categories(self) -> tuple[str, ...]:
        return tuple(" + ".join(names) or NO_EVENT for names in self.name_sets)

    def find_final_years(self) -> dict[str, int]:
        """Return the final year of each annual holiday whose dates end before `day_range` does."""
        if self.day_range == UNBOUNDED_DAY_RANGE:  # a user's events need not recur
            return {}
        years = defaultdict(set)
        for day, name in self.occurrences:
            years[name].add(date.fromordinal(EPOCH.toordinal() + day).year)
        last_covered_year = date.fromordinal(EPOCH.toordinal() + self.day_range[1]).year
        final_years = {name: max(years[name]) for name in self.names}
        return {
            name: year for name, year in final_years.items() if year < last_covered_year and year - 1 in years[name]
        }

    def get_codes(self, calendar: Calendar, positions: IntArray) -> FloatArray:
        """Return the category index at each position; NaN outside `day_range`."""
        start = int(positions.min())
        if (span := int(positions.max()) - start + 1) < positions.size:
            return self.get_codes(calendar, start + np.arange(span))[positions - start]
        periods = _positions_to_periods(calendar, positions.ravel()).reshape(positions.shape)
        event_periods = np.array([*self.periods, np.iinfo(np.int64).max])
        indices = np.searchsorted(event_periods, periods)
        codes = np.where(event_periods[indices] == periods, np.array([*self.codes, 0])[indices], 0)
        earliest, latest = convert_days_to_periods(calendar, np.array(self.day_range), self.stamp)
        return np.where((periods < earliest) | (periods > latest), np.nan, codes)


def build_event_schedule(
    occurrences: Iterable[tuple[int, str]],
    day_range: tuple[int, int],
    calendar: Calendar,
    stamp: str,
    history: IntArray,
) -> EventSchedule:
    """Build the schedule, without the events that never occur in `history`: their effects are not estimable."""
    occurrences = tuple(sorted(set(occurrences)))
    periods = convert_days_to_periods(calendar, np.array([day for day, _ in occurrences], np.int64), stamp)
    is_past = np.isin(periods, _positions_to_periods(calendar, history))
    past_names = {name for (_, name), is_in_history in zip(occurrences, is_past, strict=True) if is_in_history}
    by_period = defaultdict(set)
    for period, (_, name) in zip(periods.tolist(), occurrences, strict=True):
        if name in past_names:
            by_period[period].add(name)
    name_sets = [tuple(sorted(names)) for names in by_period.values()]
    codes = {names: code for code, names in enumerate(sorted({(), *name_sets}))}
    period_codes = tuple(codes[names] for names in name_sets)
    return EventSchedule(occurrences, day_range, stamp, tuple(codes), tuple(by_period), period_codes)


def has_multiday_steps(calendar: Calendar) -> bool:
    return isinstance(calendar.frequency, MonthlyFrequency) or calendar.frequency.step > DAY


def infer_stamp(calendar: Calendar) -> str:
    """Return "end" for weeks dated Friday to Sunday and for quarters dated in their last month, else "start"."""
    frequency = calendar.frequency
    if not isinstance(frequency, MonthlyFrequency):
        is_week_ending = frequency.step % WEEK == 0 and (frequency.origin - FIRST_MONDAY) // DAY % 7 >= FRIDAY
        return "end" if is_week_ending else "start"
    month = frequency.origin % frequency.step
    is_first_day = frequency.anchor in (1, FIRST_BUSINESS_DAY)
    return "end" if month == frequency.step - 1 or (month > 0 and not is_first_day) else "start"


def _positions_to_periods(calendar: Calendar, positions: IntArray) -> IntArray:
    """Return the period of each position: the step itself, or its local day if steps are at most a day long."""
    if has_multiday_steps(calendar):
        return positions
    return to_epoch_ticks(calendar.get_clock_times(positions), on_local_clock=True) // DAY


def convert_days_to_periods(calendar: Calendar, days: IntArray, stamp: str) -> IntArray:
    frequency = calendar.frequency
    if not has_multiday_steps(calendar):
        return days
    if isinstance(frequency, FiscalFrequency):
        nearest = frequency.to_positions(days * DAY)
        bounds = frequency.to_ticks(nearest) // DAY
        return nearest - (days < bounds) if frequency.anchor == 1 else nearest + (days > bounds)
    if isinstance(frequency, MonthlyFrequency):
        months = days.astype("M8[D]").astype("M8[M]").astype(np.int64)
        return (months - frequency.origin + (frequency.step - 1) * (stamp == "end")) // frequency.step
    steps = (days - frequency.origin // DAY) / (frequency.step / DAY)
    return (np.ceil(steps) if stamp == "end" else np.floor(steps)).astype(np.int64)
