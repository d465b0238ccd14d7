"""A base forecast, corrected at every step by one learner that all series share.

    y[t + h] = base(t, h) + one_step_scale * growth(h) * (learner(features(t, h)) + error)

The learner is first trained with each series' latest values held out. Its errors on those values calibrate the
intervals and the shrinkage of its output. It is then retrained on all values.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from skedast.core.cross_series import SampleStatistics
from skedast.core.estimate import Estimate, OneStepForecast, get_estimable_mask
from skedast.core.model import Model
from skedast.core.wrappers.covariate_effects.backfitting import PooledEffects, refit_effects
from skedast.core.wrappers.covariate_effects.model import fit_with_effects
from skedast.core.wrappers.derived_panels import DerivedPanelCache
from skedast.core.wrappers.hybrid import ResidualLearner
from skedast.data.panel import Panel
from skedast.data.panel_subsets import drop_covariates
from skedast.data.shared_state import compute_shared_state, scope_shared_state
from skedast.errors import InputError
from skedast.models.global_models.estimate import GlobalEstimate, Learner, LearnerCorrection
from skedast.models.global_models.features import LearnerInputs, LearnerTrainingSet
from skedast.models.global_models.interval_calibration import calibrate_intervals, compute_design_effect
from skedast.models.global_models.samples import MIN_STEPS_PER_ORIGIN, LearnerSamples, draw_training_samples
from skedast.models.global_models.target_scaling import TargetScaling, estimate_target_scaling
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.ragged import Ragged
from skedast.numerics.threads import map_chunks
from skedast.transforms.transform import Transform
from skedast.transforms.volatility import VolatilityScale
from skedast.validation import validate_integer

HOLDOUT_FRACTION = 0.25
ERROR_OVERLAP_FACTOR = 3.0  # the number of additional random walk errors that are redundant with each one
SMOOTHER_WEIGHT_GRID, SMOOTHER_PRIOR_WEIGHT = (0.0, 0.2, 0.4, 0.6, 0.8), 20.0
MIN_TARGET_COUNT = 60  # distinct targets required to train a learner
MAX_LAG_COUNT, MAX_LAG, MAX_SAMPLE_COUNT = 1_000, 100_000, 20_000_000
MIN_SAMPLE_WEIGHT, MAX_SAMPLE_WEIGHT = 0.05, 20.0


@dataclass(frozen=True, kw_only=True)
class GlobalModel(ResidualLearner):
    """Base class of `Trees` and `LSTM`, which document its fields."""

    log: bool | None = None
    reach: int = 64
    sample: int | None = None
    seed: int = 0
    volatility: VolatilityScale | None = None  # set by `with_transform`

    steps_per_origin: ClassVar[int] = MIN_STEPS_PER_ORIGIN
    has_importances: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not isinstance(self.log, bool | None):
            raise InputError(f"log must be True, False or None, got {self.log!r}.")
        validate_integer("reach", self.reach, 1, 1_000)
        if self.sample is not None:
            validate_integer("sample", self.sample, 100, MAX_SAMPLE_COUNT)
        validate_integer("seed", self.seed, 0, 2**31 - 1)
        if not isinstance(self.volatility, VolatilityScale | None):
            raise InputError(
                f"volatility must be a VolatilityScale or None, got {self.volatility!r}. "
                'To scale by volatility, use `transform="volatility"`.'
            )

    @property
    @abstractmethod
    def name(self) -> str:
        """The model's name in summaries."""

    @abstractmethod
    def resolve_lags(self) -> tuple[int, ...]:
        """Return the lags that are used as features.

        Returns
        -------
        tuple of int
            Lags in ascending order.
        """

    @abstractmethod
    def train_learner(self, training_set: LearnerTrainingSet, rows: IntArray, previous: Learner | None) -> Learner:
        """Train the learner. This is a step of `fit_correction`.

        Parameters
        ----------
        training_set : LearnerTrainingSet
            Samples with their targets and weights.
        rows : ndarray of int
            Indices of the samples to train on.
        previous : Learner or None
            The learner that was trained without the held-out samples, or None when training that one.

        Returns
        -------
        Learner
            The trained learner.
        """

    def get_holdout_fraction(self) -> float:
        return HOLDOUT_FRACTION

    def absorb_transform(self, transform: Transform) -> Model | None:
        """Absorb a `VolatilityScale`: each window and its targets are divided by the window's volatility."""
        return replace(self, volatility=transform) if isinstance(transform, VolatilityScale) else None

    def estimate(self, panel: Panel) -> Estimate:
        return fit_with_effects(panel, partial(self.fit_correction, None), backfit=self._fit_smoother)

    def _fit_smoother(self, panel: Panel) -> TargetScaling:
        return estimate_target_scaling(panel, self.log)

    def fit_correction(
        self, first: Model | None, panel: Panel, effects: PooledEffects | None, weights: FloatArray | None = None
    ) -> GlobalEstimate:
        """Learn the errors of `first`, or of the smoother if it is None. `weights` are inverse variances per value."""
        window = self.volatility.resolve_window(panel) if self.volatility else None
        scaling, first_panels = estimate_target_scaling(panel, self.log, window), DerivedPanelCache(drop_covariates)
        with scope_shared_state("first"):
            estimate = first.estimate(first_panels(panel)) if first else None

        def train_shared_state() -> tuple[LearnerCorrection, SampleStatistics]:
            correction = self._train_correction(first, estimate, panel, first_panels, scaling, effects, weights)
            assert correction.calibration is not None
            return correction, SampleStatistics(panel.id_hashes, correction.calibration.series_factors)

        correction, factors = compute_shared_state("correction", train_shared_state)
        assert correction.calibration is not None
        correction = replace(
            correction, calibration=replace(correction.calibration, series_factors=factors.align_to_panel(panel, 1.0))
        )
        is_weighted = weights is not None
        return GlobalEstimate(self, first, estimate, scaling, effects, correction, panel.lengths, is_weighted)

    def _train_correction(
        self,
        first: Model | None,
        estimate: Estimate | None,
        panel: Panel,
        first_panels: DerivedPanelCache,
        scaling: TargetScaling,
        effects: PooledEffects | None,
        weights: FloatArray | None,
    ) -> LearnerCorrection:
        train_lengths = np.maximum(panel.lengths - np.ceil(HOLDOUT_FRACTION * panel.lengths).astype(np.int64), 1)
        # With a first model, each origin costs a forecast.
        min_steps = self.steps_per_origin * (1 if first is None else 2)
        samples = draw_training_samples(panel, get_estimable_mask(panel), self.reach, self.sample, self.seed, min_steps)
        indices, max_step = samples.get_target_indices(panel), int(samples.steps.max(initial=1))

        def build_training_set(
            adjusted: Panel, pooled: PooledEffects | None, estimate: Estimate | None
        ) -> LearnerTrainingSet:
            forecasts = None if estimate is None else _forecast_samples(estimate, first_panels(adjusted), samples)
            base = scaling.compute_base_forecast(adjusted, samples, forecasts)
            history = scaling.get_smoothed_history(adjusted)
            row_weights = np.ones(len(indices))
            if weights is not None:
                jacobians = np.exp(scaling.log_mapping.compute_log_jacobian(panel.values[indices], samples.series))
                row_weights = _normalize_weights(
                    weights[indices] * (base.one_step_scale / jacobians) ** 2, samples.series
                )
            inputs = LearnerInputs(history, samples, base, pooled, self.resolve_lags(), max_step)
            return LearnerTrainingSet(inputs, history.panel.values[indices], row_weights)

        # Refit the effects and the first model without the held-out values.
        adjusted, train_effects, train_estimate = panel, effects, None
        if effects is not None:
            values, fit = effects.apply_to(panel), first.estimate if first else self._fit_smoother
            train_effects = refit_effects(effects, values.window(0 * train_lengths, train_lengths), fit)
            adjusted = train_effects.remove_from(values)
        if first is not None and len(indices):
            train_estimate = first.estimate(first_panels(adjusted).window(0 * train_lengths, train_lengths))
        holdout_set = build_training_set(adjusted, train_effects, train_estimate)
        is_held_out = samples.lengths + samples.steps > train_lengths[samples.series]
        smoother_weight = 0.0 if train_estimate is None else _select_smoother_weight(holdout_set, is_held_out)
        holdout_set = holdout_set.blend_with_smoother(smoother_weight)
        correction = self._train_with_holdout(holdout_set, is_held_out, smoother_weight)
        if correction.is_used:
            full_set = (
                holdout_set
                if first is None and effects is None
                else build_training_set(panel, effects, estimate).blend_with_smoother(smoother_weight)
            )
            learner = self.train_learner(full_set, np.flatnonzero(np.isfinite(full_set.targets)), correction.learner)
            correction = replace(correction, learner=learner)
        return correction

    def _train_with_holdout(
        self, training_set: LearnerTrainingSet, is_held_out: BoolArray, smoother_weight: float
    ) -> LearnerCorrection:
        """Train on the samples that are not held out, and fit the shrinkage and calibration on those that are."""
        inputs, is_known = training_set.inputs, np.isfinite(training_set.targets)
        train_rows, test_rows = np.flatnonzero(is_known & ~is_held_out), np.flatnonzero(is_known & is_held_out)
        correction = LearnerCorrection(inputs.max_step, smoother_weight, self.volatility is not None)
        held_out = inputs.take_rows(test_rows)
        features = None
        indices = inputs.samples.get_target_indices(inputs.history.panel)
        effective_sizes = _compute_effective_sample_sizes(held_out)
        if len(test_rows) and np.count_nonzero(np.bincount(indices[train_rows])) >= MIN_TARGET_COUNT:
            learner, features = (
                self.train_learner(training_set, train_rows, None),
                training_set.features.take_rows(test_rows),
            )
            correction = replace(correction, learner=learner, feature_sources=tuple(features.sources))
        outputs = correction.predict_outputs(held_out, features)
        correction = correction.fit_shrinkage(
            outputs, training_set.clipped_targets[test_rows], indices[test_rows], effective_sizes.sum()
        )
        shift, regressors = correction.compute_shift_and_regressors(held_out, outputs)
        errors = training_set.targets[test_rows] - shift
        series = held_out.samples.series
        positions = held_out.history.panel.starts[series] + held_out.samples.lengths + held_out.samples.steps
        design_effect = compute_design_effect(errors, series, positions)
        calibration = calibrate_intervals(errors, regressors, series, effective_sizes, design_effect)
        return replace(correction, calibration=calibration)


