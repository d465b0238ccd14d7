"""Leave-one-out STL seasonal components, and the shrinkage factors fitted to them.

The seasonal component S at t is a weighted average in which y[t] has leverage L, so the remainder r understates
the forecast error. As for any linear smoother, the component without y[t] is S - r L / (1 - L).
"""

import numpy as np

from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.ragged import Ragged, fill_nan_with_zero
from skedast.stats.stl import STLComponents, STLConfig

MAX_LEVERAGE = 0.9
MIN_DIFFERENCE_FRACTION = 0.25  # of the observed values; with fewer differences, the levels are used
COORDINATE_DESCENT_ITERATIONS = 3  # each iteration updates one factor at a time


def compute_held_out_seasons(
    values: FloatArray, ragged: Ragged, components: STLComponents, periods: tuple[int, ...], config: STLConfig
) -> FloatArray:
    """Return the leave-one-out seasonal components, as (period, value)."""
    pairs = zip(periods, config.seasonal_windows, strict=True)
    leverage = np.array([_compute_loess_leverage(ragged, *pair, config.seasonal_degree) for pair in pairs])
    # Missing values in other cycles increase the leverage.
    leverage /= leverage + (1 - leverage) * ragged.repeat_per_value(ragged.count(values) / ragged.lengths)
    # Only a robustness weight of 0 removes the leverage: scaling it by other weights would understate the errors.
    leverage = np.minimum(leverage * (components.weights > 0), MAX_LEVERAGE)
    remainder = fill_nan_with_zero(values - components.trend - components.seasons.sum(axis=0))
    # The longest period was fitted last, so its correction is applied first.
    return components.seasons - remainder * leverage / np.cumprod(1 - leverage[::-1], axis=0)[::-1]


def fit_shrinkage_factors(ragged: Ragged, detrended: FloatArray, terms: FloatArray) -> FloatArray:
    """Return factors in [0, 1], as (term, series). They are fitted to differences, as smoothing tracks the level."""
    residuals = ragged.diff(detrended)
    is_sparse = ragged.repeat_per_value(ragged.count(residuals) < MIN_DIFFERENCE_FRACTION * ragged.count(detrended))
    residuals = np.where(is_sparse, detrended, residuals)
    changes = [np.where(np.isnan(residuals), 0.0, np.where(is_sparse, x, ragged.diff(x))) for x in terms]
    residuals = fill_nan_with_zero(residuals)
    factors, norms = np.zeros((len(terms), len(ragged))), [ragged.sum(change * change) for change in changes]
    for _ in range(COORDINATE_DESCENT_ITERATIONS):
        for factor, change, norm in zip(factors, changes, norms, strict=True):
            step = np.clip(ragged.sum(residuals * change) / np.where(norm > 0, norm, np.inf), -factor, 1 - factor)
            factor += step
            residuals -= ragged.repeat_per_value(step) * change
    return factors


def _compute_loess_leverage(ragged: Ragged, period: int, window: int, degree: int) -> FloatArray:
    """Return the weight of each value in its own loess fit within its cycle-subseries."""
    before = ragged.step_indices // period
    after = (ragged.repeat_per_value(ragged.lengths) - 1 - ragged.step_indices) // period
    counts: IntArray = np.minimum(before + after + 1, window)
    max_count = int(counts.max())
    count, index, neighbor = np.ogrid[: max_count + 1, : max_count // 2 + 1, :max_count]
    distance, bandwidth = neighbor - index, np.maximum(count - 1 - index + (window - count) // 2, 1)
    weights = np.maximum(1 - (np.abs(distance) / bandwidth) ** 3, 0) ** 3 * (neighbor < count)
    total, moment, square = ((weights * distance**power).sum(axis=2) for power in range(3))
    with np.errstate(divide="ignore", invalid="ignore"):
        table = square / (total * square - moment**2) if degree else 1 / total
    return table[counts, np.minimum(np.minimum(before, after), max_count // 2)]
