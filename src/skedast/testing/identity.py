"""`IdentityTransform`: a transform that changes no value, and so must change no result."""

from dataclasses import dataclass

import numpy as np

from skedast.data.panel import Panel
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.transforms.transform import Transform


@dataclass(frozen=True)
class IdentityMapping:
    parameters: dict[str, FloatArray]
    parameter_counts: IntArray
    flags: IntArray
    name: str = "identity"
    preserves_ratio_scale: bool = True

    def forward(self, values: FloatArray, series: IntArray) -> FloatArray:
        return values

    def inverse(self, values: FloatArray, series: IntArray) -> FloatArray:
        return values

    def compute_log_jacobian(self, values: FloatArray, series: IntArray) -> FloatArray:
        return np.zeros_like(values)


@dataclass(frozen=True)
class IdentityTransform(Transform):
    def estimate(self, panel: Panel) -> IdentityMapping:
        return IdentityMapping({}, np.zeros_like(panel.lengths), np.zeros_like(panel.lengths))
