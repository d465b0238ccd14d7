"""Tail dependence: a random scale that the shocks of all series share, as in a Student copula."""

from functools import cache

import numpy as np
from scipy.special import gammaln, ndtri, stdtr

from skedast.distributions.dependence.errors import ErrorMatrix
from skedast.distributions.variance_scaled import to_student_scores
from skedast.numerics.arrays import FloatArray

CANDIDATE_DFS = np.array([3.0, 4, 6, 9, 14, 24])
MAX_SERIES_COUNT, MIN_TIME_COUNT = 16, 100
MIN_LOG_LIKELIHOOD_GAIN = 3.0  # over the Gaussian copula
STUDENT_GRID = np.sinh(np.linspace(-12, 12, 4_001))


def estimate_copula_df(errors: ErrorMatrix) -> float:
    """Return the degrees of freedom of a Student copula of the first rows of `errors`; infinity for a Gaussian one."""
    errors = errors[:MAX_SERIES_COUNT]
    shared_counts = np.logical_and.accumulate(~np.isnan(errors)).sum(axis=1)
    if len(errors) < 2 or shared_counts[1] < MIN_TIME_COUNT:
        return np.inf
    errors = errors[shared_counts >= max(shared_counts[1] / 2, MIN_TIME_COUNT)]
    errors = errors[:, ~np.isnan(errors).any(axis=0)]
    count, length = errors.shape
    ranks = errors.argsort(axis=1, kind="stable").argsort(axis=1)
    scores = ndtri(np.arange(1, length + 1) / (length + 1))
    correlations = 0.99 * np.corrcoef(scores[ranks]) + 0.01 * np.eye(count)
    precision = np.linalg.inv(correlations)

    def compute_distances(values: FloatArray) -> FloatArray:
        return (values[ranks] * (precision @ values[ranks])).sum(axis=0)

    gains = np.full(len(CANDIDATE_DFS), (compute_distances(scores).sum() - count * scores @ scores) / 2)
    for index, (df, values) in enumerate(zip(CANDIDATE_DFS, to_student_scores(scores, 1 / CANDIDATE_DFS), strict=True)):
        values = values / np.sqrt(1 - 2 / df)
        gains[index] += (
            length * (gammaln((df + count) / 2) + (count - 1) * gammaln(df / 2) - count * gammaln((df + 1) / 2))
            - (df + count) / 2 * np.log1p(compute_distances(values) / df).sum()
            + count * (df + 1) / 2 * np.log1p(values**2 / df).sum()
        )
    return float(CANDIDATE_DFS[gains.argmax()]) if gains.max() > MIN_LOG_LIKELIHOOD_GAIN else np.inf


def apply_common_scale(shocks: FloatArray, chi_squares: FloatArray, df: float) -> FloatArray:
    """Return the normal scores of the Student variables `shocks / sqrt(chi_squares / df)`."""
    return np.interp(shocks * np.sqrt(df / chi_squares), STUDENT_GRID, _tabulate_normal_scores(df))


@cache
def _tabulate_normal_scores(df: float) -> FloatArray:
    return np.copysign(ndtri(stdtr(df, -np.abs(STUDENT_GRID))), STUDENT_GRID)
