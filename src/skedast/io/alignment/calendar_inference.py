"""Infer the calendar of a table's times, or find the time that makes them irregular."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl

from skedast.data.calendar import Calendar, get_skipped_ticks, to_epoch_ticks
from skedast.data.grids import (
    DAY,
    FIRST_BUSINESS_DAY,
    FIRST_MONDAY,
    HOUR,
    LAST_BUSINESS_DAY,
    MONTH_END,
    SECOND,
    WEEK,
    WEEKDAYS,
    BusinessFrequency,
    FiscalFrequency,
    FixedFrequency,
    Frequency,
    MonthlyFrequency,
    to_epoch_months,
)
from skedast.data.time_zones import has_transitions
from skedast.numerics.arrays import BoolArray, IntArray

MIN_ON_GRID_FRACTION = 0.9  # if this fraction of the rows is on one grid, the others are outliers
MIN_ON_ANCHOR_FRACTION, ANCHOR_TOLERANCE = 0.6, 4 * DAY  # holidays move a month's last trading day
MIN_SPARSE_DENSITY = 0.002
CLOSED_STEP_ALPHA = 0.05
MIN_OUTLIER_DISTANCE, MAX_OUTLIER_TIMES, MIN_TIMES_FOR_OUTLIERS = 20, 3, 10
RARE_WEEKDAY_FRACTION = 0.02  # of the row count of the most frequent weekday
SATURDAY = 5
MIN_FISCAL_PERIODS = 6


class SpacingSample(NamedTuple):
    """A sample of the intervals between a table's times, which are given as ranks among the distinct times."""

    row_counts: IntArray  # by time
    earlier_ranks: IntArray  # with `later_ranks`: pairs of consecutive times of one series
    later_ranks: IntArray
    is_sparse: bool  # whether most of the calendar may have no row

    def drop_times(self, is_dropped: BoolArray) -> SpacingSample:
        ranks = np.cumsum(~is_dropped) - 1
        is_kept = ~is_dropped[self.earlier_ranks] & ~is_dropped[self.later_ranks]
        earlier, later = ranks[self.earlier_ranks[is_kept]], ranks[self.later_ranks[is_kept]]
        return SpacingSample(self.row_counts[~is_dropped], earlier, later, self.is_sparse)

    def merge_times(self, ranks: IntArray) -> SpacingSample:
        """Return the sample for fewer times, where `ranks` maps each old time to a new one."""
        earlier, later = ranks[self.earlier_ranks], ranks[self.later_ranks]
        rows, is_pair = np.bincount(ranks, self.row_counts).astype(np.int64), later > earlier
        return SpacingSample(rows, earlier[is_pair], later[is_pair], self.is_sparse)


class IrregularTimesError(Exception):
    def __init__(self, rank: int, problem: str, outlier_mask: BoolArray | None = None) -> None:
        super().__init__(problem)
        self.rank = int(rank)
        self.outlier_mask = outlier_mask  # by time; set if the other times are regular


def infer_calendar(times: pl.Series, spacing: SpacingSample, zone: str | None) -> Calendar:
    """Return the calendar of the sorted, distinct `times`, or raise IrregularTimesError."""
    if not len(spacing.earlier_ranks):
        spacing = spacing._replace(earlier_ranks=np.arange(len(times) - 1), later_ranks=np.arange(1, len(times)))
    local = to_epoch_ticks(times, True, zone)
    if times.dtype.is_integer():
        fixed = replace(_infer_fixed_frequency(local, spacing, default_step=1), is_temporal=False)
        return Calendar(_validate_regularity(fixed, local, spacing), times.dtype)
    if zone is None or not has_transitions(zone):
        return Calendar(_infer_frequency(local, spacing), times.dtype, zone=zone)

    elapsed = to_epoch_ticks(times, on_local_clock=False)
    # On a day that skips 00:00, a time of 01:00 in a series of midnights is that day's midnight.
    ranks = np.append(0, np.flatnonzero(np.diff(elapsed) > HOUR) + 1)
    skipped = get_skipped_ticks(times.gather(ranks), zone)
    if (is_moved := skipped != local[ranks]).any():
        is_moved &= ~np.isin(local[ranks] % DAY, np.delete(local, ranks[is_moved]) % DAY)
        local[ranks[is_moved]] = skipped[is_moved]
    try:
        frequency = _infer_frequency(local, spacing)
        # Steps of at most an hour count elapsed time, so that a clock change neither skips nor repeats one.
        if not isinstance(frequency, FixedFrequency) or frequency.step > HOUR:
            return Calendar(frequency, times.dtype, zone=zone)
    except IrregularTimesError as local_error:
        try:
            _infer_frequency(elapsed, spacing)
        except IrregularTimesError:
            raise local_error from None
    return Calendar(_infer_frequency(elapsed, spacing), times.dtype, on_local_clock=False, zone=zone)


