"""`Backtest`: the scores of several models on the same rolling origins."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.special import ndtri

from skedast.core.fit import MAX_FORECAST_ROWS
from skedast.core.model import Model
from skedast.data.frames import Frame
from skedast.data.future_checks import count_missing_covariates, describe_missing_covariates
from skedast.data.panel import Panel
from skedast.distributions.forecast import DEFAULT_SEED
from skedast.distributions.interval_levels import (
    DEFAULT_RISK_LEVEL,
    LevelsLike,
    get_interval_column_names,
    levels_to_probabilities,
    validate_risk_levels,
)
from skedast.errors import InputError, format_count, format_names, make_unknown_name_error
from skedast.evaluation.backtest_splits import MIN_HISTORY_LENGTH, SCALED, BacktestConfig, build_splits
from skedast.evaluation.evaluation import Evaluation
from skedast.evaluation.hierarchy import HierarchyRun, build_level
from skedast.evaluation.loss_aggregation import Grouping, aggregate_losses
from skedast.evaluation.model_comparison import ModelComparison
from skedast.evaluation.model_run import ModelRun
from skedast.evaluation.risk import compute_risk_statistics, validate_one_step_horizon
from skedast.evaluation.scores import LOSS_NAMES, MetricSet
from skedast.evaluation.series_groups import SeriesGroups
from skedast.numerics.threads import use_threads


class CandidateModel(NamedTuple):
    label: str
    model: Model
    options: str | None = None  # for `skedast forecast`; None if the model was passed as an object


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Backtest(ModelComparison):
    """The result of `backtest`: models ranked by rolling-origin evaluation.

    Attributes
    ----------
    panel : Panel
        The series that were backtested.
    candidates : tuple of CandidateModel
        The label and model of each candidate, including the naive baselines.
    aggregates : dict of str to Evaluation
        The scores of the sums at each level of `aggregate`.
    threads : int or None
        Maximum number of threads.

    References
    ----------
    Hyndman and Koehler (2006) for MASE; Gneiting and Raftery (2007) for the interval score and CRPS;
    Cameron, Gelbach and Miller (2011) for the two-way clustered standard errors.

    Examples
    --------
    >>> import skedast as sk
    >>> result = sk.backtest([2.0 * t + t % 2 for t in range(40)], "drift", horizon=4)
    >>> result.best
    'drift'
    >>> result.to_frame(by="step").filter(model="drift")["points"].to_list()
    [5, 5, 5, 5]
    """

    candidates: tuple[CandidateModel, ...]
    runs: tuple[ModelRun, ...]
    aggregates: Mapping[str, Evaluation] = field(default_factory=dict)
    threads: int | None = None
    risk_table: pl.DataFrame | None = None  # set if `risk` was passed

    def _build_score_table(self, grouping: Grouping) -> pl.DataFrame:
        """Return the scores of the series, and of each level of the hierarchy unless `grouping` is by ids."""
        table = super()._build_score_table(grouping)
        if not self.aggregates or not isinstance(grouping, str) or grouping == "series":
            return table
        tables = [("series", table), *((label, level.to_polars(grouping)) for label, level in self.aggregates.items())]
        return pl.concat(
            [part.select(pl.lit(label).alias("level"), pl.all()) for label, part in tables], how="diagonal"
        )

    def _build_timing_columns(self, index: int) -> dict[str, Any]:
        return {"seconds": [self.runs[index].elapsed_seconds]}

    @property
    def best_model(self) -> Model:
        """The best model, unfitted."""
        return self.candidates[self.ranking[0]].model

    @property
    def best_options(self) -> str | None:
        """The `skedast forecast` options for the best model, or None if it was passed as an object."""
        return self.candidates[self.ranking[0]].options

    def forecasts(self, model: str | None = None) -> Frame:
        """Return one model's forecasts from every origin. They are not stored, so the model is refitted.

        Parameters
        ----------
        model : str, optional
            The model's label. Defaults to the best model.

        Returns
        -------
        DataFrame
            One row per series, origin and step, with `origin`, `actual`, `mean`, `median`, `lo_L` and `hi_L`.
        """
        return self.panel.to_native_frame(self.build_forecast_table(model))

    def build_forecast_table(self, model: str | None = None) -> pl.DataFrame:
        """Return `forecasts` as a Polars frame.

        Parameters
        ----------
        model : str, optional
            The model's label. Defaults to the best model.

        Returns
        -------
        polars.DataFrame
        """
        splits, by_label = self.losses.splits, {label: model for label, model, _ in self.candidates}
        if (model := self.best if model is None else model) not in by_label:
            raise make_unknown_name_error("backtest model", model, by_label, "model")
        horizon, levels, all_rows = splits.config.horizon, self.losses.metrics.levels, np.arange(len(splits.scales))
        if (size := len(all_rows) * horizon) > MAX_FORECAST_ROWS:
            raise InputError(
                f"The table would have {size:,} rows; the limit is {MAX_FORECAST_ROWS:,}. Reduce `windows`."
            )
        names = ["mean", "median", *get_interval_column_names(*levels)]
        scores = ndtri([0.5, *levels_to_probabilities(*levels)])
        values = np.full((len(all_rows), horizon, len(names)), np.nan)
        with use_threads(self.threads):
            for rows, marginals in ModelRun(splits, by_label[model]).iter_forecasts():
                chunk = slice(0, len(rows))
                values[rows] = np.dstack([marginals.mean(chunk), marginals.evaluate_at_scores(scores, chunk)])
        columns = {
            "origin": self.panel.calendar.times(np.repeat(splits.forecast_starts - 1, horizon)),
            "actual": splits.get_actual_values(all_rows).ravel(),
            **dict(zip(names, values.reshape(size, -1).T, strict=True)),
        }
        positions = (splits.forecast_starts[:, None] + np.arange(horizon)).ravel()
        return self.panel.prepend_ids(columns, np.repeat(splits.origins.series, horizon), positions)

    def risk(self, levels: LevelsLike | None = None) -> Frame:
        """Backtest value at risk and expected shortfall. Requires a horizon of 1.

        Parameters
        ----------
        levels : float, str or iterable of float, optional
            Confidence levels in percent. Defaults to the `risk` passed to `backtest`, or else 99.

        Returns
        -------
        DataFrame
            One row per model, series and level, with breach counts, p-values for the breach rate and for
            independence, the shortfall ratio and the pinball loss.

        References
        ----------
        Christoffersen (1998), "Evaluating interval forecasts".
        """
        return self.panel.to_native_frame(self.build_risk_table(levels))

    def build_risk_table(self, levels: LevelsLike | None = None) -> pl.DataFrame:
        """Return `risk` as a Polars frame.

        Parameters
        ----------
        levels : float, str or iterable of float, optional
            Confidence levels in percent, as in `risk`.

        Returns
        -------
        polars.DataFrame
        """
        if levels is None and self.risk_table is not None:
            return self.risk_table
        levels = validate_risk_levels(DEFAULT_RISK_LEVEL if levels is None else levels)
        splits, frames = self.losses.splits, []
        validate_one_step_horizon(splits.config)
        series = np.repeat(np.arange(len(self.panel)), len(levels))
        with use_threads(self.threads):
            for label, model, _ in (self.candidates[index] for index in self.ranking):
                columns: dict[str, Any] = {"model": [label] * len(series), "level": levels * len(self.panel)}
                columns |= {
                    name: array.ravel() for name, array in compute_risk_statistics(splits, model, levels).items()
                }
                frames.append(self.panel.prepend_ids(columns, series))
        return pl.concat(frames)

    @property
    def notes(self) -> tuple[str, ...]:
        """Messages about excluded data, undefined metrics and failed fits."""
        notes = [*self.extra_notes, *self.losses.splits.describe_exclusions()]
        labels_by_unused: dict[tuple[str, ...], list[str]] = {}
        for (label, *_), run, sums in zip(self.candidates, self.runs, self.losses.models, strict=True):
            labels_by_unused.setdefault(run.unused_covariates, []).append(label)
            if failed := int(sums.has_failed.sum()):
                notes.append(
                    f"{label!r} failed at {failed:,} of {format_count(len(sums.has_failed), 'origin')}, and is "
                    f"charged the worst scores there: {run.error or 'its forecast was not finite.'}"
                )
        labels_by_unused.pop((), None)
        notes += [
            f"Backtested without {format_names(names)}: {format_names(labels)}."
            for names, labels in labels_by_unused.items()
        ]
        for label, level in self.aggregates.items():
            for model, run, sums in zip(self.labels, self.runs, level.losses.models, strict=True):
                if failed := int(sums.has_failed.sum()):
                    cause = run.error or "a forecast was not finite."
                    notes.append(f"{model!r} failed at {format_count(failed, 'origin')} of level {label!r}: {cause}")
            level_splits = level.losses.splits
            if count := len(level_splits.scales) * level_splits.config.horizon - int(
                level_splits.point_counts[0].sum()
            ):
                notes.append(
                    f"Level {label!r} is not scored at {format_count(count, 'point')} where a series is missing."
                )
        splits = self.losses.splits
        missing = count_missing_covariates(splits.panel, splits.origins, splits.config.horizon)
        return (*self.panel.notes, *notes, *describe_missing_covariates(splits.panel, missing))

    def explain(self) -> str:
        """Describe the best model, the significance of its lead, and the options that reproduce it.

        Returns
        -------
        str
        """
        lines = [super().explain()]
        if self.aggregates:
            winners = "; ".join(f"{label}: {level.best}" for label, level in self.aggregates.items())
            lines += [f"Best for the sums, by level: {winners}."]
        if unused := self.runs[self.ranking[0]].unused_covariates:
            lines += [f"It cannot use {format_names(unused)}: name no such covariate, and name the target."]
        if sliding := self.losses.splits.config.sliding:
            lines += [f"It was fitted on the last {sliding:,} steps: give it no more history than that."]
        return "\n".join(lines + [f"To forecast with it: {self.best_options}"] * bool(self.best_options))

    def describe(self) -> str:
        """Describe the windows and the refit schedule in one line.

        Returns
        -------
        str
        """
        return f"Backtest on {self.losses.splits.config}{self._describe_weighting()}"

    def __repr__(self) -> str:
        return self._format_text(*[] if self.risk_table is None else [self.risk_table])


def run_backtest(
    panel: Panel,
    candidates: Sequence[CandidateModel],
    config: BacktestConfig,
    metrics: MetricSet,
    metric: str = "sql",
    threads: int | None = None,
    weighting: str = "equal",
    hierarchy: Sequence[SeriesGroups] = (),
    seed: int = DEFAULT_SEED,
) -> Backtest:
    with use_threads(threads):
        if (splits := build_splits(panel, config, weighting)) is None:
            raise InputError(
                f"In {panel.layout.source}: no series has {MIN_HISTORY_LENGTH} values before a window of "
                f"{format_count(config.horizon, 'step')}, and one in it. Reduce `horizon`."
            )
        notes: tuple[str, ...] = ()
        if not splits.origin_sizes[kind := metrics.point_kinds[LOSS_NAMES.index(metric)]].any():
            fallback = "crps" if kind == SCALED and metric != "mase" else "mae"
            notes, metric = (f"{metric.upper()} is undefined everywhere, so {fallback.upper()} ranks.",), fallback
        levels, scores = (
            [build_level(splits, groups) for groups in hierarchy],
            np.unique(metrics.normal_scores.round(12)),
        )
        hierarchy_runs = [
            HierarchyRun(splits, item.model, levels=levels, normal_scores=scores, seed=seed) for item in candidates
        ]
        runs = tuple(hierarchy_runs if levels else (ModelRun(splits, item.model) for item in candidates))
        labels, losses = tuple(item.label for item in candidates), aggregate_losses(splits, runs, metrics, metric)
        aggregates = {}
        for index, level in enumerate(levels):
            level_losses = aggregate_losses(
                level.splits, [run.level_runs[index] for run in hierarchy_runs], metrics, metric
            )
            aggregates[level.label] = Evaluation(level.splits.panel, labels, level_losses)
    return Backtest(
        panel, labels, losses, notes, candidates=tuple(candidates), runs=runs, aggregates=aggregates, threads=threads
    )
