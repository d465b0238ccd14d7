"""The network's input features, in units of the base forecast's expected absolute error."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from skedast.data.panel import Panel
from skedast.distributions.knots import KNOTS
from skedast.models.auto.combination.member_backtest import MemberBacktest
from skedast.models.auto.combination.member_weights import (
    BASE_ERROR,
    BIAS,
    COUNT,
    EXTRA_COLUMN_COUNT,
    NORMAL_MEAN_SQRT_ERROR,
    SCALE,
    SQRT_ERROR,
    compute_member_weights,
)
from skedast.models.auto.combination.volatility import MIN_COUNT_SCALE
from skedast.models.auto.members.registry import MEMBER_NAMES
from skedast.models.auto.network.quantile_network import Float32Array, QuantileNetwork
from skedast.models.auto.network.static_forecasts import StaticForecasts, measure_persistence
from skedast.models.auto.preprocessing.design_matrix import (
    MAX_ABS_INPUT,
    CovariateScaling,
    build_static_inputs,
    compute_trailing_mean,
)
from skedast.models.auto.preprocessing.preprocessor import AutoPreprocessor
from skedast.models.auto.time_scales import BUCKET_COUNT, LONG_HORIZON_FACTOR
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.filters import compute_exponential_mean

MIN_GROWTH_EXPONENT, MAX_GROWTH_EXPONENT = (0.05, 0.7)  # of the scale in the step, beyond the longest backtest
MAX_COVARIATE_INPUTS, MAX_STATIC_INPUTS = 16, 48
MIN_LOG_ARGUMENT, MAX_LOG_ARGUMENT = math.exp(-4), math.exp(4)
MAX_ABS_OFFSET = 1e20  # keeps the members' offsets finite in float32
# The members whose relative errors indicate the kind of process.
INDICATOR_MEMBERS = [MEMBER_NAMES.index(name) for name in ("naive", "mean", "holt", "log_drift", "steady", "log_ar")]
ROUNDING_TOLERANCE = 1e-6  # relative to a window's scale
CHANGE_TOLERANCE = 1e-4  # a smaller change in standardized values is treated as zero


class FeatureMatrix(NamedTuple):
    """Network inputs, and the transform of its output: value = base + scale * output."""

    inputs: FloatArray  # (sample, input); the first DIRECTION_COUNT inputs are directions
    base: FloatArray
    scale: FloatArray
    static_weights: FloatArray  # of the static regressions in `base`
    normal_weights: FloatArray

    def predict_quantiles(self, network: QuantileNetwork) -> Float32Array:
        """Return `(sample, knot)` quantiles: the network's, averaged with normal ones where those are more precise."""
        # Use float64, because the rounding of a float32 matrix product depends on the row's position.
        quantiles = network.predict_quantiles(self.inputs.astype(float))
        return quantiles + self.normal_weights[:, None] * (KNOTS * np.sqrt(np.pi / 2) - quantiles)


def _compute_clipped_log(values: FloatArray) -> FloatArray:
    return np.log(np.minimum(np.maximum(values, MIN_LOG_ARGUMENT), MAX_LOG_ARGUMENT))


def _compute_clipped_arcsinh(values: FloatArray) -> FloatArray:
    """Return about `values / 2` for magnitudes up to 2, and a bounded value for larger ones."""
    return np.arcsinh(values.clip(-100, 100).astype(np.float32) / 2)


