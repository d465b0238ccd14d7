"""The panel's common factor, which supplies seasonality to short or noisy series."""

from typing import NamedTuple

import numpy as np

from skedast.models.auto.preprocessing.pipeline import PreprocessedWindows
from skedast.models.auto.preprocessing.windows import ContextWindows
from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.arrays import FloatArray, concatenate_ranges


class CommonFactor(NamedTuple):
    """The cross-sectional mean of the log changes at each calendar position from `start_position`."""

    start_position: int
    log_changes: FloatArray

    @staticmethod
    def from_windows(histories: list[PreprocessedWindows]) -> CommonFactor:
        panels = [history.windows.panel for history in histories]
        times = np.concatenate([concatenate_ranges(panel.starts, panel.lengths) for panel in panels])
        changes = np.concatenate([history.compute_log_changes() for history in histories])
        start, is_known = int(times.min()), ~np.isnan(changes)
        totals, counts = (np.bincount(times - start, weights) for weights in (np.nan_to_num(changes), is_known))
        return CommonFactor(start, totals / np.maximum(counts, 1))

    def align_to_windows(self, windows: ContextWindows, time_scales: TimeScales) -> FloatArray:
        """Return the factor's level at the time of each value. Beyond its end, the last cycle of changes repeats."""
        times = concatenate_ranges(windows.panel.starts - self.start_position, windows.panel.lengths)
        count = len(self.log_changes)
        period = next((period for period in (time_scales.long_period, time_scales.short_period) if period <= count), 1)
        cycles, phases = np.divmod(np.maximum(times - count, -1), period)
        levels = np.cumsum(self.log_changes)
        extrapolated = levels[count - period + phases] + (cycles + 1) * self.log_changes[-period:].sum()
        return np.where(times < count, levels[np.clip(times, 0, count - 1)], extrapolated)