def _forecast_samples(estimate: Estimate, panel: Panel, samples: LearnerSamples) -> OneStepForecast:
    """Return the median and standard deviation of each sample, computed in chunks of origins."""
    result = OneStepForecast(*np.empty((2, len(samples.origin_indices))))
    origins = samples.origins
    max_step = int(samples.steps.max())

    def forecast_chunk(start: int, stop: int) -> None:
        chunk = slice(*np.searchsorted(samples.origin_indices, [start, stop]))
        steps = samples.steps[chunk]
        moments = estimate.predict_location_scale(
            panel, origins.take_rows(slice(start, stop)), int(steps.max(initial=1))
        )
        for out, moment in zip(result, moments, strict=True):
            out[chunk] = moment[samples.origin_indices[chunk] - start, steps - 1]

    map_chunks(forecast_chunk, np.arange(len(origins.series) + 1) * max_step)
    return result


def _select_smoother_weight(training_set: LearnerTrainingSet, is_held_out: BoolArray) -> float:
    """Return the smoother weight with the lowest held-out error. Trees would only approximate this linear blend."""
    rows = np.flatnonzero(is_held_out & np.isfinite(training_set.targets))
    losses = [
        np.abs(training_set.blend_with_smoother(weight).clipped_targets[rows]).sum() for weight in SMOOTHER_WEIGHT_GRID
    ]
    size = _compute_effective_sample_sizes(training_set.inputs.take_rows(rows)).sum()
    return float(np.round(SMOOTHER_WEIGHT_GRID[np.argmin(losses)] * size / (size + SMOOTHER_PRIOR_WEIGHT), 2))


def _compute_effective_sample_sizes(inputs: LearnerInputs) -> FloatArray:
    """Return the number of independent errors per series. Errors overlap more at a higher smoothing rate."""
    panel, samples = inputs.history.panel, inputs.samples
    indices, first = np.unique(samples.get_target_indices(panel), return_index=True)
    series = samples.series[first]
    weights = 1 / (1 + ERROR_OVERLAP_FACTOR * np.nan_to_num(inputs.history.states.smoothing_rate[indices]))
    return np.bincount(series, weights, len(panel)).astype(float)


def _normalize_weights(weights: FloatArray, series: IntArray) -> FloatArray:
    """Return `weights` scaled to a mean of about 1 per series, clipped and quantized."""
    ragged = Ragged(np.flatnonzero(np.diff(series, prepend=-1, append=-1)))
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = weights / ragged.repeat_per_value(ragged.mean(weights)) if len(series) else weights
    return np.rint(np.clip(np.nan_to_num(ratios, nan=1.0), MIN_SAMPLE_WEIGHT, MAX_SAMPLE_WEIGHT) * 16) / 16
