"""Per-series weighted least squares in full precision, with sandwich covariance estimators.

Modified Gram-Schmidt gives W^1/2 X = Q R, with the target as the last column, which is as stable as Householder QR
(Bjorck, 1967). The covariance is R^-1 M R^-T, where M is s^2 I or the sum of outer products of the scores e[t] Q[t]
(MacKinnon and White, 1985; Newey and West, 1987).
"""

import math
from typing import NamedTuple

import numpy as np

from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.jit import jit_internal, kernel
from skedast.numerics.lanes import LANE_COUNT, broadcast_lanes, extract_lane, load_lanes, store_lanes
from skedast.numerics.least_squares import compute_sandwich, invert_triangular
from skedast.numerics.threads import map_chunks

COVARIANCE_TYPES = ("classical", "hc0", "hc1", "hc2", "hc3", "newey-west")
CLASSICAL, HC0, HC1, HC2, HC3, NEWEY_WEST = range(len(COVARIANCE_TYPES))
# Fractions of a column's sum of squares below which its orthogonalized remainder is rounding error.
COLLINEARITY_TOLERANCE, EXACT_FIT_TOLERANCE = 1e-18, 1e-28
MIN_LEVERAGE_COMPLEMENT = 1e-10  # a row with a smaller 1 - leverage is fitted exactly, so its residual is uninformative
STRIDE = 2 * LANE_COUNT


class WLSProblem(NamedTuple):
    columns: FloatArray  # (term + 1, row); the target is last
    weights: FloatArray  # 0 excludes a row; every other row must be finite
    offsets: IntArray
    has_intercept: bool  # if True, the first column is all ones


class WLSFit(NamedTuple):
    """Arrays with one row per series. A term that is collinear with earlier terms has coefficient and variance 0."""

    coefficients: FloatArray
    is_used: BoolArray
    effects: FloatArray  # signed square root of each term's sequential weighted sum of squares
    covariance: FloatArray
    rss: FloatArray  # weighted
    row_counts: IntArray
    residuals: FloatArray  # per row, times sqrt(weight)
    leverage: FloatArray  # per row

    @property
    def residual_df(self) -> IntArray:
        return self.row_counts - self.is_used.sum(axis=1)

    @property
    def residual_variance(self) -> FloatArray:
        """The error variance of a row with weight 1."""
        return self.rss / np.where(self.residual_df > 0, self.residual_df, np.nan)


class _WLSConfig(NamedTuple):
    covariance_type: int
    lags: IntArray
    max_terms: IntArray


def fit_wls(
    problem: WLSProblem, covariance: str = "classical", lags: IntArray | None = None, max_terms: IntArray | None = None
) -> WLSFit:
    """Fit each series. `lags` is for Newey-West. Once a series has used `max_terms` terms, the rest are excluded."""
    count, size, total = len(problem.offsets) - 1, len(problem.columns) - 1, len(problem.weights)
    config = _WLSConfig(
        COVARIANCE_TYPES.index(covariance),
        np.zeros(count, np.int64) if lags is None else lags,
        np.full(count, size) if max_terms is None else max_terms,
    )
    problem = problem._replace(columns=np.ascontiguousarray(problem.columns))
    result = WLSFit(
        np.zeros((count, size)),
        np.zeros((count, size), bool),
        np.zeros((count, size)),
        np.zeros((count, size, size)),
        np.zeros(count),
        np.zeros(count, np.int64),
        np.empty(total),
        np.zeros(total),
    )
    padded_length = np.diff(problem.offsets) + config.lags

    def fit_chunk(first: int, stop: int) -> None:
        basis = np.empty((size + 2, int(padded_length[first:stop].max()) + STRIDE))
        _fit_chunk(problem, config, first, stop, basis, np.empty((3, size + 1, size + 1)), result)

    map_chunks(fit_chunk, problem.offsets)
    return result


def predict_linear_mean(columns: FloatArray, coefficients: FloatArray, series: IntArray) -> FloatArray:
    """Return the fitted mean of each row. The terms are the leading entries of `columns`."""
    mean = np.zeros(len(series))
    for column, coefficient in zip(columns, coefficients.T, strict=False):
        mean += column * coefficient[series]
    return mean


