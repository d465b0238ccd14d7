"""Find the events of each window, and the weight of their model."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from skedast.models.auto.events.observations import RateObservations
from skedast.models.auto.events.rate_model import RateFit
from skedast.models.auto.preprocessing.cleaning import expand_structural_zeros
from skedast.models.auto.preprocessing.pipeline import PreprocessedWindows
from skedast.models.auto.preprocessing.preprocessor import AutoPreprocessor
from skedast.models.auto.preprocessing.spikes import find_corrupt_sizes
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, count_by_series

# The hurdle model's weight, by the mean one-step probability of the events that occurred, and a factor on that weight.
SPARSITY_RAMP, CERTAINTY_RAMP = ((0.2, 0.45, 0.75), (1.0, 0.5, 0.0)), ((0.85, 0.95), (1.0, 0.0))
# Its least weight, by the fraction of the events that are small, and a factor on that by their mean probability.
LUMPINESS_RAMP, PREDICTABILITY_RAMP = ((0.02, 0.12), (1.0, 0.0)), ((0.75, 0.9), (1.0, 0.0))
SMALL_SIZE_FRACTION = 0.15  # of the mean size; a count of 1 is small too
MAX_RELATIVE_SIZE_SPREAD = 0.8  # spikes are proportional to the baseline if that reduces their spread to this fraction

type EventKind = Literal["demand", "upward", "downward"]


class Events(NamedTuple):
    rows: IntArray
    occurrences: RateObservations
    sizes: RateObservations
    is_integer: BoolArray
    is_relative: BoolArray
    lumpiness: FloatArray


def iter_events(preprocessor: AutoPreprocessor, history: PreprocessedWindows) -> Iterator[tuple[EventKind, Events]]:
    if demand := extract_demand(preprocessor, history):
        yield "demand", demand
    if (history.spikes.sizes > 0).any():
        yield "upward", _extract_spikes(preprocessor, history, 1)
    if (history.spikes.sizes < 0).any():
        yield "downward", _extract_spikes(preprocessor, history, -1)


def _mask_structural_zeros(history: PreprocessedWindows) -> FloatArray:
    panel, is_structural_zero = history.windows.panel, history.is_structural_zero
    if not is_structural_zero.any():
        return panel.values.copy()
    return np.where(expand_structural_zeros(panel, is_structural_zero), np.nan, panel.values)


def extract_demand(preprocessor: AutoPreprocessor, history: PreprocessedWindows) -> Events | None:
    """Return the nonzero values of the windows that may get a positive weight, or None if there is no such window."""
    panel, ragged = history.windows.panel, history.ragged
    if not panel.is_ratio_scale or not (panel.minima == 0).any():
        return None
    values = _mask_structural_zeros(history)
    values[history.spikes.indices] = np.nan
    zero_fractions = count_by_series(values == 0, ragged.offsets) / np.maximum(ragged.count(values), 1)
    is_candidate = (panel.minima == 0) & (zero_fractions > 1 - PREDICTABILITY_RAMP[0][-1]) & (zero_fractions < 1)
    if not is_candidate.any():
        return None
    values[find_corrupt_sizes(ragged, values)] = np.nan
    sizes = np.where(values > 0, values, np.nan)
    limits = np.maximum(SMALL_SIZE_FRACTION * ragged.mean(sizes), history.is_count)
    small_counts = count_by_series(sizes <= ragged.repeat_per_value(limits), ragged.offsets)
    lumpiness = np.interp(small_counts / np.maximum(ragged.count(sizes), 1), *LUMPINESS_RAMP)
    is_candidate &= (lumpiness > 0) | (zero_fractions > 1 - SPARSITY_RAMP[0][-1])
    if not len(rows := np.flatnonzero(is_candidate)):
        return None
    demand = RateObservations.from_history(history, rows, values, preprocessor.scaling.is_known)
    is_event, is_integer = demand.values > 0, history.is_count[rows]
    excess = demand._replace(values=(demand.values - is_integer[:, None]) * is_event, is_observed=is_event)
    occurrences = demand._replace(values=is_event.astype(float))
    return Events(rows, occurrences, excess, is_integer, np.zeros(len(rows), bool), lumpiness[rows])


def _extract_spikes(preprocessor: AutoPreprocessor, history: PreprocessedWindows, sign: int) -> Events:
    spikes, values = history.spikes, 0 * _mask_structural_zeros(history)
    mask = sign * spikes.sizes > 0
    indices, sizes, baselines = spikes.indices[mask], spikes.sizes[mask], spikes.baselines[mask]
    rows, owners = np.unique(history.windows.panel.series_indices[indices], return_inverse=True)
    sizes, counts = np.abs(sizes), np.bincount(owners)
    ratios = sizes / np.where(baselines > 0, baselines, np.nan)
    size_spreads, ratio_spreads = (
        np.bincount(owners, np.abs(array / (np.bincount(owners, array) / counts)[owners] - 1))
        for array in (sizes, ratios)
    )
    is_relative = (ratio_spreads <= MAX_RELATIVE_SIZE_SPREAD * size_spreads) & history.windows.panel.is_ratio_scale
    values[indices] = np.where(is_relative[owners], ratios, sizes)
    observed = RateObservations.from_history(history, rows, values, preprocessor.scaling.is_known)
    is_event = observed.values > 0
    occurrences, is_integer = observed._replace(values=is_event.astype(float)), np.zeros(len(rows), bool)
    return Events(
        rows, occurrences, observed._replace(is_observed=is_event), is_integer, is_relative, np.ones(len(rows))
    )


def compute_hurdle_weights(events: Events, fit: RateFit) -> FloatArray:
    """Return the weight against the network, which is better where events are frequent or predictable."""
    is_event = events.occurrences.values
    predictability, lift = (np.vecdot(is_event, x) / is_event.sum(axis=1) for x in (fit.filters.fitted, fit.factors))
    # The network misses the seasons and promotions of a sparse series, so their part of the probability is excluded.
    weights = np.interp(predictability / lift, *SPARSITY_RAMP) * np.interp(predictability, *CERTAINTY_RAMP)
    return np.maximum(weights, events.lumpiness * np.interp(predictability, *PREDICTABILITY_RAMP))
