"""Seasonal period detection: the shortest periods whose harmonics explain the peaks of the periodogram."""

import numpy as np

from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.ragged import Ragged, fill_nan_with_zero
from skedast.stats.correlation import compute_acf, compute_fft_sizes

MAX_PERIOD_COUNT, MAX_PEAK_COUNT = 4, 32
MAX_PERIOD, MIN_CYCLES, MIN_OBSERVATIONS = 2_000, 3, 12
ZERO_PADDING_FACTOR = 4
BACKGROUND_BINS = 32  # number of Fourier frequencies in each median of the background power
# Ratios of power to background: for any peak, for a peak at an expected period, and given another primary peak.
PRIMARY_PEAK_THRESHOLD, EXPECTED_PEAK_THRESHOLD, SECONDARY_PEAK_THRESHOLD = 18.0, 8.0, 12.0
SIDE_LOBE_WIDTH = 3.5  # in units of HARMONIC_TOLERANCE; a closer peak is a side lobe of the taper
HARMONIC_TOLERANCE = 0.8  # maximum distance from a peak to a harmonic, in Fourier frequencies
MIN_RELATIVE_EXPLAINED_POWER, MIN_POWER_FRACTION = 0.6, 0.01
ACF_PEAK_Z_THRESHOLD, MIN_ACF_PEAK_FRACTION = 4.2, 0.75
MIN_PERIOD_RATIO = 5  # a period that divides another with a smaller ratio is a harmonic of it


def find_periods(ragged: Ragged, values: FloatArray, expected: tuple[float, ...] = ()) -> tuple[FloatArray, FloatArray]:
    """Return the periods, strongest first, and their fractions of the total peak power.

    Both are (series, MAX_PERIOD_COUNT), padded with NaN. The candidates are the integers and the `expected` periods,
    which may be fractional and are preferred in a near tie.
    """
    periods, fractions = np.full((2, len(ragged), MAX_PERIOD_COUNT), np.nan)
    detrended = _detrend_and_normalize(ragged, values)
    tapered = detrended * np.cos(np.pi * ragged.normalized_time) ** 2
    for series, matrix in ragged.iter_padded_matrices(tapered, ZERO_PADDING_FACTOR * compute_fft_sizes(ragged.lengths)):
        if matrix.shape[1] >= ZERO_PADDING_FACTOR * MIN_OBSERVATIONS:
            lengths = ragged.lengths[series, None]
            periods[series], fractions[series] = _match_periods_to_peaks(
                *_find_periodogram_peaks(matrix, lengths, expected), lengths, expected
            )
    order = np.argsort(-fractions, axis=1, kind="stable")
    periods, fractions = np.take_along_axis(periods, order, 1), np.take_along_axis(fractions, order, 1)
    acf_lag, strongest = _find_acf_peak_lag(ragged, detrended), periods[:, 0]
    is_missed = np.isnan(strongest) | ((acf_lag % strongest == 0) & (acf_lag < MIN_PERIOD_RATIO * strongest))
    is_missed &= ~np.isnan(acf_lag) & (periods != acf_lag[:, None]).all(axis=1)
    periods[is_missed, 0], fractions[is_missed, 0] = acf_lag[is_missed], np.nan_to_num(fractions[is_missed, 0], nan=1)
    return periods, fractions


