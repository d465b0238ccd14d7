"""Differencing, d[t] = y[t] - y[t - lag], and its inverse.

A difference depends on earlier values, so models apply it through a dedicated wrapper, not pointwise.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from skedast.data.panel import Panel
from skedast.data.status import Flag, mask_to_flags
from skedast.errors import InputError
from skedast.io.read_options import MAX_SEASONAL_PERIOD
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import kernel
from skedast.numerics.ragged import Ragged
from skedast.transforms.stateful import StatefulMapping, StatefulTransform, series_indices_to_ragged
from skedast.validation import validate_integer

MAX_DIFFERENCE_ORDER = 5


class DifferenceTransform(StatefulTransform):
    @abstractmethod
    def estimate(self, panel: Panel) -> DifferenceMapping: ...


@dataclass(frozen=True)
class Difference(DifferenceTransform):
    """The difference y[t] - y[t - lag], applied `order` times.

    Parameters
    ----------
    order : int, default 1
        The number of differences, from 1 to 5.
    lag : int, default 1
        The lag of each difference, in steps.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.Difference().fit([1, 4, 9, 16]).forward().values.tolist()
    [nan, 3.0, 5.0, 7.0]
    """

    order: int = 1
    lag: int = 1

    def __post_init__(self) -> None:
        validate_integer("order", self.order, 1, MAX_DIFFERENCE_ORDER)
        validate_integer("lag", self.lag, 1, MAX_SEASONAL_PERIOD)

    def estimate(self, panel: Panel) -> DifferenceMapping:
        return _build_difference_mapping(panel, "diff", (int(self.lag),) * self.order)


@dataclass(frozen=True)
class SeasonalDifference(DifferenceTransform):
    """The seasonal difference y[t] - y[t - period], at the shortest seasonal period.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.SeasonalDifference().fit([1, 5, 2, 7, 4, 10], season=2).forward().values.tolist()
    [nan, nan, 1.0, 2.0, 2.0, 3.0]
    """

    def estimate(self, panel: Panel) -> DifferenceMapping:
        if panel.period == 1:
            raise InputError("A seasonal difference requires a period, but the calendar has none. Set `season`.")
        return _build_difference_mapping(panel, "seasonal-diff", (panel.period,))


@dataclass(frozen=True)
class DifferenceMapping(StatefulMapping):
    lags: tuple[int, ...]

    @property
    def lookback_length(self) -> int:
        return sum(self.lags)

    def forward(self, values: FloatArray, series: IntArray) -> FloatArray:
        return _compute_difference_stages(series_indices_to_ragged(series), values, self.lags)[-1]

    def inverse(self, values: FloatArray, series: IntArray) -> FloatArray:
        ragged = series_indices_to_ragged(series)
        stages = _compute_difference_stages(ragged, self.original_values, self.lags)
        for lag, levels in zip(self.lags[::-1], stages[-2::-1], strict=True):
            values = integrate_differences(ragged, values, lag, levels)
        return values

    def compute_log_jacobian(self, values: FloatArray, series: IntArray) -> FloatArray:
        return np.zeros_like(values)


def integrate_differences(ragged: Ragged, changes: FloatArray, lag: int, fallback: FloatArray) -> FloatArray:
    """Return y[t] = y[t - lag] + changes[t], or fallback[t] where either term is missing."""
    levels = np.array(fallback)
    _integrate_in_place(ragged.offsets, np.require(changes, requirements=["C", "W"]), lag, levels)
    return levels


def _build_difference_mapping(panel: Panel, name: str, lags: tuple[int, ...]) -> DifferenceMapping:
    ragged, is_short = Ragged(panel.offsets), panel.lengths <= sum(lags)
    # A missing value makes at most 2 ** len(lags) differences missing, so an exact count is rarely needed.
    missing_counts = panel.lengths - panel.observed
    if (~is_short & (panel.lengths <= sum(lags) + missing_counts * 2 ** len(lags))).any():
        is_short = ragged.count(_compute_difference_stages(ragged, panel.values, lags)[-1]) == 0
    flags = mask_to_flags(Flag.INSUFFICIENT_DATA, is_short & (panel.observed > 0))
    flags |= mask_to_flags(Flag.HAS_MISSING, (panel.observed > 0) & (panel.observed < panel.lengths))
    return DifferenceMapping(name, panel.values, flags, np.zeros(len(panel), np.int64), lags)


def _compute_difference_stages(ragged: Ragged, values: FloatArray, lags: tuple[int, ...]) -> list[FloatArray]:
    """Return `values`, followed by the result of each successive difference."""
    stages = [values]
    for lag in lags:
        stages.append(ragged.diff(stages[-1], lag))
    return stages


@kernel
def _integrate_in_place(offsets: IntArray, changes: FloatArray, lag: int, levels: FloatArray) -> None:
    for index in range(len(offsets) - 1):
        for t in range(offsets[index] + lag, offsets[index + 1]):
            level = levels[t - lag] + changes[t]
            levels[t] = levels[t] if math.isnan(level) else level
