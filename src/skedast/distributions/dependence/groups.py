"""Groups of series that share an id column or a static covariate, and the correlation within them."""

from itertools import combinations, islice

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.sparse import csr_array

from skedast.data.ids import format_ids
from skedast.data.panel import Panel
from skedast.distributions.dependence.errors import ErrorMatrix
from skedast.numerics.arrays import FloatArray, IntArray

MAX_GROUPING_COUNT = 24
SQUARED_Z_THRESHOLD = 2.0  # an excess correlation is scaled by max(0, 1 - SQUARED_Z_THRESHOLD / z^2)


def build_groupings(panel: Panel, order: IntArray) -> IntArray:
    """Return (grouping, series) codes of the series in `order`, from the coarsest grouping to the finest.

    The groupings are the whole panel, each id column and static covariate, and each pair of those.
    """
    columns = [format_ids(column).rank("dense").to_numpy() for column in panel.ids] + list(panel.static_values)
    singles = _select_distinct([_encode_groups(column[order]) for column in columns])
    pairs = [_cross_groups(*pair) for pair in islice(combinations(singles, 2), MAX_GROUPING_COUNT)]
    groupings = _select_distinct([np.zeros(len(order), np.int64), *singles, *pairs])[:MAX_GROUPING_COUNT]
    return np.array(sorted(groupings, key=np.max))


def _encode_groups(values: FloatArray | IntArray) -> IntArray:
    """Number the groups by their first series, so that equal groupings have equal codes."""
    _, first_indices, codes = np.unique(values, return_index=True, return_inverse=True)
    return first_indices.argsort().argsort()[codes]


def _cross_groups(first: IntArray, second: IntArray) -> IntArray:
    return _encode_groups(first * len(first) + second)


def _select_distinct(groupings: list[IntArray]) -> list[IntArray]:
    """Drop duplicates, and groupings in which every series is alone."""
    return list({codes.tobytes(): codes for codes in groupings if codes.max() < len(codes) - 1}.values())


def sum_by_group(codes: IntArray, values: FloatArray | ErrorMatrix) -> FloatArray:
    """Sum the rows of `values` that have the same code."""
    return csr_array((np.ones(len(codes), values.dtype), (codes, np.arange(len(codes))))) @ values


def predict_from_groups(groupings: IntArray, loadings: FloatArray, weights: FloatArray) -> FloatArray:
    """Return each series' expected loadings, from the weighted means of its groups."""
    predicted = np.zeros(loadings.shape)
    for codes in groupings:
        sums = sum_by_group(codes, weights[:, None] * (loadings - predicted))
        predicted += (sums / np.maximum(np.bincount(codes, weights), 1)[:, None])[codes]
    return predicted


def count_shared_pairs(groupings: IntArray, coverage: FloatArray) -> FloatArray:
    """Return, for two groupings, the number of ordered pairs of series that share a group in both.

    A series counts as its `coverage`, the fraction of times at which it has an error.
    """
    counts = np.empty((len(groupings), len(groupings)))
    for i, j in zip(*np.triu_indices(len(groupings)), strict=True):
        sizes = np.bincount(_cross_groups(groupings[i], groupings[j]), coverage)
        counts[i, j] = counts[j, i] = sizes @ sizes - coverage @ coverage
    return counts


def estimate_group_correlations(
    groupings: IntArray,
    pair_counts: FloatArray,
    errors: ErrorMatrix,
    is_observed: ErrorMatrix,
    weights: FloatArray,
    loadings: FloatArray,
    sample_size: float,
) -> FloatArray:
    """Return the correlation that each grouping adds to the pairs within its groups, beyond that of `loadings`.

    Shrinkage and truncation drop the many weak correlations that dominate the variance of a large sum. These are
    the nonnegative least squares fit of what remains, so the totals of groups get their observed variance.
    """
    from scipy.optimize import nnls  # slow to import

    coverage, squares = is_observed @ weights.astype(np.float32), np.einsum("it,it->t", errors, errors, dtype=float)
    weighted, excess = coverage[:, None] * loadings, np.zeros(len(groupings))
    for index, codes in enumerate(groupings):
        sums, sizes = sum_by_group(codes, errors), sum_by_group(codes, is_observed)
        pair_count = np.einsum("gt,gt->t", sizes, sizes - 1, dtype=float) @ weights
        if pair_count > 0 and pair_counts[index, index] > 1e-6:
            observed = (np.einsum("gt,gt->t", sums, sums, dtype=float) - squares) @ weights / pair_count
            modeled = ((sum_by_group(codes, weighted) ** 2).sum() - (weighted**2).sum()) / pair_counts[index, index]
            squared_z = (observed - modeled) ** 2 * pair_count * sample_size / 2
            excess[index] = (observed - modeled) * (1 - SQUARED_Z_THRESHOLD / max(squared_z, SQUARED_Z_THRESHOLD))
    diagonal = np.maximum(pair_counts.diagonal(), 1e-6)
    root = cholesky(pair_counts + np.diag(1e-6 * diagonal + 1e-6))
    return nnls(root, solve_triangular(root, diagonal * excess, trans="T"))[0]
