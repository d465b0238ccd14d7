"""Standard errors of the differences between two models' mean losses.

Losses are first summed over each forecast's steps, which allows any dependence between steps. The variance is
then clustered by series and by time (Cameron, Gelbach and Miller, 2011), with a Bartlett kernel over time
(Newey and West, 1987).
"""

from typing import NamedTuple

import numpy as np
from scipy.fft import dct

from skedast.evaluation.backtest_splits import BacktestSplits
from skedast.numerics.arrays import FloatArray, IntArray

MIN_EFFECTIVE_CLUSTERS = 4  # required before serial dependence is estimated from the data
MIN_STEP_COUNT, COSINE_COUNT_FACTOR = 6, 0.4  # n steps use COSINE_COUNT_FACTOR * n^(2/3) cosines


class LossDifferences(NamedTuple):
    """One element per group. `standard_error` is NaN for a group with a single forecast."""

    difference: FloatArray
    standard_error: FloatArray
    df: FloatArray  # approximate, for Student's t


def estimate_loss_differences(
    splits: BacktestSplits, differences: FloatArray, weights: FloatArray, groups: IntArray, count: int
) -> LossDifferences:
    """Return sum(`differences`) / sum(`weights`) in each of `count` groups, with its standard error.

    Both are by origin, and `differences` is already weighted.
    """
    totals = np.bincount(groups, weights, count)
    config, rows = splits.config, np.flatnonzero(((weights > 0) | (differences != 0)) & (totals[groups] > 0))
    groups, series, times = groups[rows], splits.origins.series[rows], splits.forecast_starts[rows]
    fractions, terms = weights[rows] / totals[groups], differences[rows] / totals[groups]
    mean = np.where(totals > 0, np.bincount(groups, terms, count), np.nan)
    if not len(rows):
        return LossDifferences(mean, mean, mean)
    scale = np.zeros(count)
    np.maximum.at(scale, groups, np.abs(terms))  # so that squares neither overflow nor underflow
    residuals = (terms - fractions * mean[groups]) / np.where(scale > 0, scale, 1)[groups]

    def compute_variance(positions: IntArray, width: int) -> tuple[FloatArray, FloatArray]:
        """Return the variance, bias-corrected for demeaning, and 1 / the effective number of clusters."""
        squares, overlap = _compute_bartlett_sums(groups, positions, width, np.array([residuals, fractions]), count)
        return squares / np.where(overlap < 1 - 1e-9, 1 - overlap, np.nan), overlap

    by_series, series_overlap = compute_variance(series, 1)
    by_origin, _ = compute_variance(rows, 1)
    # With few windows, their correlation is assumed to be the fraction of steps by which they overlap.
    windows = splits.window_numbers[rows] * config.step
    (by_window, self_overlap), (_, overlap) = compute_variance(windows, 1), compute_variance(windows, config.horizon)
    with np.errstate(divide="ignore", invalid="ignore"):
        inflation = np.where(overlap < 1 - 1e-9, overlap * (1 - self_overlap) / (self_overlap * (1 - overlap)), 1)
        by_time = by_window * inflation
        # With many, it is estimated. The wider bandwidth also captures a slowly varying loss difference.
        for width in (config.horizon, 2 * config.horizon + config.step * round(config.windows**0.5 - 2)):
            estimated, time_overlap = compute_variance(times, max(width, config.horizon))
            by_time = np.fmax(by_time, np.where(time_overlap * MIN_EFFECTIVE_CLUSTERS <= 1, estimated, np.nan))
        variance = np.fmax(np.fmax(by_series, by_time), by_series + by_time - by_origin * inflation)
        clusters = 1 / np.minimum(np.where(by_series >= np.nan_to_num(by_time), series_overlap, 1), overlap)
    return LossDifferences(mean, scale * np.sqrt(np.where(totals > 0, variance, np.nan)), np.maximum(clusters - 1, 1))


def estimate_step_differences(differences: FloatArray, weights: FloatArray) -> LossDifferences:
    """Return sum(`differences`) / sum(`weights`) over the steps of one forecast, with its standard error.

    The variance is the mean square of the lowest cosine coefficients, which allows for autocorrelation.
    """
    total, mean = weights.sum(), differences.sum(keepdims=True) / weights.sum()
    residuals = (differences - mean * weights) / total
    count = round(COSINE_COUNT_FACTOR * len(residuals) ** (2 / 3))
    error = np.hypot.reduce(dct(residuals, norm="ortho")[1 : count + 1]) * np.sqrt(len(residuals) / count)
    return LossDifferences(mean, np.array([error]), np.array([count], float))


def _compute_bartlett_sums(
    groups: IntArray, positions: IntArray, width: int, values: FloatArray, count: int
) -> FloatArray:
    """Return the sum of a * b * max(1 - distance / width, 0) over pairs, per row of `values` and group.

    This equals a sum of squared moving sums, which change only where a value enters or leaves the window.
    """
    groups, positions = np.tile(groups, 2), np.append(positions, positions + width)
    order = np.lexsort((positions, groups))
    groups, moving = groups[order], np.cumsum(np.hstack([values, -values])[:, order], axis=1)[:, :-1]
    spans = np.diff(positions[order]) * (groups[1:] == groups[:-1]) / width
    return np.array([np.bincount(groups[:-1], row**2 * spans, count) for row in moving])