def _infer_frequency(ticks: IntArray, spacing: SpacingSample) -> Frequency:
    frequency: Frequency | None = _infer_monthly_frequency(ticks, spacing)
    if frequency is None:
        fixed = _infer_fixed_frequency(ticks, spacing, default_step=DAY)
        if fixed.step == DAY and not spacing.is_sparse:
            _reject_rare_weekdays(ticks)
        frequency = _infer_business_frequency(ticks, fixed) or fixed
    return _validate_regularity(frequency, ticks, spacing)


def _infer_fixed_frequency(ticks: IntArray, spacing: SpacingSample, default_step: int) -> FixedFrequency:
    step = int(np.gcd.reduce(np.diff(ticks), initial=0)) or default_step
    intervals = ticks[spacing.later_ranks] - ticks[spacing.earlier_ranks]
    mode = _compute_mode(intervals) if len(intervals) else step
    # Sparse data skip steps at random, but their step is a multiple of `default_step`.
    if mode > step and not (spacing.is_sparse and step % default_step == 0):
        phases = ticks % mode
        is_on_grid = phases == _compute_mode(phases, spacing.row_counts)
        if spacing.row_counts[is_on_grid].sum() >= MIN_ON_GRID_FRACTION * spacing.row_counts.sum():
            problem = "falls between the steps of the other times. Correct or remove that row"
            raise IrregularTimesError(int(np.argmin(is_on_grid)), problem, ~is_on_grid)
    return FixedFrequency(int(ticks[0]), step)


