"""Rolling means and standard deviations, at a cost that is independent of the window size.

A series is split into blocks of the window size, so that each window is a suffix of one block and a prefix of the
next (van Herk, 1992). No value is subtracted from a running sum, so an extreme value leaves no rounding error.
"""

import math

import numpy as np

from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import kernel
from skedast.numerics.ragged import Ragged

ALIGNMENTS = ("trailing", "centred", "leading")


def compute_rolling_mean(ragged: Ragged, values: FloatArray, window: int, align: str, min_count: int) -> FloatArray:
    """Return NaN where a window has fewer than `min_count` values. An even centered window gives the 2 x m average."""
    leads = {"trailing": {0}, "centred": {(window - 1) // 2, window // 2}, "leading": {window - 1}}[align]
    means = [_compute_rolling_statistic(ragged, values, window, lead, min_count, is_std=False) for lead in leads]
    return means[0] if len(means) == 1 else (means[0] + means[1]) / 2


def compute_rolling_std(ragged: Ragged, values: FloatArray, window: int, min_count: int) -> FloatArray:
    """Return the sample standard deviation of the trailing window."""
    return _compute_rolling_statistic(ragged, values, window, 0, min_count, is_std=True)


def compute_smoothed_levels(
    ragged: Ragged, values: FloatArray, alphas: FloatArray, starts: FloatArray | None
) -> FloatArray:
    """Apply level += alpha (y - level), skipping missing values. `starts` defaults to the first observations."""
    levels = np.array(values)
    _smooth_in_place(ragged.offsets, alphas, np.full(len(ragged), np.nan) if starts is None else starts, levels)
    return levels


@kernel
def _smooth_in_place(offsets: IntArray, alphas: FloatArray, starts: FloatArray, values: FloatArray) -> None:
    for index in range(len(alphas)):
        level, alpha = starts[index], alphas[index]
        for t in range(offsets[index], offsets[index + 1]):
            if not math.isnan(values[t]):
                level = values[t] if math.isnan(level) else level + alpha * (values[t] - level)
            values[t] = level


def _compute_rolling_statistic(
    ragged: Ragged, values: FloatArray, window: int, ahead: int, min_count: int, is_std: bool
) -> FloatArray:
    result, tails = np.empty(len(values)), np.empty((min(window, 2 * int(ragged.lengths.max())) + 1, 3))
    values = np.require(values, requirements=["C", "W"])
    _fill_rolling_statistic(ragged.offsets, values, window - 1 - ahead, ahead, min_count, is_std, tails, result)
    return result


@kernel
def _fill_rolling_statistic(
    offsets: IntArray,
    values: FloatArray,
    behind: int,
    ahead: int,
    min_count: int,
    is_std: bool,
    tails: FloatArray,
    results: FloatArray,
) -> None:
    """Fill `results`. tails[k] is the count, sum and sum of squares about `origin` of the k values before the block."""
    for index in range(len(offsets) - 1):
        y, result = values[offsets[index] : offsets[index + 1]], results[offsets[index] : offsets[index + 1]]
        lead, origin = min(ahead, len(y) - 1), 0.0
        width = min(behind, len(y) - 1) + 1 + lead
        for block in range(0, len(y) + lead, width):
            # Centering on a value in the window avoids cancellation, and gives exactly 0 for a constant.
            for t in range(min(block, len(y) - 1), max(block - width, -1), -1):
                if not math.isnan(y[t]):
                    origin = y[t]
                    break
            count = total = squares = 0.0
            for k in range(width):
                t = block - k
                if k > 0 and 0 <= t < len(y) and not math.isnan(y[t]):
                    count, total, squares = count + 1, total + (y[t] - origin), squares + (y[t] - origin) ** 2
                tails[k, 0], tails[k, 1], tails[k, 2] = count, total, squares
            count = total = squares = 0.0
            for t in range(block, min(block + width, len(y) + lead)):
                if t < len(y) and not math.isnan(y[t]):
                    count, total, squares = count + 1, total + (y[t] - origin), squares + (y[t] - origin) ** 2
                if t >= lead:
                    k = width - 1 - (t - block)
                    size, window_sum = count + tails[k, 0], total + tails[k, 1]
                    if size < min_count:
                        result[t - lead] = math.nan
                    elif is_std:
                        variance = (squares + tails[k, 2] - window_sum * window_sum / size) / (size - 1)
                        result[t - lead] = math.sqrt(max(variance, 0.0))
                    else:
                        result[t - lead] = origin + window_sum / size
