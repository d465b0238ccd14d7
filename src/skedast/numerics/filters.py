"""Linear filters: exponential means of ragged series, and convolution with an impulse response."""

import math

import numpy as np

from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import kernel


def compute_exponential_mean(
    values: FloatArray, offsets: IntArray, memory: float, period: int = 1, prior: float = 0.0
) -> FloatArray:
    """Return the running exponentially weighted mean of each series and season index, ignoring NaN.

    Weights decay by 1 - 1 / `memory` per observation. `prior` is the weight of a prior mean of zero.
    """
    means = np.empty(len(values))
    _fill_exponential_mean(values, offsets, 1 - 1 / memory, prior + 1e-300, period, means)
    return means


@kernel
def _fill_exponential_mean(
    values: FloatArray, offsets: IntArray, discount: float, prior: float, period: int, means: FloatArray
) -> None:
    for series in range(len(offsets) - 1):
        y, output = values[offsets[series] : offsets[series + 1]], means[offsets[series] : offsets[series + 1]]
        for season_index in range(min(period, len(y))):
            total = count = 0.0
            for t in range(season_index, len(y), period):
                if not math.isnan(y[t]):
                    total, count = discount * total + y[t], discount * count + 1
                output[t] = total / (count + prior)


def convolve_shocks(responses: FloatArray, shocks: FloatArray) -> FloatArray:
    """Convolve `responses` (origin, step) with `shocks` (origin, step, path) by FFT."""
    horizon = shocks.shape[1]
    spectra = np.fft.rfft(responses, 2 * horizon)[..., None] * np.fft.rfft(shocks, 2 * horizon, axis=1)
    return np.fft.irfft(spectra, axis=1)[:, :horizon]
