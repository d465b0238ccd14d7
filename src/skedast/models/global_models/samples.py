"""Samples for training and prediction. A sample is one forecast step from one origin."""

from typing import NamedTuple

import numpy as np

from skedast.core.linear_effects import get_known_covariate_indices
from skedast.data.origins import Origins, make_origins
from skedast.data.panel import Panel
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray

MIN_HISTORY_LENGTH = 3  # values before an origin
MIN_STEPS_PER_ORIGIN, MAX_STEPS_PER_ORIGIN = 2, 6
DEFAULT_MAX_SAMPLE_COUNT = 60_000
TARGET_SAMPLE_COUNT = 6_000  # a small panel draws more steps per origin to approach this count


class LearnerSamples(NamedTuple):
    origins: Origins
    origin_indices: IntArray  # per sample, ascending
    steps: IntArray  # from 1
    known_covariates: FloatArray  # (known covariate, sample), at the target's time
    previous_covariates: FloatArray  # one step before the target's time

    @property
    def series(self) -> IntArray:
        return self.origins.series[self.origin_indices]

    @property
    def lengths(self) -> IntArray:
        return self.origins.lengths[self.origin_indices]

    def get_target_indices(self, panel: Panel) -> IntArray:
        """Return the indices of the targets in `panel.values`, for samples whose targets are in the history."""
        return panel.offsets[self.series] + self.lengths + self.steps - 1


def build_forecast_samples(panel: Panel, origins: Origins, horizon: int, known: FloatArray) -> LearnerSamples:
    """Return a sample for every step from every origin. `known` is `(covariate, origin, step)`."""
    count = len(origins.series)
    last = _gather_known_covariates(panel, panel.offsets[origins.series] + origins.lengths - 1)
    previous = np.concatenate([last[..., None], known[..., :-1]], axis=2)
    rows, steps = np.repeat(np.arange(count), horizon), np.tile(np.arange(1, horizon + 1), count)
    return LearnerSamples(origins, rows, steps, *(array.reshape(len(known), len(rows)) for array in (known, previous)))


def build_history_samples(
    panel: Panel, series: IntArray, lengths: IntArray, rows: IntArray, steps: IntArray
) -> LearnerSamples:
    indices = (panel.offsets[series] + lengths)[rows] + steps - 1
    origins = make_origins(panel, series, lengths)
    return LearnerSamples(
        origins, rows, steps, _gather_known_covariates(panel, indices), _gather_known_covariates(panel, indices - 1)
    )


def draw_training_samples(
    panel: Panel, is_used: BoolArray, max_step: int, max_count: int | None, seed: int, min_steps: int
) -> LearnerSamples:
    """Draw at most `max_count` samples with observed targets, and log-uniform steps up to `max_step`."""
    generator, counts = np.random.default_rng(seed), is_used * np.maximum(panel.lengths - MIN_HISTORY_LENGTH, 0)
    ends, total = np.cumsum(counts), int(counts.sum())
    draws = int(np.clip(TARGET_SAMPLE_COUNT // max(total, 1), min_steps, max(MAX_STEPS_PER_ORIGIN, min_steps)))
    max_count = max_count or min(max(total // 2, TARGET_SAMPLE_COUNT * min_steps), DEFAULT_MAX_SAMPLE_COUNT)
    size = min(total, max_count // draws)
    selected = np.sort(generator.choice(total, size, replace=False, shuffle=False))
    series = np.searchsorted(ends, selected, side="right")
    lengths = selected - (ends - counts)[series] + MIN_HISTORY_LENGTH
    step_limits = np.minimum(np.minimum(panel.lengths[series] - lengths, lengths), max_step)
    fractions = (np.arange(draws) + generator.random((size, draws))) / draws
    steps = np.minimum(((step_limits[:, None] + 1.0) ** fractions).astype(np.int64), step_limits[:, None])
    is_valid = ~np.isnan(panel.values[(panel.offsets[series] + lengths - 1)[:, None] + steps])
    is_valid[:, 1:] &= steps[:, 1:] > steps[:, :-1]
    return build_history_samples(panel, series, lengths, np.nonzero(is_valid)[0], steps[is_valid])


def _gather_known_covariates(panel: Panel, indices: IntArray) -> FloatArray:
    rows = [panel.covariate_values[row, indices] for row in get_known_covariate_indices(panel)]
    return np.array(rows).reshape(len(rows), len(indices))
