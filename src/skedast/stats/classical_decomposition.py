"""Classical decomposition (Hyndman and Athanasopoulos, 2021, section 3.4).

The trend is the centered moving average over one period. The seasonal component is the mean difference from
the trend, or ratio to it, at each season index.
"""

import numpy as np

from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.jit import kernel
from skedast.numerics.kernel_panel import KernelPanel, fill_season_indices, get_series_values
from skedast.numerics.ragged import Ragged
from skedast.stats.seasonal import compute_centered_average, compute_seasonal_factors

MIN_CYCLES = 2


def decompose_classical(
    series: KernelPanel, filled: FloatArray, period: int, is_multiplicative: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return the trend of `filled` (the imputed values), and the seasonal component of the observed values.

    With fewer than MIN_CYCLES cycles, the seasonal component is 0 (additive) or 1 (multiplicative).
    """
    ragged = Ragged(series.offsets)
    has_season = ragged.count(series.values) >= MIN_CYCLES * period
    trend, season, max_length = np.empty(len(filled)), np.empty(len(filled)), int(ragged.lengths.max())
    season_indices, factors = np.empty(max_length, np.int64), np.empty((2, min(period, max_length)))
    _fill_trend_and_season(
        series, filled, period, has_season, is_multiplicative, season_indices, factors, trend, season
    )
    return trend, season


def remove_component(values: FloatArray, component: FloatArray, is_multiplicative: BoolArray) -> FloatArray:
    return (
        np.divide(values, component, out=values - component, where=is_multiplicative)
        if is_multiplicative.any()
        else values - component
    )


@kernel
def _fill_trend_and_season(
    series: KernelPanel,
    filled: FloatArray,
    period: int,
    has_season: BoolArray,
    is_multiplicative: BoolArray,
    season_indices: IntArray,
    factors: FloatArray,
    trends: FloatArray,
    seasons: FloatArray,
) -> None:
    for index in range(len(is_multiplicative)):
        start, stop, y = series.offsets[index], series.offsets[index + 1], get_series_values(series, index)
        trend, season = trends[start:stop], seasons[start:stop]
        compute_centered_average(filled[start:stop], period, trend)
        if has_season[index]:
            fill_season_indices(series, index, period, len(y), season_indices)
            compute_seasonal_factors(y, trend, season_indices, is_multiplicative[index], factors[0], factors[1])
        for t in range(len(y)):
            season[t] = factors[0, season_indices[t]] if has_season[index] else 1.0 * is_multiplicative[index]
