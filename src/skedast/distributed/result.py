"""`BlockForecast`: the forecast of a panel that was fitted in blocks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from typing import Any, NoReturn

import numpy as np
import polars as pl

from skedast.core.fit import Fit
from skedast.data.frames import Frame, FrameSchema
from skedast.data.panel import PanelExtent
from skedast.distributed.joint_paths import ForecastQuery, JointBlocks, QueryRunner, attach_copula
from skedast.distributed.spool import Spool
from skedast.distributions.aggregation.request import GroupingLike, WeightsLike, parse_aggregate_request
from skedast.distributions.forecast import Forecast, validate_path_count, validate_result_size
from skedast.distributions.horizon_total import HorizonTotal
from skedast.distributions.interval_levels import LevelsLike, validate_levels
from skedast.errors import InputError, format_count
from skedast.numerics.arrays import FloatArray

TABLE_METHODS = (
    *("mean", "median", "quantile", "prob_above", "prob_below"),
    *("volatility", "value_at_risk", "expected_shortfall"),
)
LOCAL_ONLY_ATTRIBUTES = ("fit", "panel", "plot", "report", "split", "reconcile", "columns")


@dataclass(frozen=True, eq=False, repr=False)
class BlockForecast:
    """The main table is stored on disk, as is a summary that was written. Other results refit the blocks."""

    run_query: QueryRunner
    get_joint_blocks: Callable[[], JointBlocks]  # cached, because it fits the blocks again
    example_forecast: Forecast  # of one series: it validates arguments before any block runs
    extent: PanelExtent
    frame_schema: FrameSchema
    notes: tuple[str, ...]
    summaries: Spool | None
    table: Spool | None
    operations: tuple[ForecastQuery, ...] = ()  # from each block's forecast to this one

    @property
    def horizon(self) -> int:
        return self.example_forecast.horizon

    @property
    def levels(self) -> tuple[float, ...]:
        return self.example_forecast.levels

    @property
    def zone(self) -> str | None:
        return self.example_forecast.panel.calendar.zone

    def to_frame(self, levels: LevelsLike | None = None) -> Frame:
        return self.frame_schema.to_native_frame(self.to_polars(levels), self.zone)

    def to_polars(self, levels: LevelsLike | None = None) -> pl.DataFrame:
        if self.table is not None and (levels is None or validate_levels(levels) == self.levels):
            return self.table.read_all()
        return pl.concat(self._query_blocks(methodcaller("to_polars", levels)))

    def summary(self) -> Frame:
        if (summaries := self.summaries) is None:
            summaries = Spool()
            for table in self.run_query(_build_summary_table):
                summaries.add(table)
        return self.frame_schema.to_native_frame(summaries.read_all(), self.zone)

    def anomalies(self) -> Frame:
        _build_anomaly_table(self.example_forecast)  # raises before any block runs
        return self.frame_schema.to_native_frame(pl.concat(self.run_query(_build_anomaly_table)), self.zone)

    def sample(self, *arguments: Any, **options: Any) -> FloatArray:
        query = methodcaller("sample", *arguments, **options)
        validate_result_size(query(self.example_forecast).size * self.extent.series_count)
        attach: ForecastQuery = partial(attach_copula, self.get_joint_blocks().copula)
        operations: tuple[ForecastQuery, ...] = (attach, *self.operations, query)
        return np.concatenate(list(self.run_query(partial(_apply_operations, operations))))

    def aggregate(
        self, by: GroupingLike | None = None, weights: WeightsLike | None = None, *, paths: int | None = None
    ) -> Forecast:
        if isinstance(self.example_forecast.joint, HorizonTotal):
            raise InputError("A total in blocks cannot be aggregated. Call aggregate() before total().")
        request = parse_aggregate_request(by, weights, "by")
        request.select_keys(self.example_forecast.panel)
        count = None if paths is None else validate_path_count(paths, self.horizon)
        return self.get_joint_blocks().aggregate(self.example_forecast, self, self.frame_schema, request, count)

    def total(self, *arguments: Any, **options: Any) -> BlockForecast:
        operation = methodcaller("total", *arguments, **options)
        return replace(
            self,
            example_forecast=operation(self.example_forecast),
            table=None,
            operations=(*self.operations, operation),
        )

    def describe(self) -> str:
        return self.example_forecast.panel.describe(self.extent)

    def __getattr__(self, name: str) -> Callable[..., Frame]:
        if name not in TABLE_METHODS:
            _raise_attribute_error(name)

        def build_table(*arguments: Any, **options: Any) -> Frame:
            return self.frame_schema.to_native_frame(
                pl.concat(self._query_blocks(methodcaller(name, *arguments, **options))), self.zone
            )

        return build_table

    def _query_blocks(self, query: ForecastQuery) -> Iterable[Any]:
        query(self.example_forecast)
        return self.run_query(partial(_apply_operations, (*self.operations, query)))

    def __repr__(self) -> str:
        is_total = isinstance(self.example_forecast.joint, HorizonTotal)
        heading = "Total" if is_total else f"Forecast over {format_count(self.horizon, 'step')}"
        return "\n".join([f"{heading}, in blocks, of {self.describe()}", *self.notes])


def _build_summary_table(forecast: Forecast) -> pl.DataFrame:
    assert isinstance(forecast.fit, Fit)
    return forecast.fit.build_summary_table()


def _build_anomaly_table(forecast: Forecast) -> pl.DataFrame:
    assert isinstance(forecast.fit, Fit)
    return forecast.fit.build_anomaly_table()


def _apply_operations(operations: tuple[ForecastQuery, ...], result: Any) -> Any:
    for operation in operations:
        result = operation(result)
    return result


def _raise_attribute_error(name: str) -> NoReturn:
    reason = ": it needs the complete fit in memory. Forecast a subset of the series, or pass engine='local'"
    raise AttributeError(f"A forecast in blocks has no {name!r}{reason * (name in LOCAL_ONLY_ATTRIBUTES)}.")
