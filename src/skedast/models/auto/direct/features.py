"""The direct members' inputs. Each depends only on the values before its origin, and on known covariates."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from skedast.models.auto.direct.layout import MAX_CHANNELS, DirectLayout, DirectWindows, TargetRows
from skedast.models.auto.direct.running_means import compute_running_mean, lag_values
from skedast.models.auto.network.quantile_network import Float32Array
from skedast.models.auto.preprocessing.design_matrix import MAX_ABS_INPUT, shift_terms
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray

COMPRESSION_SCALE = 3.5  # in mean absolute deviations; a larger difference from the baseline is compressed by arcsinh
MAX_ABS_TARGET = 8.0
LONG_RUN_SCALE_WEIGHT = 0.2
MIN_COVARIATE_SCALE, COVARIATE_GAIN = 0.1, 0.6
MAX_ONE_HOT_PERIOD = 12
# The training noise of each group of inputs. Those that identify an origin get most, to keep it from being memorized.
DIRECTION_NOISE, COVARIATE_NOISE, INDICATOR_NOISE, VOLATILITY_NOISE = 0.3, 0.2, 1.0, 0.5
STEP_NOISE, CALENDAR_NOISE, DATE_NOISE = 0.05, 0.1, 0.3


class DirectFeatures(NamedTuple):
    """The inputs, and the transform of the target: value = baseline + scale * sinh(target)."""

    inputs: Float32Array  # (row, input); the directions come first
    modulators: Float32Array  # (row, modulator); the linear member has a coefficient for each with each direction
    baseline: FloatArray
    scale: FloatArray
    is_event: BoolArray

    def restore_values(self, targets: FloatArray) -> FloatArray:
        """Map `(row, column)` targets to the series' units."""
        return self.baseline[:, None] + self.scale[:, None] * np.sinh(targets.clip(-MAX_ABS_TARGET, MAX_ABS_TARGET))


class InputDescription(NamedTuple):
    direction_count: int
    noise_stds: Float32Array


def build_direct_features(
    layout: DirectLayout, windows: DirectWindows, responses: FloatArray, peer_signals: FloatArray, rows: TargetRows
) -> tuple[DirectFeatures, InputDescription]:
    builder = _FeatureBuilder(layout, windows, rows)
    directions = builder.build_history_directions()
    if layout.scaling.is_known.any():
        directions += builder.build_response_directions(responses)
    covariate_directions, covariate_levels = builder.build_covariate_features()
    covariate_directions += list(peer_signals)
    scale = COMPRESSION_SCALE * builder.scale
    with np.errstate(over="ignore"):  # a constant history has a scale near 0; infinite inputs are clipped below
        compressed = [2 * np.arcsinh((direction / scale).astype(np.float32)) for direction in directions]
    groups = [
        (compressed, DIRECTION_NOISE),
        (covariate_directions, DIRECTION_NOISE),
        (covariate_levels, COVARIATE_NOISE),
        (builder.build_indicator_features(), INDICATOR_NOISE),
        (builder.build_volatility_features(), VOLATILITY_NOISE),
        (builder.build_step_features(), STEP_NOISE),
        (builder.build_season_features() + builder.build_series_features(), CALENDAR_NOISE),
        (builder.build_date_features(), DATE_NOISE),
    ]
    inputs = np.array([row for group, _ in groups for row in group], np.float32)
    inputs[np.isnan(inputs)] = 0
    np.clip(inputs, -MAX_ABS_INPUT, MAX_ABS_INPUT, out=inputs)
    noise_stds = np.array([std for group, std in groups for _ in group], np.float32)
    is_event = windows.terms[layout.is_event_term][:, rows.windows, rows.times].any(axis=0)
    modulators = np.array(builder.build_modulators(), np.float32)
    return (
        DirectFeatures(
            np.ascontiguousarray(inputs.T), modulators.T, builder.baseline + builder.offset, scale, is_event
        ),
        InputDescription(len(directions) + len(covariate_directions), noise_stds),
    )


