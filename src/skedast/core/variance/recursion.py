"""The recursion of all GARCH-family models, in SIMD lanes:

    level[t] = omega + sum(alpha[j] magnitude[t - j] + gamma[j] asymmetry[t - j] + beta[j] level[t - j])

                     level    magnitude            asymmetry
    GARCH and GJR    h        e^2                  e^2 if e < 0, else 0
    EGARCH           log h    |z| - sqrt(2 / pi)   z = e / sqrt(h)

Before the first error, h and e^2 are the errors' mean square (Fiorentini, Calzolari and Panattoni,
1996). `pending_terms` holds the contributions of past steps to later ones. A missing value does not
advance the recursion, so that market holidays have no effect.
"""

import math
from typing import NamedTuple

import numpy as np

from skedast.data.origins import Origins
from skedast.distributions.families import NORMAL, compute_information, compute_score
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import jit_inline, jit_internal, kernel
from skedast.numerics.lane_functions import exp_lanes, log_lanes
from skedast.numerics.lanes import (
    LANE_COUNT,
    Lanes,
    broadcast_lanes,
    extract_lane,
    load_lanes,
    max_lanes,
    min_lanes,
    store_lanes,
)

KIND_GARCH, KIND_GJR, KIND_EWMA, KIND_EGARCH = range(4)
# Row indices of the coefficients. The last three repeat for each lag.
MEAN, OMEGA, INVERSE_DF, PRESAMPLE, LOG_VARIANCE_CAP, ALPHA, GAMMA, BETA = range(8)
ROWS_PER_LAG = 3
NORMAL_MEAN_ABS = math.sqrt(2 / math.pi)
MIN_VARIANCE = 1e-10  # of errors whose mean square is 1
MIN_LOG_VARIANCE, DERIVATIVE_STEP = math.log(MIN_VARIANCE), 1e-7
STATE_LANE_MASK, ERROR_LANE_MASK = np.eye(1, LANE_COUNT, 1), np.eye(1, LANE_COUNT, 2)


class GARCHRecursion(NamedTuple):
    """A specification, with one thread's workspace."""

    kind: int
    family: int
    lag_count: int
    coefficients: FloatArray  # (row, lane)
    pending_terms: FloatArray  # (lag, lane); the last row stays 0


class ShockTerms(NamedTuple):
    magnitude: Lanes
    asymmetry: Lanes


@jit_inline
def compute_shock_terms(kind: int, level: Lanes, error: Lanes) -> ShockTerms:
    if kind == KIND_EGARCH:
        z = error * exp_lanes(-0.5 * level)
        return ShockTerms(max_lanes(z, 0.0 - z) - NORMAL_MEAN_ABS, z)
    return ShockTerms(error * error, error * min_lanes(error, 0.0))


@jit_inline
def compute_expected_shock_terms(kind: int, level: Lanes) -> ShockTerms:
    return (
        ShockTerms(broadcast_lanes(0.0), broadcast_lanes(0.0))
        if kind == KIND_EGARCH
        else ShockTerms(level, 0.5 * level)
    )


@jit_inline
def add_lag_terms(coefficients: FloatArray, lag: int, total: Lanes, level: Lanes, terms: ShockTerms) -> Lanes:
    row = ROWS_PER_LAG * lag
    total += (
        load_lanes(coefficients, ALPHA + row, 0) * terms.magnitude
        + load_lanes(coefficients, GAMMA + row, 0) * terms.asymmetry
    )
    return total + load_lanes(coefficients, BETA + row, 0) * level


@jit_inline
def step_recursion(recursion: GARCHRecursion, level: Lanes, terms: ShockTerms) -> Lanes:
    coefficients, pending = recursion.coefficients, recursion.pending_terms
    next_level = add_lag_terms(
        coefficients, 0, load_lanes(coefficients, OMEGA, 0) + load_lanes(pending, 0, 0), level, terms
    )
    for lag in range(1, recursion.lag_count):
        store_lanes(pending, lag - 1, 0, add_lag_terms(coefficients, lag, load_lanes(pending, lag, 0), level, terms))
    if recursion.kind == KIND_EGARCH:
        return min_lanes(max_lanes(next_level, MIN_LOG_VARIANCE), load_lanes(coefficients, LOG_VARIANCE_CAP, 0))
    return next_level


@jit_internal
def initialize_recursion(recursion: GARCHRecursion) -> None:
    """Reset to the presample state, and store the first level in the last coefficient row for `get_initial_value`."""
    level = load_lanes(recursion.coefficients, PRESAMPLE, 0)
    level = initial = log_lanes(level) if recursion.kind == KIND_EGARCH else level
    for _ in range(recursion.lag_count):
        initial = step_recursion(recursion, level, compute_expected_shock_terms(recursion.kind, level))
    store_lanes(recursion.coefficients, len(recursion.coefficients) - 1, 0, initial)


@jit_inline
def get_initial_value(recursion: GARCHRecursion) -> Lanes:
    return load_lanes(recursion.coefficients, len(recursion.coefficients) - 1, 0)


@jit_internal
def _load_coefficients(recursion: GARCHRecursion, coefficients: FloatArray) -> None:
    for row in range(len(coefficients)):
        store_lanes(recursion.coefficients, row, 0, broadcast_lanes(coefficients[row]))


