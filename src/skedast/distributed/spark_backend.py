"""Forecast a Spark DataFrame into another. Rows stay on the executors, in partitions of complete series."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import polars as pl

from skedast.data.frames import FrameSchema, is_spark_frame, to_polars
from skedast.data.panel import Panel
from skedast.data.series_hash import HashArray
from skedast.data.time_zones import parse_zone
from skedast.distributed import partitioned_reader
from skedast.distributed.job import ForecastJob, PreparedJob, prepare_job
from skedast.distributed.joint_paths import ForecastQuery, JointBlocks, collect_block_statistics, select_keyed_series
from skedast.distributed.partitioned_reader import (
    TablePartition,
    UnindexedTable,
    cast_future_ids,
    find_future_id_columns,
    partition_source,
)
from skedast.distributed.spool import build_empty_union_frame
from skedast.distributions.aggregation.request import AggregateRequest
from skedast.distributions.forecast import Forecast
from skedast.distributions.interval_levels import LevelsLike, validate_levels
from skedast.distributions.output_options import OutputOptions
from skedast.errors import InputError
from skedast.io.read_options import ReadOptions
from skedast.io.table import Table
from skedast.io.table_readers import read_events, read_future_table, read_stockouts
from skedast.numerics.arrays import IntArray

try:
    import pyarrow as pa
    from pyspark import cloudpickle
    from pyspark.sql import functions as sql
    from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
    from pyspark.sql.types import StructField, StructType
except ImportError:
    raise InputError("Spark needs its extra. Install it with: pip install 'skedast[spark]'") from None

SparkFrame = Any

MAX_BROADCAST_ROWS = 2_000_000  # of a table that every partition needs in full
ROW_INDEX_COLUMN, PARTITION_COLUMN = "row", "part"
# Spark also accepts java.time.ZoneId.SHORT_IDS.
JAVA_SHORT_ZONES = {
    "ACT": "Australia/Darwin", "AET": "Australia/Sydney", "AGT": "America/Argentina/Buenos_Aires",
    "ART": "Africa/Cairo", "AST": "America/Anchorage", "BET": "America/Sao_Paulo", "BST": "Asia/Dhaka",
    "CAT": "Africa/Harare", "CNT": "America/St_Johns", "CST": "America/Chicago", "CTT": "Asia/Shanghai",
    "EAT": "Africa/Addis_Ababa", "ECT": "Europe/Paris", "IET": "America/Indiana/Indianapolis",
    "IST": "Asia/Kolkata", "JST": "Asia/Tokyo", "MIT": "Pacific/Apia", "NET": "Asia/Yerevan",
    "NST": "Pacific/Auckland", "PLT": "Asia/Karachi", "PNT": "America/Phoenix", "PRT": "America/Puerto_Rico",
    "PST": "America/Los_Angeles", "SST": "Pacific/Guadalcanal", "VST": "Asia/Ho_Chi_Minh",
}  # fmt: skip


@dataclass(frozen=True)
class SparkColumnMapping:
    """Converts a partition's Arrow table to a Table. Columns get numbered aliases, so any name is valid."""

    table_name: str
    column_names: tuple[str, ...]
    zone: str

    def get_alias(self, name: str) -> str:
        return f"c{self.column_names.index(name)}"

    def to_table(self, rows: Any) -> Table:
        frame = to_polars(rows)[0].sort(ROW_INDEX_COLUMN).drop(ROW_INDEX_COLUMN, PARTITION_COLUMN, strict=False)
        table: Table = UnindexedTable(frame.rename(lambda name: self.column_names[int(name[1:])]), self.table_name)
        for times in table.frame.select(pl.col(pl.Datetime(time_zone="*"))):
            table = table.with_zone(times, self.zone)
        return table


def parse_session_zone(text: str) -> str:
    """Return the zone that the Spark setting spark.sql.session.timeZone names."""
    if (zone := parse_zone(JAVA_SHORT_ZONES.get(text, text))) is None:
        raise InputError(
            f"Unknown spark.sql.session.timeZone={text!r}. Set it to a name such as Europe/Berlin, or to an "
            "offset such as +05:30."
        )
    return "UTC" if zone == "Etc/UTC" else zone


