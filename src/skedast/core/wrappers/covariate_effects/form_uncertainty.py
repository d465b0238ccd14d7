"""`FormUncertainty`: the forecast error that is due to choosing between additive and multiplicative effects.

Where the history cannot tell the two forms apart, they still diverge outside the covariates' historical range.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from skedast.core.linear_effects import get_known_covariate_history
from skedast.core.wrappers.covariate_effects.effects import CovariateEffects
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.numerics.arrays import BoolArray, FloatArray
from skedast.numerics.ragged import Ragged

MAX_LOG_RATIO = 3.0  # of either form's forecast to the series' level
MAX_FORM_WEIGHT = 0.6  # a 95% interval then just includes the other form's forecast


def compute_form_weights(log_odds: FloatArray) -> FloatArray:
    """Return the error's standard deviation per unit of difference between the forms. NaN odds mean one form only."""
    return np.minimum(np.sqrt(2 * np.nan_to_num(expit(-np.abs(log_odds)))), MAX_FORM_WEIGHT)


def compute_form_difference(relative_effects: FloatArray, is_multiplicative: BoolArray) -> FloatArray:
    """Return the other form's effect minus this form's, relative to the level, given equal slopes at 0."""
    effects = np.clip(relative_effects, -MAX_LOG_RATIO, MAX_LOG_RATIO)
    logs = np.log(np.maximum(1 + effects, np.exp(-MAX_LOG_RATIO)))
    return np.where(is_multiplicative, logs, np.expm1(effects)) - effects


@dataclass(frozen=True)
class FormUncertainty:
    """One entry per series."""

    weights: FloatArray
    levels: FloatArray  # in the units of the effects: the series' mean, or 1 if they are multiplicative
    effect_ranges: FloatArray  # (2, series): the minimum and maximum of the summed effect in the history

    @staticmethod
    def from_log_odds(log_odds: FloatArray, effects: CovariateEffects, panel: Panel) -> FormUncertainty:
        total = effects.compute_total_effect(panel, get_known_covariate_history(panel), panel.series_indices)
        ranges = np.array([ufunc.reduceat(total, panel.offsets[:-1]) for ufunc in (np.fmin, np.fmax)])
        means = Ragged(panel.offsets).mean(panel.values)
        levels = np.where(effects.is_multiplicative | ~(means > 0), 1.0, means)
        return FormUncertainty(compute_form_weights(log_odds), levels, ranges)

    def compute_loadings(self, effects: CovariateEffects, panel: Panel, origins: Origins, horizon: int) -> FloatArray:
        """Return the change in the summed effect per standard deviation of the error, of shape (origin, step)."""
        series, future = origins.series[:, None], effects.forecast_effect(panel, origins, horizon)
        outside, inside = (
            compute_form_difference(effect / self.levels[series], effects.is_multiplicative[series])
            for effect in (future, np.clip(future, *self.effect_ranges[:, series]))
        )
        return (self.weights * self.levels)[series] * (outside - inside)
