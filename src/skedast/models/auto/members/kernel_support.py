"""Shared by the members' kernels: the grid of origins and steps, and the weights of a bank of smoothers.

A bank has one set of smoothing parameters per SIMD lane, weighted by its recent one-step errors.
"""

from typing import NamedTuple

from skedast.numerics.arrays import IntArray
from skedast.numerics.jit import jit_inline
from skedast.numerics.lanes import LANE_COUNT, Lanes, max_lanes, sum_lanes

MIN_ERROR = 1e-9  # series are standardized


class ForecastGrid(NamedTuple):
    """Origins, in ascending order within series that have no NaN, and the steps to forecast from each."""

    series_offsets: IntArray  # of each series' values
    origin_offsets: IntArray  # of each series' origins
    lengths: IntArray  # per origin: the number of values before it, at least 1
    steps: IntArray  # (origin, step): ascending, at least 1


@jit_inline
def abs_lanes(errors: Lanes) -> Lanes:
    return max_lanes(errors, 0.0 - errors)


@jit_inline
def compute_smoother_weights(errors: Lanes, count: float) -> Lanes:
    """Return normalized weights proportional to error^-16, shrunk toward equal weights while `count` is small."""
    regularized = errors + (sum_lanes(errors) / LANE_COUNT * 8 / (count + 1) + MIN_ERROR)
    weights = sum_lanes(regularized) / regularized
    for _ in range(4):
        weights = weights * weights
    return weights / sum_lanes(weights)
