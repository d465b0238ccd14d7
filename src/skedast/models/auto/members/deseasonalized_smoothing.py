"""Seasonal adjustment at each origin, followed by banks of simple and Holt exponential smoothers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skedast.models.auto.members.kernel_support import ForecastGrid, abs_lanes, compute_smoother_weights
from skedast.models.auto.members.seasonal_profiles import (
    FACTOR_ROW,
    INDEX_ROW,
    MAX_CYCLES,
    PROFILE_ROW,
    VALUE_ROW,
    allocate_workspace,
    extract_profile,
    mask_lanes,
)
from skedast.numerics.arrays import FloatArray
from skedast.numerics.jit import jit_inline, jit_internal, kernel
from skedast.numerics.lanes import LANE_COUNT, broadcast_lanes, load_lanes, max_lanes, min_lanes, sum_lanes

SES_ALPHA_ROW, HOLT_ALPHA_ROW, HOLT_BETA_ROW, SLOW_WEIGHT_ROW, ERROR_LIMIT_ROW = range(5)
SMOOTHING_PARAMETERS = np.array(
    [
        [0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0],
        [0.1, 0.2, 0.4, 0.4, 0.7, 0.7, 1.0, 1.0],
        [0.003, 0.02, 0.02, 0.1, 0.04, 0.2, 0.08, 0.4],
        [0.1, 0.3, 0.4, 0.2, 0.0, 0.0, 0.0, 0.0],  # weights of the simple smoothers in `slow_level`
        [2.5, 2.5, 2.5, 3.0, 4.0, 1e9, 1e9, 1e9],  # limit on their errors, in mean absolute errors
    ]
)
SLOPE_DAMPING = 0.97
MIN_SMOOTHING_LENGTH, SMOOTHING_CYCLES = 100, 4
ERROR_WINDOW_FRACTION = 0.5  # of the maximum number of smoothed values
DECOMPOSED_VALUES_PER_ORIGIN = 200  # the mean cost of an origin, where every value is one
EMPTY_ARRAY = np.zeros(0)


class MemberSmootherStates(NamedTuple):
    """The final states of the smoothers on the seasonally adjusted values, per origin."""

    level: FloatArray
    slow_level: FloatArray
    holt_level: FloatArray
    last_value: FloatArray
    mean_lag: FloatArray  # mean age of the observations in `level`
    line_slope: FloatArray
    holt_slope: FloatArray
    drift: FloatArray
    alpha: FloatArray
    observation_count: FloatArray


@dataclass(frozen=True)
class DeseasonalizedFit:
    state: MemberSmootherStates
    season: FloatArray  # (origin, step)
    steps: FloatArray

    @cached_property
    def damped_steps(self) -> FloatArray:
        """The steps, damped so that a slope is not extrapolated far beyond the span that it was estimated on."""
        return self.steps / (1 + self.steps / (2 * self.state.observation_count[:, None]))

    def forecast_ses(self) -> FloatArray:
        return self.state.level[:, None] + self.season

    def forecast_slow_level(self) -> FloatArray:
        return self.state.slow_level[:, None] + self.season

    def forecast_theta(self) -> FloatArray:
        """Return the simple exponential smoothing forecast plus half the linear trend."""
        return self.forecast_ses() + (self.state.line_slope / 2)[:, None] * (
            self.damped_steps + self.state.mean_lag[:, None]
        )

    def forecast_damped_trend(self, horizon: float) -> FloatArray:
        """Return Holt's forecast, damped so that the mean slope over `horizon` steps is halved."""
        trend = self.state.holt_slope[:, None] * (self.steps / (1 + self.steps / horizon))
        return self.state.holt_level[:, None] + trend + self.season

    def forecast_drift(self) -> FloatArray:
        return self.state.last_value[:, None] + self.state.drift[:, None] * self.damped_steps + self.season


