"""Weighted sums of the sample paths of series, in bounded memory."""

from dataclasses import dataclass, field

import numpy as np

from skedast.distributions.joint import JointDistribution
from skedast.distributions.shocks import Dependence, ShockSource
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.threads import map_chunks

MAX_PATH_VALUES = 10_000_000  # in one array of paths
CHUNK_SIZE = 100_000


@dataclass(eq=False)
class PathSummer:
    """Keeps the latest paths if they fit in MAX_PATH_VALUES, so that each level of a hierarchy reuses them."""

    joint: JointDistribution
    dependence: Dependence | None
    _cached: tuple[tuple[bytes, int, int], FloatArray] | None = field(default=None, init=False)

    def sum_paths(self, targets: IntArray, weights: FloatArray, count: int, seed: int) -> FloatArray:
        """Return (target, step, path) sums. Each row is added to its entry of `targets`, unless that is -1."""
        rows, sums = np.flatnonzero(targets >= 0), np.zeros((targets.max() + 1, self.joint.step_count, count))
        batch_size = max(MAX_PATH_VALUES // (self.joint.step_count * count), 1)
        for batch in np.split(rows, range(batch_size, len(rows), batch_size)):
            for row, paths in zip(batch, self.sample_rows(batch, count, seed), strict=True):
                sums[targets[row]] += weights[row] * paths
        return sums

    def sample_rows(self, rows: IntArray, count: int, seed: int) -> FloatArray:
        """Return the (row, step, path) paths of the ascending `rows`."""
        key = (rows.tobytes(), count, seed)
        if (cached := self._cached) is not None and cached[0] == key:
            return cached[1]
        self._cached = cached = None
        paths, source = np.empty((len(rows), self.joint.step_count, count)), ShockSource(seed, self.dependence)

        def fill_chunk(start: int, stop: int) -> None:
            for run in np.split(np.arange(start, stop), np.flatnonzero(np.diff(rows[start:stop]) > 1) + 1):
                paths[run] = self.joint.sample_paths(slice(int(rows[run[0]]), int(rows[run[-1]]) + 1), count, source)

        map_chunks(fill_chunk, np.arange(len(rows) + 1) * paths[0].size, CHUNK_SIZE, "Summing paths")
        self._cached = key, paths
        return paths
