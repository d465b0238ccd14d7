"""Extend the effect of a numeric covariate beyond its range in the window.

The regression sees future values clipped to that range. Beyond it, the response continues as an average of parametric
forms and of the fitted curve's slope at the boundary, weighted by their likelihoods. The distance is damped unless the
effect is well identified.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from skedast.data.panel import Panel
from skedast.models.auto.preprocessing.covariate_regression import (
    CoefficientPosterior,
    WindowEffects,
    WindowRegressions,
)
from skedast.models.auto.preprocessing.design_matrix import (
    FILTERS,
    MIN_RELATIVE_STD,
    NO_FILTER,
    CovariateScaling,
    apply_filter,
    build_base_terms,
    compute_observed_mean,
)
from skedast.models.auto.preprocessing.detrending import remove_trend_and_season
from skedast.models.auto.preprocessing.regression_errors import whiten_rows
from skedast.models.auto.preprocessing.windows import ContextWindows, pad_windows
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray

# The points at which the fitted curve is evaluated, as fractions of the range.
GRID = np.linspace(0, 1, 11)
# The parametric forms: linear, logarithmic, exponential and power. Each is linear after these transforms.
LOGS_COVARIATE, LOGS_TARGET = np.array([False, True, False, True]), np.array([False, False, True, True])
FORM_LOG_PRIORS = np.array([0.0, -1.5, -3.0, -1.0])
# The fitted curve's log likelihood is penalized by this constant, and by this amount per term.
CURVE_PENALTY, CURVE_TERM_PENALTY = 2.0, 0.5
# The distance saturates at (MIN_DISTANCE_LIMIT + (t / LIMIT_T_STATISTIC)^4) ranges,
# or at CURVE_DISTANCE_LIMIT for the boundary slope.
MIN_DISTANCE_LIMIT, LIMIT_T_STATISTIC, CURVE_DISTANCE_LIMIT = 0.4, 2.5, 1.0
# The standard deviation due to the unknown shape of the response, as a fraction of the extrapolated change.
FORM_RELATIVE_STD, CURVE_RELATIVE_STD = 0.1, 0.6
MIN_LOG_FRACTION = 0.4  # of the minimum; below it, the logarithm of a covariate continues linearly
MAX_RATIO = 100.0  # bounds the factor by which a positive response is extrapolated


class CovariateRanges(NamedTuple):
    """The `(known term, window, 1)` bounds of the standardized terms. They are infinite for indicators."""

    low: FloatArray
    high: FloatArray

    @staticmethod
    def from_terms(terms: FloatArray, scaling: CovariateScaling, windows: Panel) -> CovariateRanges:
        known, is_observed = terms[scaling.is_known], ~np.isnan(pad_windows(windows, terms.shape[-1]))
        is_bounded = (~scaling.is_binary & (scaling.stds < np.inf))[scaling.is_known, None, None]
        margin, mean = np.where(is_bounded, scaling.range_margin, np.inf), compute_observed_mean(known, is_observed)
        # A minimum width lets a covariate that was constant in this window have the panel's effect.
        low = np.minimum(known.min(axis=-1, keepdims=True, where=is_observed, initial=np.inf), mean - MIN_RELATIVE_STD)
        high = np.maximum(
            known.max(axis=-1, keepdims=True, where=is_observed, initial=-np.inf), mean + MIN_RELATIVE_STD
        )
        return CovariateRanges(low - margin, high + margin)

    def clip_future(self, terms: FloatArray, scaling: CovariateScaling, windows: Panel) -> FloatArray:
        """Clip the known `terms` after the end of each window, in place, and return `terms`."""
        known, is_future = terms[scaling.is_known], np.arange(terms.shape[-1]) >= windows.lengths[:, None]
        terms[scaling.is_known] = np.clip(known, self.low, self.high, out=known, where=is_future)
        return terms


class Extrapolation(NamedTuple):
    """One covariate's effect beyond its range, in units of the target or of its logarithm."""

    group: int
    rows: IntArray  # the windows with a value beyond the range
    change: FloatArray  # (row, time)
    std: FloatArray  # negative below the range
    relative_std: FloatArray  # (row, 1): the part of `std` that is proportional to `change`


