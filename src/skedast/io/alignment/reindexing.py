"""Reindex sorted rows to every step of their calendar, and build the Panel."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from skedast.data.calendar import Calendar
from skedast.data.covariates import Covariate, FutureCovariates
from skedast.data.panel import Panel, TableLayout
from skedast.data.panel_subsets import trim_leading_nan
from skedast.errors import InputError, format_count
from skedast.io.alignment.row_sorting import SortedRows
from skedast.io.partition_consensus import is_partition, reduce_across_partitions, sum_across_partitions
from skedast.numerics.arrays import FloatArray, IntArray, concatenate_ranges, lengths_to_offsets

MAX_VALUE_COUNT = 500_000_000
# Count data whose zeros are omitted have many ones and many absent rows.
MIN_ONES_FRACTION, MIN_ABSENT_FRACTION = 0.1, 0.05
MIN_ROWS_FOR_FREQUENCY = 8
NO_POSITION = -(2**62)  # less than any position


def is_small_count_data(values: FloatArray) -> bool:
    """Return whether `values` are positive integers with many ones, as when only nonzero sales have rows."""
    if not is_partition() and not ((values == 1).any() and np.nanmin(values) >= 1):
        return False
    return reduce_across_partitions(
        "small counts", partial(_compute_count_statistics, values), _sum_statistics, _has_count_distribution
    )


def _compute_count_statistics(values: FloatArray) -> IntArray:
    """Return the numbers of `values` that are 1, that are not NaN, and that are not positive integers."""
    masks = values == 1, ~np.isnan(values), (values < 1) | (values > np.floor(values))
    return np.array([np.count_nonzero(mask) for mask in masks])


def _has_count_distribution(statistics: IntArray) -> bool:
    one_count, observed_count, invalid_count = statistics.tolist()
    return one_count > 0 and not invalid_count and one_count >= MIN_ONES_FRACTION * observed_count


def _sum_statistics(statistics: list[IntArray]) -> IntArray:
    return np.sum(statistics, axis=0)


def build_panel(
    rows: SortedRows,
    ids: pl.DataFrame,
    calendar: Calendar,
    layout: TableLayout,
    covariates: tuple[Covariate, ...],
    absent: str | None,
) -> Panel:
    """Return the panel of `rows`, whose values are the targets and then the covariates."""
    target_count, group_count = len(layout.target), max(len(ids), 1)
    is_empty = np.isnan(rows.values[:target_count])
    observed_positions = rows.positions[~is_empty.all(axis=0)] if is_empty.any() else rows.positions
    last_position = np.int64(
        reduce_across_partitions(
            "last observed position",
            lambda: int(observed_positions.max()) if len(observed_positions) else NO_POSITION,
            max,
        )
    )
    if last_position == NO_POSITION:
        raise InputError(
            f"In {layout.source}, column {layout.target[0]!r}: every value is empty. Name another column with `target`."
        )
    history, future_rows = rows, None
    if (is_future := rows.positions > int(last_position)).any():
        history, future_rows = rows.filter_rows(~is_future), rows.filter_rows(is_future)

    bounds = np.searchsorted(history.groups, np.arange(group_count + 1, dtype=history.groups.dtype))
    row_counts = np.diff(bounds)
    # A group with future rows only keeps one missing value, so that it can be reported.
    row_positions = history.positions if len(history.groups) else rows.positions
    starts = np.where(row_counts > 0, row_positions.take(bounds[:-1], mode="clip"), last_position)
    ends = np.where(row_counts > 0, row_positions[bounds[1:] - 1], last_position) + 1
    notes = []
    is_inferred = absent is None
    if absent is None:
        compute_statistics = partial(_compute_absence_statistics, history, target_count, ends - starts, row_counts)
        absent = (
            "zero"
            if reduce_across_partitions("absent rows are zero", compute_statistics, _sum_statistics, _should_fill_zeros)
            else "missing"
        )
    if absent == "zero":
        ends = np.full(group_count, last_position + 1)
    offsets = lengths_to_offsets(ends - starts)
    validate_value_count(int((ends - starts).sum(dtype=np.float64)) * len(rows.values), layout, calendar)

    matrix = history.values
    if absent_count := offsets[-1] - len(history.groups):
        matrix = np.full((len(rows.values), offsets[-1]), np.nan)
        if absent == "zero":
            matrix[:target_count] = np.where(np.repeat(row_counts > 0, ends - starts), 0.0, np.nan)
        indices = np.repeat(offsets[:-1] - starts, row_counts)
        indices += history.positions
        for column, values in zip(matrix, history.values, strict=True):
            column[indices] = values
    if absent == "zero" and (zero_count := sum_across_partitions("absent rows", absent_count)):
        reason = "The values are small counts and never zero, so " * is_inferred
        remedy = ' Pass `absent="missing"` if they are unknown.' * is_inferred
        notes.append(f"{reason}{format_count(zero_count, 'time')} with no row counted as zero.{remedy}")

    # Series are numbered target by target, and within that by group.
    is_known = np.array([False] * target_count + [covariate.is_known for covariate in covariates])
    future = None
    if is_known.any() and future_rows is not None:
        series = (np.arange(target_count)[:, None] * group_count + future_rows.groups).ravel()
        positions, values = (
            np.tile(future_rows.positions.astype(np.int64), target_count),
            np.tile(future_rows.values[is_known], target_count),
        )
        future = FutureCovariates(layout.source, series, positions, values)
    validate_value_count(int(offsets[-1]) * target_count * (1 + len(covariates)), layout, calendar)
    panel = Panel(
        ids=build_series_ids(ids, layout),
        calendar=calendar,
        starts=np.tile(starts, target_count),
        offsets=lengths_to_offsets(np.tile(ends - starts, target_count)),
        values=matrix[:target_count].ravel(),
        seasons=calendar.seasons,
        layout=replace(layout, read_settings=replace(layout.read_settings, absent=absent)),
        covariates=covariates,
        covariate_values=np.tile(matrix[target_count:], target_count),
        future=future,
        notes=tuple(notes),
    )
    if is_inferred and absent == "missing" and absent_count:
        _reject_mixed_frequencies(panel, history, bounds)
    return trim_leading_nan(panel)


def _compute_absence_statistics(
    history: SortedRows, target_count: int, lengths: IntArray, row_counts: IntArray
) -> IntArray:
    """Return the statistics for `_should_fill_zeros`.

    They are the numbers of absent rows, of steps in series with absent rows and of nonpositive values, followed by
    the count statistics of those series.
    """
    values, has_absent_rows = history.values[:target_count], lengths > row_counts
    if not is_partition() and not (has_absent_rows.any() and (values == 1).any()):
        return np.zeros(6, np.int64)
    sizes = (lengths - row_counts).sum(), lengths[has_absent_rows].sum(), np.count_nonzero(values <= 0)
    return np.append(sizes, _compute_count_statistics(values[:, has_absent_rows[history.groups]]))


def _should_fill_zeros(statistics: IntArray) -> bool:
    absent_count, step_count, nonpositive_count = statistics[:3].tolist()
    return (
        absent_count >= MIN_ABSENT_FRACTION * step_count
        and not nonpositive_count
        and _has_count_distribution(statistics[3:])
    )


def validate_value_count(value_count: int, layout: TableLayout, calendar: Calendar) -> None:
    if value_count > MAX_VALUE_COUNT:
        raise InputError(
            f"In {layout.source}: on their calendar ({calendar}) the series would hold {value_count:,} values; "
            f"the limit is {MAX_VALUE_COUNT:,}. Check column {layout.time!r} for mistyped times, "
            "or split the data."
        )


def _reject_mixed_frequencies(panel: Panel, history: SortedRows, bounds: IntArray) -> None:
    """Raise InputError for a series on a coarser calendar: a quarterly total would be forecast for every month."""
    series = np.flatnonzero(np.diff(bounds) >= MIN_ROWS_FOR_FREQUENCY)
    series = series[history.positions[bounds[series] + 1] > history.positions[bounds[series]] + 1]
    if not len(series) or (len(bounds) == 2 and not is_partition()):
        return
    pair_counts = np.diff(bounds)[series] - 1
    intervals = np.diff(history.positions)[concatenate_ranges(bounds[series], pair_counts)]
    min_steps = np.minimum.reduceat(intervals, lengths_to_offsets(pair_counts)[:-1])
    max_steps = np.maximum.reduceat(intervals, lengths_to_offsets(pair_counts)[:-1])
    if (is_coarser := (min_steps > 1) & (max_steps < 1.2 * min_steps)).any():
        index = int(np.argmax(is_coarser))
        raise InputError(
            f"In {panel.layout.source}: series {panel.get_series_name(series[index])!r} has a row only every "
            f"{min_steps[index]} steps of the others' calendar ({panel.calendar}). Forecast each frequency "
            'separately, or say what a time with no row means with `absent="zero"` or `absent="missing"`.'
        )


def build_series_ids(ids: pl.DataFrame, layout: TableLayout) -> pl.DataFrame:
    if len(layout.target) == 1:
        return ids
    names = pl.DataFrame({"series" + "_" * ("series" in (*layout.id, layout.time)): layout.target})
    return (
        names.join(ids, how="cross", maintain_order="left_right")[[*ids.columns, *names.columns]]
        if ids.width
        else names
    )
