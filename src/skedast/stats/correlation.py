"""Autocorrelations and partial autocorrelations, vectorized over series."""

import math

import numpy as np

from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import kernel
from skedast.numerics.lanes import LANE_COUNT, broadcast_lanes, load_lanes, store_lanes
from skedast.numerics.ragged import Ragged, fill_nan_with_zero

LAG_BLOCK_SIZE = 4 * LANE_COUNT
MAX_DIRECT_LAGS = 512  # the FFT is faster for more lags


def sum_lagged_products(ragged: Ragged, values: FloatArray, lags: int) -> FloatArray:
    """Return the sums of x[t] x[t - lag] for lags 0 to `lags`, as (series, lag). Missing values count as 0."""
    if lags <= MAX_DIRECT_LAGS:
        result = np.empty((len(ragged), (lags // LAG_BLOCK_SIZE + 1) * LAG_BLOCK_SIZE))
        padded = np.empty((1, int(ragged.lengths.max()) + LAG_BLOCK_SIZE))
        _fill_lagged_products(ragged.offsets, np.require(values, float, ["C", "W"]), padded, result)
        return result[:, : lags + 1]
    values, result = fill_nan_with_zero(values), np.zeros((len(ragged), lags + 1))
    max_lags = np.minimum(lags, ragged.lengths)
    for series, matrix in ragged.iter_padded_matrices(values, compute_fft_sizes(ragged.lengths + max_lags)):
        spectrum = np.fft.rfft(matrix)
        column_count = int(max_lags[series].max()) + 1
        result[series, :column_count] = np.fft.irfft(spectrum * spectrum.conj(), matrix.shape[1])[:, :column_count]
    return np.where(np.arange(lags + 1) < ragged.lengths[:, None], result, 0.0)


@kernel
def _fill_lagged_products(offsets: IntArray, values: FloatArray, padded: FloatArray, result: FloatArray) -> None:
    """Accumulate one lag per SIMD lane."""
    for index in range(len(result)):
        start, length = offsets[index], offsets[index + 1] - offsets[index]
        for t in range(length + LAG_BLOCK_SIZE):
            padded[0, t] = values[start + t] if t < length and not math.isnan(values[start + t]) else 0.0
        for lag in range(0, result.shape[1], LAG_BLOCK_SIZE):
            a = b = c = d = broadcast_lanes(0.0)
            for t in range(lag, length):
                lagged = padded[0, t - lag]
                a += lagged * load_lanes(padded, 0, t)
                b += lagged * load_lanes(padded, 0, t + LANE_COUNT)
                c += lagged * load_lanes(padded, 0, t + 2 * LANE_COUNT)
                d += lagged * load_lanes(padded, 0, t + 3 * LANE_COUNT)
            store_lanes(result, index, lag, a)
            store_lanes(result, index, lag + LANE_COUNT, b)
            store_lanes(result, index, lag + 2 * LANE_COUNT, c)
            store_lanes(result, index, lag + 3 * LANE_COUNT, d)


def compute_fft_sizes(min_sizes: IntArray) -> IntArray:
    """Round up to 4, 5, 6 or 8 times a power of 2, which gives few distinct sizes, each with a fast FFT."""
    unit = 2 ** np.maximum(np.floor(np.log2(min_sizes)).astype(np.int64) - 2, 1)
    multiple = -(-min_sizes // unit)
    return unit * (multiple + (multiple == 7))


def compute_acf(ragged: Ragged, values: FloatArray, lags: int) -> FloatArray:
    """Return the ACF from lag 1, as (series, lag). It is NaN for a constant series."""
    products = sum_lagged_products(ragged, ragged.standardize(values), lags)
    return products[:, 1:] / products[:, :1]


def count_observed_pairs(ragged: Ragged, values: FloatArray, lags: int) -> FloatArray:
    """Return the number of pairs with both values observed, as (series, lag) from lag 1."""
    is_missing = np.isnan(values)
    if is_missing.any():
        return np.rint(sum_lagged_products(ragged, 1.0 - is_missing, lags)[:, 1:])
    return np.maximum(ragged.lengths[:, None] - np.arange(1.0, lags + 1), 0)


def compute_pacf(correlations: FloatArray) -> FloatArray:
    """Return the PACF by the Durbin-Levinson recursion. `correlations` is the ACF from lag 1."""
    by_lag = np.ascontiguousarray(correlations.T)  # each step is vectorized over series
    partial, weights = np.zeros((2, *by_lag.shape))
    error_variance = np.ones(len(correlations))
    for lag in range(len(by_lag)):
        previous = weights[:lag]
        predicted = np.einsum("ji,ji->i", previous[::-1], by_lag[:lag])
        reflection = partial[lag] = weights[lag] = (by_lag[lag] - predicted) / error_variance
        previous -= reflection * previous[::-1]
        error_variance *= 1 - reflection * reflection
    return partial.T


def estimate_long_run_variance(ragged: Ragged, values: FloatArray, lags: IntArray) -> FloatArray:
    """Return the Newey-West estimate for centered `values`, with Bartlett weights and `lags` lags per series."""
    products = sum_lagged_products(ragged, values, int(lags.max()))
    weights = np.maximum(1 - np.arange(products.shape[1]) / (lags[:, None] + 1), 0)
    return (2 * (weights * products).sum(axis=1) - products[:, 0]) / ragged.count(values)
