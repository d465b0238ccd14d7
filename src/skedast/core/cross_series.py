"""Fitting of the state that series share, once, on a bounded sample that is selected by id hash."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from skedast.core.covariate_support import validate_covariates
from skedast.core.estimate import Estimate, get_estimable_mask
from skedast.data.panel import Panel
from skedast.data.panel_subsets import argsort_ids, take_series
from skedast.data.series_hash import HashArray
from skedast.data.shared_state import SharedState, compute_shared_state, record_shared_state, reuse_shared_state
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray

if TYPE_CHECKING:
    from skedast.core.model import Model

MAX_SAMPLE_SERIES, MAX_SAMPLE_VALUES = 3_000, 6_000_000


def is_local_model(model: Model) -> bool:
    """Return whether neither `model` nor any of its descendants learns across series."""
    return model.is_local and all(map(is_local_model, model.get_children()))


def fit_estimate(model: Model, panel: Panel) -> Estimate:
    """Return an estimate that does not depend on the order or partitioning of the series."""
    return fit_with_shared_state(model, panel)[0]


def fit_with_shared_state(model: Model, panel: Panel) -> tuple[Estimate, SharedState]:
    """Fit `model` to `panel`, and return the estimate with the state that all series share."""
    all_indices = sample_indices = np.arange(len(panel))
    if len(panel) > 1 and not is_local_model(model):
        sample_indices = select_sample(compute_sampling_ranks(panel), panel.lengths)
        sample_indices = sample_indices[argsort_ids(panel.ids[sample_indices])]
    if np.array_equal(sample_indices, all_indices):
        return fit_sample(model, panel)
    _, state = fit_sample(model, take_series(panel, sample_indices))
    return fit_block(model, panel, state), state


def fit_sample(model: Model, sample: Panel) -> tuple[Estimate, SharedState]:
    """Fit `model`, computing its shared state from all series of `sample`."""
    validate_covariates(model, sample)
    state: SharedState = {}
    with record_shared_state(state):
        return model.estimate(sample), state


def fit_block(model: Model, block: Panel, state: SharedState) -> Estimate:
    """Fit `model` to any series, with the shared `state` of an earlier `fit_sample`."""
    with reuse_shared_state(state):
        return model.estimate(block)


def compute_sampling_ranks(panel: Panel) -> HashArray:
    """Return each series' rank for `select_sample`: estimable series first, and empty ones last."""
    return panel.id_hashes >> 2 | (1 * ~get_estimable_mask(panel) + (panel.observed == 0)).astype(np.uint64) << 62


def select_sample(
    ranks: HashArray, lengths: IntArray, max_series: int | None = None, max_values: int | None = None
) -> IntArray:
    """Return the sorted indices of the lowest `ranks`, within `max_series` and `max_values`; at least one."""
    order = np.argsort(ranks, kind="stable")[: max_series or MAX_SAMPLE_SERIES]
    count = np.count_nonzero(np.cumsum(lengths[order]) <= (max_values or MAX_SAMPLE_VALUES))
    return np.sort(order[: max(count, 1)])


class SampleStatistics(NamedTuple):
    """Statistics of the sampled series, keyed by id hash so that any block can look them up."""

    keys: HashArray
    statistics: FloatArray  # (series, ...)

    def find_indices(self, keys: HashArray) -> IntArray:
        """Return the index of each key in the sample, or -1."""
        if np.array_equal(keys, self.keys):
            return np.arange(len(keys))
        if not len(self.keys):
            return np.full(len(keys), -1)
        order = np.argsort(self.keys)
        indices = order.take(np.searchsorted(self.keys, keys, sorter=order), mode="clip")
        return np.where(self.keys[indices] == keys, indices, -1)

    def align_to_panel(self, panel: Panel, default: float | FloatArray) -> FloatArray:
        indices = self.find_indices(panel.id_hashes)
        result = self.statistics[indices]
        result[indices < 0] = default
        return result


def sum_leave_one_out_evidence(
    name: str, panel: Panel, evidence: FloatArray, is_counted: BoolArray
) -> tuple[FloatArray, int]:
    """Return each series' sum of `evidence` over the other counted series of the sample, and their count (>= 1)."""
    sample, count = compute_shared_state(
        name, lambda: (SampleStatistics(panel.id_hashes, evidence * is_counted), int(is_counted.sum()))
    )
    return sample.statistics.sum() - sample.align_to_panel(panel, 0.0), max(count - 1, 1)
