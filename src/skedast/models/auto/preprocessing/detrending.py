"""Remove local means and the weekly pattern, so that no trend or season is attributed to a covariate."""

import numpy as np

from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.arrays import BoolArray, FloatArray
from skedast.numerics.jit import kernel

MIN_CYCLES, DEFAULT_DETREND_WINDOW = 4, 13


def get_detrend_window(time_scales: TimeScales) -> int:
    if time_scales.long_period == time_scales.short_period:
        return DEFAULT_DETREND_WINDOW
    return time_scales.frequent_period * (1 if time_scales.steps_per_day > 1 else MIN_CYCLES)


def remove_trend_and_season(
    rows: FloatArray, is_observed: BoolArray, time_scales: TimeScales
) -> tuple[FloatArray, FloatArray]:
    """Subtract moving and seasonal means from `(window, row, time)` values. Return the residuals and seasonal means."""
    residuals, profiles = np.empty(rows.shape), np.zeros((*rows.shape[:2], time_scales.frequent_period))
    _subtract_means(
        np.ascontiguousarray(rows), is_observed.astype(float), get_detrend_window(time_scales), residuals, profiles
    )
    return residuals, profiles


@kernel
def _subtract_means(
    rows: FloatArray, weights: FloatArray, width: int, residuals: FloatArray, profiles: FloatArray
) -> None:
    span, period = rows.shape[2], profiles.shape[2]
    # The running sums continue for `width` steps after the end, so that the loops need no bounds and vectorize.
    totals, counts, means = np.zeros(span + width), np.zeros(span + width), np.zeros(span + width // 2)
    phase_counts, later_totals, later_counts = np.zeros(period), totals[width:], counts[width:]
    centered_means = means[width // 2 :]
    for window in range(len(rows)):
        weight, count = weights[window], 0.0
        phase_counts[:] = 0
        for t in range(span + width):
            counts[t] = count
            count += weight[t] if t < span else 0.0
        for t in range(span):
            phase_counts[t % period] += weight[t]
        for row in range(rows.shape[1]):
            values, residual, profile, total = rows[window, row], residuals[window, row], profiles[window, row], 0.0
            for t in range(span):
                totals[t] = total
                total += values[t] * weight[t]
            totals[span:] = total
            for t in range(span):
                centered_means[t] = (later_totals[t] - totals[t]) / max(later_counts[t] - counts[t], 1.0)
            means[: width // 2] = centered_means[0]
            for t in range(span):
                residual[t] = weight[t] * (values[t] - means[t])
            for phase in range(period):
                if phase_counts[phase] >= MIN_CYCLES:
                    total = 0.0
                    for index in range(np.uintp(phase), np.uintp(span), np.uintp(period)):
                        total += residual[index]
                    profile[phase] = mean = total / phase_counts[phase]
                    for index in range(np.uintp(phase), np.uintp(span), np.uintp(period)):
                        residual[index] -= weight[index] * mean
