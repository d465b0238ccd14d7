"""Each series' own covariate effects, by generalized least squares with a random-walk level."""

from dataclasses import replace

import numpy as np

from skedast.core.effect_uncertainty import EffectUncertainty
from skedast.core.linear_effects import DifferenceRegression, regress_differences
from skedast.core.wrappers.covariate_effects.effects import CovariateEffects, regularize_effects, to_effect_scale
from skedast.core.wrappers.covariate_effects.form_uncertainty import FormUncertainty
from skedast.data.covariates import encode_covariates
from skedast.data.panel import Panel
from skedast.numerics.arrays import BoolArray, FloatArray, average_by_series, sum_by_series
from skedast.numerics.ragged import Ragged
from skedast.stats.effect_regularization import invert_gram_matrices

MIN_MULTIPLICATIVE_EVIDENCE = 1e-6  # in log-likelihood; above rounding error


def fit_local_effects(panel: Panel) -> tuple[CovariateEffects, EffectUncertainty, FormUncertainty]:
    """Estimate both forms for positive series, and select the more likely one."""
    terms, complete = encode_covariates(panel.covariates, panel.covariate_values), _mask_incomplete_rows(panel)
    centers = np.array([average_by_series(values, panel.offsets) for values in terms.values()]).T

    def fit_form(is_multiplicative: BoolArray) -> tuple[CovariateEffects, DifferenceRegression]:
        fit = regress_differences(to_effect_scale(complete, is_multiplicative), list(terms.values()), True)
        return CovariateEffects(tuple(terms), fit.coefficients, centers, is_multiplicative), fit

    (effects, fit), log_odds = fit_form(np.zeros(len(panel), bool)), np.full(len(panel), np.nan)
    if panel.is_positive.any():
        multiplicative, log_fit = fit_form(panel.is_positive)
        with np.errstate(divide="ignore", invalid="ignore"):
            odds = _compute_likelihood(complete, multiplicative, log_fit, is_log=True)
            log_odds = np.where(panel.is_positive, odds - _compute_likelihood(complete, effects, fit, False), np.nan)
        is_multiplicative = log_odds > MIN_MULTIPLICATIVE_EVIDENCE
        for selected, alternative in zip(fit, log_fit, strict=True):
            selected[is_multiplicative] = alternative[is_multiplicative]
        effects = replace(effects, coefficients=fit.coefficients, is_multiplicative=is_multiplicative)
    scaled = to_effect_scale(panel, effects.is_multiplicative)
    effects, factors = regularize_effects(effects, scaled, invert_gram_matrices(fit.gram), fit.sigma)
    uncertainty = EffectUncertainty(factors, np.minimum(fit.smoothing_rates, 1))
    return effects, uncertainty, FormUncertainty.from_log_odds(log_odds, effects, panel)


def _mask_incomplete_rows(panel: Panel) -> Panel:
    """Omit the values that lack a covariate, whose effect would look like a level shift, unless most of them do."""
    if not (is_incomplete := np.isnan(panel.covariate_values).any(axis=0)).any():
        return panel
    is_omitted = is_incomplete & panel.repeat_per_value(Ragged(panel.offsets).mean(is_incomplete.astype(float)) < 0.5)
    return replace(panel, values=np.where(is_omitted, np.nan, panel.values))


def _compute_likelihood(panel: Panel, effects: CovariateEffects, fit: DifferenceRegression, is_log: bool) -> FloatArray:
    """Return the larger log-likelihood of a noisy random walk in the remainder and in its logarithm.

    Both are evaluated, so that multiplicative noise is not mistaken for a multiplicative effect. `fit` has the
    likelihood of the logarithm if `is_log`, and otherwise that of the remainder itself.
    """
    gain, shift = effects.compute_gain_and_shift(panel)
    remainder, observed = (panel.values - shift) / gain, np.flatnonzero(~np.isnan(panel.values))
    has_difference = np.zeros(len(remainder), bool)
    has_difference[observed[1:]] = np.diff(panel.series_indices[observed]) == 0

    def sum_log_derivatives(derivatives: FloatArray) -> FloatArray:
        return sum_by_series(np.where(has_difference, np.log(derivatives), 0.0), panel.offsets)

    other = regress_differences(replace(panel, values=remainder if is_log else np.log(remainder)), [], True)
    linear, logarithmic = (other, fit) if is_log else (fit, other)
    is_positive = np.fmin.reduceat(remainder, panel.offsets[:-1]) > 0
    return np.fmax(
        linear.log_likelihood - sum_log_derivatives(gain),
        np.where(is_positive, logarithmic.log_likelihood - sum_log_derivatives(gain * remainder), np.nan),
    )
