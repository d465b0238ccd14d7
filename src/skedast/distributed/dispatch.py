"""Dispatch a forecast to its engine."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from skedast.data.panel import Panel
from skedast.distributed import blocks
from skedast.distributed.job import ForecastJob
from skedast.distributions.aggregation.request import AggregateRequest
from skedast.distributions.output_options import OutputOptions
from skedast.io.files.writing import PathLike, write_tables
from skedast.io.read_options import DataLike, ReadOptions
from skedast.io.reader import read


def dispatch_forecast(
    engine: str,
    job: ForecastJob,
    aggregation: AggregateRequest | None,
    data: DataLike,
    options: ReadOptions,
    postprocess: Callable[[Panel], Panel],
    output: PathLike | None,
    summary: PathLike | None,
) -> Any:
    """Forecast and write the output files; or return the Panel, if it is too small to need blocks."""
    if engine == "spark":
        from skedast.distributed.spark_backend import forecast_on_spark

        return forecast_on_spark(job, aggregation, data, options, postprocess)
    runner: blocks.BlockRunner = blocks.run_in_process
    if engine == "ray":
        from skedast.distributed.ray_backend import import_ray, run_on_ray

        runner = run_on_ray
        import_ray()  # fail before the data are read
    if (partitioned := blocks.partition_parquet_files(data, options, postprocess)) is None:
        panel = postprocess(read(data, **options))
        if engine == "blocks" and not blocks.is_large(panel, job.horizon):
            return panel
        if aggregation is not None:
            aggregation.validate_series(panel)
        partitioned = blocks.partition_panel(job, panel)
    series_job = job if aggregation is None else replace(job, output_options=OutputOptions())
    result = blocks.forecast_in_blocks(series_job, partitioned, runner, summary is not None, aggregation is not None)
    aggregate = None
    if aggregation is not None:
        aggregate = result.get_joint_blocks().aggregate(
            result.example_forecast, result, result.frame_schema, aggregation, None
        )
        aggregate = aggregate.showing(**job.output_options._asdict())
        write_tables((output, aggregate.to_polars), zone=result.zone)
    for spool, path in ((result.table, output), (result.summaries, summary)):
        if spool is not None and path is not None:
            spool.write(path, result.zone)
    return result if aggregate is None else aggregate
