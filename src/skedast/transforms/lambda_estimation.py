"""Estimation of the Box-Cox or Yeo-Johnson lambda of each series, as a least-squares problem."""

import math

import numpy as np

from skedast.numerics.arrays import FloatArray, IntArray, lengths_to_offsets
from skedast.numerics.jit import jit_inline, jit_internal, kernel
from skedast.numerics.lanes import LANE_COUNT, Lanes, broadcast_lanes, extract_lane, load_lanes, store_lanes
from skedast.numerics.optimizer import OptimizerState, create_optimizer_state, start_optimizer, step_optimizer
from skedast.numerics.threads import FIT_CHUNK_SIZE, map_chunks

START_FRACTIONS = np.linspace(0, 1, LANE_COUNT)[None]
TOLERANCE = 1e-8
HALVING_COUNT = 8
MIN_POINT_COUNT = 3


def estimate_powers(
    logs: FloatArray, factors: FloatArray, counts: IntArray, bounds: tuple[float, float], is_guerrero: bool
) -> FloatArray:
    """Return one power per series, from `counts` entries each, or 1 for fewer than MIN_POINT_COUNT entries.

    For maximum likelihood, `logs` are the logs of the Box-Cox inputs, and `factors` are -1 where Yeo-Johnson reflects
    the function, else 1. For Guerrero's method, they are the log means and the standard deviations of the cycles.
    """
    powers, offsets = np.ones(len(counts)), lengths_to_offsets(counts)

    def optimize_chunk(start: int, stop: int) -> None:
        optimizer = create_optimizer_state(1, 1, int(counts[start:stop].max()), TOLERANCE)
        optimizer.lower[0], optimizer.upper[0] = bounds
        _optimize_powers(logs, factors, offsets[start : stop + 1], is_guerrero, optimizer, powers[start:stop])

    map_chunks(optimize_chunk, offsets + np.arange(len(offsets)), 10 * FIT_CHUNK_SIZE, "Choosing powers")
    return powers


@kernel
def _optimize_powers(
    logs: FloatArray,
    factors: FloatArray,
    offsets: IntArray,
    is_guerrero: bool,
    optimizer: OptimizerState,
    powers: FloatArray,
) -> None:
    for index in range(len(powers)):
        start, stop = offsets[index], offsets[index + 1]
        if stop - start < MIN_POINT_COUNT:
            continue
        lower, upper = optimizer.lower[0], optimizer.upper[0]
        store_lanes(optimizer.trials, 0, 0, lower + (upper - lower) * load_lanes(START_FRACTIONS, 0, 0))
        columns = start_optimizer(optimizer, stop - start, math.inf)
        while columns:
            _evaluate_objective(optimizer, logs[start:stop], factors[start:stop], is_guerrero)
            columns = step_optimizer(optimizer)
        if optimizer.progress[0].loss < math.inf:
            powers[index] = optimizer.parameters[0]


@jit_internal
def _evaluate_objective(optimizer: OptimizerState, logs: FloatArray, factors: FloatArray, is_guerrero: bool) -> None:
    """Evaluate a variance, scaled by the Jacobian (maximum likelihood) or by the squared mean (Guerrero)."""
    power, total, signed_logs = load_lanes(optimizer.trials, 0, 0), broadcast_lanes(0.0), 0.0
    for t in range(len(logs)):
        if is_guerrero:  # std / mean ** (1 - power)
            value = factors[t] * (1.0 + (power - 1.0) * _compute_box_cox_lanes(logs[t], power - 1.0))
        else:
            value = factors[t] * _compute_box_cox_lanes(logs[t], 1.0 + factors[t] * (power - 1.0))
            signed_logs += factors[t] * logs[t]
        store_lanes(optimizer.errors, t, 0, value)
        total += value
    mean, squares = total / len(logs), broadcast_lanes(0.0)
    for t in range(len(logs)):
        error = load_lanes(optimizer.errors, t, 0) - mean
        store_lanes(optimizer.errors, t, 0, error)
        squares += error * error
    for i in range(LANE_COUNT):
        weight = (
            1 / extract_lane(mean, i)
            if is_guerrero
            else math.exp((1 - extract_lane(power, i)) * signed_logs / len(logs))
        )
        optimizer.weights[0, i], optimizer.losses[0, i] = weight, weight * weight * extract_lane(squares, i)


@jit_inline
def _compute_box_cox_lanes(log: float, power: Lanes) -> Lanes:
    """Return (exp(power log) - 1) / power in SIMD instructions, continuously through power = 0.

    A Taylor series gives the value at log / 2^HALVING_COUNT, and an exact identity then doubles the argument.
    """
    scaled = log / 2**HALVING_COUNT
    x, series = power * scaled, broadcast_lanes(1.0)
    for term in range(8, 1, -1):
        series = 1.0 + series * x * (1 / term)
    value = series * scaled
    for _ in range(HALVING_COUNT):
        value *= 2.0 + power * value
    return value
