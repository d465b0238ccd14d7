"""Estimate the effects of known covariates, which are removed from the history and restored in the forecast.

Each window has a ridge regression, shrunk to the panel's coefficients by empirical Bayes. Local means and the weekly
pattern are first removed from the target and the terms, so that no trend or season is attributed to a covariate. Recent
values have more weight. Effects are multiplicative unless the additive form fits clearly better.
"""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from skedast.data.panel import Panel
from skedast.models.auto.preprocessing.calendar_effects import build_calendar_terms
from skedast.models.auto.preprocessing.design_matrix import CovariateScaling, DesignMatrix
from skedast.models.auto.preprocessing.detrending import get_detrend_window, remove_trend_and_season
from skedast.models.auto.preprocessing.effect_form import compute_additive_error_ratio, compute_linear_form_evidence
from skedast.models.auto.preprocessing.regression_errors import (
    compute_excess_inflation,
    compute_huber_weights,
    compute_lag1_autocorrelation,
    count_effective_changes,
    solve_ridge,
    whiten_rows,
)
from skedast.models.auto.preprocessing.windows import pad_windows
from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.stats.coefficient_mixture import apply_mixture_prior, fit_mixture_weights, project_to_signs
from skedast.stats.empirical_bayes import compute_joint_posterior, fit_regularized_prior

FOLD_COUNT, MIN_FOLD_BLOCK_LENGTH = 5, 4
ADDITIVE_FORM_MARGIN = 2.0  # required reduction in log error, times the number of terms per observation
WHITENING_FRACTION = 0.6  # of the errors' lag-1 autocorrelation
# Level changes have heavy tails, so a covariate's few changes may coincide with large ones. Divided by their count.
STEP_INFLATION = 3.0
RECENCY_DECAY_HORIZONS, MIN_RECENCY_WEIGHT = 4, 0.1
EXTRAPOLATION_FRACTION = 0.3


class CoefficientPrior(NamedTuple):
    """The distribution of the coefficients across series, in units of each series' noise standard deviation."""

    means: FloatArray
    variances: FloatArray
    has_calendar_effects: bool
    mixture_weights: FloatArray  # (group, component); see `apply_mixture_prior`
    uncertainty_weight: float  # from 0 to 1: how far `variance_inflation` and the posterior variance are used


class CoefficientPosterior(NamedTuple):
    """Each window's coefficients, in units of the target or of its logarithm."""

    means: FloatArray  # (window, term)
    covariances: FloatArray
    held_out_changes: FloatArray  # (window, fold, term): the change in `means` without each fold


class WindowEffects(NamedTuple):
    """`(window, time)` arrays such that value = gain * (value without effects) + shift."""

    gain: FloatArray
    shift: FloatArray
    # Estimated without the fold that contains each time. Backtests are scored on these.
    held_out_gain: FloatArray
    held_out_shift: FloatArray
    # The network's inputs. They exclude extrapolation, which it is not trained on, and the covariates with a sign.
    input_gain: FloatArray
    input_shift: FloatArray


