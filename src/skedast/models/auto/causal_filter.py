"""Fast one-step forecasts that read no later value: `Auto`'s Holt-Winters member on logs, with linear effects.

Drift detection, variance models and residual models run it on each update or forecast. `Auto`'s own one-step forecasts
cost a run of every member per value, and are in sample.
"""

from dataclasses import dataclass, replace

import numpy as np

from skedast.core.estimate import OneStepForecast, compute_gaussian_likelihood
from skedast.core.linear_effects import LinearEffects, estimate_effects
from skedast.data.panel import Panel
from skedast.data.panel_subsets import drop_past_covariates
from skedast.models.auto.members.holt_winters import forecast_holt_winters
from skedast.models.auto.members.kernel_support import ForecastGrid
from skedast.models.auto.preprocessing.cleaning import find_extreme_values, impute_from_past
from skedast.models.auto.preprocessing.pipeline import compute_log_offsets, is_small_count_series
from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.arrays import FloatArray
from skedast.numerics.filters import compute_exponential_mean
from skedast.numerics.ragged import Ragged

VARIANCE_WINDOW = 40
MIN_ERROR_COUNT = 3
STD_FACTOR_BOUNDS = (0.5, 1.5)  # limits the influence of an outlier


@dataclass(frozen=True)
class CausalFilter:
    time_scales: TimeScales
    effects: LinearEffects | None
    log_offset: FloatArray  # added before taking logs, or NaN; this field and those below are per series
    minimum: FloatArray
    value_range: FloatArray
    std_factor: FloatArray  # scales the standardized residuals to unit variance

    @staticmethod
    def from_panel(panel: Panel, time_scales: TimeScales) -> CausalFilter:
        known = drop_past_covariates(panel)
        effects = None
        if known.covariates:
            effects = estimate_effects(
                known.with_values(np.where(find_extreme_values(known), np.nan, known.values), True)
            )
        adjusted = (
            panel if effects is None else panel.with_values(panel.values - effects.compute_in_sample(known), True)
        )
        offset, value_range = (
            compute_log_offsets(adjusted, is_small_count_series(adjusted)),
            adjusted.maxima - adjusted.minima,
        )
        offset[value_range < 1e-6 * adjusted.maxima] = np.nan  # a log transform would only lose precision
        minimum, value_range = np.nan_to_num(adjusted.minima), np.where(value_range > 0, value_range, 1.0)
        model = CausalFilter(time_scales, effects, offset, minimum, value_range, np.ones(len(panel)))
        factor = compute_gaussian_likelihood(panel, model.predict_one_step(panel))[0]
        return replace(model, std_factor=np.where(factor > 0, np.clip(factor, *STD_FACTOR_BOUNDS), 1.0))

    def predict_one_step(self, panel: Panel, is_fixed_scale: bool = False) -> OneStepForecast:
        """Return one-step forecasts. With `is_fixed_scale`, the std depends on the level but not on past errors."""
        ragged, time_scales = Ragged(panel.offsets), self.time_scales
        effect = 0.0 if self.effects is None else self.effects.compute_in_sample(drop_past_covariates(panel))
        offset, minimum, value_range = (
            ragged.repeat_per_value(column) for column in (self.log_offset, self.minimum, self.value_range)
        )
        is_logged, adjusted = ~np.isnan(offset), panel.values - effect
        floor = np.where(is_logged, minimum + offset, 1.0)
        logs = np.log(np.maximum((adjusted + offset) / floor, 0.1))
        values = np.where(is_logged, logs, (adjusted - minimum) / value_range)
        empty = np.zeros(0, np.int64)
        grid = ForecastGrid(ragged.offsets, np.zeros_like(ragged.offsets), empty, empty.reshape(0, 1))
        inputs = np.nan_to_num(impute_from_past(values, ragged.offsets, time_scales.frequent_period))
        mean = forecast_holt_winters(inputs, grid, time_scales.short_period, time_scales.second_period).one_step
        errors = np.where(ragged.step_indices > 0, values - mean, np.nan)
        std = np.sqrt(ragged.shift(compute_exponential_mean(errors**2, ragged.offsets, VARIANCE_WINDOW)))
        error_counts = ragged.shift(ragged.cumsum(1.0 * ~np.isnan(errors)), fill=0.0)
        std *= ragged.repeat_per_value(self.std_factor)
        if is_fixed_scale:  # keep the mean magnitude, because wrappers transform the std and ensembles average it
            mean_std = ragged.mean(std)
            std = ragged.repeat_per_value(np.where(mean_std > 0, mean_std, 1.0))
        level = floor * np.exp(np.minimum(mean, 230) * is_logged)
        result = OneStepForecast(
            np.where(is_logged, level - offset, minimum + value_range * mean) + effect,
            std * np.where(is_logged, level, value_range),
        )
        return OneStepForecast(*np.where(error_counts >= MIN_ERROR_COUNT, result, np.nan))
