"""Weights of the past errors, by frequency and by age."""

import numpy as np
from scipy.fft import idct, rfft

from skedast.numerics.arrays import FloatArray

# The first cosine coefficient of each band of a path's shocks. Coefficient 0 is their sum over the horizon.
BAND_STARTS = (0, 1, 4)
MEMORY_LENGTHS = np.array([np.inf, 400, 100, 30])  # in steps: the age at which a weight is a quarter
MIN_SCORED_AGE = 20
PREDICTION_LEAD = 8  # in steps, so that autocorrelated errors are not mistaken for a changing correlation


def get_band_slices(horizon: int) -> list[slice]:
    starts = [start for start in BAND_STARTS if start < horizon]
    return list(map(slice, starts, [*starts[1:], horizon], strict=True))


def compute_band_gains(horizon: int, sum_spectrum: FloatArray, series_spectrum: FloatArray) -> FloatArray:
    """Return the (band, frequency) power gains that select the errors from which each band is estimated.

    The spectra are those of the sum of all series' errors and the sum of those of each series. Unless their ratio
    differs significantly at the lowest frequencies, the result is one row of ones, which serves all bands.
    """
    length = len(sum_spectrum)
    steps = min(horizon, max(length // 2, BAND_STARTS[-1] + 1))
    cosines = idct(np.eye(min(steps, BAND_STARTS[-1]), steps), norm="ortho")
    powers = np.abs(rfft(cosines, 2 * length)[:, :length]) ** 2
    gains = np.array(
        [
            powers[band].sum(axis=0) if band.start < len(powers) else np.maximum(steps - powers.sum(axis=0), 0)
            for band in get_band_slices(steps)
        ]
    )
    gains /= gains.mean(axis=1, keepdims=True)
    low, overall = (
        max(gain @ sum_spectrum, 1e-12) / max(gain @ series_spectrum, 1e-12) for gain in (gains[0], np.ones(length))
    )
    squared_z = np.log(low / overall) ** 2 * length / (2 * max(gains[0].var(), 1e-12))
    if horizon == 1 or squared_z <= 1:
        return np.ones((1, length))
    return gains + (1 - gains) / squared_z


def compute_memory_probabilities(mean_correlations: FloatArray) -> FloatArray:
    """Return the posterior probability of each of MEMORY_LENGTHS, from how well it predicts `mean_correlations`.

    That is the mean correlation between series at each time, or NaN where fewer than two have an error.
    """
    values = mean_correlations[~np.isnan(mean_correlations)]
    if len(values) < 2 * MIN_SCORED_AGE:
        return 1.0 * np.isinf(MEMORY_LENGTHS)
    kernels = _compute_kernels(np.arange(len(values) - PREDICTION_LEAD, dtype=float))
    predictions = np.array([np.convolve(values, kernel)[: len(kernel)] / kernel.cumsum() for kernel in kernels])
    losses = ((values[PREDICTION_LEAD:] - predictions)[:, MIN_SCORED_AGE:] ** 2).sum(axis=1) + 1e-12
    likelihoods = (losses.min() / losses) ** ((len(values) - MIN_SCORED_AGE) / 2)
    return likelihoods / likelihoods.sum()


def compute_time_weights(probabilities: FloatArray, length: int, correlation_time: float) -> FloatArray:
    """Return weights, oldest first, that sum to 1. Age counts in units of the errors' `correlation_time`."""
    kernels = _compute_kernels(np.arange(length)[::-1] / correlation_time)
    return probabilities @ (kernels / kernels.sum(axis=1, keepdims=True))


def _compute_kernels(ages: FloatArray) -> FloatArray:
    return (1 + ages / MEMORY_LENGTHS[:, None]) ** -2
