"""The stepwise search over ARIMA orders (Hyndman and Khandakar, 2008), and the starting points of each fit."""

import math
from typing import Any, NamedTuple

import numpy as np

from skedast.core.estimate import MIN_RESIDUAL_DF
from skedast.models.arima.likelihood import CONDITIONAL_LOSS
from skedast.models.arima.polynomials import AR, ARMA_PART_COUNT, CONSTANT, MA, ORDER_VECTOR_SIZE, KalmanWorkspace
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import jit_internal
from skedast.numerics.lanes import LANE_COUNT, broadcast_lanes, load_lanes, store_lanes
from skedast.numerics.optimizer import OptimizerState

CRITERIA = ("aicc", "aic", "bic")
AICC, AIC, BIC = range(3)
MAX_PARTIAL_AUTOCORRELATION = 0.999
MAX_CANDIDATES = 96

# Columns as in an order vector. The initial candidates come first, then the moves from the best candidate.
INITIAL_CANDIDATE_COUNT = 4
STEPWISE_MOVES = np.array(
    [
        [0, 0, 0, 0, 0, 0, 1], [1, 1, 0, 0, 0, 0, 1], [0, 0, 1, 1, 0, 0, 1], [2, 1, 2, 1, 0, 0, 1],
        [0, -1, 0, 0, 0, 0, 0], [0, 0, 0, -1, 0, 0, 0], [0, 1, 0, 0, 0, 0, 0], [0, 0, 0, 1, 0, 0, 0],
        [0, -1, 0, -1, 0, 0, 0], [0, -1, 0, 1, 0, 0, 0], [0, 1, 0, -1, 0, 0, 0], [0, 1, 0, 1, 0, 0, 0],
        [-1, 0, 0, 0, 0, 0, 0], [0, 0, -1, 0, 0, 0, 0], [1, 0, 0, 0, 0, 0, 0], [0, 0, 1, 0, 0, 0, 0],
        [-1, 0, -1, 0, 0, 0, 0], [-1, 0, 1, 0, 0, 0, 0], [1, 0, -1, 0, 0, 0, 0], [1, 0, 1, 0, 0, 0, 0],
        [0, 0, 0, 0, 0, 0, -1], [0, 0, 0, 0, 0, 0, 1],
    ]
)  # fmt: skip
# One starting point per lane for the first lag of each part. Later lags start closer to zero.
GENERAL_STARTS = np.array(
    [
        [0.0, 0.3, -0.3, 0.8, 0.0, 0.0, 0.5, 0.9],
        [0.0, 0.3, -0.3, 0.3, 0.0, 0.0, 0.3, 0.9],
        [0.0, 0.0, 0.0, 0.0, 0.5, -0.3, 0.8, 0.6],
        [0.0, 0.0, 0.0, 0.0, 0.5, -0.2, 0.7, 0.6],
    ]
)
# A mixed model has further optima where an AR and an MA root nearly cancel, at some frequency. One start for each, as
# (attempt, first or later lag, part). The first two suffice for one lag of each kind.
CANCELING_STARTS = np.array(
    [
        [[-0.95, 0.3, -0.8, 0.4], [-0.9, 0, -0.9, 0]],
        [[0.7, 0.3, 0.95, 0.4], [-0.9, 0, -0.9, 0]],
        [[0.98, 0.3, 0.7, 0.4], [-0.9, 0, -0.9, 0]],
        [[-0.6, 0.3, -0.95, 0.4], [0.6, 0, 0.6, 0]],
    ]
)
# As (attempt, first or later lag, part, lane). Each attempt optimizes from its best lane.
COLD_STARTS = -np.concatenate(
    [[[GENERAL_STARTS, 0.3 * GENERAL_STARTS]], CANCELING_STARTS[..., None].repeat(LANE_COUNT, axis=-1)]
)
# Multipliers of a warm start: row 0 in the stepwise search, and row 1 in the exact fit.
WARM_START_FACTORS = np.array([[1.0] * 8, [1.0, 1.03, 1.1, 0.98, 0.95, 0.9, 0.8, 0.5]])


