"""The learner's features: lags, running statistics, calendar fields and covariates.

Features derived from the series are relative to the base forecast and divided by its error scale. Series of any scale
and level can then share one learner, and a trend stays within the range of the training data.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from skedast.core.linear_effects import get_known_covariate_indices
from skedast.core.wrappers.covariate_effects.backfitting import PooledEffects
from skedast.data.grids import DAY, WEEK, YEAR
from skedast.data.panel import Panel
from skedast.errors import InputError
from skedast.models.global_models.samples import LearnerSamples
from skedast.models.global_models.smoother import LEVEL_SHIFT_RUN_LENGTH, BaseSmootherStates, SmoothedPanel
from skedast.numerics.arrays import FloatArray, IntArray

Float32Matrix = NDArray[np.float32]  # (sample, feature)

# Features are quantized so that floating-point error, such as from a change of units, cannot change a split.
QUANTIZATION_STEP, MAX_FEATURE_MAGNITUDE, MAX_TARGET_MAGNITUDE = 2.0**-10, 1e6, 30.0
MAX_LEVEL_SHIFT_TARGET = 4.0
PAST_COVARIATE_LAGS, AVERAGED_CYCLES = 6, 3
MAX_FEATURE_VALUES = 500_000_000


class BaseForecast(NamedTuple):
    """Per-sample arrays, on the transformed scale."""

    center: FloatArray
    std: FloatArray  # the base model's own forecast standard deviation
    one_step_scale: FloatArray
    error_growth: FloatArray  # the error scale at this step, relative to `one_step_scale`
    smoother_forecast: FloatArray  # equal to `center`, unless there is a first model
    season: FloatArray

    def blend_with_smoother(self, weight: float) -> BaseForecast:
        """Return the forecast with its center moved toward `smoother_forecast` by the fraction `weight`."""
        return self._replace(center=self.center + weight * (self.smoother_forecast - self.center)) if weight else self


class LearnerFeatures(NamedTuple):
    names: list[str]
    sources: list[str]  # the name that each feature's importance is reported under
    matrix: Float32Matrix
    categorical_indices: list[int]
    signs: list[int]  # the monotone constraint of each feature: -1, 0 or 1

    def take_rows(self, rows: IntArray) -> LearnerFeatures:
        return self._replace(matrix=self.matrix[rows])


@dataclass(frozen=True)
class LearnerInputs:
    history: SmoothedPanel
    samples: LearnerSamples
    base: BaseForecast
    pooled_effects: PooledEffects | None
    lags: tuple[int, ...]
    max_step: int

    @cached_property
    def last_value_indices(self) -> IntArray:
        """The index in `panel.values` of the last value before each sample's origin."""
        return self.history.panel.offsets[self.samples.series] + self.samples.lengths - 1

    def take_rows(self, rows: IntArray) -> LearnerInputs:
        origins, indices, steps, known, previous = self.samples
        samples = LearnerSamples(origins, indices[rows], steps[rows], known[:, rows], previous[:, rows])
        return replace(self, samples=samples, base=BaseForecast(*(field[rows] for field in self.base)))

    def compute_linear_effect(self) -> FloatArray:
        """Return the linear effect of the known covariates, in units of the one-step error scale."""
        if self.pooled_effects is None:
            return np.zeros(len(self.samples.origin_indices))
        series = self.samples.series
        return (
            self.pooled_effects.compute_total_effect(self.history.panel, self.samples.known_covariates, series)
            / self.pooled_effects.error_scales[series]
        )

    def build_features(self) -> LearnerFeatures:
        panel = self.history.panel
        with np.errstate(divide="ignore", invalid="ignore"):
            features = self._build_series_features() | _build_calendar_features(panel, self.samples)
        columns = [(name, name, quantize_values(values)) for name, values in features.items()]
        first_covariate = len(columns)
        columns += self._build_covariate_features()
        first_static = len(columns)
        for covariate, values in zip(panel.static, panel.static_values, strict=True):
            columns.append((covariate.name, covariate.name, values[self.samples.series]))
        if (size := len(columns) * len(self.samples.origin_indices)) > MAX_FEATURE_VALUES:
            raise InputError(
                f"The feature matrix would have {size:,} values; the limit is {MAX_FEATURE_VALUES:,}. "
                "Reduce lags, sample or the number of covariates."
            )
        matrix = np.empty((len(columns), len(self.samples.origin_indices)), np.float32)
        for row, (_, _, values) in zip(matrix, columns, strict=True):
            np.clip(values, -1e30, 1e30, out=row, casting="same_kind")
        categorical = [first_static + index for index, covariate in enumerate(panel.static) if covariate.categories]
        names, sources = [column[0] for column in columns], [column[1] for column in columns]
        by_source = {covariate.name: covariate.sign for covariate in panel.covariates if covariate.sign}
        by_source |= {"linear effect": 1} if by_source else {}  # it depends on the constrained covariates
        signs = [by_source.get(source, 0) * (index >= first_covariate) for index, source in enumerate(sources)]
        return LearnerFeatures(names, sources, matrix.T, categorical, signs)

    def _build_series_features(self) -> dict[str, FloatArray]:
        samples, base, states, last_indices = self.samples, self.base, self.history.states, self.last_value_indices
        current, lengths = BaseSmootherStates(*(state[last_indices] for state in states)), samples.lengths
        steps, scale = np.minimum(samples.steps, self.max_step), 1 / (base.one_step_scale * base.error_growth)

        def take_lagged(values: FloatArray, offset: IntArray | int) -> FloatArray:
            return np.where(offset < lengths, values.take(last_indices - offset, mode="clip"), np.nan)

        columns = {f"lag {lag}": (take_lagged(states.adjusted, lag - 1) - current.level) * scale for lag in self.lags}
        columns |= {
            "step": steps + current.steps_since_observation,
            "slow mean": (current.slow_level - current.level) * scale,
            "fast mean": (current.fast_level - current.level) * scale,
            "trend": current.slope * samples.steps * scale,
            "raw trend": current.raw_slope * samples.steps * scale,
            "smoothing rate": current.smoothing_rate,
            "recent volatility": current.recent_mae / base.one_step_scale,
            "usual volatility": current.long_run_mae / base.one_step_scale,
            "smoothed forecast": (base.smoother_forecast - base.center) * scale,
        }
        periods = compute_integer_periods(self.history.panel)
        if periods:
            columns |= {"season": base.season * scale, "season strength": current.seasonal_strength}
        for period in periods:
            matching_step = self.history.find_last_same_season_step(
                samples.series, lengths - 1 + samples.steps, lengths - 1, period
            )
            offset = lengths - 1 - matching_step
            # The base forecast's errors for the same origin and step in earlier cycles.
            errors = np.array(
                [
                    take_lagged(states.adjusted, offset + cycle * period)
                    - take_lagged(states.level, offset + cycle * period + samples.steps)
                    for cycle in range(AVERAGED_CYCLES)
                ]
            )
            count = (~np.isnan(errors)).sum(axis=0)
            columns[f"seasonal lag {period}"] = (take_lagged(states.filled, offset) - base.center) * scale
            columns[f"change {period} earlier"] = errors[0] * scale
            columns[f"mean change {period} earlier"] = np.nansum(errors, axis=0) / count * scale
        return columns

    def _build_covariate_features(self) -> list[tuple[str, str, FloatArray]]:
        panel, samples, columns = self.history.panel, self.samples, []
        if self.pooled_effects is not None:
            columns.append(("linear effect", "linear effect", quantize_values(self.compute_linear_effect())))
            for row, index in enumerate(get_known_covariate_indices(panel)):
                covariate, values = panel.covariates[index], samples.known_covariates[row]
                name = covariate.name
                columns += [(name, name, values), (f"{name} before", name, samples.previous_covariates[row])]
                if covariate.kind == "numeric":
                    baseline = self.pooled_effects.baseline_covariates[row, samples.series]
                    if not covariate.sign:  # a change falls as the previous value rises, so it cannot be monotone
                        columns.append((f"{name} change", name, values - samples.previous_covariates[row]))
                    columns.append((f"{name} above usual", name, values - baseline))
        last_indices, lengths = self.last_value_indices, samples.lengths
        for covariate, values in zip(panel.covariates, panel.covariate_values, strict=False):
            for lag in () if covariate.is_known else self.lags[:PAST_COVARIATE_LAGS]:
                lagged = np.where(lag <= lengths, values.take(last_indices - lag + 1, mode="clip"), np.nan)
                columns.append((f"{covariate.name} lag {lag}", covariate.name, lagged))
        return columns


