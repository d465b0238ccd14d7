"""`Evaluation`: the scores of given forecasts on the rows that all of them have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from skedast.data.panel import Panel
from skedast.errors import InputError, format_count, format_names
from skedast.evaluation.backtest_splits import MIN_HISTORY_LENGTH, SCALED
from skedast.evaluation.forecast_columns import MEAN, PROBABILITY_DECIMALS
from skedast.evaluation.forecast_tables import ModelForecasts
from skedast.evaluation.loss_aggregation import aggregate_losses
from skedast.evaluation.loss_differences import MIN_STEP_COUNT
from skedast.evaluation.model_comparison import ModelComparison
from skedast.evaluation.scores import DECILE_SLICE, PROBABILITIES, MetricSet
from skedast.evaluation.table_run import (
    TableRun,
    TableSplits,
    build_table_splits,
    list_undefined_metrics,
)

DEFAULT_METRICS = ("sql", "wape", "mae")  # the first that every model has ranks them


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(ModelComparison):
    """The result of `evaluate`: given forecasts, ranked against the actual values.

    Attributes
    ----------
    panel : Panel
        The actual values, after any history.
    labels : tuple of str
        The name of each model.

    Examples
    --------
    >>> import skedast as sk
    >>> import polars as pl
    >>> actuals = pl.DataFrame({"week": [1, 2, 3, 4], "sales": [10.0, 20.0, 30.0, 40.0]})
    >>> plan = pl.DataFrame({"week": [1, 2, 3, 4], "plan": [12.0, 18.0, 33.0, 43.0]})
    >>> sk.evaluate(plan, actuals).to_frame().select("model", "wape", "bias").rows()
    [('plan', 10.0, 1.5)]
    """

    is_grouped_by_default = True

    @property
    def notes(self) -> tuple[str, ...]:
        """Messages about unmatched rows and undefined metrics."""
        return (*self.panel.notes, *self.extra_notes)

    def describe(self) -> str:
        """Describe the scored forecasts in one line.

        Returns
        -------
        str
        """
        points = format_count(int(self.losses.splits.point_counts[0].sum()), "point")
        return f"Evaluation of {format_count(len(self.labels), 'model')} on {points}{self._describe_weighting()}"


def run_evaluation(
    panel: Panel, models: Mapping[str, ModelForecasts], levels: Sequence[float], metric: str | None, weighting: str
) -> Evaluation:
    """Score `models` on their common rows."""
    keys = _intersect_rows(models)
    splits, cells = build_table_splits(panel, keys, weighting)
    runs, metrics, notes = [], MetricSet(tuple(levels)), []
    for index, (label, model) in enumerate(models.items()):
        rows = keys[f"row {index}"].to_numpy()
        runs.append(TableRun(splits, cells, {key: array[rows] for key, array in model.values.items()}))
        if count := len(model.keys) - keys[f"row {index}"].n_unique():
            notes.append(f"Left out {format_count(count, 'forecast')} of {label!r} that another model lacks.")
    metric = _select_metric(metric, splits, metrics, models)
    notes += _describe_undefined_metrics(splits, models)
    losses = aggregate_losses(splits, runs, metrics, metric)
    point_counts = splits.point_counts[metrics.point_kinds[metrics.names.index(metric)]]
    if len(models) > 1 and len(point_counts) == 1 and point_counts[0] >= MIN_STEP_COUNT:
        losses = replace(losses, has_step_errors=True)
        notes.append("With one series and one origin, the standard errors describe this period only.")
    return Evaluation(panel, tuple(models), losses, tuple(notes))


def _intersect_rows(models: Mapping[str, ModelForecasts]) -> pl.DataFrame:
    """Return the sorted `series`, `origin` and `position` that all models have, with each one's "row <index>".

    A table without origins is compared at every origin of the others.
    """
    first, *others = (model.keys.with_row_index(f"row {index}") for index, model in enumerate(models.values()))
    keys = first
    for label, other in zip(list(models)[1:], others, strict=True):
        keys = keys.join(other, on=[name for name in other.columns if name in keys.columns])
        if keys.is_empty():
            earlier = list(models)[: list(models).index(label)]
            raise InputError(
                f"{label!r} shares no series, time and origin with {format_names(earlier)}. Evaluate it separately."
            )
    if "origin" not in keys.columns:
        first_positions = np.min([model.first_positions for model in models.values()], axis=0)
        keys = keys.with_columns(origin=first_positions[keys["series"].to_numpy()] - 1)
    return keys.sort("series", "origin", "position")


def _select_metric(
    metric: str | None, splits: TableSplits, metrics: MetricSet, models: Mapping[str, ModelForecasts]
) -> str:
    for name in DEFAULT_METRICS if metric is None else [metric]:
        kind = metrics.point_kinds[metrics.names.index(name)]
        lacking = [
            label for label, model in models.items() if name in list_undefined_metrics(list(model.values), metrics)
        ]
        if not lacking and splits.origin_sizes[kind].any():
            return name
    cause = "needs `history`" if kind == SCALED else "is undefined, since every actual value is 0"
    cause = f"needs interval columns, such as lo_95 and hi_95, for {format_names(lacking)}" if lacking else cause
    raise InputError(f'`metric="{metric}"` {cause}. Choose another, such as mae.')


def _describe_undefined_metrics(splits: TableSplits, models: Mapping[str, ModelForecasts]) -> list[str]:
    (observed, scaled, nonzero, _), notes = splits.point_counts.sum(axis=1).tolist(), []
    if scaled < observed:
        notes.append(
            f"MASE, SQL and MSIS are undefined at {format_count(observed - scaled, 'point')}: they need `history` "
            f"with {MIN_HISTORY_LENGTH} or more values that are not all equal."
        )
    if nonzero < observed:
        notes.append(f"MAPE is undefined at {format_count(observed - nonzero, 'point')} where the value is zero.")
    deciles = set(np.round(PROBABILITIES[DECILE_SLICE], PROBABILITY_DECIMALS).tolist())
    quantiles = {label: model.values.keys() - {MEAN, 0.5} for label, model in models.items()}
    if labels := [label for label, given in quantiles.items() if given and not deciles <= {*given, 0.5}]:
        notes.append(f"SQL and CRPS of {format_names(labels)} use quantiles interpolated from the given intervals.")
    return notes
