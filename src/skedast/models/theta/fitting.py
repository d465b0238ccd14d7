"""Seasonally adjust each series, and fit the Theta recursion by least squares."""

import math
from typing import NamedTuple

import numpy as np

from skedast.models.theta.recursion import (
    ALPHA,
    LEVEL,
    TREND_WEIGHT,
    WARMUP_STEPS,
    ThetaCoefficients,
    ThetaState,
    advance_coefficients,
    predict_mean,
    step_state,
)
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.jit import jit_internal, kernel
from skedast.numerics.kernel_panel import KernelPanel, compute_series_statistics, fill_season_indices, get_series_values
from skedast.numerics.lanes import broadcast_lanes, load_lanes, store_lanes
from skedast.numerics.optimizer import OptimizerState, start_optimizer, step_optimizer
from skedast.stats.seasonal import compute_centered_average, compute_seasonal_factors, has_season, remove_season

STARTING_VALUES = np.array([[0.1, 0.2, 0.35, 0.5, 0.7, 0.95, 0.2, 0.8], [0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.1, 0.9]])
MIN_SEASONAL_FACTOR = 0.01  # dividing by a smaller multiplicative factor would inflate the adjusted series


class ThetaFitResults(NamedTuple):
    """Results by series. The three `is_` masks hold the allowed choices on input, and the selected ones on output."""

    is_fitted: BoolArray
    is_seasonal: BoolArray
    is_multiplicative: BoolArray
    converged: BoolArray
    parameters: FloatArray
    seasonal_factors: FloatArray  # (series, season index)


class ThetaWorkspace(NamedTuple):
    y: FloatArray
    season_indices: IntArray
    trend: FloatArray
    season_counts: FloatArray


@kernel
def fit_series(
    series: KernelPanel,
    start: int,
    stop: int,
    fits: ThetaFitResults,
    optimizer: OptimizerState,
    workspace: ThetaWorkspace,
) -> None:
    """Fit the series in range(start, stop), and write to `fits`. The bounds of `optimizer` must already be set."""
    period = len(workspace.season_counts)
    for index in range(start, stop):
        if not fits.is_fitted[index]:
            continue
        raw, factors = get_series_values(series, index), fits.seasonal_factors[index]
        y = workspace.y[: len(raw)]
        _, center, scale, _ = compute_series_statistics(raw)
        fill_season_indices(series, index, period, len(y), workspace.season_indices)
        for t in range(len(y)):
            y[t] = 0.0 if math.isnan(raw[t]) else (raw[t] - center) / scale
        fits.is_seasonal[index] = fits.is_seasonal[index] and has_season(y, period)
        is_multiplicative = fits.is_multiplicative[index] and fits.is_seasonal[index]
        if fits.is_seasonal[index]:
            is_multiplicative = _estimate_seasonal_factors(raw, is_multiplicative, workspace, factors)
        fits.is_multiplicative[index] = is_multiplicative

        first_observed, scored_count = -1, 0
        for t in range(len(y)):
            y[t] = (remove_season(raw[t], factors[workspace.season_indices[t]], is_multiplicative) - center) / scale
            if not math.isnan(y[t]):
                first_observed = t if first_observed < 0 else first_observed
                scored_count += t >= first_observed + WARMUP_STEPS
        store_lanes(optimizer.trials, ALPHA, 0, load_lanes(STARTING_VALUES, ALPHA, 0))
        store_lanes(optimizer.trials, TREND_WEIGHT, 0, load_lanes(STARTING_VALUES, TREND_WEIGHT, 0))
        store_lanes(
            optimizer.trials, LEVEL, 0, (1.0 - load_lanes(STARTING_VALUES, TREND_WEIGHT, 0)) * y[first_observed]
        )
        trial_count = start_optimizer(optimizer, scored_count, math.inf)
        while trial_count:
            evaluate_losses(optimizer, y[first_observed:])
            trial_count = step_optimizer(optimizer)
        alpha, trend_weight = optimizer.parameters[ALPHA], optimizer.parameters[TREND_WEIGHT]
        fits.parameters[index, ALPHA], fits.parameters[index, TREND_WEIGHT] = alpha, trend_weight
        fits.parameters[index, LEVEL] = optimizer.parameters[LEVEL] * scale + (1 - trend_weight) * center
        fits.converged[index] = optimizer.progress[0].converged != 0


@jit_internal
def _estimate_seasonal_factors(
    y: FloatArray, is_multiplicative: bool, workspace: ThetaWorkspace, factors: FloatArray
) -> bool:
    """Fill `factors`, and return whether they are multiplicative."""
    compute_centered_average(y, len(factors), workspace.trend)
    while True:
        compute_seasonal_factors(
            y, workspace.trend, workspace.season_indices, is_multiplicative, factors, workspace.season_counts
        )
        min_factor = math.inf
        for season_index in range(len(factors)):
            min_factor = min(min_factor, factors[season_index])
        if not is_multiplicative or min_factor >= MIN_SEASONAL_FACTOR:
            return is_multiplicative
        is_multiplicative = not is_multiplicative


@jit_internal
def evaluate_losses(optimizer: OptimizerState, y: FloatArray) -> None:
    coefficients = ThetaCoefficients(
        load_lanes(optimizer.trials, ALPHA, 0), load_lanes(optimizer.trials, TREND_WEIGHT, 0), broadcast_lanes(1.0), 0.0
    )
    state = ThetaState(load_lanes(optimizer.trials, LEVEL, 0), broadcast_lanes(y[0]), broadcast_lanes(0.0))
    sse, row = broadcast_lanes(0.0), 0
    for t in range(len(y)):
        value = mean = predict_mean(state, coefficients)
        if not math.isnan(y[t]):
            value = broadcast_lanes(y[t])
            if t >= WARMUP_STEPS:
                store_lanes(optimizer.errors, row, 0, value - mean)
                sse += (value - mean) * (value - mean)
                row += 1
        state, coefficients = step_state(state, coefficients, value), advance_coefficients(coefficients)
    store_lanes(optimizer.losses, 0, 0, sse)
