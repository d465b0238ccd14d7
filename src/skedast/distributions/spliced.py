"""Marginals with an event in one tail, whose probability is represented exactly."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from skedast.distributions.knots import PiecewiseLinearMarginals
from skedast.distributions.marginals import Marginals
from skedast.numerics.arrays import FloatArray, IntArray

MIN_TAIL_PROBABILITY = 1e-16


@dataclass(frozen=True)
class SplicedMarginals:
    """In `rows`, a value is `cutoffs + sign * excess` with `probabilities`, and otherwise drawn from `base`.

    `base` is censored at `cutoffs`, so that quantiles increase. The mean assumes that little of it is beyond them.
    With a `base` of zero, this is a hurdle distribution.
    """

    base: Marginals
    rows: IntArray  # sorted; the fields below have one row for each
    sign: int  # 1 for the upper tail, and -1 for the lower
    probabilities: FloatArray  # this field and the next are (row, step)
    cutoffs: FloatArray
    excess: PiecewiseLinearMarginals  # nonnegative
    floor: FloatArray  # by row of `base`

    def evaluate_at_scores(self, scores: FloatArray, rows: slice) -> FloatArray:
        span, indices = self.locate_rows(rows)
        if not len(indices):
            return self.base.evaluate_at_scores(scores, rows)
        probabilities, cutoffs = self.probabilities[span, :, None], self.cutoffs[span, :, None]
        shape = (len(self.floor[rows]), probabilities.shape[1], scores.shape[-1])
        base_scores = np.array(np.broadcast_to(scores, shape))
        tails = ndtr(-self.sign * base_scores[indices])
        is_event = tails < probabilities
        with np.errstate(divide="ignore", invalid="ignore"):
            conditional = np.where(is_event, tails / probabilities, (tails - probabilities) / (1 - probabilities))
        event_scores = to_upper_scores(conditional)
        base_scores[indices] = self.sign * event_scores
        values = self.base.evaluate_at_scores(base_scores, rows)
        events = cutoffs + self.sign * self.excess.evaluate_at_scores(event_scores, span)
        others = (np.minimum if self.sign > 0 else np.maximum)(values[indices], cutoffs)
        values[indices] = np.maximum(np.where(is_event, events, others), self.floor[self.rows[span], None, None])
        return values

    def mean(self, rows: slice) -> FloatArray:
        means, (span, indices) = self.base.mean(rows), self.locate_rows(rows)
        if len(indices):
            events = np.maximum(
                self.cutoffs[span] + self.sign * self.excess.mean(span), self.floor[self.rows[span], None]
            )
            means[indices] += self.probabilities[span] * (events - means[indices])
        return means

    def locate_rows(self, rows: slice) -> tuple[slice, IntArray]:
        """Return the range of `self.rows` that is in `rows`, and their indices relative to its start."""
        start, stop, _ = rows.indices(len(self.floor))
        span = slice(*np.searchsorted(self.rows, [start, stop]).tolist())
        return span, self.rows[span] - start


def to_upper_scores(tail_probabilities: FloatArray) -> FloatArray:
    """Return the finite normal scores that are exceeded with `tail_probabilities`."""
    return -ndtri(np.clip(tail_probabilities, MIN_TAIL_PROBABILITY, 1 - MIN_TAIL_PROBABILITY))