def extrapolate_effects(
    windows: ContextWindows,
    scaling: CovariateScaling,
    ranges: CovariateRanges,
    regressions: WindowRegressions,
    posterior: CoefficientPosterior,
    effects: WindowEffects,
) -> tuple[WindowEffects, list[Extrapolation]]:
    """Return `effects` with the changes due to future values beyond `ranges`, and those changes by covariate."""
    terms = build_base_terms(windows, scaling)[scaling.is_known]
    is_future = np.arange(terms.shape[-1]) >= windows.panel.lengths[:, None]
    is_outside = ((terms < ranges.low) | (terms > ranges.high)) & is_future
    if not is_outside.any():
        return effects, []
    unlogged = scaling.without_logs()
    raw_terms = build_base_terms(windows, unlogged)
    low, high = (np.where(np.isfinite(bound), bound, 0.0) for bound in ranges)
    grid = low + (high - low) * GRID
    responses = regressions.design.evaluate_responses(grid)
    # The mean of the values without effects, plus the log offset.
    adjusted = (np.nan_to_num(pad_windows(windows.panel, terms.shape[-1])) - effects.shift) / effects.gain
    levels = compute_observed_mean(adjusted, regressions.is_observed) + regressions.log_offset[:, None]
    mean_effects = compute_observed_mean(np.log(effects.gain), regressions.is_observed)
    is_multiplicative = regressions.is_multiplicative[:, None]
    levels = np.where(
        is_multiplicative,
        levels * np.exp(mean_effects),
        levels + compute_observed_mean(effects.shift, regressions.is_observed),
    )
    extrapolations, change = [], np.zeros(effects.gain.shape)
    for group in np.flatnonzero(is_outside.any(axis=(1, 2))).tolist():
        rows, term = np.flatnonzero(is_outside[group].any(axis=1)), np.flatnonzero(scaling.is_known)[group]
        points = scaling.centers[term] + scaling.stds[term] * grid[group, rows]
        points = np.exp(points) if scaling.log_minima[term] > 0 else points
        values = unlogged.centers[term] + unlogged.stds[term] * raw_terms[term, rows]
        curve = _ResponseCurve(regressions, posterior, group, rows, points, responses, levels[rows])
        extrapolations.append(curve.extrapolate(values, is_outside[group, rows], windows.panel.is_ratio_scale))
        change[rows] += extrapolations[-1].change
    factor = np.exp(np.clip(change * is_multiplicative, -2 * np.log(MAX_RATIO), 2 * np.log(MAX_RATIO)))
    shift_change = np.where(is_multiplicative, regressions.log_offset[:, None] * effects.gain * (factor - 1), change)
    return effects._replace(gain=effects.gain * factor, shift=effects.shift + shift_change), extrapolations


