"""A joint distribution whose rows come from several fits."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from skedast.distributions.joint import JointDistribution
from skedast.distributions.shocks import ShockSource
from skedast.numerics.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class InterleavedJoint:
    parts: tuple[JointDistribution, ...]
    row_indices: tuple[IntArray, ...]  # the increasing output indices of each part's rows
    step_count: int

    @property
    def values_per_row(self) -> int:
        return max(part.values_per_row for part in self.parts)

    def mean(self, rows: slice) -> FloatArray:
        return self._gather_rows(rows, lambda part, part_rows: part.mean(part_rows))

    def quantiles(self, rows: slice, probabilities: FloatArray) -> FloatArray:
        return self._gather_rows(rows, lambda part, part_rows: part.quantiles(part_rows, probabilities))

    def sf(self, rows: slice, threshold: float) -> FloatArray:
        return self._gather_rows(rows, lambda part, part_rows: part.sf(part_rows, threshold))

    def sample_paths(self, rows: slice, count: int, source: ShockSource) -> FloatArray:
        return self._gather_rows(rows, lambda part, part_rows: part.sample_paths(part_rows, count, source))

    def std(self, rows: slice) -> FloatArray:
        return self._gather_rows(rows, lambda part, part_rows: part.std(part_rows))

    def compute_tail_mean(self, rows: slice, probability: float) -> FloatArray:
        return self._gather_rows(rows, lambda part, part_rows: part.compute_tail_mean(part_rows, probability))

    def _gather_rows(self, rows: slice, compute: Callable[[JointDistribution, slice], FloatArray]) -> FloatArray:
        span, values, order = rows.indices(sum(map(len, self.row_indices)))[:2], [], []
        for part, indices in zip(self.parts, self.row_indices, strict=True):
            part_rows = slice(*np.searchsorted(indices, span).tolist())
            if part_rows.stop > part_rows.start:
                values.append(compute(part, part_rows))
                order.append(indices[part_rows])
        return np.concatenate(values)[np.argsort(np.concatenate(order))]
