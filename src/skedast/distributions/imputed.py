"""Marginals pooled over several imputations of missing covariate values."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from skedast.data.covariate_imputation import STRATUM_SCORES
from skedast.distributions.knots import KNOTS, PiecewiseLinearMarginals
from skedast.distributions.marginals import Marginals, PathDraws, evaluate_paths, has_heavy_tails
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray

LATTICE_SIZE, LATTICE_STRIDE = 987, 610  # Fibonacci numbers, for an even two-dimensional lattice
CELLS_PER_BATCH = 512
MEDIAN_INDEX = len(KNOTS) // 2


class PooledCells(NamedTuple):
    """The (row, step) cells that depend on an imputed value, in row-major order."""

    rows: IntArray
    steps: IntArray
    means: FloatArray
    quantiles: FloatArray  # (cell, knot)
    variance_fractions: FloatArray  # due to the imputations
    lag_correlations: FloatArray  # of the imputations' effect with that at the previous step
    is_integer: BoolArray


@dataclass(frozen=True)
class ImputedMarginals:
    base: Marginals  # for all other cells
    cells: PooledCells
    floor: FloatArray  # by row
    ceiling: FloatArray

    def evaluate_at_scores(self, scores: FloatArray, rows: slice) -> FloatArray:
        return self._fill_pooled_cells(self.base.evaluate_at_scores(scores, rows), scores, rows)

    def evaluate_paths(self, scores: FloatArray, rows: slice, draw: PathDraws) -> FloatArray:
        return self._fill_pooled_cells(evaluate_paths(self.base, scores, rows, draw), scores, rows)

    def _fill_pooled_cells(self, base_values: FloatArray, scores: FloatArray, rows: slice) -> FloatArray:
        values, (span, index) = np.array(base_values), self._locate_cells(rows)
        if span.start < span.stop:
            quantiles = self.cells.quantiles[span, None]
            median = quantiles[..., MEDIAN_INDEX]
            pooled = PiecewiseLinearMarginals(
                median,
                np.ones_like(median),
                quantiles - median[..., None],  # type: ignore[arg-type]  # float64, for any magnitude
                self.floor[self.cells.rows[span]],
                self.cells.is_integer[span],
            )
            cell_scores = np.broadcast_to(scores, values.shape)[index][:, None]
            values[index] = pooled.evaluate_at_scores(cell_scores, slice(None))[:, 0]
        return np.minimum(values, self.ceiling[rows, None, None])

    def mean(self, rows: slice) -> FloatArray:
        means, (span, index) = np.array(self.base.mean(rows)), self._locate_cells(rows)
        means[index] = self.cells.means[span]
        return np.minimum(means, self.ceiling[rows, None])

    @property
    def has_heavy_tails(self) -> bool:
        return has_heavy_tails(self.base)

    def add_imputation_noise(self, scores: FloatArray, row: int, generator: np.random.Generator) -> None:
        """Mix the imputations into the standard normal `scores` (step, path) of `row`, in place."""
        span, (_, steps) = self._locate_cells(slice(row, row + 1))
        noise, effect = generator.standard_normal((scores.shape[1], len(steps))).T, np.zeros(scores.shape[1])
        cells = zip(steps, self.cells.variance_fractions[span], self.cells.lag_correlations[span], noise, strict=True)
        for step, fraction, correlation, innovation in cells:
            effect = correlation * effect + np.sqrt(1 - correlation**2) * innovation
            scores[step] = np.sqrt(1 - fraction) * scores[step] + np.sqrt(fraction) * effect

    def _locate_cells(self, rows: slice) -> tuple[slice, tuple[IntArray, IntArray]]:
        """Return the range of the cells in `rows`, and their indices in a (row, step) array."""
        start, stop, _ = rows.indices(len(self.floor))
        span = slice(*np.searchsorted(self.cells.rows, [start, stop]).tolist())
        return span, (self.cells.rows[span] - start, self.cells.steps[span])


def pool_imputations(
    rows: IntArray, steps: IntArray, means: FloatArray, quantiles: FloatArray, is_stratified: BoolArray
) -> PooledCells:
    """Pool the `means` (cell, imputation) and `quantiles` (cell, imputation, knot) of the given cells.

    The result is their mixture, interpolated between the imputations so that it is smooth and has tails.
    Unless `is_stratified`, the imputations determine only a variance, and their effect is taken as normal.
    """
    order = np.argsort(means, axis=1, kind="stable")
    surface = np.take_along_axis(quantiles, order[..., None], axis=1)
    mean = means.mean(axis=1)
    shifts = mean[:, None] + means.std(axis=1, keepdims=True) * STRATUM_SCORES - np.sort(means, axis=1)
    surface[~is_stratified] += shifts[~is_stratified, :, None]
    points = np.arange(LATTICE_SIZE)
    scores = ndtri((points + 0.5) / LATTICE_SIZE)
    imputation, imputation_weight = _locate_segments(STRATUM_SCORES, scores)
    knot, knot_weight = _locate_segments(KNOTS, scores[(points * LATTICE_STRIDE + LATTICE_SIZE // 2) % LATTICE_SIZE])
    rank, rank_weight = _locate_segments(scores, KNOTS)
    pooled, variance = np.empty((len(means), len(KNOTS))), np.empty(len(means))
    for start in range(0, len(means), CELLS_PER_BATCH):
        batch = slice(start, start + CELLS_PER_BATCH)
        low, high = (
            _interpolate(surface[batch, index, knot], surface[batch, index, knot + 1], knot_weight)
            for index in (imputation, imputation + 1)
        )
        sample = np.sort(np.ascontiguousarray(_interpolate(low, high, imputation_weight)), axis=1)
        pooled[batch] = _interpolate(sample[:, rank], sample[:, rank + 1], rank_weight)
        variance[batch] = sample.var(axis=1)
    effects, between = means - mean[:, None], means.var(axis=1)
    fractions = between / np.where(between > 0, np.maximum(variance, between), np.inf)
    effects /= np.sqrt(np.where(between > 0, between, np.inf))[:, None]
    is_consecutive = (np.diff(rows, prepend=-1) == 0) & (np.diff(steps, prepend=-1) == 1)
    correlations = np.clip((effects * np.roll(effects, 1, axis=0)).mean(axis=1), -1, 1) * is_consecutive
    return PooledCells(rows, steps, mean, pooled, fractions, correlations, (quantiles % 1 == 0).all(axis=(1, 2)))


def _locate_segments(grid: FloatArray, points: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return each point's segment of `grid` and its fraction of it. The outer segments extrapolate."""
    segments = np.searchsorted(grid[1:-1], points)
    return segments, (points - grid[segments]) / np.diff(grid)[segments]


def _interpolate(low: FloatArray, high: FloatArray, weight: FloatArray) -> FloatArray:
    return low + weight * (high - low)
