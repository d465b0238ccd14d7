"""The distribution of a forecast's sum over its first steps."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from skedast.distributions.joint import JointDistribution
from skedast.distributions.sampled import SampledJoint
from skedast.distributions.shocks import ShockSource
from skedast.errors import format_count
from skedast.numerics.arrays import FloatArray, IntArray

if TYPE_CHECKING:
    from skedast.distributions.forecast import Forecast


@dataclass(frozen=True)
class HorizonTotal(SampledJoint):
    """The sum over each row's first steps. The mean is exact; other statistics come from `path_count` paths."""

    step_distribution: JointDistribution
    summed_steps: IntArray  # by row
    path_count: int
    seed: int
    step_count: int = 1

    @property
    def values_per_row(self) -> int:
        return self.step_distribution.step_count * self.path_count

    def mean(self, rows: slice) -> FloatArray:
        return self.sum_steps(self.step_distribution.mean(rows)[..., None], rows)[..., 0]

    def sample_paths(self, rows: slice, count: int, source: ShockSource) -> FloatArray:
        return self.sum_steps(self.step_distribution.sample_paths(rows, count, source), rows)

    def sum_steps(self, values: FloatArray, rows: slice) -> FloatArray:
        """Sum `values` (row, step, path) over each row's `summed_steps`, and keep the step axis."""
        is_summed = np.arange(values.shape[1])[:, None] < self.summed_steps[rows, None, None]
        return (values if is_summed.all() else np.where(is_summed, values, 0)).sum(axis=1, keepdims=True)


def count_covered_steps(forecast: Forecast) -> IntArray:
    """Return the number of steps from each origin to its last row: the horizon, or the steps that a total sums."""
    joint, row_count = forecast.joint, len(forecast.origins.series)
    return joint.summed_steps[:row_count] if isinstance(joint, HorizonTotal) else np.full(row_count, forecast.horizon)


def format_step_range(step_counts: IntArray) -> str:
    """Return a phrase such as "7 steps" or "3 to 7 steps"."""
    minimum, maximum = int(step_counts.min()), int(step_counts.max())
    return f"{minimum:,} to " * (minimum < maximum) + format_count(maximum, "step")
