"""One Gibbs sweep of a predictor: the leaf precision, each tree and the linear part."""

import math
import random
from typing import NamedTuple

from skedast.distributions.families import has_log_link
from skedast.models.additive.bart.moves import (
    LEAF,
    MAX_NODES,
    BARTTrees,
    BARTWorkspace,
    is_accepted,
    propose_cut_shift,
    propose_structure_change,
    resample_leaves,
)
from skedast.models.additive.bart.state import (
    FACTOR,
    MEAN,
    OFFSET,
    SCORE,
    BARTLikelihood,
    copy_state_row,
    evaluate_trial,
    to_state_change,
)
from skedast.models.additive.density import ADD, BASE, MULTIPLY
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import jit_inline, jit_internal, kernel

LEAF_PRIOR_DF = 2  # of the scaled inverse chi-squared prior on the leaves' variance
STRUCTURE_MOVES = 2  # per leaf update; most are rejected at the cheap first stage
LINEAR_MOVES = 2
STEP_RANGE = 0.2, 1.2  # clipped to 1, which is a full Newton step and an independence proposal


class BARTLinearPart(NamedTuple):
    """The spline model's part of a predictor, with the smoothness fixed."""

    columns: FloatArray  # (observation, coefficient)
    roles: IntArray
    precisions: FloatArray
    covariance_factor: FloatArray  # Cholesky factor of the approximate conditional covariance
    coefficients: FloatArray
    scratch: FloatArray  # (4, coefficient)


@kernel
def run_sweep(
    likelihood: BARTLikelihood,
    trees: BARTTrees,
    linear: BARTLinearPart,
    leaf_scale: float,
    workspace: BARTWorkspace,
    seed: int,
) -> None:
    random.seed(seed)
    for i in range(len(likelihood.y)):  # the state still holds the other predictor's scores
        evaluate_trial(
            likelihood,
            trees.predictor,
            to_state_change(likelihood, trees.predictor, 0.0),
            workspace.state,
            workspace.state,
            i,
        )
    precision = _draw_leaf_precision(trees, leaf_scale)
    for tree in range(len(trees.features)):
        for _ in range(STRUCTURE_MOVES):
            propose_structure_change(likelihood, trees, tree, precision, workspace)
        propose_cut_shift(likelihood, trees, tree, workspace)
        resample_leaves(likelihood, trees, tree, precision, workspace)
    for _ in range(LINEAR_MOVES):
        _propose_linear_move(likelihood, trees.predictor, linear, workspace)


@jit_internal
def _draw_leaf_precision(trees: BARTTrees, scale: float) -> float:
    squares, count, chi_squared = LEAF_PRIOR_DF * scale * scale, LEAF_PRIOR_DF, 0.0
    for tree in range(len(trees.features)):
        for node in range(MAX_NODES):
            if trees.features[tree, node] == LEAF and trees.values[tree, node]:  # a tree starts at zero
                squares, count = squares + trees.values[tree, node] ** 2, count + 1
    for _ in range(count):
        chi_squared += random.gauss(0.0, 1.0) ** 2
    return chi_squared / squares


@jit_internal
def _propose_linear_move(
    likelihood: BARTLikelihood, predictor: int, linear: BARTLinearPart, workspace: BARTWorkspace
) -> None:
    """Propose a partial Newton step, with noise that preserves a normal posterior (Cotter et al., 2013)."""
    columns, roles, precisions, factor, old, scratch = linear
    new, move, whitened_gradient, step_size = scratch[0], scratch[1], scratch[2], min(random.uniform(*STEP_RANGE), 1.0)
    drift_weight, log_odds, unit = 1 - math.sqrt(1 - step_size * step_size), 0.0, max(abs(likelihood.shift), 1.0)
    _compute_whitened_gradient(likelihood, linear, old, workspace.state)
    for j in range(len(old)):
        noise = random.gauss(0.0, 1.0)
        move[j], log_odds = drift_weight * whitened_gradient[j] + step_size * noise, log_odds + 0.5 * noise * noise
    for j in range(len(old)):
        new[j] = old[j]
        for k in range(len(old)):
            new[j] += factor[j, k] * move[k]
        log_odds += 0.5 * precisions[j] * (old[j] * old[j] - new[j] * new[j])
    for i in range(len(columns)):
        step, exponent, additive = 0.0, 0.0, 0.0
        for j in range(len(old)):
            step += columns[i, j] * (new[j] - old[j]) * (roles[j] == BASE)
            exponent += columns[i, j] * new[j] * (roles[j] == MULTIPLY)
            additive += columns[i, j] * new[j] * (roles[j] == ADD)
        copy_state_row(workspace.state, workspace.trial, i)
        if predictor == MEAN:
            workspace.trial[i, FACTOR] = math.exp(exponent / unit)
            workspace.trial[i, OFFSET] = likelihood.shift * math.expm1(exponent / unit) + likelihood.level * additive
        log_odds += evaluate_trial(
            likelihood, predictor, to_state_change(likelihood, predictor, step), workspace.trial, workspace.trial, i
        )
    _compute_whitened_gradient(likelihood, linear, new, workspace.trial)
    for j in range(len(old)):
        log_odds -= 0.5 * ((move[j] + drift_weight * whitened_gradient[j]) / step_size) ** 2
    if is_accepted(log_odds):
        for j in range(len(old)):
            old[j] = new[j]
        for i in range(len(columns)):
            copy_state_row(workspace.trial, workspace.state, i)


@jit_internal
def _compute_whitened_gradient(
    likelihood: BARTLikelihood, linear: BARTLinearPart, coefficients: FloatArray, state: FloatArray
) -> None:
    """Write the log posterior's gradient, times the transposed `covariance_factor`, to `linear.scratch[2]`."""
    whitened_gradient, gradient = linear.scratch[2], linear.scratch[3]
    for j in range(len(gradient)):
        whitened_gradient[j], gradient[j] = 0.0, -linear.precisions[j] * coefficients[j]
    for i in range(len(state)):
        slopes = _compute_relative_slopes(likelihood, state, i)
        for j in range(len(gradient)):
            gradient[j] += linear.columns[i, j] * state[i, SCORE] * slopes[linear.roles[j]]
    for j in range(len(gradient)):
        for k in range(len(gradient)):
            whitened_gradient[k] += linear.covariance_factor[j, k] * gradient[j]


@jit_inline
def _compute_relative_slopes(likelihood: BARTLikelihood, state: FloatArray, i: int) -> tuple[float, float, float]:
    """Return the derivative of the mean for each role, relative to that for BASE, which the trees add to."""
    if has_log_link(likelihood.family):
        return 1.0, 1.0, likelihood.level / (state[i, MEAN] * state[i, FACTOR])
    return 1.0, (state[i, MEAN] + likelihood.shift) / max(abs(likelihood.shift), 1.0), 1 / state[i, FACTOR]
