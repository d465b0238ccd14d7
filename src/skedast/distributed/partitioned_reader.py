"""Read a table in partitions of complete series, with the same result as `read` on the entire table.

Column roles are inferred first, since the ids determine the partitions. Every other table-wide decision
is made by `read` itself, through `io/partition_consensus.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import polars as pl

from skedast.data.ids import normalize_ids_for_dtype, parse_ids
from skedast.data.panel import Panel
from skedast.errors import InputError, format_names
from skedast.io.parsing.covariate_columns import collect_unique_values
from skedast.io.parsing.roles import STANDARD_ID_NAME, ColumnRoles
from skedast.io.parsing.zoned_times import parse_time_column
from skedast.io.partition_consensus import PartitionedDataset
from skedast.io.read_options import ReadOptions, build_time_hints
from skedast.io.reader import infer_table_roles, read
from skedast.io.table import Table

ROWS_PER_PARTITION = 2_000_000
ROLE_INFERENCE_ROWS = 1_000_000
ID_INFERENCE_TIMES, ID_INFERENCE_ROWS = 24, 3_000_000  # used if the table exceeds ROLE_INFERENCE_ROWS


class UnpartitionableTableError(InputError):
    """The table cannot be read in partitions."""


class TablePartition(NamedTuple):
    table: Table
    future_table: Table | None


class PartitionableSource(Protocol):
    """A table whose rows are not loaded into this process."""

    @property
    def empty_table(self) -> Table:
        """The table's name and columns, with no rows."""

    def __len__(self) -> int: ...

    def apply_to_first_rows[Result](self, function: Callable[[Table], Result]) -> Result: ...

    def apply_to_sampled_times[Result](self, time: str, function: Callable[[Table], Result]) -> Result: ...

    def split(self, ids: list[str], columns: list[str]) -> PartitionedDataset:
        """Return a `TablePartition` for each group of series, with their future covariates."""


@dataclass(frozen=True)
class UnindexedTable(Table):
    """A table with no row numbers: errors identify a row by its values."""

    def format_row_location(self, row: int) -> str:
        return f"the row ({', '.join(map(str, self.frame.row(int(row))))})"


def partition_source(
    source: PartitionableSource, future: Table | None, options: ReadOptions
) -> tuple[PartitionedDataset, Callable[[TablePartition], Panel]]:
    """Return the partitions and a function that reads one. `future` need only show which columns have values."""
    if not len(source):
        raise source.empty_table.make_error("there are no rows of data.")
    roles, notes = _infer_source_roles(source, future, options)
    role_options: Any = {role: getattr(roles, role) for role in ("id", "time", "target", "known", "past", "static")}
    read_options: Any = {name: value for name, value in options.items() if name != "future"} | role_options
    return source.split(list(roles.id or ()), roles.assigned_columns), partial(_read_partition, read_options, notes)


def _infer_source_roles(
    source: PartitionableSource, future: Table | None, options: ReadOptions
) -> tuple[ColumnRoles, tuple[str, ...]]:
    name, schema = source.empty_table.name, source.empty_table.frame.schema
    inference_options = options.copy()
    (
        inference_options.pop("future", None),
        inference_options.pop("events", None),
        inference_options.pop("stockouts", None),
    )
    if (
        inferred := source.apply_to_first_rows(lambda table: infer_table_roles(table, future, inference_options))
    ) is None:
        raise UnpartitionableTableError(
            f"In {name}: no one column holds the times, which a partitioned table requires. Join them into one "
            "column of dates, with a row for each series and time; or name it with `time`."
        )
    has_explicit_ids = options.get("id") is not None or [column.lower() for column in inferred[0].id or ()] == [
        STANDARD_ID_NAME
    ]
    if len(source) > ROLE_INFERENCE_ROWS and not has_explicit_ids:
        for option in ("duplicates", "resample"):  # an id that went unnoticed would merge series
            if options.get(option):
                raise UnpartitionableTableError(f"In {name}: with `{option}`, a table this large needs its `id` named.")
        time = inference_options["time"] = str(inferred[0].time)
        inferred = (
            source.apply_to_sampled_times(time, partial(_infer_roles_at_times, future, inference_options)) or inferred
        )
    if text_targets := [
        column for column in inferred[0].target or () if schema[column] in (pl.String, pl.Categorical, pl.Enum)
    ]:
        raise UnpartitionableTableError(f"In {name}: {format_names(text_targets)} holds text. Cast it to numbers.")
    return inferred


def _infer_roles_at_times(
    future: Table | None, options: ReadOptions, table: Table
) -> tuple[ColumnRoles, tuple[str, ...]] | None:
    """Infer roles from a sample of times, as ranks: a small sample may not determine the time format."""
    times = table.frame[str(options["time"])]
    table = table if times.dtype.is_temporal() else table.with_columns(times.rank("dense"))
    return infer_table_roles(table, future, options | ReadOptions(time_format=None))


def _read_partition(options: ReadOptions, notes: tuple[str, ...], partition: TablePartition) -> Panel:
    table, times = partition.table.add_notes(*notes), partition.table.frame[str(options["time"])]
    if not times.dtype.is_temporal():  # the format of 03/04 is inferred from all partitions
        times = times.cast(pl.String) if times.dtype in (pl.Categorical, pl.Enum) else times
        unique_times = pl.Series(times.name, collect_unique_values(times), times.dtype)
        if len(unique_times):
            parsed = parse_time_column(
                UnindexedTable(unique_times.to_frame(), table.name), times.name, build_time_hints(options)
            )
            times = times.replace_strict(unique_times, parsed.frame[times.name], default=None)
            table = replace(table.with_columns(times), zones=table.zones | parsed.zones)
    has_future = partition.future_table is not None and not partition.future_table.frame.is_empty()
    return read(table, **(options | ReadOptions(future=partition.future_table if has_future else None)))


def find_future_id_columns(future: Table, ids: list[str]) -> list[str] | None:
    """Return the names of `ids` in `future`; None if it lacks one, and so applies to several partitions."""
    columns = [name for column in ids if (name := future.find_column(column))]
    return columns if ids and len(columns) == len(ids) else None


def cast_future_ids(keys: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Return `keys` with the names and dtypes of `schema`, and with null for an id that its dtype cannot represent."""
    return pl.DataFrame(
        {
            name: column if column.dtype == dtype else parse_ids(normalize_ids_for_dtype(column, dtype), dtype)
            for column, (name, dtype) in zip(keys, schema.items(), strict=True)
        }
    )
