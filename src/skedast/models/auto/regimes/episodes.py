"""`Episodes`: the spans in which a series may have left its ordinary regime."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, concatenate_ranges


class Kind(IntEnum):
    RISE = 0
    FALL = 1
    ZEROS = 2
    LAUNCH = 3


class Episodes(NamedTuple):
    """One entry per episode, as seen from one origin."""

    rows: IntArray  # index of the origin
    starts: IntArray  # this field and the next are step indices
    stops: IntArray
    kinds: IntArray
    sizes: FloatArray  # positive; comparable among a row's episodes of one kind
    is_open: BoolArray  # whether it lasts until the origin
    probabilities: FloatArray  # that it is not ordinary variation
    return_probabilities: FloatArray  # that an open episode has in fact just ended
    seasonal_stops: IntArray  # the step at which a run of zeros ended one long period earlier, plus the period; or 0
    is_count_fall: BoolArray  # whether it is a fall to a rate at which zeros are ordinary

    @staticmethod
    def concatenate(parts: Sequence[Episodes]) -> Episodes:
        """Return the episodes of all `parts`, sorted by row and start."""
        episodes = Episodes(*map(np.concatenate, zip(*parts, strict=True)))
        return episodes.take(np.lexsort((episodes.starts, episodes.rows)))

    @property
    def durations(self) -> IntArray:
        return self.stops - self.starts

    def take(self, indices: IntArray | BoolArray) -> Episodes:
        return Episodes(*(column[indices] for column in self))  # type: ignore[arg-type]

    def find_pairs(self, indices: IntArray) -> tuple[IntArray, IntArray]:
        """Return each position in `indices`, repeated, with the index of each other episode of its row and kind."""
        first, stop = (np.searchsorted(self.rows, self.rows[indices], side) for side in ("left", "right"))
        positions, others = np.repeat(np.arange(len(indices)), stop - first), concatenate_ranges(first, stop - first)
        is_pair = (others != indices[positions]) & (self.kinds[others] == self.kinds[indices[positions]])
        return positions[is_pair], others[is_pair]


def apply_ramp(values: FloatArray | IntArray, start: FloatArray | float, end: FloatArray | float) -> FloatArray:
    """Return a smooth step from exactly 0 at `start` to exactly 1 at `end`, which may be below `start`.

    Unlike a logistic function, it gives ordinary series a probability of 0, so they need no second forecast.
    """
    fraction = np.clip((values - start) / (end - start), 0, 1)
    return fraction**2 * (3 - 2 * fraction)
