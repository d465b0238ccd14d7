"""The calendar of a table that is read with `resample`.

Regular times keep their own calendar, so that a period with missing steps can be recognized. So do
regular times with jitter, after rounding. The rows of any other table go directly to their periods: those of
an event log, such as order lines, and those of a sensor whose clock drifts.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import polars as pl

from skedast.data.calendar import Calendar, format_timestamps, to_epoch_ticks
from skedast.data.grids import (
    DAY,
    FIRST_MONDAY,
    HOUR,
    MINUTE,
    SECOND,
    WEEK,
    BusinessFrequency,
    FixedFrequency,
    MonthlyFrequency,
)
from skedast.data.panel import Panel, ResamplingConfig
from skedast.data.time_zones import has_transitions
from skedast.errors import InputError
from skedast.io.alignment.calendar_inference import IrregularTimesError, SpacingSample, reject_outlier_times
from skedast.io.alignment.periods import build_period_calendar, get_duration
from skedast.io.alignment.reindexing import NO_POSITION, is_small_count_data
from skedast.io.alignment.row_sorting import SortedRows, find_duplicates, find_repeated_rows
from skedast.io.alignment.time_indexing import TimeIndex, TimeIrregularity, TimeSummary, build_time_index, expand_pairs
from skedast.io.parsing.id_inference import has_round_times
from skedast.io.partition_consensus import reduce_across_partitions
from skedast.numerics.arrays import BoolArray, IntArray

SAMPLING_STEPS = (
    *(SECOND * count for count in (1, 2, 5, 10, 15, 20, 30)),
    *(MINUTE * count for count in (1, 2, 3, 5, 6, 10, 12, 15, 20, 30)),
    *(HOUR * count for count in (1, 2, 3, 4, 6, 8, 12)),
    DAY,
    WEEK,
)
MIN_ALIGNED_FRACTION, MIN_REGULAR_TIMES, MIN_SPARSE_TIMES = 0.9, 3, 50
# In a regular series, most steps have exactly one row. In a Poisson process, at most 1/e = 37% do.
MIN_SINGLE_ROW_FRACTION = 0.5
# Most of a sensor's intervals are within 25% of their median. In a Poisson process, 17% are.
MIN_STEADY_FRACTION, MIN_STEADY_INTERVALS = 0.75, 20
# An exponential interval exceeds its 90% quantile by 4 medians with probability 0.6%.
MARGIN_QUANTILE, MARGIN_INTERVALS, MIN_MARGIN_FRACTION = 0.9, 4, 0.02
MIN_CLOSED_WEEKS = 3  # without a row on a weekday, for that weekday to count as closed


def make_resampling_indexer(
    resampling: ResamplingConfig,
    duplicates: str | None,
    target_count: int,
    rows: SortedRows,
    unique_times: pl.Series,
    zone: str | None,
) -> Callable[[TimeSummary], TimeIndex]:
    """Return the function that indexes the times of `rows`, whose positions are indices into `unique_times`."""
    has_value = ~np.isnan(rows.values[:target_count]).all(axis=0)
    observed = unique_times.gather(rows.positions[has_value]).to_physical()
    last_time = reduce_across_partitions(
        "last observed time", lambda: cast(int, observed.max()) if len(observed) else NO_POSITION, max
    )
    # Identical rows are usually a repeated export. Among counts that are mostly 1, they are separate sales.
    if not is_small_count_data(rows.values[:target_count]):
        rows = rows.filter_rows(~find_repeated_rows(rows))
    single_row_fraction = reduce_across_partitions(
        "single-row times",
        partial(_count_single_row_times, rows),
        partial(np.sum, axis=0),
        lambda counts: float(counts[0] / counts[1]),
    )
    return partial(_index_resampled_times, resampling, duplicates, single_row_fraction, last_time, zone)


def _count_single_row_times(rows: SortedRows) -> IntArray:
    """Return the number of (series, time) pairs with exactly one row, and the number with any row."""
    is_boundary = np.r_[True, ~find_duplicates(rows), True]
    return np.array([np.count_nonzero(is_boundary[:-1] & is_boundary[1:]), np.count_nonzero(is_boundary[1:])])


def _index_resampled_times(
    resampling: ResamplingConfig,
    duplicates: str | None,
    single_row_fraction: float,
    last_time: int,
    zone: str | None,
    summary: TimeSummary,
) -> TimeIndex:
    """Index the times on their own calendar if they are a regular series, and otherwise on that of the periods."""
    times, is_round = summary.unique_times, has_round_times(summary.unique_times)
    # Any event log is a sparse series on a fine enough grid, so only many round clock times establish one.
    has_clock = (to_epoch_ticks(times, True, zone) % DAY).any()
    is_sparse = summary.spacing.is_sparse and is_round and (len(times) >= MIN_SPARSE_TIMES or not has_clock)
    summary = summary._replace(spacing=summary.spacing._replace(is_sparse=is_sparse))
    index, spacing = build_time_index(True, zone, summary), expand_pairs(summary)
    interval = _estimate_sampling_interval(times, spacing) if single_row_fraction >= MIN_SINGLE_ROW_FRACTION else 0
    rounded = _remove_jitter(times, spacing, interval > 0, zone) if index.irregularity else times
    if not rounded.equals(times):
        unique = rounded.unique(maintain_order=True)
        ranks = np.searchsorted(unique.to_physical().to_numpy(), rounded.to_physical().to_numpy())
        index = build_time_index(True, zone, TimeSummary(unique, spacing.merge_times(ranks)))
        if index.calendar:
            note = f"Rounded times with jitter to their calendar ({index.calendar})."
            index = TimeIndex(index.calendar, times, index.positions[ranks], note=note)
    if index.calendar is None:
        resampling = replace(resampling, sampling_interval=interval)
    elif len(times) >= MIN_REGULAR_TIMES or is_round:
        steps = index.positions[spacing.later_ranks] - index.positions[spacing.earlier_ranks]
        adjacent_fraction = np.mean(steps <= 1) if len(steps) else 1.0
        # Without absent steps, summed duplicates give the same totals as a series, whose ends are exact.
        allows_log = duplicates is None or (duplicates == "sum" and adjacent_fraction < 1)
        # The product estimates the fraction of steps with one row, and a long outage does not lower it.
        is_series = single_row_fraction == 1 or single_row_fraction * adjacent_fraction >= MIN_SINGLE_ROW_FRACTION
        if is_series or not allows_log:
            return index
    observed_count = max(int((times.to_physical() <= last_time).sum()), 1)
    return _index_event_log(resampling, times, rounded, observed_count, zone)


def round_to_grid(times: pl.Series, origin: int, step: int, zone: str | None, on_local_clock: bool = True) -> pl.Series:
    """Round the times that are within `step` / 4, and at most 6 hours, of `origin` plus a multiple of `step`."""
    residuals = _compute_residuals(to_epoch_ticks(times, on_local_clock, zone), origin, step)
    residuals[np.abs(residuals) > min(step, DAY) // 4] = 0
    if not residuals.any():
        return times
    return (times - pl.Series(residuals).cast(pl.Duration("us"))).cast(times.dtype)


def locate_periods(panel: Panel, times: pl.Series) -> tuple[pl.Series, IntArray, BoolArray]:
    """Locate unaggregated `times` on the calendar of a resampled `panel`.

    Returns the times without jitter, their positions, and a mask of those that are not in a closed period.
    """
    resampling, calendar = panel.layout.read_settings.resampling, panel.calendar
    assert resampling is not None
    source = resampling.source_calendar
    if source and isinstance(times.dtype, pl.Datetime) and not isinstance(source.frequency, MonthlyFrequency):
        times = round_to_grid(times, source.frequency.origin, source.frequency.step, source.zone, source.on_local_clock)
    positions = calendar.locate(times)[0]
    is_open = np.ones(len(times), np.bool_)
    if isinstance(calendar.frequency, BusinessFrequency):
        is_open = calendar.frequency.to_ticks(positions) <= calendar.to_ticks(times)
    return times, positions, is_open


def _compute_residuals(ticks: IntArray, origin: int, step: int) -> IntArray:
    return (ticks - origin + step // 2) % step - step // 2


def _estimate_sampling_interval(times: pl.Series, spacing: SpacingSample) -> int:
    """Return the mean interval in microseconds if it is nearly constant at all hours of the day, and else 0."""
    ticks = to_epoch_ticks(times, on_local_clock=False)
    intervals = ticks[spacing.later_ranks] - ticks[spacing.earlier_ranks]
    if len(intervals) < MIN_STEADY_INTERVALS or has_round_times(times):
        return 0
    is_steady = np.abs(intervals - (median := np.median(intervals))) <= median / 4
    times_of_day = np.sort(ticks % DAY)
    has_closed_hours = np.diff(times_of_day, append=times_of_day[0] + DAY).max() > 2 * median
    if is_steady.mean() < MIN_STEADY_FRACTION or (has_closed_hours and ticks[-1] - ticks[0] > DAY):
        return 0
    return int(intervals[is_steady].mean())


def _remove_jitter(times: pl.Series, spacing: SpacingSample, is_steady: bool, zone: str | None) -> pl.Series:
    """Return `times`, rounded if nearly all rows are close to the multiples of a sampling step.

    Nearly constant intervals (`is_steady`) rule out an event log, so they allow a wider tolerance.
    """
    if len(times) < MIN_REGULAR_TIMES or not len(spacing.earlier_ranks):
        return times
    ticks = to_epoch_ticks(times, True, zone)
    median, quartile = np.quantile(ticks[spacing.later_ranks] - ticks[spacing.earlier_ranks], [0.5, 0.75])
    for step in (step for step in reversed(SAMPLING_STEPS) if 0.7 * median <= step <= 1.3 * quartile):
        tolerance = min(step // 4, DAY // 4 if is_steady else min(max(2 * SECOND, step // 20), 5 * MINUTE))
        phase = int(np.angle(np.exp(2j * np.pi * (ticks % step / step)).sum()) / (2 * np.pi) * step)
        origins = [
            round(phase / DAY) * DAY * (step > DAY),
            round(phase / MINUTE) * MINUTE,
            round(phase / SECOND) * SECOND,
        ]
        if step >= DAY and (ticks % DAY > DAY // 2).all():  # end-of-day readings stay in their day
            origins = [min(origins[-1] % DAY, DAY - SECOND) + phase // DAY * DAY]
        for origin in origins:
            is_aligned = np.abs(_compute_residuals(ticks, origin, step)) <= tolerance
            if np.average(is_aligned, weights=spacing.row_counts) >= MIN_ALIGNED_FRACTION:
                return round_to_grid(times, origin, step, zone)
    return times


def compute_margins(starts: IntArray, ends: IntArray, closed_weekdays: tuple[int, ...]) -> IntArray:
    """Return the microseconds from `starts` to `ends`, excluding the full days on `closed_weekdays`."""
    first_days, end_days = -((FIRST_MONDAY - starts) // DAY), (ends - FIRST_MONDAY) // DAY
    closed_days = sum((end_days - 1 - day) // 7 - (first_days - 1 - day) // 7 for day in closed_weekdays)
    return ends - starts - np.maximum(closed_days, 0) * DAY


def _index_event_log(
    resampling: ResamplingConfig, times: pl.Series, rounded: pl.Series, observed_count: int, zone: str | None
) -> TimeIndex:
    """Index `times` on the calendar of the periods. Those after the first `observed_count` have only covariates."""
    ticks = to_epoch_ticks(rounded, True, zone)
    resolution = 1 if (ticks % DAY).any() else DAY
    on_local_clock = resolution == DAY or not has_transitions(zone)
    frequency = FixedFrequency(int(to_epoch_ticks(rounded.head(1), on_local_clock, zone)[0]), resolution)
    try:
        calendar = build_period_calendar(Calendar(frequency, times.dtype, on_local_clock, zone), 0, resampling.period)
        # In days at most, since long periods would hide a mistyped year.
        days, ranks = np.unique(ticks // int(min(get_duration(calendar.frequency), DAY)), return_index=True)
        reject_outlier_times(days, is_sparse=get_duration(calendar.frequency) < DAY)
    except IrregularTimesError as error:
        return _make_failed_index(times.slice(int(ranks[error.rank]), 1), str(error), zone)
    except InputError as error:
        return _make_failed_index(times.head(1), f"cannot be resampled. {str(error).removesuffix('.')}", zone)

    all_positions = calendar.locate(rounded)[0]
    positions = all_positions[:observed_count]
    ticks = calendar.to_ticks(rounded.head(observed_count))
    is_closed = np.bincount((ticks - FIRST_MONDAY) // DAY % 7, minlength=7) == 0
    closed_weekdays = tuple(np.flatnonzero(is_closed & (np.ptp(ticks) >= MIN_CLOSED_WEEKS * WEEK)).tolist())
    first_rows = np.flatnonzero(np.append(True, np.diff(positions) != 0))
    last_rows = np.append(first_rows[1:], len(positions)) - 1
    start_ticks, end_ticks = (calendar.frequency.to_ticks(positions[first_rows] + side) for side in (0, 1))
    start_margins = compute_margins(start_ticks, ticks[first_rows], closed_weekdays)
    end_margins = compute_margins(ticks[last_rows], end_ticks, closed_weekdays)
    interval = np.median(np.diff(ticks)) - resolution if len(ticks) > 1 else 0
    tolerance = max(MARGIN_INTERVALS * interval, MIN_MARGIN_FRACTION * get_duration(calendar.frequency))

    def compute_max_margin(margins: IntArray) -> int:
        quantile = np.quantile(margins, MARGIN_QUANTILE, method="higher") if len(margins) else DAY
        return resampling.sampling_interval or int(quantile + tolerance)

    max_end_margin = compute_max_margin(end_margins[:-1])
    is_incomplete = start_margins[0] > compute_max_margin(start_margins[1:]), end_margins[-1] > max_end_margin
    start, stop = int(positions[0] + is_incomplete[0]), int(positions[-1] + 1 - is_incomplete[1])
    note = f"Aggregated the rows by {resampling.how} into periods ({calendar})."
    if resampling.sampling_interval:
        note += f" Readings are {resampling.sampling_interval / SECOND:.6g} s apart; a period with too few is empty."
    if labels := [calendar.format_position(position) for position in positions[[0, -1]][np.array(is_incomplete)]]:
        problem = f"The rows cover only part of the period from {' and of that from '.join(labels)}"
        if start >= stop:
            return _make_failed_index(times.head(1), f"starts no complete period. {problem}", zone)
        note += f" {problem}, so {'it is' if len(labels) == 1 else 'they are'} left out."
    event_log = replace(resampling, max_end_margin=max_end_margin, closed_weekdays=closed_weekdays)
    return TimeIndex(
        calendar, times, all_positions, note=note, event_log=event_log, complete_periods=range(start, stop)
    )


def _make_failed_index(time: pl.Series, problem: str, zone: str | None) -> TimeIndex:
    irregularity = TimeIrregularity(format_timestamps(time, zone)[0], problem, False)
    return TimeIndex(None, time, np.zeros(1, np.int64), irregularity)
