"""Errors of totals over the horizon at past origins, which reveal a common error that one-step errors lack.

A model that adapts slowly, or has a small bias, errs in the same direction for many series and many steps. That is
too weak to show in one step, but it dominates the error of a large sum.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from skedast.data.origins import Origins, make_origins
from skedast.data.panel import Panel
from skedast.numerics.arrays import FloatArray

if TYPE_CHECKING:
    from skedast.distributions.forecast import Forecast

type ForecastFunction = Callable[[Panel, Origins, int], Forecast]

ORIGIN_COUNT, MIN_ORIGIN_COUNT, PRIOR_ORIGIN_COUNT = 12, 3, 8
MIN_SERIES_COUNT, MIN_SAMPLE_SIZE, MIN_SAMPLE_FRACTION = 16, 64, 1 / ORIGIN_COUNT
MIN_HISTORY_LENGTH, MIN_HISTORY_FRACTION = 12, 0.25
MAX_ABS_ERROR = 6.0  # in standard deviations; a lower limit would bias skewed errors
SQUARED_Z_THRESHOLD = 3.0


def compute_backtest_errors(
    forecast_from: ForecastFunction, panel: Panel, cutoff: int, horizon: int, series_count: int
) -> FloatArray:
    """Return the (series, origin, 2) errors of totals over the periods of `horizon` steps before `cutoff`, and scales.

    Only a sample of the `series_count` series of the complete panel is forecast. The other entries are NaN.
    """
    errors = np.full((len(panel), ORIGIN_COUNT, 2), np.nan)
    is_sampled = panel.id_hashes / 2.0**64 <= max(MIN_SAMPLE_SIZE / series_count, MIN_SAMPLE_FRACTION)
    lengths = cutoff - panel.starts[:, None] - horizon * np.arange(ORIGIN_COUNT, 0, -1)
    min_lengths = np.maximum(MIN_HISTORY_FRACTION * (cutoff - panel.starts), MIN_HISTORY_LENGTH)
    is_used = is_sampled[:, None] & (lengths >= min_lengths[:, None]) & (lengths + horizon <= panel.lengths[:, None])
    if series_count < MIN_SERIES_COUNT or not is_used.any():
        return errors
    origins = make_origins(panel, is_used.nonzero()[0], lengths[is_used])
    forecast = forecast_from(panel, origins, horizon)
    joint = forecast.joint
    means, stds = forecast.evaluate_in_chunks(
        lambda rows: np.dstack([joint.mean(rows), joint.std(rows)]), 2, 50 * horizon
    )
    differences = panel.values[(panel.offsets[origins.series] + origins.lengths)[:, None] + np.arange(horizon)] - means
    scales = np.sqrt(np.where(np.isnan(differences), 0, stds**2).sum(axis=1))
    errors[is_used] = np.where(scales > 0, [np.nansum(differences, axis=1), scales], np.nan).T
    return errors


def estimate_excess_correlation(errors: FloatArray, weights: FloatArray, expected: float) -> float:
    """Return by how much the mean correlation of the rows of `errors` exceeds `expected`, shrunk by its significance.

    A pair of rows counts as the product of their `weights`. The errors are not centered, so that a common bias counts.
    """
    sizes = np.count_nonzero(~np.isnan(errors), axis=0)
    is_used = sizes >= max(sizes.max() / 2, MIN_SERIES_COUNT / 2)
    errors = errors[:, is_used]
    if is_used.sum() < MIN_ORIGIN_COUNT or not np.nan_to_num(errors).any():
        return 0.0
    # A series' scale comes from its other errors, because dividing by an error's own size would bias skewed errors.
    squares, counts = np.nan_to_num(errors) ** 2, np.count_nonzero(~np.isnan(errors), axis=1, keepdims=True)
    row_squares = squares.sum(axis=1, keepdims=True)
    typical = np.median((row_squares / np.maximum(counts, 1))[row_squares > 0])
    variances = (row_squares - squares + PRIOR_ORIGIN_COUNT * typical) / (counts - 1 + PRIOR_ORIGIN_COUNT)
    errors = np.clip(errors / np.sqrt(variances), -MAX_ABS_ERROR, MAX_ABS_ERROR)
    errors, cell_weights = errors * weights[:, None], ~np.isnan(errors) * weights[:, None]
    sums, squares = np.nansum(errors, axis=0), np.nansum(errors**2, axis=0)
    sizes = np.maximum(cell_weights.sum(axis=0) ** 2 / (cell_weights**2).sum(axis=0), 2)
    excess = (sums**2 - squares).sum() / ((sizes - 1) @ squares) - expected
    # The variance of the sum is proportional to `specific + expected`, and its estimate is a chi-square.
    specific, expected = 1 / (sizes.mean() - 1), max(expected, 0)
    squared_z = (excess / (specific + expected)) ** 2 * len(sizes) / 2
    # Less evidence is required of series that are already known to be correlated.
    threshold = SQUARED_Z_THRESHOLD * specific / (specific + expected)
    return float(max(excess, 0) * (1 - threshold / max(squared_z, threshold)))
