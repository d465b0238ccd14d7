"""The bound that most series of a panel have.

A series with too little evidence of its own takes it, because it is forecast from the others, and so must share their
scale.
"""

import numpy as np

from skedast.core.estimate import get_estimable_mask
from skedast.data.panel import Panel
from skedast.numerics.arrays import FloatArray, IntArray


def find_majority(panel: Panel, labels: FloatArray | IntArray, default: float) -> float:
    """Return the label of more than half of the estimable series, or `default`."""
    values, counts = np.unique(labels[get_estimable_mask(panel)], return_counts=True)
    return float(np.append(values[counts > counts.sum() / 2], default)[0])