@kernel
def filter_errors(
    recursion: GARCHRecursion,
    coefficients: FloatArray,
    errors: FloatArray,
    offsets: IntArray,
    origins: Origins,
    levels: FloatArray,
    states: FloatArray,
) -> None:
    """Fill `states` with each origin's level and pending terms, and `levels`, unless empty, with each value's level."""
    t, level = 0, broadcast_lanes(0.0)
    for row in range(len(origins.series)):
        index = origins.series[row]
        if row == 0 or index != origins.series[row - 1]:
            _load_coefficients(recursion, coefficients[index])
            initialize_recursion(recursion)
            t, level = offsets[index], get_initial_value(recursion)
        while t < offsets[index] + origins.lengths[row]:
            if len(levels):
                levels[t] = extract_lane(level, 0)
            if not math.isnan(errors[t]):
                level = step_recursion(
                    recursion, level, compute_shock_terms(recursion.kind, level, broadcast_lanes(errors[t]))
                )
            t += 1
        states[row, 0] = extract_lane(level, 0)
        for lag in range(recursion.lag_count - 1):
            states[row, lag + 1] = recursion.pending_terms[lag, 0]


@kernel
def simulate_recursion(
    recursion: GARCHRecursion, coefficients: FloatArray, states: FloatArray, shocks: FloatArray
) -> None:
    """Overwrite standardized `shocks` (row, step, path) with the levels. A NaN shock selects the expected terms."""
    for row in range(len(states)):
        _load_coefficients(recursion, coefficients[row])
        paths = shocks[row]
        for column in range(0, paths.shape[1], LANE_COUNT):
            level = broadcast_lanes(states[row, 0])
            for lag in range(recursion.lag_count - 1):
                store_lanes(recursion.pending_terms, lag, 0, broadcast_lanes(states[row, lag + 1]))
            for step in range(len(paths)):
                # Compute the terms at unit variance; except in EGARCH, they are proportional to the variance.
                terms = compute_shock_terms(recursion.kind, broadcast_lanes(0.0), load_lanes(paths, step, column))
                if math.isnan(paths[step, column]):
                    terms = compute_expected_shock_terms(recursion.kind, level)
                elif recursion.kind != KIND_EGARCH:
                    terms = ShockTerms(terms.magnitude * level, terms.asymmetry * level)
                store_lanes(paths, step, column, level)
                level = min_lanes(step_recursion(recursion, level, terms), 1e200)


@kernel
def backpropagate_derivatives(
    recursion: GARCHRecursion,
    coefficients: FloatArray,
    errors: FloatArray,
    offsets: IntArray,
    levels: FloatArray,
    result: FloatArray,
) -> None:
    """Fill `result` with the log-likelihood's gradient and curvature in each error, including its later effects.

    In the backward pass, `adjoints` holds the gradient and curvature in each of the next levels.
    """
    kind, lags, adjoints = recursion.kind, recursion.lag_count, recursion.pending_terms
    for index in range(len(offsets) - 1):
        _load_coefficients(recursion, coefficients[index])
        df = 1 / coefficients[index, INVERSE_DF]
        family = recursion.family if df < math.inf else NORMAL
        information = compute_information(family, 0.0, 1.0, df)
        for lag in range(lags):
            adjoints[lag, 0] = adjoints[lag, 1] = 0.0
        for t in range(offsets[index + 1] - 1, offsets[index] - 1, -1):
            if math.isnan(errors[t]):
                continue
            variance = math.exp(levels[t]) if kind == KIND_EGARCH else levels[t]
            unit, std = 1.0 if kind == KIND_EGARCH else variance, math.sqrt(variance)
            level = levels[t] + DERIVATIVE_STEP * unit * load_lanes(STATE_LANE_MASK, 0, 0)
            terms = compute_shock_terms(
                kind, level, errors[t] + DERIVATIVE_STEP * std * load_lanes(ERROR_LANE_MASK, 0, 0)
            )
            direct = compute_score(family, errors[t], 0.0, variance, df)
            gradient, curvature = -direct.mean, information.mean / variance
            level_gradient, level_curvature = direct.dispersion / unit, information.dispersion / (unit * unit)
            for lag in range(lags):
                effects = add_lag_terms(recursion.coefficients, lag, broadcast_lanes(0.0), level, terms)
                d_level = (extract_lane(effects, 1) - extract_lane(effects, 0)) / (DERIVATIVE_STEP * unit)
                d_error = (extract_lane(effects, 2) - extract_lane(effects, 0)) / (DERIVATIVE_STEP * std)
                gradient += d_error * adjoints[lag, 0]
                curvature += d_error * d_error * adjoints[lag, 1]
                level_gradient += d_level * adjoints[lag, 0]
                level_curvature += d_level * d_level * adjoints[lag, 1]
            for lag in range(lags - 1, 0, -1):
                adjoints[lag, 0], adjoints[lag, 1] = adjoints[lag - 1, 0], adjoints[lag - 1, 1]
            adjoints[0, 0], adjoints[0, 1] = level_gradient, level_curvature
            result[0, t], result[1, t] = gradient, curvature
