"""Normal equations for kernels: accumulation, a Cholesky solver and sandwich covariances.

`gram` is the Gram matrix X'X, with the target as the last column. Only its lower triangle is used.
"""

import math

from skedast.numerics.arrays import FloatArray
from skedast.numerics.jit import jit_inline, jit_internal

# A column is redundant if the preceding columns explain all but this fraction of its sum of squares.
COLLINEARITY_TOLERANCE = 1e-10


@jit_inline
def clear_gram_matrix(gram: FloatArray, size: int) -> None:
    for i in range(size):
        for j in range(size):
            gram[i, j] = 0.0


@jit_inline
def accumulate_row(gram: FloatArray, row: FloatArray, size: int, weight: float) -> None:
    """Add `weight` times the outer product of `row[:size]`. Zeros are skipped, since dummies are sparse."""
    for i in range(size):
        entry, sums = weight * row[i], gram[i]
        for j in range(i + 1 if entry else 0):
            sums[j] += entry * row[j]


@jit_internal
def remove_group_means(gram: FloatArray, totals: FloatArray, counts: FloatArray) -> None:
    """Center `gram` within groups, given `totals` (column x group) and each group's row count.

    A column that is constant within every group gets a zero diagonal, which marks it as redundant.
    """
    for i in range(len(totals)):
        sum_squares = gram[i, i]
        for group in range(len(counts)):
            if counts[group]:
                mean = totals[i, group] / counts[group]
                for j in range(i + 1):
                    gram[i, j] -= mean * totals[j, group]
        if not gram[i, i] > COLLINEARITY_TOLERANCE * sum_squares:
            gram[i, i] = 0.0


@jit_internal
def factorize_cholesky(gram: FloatArray, size: int) -> None:
    """Replace the lower triangle of `gram` with its Cholesky factor. A redundant column becomes zero.

    With the target as the last column, the squares of the last row are the sequential sums of squares, followed by
    the residual sum of squares.
    """
    for j in range(size):
        sum_squares = gram[j, j]
        for i in range(j, size):
            entry = gram[i, j]
            for k in range(j):
                entry -= gram[i, k] * gram[j, k]
            if i == j:
                tolerance = COLLINEARITY_TOLERANCE * sum_squares if j < size - 1 else 0.0
                gram[j, j] = math.sqrt(entry) if entry > tolerance else 0.0
            else:
                gram[i, j] = entry / gram[j, j] if gram[j, j] else 0.0


@jit_internal
def back_substitute(factor: FloatArray, size: int, coefficients: FloatArray) -> None:
    """Solve for the `coefficients` of the last column on the others. A redundant column gets 0."""
    for j in range(size - 2, -1, -1):
        entry = factor[size - 1, j]
        for k in range(j + 1, size - 1):
            entry -= factor[k, j] * coefficients[k]
        coefficients[j] = entry / factor[j, j] if factor[j, j] else 0.0


@jit_internal
def invert_triangular(upper: FloatArray, size: int, inverse: FloatArray) -> None:
    """Invert an upper triangular factor. A redundant column's row of `inverse` is zero."""
    for j in range(size):
        for i in range(size - 1, -1, -1):
            entry = 1.0 if i == j else 0.0
            for k in range(i + 1, j + 1):
                entry -= upper[i, k] * inverse[k, j]
            inverse[i, j] = entry / upper[i, i] if upper[i, i] else 0.0


@jit_internal
def compute_sandwich(bread: FloatArray, meat: FloatArray, size: int, scratch: FloatArray, result: FloatArray) -> None:
    """Set `result` to bread @ meat @ bread.T, for a symmetric `meat`. `result` may be `meat` itself."""
    clear_gram_matrix(scratch, size)
    for i in range(size):
        for k in range(size):
            for j in range(size if bread[i, k] else 0):
                scratch[i, j] += bread[i, k] * meat[k, j]
    clear_gram_matrix(result, size)
    for i in range(size):
        for k in range(size):
            for j in range(i + 1 if bread[i, k] else 0):
                result[i, j] += bread[i, k] * scratch[j, k]
        for j in range(i):
            result[j, i] = result[i, j]
