"""Metropolis-Hastings moves of one tree, for any family (Linero, 2022, arXiv 2202.09924).

Leaf values are proposed by one step of Fisher scoring, so no prior has to be conjugate. Structure changes use
delayed acceptance (Christen and Fox, 2005): a first stage under that normal approximation, which evaluates no
density, and then an exact stage that corrects for it.

A tree is a heap: node k has the children 2k and 2k + 1, and the root is node 1.
"""

import math
import random
from typing import NamedTuple

from skedast.models.additive.bart.state import (
    INFORMATION,
    SCORE,
    BARTLikelihood,
    copy_state_row,
    evaluate_trial,
    to_state_change,
)
from skedast.models.additive.forest import UInt8Array
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import jit_inline, jit_internal

MAX_NODES = 64  # so leaves are at most 5 splits deep
LEAF, UNUSED = -1, -2  # sentinels in BARTTrees.features
SPLIT_PROBABILITY = 0.95  # at depth d it is this over (1 + d)^2 (Chipman, George and McCulloch, 2010)
MIN_LEAF_SIZE = 5  # observations
MAX_CUT_SHIFT_FRACTION = 0.1  # of a feature's cuts
# Rows of the scratch sums, which have a column per leaf. The first four are for a leaf's proposal.
PRECISION, WEIGHTED_SUM, REVERSE_PRECISION, REVERSE_WEIGHTED_SUM, VALUE, CHANGE, GAIN, SUM_ROW_COUNT = range(8)
OLD, NEW = 0, 2  # for a structure change: the first of two columns, for the leaves before and after


class BARTTrees(NamedTuple):
    """The trees of one predictor."""

    predictor: int
    bins: UInt8Array  # (feature, observation)
    cut_counts: IntArray  # by feature
    features: IntArray  # (tree, node)
    cuts: IntArray  # an observation goes left if its bin is at most this
    values: FloatArray
    leaf_indices: UInt8Array  # (tree, observation)


class BARTWorkspace(NamedTuple):
    state: FloatArray
    trial: FloatArray
    sums: FloatArray
    rows: IntArray


@jit_internal
def resample_leaves(
    likelihood: BARTLikelihood, trees: BARTTrees, tree: int, precision: float, workspace: BARTWorkspace
) -> None:
    """Propose a new value for every leaf, and accept or reject each independently."""
    state, trial, sums, _ = workspace
    leaves, values = trees.leaf_indices[tree], trees.values[tree]
    for leaf in range(MAX_NODES):
        if trees.features[tree, leaf] == LEAF:
            _reset_leaf_sums(sums, leaf, precision)
    for i in range(len(leaves)):
        _accumulate_leaf_sums(sums, PRECISION, leaves[i], state, i, values[leaves[i]])
    for leaf in range(MAX_NODES):
        if trees.features[tree, leaf] == LEAF:
            sums[VALUE, leaf] = _draw_leaf_value(sums, leaf)
            sums[CHANGE, leaf] = to_state_change(likelihood, trees.predictor, sums[VALUE, leaf] - values[leaf])
    for i in range(len(leaves)):
        sums[GAIN, leaves[i]] += evaluate_trial(likelihood, trees.predictor, sums[CHANGE, leaves[i]], state, trial, i)
        _accumulate_leaf_sums(sums, REVERSE_PRECISION, leaves[i], trial, i, sums[VALUE, leaves[i]])
    for leaf in range(MAX_NODES):
        if trees.features[tree, leaf] == LEAF:
            log_odds = sums[GAIN, leaf] + _compute_log_prior_proposal_ratio(
                sums, PRECISION, leaf, sums[VALUE, leaf], precision
            )
            is_updated = is_accepted(
                log_odds - _compute_log_prior_proposal_ratio(sums, REVERSE_PRECISION, leaf, values[leaf], precision)
            )
            sums[GAIN, leaf], values[leaf] = is_updated, sums[VALUE, leaf] if is_updated else values[leaf]
    for i in range(len(leaves)):
        if sums[GAIN, leaves[i]]:
            copy_state_row(trial, state, i)


