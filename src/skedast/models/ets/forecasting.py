"""ETS filtering, forecast moments and sample paths."""

import math
from typing import Any, NamedTuple

from skedast.models.ets.recursion import (
    ALPHA,
    BETA,
    GAMMA,
    LEVEL,
    MULTIPLICATIVE,
    PHI,
    SEASONAL,
    SLOPE,
    ETSSmoothing,
    ETSState,
    predict_mean,
    step_state,
)
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import jit_inline, kernel
from skedast.numerics.kernel_panel import KernelPanel, get_season_index, get_series_values
from skedast.numerics.lanes import LANE_COUNT, broadcast_lanes, load_lanes, max_lanes, store_lanes

LEVEL_COVARIANCE, SLOPE_COVARIANCE, SEASONAL_VARIANCE = range(3)  # columns of `seasonal_covariances`
MAX_VARIANCE = 1e250


class ETSFilterRuns(NamedTuple):
    """One entry per fitted form and origin. The origins of a form are consecutive and ascending."""

    series: IntArray
    ends: IntArray  # the origin, excluding trailing missing values
    trailing_missing: IntArray
    is_continued: Any  # whether the previous run has the same series and form
    forms: Any
    sigma: FloatArray
    states: FloatArray  # parameter vectors, whose initial states `filter_states` replaces with the final states


@jit_inline
def _get_smoothing_parameters(states: FloatArray) -> ETSSmoothing:
    return ETSSmoothing(states[ALPHA], states[BETA], states[GAMMA], states[PHI])


@kernel
def filter_states(
    series: KernelPanel, runs: ETSFilterRuns, weights: FloatArray, means: FloatArray, stds: FloatArray
) -> None:
    """Filter each run to its end. Unless `weights` is empty, accumulate weighted one-step `means` and `stds`."""
    period = runs.states.shape[1] - SEASONAL
    for run in range(len(runs.series)):
        index, states, form = runs.series[run], runs.states[run], runs.forms[run]
        y, smoothing, start = get_series_values(series, index), _get_smoothing_parameters(states), 0
        if runs.is_continued[run]:
            start = runs.ends[run - 1]
            for state_index in range(LEVEL, len(states)):
                states[state_index] = runs.states[run - 1, state_index]
        state = ETSState(states[LEVEL], states[SLOPE], 0.0)
        for t in range(start, runs.ends[run]):
            state_index = SEASONAL + get_season_index(series, index, t, period)
            state = ETSState(state.level, state.slope, states[state_index])
            mean = predict_mean(state, smoothing, form.season)
            state = step_state(state, smoothing, form.season, 0.0 if math.isnan(y[t]) else y[t] - mean)
            # Values added after the fit may be zero or negative, but a multiplicative factor must stay positive.
            if form.season != MULTIPLICATIVE or (mean > 0 and 0 < state.seasonal < math.inf):
                states[state_index] = state.seasonal
            if len(weights):
                scale = abs(mean) if form.error == MULTIPLICATIVE else 1.0
                means[series.offsets[index] + t] += weights[run] * mean
                stds[series.offsets[index] + t] += weights[run] * runs.sigma[run] * scale
        states[LEVEL], states[SLOPE] = state.level, state.slope


