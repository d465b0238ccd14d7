"""A mixture of regimes, each of which lasts through a sample path or until it gives way to the next."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from skedast.distributions.knots import KNOTS
from skedast.distributions.marginals import Marginals, PathDraws
from skedast.distributions.mixture import mix_quantile_functions
from skedast.numerics.arrays import FloatArray, IntArray

_UPPER_SCORES = np.array([0.125, 0.39, 0.68, 1.06, 2.25, 3.0, 3.6, 4.5, 7.0])
SCORE_GRID = np.sort(np.concatenate([KNOTS, _UPPER_SCORES, -_UPPER_SCORES]))


@dataclass(frozen=True)
class InterleavedMarginals:
    """Marginals whose rows come from several `parts`. A row that no part has is 0."""

    parts: tuple[Marginals, ...]
    row_indices: tuple[IntArray, ...]  # the increasing output indices of each part's rows
    row_count: int
    step_count: int

    def evaluate_at_scores(self, scores: FloatArray, rows: slice) -> FloatArray:
        has_rows = scores.ndim == 3 and len(scores) > 1
        return self._gather_rows(
            rows,
            scores.shape[-1:],
            lambda part, span, indices: part.evaluate_at_scores(scores[indices] if has_rows else scores, span),
        )

    def mean(self, rows: slice) -> FloatArray:
        return self._gather_rows(rows, (), lambda part, span, _: part.mean(span))

    def _gather_rows(
        self, rows: slice, shape: tuple[int, ...], compute: Callable[[Marginals, slice, IntArray], FloatArray]
    ) -> FloatArray:
        start, stop, _ = rows.indices(self.row_count)
        result = np.zeros((stop - start, self.step_count, *shape))
        for part, row_indices in zip(self.parts, self.row_indices, strict=True):
            span = slice(*np.searchsorted(row_indices, [start, stop]).tolist())
            if len(indices := row_indices[span] - start):
                result[indices] = compute(part, span, indices)
        return result


@dataclass(frozen=True)
class RegimeMixture:
    """`base`, mixed with `alternatives` in `rows`.

    A path draws one uniform number, which selects its regime at every step from the cumulative `weights`.
    """

    base: Marginals
    rows: IntArray  # sorted; the fields below have one row for each
    alternatives: tuple[Marginals, ...]
    weights: FloatArray  # (regime, row, step), with `base` first
    level_stds: FloatArray  # (regime, row): of an error that is added to the normal scores of all steps of a path

    def evaluate_at_scores(self, scores: FloatArray, rows: slice) -> FloatArray:
        values = np.array(self.base.evaluate_at_scores(scores, rows))
        span, indices = self._locate_rows(rows, len(values))
        if len(indices):
            knots = [
                np.concatenate([self.base.evaluate_at_scores(SCORE_GRID, slice(i, i + 1)) for i in self.rows[span]])
            ]
            knots[0][~self.weights[0, span].any(axis=1)] = 0
            for member, stds in zip(self.alternatives, self.level_stds[1:, span], strict=True):
                knots.append(member.evaluate_at_scores(np.hypot(1, stds)[:, None, None] * SCORE_GRID, span))
            row_scores = np.broadcast_to(scores, values.shape)[indices]
            mixed = mix_quantile_functions(knots, self.weights[:, span], SCORE_GRID, row_scores)
            is_integer = np.all([(np.rint(array) == array).all(axis=-1, keepdims=True) for array in knots], axis=0)
            values[indices] = np.where(is_integer, np.rint(mixed), mixed)
        return values

    def mean(self, rows: slice) -> FloatArray:
        means = np.array(self.base.mean(rows))
        span, indices = self._locate_rows(rows, len(means))
        by_regime = [means[indices], *(member.mean(span) for member in self.alternatives)]
        means[indices] = (self.weights[:, span] * by_regime).sum(axis=0)
        return means

    def evaluate_paths(self, scores: FloatArray, rows: slice, draw: PathDraws) -> FloatArray:
        values = np.array(self.base.evaluate_at_scores(scores, rows))
        span, indices = self._locate_rows(rows, len(values))
        if not len(indices):
            return values
        selectors, level_errors = np.stack([draw(index) for index in indices], axis=1)[:, :, None]
        paths, weights, selectors = values[indices], self.weights[:, span, :, None], ndtr(selectors)
        bounds = np.cumsum(weights, axis=0)
        for regime, member in enumerate(self.alternatives, start=1):
            if weights[regime].any():
                regime_scores = scores[indices] + self.level_stds[regime, span, None, None] * level_errors
                is_selected = (selectors >= bounds[regime - 1]) & (weights[regime] > 0)
                np.copyto(paths, member.evaluate_at_scores(regime_scores, span), where=is_selected)
        values[indices] = paths
        return values

    def _locate_rows(self, rows: slice, count: int) -> tuple[slice, IntArray]:
        """Return the range of `self.rows` within the `count` `rows`, and their indices among those."""
        start = rows.start or 0
        span = slice(*np.searchsorted(self.rows, [start, start + count]).tolist())
        return span, self.rows[span] - start