def fit_deseasonalized(
    values: FloatArray, grid: ForecastGrid, periods: tuple[float, ...], factor: FloatArray = EMPTY_ARRAY
) -> DeseasonalizedFit:
    """Fit the smoothers at each origin. Seasonal profiles are shrunk toward `factor`, which aligns with `values`."""
    span = max(MIN_SMOOTHING_LENGTH, SMOOTHING_CYCLES * round(min(periods, default=1)))
    max_length = min(max(span, round(MAX_CYCLES * max(periods, default=1))), int(grid.lengths.max()))
    if len(grid.lengths) == len(values) and (stride := max_length // DECOMPOSED_VALUES_PER_ORIGIN) > 1 and periods:
        return _fit_at_every_value(values, grid, periods, factor, stride)
    states, season = np.empty((len(MemberSmootherStates._fields), len(grid.lengths))), np.zeros(grid.steps.shape)
    workspace = allocate_workspace(max_length)
    _deseasonalize_and_smooth(
        values,
        factor,
        grid,
        np.array(periods, float),
        span,
        max_length,
        SMOOTHING_PARAMETERS,
        workspace,
        states,
        season,
    )
    return DeseasonalizedFit(MemberSmootherStates(*states), season, grid.steps.astype(float))


def _fit_at_every_value(
    values: FloatArray, grid: ForecastGrid, periods: tuple[float, ...], factor: FloatArray, stride: int
) -> DeseasonalizedFit:
    """Fit a `grid` with one step from every value. To bound the cost, decompose only at every `stride`-th origin."""
    ages = (grid.lengths - 1) % stride
    anchors = np.flatnonzero(ages == 0)
    steps = np.tile(np.arange(1, stride + 1), (len(anchors), 1))
    coarse = ForecastGrid(
        grid.series_offsets, np.searchsorted(anchors, grid.origin_offsets), grid.lengths[anchors], steps
    )
    season = fit_deseasonalized(values, coarse, periods, factor).season[np.cumsum(ages == 0) - 1, ages]
    adjusted = values - np.where(grid.lengths > 1, np.roll(season, 1), 0.0)
    return replace(fit_deseasonalized(adjusted, grid, ()), season=season[:, None])


@kernel
def _deseasonalize_and_smooth(
    values: FloatArray,
    factor_values: FloatArray,
    grid: ForecastGrid,
    periods: FloatArray,
    span: int,
    max_length: int,
    parameters: FloatArray,
    workspace: FloatArray,
    states: FloatArray,
    season: FloatArray,
) -> None:
    for series in range(len(grid.origin_offsets) - 1):
        for origin in range(grid.origin_offsets[series], grid.origin_offsets[series + 1]):
            count = min(grid.lengths[origin], max_length)
            stop = grid.series_offsets[series] + grid.lengths[origin]
            y, factor = values[stop - count : stop], factor_values[stop - count : stop]
            for t in range(len(y)):
                workspace[VALUE_ROW, t] = y[t]
            for t in range(len(factor)):
                workspace[FACTOR_ROW, t] = factor[t]
            for period in periods:
                if count >= period + 2:
                    extract_profile(workspace, count, period, len(factor) > 0)
                    last_phase = round(period) - 1
                    for step_index in range(season.shape[1]):
                        step = grid.steps[origin, step_index] - 1
                        phase = step - round(int((step + 0.5) / period) * period)
                        season[origin, step_index] += workspace[PROFILE_ROW, min(max(phase, 0), last_phase)]
            discount = 1 - 1 / (ERROR_WINDOW_FRACTION * span)
            _fill_smoother_states(workspace, max(count - span, 0), count, discount, parameters, states, origin)


@jit_inline
def _compute_line_slope(workspace: FloatArray, start: int, stop: int) -> float:
    count, cross_sums = stop - start, broadcast_lanes(0.0)
    for t in range(start, stop, LANE_COUNT):
        times = (load_lanes(workspace, INDEX_ROW, t) - (start + stop - 1) / 2) * mask_lanes(workspace, stop - t)
        cross_sums += times * load_lanes(workspace, VALUE_ROW, t)
    return 12 * sum_lanes(cross_sums) / (count * max(count * count - 1, 1))


@jit_internal
def _fill_smoother_states(
    workspace: FloatArray,
    start: int,
    stop: int,
    discount: float,
    parameters: FloatArray,
    states: FloatArray,
    origin: int,
) -> None:
    """Fill `states[:, origin]` from the values between `start` and `stop` in VALUE_ROW.

    Levels start as running means, and slopes at half the least-squares slope.
    """
    alpha = load_lanes(parameters, SES_ALPHA_ROW, 0)
    holt_alpha = load_lanes(parameters, HOLT_ALPHA_ROW, 0)
    beta = load_lanes(parameters, HOLT_BETA_ROW, 0)
    y, line_slope = workspace[VALUE_ROW, start:stop], _compute_line_slope(workspace, start, stop)
    level = holt_level = broadcast_lanes(y[0])
    slope, errors, holt_errors, count = broadcast_lanes(line_slope / 2), broadcast_lanes(0.0), broadcast_lanes(0.0), 0.0
    for t in range(1, len(y)):
        error, holt_error = y[t] - level, y[t] - slope - holt_level
        # Clip to a magnitude of ratio * (errors + |error|), in a form with a short dependency chain.
        ratio = min_lanes(load_lanes(parameters, ERROR_LIMIT_ROW, 0) * (1 / (count + 1)), 1)
        limit = ratio * errors
        level += max_lanes(alpha, 1 / (t + 1)) * min_lanes(
            max_lanes(error, ratio * error - limit), ratio * error + limit
        )
        holt_level = holt_level + slope + max_lanes(holt_alpha, 1 / (t + 1)) * holt_error
        slope = SLOPE_DAMPING * slope + beta * holt_error
        errors, holt_errors = discount * errors + abs_lanes(error), discount * holt_errors + abs_lanes(holt_error)
        count = discount * count + 1
    weights, holt_weights = compute_smoother_weights(errors, count), compute_smoother_weights(holt_errors, count)
    states[0, origin] = sum_lanes(weights * level)
    states[1, origin] = sum_lanes(load_lanes(parameters, SLOW_WEIGHT_ROW, 0) * level)
    states[2, origin] = sum_lanes(holt_weights * holt_level)
    states[3, origin] = y[-1]
    states[4, origin] = sum_lanes(weights * min_lanes(1 / alpha - 1, (len(y) - 1) / 2))
    states[5, origin] = line_slope
    states[6, origin] = sum_lanes(holt_weights * slope)
    states[7, origin] = (y[-1] - y[0]) / max(len(y) - 1, 1)
    states[8, origin] = sum_lanes(weights * alpha)
    states[9, origin] = len(y)
