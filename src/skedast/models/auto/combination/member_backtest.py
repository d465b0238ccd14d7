"""Run the members from a grid of origins, and combine them by the errors known at each origin."""

from dataclasses import dataclass

import numpy as np

from skedast.models.auto.combination.member_weights import BacktestTargets, MemberCombination, combine_members
from skedast.models.auto.combination.volatility import OneStepVolatility, estimate_volatility
from skedast.models.auto.members.kernel_support import ForecastGrid
from skedast.models.auto.members.registry import MemberForecasts, forecast_members
from skedast.models.auto.preprocessing.common_factor import CommonFactor
from skedast.models.auto.preprocessing.pipeline import PreprocessedWindows
from skedast.models.auto.time_scales import LONG_HORIZON_FACTOR
from skedast.numerics.arrays import FloatArray, IntArray, concatenate_ranges, lengths_to_offsets

MAX_ORIGINS, STEPS_PER_ORIGIN, BACKTEST_SPAN_HORIZONS, ORIGINS_PER_HORIZON = 56, 12, 12, 16
MIN_ORIGIN_LENGTH = 3
LONG_HORIZON_STRIDE = 3  # in origins
# Their multiples modulo 1 are low-discrepancy sequences, which do not alias with any seasonal period.
GOLDEN_RATIO_FRACTION, SILVER_RATIO_FRACTION = (np.sqrt(5) - 1) / 2, np.sqrt(2) - 1


@dataclass(frozen=True)
class MemberBacktest:
    preprocessed: PreprocessedWindows
    grid: ForecastGrid
    window_indices: IntArray  # each origin's window
    members: MemberForecasts
    volatility: OneStepVolatility
    targets: BacktestTargets
    combination: MemberCombination


def select_backtest_steps(horizon: int, shifts: FloatArray) -> IntArray:
    """Return one row of steps up to `horizon` for each of `shifts` in [0, 1). Short steps are sampled more densely."""
    count = min(STEPS_PER_ORIGIN, horizon)
    fractions = (np.arange(count) + shifts[:, None]) / count
    return np.arange(1, count + 1) + ((horizon - count + 1) * fractions**1.7).astype(np.int64)


def build_backtest_grid(history: PreprocessedWindows) -> ForecastGrid:
    """Return origins over the recent history, including its end, with at most STEPS_PER_ORIGIN steps each."""
    lengths, horizon = history.ragged.lengths, history.time_scales.default_horizon
    span = np.clip(lengths - MIN_ORIGIN_LENGTH, 0, BACKTEST_SPAN_HORIZONS * horizon)
    strides = np.maximum(
        span / MAX_ORIGINS, np.minimum(max(horizon / ORIGINS_PER_HORIZON, 1), np.maximum(span / ORIGINS_PER_HORIZON, 1))
    )
    counts = (span / strides + 1e-9).astype(np.int64) + 1
    window_indices = np.repeat(np.arange(len(lengths)), counts)
    ranks = counts[window_indices] - 1 - concatenate_ranges(np.zeros_like(counts), counts)
    stride = strides[window_indices]
    lags = np.ceil(ranks * stride - (stride - 1) * (ranks * GOLDEN_RATIO_FRACTION % 1) - 1e-9).astype(np.int64)
    steps = select_backtest_steps(horizon, ranks * SILVER_RATIO_FRACTION % 1)
    long_steps = np.ceil(horizon * LONG_HORIZON_FACTOR ** (ranks * GOLDEN_RATIO_FRACTION % 1)).astype(np.int64)
    steps[:, -1] = np.where((ranks % LONG_HORIZON_STRIDE == 0) & (long_steps <= lags), long_steps, steps[:, -1])
    return ForecastGrid(history.ragged.offsets, lengths_to_offsets(counts), lengths[window_indices] - lags, steps)


def build_forecast_grid(history: PreprocessedWindows) -> ForecastGrid:
    ragged = history.ragged
    return ForecastGrid(ragged.offsets, np.arange(len(ragged) + 1), ragged.lengths, history.windows.steps)


def run_members(
    history: PreprocessedWindows, grid: ForecastGrid, factor: FloatArray, error_sums: FloatArray | None = None
) -> MemberBacktest:
    ragged = history.ragged
    window_indices = np.repeat(np.arange(len(ragged)), np.diff(grid.origin_offsets))
    members = forecast_members(history, grid, factor)
    volatility = estimate_volatility(history, members.one_step)
    times, lengths = grid.lengths[:, None] + grid.steps - 1, ragged.lengths[window_indices, None]
    indices = ragged.offsets[window_indices, None] + np.minimum(times, lengths - 1)
    targets = BacktestTargets(
        values=np.where(times < lengths, history.targets[indices], np.nan),
        scale_factors=volatility.scale_factors[indices],
        scales=volatility.scale[indices],
        bucket_positions=history.time_scales.to_bucket_positions(grid.steps),
    )
    combination = combine_members(members.forecasts, grid, targets, history.time_scales, error_sums)
    return MemberBacktest(history, grid, window_indices, members, volatility, targets, combination)


def backtest_members(history: PreprocessedWindows, factor: CommonFactor) -> MemberBacktest:
    """Forecast with every member from past origins, and combine the members by their errors so far."""
    return run_members(
        history, build_backtest_grid(history), factor.align_to_windows(history.windows, history.time_scales)
    )
