"""A bounded, damped Gauss-Newton optimizer that evaluates trial points in SIMD lanes.

It minimizes the sum over t of (weight * error[t]) ** 2, by reverse communication:

    write up to LANE_COUNT starting points into the first columns of state.trials
    trial_count = start_optimizer(state, length, loss_cutoff)
    while trial_count:
        for column in range(0, trial_count, LANE_COUNT):
            fill errors, weights and losses for the trials in column : column + LANE_COUNT
        trial_count = step_optimizer(state)

Two phases alternate. The finite-difference phase perturbs each free parameter in its own lane, which gives the
Jacobian. The line search evaluates eight step lengths along the Newton direction.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import jit_internal
from skedast.numerics.lanes import (
    LANE_COUNT,
    broadcast_lanes,
    extract_lane,
    load_lanes,
    max_lanes,
    min_lanes,
    store_lanes,
)
from skedast.numerics.least_squares import back_substitute, factorize_cholesky

STEP_LENGTHS = np.array([[1.0, 0.6, 1.5, 2.5, 6.0, 0.3, 0.1, 0.02]])
FINITE_DIFFERENCE_STEP = 1e-6
TOLERANCE = 2e-3  # in units of -2 log-likelihood
MAX_ITERATIONS = 100
MIN_DAMPING, MAX_DAMPING = 1e-7, 1e3
EXACT_FIT_MSE = 1e-20  # a mean squared error of a standardized series below this is rounding error
# Stop early if this multiple of the last improvement would not bring the loss below `loss_cutoff`.
PRUNING_GAIN_FACTOR = 4.0

PHASE_START, PHASE_FINITE_DIFFERENCE, PHASE_LINE_SEARCH = range(3)
PROGRESS_DTYPE = np.dtype(
    [
        ("phase", "i8"),
        ("length", "i8"),
        ("steps", "i8"),
        ("free_count", "i8"),
        ("converged", "i8"),
        ("loss", "f8"),
        ("ceiling", "f8"),
        ("damping", "f8"),
        ("tolerance", "f8"),
    ]
)


class OptimizerState(NamedTuple):
    """The buffers of one thread. Equal lower and upper bounds fix a parameter."""

    parameters: FloatArray  # the best parameters so far
    lower: FloatArray
    upper: FloatArray
    trials: FloatArray  # (parameter, lane)
    errors: FloatArray  # (time, lane)
    weights: FloatArray  # (1, lane)
    losses: FloatArray  # (1, lane); infinite or NaN for infeasible parameters
    free_indices: IntArray  # of the parameters that are not fixed
    unblocked_indices: IntArray  # indices into `free_indices` of the parameters without an active bound
    step: FloatArray  # aligned with `free_indices`
    gram_matrix: FloatArray  # lower triangle of X'X, where X is the errors followed by their Jacobian
    cholesky_factor: FloatArray
    solution: FloatArray  # aligned with `unblocked_indices`
    progress: Any  # one PROGRESS_DTYPE record


def create_optimizer_state(
    parameter_count: int, max_free_count: int, max_length: int, tolerance: float = TOLERANCE
) -> OptimizerState:
    lane_count = (max_free_count // LANE_COUNT + 1) * LANE_COUNT
    progress = np.zeros(1, PROGRESS_DTYPE)
    progress["tolerance"] = tolerance
    return OptimizerState(
        parameters=np.zeros(parameter_count),
        lower=np.zeros(parameter_count),
        upper=np.zeros(parameter_count),
        trials=_allocate_aligned(parameter_count, lane_count),
        errors=_allocate_aligned(max_length, lane_count),
        weights=np.ones((1, lane_count)),
        losses=np.zeros((1, lane_count)),
        free_indices=np.zeros(lane_count, np.int64),
        unblocked_indices=np.zeros(lane_count, np.int64),
        step=np.zeros(lane_count),
        gram_matrix=_allocate_aligned(lane_count, lane_count),
        cholesky_factor=np.zeros((lane_count, lane_count)),
        solution=np.zeros(lane_count),
        progress=progress,
    )


def _allocate_aligned(row_count: int, lane_count: int) -> FloatArray:
    """Return zeros aligned to a cache line, so that no vector load spans two lines."""
    buffer = np.zeros(row_count * lane_count + LANE_COUNT)
    offset = -buffer.ctypes.data // buffer.itemsize % LANE_COUNT
    return buffer[offset : offset + row_count * lane_count].reshape(row_count, lane_count)


@jit_internal
def start_optimizer(state: OptimizerState, length: int, loss_cutoff: float) -> int:
    """Start minimizing over `length` errors. The optimizer stops early if the loss cannot fall below `loss_cutoff`."""
    progress = state.progress[0]
    progress.phase, progress.length, progress.ceiling = PHASE_START, length, loss_cutoff
    progress.steps, progress.converged, progress.free_count = 0, 0, 0
    progress.loss, progress.damping = math.inf, 1e-4
    for parameter in range(len(state.parameters)):
        lower, upper = state.lower[parameter], state.upper[parameter]
        store_lanes(
            state.trials, parameter, 0, min_lanes(max_lanes(load_lanes(state.trials, parameter, 0), lower), upper)
        )
        if lower < upper:
            state.free_indices[progress.free_count] = parameter
            progress.free_count += 1
    return LANE_COUNT


@jit_internal
def step_optimizer(state: OptimizerState) -> int:
    """Process the evaluated trials and propose the next. Return the number to evaluate, or 0 when finished."""
    progress = state.progress[0]
    if progress.phase == PHASE_FINITE_DIFFERENCE:
        _compute_jacobian_products(state)
        return step_from_gram_matrix(state)

    previous_loss = progress.loss
    best = _accept_best_trial(state)
    if progress.loss == math.inf:
        return 0
    if progress.free_count == 0 or progress.loss < EXACT_FIT_MSE * progress.length:
        progress.converged = 1
        return 0
    if progress.phase == PHASE_LINE_SEARCH:
        progress.steps += 1
        improvement = math.log(previous_loss / progress.loss)
        is_short_step = best < 0 or STEP_LENGTHS[0, best] < 0.5
        progress.damping = progress.damping * 30 if is_short_step else max(progress.damping / 10, MIN_DAMPING)
        is_within_tolerance = improvement * progress.length < progress.tolerance
        if is_within_tolerance and (not is_short_step or progress.damping > MAX_DAMPING):
            progress.converged = 1
            return 0
        is_pruned = not is_short_step and math.log(progress.loss / progress.ceiling) > PRUNING_GAIN_FACTOR * improvement
        if is_pruned or progress.steps >= MAX_ITERATIONS:
            return 0
        progress.damping = min(progress.damping, MAX_DAMPING)
        if best < 0:
            _compute_newton_step(state)
            return _propose_line_search(state)
    return _propose_finite_differences(state)


@jit_internal
def update_tolerance(state: OptimizerState, target: float, fine: float, coarse: float) -> bool:
    """Set the `fine` tolerance once a restart has a loss below `target`, and `coarse` until then. Return which."""
    is_improved = state.progress[0].loss < target
    for trial in range(LANE_COUNT):
        is_improved |= state.losses[0, trial] < target
    state.progress[0].tolerance = fine if is_improved else coarse
    return is_improved


@jit_internal
def step_from_gram_matrix(state: OptimizerState) -> int:
    """Replace `step_optimizer` in the finite-difference phase, for a likelihood that is not a sum of squares.

    The loss is then exp(-2 log-likelihood / length). The caller fills `state.gram_matrix`: the first column is 1
    followed by the negative gradient, and the rest is the information matrix, all multiplied by loss / length.
    """
    progress = state.progress[0]
    predicted_gain = _compute_newton_step(state) * progress.length / progress.loss
    if not predicted_gain > 0.1 * progress.tolerance:
        progress.converged = 1
        return 0
    return _propose_line_search(state)


@jit_internal
def _accept_best_trial(state: OptimizerState) -> int:
    """Accept the best of the first LANE_COUNT trials and return its index, or -1 if none lowers the loss."""
    progress = state.progress[0]
    best = -1
    for trial in range(LANE_COUNT):
        if state.losses[0, trial] < progress.loss:
            best, progress.loss = trial, state.losses[0, trial]
    if best >= 0:
        for parameter in range(len(state.parameters)):
            state.parameters[parameter] = state.trials[parameter, best]
    return best


@jit_internal
def _propose_finite_differences(state: OptimizerState) -> int:
    """Put the current point in lane 0, and perturb free parameter i in lane i + 1."""
    progress = state.progress[0]
    progress.phase = PHASE_FINITE_DIFFERENCE
    lane_count = progress.free_count + 1
    for parameter in range(len(state.parameters)):
        for column in range(0, lane_count, LANE_COUNT):
            store_lanes(state.trials, parameter, column, broadcast_lanes(state.parameters[parameter]))
    for i in range(progress.free_count):
        state.trials[state.free_indices[i], i + 1] += FINITE_DIFFERENCE_STEP
    return lane_count


@jit_internal
def _propose_line_search(state: OptimizerState) -> int:
    progress = state.progress[0]
    progress.phase = PHASE_LINE_SEARCH
    for i in range(progress.free_count):
        parameter = state.free_indices[i]
        trial = state.parameters[parameter] + state.step[i] * load_lanes(STEP_LENGTHS, 0, 0)
        store_lanes(
            state.trials, parameter, 0, min_lanes(max_lanes(trial, state.lower[parameter]), state.upper[parameter])
        )
    return LANE_COUNT


@jit_internal
def _compute_jacobian_products(state: OptimizerState) -> None:
    """Convert `state.errors` to finite-difference derivatives in place, and compute their Gram matrix."""
    errors = state.errors
    length, lane_count = state.progress[0].length, state.progress[0].free_count + 1
    for t in range(length):
        error = extract_lane(load_lanes(errors, t, 0), 0) * state.weights[0, 0]
        for column in range(0, lane_count, LANE_COUNT):
            change = load_lanes(errors, t, column) * load_lanes(state.weights, 0, column) - error
            store_lanes(errors, t, column, change * (1 / FINITE_DIFFERENCE_STEP))
        errors[t, 0] = error
    fill_gram_matrix(state)


@jit_internal
def fill_gram_matrix(state: OptimizerState) -> None:
    """Fill `state.gram_matrix` with the inner products of the columns of `state.errors`."""
    errors, gram = state.errors, state.gram_matrix
    length, lane_count = state.progress[0].length, state.progress[0].free_count + 1
    # Four independent accumulators hide the latency of each addition.
    for row in range(0, lane_count, 4):
        for column in range(0, row + 1, LANE_COUNT):
            first = second = third = fourth = broadcast_lanes(0.0)
            for t in range(length):
                derivatives = load_lanes(errors, t, column)
                first += errors[t, row] * derivatives
                second += errors[t, row + 1] * derivatives
                third += errors[t, row + 2] * derivatives
                fourth += errors[t, row + 3] * derivatives
            store_lanes(gram, row, column, first)
            store_lanes(gram, row + 1, column, second)
            store_lanes(gram, row + 2, column, third)
            store_lanes(gram, row + 3, column, fourth)


@jit_internal
def _compute_newton_step(state: OptimizerState) -> float:
    """Set `state.step`, fixing parameters at an active bound. Return the predicted reduction in loss."""
    free_count = state.progress[0].free_count
    count: Any = np.int64(0)  # a literal 0 would compile `_solve_damped_system` twice
    for i in range(free_count):
        has_effect = state.gram_matrix[i + 1, i + 1] > 1e-12 * state.gram_matrix[0, 0]
        if has_effect and not _is_blocked_by_bound(state, i, -state.gram_matrix[i + 1, 0]):
            state.unblocked_indices[count] = i
            count += 1
    while True:
        for i in range(free_count):
            state.step[i] = 0.0
        gain = _solve_damped_system(state, count)
        unblocked_count = 0
        for position in range(count):
            i = state.unblocked_indices[position]
            if not _is_blocked_by_bound(state, i, state.step[i]):
                state.unblocked_indices[unblocked_count] = i
                unblocked_count += 1
        if unblocked_count == count:
            return gain
        count = unblocked_count


@jit_internal
def _is_blocked_by_bound(state: OptimizerState, i: int, direction: float) -> bool:
    parameter = state.free_indices[i]
    if direction < 0:
        return state.parameters[parameter] <= state.lower[parameter]
    return state.parameters[parameter] >= state.upper[parameter]


@jit_internal
def _solve_damped_system(state: OptimizerState, count: int) -> float:
    """Regress the negative errors on the Jacobian of the unblocked parameters, with Marquardt damping."""
    factor, unblocked = state.cholesky_factor, state.unblocked_indices
    for j in range(count):
        for i in range(j, count):
            factor[i, j] = state.gram_matrix[unblocked[i] + 1, unblocked[j] + 1]
        factor[j, j] *= 1 + state.progress[0].damping
        factor[count, j] = -state.gram_matrix[unblocked[j] + 1, 0]
    factor[count, count] = state.gram_matrix[0, 0]
    factorize_cholesky(factor, count + 1)
    back_substitute(factor, count + 1, state.solution)
    for j in range(count):
        state.step[unblocked[j]] = state.solution[j]
    return state.gram_matrix[0, 0] - factor[count, count] * factor[count, count]
