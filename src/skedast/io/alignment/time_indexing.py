"""Compute the calendar of a table's times and the position of each, for one table or its partitions."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from skedast.data.calendar import Calendar, format_timestamps
from skedast.data.grids import DAY, BusinessFrequency
from skedast.data.panel import ResamplingConfig
from skedast.errors import format_count
from skedast.io.alignment.calendar_inference import IrregularTimesError, SpacingSample, infer_calendar
from skedast.numerics.arrays import BoolArray, IntArray

MAX_SAMPLED_PAIRS = 20_000  # pairs of consecutive rows from which the calendar is inferred


class TimeSummary(NamedTuple):
    unique_times: pl.Series  # ascending
    spacing: SpacingSample
    pair_counts: IntArray | None = None  # by pair of `spacing`; None if the pairs were sampled


class TimeIrregularity(NamedTuple):
    time: str
    message: str
    is_outlier: bool


@dataclass(frozen=True)
class TimeIndex:
    """The positions of distinct times. Two indexes are equal if they agree on the times that both have."""

    calendar: Calendar | None  # None if the times fit no calendar
    times: pl.Series = field(compare=False)
    positions: IntArray = field(compare=False)
    irregularity: TimeIrregularity | None = None
    note: str | None = None  # describes any times that were moved onto the calendar
    adjusted_positions: tuple[int, ...] = ()  # of those times
    event_log: ResamplingConfig | None = None  # if `calendar` is that of the resampling periods
    complete_periods: range | None = None  # the positions that the event log covers in full

    def get_positions(self, unique_times: pl.Series) -> IntArray:
        if unique_times is self.times:
            return self.positions
        return self.positions[np.searchsorted(_to_int64(self.times), _to_int64(unique_times))]


def build_time_index(may_merge: bool, zone: str | None, summary: TimeSummary) -> TimeIndex:
    """Infer the calendar and locate the times. With `may_merge`, an outlier may share another time's position."""
    unique_times, spacing, irregularity = summary.unique_times, expand_pairs(summary), None
    try:
        calendar = infer_calendar(unique_times, spacing, zone)
        positions, is_exact = calendar.locate(unique_times)
    except IrregularTimesError as error:
        time = format_timestamps(unique_times.slice(error.rank, 1), zone)[0]
        irregularity = TimeIrregularity(time, str(error), error.outlier_mask is not None)
        if (result := _index_with_outliers(unique_times, spacing, error, may_merge, zone)) is None:
            return TimeIndex(None, unique_times.slice(error.rank, 1), np.zeros(1, np.int64), irregularity)
        calendar, positions, is_exact = result
    if is_exact.all():
        return TimeIndex(calendar, unique_times, positions, irregularity)
    index = int(np.argmin(is_exact))
    note = (
        f"Moved {format_count(int((~is_exact).sum()), 'time')} onto the calendar ({calendar}), such as "
        f"{format_timestamps(unique_times.slice(index, 1), zone)[0]} to {calendar.format_position(positions[index])}."
    )
    return TimeIndex(calendar, unique_times, positions, irregularity, note, tuple(positions[~is_exact].tolist()))


def sample_time_pairs(
    unique_times: pl.Series, row_counts: IntArray, ranks: IntArray, is_pair: BoolArray, is_sparse: bool
) -> TimeSummary:
    """Summarize a random sample of pairs. `is_pair` marks the rows followed by a later time of their series."""
    if np.count_nonzero(is_pair) > 2 * MAX_SAMPLED_PAIRS:
        sample = np.random.default_rng(0).integers(len(is_pair), size=MAX_SAMPLED_PAIRS)
        pairs = sample[is_pair[sample]]
    else:
        pairs = np.flatnonzero(is_pair)
    return TimeSummary(unique_times, SpacingSample(row_counts, ranks[pairs], ranks[pairs + 1], is_sparse))


def count_time_pairs(
    unique_times: pl.Series, row_counts: IntArray, ranks: IntArray, is_pair: BoolArray, is_sparse: bool
) -> TimeSummary:
    """Summarize all pairs by their counts, which unlike a sample do not depend on the partitioning."""
    pairs = pl.DataFrame({"earlier": ranks[:-1][is_pair], "later": ranks[1:][is_pair]})
    return _build_time_summary(unique_times, row_counts, pairs.group_by(pl.all()).len(), is_sparse)


def merge_time_summaries(parts: list[TimeSummary]) -> TimeSummary:
    unique_times = pl.concat(part.unique_times for part in parts).unique().sort()
    row_counts, pairs = np.zeros(len(unique_times), np.int64), []
    for part_times, spacing, pair_counts in parts:
        ranks = np.searchsorted(_to_int64(unique_times), _to_int64(part_times))
        row_counts[ranks] += spacing.row_counts
        columns = {"earlier": ranks[spacing.earlier_ranks], "later": ranks[spacing.later_ranks], "len": pair_counts}
        pairs.append(pl.DataFrame(columns))
    summed = pl.concat(pairs).group_by("earlier", "later").sum()
    return _build_time_summary(unique_times, row_counts, summed, parts[0].spacing.is_sparse)


def _build_time_summary(
    unique_times: pl.Series, row_counts: IntArray, pairs: pl.DataFrame, is_sparse: bool
) -> TimeSummary:
    earlier, later, pair_counts = (column.to_numpy() for column in pairs.cast(pl.Int64).sort("earlier", "later"))
    return TimeSummary(unique_times, SpacingSample(row_counts, earlier, later, is_sparse), pair_counts)


def expand_pairs(summary: TimeSummary) -> SpacingSample:
    """Return the spacing with each pair repeated by its count, scaled to at most 2 * MAX_SAMPLED_PAIRS pairs."""
    _, spacing, pair_counts = summary
    if pair_counts is None or not (total := int(pair_counts.sum())):
        return spacing
    size = min(total, 2 * MAX_SAMPLED_PAIRS)
    indices = np.searchsorted(np.cumsum(pair_counts), np.arange(size) * total // size, side="right")
    return spacing._replace(earlier_ranks=spacing.earlier_ranks[indices], later_ranks=spacing.later_ranks[indices])


def _to_int64(times: pl.Series) -> IntArray:
    return times.cast(pl.Int64).to_numpy()


def _index_with_outliers(
    times: pl.Series, spacing: SpacingSample, error: IrregularTimesError, may_merge: bool, zone: str | None
) -> tuple[Calendar, IntArray, BoolArray] | None:
    """Return the calendar of the times without outliers, the positions of all times, and a mask of the exact ones.

    A Saturday among trading days replaces a Monday or Friday that has no row. Any other outlier counts in the
    previous step if `may_merge` is true; otherwise the result is None.
    """
    if (is_outlier := error.outlier_mask) is None:
        return None
    try:
        calendar = infer_calendar(times.filter(~is_outlier), spacing.drop_times(is_outlier), zone)
    except IrregularTimesError:
        return None
    positions, is_exact = calendar.locate(times)
    floor_positions = positions - (calendar.frequency.to_ticks(positions) > calendar.to_ticks(times))
    is_daily = isinstance(calendar.frequency, BusinessFrequency) and calendar.frequency.step == DAY
    positions = floor_positions + (is_daily & ~is_exact & ~np.isin(floor_positions + 1, floor_positions[is_exact]))
    is_unique = is_daily and (np.diff(positions) > 0).all()
    return (calendar, positions, is_exact) if may_merge or is_unique else None
