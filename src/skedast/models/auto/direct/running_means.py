"""Causal filters along the last axis of `(window, time)` arrays."""

import numpy as np

from skedast.numerics.arrays import FloatArray
from skedast.numerics.filters import compute_exponential_mean


def compute_running_mean(values: FloatArray, memory: float, period: int = 1) -> FloatArray:
    """Return the exponential mean of each season index, ignoring NaN. A `memory` of 1 gives the latest value."""
    offsets = np.arange(len(values) + 1) * values.shape[1]
    return compute_exponential_mean(values.ravel(), offsets, max(memory, 1), period).reshape(values.shape)


def lag_values(values: FloatArray, lag: int) -> FloatArray:
    lagged = np.full_like(values, np.nan)
    lagged[:, lag:] = values[:, : max(values.shape[1] - lag, 0)]
    return lagged
