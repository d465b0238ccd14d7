"""The outliers and level shifts of a context window that leave its range, so that no training row resembles them."""

from dataclasses import replace

import numpy as np

from skedast.models.auto.direct.layout import DirectWindows, TargetRows
from skedast.models.auto.preprocessing.cleaning import expand_structural_zeros
from skedast.models.auto.preprocessing.pipeline import PreprocessedWindows
from skedast.models.auto.preprocessing.windows import ContextWindows
from skedast.numerics.arrays import FloatArray

NEW_LEVEL_RAMP = (0.5, 0.9)  # the fraction of a window that follows a level shift


def mask_extreme_outliers(history: PreprocessedWindows) -> ContextWindows:
    """Return the windows with NaN for each outlier that preprocessing removed, if it is outside the inliers' range."""
    panel, ragged, is_structural_zero = history.windows.panel, history.ragged, history.is_structural_zero
    if not history.cleaned.outlier_counts.any():
        return history.windows
    is_inlier = ~np.isnan(history.cleaned.values) | expand_structural_zeros(panel, is_structural_zero)
    inliers = panel.with_values(np.where(is_inlier, panel.values, np.nan))
    low, high = ragged.repeat_per_value(inliers.minima), ragged.repeat_per_value(inliers.maxima)
    values = np.where((panel.values < low) | (panel.values > high), np.nan, panel.values)
    return replace(history.windows, panel=panel.with_values(values, has_true_zero=True))


def compute_level_reliability(history: PreprocessedWindows, windows: DirectWindows, rows: TargetRows) -> FloatArray:
    """Return a factor from 0 to 1 on each row's weights, which is low if the series has left its earlier range.

    The members' slow running means and the response curves keep the old level long after a shift.
    """
    panel = history.windows.panel
    latest = panel.values[panel.offsets[rows.windows] + rows.lengths - 1]
    is_clipped = np.abs(latest - windows.values[rows.windows, rows.lengths - 1]) > 0
    # The members were trained with the spikes, which the event model adds separately.
    has_spikes = np.isin(rows.windows, panel.series_indices[history.spikes.indices])
    reliability = np.where(is_clipped | has_spikes, 0.0, 1.0)
    for index in np.flatnonzero(history.cleaned.is_shift).tolist():
        window = panel.series_indices[index]
        before, after = panel.values[panel.offsets[window] : index], panel.values[index : panel.offsets[window + 1]]
        if not np.nanmin(before) <= np.nanmedian(after) <= np.nanmax(before):
            is_later = (rows.windows == window) & (rows.lengths > len(before))
            reliability[is_later] *= np.interp(1 - len(before) / rows.lengths[is_later], NEW_LEVEL_RAMP, [0, 1])
    return reliability
