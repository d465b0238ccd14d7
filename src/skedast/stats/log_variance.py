"""Log-variance regression: error[t] has variance exp(c[0] + terms[t] . c[1:]) (Harvey, 1976).

The Gaussian log-likelihood is concave in c, and its maximizer is consistent for any error distribution.
Unlike least squares on log(error^2), it needs no intercept correction and no special handling of zero errors.
"""

import math
from typing import NamedTuple

import numpy as np

from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.jit import jit_internal, kernel
from skedast.numerics.least_squares import (
    accumulate_row,
    back_substitute,
    clear_gram_matrix,
    compute_sandwich,
    factorize_cholesky,
    invert_triangular,
)
from skedast.numerics.threads import map_chunks

MAX_ITERATIONS, MAX_STEP_HALVINGS = 100, 40
TOLERANCE = 1e-10  # on -2 log-likelihood
MIN_RELATIVE_SQUARED_ERROR = 1e-12  # relative to the mean square; keeps the log variance of a run of zeros finite


class LogVarianceFit(NamedTuple):
    """Arrays of shape (series, 1 + term), constant first. A collinear term has coefficient 0 and standard error NaN."""

    coefficients: FloatArray
    standard_errors: FloatArray  # sandwich estimates
    converged: BoolArray  # per series

    def predict(self, terms: FloatArray, series: IntArray) -> FloatArray:
        """Return the log variance at `terms`, of shape (..., term), for `series`, of shape (...)."""
        total = self.coefficients[series, 0] + np.zeros(terms.shape[:-1])
        for i in range(terms.shape[-1]):
            total += self.coefficients[series, i + 1] * terms[..., i]
        return total


def fit_log_variance(
    errors: FloatArray, terms: FloatArray, offsets: IntArray, precisions: FloatArray | float = 0.0
) -> LogVarianceFit:
    """Fit each series, excluding NaN errors. `terms` is (value, term), finite, and preferably centered.

    `precisions` broadcasts to (series, term), and defines zero-mean normal priors on the coefficients.
    A series whose errors are all zero or missing gets coefficients of 0.
    """
    count, size = len(offsets) - 1, terms.shape[1] + 1
    result = LogVarianceFit(np.zeros((count, size)), np.full((count, size), np.nan), np.ones(count, bool))
    ridges = np.zeros((count, size))
    ridges[:, 1:] = 2 * np.asarray(precisions)

    def fit_chunk(start: int, stop: int) -> None:
        rows = slice(offsets[start], offsets[stop])
        design = np.ones((rows.stop - rows.start, size))
        design[:, 1:] = terms[rows]
        _run_newton(
            np.array(errors[rows], float),
            design,
            offsets[start : stop + 1] - rows.start,
            ridges[start:stop],
            LogVarianceFit._make(values[start:stop] for values in result),
            np.empty((3, size + 1, size + 1)),
            np.empty((3, len(design) + size)),
        )

    map_chunks(fit_chunk, offsets, 20_000)
    return result


@kernel
def _run_newton(
    errors: FloatArray,
    design: FloatArray,
    offsets: IntArray,
    ridges: FloatArray,
    result: LogVarianceFit,
    matrices: FloatArray,
    vectors: FloatArray,
) -> None:
    """Run Newton's method with step halving. `errors` is overwritten with the normalized squared errors."""
    size, products, ratios, step, trial = design.shape[1], matrices[0], vectors[0], vectors[1], vectors[2]
    for index in range(len(offsets) - 1):
        squares, x = errors[offsets[index] : offsets[index + 1]], design[offsets[index] : offsets[index + 1]]
        beta, ridge, total, count = result.coefficients[index], ridges[index], 0.0, 0
        for t in range(len(squares)):
            if not math.isnan(squares[t]):
                total, count = total + squares[t] * squares[t], count + 1
        if not 0 < total < math.inf:
            continue
        for t in range(len(squares)):
            squares[t] = squares[t] * squares[t] * (count / total) + MIN_RELATIVE_SQUARED_ERROR
        loss, result.converged[index] = _compute_loss(squares, x, beta, ridge, ratios), False
        for _ in range(MAX_ITERATIONS):
            _fill_newton_system(x, ratios, beta, ridge, products, np.bool_(False))
            factorize_cholesky(products, size + 1)
            decrement = 0.0
            for i in range(size):
                decrement += products[size, i] * products[size, i]
            if decrement < TOLERANCE * max(1.0, 1e-3 * count):
                result.converged[index] = True
                break
            back_substitute(products, size + 1, step)
            for _ in range(MAX_STEP_HALVINGS):
                for i in range(size):
                    trial[i] = beta[i] + step[i]
                    step[i] /= 2
                trial_loss = _compute_loss(squares, x, trial, ridge, ratios)
                if trial_loss < loss + 1e-13 * count:
                    loss = trial_loss
                    for i in range(size):
                        beta[i] = trial[i]
                    break
        _fill_newton_system(x, ratios, beta, ridge, matrices[1], np.bool_(True))
        _compute_standard_errors(products, matrices[1], matrices[2], result.standard_errors[index])
        beta[0] += math.log(total / count)


@jit_internal
def _compute_loss(squares: FloatArray, x: FloatArray, beta: FloatArray, ridge: FloatArray, ratios: FloatArray) -> float:
    """Return -2 log-posterior, and fill `ratios` with each squared error divided by its variance."""
    loss = 0.0
    for i in range(x.shape[1]):
        loss += 0.5 * ridge[i] * beta[i] * beta[i]
    for t in range(len(squares)):
        log_variance = 0.0
        for i in range(x.shape[1]):
            log_variance += x[t, i] * beta[i]
        ratios[t] = squares[t] * math.exp(-log_variance)
        loss += 0.0 if math.isnan(squares[t]) else log_variance + ratios[t]
    return loss


@jit_internal
def _fill_newton_system(
    x: FloatArray, ratios: FloatArray, beta: FloatArray, ridge: FloatArray, products: FloatArray, use_scores: np.bool_
) -> None:
    """Fill `products` with the Hessian (score outer products if `use_scores`), and a last row of minus the gradient."""
    size = x.shape[1]
    clear_gram_matrix(products, size + 1)
    for i in range(size):
        products[i, i], products[size, i] = ridge[i] * (1 + use_scores), -ridge[i] * beta[i]
    for t in range(len(x)):
        weight = (ratios[t] - 1) * (ratios[t] - 1) if use_scores else ratios[t]
        if not math.isnan(weight):
            accumulate_row(products, x[t], size, weight)
            for i in range(size):
                products[size, i] += (ratios[t] - 1) * x[t, i]


@jit_internal
def _compute_standard_errors(factor: FloatArray, meat: FloatArray, inverse: FloatArray, errors: FloatArray) -> None:
    """Fill `errors` with sqrt(diag(H^-1 meat H^-1)), where H = factor factor'. Overwrites all three matrices."""
    size = len(errors)
    for i in range(size):
        for j in range(i):
            meat[j, i] = meat[i, j]
    invert_triangular(factor.T, size, inverse)
    compute_sandwich(inverse.T, meat, size, factor, meat)
    compute_sandwich(inverse, meat, size, factor, meat)
    for i in range(size):
        errors[i] = math.sqrt(meat[i, i]) if inverse[i, i] else math.nan
