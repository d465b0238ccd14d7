"""Loess on evenly spaced values, as defined for STL (Cleveland, Cleveland, McRae and Terpenning, 1990).

The fit at t is a weighted linear or constant regression on the `window` nearest values. A value at distance d has
weight (1 - (d / h)^3)^3, where h is the maximum distance. The SIMD lanes hold 8 consecutive t. In the interior,
and without robustness weights, the fit is a fixed symmetric filter.
"""

import math
from typing import NamedTuple

import numpy as np

from skedast.numerics.arrays import FloatArray
from skedast.numerics.jit import jit_inline, jit_internal
from skedast.numerics.lanes import (
    LANE_COUNT,
    FloatOrLanes,
    Lanes,
    broadcast_lanes,
    load_lanes,
    max_lanes,
    min_lanes,
    store_lanes,
)

# Rows of the workspace. The values are in columns 1 to n, and the fitted values in columns 0 to n + 1.
VALUE_ROW, WEIGHT_ROW, FITTED_ROW, LANE_INDEX_ROW = range(4)
MIN_DISTANCE_STD_FRACTION = (
    0.001  # of the series length; with a smaller weighted standard deviation, no slope is fitted
)
DISTANCE_INFLATION = 1 + 1e-15  # gives the farthest value zero weight despite rounding
STEP_FUNCTION_SLOPE = 1e100  # maps a sign to 0 or 1, since SIMD lanes cannot branch


class LoessSmoother(NamedTuple):
    window: int
    degree: int
    tricube_weights: FloatArray  # by distance, in the interior
    weight_sum: float  # over both sides


class LoessSums(NamedTuple):
    """Weighted sums of 1, d, d^2, y and d y."""

    weight: Lanes
    distance: Lanes
    squared_distance: Lanes
    value: Lanes
    distance_times_value: Lanes


def create_loess_smoother(window: int, degree: int, max_length: int) -> LoessSmoother:
    half = window // 2
    tricube = (1 - (np.arange(min(half, max_length)) / half) ** 3) ** 3
    return LoessSmoother(window, degree, tricube, 2 * float(tricube.sum()) - 1)


def create_loess_workspace(max_length: int) -> FloatArray:
    rows = np.zeros((4, max_length + 2 + LANE_COUNT))
    rows[LANE_INDEX_ROW, :LANE_COUNT] = np.arange(LANE_COUNT)
    return rows


@jit_internal
def fit_loess(rows: FloatArray, count: int, smoother: LoessSmoother, is_weighted: bool) -> None:
    """Fill FITTED_ROW. Each segment writes past its end, so the segments must be filled from left to right."""
    window, half = smoother.window, smoother.window // 2
    min_variance = (
        (MIN_DISTANCE_STD_FRACTION * (count - 1)) ** 2 + 1 / STEP_FUNCTION_SLOPE
        if smoother.degree
        else STEP_FUNCTION_SLOPE
    )
    for first in range(0, half + 1 if window < count else count + 2, LANE_COUNT):
        _fit_boundary(rows, first, min(window, count), min(window, count), window, min_variance, is_weighted)
    if window < count:
        for first in range(half + 1, count - half + 1, LANE_COUNT):
            if is_weighted:
                fitted = _fit_weighted_interior(rows, first, smoother.tricube_weights, min_variance)
            else:
                fitted = _apply_tricube_filter(rows, first, smoother.tricube_weights) * (1 / smoother.weight_sum)
            store_lanes(rows, FITTED_ROW, first, fitted)
        for first in range(count - half + 1, count + 2, LANE_COUNT):
            _fit_boundary(rows, first, count, window, window, min_variance, is_weighted)
    if is_weighted:  # a window whose weights are all 0 gives 0 / 0
        for t in range(1, count + 1):
            rows[FITTED_ROW, t] = rows[VALUE_ROW, t] if math.isnan(rows[FITTED_ROW, t]) else rows[FITTED_ROW, t]
        for end, neighbor in ((0, 1), (count + 1, count)):
            if math.isnan(rows[FITTED_ROW, end]):
                rows[FITTED_ROW, end] = rows[FITTED_ROW, neighbor]


@jit_inline
def _apply_tricube_filter(rows: FloatArray, first: int, tricube: FloatArray) -> Lanes:
    total = load_lanes(rows, VALUE_ROW, first)
    for distance in range(1, len(tricube)):
        pair = load_lanes(rows, VALUE_ROW, first - distance) + load_lanes(rows, VALUE_ROW, first + distance)
        total += tricube[distance] * pair
    return total


@jit_inline
def _fit_weighted_interior(rows: FloatArray, first: int, tricube: FloatArray, min_variance: float) -> Lanes:
    sums = _create_zero_sums()
    for distance in range(1 - len(tricube), len(tricube)):
        weight = tricube[abs(distance)] * load_lanes(rows, WEIGHT_ROW, first + distance)
        sums = _accumulate_sums(sums, weight, broadcast_lanes(distance), load_lanes(rows, VALUE_ROW, first + distance))
    return _evaluate_local_fit(sums, min_variance)


@jit_internal
def _fit_boundary(
    rows: FloatArray, first: int, last: int, count: int, window: int, min_variance: float, is_weighted: bool
) -> None:
    """Fit the lanes from column `first`, which all use the `count` values that end at column `last`."""
    times, start = first + load_lanes(rows, LANE_INDEX_ROW, 0), last - count + 1
    inverse_bandwidth = DISTANCE_INFLATION / (max_lanes(times - start, last - times) + (window - count) // 2)
    sums = _create_zero_sums()
    for t in range(start, last + 1):
        distance = t - times
        u = max_lanes(distance, 0.0 - distance) * inverse_bandwidth
        root = max_lanes(1.0 - u * u * u, 0.0)
        weight = root * root * (root * (rows[WEIGHT_ROW, t] if is_weighted else 1.0))
        sums = _accumulate_sums(sums, weight, distance, broadcast_lanes(rows[VALUE_ROW, t]))
    store_lanes(rows, FITTED_ROW, first, _evaluate_local_fit(sums, min_variance))


@jit_inline
def _create_zero_sums() -> LoessSums:
    zero = broadcast_lanes(0.0)
    return LoessSums(zero, zero, zero, zero, zero)


@jit_inline
def _accumulate_sums(sums: LoessSums, weight: Lanes, distance: FloatOrLanes, value: FloatOrLanes) -> LoessSums:
    moment = weight * distance
    return LoessSums(
        sums.weight + weight,
        sums.distance + moment,
        sums.squared_distance + moment * distance,
        sums.value + weight * value,
        sums.distance_times_value + moment * value,
    )


@jit_inline
def _evaluate_local_fit(sums: LoessSums, min_variance: float) -> Lanes:
    """Return the local line at distance 0, or the weighted mean if the variance of d is at most `min_variance`."""
    scale = 1.0 / sums.weight
    center, mean = sums.distance * scale, sums.value * scale
    variance = sums.squared_distance * scale - center * center
    has_slope = min_lanes(max_lanes((variance - min_variance) * STEP_FUNCTION_SLOPE, 0.0), 1.0)
    return mean - has_slope * center * (sums.distance_times_value * scale - center * mean) / max_lanes(
        variance, min_variance
    )
