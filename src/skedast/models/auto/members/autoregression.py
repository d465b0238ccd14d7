"""Online ridge autoregressions of a series or its differences, with recursive multi-step forecasts.

    w[t] = y[t] - y[t - difference],    w[t] = c + sum of b[lag] w[t - lag] + e[t]

Old values are discounted, and large errors get Huber weights. Each SIMD lane runs one model.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skedast.models.auto.members.kernel_support import MIN_ERROR, ForecastGrid, abs_lanes
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import jit_inline, jit_internal, kernel
from skedast.numerics.lanes import (
    LANE_COUNT,
    Lanes,
    allocate_lanes,
    broadcast_lanes,
    is_greater_lanes,
    load_lanes,
    max_lanes,
    min_lanes,
    store_lanes,
    sum_lanes,
)
from skedast.numerics.least_squares import COLLINEARITY_TOLERANCE

MIN_WINDOW, WINDOW_CYCLES = 400, 2
HUBER_THRESHOLD, SCALE_RATE = 2.5, 0.03  # the threshold is in mean absolute errors
RANGE_MARGIN = 0.2
DRIFT_PENALTY = 0.2  # in observations per unit of `penalty`
REFIT_WEIGHT_FRACTION = 0.03  # solve again when the total weight has grown by this fraction
MAX_SHORT_LAG = 2  # longer lags have twice the penalty
MIN_DIVISOR, MAX_MAGNITUDE = 1e-300, 1e300
# Each row of the `terms` array has LANE_COUNT columns of each of these quantities.
REGRESSOR, COEFFICIENT, SOLUTION, PENALTY, IS_USED, TERM_WIDTH = range(0, 6 * LANE_COUNT, LANE_COUNT)
# Likewise for the `history` array: w as observed, and w continued by the latest forecasts.
OBSERVED, CONTINUED, HISTORY_WIDTH = range(0, 3 * LANE_COUNT, LANE_COUNT)
DIFFERENCE_ROW, GROWTH_ROW = range(2)


class Autoregression(NamedTuple):
    values: FloatArray
    difference: int  # 0 disables differencing
    penalty: float  # in variances of w
    lag_count: int | None = None  # how many of the lags to use; None uses all


def forecast_autoregressions(models: Sequence[Autoregression], grid: ForecastGrid, lags: IntArray) -> FloatArray:
    """Return `(model, origin, step)` forecasts of at most LANE_COUNT `models`, for ascending `lags`."""
    size = len(lags) + 2  # the intercept, the lags and the target
    terms, settings = allocate_lanes(size, TERM_WIDTH), allocate_lanes(2, LANE_COUNT)
    settings[GROWTH_ROW] = 1
    for lane, model in enumerate(models):
        used_lags = lags[: model.lag_count]
        terms[1 : len(used_lags) + 1, IS_USED + lane] = 1
        # The intercept is penalized only for differences, where it is a drift.
        terms[:-1, PENALTY + lane] = model.penalty * np.append(model.difference > 0, 1 + (lags > MAX_SHORT_LAG))
        settings[:, lane] = model.difference, 1 + 1 / max(MIN_WINDOW, WINDOW_CYCLES * int(used_lags[-1]))
    gram, factor = allocate_lanes(size * size, LANE_COUNT), allocate_lanes(size * size, LANE_COUNT)
    history = allocate_lanes(int(grid.lengths.max() + grid.steps.max()), HISTORY_WIDTH)
    values, forecasts = np.array([model.values for model in models]), np.empty((len(models), *grid.steps.shape))
    max_difference = max(model.difference for model in models)
    _fill_ar_forecasts(values, grid, lags, max_difference, settings, terms, gram, factor, history, forecasts)
    return forecasts


@jit_inline
def _load_lagged(history: FloatArray, time: int, difference: Lanes, mean: Lanes) -> Lanes:
    """Return w[time], or `mean` before the start of w."""
    return load_lanes(history, time, CONTINUED) + is_greater_lanes(difference, time) * mean if time >= 0 else mean


@jit_internal
def _solve_ridge(gram: FloatArray, weight: Lanes, is_due: Lanes, terms: FloatArray, factor: FloatArray) -> None:
    """Update the coefficients in the lanes where `is_due` is 1. A redundant term gets 0.

    `factor` receives an LDL factorization, with L D below the diagonal and the transpose of L above it.
    """
    size = len(terms)
    target, total_weight = (size - 1) * size, max_lanes(load_lanes(gram, 0, 0), MIN_DIVISOR)
    mean = load_lanes(gram, target, 0) / total_weight
    variance = max_lanes(load_lanes(gram, size * size - 1, 0) / total_weight - mean * mean, MIN_ERROR)
    for j in range(size - 1):
        penalty = weight * load_lanes(terms, j, PENALTY) * (variance if j else broadcast_lanes(DRIFT_PENALTY))
        inverse = diagonal = load_lanes(gram, j * size + j, 0) + penalty
        for i in range(j, size):
            entry = load_lanes(gram, i * size + j, 0) if i > j else diagonal
            for k in range(j):
                entry -= load_lanes(factor, i * size + k, 0) * load_lanes(factor, k * size + j, 0)
            if i == j:
                inverse = is_greater_lanes(entry, COLLINEARITY_TOLERANCE * diagonal) / max_lanes(entry, MIN_DIVISOR)
            store_lanes(factor, i * size + j, 0, entry)
            store_lanes(factor, j * size + i, 0, entry * inverse)
    for j in range(size - 2, -1, -1):
        entry = load_lanes(factor, j * size + size - 1, 0)
        for k in range(size - 2, j, -1):
            entry -= load_lanes(factor, j * size + k, 0) * load_lanes(terms, k, SOLUTION)
        store_lanes(terms, j, SOLUTION, entry)
        store_lanes(terms, j, COEFFICIENT, is_due * entry + (1 - is_due) * load_lanes(terms, j, COEFFICIENT))


@jit_internal
def _integrate_forecasts(
    y: FloatArray, end: int, difference: int, path: FloatArray, steps: IntArray, forecasts: FloatArray
) -> None:
    """Fill `forecasts` at `steps` from the forecasts of w in `path`, which is overwritten."""
    if 0 < difference < end:
        for step in range(steps[-1]):
            path[step] += path[step - difference] if step >= difference else y[end - difference + step]
    for index in range(len(steps)):
        forecasts[index] = path[steps[index] - 1] if difference < end else y[end - 1]


@kernel
def _fill_ar_forecasts(
    values: FloatArray,
    grid: ForecastGrid,
    lags: IntArray,
    max_difference: int,
    settings: FloatArray,
    terms: FloatArray,
    gram: FloatArray,
    factor: FloatArray,
    history: FloatArray,
    forecasts: FloatArray,
) -> None:
    """Fill `forecasts`. Row weights increase by the factor in GROWTH_ROW, which is cheaper than discounting sums."""
    size, zero, difference = len(terms), broadcast_lanes(0.0), load_lanes(settings, DIFFERENCE_ROW, 0)
    store_lanes(terms, 0, REGRESSOR, zero + 1)
    for series in range(len(grid.origin_offsets) - 1):
        start, last_origin = grid.series_offsets[series], grid.origin_offsets[series + 1] - 1
        for lane in range(len(values)):
            y, lag = values[lane, start:], int(settings[DIFFERENCE_ROW, lane])
            for t in range(grid.lengths[last_origin]):
                history[t, OBSERVED + lane] = 0.0 if t < lag else y[t] - y[t - lag] if lag else y[t]
        for i in range(size):
            store_lanes(terms, i, COEFFICIENT, zero)
        for i in range(size * size):
            store_lanes(gram, i, 0, zero)
        t, weight, scale, mean, solved_weight = 0, zero + 1, zero, zero, zero
        low, high = zero + MAX_MAGNITUDE, zero - MAX_MAGNITUDE
        for origin in range(grid.origin_offsets[series], last_origin + 1):
            while t < grid.lengths[origin]:
                value, is_started = load_lanes(history, t, OBSERVED), is_greater_lanes(t + 1, difference)
                rate, exclusion = is_started / max_lanes(t + 1 - difference, 1), (1 - is_started) * MAX_MAGNITUDE
                low, high = min_lanes(low, value + exclusion), max_lanes(high, value - exclusion)
                mean += (value - mean) * rate
                predicted = load_lanes(terms, 0, COEFFICIENT)
                for i in range(len(lags)):
                    term = _load_lagged(history, t - lags[i], difference, mean) * load_lanes(terms, i + 1, IS_USED)
                    store_lanes(terms, i + 1, REGRESSOR, term)
                    predicted += load_lanes(terms, i + 1, COEFFICIENT) * term
                error = abs_lanes(value - predicted)
                store_lanes(history, t, CONTINUED, value)
                store_lanes(terms, size - 1, REGRESSOR, value)
                limit = HUBER_THRESHOLD * scale
                huber_weight = min_lanes(limit / max_lanes(error, MIN_ERROR), 1)
                row_weight = is_started * weight * max_lanes(huber_weight, is_greater_lanes(MIN_ERROR, limit))
                for i in range(size):
                    weighted = row_weight * load_lanes(terms, i, REGRESSOR)
                    for j in range(i + 1):
                        product = weighted * load_lanes(terms, j, REGRESSOR)
                        store_lanes(gram, i * size + j, 0, load_lanes(gram, i * size + j, 0) + product)
                scale += (error - scale) * max_lanes(SCALE_RATE * is_started, rate)
                t, weight = t + 1, weight * load_lanes(settings, GROWTH_ROW, 0)
            total_weight = load_lanes(gram, 0, 0)
            refit_factor = 1 + REFIT_WEIGHT_FRACTION if origin < last_origin else 0.0
            is_due = is_greater_lanes(total_weight, refit_factor * solved_weight)
            if sum_lanes(is_due) > 0:
                solved_weight = max_lanes(solved_weight, is_due * total_weight)
                _solve_ridge(gram, weight, is_due, terms, factor)
            margin = RANGE_MARGIN * (high - low)
            for time in range(t, t + grid.steps[origin, -1]):
                value = load_lanes(terms, 0, COEFFICIENT)
                # The shortest lag comes last, so that the sum starts before the previous step is complete.
                if time >= lags[-1] + max_difference:
                    for i in range(len(lags) - 1, -1, -1):
                        value += load_lanes(terms, i + 1, COEFFICIENT) * load_lanes(history, time - lags[i], CONTINUED)
                else:
                    for i in range(len(lags) - 1, -1, -1):
                        term = _load_lagged(history, time - lags[i], difference, mean)
                        value += load_lanes(terms, i + 1, COEFFICIENT) * term
                store_lanes(history, time, CONTINUED, min_lanes(max_lanes(value, low - margin), high + margin))
            for lane in range(len(values)):
                lag, path = int(settings[DIFFERENCE_ROW, lane]), history[t:, CONTINUED + lane]
                _integrate_forecasts(values[lane, start:], t, lag, path, grid.steps[origin], forecasts[lane, origin])
