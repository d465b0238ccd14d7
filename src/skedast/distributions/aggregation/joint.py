"""`AggregateJoint`: the distribution of weighted sums of series."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from threading import RLock
from typing import Any

import numpy as np

from skedast.distributions.aggregation.membership import Membership
from skedast.distributions.aggregation.path_sums import MAX_PATH_VALUES
from skedast.distributions.sampled import SampledJoint
from skedast.distributions.shocks import ShockSource
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.threads import use_threads

MIN_PATH_COUNT, MAX_PATH_COUNT, DEFAULT_PATH_VALUES = 1_000, 50_000, 4_000_000

# Maps each series row's target and weight, the path count and the seed to (target, step, path) sums.
type PathSumFunction = Callable[[IntArray, FloatArray, int, int], FloatArray]


def select_path_count(value_count: int) -> int:
    """Return as many paths as fit in DEFAULT_PATH_VALUES, if each path of the series has `value_count` values."""
    return min(max(DEFAULT_PATH_VALUES // value_count, MIN_PATH_COUNT), MAX_PATH_COUNT)


@dataclass(frozen=True, eq=False)
class AggregateJoint(SampledJoint):
    """The means are exact sums. Paths are summed for a batch of rows at a time, and the latest batches are kept."""

    membership: Membership
    means: FloatArray  # (row, step)
    sum_paths: PathSumFunction
    path_count: int
    seed: int
    thread_count: int
    _batches: dict[tuple[int, int, int], FloatArray] = field(default_factory=dict, init=False)
    _lock: RLock = field(default_factory=RLock, init=False)

    @property
    def step_count(self) -> int:
        return self.means.shape[1]

    @property
    def values_per_row(self) -> int:
        return self.step_count * self.path_count

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle and copy without the lock and the cached paths."""
        return type(self), tuple(getattr(self, item.name) for item in fields(self) if item.init)

    def mean(self, rows: slice) -> FloatArray:
        return self.means[rows]

    def sample_paths(self, rows: slice, count: int, source: ShockSource) -> FloatArray:
        (start, stop, _), size = rows.indices(len(self.means)), max(MAX_PATH_VALUES // (self.step_count * count), 1)
        return np.concatenate(
            [
                self._get_batch(first, size, count, source.seed)[max(start - first, 0) : stop - first]
                for first in range(start - start % size, stop, size)
            ]
        )

    def _get_batch(self, first: int, size: int, count: int, seed: int) -> FloatArray:
        # One caller computes the batch on all threads, while the others wait.
        with self._lock, use_threads(self.thread_count):
            if (key := (first, count, seed)) not in self._batches:
                for old_key in list(self._batches)[:-1]:  # a slower thread may still need the previous batch
                    del self._batches[old_key]
                targets = self.membership.targets - first
                targets[(targets < 0) | (targets >= size)] = -1
                self._batches[key] = self.sum_paths(targets, self.membership.weights, count, seed)
            return self._batches[key]
