"""Standard errors from the observed information: the Hessian of the negative log-likelihood at the estimate."""

import math
from typing import Any

from skedast.models.arima.likelihood import AS_COEFFICIENTS, FIRST_LANE, ARIMAProblem, evaluate_losses
from skedast.models.arima.polynomials import KalmanWorkspace
from skedast.numerics.arrays import FloatArray
from skedast.numerics.jit import jit_internal
from skedast.numerics.lanes import LANE_COUNT, broadcast_lanes, store_lanes
from skedast.numerics.least_squares import factorize_cholesky
from skedast.numerics.optimizer import OptimizerState

HESSIAN_STEP = 2e-4


@jit_internal
def compute_standard_errors(
    optimizer: OptimizerState,
    kalman: KalmanWorkspace,
    problem: ARIMAProblem,
    loss_type: Any,
    parameters: FloatArray,
    errors: FloatArray,
) -> None:
    """Fill `errors` for the `parameters` that are not NaN. A parameter without positive curvature gets NaN."""
    count = FIRST_LANE
    for parameter in range(len(parameters)):
        if not math.isnan(parameters[parameter]):
            optimizer.free_indices[count] = parameter
            count += 1
    _compute_second_differences(optimizer, kalman, problem, loss_type, parameters, count)
    # The second difference along e_i + e_j is H_ii + H_jj + 2 H_ij.
    information, column = optimizer.cholesky_factor, optimizer.solution
    for i in range(count):
        information[i, i] /= 4
        for j in range(i):
            information[i, j] = (information[i, j] - information[i, i] - information[j, j]) / 2
    factorize_cholesky(information, count)
    for j in range(count):
        variance = 0.0
        for i in range(j, count):
            entry = 1.0 if i == j else 0.0
            for k in range(j, i):
                entry -= information[i, k] * column[k]
            column[i] = entry / information[i, i] if information[i, i] else 0.0
            variance += column[i] * column[i]
        errors[optimizer.free_indices[j]] = math.sqrt(variance) if variance > 0 else math.nan


@jit_internal
def _compute_second_differences(
    optimizer: OptimizerState,
    kalman: KalmanWorkspace,
    problem: ARIMAProblem,
    loss_type: Any,
    parameters: FloatArray,
    count: int,
) -> None:
    """Compute second differences of the negative log-likelihood along each pair of parameters, three per pass."""
    i = j = 0
    while i < count:
        for parameter in range(len(parameters)):
            value = parameters[parameter]
            store_lanes(optimizer.trials, parameter, 0, broadcast_lanes(0.0 if math.isnan(value) else value))
        first_i, first_j = i, j
        for lane in range(2, LANE_COUNT, 2):
            if i < count:
                for parameter in (optimizer.free_indices[i], optimizer.free_indices[j]):
                    optimizer.trials[parameter, lane] += HESSIAN_STEP
                    optimizer.trials[parameter, lane + 1] -= HESSIAN_STEP
                i, j = (i, j + 1) if j < i else (i + 1, 0)
        evaluate_losses(optimizer, FIRST_LANE, kalman, problem, loss_type, AS_COEFFICIENTS)
        i, j, losses = first_i, first_j, optimizer.losses[0]
        for lane in range(2, LANE_COUNT, 2):
            if i < count:
                log_ratio = math.log(losses[lane] / losses[0] * losses[lane + 1] / losses[0])
                optimizer.cholesky_factor[i, j] = problem.scored_count * log_ratio / (2 * HESSIAN_STEP * HESSIAN_STEP)
                i, j = (i, j + 1) if j < i else (i + 1, 0)
