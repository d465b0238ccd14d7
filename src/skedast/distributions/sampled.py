"""`SampledJoint`: the statistics of a distribution that is known only through its sample paths."""

from abc import ABC, abstractmethod

import numpy as np

from skedast.distributions.shocks import ShockSource
from skedast.numerics.arrays import FloatArray


class SampledJoint(ABC):
    path_count: int
    seed: int

    @abstractmethod
    def sample_paths(self, rows: slice, count: int, source: ShockSource) -> FloatArray: ...

    def quantiles(self, rows: slice, probabilities: FloatArray) -> FloatArray:
        paths = np.sort(self._sample_default_paths(rows))  # faster than a partition for each probability
        quantiles = np.quantile(paths, probabilities, axis=-1)
        # Interpolation would give fractional counts. The inverse CDF gives integers.
        if (is_count := (paths == np.round(paths)).all(axis=(1, 2))).any():
            quantiles[:, is_count] = np.quantile(paths[is_count], probabilities, axis=-1, method="inverted_cdf")
        return np.moveaxis(quantiles, 0, -1)

    def sf(self, rows: slice, threshold: float) -> FloatArray:
        paths = self._sample_default_paths(rows)
        return np.where(np.isnan(paths[..., 0]), np.nan, (paths > threshold).mean(axis=-1))

    def std(self, rows: slice) -> FloatArray:
        return self._sample_default_paths(rows).std(axis=-1)

    def compute_tail_mean(self, rows: slice, probability: float) -> FloatArray:
        weights = np.clip(probability * self.path_count - np.arange(self.path_count), 0, 1)
        return (np.sort(self._sample_default_paths(rows)) * weights).sum(axis=-1) / weights.sum()

    def _sample_default_paths(self, rows: slice) -> FloatArray:
        return self.sample_paths(rows, self.path_count, ShockSource(self.seed))
