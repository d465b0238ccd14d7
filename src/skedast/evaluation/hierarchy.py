"""Backtest the sums of series at each level of a hierarchy, from the same fits as the series."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import ndtr

from skedast.core.fit import Fit
from skedast.data.origins import make_origins
from skedast.data.panel import Panel
from skedast.data.status import compute_data_flags
from skedast.distributions.aggregation.aggregate import AggregateSource
from skedast.distributions.aggregation.membership import sum_histories
from skedast.distributions.aggregation.request import ALL_SERIES
from skedast.distributions.forecast import Forecast
from skedast.distributions.joint import JointDistribution
from skedast.errors import InputError
from skedast.evaluation.backtest_splits import MIN_DIVISOR, BacktestSplits
from skedast.evaluation.error_scales import compute_scales_and_regimes
from skedast.evaluation.model_run import ModelRun
from skedast.evaluation.refit_schedule import RefitBatch
from skedast.evaluation.scored_run import ScoredRun
from skedast.evaluation.scores import ScoredMarginals
from skedast.evaluation.series_groups import SeriesGroups, group_series
from skedast.evaluation.table_run import TableMarginals, TableSplits
from skedast.io.read_options import ColumnNamesLike
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.threads import get_thread_count

PATH_COUNT = 2_000

type HierarchyLike = str | Iterable[ColumnNamesLike]


class HierarchyLevel(NamedTuple):
    column_names: list[str]  # empty for the sum of all series
    splits: TableSplits  # of the sums
    targets: IntArray  # by origin of the series: the origin of its sum

    @property
    def label(self) -> str:
        return ",".join(self.column_names) or ALL_SERIES


def parse_hierarchy(panel: Panel, aggregate: HierarchyLike) -> list[SeriesGroups]:
    """Return the groups of each level: "all", or column names. A string is one level."""
    levels = list(aggregate) if isinstance(aggregate, Iterable) and not isinstance(aggregate, str) else [aggregate]
    if levels and (is_early := panel.ends < panel.ends.max()).any():
        raise InputError(
            f"`aggregate` needs series that end on one date, but {panel.format_series_names(is_early)} end before "
            f"{panel.calendar.format_position(int(panel.ends.max()) - 1)}. Give them rows up to that date (a cell may "
            'be empty), or read absent rows as zero with `absent="zero"`.'
        )
    total = SeriesGroups(pl.DataFrame(), np.zeros(len(panel), np.int64))
    return [total if names == ALL_SERIES else group_series(panel, names, "aggregate", [ALL_SERIES]) for names in levels]


def build_level(splits: BacktestSplits, groups: SeriesGroups) -> HierarchyLevel:
    """Return the splits of the sums. A window's sum has the series that are scored in it, and no missing value."""
    window_count, all_rows = splits.config.windows, np.arange(len(splits.scales))
    keys = groups.indices[splits.origins.series] * window_count + splits.window_numbers - 1
    cells, first_rows, targets = np.unique(keys, return_index=True, return_inverse=True)
    actual_values = np.zeros((len(cells), splits.config.horizon))
    np.add.at(actual_values, targets, splits.get_actual_values(all_rows))
    panel = sum_histories(splits.panel, groups.keys, groups.indices, np.ones(len(splits.panel)))
    series, positions = cells // window_count, splits.forecast_starts[first_rows]
    origins = make_origins(panel, series, positions - panel.starts[series])
    scales, regimes = compute_scales_and_regimes(panel, origins)
    scales[~(scales > MIN_DIVISOR)] = np.nan
    level_splits = TableSplits(
        panel,
        splits.config,
        origins,
        scales,
        regimes,
        splits.weighting,
        actual_values=actual_values,
        first_positions=positions,
        numbers=splits.window_numbers[first_rows],
    )
    return HierarchyLevel(groups.keys.columns, level_splits, targets)


class JointMarginals(NamedTuple):
    joint: JointDistribution

    def mean(self, rows: slice) -> FloatArray:
        return self.joint.mean(rows)

    def evaluate_at_scores(self, scores: FloatArray, rows: slice) -> FloatArray:
        return self.joint.quantiles(rows, ndtr(scores))


@dataclass
class StoredRun(ScoredRun):
    batches: list[tuple[IntArray, ScoredMarginals]] = field(default_factory=list)

    def iter_forecasts(self) -> Iterator[tuple[IntArray, ScoredMarginals]]:
        return iter(self.batches)


@dataclass(kw_only=True)
class HierarchyRun(ModelRun):
    """Fits all series of a window together, and fills `level_runs` with the quantiles of their sums."""

    levels: Sequence[HierarchyLevel]
    normal_scores: FloatArray  # ascending; those at which the sums are scored
    seed: int
    level_runs: list[StoredRun] = field(default_factory=list)

    def iter_forecasts(self) -> Iterator[tuple[IntArray, ScoredMarginals]]:
        self.level_runs = [StoredRun(level.splits) for level in self.levels]
        for batch in _iter_window_batches(self.splits):
            with self._record_failure():
                history, estimate = self._fit_with_covariate_fallback(batch.build_training_panel(self.splits.panel))
                fit = Fit(self.model, history, estimate, compute_data_flags(history), get_thread_count())
                forecast = fit.forecast_from(*batch.extend_to_origins(self.splits, history), self.splits.config.horizon)
                yield batch.origin_indices, JointMarginals(forecast.joint)
                self._store_sums(replace(forecast, seed=self.seed), batch.origin_indices)

    def _store_sums(self, forecast: Forecast, origin_indices: IntArray) -> None:
        for level, run in zip(self.levels, self.level_runs, strict=True):
            sums = forecast.aggregate(level.column_names or None, paths=PATH_COUNT)
            assert isinstance(sums.fit, AggregateSource)
            rows, targets = sums.fit.membership.targets, level.targets[origin_indices]
            indices = np.empty(len(sums.origins.series), np.int64)
            indices[rows[rows >= 0]] = targets[rows >= 0]
            means, quantiles = self._evaluate_sums(sums)
            means[np.isin(indices, targets[rows < 0])] = np.nan  # a sum fails if one of its series does
            run.batches.append((indices, TableMarginals(means, self.normal_scores, quantiles)))

    def _evaluate_sums(self, sums: Forecast) -> tuple[FloatArray, FloatArray]:
        """Return the means (origin, step), and the quantiles (origin, step, score) at `normal_scores`."""
        probabilities = ndtr(self.normal_scores)
        values = sums.evaluate_in_chunks(
            lambda rows: np.dstack([sums.joint.mean(rows), sums.joint.quantiles(rows, probabilities)]),
            len(probabilities) + 1,
        )
        return values[0], np.moveaxis(values[1:], 0, -1)


def _iter_window_batches(splits: BacktestSplits) -> Iterator[RefitBatch]:
    """Yield a batch per window. Without refits, consecutive windows that have the same series share one."""
    windows: list[list[IntArray]] = []
    for number in np.unique(splits.window_numbers):
        rows = np.flatnonzero(splits.window_numbers == number)
        has_same_series = windows and np.array_equal(splits.origins.series[rows], splits.origins.series[windows[-1][0]])
        if has_same_series and not splits.config.refit:
            windows[-1].append(rows)
        else:
            windows.append([rows])
    for shared in windows:
        (series, stops, _), rows = splits.origins.take_rows(shared[0]), np.sort(np.concatenate(shared))
        segments = np.searchsorted(series, splits.origins.series[rows])
        yield RefitBatch(series, splits.config.count_skipped_steps(stops), stops, rows, segments)
