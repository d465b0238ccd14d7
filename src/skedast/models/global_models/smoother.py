"""Online estimates of the level, slope and seasonality at every value, from that value and earlier ones.

No parameter is fitted, so a forecast from any past origin is out of sample. The seasonality is a discounted classical
decomposition, shrunk by how consistently it repeats. The slope is a discounted regression on the moving average over
one cycle, shrunk by its t statistic. The level is an average of simple exponential smoothers, weighted by their recent
errors. An error beyond a threshold is winsorized, and a run of such errors is a level shift, so that neither a spike
nor a step is taken for a trend, a season or a high smoothing rate.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skedast.data.panel import Panel
from skedast.data.panel_subsets import get_local_time_steps
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import jit_internal, kernel
from skedast.numerics.kernel_panel import KernelPanel, get_season_index, get_series_values
from skedast.numerics.threads import map_chunks

SMOOTHING_RATES = (0.03, 0.08, 0.2, 0.4, 0.7, 1.0)
SLOW_RATE_INDEX, FAST_RATE_INDEX = 0, 3
LOSS_WINDOW, RECENT_ERROR_WINDOW, SEASON_WINDOW_CYCLES = 60.0, 6.0, 7.0  # in values, values and cycles
SEASON_WARMUP_WEIGHT = 0.2  # of an error at a season index that has no seasonal estimate yet
MIN_SLOPE_WINDOW, SLOPE_WINDOW_CYCLES, SLOPE_SHRINKAGE = 36.0, 3.0, 2.0
MIN_WINSORIZING_COUNT, LEVEL_SHIFT_RUN_LENGTH = 20, 3  # in values


class BaseSmootherStates(NamedTuple):
    """Per-value states, after that value is observed. All are NaN before a series' first observation."""

    filled: FloatArray  # the value, or its forecast if it is missing
    adjusted: FloatArray  # `filled` minus its seasonal component
    error: FloatArray  # of the one-step forecast
    level: FloatArray
    slow_level: FloatArray
    fast_level: FloatArray
    slope: FloatArray
    raw_slope: FloatArray
    smoothing_rate: FloatArray  # weighted mean of the smoothers' rates
    recent_mae: FloatArray  # mean absolute error
    long_run_mae: FloatArray
    seasonal_strength: FloatArray  # shrinkage factor of `season`
    season: FloatArray  # of the value half a cycle earlier, which is the delay of a centered moving average
    steps_since_observation: FloatArray
    observation_count: FloatArray
    level_offset: FloatArray  # the first value plus all level shifts
    winsorized: FloatArray  # `filled` minus `level_offset`, with its error winsorized


