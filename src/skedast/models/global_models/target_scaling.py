"""The transform and error scale of each series, and its base forecast on the transformed scale."""

from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import numpy as np

from skedast.core.cross_series import sum_leave_one_out_evidence
from skedast.core.estimate import OneStepForecast, compute_small_sample_inflation, get_estimable_mask
from skedast.data.panel import Panel
from skedast.data.panel_subsets import ColumnArrays, drop_covariates, map_blocks
from skedast.models.global_models.features import BaseForecast
from skedast.models.global_models.samples import LearnerSamples
from skedast.models.global_models.smoother import MIN_WINSORIZING_COUNT, SmoothedPanel, smooth_panel
from skedast.models.naive import estimate_random_walk
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.ragged import Ragged
from skedast.transforms.power import Log, PowerMapping
from skedast.transforms.volatility import compute_window_statistics

LOG_EVIDENCE_THRESHOLD, PANEL_EVIDENCE_WEIGHT = (1.0, 3.0)  # in log-likelihood; in series
WARMUP_FRACTION = 1 / 3  # of a series; errors in the warmup are not representative of later ones
MAX_DRIFT_WINDOW, MAX_ERROR_RATIO = 60.0, 30.0
OUTLIER_THRESHOLD, MAX_LOG_ERROR = 6.0, 1.5


@dataclass(frozen=True)
class TargetScaling:
    log_mapping: PowerMapping
    one_step_scales: FloatArray  # per series: the smoother's mean absolute one-step error
    is_fitted: BoolArray  # if False, `one_step_scales` is a naive forecast's standard deviation
    window: int | None  # if set, each origin's scale is proportional to the std of this many values
    mean_window_stds: FloatArray  # per series
    outlier_threshold: float = OUTLIER_THRESHOLD  # in mean absolute errors
    max_log_error: float = MAX_LOG_ERROR  # beyond this error, the inverse of the log continues as its tangent
    _history_cache: WeakKeyDictionary[Panel, tuple[SmoothedPanel, FloatArray]] = field(
        default_factory=WeakKeyDictionary, init=False
    )

    def get_smoothed_history(self, panel: Panel) -> SmoothedPanel:
        return self._get_history_and_stds(panel)[0]

    def _get_history_and_stds(self, panel: Panel) -> tuple[SmoothedPanel, FloatArray]:
        """Return the smoothed panel, and the standard deviation of the window that ends at each value."""
        if panel not in self._history_cache:
            transformed = panel.with_values(self.log_mapping.forward(panel.values, panel.series_indices))
            history = smooth_panel(transformed, self.outlier_threshold)
            stds = compute_window_statistics(history.panel, self.window)[1] if self.window else np.zeros(0)
            self._history_cache[panel] = history, stds
        return self._history_cache[panel]

    def compute_base_forecast(
        self, panel: Panel, samples: LearnerSamples, first: OneStepForecast | None = None
    ) -> BaseForecast:
        """Return the smoother's forecast or, if given, the per-sample medians and stds of the `first` model."""
        (history, stds), series, lengths = self._get_history_and_stds(panel), samples.series, samples.lengths
        states, last_indices = history.states, panel.offsets[series] + lengths - 1
        season, scale = history.forecast_season(series, lengths, samples.steps), self.one_step_scales[series]
        smoothed = (
            states.level[last_indices]
            + states.slope[last_indices] * samples.steps
            + states.seasonal_strength[last_indices] * season
        )
        if self.window:
            ratios = stds[last_indices] / self.mean_window_stds[series]
            scale = scale * np.where(ratios > 0, ratios, 1.0)
        growth = self.compute_error_growth(panel, series, lengths, samples.steps)
        if first is None:
            return BaseForecast(smoothed, scale * growth, scale, growth, smoothed, season)
        center = self.log_mapping.forward(first.mean, series)
        std = self.log_mapping.forward(first.mean + first.std, series) - center
        # A spike or a step can mislead the first model without bound. Its weight falls from 1 at half the outlier
        # threshold from the smoother to 0 at that threshold.
        mae, deviations = (
            np.maximum(states.recent_mae[last_indices], states.long_run_mae[last_indices]),
            center - smoothed,
        )
        is_limited = (states.observation_count[last_indices] > MIN_WINSORIZING_COUNT) & (mae > 0)
        distances = np.abs(deviations) / np.where(is_limited, mae * growth, np.inf) / self.outlier_threshold
        center = np.where(distances > 0.5, smoothed + deviations * np.maximum(2 - 2 * distances, 0), center)
        return BaseForecast(center, std, scale, growth, smoothed, season)

    def compute_error_growth(self, panel: Panel, series: IntArray, lengths: IntArray, steps: IntArray) -> FloatArray:
        """Return the error scale at `steps` relative to step 1, for simple smoothing with an uncertain drift."""
        states, last_indices = self.get_smoothed_history(panel).states, panel.offsets[series] + lengths - 1
        extra_steps = steps + states.steps_since_observation[last_indices] - 1
        drift = extra_steps / np.minimum(states.observation_count[last_indices], MAX_DRIFT_WINDOW)
        return np.sqrt(1 + extra_steps * states.smoothing_rate[last_indices] ** 2 * (1 + drift))

    def predict_one_step(self, panel: Panel) -> OneStepForecast:
        """Return the smoother's one-step forecasts."""
        series, history = panel.series_indices, self.get_smoothed_history(panel)
        return self.to_original_scale(history.panel.values - history.states.error, self.one_step_scales[series], series)

    def invert_errors(self, center: FloatArray, errors: FloatArray, series: IntArray) -> FloatArray:
        """Return `center + errors` on the original scale. The tail of a log error is linear, so its mean is finite."""
        if not self.log_mapping.is_applied.any():
            return center + errors
        excess = np.maximum(errors - self.max_log_error, 0) * self.log_mapping.is_applied[series]
        return self.log_mapping.inverse(center + errors - excess + np.log1p(excess), series)

    def to_original_scale(self, mean: FloatArray, std: FloatArray, series: IntArray) -> OneStepForecast:
        low, median, high = self.log_mapping.inverse(np.array([mean - std, mean, mean + std]), series)
        return OneStepForecast(median, np.where(self.log_mapping.is_applied[series], (high - low) / 2, std))