class _FeatureBuilder:
    """Each `build_*` method returns a group of inputs, as arrays with one element per row.

    A direction is a simple forecast minus the baseline, or a difference that may predict the target's.
    """

    def __init__(self, layout: DirectLayout, windows: DirectWindows, rows: TargetRows) -> None:
        self.layout, self.windows, self.rows = layout, windows, rows
        self.period, self.long_period, self.memory = layout.period, layout.time_scales.long_period, layout.memory
        # Without the first value, a large constant would cost the running means their precision.
        first = np.nan_to_num(windows.values[:, :1])
        self.y, self.offset = windows.values - first, first[rows.windows, 0]
        self.row_offsets = rows.windows * self.y.shape[1]
        self.last_indices, self.target_indices = self.row_offsets + rows.lengths - 1, self.row_offsets + rows.times
        self.positions = windows.starts[rows.windows] + rows.times
        self.steps = np.minimum(rows.steps, layout.max_step)
        self.lag_indices: dict[int, IntArray] = {}

        self.profile, self.long_profile = (
            compute_running_mean(self.y, count, period) for count, period in ((6, self.period), (4, self.long_period))
        )
        level = compute_running_mean(self.y, 4 * self.memory)
        self.level, deviations = self.take_last(level), np.abs(self.y - level)
        self.long_run_scale = self.compute_recent_mean(deviations, 64)
        scale = self.compute_recent_mean(deviations, 7)
        self.scale = np.maximum(scale + LONG_RUN_SCALE_WEIGHT * (self.long_run_scale - scale), 1e-150)
        baseline = self.take_seasonal(self.profile, self.period)
        self.baseline = np.where(np.isnan(baseline), self.level, baseline)
        self.errors = self.y - lag_values(self.profile, self.period)
        self.long_errors = self.y - lag_values(self.long_profile, self.long_period)

    def take_last(self, values: FloatArray) -> FloatArray:
        return values.take(self.last_indices)

    def take_seasonal(self, values: FloatArray, period: int, cycles: int = 0) -> FloatArray:
        """Return the latest entry at the target's season index, or that `cycles` earlier; NaN before the window."""
        if period not in self.lag_indices:
            self.lag_indices[period] = self.last_indices - (-self.rows.steps % period)
        indices = self.lag_indices[period] - cycles * period
        return np.where(indices >= self.row_offsets, values.take(indices, mode="clip"), np.nan)

    def compute_recent_mean(self, values: FloatArray, memories: float) -> FloatArray:
        """Return the running mean at the origin, over `memories` times `memory` steps; 0 gives the latest value."""
        return self.take_last(compute_running_mean(values, max(memories * self.memory, 2) if memories else 1))

    def compute_seasonal_mean(self, values: FloatArray, period: int, cycles: float) -> FloatArray:
        return self.take_seasonal(compute_running_mean(values, cycles, period), period)

    def compute_order_statistics(self, period: int, count: int) -> list[FloatArray]:
        """Return the median, minimum and maximum of the last `count` values at the target's season index."""
        ordered = np.sort(np.stack([self.take_seasonal(self.y, period, cycle) for cycle in range(count)], axis=1))
        counts, rows = (~np.isnan(ordered)).sum(axis=1), np.arange(len(ordered))
        median = (ordered[rows, (counts - 1) // 2] + ordered[rows, counts // 2]) / 2
        return [median, ordered[:, 0], ordered[rows, counts - 1]]

    def build_history_directions(self) -> list[FloatArray]:
        y, period, long_period, scale = self.y, self.period, self.long_period, self.scale
        lag, long_lag = self.compute_seasonal_mean(y, period, 1), self.compute_seasonal_mean(y, long_period, 1)
        long_mean = self.take_seasonal(self.long_profile, long_period)
        last, recent = self.compute_recent_mean(y, 0), self.compute_recent_mean(y, 0.5)
        last_error, recent_error = (
            self.compute_recent_mean(self.long_errors, 0),
            self.compute_recent_mean(self.long_errors, 0.5),
        )
        changes, long_changes = y - lag_values(y, period), y - lag_values(y, long_period)
        last_change, cycle_count = (
            self.compute_recent_mean(changes, 0),
            np.minimum(self.steps, self.layout.horizon) / period,
        )

        def multiply_by_ratio(values: FloatArray, numerator: FloatArray, denominator: FloatArray) -> FloatArray:
            top, bottom = (np.abs(part + self.offset) + scale / 2 for part in (numerator, denominator))
            return (values + self.offset) * np.minimum(top / bottom, 5) - self.offset

        forecasts = [
            lag,
            self.take_seasonal(y, period, 1),
            *(self.compute_seasonal_mean(y, period, cycles) for cycles in (2.5, 24)),
            *self.compute_order_statistics(period, 7),
            long_lag,
            long_mean,
            self.compute_seasonal_mean(y, long_period, 12),
            *self.compute_order_statistics(long_period, 5 if self.layout.is_sub_daily else 3),
            *(long_lag + self.compute_recent_mean(long_changes, memories) for memories in (0, 0.5)),
            *(long_mean + error for error in (last_error, recent_error, self.compute_recent_mean(self.long_errors, 3))),
            *(lag + change for change in (last_change, self.compute_recent_mean(changes, 0.5))),
            last,
            last - last_change,
            recent,
            self.level,
            *(self.compute_recent_mean(y, memories) for memories in (1 / 8, 20)),
            multiply_by_ratio(last, long_mean, last - last_error),
            multiply_by_ratio(long_mean, recent, recent - recent_error),
        ]
        return [
            *(forecast - self.baseline for forecast in forecasts),
            *(self.compute_recent_mean(self.errors, memories) for memories in (0, 1 / 8, 0.5)),
            *(self.compute_recent_mean(y - lag_values(y, count), 0) for count in (1, max(self.memory // 8, 2))),
            *(self.compute_recent_mean(changes, memories) * cycle_count for memories in (4, 20)),
            np.clip(self.baseline + self.offset, -4 * scale, 4 * scale) / -4,
        ]

    def build_response_directions(self, responses: FloatArray) -> list[FloatArray]:
        """Return forecasts of the series without its response curves, plus the response at the target."""
        residuals = self.y - responses
        profile = compute_running_mean(residuals, 6, self.period)
        seasonal = self.take_seasonal(profile, self.period)
        forecasts = [
            seasonal,
            seasonal + self.compute_recent_mean(residuals - lag_values(profile, self.period), 1 / 8),
            self.compute_seasonal_mean(residuals, self.period, 1),
            *(self.compute_recent_mean(residuals, memories) for memories in (1 / 8, 0.5, 4, 20)),
        ]
        response = responses.take(self.target_indices) - self.baseline
        return [forecast + response for forecast in forecasts]

    def build_covariate_features(self) -> tuple[list[FloatArray], list[FloatArray]]:
        """Return directions, which filter each covariate as the baseline filters the series, and levels."""
        layout, terms, mask = self.layout, self.windows.terms, 0 * self.y
        directions, levels = [], []
        for term in terms[np.flatnonzero(~layout.scaling.is_known)[:MAX_CHANNELS]]:
            errors = term - lag_values(compute_running_mean(term, 6, self.period), self.period)
            directions += [self.compute_recent_mean(errors, memories) for memories in (0, 0.5, 3)]
            levels.append(self.take_last(term))
        for term in terms[layout.select_numeric_terms()]:
            past, value = term + mask, term.take(self.target_indices)
            profile, level = compute_running_mean(past, 6, self.period), compute_running_mean(past, 4 * self.memory)
            baseline, errors = self.take_seasonal(profile, self.period), past - lag_values(profile, self.period)
            recent, slow = (
                compute_running_mean(term, count).take(self.target_indices)
                for count in (max(self.memory / 6, 2), self.memory)
            )
            references = [
                baseline,
                recent,
                self.compute_seasonal_mean(past, self.period, 1),
                self.compute_seasonal_mean(past, self.long_period, 4),
                term.take(self.target_indices - 1),
                self.compute_recent_mean(past, 0),
            ]
            differences = [value - reference for reference in references]
            differences += [
                slow - self.take_last(level),
                *(self.compute_recent_mean(errors, memories) for memories in (0, 0.5)),
            ]
            gain = COVARIATE_GAIN / np.maximum(self.compute_recent_mean(np.abs(past - level), 7), MIN_COVARIATE_SCALE)
            directions += [gain * difference for difference in differences]
            levels += [value, baseline, slow, self.compute_recent_mean(past, 0.5)]
        return directions, levels

    def build_indicator_features(self) -> list[FloatArray]:
        """Return no directions, so that the size of an effect comes from each series' own response curve."""
        day_length, features = self.layout.time_scales.steps_per_day, []
        for term in self.layout.build_indicators(self.windows.terms):
            features += [shift_terms(term, lag, 0).take(self.target_indices) for lag in (-day_length, 0, day_length)]
            features += [self.compute_recent_mean(term, memories) for memories in (0, 1)]
        return features

    def build_volatility_features(self) -> list[FloatArray]:
        errors, long_errors = np.abs(self.errors), np.abs(self.long_errors)
        scales = [
            *(self.compute_recent_mean(errors, memories) for memories in (0.5, 1.5, 4)),
            self.compute_recent_mean(np.abs(self.y - lag_values(self.y, self.period)), 2),
            self.compute_seasonal_mean(errors, self.period, 8),
            self.compute_seasonal_mean(long_errors, self.long_period, 6),
            self.compute_recent_mean(long_errors, 4),
            self.compute_recent_mean(np.abs(self.y - lag_values(self.y, 1)), 0.5),
            self.long_run_scale,
        ]
        return [
            *(np.log(scale / self.scale + 0.05) for scale in scales),
            *(
                np.arcsinh((level + self.offset) / self.scale / 2)
                for level in (self.baseline, self.compute_recent_mean(self.y, 0))
            ),
        ]

    @cached_property
    def step_decays(self) -> list[FloatArray]:
        return [np.exp(-self.steps / (self.memory * memories)) for memories in (0.25, 1)]

    def build_step_features(self) -> list[FloatArray]:
        cycles = (self.steps - 1) // self.period
        return [
            np.log(self.steps) / 1.5 - 2,
            1 / self.steps,
            *self.step_decays,
            1.0 * (cycles == 0),
            cycles.clip(max=7) / 3,
        ]

    def build_harmonics(self, positions: IntArray, period: int, count: int) -> list[FloatArray]:
        angles, phases = 2 * np.pi * np.arange(period) / period, positions % period
        return [function(order * angles)[phases] for order in range(1, count + 1) for function in (np.sin, np.cos)]

    def build_season_features(self) -> list[FloatArray]:
        period, positions = self.period, self.positions
        if period > MAX_ONE_HOT_PERIOD:
            features = self.build_harmonics(positions, period, 3)
        else:
            features = [1.0 * (positions % period == index) for index in range(period)]
        if self.layout.is_sub_daily:
            day_count = self.long_period // period
            features += [1.0 * (positions // period % day_count == day) for day in range(day_count)]
            features += self.build_harmonics((positions - self.rows.steps) // period, day_count, 2)
        return features

    def build_series_features(self) -> list[FloatArray]:
        is_series = self.layout.series_keys[:, None] == self.windows.keys
        return list(np.vstack([is_series, self.windows.static.T])[:, self.rows.windows])

    def build_date_features(self) -> list[FloatArray]:
        angles = 2 * np.pi * self.positions / self.layout.year_length
        return [np.sin(angles), np.cos(angles)] if self.layout.year_length < np.inf else []

    def build_modulators(self) -> list[FloatArray]:
        harmonics = self.build_harmonics(self.positions, self.period, 1) if self.layout.is_sub_daily else []
        return [np.ones(len(self.steps)), *self.step_decays, *(harmonic / 2 for harmonic in harmonics)]
