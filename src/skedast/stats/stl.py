"""STL: y = trend + seasons + remainder, by loess (Cleveland, Cleveland, McRae and Terpenning, 1990).

Multiple periods are backfitted as in MSTL (Bandara, Hyndman and Bergmeir, 2021). Missing values are imputed by
seasonal interpolation, and then again from a first decomposition.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from skedast.errors import InputError, format_count
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, lengths_to_offsets
from skedast.numerics.jit import jit_internal, kernel
from skedast.numerics.kernel_panel import KernelPanel
from skedast.numerics.ragged import Ragged, fill_nan_with_zero
from skedast.stats.imputation import interpolate_seasonal
from skedast.stats.loess import (
    FITTED_ROW,
    VALUE_ROW,
    WEIGHT_ROW,
    LoessSmoother,
    create_loess_smoother,
    create_loess_workspace,
    fit_loess,
)
from skedast.stats.medians import compute_group_medians
from skedast.validation import validate_integer

MAX_WINDOW, MAX_PASSES = 10_000_001, 1_000
MAX_LENGTH_WINDOW_PRODUCT = 10**11  # series length times the largest window
NONSEASONAL_TREND_WINDOW = 13
BISQUARE_CUTOFF = 6  # a remainder of this many times the median absolute remainder has weight 0
NO_WEIGHTS = np.zeros(0)
UNWEIGHTED: Any = np.False_  # numba types a literal False separately, and would recompile loess


@dataclass(frozen=True)
class STLConfig:
    """STL parameters. Windows are odd; seasonal windows count cycles, and the other windows count steps."""

    robust: bool = False
    seasonal_windows: tuple[int, ...] = ()  # one for all periods, or one per period
    trend_window: int | None = None
    low_pass_window: int | None = None
    seasonal_degree: int = 1
    trend_degree: int = 1
    inner_passes: int | None = None
    outer_passes: int | None = None
    # Whether the first iteration smooths a period that does not divide the longest period over 2 cycles of the latter.
    # Otherwise it could absorb part of the longest component, which would be forecast at the wrong period.
    widen_initial_windows: bool = False

    def __post_init__(self) -> None:
        windows = [("seasonal_window", window) for window in self.seasonal_windows]
        for name, window in (*windows, ("trend_window", self.trend_window), ("low_pass_window", self.low_pass_window)):
            if window is not None and validate_integer(name, window, 3, MAX_WINDOW) % 2 == 0:
                raise InputError(f"STL windows must be odd, got {name}={window}. Use {name}={window + 1}.")
        for name in ("seasonal_degree", "trend_degree"):
            validate_integer(name, getattr(self, name), 0, 1)
        for name, minimum in (("inner_passes", 1), ("outer_passes", 0)):
            if getattr(self, name) is not None:
                validate_integer(name, getattr(self, name), minimum, MAX_PASSES)

    def resolve_seasonal_windows(self, periods: Sequence[int]) -> list[int]:
        windows = list(self.seasonal_windows)
        if len(windows) > 1 and len(windows) != len(periods):
            raise InputError(
                f"Got {format_count(len(windows), 'seasonal window')} for {format_count(len(periods), 'season')}. "
                "Set seasonal_window to one value, or to one value per season, shortest first."
            )
        if windows:
            return windows if len(windows) > 1 else windows * len(periods)
        return [7] if len(periods) == 1 else [11 + 4 * index for index in range(len(periods))]


class STLComponents(NamedTuple):
    trend: FloatArray
    seasons: FloatArray  # (period, value); 0 where a series does not support the period
    weights: FloatArray  # robustness weights


class _STLStage(NamedTuple):
    period: int  # 1 for a trend-only fit
    inner_passes: int
    seasonal: LoessSmoother
    low_pass: LoessSmoother
    trend: LoessSmoother


type _StagesByIteration = list[list[_STLStage]]  # each iteration fits every period, shortest first


def count_supported_periods(observed: IntArray, periods: Sequence[int]) -> IntArray:
    """Return the number of `periods` for which each series has more than 2 cycles."""
    return np.searchsorted(2 * np.array(periods, np.int64), observed)


def decompose_stl(values: FloatArray, offsets: IntArray, periods: Sequence[int], config: STLConfig) -> STLComponents:
    """Decompose concatenated series. `periods` is ascending. A series with no observations gives NaN."""
    ragged, windows = Ragged(offsets), config.resolve_seasonal_windows(periods)
    observed = ragged.count(values)
    components = STLComponents(np.empty(len(values)), np.zeros((len(periods), len(values))), np.empty(len(values)))
    keys = 2 * count_supported_periods(observed, periods) + (observed < ragged.lengths)
    for key in np.unique(keys).tolist():
        (count, has_missing), lengths = divmod(key, 2), ragged.lengths[keys == key]
        rows = slice(None) if len(lengths) == len(ragged) else ragged.repeat_per_value(keys == key)
        seasons = list(zip(periods[:count], windows, strict=False)) or [(1, 7)]
        initial = (
            [_widen_seasonal_window(*season, seasons[-1][0]) for season in seasons]
            if config.widen_initial_windows
            else seasons
        )
        iterations = [initial, seasons] if count > 1 else [seasons]
        stages = [
            [_build_stage(*season, config, int(lengths.max())) for season in iteration] for iteration in iterations
        ]
        result = _decompose_group(Ragged(lengths_to_offsets(lengths)), values[rows], bool(has_missing), stages, config)
        components.trend[rows], components.weights[rows] = result.trend, result.weights
        components.seasons[:count, rows] = result.seasons[:count]
    return components


def decompose_stl_local_time(
    values: FloatArray, ragged: Ragged, steps: IntArray, periods: Sequence[int], config: STLConfig
) -> STLComponents:
    """Decompose on the local clock: a skipped hour is a missing value, and a repeated hour shares one step."""
    steps = steps - ragged.repeat_per_value(np.minimum.reduceat(steps, ragged.offsets[:-1]))
    if np.array_equal(steps, ragged.step_indices):
        return decompose_stl(values, ragged.offsets, periods, config)
    offsets = lengths_to_offsets(np.maximum.reduceat(steps, ragged.offsets[:-1]) + 1)
    indices = ragged.repeat_per_value(offsets[:-1]) + steps
    grid = np.full(offsets[-1], np.nan)
    is_observed = ~np.isnan(values)
    grid[indices[is_observed]] = values[is_observed]
    return STLComponents(*(component[..., indices] for component in decompose_stl(grid, offsets, periods, config)))


def _widen_seasonal_window(period: int, window: int, max_period: int) -> tuple[int, int]:
    return period, max(window, 2 * max_period // period | 1) if max_period % period else window


def _build_stage(period: int, seasonal_window: int, config: STLConfig, max_length: int) -> _STLStage:
    default = math.ceil(1.5 * period / (1 - 1.5 / seasonal_window)) | 1 if period > 1 else NONSEASONAL_TREND_WINDOW
    trend, low_pass = int(config.trend_window or default), int(config.low_pass_window or (period + 1) | 1)
    if max_length * (window := min(max(trend, low_pass), max_length)) > MAX_LENGTH_WINDOW_PRODUCT:
        raise InputError(
            f"STL of {max_length:,} values with a window of {window:,} is too expensive: their product must be at most "
            f"{MAX_LENGTH_WINDOW_PRODUCT:,}. Resample the series, or omit the longest season."
        )
    return _STLStage(
        period,
        int(config.inner_passes or (2 if config.robust else 5)) if period > 1 else 1,
        create_loess_smoother(int(seasonal_window), int(config.seasonal_degree), max_length),
        create_loess_smoother(low_pass, 1, max_length),
        create_loess_smoother(trend, int(config.trend_degree), max_length),
    )


def _decompose_group(
    ragged: Ragged, values: FloatArray, has_missing: bool, iterations: _StagesByIteration, config: STLConfig
) -> STLComponents:
    """Decompose series that support the same periods."""
    is_missing, filled = np.isnan(values), values
    if has_missing:
        no_clock = np.zeros(0, np.int64), np.zeros(len(ragged), np.int64)
        series = KernelPanel(np.array(values), ragged.offsets, *no_clock)
        filled = interpolate_seasonal(series, iterations[0][0].period)
    # Subtracting the first value makes a constant series exactly 0, and avoids cancellation at a large level.
    level = ragged.repeat_per_value(filled[ragged.offsets[:-1]])
    filled = fill_nan_with_zero(filled - level)
    components = _backfit_seasons(ragged, filled, is_missing, iterations, config)
    if has_missing:
        filled = np.where(is_missing, components.trend + components.seasons.sum(axis=0), filled)
        components = _backfit_seasons(ragged, filled, is_missing, iterations, config)
        components.weights[is_missing] = np.nan
    return components._replace(trend=components.trend + level)


def _backfit_seasons(
    ragged: Ragged, values: FloatArray, is_missing: BoolArray, iterations: _StagesByIteration, config: STLConfig
) -> STLComponents:
    max_length = int(ragged.lengths.max())
    seasons = np.zeros((len(iterations[0]), len(values)))
    adjusted = values.copy()
    rows, cycle = create_loess_workspace(max_length), np.empty((2, max_length + 2 * iterations[0][-1].period))
    outer_passes = 15 * config.robust if config.outer_passes is None else config.outer_passes
    for stages in iterations:
        for stage, season in zip(stages, seasons, strict=True):
            adjusted += season
            trend, weights = np.zeros(len(values)), NO_WEIGHTS
            for outer in range(outer_passes + 1):
                if outer:
                    weights = _compute_robustness_weights(ragged, adjusted - trend - season, is_missing)
                _run_inner_loop(ragged.offsets, adjusted, weights, stage, rows, cycle, trend, season)
            adjusted -= season
    return STLComponents(trend, seasons, weights if len(weights) else np.ones(len(values)))


def _compute_robustness_weights(ragged: Ragged, remainder: FloatArray, is_missing: BoolArray) -> FloatArray:
    """Return (1 - u^2)^2, where u = |remainder| / (6 median |remainder|), rounded to 0 or 1 within 0.001."""
    size = np.abs(remainder, out=remainder)
    limit = BISQUARE_CUTOFF * compute_group_medians(ragged, np.where(is_missing, np.nan, size))
    _apply_bisquare_in_place(size, limit)
    return size


@kernel
def _apply_bisquare_in_place(sizes: FloatArray, limits: FloatArray) -> None:
    for t in range(len(sizes)):
        u = sizes[t] / limits[t]
        weight = (1 - u * u) * (1 - u * u) if u <= 0.999 else 0.0
        sizes[t] = weight if (limits[t] > 0) & (u > 0.001) else 1.0


@kernel
def _run_inner_loop(
    offsets: IntArray,
    values: FloatArray,
    all_weights: FloatArray,
    stage: _STLStage,
    rows: FloatArray,
    cycle: FloatArray,
    trends: FloatArray,
    seasons: FloatArray,
) -> None:
    for index in range(len(offsets) - 1):
        start, stop = offsets[index], offsets[index + 1]
        y, trend, season = values[start:stop], trends[start:stop], seasons[start:stop]
        weights = all_weights[start:stop]
        for _ in range(stage.inner_passes):
            if stage.period > 1:
                _smooth_subseries(y, trend, weights, stage, rows, cycle[0])
                _remove_low_pass(stage, rows, cycle, season)
            for t in range(len(y)):
                rows[VALUE_ROW, t + 1] = y[t] - season[t]
            for t in range(len(weights)):
                rows[WEIGHT_ROW, t + 1] = weights[t]
            fit_loess(rows, len(y), stage.trend, len(weights) > 0)
            for t in range(len(y)):
                trend[t] = rows[FITTED_ROW, t + 1]


@jit_internal
def _smooth_subseries(
    y: FloatArray, trend: FloatArray, weights: FloatArray, stage: _STLStage, rows: FloatArray, smoothed: FloatArray
) -> None:
    """Smooth each cycle-subseries, and extrapolate it by one cycle at both ends."""
    period = stage.period
    cycle_count, remainder = len(y) // period, len(y) % period
    for i in range(period):
        count = cycle_count + (i < remainder)
        for k in range(count):
            rows[VALUE_ROW, k + 1] = y[i + k * period] - trend[i + k * period]
        for k in range(count if len(weights) else 0):
            rows[WEIGHT_ROW, k + 1] = weights[i + k * period]
        fit_loess(rows, count, stage.seasonal, len(weights) > 0)
        for k in range(count + 2):
            smoothed[i + k * period] = rows[FITTED_ROW, k]


@jit_internal
def _remove_low_pass(stage: _STLStage, rows: FloatArray, cycle: FloatArray, season: FloatArray) -> None:
    """Subtract the low-pass filter (moving averages of period, period and 3 steps, then loess) from `cycle[0]`."""
    period, count, smoothed, averaged = stage.period, len(season), cycle[0], cycle[1]
    _fill_rolling_sum(smoothed, period, count + period + 1, averaged)
    _fill_rolling_sum(averaged, period, count + 2, rows[FITTED_ROW])
    for t in range(count):
        rows[VALUE_ROW, t + 1] = (rows[FITTED_ROW, t] + rows[FITTED_ROW, t + 1] + rows[FITTED_ROW, t + 2]) / (
            3 * period**2
        )
    fit_loess(rows, count, stage.low_pass, UNWEIGHTED)
    for t in range(count):
        season[t] = smoothed[period + t] - rows[FITTED_ROW, t + 1]


@jit_internal
def _fill_rolling_sum(values: FloatArray, window: int, count: int, sums: FloatArray) -> None:
    total = 0.0
    for t in range(window):
        total += values[t]
    sums[0] = total
    for t in range(count - 1):
        total += values[t + window] - values[t]
        sums[t + 1] = total
