"""Partition Parquet files that exceed memory by ranges of ids, through a temporary file."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from skedast.distributed import partitioned_reader
from skedast.distributed.partitioned_reader import (
    TablePartition,
    UnpartitionableTableError,
    cast_future_ids,
    find_future_id_columns,
)
from skedast.distributed.spool import Spool
from skedast.io.alignment.row_sorting import group_rows
from skedast.io.files.parquet_dataset import ParquetDataset
from skedast.io.table import Table
from skedast.numerics.arrays import IntArray

SAMPLE_ROWS_PER_PARTITION = 200
ROW_INDEX_COLUMN = " row in the files"
HISTORY_INDEX, FUTURE_INDEX = 0, 1


@dataclass(frozen=True)
class ParquetSource:
    rows: ParquetDataset
    future_table: Table | None

    @property
    def empty_table(self) -> Table:
        return self.rows.empty_table

    def __len__(self) -> int:
        return len(self.rows)

    def apply_to_first_rows[Result](self, function: Callable[[Table], Result]) -> Result:
        frame = next(self.rows.iter_batches(partitioned_reader.ROLE_INFERENCE_ROWS, self.empty_table.frame.columns))
        return function(replace(self.empty_table, frame=frame))

    def apply_to_sampled_times[Result](self, time: str, function: Callable[[Table], Result]) -> Result:
        sample, batches, remaining_rows = (
            self._sample_rows([time])[time].drop_nulls(),
            [],
            partitioned_reader.ID_INFERENCE_ROWS,
        )
        times = sample.shuffle(seed=0).head(partitioned_reader.ID_INFERENCE_TIMES).implode()
        for batch in self._iter_indexed_batches(self.empty_table.frame.columns):
            batches.append(batch.filter(pl.col(time).is_in(times)).head(remaining_rows))
            if not (remaining_rows := remaining_rows - len(batches[-1])):
                break
        return function(_build_table(self.empty_table, pl.concat(batches)))

    def split(self, ids: list[str], columns: list[str]) -> SpooledPartitions:
        if not ids:
            raise UnpartitionableTableError("A table with no id columns cannot be partitioned.")
        sample = _cast_categoricals_to_string(self._sample_rows(ids)).sort(pl.all())
        bounds = sample[SAMPLE_ROWS_PER_PARTITION::SAMPLE_ROWS_PER_PARTITION]
        future = self.future_table
        partitions = SpooledPartitions(replace(self.empty_table, notes=()), future)
        for batch in self._iter_indexed_batches(columns):
            if (table := _build_table(self.empty_table, batch).drop_empty_rows()).frame.height:
                partitions.add_rows(HISTORY_INDEX, table, _assign_partitions(table, ids, bounds))
        if future is not None and (future_ids := find_future_id_columns(future, ids)):
            keys = cast_future_ids(future.select_columns(future_ids), bounds.schema)
            is_valid = keys.select(pl.all_horizontal(pl.all().is_not_null())).to_series().to_numpy()
            indices = np.zeros(len(keys), np.int64)
            if is_valid.any():
                indices[is_valid] = _assign_partitions(replace(future, frame=keys.filter(is_valid)), ids, bounds)
            partitions.add_future_rows(future, indices)
            partitions.future_table = replace(future, frame=future.frame.clear(), source_rows=None)
        return partitions

    def _iter_indexed_batches(self, columns: list[str]) -> Iterator[pl.DataFrame]:
        start = 0
        for batch in self.rows.iter_batches(partitioned_reader.ROWS_PER_PARTITION, columns):
            yield batch.with_columns(pl.int_range(start, start := start + len(batch)).alias(ROW_INDEX_COLUMN))

    def _sample_rows(self, columns: list[str]) -> pl.DataFrame:
        """Sample rows at random. They affect only the partition sizes, not the results."""
        generator, size, sample = np.random.default_rng(0), partitioned_reader.ROWS_PER_PARTITION, Spool()
        for batch in self.rows.iter_batches(size, columns):  # gathered text would keep each batch in memory
            sample.add(batch[generator.integers(len(batch), size=-(-SAMPLE_ROWS_PER_PARTITION * len(batch) // size))])
        return sample.read_all()


class SpooledPartitions:
    def __init__(self, empty_table: Table, future: Table | None) -> None:
        self.empty_table, self.future_table = empty_table, future  # for a partition with no chunks
        self._spool = Spool()
        self._chunk_indices: dict[int, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))

    def add_rows(self, table_index: int, table: Table, partitions: IntArray) -> None:
        """Store rows of the history or the future covariates; `partitions` has each row's partition index."""
        frame = table.frame.with_columns(pl.Series(ROW_INDEX_COLUMN, table.source_rows))
        order = np.argsort(partitions, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(partitions[order])) + 1):
            index = int(partitions[rows[0]])
            is_contiguous = rows[-1] - rows[0] == len(rows) - 1
            self._chunk_indices[index][table_index].append(
                self._spool.add(frame.slice(rows[0], len(rows)) if is_contiguous else frame[rows])
            )

    def add_future_rows(self, table: Table, partitions: IntArray) -> None:
        """Store each row in the first partition at or after its own that has history rows, or else in the last."""
        if len(partitions) and len(nonempty := np.array(sorted(self._chunk_indices))):
            indexed = table.filter_rows(np.ones(len(partitions), bool))  # sets `source_rows`
            self.add_rows(FUTURE_INDEX, indexed, nonempty.take(np.searchsorted(nonempty, partitions), mode="clip"))

    def map[Result](self, function: Callable[[TablePartition], Result]) -> Iterator[Result]:
        return (function(self._load_partition(*chunks)) for _, chunks in sorted(self._chunk_indices.items()))

    def _load_partition(self, history_chunks: list[int], future_chunks: list[int]) -> TablePartition:
        def concatenate_chunks(empty_table: Table, chunks: list[int]) -> Table:
            return (
                _build_table(empty_table, pl.concat(self._spool[index] for index in chunks)) if chunks else empty_table
            )

        return TablePartition(
            concatenate_chunks(self.empty_table, history_chunks),
            self.future_table and concatenate_chunks(self.future_table, future_chunks),
        )


def _build_table(empty_table: Table, indexed_frame: pl.DataFrame) -> Table:
    return replace(
        empty_table, frame=indexed_frame.drop(ROW_INDEX_COLUMN), source_rows=indexed_frame[ROW_INDEX_COLUMN].to_numpy()
    )


def _cast_categoricals_to_string(keys: pl.DataFrame) -> pl.DataFrame:
    return keys.with_columns(pl.col(pl.Categorical).cast(pl.String))


def _assign_partitions(table: Table, names: list[str], bounds: pl.DataFrame) -> IntArray:
    """Return each row's partition index: the number of `bounds` that are at most its ids."""
    ids, groups = group_rows(table, names)
    combined = pl.concat([bounds, _cast_categoricals_to_string(ids)])
    order = combined.select(pl.arg_sort_by(names, maintain_order=True)).to_series().to_numpy()
    partition_indices = np.empty(len(combined), np.uint16 if len(bounds) < 2**16 else np.int64)  # radix sort
    partition_indices[order] = np.cumsum(order < len(bounds))
    return partition_indices[len(bounds) :][groups]
