"""Imputation of missing values. Observed values are unchanged, and a series with no observations stays missing."""

import numpy as np

from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, lengths_to_offsets
from skedast.numerics.kernel_panel import KernelPanel
from skedast.numerics.ragged import Ragged, fill_nan_with_zero
from skedast.stats.classical_decomposition import decompose_classical, remove_component

IMPUTATION_METHODS = ("linear", "seasonal", "forward", "mean", "zero")
SEASONAL_ITERATIONS = 4  # of alternating seasonal estimation and imputation


def impute_missing(series: KernelPanel, method: str, period: int) -> FloatArray:
    ragged, values = Ragged(series.offsets), series.values
    if method == "seasonal":
        return interpolate_seasonal(series, period)
    if method == "linear":
        return interpolate_linear(ragged, values)
    if method == "forward":
        return fill_forward(ragged, values)
    level = ragged.mean(values) if method == "mean" else 0.0
    return np.where(
        np.isnan(values), ragged.repeat_per_value(np.where(ragged.count(values) > 0, level, np.nan)), values
    )


def fill_forward(ragged: Ragged, values: FloatArray) -> FloatArray:
    """Carry the last observation forward. Leading missing values stay missing."""
    missing, before, _ = _find_observed_neighbors(ragged, values)
    filled = values.copy()
    filled[missing] = values[before]
    return filled


def interpolate_linear(ragged: Ragged, values: FloatArray) -> FloatArray:
    """Interpolate between the adjacent observations. At either end of a series, use the nearest observation."""
    missing, before, after = _find_observed_neighbors(ragged, values)
    before, after = np.where(before == missing, after, before), np.where(after == missing, before, after)
    fraction, filled = (missing - before) / np.maximum(after - before, 1), values.copy()
    filled[missing] = values[before] + fraction * (values[after] - values[before])
    return filled


def interpolate_seasonal(series: KernelPanel, period: int) -> FloatArray:
    """Interpolate the seasonally adjusted series, then restore its classical seasonal component.

    A positive series uses multiplicative seasonality if that gives a smaller residual sum of squares.
    """
    full_ragged = Ragged(series.offsets)
    has_missing, filled = full_ragged.count(series.values) < full_ragged.lengths, series.values.copy()
    if period == 1 or not has_missing.any():
        return interpolate_linear(full_ragged, filled)
    rows = full_ragged.repeat_per_value(has_missing)
    ragged = Ragged(lengths_to_offsets(full_ragged.lengths[has_missing]))
    series = KernelPanel(filled[rows], ragged.offsets, series.clock_shifts, series.clock_starts[has_missing])
    minima = np.fmin.reduceat(series.values, ragged.offsets[:-1])
    best, rss = _impute_by_decomposition(series, ragged, period, np.zeros(len(ragged), bool))
    if (minima > 0).any():
        ratio_filled, ratio_rss = _impute_by_decomposition(series, ragged, period, minima > 0)
        best = np.where(ragged.repeat_per_value(ratio_rss < rss), ratio_filled, best)
    filled[rows] = np.maximum(best, ragged.repeat_per_value(np.where(minima >= 0, 0, -np.inf)))
    return filled


def _impute_by_decomposition(
    series: KernelPanel, ragged: Ragged, period: int, is_multiplicative: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return the imputed values, and the residual sum of squares of each series."""
    values, is_ratio = series.values, ragged.repeat_per_value(is_multiplicative)
    filled = interpolate_linear(ragged, values)
    for _ in range(SEASONAL_ITERATIONS):
        trend, season = decompose_classical(series, fill_nan_with_zero(filled), period, is_multiplicative)
        adjusted = interpolate_linear(ragged, remove_component(values, season, is_ratio))
        filled = np.where(np.isnan(values), np.where(is_ratio, adjusted * season, adjusted + season), values)
    return filled, ragged.sum((values - np.where(is_ratio, trend * season, trend + season)) ** 2)


def _find_observed_neighbors(ragged: Ragged, values: FloatArray) -> tuple[IntArray, IntArray, IntArray]:
    """Return the indices of the missing values, and of the previous and next observations (else their own index)."""
    missing = np.flatnonzero(np.isnan(values))
    series = np.searchsorted(ragged.offsets, missing, side="right") - 1
    ranks = missing - np.arange(len(missing))  # constant within a run of missing values
    before, after = ranks + np.searchsorted(ranks, ranks) - 1, ranks + np.searchsorted(ranks, ranks, "right")
    return (
        missing,
        np.where(before >= ragged.offsets[series], before, missing),
        np.where(after < ragged.offsets[series + 1], after, missing),
    )