def estimate_target_scaling(panel: Panel, log: bool | None = None, window: int | None = None) -> TargetScaling:
    ragged = Ragged(panel.offsets)
    initial = TargetScaling(
        _select_log_mapping(panel, log), np.ones(len(panel)), get_estimable_mask(panel), window, np.ones(len(panel))
    )
    history, stds = initial._get_history_and_stds(panel)
    is_after_warmup = history.states.observation_count > ragged.repeat_per_value(WARMUP_FRACTION * panel.observed)
    errors = history.states.error
    scales = map_blocks(drop_covariates(panel), _compute_one_step_scales, aligned=[errors, is_after_warmup])["scales"]
    if not initial.is_fitted.all():
        walk = estimate_random_walk(panel)
        scales = np.where(
            initial.is_fitted,
            scales,
            walk.sigma * compute_small_sample_inflation(walk.scored_counts, np.zeros(len(panel))),
        )
    mean_stds = ragged.mean(np.where(is_after_warmup, stds, np.nan)) if window else initial.mean_window_stds
    scaling = replace(initial, one_step_scales=scales, mean_window_stds=np.where(mean_stds > 0, mean_stds, np.inf))
    scaling._history_cache[panel] = history, stds
    return scaling


def _compute_one_step_scales(panel: Panel, errors: FloatArray, is_after_warmup: BoolArray) -> ColumnArrays:
    ragged, abs_errors = Ragged(panel.offsets), np.abs(errors)
    scored = np.where(is_after_warmup, abs_errors, np.nan)
    scales = ragged.mean(scored)
    for _ in range(3):  # winsorize, so that one outlier does not determine the scale
        limits = MAX_ERROR_RATIO * ragged.repeat_per_value(scales)
        if (scored > limits).any():
            scales = ragged.mean(np.minimum(scored, limits))
    return {"scales": scales if (scales > 0).all() else np.where(scales > 0, scales, ragged.mean(abs_errors))}


def _select_log_mapping(panel: Panel, log: bool | None) -> PowerMapping:
    """Select logs for the series whose changes have a higher Laplace likelihood on that scale, with the Jacobian."""
    is_allowed, positive = panel.is_positive & (log is not False), panel
    if not is_allowed.all():
        positive = panel.with_values(np.where(panel.repeat_per_value(is_allowed), panel.values, 1.0))
    mapping = Log().estimate(positive)
    if log is not None:
        return mapping

    evidence = map_blocks(drop_covariates(positive), _compute_log_transform_gain)["gain"] * panel.observed
    others, count = sum_leave_one_out_evidence("log_evidence", panel, evidence, mapping.is_applied)
    evidence += np.clip(PANEL_EVIDENCE_WEIGHT * others / count, -10, 10)
    return replace(mapping, is_applied=mapping.is_applied & (evidence > LOG_EVIDENCE_THRESHOLD))


def _compute_log_transform_gain(panel: Panel) -> ColumnArrays:
    """Return the gain in log-likelihood per value from a log transform."""
    ragged, logs = Ragged(panel.offsets), np.log(panel.values)

    def compute_log_mae(values: FloatArray) -> FloatArray:
        changes = (ragged.diff(values, lag) for lag in {1, panel.period})
        maes = np.array([ragged.mean(np.abs(ragged.center(change))) for change in changes])
        return np.log(np.where(maes > 1e-9 * ragged.mean(np.abs(values)), maes, np.nan))

    relative = logs - ragged.repeat_per_value(ragged.mean(logs))
    raw, logged = compute_log_mae(np.exp(relative)), compute_log_mae(relative)
    gain = np.nan_to_num(np.fmin.reduce(raw) - np.fmin.reduce(logged))
    return {"gain": gain * ~np.isnan(raw).all(axis=0)}
