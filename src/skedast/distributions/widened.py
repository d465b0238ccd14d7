"""Marginals with an additional independent normal error, which leaves their mean unchanged."""

from dataclasses import dataclass

import numpy as np

from skedast.distributions.marginals import Marginals, compute_quadrature_mean, has_heavy_tails
from skedast.numerics.arrays import BoolArray, FloatArray

MAX_LOG_STD = 1.5  # with a fixed mean, a wider log-normal factor would concentrate at 0


@dataclass(frozen=True)
class WidenedMarginals:
    """The quantile of `inner` at score z, plus `slopes` z; or, where `is_relative`, times exp(`slopes` z) / `norms`.

    Arrays have shape (row, step), except `is_relative`, which is by row.
    """

    inner: Marginals
    slopes: FloatArray
    norms: FloatArray
    is_relative: BoolArray
    total_stds: FloatArray  # in the units of the added error

    @staticmethod
    def from_error_stds(inner: Marginals, error_stds: FloatArray, is_relative: BoolArray) -> WidenedMarginals:
        """Add an error with `error_stds`, which are those of a factor's logarithm where `is_relative`."""
        low, median, high = np.moveaxis(inner.evaluate_at_scores(np.array([-1.0, 0.0, 1.0]), slice(None)), -1, 0)
        stds, is_factor = (high - low) / 2, is_relative[:, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            stds = np.where(is_factor, np.fmin(stds / np.abs(median), 1.0), stds)
        slopes = np.hypot(stds, np.where(is_factor, np.minimum(error_stds, MAX_LOG_STD), error_stds)) - stds
        log_slopes = np.where(is_factor, slopes, 0.0)
        norms = np.exp(log_slopes**2 / 2) * (1 + log_slopes * stds)
        return WidenedMarginals(inner, slopes, norms, is_relative, np.hypot(stds, error_stds))

    def evaluate_at_scores(self, scores: FloatArray, rows: slice) -> FloatArray:
        values, changes = self.inner.evaluate_at_scores(scores, rows), self.slopes[rows, :, None] * scores
        if (mask := self.is_relative[rows]).any():
            # Negative values are not scaled, so that the quantiles keep increasing with the score.
            changes[mask] = np.maximum(values[mask], 0) * (np.exp(changes[mask]) / self.norms[rows][mask, :, None] - 1)
        return values + changes

    def mean(self, rows: slice) -> FloatArray:
        return compute_quadrature_mean(self, rows)

    @property
    def has_heavy_tails(self) -> bool:
        return has_heavy_tails(self.inner)
