"""Array types, and reductions over concatenated series."""

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]


def lengths_to_offsets(lengths: IntArray) -> IntArray:
    """Return the start offset of each segment, followed by the total length."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def concatenate_ranges(starts: IntArray, lengths: IntArray) -> IntArray:
    """Concatenate range(start, start + length) for each entry of `starts` and `lengths`."""
    offsets = lengths_to_offsets(lengths)
    return (starts - offsets[:-1]).repeat(lengths) + np.arange(offsets[-1])


def sum_by_series(values: FloatArray, offsets: IntArray) -> FloatArray:
    """Return the sum of each series, ignoring NaN. No series may be empty."""
    return np.add.reduceat(np.where(np.isnan(values), 0.0, values), offsets[:-1])


def count_by_series(mask: BoolArray, offsets: IntArray) -> IntArray:
    """Return the number of true entries of `mask` in each series."""
    return np.add.reduceat(mask, offsets[:-1], dtype=np.int64)


def average_by_series(values: FloatArray, offsets: IntArray) -> FloatArray:
    """Return the mean of each series, ignoring NaN, or 0 if all its values are NaN."""
    return sum_by_series(values, offsets) / np.maximum(count_by_series(~np.isnan(values), offsets), 1)