@jit_internal
def propose_structure_change(
    likelihood: BARTLikelihood, trees: BARTTrees, tree: int, precision: float, workspace: BARTWorkspace
) -> None:
    """Propose to split a leaf, to prune a pair of leaves, or to change their splitting rule."""
    state, trial, sums, rows = workspace
    features, values, leaves = trees.features[tree], trees.values[tree], trees.leaf_indices[tree]
    candidate_count = _list_candidate_nodes(features, rows)
    node = rows[int(random.random() * candidate_count)]
    was_split = features[node] != LEAF
    is_split = not was_split or random.random() < 0.5
    if 2 * node >= MAX_NODES:
        return
    feature = int(random.random() * len(trees.cut_counts))
    cut, bins = int(random.random() * trees.cut_counts[feature]), trees.bins[feature]
    first_leaf, count, right_count = 2 * node if was_split else node, 0, 0
    for i in range(len(leaves)):
        rows[count] = i
        count += leaves[i] >> was_split == node
    for column in range(4):
        _reset_leaf_sums(sums, column, precision)
    for i in rows[:count]:
        side = int(is_split & (bins[i] > cut))
        right_count += side
        _accumulate_leaf_sums(sums, PRECISION, OLD + leaves[i] - first_leaf, state, i, values[leaves[i]])
        _accumulate_leaf_sums(sums, PRECISION, NEW + side, state, i, values[leaves[i]])
    if is_split and min(right_count, count - right_count) < MIN_LEAF_SIZE:
        return
    structure_log_odds = _compute_structure_log_odds(features, node, candidate_count, is_split)
    screening = min(structure_log_odds + _compute_log_evidence_ratio(sums, PRECISION, precision), 0.0)
    if not is_accepted(screening):
        return

    log_odds = structure_log_odds - screening
    for side in range(1 + is_split):
        sums[VALUE, NEW + side] = _draw_leaf_value(sums, NEW + side)
        log_odds += _compute_log_prior_proposal_ratio(sums, PRECISION, NEW + side, sums[VALUE, NEW + side], precision)
        for old in range(1 + was_split):
            step = sums[VALUE, NEW + side] - values[first_leaf + old]
            sums[CHANGE, 2 * old + side] = to_state_change(likelihood, trees.predictor, step)
    for i in rows[:count]:
        old, side = leaves[i] - first_leaf, int(is_split & (bins[i] > cut))
        log_odds += evaluate_trial(likelihood, trees.predictor, sums[CHANGE, 2 * old + side], state, trial, i)
        _accumulate_leaf_sums(sums, REVERSE_PRECISION, OLD + old, trial, i, sums[VALUE, NEW + side])
        _accumulate_leaf_sums(sums, REVERSE_PRECISION, NEW + side, trial, i, sums[VALUE, NEW + side])
    for old in range(1 + was_split):
        log_odds -= _compute_log_prior_proposal_ratio(
            sums, REVERSE_PRECISION, OLD + old, values[first_leaf + old], precision
        )
    if not is_accepted(
        log_odds + min(-structure_log_odds - _compute_log_evidence_ratio(sums, REVERSE_PRECISION, precision), 0.0)
    ):
        return

    features[node], trees.cuts[tree, node], values[node] = (feature if is_split else LEAF, cut, sums[VALUE, NEW])
    for side in range(2):
        features[2 * node + side], values[2 * node + side] = (LEAF if is_split else UNUSED, sums[VALUE, NEW + side])
    for i in rows[:count]:
        leaves[i] = 2 * node + (bins[i] > cut) if is_split else node
        copy_state_row(trial, state, i)


@jit_internal
def propose_cut_shift(likelihood: BARTLikelihood, trees: BARTTrees, tree: int, workspace: BARTWorkspace) -> None:
    """Propose a small shift of one cut point (Pratola, 2016). No other move changes a split with splits below it."""
    state, trial, sums, rows = workspace
    features, cuts, values, leaves = (
        trees.features[tree],
        trees.cuts[tree],
        trees.values[tree],
        trees.leaf_indices[tree],
    )
    split_count, leaf_sizes = 0, sums[GAIN]
    for heap_index in range(1, MAX_NODES):
        rows[split_count], leaf_sizes[heap_index] = heap_index, 0
        split_count += features[heap_index] >= 0
    if split_count == 0:
        return
    node = rows[int(random.random() * split_count)]
    bins, old, cut_count = trees.bins[features[node]], cuts[node], trees.cut_counts[features[node]]
    distance = 1 + int(random.random() * MAX_CUT_SHIFT_FRACTION * cut_count)
    new = old + distance if random.random() < 0.5 else old - distance
    if new < 0 or new >= cut_count:
        return
    count, log_odds, cuts[node] = 0, 0.0, new
    for i in range(len(leaves)):
        rows[count] = i
        count += (bins[i] > old) != (bins[i] > new)
        leaf_sizes[leaves[i]] += 1
    for i in rows[:count]:
        leaf = _find_leaf(trees, tree, i)
        if leaf != leaves[i]:
            change = to_state_change(likelihood, trees.predictor, values[leaf] - values[leaves[i]])
            log_odds += evaluate_trial(likelihood, trees.predictor, change, state, trial, i)
            leaf_sizes[leaves[i]] -= 1
            if leaf_sizes[leaves[i]] < MIN_LEAF_SIZE:
                log_odds = -math.inf
    if not is_accepted(log_odds):
        cuts[node] = old
        return
    for i in rows[:count]:
        old_leaf, leaves[i] = leaves[i], _find_leaf(trees, tree, i)
        if leaves[i] != old_leaf:
            copy_state_row(trial, state, i)


