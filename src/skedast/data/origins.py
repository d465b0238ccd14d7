"""`Origins`: the points in each series' history that forecasts are made from."""

from typing import NamedTuple

import numpy as np

from skedast.data.panel import Panel
from skedast.errors import InputError, format_count
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.validation import validate_integer

MAX_WINDOW_COUNT = 100_000


class Origins(NamedTuple):
    """The forecast origins, with one entry per forecast, sorted by series and then by length.

    Parameters
    ----------
    series : ndarray of int
        The index of the series in the panel.
    lengths : ndarray of int
        The number of leading values of the series that the forecast may read.
    trailing_missing : ndarray of int
        The number of consecutive missing values at the end of those.

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> origins = sk.Origins(np.array([0, 0, 1]), np.array([8, 10, 6]), np.zeros(3, int))
    >>> origins.take_rows(slice(2)).lengths.tolist()
    [8, 10]
    """

    series: IntArray
    lengths: IntArray
    trailing_missing: IntArray

    def take_rows(self, rows: slice | IntArray) -> Origins:
        """Return a subset of the origins.

        Parameters
        ----------
        rows : slice or ndarray of int

        Returns
        -------
        Origins
        """
        return Origins(self.series[rows], self.lengths[rows], self.trailing_missing[rows])


def compute_origin_keys(origins: Origins) -> IntArray:
    """Return nondecreasing keys that identify the series and the last observed value of each origin."""
    return (origins.series << 32) + origins.lengths - origins.trailing_missing


def make_origins(panel: Panel, series: IntArray, lengths: IntArray) -> Origins:
    ends = panel.offsets[series] + lengths
    trailing = np.zeros_like(lengths)
    if np.isnan(panel.values[ends - 1]).any():
        observed = np.append(-1, np.flatnonzero(~np.isnan(panel.values)))
        trailing = np.minimum(ends - 1 - observed[np.searchsorted(observed, ends) - 1], lengths)
    return Origins(series, lengths, trailing)


def get_latest_origins(panel: Panel) -> Origins:
    return make_origins(panel, np.arange(len(panel)), panel.lengths)


def make_rolling_origins(panel: Panel, horizon: int, windows: int, step: int) -> Origins:
    """Return up to `windows` origins per series, `step` apart, the last of them `horizon` steps before its end.

    An origin with no training value is omitted.
    """
    windows = validate_integer("windows", windows, 1, MAX_WINDOW_COUNT)
    step = validate_integer("step", step, 1, 10**9)
    last_lengths = panel.lengths - horizon
    counts = np.clip((last_lengths - 1) // step + 1, 0, windows)
    if not counts.any():
        raise InputError(f"No series is longer than the horizon of {format_count(horizon, 'step')}. Reduce `horizon`.")
    series = np.repeat(np.arange(len(panel)), counts)
    remaining = np.cumsum(counts)[series] - 1 - np.arange(len(series))
    return make_origins(panel, series, last_lengths[series] - step * remaining)


def truncate_at_first_origin(panel: Panel, origins: Origins) -> Panel:
    """Return each series up to its first origin; a series with no origin keeps one value."""
    lengths = np.ones(len(panel), np.int64)
    series, first_rows = np.unique(origins.series, return_index=True)
    lengths[series] = origins.lengths[first_rows]
    return panel.window(np.zeros_like(lengths), lengths)


def count_observed_values(panel: Panel, origins: Origins) -> IntArray:
    """Return the number of non-missing values before each origin."""
    missing, starts = np.flatnonzero(np.isnan(panel.values)), panel.offsets[origins.series]
    return origins.lengths - np.searchsorted(missing, starts + origins.lengths) + np.searchsorted(missing, starts)


def compute_floors(panel: Panel, origins: Origins) -> FloatArray:
    """Return the lower bound for each origin: 0 if its history has no negative value, else -inf."""
    negative = np.append(np.flatnonzero(panel.values < 0), len(panel.values))
    starts = panel.offsets[origins.series]
    is_never_negative = negative[np.searchsorted(negative, starts)] >= starts + origins.lengths
    return np.where(is_never_negative & panel.is_ratio_scale, 0.0, -np.inf)