@dataclass(frozen=True)
class LearnerTrainingSet:
    """Samples with their target values and weights."""

    inputs: LearnerInputs
    values: FloatArray
    weights: FloatArray

    def blend_with_smoother(self, weight: float) -> LearnerTrainingSet:
        return replace(self, inputs=replace(self.inputs, base=self.inputs.base.blend_with_smoother(weight)))

    @cached_property
    def targets(self) -> FloatArray:
        """The standardized errors of the base forecast. One level shift is in many of them, so it is winsorized."""
        inputs, offsets = self.inputs, self.inputs.history.states.level_offset
        panel = inputs.history.panel
        indices = inputs.samples.get_target_indices(panel) + LEVEL_SHIFT_RUN_LENGTH - 1  # where a shift is recognized
        indices = np.minimum(indices, panel.offsets[inputs.samples.series + 1] - 1)
        limits = np.where(offsets[indices] == offsets[inputs.last_value_indices], np.inf, MAX_LEVEL_SHIFT_TARGET)
        return np.clip(self._standardize_errors(self.values), -limits, limits)

    @cached_property
    def clipped_targets(self) -> FloatArray:
        """The targets that a learner is trained on: without level shifts, winsorized, clipped and quantized.

        A learner would otherwise memorize the date of one event that the series share, and repeat it.
        """
        inputs, states = self.inputs, self.inputs.history.states
        indices = inputs.samples.get_target_indices(inputs.history.panel)
        targets = self._standardize_errors(states.winsorized[indices] + states.level_offset[inputs.last_value_indices])
        return quantize_values(np.clip(targets, -MAX_TARGET_MAGNITUDE, MAX_TARGET_MAGNITUDE))

    def _standardize_errors(self, values: FloatArray) -> FloatArray:
        base = self.inputs.base
        with np.errstate(divide="ignore", invalid="ignore"):
            errors = (values - base.center) / (base.one_step_scale * base.error_growth)
        return np.where(np.isfinite(errors), errors, np.nan)

    @cached_property
    def features(self) -> LearnerFeatures:
        return self.inputs.build_features()


