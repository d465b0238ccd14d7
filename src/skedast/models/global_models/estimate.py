"""A fitted `GlobalModel`: its base forecast, learner and interval calibration."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from skedast.core.estimate import Estimate, FitStatistics, OneStepForecast, compute_gaussian_likelihood
from skedast.core.model import Model
from skedast.core.wrappers.covariate_effects.backfitting import PooledEffects
from skedast.core.wrappers.derived_panels import DerivedPanelCache
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.data.panel_subsets import drop_covariates
from skedast.data.status import Flag, mask_to_flags
from skedast.distributions.marginals import MomentMarginals, TransformedMarginals
from skedast.models.global_models.features import MAX_TARGET_MAGNITUDE, LearnerFeatures, LearnerInputs
from skedast.models.global_models.interval_calibration import MAE_TO_STD, IntervalCalibration
from skedast.models.global_models.samples import LearnerSamples, build_forecast_samples, build_history_samples
from skedast.models.global_models.target_scaling import TargetScaling
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.filters import convolve_shocks
from skedast.numerics.ragged import Ragged
from skedast.numerics.threads import map_chunks

if TYPE_CHECKING:
    from skedast.models.global_models.model import GlobalModel

# A component of the learner's output gets zero weight unless its held-out gain exceeds this squared t statistic.
HISTORY_T_SQUARED_THRESHOLD, EFFECT_T_SQUARED_THRESHOLD = 1.0, 6.0
HUBER_THRESHOLD, SAMPLE_CHUNK_SIZE = 3.0, 50_000


class Learner(Protocol):
    @property
    def importances(self) -> FloatArray:
        """The fraction of the total gain that is due to each feature."""

    @property
    def predicts_scale(self) -> bool: ...

    def predict(self, inputs: LearnerInputs, features: LearnerFeatures) -> tuple[FloatArray, FloatArray]:
        """Return, per sample, the predicted target and the log of its error scale, up to a constant."""


class LearnerOutputs(NamedTuple):
    baseline: FloatArray  # with the known covariates at their baseline values
    effect: FloatArray  # the change due to their actual values
    log_scale: FloatArray


@dataclass(frozen=True)
class LearnerCorrection:
    max_step: int
    smoother_weight: float  # in the base forecast
    is_volatility_scaled: bool  # by each window's std, which other volatility regressors must not undo
    learner: Learner | None = None
    feature_sources: tuple[str, ...] = ()  # the name that each feature's importance is reported under
    shrinkage_factors: tuple[float, float] = (1.0, 1.0)  # of the baseline output, and of the effect output
    mean_square: float = 0.0  # of the held-out corrections
    calibration: IntervalCalibration | None = None

    @property
    def is_used(self) -> bool:
        return self.learner is not None and (any(self.shrinkage_factors) or self.learner.predicts_scale)

    def predict_outputs(self, inputs: LearnerInputs, features: LearnerFeatures | None = None) -> LearnerOutputs:
        if self.learner is None or not self.is_used:
            return LearnerOutputs(*np.zeros((3, len(inputs.samples.origin_indices))))
        with np.errstate(divide="ignore", invalid="ignore"):
            total, log_scale = self.learner.predict(inputs, features or inputs.build_features())
            if inputs.pooled_effects is None:
                return LearnerOutputs(total, np.zeros_like(total), log_scale)
            neutral = inputs.pooled_effects.baseline_covariates[:, inputs.samples.series]
            inputs = replace(
                inputs, samples=inputs.samples._replace(known_covariates=neutral, previous_covariates=neutral)
            )
            baseline = self.learner.predict(inputs, inputs.build_features())[0]
        return LearnerOutputs(baseline, total - baseline, log_scale)

    def fit_shrinkage(
        self, outputs: LearnerOutputs, targets: FloatArray, target_indices: IntArray, effective_size: float
    ) -> LearnerCorrection:
        """Fit each output's weight: its slope on the held-out `targets`, shrunk by its sampling variance."""
        if self.learner is None:
            return replace(self, shrinkage_factors=(0.0, 0.0))
        factors, parts = np.ones(2), np.array([outputs.baseline, outputs.effect])
        _, index = np.unique(target_indices, return_inverse=True)
        for _ in range(3):
            for k, threshold in enumerate((HISTORY_T_SQUARED_THRESHOLD, EFFECT_T_SQUARED_THRESHOLD)):
                residuals = targets - factors[0] * parts[0] - factors[1] * parts[1]
                weighted = parts[k] / np.maximum(np.abs(residuals) / HUBER_THRESHOLD, 1)
                # Cluster by target, since those samples have a common error. `effective_size` allows for adjacent
                # targets.
                gains = np.bincount(index, weighted * (residuals + factors[k] * parts[k]))
                gain, noise = gains.sum(), (gains**2).sum() * len(gains) / effective_size
                is_significant = gain > 0 and gain**2 > threshold * noise
                slope = gain / (weighted * parts[k]).sum() * (1 - threshold * noise / gain**2) if is_significant else 0
                factors[k] = min(slope, 1.0)
        mean_square = float(np.mean((factors[0] * parts[0] + factors[1] * parts[1]) ** 2))
        return replace(self, shrinkage_factors=(float(factors[0]), float(factors[1])), mean_square=mean_square)

    def compute_shift_and_regressors(
        self, inputs: LearnerInputs, outputs: LearnerOutputs
    ) -> tuple[FloatArray, FloatArray]:
        """Return, per sample, the standardized correction and the regressors of the error scale."""
        base, states, last_indices = inputs.base, inputs.history.states, inputs.last_value_indices
        shift = self.shrinkage_factors[0] * outputs.baseline + self.shrinkage_factors[1] * outputs.effect
        shift = np.clip(shift, -MAX_TARGET_MAGNITUDE, MAX_TARGET_MAGNITUDE)  # a linear learner can extrapolate
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = [
                states.recent_mae[last_indices] / base.one_step_scale,
                states.long_run_mae[last_indices] / base.one_step_scale,
            ]
            ratios += [base.std / (base.one_step_scale * base.error_growth)]
        # `_compute_error_growth` relies on these two being at indices 1 and 2, after the intercept.
        regressors = [np.log(inputs.samples.steps), np.log(base.error_growth)]
        regressors += [
            np.log(np.clip(np.nan_to_num(ratio, nan=1.0), 0.1, 10)) for ratio in ratios if not self.is_volatility_scaled
        ]
        regressors += [np.log1p(np.abs(shift)), outputs.log_scale]
        effect = inputs.compute_linear_effect()
        regressors += [np.log1p(np.maximum(effect, 0)), np.log1p(np.maximum(-effect, 0))]
        return shift, np.array([np.ones_like(shift), *regressors])


