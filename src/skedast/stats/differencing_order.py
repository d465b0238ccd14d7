"""Selection of the differencing order (Hyndman and Athanasopoulos, 2021, section 9.1)."""

import numpy as np

from skedast.data.panel import Panel
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.ragged import Ragged
from skedast.stats.unit_root import KPSS_CRITICAL_VALUES, KPSS_LEVELS, run_kpss_test

SEASONAL_STRENGTH_THRESHOLD = 0.64
MAX_DIFFERENCES = 2


def select_seasonal_difference_order(panel: Panel, strength: FloatArray) -> IntArray:
    """Return 1 where the seasonal `strength` exceeds SEASONAL_STRENGTH_THRESHOLD, else 0."""
    return ((strength > SEASONAL_STRENGTH_THRESHOLD) & (panel.observed > 2 * panel.period + 1)).astype(np.int64)


def apply_differences(ragged: Ragged, values: FloatArray, orders: IntArray, lag: int = 1) -> FloatArray:
    """Difference each series `orders[series]` times. Leading NaN values preserve its length."""
    for order in range(orders.max()):
        values = np.where(ragged.repeat_per_value(orders > order), ragged.diff(values, lag), values)
    return values


def select_difference_order(ragged: Ragged, values: FloatArray, is_conservative: bool = False) -> IntArray:
    """Return the number of differences after which the short-lag KPSS test does not reject at the 5% level.

    If `is_conservative`, a second difference requires the 1% level, because it extrapolates the latest slope
    indefinitely.
    """
    orders, is_active = np.zeros(len(ragged), np.int64), np.ones(len(ragged), bool)
    magnitude = ragged.mean(np.abs(values))
    for order in range(MAX_DIFFERENCES):
        lags = (3 * np.sqrt(ragged.count(values)) / 13).astype(np.int64)
        is_active &= ragged.mean(np.abs(ragged.center(values))) > 1e-12 * magnitude  # nonconstant beyond rounding error
        critical = KPSS_CRITICAL_VALUES["constant"][KPSS_LEVELS.index(0.01 if is_conservative and order else 0.05)]
        is_active &= run_kpss_test(ragged, values, "constant", lags)["statistic"] > critical
        if not is_active.any():
            break
        orders, values = orders + is_active, ragged.diff(values)
    return orders
