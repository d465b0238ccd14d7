"""The matrix of recent one-step errors from which the dependence is estimated."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skedast.data.panel import Panel
from skedast.numerics.arrays import BoolArray, FloatArray, concatenate_ranges

type ErrorMatrix = NDArray[np.float32]  # (series, time)

MAX_MATRIX_VALUES, MIN_WINDOW_LENGTH, MAX_WINDOW_LENGTH = 20_000_000, 64, 2_000
MAX_ABS_ERROR = 4.0  # in standard deviations
MIN_ERROR_COUNT = 4
SERIES_CHUNK_SIZE = 2_048


class SeriesErrors(NamedTuple):
    """All that the copula needs of each series. Those of blocks are concatenated."""

    errors: ErrorMatrix  # standardized, and NaN where there is none
    backtest_errors: FloatArray  # from `compute_backtest_errors`
    is_signed: BoolArray  # whether the series may be negative, as returns are
    attenuations: FloatArray  # from `compute_attenuations`


def select_window_length(series_count: int, position_count: int) -> int:
    return min(max(MAX_MATRIX_VALUES // series_count, MIN_WINDOW_LENGTH), MAX_WINDOW_LENGTH, max(position_count, 1))


def extract_error_window(panel: Panel, errors: FloatArray, cutoff: int, length: int) -> ErrorMatrix:
    """Align `errors`, which has an entry per value of `panel`, on the `length` positions before `cutoff`."""
    window = np.full((len(panel), length), np.nan, np.float32)
    for start in range(0, len(panel), SERIES_CHUNK_SIZE):
        series = np.arange(start, min(start + SERIES_CHUNK_SIZE, len(panel)))
        first = np.maximum(panel.starts[series], cutoff - length)
        counts = np.maximum(np.minimum(panel.ends[series], cutoff) - first, 0)
        values = errors[concatenate_ranges(panel.offsets[series] + first - panel.starts[series], counts)]
        window.put(concatenate_ranges((series + 1) * length + first - cutoff, counts), values.clip(-1e15, 1e15))
    return window


def standardize_rows(errors: ErrorMatrix) -> ErrorMatrix:
    """Return each row winsorized, with mean 0 and variance 1. A row that is too short or constant is all NaN."""
    counts = np.count_nonzero(~np.isnan(errors), axis=1, keepdims=True)
    result = errors.astype(float)
    with np.errstate(divide="ignore", invalid="ignore"):
        # An extreme outlier inflates the first scale, so one pass of clipping would leave it dominant.
        for limit in (MAX_ABS_ERROR, MAX_ABS_ERROR, np.inf):
            result -= np.nansum(result, axis=1, keepdims=True) / counts
            std = np.sqrt(np.nansum(result**2, axis=1, keepdims=True) / counts)
            result = np.clip(result / np.where((std > 1e-6) & (counts >= MIN_ERROR_COUNT), std, np.nan), -limit, limit)
    return result.astype(np.float32)