def _find_acf_peak_lag(ragged: Ragged, detrended: FloatArray) -> FloatArray:
    """Return the first lag with a significant ACF peak, or NaN.

    This detects sharp or drifting seasonality, whose power is too dispersed to give a high periodogram peak.
    """
    lags = np.arange(1, np.clip(ragged.lengths.max() // 2, 2, MAX_PERIOD) + 1)
    acf = np.nan_to_num(compute_acf(ragged, detrended, len(lags))) * (2 * lags <= ragged.lengths[:, None])
    errors = np.sqrt((1 + 2 * (np.cumsum(acf**2, axis=1) - acf**2)) / ragged.lengths[:, None])
    is_peak = (acf > ACF_PEAK_Z_THRESHOLD * errors) & (acf > MIN_ACF_PEAK_FRACTION * acf.max(axis=1, keepdims=True))
    is_peak &= (acf > np.roll(acf, -1, axis=1)) & (np.minimum.accumulate(acf, axis=1) < acf / 2)
    return np.where(is_peak.any(axis=1), lags[np.argmax(is_peak, axis=1)], np.nan)


def _detrend_and_normalize(ragged: Ragged, values: FloatArray) -> FloatArray:
    """Difference a persistent series and linearly detrend any other, on logs if positive. Missing values become 0."""
    is_positive = ragged.repeat_per_value(np.fmin.reduceat(values, ragged.offsets[:-1]) > 0)
    level = ragged.standardize(np.log(values, out=values.copy(), where=is_positive))
    time = ragged.standardize(ragged.normalized_time + 0 * level)
    level -= time * ragged.repeat_per_value(ragged.mean(time * level))
    change = ragged.center(ragged.diff(level))
    variance = ragged.mean(level * level)
    is_persistent = np.minimum(ragged.mean(change**2), ragged.mean(ragged.diff(level, 2) ** 2)) < variance
    detrended = np.where(ragged.repeat_per_value(is_persistent), change, level)
    return np.clip(ragged.normalize_rms(fill_nan_with_zero(detrended)), -5, 5) * ragged.repeat_per_value(
        variance > 1e-20
    )


def _find_periodogram_peaks(
    matrix: FloatArray, lengths: IntArray, expected: tuple[float, ...]
) -> tuple[FloatArray, FloatArray]:
    """Return the peak frequencies and their fractions of the power, as (series, peak). Padding has fraction 0."""
    power = np.abs(np.fft.rfft(matrix)) ** 2
    frequency, height = np.fft.rfftfreq(matrix.shape[1]), power / _estimate_background_power(power)
    height[:, -1] /= 2  # the last ordinate has one degree of freedom, not two
    padded = np.pad(power, ((0, 0), (1, 1)), mode="reflect")
    is_peak = (power > padded[:, :-2]) & (power >= padded[:, 2:]) & (frequency * lengths > MIN_CYCLES - 1.2)
    is_primary = is_peak & (height > PRIMARY_PEAK_THRESHOLD)
    for period in expected:
        is_primary |= (
            is_peak
            & (height > EXPECTED_PEAK_THRESHOLD)
            & (np.abs(frequency - 1 / period) * lengths < HARMONIC_TOLERANCE)
        )
    is_peak &= is_primary | (height > SECONDARY_PEAK_THRESHOLD) & is_primary.any(axis=1, keepdims=True)
    power = np.where(is_peak & (lengths >= MIN_OBSERVATIONS), power, 0)
    count = int(np.clip(is_peak.sum(axis=1).max(), 1, MAX_PEAK_COUNT))
    strongest = np.argpartition(-power, count - 1, axis=1)[:, :count]
    power = np.take_along_axis(power, strongest, axis=1)
    return frequency[strongest].astype(np.float64), np.nan_to_num(power / power.sum(axis=1, keepdims=True))


def _estimate_background_power(power: FloatArray) -> FloatArray:
    coarse = power[:, ZERO_PADDING_FACTOR::ZERO_PADDING_FACTOR]
    block_count = max(coarse.shape[1] // BACKGROUND_BINS, 1)
    width = coarse.shape[1] // block_count
    medians = np.median(coarse[:, : block_count * width].reshape(len(power), block_count, width), axis=2)
    position = np.clip(np.arange(power.shape[1]) / (ZERO_PADDING_FACTOR * width) - 0.5, 0, block_count - 1)
    lower, fraction = position.astype(np.int64), position % 1
    background = (1 - fraction) * medians[:, lower] + fraction * medians[:, np.minimum(lower + 1, block_count - 1)]
    # The floor masks spectral leakage in a noise-free series.
    return np.maximum(background / np.log(2), 1e-4 * power.max(axis=1, keepdims=True))


def _match_periods_to_peaks(
    frequencies: FloatArray, fractions: FloatArray, lengths: IntArray, expected: tuple[float, ...]
) -> FloatArray:
    """Repeatedly select the shortest period that explains most of the remaining peak power."""
    max_period = min((int(lengths.max()) + 1) // MIN_CYCLES, MAX_PERIOD)
    candidates = np.union1d(np.arange(2.0, max_period + 1), expected)
    is_expected, rows = np.isin(candidates, expected), np.arange(len(fractions))
    is_allowed = candidates * np.where(is_expected, 2, MIN_CYCLES) <= lengths + 1
    cycles = frequencies[:, None] * candidates[:, None]  # (series, candidate, peak)
    distance = np.abs(cycles - np.maximum(np.rint(cycles), 1)) * (lengths / candidates)[..., None] / HARMONIC_TOLERANCE
    closeness = np.maximum(1 - distance**2 / 4, 0) * (distance < 1) * is_allowed[..., None]
    # A long period has a harmonic near any peak, so one of its low harmonics must also match.
    is_low_harmonic = (closeness > 0) & (cycles < MIN_PERIOD_RATIO)

    periods, period_fractions = results = np.full((2, len(rows), MAX_PERIOD_COUNT), np.nan)
    for rank in range(MAX_PERIOD_COUNT):
        is_anchored = (is_low_harmonic & (fractions[:, None] > 0)).any(axis=2)
        explained = (closeness * fractions[:, None]).sum(axis=2) * is_anchored * (1 + 0.25 * is_expected)
        max_explained = explained.max(axis=1, keepdims=True)
        if not (max_explained > MIN_POWER_FRACTION).any():
            break
        shortest = candidates[np.argmax(explained >= MIN_RELATIVE_EXPLAINED_POWER * max_explained, axis=1), None]
        best = np.argmax(explained * ((shortest <= candidates) & (candidates < 1.4 * shortest)), axis=1)
        matched, period = fractions * (distance[rows, best] < SIDE_LOBE_WIDTH), candidates[best, None]
        is_new = (max_explained > MIN_POWER_FRACTION) & ~(periods % period == 0).any(axis=1, keepdims=True)
        is_harmonic = is_new & (period % periods == 0) & (period < MIN_PERIOD_RATIO * periods)
        fraction = matched.sum(axis=1, keepdims=True) + np.where(is_harmonic, period_fractions, 0).sum(
            axis=1, keepdims=True
        )
        results[:, is_harmonic] = np.nan
        results[:, :, [rank]] = np.where(is_new, [period, fraction], np.nan)
        fractions = fractions - matched
    return results
