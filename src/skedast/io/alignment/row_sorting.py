"""Sort a table's rows by series and calendar position, and merge duplicates."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_
from typing import Any, NoReturn

import numpy as np
import polars as pl

from skedast.data.ids import find_ids
from skedast.io.alignment.time_indexing import (
    TimeIndex,
    TimeSummary,
    build_time_index,
    count_time_pairs,
    merge_time_summaries,
    sample_time_pairs,
)
from skedast.io.partition_consensus import OtherPartitionError, is_partition, reduce_across_partitions
from skedast.io.table import SAMPLE_ROW_COUNT, Table, factorize_strings
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, average_by_series, count_by_series, sum_by_series

DUPLICATE_RULES = ("sum", "mean", "first", "last")
RESAMPLE_HINT = " To aggregate irregular times, such as order lines or sensor readings, pass a period as `resample`."
ORDER_SAMPLE_ROWS = 4_096  # rows that are sampled to detect the row order


@dataclass(frozen=True)
class SortedRows:
    """Rows sorted by group (the rows with equal ids), then by position.

    `groups` and `positions` may be 32-bit, since allocation dominates the run time on large tables.
    """

    groups: IntArray
    positions: IntArray
    source_indices: IntArray  # each row's index in the table
    values: FloatArray  # (column, row)
    may_have_duplicates: bool = True  # False if no two rows share their group and position

    def filter_rows(self, mask: BoolArray) -> SortedRows:
        if mask.all():
            return self
        return SortedRows(self.groups[mask], self.positions[mask], self.source_indices[mask], self.values[:, mask])

    def unpivot_targets(self, target_count: int, group_count: int) -> SortedRows:
        """Return a row for each target of each row, with the groups numbered as a panel's series are."""
        return SortedRows(
            (np.arange(target_count)[:, None] * group_count + self.groups).ravel(),
            np.tile(self.positions, target_count),
            np.tile(self.source_indices, target_count),
            np.vstack([self.values[:target_count].ravel(), np.tile(self.values[target_count:], target_count)]),
        )


