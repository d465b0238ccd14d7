"""`ScoredRun`: the forecasts of one model at the origins of a comparison, and their losses."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from skedast.evaluation.backtest_splits import BacktestSplits
from skedast.evaluation.scores import MetricSet, ScoredMarginals
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.threads import map_chunks

SCORING_CHUNK_SIZE = 4_000


@dataclass
class ScoredRun(ABC):
    splits: BacktestSplits
    elapsed_seconds: float = field(default=0.0, init=False)

    @abstractmethod
    def iter_forecasts(self) -> Iterator[tuple[IntArray, ScoredMarginals]]:
        """Yield origin indices and their marginals in batches. An origin that is in no batch has failed."""

    def compute_losses(self, metrics: MetricSet) -> tuple[FloatArray, FloatArray]:
        """Return loss sums (metric, origin), with NaN for failures, and weighted loss sums (metric, step)."""
        splits, start_time = self.splits, time.perf_counter()
        by_origin = np.full((len(metrics.names), len(splits.scales)), np.nan)
        by_step = np.zeros((len(metrics.names), splits.config.horizon))
        weights = splits.point_weights[metrics.point_kinds]

        def score_batch(rows: IntArray, marginals: ScoredMarginals) -> FloatArray:
            def score_chunk(start: int, stop: int) -> FloatArray:
                chunk = rows[start:stop]
                with np.errstate(all="ignore"):
                    losses = metrics.compute_pointwise_losses(
                        marginals, slice(start, stop), splits.get_actual_values(chunk), splits.scales[chunk]
                    )
                    losses[~splits.is_defined(chunk)[metrics.point_kinds]] = 0
                    totals = losses.sum(axis=-1)
                has_failed: BoolArray = ~np.isfinite(totals).all(axis=0)
                losses[:, has_failed], totals[:, has_failed] = 0, np.nan
                by_origin[:, chunk] = totals
                return np.einsum("krs,kr->ks", losses, weights[:, chunk])

            sizes = np.arange(len(rows) + 1) * splits.config.horizon
            return np.sum(map_chunks(score_chunk, sizes, SCORING_CHUNK_SIZE, "Scoring"), axis=0)

        for rows, marginals in self.iter_forecasts():
            by_step += score_batch(rows, marginals)
        self.elapsed_seconds = time.perf_counter() - start_time
        return by_origin, by_step
