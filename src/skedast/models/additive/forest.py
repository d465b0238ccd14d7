"""`ForestDraws`: posterior draws of a sum of trees, and the binned features that they split on."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skedast.models.additive.bases import AdditiveInputs, BasisBlock
from skedast.numerics.arrays import FloatArray, IntArray, concatenate_ranges, lengths_to_offsets
from skedast.numerics.jit import kernel

MAX_BINS = 100
LEAF_RULE = -1
UInt8Array = NDArray[np.uint8]


class BinnedFeature(NamedTuple):
    block: BasisBlock  # time, a season index or an encoded covariate
    edges: FloatArray


def build_binned_features(blocks: tuple[BasisBlock, ...], inputs: AdditiveInputs) -> tuple[BinnedFeature, ...]:
    """Return the features, with bin edges at midpoints that divide the distinct values evenly."""
    features = []
    for block in dict.fromkeys(blocks):
        if block.kind not in ("constant", "curve") and len(levels := np.unique(_get_feature_values(block, inputs))) > 1:
            indices = np.unique(np.linspace(0, len(levels), MAX_BINS + 1)[1:-1].astype(np.int64).clip(1))
            features.append(BinnedFeature(block, (levels[indices - 1] + levels[indices]) / 2))
    return tuple(features)


def bin_inputs(features: tuple[BinnedFeature, ...], inputs: AdditiveInputs) -> UInt8Array:
    bins = [np.searchsorted(edges, _get_feature_values(block, inputs)) for block, edges in features]
    return np.array(bins, np.uint8).reshape(len(features), len(inputs.steps))


def _get_feature_values(block: BasisBlock, inputs: AdditiveInputs) -> FloatArray:
    return inputs.local_steps.astype(float) % block.scale if block.kind == "season" else block.build_columns(inputs)[0]


@dataclass(frozen=True)
class ForestDraws:
    """Nodes are concatenated by draw, then by tree."""

    features: tuple[BinnedFeature, ...]
    node_counts: IntArray  # (draw, tree)
    rules: NDArray[np.int32]  # by node: feature * MAX_BINS + the last bin that goes left
    values: FloatArray  # a leaf's value; for a split, the offset to its left child

    def take_draws(self, draws: IntArray) -> ForestDraws:
        offsets = lengths_to_offsets(self.node_counts.sum(axis=1))
        nodes = concatenate_ranges(offsets[draws], np.diff(offsets)[draws])
        return replace(self, node_counts=self.node_counts[draws], rules=self.rules[nodes], values=self.values[nodes])

    def predict_draws(self, inputs: AdditiveInputs) -> FloatArray:
        """Return the sum of the trees, of shape (draw, step)."""
        sums = np.zeros((len(self.node_counts), len(inputs.steps)))
        if self.node_counts.size:
            current_nodes = np.empty(len(inputs.steps), np.int32)
            _add_tree_predictions(
                bin_inputs(self.features, inputs), self.node_counts, self.rules, self.values, current_nodes, sums
            )
        return sums


@kernel
def _add_tree_predictions(
    bins: UInt8Array,
    node_counts: IntArray,
    rules: NDArray[np.int32],
    values: FloatArray,
    current_nodes: NDArray[np.int32],
    sums: FloatArray,
) -> None:
    """Add each tree's predictions to `sums`. One branch-free pass over all steps per node vectorizes."""
    root = 0
    for draw in range(len(node_counts)):
        for node_count in node_counts[draw]:
            for i in range(len(current_nodes)):
                current_nodes[i] = root
            for node in range(root, root + node_count):
                value, total = values[node], sums[draw]
                if rules[node] == LEAF_RULE:
                    for i in range(len(current_nodes)):
                        total[i] += value if current_nodes[i] == node else 0.0
                else:
                    feature_bins, cut, left = (bins[rules[node] // MAX_BINS], rules[node] % MAX_BINS, node + int(value))
                    for i in range(len(current_nodes)):
                        current_nodes[i] = (
                            left + (feature_bins[i] > cut) if current_nodes[i] == node else current_nodes[i]
                        )
            root += node_count
