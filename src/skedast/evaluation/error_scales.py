"""The error scale and volatility regime of each origin, computed from its history."""

import math

import numpy as np

from skedast.core.estimate import map_origin_chunks
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import jit_inline, kernel

REGIMES = ("calm", "normal", "wild")
RECENT_STEP_COUNT, MIN_SEASONAL_CYCLES, MAX_COMPARED_WINDOWS = 12, 4, 100


def compute_scales_and_regimes(panel: Panel, origins: Origins) -> tuple[FloatArray, IntArray]:
    """Return each origin's scale, and its index into REGIMES.

    The scale is the mean absolute seasonal difference, or first difference if there is no seasonal one yet.
    The regime is the tercile of the latest window's mean absolute difference among those of earlier windows.
    """
    scales, ranks = np.empty((2, len(origins.series)))
    values = panel.to_kernel_panel().values

    def fill_chunk(rows: slice) -> None:
        chunk = origins.take_rows(rows)
        cumulative = np.zeros((2, 2, int(chunk.lengths.max()) + 1))
        _fill_scales_and_ranks(values, panel.offsets, chunk, panel.period, cumulative, scales[rows], ranks[rows])

    map_origin_chunks(fill_chunk, origins, MAX_COMPARED_WINDOWS)
    return scales, (ranks >= 1 / 3).astype(np.int64) + (ranks > 2 / 3)


@jit_inline
def _compute_mean_abs_change(cumulative: FloatArray, kind: int, start: int, stop: int) -> float:
    count = cumulative[kind, 1, stop] - cumulative[kind, 1, start]
    return (cumulative[kind, 0, stop] - cumulative[kind, 0, start]) / count if count else math.nan


@kernel
def _fill_scales_and_ranks(
    values: FloatArray,
    offsets: IntArray,
    origins: Origins,
    period: int,
    cumulative: FloatArray,
    scales: FloatArray,
    ranks: FloatArray,
) -> None:
    """`cumulative` accumulates absolute differences, with axes (first or seasonal, sum or count, time)."""
    t = 0
    for row in range(len(scales)):
        start, length = offsets[origins.series[row]], origins.lengths[row]
        if row and origins.series[row] != origins.series[row - 1]:
            t = 0
        while t < length:
            for kind in range(2):
                lag = period if kind else 1
                change = abs(values[start + t] - values[start + t - lag]) if t >= lag else math.nan
                cumulative[kind, 0, t + 1] = cumulative[kind, 0, t] + (change if change >= 0 else 0.0)
                cumulative[kind, 1, t + 1] = cumulative[kind, 1, t] + (change >= 0)
            t += 1
        scales[row] = _compute_mean_abs_change(cumulative, 1 if cumulative[1, 1, length] else 0, 0, length)

        kind = 1 if length >= MIN_SEASONAL_CYCLES * period else 0
        lag = period if kind else 1
        span, below, compared = max(RECENT_STEP_COUNT, lag), 0.0, 0
        recent = _compute_mean_abs_change(cumulative, kind, max(length - span, 0), length)
        for stop in range(length - span, span + lag - 1, -1 - length // MAX_COMPARED_WINDOWS):
            earlier = _compute_mean_abs_change(cumulative, kind, stop - span, stop)
            if earlier + recent >= 0:
                below += 0.5 if abs(earlier - recent) <= 1e-9 * recent else 1.0 * (earlier < recent)
                compared += 1
        ranks[row] = below / compared if compared else 0.5
