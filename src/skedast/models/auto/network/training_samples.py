"""Sample backtest forecasts as training examples for the network."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skedast.data.panel import Panel
from skedast.data.series_hash import sample_uniforms
from skedast.models.auto.combination.member_backtest import STEPS_PER_ORIGIN, MemberBacktest
from skedast.models.auto.network.features import INPUT_COUNT, FeatureMatrix, build_feature_matrix
from skedast.models.auto.network.training import TrainingExamples
from skedast.models.auto.preprocessing.pipeline import compute_count_jitter
from skedast.models.auto.preprocessing.preprocessor import AutoPreprocessor
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.filters import compute_exponential_mean

RECENCY_DECAY_HORIZONS = 6  # the age at which an example's sampling probability is 1 / e of the newest one's
MIN_HISTORY_LENGTH, MAX_ABS_TARGET = 5, 200
IMPORTANCE_EXPONENT = 0.35
SHIFT_DETECTION_DELAY = 5  # values


class TrainingSamples(NamedTuple):
    examples: TrainingExamples
    window_indices: IntArray  # this field and those below are per example
    base: FloatArray
    scale: FloatArray
    is_recent_count: BoolArray  # True in the last third of a window of small counts
    series: IntArray
    origin_ages: IntArray  # the number of steps from the origin to the end of the window
    steps: IntArray
    observed: FloatArray  # the target before preprocessing, with the jitter of counts
    precedes_shift: BoolArray  # whether the origin is before a level shift, which preprocessing removed in hindsight
    total_inputs: FloatArray  # (window, total, input): the inputs at the last origin and each total's last step
    static_weights: FloatArray  # per window, at the last origin


def select_total_indices(horizon: int) -> IntArray:
    """Return the columns of the backtest grid at which a short, a medium and a long total end."""
    return np.rint(np.array([0.2, 0.55, 1]) * (min(STEPS_PER_ORIGIN, horizon) - 1)).astype(np.int64)


def draw_training_samples(
    panel: Panel, preprocessor: AutoPreprocessor, backtest: MemberBacktest, quota: int, seed: int
) -> TrainingSamples:
    """Draw about `quota` backtest forecasts from each window, favoring recent ones."""
    history, time_scales = backtest.preprocessed, preprocessor.time_scales
    ends, window_indices = backtest.grid.lengths[:, None], backtest.window_indices
    ages = history.ragged.lengths[window_indices, None] - ends - backtest.grid.steps
    is_usable = (
        ~np.isnan(backtest.targets.values)
        & (ends >= MIN_HISTORY_LENGTH)
        & (history.raw.scale[window_indices, None] > 0)
    )
    recency = is_usable * np.exp(-np.maximum(ages, 0) / (RECENCY_DECAY_HORIZONS * time_scales.default_horizon))
    totals = np.bincount(window_indices, recency.sum(axis=1), len(history.windows))
    probabilities = np.minimum(recency * (quota / np.maximum(totals, 1e-9))[window_indices, None], 1)
    draws = sample_uniforms(history.windows.keys[window_indices, None], seed, ends, np.arange(probabilities.shape[1]))
    origins, step_indices = np.nonzero(draws < probabilities)
    index, total_indices = (origins, step_indices), select_total_indices(time_scales.default_horizon)
    # One call serves the totals too, since most of its cost does not depend on the row count.
    features = build_feature_matrix(
        panel,
        preprocessor,
        backtest,
        np.append(origins, np.repeat(backtest.grid.origin_offsets[1:] - 1, len(total_indices))),
        np.append(step_indices, np.tile(total_indices, len(history.windows))),
    )
    total_inputs = features.inputs[len(origins) :, :INPUT_COUNT].reshape(len(history.windows), len(total_indices), -1)
    static_weights = features.static_weights[len(origins) :: len(total_indices)]
    features = FeatureMatrix._make(field[: len(origins)] for field in features)

    window_indices, values = window_indices[origins], backtest.targets.values[index]
    if history.effects is not None:
        times = (ends + backtest.grid.steps - 1)[index]
        values = values * history.effects.gain[window_indices, times] + history.effects.shift[window_indices, times]
    has_floor = ~np.isnan(history.log_offset) & ~history.is_count & (history.effects is None)
    # Weight an example by its error scale relative to the series' naive error so far, as a scaled metric does.
    lag = time_scales.short_period if time_scales.has_many_cycles else 1
    changes = compute_exponential_mean(np.abs(history.ragged.diff(history.values, lag)), history.ragged.offsets, np.inf)
    naive_error = changes[history.ragged.offsets[window_indices] + ends[origins, 0] - 1]
    weights = (features.scale / np.clip(naive_error, features.scale / 8, features.scale * 10)) ** IMPORTANCE_EXPONENT
    weights *= recency[index] / probabilities[index] * (quota / np.maximum(totals, quota))[window_indices]
    targets = (values - features.base) / features.scale
    floors = (np.where(has_floor[window_indices], 0.0, -np.inf) - features.base) / features.scale
    # Exclude extreme targets, which arise from a near-zero scale after a constant run.
    weights *= np.abs(targets) < MAX_ABS_TARGET
    arrays = (np.clip(array, -1e6, 1e6).astype(np.float32) for array in (targets, floors, weights))
    is_recent_count = history.is_count[window_indices] & (
        3 * ends[origins, 0] >= 2 * history.ragged.lengths[window_indices]
    )
    examples = TrainingExamples(features.inputs, *arrays)
    lengths, steps = ends[origins, 0], backtest.grid.steps[index]
    observed = history.windows.panel.values + compute_count_jitter(history.windows, history.is_count)
    last_shifts = np.maximum.reduceat(
        history.ragged.step_indices * history.cleaned.is_shift, history.ragged.offsets[:-1]
    )
    return TrainingSamples(
        examples,
        window_indices,
        features.base,
        features.scale,
        is_recent_count,
        history.windows.series[window_indices],
        history.ragged.lengths[window_indices] - lengths,
        steps,
        observed[history.ragged.offsets[window_indices] + lengths + steps - 1],
        lengths <= last_shifts[window_indices] + SHIFT_DETECTION_DELAY,
        total_inputs,
        static_weights,
    )


def join_examples(blocks: Sequence[TrainingSamples]) -> TrainingExamples:
    """Concatenate the blocks' examples, and normalize their weights to a mean of 1."""
    examples = TrainingExamples.concatenate([block.examples for block in blocks])
    return examples._replace(weights=examples.weights * (len(examples.weights) / (examples.weights.sum() or 1)))
