"""Allow for autocorrelation and outliers in the errors of the covariate regression."""

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from skedast.models.auto.preprocessing.design_matrix import shift_terms
from skedast.numerics.arrays import BoolArray, FloatArray

HUBER_THRESHOLD, RIDGE_PENALTY, IRLS_ITERATIONS = 1.5, 0.1, 3
MAX_VARIANCE_INFLATION = 20.0


def whiten_rows(rows: FloatArray, rho: FloatArray, is_observed: BoolArray) -> FloatArray:
    """Subtract `rho` times the previous value from `(window, row, time)` values, which are 0 where not observed."""
    whitened = shift_terms(rows, 1, 0)
    whitened *= -rho[:, None, None] * is_observed[:, None]
    whitened += rows
    return whitened


def compute_excess_inflation(terms: FloatArray, errors: FloatArray, max_lag: int) -> FloatArray:
    """Return each `(window, term)` coefficient's Newey-West variance, over the one that `compute_huber_weights` uses.

    A step in a covariate has the low frequencies of a drifting level, which the errors' lag-1 autocorrelation misses.
    """
    rows, size = np.hstack([errors[:, None], terms]), next_fast_len(terms.shape[-1] + max_lag, real=True)
    rows /= np.abs(rows).max(axis=-1, keepdims=True) + 1e-300
    covariances = irfft(np.abs(rfft(rows, size)) ** 2, size)
    correlations = covariances[..., 1:max_lag] / (covariances[..., :1] + 1e-9)
    inflation = 1 + 2 * np.matvec(correlations[:, 1:], correlations[:, 0] * (1 - np.arange(1, max_lag) / max_lag))
    return np.maximum(inflation / compute_lag1_inflation(errors)[:, None], 1)


def count_effective_changes(terms: FloatArray, is_observed: BoolArray) -> FloatArray:
    """Return, as `(window, term)`, the effective number of changes in `(term, window, time)` values, at least 1."""
    squares = np.diff(terms) ** 2 * is_observed[:, 1:]
    return np.maximum(squares.sum(axis=-1) ** 2 / (np.vecdot(squares, squares) + 1e-300), 1).T


def compute_huber_weights(
    terms: FloatArray, target: FloatArray, is_observed: BoolArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return `(window, time)` Huber weights, each window's noise standard deviation, and the errors."""
    count, weights, weighted = is_observed.sum(axis=1), is_observed.astype(float), np.empty(terms.shape)
    for iteration in range(IRLS_ITERATIONS):
        factors = np.sqrt(weights)[:, None]
        # The initial weights change nothing, because `terms` is 0 where not observed.
        weighted_terms = np.multiply(terms, factors, out=weighted) if iteration else terms
        errors = (target - solve_ridge(weighted_terms, target * factors) @ terms)[:, 0]
        scale = np.abs(errors).sum(axis=1) / np.sqrt(count * np.maximum(count - terms.shape[1], count / 4))
        scale = np.maximum(scale, 1e-6 * np.abs(target).max(axis=(1, 2)) + 1e-300)
        weights = is_observed * HUBER_THRESHOLD / np.maximum(np.abs(errors) / scale[:, None], HUBER_THRESHOLD)
    return weights / compute_lag1_inflation(errors)[:, None], scale * np.sqrt(np.pi / 2), errors


def compute_lag1_inflation(errors: FloatArray) -> FloatArray:
    """Return the factor by which autocorrelation reduces each window's effective sample size."""
    correlation = compute_lag1_autocorrelation(errors)
    return np.minimum((1 + correlation) / (1 - correlation), MAX_VARIANCE_INFLATION)


def compute_lag1_autocorrelation(errors: FloatArray) -> FloatArray:
    scores = errors / (np.abs(errors).max(axis=1, keepdims=True) + 1e-300)
    return np.clip((scores[:, 1:] * scores[:, :-1]).sum(axis=1) / ((scores**2).sum(axis=1) + 1e-9), 0, 0.99)


def solve_ridge(terms: FloatArray, targets: FloatArray, penalty: FloatArray | float = RIDGE_PENALTY) -> FloatArray:
    """Return `(window, target, term)` coefficients."""
    gram = terms @ terms.mT + penalty * np.eye(terms.shape[1])
    return np.asarray(np.linalg.solve(gram, terms @ targets.mT), float).mT