class ARIMACandidates(NamedTuple):
    """The candidates evaluated for one series. The last row holds the selected one."""

    orders: IntArray
    parameters: FloatArray
    scores: FloatArray
    cold_starts: FloatArray  # (attempt, first or later lag, part, lane)


def allocate_candidates(parameter_count: int) -> ARIMACandidates:
    rows = MAX_CANDIDATES + 1
    return ARIMACandidates(
        np.zeros((rows, ORDER_VECTOR_SIZE), np.int64), np.zeros((rows, parameter_count)), np.zeros(rows), COLD_STARTS
    )


@jit_internal
def find_min_score_index(scores: FloatArray, count: int) -> int:
    best = 0
    for index in range(count):
        if scores[index] < scores[best]:
            best = index
    return best


@jit_internal
def propose_orders(
    candidates: ARIMACandidates, count: int, best: int, move: int, lower: IntArray, upper: IntArray, orders: IntArray
) -> bool:
    """Write the result of `move`, clipped to the bounds, to `orders`. Return whether it is a new candidate."""
    for part in range(CONSTANT + 1):
        order = STEPWISE_MOVES[move, part] + (
            candidates.orders[best, part] if move >= INITIAL_CANDIDATE_COUNT and best >= 0 else 0
        )
        orders[part] = min(max(order, lower[part]), upper[part])
    for earlier in range(count):
        differing = 0
        for part in range(CONSTANT + 1):
            differing += candidates.orders[earlier, part] != orders[part]
        if not differing:
            return False
    return True


@jit_internal
def compute_criterion_penalty(orders: IntArray, fixed_count: int, scored_count: int, criterion: int) -> float:
    """Return the penalty term of `criterion`, or infinity if there are too few observations."""
    count = fixed_count + orders[CONSTANT]
    for part in range(ARMA_PART_COUNT):
        count += orders[part]
    if scored_count < count + MIN_RESIDUAL_DF:
        return math.inf
    if criterion == BIC:
        return count * math.log(scored_count)
    return 2.0 * count * (scored_count / (scored_count - count - 1) if criterion == AICC else 1.0)


@jit_internal
def count_cold_starts(candidates: ARIMACandidates) -> int:
    """Return the number of cold starts for the first candidate, when it is the only one."""
    p, q = candidates.orders[0, AR], candidates.orders[0, MA]
    return min(3 if p * q == 1 else len(candidates.cold_starts) if p * q else 1, len(candidates.cold_starts))


@jit_internal
def set_bounds_and_starts(
    optimizer: OptimizerState,
    kalman: KalmanWorkspace,
    starts: FloatArray,
    candidates: ARIMACandidates,
    source: int,
    loss_type: Any,
    is_final: Any,
) -> None:
    """Set the bounds and one starting point per lane, warm-starting from candidate `source`.

    A negative `source` selects a cold start: -1 is the first attempt, -2 the second, and so on.
    """
    for part in range(ARMA_PART_COUNT):
        for lag in range(kalman.parameter_offsets[part + 1] - kalman.parameter_offsets[part]):
            parameter = kalman.parameter_offsets[part] + lag
            bound = MAX_PARTIAL_AUTOCORRELATION if lag < kalman.orders[part] else 0.0
            optimizer.lower[parameter], optimizer.upper[parameter] = -bound, bound
            start = load_lanes(candidates.cold_starts[max(-1 - source, 0), min(lag, 1)], part, 0)
            if source >= 0 and lag < candidates.orders[source, part]:
                start = candidates.parameters[source, parameter] * load_lanes(WARM_START_FACTORS, int(is_final), 0)
            store_lanes(optimizer.trials, parameter, 0, start)
    for term in range(len(starts)):
        parameter = kalman.parameter_offsets[ARMA_PART_COUNT] + term
        is_used = (
            loss_type != CONDITIONAL_LOSS and not math.isnan(starts[term]) if term else kalman.orders[CONSTANT] > 0
        )
        bound = math.inf if is_used else 0.0
        optimizer.lower[parameter], optimizer.upper[parameter] = -bound, bound
        store_lanes(optimizer.trials, parameter, 0, broadcast_lanes(starts[term] if is_used else 0.0))
