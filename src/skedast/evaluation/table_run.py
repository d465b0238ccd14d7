"""Arrange given forecasts by origin and step, so that they are scored as a backtest's are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import ndtri

from skedast.core.fit import MAX_FORECAST_ROWS
from skedast.data.origins import Origins, count_observed_values
from skedast.data.panel import Panel
from skedast.distributions.interval_levels import levels_to_probabilities
from skedast.errors import InputError
from skedast.evaluation.backtest_splits import MIN_DIVISOR, MIN_HISTORY_LENGTH, BacktestConfig, BacktestSplits
from skedast.evaluation.error_scales import compute_scales_and_regimes
from skedast.evaluation.forecast_columns import MEAN, PROBABILITY_DECIMALS
from skedast.evaluation.scored_run import ScoredRun
from skedast.evaluation.scores import MetricSet, ScoredMarginals
from skedast.numerics.arrays import FloatArray, IntArray

MSIS_LEVEL = 95.0


@dataclass(frozen=True, eq=False, kw_only=True)
class TableSplits(BacktestSplits):
    """Splits whose origins may be irregular, and whose scored points are those that every model forecasts."""

    actual_values: FloatArray  # (origin, step); NaN where not scored
    numbers: IntArray  # by origin: its window
    first_positions: IntArray  # by origin: that of step 1, which may precede the series' start

    @cached_property
    def forecast_starts(self) -> IntArray:
        return self.first_positions

    @cached_property
    def window_numbers(self) -> IntArray:
        return self.numbers

    def get_actual_values(self, rows: IntArray) -> FloatArray:
        return self.actual_values[rows]


def build_table_splits(
    panel: Panel, keys: pl.DataFrame, weighting: str
) -> tuple[TableSplits, tuple[IntArray, IntArray]]:
    """Return the splits of `keys` (`series`, `origin`, `position`; sorted), and each key's (origin, step) cell."""
    series, last_seen, positions = (keys[name].to_numpy() for name in ("series", "origin", "position"))
    is_first = (np.diff(series, prepend=-1) != 0) | (np.diff(last_seen, prepend=0) != 0)
    cells = np.cumsum(is_first) - 1, positions - last_seen - 1
    origin_series, first_positions, horizon = series[is_first], last_seen[is_first] + 1, int(cells[1].max()) + 1
    if (size := len(origin_series) * horizon) > MAX_FORECAST_ROWS:
        raise InputError(
            f"{len(origin_series):,} origins of up to {horizon:,} steps are {size:,} cells; the limit is "
            f"{MAX_FORECAST_ROWS:,}. Check the times and origins, or evaluate fewer series at a time."
        )
    actual_values = np.full((len(origin_series), horizon), np.nan)
    actual_values[cells] = panel.values[panel.offsets[series] + positions - panel.starts[series]]
    lengths = np.maximum(first_positions - panel.starts[origin_series], 0)
    origins = Origins(origin_series, lengths, np.zeros_like(lengths))
    # The actual values between origins alone would give the later ones an unreliable scale.
    has_history = (
        count_observed_values(panel, origins)[np.searchsorted(origin_series, origin_series)] >= MIN_HISTORY_LENGTH
    )
    scales, regimes = np.full(len(lengths), np.nan), np.ones_like(lengths)
    if len(rows := np.flatnonzero(has_history)):
        scales[rows], regimes[rows] = compute_scales_and_regimes(panel, origins.take_rows(rows))
    gaps = np.diff(first_positions)[np.diff(origin_series) == 0]
    config = BacktestConfig(
        horizon, int(np.bincount(origin_series).max()), int(np.median(gaps)) if len(gaps) else horizon
    )
    scales[~(scales > MIN_DIVISOR)] = np.nan
    later_counts = np.searchsorted(origin_series, origin_series, side="right") - np.arange(len(origin_series)) - 1
    fields = {
        "actual_values": actual_values,
        "first_positions": first_positions,
        "numbers": config.windows - later_counts,
    }
    splits = TableSplits(panel, config, origins, scales, regimes, weighting, **fields)
    return splits, cells


class TableMarginals(NamedTuple):
    """Quantiles are linear in the normal score between and beyond the given ones, which is exact for a normal."""

    means: FloatArray  # (origin, step)
    knots: FloatArray  # the ascending normal scores of `quantiles`
    quantiles: FloatArray  # (origin, step, knot)

    def mean(self, rows: slice) -> FloatArray:
        return self.means[rows]

    def evaluate_at_scores(self, scores: FloatArray, rows: slice) -> FloatArray:
        quantiles = self.quantiles[rows]
        if len(self.knots) == 1:
            return np.repeat(quantiles, len(scores), axis=-1)
        upper = np.clip(np.searchsorted(self.knots, scores), 1, len(self.knots) - 1)
        # Rounded, so that a given bound is returned exactly, and a value on it is covered.
        fractions = np.round((scores - self.knots[upper - 1]) / np.diff(self.knots)[upper - 1], 9)
        return quantiles[..., upper - 1] * (1 - fractions) + quantiles[..., upper] * fractions


@dataclass
class TableRun(ScoredRun):
    cells: tuple[IntArray, IntArray]
    values: dict[float, FloatArray]  # by probability or MEAN, aligned with `cells`

    def iter_forecasts(self) -> Iterator[tuple[IntArray, ScoredMarginals]]:
        """Yield all origins at once. A lone point forecast is both the mean and the median."""
        point = self.values[0.5 if 0.5 in self.values else MEAN]
        values = dict(sorted(({MEAN: point, 0.5: point} | self.values).items()))
        array = np.zeros((len(self.splits.scales), self.splits.config.horizon, len(values)))
        array[self.cells] = np.column_stack(list(values.values()))
        yield np.arange(len(array)), TableMarginals(array[..., 0], ndtri(list(values)[1:]), array[..., 1:])

    def compute_losses(self, metrics: MetricSet) -> tuple[FloatArray, FloatArray]:
        """Return the losses, with NaN for the metrics that need other columns."""
        by_origin, by_step = super().compute_losses(metrics)
        is_undefined = np.isin(metrics.names, list_undefined_metrics(list(self.values), metrics))
        by_origin[is_undefined] = by_step[is_undefined] = np.nan
        return by_origin, by_step


def list_interval_levels(probabilities: Sequence[float]) -> list[float]:
    """Return the levels, in percent, of the central intervals that have both bounds in `probabilities`."""
    levels = (
        round(200 * probability - 100, PROBABILITY_DECIMALS - 3) for probability in probabilities if probability > 0.5
    )
    return [
        level for level in levels if round(levels_to_probabilities(level)[0], PROBABILITY_DECIMALS) in probabilities
    ]


def list_undefined_metrics(probabilities: Sequence[float], metrics: MetricSet) -> list[str]:
    levels = list_interval_levels(probabilities)
    names = [name for level, name in zip(metrics.levels, metrics.coverage_names, strict=True) if level not in levels]
    return names + ["msis"] * (MSIS_LEVEL not in levels) + ["sql", "crps"] * (set(probabilities) <= {MEAN, 0.5})
