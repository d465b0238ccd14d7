"""Backfitting of covariate effects, so that the model of the remainder does not absorb them.

A smoother fitted to the raw values absorbs part of every promotion into its level. So the effects are
removed first, and then refined by Gauss-Newton steps on the model's one-step errors, with a refit of the
model between steps. Additive and multiplicative effects are both fitted, and selected by likelihood.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from skedast.core.cross_series import sum_leave_one_out_evidence
from skedast.core.effect_uncertainty import EffectUncertainty
from skedast.core.estimate import OneStepForecast
from skedast.core.linear_effects import (
    count_covariate_terms,
    encode_known_covariates,
    get_known_covariate_history,
    regress_differences,
)
from skedast.core.wrappers.covariate_effects.effects import (
    CovariateEffects,
    estimate_from_differences,
    regularize_effects,
    select_form,
    to_effect_scale,
)
from skedast.core.wrappers.covariate_effects.form_uncertainty import FormUncertainty
from skedast.core.wrappers.covariate_effects.pooling import compute_gram_matrices, solve_pooled_step
from skedast.data.panel import Panel
from skedast.data.panel_subsets import drop_covariates, drop_past_covariates
from skedast.data.shared_state import compute_shared_state, scope_shared_state
from skedast.errors import InputError, format_count
from skedast.numerics.arrays import BoolArray, FloatArray
from skedast.numerics.ragged import Ragged

FINITE_DIFFERENCE_STEP, HUBER_THRESHOLD = 0.05, 2.5  # in one-step standard deviations
MAX_ZERO_FRACTION = 0.1  # a series with more zeros gets additive effects
MAX_PANEL_EVIDENCE = 10.0  # in log-likelihood; the bound on the other series' contribution to the choice of form
MAX_MATRIX_ENTRIES = 300_000_000


class OneStepPredictor(Protocol):
    def predict_one_step(self, panel: Panel) -> OneStepForecast: ...


@dataclass(frozen=True)
class PooledEffects(CovariateEffects):
    """Backfitted effects."""

    error_scales: FloatArray  # per series: the one-step standard deviation, in the units of the effect
    baseline_covariates: FloatArray  # (known covariate, series)

    def add_importances(self, panel: Panel, importances: dict[str, float]) -> dict[str, float]:
        """Return `importances` plus the variance of each covariate's linear effect."""
        importances, terms = dict(importances), encode_known_covariates(panel, get_known_covariate_history(panel))
        names, ragged = {covariate.name for covariate in panel.covariates}, Ragged(panel.offsets)
        for (name, values), column in zip(terms.items(), np.nan_to_num(self.coefficients.T), strict=True):
            source = name if name in names else next(prefix for prefix in names if name.startswith(f"{prefix}="))
            explained = np.mean(ragged.mean(ragged.center(values) ** 2) * (column / self.error_scales) ** 2)
            importances[source] = importances.get(source, 0.0) + float(explained)
        return importances


def backfit_effects(
    panel: Panel, fit_base_model: Callable[[Panel], OneStepPredictor]
) -> tuple[PooledEffects, EffectUncertainty, FormUncertainty]:
    """Estimate the effects from the one-step errors of the model that `fit_base_model` fits."""
    backfitter = _EffectBackfitter(panel, fit_base_model)
    with scope_shared_state("additive_step"):
        effects, likelihood, _ = backfitter.step_gauss_newton(backfitter.initialize_effects(np.zeros(len(panel), bool)))
    log_odds = np.full(len(panel), np.nan)
    zeros = Ragged(panel.offsets).sum(1.0 * (panel.values == 0))
    is_allowed = (panel.minima >= 0) & (zeros <= MAX_ZERO_FRACTION * panel.observed) & (panel.observed > 0)
    if panel.is_ratio_scale and compute_shared_state("can_multiply", is_allowed.any):
        with scope_shared_state("multiplicative_step"):
            multiplicative, alternative, _ = backfitter.step_gauss_newton(backfitter.initialize_effects(is_allowed))
        evidence = (
            np.clip(np.nan_to_num(alternative - likelihood), -MAX_PANEL_EVIDENCE, MAX_PANEL_EVIDENCE) * is_allowed
        )
        total, count = sum_leave_one_out_evidence("multiplicative_evidence", panel, evidence, is_allowed)
        local, pooled = np.nan_to_num(alternative - likelihood), total / np.sqrt(count)
        log_odds = np.where(is_allowed, local + np.clip(pooled, -MAX_PANEL_EVIDENCE, MAX_PANEL_EVIDENCE), np.nan)
        effects = select_form(effects, multiplicative, log_odds > 0)
    with scope_shared_state("final_step"):
        effects, factors = backfitter.step_and_regularize(effects)
    is_dropped = (effects.coefficients == 0) & ~factors.any(axis=2)
    remainder = to_effect_scale(drop_covariates(effects.remove_from(panel)), effects.is_multiplicative)
    smoothing_rates = np.minimum(regress_differences(remainder, [], is_generalized=True).smoothing_rates, 1)
    effects = replace(effects, coefficients=np.where(is_dropped, np.nan, effects.coefficients))
    return effects, EffectUncertainty(factors, smoothing_rates), FormUncertainty.from_log_odds(log_odds, effects, panel)