@kernel
def forecast_moments(
    series: KernelPanel, runs: ETSFilterRuns, seasonal_covariances: FloatArray, moments: FloatArray
) -> None:
    """Fill moments[:, run, step] with the mean, variance, one-step variance and skew.

    The state covariance is propagated exactly, or to order sigma^2 for a multiplicative season. The covariances of
    a seasonal state are updated only once per cycle.
    """
    period = runs.states.shape[1] - SEASONAL
    for run in range(len(runs.series)):
        index, states, form = runs.series[run], runs.states[run], runs.forms[run]
        smoothing, sigma2 = _get_smoothing_parameters(states), runs.sigma[run] * runs.sigma[run]
        phi, is_ratio, is_relative = smoothing.phi, form.season == MULTIPLICATIVE, form.error == MULTIPLICATIVE
        cycle_slope, cycle_level = 1.0, 0.0  # the effect of a unit slope on the slope and the level after one cycle
        for season_index in range(period):
            cycle_slope *= phi
            cycle_level += cycle_slope
            for column in range(3):
                seasonal_covariances[season_index, column] = 0.0
        state = ETSState(states[LEVEL], states[SLOPE], 0.0)
        level_variance = covariance = slope_variance = 0.0
        for step in range(runs.trailing_missing[run] + moments.shape[2]):
            season_index = get_season_index(series, index, runs.ends[run] + step, period)
            seasonal_cov = seasonal_covariances[season_index]
            state = ETSState(state.level, state.slope, states[SEASONAL + season_index])
            mean = predict_mean(state, smoothing, form.season)
            state = step_state(state, smoothing, form.season, 0.0)
            level_variance += phi * (2 * covariance + phi * slope_variance)
            covariance = phi * (covariance + phi * slope_variance)
            slope_variance *= phi * phi
            seasonal_cov[LEVEL_COVARIANCE] += cycle_level * seasonal_cov[SLOPE_COVARIANCE]
            seasonal_cov[SLOPE_COVARIANCE] *= cycle_slope

            # The derivatives of the mean with respect to the level and the seasonal state.
            d_level, d_season = (state.seasonal, state.level) if is_ratio else (1.0, 1.0)
            state_var = d_level * (d_level * level_variance + 2 * d_season * seasonal_cov[LEVEL_COVARIANCE])
            state_var = min(max(state_var + d_season * d_season * seasonal_cov[SEASONAL_VARIANCE], 0.0), MAX_VARIANCE)
            error_var = sigma2 * (mean * mean + state_var) if is_relative else sigma2
            if step >= runs.trailing_missing[run]:
                out, variance = step - runs.trailing_missing[run], state_var + error_var
                moments[0, run, out], moments[1, run, out] = mean, variance
                moments[2, run, out] = sigma2 * mean * mean if is_relative else sigma2
                magnitude = max(mean, mean + (states[LEVEL] - state.level) * d_level)
                moments[3, run, out] = (
                    _compute_lognormal_skew(magnitude, state_var, error_var, step) if is_relative else 0.0
                )

            shock = math.sqrt(error_var) / d_level
            seasonal_shock = runs.sigma[run] * d_level if is_ratio and is_relative else shock * d_level / d_season
            level_gain, slope_gain = smoothing.alpha * shock, smoothing.beta * shock
            seasonal_gain = smoothing.gamma * seasonal_shock
            level_variance = min(level_variance + level_gain * level_gain, MAX_VARIANCE)
            covariance += level_gain * slope_gain
            slope_variance += slope_gain * slope_gain
            seasonal_cov[LEVEL_COVARIANCE] += level_gain * seasonal_gain
            seasonal_cov[SLOPE_COVARIANCE] += slope_gain * seasonal_gain
            seasonal_cov[SEASONAL_VARIANCE] += seasonal_gain * seasonal_gain


@jit_inline
def _compute_lognormal_skew(magnitude: float, state_var: float, error_var: float, shock_count: int) -> float:
    """Return the log-normal shape of a product of normal factors: 0 for one factor, the full shape for many."""
    variance = state_var + error_var
    if not (shock_count and magnitude > 0 and variance > 0):
        return 0.0
    error_fraction, state_fraction = error_var / variance, state_var / variance
    cross_fraction = 1 - error_fraction * error_fraction - state_fraction * state_fraction / shock_count
    return math.sqrt(math.log1p(min(variance * cross_fraction * cross_fraction / (magnitude * magnitude), 1e100)))


@kernel
def fill_sample_paths(
    series: KernelPanel,
    runs: ETSFilterRuns,
    rows: IntArray,
    weights: FloatArray,
    seasonals: FloatArray,
    shocks: FloatArray,
    paths: FloatArray,
) -> None:
    """Add the weighted sample paths of each run to its row of `paths`, LANE_COUNT paths at a time."""
    period = runs.states.shape[1] - SEASONAL
    for run in range(len(runs.series)):
        index, states, form = runs.series[run], runs.states[run], runs.forms[run]
        smoothing = ETSSmoothing(
            broadcast_lanes(states[ALPHA]),
            broadcast_lanes(states[BETA]),
            broadcast_lanes(states[GAMMA]),
            broadcast_lanes(states[PHI]),
        )
        row_shocks, row_paths = shocks[rows[run]], paths[rows[run]]
        for column in range(0, shocks.shape[2], LANE_COUNT):
            state = ETSState(broadcast_lanes(states[LEVEL]), broadcast_lanes(states[SLOPE]), broadcast_lanes(0.0))
            for season_index in range(period):
                store_lanes(seasonals, season_index, 0, broadcast_lanes(states[SEASONAL + season_index]))
            for step in range(-runs.trailing_missing[run], shocks.shape[1]):
                season_index = get_season_index(
                    series, index, runs.ends[run] + runs.trailing_missing[run] + step, period
                )
                state = ETSState(state.level, state.slope, load_lanes(seasonals, season_index, 0))
                mean, error = predict_mean(state, smoothing, form.season), broadcast_lanes(0.0)
                if step >= 0:
                    error = runs.sigma[run] * load_lanes(row_shocks, step, column)
                    if form.error == MULTIPLICATIVE:
                        error *= max_lanes(mean, 0.0 - mean)
                    store_lanes(
                        row_paths, step, column, load_lanes(row_paths, step, column) + weights[run] * (mean + error)
                    )
                state = step_state(state, smoothing, form.season, error)
                store_lanes(seasonals, season_index, 0, state.seasonal)
