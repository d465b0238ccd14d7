"""Marginals with a rescaled variance and Student's t tails."""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import ndtr, stdtrit

from skedast.distributions.marginals import (
    Marginals,
    MomentMarginals,
    QuantileAveragedMarginals,
    RowOverrideMarginals,
    compute_quadrature_mean,
)
from skedast.numerics.arrays import FloatArray
from skedast.numerics.jit import kernel

MAX_NORMAL_SCORE, MAX_INVERSE_DF, CHEBYSHEV_TERM_COUNT = 8.5, 0.5, 24
# Beyond this score the inner distribution is extrapolated linearly, because a skewed one would overflow.
LINEAR_TAIL_SCORE = 4.0


@dataclass(frozen=True)
class VarianceScaledMarginals:
    inner: Marginals
    variance_ratio: FloatArray  # (row, step)
    inverse_df: FloatArray  # (row, step); 0 for normal tails
    floor: FloatArray
    has_heavy_tails: bool

    def evaluate_at_scores(self, scores: FloatArray, rows: slice) -> FloatArray:
        # A factor below 1 scales the scores, since the values may be censored. One above 1 scales the values.
        factor = np.sqrt(self.variance_ratio[rows, :, None])
        scores = np.minimum(factor, 1) * to_student_scores(scores, self.inverse_df[rows])
        values, median = (
            self.inner.evaluate_at_scores(x, rows)
            for x in (np.clip(scores, -LINEAR_TAIL_SCORE, LINEAR_TAIL_SCORE), np.zeros(1))
        )
        values = median + (values - median) * np.maximum(factor, 1) * np.maximum(np.abs(scores) / LINEAR_TAIL_SCORE, 1)
        return np.maximum(values, self.floor[rows, None, None])

    def mean(self, rows: slice) -> FloatArray:
        return compute_quadrature_mean(self, rows)


def scale_marginal_variance(
    inner: Marginals, ratio: FloatArray, inverse_df: FloatArray, floor: FloatArray, has_heavy_tails: bool
) -> VarianceScaledMarginals:
    """Multiply the variance of `inner` by `ratio`, and redo any censoring correction for the new variance."""
    return VarianceScaledMarginals(_defer_censoring(inner, np.sqrt(ratio)), ratio, inverse_df, floor, has_heavy_tails)


def _defer_censoring(marginals: Marginals, std_factor: FloatArray) -> Marginals:
    if isinstance(marginals, RowOverrideMarginals):
        return replace(marginals, inner=_defer_censoring(marginals.inner, std_factor))
    marginals = _reapply_censoring_correction(marginals, std_factor)
    if isinstance(marginals, MomentMarginals):  # censor after scaling, because the median may be below the floor
        return replace(marginals, floor=np.full_like(marginals.floor, -np.inf))
    return marginals


def _reapply_censoring_correction(inner: Marginals, std_factor: FloatArray) -> Marginals:
    if isinstance(inner, QuantileAveragedMarginals):
        narrowed = np.minimum(std_factor, 1)  # the members are censored before any widening
        return replace(
            inner, members=tuple(_reapply_censoring_correction(member, narrowed) for member in inner.members)
        )
    if isinstance(inner, MomentMarginals) and inner.before_censoring_correction:
        original, noise = inner.before_censoring_correction
        return original.correct_for_censoring(noise, std_factor)
    return inner


def to_student_scores(scores: FloatArray, inverse_df: FloatArray) -> FloatArray:
    """Map normal `scores`, broadcast to (*inverse_df.shape, score), to Student's t with unit variance.

    A Chebyshev series is accurate to seven digits, and 30 times as fast as the exact quantile function.
    """
    result = np.empty((*inverse_df.shape, scores.shape[-1]))
    result[:] = scores
    if inverse_df.any():
        _convert_to_student_in_place(
            _compute_chebyshev_coefficients(),
            inverse_df.flatten(),
            np.empty(CHEBYSHEV_TERM_COUNT),
            result.reshape(inverse_df.size, -1),
        )
    return result


@cache
def _compute_chebyshev_coefficients() -> FloatArray:
    """Return the coefficients of log(t / score) * df, with axes (1 / df, score)."""
    nodes = chebyshev.chebpts1(CHEBYSHEV_TERM_COUNT)
    scores, inverse_dfs = MAX_NORMAL_SCORE * (nodes + 1) / 2, MAX_INVERSE_DF * (nodes[:, None] + 1) / 2
    values = np.log(-stdtrit(1 / inverse_dfs, ndtr(-scores)) / scores) / inverse_dfs
    inverse = np.linalg.inv(chebyshev.chebvander(nodes, CHEBYSHEV_TERM_COUNT - 1))
    return inverse @ values @ inverse.T


@kernel
def _convert_to_student_in_place(
    coefficients: FloatArray, inverse_dfs: FloatArray, workspace: FloatArray, scores: FloatArray
) -> None:
    for row in range(len(inverse_dfs)):
        inverse_df = inverse_dfs[row]
        if not inverse_df > 0:
            continue
        x = 2 * inverse_df / MAX_INVERSE_DF - 1
        term, previous = 1.0, x
        for i in range(CHEBYSHEV_TERM_COUNT):
            for j in range(CHEBYSHEV_TERM_COUNT):
                workspace[j] = (workspace[j] if i else 0.0) + term * coefficients[i, j]
            term, previous = 2 * x * term - previous, term
        for column in range(scores.shape[1]):
            x = 2 * min(abs(scores[row, column]), MAX_NORMAL_SCORE) / MAX_NORMAL_SCORE - 1
            term, previous, total = 1.0, x, 0.0
            for j in range(CHEBYSHEV_TERM_COUNT):
                total += workspace[j] * term
                term, previous = 2 * x * term - previous, term
            scores[row, column] *= math.exp(inverse_df * total) * math.sqrt(1 - 2 * inverse_df)