def refit_effects(
    effects: PooledEffects, panel: Panel, fit_base_model: Callable[[Panel], OneStepPredictor]
) -> PooledEffects:
    """Refit `effects` to `panel` with the same forms. One step suffices, since the errors are nearly linear."""
    start = replace(effects, coefficients=np.nan_to_num(effects.coefficients))
    return _EffectBackfitter(panel, fit_base_model).step_and_regularize(start)[0]


class _EffectBackfitter:
    def __init__(self, panel: Panel, fit_base_model: Callable[[Panel], OneStepPredictor]) -> None:
        self._panel, self._fit_base_model, self._ragged = panel, fit_base_model, Ragged(panel.offsets)
        self._known_panel = drop_past_covariates(panel)
        size = count_covariate_terms(self._known_panel)
        if size * max(len(panel) * size, len(panel.values)) > MAX_MATRIX_ENTRIES:
            raise InputError(
                f"{format_count(size, 'effect')} in each of {format_count(len(panel), 'series')} are too many to "
                "estimate. Use fewer covariates or categories, or forecast the series in batches."
            )
        terms = encode_known_covariates(panel, self._known_panel.covariate_values)
        self._terms = [np.nan_to_num(self._ragged.center(values)) for values in terms.values()]
        scales = np.array([np.sqrt(np.mean(values**2)) for values in self._terms])
        magnitudes = np.array([np.abs(np.nan_to_num(values)).mean() for values in terms.values()])
        self._term_scales = compute_shared_state(
            "term_scales", lambda: np.where(scales > 1e-12 * magnitudes, scales, np.inf)
        )

    def initialize_effects(self, is_multiplicative: BoolArray) -> PooledEffects:
        """Return initial effects from first differences, which the level and seasonality do not bias."""
        panel, effects = self._known_panel, estimate_from_differences(self._known_panel, is_multiplicative)
        coefficients, ones = np.nan_to_num(effects.coefficients), np.ones(len(panel))
        baseline = panel.compute_baseline_covariates(
            compute_shared_state("baseline_covariates", panel.compute_baseline_levels)
        )
        return PooledEffects(effects.names, coefficients, effects.centers, is_multiplicative, ones, baseline)

    def step_and_regularize(self, effects: PooledEffects) -> tuple[PooledEffects, FloatArray]:
        """Return the result of `regularize_effects` after one step."""
        effects, _, covariance = self.step_gauss_newton(effects)
        scaled = to_effect_scale(self._known_panel, effects.is_multiplicative)
        return regularize_effects(effects, scaled, covariance, np.ones(len(scaled)))

    def step_gauss_newton(self, effects: PooledEffects) -> tuple[PooledEffects, FloatArray, FloatArray]:
        """Return the effects after one step, each series' log-likelihood and the effects' covariance.

        The terms are centered, so the likelihood needs no Jacobian term.
        """
        ragged, remainder = self._ragged, drop_covariates(effects.remove_from(self._panel))
        with scope_shared_state("first"):
            estimate, is_multiplicative = (
                self._fit_base_model(remainder),
                ragged.repeat_per_value(effects.is_multiplicative),
            )
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            errors = _select_error_form(remainder, estimate.predict_one_step(remainder))
            level = np.where(effects.is_multiplicative, ragged.mean(remainder.values), 1.0)
            has_scale = errors.mean_std / level > 0
            units = np.where(has_scale, errors.mean_std / level, 1.0)
            roots = np.sqrt(np.minimum(HUBER_THRESHOLD / np.abs(errors.scores), 1))
            columns = np.empty((len(roots), len(self._terms) + 1))
            for index, (term, scale) in enumerate(zip(self._terms, self._term_scales, strict=True)):
                change = FINITE_DIFFERENCE_STEP * term / scale * ragged.repeat_per_value(units)
                perturbed = np.where(is_multiplicative, remainder.values * np.exp(-change), remainder.values - change)
                new_errors = _compute_raw_errors(
                    perturbed, estimate.predict_one_step(replace(remainder, values=perturbed)).mean, errors.is_ratio
                )
                columns[:, index] = roots * (errors.scores - new_errors / errors.std) / FINITE_DIFFERENCE_STEP
            columns[:, -1] = roots * errors.scores
            columns[~np.isfinite(columns)] = 0
        factors, coefficients = units[:, None] / self._term_scales, effects.coefficients.copy()
        initial, reductions = coefficients / np.where(factors > 0, factors, np.inf), np.zeros(len(units))
        gram = compute_gram_matrices(ragged.offsets, columns)
        covariance = np.zeros_like(gram[:, :-1, :-1])
        for name, has_form in {
            "multiplicative_prior": effects.is_multiplicative,
            "additive_prior": ~effects.is_multiplicative,
        }.items():
            mask = has_form & has_scale
            step = solve_pooled_step(name, gram[mask], initial[mask], units[mask])
            coefficients[mask], reductions[mask] = step.coefficients * factors[mask], step.loss_reductions
            covariance[mask] = step.covariance * factors[mask, :, None] * factors[mask, None, :]
        return (
            replace(effects, coefficients=coefficients, error_scales=units),
            reductions + errors.log_likelihood,
            covariance,
        )