@dataclass(frozen=True)
class WindowRegressions:
    terms: FloatArray  # (window, term, time)
    detrended_terms: FloatArray  # `terms` minus local means and the weekly pattern
    gram_matrices: FloatArray  # (fold, window, term, term), in units of the noise
    moments: FloatArray  # (fold, window, term)
    folds: IntArray  # (time,)
    is_observed: BoolArray  # (window, time)
    max_effect: FloatArray  # (window, time): the largest additive effect that keeps a nonnegative series nonnegative
    total_weight: float  # summed over all observations
    has_calendar_effects: bool
    noise_std: FloatArray  # this field and those below are per window
    log_offset: FloatArray  # added before taking logs
    is_multiplicative: BoolArray
    whitening: FloatArray  # the coefficient of the lag-1 filter
    design: DesignMatrix
    detrended_target: FloatArray  # (window, time)
    weights: FloatArray  # (window, time), of the whitened errors
    term_profiles: FloatArray  # (window, term, phase): the weekly pattern of `terms`
    variance_inflation: FloatArray  # (window, term), beyond what `weights` allow for

    @property
    def term_signs(self) -> IntArray:
        """The sign constraint of each term. The union of the indicators and NO_GROUP have none."""
        return np.append(self.design.signs, [0, 0])[self.design.groups]

    def with_future_terms(self, base_terms: FloatArray, scaling: CovariateScaling) -> WindowRegressions | None:
        """Return the regressions with other future covariate values, or None if those change a term in the history."""
        rebuilt = self.rebuild_design(base_terms, scaling)
        return rebuilt if (rebuilt.terms == self.terms).all(where=self.is_observed[:, None]) else None

    def rebuild_design(self, base_terms: FloatArray, scaling: CovariateScaling) -> WindowRegressions:
        """Return the regressions with `design` and `terms` recomputed from `base_terms`."""
        design = DesignMatrix(base_terms, scaling, self.design.time_scales, self.is_observed, self.design.profile)
        return replace(self, terms=design.pop_terms(self.terms[:, len(design.groups) :].swapaxes(0, 1)), design=design)

    def assign_windows(self, rows: IntArray, source: WindowRegressions) -> None:
        """Overwrite the windows `rows` with `source`. Call `rebuild_design` afterwards; `total_weight` is unchanged."""
        self.gram_matrices[:, rows], self.moments[:, rows] = source.gram_matrices, source.moments
        self.design.profile[rows] = source.design.profile
        other_fields = {"gram_matrices", "moments", "design", "folds", "total_weight", "has_calendar_effects"}
        for name in {field.name for field in fields(self)} - other_fields:
            getattr(self, name)[rows] = getattr(source, name)

    def fit_prior(self) -> CoefficientPrior:
        gram, moments = self.gram_matrices.sum(axis=0), self.moments.sum(axis=0)
        means, variances = fit_regularized_prior(gram, moments, self.variance_inflation)
        posterior = compute_joint_posterior(gram, moments, means, variances, self.variance_inflation)
        weights = fit_mixture_weights(*posterior, means, variances, self.design.groups)
        return CoefficientPrior(means, variances, self.has_calendar_effects, weights, 1.0)

    def compute_held_out_improvement(self, prior: CoefficientPrior, term_count: int) -> float:
        """Return the reduction in held-out squared error due to the last `term_count` terms."""
        full, reduced = (self._solve_coefficients(prior, count)[:-1] for count in (None, -term_count))
        gains = [
            np.einsum("fwi,fwi", beta, 2 * self.moments - (self.gram_matrices @ beta[..., None])[..., 0])
            for beta in (full, np.pad(reduced, ((0, 0), (0, 0), (0, term_count))))
        ]
        return float(gains[0] - gains[1])

    def _solve_coefficients(self, prior: CoefficientPrior, count: int | None = None) -> FloatArray:
        """Return coefficients of the first `count` terms, fitted without each fold in turn and then on all folds."""
        gram, moments = (
            np.append(sums.sum(axis=0) - sums, [sums.sum(axis=0)], axis=0)
            for sums in (self.gram_matrices, self.moments)
        )
        precisions = self.variance_inflation**prior.uncertainty_weight / prior.variances
        np.einsum("fwii->fwi", gram)[:] += precisions
        rhs = moments + prior.means * precisions
        return np.asarray(np.linalg.solve(gram[..., :count, :count], rhs[..., :count, None]), float)[..., 0]

    def compute_posterior(self, prior: CoefficientPrior) -> CoefficientPosterior:
        inflation = self.variance_inflation**prior.uncertainty_weight
        posterior = compute_joint_posterior(
            self.gram_matrices.sum(axis=0), self.moments.sum(axis=0), prior.means, prior.variances, inflation
        )
        mixture = apply_mixture_prior(
            *posterior, prior.means, prior.variances, self.design.groups, prior.mixture_weights
        )
        means, noise = project_to_signs(mixture.means, mixture.covariances, self.term_signs), self.noise_std[:, None]
        coefficients = self._solve_coefficients(prior)
        changes = (coefficients[:-1] - coefficients[-1]) * mixture.nonzero_probabilities * noise
        return CoefficientPosterior(means * noise, mixture.covariances * noise[..., None] ** 2, changes.swapaxes(0, 1))

    def compute_effects(self, posterior: CoefficientPosterior) -> WindowEffects:
        coefficients = posterior.means[:, None] * [np.ones(len(self.term_signs)), self.term_signs != 0]
        effect, signed_effect = (coefficients @ self.terms).swapaxes(0, 1)
        changes = posterior.held_out_changes @ self.detrended_terms
        held_out = effect + changes[:, self.folds, np.arange(len(self.folds))]
        excess = np.max(effect - self.max_effect, axis=1, initial=0, keepdims=True)
        effect, held_out = effect - excess, held_out - excess
        # Beyond the observed range, a multiplicative effect grows linearly instead of exponentially, up to `margin`.
        observed = np.where(self.is_observed, effect, 0.0)
        low, high = observed.min(axis=1, keepdims=True), observed.max(axis=1, keepdims=True)
        margin = EXTRAPOLATION_FRACTION * (high - low) + 6 * self.noise_std[:, None]

        def to_gain_and_shift(effect: FloatArray) -> tuple[FloatArray, FloatArray]:
            gain = np.exp(np.clip(effect, low - margin, high) * self.is_multiplicative[:, None])
            gain *= 1 + np.clip(effect - high, 0, margin) * self.is_multiplicative[:, None]
            return gain, np.where(self.is_multiplicative[:, None], self.log_offset[:, None] * (gain - 1), effect)

        return WindowEffects(
            *to_gain_and_shift(effect), *to_gain_and_shift(held_out), *to_gain_and_shift(effect - signed_effect)
        )


