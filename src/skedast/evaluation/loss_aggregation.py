"""Backtest losses, summed incrementally so that no forecast is stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skedast.evaluation.backtest_splits import MASK_KINDS, POOLED, BacktestSplits
from skedast.evaluation.error_scales import REGIMES
from skedast.evaluation.loss_differences import LossDifferences, estimate_loss_differences, estimate_step_differences
from skedast.evaluation.scored_run import ScoredRun
from skedast.evaluation.scores import MetricSet
from skedast.evaluation.series_groups import SeriesGroups
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.threads import map_chunks

GROUPINGS = ("model", "series", "window", "regime", "step")

type Grouping = str | SeriesGroups  # one of GROUPINGS, or groups of series


class ModelLossSums(NamedTuple):
    sums: dict[str, FloatArray]  # weighted losses for each grouping, with shape (metric, group)
    ranking_losses: FloatArray  # by origin: the summed loss of the ranking metric
    has_failed: BoolArray  # by origin


@dataclass(frozen=True)
class BacktestLosses:
    splits: BacktestSplits
    metrics: MetricSet
    ranking_metric: str
    models: tuple[ModelLossSums, ...]
    has_step_errors: bool = False  # whether standard errors come from the steps of the only origin

    def compute_means(self, by: Grouping) -> FloatArray:
        """Return mean scores with shape (model, metric, group), and NaN where a metric is undefined."""
        weights = _sum_sizes(self.splits, by, self.splits.point_weights)[self.metrics.point_kinds]
        if isinstance(by, str):
            sums = np.array([model.sums[by] for model in self.models])
        else:
            sums = np.array([_sum_by_index(by.indices, len(by.keys), model.sums["series"]) for model in self.models])
        means = sums / np.where(weights > 0, weights, np.nan)
        rmse_index = self.metrics.names.index("rmse")
        means[:, rmse_index] = np.sqrt(means[:, rmse_index])
        return means

    def compute_differences(self, model: int, references: IntArray, by: Grouping) -> LossDifferences:
        """Return, for each group, the mean loss of `model` minus that of the model `references[group]`."""
        splits, kind = self.splits, self.metrics.point_kinds[self.metrics.names.index(self.ranking_metric)]
        groups, count = assign_groups(splits, by)
        reference_losses = np.zeros(len(groups))
        for reference in np.unique(references).tolist():
            reference_losses = np.where(
                references[groups] == reference, self.models[reference].ranking_losses, reference_losses
            )
        losses, weights = self.models[model].ranking_losses, splits.point_weights[kind]
        sizes = splits.origin_sizes[kind] * weights
        result = estimate_loss_differences(splits, (losses - reference_losses) * weights, sizes, groups, count)
        if self.has_step_errors and sizes[0] > 0:
            index = self.metrics.names.index(self.ranking_metric)
            own, other = (self.models[i].sums["step"][index] for i in (model, references[groups[0]]))
            step_sizes, is_scored = (
                _sum_sizes(splits, "step", splits.point_weights),
                count_points(splits, "step")[0] > 0,
            )
            steps = estimate_step_differences((own - other)[is_scored], step_sizes[kind, is_scored])
            result.standard_error[groups[0]], result.df[groups[0]] = steps.standard_error[0], steps.df[0]
        if self.ranking_metric != "rmse":
            return result
        total = np.maximum(np.bincount(groups, sizes, count), 1e-300)
        roots = sum(np.sqrt(np.bincount(groups, weights * loss, count) / total) for loss in (losses, reference_losses))
        roots = np.where(roots > 0, roots, 1)  # a^2 - b^2 = (a - b) (a + b)
        return LossDifferences(result.difference / roots, result.standard_error / roots, result.df)


def aggregate_losses(
    splits: BacktestSplits, runs: Sequence[ScoredRun], metrics: MetricSet, metric: str
) -> BacktestLosses:
    """Score each run. A failed forecast gets the worst scores of any model at its origin, and zero coverage."""
    weights, metric_index = splits.point_weights[metrics.point_kinds], metrics.names.index(metric)
    worst, models = np.zeros(weights.shape), []
    for run in runs:
        losses, by_step = run.compute_losses(metrics)
        has_failed = np.isnan(losses[0])
        losses[:, has_failed] = 0
        np.copyto(worst, losses, where=np.abs(losses) > np.abs(worst))
        sums = {by: _sum_by_group(splits, by, losses * weights) for by in GROUPINGS[:-1]} | {"step": by_step}
        models.append(ModelLossSums(sums, losses[metric_index].copy(), has_failed))
    worst[len(metrics.names) - len(metrics.levels) :] = 0
    for model in (model for model in models if model.has_failed.any()):
        penalties, rows = worst * weights * model.has_failed, np.flatnonzero(model.has_failed)
        for by in GROUPINGS[:-1]:
            model.sums[by] += _sum_by_group(splits, by, penalties)
        per_point = penalties / np.maximum(splits.point_counts[metrics.point_kinds], 1)
        model.sums["step"] += _sum_by_step(splits, rows, per_point, np.take(MASK_KINDS, metrics.point_kinds))
        model.ranking_losses[rows] = worst[metric_index, rows]
    return BacktestLosses(splits, metrics, metric, tuple(models))


def assign_groups(splits: BacktestSplits, by: Grouping) -> tuple[IntArray, int]:
    """Return each origin's group index, and the number of groups."""
    if not isinstance(by, str):
        return by.indices[splits.origins.series], len(by.keys)
    if by == "window":
        return splits.window_numbers - splits.window_numbers.min(), int(np.ptp(splits.window_numbers)) + 1
    return {
        "model": (np.zeros_like(splits.regimes), 1),
        "series": (splits.origins.series, len(splits.panel)),
        "regime": (splits.regimes, len(REGIMES)),
    }[by]


def count_points(splits: BacktestSplits, by: Grouping) -> IntArray:
    """Return the numbers of OBSERVED, SCALED and NONZERO points, with shape (3, group)."""
    return _sum_sizes(splits, by, np.ones(splits.point_counts.shape))[:POOLED].astype(np.int64)


def _sum_sizes(splits: BacktestSplits, by: Grouping, weights: FloatArray) -> FloatArray:
    """Return the sum of the points' sizes times `weights` (point kind, origin), with shape (point kind, group)."""
    if by == "step":
        return _sum_by_step(splits, np.arange(len(splits.scales)), weights, np.arange(len(weights)))
    return _sum_by_group(splits, by, splits.origin_sizes * weights)


def _sum_by_group(splits: BacktestSplits, by: Grouping, values: FloatArray) -> FloatArray:
    return _sum_by_index(*assign_groups(splits, by), values)


def _sum_by_index(indices: IntArray, count: int, values: FloatArray) -> FloatArray:
    return np.array([np.bincount(indices, row, count) for row in values])


def _sum_by_step(splits: BacktestSplits, rows: IntArray, values: FloatArray, kinds: IntArray) -> FloatArray:
    """Sum `values` (metric, origin) at each step, over the origins in `rows`, times the points' sizes."""

    def sum_chunk(start: int, stop: int) -> FloatArray:
        chunk = rows[start:stop]
        return np.einsum("krs,kr->ks", splits.get_point_sizes(chunk)[kinds], values[:, chunk])

    return np.sum(map_chunks(sum_chunk, np.arange(len(rows) + 1) * splits.config.horizon), axis=0)