class _BackfitErrors(NamedTuple):
    scores: FloatArray  # standardized, per value
    std: FloatArray
    is_ratio: BoolArray  # whether the error is log(value / forecast)
    mean_std: FloatArray  # per series, in the series' units
    log_likelihood: FloatArray


def _compute_raw_errors(values: FloatArray, mean: FloatArray, is_ratio: BoolArray) -> FloatArray:
    return np.where(is_ratio, np.log(values / mean), values - mean)


def _select_error_form(panel: Panel, one_step: OneStepForecast) -> _BackfitErrors:
    """Return differences or log ratios, selected by Huber likelihood so that skewed noise does not decide the form."""
    ragged, (mean, one_step_std) = Ragged(panel.offsets), one_step

    def compute_errors(is_ratio: BoolArray) -> _BackfitErrors:
        std = np.where(is_ratio, one_step_std / mean, one_step_std)
        scores = _compute_raw_errors(panel.values, mean, is_ratio) / std
        scores[~np.isfinite(scores)] = np.nan
        sigma = np.sqrt(ragged.mean(scores**2))
        for _ in range(3):
            sigma = np.sqrt(ragged.mean(np.minimum(scores**2, ragged.repeat_per_value(HUBER_THRESHOLD * sigma) ** 2)))
        scores, std = scores / ragged.repeat_per_value(sigma), std * ragged.repeat_per_value(sigma)
        losses = np.where(
            np.abs(scores) < HUBER_THRESHOLD, scores**2 / 2, HUBER_THRESHOLD * (np.abs(scores) - HUBER_THRESHOLD / 2)
        )
        losses += np.log(std * np.where(is_ratio, panel.values, 1.0))
        mean_std = sigma * ragged.mean(np.where(np.isnan(scores), np.nan, one_step_std))
        # Warm-up lengths can differ between fits, so the likelihood is scaled to the observation count.
        return _BackfitErrors(scores, std, is_ratio, mean_std, -ragged.mean(losses) * panel.observed)

    differences = compute_errors(np.zeros(len(mean), bool))
    is_allowed = panel.is_positive & (np.fmin.reduceat(mean, panel.offsets[:-1]) > 0)
    is_better = compute_errors(ragged.repeat_per_value(is_allowed)).log_likelihood > differences.log_likelihood + 1e-3
    return compute_errors(ragged.repeat_per_value(is_better)) if is_better.any() else differences
