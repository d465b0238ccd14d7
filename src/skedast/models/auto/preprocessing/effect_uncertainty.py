"""The uncertainty of the covariate effects at each forecast step, beyond what the backtest errors contain."""

from typing import NamedTuple

import numpy as np

from skedast.distributions.knots import KNOTS, add_normal_error
from skedast.models.auto.preprocessing.covariate_regression import CoefficientPosterior, WindowRegressions
from skedast.models.auto.preprocessing.design_matrix import compute_observed_mean
from skedast.models.auto.preprocessing.detrending import get_detrend_window
from skedast.models.auto.preprocessing.extrapolation import Extrapolation
from skedast.models.auto.preprocessing.windows import ContextWindows
from skedast.numerics.arrays import BoolArray, FloatArray

# With a larger standard deviation, relative to a signed effect, an outer quantile would have the wrong sign.
MAX_SIGNED_RELATIVE_STD = 1 / KNOTS[-1]


class EffectStds(NamedTuple):
    """`(window, step)` standard deviations below and above the median, relative to the forecast if multiplicative."""

    lower: FloatArray
    upper: FloatArray
    is_multiplicative: BoolArray  # (window, 1)

    def widen_quantiles(self, quantiles: FloatArray, center: FloatArray, scale: FloatArray) -> FloatArray:
        """Add the variances to `(window, step, knot)` quantiles, which are in units of `scale` around `center`."""
        unit = np.where(self.is_multiplicative, np.maximum(center, 0), 1.0) / np.where(scale > 0, scale, np.inf)
        stds = np.where(KNOTS < 0, self.lower[..., None], self.upper[..., None]) * unit[..., None]
        return add_normal_error(quantiles, np.minimum(stds, 1e30))


def compute_effect_stds(
    windows: ContextWindows,
    regressions: WindowRegressions,
    posterior: CoefficientPosterior,
    extrapolations: list[Extrapolation],
    is_count: BoolArray,
    weight: float,
) -> EffectStds:
    """Return the posterior standard deviations of the effects, times `weight`.

    The members' level and season absorb the error of the effect at its recent values, so only the change counts.
    """
    design, lengths, terms = regressions.design, windows.panel.lengths[:, None], regressions.terms
    times, is_observed = lengths + windows.steps - 1, regressions.is_observed
    # The detrending window, ending at the last observed value.
    is_recent = is_observed & (
        np.cumsum(is_observed[:, ::-1], axis=1)[:, ::-1] <= get_detrend_window(design.time_scales)
    )
    recent = np.matvec(terms, is_recent / is_recent.sum(axis=1, keepdims=True))[..., None]
    changes = np.take_along_axis(terms, times[:, None], axis=2) - recent
    phases = times[:, None] % regressions.term_profiles.shape[-1]
    is_free = regressions.term_signs[:, None] == 0
    free_changes = (changes - np.take_along_axis(regressions.term_profiles, phases, axis=2)) * is_free
    variance = ((posterior.covariances @ free_changes) * free_changes).sum(axis=1)
    # The held-out backtest errors contain the variance at typical values.
    gram = regressions.gram_matrices.sum(axis=0) * is_free * is_free.T
    typical = (posterior.covariances * gram).sum(axis=(1, 2)) / regressions.weights.sum(axis=1)
    variances = np.tile(np.maximum(variance - typical[:, None], 0), (2, 1, 1))
    # An added count brings its own Poisson noise.
    is_added_count = (is_count & ~regressions.is_multiplicative)[:, None]
    variances += is_added_count * np.maximum(np.vecmat(posterior.means, free_changes), 0)

    by_group = {extrapolation.group: extrapolation for extrapolation in extrapolations}
    for group in sorted({*by_group, *np.flatnonzero(design.signs).tolist()}):
        change, std, relative_std = np.zeros((3, *times.shape))
        if (extrapolation := by_group.get(group)) is not None:
            rows = extrapolation.rows
            change[rows], std[rows] = (
                np.take_along_axis(array, times[rows], axis=1) for array in (extrapolation.change, extrapolation.std)
            )
            relative_std[rows] = extrapolation.relative_std
        if design.signs[group]:
            variances += _compute_signed_variances(regressions, posterior, group, changes, change, std, relative_std)
        else:
            variances += std**2
    lower, upper = weight * np.sqrt(variances)
    return EffectStds(lower, upper, regressions.is_multiplicative[:, None])


def _compute_signed_variances(
    regressions: WindowRegressions,
    posterior: CoefficientPosterior,
    group: int,
    term_changes: FloatArray,
    extrapolated: FloatArray,
    extrapolated_std: FloatArray,
    extrapolated_relative_std: FloatArray,
) -> FloatArray:
    """Return the lower and upper variances of an effect with a sign, such that each quantile is monotone.

    Toward no effect, the standard deviation is a bounded fraction of the effect. Away from it, it is proportional to
    the change in the covariate. The base term of a group has the group's index.
    """
    indices, is_observed = np.flatnonzero(regressions.design.groups == group), regressions.is_observed
    terms, coefficients = regressions.terms[:, indices], posterior.means[:, indices]
    centered = (terms[:, 0] - compute_observed_mean(terms[:, 0], is_observed)) * is_observed
    contrast = np.matvec(terms, centered) / (np.vecdot(centered, centered)[:, None] + 1e-9)
    variance = np.vecdot(contrast, np.matvec(posterior.covariances[:, indices[:, None], indices], contrast))
    slope, slope_std = np.vecdot(contrast, coefficients)[:, None], np.sqrt(np.maximum(variance, 0))[:, None]
    effect = np.vecmat(coefficients, term_changes[:, indices])
    relative_std = slope_std / np.maximum(np.abs(slope), slope_std + 1e-300)
    variances = np.zeros((2, *effect.shape))
    for change, fraction, away_std in (
        (effect, relative_std, slope_std * term_changes[:, group]),
        (extrapolated, relative_std + extrapolated_relative_std, extrapolated_std),
    ):
        size = np.where(regressions.is_multiplicative[:, None], np.expm1(-np.abs(change)), change)
        toward_std = -np.sign(change) * np.minimum(fraction, MAX_SIGNED_RELATIVE_STD) * np.abs(size)
        for std in (toward_std, regressions.design.signs[group] * away_std):
            variances += np.array([np.minimum(std, 0), np.maximum(std, 0)]) ** 2
    return variances
