"""Find the candidate episodes before each origin."""

from dataclasses import replace

import numpy as np
import polars as pl

from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.data.panel_subsets import drop_covariates, select_series
from skedast.models.auto.regimes.count_falls import find_count_windows, merge_count_falls, stabilize_counts
from skedast.models.auto.regimes.episodes import Episodes, Kind
from skedast.models.auto.regimes.level_scan import find_level_episodes
from skedast.models.auto.regimes.zero_runs import find_zero_episodes
from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.arrays import IntArray, concatenate_ranges, count_by_series, lengths_to_offsets
from skedast.numerics.threads import map_chunks

BLOCK_SIZE = 60_000  # values
MIN_SCAN_LENGTH, SCAN_HORIZONS, SCAN_CYCLES = 200, 8, 6
MAX_ZERO_FRACTION = 0.05  # with more zeros, the level scan reads only the other values


def scan_origins(panel: Panel, origins: Origins, time_scales: TimeScales) -> Episodes:
    """Return all candidate episodes, including those of probability 0, with steps counted from the series' starts."""
    stops = np.maximum(origins.lengths - origins.trailing_missing, 1)
    lengths, history = np.minimum(stops, time_scales.context_length), drop_covariates(panel)

    def scan_block(start: int, stop: int) -> Episodes:
        series, first_steps = origins.series[start:stop], (stops - lengths)[start:stop]
        windows = replace(
            history,
            ids=pl.DataFrame({"series": series}),
            starts=panel.starts[series] + first_steps,
            offsets=lengths_to_offsets(lengths[start:stop]),
            values=panel.values[concatenate_ranges(panel.offsets[series] + first_steps, lengths[start:stop])],
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            episodes = _scan_windows(windows, time_scales)
        return _shift_steps(episodes, first_steps)._replace(rows=episodes.rows + start)

    return Episodes.concatenate(map_chunks(scan_block, lengths_to_offsets(lengths), BLOCK_SIZE))


def _shift_steps(episodes: Episodes, shifts: IntArray) -> Episodes:
    return episodes._replace(
        starts=episodes.starts + shifts[episodes.rows], stops=episodes.stops + shifts[episodes.rows]
    )


def _scan_windows(windows: Panel, time_scales: TimeScales) -> Episodes:
    if not (is_zero := windows.values == 0).any():
        return _scan_recent_levels(windows, time_scales)
    zero_episodes = find_zero_episodes(windows, time_scales)
    is_frequent = count_by_series(is_zero, windows.offsets) > MAX_ZERO_FRACTION * windows.observed
    values = np.where(is_zero & windows.repeat_per_value(is_frequent), np.nan, windows.values)
    runs = zero_episodes.take(zero_episodes.kinds == Kind.ZEROS)
    values[concatenate_ranges(windows.offsets[runs.rows] + runs.starts, runs.durations)] = np.nan
    level_episodes = _scan_recent_levels(windows.with_values(values, has_true_zero=True), time_scales)
    episodes = Episodes.concatenate([zero_episodes, level_episodes])
    if not len(rows := find_count_windows(windows)):
        return episodes
    candidates = _scan_recent_levels(stabilize_counts(select_series(windows, rows)), time_scales)
    return merge_count_falls(episodes, candidates._replace(rows=rows[candidates.rows]), windows)


def _scan_recent_levels(windows: Panel, time_scales: TimeScales) -> Episodes:
    length = max(
        MIN_SCAN_LENGTH, SCAN_HORIZONS * time_scales.default_horizon, SCAN_CYCLES * time_scales.frequent_period
    )
    skipped = np.maximum(windows.lengths - length, 0)
    recent = windows.window(skipped, windows.lengths - skipped) if skipped.any() else windows
    return _shift_steps(find_level_episodes(recent, time_scales), skipped)
