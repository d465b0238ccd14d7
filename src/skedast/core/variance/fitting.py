"""Maximum likelihood for the variance recursion, and the derivatives for its standard errors.

Far from the maximum, the optimizer uses Fisher scoring. That converges slowly if the error distribution
is misspecified, so the last iterations apply BFGS updates to the information matrix.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from skedast.core.variance.likelihood import (
    ScaledErrorSample,
    compute_fisher_information,
    compute_gradient,
    compute_score_outer_product,
    evaluate_losses,
    unpack_coefficients,
)
from skedast.core.variance.recursion import LOG_VARIANCE_CAP, MEAN, OMEGA, GARCHRecursion
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.jit import jit_internal, kernel
from skedast.numerics.lanes import LANE_COUNT, broadcast_lanes, store_lanes
from skedast.numerics.optimizer import (
    FINITE_DIFFERENCE_STEP,
    PHASE_FINITE_DIFFERENCE,
    OptimizerState,
    start_optimizer,
    step_from_gram_matrix,
    step_optimizer,
    update_tolerance,
)

MIN_ERROR_COUNT = 20
TOLERANCE, TOLERANCE_REFERENCE_LENGTH = 1e-9, 2_000  # on -2 log-likelihood; proportional to any greater length
COARSE_TOLERANCE = 2e-3  # for a restart, until it improves on the best loss
SAME_OPTIMUM_SQUARED_DISTANCE = 0.5
MAX_BFGS_SQUARED_STEP = 2.0  # in squared standard errors; a longer step gets no BFGS update
HESSIAN_STEP, MEAN_HESSIAN_STEP = 1e-5, 1e-2  # the second is large, since |z| is not differentiable at 0
FIRST_COLUMN: Any = np.int64(0)  # a literal would compile its callee a second time
GRADIENT, LAST_GRADIENT, LAST_PARAMETERS, HESSIAN_TIMES_STEP, HESSIAN = range(5)  # workspace rows; columns are lanes


class GARCHProblem(NamedTuple):
    errors: FloatArray
    offsets: IntArray
    starts: FloatArray  # (attempt, parameter, lane); empty for a warm start from `raw_parameters`
    max_iterations: int
    buffer: FloatArray  # for one series' errors
    workspace: FloatArray


class GARCHOptimizationResult(NamedTuple):
    """One entry per series. Parameters and coefficients are for errors divided by `scale`."""

    raw_parameters: FloatArray
    coefficients: FloatArray
    scale: FloatArray  # 0 for a series that cannot be fitted
    log_likelihood: FloatArray
    converged: BoolArray


@jit_internal
def _load_scaled_errors(problem: GARCHProblem, index: int, optimizer: OptimizerState) -> tuple[int, float, float]:
    """Write a series' scaled errors to `problem.buffer`, and return their count, their mean and the scale."""
    count, total, squares, largest = 0, 0.0, 0.0, 0.0
    for t in range(problem.offsets[index], problem.offsets[index + 1]):
        error = problem.errors[t]
        if not math.isnan(error):
            problem.buffer[count] = error
            count, total, squares = count + 1, total + error, squares + error * error
            largest = error * error if error * error > largest else largest
    if count < MIN_ERROR_COUNT or not 0 < squares < math.inf:
        return count, 0.0, 0.0
    scale = math.sqrt(squares / count)
    for t in range(count):
        problem.buffer[t] /= scale
    # Without this cap, one outlier would give EGARCH a standard deviation many times the outlier's size.
    optimizer.lower[LOG_VARIANCE_CAP] = optimizer.upper[LOG_VARIANCE_CAP] = math.log(4 * largest * count / squares)
    return count, total / (count * scale), scale


