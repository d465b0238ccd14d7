"""Marginals with heavier tails than a normal or log-normal, and the same mean before censoring."""

from dataclasses import dataclass, replace

import numpy as np

from skedast.distributions.marginals import (
    QUADRATURE_SCORES,
    QUADRATURE_WEIGHTS,
    MomentMarginals,
    compute_median_offset_and_slope,
)
from skedast.numerics.arrays import FloatArray

LINEAR_TAIL_SCORE = 3.5  # beyond this score, the added term grows linearly
NEGLIGIBLE_TAIL_SCORE = -4.0  # censoring below this score does not affect the mean


@dataclass(frozen=True)
class HeavyTailedMarginals:
    """The quantile of `inner` at score z, plus `cubic_terms` z^3, censored at `floor`."""

    inner: MomentMarginals  # uncensored
    cubic_terms: FloatArray  # (row, step)
    floor: FloatArray
    has_heavy_tails = True

    @staticmethod
    def from_tail_weights(
        marginals: MomentMarginals, weights: FloatArray, shrinkage: FloatArray
    ) -> HeavyTailedMarginals:
        """Replace the score z of a normal with (1 - `shrinkage`) z + `weights` z^3.

        Both changes fall to 0 from 2 standard deviations above the floor to 1, where censoring would turn the lower
        tail into a bias of the mean.
        """
        center, std, floor, skew = marginals.center, marginals.std, marginals.floor, marginals.skew
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            fraction = np.fmin(np.fmax((center - floor[:, None]) / std - 1, 0), 1)
        slopes = fraction * std * (1.0 if skew is None else compute_median_offset_and_slope(skew)[1])
        inner = MomentMarginals(center, std - shrinkage * slopes, np.full_like(floor, -np.inf), skew)
        return HeavyTailedMarginals(inner, weights * slopes, floor)

    def evaluate_at_scores(self, scores: FloatArray, rows: slice) -> FloatArray:
        values = self.inner.evaluate_at_scores(scores, rows)
        values += self.cubic_terms[rows, :, None] * (scores * np.minimum(scores**2, LINEAR_TAIL_SCORE**2))
        return np.maximum(values, self.floor[rows, None, None], out=values)

    def mean(self, rows: slice) -> FloatArray:
        """Return the censored mean of `inner`, plus the further gain from censoring the heavier lower tail."""
        mean, cubic_terms = replace(self.inner, floor=self.floor).mean(rows), self.cubic_terms[rows]
        lowest = self.evaluate_at_scores(np.array([NEGLIGIBLE_TAIL_SCORE]), rows)[..., 0]
        if (mask := (lowest <= self.floor[rows, None]) & (cubic_terms > 0)).any():
            floor, skew = self.floor[rows][np.nonzero(mask)[0]], self.inner.skew
            inner = MomentMarginals(
                self.inner.center[rows][mask, None],
                self.inner.std[rows][mask, None],
                np.full_like(floor, -np.inf),
                None if skew is None else skew[rows][mask, None],
            )
            is_lower = QUADRATURE_SCORES < 0
            uncensored = HeavyTailedMarginals(inner, cubic_terms[mask, None], inner.floor)
            heavy, light = (
                np.maximum(floor[:, None] - each.evaluate_at_scores(QUADRATURE_SCORES[is_lower], slice(None))[:, 0], 0)
                for each in (uncensored, inner)
            )
            mean[mask] += ((heavy - light) * QUADRATURE_WEIGHTS[is_lower]).sum(axis=-1)
        return mean