class SparkTable:
    def __init__(self, frame: SparkFrame, name: str) -> None:
        if frame.isStreaming or len(set(frame.columns)) < len(frame.columns):
            raise InputError(f"In {name}: it is a stream, or repeats a column's name. Give a plain table.")
        zone = parse_session_zone(frame.sparkSession.conf.get("spark.sql.session.timeZone"))
        self.column_mapping = SparkColumnMapping(name, tuple(frame.columns), zone)
        aliased = frame.toDF(*map(self.column_mapping.get_alias, frame.columns))
        self.frame = aliased.withColumn(ROW_INDEX_COLUMN, sql.monotonically_increasing_id())
        self.empty_table = self.column_mapping.to_table(_convert_schema_to_arrow(self.frame.schema).empty_table())

    def collect_first_values(self) -> Table:
        """Return one row with each column's first non-null value."""
        first_values = (sql.first(name, ignorenulls=True).alias(name) for name in self.frame.columns)
        return self.column_mapping.to_table(self.frame.agg(*first_values).toArrow())

    def collect_table(self) -> Table:
        if self.frame.count() > MAX_BROADCAST_ROWS:
            raise self.empty_table.make_error(
                f"it applies to every series, and has more than the limit of {MAX_BROADCAST_ROWS:,} rows. Give "
                "future covariates all the id columns."
            )
        return self.column_mapping.to_table(self.frame.toArrow())

    def group_by_partition(self, partition: Any, count: int) -> Any:
        return (
            self.frame.withColumn(PARTITION_COLUMN, partition)
            .repartition(count, PARTITION_COLUMN)
            .groupBy(PARTITION_COLUMN)
        )


@dataclass(frozen=True)
class SparkPartitions:
    grouped_data: Any
    build_partition: Callable[..., TablePartition]  # from the Arrow tables of a group

    def map[Result](self, function: Callable[[TablePartition], Result]) -> list[Result]:
        """Collect a small result from each partition, serialized as Spark serializes its tasks."""
        return [_deserialize_result(row.result) for row in self._map_to_bytes(function).collect()]

    def iter_results[Result](self, function: Callable[[TablePartition], Result]) -> Iterator[Result]:
        """Like `map`, but the results stay on the executors until the driver reads them, one at a time."""
        results = self._map_to_bytes(function).persist()
        try:
            results.count()  # in parallel; the iterator would compute one partition at a time
            yield from (_deserialize_result(row.result) for row in results.toLocalIterator())
        finally:
            results.unpersist()

    def _map_to_bytes(self, function: Callable[[TablePartition], Any]) -> SparkFrame:
        schema = pa.schema({"result": pa.binary()})
        return self.map_to_frame(partial(_run_and_serialize, function), "result binary", schema)

    def map_to_frame(
        self, function: Callable[[TablePartition], pl.DataFrame], schema: Any, arrow_schema: Any
    ) -> SparkFrame:
        build_partition = self.build_partition

        def apply_to_group(*tables: Any) -> Any:
            return function(build_partition(*tables)).to_arrow().cast(arrow_schema)

        # Spark dispatches on the number of parameters.
        is_cogrouped = "Cogrouped" in type(self.grouped_data).__name__
        return self.grouped_data.applyInArrow(
            (lambda a, b: apply_to_group(a, b)) if is_cogrouped else (lambda a: apply_to_group(a)), schema
        )