@kernel
def maximize_likelihood(
    recursion: GARCHRecursion, problem: GARCHProblem, optimizer: OptimizerState, result: GARCHOptimizationResult
) -> None:
    progress = optimizer.progress[0]
    for index in range(len(problem.offsets) - 1):
        count, mean, scale = _load_scaled_errors(problem, index, optimizer)
        sample, point, best = ScaledErrorSample(problem.buffer[:count], mean), result.raw_parameters[index], math.inf
        for attempt in range(max(len(problem.starts), 1) if scale else 0):
            for row in range(len(point)):
                for trial in range(LANE_COUNT):
                    start = problem.starts[attempt, row, trial] if len(problem.starts) else point[row]
                    optimizer.trials[row, trial] = start
            target = best * (1 - 1e3 * _compute_tolerance(count) / count)
            _run_optimizer(recursion, problem, sample, optimizer, target, point)
            if progress.loss < target:
                best, result.converged[index] = progress.loss, progress.converged
                for row in range(len(point)):
                    point[row] = optimizer.parameters[row]
        if best < math.inf:
            _set_finite_difference_trials(optimizer, point)
            unpack_coefficients(recursion, sample, optimizer.trials, FIRST_COLUMN)
            for row in range(len(point)):
                result.coefficients[index, row] = recursion.coefficients[row, 0]
            result.scale[index], result.log_likelihood[index] = scale, -0.5 * count * math.log(best * scale**2)


@jit_internal
def _compute_tolerance(count: int) -> float:
    return TOLERANCE * max(1.0, count / TOLERANCE_REFERENCE_LENGTH)


@jit_internal
def _run_optimizer(
    recursion: GARCHRecursion,
    problem: GARCHProblem,
    sample: ScaledErrorSample,
    optimizer: OptimizerState,
    target: float,
    incumbent: FloatArray,
) -> None:
    """Optimize from `optimizer.trials`. Stop early on approaching `incumbent`, whose loss is about `target`."""
    progress, workspace, gram = optimizer.progress[0], problem.workspace, optimizer.gram_matrix
    columns = start_optimizer(optimizer, len(sample.errors), math.inf)
    while columns and progress.steps < problem.max_iterations:
        for column in range(0, columns, LANE_COUNT):
            evaluate_losses(recursion, sample, optimizer, column)
        is_improved = update_tolerance(optimizer, target, _compute_tolerance(progress.length), COARSE_TOLERANCE)
        if progress.phase != PHASE_FINITE_DIFFERENCE:
            columns = step_optimizer(optimizer)
            continue
        compute_gradient(recursion.family, sample, optimizer, workspace)
        if not (progress.steps and _try_bfgs_update(optimizer, workspace)):
            compute_fisher_information(recursion.family, sample, optimizer)
        gram[0, 0] = progress.loss / progress.length
        for i in range(1, columns):
            gram[i, 0] = workspace[LAST_GRADIENT, i] = workspace[GRADIENT, i]
            workspace[LAST_PARAMETERS, i] = optimizer.parameters[optimizer.free_indices[i - 1]]
            for j in range(i + 1):
                workspace[HESSIAN + i, j] = workspace[HESSIAN + j, i] = gram[i, j]
                gram[i, j] *= gram[0, 0]
        columns = step_from_gram_matrix(optimizer)
        if not is_improved and _is_converging_to(optimizer, workspace, incumbent):
            return


@jit_internal
def _is_converging_to(optimizer: OptimizerState, workspace: FloatArray, incumbent: FloatArray) -> bool:
    """Return whether the next step ends within SAME_OPTIMUM_SQUARED_DISTANCE of `incumbent`, in standard errors."""
    difference, squares = workspace[HESSIAN_TIMES_STEP], 0.0
    for i in range(1, optimizer.progress[0].free_count + 1):
        difference[i] = (
            optimizer.parameters[optimizer.free_indices[i - 1]]
            + optimizer.step[i - 1]
            - incumbent[optimizer.free_indices[i - 1]]
        )
        for j in range(1, i + 1):
            squares += difference[i] * difference[j] * workspace[HESSIAN + i, j] * (1 + (i != j))
    return squares < SAME_OPTIMUM_SQUARED_DISTANCE