def group_rows(table: Table, id_columns: list[str]) -> tuple[pl.DataFrame, Any]:
    """Return the sorted distinct ids, and each row's index into them."""
    if not id_columns:
        return pl.DataFrame(), np.zeros(len(table.frame), np.int32)
    keys = table.select_columns(id_columns)
    for column in keys:
        if column.dtype.is_nested():
            raise table.make_error(f"ids cannot have the type {column.dtype}. Cast it to text.", column.name)
        column = column.fill_nan(None) if column.dtype.is_float() else column
        if column.has_nulls():
            row = column.is_null().arg_true()[0]
            raise table.make_error("the id is empty. Fill it in, or remove the row.", column.name, row)
    if all(map(_is_constant, keys)):
        return _normalize_ids(keys.head(1)) if table.is_text else keys.head(1), np.zeros(len(keys), np.int32)
    if keys.dtypes == [pl.String] and 4 * len(_find_run_starts(keys.head(ORDER_SAMPLE_ROWS))) > ORDER_SAMPLE_ROWS:
        if cycle_length := _find_cycle_length(keys.to_series()):  # sorted by time, with a fixed order of series
            ids, groups = _factorize_ids(keys.head(cycle_length), table.is_text)
            return ids, np.tile(groups, -(-len(keys) // cycle_length))[: len(keys)]
        unique, codes, indices = factorize_strings(keys.to_series())
        ids, groups = _factorize_ids(unique.to_frame(), table.is_text)
        return ids, pl.Series(groups[indices]).gather(codes).to_numpy()
    # Rows are usually grouped by series, so look up only the first row of each run.
    run_starts = _find_run_starts(keys)
    if len(run_starts) == len(keys):
        return _factorize_ids(keys, table.is_text)
    ids, groups = _factorize_ids(keys[run_starts], table.is_text)
    return ids, np.repeat(groups, np.diff(run_starts, append=len(keys)))


def _is_constant(column: pl.Series) -> bool:
    if column[0] != column[-1]:
        return False
    return (column == column[0]).all() if column.dtype == pl.String else column.n_unique() == 1


def _find_cycle_length(text: pl.Series) -> int:
    """Return the number of rows after which `text` repeats itself, or 0 if it does not."""
    length = (text.slice(1, len(text) // 2) == text[0]).arg_max()
    length = 0 if length is None else length + 1
    return length if length and text.slice(length).equals(text.head(-length)) else 0


def _find_run_starts(keys: pl.DataFrame) -> IntArray:
    """Return the indices of the rows that differ from the previous row."""
    differs = reduce(or_, (column.slice(1) != column.slice(0, len(keys) - 1) for column in keys))
    return np.append(0, np.add(differs.arg_true().to_numpy(), 1, dtype=np.int64))


def _factorize_ids(keys: pl.DataFrame, is_text: bool) -> tuple[pl.DataFrame, Any]:
    first_column = keys.to_series()
    if (
        keys.width == 1
        and first_column.dtype in (pl.String, pl.Int64)
        and (first_column.slice(1) > first_column.head(-1)).all()
    ):
        ids, groups = keys, np.arange(len(keys), dtype=np.int32)
    else:
        ids = keys.unique().sort(pl.all())
        groups = find_ids(keys, ids).astype(np.int32)
    if is_text and not (normalized := _normalize_ids(ids)).equals(ids):
        ids = normalized.unique().sort(pl.all())
        groups = find_ids(normalized, ids).astype(np.int32)[groups]
    return ids, groups


def _normalize_ids(keys: pl.DataFrame) -> pl.DataFrame:
    """Normalize the Unicode form and spaces of text ids, so that ids that look equal are equal."""
    text = pl.col(pl.String).str.normalize("NFC").str.replace_all("\N{NO-BREAK SPACE}", " ")
    return keys.with_columns(text.str.strip_chars())


def sort_rows(
    table: Table,
    time: str,
    groups: IntArray,
    values: FloatArray,
    is_sparse: bool,
    validate_conflicts: Callable[[SortedRows], None] | None,
    make_indexer: Callable[[SortedRows, pl.Series, str | None], Callable[[TimeSummary], TimeIndex]] | None = None,
) -> tuple[SortedRows, TimeIndex]:
    """Return the sorted rows, and the index of their times on a calendar.

    `validate_conflicts` is None if rows with one time may be merged. `make_indexer` takes the sorted rows, the
    distinct times and their zone, and returns a function that replaces `build_time_index`.
    """
    times = table.frame[time]
    unique_times, ranks, row_counts = _rank_times(times)
    is_same_group = groups[1:] == groups[:-1]
    if (groups[1:] < groups[:-1]).any() or (is_same_group & (ranks[1:] < ranks[:-1])).any():
        order, groups = _argsort_rows(groups, ranks, len(unique_times))
        ranks, values, is_same_group = ranks.take(order), values.take(order, axis=1), groups[1:] == groups[:-1]
    else:
        order = np.arange(len(ranks), dtype=np.int32)

    is_pair = is_same_group & (ranks[1:] > ranks[:-1])
    summarize = partial(
        count_time_pairs if is_partition() else sample_time_pairs, unique_times, row_counts, ranks, is_pair, is_sparse
    )
    ranked, zone = SortedRows(groups, ranks, order, values), table.get_zone(time)
    index_times = (
        make_indexer(ranked, unique_times, zone)
        if make_indexer
        else partial(build_time_index, not validate_conflicts, zone)
    )
    time_index: TimeIndex = reduce_across_partitions("calendar", summarize, merge_time_summaries, index_times)
    if time_index.irregularity and validate_conflicts:  # a conflict is the more specific error
        validate_conflicts(ranked)
    if time_index.calendar is None:
        _raise_irregular_times(table, time, time_index, suggests_resample=make_indexer is None)
    positions = time_index.get_positions(unique_times)
    is_contiguous = (positions == np.arange(len(positions))).all()
    may_have_duplicates = not ((np.diff(positions) > 0).all() and np.array_equal(is_pair, is_same_group))
    return SortedRows(
        groups, ranks if is_contiguous else positions[ranks], order, values, may_have_duplicates
    ), time_index


def _argsort_rows(groups: IntArray, ranks: IntArray, time_count: int) -> tuple[IntArray, IntArray]:
    """Return the indices that sort the rows by group and time rank, and the sorted `groups`."""
    count = int(groups.max()) + 1
    is_by_time = (ranks[1:] >= ranks[:-1]).all()
    if is_by_time and len(groups) % count == 0 and (groups[count:] == groups[:-count]).all():
        # The groups repeat in a fixed cycle, so the sort is a transposition.
        order = np.argsort(groups[:count])[:, None] + np.arange(0, len(groups), count)
        return order.ravel(), np.repeat(np.arange(count, dtype=np.int32), order.shape[1])
    if is_by_time and count <= 2**16:  # NumPy uses a radix sort for 16-bit keys
        keys = groups.astype(np.uint16)
    else:
        keys = np.multiply(groups, time_count, dtype=np.int32 if count * time_count < 2**31 else np.int64)
        keys += ranks
    return np.argsort(keys, kind="stable"), np.repeat(np.arange(count, dtype=np.int32), _count_in_blocks(groups, count))


def _count_in_blocks(values: IntArray, count: int) -> IntArray:
    """Return np.bincount(values), computed in blocks because it copies its input to 64 bits."""
    block_size = max(SAMPLE_ROW_COUNT, count)
    parts = (
        np.bincount(values[start : start + block_size], minlength=count) for start in range(0, len(values), block_size)
    )
    return reduce(np.add, parts)


def _raise_irregular_times(table: Table, time: str, time_index: TimeIndex, suggests_resample: bool) -> NoReturn:
    assert time_index.irregularity is not None
    times, (text, problem, is_outlier) = table.frame[time], time_index.irregularity
    is_utc = table.get_zone(time) == "UTC"
    hint = " If the times follow a local clock, pass its zone as `timezone`." * is_utc
    hint += " With `duplicates`, it counts in the step before it." * is_outlier
    hint += RESAMPLE_HINT * (suggests_resample and times.dtype.is_temporal())
    if not len(rows := (times == time_index.times).arg_true()):
        raise OtherPartitionError(table.make_error(f"{text} {problem}.{hint}", time))
    raise table.make_error(f"{text} {problem}.{hint}", time, rows[0])


def _rank_times(times: pl.Series) -> tuple[pl.Series, Any, IntArray]:
    """Return the sorted distinct `times`, each row's index into them, and the row count of each."""
    integer_dtype = pl.Int32 if times.dtype == pl.Date else pl.Int64
    ticks = times.cast(integer_dtype).to_numpy()
    is_increasing = ticks[1:] > ticks[:-1]
    length = len(ticks) if is_increasing.all() else int(np.argmin(is_increasing)) + 1
    count, remainder = divmod(len(ticks), length)
    if not remainder and (ticks[length:] == ticks[:-length]).all():  # sorted by series, all with the same times
        return times.head(length), np.tile(np.arange(length, dtype=np.int32), count), np.full(length, count)
    if length == 1 and (ticks[1:] >= ticks[:-1]).all():  # sorted by time
        run_starts = np.append(0, np.flatnonzero(is_increasing) + 1)
        row_counts = np.diff(run_starts, append=len(ticks))
        return times.gather(run_starts), np.repeat(np.arange(len(run_starts), dtype=np.int32), row_counts), row_counts
    # Series share their times, so the first rows and a sample of the others usually contain all of them.
    unique = pl.concat([times.head(SAMPLE_ROW_COUNT), times[:: len(times) // SAMPLE_ROW_COUNT + 1]]).unique().sort()
    ranks, is_new = _search_ticks(sampled_ticks := unique.cast(pl.Int64).to_numpy(), ticks)
    if is_new.any():
        unique = pl.concat([unique, times.filter(is_new)]).unique().sort()
        all_ticks = unique.cast(pl.Int64).to_numpy()
        ranks = np.searchsorted(all_ticks, sampled_ticks).astype(np.int32).take(ranks, mode="clip")
        ranks[is_new] = _search_ticks(all_ticks, ticks[is_new])[0]
    return unique, ranks, _count_in_blocks(ranks, len(unique))


def _search_ticks(sorted_ticks: IntArray, ticks: IntArray) -> tuple[Any, BoolArray]:
    """Return the index of each tick in `sorted_ticks`, and a mask of those not in it. Blocks fit the CPU cache."""
    step = max(int(np.gcd.reduce(np.diff(sorted_ticks), initial=0)), 1)
    span = (int(sorted_ticks[-1]) - int(sorted_ticks[0])) // step + 1
    # With few steps, a lookup table is faster than a binary search.
    lookup = np.searchsorted(sorted_ticks, sorted_ticks[0] + step * np.arange(span)) if span <= len(ticks) else None
    ranks, is_new = np.empty(len(ticks), np.int32), np.empty(len(ticks), np.bool_)
    for start in range(0, len(ticks), SAMPLE_ROW_COUNT):
        rows = slice(start, start + SAMPLE_ROW_COUNT)
        if lookup is None:
            indices = np.searchsorted(sorted_ticks, ticks[rows])
        else:
            indices = lookup.take((ticks[rows] - sorted_ticks[0]) // step, mode="clip")
        ranks[rows], is_new[rows] = indices, sorted_ticks.take(indices, mode="clip") != ticks[rows]
    return ranks, is_new


def find_repeated_rows(rows: SortedRows) -> BoolArray:
    """Return a mask of the rows that have the group, position and values of the previous row."""
    indices = np.flatnonzero(find_duplicates(rows))
    earlier, later = rows.values[:, indices], rows.values[:, indices + 1]
    is_repeated = np.zeros(len(rows.groups), np.bool_)
    is_repeated[indices + 1] = ((earlier == later) | (np.isnan(earlier) & np.isnan(later))).all(axis=0)
    return is_repeated


def find_first_conflict(rows: SortedRows) -> int | None:
    """Return the first row with the group and position of the next row but different values, or None."""
    if not (is_duplicate := find_duplicates(rows)).any():
        return None
    is_conflict = is_duplicate & ~find_repeated_rows(rows)[1:]
    return int(np.argmax(is_conflict)) if is_conflict.any() else None


def merge_duplicates(rows: SortedRows, rules: list[str]) -> SortedRows:
    """Return one row for each group and position, aggregating each column by its entry of `rules`, ignoring NaN."""
    if not (is_duplicate := find_duplicates(rows)).any():
        return rows
    is_first = np.append(True, ~is_duplicate)
    offsets = np.append(np.flatnonzero(is_first), len(is_first))
    merged = [aggregate_segments(column, offsets, rule) for column, rule in zip(rows.values, rules, strict=True)]
    return replace(rows.filter_rows(is_first), values=np.array(merged))


def find_duplicates(rows: SortedRows) -> BoolArray:
    """Return a mask of the rows that share their group and position with the next; empty if none can."""
    if not rows.may_have_duplicates:
        return np.zeros(0, np.bool_)
    return (rows.positions[1:] == rows.positions[:-1]) & (rows.groups[1:] == rows.groups[:-1])


def aggregate_segments(values: FloatArray, offsets: IntArray, rule: str) -> FloatArray:
    """Aggregate each segment of `values` between `offsets` by `rule`, ignoring NaN."""
    if rule in ("min", "max"):
        return (np.fmin if rule == "min" else np.fmax).reduceat(values, offsets[:-1])
    is_present = ~np.isnan(values)
    if rule in ("sum", "mean"):
        merged = (sum_by_series if rule == "sum" else average_by_series)(values, offsets)
        return np.where(count_by_series(is_present, offsets) > 0, merged, np.nan)
    observed = count_by_series(is_present, offsets)
    indices = np.cumsum(observed) - (observed if rule == "first" else 1)
    return np.where(observed > 0, np.append(values[is_present], np.nan)[indices], np.nan)
