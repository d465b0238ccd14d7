"""Seasonal and trend routines for the model kernels. All of them skip missing values."""

import math

from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import jit_internal

MIN_SEASONAL_FACTOR = 1e-3  # multiplicative factors are used as divisors
SEASONALITY_CRITICAL_VALUE = 1.645  # two-sided, 90%
MAX_TESTED_LAGS = 64


@jit_internal
def compute_centered_average(y: FloatArray, period: int, trend: FloatArray) -> None:
    """Fill `trend` with the centered moving average (2 x period if even); NaN if over half the window is missing."""
    half = period // 2
    edge = 0.5 if period % 2 == 0 else 0.0
    total, count = 0.0, 0.0
    for t in range(len(y)):
        trend[t] = math.nan
    for last in range(len(y)):
        first = last - 2 * half
        is_observed = not math.isnan(y[last])
        if is_observed:
            total, count = total + y[last], count + 1
        if first < 0:
            continue
        window_total, window_count = total, count
        if is_observed:
            window_total, window_count = window_total - edge * y[last], window_count - edge
        if not math.isnan(y[first]):
            window_total, window_count = window_total - edge * y[first], window_count - edge
            total, count = total - y[first], count - 1
        if 2 * window_count >= period:
            trend[last - half] = window_total / window_count


@jit_internal
def compute_seasonal_factors(
    y: FloatArray,
    trend: FloatArray,
    season_indices: IntArray,
    is_multiplicative: bool,
    factors: FloatArray,
    counts: FloatArray,
) -> None:
    """Fill `factors` with the normalized mean ratio to, or difference from, `trend` at each season index."""
    period = len(factors)
    for i in range(period):
        factors[i], counts[i] = 0.0, 0.0
    for t in range(len(y)):
        detrended = y[t] / trend[t] if is_multiplicative else y[t] - trend[t]
        if math.isfinite(detrended):
            factors[season_indices[t]] += detrended
            counts[season_indices[t]] += 1
    total = 0.0
    for i in range(period):
        neutral = 1.0 if is_multiplicative else 0.0
        factors[i] = factors[i] / counts[i] if counts[i] else neutral
        if is_multiplicative and factors[i] < MIN_SEASONAL_FACTOR:
            factors[i] = MIN_SEASONAL_FACTOR
        total += factors[i]
    for i in range(period):
        factors[i] = remove_season(factors[i], total / period, is_multiplicative)


@jit_internal
def remove_season(value: float, factor: float, is_multiplicative: bool) -> float:
    return value / factor if is_multiplicative else value - factor


@jit_internal
def fit_deseasonalized_line(
    y: FloatArray, season_indices: IntArray, factors: FloatArray, is_multiplicative: bool, max_count: int
) -> tuple[float, float, float]:
    """Return the mean, intercept (at t = -1) and slope of the first `max_count` seasonally adjusted values."""
    count = mean_time = mean = time_squares = products = 0.0
    for t in range(len(y)):
        if count < max_count and not math.isnan(y[t]):
            value = remove_season(y[t], factors[season_indices[t]], is_multiplicative)
            count += 1
            distance = t - mean_time
            mean_time += distance / count
            mean += (value - mean) / count
            time_squares += distance * (t - mean_time)
            products += distance * (value - mean)
    slope = products / time_squares if time_squares > 0 else 0.0
    return mean, mean - slope * (mean_time + 1), slope


@jit_internal
def sum_products_at_lag(centered: FloatArray, lag: int) -> float:
    """Return the sum of x[t] x[t - lag]. `centered` has mean 0, and 0 for missing values."""
    total = 0.0
    for t in range(lag, len(centered)):
        total += centered[t] * centered[t - lag]
    return total


@jit_internal
def has_season(centered: FloatArray, period: int) -> bool:
    """Return whether the autocorrelation at lag `period` is significant, by Bartlett's standard error.

    For a long period, at most MAX_TESTED_LAGS evenly spaced lags approximate the sum, which keeps the cost linear.
    """
    variance = sum_products_at_lag(centered, 0)
    stride = (period - 1) // MAX_TESTED_LAGS + 1
    squares = 0.0
    for lag in range(1 + stride // 2, period, stride):
        correlation = sum_products_at_lag(centered, lag) / variance
        squares += stride * correlation * correlation
    standard_error = math.sqrt((1 + 2 * squares) / len(centered))
    return abs(sum_products_at_lag(centered, period)) / variance > SEASONALITY_CRITICAL_VALUE * standard_error
