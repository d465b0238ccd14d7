"""List the outliers and level shifts that preprocessing removes from each series' latest window."""

from typing import TYPE_CHECKING

import numpy as np

from skedast.data.anomalies import AnomalyList
from skedast.data.origins import get_latest_origins, make_origins
from skedast.data.panel import Panel
from skedast.data.panel_subsets import get_clock_shifts
from skedast.data.status import MAX_SHORT_SERIES_LENGTH
from skedast.models.auto.preprocessing.preprocessor import BLOCK_SIZE
from skedast.numerics.arrays import IntArray
from skedast.numerics.threads import limit_blas_threads, map_chunks

if TYPE_CHECKING:
    from skedast.models.auto.estimate import AutoEstimate


def list_cleaned_values(estimate: AutoEstimate, panel: Panel) -> AnomalyList:
    origins = get_latest_origins(panel).take_rows(np.flatnonzero(panel.observed > MAX_SHORT_SERIES_LENGTH))
    clock_shifts = get_clock_shifts(panel)
    local_positions = np.maximum.accumulate(np.arange(len(clock_shifts)) + clock_shifts)

    def find_steps(start: int, stop: int) -> IntArray:
        """Return the series, the step and whether it starts a shift, for each anomaly."""
        history = estimate.preprocessor.preprocess(panel, origins.take_rows(slice(start, stop)), clock_shifts)
        windows, steps, is_closed = history.windows.panel, history.ragged.step_indices, history.is_structural_zero
        is_outlier = np.isnan(history.cleaned.values) & ~np.isnan(windows.values)
        is_outlier &= ~is_closed[windows.series_indices, steps % is_closed.shape[1]]
        is_outlier[history.spikes.indices] = False  # those are forecast to recur
        indices = np.flatnonzero(is_outlier | history.cleaned.is_shift)
        rows = windows.series_indices[indices]
        series, positions = history.windows.series[rows], windows.starts[rows] + steps[indices]
        positions = np.searchsorted(local_positions, positions) if len(clock_shifts) else positions
        return np.array([series, positions - panel.starts[series], history.cleaned.is_shift[indices]])

    blocks = [np.zeros((3, 0), np.int64)]
    if len(origins.series):
        with limit_blas_threads():
            blocks += map_chunks(find_steps, estimate.preprocessor.compute_cost_offsets(origins), BLOCK_SIZE)
    series, steps, is_shift = np.concatenate(blocks, axis=1)
    expected, starts = np.full(len(series), np.nan), make_origins(panel, series, steps)
    if len(rows := np.flatnonzero(starts.trailing_missing < starts.lengths)):
        expected[rows] = estimate.predict_location_scale(panel, starts.take_rows(rows), 1)[0, :, 0]
    kinds = np.where(is_shift, "level_shift", "outlier")
    return AnomalyList(panel.offsets[series] + steps, kinds, expected, np.ones(len(series)))