def _compute_mode(values: IntArray, weights: IntArray | None = None) -> int:
    """Return the most frequent of `values`; the smallest one, in a tie."""
    is_candidate = values == (candidate := values[len(values) // 2])
    if 2 * np.count_nonzero(is_candidate) > len(values) if weights is None else is_candidate.all():
        return int(candidate)
    if weights is None:
        unique, counts = np.unique(values, return_counts=True)
        return int(unique[np.argmax(counts)])
    unique, index = np.unique(values, return_inverse=True)
    return int(unique[np.argmax(np.bincount(index, weights))])


def _infer_monthly_frequency(ticks: IntArray, spacing: SpacingSample) -> MonthlyFrequency | None:
    intervals = ticks[spacing.later_ranks] - ticks[spacing.earlier_ranks]
    if 2 * np.count_nonzero(intervals < 26 * DAY) > len(intervals):
        return None
    months = to_epoch_months(ticks)
    monthly = MonthlyFrequency(0, 1, 1, _compute_mode(ticks % DAY))
    day = _compute_mode((ticks - monthly.to_ticks(months)) // DAY + 1)
    anchors: list[int | str | tuple[int, int]] = [MONTH_END, max(day, 1), 30, 29]
    if len(ticks) == 1:
        anchors = [MONTH_END, 1]
    elif np.gcd.reduce(intervals) < intervals.min():  # excludes fixed steps, such as 4 weeks
        weekday = _compute_mode((ticks - FIRST_MONDAY) // DAY % 7)
        anchors += [FIRST_BUSINESS_DAY, LAST_BUSINESS_DAY, *((week, weekday) for week in (0, 1, 2, 3, -1))]
    residuals = []
    for anchor in anchors:
        residuals.append(ticks - replace(monthly, anchor=anchor).to_ticks(months))
        if not residuals[-1].any():
            break
    fractions = (np.array(residuals) == 0) @ spacing.row_counts / spacing.row_counts.sum()
    best = int(np.argmax(fractions))
    is_even = len(intervals) > 0 and np.gcd.reduce(intervals) == intervals.min() and intervals.min() % WEEK == 0
    if fractions[best] < 1 and not is_even and (fiscal := _infer_fiscal_frequency(ticks)):
        return fiscal
    if fractions[best] < (1 if is_even else MIN_ON_ANCHOR_FRACTION):
        return None
    if (is_far := np.abs(residuals[best]) > ANCHOR_TOLERANCE).any():
        problem = "is not on the day of the month that the other times have. Correct or remove that row"
        raise IrregularTimesError(int(np.argmax(is_far)), problem)
    is_later_month = months[spacing.later_ranks] > months[spacing.earlier_ranks]
    spacing = spacing._replace(
        earlier_ranks=spacing.earlier_ranks[is_later_month], later_ranks=spacing.later_ranks[is_later_month]
    )
    try:
        fixed = _infer_fixed_frequency(months, spacing, default_step=1)
    except IrregularTimesError as error:  # drop `outlier_mask`: a month among quarters is not a timing error
        raise IrregularTimesError(error.rank, str(error)) from None
    return MonthlyFrequency(fixed.origin, fixed.step, anchors[best], monthly.time_of_day)


def _infer_fiscal_frequency(ticks: IntArray) -> FiscalFrequency | None:
    """Return a 4-4-5, 4-5-4 or 5-4-4 calendar that holds all `ticks`, if there is one.

    Several may, until a 53rd week tells them apart. Then the fiscal year starts closest to the first time.
    """
    intervals = np.diff(ticks)
    if len(ticks) < MIN_FISCAL_PERIODS or (intervals % WEEK).any() or intervals.min() != 4 * WEEK:
        return None
    weekday, time_of_day = divmod(int(ticks[0] - FIRST_MONDAY) % WEEK, DAY)
    anchors = (1, MONTH_END) if weekday in (0, 6) else (MONTH_END, 1)
    patterns = ((4, 4, 5), (4, 5, 4), (5, 4, 4))
    for months_before, anchor, days_late, weeks in product(range(1, 13), anchors, (3, 0), patterns):
        month = int(FiscalFrequency(0, 1, anchor).to_positions(ticks[:1])[0])
        last_month, last_weekday = (month - months_before) % 12, (weekday - (anchor == 1)) % 7
        frequency = FiscalFrequency(month, 1, anchor, time_of_day, weeks, last_month, last_weekday, days_late)
        if (frequency.to_ticks(frequency.to_positions(ticks)) == ticks).all():
            return frequency
    return None


def _reject_rare_weekdays(ticks: IntArray) -> None:
    """Raise IrregularTimesError for a rare weekday: one Saturday among trading days would add all Saturdays."""
    weekdays = (ticks - FIRST_MONDAY) // DAY % 7
    counts = np.bincount(weekdays)
    if (is_rare := counts[weekdays] <= RARE_WEEKDAY_FRACTION * counts.max()).any():
        rank = int(np.argmax(is_rare))
        problem = (
            f"is on a weekday ({WEEKDAYS[weekdays[rank]]}) that almost never has a row. Correct or remove "
            "it; or, to forecast that weekday too, pass "
            '`absent="missing"` or `absent="zero"`'
        )
        raise IrregularTimesError(rank, problem, is_rare)


def _infer_business_frequency(ticks: IntArray, fixed: FixedFrequency) -> BusinessFrequency | None:
    """Return a frequency of the week's open steps, if some hours or days never have a row."""
    step = fixed.step
    if step < SECOND or DAY % step or ticks[-1] - ticks[0] == (len(ticks) - 1) * step:
        return None
    origin = FIRST_MONDAY + fixed.origin % step
    positions, steps_per_day = _sort_unique((ticks - origin) // step), DAY // step
    days = _sort_unique(positions // steps_per_day)
    closed_days = _find_closed_steps(days, 7, min_cycles=3)
    if not closed_days[SATURDAY:].all() and _find_closed_steps(days, 7, min_cycles=1)[SATURDAY:].all():
        closed_days[SATURDAY:] = True
    closed = closed_days
    if steps_per_day > 1:
        # Test the times of day only on days with rows, so that closed days do not count as evidence.
        on_open_days = np.searchsorted(days, positions // steps_per_day) * steps_per_day + positions % steps_per_day
        closed = closed_days[:, None] | _find_closed_steps(on_open_days, steps_per_day, min_cycles=2)
        closed = closed.ravel() | _find_closed_steps(positions, 7 * steps_per_day, min_cycles=3)
    return BusinessFrequency(origin, step, tuple(np.flatnonzero(~closed).tolist())) if closed.any() else None


def _sort_unique(values: IntArray) -> IntArray:
    """Return the sorted distinct values. np.unique hashes, which is slower on sorted input."""
    values = np.sort(values, kind="stable")
    return values[np.append(True, values[1:] != values[:-1])]


def _find_closed_steps(positions: IntArray, cycle: int, min_cycles: int) -> BoolArray:
    """Return a mask of the steps of `cycle` that have no row, at significance level CLOSED_STEP_ALPHA."""
    counts = np.bincount(positions % cycle, minlength=cycle)
    phases = np.arange(cycle)
    cycle_counts = (positions[-1] - phases) // cycle - (positions[0] - 1 - phases) // cycle
    density = counts.sum() / cycle_counts[counts > 0].sum()
    return (counts == 0) & (cycle_counts >= min_cycles) & (cycle * (1 - density) ** cycle_counts < CLOSED_STEP_ALPHA)


def _validate_regularity(frequency: Frequency, ticks: IntArray, spacing: SpacingSample) -> Frequency:
    """Return `frequency`, or raise IrregularTimesError if most of its steps have no row."""
    positions = frequency.to_positions(ticks)
    reject_outlier_times(positions, spacing.is_sparse)
    intervals = positions[spacing.later_ranks] - positions[spacing.earlier_ranks]
    if not len(intervals):
        return frequency
    if spacing.is_sparse:
        is_regular = np.median(intervals) * MIN_SPARSE_DENSITY <= 1
    else:
        is_regular = np.mean(intervals <= 2) >= 0.5 and np.mean(intervals <= 1) >= 0.1
    if not is_regular:
        problem = (
            f"is irregular: the times are not evenly spaced, and the only calendar that holds them all "
            f"({frequency}) is mostly empty. If that calendar is right, say what a time with no row means with "
            '`absent="zero"` or `absent="missing"`'
        )
        raise IrregularTimesError(spacing.later_ranks[np.argmax(intervals != _compute_mode(intervals))], problem)
    return frequency


def reject_outlier_times(positions: IntArray, is_sparse: bool) -> None:
    """Raise IrregularTimesError if a few first or last `positions` are further from the rest than the rest span."""
    if len(positions) < MIN_TIMES_FOR_OUTLIERS or positions[-1] - positions[0] < len(positions) + MIN_OUTLIER_DISTANCE:
        return
    for count in range(1, MAX_OUTLIER_TIMES + 1):
        for rank, rest in ((count - 1, positions[count:]), (len(positions) - count, positions[:-count])):
            distance = max(rest[0] - positions[rank], positions[rank] - rest[-1])
            span = rest[-MAX_OUTLIER_TIMES] - rest[MAX_OUTLIER_TIMES - 1]
            if distance > max(MIN_OUTLIER_DISTANCE, span) * (10 if is_sparse else 1):
                problem = f"lies {distance:,} steps from the other times, so it looks mistyped. Correct or remove it"
                raise IrregularTimesError(rank, problem)
