"""`Ragged`: vectorized operations on concatenated series of different lengths."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from skedast.numerics.arrays import (
    FloatArray,
    IntArray,
    average_by_series,
    concatenate_ranges,
    count_by_series,
    sum_by_series,
)
from skedast.numerics.jit import kernel


@dataclass(frozen=True, eq=False)
class Ragged:
    """The offsets of concatenated series. Every method ignores NaN and treats each series separately."""

    offsets: IntArray

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def lengths(self) -> IntArray:
        return np.diff(self.offsets)

    @cached_property
    def step_indices(self) -> IntArray:
        """The index of each value within its series."""
        return np.arange(self.offsets[-1]) - self.repeat_per_value(self.offsets[:-1])

    @cached_property
    def normalized_time(self) -> FloatArray:
        """The position of each value within its series, scaled to (-1/2, 1/2)."""
        return (self.step_indices + 0.5) / self.repeat_per_value(self.lengths) - 0.5

    def repeat_per_value(self, by_series: Any) -> Any:
        """Repeat each series' entry of `by_series` once for each of its values."""
        return np.repeat(by_series, self.lengths)

    def _broadcast_per_value(self, by_series: FloatArray) -> FloatArray:
        """Return `repeat_per_value(by_series)`, or for a single series its entry, which NumPy broadcasts."""
        return by_series if len(self) == 1 else self.repeat_per_value(by_series)

    def count(self, values: FloatArray) -> IntArray:
        is_missing = np.isnan(values)
        return self.lengths - count_by_series(is_missing, self.offsets) if is_missing.any() else self.lengths

    def sum(self, values: FloatArray) -> FloatArray:
        totals = np.add.reduceat(values, self.offsets[:-1])
        return sum_by_series(values, self.offsets) if np.isnan(totals).any() else totals

    def mean(self, values: FloatArray) -> FloatArray:
        totals = np.add.reduceat(values, self.offsets[:-1])
        return average_by_series(values, self.offsets) if np.isnan(totals).any() else totals / self.lengths

    def find_max(self, values: FloatArray) -> tuple[FloatArray, IntArray]:
        """Return the maximum of each series, and the index of its first occurrence."""
        maxima = np.fmax.reduceat(values, self.offsets[:-1])
        indices = np.where(
            values == self.repeat_per_value(maxima), self.step_indices, self.repeat_per_value(self.lengths - 1)
        )
        return maxima, np.minimum.reduceat(indices, self.offsets[:-1])

    def center(self, values: FloatArray) -> FloatArray:
        return values - self._broadcast_per_value(self.mean(values))

    def normalize_rms(self, values: FloatArray) -> FloatArray:
        """Divide each series by its root mean square, unless that is 0."""
        rms = np.sqrt(self.mean(values * values))
        return values * self._broadcast_per_value(1 / np.where(rms > 0, rms, 1.0))

    def standardize(self, values: FloatArray) -> FloatArray:
        """Scale each series to mean 0 and variance 1. A constant series becomes exactly 0."""
        scores = np.array(values, float)
        _standardize_in_place(self.offsets, scores)
        return scores

    def shift(self, values: FloatArray, lag: int = 1, fill: float = np.nan) -> FloatArray:
        """Return the values `lag` steps earlier (later if `lag` is negative), padded with `fill`."""
        shifted = np.concatenate([values[-lag:], values[:-lag]])
        shifted[self._get_pad_indices(lag)] = fill
        return shifted

    def _get_pad_indices(self, lag: int) -> IntArray:
        """Return the indices of the values that have no value `lag` steps earlier in their series."""
        if lag not in self._pad_indices_by_lag:
            lengths = np.minimum(abs(lag), self.lengths)
            starts = self.offsets[:-1] if lag > 0 else self.offsets[1:] - lengths
            self._pad_indices_by_lag[lag] = concatenate_ranges(starts, lengths)
        return self._pad_indices_by_lag[lag]

    @cached_property
    def _pad_indices_by_lag(self) -> dict[int, IntArray]:
        return {}

    def diff(self, values: FloatArray, lag: int = 1) -> FloatArray:
        return values - self.shift(values, lag)

    def cumsum(self, values: FloatArray) -> FloatArray:
        """Return cumulative sums by series, accurate only if each series has a small sum, as after centering."""
        totals = np.cumsum(fill_nan_with_zero(values))
        return totals - self.repeat_per_value(np.append(0.0, totals[self.offsets[1:-1] - 1]))

    def iter_padded_matrices(self, values: FloatArray, widths: IntArray) -> Iterator[tuple[IntArray, FloatArray]]:
        """Yield, for each distinct entry of `widths`, the series indices and their values as a zero-padded matrix."""
        for width in np.unique(widths).tolist():
            series = np.flatnonzero(widths == width)
            matrix, lengths = np.zeros((len(series), width)), self.lengths[series]
            subset = values if len(series) == len(self) else values[concatenate_ranges(self.offsets[series], lengths)]
            matrix[:, : lengths.max()][np.arange(lengths.max()) < lengths[:, None]] = subset
            yield series, matrix


def fill_nan_with_zero(values: FloatArray) -> FloatArray:
    is_missing = np.isnan(values)
    return np.where(is_missing, 0.0, values) if is_missing.any() else values


@kernel
def _standardize_in_place(offsets: IntArray, values: FloatArray) -> None:
    for index in range(len(offsets) - 1):
        y, origin, count, total, squares = values[offsets[index] : offsets[index + 1]], math.nan, 0, 0.0, 0.0
        for t in range(len(y)):  # subtract the first value, so that a constant has no rounding error
            if not math.isnan(y[t]):
                origin = y[t] if count == 0 else origin
                count, total = count + 1, total + (y[t] - origin)
        for t in range(len(y)):
            y[t] = y[t] - origin - total / count
            squares += 0.0 if math.isnan(y[t]) else y[t] * y[t]
        factor = 1 / math.sqrt(squares / count) if squares > 0 else 1.0
        for t in range(len(y)):
            y[t] *= factor
