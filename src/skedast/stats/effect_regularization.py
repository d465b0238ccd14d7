"""Shrinkage and sign constraints for regression coefficients whose likelihood is approximately normal."""

from typing import NamedTuple

import numpy as np

from skedast.numerics.arrays import FloatArray, IntArray, count_by_series
from skedast.numerics.ragged import Ragged

# Prior standard deviations: of an elasticity, and of the effect of a term's range in standard deviations of the target.
ELASTICITY_PRIOR_STD, RANGE_EFFECT_PRIOR_STD = 1.5, 3.0
CONFLICT_T_SQUARED = 9.0  # an estimate with a larger squared t statistic can widen its prior
# With this many changes in a term, that threshold doubles: a few changes can coincide with unrelated level shifts.
FEW_CHANGES = 10
NEGLIGIBLE_PRECISION_RATIO = 0.1  # a prior with at most this fraction of the likelihood's precision is omitted
JITTER = 1e-12


class CoefficientPriors(NamedTuple):
    """Zero-mean priors, of shape (series, term)."""

    stds: FloatArray  # infinite for a flat prior
    change_counts: FloatArray  # how often the term changes in the history; at least 1

    def prepend_flat(self, term_count: int) -> CoefficientPriors:
        return CoefficientPriors._make(np.pad(x, ((0, 0), (term_count, 0)), constant_values=np.inf) for x in self)


class RegularizedCoefficients(NamedTuple):
    """One entry per series."""

    coefficients: FloatArray
    covariance: FloatArray  # in units of the error variance. Sign constraints do not reduce it
    rss_increase: FloatArray  # of the residual sum of squares


def build_coefficient_priors(
    ragged: Ragged, terms: list[FloatArray], target: FloatArray, levels: FloatArray | None = None
) -> CoefficientPriors:
    """Return a weakly informative prior for the coefficient of each of `terms`.

    A positive term, such as a price, can vary little relative to its mean, so its elasticity is limited too.
    `levels` is each series' change in `target` for a relative change of 1; by default, its mean magnitude.
    """
    levels = ragged.mean(np.abs(target)) if levels is None else levels
    target_stds = np.sqrt(ragged.mean(ragged.center(target) ** 2))
    stds, change_counts = np.empty((2, len(ragged), len(terms)))
    with np.errstate(divide="ignore", invalid="ignore"):
        for index, values in enumerate(terms):
            minima, maxima = (ufunc.reduceat(values, ragged.offsets[:-1]) for ufunc in (np.fmin, np.fmax))
            by_elasticity = np.where(minima > 0, ELASTICITY_PRIOR_STD * levels / ragged.mean(values), np.inf)
            stds[:, index] = np.fmin(RANGE_EFFECT_PRIOR_STD * target_stds / (maxima - minima), by_elasticity)
            has_changed = np.append(False, np.abs(values[1:] - values[:-1]) > 0)
            has_changed[ragged.offsets[:-1]] = False
            change_counts[:, index] = count_by_series(has_changed, ragged.offsets)
    return CoefficientPriors(np.where(stds > 0, stds, np.inf), np.maximum(change_counts, 1))


def compute_relative_precisions(estimates: FloatArray, std_errors: FloatArray, priors: CoefficientPriors) -> FloatArray:
    """Return the precision of each zero-mean prior, as a multiple of 1 / `std_errors`^2.

    It is exactly 0 for a well-identified coefficient: one whose standard error is below a third of the prior's, or
    whose t statistic exceeds about 4.5 (10 if the term changes only once).
    """
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        thresholds = CONFLICT_T_SQUARED * (1 + FEW_CHANGES / priors.change_counts)
        variances = np.maximum((priors.stds / std_errors) ** 2, (estimates / std_errors) ** 2 - thresholds)
        return np.fmax(1 / np.maximum(variances, JITTER) - NEGLIGIBLE_PRECISION_RATIO, 0.0)


def regularize_coefficients(
    coefficients: FloatArray,
    covariance: FloatArray,
    sigma: FloatArray,
    priors: CoefficientPriors | None,
    signs: IntArray,
) -> RegularizedCoefficients:
    """Return the posterior mode of `coefficients` (series, term), subject to `signs` * coefficient >= 0.

    `covariance` is in units of `sigma`^2. A term with variance 0 is excluded, and `priors=None` is flat.
    """
    stds, correlation = _split_covariance(covariance)
    precisions = compute_relative_precisions(coefficients, sigma[:, None] * stds, priors) if priors else 0 * stds
    initial = np.divide(coefficients, stds, out=np.zeros_like(stds), where=stds > 0)
    scaled, multipliers = initial.copy(), np.zeros_like(initial)
    for term in np.flatnonzero(precisions.any(axis=0)):  # each prior is an observation of 0 for its coefficient
        rows = np.flatnonzero(precisions[:, term])
        column = correlation[rows, :, term]
        gain = column / (column[:, term] + 1 / precisions[rows, term])[:, None]
        scaled[rows] -= gain * scaled[rows, term, None]
        correlation[rows] -= gain[:, :, None] * column[:, None, :]
    for row in np.flatnonzero((signs * scaled < 0).any(axis=1)):
        multipliers[row] = _solve_sign_multipliers(scaled[row], correlation[row], signs)
        scaled[row] += correlation[row] @ multipliers[row]
    result = coefficients + (scaled - initial) * stds
    return RegularizedCoefficients(
        np.where((multipliers != 0) | (signs * result < 0), 0.0, result),
        correlation * stds[:, :, None] * stds[:, None, :],
        np.maximum(((multipliers - precisions * scaled) * (scaled - initial)).sum(axis=1), 0.0),
    )


def _solve_sign_multipliers(coefficients: FloatArray, covariance: FloatArray, signs: IntArray) -> FloatArray:
    """Return the signed Lagrange multipliers of one series. The dual problem is nonnegative least squares."""
    from scipy.optimize import nnls

    indices, multipliers = np.flatnonzero(signs), np.zeros(len(signs))
    block = covariance[np.ix_(indices, indices)] * np.outer(signs[indices], signs[indices])
    factor = factorize_covariance(block[None] + JITTER * np.eye(len(indices)))[0]
    multipliers[indices] = nnls(factor.T, -np.linalg.solve(factor, (signs * coefficients)[indices]))[0]
    return signs * multipliers


def invert_gram_matrices(gram: FloatArray) -> FloatArray:
    """Return the inverse of each (term, term) matrix. A term with a zero diagonal gets zeros."""
    norms, correlation = _split_covariance(gram)
    scales = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
    return np.linalg.inv(correlation + JITTER * np.eye(gram.shape[1])) * scales[:, :, None] * scales[:, None, :]


def factorize_covariance(covariance: FloatArray) -> FloatArray:
    """Return F such that F F' is each (term, term) matrix, which may be singular."""
    stds, correlation = _split_covariance(covariance)
    eigenvalues, vectors = np.linalg.eigh(correlation)
    # The symmetric root is unique, so similar covariances have similar factors.
    return stds[:, :, None] * (vectors * np.sqrt(np.maximum(eigenvalues, 0))[:, None, :]) @ vectors.mT


def _split_covariance(covariance: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return standard deviations and correlations. Both are 0 for a term without a finite, positive variance."""
    variances = np.einsum("sii->si", covariance)
    stds = np.sqrt(np.where(np.isfinite(variances) & (variances > 0), variances, 0.0))
    products = stds[:, :, None] * stds[:, None, :]
    return stds, np.divide(covariance, products, out=np.zeros_like(products), where=products > 0)
