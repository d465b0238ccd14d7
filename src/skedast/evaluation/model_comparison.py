"""`ModelComparison`: the ranking, tables and summary that `Backtest` and `Evaluation` share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import polars as pl
from scipy.special import stdtrit

from skedast.data.frames import Frame, format_frame
from skedast.data.panel import Panel
from skedast.data.report_mixin import ReportMixin
from skedast.errors import format_names
from skedast.evaluation.error_scales import REGIMES
from skedast.evaluation.loss_aggregation import GROUPINGS, BacktestLosses, Grouping, assign_groups, count_points
from skedast.evaluation.scores import LOSS_NAMES
from skedast.evaluation.series_groups import group_series
from skedast.io.read_options import ColumnNamesLike
from skedast.numerics.arrays import FloatArray, IntArray

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PRIMARY_METRICS, POOLED_METRICS = ("mase", "sql", "msis"), ("wape", "bias_pct")
CONFIDENCE_LEVEL = 0.95
MAX_TIED_RATIO = 1.25  # to the best score; a larger difference is no tie, even if it is not significant


@dataclass(frozen=True, eq=False, repr=False)
class ModelComparison(ReportMixin, ABC):
    """The scores of several models on the same points."""

    panel: Panel
    labels: tuple[str, ...]
    losses: BacktestLosses
    extra_notes: tuple[str, ...] = ()
    by: ColumnNamesLike = "model"  # the grouping of the call, which the report shows

    is_grouped_by_default: ClassVar[bool] = False  # whether `to_frame` defaults to `by`

    @property
    def metric(self) -> str:
        """Name of the metric that ranks the models."""
        return self.losses.ranking_metric

    @property
    def best(self) -> str:
        """Label of the best model."""
        return self.labels[self.ranking[0]]

    @cached_property
    def ranking(self) -> IntArray:
        """Indices into `labels`, best first. Ties go to the model with fewer failed origins."""
        losses = self.losses.compute_means("model")[:, LOSS_NAMES.index(self.metric), 0]
        return np.lexsort(([sums.has_failed.sum() for sums in self.losses.models], losses))

    def to_frame(self, by: ColumnNamesLike | None = None) -> Frame:
        """Return the scores, best model first.

        Parameters
        ----------
        by : str or list of str, optional
            "model" for one row per model. For one per model and group: "series", "window", "step", "regime", or
            the names of id columns or static covariates.

        Returns
        -------
        DataFrame
            The metrics, interval coverage and point counts. Except by step, also the difference from the
            group's best score (`gap`), its standard error (`gap_se`) and the number of `failed` origins.
        """
        return self.panel.to_native_frame(self.to_polars(by))

    def to_polars(self, by: ColumnNamesLike | None = None) -> pl.DataFrame:
        """Return `to_frame` as a Polars frame, whatever the input's library.

        Parameters
        ----------
        by : str or list of str, optional
            "model" for one row per model. For one per model and group: "series", "window", "step", "regime", or
            the names of id columns or static covariates.

        Returns
        -------
        polars.DataFrame
        """
        by = (self.by if self.is_grouped_by_default else "model") if by is None else by
        return self._build_score_table(resolve_grouping(self.panel, by))

    def _build_score_table(self, grouping: Grouping) -> pl.DataFrame:
        aggregated = self.losses
        means, (observed, scaled, nonzero) = (
            aggregated.compute_means(grouping),
            count_points(aggregated.splits, grouping),
        )
        losses = np.nan_to_num(means[self.ranking, LOSS_NAMES.index(self.metric)], nan=np.inf)
        best_indices, keys, frames = self.ranking[losses.argmin(axis=0)], self._build_group_keys(grouping), []
        for index in self.ranking.tolist():
            scores: dict[str, Any] = dict(zip(aggregated.metrics.names, means[index], strict=True))
            columns: dict[str, Any] = {"model": [self.labels[index]] * len(observed), **keys}
            columns |= {name: scores.pop(name) for name in (*PRIMARY_METRICS, *aggregated.metrics.coverage_names)}
            columns |= self._build_timing_columns(index) if grouping == "model" else {}
            counts = {"points": observed, "no_scale": observed - scaled, "no_mape": observed - nonzero}
            if grouping != "step":
                columns["gap"], columns["gap_se"], _ = aggregated.compute_differences(index, best_indices, grouping)
                groups, size = assign_groups(aggregated.splits, grouping)
                counts["failed"] = np.bincount(groups[aggregated.models[index].has_failed], minlength=size)
            columns |= {name: scores.pop(name) for name in POOLED_METRICS} | scores | counts
            frames.append(prepend_keys(self._get_id_keys(grouping), columns))
        return pl.concat(frames)

    def _get_id_keys(self, grouping: Grouping) -> pl.DataFrame:
        if isinstance(grouping, str):
            return self.panel.ids if grouping == "series" else pl.DataFrame()
        return grouping.keys

    def _build_group_keys(self, grouping: Grouping) -> dict[str, Any]:
        splits = self.losses.splits
        keys = {
            "window": np.arange(splits.window_numbers.min(), splits.window_numbers.max() + 1),
            "step": np.arange(splits.config.horizon) + 1,
            "regime": REGIMES,
        }
        return {grouping: keys[grouping]} if isinstance(grouping, str) and grouping in keys else {}

    def _build_timing_columns(self, index: int) -> dict[str, Any]:
        return {}

    def plot(self, *, ax: Any = None) -> Figure:
        """Plot each model's score difference and coverage, and the top four models' scores by step and regime.

        Parameters
        ----------
        ax : array of Axes, optional
            Four axes. Defaults to a new figure.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from skedast.report.backtest_plots import plot_backtest

        return plot_backtest(self, ax)

    @cached_property
    def difference_intervals(self) -> tuple[FloatArray, FloatArray]:
        """Score differences from the best model, and half-widths of their 95% intervals, in ranking order."""
        results = [self.losses.compute_differences(index, self.ranking[:1], "model") for index in self.ranking.tolist()]
        difference, error, df = np.array(results)[..., 0].T
        return difference, error * stdtrit(df, (1 + CONFIDENCE_LEVEL) / 2)

    @property
    @abstractmethod
    def notes(self) -> tuple[str, ...]:
        """Messages about excluded data and undefined metrics."""

    @abstractmethod
    def describe(self) -> str:
        """Describe the scored forecasts in one line.

        Returns
        -------
        str
        """

    def _describe_weighting(self) -> str:
        return ", weighted by volume" * (self.losses.splits.weighting == "volume")

    def explain(self) -> str:
        """Describe the best model, and the significance of its lead.

        Returns
        -------
        str
        """
        (difference, margin), labels = self.difference_intervals, np.array(self.labels)[self.ranking]
        scores = self.losses.compute_means("model")[self.ranking, LOSS_NAMES.index(self.metric), 0]
        if len(labels) == 1:
            return f"The {self.metric.upper()} of {self.best} is {scores[0]:.4g}."
        heading = f"Best by {self.metric.upper()}: {self.best}."
        if np.isnan(margin).all():
            return f"{heading}\nOne forecast cannot show whether that is significant: use more windows."
        # An erratic model has a wide interval, which must not rank it with the best or above a steadier one.
        is_significant = difference > margin
        is_tied = np.logical_and.accumulate(~is_significant & (scores <= MAX_TIED_RATIO * scores[0]))
        lines = [heading]
        if tied := labels[is_tied][1:].tolist():
            lines += [f"Not clearly worse, at {CONFIDENCE_LEVEL:.0%}: {format_names(tied)}."]
        if len(erratic := np.flatnonzero(~is_tied & ~is_significant)):
            descriptions = [f"{str(labels[rank])!r} ({scores[rank]:.4g})" for rank in erratic]
            lines += [f"Worse than its {scores[0]:.4g}, but too erratic for significance: {', '.join(descriptions)}."]
        if len(lines) == 1:
            lines += [f"Every other model is clearly worse, at {CONFIDENCE_LEVEL:.0%}."]
        return "\n".join(lines)

    def _format_text(self, *extra_tables: pl.DataFrame) -> str:
        format_table = partial(format_frame, tbl_rows=-1, tbl_width_chars=180, fmt_str_lengths=60, float_precision=3)
        tables = map(format_table, [select_primary_columns(self.to_polars(), self.metric), *extra_tables])
        return "\n".join([f"{self.describe()}: {self.panel.describe()}", *self.notes, *tables, self.explain()])

    def __repr__(self) -> str:
        return self._format_text()


def resolve_grouping(panel: Panel, by: ColumnNamesLike) -> Grouping:
    """Return the one of GROUPINGS that `by` names, or else the groups of series by the columns that it names."""
    if isinstance(by, str) and by.strip().lower() in GROUPINGS:
        return by.strip().lower()
    return group_series(panel, by, "by", GROUPINGS)


def prepend_keys(keys: pl.DataFrame, columns: dict[str, Any]) -> pl.DataFrame:
    """Return a frame of `keys` and `columns`. A name that `keys` has gets a trailing underscore."""
    results = [pl.Series(name + "_" * (name in keys), values, nan_to_null=True) for name, values in columns.items()]
    return pl.DataFrame([*keys, *results])


def select_primary_columns(table: pl.DataFrame, metric: str) -> pl.DataFrame:
    """Return `metric` and the columns before `mae` that have a value, so that the table fits a terminal."""
    names = [name for name in table.columns[: table.columns.index("mae")] if table[name].count()]
    return table.select(*dict.fromkeys([*names, metric]))
