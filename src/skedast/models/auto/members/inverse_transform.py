"""Convert the members' standardized forecasts to the series' units."""

from typing import NamedTuple

import numpy as np

from skedast.models.auto.preprocessing.pipeline import StandardizedValues
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.jit import kernel

MAX_EXPONENT = 700.0


class InverseTransform(NamedTuple):
    """Each `*_map` has one row of (scale, shift, minimum, maximum) per window."""

    offsets: IntArray  # of each window's forecasts in a flat array
    first_map: FloatArray
    is_log: BoolArray | bool  # per forecast, or a scalar if it is the same for all
    second_map: FloatArray  # applied after the exponential

    @staticmethod
    def from_scaling(scaling: StandardizedValues, offsets: IntArray, floor: FloatArray | float) -> InverseTransform:
        """Return the transform to values of at least `floor`. It caps the growth of a forecast in logs."""
        is_log, excess = ~np.isnan(scaling.log_offset), scaling.scale * scaling.maximum
        max_log = np.minimum(scaling.center + excess + np.minimum(4 * excess, 2), MAX_EXPONENT)
        first = scaling.scale, scaling.center, np.where(is_log, -np.inf, floor), np.where(is_log, max_log, np.inf)
        second = 1.0, np.where(is_log, -scaling.log_offset, 0.0), floor, np.inf
        first_map, second_map = (np.column_stack(np.broadcast_arrays(*columns)) for columns in (first, second))
        mask = bool(is_log[0]) if (is_log == is_log[0]).all() else np.repeat(is_log, np.diff(offsets))
        return InverseTransform(offsets, first_map, mask, second_map)

    def restore_scale(self, forecasts: FloatArray, out: FloatArray) -> None:
        values = out if self.is_log is False else np.empty(len(out))
        _apply_clipped_affine_maps(forecasts, self.offsets, self.first_map, values)
        if self.is_log is not False:
            np.exp(values, out=values, where=self.is_log)
            _apply_clipped_affine_maps(values, self.offsets, self.second_map, out)


@kernel
def _apply_clipped_affine_maps(values: FloatArray, offsets: IntArray, maps: FloatArray, out: FloatArray) -> None:
    for window in range(len(maps)):
        source, target = values[offsets[window] : offsets[window + 1]], out[offsets[window] :]
        scale, shift, minimum, maximum = maps[window, 0], maps[window, 1], maps[window, 2], maps[window, 3]
        for i in range(len(source)):
            target[i] = min(max(source[i] * scale + shift, minimum), maximum)
