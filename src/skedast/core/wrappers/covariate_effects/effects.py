"""`CovariateEffects`: additive or multiplicative effects, and their estimate from first differences.

y[t] = remainder[t] + b x[t]    or    y[t] = remainder[t] exp(b x[t])
"""

from dataclasses import dataclass, replace

import numpy as np

from skedast.core.linear_effects import (
    LinearEffects,
    encode_known_covariates,
    estimate_effects,
    get_known_covariate_history,
)
from skedast.data.covariates import get_term_signs
from skedast.data.panel import Panel
from skedast.numerics.arrays import BoolArray, FloatArray
from skedast.numerics.ragged import Ragged
from skedast.stats.effect_regularization import (
    build_coefficient_priors,
    factorize_covariance,
    regularize_coefficients,
)

MAX_LOG_GAIN = 10.0  # prevents overflow for future covariates far outside the historical range


@dataclass(frozen=True)
class CovariateEffects(LinearEffects):
    """The effects of a panel's known covariates. Past covariates are ignored."""

    is_multiplicative: BoolArray  # per series

    def compute_gain_and_shift(self, panel: Panel) -> tuple[FloatArray, FloatArray]:
        """Return the gain and shift of each of `panel.values`."""
        effect = self.compute_total_effect(panel, get_known_covariate_history(panel), panel.series_indices)
        return to_gain_and_shift(effect, panel.repeat_per_value(self.is_multiplicative))

    def remove_from(self, panel: Panel) -> Panel:
        gain, shift = self.compute_gain_and_shift(panel)
        return replace(panel, values=(panel.values - shift) / gain)

    def apply_to(self, remainder: Panel) -> Panel:
        gain, shift = self.compute_gain_and_shift(remainder)
        return replace(remainder, values=remainder.values * gain + shift)


def to_gain_and_shift(effect: FloatArray, is_multiplicative: BoolArray) -> tuple[FloatArray, FloatArray]:
    """Return `gain` and `shift` such that value = gain * remainder + shift."""
    return np.exp(np.clip(effect, -MAX_LOG_GAIN, MAX_LOG_GAIN) * is_multiplicative), effect * ~is_multiplicative


def to_effect_scale(panel: Panel, is_multiplicative: BoolArray) -> Panel:
    """Return `panel` with the logarithm of each series where `is_multiplicative`."""
    if not is_multiplicative.any():
        return panel
    logs = np.log(np.where(panel.values > 0, panel.values, np.nan))
    return panel.with_values(np.where(panel.repeat_per_value(is_multiplicative), logs, panel.values))


def regularize_effects[Form: CovariateEffects](
    effects: Form, scaled: Panel, covariance: FloatArray, sigma: FloatArray
) -> tuple[Form, FloatArray]:
    """Shrink poorly identified effects and apply sign constraints. Also return `EffectUncertainty.factors`.

    `scaled` is the result of `to_effect_scale`, and `covariance` is in units of `sigma`^2.
    """
    ragged, terms = Ragged(scaled.offsets), encode_known_covariates(scaled, get_known_covariate_history(scaled))
    levels = np.where(effects.is_multiplicative, 1.0, ragged.mean(np.abs(scaled.values)))
    priors = build_coefficient_priors(ragged, list(terms.values()), scaled.values, levels)
    signs = get_term_signs(scaled.covariates, effects.names)
    result = regularize_coefficients(effects.coefficients, covariance, sigma, priors, signs)
    factors = sigma[:, None, None] * factorize_covariance(result.covariance)
    return replace(effects, coefficients=result.coefficients), factors


def estimate_from_differences(panel: Panel, is_multiplicative: BoolArray) -> CovariateEffects:
    """Regress the first differences of each series, or of its logarithm where `is_multiplicative`."""
    effects = estimate_effects(to_effect_scale(panel, is_multiplicative))
    return CovariateEffects(effects.names, effects.coefficients, effects.centers, is_multiplicative)


def select_form[Form: CovariateEffects](additive: Form, multiplicative: Form, is_multiplicative: BoolArray) -> Form:
    coefficients = np.where(is_multiplicative[:, None], multiplicative.coefficients, additive.coefficients)
    return replace(additive, coefficients=coefficients, is_multiplicative=is_multiplicative)
