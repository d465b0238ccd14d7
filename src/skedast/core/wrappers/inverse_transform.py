"""`LinearTailInverse`: a transform's inverse, extrapolated linearly far outside the historical range.

Under a convex inverse such as exp, the mean of a wide or heavy-tailed forecast would be dominated by values
thousands of times the historical maximum, where no data supports the transform.
"""

from dataclasses import dataclass

import numpy as np

from skedast.distributions.marginals import Marginals, has_heavy_tails
from skedast.distributions.variance_scaled import VarianceScaledMarginals
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.transforms.power import PowerMapping
from skedast.transforms.transform import TransformMapping

# The limit is this multiple of the history's largest magnitude, or of the step's median if that is larger.
# Normal tails have a finite mean under the exact inverse, which the larger ratio preserves except at extreme widths.
HEAVY_TAIL_LIMIT_RATIO, NORMAL_TAIL_LIMIT_RATIO = 10.0, 1_000.0


@dataclass(frozen=True)
class LinearTailInverse:
    mapping: TransformMapping
    inner: Marginals
    series: IntArray  # per row

    def __call__(self, values: FloatArray, rows: slice) -> FloatArray:
        """Return the inverse; beyond the limit, the inverse or its tangent at the limit, whichever is nearer 0."""
        mapping, series = self.mapping, self.series[rows, None, None]
        result = mapping.inverse(values, series)
        largest = mapping.max_magnitude[series] if isinstance(mapping, PowerMapping) else np.inf
        is_heavy = isinstance(self.inner, VarianceScaledMarginals) or has_heavy_tails(self.inner)
        ratio = HEAVY_TAIL_LIMIT_RATIO if is_heavy else NORMAL_TAIL_LIMIT_RATIO
        if not (np.abs(result) > ratio * largest).any():
            return result
        limit = ratio * np.maximum(
            largest, np.abs(mapping.inverse(self.inner.evaluate_at_scores(np.zeros(1), rows), series))
        )
        is_outside = np.abs(result) > limit
        series = np.broadcast_to(series, result.shape)[is_outside]
        limit = np.broadcast_to(limit, result.shape)[is_outside]
        knot = np.copysign(limit, result[is_outside])
        excess = np.abs(values[is_outside] - mapping.forward(knot, series))
        tangent = limit + excess * np.exp(-mapping.compute_log_jacobian(knot, series))
        result[is_outside] = np.copysign(np.minimum(np.abs(result[is_outside]), tangent), knot)
        return result