@dataclass(frozen=True)
class SmoothedPanel:
    panel: Panel
    states: BaseSmootherStates

    def find_last_same_season_step(
        self, series: IntArray, steps: IntArray, max_steps: IntArray, period: int
    ) -> IntArray:
        """Return the last step up to `max_steps` that has the season index of `steps`, in local time."""
        panel, result = self.panel, max_steps - (max_steps - steps) % period
        if not len(panel.to_kernel_panel(horizon := int((steps - max_steps).max(initial=0))).clock_shifts):
            return result
        clipped = np.maximum(result, 0)
        shift = get_local_time_steps(panel, series, steps, horizon) - steps
        result = result + shift - (get_local_time_steps(panel, series, clipped, horizon) - clipped)
        return result - period * (result > max_steps)

    def forecast_season(self, series: IntArray, lengths: IntArray, steps: IntArray) -> FloatArray:
        """Return the unshrunk seasonal component, `steps` after the first `lengths` values."""
        period = self.panel.period
        if period == 1:
            return np.zeros(len(series))
        source = self.find_last_same_season_step(series, lengths - 1 + steps, lengths - 1 - period // 2, period)
        seasons = self.states.season.take(self.panel.offsets[series] + source + period // 2, mode="clip")
        return np.where((source >= 0) & ~np.isnan(seasons), seasons, 0.0)


def smooth_panel(panel: Panel, outlier_threshold: float) -> SmoothedPanel:
    """Return the states. `outlier_threshold` is in mean absolute one-step errors."""
    states = BaseSmootherStates(*np.full((len(BaseSmootherStates._fields), len(panel.values)), np.nan))
    series = panel.to_kernel_panel()
    period = min(panel.period, int(panel.lengths.max()) + 1)

    def smooth_chunk(start: int, stop: int) -> None:
        profile, bank = np.empty((2, period)), np.empty((2, len(SMOOTHING_RATES)))
        _fill_smoother_states(series, start, stop, outlier_threshold, profile, bank, states)

    map_chunks(smooth_chunk, panel.offsets)
    return SmoothedPanel(panel, states)


@jit_internal
def _combine_smoothers(bank: FloatArray, count: int) -> tuple[float, float]:
    """Return the weighted level and smoothing rate. The weights concentrate as `count` grows."""
    min_loss = math.inf
    for k in range(len(SMOOTHING_RATES)):
        min_loss = min(min_loss, bank[1, k])
    total = level = rate = 0.0
    for k in range(len(SMOOTHING_RATES)):
        excess = bank[1, k] / min_loss - 1 if min_loss > 0 else 0.0
        weight = 1 / (1 + excess * min(count, LOSS_WINDOW) / 8)
        weight *= weight * weight * weight
        total, level, rate = total + weight, level + weight * bank[0, k], rate + weight * SMOOTHING_RATES[k]
    return level / total, rate / total


@kernel
def _fill_smoother_states(
    series: KernelPanel,
    first: int,
    stop: int,
    outlier_threshold: float,
    profile: FloatArray,
    bank: FloatArray,
    out: BaseSmootherStates,
) -> None:
    """Fill `out`. `profile` has the seasonal mean and count per phase, and `bank` the level and loss per smoother."""
    period = profile.shape[1]
    half, discount = period // 2, 1 - 1 / max(MIN_SLOPE_WINDOW, SLOPE_WINDOW_CYCLES * period)
    for index in range(first, stop):
        y, offset = get_series_values(series, index), series.offsets[index]
        for phase in range(period):
            profile[0, phase] = profile[1, phase] = 0.0
        count = age = start = run_length = 0
        anchor = level = slope = raw_slope = rate = recent = long_run = cycle_sum = run_error = limit = 0.0
        strength = 0.5
        cross_sum = squares = weights = ages = age_squares = means = moments = 0.0
        for t in range(len(y)):
            i, is_observed = offset + t, not math.isnan(y[t])
            if count == 0:
                if not is_observed:
                    continue
                anchor, start = y[t], t
                for k in range(len(SMOOTHING_RATES)):
                    bank[0, k] = bank[1, k] = 0.0
            unshrunk = profile[0, get_season_index(series, index, t, period)]
            season = strength * unshrunk
            predicted = level + slope + season
            value = y[t] - anchor if is_observed else predicted
            count, age = count + is_observed, 0 if is_observed else age + 1
            if run_length == 0:
                is_warm = count > MIN_WINSORIZING_COUNT + period and outlier_threshold < math.inf
                limit = outlier_threshold * max(recent, long_run) if is_warm else math.inf
            raw_value = value + anchor
            if is_observed and count > 1:
                out.error[i] = error = value - predicted
                is_continued = run_length > 0 and abs(error) > limit and error * run_error > 0
                run_length = run_length + 1 if is_continued else int(abs(error) > limit)
                # Only the first error of a run moves the states, so the later ones measure the rest of the shift.
                value = (
                    predicted if is_continued else predicted + min(max(error, -limit), limit) if run_length else value
                )
                if run_length == LEVEL_SHIFT_RUN_LENGTH:
                    anchor, run_length = anchor + (run_error + error) / 2, 0
                run_error = error
                magnitude = abs(value - predicted) if long_run > 0 else abs(error)  # or a scale of 0 would stay 0
                recent += (magnitude - recent) / min(count - 1, RECENT_ERROR_WINDOW)
                long_run += (magnitude - long_run) / min(count - 1, LOSS_WINDOW)
            # Losses are relative, so that neither a high-variance period nor the seasonal warmup determines the rate.
            loss_weight = (1.0 if unshrunk or period == 1 else SEASON_WARMUP_WEIGHT) / recent if recent > 0 else 0.0
            for k in range(len(SMOOTHING_RATES)):
                bank[0, k] += slope
                if is_observed:
                    error = value - season - bank[0, k]
                    bank[0, k] += max(SMOOTHING_RATES[k], 1 / count) * error
                    bank[1, k] += loss_weight * abs(error) - bank[1, k] / LOSS_WINDOW
            level, rate = _combine_smoothers(bank, count)
            if is_observed and unshrunk and long_run > 0:
                cross_sum = discount * cross_sum + unshrunk * (
                    value - cycle_sum / period - raw_slope * (period + 1) / 2
                )
                squares = discount * squares + unshrunk**2
                strength = min(max((cross_sum + 2 * long_run**2) / (squares + 4 * long_run**2), 0.0), 1.0)
            out.filled[i], out.level_offset[i], out.winsorized[i] = raw_value, anchor, value
            previous_sum = cycle_sum
            cycle_sum += value - (out.winsorized[i - period] if t - start >= period else 0.0)
            # The regression's sums are indexed by age, so each step increments the age of every term.
            age_squares, ages = discount * (age_squares + 2 * ages + weights), discount * (ages + weights)
            moments, means, weights = discount * (moments + means), discount * means, discount * weights
            if is_observed and t - start >= period - 1:
                weights, means = weights + 1, means + cycle_sum / period
                age_variation = age_squares - ages * ages / weights
                if weights > 2 and long_run > 0:
                    raw_slope = (ages * means / weights - moments) / age_variation
                    t_squared = (raw_slope / long_run) ** 2 / (rate * rate / weights + 1 / age_variation)
                    slope = raw_slope * t_squared / (t_squared + SLOPE_SHRINKAGE)
            phase = get_season_index(series, index, max(t - half, 0), period)
            if period > 1 and t - start >= period and not math.isnan(y[t - half]):
                # Until a season index has an estimate, its peak cannot be told from an outlier.
                earlier = (
                    out.winsorized[i - half] if profile[1, phase] > 1 else y[t - half] - out.level_offset[i - half]
                )
                detrended = earlier - (cycle_sum if period % 2 else (cycle_sum + previous_sum) / 2) / period
                profile[1, phase] += 1
                profile[0, phase] += (detrended - profile[0, phase]) / min(profile[1, phase], SEASON_WINDOW_CYCLES)
            out.adjusted[i], out.level[i] = raw_value - season, level + anchor
            out.slow_level[i], out.fast_level[i] = bank[0, SLOW_RATE_INDEX] + anchor, bank[0, FAST_RATE_INDEX] + anchor
            out.slope[i], out.raw_slope[i], out.smoothing_rate[i] = slope, raw_slope, rate
            out.recent_mae[i], out.long_run_mae[i] = recent, long_run
            out.steps_since_observation[i], out.observation_count[i] = age, count
            out.seasonal_strength[i], out.season[i] = strength, profile[0, phase]