class SparkSource:
    def __init__(self, data: SparkFrame, future: SparkTable | Table | None) -> None:
        self._table, self._future_table, self._row_count = SparkTable(data, "the data"), future, int(data.count())
        self.empty_table = self._table.empty_table

    def __len__(self) -> int:
        return self._row_count

    def apply_to_first_rows[Result](self, function: Callable[[Table], Result]) -> Result:
        return self._apply_on_executor(self._table.frame.limit(partitioned_reader.ROLE_INFERENCE_ROWS), function)

    def apply_to_sampled_times[Result](self, time: str, function: Callable[[Table], Result]) -> Result:
        frame, time = self._table.frame, self._table.column_mapping.get_alias(time)
        times = frame.select(time).distinct().orderBy(sql.xxhash64(time)).limit(partitioned_reader.ID_INFERENCE_TIMES)
        sampled = frame.join(sql.broadcast(times), time, "semi").select(*frame.columns)
        return self._apply_on_executor(sampled.limit(partitioned_reader.ID_INFERENCE_ROWS), function)

    def _apply_on_executor[Result](self, frame: SparkFrame, function: Callable[[Table], Result]) -> Result:
        partitions = SparkPartitions(
            frame.withColumn(PARTITION_COLUMN, sql.lit(0)).groupBy(PARTITION_COLUMN),
            partial(_build_partition, self._table.column_mapping, None),
        )
        return partitions.map(lambda partition: function(partition.table))[0]

    def split(self, ids: list[str], columns: list[str]) -> SparkPartitions:
        rows, future, names = self._table, self._future_table, self._table.column_mapping
        count = max(
            -(-self._row_count // partitioned_reader.ROWS_PER_PARTITION), _get_parallelism(rows.frame.sparkSession)
        )
        keys = [sql.col(names.get_alias(name)) for name in ids]
        rows.frame = rows.frame.select(*map(names.get_alias, columns), ROW_INDEX_COLUMN)
        grouped = rows.group_by_partition(partition := _hash_to_partition(keys, count), count)
        if future is None or not (
            future_ids := find_future_id_columns(future.empty_table if isinstance(future, SparkTable) else future, ids)
        ):
            future_table = future.collect_table() if isinstance(future, SparkTable) else future
            return SparkPartitions(grouped, partial(_build_partition, names, future_table))
        types = [rows.frame.schema[names.get_alias(name)].dataType for name in ids]
        nonempty = sorted(row[0] for row in rows.frame.select(partition).distinct().collect())

        def assign_partitions(aliases: Iterable[str]) -> Any:
            """A new series whose own partition has no history rows goes to the first that has."""
            typed = [sql.col(alias).try_cast(dtype) for alias, dtype in zip(aliases, types, strict=True)]
            index = _hash_to_partition(typed, count)
            return sql.when(index.isin(nonempty), index).otherwise(nonempty[0])

        if isinstance(future, SparkTable):
            future_partition = assign_partitions(map(future.column_mapping.get_alias, future_ids))
            cogrouped = grouped.cogroup(future.group_by_partition(future_partition, count))
            return SparkPartitions(cogrouped, partial(_build_cogrouped_partition, names, future.column_mapping))
        future_keys = cast_future_ids(future.select_columns(future_ids), self.empty_table.frame.select(ids).schema)
        future_keys = future_keys.rename(names.get_alias)
        indexed_keys = future_keys.with_columns(pl.int_range(pl.len()).alias(ROW_INDEX_COLUMN))
        key_frame = rows.frame.sparkSession.createDataFrame(indexed_keys.to_arrow())
        assigned = key_frame.orderBy(ROW_INDEX_COLUMN).select(assign_partitions(future_keys.columns)).toArrow()
        return SparkPartitions(grouped, partial(_build_filtered_partition, names, future, assigned[0].to_numpy()))


def forecast_on_spark(
    job: ForecastJob,
    aggregation: AggregateRequest | None,
    data: SparkFrame,
    options: ReadOptions,
    postprocess: Callable[[Panel], Panel],
) -> SparkFrame:
    """Return the forecasts as a lazy DataFrame, which also has `to_frame(levels)`, `to_summary()` and `notes`."""
    future, events = options.get("future"), options.get("events")
    future = (
        SparkTable(future, "the future covariates") if is_spark_frame(future) else read_future_table(future, options)
    )
    options["events"] = (
        SparkTable(events, "the events").collect_table() if is_spark_frame(events) else read_events(events)
    )
    stockouts = options.get("stockouts")
    options["stockouts"] = (
        SparkTable(stockouts, "the stockouts").collect_table()
        if is_spark_frame(stockouts)
        else read_stockouts(stockouts)
    )
    partitions, load = partition_source(
        SparkSource(data, future), future.collect_first_values() if isinstance(future, SparkTable) else future, options
    )
    assert isinstance(partitions, SparkPartitions)
    series_job = job if aggregation is None else replace(job, output_options=OutputOptions())
    prepared = prepare_job(series_job, partitions, lambda partition: postprocess(load(partition)))
    forecast_partition = partial(_forecast_partition, replace(prepared.job, threads=job.threads or 1), prepared.load)

    def build_frame(query: Callable[[Forecast], pl.DataFrame], empty: pl.DataFrame) -> SparkFrame:
        schema = _build_result_schema(empty, data.schema, prepared)
        return partitions.map_to_frame(
            partial(forecast_partition, query, empty), schema, _convert_schema_to_arrow(schema)
        )

    def to_frame(levels: LevelsLike | None = None) -> SparkFrame:
        query = partial(Forecast.to_polars, levels=job.levels if levels is None else validate_levels(levels))
        return build_frame(query, query(prepared.example_forecast).clear())

    def to_summary() -> SparkFrame:
        """The parameter columns depend on the series, so an extra pass of fits determines the schema."""
        empty = _get_fit_summary(prepared.example_forecast).clear()
        return build_frame(
            _get_fit_summary,
            build_empty_union_frame(
                partitions.map(lambda partition: forecast_partition(_get_fit_summary, empty, partition).schema)
            ),
        )

    notes = (*prepared.notes, *prepared.failure_notes)
    build_result: Callable[..., SparkFrame] = to_frame
    if aggregation is not None:
        source = SimpleNamespace(summary=to_summary, notes=notes)
        aggregate = _aggregate_partitions(prepared, partitions, source, aggregation)
        aggregate = aggregate.showing(**job.output_options._asdict())
        build_result, notes = partial(_convert_aggregate, aggregate, data, prepared), aggregate.notes
    result = build_result()
    result.__dict__.update(to_frame=build_result, to_summary=to_summary, notes=notes)
    return result


def _aggregate_partitions(
    prepared: PreparedJob, partitions: SparkPartitions, source: Any, request: AggregateRequest
) -> Forecast:
    job = replace(prepared.job, threads=prepared.job.threads or 1)

    def run_query(query: ForecastQuery, keys: HashArray | None = None) -> Iterator[Any]:
        for results in partitions.iter_results(partial(_query_partition, job, prepared.load, query, keys)):
            yield from results

    request.select_keys(prepared.example_forecast.panel)
    blocks = JointBlocks.from_statistics(run_query, list(run_query(partial(collect_block_statistics, prepared.extent))))
    return blocks.aggregate(prepared.example_forecast, source, FrameSchema(), request, None)


def _query_partition(
    job: ForecastJob,
    load: Callable[[TablePartition], Panel],
    query: ForecastQuery,
    keys: HashArray | None,
    partition: TablePartition,
) -> list[Any]:
    panels = select_keyed_series([load(partition)], keys)
    return [query(job.forecast(block)) for panel in panels for block in job.iter_blocks(panel)]


def _convert_aggregate(
    aggregate: Forecast, data: SparkFrame, prepared: PreparedJob, levels: LevelsLike | None = None
) -> SparkFrame:
    frame = aggregate.to_polars(levels)
    schema = _build_result_schema(frame.clear(), data.schema, prepared)
    return data.sparkSession.createDataFrame(frame.to_arrow().cast(_convert_schema_to_arrow(schema)), schema)


def _forecast_partition(
    job: ForecastJob,
    load: Callable[[TablePartition], Panel],
    query: Callable[[Forecast], pl.DataFrame],
    empty: pl.DataFrame,
    partition: TablePartition,
) -> pl.DataFrame:
    frames = [query(job.forecast(block)) for block in job.iter_blocks(load(partition))]
    return pl.concat([empty, *frames], how="diagonal_relaxed")


def _get_fit_summary(forecast: Forecast) -> pl.DataFrame:
    return forecast.fit.summary()


def _build_result_schema(empty: pl.DataFrame, input_schema: Any, prepared: PreparedJob) -> Any:
    """Return the Spark schema of `empty`, with the input's types for the id columns."""
    schema = from_arrow_schema(empty.to_arrow().schema, prefer_timestamp_ntz=True)
    ids = prepared.example_forecast.panel.layout.id
    return StructType(
        [
            StructField(field.name, (input_schema[field.name] if field.name in ids else field).dataType)
            for field in schema
        ]
    )


def _convert_schema_to_arrow(schema: Any) -> Any:
    return to_arrow_schema(schema, timezone="UTC")


def _get_parallelism(session: Any) -> int:
    try:
        return int(session.sparkContext.defaultParallelism)
    except Exception:  # Spark Connect has no sparkContext
        return int(session.conf.get("spark.sql.shuffle.partitions").replace("auto", "200"))


def _hash_to_partition(keys: list[Any], count: int) -> Any:
    return sql.pmod(sql.xxhash64(*keys), sql.lit(count)) if keys else sql.lit(0)


def _build_partition(columns: SparkColumnMapping, future: Table | None, rows: Any) -> TablePartition:
    return TablePartition(columns.to_table(rows), future)


def _build_filtered_partition(
    columns: SparkColumnMapping, future: Table, future_partitions: IntArray, rows: Any
) -> TablePartition:
    """Keep only this partition's rows of `future`, or the series of the other partitions would be read as new."""
    return _build_partition(columns, future.filter_rows(future_partitions == rows[PARTITION_COLUMN][0].as_py()), rows)


def _build_cogrouped_partition(
    columns: SparkColumnMapping, future_columns: SparkColumnMapping, rows: Any, future: Any
) -> TablePartition:
    return TablePartition(columns.to_table(rows), future_columns.to_table(future))


def _run_and_serialize(function: Callable[[TablePartition], Any], partition: TablePartition) -> pl.DataFrame:
    """Return an InputError as the result, so that the caller gets it without Spark's retries and traces."""
    try:
        result = function(partition)
    except InputError as error:
        result = error
    return pl.DataFrame({"result": [cloudpickle.dumps(result)]})


def _deserialize_result(content: bytes) -> Any:
    if isinstance(result := cloudpickle.loads(content), InputError):
        raise result
    return result
