"""Marginals that are kept at or below a ceiling."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from skedast.data.ceilings import Ceilings
from skedast.distributions.marginals import Marginals, has_heavy_tails
from skedast.numerics.arrays import BoolArray, FloatArray

# Equally probable scores. Unlike the few nodes of a quadrature rule, they resolve a point mass at a bound.
GRID_SCORES = ndtri((np.arange(100) + 0.5) / 100)
MIN_DISTANCE_RATIO = 0.5  # of the median's distance from the ceiling to the smallest observed distance


def compute_adjusted_mean(adjusted: Marginals, original: Marginals, rows: slice, is_adjusted: BoolArray) -> FloatArray:
    """Return the exact mean of `original`, plus the mean difference of `adjusted` in the rows `is_adjusted`."""
    mean, indices = np.array(original.mean(rows)), range(len(is_adjusted))[rows]
    edges = np.flatnonzero(np.diff(is_adjusted[rows], prepend=False, append=False)).reshape(-1, 2)
    for start, stop in edges.tolist():
        run = slice(indices.start + start, indices.start + stop)
        changes = adjusted.evaluate_at_scores(GRID_SCORES, run) - original.evaluate_at_scores(GRID_SCORES, run)
        mean[start:stop] += changes.mean(axis=-1)
    return mean


@dataclass(frozen=True)
class CeilingMarginals:
    """`inner`, censored at a ceiling that the history has reached, and compressed toward any other ceiling.

    In logs of the distance from the ceiling, a compressed high quantile is at most twice as far from the median as the
    matching low one, unless it is below the history's maximum. That puts no mass on the ceiling.
    """

    inner: Marginals
    ceilings: Ceilings

    def evaluate_at_scores(self, scores: FloatArray, rows: slice) -> FloatArray:
        values = self.inner.evaluate_at_scores(scores, rows)
        ceilings, maxima = (array[rows, None, None] for array in self.ceilings)
        if (is_compressed := np.isfinite(ceilings) & (maxima < ceilings)).any():
            finite = np.where(is_compressed, ceilings, np.nan)
            medians = self.inner.evaluate_at_scores(np.zeros(1), rows)
            median_distances = np.maximum(finite - medians, MIN_DISTANCE_RATIO * (finite - maxima))
            low_distances = finite - self.inner.evaluate_at_scores(-np.maximum(scores, 0), rows)
            ratios = median_distances / np.maximum(low_distances, median_distances)
            # An offset from the median has no rounding error there, however distant the ceiling.
            limits = np.minimum(medians, finite - MIN_DISTANCE_RATIO * (finite - maxima))
            # An observed value stays possible: an intermittent series has no lower spread to compare with.
            limits = np.maximum(limits + median_distances * (1 - ratios**2), maxima)
            is_integer = (values == np.rint(values)) & (medians == np.rint(medians))
            ceilings = np.fmin(ceilings, np.where(is_integer, np.ceil(limits), limits))
        return np.minimum(values, ceilings)

    def mean(self, rows: slice) -> FloatArray:
        mean = compute_adjusted_mean(self, self.inner, rows, np.isfinite(self.ceilings.values))
        return np.minimum(mean, self.ceilings.values[rows, None])

    @property
    def has_heavy_tails(self) -> bool:
        return has_heavy_tails(self.inner)


def apply_ceilings(marginals: Marginals, ceilings: Ceilings) -> Marginals:
    return CeilingMarginals(marginals, ceilings) if np.isfinite(ceilings.values).any() else marginals
