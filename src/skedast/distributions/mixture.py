"""A weighted mixture of marginal distributions."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from skedast.distributions.marginals import QuantileAveragedMarginals
from skedast.numerics.arrays import FloatArray, IntArray

# Members are interpolated linearly between these scores, which is exact for a normal distribution.
SCORE_GRID = np.linspace(-7, 7, 57)


@dataclass(frozen=True)
class MixtureMarginals(QuantileAveragedMarginals):
    """Averages the members' CDFs instead of their quantiles, which gives the same mean."""

    def evaluate_at_scores(self, scores: FloatArray, rows: slice) -> FloatArray:
        knots = [member.evaluate_at_scores(SCORE_GRID, rows) for member in self.members]
        return mix_quantile_functions(knots, self.weights[:, rows, None], SCORE_GRID, scores)


def mix_quantile_functions(
    knots: list[FloatArray], weights: FloatArray, grid: FloatArray, scores: FloatArray
) -> FloatArray:
    """Return the mixture's quantiles at `scores`, from each member's `(row, step, knot)` quantiles at `grid`.

    `weights` broadcast to `(member, row, step)`. The `grid` of normal scores is symmetric.
    """
    all_knots = np.concatenate(knots, axis=-1)
    order = np.argsort(all_knots, axis=-1, kind="stable")
    values, cdf = np.take_along_axis(all_knots, order, axis=-1), np.zeros(all_knots.shape)
    for index, (member_knots, weight) in enumerate(zip(knots, weights, strict=True)):
        ranks = np.cumsum(order // len(grid) == index, axis=-1)
        member_scores = _interpolate_last_axis(values, ranks, member_knots, np.broadcast_to(grid, member_knots.shape))
        cdf += weight[..., None] * ndtr(member_scores)
    mixture_scores = ndtri(np.minimum(cdf, 1 - 1e-15))
    scores = np.broadcast_to(scores, (*mixture_scores.shape[:2], scores.shape[-1]))
    # Shift each distribution into a disjoint range, so that one searchsorted call covers them all.
    shifts = 4 * grid[-1] * np.arange(mixture_scores[..., 0].size).reshape(*mixture_scores.shape[:2], 1)
    keys, queries = np.nan_to_num(mixture_scores) + shifts, np.clip(scores, grid[0], grid[-1]) + shifts
    ranks = np.searchsorted(keys.ravel(), queries) - (shifts // (4 * grid[-1])).astype(int) * keys.shape[-1]
    return np.where(np.isnan(values[..., -1:]), np.nan, _interpolate_last_axis(scores, ranks, mixture_scores, values))


def _interpolate_last_axis(x: FloatArray, ranks: IntArray, xs: FloatArray, ys: FloatArray) -> FloatArray:
    """Interpolate linearly along the last axis. `ranks` holds the insertion index of each `x` in `xs`."""
    low, high = np.maximum(ranks - 1, 0), np.minimum(ranks, xs.shape[-1] - 1)
    x0, x1, y0, y1 = (np.take_along_axis(array, i, axis=-1) for array in (xs, ys) for i in (low, high))
    fraction = np.divide(x - x0, x1 - x0, out=np.zeros(x0.shape), where=x1 > x0)
    return y0 + np.clip(fraction, 0, 1) * (y1 - y0)
