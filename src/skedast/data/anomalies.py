"""`AnomalyList`: the values that a model treated as outliers or as changes of regime."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from skedast.data.panel import Panel
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray


class AnomalyList(NamedTuple):
    indices: IntArray  # into `Panel.values`
    kinds: NDArray[np.str_]
    expected: FloatArray
    probabilities: FloatArray

    @staticmethod
    def concatenate(parts: Sequence[AnomalyList]) -> AnomalyList:
        return AnomalyList(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, selection: IntArray | BoolArray) -> AnomalyList:
        return AnomalyList(
            self.indices[selection], self.kinds[selection], self.expected[selection], self.probabilities[selection]
        )

    def move_to_panel(self, part: Panel, panel: Panel, series: IntArray) -> AnomalyList:
        """Return the list with indices into `panel`, in which the series of `part` have the indices `series`."""
        rows = np.searchsorted(part.offsets, self.indices, side="right") - 1
        shifts = panel.offsets[series] - panel.starts[series] + part.starts - part.offsets[:-1]
        return self._replace(indices=self.indices + shifts[rows])

    def build_table(self, panel: Panel) -> pl.DataFrame:
        indices, kinds, expected, probabilities = self.take(np.lexsort((-self.probabilities, self.indices)))
        series = np.searchsorted(panel.offsets, indices, side="right") - 1
        columns = {"kind": kinds, "value": panel.values[indices], "expected": expected, "probability": probabilities}
        return panel.prepend_ids(columns, series, panel.starts[series] + indices - panel.offsets[series])