@kernel
def _fit_chunk(
    problem: WLSProblem,
    config: _WLSConfig,
    first: int,
    stop: int,
    basis: FloatArray,
    matrices: FloatArray,
    result: WLSFit,
) -> None:
    """Fit series `first` to `stop`. `basis` has one row per column, and one workspace row."""
    size, factor, inverse, meat = len(problem.columns) - 1, matrices[0], matrices[1], matrices[2]
    for index in range(first, stop):
        start, length = problem.offsets[index], problem.offsets[index + 1] - problem.offsets[index]
        lags, shifts, is_used = config.lags[index], meat[0], result.is_used[index]
        rows = result.row_counts[index] = _load_weighted_columns(problem, start, length, length + lags, basis, shifts)
        rank = _orthonormalize_columns(basis, length, min(config.max_terms[index], rows), factor, is_used)
        for j in range(size + 1):
            factor[0, j] += shifts[j] * factor[0, 0] if j else 0.0
        invert_triangular(factor, size, inverse)
        result.rss[index] = rss = factor[size, size]
        residuals, leverage = result.residuals[start:], result.leverage[start:]
        for t in range(length):
            residuals[t] = basis[size, t] if rss else 0.0
        for i in range(size):
            result.effects[index, i] = factor[i, size]
            for j in range(size):
                result.coefficients[index, i] += inverse[i, j] * factor[j, size]
                meat[i, j] = rss / (rows - rank) if i == j else 0.0
            for t in range(length if is_used[i] else 0):
                leverage[t] += basis[i, t] * basis[i, t]
        if config.covariance_type != CLASSICAL:
            correction = rows / (rows - rank) if config.covariance_type == HC1 else 1 / (lags + 1)
            _compute_sandwich_scores(basis, length, config.covariance_type, lags, residuals, leverage)
            for i in range(size):
                for j in range(i + 1):
                    meat[i, j] = meat[j, i] = correction * _compute_dot_product(basis, i, j, length + lags)
        if rows > rank:
            compute_sandwich(inverse, meat, size, factor, result.covariance[index])


@jit_internal
def _load_weighted_columns(
    problem: WLSProblem, start: int, length: int, padded_length: int, basis: FloatArray, shifts: FloatArray
) -> int:
    """Load the weighted columns and return the row count.

    With an intercept, each column's first value is subtracted, so that a constant column is exactly 0.
    """
    roots, weights, rows, first = basis[len(basis) - 1], problem.weights[start:], 0, 0
    for t in range(length - 1, -1, -1):
        roots[t] = math.sqrt(weights[t])
        if weights[t] > 0:
            rows, first = rows + 1, t
    for i in range(len(problem.columns)):
        source, column = problem.columns[i, start:], basis[i]
        shift = shifts[i] = source[first] if problem.has_intercept and i and rows else 0.0
        for t in range(length):
            column[t] = (source[t] - shift) * roots[t] if roots[t] > 0 else 0.0
        for t in range(length, padded_length + STRIDE):
            column[t] = 0.0
    return rows


@jit_internal
def _compute_dot_product(basis: FloatArray, i: int, j: int, length: int) -> float:
    even = odd = broadcast_lanes(0.0)
    for t in range(0, length, STRIDE):
        even += load_lanes(basis, i, t) * load_lanes(basis, j, t)
        odd += load_lanes(basis, i, t + LANE_COUNT) * load_lanes(basis, j, t + LANE_COUNT)
    total = 0.0
    for lane in range(LANE_COUNT):
        total += extract_lane(even + odd, lane)
    return total


@jit_internal
def _orthonormalize_columns(
    basis: FloatArray, length: int, max_terms: int, factor: FloatArray, is_used: BoolArray
) -> int:
    """Fill `factor` with R, whose last entry is the residual sum of squares, and return the rank."""
    size, rank = len(is_used), 0
    for j in range(size + 1):
        initial_norm = _compute_dot_product(basis, j, j, length)
        for i in range(j):
            factor[i, j] = projection = (
                _compute_dot_product(basis, i, j, length) if initial_norm and is_used[i] else 0.0
            )
            for t in range(0, length if projection else 0, LANE_COUNT):
                store_lanes(basis, j, t, load_lanes(basis, j, t) - load_lanes(basis, i, t) * projection)
        norm = _compute_dot_product(basis, j, j, length)
        if j == size:
            factor[j, j] = norm if norm > EXACT_FIT_TOLERANCE * initial_norm else 0.0
        else:
            is_used[j] = rank < max_terms and norm > COLLINEARITY_TOLERANCE * initial_norm
            rank += is_used[j]
            factor[j, j] = math.sqrt(norm) if is_used[j] else 0.0
            for t in range(0, length, LANE_COUNT):
                store_lanes(basis, j, t, load_lanes(basis, j, t) * (1 / factor[j, j] if is_used[j] else 0.0))
    return rank


@jit_internal
def _compute_sandwich_scores(
    basis: FloatArray, length: int, covariance_type: int, lags: int, residuals: FloatArray, leverage: FloatArray
) -> None:
    """Convert Q to scores, summed over `lags` + 1 rows so that their products have Bartlett weights."""
    size = len(basis) - 2
    errors, scores = basis[size], basis[size + 1]
    for t in range(length):
        complement = max(1 - leverage[t], MIN_LEVERAGE_COMPLEMENT)
        errors[t] = residuals[t] / (
            complement if covariance_type == HC3 else math.sqrt(complement) if covariance_type == HC2 else 1.0
        )
    for i in range(size):
        column, total = basis[i], 0.0
        for t in range(length):
            column[t] *= errors[t]
        for t in range(length + lags if lags else 0):
            scores[t] = column[t]
            total += scores[t] - (scores[t - lags - 1] if t > lags else 0.0)
            column[t] = total
