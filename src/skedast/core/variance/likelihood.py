"""The likelihood of the variance recursion at eight trial points (SIMD lanes), and its derivatives.

Finite differences apply only to the variances. The family's analytic score and information convert them
to the gradient and the Fisher information, so the step size does not bias the gradient.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from skedast.core.variance.recursion import (
    ALPHA,
    BETA,
    GAMMA,
    INVERSE_DF,
    KIND_EGARCH,
    KIND_EWMA,
    KIND_GJR,
    MEAN,
    PRESAMPLE,
    ROWS_PER_LAG,
    GARCHRecursion,
    compute_shock_terms,
    get_initial_value,
    initialize_recursion,
    step_recursion,
)
from skedast.distributions.families import (
    STUDENT,
    compute_df_information,
    compute_information,
    compute_log_density,
    compute_score,
    compute_student_log_normalizer,
)
from skedast.numerics.arrays import FloatArray
from skedast.numerics.jit import jit_inline, jit_internal
from skedast.numerics.lane_functions import exp_lanes, log_lanes
from skedast.numerics.lanes import LANE_COUNT, Lanes, broadcast_lanes, extract_lane, load_lanes, min_lanes, store_lanes
from skedast.numerics.optimizer import FINITE_DIFFERENCE_STEP, OptimizerState, fill_gram_matrix

PRODUCT_BLOCK_SIZE = 16  # steps in a running product; variances from 1e-10 to 1e10 cannot overflow it


class ScaledErrorSample(NamedTuple):
    """Errors with no missing values, and a mean square of 1."""

    errors: FloatArray
    mean: float


@jit_internal
def unpack_coefficients(recursion: GARCHRecursion, sample: ScaledErrorSample, trials: FloatArray, column: int) -> None:
    """Convert raw parameters to coefficients by stick-breaking: each is a fraction of the remaining persistence.

    Bounds of 0 and 1 on the fractions then keep the variance positive and the persistence at most 1.
    """
    coefficients, kind = recursion.coefficients, recursion.kind
    for row in range(len(trials)):
        store_lanes(coefficients, row, 0, load_lanes(trials, row, column))
    mean, remaining = load_lanes(trials, MEAN, column), broadcast_lanes(1.0)
    store_lanes(coefficients, PRESAMPLE, 0, 1.0 + mean * (mean - 2 * sample.mean))
    if kind == KIND_EWMA:
        store_lanes(coefficients, ALPHA, 0, 1.0 - load_lanes(trials, BETA, column))
    elif kind != KIND_EGARCH:
        for row in range(0, ROWS_PER_LAG * recursion.lag_count, ROWS_PER_LAG):
            positive = remaining * load_lanes(trials, ALPHA + row, column)
            negative = (remaining - positive) * load_lanes(trials, GAMMA + row, column)
            remaining -= positive + negative
            store_lanes(coefficients, ALPHA + row, 0, 2.0 * positive if kind == KIND_GJR else positive)
            store_lanes(coefficients, GAMMA + row, 0, 2.0 * (negative - positive) if kind == KIND_GJR else negative)
        for row in range(BETA, len(trials), ROWS_PER_LAG):
            store_lanes(coefficients, row, 0, remaining * load_lanes(trials, row, column))
            remaining -= load_lanes(coefficients, row, 0)


@jit_internal
def evaluate_losses(
    recursion: GARCHRecursion, sample: ScaledErrorSample, optimizer: OptimizerState, column: int
) -> None:
    """Write the trials' variances to `optimizer.errors`, and exp(-2 log-likelihood / count) to the losses."""
    unpack_coefficients(recursion, sample, optimizer.trials, column)
    initialize_recursion(recursion)
    # The first branch passes constants, so that the compiler specializes the inlined code for one lag.
    if recursion.lag_count == 1 and recursion.kind != KIND_EGARCH:
        specialized = GARCHRecursion(KIND_GJR, recursion.family, 1, recursion.coefficients, recursion.pending_terms)
        deviances = _compute_deviances(specialized, sample.errors, optimizer.errors, column)
    else:
        deviances = _compute_deviances(recursion, sample.errors, optimizer.errors, column)
    for trial in range(LANE_COUNT):
        log_normalizer = -0.5 * math.log(2 * math.pi)
        if recursion.family == STUDENT:
            log_normalizer = compute_student_log_normalizer(1 / recursion.coefficients[INVERSE_DF, trial])
        optimizer.losses[0, column + trial] = math.exp(
            extract_lane(deviances, trial) / len(sample.errors) - 2 * log_normalizer
        )


@jit_inline
def _compute_deviances(recursion: GARCHRecursion, errors: FloatArray, variances: FloatArray, column: int) -> Lanes:
    """Return the deviances without the normalizer. Running products save a log and a division per value."""
    kind, is_student = recursion.kind, recursion.family == STUDENT
    mean, inverse_df = load_lanes(recursion.coefficients, MEAN, 0), load_lanes(recursion.coefficients, INVERSE_DF, 0)
    level, inverse_scale, total = (
        get_initial_value(recursion),
        inverse_df / (1.0 - 2.0 * inverse_df),
        broadcast_lanes(0.0),
    )
    for start in range(0, len(errors), PRODUCT_BLOCK_SIZE):
        product, numerator = broadcast_lanes(1.0), broadcast_lanes(1.0 if is_student else 0.0)
        for step in range(min(PRODUCT_BLOCK_SIZE, len(errors) - start)):
            t: Any = np.uint64(start + step)  # unsigned, so that no test for a negative index is compiled
            error, variance = errors[t] - mean, exp_lanes(level) if kind == KIND_EGARCH else level
            store_lanes(variances, t, column, variance)
            if is_student:
                numerator *= variance + inverse_scale * error * error
            else:
                numerator = numerator * variance + error * error * product
            product *= variance
            level = step_recursion(recursion, level, compute_shock_terms(kind, level, error))
        total += log_lanes(product)
        ratio = numerator / product
        total += (1.0 + 1.0 / inverse_df) * log_lanes(min_lanes(ratio, 1e300)) if is_student else ratio
    return total