class _ResponseCurve:
    """The fitted response to a sustained value of one covariate, at `points`, in the windows `rows`.

    `links` are on the regression's scale. `responses` are in the target's units, or relative if multiplicative.
    """

    def __init__(
        self,
        regressions: WindowRegressions,
        posterior: CoefficientPosterior,
        group: int,
        rows: IntArray,
        points: FloatArray,
        basis: FloatArray,
        levels: FloatArray,
    ) -> None:
        design = regressions.design
        self.regressions, self.posterior, self.group, self.rows, self.points = (
            regressions,
            posterior,
            group,
            rows,
            points,
        )
        self.indices = indices = np.flatnonzero((design.groups == group) & (design.filters != NO_FILTER))
        self.is_multiplicative = regressions.is_multiplicative[rows, None]
        basis, coefficients = basis[rows[:, None], indices], posterior.means[rows[:, None], indices]
        history_mean = compute_observed_mean(
            np.vecmat(coefficients, regressions.terms[rows[:, None], indices]), regressions.is_observed[rows]
        )
        self.links = np.vecmat(coefficients, basis) - history_mean
        self.responses = np.where(self.is_multiplicative, np.exp(np.clip(self.links, -20, 20)), levels + self.links)
        # The least-squares change over the range, on the link scale.
        contrast = basis @ ((GRID - 0.5) / ((GRID - 0.5) ** 2).sum())
        covariance = posterior.covariances[rows[:, None, None], indices[:, None], indices]
        self.slope = np.vecdot(contrast, coefficients)[:, None]
        self.slope_std = np.sqrt(np.maximum(np.vecdot(contrast, np.matvec(covariance, contrast)), 1e-300))[:, None]
        # The curve's root-mean-square deviation from a constant, in units of its standard error.
        centered = basis - basis.mean(axis=-1, keepdims=True)
        curve, variance = np.vecmat(coefficients, centered), (covariance @ centered * centered).sum(axis=(1, 2))
        self.t_statistic = np.sqrt(np.vecdot(curve, curve) / np.maximum(variance, 1e-300))[:, None]
        # The fraction of the curve that each filter contributes.
        by_filter = (np.matvec(centered, curve) * coefficients) @ (design.filters[indices, None] == FILTERS)
        by_filter = np.maximum(by_filter, 0)
        self.filter_weights = by_filter / (by_filter.sum(axis=1, keepdims=True) + 1e-300)
        self.filter_weights[:, 0] += 1 - self.filter_weights.sum(axis=1)

    def extrapolate(self, values: FloatArray, is_outside: BoolArray, has_true_zero: bool) -> Extrapolation:
        """Return the extrapolation for the covariate's `(row, time)` values."""
        points, responses = self.points, self.responses
        inside = np.clip(values, points[:, :1], points[:, -1:])
        weights = self._compute_form_weights(inside, has_true_zero)
        width = points[:, -1:] - points[:, :1]
        distance, is_above = (values - inside) / width * is_outside, values > inside
        t_statistic = np.maximum(self.t_statistic, np.abs(self.slope) / self.slope_std)
        distance_limit = MIN_DISTANCE_LIMIT + np.minimum(t_statistic / LIMIT_T_STATISTIC, 1e3) ** 4
        damped = distance_limit * np.tanh(distance / distance_limit)
        form_changes = self._evaluate_forms(inside + damped * width) - self._evaluate_forms(inside)
        slopes = np.diff(responses) / np.diff(points) * width
        curve_limit = np.minimum(distance_limit, CURVE_DISTANCE_LIMIT)
        curve_change = np.where(is_above, slopes[:, -1:], slopes[:, :1]) * curve_limit * np.tanh(distance / curve_limit)
        # Average on a compressed scale, so that an improbable form with a large change does not dominate.
        unit = np.ptp(responses, axis=1, keepdims=True) + 1e-9 * np.abs(responses[:, :1]) + 1e-300
        compressed = np.arcsinh(np.hstack([form_changes, curve_change[:, None]]) / unit[:, None])
        mean = np.vecmat(weights, compressed)
        change = unit * np.sinh(mean)
        form_std = unit * np.cosh(mean) * np.sqrt(np.vecmat(weights, (compressed - mean[:, None]) ** 2))
        relative_std = FORM_RELATIVE_STD + (CURVE_RELATIVE_STD - FORM_RELATIVE_STD) * weights[:, -1:]
        boundary = np.where(is_above, responses[:, -1:], responses[:, :1])
        extrapolated = np.where(self.is_multiplicative, np.maximum(boundary + change, boundary / MAX_RATIO), 1.0)
        ratio = extrapolated / np.where(self.is_multiplicative, boundary, 1.0)
        shape_std = np.hypot(form_std, relative_std * change) / extrapolated
        slope_std = np.hypot(self.slope_std * distance, self.slope * (distance - damped) / 2)
        std = np.hypot(shape_std, slope_std) * np.sign(distance)
        change = np.where(self.is_multiplicative, np.log(ratio), change)
        return Extrapolation(self.group, self.rows, self._apply_filters(change), self._apply_filters(std), relative_std)

    def _evaluate_forms(self, values: FloatArray) -> FloatArray:
        """Return the `(row, form, time)` responses at `values` of each form, fitted to the curve by least squares."""
        low, responses = self.points[:, None, :1], self.responses[:, None]
        is_logged = LOGS_COVARIATE[:, None] & (low > 0)
        floor = np.where(is_logged, MIN_LOG_FRACTION * low, 1.0)
        points, inputs = (
            np.where(is_logged, np.log(np.maximum(array / floor, 1)) + np.minimum(array / floor, 1), array)
            for array in (self.points[:, None], values[:, None])
        )
        is_exponential = LOGS_TARGET[:, None] & (responses.min(axis=-1, keepdims=True) > 0)
        targets = np.where(is_exponential, np.log(np.maximum(responses, 1e-300)), responses)
        center, span = points.mean(axis=-1, keepdims=True), np.ptp(points, axis=-1, keepdims=True)
        points, inputs = (points - center) / span, (inputs - center) / span
        fitted = (np.vecdot(points, targets) / np.vecdot(points, points))[..., None] * inputs
        mean, limit = targets.mean(axis=-1, keepdims=True), np.log(MAX_RATIO) + np.ptp(targets, axis=-1, keepdims=True)
        logs = np.where(is_exponential, mean + np.clip(fitted, -limit, limit), 0.0)
        return np.where(is_exponential, np.exp(np.minimum(logs, 700)), mean + fitted)

    def _compute_form_weights(self, values: FloatArray, has_true_zero: bool) -> FloatArray:
        """Return the `(row, form)` posterior probabilities of the forms and, last, of the fitted curve."""
        regressions, rows, means = self.regressions, self.rows, self.posterior.means
        is_observed, forms = regressions.is_observed[rows], self._evaluate_forms(values)
        floor = self.responses.min(axis=1)[:, None, None] / MAX_RATIO
        forms = np.log(np.maximum(forms, floor), out=forms, where=self.is_multiplicative[..., None])
        forms = self._apply_filters(forms - forms[..., :1])
        forms = remove_trend_and_season(forms, is_observed, regressions.design.time_scales)[0]
        errors = (regressions.detrended_target - np.vecmat(means, regressions.detrended_terms))[rows]
        index = rows[:, None], self.indices
        partial_errors = errors + np.vecmat(means[index], regressions.detrended_terms[index])
        whitened = whiten_rows(
            np.hstack([errors[:, None], partial_errors[:, None], forms]), regressions.whitening[rows], is_observed
        )
        errors, partial_errors, forms = np.split(whitened * np.sqrt(regressions.weights[rows, None]), [1, 2], axis=1)
        errors, partial_errors = (array / regressions.noise_std[rows, None, None] for array in (errors, partial_errors))
        factors = np.maximum(np.vecdot(partial_errors, forms), 0) / (np.vecdot(forms, forms) + 1e-300)
        losses = (np.hstack([partial_errors - factors[..., None] * forms, errors]) ** 2).sum(axis=-1)
        log_weights = np.append(FORM_LOG_PRIORS, -CURVE_PENALTY - CURVE_TERM_PENALTY * len(self.indices)) - losses / 2
        is_positive = has_true_zero & (self.responses.min(axis=1, keepdims=True) > 0)
        log_weights[:, :-1][(LOGS_COVARIATE & (self.points[:, :1] <= 0)) | (LOGS_TARGET & ~is_positive)] = -np.inf
        return np.asarray(softmax(log_weights, axis=1), float)

    def _apply_filters(self, values: FloatArray) -> FloatArray:
        """Distribute `(row, ..., time)` responses over time as the regression's lags and trailing means do."""
        result, time_scales = np.zeros(values.shape), self.regressions.design.time_scales
        for index in np.flatnonzero(self.filter_weights.any(axis=0)).tolist():
            result += (apply_filter(values, index, time_scales).T * self.filter_weights[:, index]).T
        return result
