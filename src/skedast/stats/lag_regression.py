"""Per-series regression on lagged columns, with one intercept per group of rows, for the diagnostics.

It solves the normal equations, which is about 4 times as fast as the QR factorization in `weighted_least_squares`
but less precise, so columns should be standardized. A row with a missing value in any term is excluded.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc

from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import jit_internal, kernel
from skedast.numerics.lanes import LANE_COUNT, broadcast_lanes, extract_lane, load_lanes
from skedast.numerics.least_squares import (
    COLLINEARITY_TOLERANCE,
    back_substitute,
    clear_gram_matrix,
    factorize_cholesky,
    remove_group_means,
)
from skedast.numerics.ragged import Ragged

UNUSED_LAG = -1  # sentinel lag that excludes the term for a series
ROW_BLOCK_SIZE = 128
UNROLL_FACTOR = 4  # independent accumulators, which hide the latency of an addition


class LaggedTerm(NamedTuple):
    values: FloatArray
    lag: int | IntArray = 0  # a scalar, or one lag per series


class LagRegressionFit(NamedTuple):
    """Arrays with one row per series, except `residuals`."""

    row_counts: IntArray
    intercept_counts: IntArray  # nonempty groups
    tss: FloatArray  # within-group total sum of squares
    # (series, term): the signed square root of the sequential sum of squares; 0 for a collinear term.
    effects: FloatArray
    rss: FloatArray
    coefficients: FloatArray
    residuals: FloatArray  # per value; empty unless `with_residuals`

    @property
    def rank(self) -> IntArray:
        return np.count_nonzero(self.effects, axis=1)

    @property
    def residual_df(self) -> IntArray:
        return self.row_counts - self.intercept_counts - self.rank

    @property
    def residual_variance(self) -> FloatArray:
        return self.rss / np.where(self.residual_df > 0, self.residual_df, np.nan)

    @property
    def last_t_statistic(self) -> FloatArray:
        return self.effects[:, -1] / np.sqrt(np.where(self.rss > 0, self.residual_variance, np.nan))

    def run_lm_test(self) -> tuple[FloatArray, FloatArray]:
        """Return n R^2 and its p-value, for the null hypothesis that all coefficients are 0."""
        is_defined = (self.residual_df > 0) & (self.rank > 0)
        statistic = np.where(is_defined, self.row_counts * (self.effects**2).sum(axis=1) / self.tss, np.nan)
        return statistic, chdtrc(self.rank, statistic)

    def run_f_test(self, restricted: LagRegressionFit) -> tuple[FloatArray, FloatArray]:
        """Return the F statistic and its p-value. `restricted` is a nested regression on the same rows."""
        extra_df = restricted.residual_df - self.residual_df
        statistic = np.maximum(restricted.rss - self.rss, 0) / np.where(extra_df > 0, extra_df, np.nan)
        statistic /= self.residual_variance
        return statistic, fdtrc(extra_df, self.residual_df, statistic)


def fit_lag_regression(
    ragged: Ragged,
    target: FloatArray,
    terms: Sequence[LaggedTerm],
    groups: IntArray | None = None,
    *,
    has_intercept: bool = True,
    with_residuals: bool = False,
) -> LagRegressionFit:
    terms, size = [*terms, LaggedTerm(target)], len(ragged)
    columns = {id(term.values): term.values for term in terms}
    lags = np.empty((size, len(terms)), np.int64)
    for i, term in enumerate(terms):
        lags[:, i] = term.lag
    problem = _LagRegressionData(
        ragged.offsets,
        np.array(list(columns.values())),
        np.array([list(columns).index(id(term.values)) for term in terms]),
        lags,
        np.zeros(0, np.int64) if groups is None else groups,
    )
    group_count = int(has_intercept) if groups is None else int(groups.max()) + 1
    padded_size = -(-len(terms) // UNROLL_FACTOR) * UNROLL_FACTOR
    workspace = _LagRegressionWorkspace(
        np.zeros((padded_size, ROW_BLOCK_SIZE)),
        np.zeros(ROW_BLOCK_SIZE),
        np.zeros((padded_size, padded_size)),
        np.zeros((len(terms), group_count)),
        np.zeros(group_count),
    )
    rows, intercepts = np.zeros((2, size), np.int64)
    effects, coefficients = np.zeros((2, size, len(terms) - 1))
    residuals = np.full(len(target) if with_residuals else 0, np.nan)
    result = LagRegressionFit(rows, intercepts, np.zeros(size), effects, np.zeros(size), coefficients, residuals)
    _solve_regressions(problem, workspace, result)
    return result


class _LagRegressionData(NamedTuple):
    offsets: IntArray
    columns: FloatArray
    column_indices: IntArray  # per term; the target is the last term
    lags: IntArray
    groups: IntArray  # per value; empty if there is at most one group


class _LagRegressionWorkspace(NamedTuple):
    block: FloatArray  # (term, row)
    is_complete: FloatArray  # per row
    products: FloatArray
    group_sums: FloatArray  # (term, group)
    group_counts: FloatArray


@kernel
def _solve_regressions(
    problem: _LagRegressionData, workspace: _LagRegressionWorkspace, result: LagRegressionFit
) -> None:
    products, sums, counts = workspace.products, workspace.group_sums, workspace.group_counts
    size = len(problem.column_indices)
    for index in range(len(result.row_counts)):
        lags, first_row, stop = problem.lags[index], problem.offsets[index], problem.offsets[index + 1]
        clear_gram_matrix(products, size)
        for i in range(size):
            first_row = max(first_row, problem.offsets[index] + lags[i])
            for group in range(len(counts)):
                sums[i, group] = counts[group] = 0.0
        for start in range(first_row, stop, ROW_BLOCK_SIZE):
            count = _load_rows(problem, lags, start, stop, workspace)
            result.row_counts[index] += _accumulate_rows(problem.groups[start:], count, workspace)
        for group in range(len(counts)):
            result.intercept_counts[index] += counts[group] > 0
        remove_group_means(products, sums, counts)
        result.tss[index] = products[size - 1, size - 1]
        for i in range(0 if result.tss[index] else size):
            products[size - 1, i] = 0.0  # a constant target varies only by rounding error
        factorize_cholesky(products, size)
        back_substitute(products, size, result.coefficients[index])
        rss = products[size - 1, size - 1] * products[size - 1, size - 1]
        result.rss[index] = rss if rss > COLLINEARITY_TOLERANCE * result.tss[index] else 0.0
        for i in range(size - 1):
            result.effects[index, i] = products[size - 1, i]
            for group in range(len(counts)):
                sums[size - 1, group] -= result.coefficients[index, i] * sums[i, group]
        for start in range(first_row, stop if len(result.residuals) else first_row, ROW_BLOCK_SIZE):
            count = _load_rows(problem, lags, start, stop, workspace)
            _write_residuals(
                problem.groups[start:], count, workspace, result.coefficients[index], result.residuals[start:]
            )


@jit_internal
def _load_rows(
    problem: _LagRegressionData, lags: IntArray, start: int, stop: int, workspace: _LagRegressionWorkspace
) -> int:
    """Copy the next rows into `workspace.block`, zeroing rows with a missing value, and return the row count."""
    count, is_complete = min(ROW_BLOCK_SIZE, stop - start), workspace.is_complete
    padded = -(-count // LANE_COUNT) * LANE_COUNT
    for t in range(padded):
        is_complete[t] = t < count
    for i in range(len(lags)):
        if lags[i] != UNUSED_LAG:
            source, row = problem.columns[problem.column_indices[i], start - lags[i] :], workspace.block[i]
            for t in range(count):
                row[t] = source[t]
                is_complete[t] = 0.0 if math.isnan(row[t]) else is_complete[t]
    for i in range(len(lags)):
        row, is_used = workspace.block[i], lags[i] != UNUSED_LAG
        for t in range(padded):
            row[t] = row[t] if is_used & (is_complete[t] > 0) else 0.0
    return count


@jit_internal
def _accumulate_rows(groups: IntArray, count: int, workspace: _LagRegressionWorkspace) -> int:
    """Add the block to the cross products and group sums, and return the number of complete rows."""
    block, size, complete_count = workspace.block, len(workspace.group_sums), 0
    for i in range(size):
        for j in range(0, i + 1, UNROLL_FACTOR):
            first = second = third = fourth = broadcast_lanes(0.0)
            for t in range(0, count, LANE_COUNT):
                values = load_lanes(block, i, t)
                first += values * load_lanes(block, j, t)
                second += values * load_lanes(block, j + 1, t)
                third += values * load_lanes(block, j + 2, t)
                fourth += values * load_lanes(block, j + 3, t)
            for k, product in enumerate((first, second, third, fourth)):
                for lane in range(LANE_COUNT):
                    workspace.products[i, j + k] += extract_lane(product, lane)
    for t in range(count):
        complete_count += workspace.is_complete[t] > 0
    for t in range(count if len(groups) else 0):
        workspace.group_counts[groups[t]] += workspace.is_complete[t]
        for i in range(size):
            workspace.group_sums[i, groups[t]] += block[i, t]
    if len(workspace.group_counts) and not len(groups):
        workspace.group_counts[0] += complete_count
        for i in range(size):
            total = broadcast_lanes(0.0)
            for t in range(0, count, LANE_COUNT):
                total += load_lanes(block, i, t)
            for lane in range(LANE_COUNT):
                workspace.group_sums[i, 0] += extract_lane(total, lane)
    return complete_count


@jit_internal
def _write_residuals(
    groups: IntArray, count: int, workspace: _LagRegressionWorkspace, coefficients: FloatArray, residuals: FloatArray
) -> None:
    """Write the residuals of the block. The last row of `workspace.group_sums` must hold the residual sums."""
    last = len(coefficients)
    target = workspace.block[last]
    for i in range(last):
        row, coefficient = workspace.block[i], coefficients[i]
        for t in range(count):
            target[t] -= coefficient * row[t]
    for t in range(count):
        if workspace.is_complete[t]:
            group = groups[t] if len(groups) else 0
            mean = (
                workspace.group_sums[last, group] / workspace.group_counts[group]
                if len(workspace.group_counts)
                else 0.0
            )
            residuals[t] = target[t] - mean