@jit_inline
def _find_parameter_lane(optimizer: OptimizerState, parameter: int) -> int:
    """Return the lane that perturbs `parameter`, or 0 if it is fixed."""
    for i in range(optimizer.progress[0].free_count):
        if optimizer.free_indices[i] == parameter:
            return i + 1
    return 0


@jit_internal
def compute_gradient(family: int, sample: ScaledErrorSample, optimizer: OptimizerState, result: FloatArray) -> None:
    """Write the gradient of the negative log-likelihood to `result[0]`, from the finite-difference variances."""
    errors, variances, count = sample.errors, optimizer.errors, len(sample.errors)
    mean, df, mean_score = optimizer.trials[MEAN, 0], 1 / optimizer.trials[INVERSE_DF, 0], 0.0
    for column in range(0, optimizer.progress[0].free_count + 1, LANE_COUNT):
        total, mean_score = broadcast_lanes(0.0), 0.0
        for t in range(count):
            variance = extract_lane(load_lanes(variances, t, 0), 0)
            scores = compute_score(family, errors[t], mean, variance, df)
            total += (load_lanes(variances, t, column) - variance) * (scores.dispersion * (1 / variance))
            mean_score += scores.mean
        store_lanes(result, 0, column, total * (-1 / FINITE_DIFFERENCE_STEP))
    df_lane = _find_parameter_lane(optimizer, INVERSE_DF)
    result[0, _find_parameter_lane(optimizer, MEAN)] -= mean_score
    result[0, df_lane] = (
        0.5 * count * math.log(optimizer.losses[0, df_lane] / optimizer.losses[0, 0]) / FINITE_DIFFERENCE_STEP
    )


@jit_internal
def compute_fisher_information(family: int, sample: ScaledErrorSample, optimizer: OptimizerState) -> None:
    """Write the Fisher information to `optimizer.gram_matrix`, overwriting the finite-difference variances."""
    errors, gram, lanes = optimizer.errors, optimizer.gram_matrix, optimizer.progress[0].free_count + 1
    mean_lane, df_lane = _find_parameter_lane(optimizer, MEAN), _find_parameter_lane(optimizer, INVERSE_DF)
    df, precision = 1 / optimizer.trials[INVERSE_DF, 0], 0.0
    for t in range(len(sample.errors)):
        inverse = 1 / extract_lane(load_lanes(errors, t, 0), 0)
        precision += inverse
        for column in range(0, lanes, LANE_COUNT):
            store_lanes(
                errors, t, column, (load_lanes(errors, t, column) * inverse - 1.0) * (1 / FINITE_DIFFERENCE_STEP)
            )
        errors[t, df_lane] = 1.0  # its Gram entries are then the sums of the other lanes
    fill_gram_matrix(optimizer)
    unit = compute_information(family, 0.0, 1.0, df)
    cross_term, df_term = compute_df_information(df) if df_lane else (0.0, 0.0)
    for i in range(1, lanes):
        for j in range(1, i + 1):
            if i == j == df_lane:
                gram[i, j] *= df_term * df * df * df * df
            else:
                gram[i, j] *= -cross_term * df * df if df_lane in (i, j) else unit.dispersion
    gram[mean_lane, mean_lane] += unit.mean * precision


@jit_internal
def compute_score_outer_product(family: int, sample: ScaledErrorSample, optimizer: OptimizerState) -> None:
    """Write the sum of the scores' outer products to `optimizer.gram_matrix`, overwriting the variances."""
    errors, mean, inverse_df = optimizer.errors, optimizer.trials[MEAN, 0], optimizer.trials[INVERSE_DF, 0]
    mean_lane, df_lane = _find_parameter_lane(optimizer, MEAN), _find_parameter_lane(optimizer, INVERSE_DF)
    for t in range(len(sample.errors)):
        y, variance = sample.errors[t], errors[t, 0]
        scores = compute_score(family, y, mean, variance, 1 / inverse_df)
        factor = scores.dispersion / (variance * FINITE_DIFFERENCE_STEP)
        for column in range(0, optimizer.progress[0].free_count + 1, LANE_COUNT):
            store_lanes(errors, t, column, (load_lanes(errors, t, column) - variance) * factor)
        errors[t, mean_lane] += scores.mean
        if df_lane:
            perturbed = compute_log_density(family, y, mean, variance, 1 / (inverse_df + FINITE_DIFFERENCE_STEP))
            errors[t, df_lane] = (
                perturbed - compute_log_density(family, y, mean, variance, 1 / inverse_df)
            ) / FINITE_DIFFERENCE_STEP
    fill_gram_matrix(optimizer)