@dataclass(frozen=True)
class GlobalEstimate(Estimate):
    supports_weighted_refit = True

    settings: GlobalModel
    first_model: Model | None
    first: Estimate | None
    scaling: TargetScaling
    pooled_effects: PooledEffects | None
    correction: LearnerCorrection
    lengths: IntArray  # of the fitted series
    is_weighted: bool
    _one_step_cache: WeakKeyDictionary[Panel, OneStepForecast] = field(default_factory=WeakKeyDictionary, init=False)

    @property
    def has_nonlinear_effects(self) -> bool:
        """Whether the learner adds to the linear effects of the known covariates."""
        return self.correction.is_used and self.correction.shrinkage_factors[1] > 0

    @cached_property
    def covariate_free_panels(self) -> DerivedPanelCache:
        """The panels passed to the first model."""
        return DerivedPanelCache(drop_covariates)

    def compute_statistics(self, panel: Panel) -> FitStatistics:
        """Return the fit statistics. The learner is shared, so its parameters are not counted for any series."""
        _, log_likelihood, scored_counts = compute_gaussian_likelihood(panel, self.predict_one_step(panel))
        correction, size, name = self.correction, len(panel), self.settings.name
        if self.first is None:
            is_short = (panel.lengths < 2 * panel.period) & (panel.period > 1)
            names, flags = pl.repeat(name, size, eager=True), mask_to_flags(Flag.SEASON_DROPPED, is_short)
            statistics = FitStatistics(names, {}, log_likelihood, np.ones(size), scored_counts, flags)
        else:
            statistics = self.first.compute_statistics(self.covariate_free_panels(panel))
            statistics = replace(statistics, model_names=statistics.model_names + f" + {name}")
        importances: dict[str, float] = {}
        if correction.learner is not None:
            for source, gain in zip(correction.feature_sources, correction.learner.importances.tolist(), strict=True):
                importances[source] = importances.get(source, 0.0) + gain * max(correction.mean_square, 1e-9)
        return replace(
            statistics,
            model_names=(statistics.model_names + " on log").zip_with(
                pl.Series(self.scaling.log_mapping.is_applied), statistics.model_names
            ),
            parameters=statistics.parameters | {"trust": np.full(size, max(correction.shrinkage_factors))},
            log_likelihood=log_likelihood,
            scored_counts=scored_counts,
            uses_static=True,
            importances=importances if self.settings.has_importances else None,
        )

    def predict_one_step(self, panel: Panel) -> OneStepForecast:
        if panel not in self._one_step_cache:
            first = None if self.first is None else self.first.predict_one_step(self.covariate_free_panels(panel))
            self._one_step_cache[panel] = self._correct_one_step(panel, first)
        return self._one_step_cache[panel]

    def predict_one_step_fixed_scale(self, panel: Panel) -> OneStepForecast:
        """Use the first model's fixed-scale std, because that std is a regressor of the error scale."""
        if self.first is None:
            return self.predict_one_step(panel)
        return self._correct_one_step(panel, self.first.predict_one_step_fixed_scale(self.covariate_free_panels(panel)))

    def _correct_one_step(self, panel: Panel, first: OneStepForecast | None) -> OneStepForecast:
        """Return corrected one-step forecasts, with stds rescaled to the in-sample errors, which are smaller."""
        ragged, series = Ragged(panel.offsets), panel.series_indices
        indices, (mean, scale) = np.flatnonzero(ragged.step_indices > 0), np.full((2, len(series)), np.nan)
        history = self.scaling.get_smoothed_history(panel)

        def correct_chunk(start: int, stop: int) -> None:
            chunk, rows = indices[start:stop], np.arange(stop - start)
            samples = build_history_samples(panel, series[chunk], ragged.step_indices[chunk], rows, np.ones_like(rows))
            mean[chunk], scale[chunk] = self._compute_center_and_scale(
                panel, samples, first and OneStepForecast(*(x[chunk] for x in first))
            )

        if len(indices):
            map_chunks(correct_chunk, np.arange(len(indices) + 1), SAMPLE_CHUNK_SIZE)
        with np.errstate(divide="ignore", invalid="ignore"):
            squares = ((history.panel.values - mean) / scale) ** 2
        is_fitted = (ragged.step_indices < ragged.repeat_per_value(self.lengths)) & np.isfinite(squares)
        sigma = np.sqrt(ragged.mean(np.where(is_fitted, squares, np.nan)))
        std = scale * ragged.repeat_per_value(np.where(sigma > 0, sigma, MAE_TO_STD))
        return self.scaling.to_original_scale(mean, std, series)

    def predict_marginals(
        self, panel: Panel, origins: Origins, horizon: int, floor: FloatArray
    ) -> TransformedMarginals:
        center, scale = self._forecast_center_and_scale(panel, origins, horizon)
        calibration = self.correction.calibration
        assert calibration is not None
        # A series that was excluded from training, such as a very short one, gets normal errors.
        is_normal = ~self.scaling.is_fitted[origins.series, None, None]

        def to_values(scores: FloatArray, rows: slice) -> FloatArray:
            if (scores == scores[:1, :1]).all():  # true for quantiles and means, but not for random draws
                scores = scores[:1, :1]
            errors = calibration.interpolate_quantiles(scores)
            if is_normal[rows].any():
                errors = np.where(is_normal[rows], MAE_TO_STD * scores, errors)
            series = origins.series[rows, None, None]
            return self.scaling.invert_errors(center[rows, :, None], scale[rows, :, None] * errors, series)

        zeros = np.broadcast_to(0.0, center.shape)
        return TransformedMarginals(MomentMarginals(zeros, zeros + 1, np.full_like(floor, -np.inf)), to_values, floor)

    def simulate_paths(self, panel: Panel, origins: Origins, shocks: FloatArray) -> FloatArray:
        """Simulate paths with the impulse response that reproduces the growth of the error scale."""
        steps, series = shocks.shape[1], origins.series
        center, scale = self._forecast_center_and_scale(panel, origins, steps)
        growth = self._compute_error_growth(panel, origins, steps)
        responses = np.sqrt(np.diff(growth**2, prepend=0))
        errors = (MAE_TO_STD * scale / growth)[..., None] * convolve_shocks(responses, shocks)
        return self.scaling.invert_errors(center[..., None], errors, series[:, None, None])

    def update_state(self, panel: Panel, is_revised: BoolArray) -> GlobalEstimate:
        return replace(
            self, first=self.first and self.first.update_state(self.covariate_free_panels(panel), is_revised)
        )

    def refit_weighted(self, panel: Panel, weights: FloatArray, shifts: FloatArray) -> GlobalEstimate:
        """Retrain once with `weights`. The learner has no likelihood for further iterations to maximize."""
        if self.is_weighted or self.correction.learner is None:
            return self
        return self.settings.fit_correction(self.first_model, panel, self.pooled_effects, weights)

    def _compute_error_growth(self, panel: Panel, origins: Origins, horizon: int) -> FloatArray:
        """Return the `(origin, step)` factor of the error scale that depends only on the step."""
        assert self.correction.calibration is not None
        steps = np.arange(1, horizon + 1)
        growth = self.scaling.compute_error_growth(panel, origins.series[:, None], origins.lengths[:, None], steps)
        regressors = np.ones((len(self.correction.calibration.coefficients), *growth.shape))
        regressors[1], regressors[2] = np.log(steps), np.log(growth)
        scales = self.correction.calibration.predict_scales(
            regressors.reshape(len(regressors), -1), np.repeat(origins.series, horizon)
        )
        return np.maximum.accumulate(growth * scales.reshape(growth.shape), axis=1)

    def _forecast_center_and_scale(self, panel: Panel, origins: Origins, horizon: int) -> FloatArray:
        """Return the center and scale as `(2, origin, step)`, on the transformed scale."""
        result, known = np.empty((2, len(origins.series), horizon)), panel.get_future_covariates(*origins[:2], horizon)
        first = None
        if self.first is not None:
            first_panel = self.covariate_free_panels(panel)
            first = OneStepForecast(*self.first.predict_location_scale(first_panel, origins, horizon))
        self.scaling.get_smoothed_history(panel)  # fill the cache before the threads start

        def forecast_chunk(start: int, stop: int) -> None:
            rows = slice(start, stop)
            samples = build_forecast_samples(panel, origins.take_rows(rows), horizon, known[:, rows])
            moments = self._compute_center_and_scale(
                panel, samples, first and OneStepForecast(*(x[rows].ravel() for x in first))
            )
            result[:, rows] = moments.reshape(2, -1, horizon)

        map_chunks(forecast_chunk, np.arange(len(origins.series) + 1) * horizon, SAMPLE_CHUNK_SIZE)
        return result

    def _compute_center_and_scale(
        self, panel: Panel, samples: LearnerSamples, first: OneStepForecast | None
    ) -> FloatArray:
        correction, base = self.correction, self.scaling.compute_base_forecast(panel, samples, first)
        base = base.blend_with_smoother(correction.smoother_weight)
        assert correction.calibration is not None
        lags = self.settings.resolve_lags()
        inputs = LearnerInputs(
            self.scaling.get_smoothed_history(panel), samples, base, self.pooled_effects, lags, correction.max_step
        )
        shift, regressors = correction.compute_shift_and_regressors(inputs, correction.predict_outputs(inputs))
        # Beyond `max_step`, the correction stays at its size for that step.
        steps = np.minimum(samples.steps, correction.max_step)
        shift *= self.scaling.compute_error_growth(panel, samples.series, samples.lengths, steps)
        scales = correction.calibration.predict_scales(regressors, samples.series)
        is_fitted = self.scaling.is_fitted[samples.series]
        center = base.center + base.one_step_scale * np.where(is_fitted, shift, 0.0)
        return np.array([center, base.one_step_scale * base.error_growth * np.where(is_fitted, scales, 1 / MAE_TO_STD)])
