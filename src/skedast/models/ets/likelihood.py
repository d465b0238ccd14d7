"""The ETS likelihood, evaluated for eight parameter vectors at once.

With sigma concentrated out, -2 log-likelihood is n log(2 pi e loss / n). The loss is the sum of squared errors. For
multiplicative errors, it is multiplied by the squared geometric mean of the one-step means.
"""

import math
from typing import Any, NamedTuple

from skedast.models.ets.recursion import (
    ALPHA,
    BETA,
    GAMMA,
    LEVEL,
    MULTIPLICATIVE,
    NONE,
    PHI,
    SEASONAL,
    SLOPE,
    ETSSmoothing,
    ETSState,
    predict_mean,
    step_state,
)
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import jit_inline, jit_internal
from skedast.numerics.lanes import LANE_COUNT, Lanes, broadcast_lanes, extract_lane, load_lanes, min_lanes, store_lanes
from skedast.numerics.optimizer import OptimizerState

# A running product replaces a sum of logs. Its log is taken once per block, before it can underflow.
PRODUCT_BLOCK_SIZE = 128
MIN_PRODUCT = 1e-280
STABILITY_MARGIN = 0.95


class ETSProblem(NamedTuple):
    """One standardized series."""

    y: FloatArray
    season_indices: IntArray
    observation_count: int
    log_mean: float  # the mean of log y, if y is positive
    fixed: FloatArray  # the user's parameter values; NaN where free
    squared_chord_length: float  # (2 sin(pi / period)) ** 2
    seasonals: FloatArray  # buffer of shape (season index, lane)


@jit_inline
def unpack_smoothing_parameters(trials: FloatArray, column: int, form: Any, problem: ETSProblem) -> ETSSmoothing:
    """Convert trial points to smoothing parameters.

    A free beta or gamma is optimized as a fraction of its upper bound, which turns gamma < 1 - alpha, beta < alpha
    and the stability condition into box constraints.
    """
    alpha, beta = load_lanes(trials, ALPHA, column), load_lanes(trials, BETA, column)
    gamma, phi = load_lanes(trials, GAMMA, column), load_lanes(trials, PHI, column)
    if math.isnan(problem.fixed[GAMMA]):
        gamma *= 1.0 - alpha
    if math.isnan(problem.fixed[BETA]):
        beta *= alpha if form.season == NONE else min_lanes(alpha, _compute_max_stable_beta(alpha, gamma, phi, problem))
    return ETSSmoothing(alpha, beta, gamma, phi)


@jit_inline
def _compute_max_stable_beta(alpha: Lanes, gamma: Lanes, phi: Lanes, problem: ETSProblem) -> Lanes:
    """Return the largest beta for which the filter is stable near the fundamental seasonal frequency.

    The frequency response must have a positive real part where its phase crosses zero, which is slightly below that
    frequency.
    """
    crossing = 1.0 - gamma / (2.0 * gamma + len(problem.seasonals) * alpha + 1e-12)
    distance = (1.0 - phi) * (1.0 - phi) + phi * problem.squared_chord_length * crossing * crossing
    return STABILITY_MARGIN * (2.0 - alpha - gamma) * distance / (phi * (1.0 + phi))


@jit_internal
def evaluate_losses(optimizer: OptimizerState, column: int, form: Any, problem: ETSProblem) -> None:
    """Fill the errors, weights and losses of the LANE_COUNT trials that start at `column`."""
    y, seasonals, season = problem.y, problem.seasonals, form.season
    is_relative = form.error == MULTIPLICATIVE
    smoothing = unpack_smoothing_parameters(optimizer.trials, column, form, problem)
    state = ETSState(
        load_lanes(optimizer.trials, LEVEL, column), load_lanes(optimizer.trials, SLOPE, column), broadcast_lanes(0.0)
    )
    for season_index in range(len(seasonals) if season != NONE else 0):
        store_lanes(seasonals, season_index, 0, load_lanes(optimizer.trials, SEASONAL + season_index, column))
    store_lanes(optimizer.weights, 0, column, broadcast_lanes(0.0))

    sse, min_mean, row = broadcast_lanes(0.0), broadcast_lanes(1.0), 0
    for start in range(0, len(y), PRODUCT_BLOCK_SIZE):
        product = broadcast_lanes(1.0)
        for t in range(start, min(start + PRODUCT_BLOCK_SIZE, len(y))):
            seasonal = load_lanes(seasonals, problem.season_indices[t], 0) if season != NONE else broadcast_lanes(0.0)
            state = ETSState(state.level, state.slope, seasonal)
            if math.isnan(y[t]):
                state = step_state(state, smoothing, season, broadcast_lanes(0.0))
                continue
            mean = predict_mean(state, smoothing, season)
            error = y[t] - mean
            state = step_state(state, smoothing, season, error)
            if season != NONE:
                store_lanes(seasonals, problem.season_indices[t], 0, state.seasonal)
            if is_relative:
                error /= mean
                product *= error + 1.0  # y / mean
                min_mean = min_lanes(min_mean, mean)
            store_lanes(optimizer.errors, row, column, error)
            sse += error * error
            row += 1
        for i in range(LANE_COUNT if is_relative else 0):
            ratio = extract_lane(product, i)
            is_valid = MIN_PRODUCT < ratio < math.inf and extract_lane(min_mean, i) > 0
            optimizer.weights[0, column + i] += math.log(ratio) if is_valid else math.nan

    for i in range(column, column + LANE_COUNT):
        log_ratio = optimizer.weights[0, i] / problem.observation_count
        optimizer.weights[0, i] = math.exp(problem.log_mean - log_ratio) if is_relative else 1.0
    weights = load_lanes(optimizer.weights, 0, column)
    store_lanes(optimizer.losses, 0, column, sse * weights * weights)