def build_feature_matrix(
    panel: Panel,
    preprocessor: AutoPreprocessor,
    backtest: MemberBacktest,
    origins: IntArray,
    step_indices: IntArray,
    member: str | None = None,
) -> FeatureMatrix:
    """Build one row per pair of `origins` and `step_indices`. A `member` replaces only `base` and `scale`."""
    builder = _NetworkFeatureBuilder(backtest, origins, step_indices, preprocessor.averages_static_forecasts)
    static = build_static_inputs(panel, preprocessor.static_scaling, backtest.preprocessed.windows.series)
    groups = [
        builder.build_direction_features(),
        builder.build_static_directions(),
        builder.build_accuracy_features(),
        builder.build_horizon_features(),
        builder.build_level_features(),
        builder.build_volatility_features(),
        builder.build_season_features(),
        builder.build_trend_features(),
        builder.build_count_features(),
        builder.build_static_features(),
        builder.build_persistence_features(),
        builder.build_covariate_features(preprocessor.scaling, static),
    ]
    inputs = np.array([row for rows in groups for row in rows], np.float32)
    gain, shift = builder.gain_and_shift
    if (effects := backtest.preprocessed.effects) is not None:
        gain, shift = (
            array[builder.window_indices, builder.covariate_steps] for array in (effects.gain, effects.shift)
        )
    base, scale = builder.base, builder.scale
    if member is not None:
        base, scale = (
            builder.member_forecasts[MEMBER_NAMES.index(member)],
            scale * builder.member_errors[MEMBER_NAMES.index(member)],
        )
    # Only the network reads the covariates that the regression omits.
    normal_weights = (builder.static_weights * builder.static.normal_weights).sum(axis=0) * (
        not preprocessor.scaling.names
    )
    return FeatureMatrix(
        np.ascontiguousarray(inputs.T),
        base * gain + shift,
        scale * gain,
        builder.static_weights.sum(axis=0),
        normal_weights,
    )