@jit_internal
def _try_bfgs_update(optimizer: OptimizerState, workspace: FloatArray) -> bool:
    """Write the BFGS update to `optimizer.gram_matrix`, and return whether it is valid.

    `s` is the parameter step, `y` the change of the gradient, and `hs` the Hessian times `s`.
    """
    lanes, sy, shs = optimizer.progress[0].free_count + 1, 0.0, 0.0
    s, y, hs = workspace[LAST_PARAMETERS], workspace[LAST_GRADIENT], workspace[HESSIAN_TIMES_STEP]
    for i in range(1, lanes):
        s[i], y[i] = optimizer.parameters[optimizer.free_indices[i - 1]] - s[i], workspace[GRADIENT, i] - y[i]
    for i in range(1, lanes):
        hs[i] = 0.0
        for j in range(1, lanes):
            hs[i] += workspace[HESSIAN + i, j] * s[j]
        sy, shs = sy + s[i] * y[i], shs + s[i] * hs[i]
    for i in range(1, lanes):
        for j in range(1, i + 1):
            update = y[i] * y[j] / sy - hs[i] * hs[j] / shs
            optimizer.gram_matrix[i, j] = workspace[HESSIAN + i, j] + update
    return 0 < shs < MAX_BFGS_SQUARED_STEP and sy > 0.02 * shs


@jit_internal
def _set_finite_difference_trials(optimizer: OptimizerState, point: FloatArray) -> None:
    """Set lane 0 to `point`, and perturb one free parameter in each later lane."""
    for row in range(len(point)):
        for column in range(0, optimizer.trials.shape[1], LANE_COUNT):
            store_lanes(optimizer.trials, row, column, broadcast_lanes(point[row]))
    for i in range(optimizer.progress[0].free_count):
        optimizer.trials[optimizer.free_indices[i], i + 1] += FINITE_DIFFERENCE_STEP


@kernel
def compute_sandwich_terms(
    recursion: GARCHRecursion, problem: GARCHProblem, optimizer: OptimizerState, points: FloatArray, result: FloatArray
) -> None:
    """Fill each series' `result` with the negative Hessian, the score outer product and the coefficient Jacobian."""
    for index in range(len(problem.offsets) - 1):
        count, mean, scale = _load_scaled_errors(problem, index, optimizer)
        if not scale:
            continue
        sample = ScaledErrorSample(problem.buffer[:count], mean)
        point, free = optimizer.parameters, optimizer.free_indices
        start_optimizer(optimizer, count, math.inf)
        size = optimizer.progress[0].free_count
        # Central differences in each free parameter, then one evaluation at the point itself.
        for evaluation in range(2 * size + 1):
            for row in range(len(point)):
                point[row] = points[index, row]
            perturbed, is_last = free[evaluation // 2], evaluation == 2 * size
            step: Any = MEAN_HESSIAN_STEP if perturbed == MEAN else HESSIAN_STEP
            step *= min(max(abs(point[OMEGA]) * 100, 1e-5), 1.0) if perturbed == OMEGA else 1.0
            step *= 0 if is_last else 1 - 2 * (evaluation % 2)
            point[perturbed] += step
            _set_finite_difference_trials(optimizer, point)
            for column in range(0, size + 1, LANE_COUNT):
                evaluate_losses(recursion, sample, optimizer, column)
            compute_gradient(recursion.family, sample, optimizer, problem.workspace)
            for i in range(0 if is_last else size):
                result[index, 0, perturbed, free[i]] += problem.workspace[GRADIENT, i + 1] / (2 * step)
        compute_score_outer_product(recursion.family, sample, optimizer)
        for i in range(size):
            for j in range(size):
                result[index, 1, free[i], free[j]] = optimizer.gram_matrix[max(i, j) + 1, min(i, j) + 1]
        for column in range(0, size + 1, LANE_COUNT):
            unpack_coefficients(recursion, sample, optimizer.trials, column)
            for row in range(len(point)):
                point[row] = point[row] if column else recursion.coefficients[row, 0]
                for i in range(max(column - 1, 0), min(column + LANE_COUNT - 1, size)):
                    change = recursion.coefficients[row, i + 1 - column] - point[row]
                    result[index, 2, row, free[i]] = change / FINITE_DIFFERENCE_STEP