def compute_integer_periods(panel: Panel) -> list[int]:
    """Return the seasons rounded to multiples of the shortest period, so that a year of days is 364."""
    return sorted({round(season / panel.period) * panel.period for season in panel.seasons} - {1})


def _build_calendar_features(panel: Panel, samples: LearnerSamples) -> dict[str, FloatArray]:
    calendar = panel.calendar
    positions = panel.starts[samples.series] + samples.lengths + samples.steps - 1
    if calendar.dtype.is_integer():
        return {f"place in {period}": positions % period * 1.0 for period in compute_integer_periods(panel)}
    step = np.diff(calendar.frequency.to_ticks(np.arange(8))).min()
    times = calendar.get_clock_times(positions).dt
    parts: dict[str, pl.Series] = {"month": times.month()} if DAY <= step < YEAR / 1.5 else {}
    parts |= {"weekday": times.weekday()} if step < WEEK / 1.5 else {}
    parts |= {"day of month": times.day()} if DAY <= step <= WEEK else {}
    parts |= {"time of day": times.hour() + times.minute() / 60} if step < DAY else {}
    return {name: values.to_numpy().astype(float) for name, values in parts.items()}


def quantize_values(values: FloatArray) -> FloatArray:
    clipped = np.clip(values, -MAX_FEATURE_MAGNITUDE, MAX_FEATURE_MAGNITUDE)
    return np.rint(clipped * (1 / QUANTIZATION_STEP) + QUANTIZATION_STEP) * QUANTIZATION_STEP