def build_window_regressions(
    windows: Panel,
    base_terms: FloatArray,
    scaling: CovariateScaling,
    time_scales: TimeScales,
    offset: FloatArray,
    has_calendar_effects: bool,
) -> WindowRegressions:
    """Build each window's normal equations. `offset` is added before taking logs; NaN disables the log form."""
    span = base_terms.shape[-1]
    y = pad_windows(windows, span)
    is_observed = ~np.isnan(y)
    y, has_logs = _winsorize_windows(y, windows), ~np.isnan(offset)
    y = np.where(is_observed, y, windows.maxima[:, None])
    positive = np.where(has_logs[:, None], y + offset[:, None], 1.0)
    targets = np.stack([y - y[:, :1], np.log(positive / positive[:, :1])], axis=1)
    targets, profiles = remove_trend_and_season(targets, is_observed, time_scales)
    design = DesignMatrix(
        base_terms, scaling, time_scales, is_observed, np.where(has_logs[:, None], profiles[:, 1], profiles[:, 0])
    )
    terms = design.pop_terms(
        *([build_calendar_terms(windows.calendar, windows.starts, span)] if has_calendar_effects else [])
    )
    detrended, term_profiles = remove_trend_and_season(terms, is_observed, time_scales)

    coefficients = solve_ridge(detrended, targets)
    errors = targets - coefficients @ detrended
    margin = np.exp(-ADDITIVE_FORM_MARGIN * terms.shape[1] / windows.observed)
    ratio = compute_additive_error_ratio(positive, coefficients @ terms, is_observed, time_scales)
    is_multiplicative = has_logs & (ratio >= margin)
    if is_multiplicative.any() and (scaling.is_known & ~scaling.is_binary).any():
        evidence = compute_linear_form_evidence(detrended, targets, errors, design.is_curved, ratio, windows.observed)
        is_multiplicative &= evidence <= scaling.linear_form_margin
    target, errors = (np.where(is_multiplicative[:, None], array[:, 1], array[:, 0]) for array in (targets, errors))

    # Prewhiten, because low-frequency variation in a term and the target can be spuriously correlated.
    rho = WHITENING_FRACTION * compute_lag1_autocorrelation(errors)
    detrended_target = target
    target, whitened = (whiten_rows(rows, rho, is_observed) for rows in (target[:, None], detrended))
    weights, noise, errors = compute_huber_weights(whitened, target, is_observed)
    # Terms of one covariate share its inflation; the union of the indicators and NO_GROUP have none.
    inflation = compute_excess_inflation(whitened[:, : len(design.known)], errors, get_detrend_window(time_scales))
    is_numeric = ~scaling.is_binary[scaling.is_known]
    inflation[:, is_numeric] *= 1 + STEP_INFLATION / count_effective_changes(design.known[is_numeric], is_observed)
    inflation = np.pad(inflation, ((0, 0), (0, 2)), constant_values=1)[:, design.groups]
    recency = MIN_RECENCY_WEIGHT + np.exp(
        np.minimum(np.arange(span) - windows.lengths[:, None], 0)
        / (RECENCY_DECAY_HORIZONS * time_scales.default_horizon)
    )
    weights *= recency * ((recency * is_observed).sum(axis=1) / (recency**2 * is_observed).sum(axis=1))[:, None]

    block_length = time_scales.frequent_period if time_scales.long_period > time_scales.short_period else 0
    folds = np.arange(span) // max(block_length, MIN_FOLD_BLOCK_LENGTH) % FOLD_COUNT
    whitened *= np.sqrt(weights)[:, None]
    scaled = np.sqrt(weights) * target[:, 0] / noise[:, None]
    gram = np.empty((FOLD_COUNT, *terms.shape[:2], terms.shape[1]))
    moments = np.empty(gram.shape[:-1])
    for fold in range(FOLD_COUNT):
        fold_terms = whitened.compress(folds == fold, axis=-1)
        gram[fold], moments[fold] = fold_terms @ fold_terms.mT, np.matvec(fold_terms, scaled[:, folds == fold])
    max_effect = np.where(is_observed & (has_logs & ~is_multiplicative)[:, None], y, np.inf)
    return WindowRegressions(
        terms,
        detrended,
        gram,
        moments,
        folds,
        is_observed,
        max_effect,
        weights.sum(),
        has_calendar_effects,
        noise,
        np.nan_to_num(offset),
        is_multiplicative,
        rho,
        design,
        detrended_target,
        weights,
        term_profiles,
        inflation,
    )


def _winsorize_windows(y: FloatArray, windows: Panel) -> FloatArray:
    """Clip each window's minimum and maximum, so that a single outlier does not distort the local means."""
    ordered, rows, last = np.sort(y, axis=1), np.arange(len(y)), windows.observed - 1
    low, high = ordered[rows, np.minimum(1, last)], ordered[rows, np.maximum(last - 1, 0)]
    margin = np.where(high > low, 2 * (high - low), np.inf)
    return np.clip(y, (low - margin)[:, None], (high + margin)[:, None])
