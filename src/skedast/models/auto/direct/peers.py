"""The latest errors of the other series in a small panel, which may lead the series that is forecast."""

from dataclasses import dataclass

import numpy as np

from skedast.data.panel import Panel
from skedast.data.panel_subsets import get_clock_shifts
from skedast.data.series_hash import HashArray
from skedast.models.auto.direct.layout import DirectLayout, DirectWindows, TargetRows
from skedast.models.auto.direct.running_means import compute_running_mean, lag_values
from skedast.numerics.arrays import FloatArray, IntArray, concatenate_ranges

MAX_SEPARATE_PEERS = 8  # the signals of more series are averaged
CHANGE_LAG = 3


@dataclass(frozen=True)
class PeerHistory:
    """The fitted values of every series. They are stored so that a block of the panel has the same forecasts."""

    keys: HashArray
    start_position: int  # on the local clock
    values: FloatArray  # (series, time)

    @staticmethod
    def from_panel(panel: Panel, layout: DirectLayout) -> PeerHistory | None:
        if not len(layout.series_keys):
            return None
        start = max(int(panel.starts.min()), int(panel.ends.max()) - layout.history_length)
        return PeerHistory(layout.series_keys, start, _align_values(panel, layout.series_keys, start))

    def compute_signals(self, panel: Panel, layout: DirectLayout, positions: IntArray) -> FloatArray:
        """Return standardized errors at `positions`, or 0 where a series has no value. `panel` adds later values."""
        stop = self.start_position + self.values.shape[1]
        values = self.values
        if positions.max(initial=0) >= stop:
            values = np.hstack([values, _align_values(panel, self.keys, stop)])
        times = positions - self.start_position
        is_stored, times = (times >= 0) & (times < values.shape[1]), times.clip(0, values.shape[1] - 1)
        period, long_period, memory = layout.period, layout.time_scales.long_period, layout.memory
        scale = compute_running_mean(np.abs(values - compute_running_mean(values, 4 * memory)), 64 * memory)[:, times]
        errors, long_errors = (
            values - lag_values(compute_running_mean(values, count, lag), lag)
            for count, lag in ((6, period), (4, long_period))
        )
        signals = [
            errors,
            long_errors,
            compute_running_mean(long_errors, memory / 2) + 0 * values,
            values - lag_values(values, CHANGE_LAG),
        ]
        scores = np.arcsinh(np.array([signal[:, times] for signal in signals]) / np.where(scale > 0, 2 * scale, np.inf))
        scores = np.nan_to_num(scores) * is_stored
        return np.concatenate(scores) if len(values) <= MAX_SEPARATE_PEERS else scores.mean(axis=1)


def compute_peer_signals(
    peers: PeerHistory | None, panel: Panel, layout: DirectLayout, windows: DirectWindows, rows: TargetRows
) -> FloatArray:
    """Return the `(signal, row)` signals at the last value before each origin."""
    if peers is None:
        return np.zeros((0, len(rows.steps)))
    return peers.compute_signals(panel, layout, windows.starts[rows.windows] + rows.lengths - 1)


def _align_values(panel: Panel, keys: HashArray, start: int) -> FloatArray:
    """Return `(key, time)` values from the local position `start` to the end of `panel`."""
    rows, series = np.nonzero(keys[:, None] == panel.id_hashes)
    lengths, clock_shifts = panel.lengths[series], get_clock_shifts(panel)
    positions = concatenate_ranges(panel.starts[series], lengths)
    times = positions + (clock_shifts[positions] if len(clock_shifts) else 0) - start
    values = np.full((len(keys), times.max(initial=0) + 1), np.nan)
    # In reverse, so that an hour repeated by a clock change keeps its first value.
    indices = np.flatnonzero(times >= 0)[::-1]
    sources = concatenate_ranges(panel.offsets[series], lengths)[indices]
    values[np.repeat(rows, lengths)[indices], times[indices]] = panel.values[sources]
    return values