@dataclass
class _NetworkFeatureBuilder:
    """Each `build_*` method returns a group of inputs, as arrays with one element per sample."""

    backtest: MemberBacktest
    origin_indices: IntArray
    step_indices: IntArray
    averages_static_forecasts: bool

    def __post_init__(self) -> None:
        backtest = self.backtest
        # Indices into flattened (origin, step) arrays, because `take` is faster than indexing by two arrays.
        self.cells = cells = self.origin_indices * backtest.grid.steps.shape[1] + self.step_indices
        self.preprocessed = backtest.preprocessed
        self.time_scales = backtest.preprocessed.time_scales
        self.ragged = backtest.preprocessed.ragged
        self.window_indices = backtest.window_indices[self.origin_indices]
        self.lengths = backtest.grid.lengths[self.origin_indices]
        self.steps, self.base = backtest.grid.steps.take(cells), backtest.combination.base.take(cells)
        self.last_value_indices = self.ragged.offsets[self.window_indices] + self.lengths - 1
        self.target_steps = self.lengths + self.steps - 1  # the target's index in its window
        # A fit has no future covariates, so its forecasts from the last origin read the last values.
        self.covariate_steps = self.target_steps
        if not self.preprocessed.windows.steps.size:
            self.covariate_steps = np.minimum(self.target_steps, self.ragged.lengths[self.window_indices] - 1)
        self.member_forecasts = backtest.members.forecasts.reshape(len(MEMBER_NAMES), -1).take(cells, axis=1)
        self.is_count = self.preprocessed.is_count[self.window_indices]
        self.is_nonnegative = ~np.isnan(self.preprocessed.log_offset[self.window_indices])

        positions, errors = backtest.targets.bucket_positions.take(cells), backtest.combination.relative_errors
        buckets = positions.astype(int)
        lower, upper = (
            errors.reshape(-1, errors.shape[2]).take(self.origin_indices * BUCKET_COUNT + buckets + side, axis=0)
            for side in (0, 1)
        )
        self.growth = _compute_clipped_log(upper[:, BASE_ERROR] / lower[:, BASE_ERROR])
        upper -= lower
        upper *= (positions - buckets)[:, None]
        lower += upper
        self.relative_errors = np.ascontiguousarray(lower.T[-EXTRA_COLUMN_COUNT:])
        self.member_errors: NDArray[Any] = (
            lower.T[:-EXTRA_COLUMN_COUNT].clip(max=MAX_ABS_OFFSET).astype(np.float32, order="C")
        )
        excess_ratio = np.maximum(self.steps / (LONG_HORIZON_FACTOR * self.time_scales.default_horizon), 1)
        ratio = self.relative_errors[BASE_ERROR] * excess_ratio ** np.clip(
            self.growth / np.log(LONG_HORIZON_FACTOR), MIN_GROWTH_EXPONENT, MAX_GROWTH_EXPONENT
        )
        self.error_scale = backtest.volatility.scale[self.last_value_indices]
        self.level_factor = backtest.volatility.compute_level_factor(self.base, self.window_indices)
        self.seasonal_factor = self.get_last_seasonal_value(
            backtest.volatility.seasonal_factors, self.time_scales.short_period, 1.0
        )
        min_scale = MIN_COUNT_SCALE * self.is_count
        self.scale = np.maximum(ratio * self.error_scale * self.level_factor * self.seasonal_factor, min_scale)
        self.static = StaticForecasts.from_backtest(backtest, self.last_value_indices, self.steps)
        self.static_weights = self.static.compute_weights() * self.averages_static_forecasts
        self.base = self.base + (self.static_weights * (self.static.means - self.base)).sum(axis=0)
        self.scale += (self.static_weights * (np.maximum(self.static.scales, min_scale) - self.scale)).sum(axis=0)
        offsets = (self.member_forecasts - self.base) * (1 / self.scale)
        self.member_offsets = offsets.clip(-MAX_ABS_OFFSET, MAX_ABS_OFFSET, out=offsets).astype(np.float32)
        self.one_step_scale = self.error_scale * backtest.volatility.compute_level_factor(
            self.preprocessed.values[self.last_value_indices], self.window_indices
        )
        self.one_step_scale = np.maximum(self.one_step_scale, min_scale)

    @cached_property
    def gain_and_shift(self) -> tuple[FloatArray, FloatArray]:
        """The effects as the network's inputs see them."""
        if (effects := self.preprocessed.effects) is None:
            return np.ones(len(self.base)), np.zeros(len(self.base))
        index = self.window_indices, self.covariate_steps
        return effects.input_gain[index], effects.input_shift[index]

    @cached_property
    def scores(self) -> FloatArray:
        """Per value, the one-step error divided by the running scale that includes it."""
        return self.backtest.volatility.errors / self.backtest.volatility.scale

    @cached_property
    def innovations(self) -> FloatArray:
        """Per value, the one-step error divided by the previous value's running scale."""
        return self.backtest.volatility.errors / self.ragged.shift(self.backtest.volatility.scale)

    def compute_recent_mean(self, values: FloatArray, window: float, prior: float = 0.0) -> FloatArray:
        return compute_exponential_mean(values, self.ragged.offsets, window, prior=prior)[self.last_value_indices]

    def compute_seasonal_mean(self, values: FloatArray, period: int, window: float, prior: float) -> FloatArray:
        """Return the exponential mean at the target's season index, or 0 if that index has not occurred yet."""
        return self.get_last_seasonal_value(
            compute_exponential_mean(values, self.ragged.offsets, window, period, prior), period, 0.0
        )

    def get_last_seasonal_value(self, values: FloatArray, period: int, default: float) -> FloatArray:
        lag = -self.steps % period
        return np.where(lag < self.lengths, values.take(self.last_value_indices - lag, mode="clip"), default)

    def build_direction_features(self) -> list[FloatArray]:
        """Return the offsets from the base forecast that the network's gates combine into the median."""
        gain, shift = self.gain_and_shift
        without_effect = (self.base - shift) / gain - self.base
        long_run = self.compute_recent_mean(self.preprocessed.values, 6 * self.time_scales.default_horizon) - self.base
        # Shrink the offsets of inaccurate members: they are large, so even a small gate would add noise.
        errors = np.clip(self.member_errors, 1, 1e12)  # the cube must fit in float32
        offsets = without_effect / self.scale, long_run / np.hypot(self.scale, long_run / 4)
        seasonal_errors = [
            self.compute_seasonal_mean(np.clip(self.scores, -4, 4), period, 3, 1)
            for period in (self.time_scales.short_period, self.time_scales.long_period)
        ]
        return [
            *_compute_clipped_arcsinh(self.member_offsets / (errors * errors * errors)),
            *map(_compute_clipped_arcsinh, offsets),
            self.relative_errors[BIAS],
            *(error * self.one_step_scale / self.scale / 2 for error in seasonal_errors),
        ]

    def build_accuracy_features(self) -> list[FloatArray]:
        distances = np.abs(self.member_offsets)
        weights = compute_member_weights(self.member_errors.T).T
        return [
            _compute_clipped_log((weights * distances).sum(axis=0) + 0.05),
            _compute_clipped_log(np.minimum(distances, 4).mean(axis=0) + 0.05),
            np.log1p(self.relative_errors[COUNT]) / 2 - 1.5,
            4 * _compute_clipped_log(self.relative_errors[SQRT_ERROR] / NORMAL_MEAN_SQRT_ERROR),
        ]

    def build_horizon_features(self) -> list[FloatArray]:
        time_scales = self.time_scales
        steps = np.minimum(self.steps, LONG_HORIZON_FACTOR * time_scales.default_horizon)
        constant = np.ones(len(self.steps))
        return [
            np.log(steps) / 2 - 1,
            np.sqrt(steps / time_scales.default_horizon) * 2 - 1,
            1 / steps,
            np.minimum((steps - 1) // time_scales.short_period, 2) / 2,
            _compute_clipped_log(self.relative_errors[BASE_ERROR]),
            self.growth,
            np.log(np.minimum(self.lengths, 1000)) / 1.5 - 3,
            np.clip(np.log(self.lengths / time_scales.short_period), -1, 2.5) - 1,
            np.clip(np.log(self.lengths / time_scales.long_period), -1, 2.5) - 1,
            constant * min(np.log(time_scales.short_period), 4) / 2 - 1,
            constant * (time_scales.short_period == 1),
            constant * (time_scales.long_period > time_scales.short_period),
            constant * (time_scales.steps_per_day > 1),
        ]

    def build_level_features(self) -> list[FloatArray]:
        values, volatility = self.preprocessed.values, self.backtest.volatility
        recent = self.compute_recent_mean(values, max(self.time_scales.short_period, 4))
        gain, shift = self.gain_and_shift
        return [
            1.0 * self.is_nonnegative,
            np.where(
                self.is_nonnegative, _compute_clipped_log(10 * self.scale / (np.abs(self.base) + self.scale)), -2.0
            )
            / 2,
            self.is_nonnegative * np.exp(-np.abs(self.base) / self.scale / 2),
            volatility.power[self.window_indices] - 0.5,
            _compute_clipped_log(self.level_factor / volatility.compute_level_factor(recent, self.window_indices)),
            _compute_clipped_log(
                self.level_factor
                / volatility.compute_level_factor(
                    self.compute_recent_mean(values, 4 * self.time_scales.default_horizon), self.window_indices
                )
            ),
            _compute_clipped_log(gain),
            np.abs(_compute_clipped_arcsinh(((self.base - shift) / gain - self.base) / self.scale)),
        ]

    def build_volatility_features(self) -> list[FloatArray]:
        volatility, horizon = self.backtest.volatility, self.time_scales.default_horizon
        abs_errors, scores = np.abs(volatility.errors), self.scores
        clipped = np.clip(scores, -6, 6)  # NumPy's power is slow for negative bases, so the cube is a product
        windows = (1.5, 4, max(self.time_scales.short_period, 8), horizon, 3 * horizon, 12 * horizon)
        return [
            *(
                _compute_clipped_log(self.compute_recent_mean(abs_errors, window) / self.error_scale + 0.05)
                for window in windows
            ),
            _compute_clipped_log(self.compute_recent_mean(np.sqrt(abs_errors), horizon) ** 2 / self.error_scale + 0.05),
            _compute_clipped_log(
                np.where(self.relative_errors[COUNT] > 0, self.relative_errors[SCALE] / self.error_scale, 1.0)
            ),
            _compute_clipped_log(self.compute_recent_mean(np.minimum(scores**2, 100), 6 * horizon, 2) + 0.1),
            np.sqrt(
                self.compute_recent_mean(np.maximum(np.abs(self.innovations) - 3, 0).clip(max=3), 10 * horizon, 1) * 10
            ),
            _compute_clipped_log(
                self.compute_recent_mean(np.minimum(np.abs(scores), 0.3), 6 * horizon, 1) / 0.25 + 0.05
            ),
            np.arcsinh(self.compute_recent_mean(clipped * clipped**2, 6 * horizon, 10) / 2),
        ]

    def build_season_features(self) -> list[FloatArray]:
        time_scales, members = self.time_scales, self.backtest.members
        excess = np.minimum(np.abs(self.scores), 8) - 1
        settings = [
            (time_scales.short_period, 4, 1),
            (time_scales.short_period, 20, 3),
            (time_scales.long_period, 8, 2),
        ]
        log_unit = self.preprocessed.logs.scale[self.window_indices] * np.where(
            self.is_nonnegative, np.abs(self.base), 1.0
        )
        seasonals = [
            _compute_clipped_arcsinh(fit.season.take(self.cells) * log_unit / self.scale)
            for fit in (members.log_fit, members.pooled_fit)
        ]
        smoothed = compute_exponential_mean(excess, self.ragged.offsets, max(time_scales.long_period / 26, 1))
        return [
            *(_compute_clipped_log(1.05 + self.compute_seasonal_mean(excess, *setting)) for setting in settings),
            _compute_clipped_log(1.05 + self.compute_seasonal_mean(smoothed, time_scales.long_period, 4, 1)),
            _compute_clipped_log(self.seasonal_factor),
            *seasonals,
            np.abs(seasonals[1]),
        ]

    def build_trend_features(self) -> list[FloatArray]:
        members, horizon, scores = self.backtest.members, self.time_scales.default_horizon, np.clip(self.scores, -6, 6)
        raw, logs = members.nonseasonal_fit.state, members.log_fit.state
        unit = self.preprocessed.raw.scale[self.window_indices] / self.one_step_scale
        signs, cycle_signs = (
            np.clip(self.ragged.diff(self.preprocessed.raw.values, lag) / CHANGE_TOLERANCE, -1, 1)
            for lag in (1, self.time_scales.short_period)
        )
        latest = [
            np.nan_to_num(scores[self.last_value_indices - np.minimum(lag, self.lengths - 1)]) / 2 for lag in range(3)
        ]
        return [
            *latest,
            *(self.compute_recent_mean(scores, window, 1) for window in (4, horizon)),
            self.compute_recent_mean(scores * self.ragged.shift(scores), 6 * horizon, 5),
            *(self.compute_recent_mean(cycle_signs, window, 1) for window in (horizon / 2, 4 * horizon)),
            self.compute_recent_mean(signs * self.ragged.shift(signs), 4 * horizon, 3),
            self.compute_recent_mean(1 - np.abs(signs), 2 * horizon, 1),
            *(2 * state.alpha[self.origin_indices] - 1 for state in (raw, logs)),
            *(
                _compute_clipped_arcsinh(horizon * slope[self.origin_indices] * unit / 2)
                for slope in (raw.line_slope, raw.holt_slope)
            ),
            self.compute_recent_mean(1.0 * np.isnan(self.preprocessed.cleaned.values), 4),
        ]

    def build_count_features(self) -> list[FloatArray]:
        values, horizon = self.preprocessed.windows.panel.values, self.time_scales.default_horizon
        is_zero = np.where(np.isnan(values), np.nan, values == 0)
        indices = np.arange(len(values))
        last_nonzero = np.maximum.accumulate(np.where((is_zero == 0) | (self.ragged.step_indices == 0), indices, 0))
        means = (self.compute_recent_mean(np.abs(values), window) for window in (horizon / 3, 2 * horizon))
        return [
            self.is_count.astype(float),
            self.is_count * _compute_clipped_log(self.scale),
            *(self.is_count * _compute_clipped_log(mean + 0.02) / 2 for mean in means),
            *(2 * self.compute_recent_mean(is_zero, window) for window in (3, horizon / 2, 4 * horizon)),
            2 * self.compute_seasonal_mean(is_zero, self.time_scales.frequent_period, 8, 0.5),
            np.log1p(np.minimum(self.last_value_indices - last_nonzero[self.last_value_indices], 100)) / 2,
        ]

    def build_static_directions(self) -> list[FloatArray]:
        offsets = _compute_clipped_arcsinh((self.static.means - self.base) / self.scale)
        return [*(offsets * expit(self.static.log_odds / 4))]

    def build_static_features(self) -> list[FloatArray]:
        static = self.static
        statistics = [static.log_likelihood_ratios / 4, static.mean_persistence, static.variance_persistence]
        return [*(2 * self.static_weights), *_compute_clipped_arcsinh(2 * np.vstack(statistics)) / 2]

    def build_persistence_features(self) -> list[FloatArray]:
        """Return evidence on how far changes in the level, the slope and the variance persist."""
        ragged, horizon, period = self.ragged, self.time_scales.default_horizon, self.time_scales.short_period
        # Second differences do not depend on a linear trend or, at multiples of its period, on a season.
        unit_lag = period if self.time_scales.has_many_cycles and period > 1 else 2
        curvatures = [
            self.compute_recent_mean(np.abs(ragged.diff(ragged.diff(self.preprocessed.logs.values, lag), lag)), np.inf)
            for lag in (1, unit_lag, 2 * unit_lag, 4 * unit_lag)
        ]
        errors = np.abs(self.backtest.volatility.errors)
        long_run = compute_exponential_mean(errors, ragged.offsets, np.inf)
        # Equal first values give errors that are only rounding, whose ratio is arbitrary.
        tolerance = ragged.repeat_per_value(ROUNDING_TOLERANCE * self.preprocessed.raw.scale + 1e-300)
        excess = np.minimum(errors / np.maximum(long_run, tolerance), 4) - 1
        clustering, change = measure_persistence(
            ragged, excess, max(horizon / 2, 10), self.last_value_indices, self.lengths.astype(float)
        )
        is_homoskedastic = expit(5 - np.maximum(clustering, 0) ** 2 / 2 - np.maximum(change**2 - 4, 0) / 2)
        return [
            *(
                2 * _compute_clipped_log(np.where(shorter * longer > 0, longer / (shorter + 1e-300), 1))
                for shorter, longer in pairwise(curvatures)
            ),
            np.arcsinh(clustering) / 2,
            is_homoskedastic
            * np.arcsinh(4 * _compute_clipped_log(long_run[self.last_value_indices] / self.error_scale)),
            *(np.arcsinh(6 * _compute_clipped_log(self.member_errors[index])) / 2 for index in INDICATOR_MEMBERS),
        ]

    def build_covariate_features(self, scaling: CovariateScaling, static: FloatArray) -> list[FloatArray]:
        """Return the panel-specific inputs, which have zero weight in the pretrained network."""
        terms = self.preprocessed.terms[:MAX_COVARIATE_INPUTS]
        times = np.where(scaling.is_known[: len(terms), None], self.covariate_steps, self.lengths - 1)
        rows = np.arange(len(terms))[:, None]
        value = terms[rows, self.window_indices, times]
        previous = terms[rows, self.window_indices, np.maximum(times - 1, 0)]
        mean = compute_trailing_mean(terms, self.time_scales.default_horizon)[
            rows, self.window_indices, self.lengths - 1
        ]
        inputs = np.clip(np.vstack([value / 2, value - previous, value - mean]), -MAX_ABS_INPUT, MAX_ABS_INPUT)
        inputs[np.tile(scaling.signs[: len(terms)] != 0, 3)] = 0  # the network is not monotone in its inputs
        return [*inputs, *static[self.window_indices, :MAX_STATIC_INPUTS].T]


DIRECTION_COUNT = len(MEMBER_NAMES) + 8
INPUT_COUNT = DIRECTION_COUNT + 92  # excluding the covariate inputs
