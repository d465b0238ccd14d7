"""The network's backtest forecasts, which the direct members are compared with."""

from typing import NamedTuple

import numpy as np

from skedast.models.auto.network.quantile_network import QuantileNetwork
from skedast.models.auto.network.training_samples import TrainingSamples
from skedast.numerics.arrays import FloatArray, IntArray

MAX_ROWS = 6_000


class BaseBacktests(NamedTuple):
    series: IntArray
    origin_ages: IntArray
    steps: IntArray
    observed: FloatArray
    errors: FloatArray  # (row, knot): quantiles minus the target
    units: FloatArray  # the mean error scale of the row's series

    def take_rows(self, rows: IntArray) -> BaseBacktests:
        return BaseBacktests._make(field[rows] for field in self)


def collect_backtests(samples: list[TrainingSamples], prior: QuantileNetwork, series: IntArray) -> BaseBacktests:
    """Return out-of-sample forecasts of `series`.

    They are the pretrained network's, because the fine-tuned one was trained on these rows. Origins before a level
    shift are excluded, because preprocessing removed the shift in hindsight.
    """
    selected = [
        np.flatnonzero(np.isin(block.series, series) & (block.examples.weights > 0) & ~block.precedes_shift)
        for block in samples
    ]
    network = prior.pad_inputs(samples[0].examples.inputs.shape[1])
    stride, parts = sum(map(len, selected)) // MAX_ROWS + 1, []
    for block, indices in zip(samples, selected, strict=True):
        rows, windows, examples = indices[::stride], block.window_indices, block.examples
        quantiles = np.maximum(network.predict_quantiles(examples.inputs[rows]), examples.floors[rows, None])
        errors = (quantiles - examples.targets[rows, None]) * block.scale[rows, None]
        units = (np.bincount(windows, block.scale) / np.maximum(np.bincount(windows), 1))[windows[rows]]
        fields = (block.series, block.origin_ages, block.steps, block.observed)
        parts.append((*(field[rows] for field in fields), errors, units))
    return BaseBacktests._make(map(np.concatenate, zip(*parts, strict=True)))
