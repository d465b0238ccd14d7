"""Select and fit the ARIMA model of each series.

A stepwise search scores orders by conditional least squares, warm-starting each from the best so far. The best few
candidates are then fitted and compared by the exact likelihood.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from skedast.models.arima.likelihood import (
    AS_PARTIALS,
    CONDITIONAL_LOSS,
    EXACT_LOSS,
    FIRST_LANE,
    WEIGHTED_LOSS,
    ARIMAProblem,
    evaluate_losses,
)
from skedast.models.arima.polynomials import (
    ARMA_PART_COUNT,
    CONSTANT,
    DIFFERENCES,
    KalmanWorkspace,
    compute_degree,
    has_root_within,
    set_coefficients,
)
from skedast.models.arima.preprocessing import ARIMAWorkspace, prepare_series
from skedast.models.arima.standard_errors import compute_standard_errors
from skedast.models.arima.stepwise import (
    INITIAL_CANDIDATE_COUNT,
    MAX_CANDIDATES,
    STEPWISE_MOVES,
    ARIMACandidates,
    compute_criterion_penalty,
    count_cold_starts,
    find_min_score_index,
    propose_orders,
    set_bounds_and_starts,
)
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.jit import jit_internal, kernel
from skedast.numerics.lanes import LANE_COUNT, broadcast_lanes, store_lanes
from skedast.numerics.optimizer import EXACT_FIT_MSE, OptimizerState, start_optimizer, step_optimizer, update_tolerance

COARSE_TOLERANCE, FINE_TOLERANCE = 0.2, 1e-5  # in units of -2 log-likelihood
MAX_EXACT_FITS, MAX_CRITERION_DIFFERENCE = 3, 4.0  # limits on the candidates that get an exact fit
# A root near the unit circle usually indicates a spurious optimum in which two parts nearly cancel. The criterion of
# such a model is penalized by an amount that a true near-unit root overcomes.
NEAR_UNIT_ROOT_RADIUS, ROOT_PENALTY = 1.01, 20.0
NO_WARM_START: Any = np.int64(-1)  # a literal -1 would compile `set_bounds_and_starts` twice


class ARIMASearchConfig(NamedTuple):
    """The search settings, by series."""

    min_orders: IntArray  # order vectors
    max_orders: IntArray
    scored_counts: IntArray  # 0 skips the series
    fixed_parameter_counts: IntArray  # parameters estimated before the search
    loss_types: IntArray  # WEIGHTED_LOSS refits `max_orders`, starting from the stored partial autocorrelations


class ARIMAFitResults(NamedTuple):
    """Results by series."""

    orders: IntArray
    partial_autocorrelations: FloatArray  # the ARMA parameters as the optimizer represents them
    parameters: FloatArray  # polynomial coefficients, then regression increments; NaN if not estimated
    standard_errors: FloatArray
    sigma: FloatArray  # maximum likelihood estimate
    log_likelihood: FloatArray  # NaN if no model could be fitted
    converged: BoolArray


@kernel
def fit_series(
    rows: FloatArray,
    offsets: IntArray,
    config: ARIMASearchConfig,
    criterion: int,
    optimizer: OptimizerState,
    kalman: KalmanWorkspace,
    workspace: ARIMAWorkspace,
    candidates: ARIMACandidates,
    fits: ARIMAFitResults,
) -> None:
    """Fit each series and write to `fits`. `rows` holds the concatenated input of `prepare_series`."""
    for index in range(len(config.scored_counts)):
        scored_count, loss_type, upper = config.scored_counts[index], config.loss_types[index], config.max_orders[index]
        if not scored_count:
            continue
        _copy_prefix(upper, kalman.orders)
        set_coefficients(kalman, optimizer.trials, FIRST_LANE, AS_PARTIALS)
        length = prepare_series(rows, offsets[index], offsets[index + 1], kalman, workspace)
        problem = ARIMAProblem(workspace.data, length, scored_count, workspace.errors, workspace.variances)
        starts = workspace.initial_coefficients
        fixed_count = config.fixed_parameter_counts[index] + 1
        for term in range(len(starts)):
            fixed_count += term > 0 and not math.isnan(starts[term])
            if loss_type == WEIGHTED_LOSS:
                starts[term] *= 0.0  # a refit starts from the previous coefficients

        count, best, move = FIRST_LANE, NO_WARM_START, FIRST_LANE
        if loss_type == WEIGHTED_LOSS:
            _copy_prefix(upper, candidates.orders[0])
            _copy_prefix(fits.partial_autocorrelations[index], candidates.parameters[0])
            count, move = count + 1, len(STEPWISE_MOVES)
        best_score = math.inf
        while move < len(STEPWISE_MOVES) and count < MAX_CANDIDATES:
            is_new = propose_orders(candidates, count, best, move, config.min_orders[index], upper, kalman.orders)
            penalty, move = compute_criterion_penalty(kalman.orders, fixed_count, scored_count, criterion), move + 1
            if is_new and penalty < math.inf:
                set_bounds_and_starts(optimizer, kalman, starts, candidates, best, loss_type, np.False_)
                cutoff = best_score + MAX_CRITERION_DIFFERENCE - penalty
                score = _minimize_loss(optimizer, kalman, problem, loss_type, cutoff, -math.inf) + penalty
                candidates.scores[count] = score = score + _compute_root_penalty(optimizer, kalman)
                _copy_prefix(kalman.orders, candidates.orders[count])
                _copy_prefix(optimizer.parameters, candidates.parameters[count])
                if score < best_score:
                    best_score, best, move = score, count, min(move, INITIAL_CANDIDATE_COUNT)
                count += 1

        best_score, max_score = math.inf, best_score + MAX_CRITERION_DIFFERENCE
        final_loss = WEIGHTED_LOSS if loss_type == WEIGHTED_LOSS else EXACT_LOSS
        # A single candidate is also fitted from cold starts, since the two losses may have different optima.
        for attempt in range(1 + count_cold_starts(candidates) if count == 1 and loss_type != WEIGHTED_LOSS else count):
            selected = find_min_score_index(candidates.scores, count)
            is_pruned = attempt >= MAX_EXACT_FITS or candidates.scores[selected] > max_score
            if count > 1 and best_score < math.inf and is_pruned:
                break
            candidates.scores[selected] = math.inf
            _copy_prefix(candidates.orders[selected], kalman.orders)
            penalty = compute_criterion_penalty(kalman.orders, fixed_count, scored_count, criterion)
            source = count - 1 - attempt if attempt >= count else selected
            set_bounds_and_starts(optimizer, kalman, starts, candidates, source, final_loss, np.True_)
            cutoff = best_score - penalty
            score = (
                _minimize_loss(optimizer, kalman, problem, final_loss, cutoff, cutoff - 10 * FINE_TOLERANCE) + penalty
            )
            score += _compute_root_penalty(optimizer, kalman) if count > 1 else 0.0
            if score < best_score - 10 * FINE_TOLERANCE:
                best_score, fits.converged[index] = score, optimizer.progress[0].converged != 0
                _copy_prefix(kalman.orders, fits.orders[index])
                _copy_prefix(optimizer.parameters, candidates.parameters[MAX_CANDIDATES])
        if best_score < math.inf:
            _copy_prefix(fits.orders[index], kalman.orders)
            point = candidates.parameters[MAX_CANDIDATES]
            _write_results(optimizer, kalman, problem, final_loss, workspace, point, fits, index)


@jit_internal
def _copy_prefix(source: Any, target: Any) -> None:
    for i in range(min(len(source), len(target))):
        target[i] = source[i]


@jit_internal
def _set_parameters(optimizer: OptimizerState, kalman: KalmanWorkspace, point: FloatArray) -> None:
    for parameter in range(len(point)):
        store_lanes(optimizer.trials, parameter, 0, broadcast_lanes(point[parameter]))
    set_coefficients(kalman, optimizer.trials, FIRST_LANE, AS_PARTIALS)


@jit_internal
def _compute_root_penalty(optimizer: OptimizerState, kalman: KalmanWorkspace) -> float:
    _set_parameters(optimizer, kalman, optimizer.parameters)
    return ROOT_PENALTY if has_root_within(kalman, NEAR_UNIT_ROOT_RADIUS) else 0.0


@jit_internal
def _minimize_loss(
    optimizer: OptimizerState,
    kalman: KalmanWorkspace,
    problem: ARIMAProblem,
    loss_type: Any,
    cutoff: float,
    target: float,
) -> float:
    """Return the minimum of n log(loss). The optimizer stops early if that cannot fall below `cutoff`.

    The tolerance is coarse until the result is below `target`.
    """
    length = problem.scored_count
    if loss_type == CONDITIONAL_LOSS:
        length = problem.length - compute_degree(kalman.orders, DIFFERENCES)
    trial_count = start_optimizer(optimizer, length, math.exp(cutoff / problem.scored_count))
    while trial_count:
        for column in range(0, trial_count, LANE_COUNT):
            evaluate_losses(optimizer, column, kalman, problem, loss_type, AS_PARTIALS)
        update_tolerance(optimizer, math.exp(target / problem.scored_count), FINE_TOLERANCE, COARSE_TOLERANCE)
        trial_count = step_optimizer(optimizer)
    return problem.scored_count * math.log(max(optimizer.progress[0].loss, EXACT_FIT_MSE * length))


@jit_internal
def _write_results(
    optimizer: OptimizerState,
    kalman: KalmanWorkspace,
    problem: ARIMAProblem,
    loss_type: Any,
    workspace: ARIMAWorkspace,
    point: FloatArray,
    fits: ARIMAFitResults,
    index: int,
) -> None:
    """Write the results at `point` to `fits`, in the units of the series."""
    parameters = fits.parameters[index]
    errors = fits.standard_errors[index]
    offset = kalman.parameter_offsets[ARMA_PART_COUNT]
    _set_parameters(optimizer, kalman, point)
    evaluate_losses(optimizer, FIRST_LANE, kalman, problem, EXACT_LOSS, AS_PARTIALS)
    scale = workspace.scales[len(workspace.initial_coefficients)]
    std = math.sqrt(max(optimizer.losses[0, 0] / problem.scored_count, EXACT_FIT_MSE)) * scale
    fits.sigma[index] = std / optimizer.weights[0, 0]
    fits.log_likelihood[index] = -problem.scored_count * math.log(math.sqrt(2 * math.pi * math.e) * std)
    _copy_prefix(point, fits.partial_autocorrelations[index])
    for part in range(ARMA_PART_COUNT):
        for lag in range(kalman.orders[part]):
            parameters[kalman.parameter_offsets[part] + lag] = kalman.vectors[lag, part * LANE_COUNT]
    for term in range(len(workspace.initial_coefficients)):
        if not math.isnan(workspace.initial_coefficients[term]) if term else kalman.orders[CONSTANT] > 0:
            parameters[offset + term] = point[offset + term]
    compute_standard_errors(optimizer, kalman, problem, loss_type, parameters, errors)
    for term in range(len(workspace.initial_coefficients)):
        parameters[offset + term] *= scale / workspace.scales[term]
        errors[offset + term] *= scale / workspace.scales[term]
