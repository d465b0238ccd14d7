"""Select and estimate the harmonics of seasons, in one regression with a trend and a few lags of the series.

The lags whiten the errors, so that a random walk is not mistaken for seasonality. A harmonic c exp(iwt) in that
regression is c / ar(exp(-iw)) in the series.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import kernel
from skedast.numerics.least_squares import accumulate_row, back_substitute, clear_gram_matrix, factorize_cholesky
from skedast.numerics.ragged import Ragged
from skedast.numerics.threads import FIT_CHUNK_SIZE, map_chunks

# A season must lower the criterion by MIN_CRITERION_GAIN + SMALL_SAMPLE_GAIN / (row count)^2. With no margin, AICc
# finds one in a fifth of random walks. With few rows, the lags' estimation error also inflates the Wald statistics.
MIN_CRITERION_GAIN, SMALL_SAMPLE_GAIN = 8.0, 25_000.0
LAG_RIDGE_PENALTY = 1e-8  # so that a pure sinusoid, which the lags could also explain, is assigned to the harmonics


class FourierTerms(NamedTuple):
    frequencies: FloatArray  # radians per step
    amplitudes: FloatArray  # (series, frequency); 0 for an unused harmonic
    phases: FloatArray

    @property
    def harmonic_counts(self) -> IntArray:
        return np.count_nonzero(self.amplitudes, axis=1)

    def evaluate_at_steps(self, series: IntArray, steps: IntArray) -> FloatArray:
        """Sum the harmonics at `steps`. Each frequency is evaluated once for all series."""
        total, is_used = np.zeros(steps.shape), self.amplitudes[series.min() : series.max() + 1].any(axis=0)
        if is_used.any():
            row_series, start = np.broadcast_to(series, steps.shape).ravel(), int(steps.min())
            offsets = np.concatenate([[0], np.flatnonzero(row_series[1:] != row_series[:-1]) + 1, [len(row_series)]])
            runs = row_series[offsets[:-1]]
            time_indices = (steps - start).ravel()
            times = np.arange(start, steps.max() + 1)
            for index in np.flatnonzero(is_used):
                weights = self.amplitudes[runs, index] * np.exp(1j * self.phases[runs, index])
                rotations = np.exp(1j * self.frequencies[index] * times)
                _add_harmonic(offsets, weights, time_indices, rotations, total.reshape(-1))
        return total


@kernel
def _add_harmonic(offsets: IntArray, weights: Any, indices: IntArray, rotations: Any, total: FloatArray) -> None:
    """Add the real part of weights[run] * rotations[indices[t]] to total[t], for each t in each run."""
    for run in range(len(weights)):
        weight = weights[run]
        for t in range(offsets[run], offsets[run + 1] if weight != 0 else 0):
            total[t] += weight.real * rotations[indices[t]].real - weight.imag * rotations[indices[t]].imag


def fit_harmonics(
    ragged: Ragged,
    values: FloatArray,
    filled: FloatArray,
    lags: IntArray,
    frequencies: FloatArray,
    periods: FloatArray,
    harmonic_counts: IntArray,
    use_bic: bool,
) -> tuple[FourierTerms, FloatArray]:
    """Return the terms that AICc or BIC selects, and each series' error variance with all of its harmonics.

    A series may use the first `harmonic_counts` of `frequencies`, whose seasons are `periods`. `filled` is `values`
    with no NaN, and supplies the lags.
    """
    first_term = 2 + len(lags)
    coefficients, fit_stats = np.zeros((len(ragged), first_term + 2 * len(frequencies))), np.ones((len(ragged), 2))
    map_chunks(
        lambda start, stop: _fit_harmonic_regression(
            values,
            filled,
            ragged.offsets,
            start,
            stop,
            lags,
            frequencies,
            harmonic_counts,
            coefficients,
            fit_stats,
        ),
        ragged.offsets,
        FIT_CHUNK_SIZE,
    )
    harmonics = coefficients[:, first_term::2] - 1j * coefficients[:, first_term + 1 :: 2]
    row_counts, variance = fit_stats[:, :1], fit_stats[:, 1:]
    wald = np.abs(harmonics) ** 2 * row_counts / (2 * variance)  # chi-squared with 2 df at zero amplitude
    min_gains = MIN_CRITERION_GAIN + SMALL_SAMPLE_GAIN / row_counts**2
    for season in np.unique(periods):
        count = 2 * np.arange(np.count_nonzero(periods == season) + 1)
        penalty = count * (
            np.log(row_counts) if use_bic else 2 * row_counts / np.maximum(row_counts - count - first_term, 1)
        )
        gains = np.cumsum(np.pad(wald[:, periods == season], ((0, 0), (1, 0))), axis=1)
        is_significant = (gains - penalty).max(axis=1, keepdims=True) > min_gains
        is_selected = count[1:] <= count[np.argmax(gains - penalty, axis=1), None]
        harmonics[:, periods == season] *= is_significant & is_selected
    harmonics /= 1 - (coefficients[:, 2:first_term, None] * np.exp(-1j * np.outer(lags, frequencies))).sum(axis=1)
    return FourierTerms(frequencies, np.abs(harmonics), np.angle(harmonics)), variance[:, 0]


@kernel
def _fit_harmonic_regression(
    values: FloatArray,
    filled: FloatArray,
    offsets: IntArray,
    first_series: int,
    stop: int,
    lags: IntArray,
    frequencies: FloatArray,
    counts: IntArray,
    coefficients: FloatArray,
    fit_stats: FloatArray,
) -> None:
    """Regress on an intercept, a trend, `lags` and the harmonics. `fit_stats` receives (row count, variance)."""
    first_term, max_size = 2 + len(lags), coefficients.shape[1] + 1
    gram, row, rotations = np.empty((max_size, max_size)), np.empty(max_size), np.empty(max_size)
    for index in range(first_series, stop):
        start, length = offsets[index], offsets[index + 1] - offsets[index]
        size, row_count = first_term + 2 * counts[index] + 1, 0
        clear_gram_matrix(gram, size)
        for harmonic in range(counts[index]):
            i = first_term + 2 * harmonic
            rotations[i], rotations[i + 1] = math.cos(frequencies[harmonic]), math.sin(frequencies[harmonic])
            row[i], row[i + 1] = 1.0, 0.0
        for t in range(length if counts[index] else 0):
            if t >= lags[-1] and not math.isnan(values[start + t]):
                row[0], row[1], row[size - 1] = 1.0, t / length, values[start + t]
                for i in range(len(lags)):
                    row[2 + i] = filled[start + t - lags[i]]
                accumulate_row(gram, row, size, 1.0)
                row_count += 1
            for i in range(first_term, size - 1, 2):
                cosine, sine = row[i], row[i + 1]
                row[i] = cosine * rotations[i] - sine * rotations[i + 1]
                row[i + 1] = sine * rotations[i] + cosine * rotations[i + 1]
        if row_count > size:
            min_rss = 1e-12 * gram[size - 1, size - 1] + 1e-250  # the rounding error of an exact fit
            for i in range(2, first_term):
                gram[i, i] *= 1 + LAG_RIDGE_PENALTY
            factorize_cholesky(gram, size)
            back_substitute(gram, size, coefficients[index])
            fit_stats[index, 0] = row_count
            fit_stats[index, 1] = max(gram[size - 1, size - 1] ** 2, min_rss) / (row_count - size)
