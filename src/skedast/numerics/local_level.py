"""Generalized least squares on first differences whose errors are MA(1), as those of a noisy random walk are.

The moving-average coefficient is rate - 1. A smoothing rate of 1 is least squares on the differences, and 0 is least
squares on the levels with a linear trend.
"""

import math

import numpy as np

from skedast.numerics.arrays import FloatArray
from skedast.numerics.jit import jit_internal
from skedast.numerics.lanes import LANE_COUNT, broadcast_lanes, extract_lane, load_lanes, max_lanes
from skedast.numerics.least_squares import accumulate_row, clear_gram_matrix, remove_group_means

SMOOTHING_RATES = np.array([[0, 0.003, 0.006, 0.01, 0.02, 0.03, 0.05, 0.08, 0.12, 0.2, 0.3, 0.5, 0.75, 1, 1.25, 1.5]])
# In -2 log-likelihood. The largest rate within it is selected, since a rate that is too low understates errors.
LOSS_TOLERANCE = 1.0
MIN_POWER = 1e-100  # avoids slow subnormal numbers


@jit_internal
def select_smoothing_rate(differences: FloatArray, count: int) -> tuple[float, float]:
    """Return the rate for `differences[:count]`, by restricted likelihood with an unknown drift, and the maximum.

    That log-likelihood omits a constant, and is scaled to `count` terms. It is infinite for an exact fit.
    """
    rate, min_loss = 1.0, math.inf
    for start in range(0, SMOOTHING_RATES.shape[1] if count > 2 else 0, LANE_COUNT):
        theta = 1.0 - load_lanes(SMOOTHING_RATES, 0, start)
        # cc, ce and ee are inner products of the innovations of the constant and of the errors.
        weight = error = constant = cc = ce = ee = broadcast_lanes(0.0)
        determinant = power = broadcast_lanes(1.0)
        for t in range(count):
            gain = theta * weight
            weight = 1.0 / (1.0 + theta * theta - theta * gain)
            error, constant = gain * error + differences[t], 1.0 + gain * constant
            cc, ce, ee = cc + weight * constant * constant, ce + weight * constant * error, ee + weight * error * error
            power = max_lanes(power * theta * theta, broadcast_lanes(MIN_POWER))
            determinant = determinant + power
        for lane in range(LANE_COUNT):
            rss = extract_lane(ee - ce * (ce / cc), lane)
            if rss > 0:
                loss = (count - 1) * math.log(rss) + math.log(extract_lane(determinant * cc, lane))
                min_loss = min(min_loss, loss)
                if loss < min_loss + LOSS_TOLERANCE:
                    rate = SMOOTHING_RATES[0, start + lane]
    return rate, -min_loss / 2 * count / (count - 1) if min_loss < math.inf else math.inf


@jit_internal
def accumulate_whitened_gram(
    differences: FloatArray,
    count: int,
    rate: float,
    gram: FloatArray,
    errors: FloatArray,
    totals: FloatArray,
    norm: FloatArray,
) -> None:
    """Set `gram` from the innovations of the first `count` rows of `differences`, with the drift projected out.

    `errors` (column), `totals` (column, 1) and `norm` (1) are workspaces.
    """
    size, theta, weight, constant = len(gram), 1 - rate, 0.0, 0.0
    for i in range(size):
        errors[i] = totals[i, 0] = norm[0] = 0.0
    clear_gram_matrix(gram, size)
    for t in range(count):
        gain = theta * weight
        weight, constant = 1 / (1 + theta * theta - theta * gain), 1 + gain * constant
        norm[0] += weight * constant * constant
        for i in range(size):
            errors[i] = differences[t, i] + gain * errors[i]
            totals[i, 0] += weight * constant * errors[i]
        accumulate_row(gram, errors, size, weight)
    remove_group_means(gram, totals, norm)