@jit_inline
def _find_leaf(trees: BARTTrees, tree: int, i: int) -> int:
    node = 1
    while trees.features[tree, node] != LEAF:
        node = 2 * node + int(trees.bins[trees.features[tree, node], i] > trees.cuts[tree, node])
    return node


@jit_inline
def is_accepted(log_odds: float) -> bool:
    return math.log(random.random()) < log_odds


@jit_inline
def _list_candidate_nodes(features: IntArray, nodes: IntArray) -> int:
    """Write the leaves and the parents of two leaves to `nodes`, and return their count."""
    count = 0
    for node in range(1, MAX_NODES):
        is_prunable = features[node] >= 0 and features[2 * node] == LEAF and features[2 * node + 1] == LEAF
        if features[node] == LEAF or is_prunable:
            nodes[count] = node
            count += 1
    return count


@jit_inline
def _compute_structure_log_odds(features: IntArray, node: int, candidate_count: int, is_split: bool) -> float:
    """Return the log of the prior ratio times the proposal ratio. Rules are drawn from their prior, and cancel."""
    if is_split == (features[node] != LEAF):
        return 0.0
    depth = int(math.log2(node + 0.5))
    probability, child_probability = (
        SPLIT_PROBABILITY / (1 + depth) ** 2,
        SPLIT_PROBABILITY / (2 + depth) ** 2 * (4 * node < MAX_NODES),
    )
    grow_log_odds = math.log(
        0.5 * probability * (1 - child_probability) ** 2 / (1 - probability)
    )  # half of the moves at a pair prune it
    added_count = 2 - (node > 1 and features[node ^ 1] == LEAF)  # a split removes its parent from the candidates
    return (
        grow_log_odds + math.log(candidate_count / (candidate_count + added_count))
        if is_split
        else math.log(candidate_count / (candidate_count - added_count)) - grow_log_odds
    )


@jit_inline
def _reset_leaf_sums(sums: FloatArray, leaf: int, precision: float) -> None:
    for row in range(SUM_ROW_COUNT):
        sums[row, leaf] = precision if row in (PRECISION, REVERSE_PRECISION) else 0.0


@jit_inline
def _accumulate_leaf_sums(sums: FloatArray, row: int, leaf: int, state: FloatArray, i: int, value: float) -> None:
    sums[row, leaf] += state[i, INFORMATION]
    sums[row + 1, leaf] += state[i, INFORMATION] * value + state[i, SCORE]


@jit_internal
def _draw_leaf_value(sums: FloatArray, leaf: int) -> float:
    return random.gauss(sums[WEIGHTED_SUM, leaf] / sums[PRECISION, leaf], sums[PRECISION, leaf] ** -0.5)


@jit_internal
def _compute_log_prior_proposal_ratio(sums: FloatArray, row: int, leaf: int, value: float, precision: float) -> float:
    leaf_precision, difference = sums[row, leaf], value - sums[row + 1, leaf] / sums[row, leaf]
    return 0.5 * (
        math.log(precision / leaf_precision) - precision * value * value + leaf_precision * difference * difference
    )


@jit_internal
def _compute_log_evidence_ratio(sums: FloatArray, row: int, precision: float) -> float:
    """Return the log evidence ratio of the new leaves to the old, under the normal approximation.

    An empty column contributes zero.
    """
    log_odds = 0.0
    for column in range(4):
        evidence = 0.5 * (math.log(precision / sums[row, column]) + sums[row + 1, column] ** 2 / sums[row, column])
        log_odds += evidence if column >= NEW else -evidence
    return log_odds
