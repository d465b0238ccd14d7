"""A copula that takes its dependence from the ranks of a model's simulated paths."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from skedast.data.origins import Origins
from skedast.distributions.joint import MAX_PATH_BATCH_VALUES, GaussianCopula
from skedast.distributions.shocks import ShockSource
from skedast.numerics.arrays import FloatArray

# Number of paths ranked together. Fewer would weaken the dependence. It is fixed so that a smaller
# sample is a prefix of a larger one.
RANK_BLOCK_SIZE = 512


@dataclass(frozen=True)
class EmpiricalCopula(GaussianCopula):
    """The joint distribution for a model whose shocks affect later variances.

    Independent draws from each step's marginal are reordered to match the ranks of the simulated paths
    (Iman and Conover, 1982). This preserves both the marginal quantiles and volatility clustering.
    """

    simulate_shocks: Callable[[Origins, FloatArray], FloatArray]

    def _sample_scores(self, origins: Origins, missing_steps: int, count: int, source: ShockSource) -> FloatArray:
        steps, scores = missing_steps + self.step_count, np.empty((len(origins.series), self.step_count, count))
        capacity = max(MAX_PATH_BATCH_VALUES // (steps * RANK_BLOCK_SIZE), 1)
        blocks = min(capacity, -(-count // RANK_BLOCK_SIZE))
        for start in range(0, len(scores), capacity // blocks):
            rows = slice(start, start + capacity // blocks)
            batch = origins.take_rows(rows)
            generators = [self._create_generator(*key, source) for key in zip(batch.series, batch.lengths, strict=True)]
            for offset in range(0, count, blocks * RANK_BLOCK_SIZE):
                draws = np.array(
                    [generator.standard_normal((blocks, steps, RANK_BLOCK_SIZE)) for generator in generators]
                )
                shocks = np.ascontiguousarray(draws.swapaxes(1, 2))
                source.correlate_shocks(shocks.reshape(len(shocks), steps, -1), self.panel, batch, offset)
                ranked = self._reorder_by_path_ranks(batch, shocks)
                scores[rows, :, offset : offset + blocks * RANK_BLOCK_SIZE] = ranked[
                    :, missing_steps:, : count - offset
                ]
        return scores

    def _reorder_by_path_ranks(self, origins: Origins, scores: FloatArray) -> FloatArray:
        """Reorder `scores` (origin, step, block, path) within each block, and return (origin, step, path)."""
        flat, ranked = scores.reshape(*scores.shape[:2], -1), np.empty(scores.shape)
        paths = self.simulate_paths(origins, self.simulate_shocks(origins, flat)).reshape(scores.shape)
        np.put_along_axis(ranked, paths.argsort(axis=-1), np.sort(scores, axis=-1), axis=-1)
        return ranked.reshape(flat.shape)
