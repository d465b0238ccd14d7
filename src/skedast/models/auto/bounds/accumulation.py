"""The distribution of a running total, from the joint distribution of its increments."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import ndtr, ndtri

from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.distributions.joint import GaussianCopula
from skedast.distributions.knots import PiecewiseLinearMarginals
from skedast.distributions.marginals import RowOverrideMarginals
from skedast.distributions.shocks import ConstantKind, ShockSource
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.threads import map_chunks

PATH_COUNT, VALUES_PER_CHUNK = 1_000, 500_000
TOTAL_KNOTS = np.concatenate([[-2.9], np.linspace(-2.4, 2.4, 25), [2.9]])


class StratifiedShocks:
    """Replaces the shocks by one Latin hypercube, so that a quantile depends on neither the horizon nor the ids."""

    def correlate_shocks(self, shocks: FloatArray, panel: Panel, origins: Origins, first_path: int, seed: int) -> None:
        scores = np.tile(ndtri((np.arange(PATH_COUNT) + 0.5) / PATH_COUNT), (shocks.shape[1], 1))
        shocks[:] = np.random.default_rng(seed).permuted(scores, axis=1)[:, first_path : first_path + shocks.shape[2]]

    def correlate_constants(
        self, scores: FloatArray, kind: ConstantKind, panel: Panel, origin: Origins, seed: int
    ) -> None:
        pass


@dataclass(frozen=True)
class AccumulatedForecast:
    """Running totals whose histories end with the same number of missing values. Arrays are per total."""

    row_indices: IntArray  # in the whole forecast, ascending
    increments: GaussianCopula  # from the last observed value
    missing_steps: int
    last_values: FloatArray
    is_reset: BoolArray  # (total, step of `increments`)
    floor: FloatArray
    is_increasing: BoolArray  # whether the increments have a floor of 0
    _marginals: PiecewiseLinearMarginals = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_marginals", self._simulate_marginals())

    def locate_rows(self, rows: range) -> tuple[slice, IntArray]:
        """Return the totals that are among the forecast's `rows`, and their indices within `rows`."""
        totals = slice(*np.searchsorted(self.row_indices, [rows.start, rows.stop]).tolist())
        return totals, self.row_indices[totals] - rows.start

    def mean(self, totals: slice) -> FloatArray:
        return self._accumulate_increments(self.increments.mean(totals)[..., None], totals)[..., 0]

    def sample_paths(self, totals: slice, count: int, source: ShockSource) -> FloatArray:
        return self._accumulate_increments(self.increments.sample_paths(totals, count, source), totals)

    def evaluate_at_scores(self, scores: FloatArray, totals: slice) -> FloatArray:
        minima = self._accumulate_increments(np.zeros((*self.is_reset[totals].shape, 1)), totals)
        minima[~self.is_increasing[totals]] = -np.inf
        return np.maximum(self._marginals.evaluate_at_scores(scores, totals), minima)

    def _simulate_marginals(self) -> PiecewiseLinearMarginals:
        shape = len(self.row_indices), self.increments.step_count - self.missing_steps
        center, scale, is_integer = np.empty(shape), np.empty(shape), np.empty(shape[0], bool)
        quantiles = np.empty((*shape, len(TOTAL_KNOTS)), np.float32)
        ranks = (ndtr(TOTAL_KNOTS) * PATH_COUNT).astype(int)

        def fill_chunk(start: int, stop: int) -> None:
            totals = slice(start, stop)
            paths = self.sample_paths(totals, PATH_COUNT, ShockSource(0, StratifiedShocks()))
            values = np.sort(paths, axis=-1)[..., ranks]
            center[totals], scale[totals] = values[..., 0], values[..., -1] - values[..., 0]
            quantiles[totals] = (values - values[..., :1]) / np.where(scale[totals] > 0, scale[totals], 1)[..., None]
            is_integer[totals] = (values == np.rint(values)).all(axis=(1, 2))

        map_chunks(fill_chunk, np.arange(shape[0] + 1) * self.increments.step_count * PATH_COUNT, VALUES_PER_CHUNK)
        return PiecewiseLinearMarginals(center, scale, quantiles, self.floor, is_integer, TOTAL_KNOTS)

    def _accumulate_increments(self, increments: FloatArray, totals: slice) -> FloatArray:
        paths = accumulate_paths(increments, self.last_values[totals], self.is_reset[totals])
        return np.maximum(paths[:, self.missing_steps :], self.floor[totals, None, None])


def accumulate_paths(increments: FloatArray, last_values: FloatArray, is_reset: BoolArray) -> FloatArray:
    """Return the running sums of `(row, step, path)` `increments` from `last_values`, or from 0 after a reset."""
    paths, previous = np.empty(increments.shape), last_values[:, None]
    for step in range(paths.shape[1]):
        paths[:, step] = previous = np.where(is_reset[:, step, None], 0.0, previous) + increments[:, step]
    return paths


@dataclass(frozen=True)
class RunningTotalMarginals(RowOverrideMarginals):
    """`inner`, in which the rows of `parts` are replaced."""

    parts: Sequence[AccumulatedForecast]
    row_count: int

    def evaluate_at_scores(self, scores: FloatArray, rows: slice) -> FloatArray:
        values = self.inner.evaluate_at_scores(scores, rows)
        for part, totals, indices in self.locate_parts(rows):
            values[indices] = part.evaluate_at_scores(np.broadcast_to(scores, values.shape)[indices], totals)
        return values

    def mean(self, rows: slice) -> FloatArray:
        means = np.array(self.inner.mean(rows))
        for part, totals, indices in self.locate_parts(rows):
            means[indices] = part.mean(totals)
        return means

    def locate_parts(self, rows: slice) -> list[tuple[AccumulatedForecast, slice, IntArray]]:
        located = ((part, *part.locate_rows(range(self.row_count)[rows])) for part in self.parts)
        return [(part, totals, indices) for part, totals, indices in located if len(indices)]


@dataclass(frozen=True)
class RunningTotalCopula(GaussianCopula):
    """The paths of a running total are sums of the paths of its increments, so that none decreases."""

    inner: GaussianCopula
    totals: RunningTotalMarginals
    ceilings: FloatArray  # per row

    def sample_paths(self, rows: slice, count: int, source: ShockSource) -> FloatArray:
        inner = replace(self.inner, compute_effect_correlations=self.compute_effect_correlations)
        paths = inner.sample_paths(rows, count, source)
        for part, totals, indices in self.totals.locate_parts(rows):
            paths[indices] = part.sample_paths(totals, count, source)
        return np.minimum(paths, self.ceilings[rows, None, None])
