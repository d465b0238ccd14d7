"""Fourier terms for second seasons, and for periods that are too long for seasonal lags.

The terms are estimated first, and stay fixed while the ARIMA model is fitted.
"""

import math

import numpy as np

from skedast.numerics.arrays import FloatArray
from skedast.numerics.ragged import Ragged
from skedast.stats.harmonic_regression import FourierTerms, fit_harmonics

MAX_HARMONICS = 24  # per season
MIN_CYCLES = 2
MIN_OBSERVATIONS_PER_HARMONIC = 5
PREWHITENING_LAGS = (1, 2, 3)
FREQUENCY_TOLERANCE = 1e-9


def compute_harmonic_frequencies(seasons: list[float], period: int) -> tuple[FloatArray, FloatArray]:
    """Return the harmonic frequencies and the season of each, omitting those that a shorter season covers."""
    frequencies, periods = [], []
    for index, season in enumerate(seasons):
        cycles = np.arange(1, min(math.ceil(season / 2), MAX_HARMONICS + 1)) / season
        multiples = np.outer(cycles, [period, *seasons[:index]])
        cycles = cycles[(np.abs(multiples - np.rint(multiples)) > FREQUENCY_TOLERANCE).all(axis=1)]
        frequencies += (2 * np.pi * cycles).tolist()
        periods += [season] * len(cycles)
    return np.array(frequencies), np.array(periods)


def estimate_fourier_terms(
    ragged: Ragged, values: FloatArray, filled: FloatArray, seasons: list[float], period: int, use_bic: bool
) -> FourierTerms:
    """Select the number of harmonics of each season by AICc, or by BIC if `use_bic`, and estimate them."""
    frequencies, periods = compute_harmonic_frequencies(seasons, period)
    if not len(frequencies):
        return FourierTerms(frequencies, *np.zeros((2, len(ragged), 0)))
    lags = np.unique([*PREWHITENING_LAGS, period, period + 1])
    observed = ragged.count(values)
    is_allowed = observed[:, None] >= MIN_CYCLES * np.floor(periods)
    is_allowed &= MIN_OBSERVATIONS_PER_HARMONIC * np.cumsum(is_allowed, axis=1) <= observed[:, None] - lags.max()
    return fit_harmonics(ragged, values, filled, lags, frequencies, periods, is_allowed.sum(axis=1), use_bic)[0]
