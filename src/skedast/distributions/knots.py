"""Marginals defined by linear interpolation between quantiles at fixed normal scores."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from skedast.distributions.marginals import compute_normal_pdf
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray

_UPPER_KNOTS = ndtri([0.6, 0.7, 0.8, 0.9, 0.95, 0.975, 0.995])
KNOTS = np.concatenate([-_UPPER_KNOTS[::-1], [0], _UPPER_KNOTS])
MAX_SUMMED_COUNT = 30


def add_normal_error(quantiles: FloatArray, stds: FloatArray) -> FloatArray:
    """Widen `(..., knot)` quantiles at KNOTS by an independent normal error, whose `stds` broadcast against them."""
    median = quantiles[..., len(KNOTS) // 2, None]
    return median + np.sign(KNOTS) * np.hypot(quantiles - median, stds * KNOTS)


@dataclass(frozen=True)
class PiecewiseLinearMarginals:
    center: FloatArray  # (row, step)
    scale: FloatArray
    quantiles: NDArray[np.float32]  # (row, step, knot), in units of `scale`
    floor: FloatArray  # by row
    is_integer: BoolArray  # by row: whether values are rounded
    knots: FloatArray = field(default_factory=lambda: KNOTS)  # the normal scores of `quantiles`

    def evaluate_at_scores(self, scores: FloatArray, rows: slice) -> FloatArray:
        quantiles = self.quantiles[rows]
        segments = np.searchsorted(self.knots[1:-1], scores)
        fraction = (scores - self.knots[segments]) / np.diff(self.knots)[segments]
        segments = segments + len(self.knots) * np.arange(quantiles[..., 0].size).reshape(*quantiles.shape[:2], 1)
        low, high = quantiles.take(segments), quantiles.take(segments + 1)
        values = self.center[rows, :, None] + self.scale[rows, :, None] * (low + fraction * (high - low.astype(float)))
        np.maximum(values, self.floor[rows, None, None], out=values)
        return np.rint(values, out=values, where=self.is_integer[rows, None, None])

    def take_rows(self, rows: IntArray) -> PiecewiseLinearMarginals:
        arrays = self.center, self.scale, self.quantiles, self.floor, self.is_integer
        return PiecewiseLinearMarginals(*(array[rows] for array in arrays), knots=self.knots)  # type: ignore[arg-type,misc]

    def take_cells(self, rows: IntArray, steps: IntArray) -> PiecewiseLinearMarginals:
        """Return marginals with one step, and a row for each pair of `rows` and `steps`."""
        index = rows, steps, None
        return PiecewiseLinearMarginals(
            self.center[index],
            self.scale[index],
            self.quantiles[index],
            self.floor[rows],
            self.is_integer[rows],
            self.knots,
        )

    def compute_survival(self, thresholds: FloatArray) -> FloatArray:
        """Return the probability that a value exceeds the `(row, step)` `thresholds`, before censoring and rounding."""
        excess = self.center[..., None] + self.scale[..., None] * self.quantiles - thresholds[..., None]
        segments = (excess[..., 1:-1] <= 0).sum(axis=-1)
        low, high = (
            np.take_along_axis(excess, index[..., None], axis=-1)[..., 0] for index in (segments, segments + 1)
        )
        fractions = np.divide(low, low - high, out=np.where(low > 0, -np.inf, np.inf), where=high > low)
        return ndtr(-self.knots[segments] - fractions * np.diff(self.knots)[segments])

    def mean(self, rows: slice) -> FloatArray:
        """Return exact means from each segment's partial normal moments, or for small counts as sum P(y > k)."""
        center, scale, quantiles = self.center[rows], self.scale[rows], self.quantiles[rows].astype(float)
        segment_edges = np.concatenate([[-40], self.knots[1:-1], [40]])  # the outer segments extrapolate
        slopes = np.diff(quantiles) / np.diff(self.knots)
        intercepts = quantiles[..., :-1] - slopes * self.knots[:-1]
        inner_quantiles = np.ascontiguousarray(quantiles.reshape(-1, len(self.knots)).T[1:-1])

        def compute_scores(values: FloatArray | float, mask: BoolArray) -> FloatArray:
            """Return the normal score of `values` in each cell that `mask` selects."""
            cells = np.flatnonzero(mask)
            scaled = (values - center.take(cells)) / scale.take(cells)
            segments = cells * slopes.shape[-1] + (inner_quantiles.take(cells, axis=1) < scaled).sum(axis=0)
            intercept, slope = intercepts.take(segments), slopes.take(segments)
            return np.clip((scaled - intercept) / np.maximum(slope, 1e-30), -40, 40)

        mean = center + scale * (
            intercepts @ np.diff(ndtr(segment_edges)) - slopes @ np.diff(compute_normal_pdf(segment_edges))
        )
        floor = np.broadcast_to(self.floor[rows, None], center.shape)
        upper = center + scale * (intercepts[..., -1] + 5 * slopes[..., -1])
        is_summed = self.is_integer[rows, None] & (upper < MAX_SUMMED_COUNT) & (scale > 0) & (floor == 0)
        is_censored = ~is_summed & (center + scale * (intercepts[..., 0] - 7 * slopes[..., 0]) < floor) & (scale > 0)
        edges = np.maximum(segment_edges, compute_scores(floor[is_censored], is_censored)[:, None])
        cdf = ndtr(edges)
        scaled = (
            intercepts[is_censored] * np.diff(cdf) - slopes[is_censored] * np.diff(compute_normal_pdf(edges))
        ).sum(axis=1)
        mean[is_censored] = (
            floor[is_censored] * cdf[:, 0] + center[is_censored] * (1 - cdf[:, 0]) + scale[is_censored] * scaled
        )
        mean[is_summed] = 0
        for count in range(MAX_SUMMED_COUNT if is_summed.any() else 0):
            is_summed &= upper > count + 0.5
            mean[is_summed] += ndtr(-compute_scores(count + 0.5, is_summed))
        return np.maximum(mean, floor)
