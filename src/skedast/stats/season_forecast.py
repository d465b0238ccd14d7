"""Forecasts of STL seasonal components, each of which repeats its last cycle.

A local constant gives a stable component that lags changing seasonality; a local line tracks the change but is noisy.
The forecast is a * constant + b * (line - constant), where a and b are the shrinkage factors.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from skedast.data.panel import Panel
from skedast.data.panel_subsets import ColumnArrays, get_local_time_steps, map_blocks, select_series
from skedast.numerics.arrays import FloatArray, IntArray, concatenate_ranges, lengths_to_offsets
from skedast.numerics.ragged import Ragged
from skedast.numerics.threads import map_chunks
from skedast.stats.held_out_seasons import compute_held_out_seasons, fit_shrinkage_factors
from skedast.stats.stl import STLConfig, count_supported_periods, decompose_stl_local_time

MAX_UPDATES_PER_CYCLE = 4  # per cycle of the longest period
MIN_CYCLES_FOR_DRIFT = 4


class STLSeriesGroup(NamedTuple):
    """The series that support the same periods."""

    series: IntArray
    periods: tuple[int, ...]
    settings: tuple[STLConfig, ...]  # for the local constant and, given enough cycles, the local line
    shrinkage_factors: FloatArray  # (series, settings, period)
    last_cycles: FloatArray  # (series, sum of periods): the last cycle of each period, concatenated


@dataclass(frozen=True)
class STLSeasonalFit:
    """Seasonal components that are refitted at fixed intervals beyond the training data, from earlier values only."""

    lengths: IntArray  # training length of each series
    fitted: FloatArray  # per training value: the sum of the seasonal components
    held_out: FloatArray  # the leave-one-out version of `fitted`
    groups: tuple[STLSeriesGroup, ...]

    def compute_seasonal_values(self, panel: Panel) -> FloatArray:
        """Return the total seasonal component at each value of `panel`, which extends the training panel."""
        if np.array_equal(panel.lengths, self.lengths):
            return self.fitted
        steps, result = Ragged(panel.offsets).step_indices, np.empty(len(panel.values))
        is_new = steps >= panel.repeat_per_value(self.lengths)
        result[~is_new] = self.fitted
        result[is_new] = self.forecast(panel, panel.series_indices[is_new], steps[is_new], 1)[:, 0]
        return result

    def forecast(self, panel: Panel, series: IntArray, lengths: IntArray, horizon: int) -> FloatArray:
        """Return the total seasonal component after the first `lengths` values of `series`, as (origin, step)."""
        steps = get_local_time_steps(panel, series[:, None], lengths[:, None] + np.arange(horizon), horizon)
        result = np.zeros(steps.shape)
        for group in self.groups:
            rows = np.flatnonzero(np.isin(series, group.series))
            selected, interval = series[rows], max(group.periods[0], group.periods[-1] // MAX_UPDATES_PER_CYCLE)
            stops = (
                self.lengths[selected] + np.maximum(lengths[rows] - self.lengths[selected], 0) // interval * interval
            )
            _, unique_rows, index = np.unique(panel.offsets[selected] + stops, return_index=True, return_inverse=True)
            cycles = self._update_last_cycles(panel, group, selected[unique_rows], stops[unique_rows])
            for start, period in zip(lengths_to_offsets(np.array(group.periods)), group.periods, strict=False):
                result[rows] += cycles[index[:, None], start + steps[rows] % period]
        return result

    def _update_last_cycles(self, panel: Panel, group: STLSeriesGroup, series: IntArray, stops: IntArray) -> FloatArray:
        """Return the last cycles before `stops`, or the fitted cycles where too few values are observed."""
        members, periods = np.searchsorted(group.series, series), group.periods
        cycles, stale = group.last_cycles[members], np.flatnonzero(stops > self.lengths[series])
        lengths = np.minimum(stops[stale], np.multiply(group.settings[0].seasonal_windows, periods).max())

        def fit_chunk(start: int, stop: int) -> None:
            rows, ragged = stale[start:stop], Ragged(lengths_to_offsets(lengths[start:stop]))
            selected = ragged.repeat_per_value(series[rows])
            steps = concatenate_ranges(stops[rows] - ragged.lengths, ragged.lengths)
            values, steps = panel.values[panel.offsets[selected] + steps], get_local_time_steps(panel, selected, steps)
            fits = [decompose_stl_local_time(values, ragged, steps, periods, config) for config in group.settings]
            seasons = _combine_seasons(ragged, group.shrinkage_factors[members[rows]], [fit.seasons for fit in fits])
            is_updated = _compute_group_keys(ragged.count(values), periods) >= 2 * len(periods) + (len(fits) > 1)
            cycles[rows[is_updated]] = _extract_last_cycles(seasons, steps, ragged.offsets[1:][is_updated], periods)

        if len(stale):
            map_chunks(fit_chunk, lengths_to_offsets(lengths))
        return cycles


def fit_seasons(panel: Panel, periods: tuple[int, ...], config: STLConfig) -> STLSeasonalFit:
    """Fit each series with the `periods` (ascending) for which it has more than 2 cycles."""
    windows, keys = (tuple(config.resolve_seasonal_windows(periods)), _compute_group_keys(panel.observed, periods))
    sums, groups = np.zeros((2, len(panel.values))), []
    for key in np.unique(keys[keys > 1]).tolist():
        (count, has_drift), series = divmod(key, 2), np.flatnonzero(keys == key)
        configs = tuple(
            replace(config, seasonal_windows=windows[:count], seasonal_degree=degree) for degree in range(1 + has_drift)
        )
        result = _fit_group(select_series(panel, series), periods[:count], configs)
        sums[:, panel.repeat_per_value(keys == key)] = result["fitted"], result["held_out"]
        groups.append(STLSeriesGroup(series, periods[:count], configs, result["factors"], result["cycles"]))
    return STLSeasonalFit(panel.lengths, sums[0], sums[1], tuple(groups))


def _compute_group_keys(observed: IntArray, periods: tuple[int, ...]) -> IntArray:
    """Return 2 * the number of supported periods, plus 1 if there are enough cycles for a local line."""
    count = count_supported_periods(observed, periods)
    return 2 * count + (observed >= MIN_CYCLES_FOR_DRIFT * np.array([np.inf, *periods])[count])


def _fit_group(panel: Panel, periods: tuple[int, ...], configs: tuple[STLConfig, ...]) -> ColumnArrays:
    def fit_block(block: Panel) -> ColumnArrays:
        ragged = Ragged(block.offsets)
        steps = get_local_time_steps(block, block.series_indices, ragged.step_indices)
        fits = [decompose_stl_local_time(block.values, ragged, steps, periods, config) for config in configs]
        held_out = [
            compute_held_out_seasons(block.values, ragged, fit, periods, config)
            for fit, config in zip(fits, configs, strict=True)
        ]
        terms = np.diff(held_out, axis=0, prepend=0).reshape(-1, len(block.values))
        factors = fit_shrinkage_factors(ragged, block.values - fits[0].trend, terms)
        factors = factors.T.reshape(len(block), len(configs), len(periods))
        seasons = _combine_seasons(ragged, factors, [fit.seasons for fit in fits])
        return {
            "factors": factors,
            "cycles": _extract_last_cycles(seasons, steps, block.offsets[1:], periods),
            "fitted": seasons.sum(axis=0),
            "held_out": _combine_seasons(ragged, factors, held_out).sum(axis=0),
        }

    return map_blocks(panel, fit_block, "Decomposing")


def _combine_seasons(ragged: Ragged, factors: FloatArray, seasons: list[FloatArray]) -> FloatArray:
    """Return the seasonal components after shrinkage, as (period, value)."""
    by_value = np.repeat(factors.transpose(1, 2, 0), ragged.lengths, axis=2)
    return (by_value * np.diff(seasons, axis=0, prepend=0)).sum(axis=0)


def _extract_last_cycles(seasons: FloatArray, steps: IntArray, ends: IntArray, periods: tuple[int, ...]) -> FloatArray:
    """Return one row per end, ordered by season index. The previous cycle fills an index skipped by a clock change."""
    cycles, rows = [np.zeros((len(ends), period)) for period in periods], np.arange(len(ends))[:, None]
    for cycle, season, period in zip(cycles, seasons, periods, strict=True):
        for lag in (2, 1):
            indices = ends[:, None] - lag * period + np.arange(period)
            cycle[rows, steps[indices] % period] = season[indices]
    return np.hstack(cycles)
