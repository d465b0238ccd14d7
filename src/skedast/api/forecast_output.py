"""Request validation and file output shared by `forecast` and `update`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from skedast.core.fit import Fit, validate_horizon
from skedast.data.panel import Panel
from skedast.distributions.aggregation.aggregate import aggregate_forecast
from skedast.distributions.aggregation.request import (
    AggregateRequest,
    GroupingLike,
    WeightsLike,
    parse_aggregate_request,
)
from skedast.distributions.forecast import Forecast, validate_seed
from skedast.distributions.interval_levels import LevelsLike, validate_levels
from skedast.distributions.output_options import OutputOptions, validate_output_options
from skedast.io.files.writing import PathLike, TableOutput, write_tables
from skedast.serialization.saving import save_fit_with_forecast


class ForecastRequest(NamedTuple):
    horizon: int
    levels: tuple[float, ...]
    seed: int
    output_options: OutputOptions
    aggregation: AggregateRequest | None
    reconcile: bool

    def validate_series(self, panel: Panel) -> None:
        """Raise InputError if an option names a column or series that `panel` lacks, before the cost of a fit."""
        if self.aggregation is None:
            self.output_options.validate_series(panel, self.horizon)
        else:
            self.aggregation.validate_series(panel)


class ForecastOutputPaths(NamedTuple):
    output: PathLike | None
    summary: PathLike | None
    report: PathLike | None
    save: PathLike | None
    anomalies: PathLike | None


def validate_request(
    horizon: int,
    levels: LevelsLike,
    seed: int,
    *output_options: Any,
    aggregate: GroupingLike | None,
    weights: WeightsLike | None,
    reconcile: bool,
) -> ForecastRequest:
    """Return the parsed request. `output_options` are the arguments of `validate_output_options` after `horizon`."""
    horizon, levels, seed = validate_horizon(horizon), validate_levels(levels), validate_seed(seed)
    is_aggregated = aggregate is not None or weights is not None
    aggregation = parse_aggregate_request(aggregate, weights, "aggregate") if is_aggregated else None
    return ForecastRequest(
        horizon, levels, seed, validate_output_options(horizon, *output_options), aggregation, bool(reconcile)
    )


def forecast_and_write(
    fit: Fit, request: ForecastRequest, paths: ForecastOutputPaths, extra_tables: Sequence[TableOutput] = ()
) -> Forecast:
    """Return the forecast for `request`, after writing `paths` and `extra_tables`."""
    per_step = replace(fit.forecast(request.horizon), levels=request.levels, seed=request.seed)
    result = per_step.reconcile() if request.reconcile else per_step
    result = result if request.aggregation is None else aggregate_forecast(result, request.aggregation, None)
    result = result.showing(**request.output_options._asdict())
    write_tables(
        (paths.anomalies, fit.build_anomaly_table),  # first, since it raises for most models
        (paths.output, result.to_polars),
        (paths.summary, fit.build_summary_table),
        *extra_tables,
        zone=fit.panel.calendar.zone,
    )
    if paths.report is not None:
        result.report(paths.report)
    if paths.save is not None:  # last, so that a failed update can be retried
        save_fit_with_forecast(per_step, fit, paths.save)
    return result
