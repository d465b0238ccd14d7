"""The loss of correlation between normal scores and the values of a discrete or skewed distribution."""

import numpy as np
from scipy.special import ndtr

from skedast.distributions.dependence.errors import MAX_ABS_ERROR
from skedast.distributions.joint import JointDistribution
from skedast.distributions.marginals import compute_normal_pdf
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.threads import map_chunks

SCORES = np.linspace(-3.4, 3.4, 35)
WEIGHTS = compute_normal_pdf(SCORES) / compute_normal_pdf(SCORES).sum()
MIN_LINEAR_COEFFICIENT, BISECTION_COUNT = 0.1, 24


def compute_attenuations(joint: JointDistribution, rows: IntArray) -> FloatArray:
    """Return (row, 2) squared correlations of the ascending `rows` with the first two Hermite polynomials.

    They are averaged over the steps. They are (1, 0) for a normal or constant distribution, and about (0.2, 0.3) for
    counts with mean 0.05.
    """
    polynomials = _standardize_values(np.array([SCORES, SCORES**2]))

    def compute_chunk(start: int, stop: int) -> FloatArray:
        runs = np.split(rows[start:stop], np.flatnonzero(np.diff(rows[start:stop]) > 1) + 1)
        values = np.concatenate([joint.quantiles(slice(run[0], run[-1] + 1), ndtr(SCORES)) for run in runs])
        with np.errstate(divide="ignore", invalid="ignore"):
            values = _standardize_values(
                _standardize_values(values - values[..., :1]).clip(-MAX_ABS_ERROR, MAX_ABS_ERROR)
            )
            squares = (values[:, :, None] * polynomials * WEIGHTS).sum(axis=-1) ** 2
            means = np.nansum(squares, axis=1) / np.isfinite(squares).sum(axis=1)
        return np.where(np.isnan(means), [1, 0], np.maximum(means, [MIN_LINEAR_COEFFICIENT, 0]))

    return np.concatenate(map_chunks(compute_chunk, np.arange(len(rows) + 1) * joint.step_count * len(SCORES)))


def _standardize_values(values: FloatArray) -> FloatArray:
    centered = values - (values * WEIGHTS).sum(axis=-1, keepdims=True)
    return centered / np.sqrt((centered**2 * WEIGHTS).sum(axis=-1, keepdims=True))


def compute_loading_scales(communalities: FloatArray, attenuations: FloatArray) -> FloatArray:
    """Return the factors that convert loadings of the errors to loadings of their normal scores.

    With attenuations (a, b), a copula correlation r gives errors a correlation of about a r + b r^2 + (1 - a - b) r^4,
    by their Hermite expansion. This solves for r, at most 1, at each sum of squared loadings.
    """
    (linear, quadratic), roots = attenuations.T, np.full(len(communalities), 0.5)
    quartic = np.maximum(1 - linear - quadratic, 0)
    for iteration in range(2, BISECTION_COUNT):
        roots += np.sign(communalities - roots * (linear + roots * quadratic + roots**3 * quartic)) / 2**iteration
    slopes = linear + roots * quadratic + roots**3 * quartic
    return np.maximum(slopes, communalities) ** -0.5
