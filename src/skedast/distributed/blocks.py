"""Forecast a panel a block of series at a time, in this process or on Ray."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from skedast.core.fit import Fit
from skedast.data.frames import FrameSchema
from skedast.data.panel import Panel
from skedast.data.series_hash import HashArray
from skedast.data.status import Flag, FlaggedSeries, format_flag_summaries, summarize_flags
from skedast.distributed.job import ForecastJob, PartitionLoader, PreparedJob, prepare_job
from skedast.distributed.joint_paths import (
    BlockStatistics,
    ForecastQuery,
    JointBlocks,
    collect_block_statistics,
    select_keyed_series,
)
from skedast.distributed.parquet import ParquetSource
from skedast.distributed.partitioned_reader import UnpartitionableTableError, partition_source
from skedast.distributed.result import BlockForecast
from skedast.distributed.spool import Spool
from skedast.distributions.forecast import Forecast
from skedast.io.files.parquet_dataset import is_parquet, open_parquet_dataset
from skedast.io.partition_consensus import PartitionedDataset
from skedast.io.read_options import DataLike, ReadOptions
from skedast.io.table_readers import read_events, read_future_table, read_stockouts, translate_read_errors

BlockRunner = Callable[[PreparedJob, Iterable[Panel], ForecastQuery], Iterator[Any]]

LARGE_INPUT_THRESHOLD = 3_000_000  # rows of a file, or values and steps of a panel


class PartitionedInput(NamedTuple):
    partitions: PartitionedDataset
    load: PartitionLoader
    frame_schema: FrameSchema


class _PanelBlocks(NamedTuple):
    job: ForecastJob
    panel: Panel

    def map[Result](self, function: Callable[[Panel], Result]) -> Iterator[Result]:
        return map(function, self.job.iter_blocks(self.panel))


def is_large(panel: Panel, horizon: int) -> bool:
    return len(panel) > 1 and len(panel.values) + len(panel) * horizon > LARGE_INPUT_THRESHOLD


def partition_panel(job: ForecastJob, panel: Panel) -> PartitionedInput:
    polars_panel = replace(panel, layout=replace(panel.layout, frame_schema=FrameSchema()))
    return PartitionedInput(_PanelBlocks(job, polars_panel), lambda block: block, panel.layout.frame_schema)


def partition_parquet_files(
    data: DataLike, options: ReadOptions, postprocess: Callable[[Panel], Panel]
) -> PartitionedInput | None:
    """Partition a large Parquet input. Return None if `data` is anything else, or cannot be partitioned."""
    if not isinstance(data, str | os.PathLike) or options.get("sheet") is not None:
        return None
    with translate_read_errors(path := Path(data).expanduser(), "Parquet"):
        if (
            not (path.is_dir() or is_parquet(path))
            or len(dataset := open_parquet_dataset(path)) <= LARGE_INPUT_THRESHOLD
        ):
            return None
        # Each may be a pipe, so read it once and store the table in `options`.
        options["future"] = future = read_future_table(options.get("future"), options)
        options["events"] = read_events(options.get("events"))
        options["stockouts"] = read_stockouts(options.get("stockouts"))
        try:
            partitions, load = partition_source(ParquetSource(dataset, future), future, options)
        except UnpartitionableTableError:
            return None
    return PartitionedInput(partitions, lambda partition: postprocess(load(partition)), FrameSchema())


def run_in_process(prepared: PreparedJob, panels: Iterable[Panel], query: ForecastQuery) -> Iterator[Any]:
    return (query(prepared.job.forecast(block)) for panel in panels for block in prepared.job.iter_blocks(panel))


def forecast_in_blocks(
    job: ForecastJob, partitioned: PartitionedInput, engine: BlockRunner, stores_summary: bool, is_aggregated: bool
) -> BlockForecast:
    """Fit each block once, for the main table, or with `is_aggregated` for the statistics that aggregates need."""
    prepared = prepare_job(job, partitioned.partitions, partitioned.load)

    def run_query(query: ForecastQuery, keys: HashArray | None = None) -> Iterator[Any]:
        return engine(prepared, select_keyed_series(partitioned.partitions.map(prepared.load), keys), query)

    collect_statistics, statistics = partial(collect_block_statistics, prepared.extent), list[BlockStatistics]()
    table, summaries, flag_summaries = None if is_aggregated else Spool(), Spool() if stores_summary else None, []
    main_query = collect_statistics if is_aggregated else Forecast.to_polars
    for output, summary, flags in run_query(partial(_collect_block_outputs, main_query, stores_summary)):
        (statistics.append if table is None else table.add)(output)
        if summaries is not None and summary is not None:
            summaries.add(summary)
        flag_summaries.append(flags)

    @cache
    def get_joint_blocks() -> JointBlocks:
        return JointBlocks.from_statistics(run_query, statistics or list(run_query(collect_statistics)))

    notes, example = (*prepared.notes, *format_flag_summaries(flag_summaries)), prepared.example_forecast
    return BlockForecast(
        run_query, get_joint_blocks, example, prepared.extent, partitioned.frame_schema, notes, summaries, table
    )


def _collect_block_outputs(
    main_query: ForecastQuery, has_summary: bool, forecast: Forecast
) -> tuple[Any, pl.DataFrame | None, dict[Flag, FlaggedSeries]]:
    fit = forecast.fit
    assert isinstance(fit, Fit)
    return (
        main_query(forecast),
        fit.build_summary_table() if has_summary else None,
        summarize_flags(fit.panel, fit.flags),
    )
