"""The settings that fix the direct members' inputs, and the windows in the form that they read."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skedast.data.calendar import Calendar
from skedast.data.grids import YEAR, MonthlyFrequency
from skedast.data.panel import Panel
from skedast.data.series_hash import HashArray
from skedast.models.auto.preprocessing.design_matrix import CovariateScaling, build_base_terms, build_static_inputs
from skedast.models.auto.preprocessing.windows import ContextWindows, pad_windows
from skedast.models.auto.time_scales import LONG_HORIZON_FACTOR, TimeScales
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, lengths_to_offsets

MAX_STATIC_INPUTS = 24
WINSORIZING_QUANTILE, WINSORIZING_RANGES = 0.005, 3.0
BLOCK_SIZE = 100_000  # values, times 1 + the number of covariate terms
MIN_MEMORY = 7  # steps
MAX_CHANNELS = 8  # of each kind: known numeric, known binary, and past
MIN_ORIGIN_DAYS, MIN_ORIGIN_MEMORIES = 7, 2  # for sub-daily data, and for other data


@dataclass(frozen=True)
class DirectLayout:
    time_scales: TimeScales
    scaling: CovariateScaling
    static_scaling: CovariateScaling
    history_length: int  # the maximum number of values that a series is fitted to
    year_length: float  # in steps; infinite if the time of year is not an input
    series_keys: HashArray  # the id hashes of the series of a small panel, each of which has its own inputs

    @property
    def is_sub_daily(self) -> bool:
        return self.time_scales.steps_per_day > 1

    @property
    def period(self) -> int:
        """The short season, or 1 if a history has few cycles of it."""
        return self.time_scales.short_period if self.time_scales.has_many_cycles else 1

    @property
    def memory(self) -> int:
        """The unit of the moving averages' windows, in steps."""
        return max(self.period, MIN_MEMORY)

    @property
    def min_origin_length(self) -> int:
        return self.memory * (MIN_ORIGIN_DAYS if self.is_sub_daily else MIN_ORIGIN_MEMORIES)

    @property
    def horizon(self) -> int:
        """The horizon of most training rows. A few extend to `max_step`."""
        return self.time_scales.long_period if self.is_sub_daily else self.time_scales.default_horizon

    @property
    def max_step(self) -> int:
        return LONG_HORIZON_FACTOR * self.horizon

    @property
    def is_event_term(self) -> BoolArray:
        events = [covariate.name for covariate in self.scaling.covariates if covariate.events]
        prefixes = tuple(f"{name}=" for name in events)
        return np.array([name in events or name.startswith(prefixes) for name in self.scaling.names], bool)

    def compute_cost_offsets(self, lengths: IntArray) -> IntArray:
        """Return cumulative costs for splitting series into blocks, in which all are padded to the longest."""
        cost = min(int(lengths.max()), self.history_length) * (1 + len(self.scaling.names))
        return lengths_to_offsets(np.full(len(lengths), cost))

    def select_numeric_terms(self, count: int = MAX_CHANNELS) -> IntArray:
        """Return the indices of the `count` most important known numeric terms."""
        scaling = self.scaling
        indices = np.flatnonzero(scaling.is_known & ~scaling.is_binary)
        return indices[np.argsort(scaling.importance_ranks[indices], kind="stable")[:count]]

    def build_indicators(self, terms: FloatArray) -> list[FloatArray]:
        """Return known binary terms, the first of which is the union of all events if there are any."""
        is_event = self.is_event_term
        others = terms[np.flatnonzero(self.scaling.is_known & self.scaling.is_binary & ~is_event)[:MAX_CHANNELS]]
        return [terms[is_event].max(axis=0), *others] if is_event.any() else list(others)


class DirectWindows(NamedTuple):
    """Left-aligned windows. Times are indices along the last axis."""

    values: FloatArray  # (window, time); NaN where missing, and after the window's end
    terms: FloatArray  # (term, window, time), normalized within each series
    starts: IntArray  # the calendar position of time 0
    keys: HashArray
    static: FloatArray  # (window, static term)


class TargetRows(NamedTuple):
    """Forecasts of the value `steps` after the first `lengths` values of `windows`."""

    windows: IntArray
    lengths: IntArray
    steps: IntArray

    @property
    def times(self) -> IntArray:
        return self.lengths + self.steps - 1

    def take_rows(self, rows: IntArray | BoolArray) -> TargetRows:
        return TargetRows._make(field[rows] for field in self)


def build_direct_windows(panel: Panel, layout: DirectLayout, windows: ContextWindows) -> DirectWindows:
    """Return `windows` with gross errors clipped, as they would dominate the running means for a long time.

    The terms are not yet normalized within each series.
    """
    values, last = pad_windows(windows.panel, windows.covariates.shape[-1]), windows.panel.observed[:, None] - 1
    ordered, rank = np.sort(values), np.minimum(np.ceil(WINSORIZING_QUANTILE * last).astype(np.int64), last // 2)
    low, high = (np.take_along_axis(ordered, ranks, axis=1) for ranks in (rank, last - rank))
    margin = np.where(high > low, WINSORIZING_RANGES * (high - low), np.inf)
    return DirectWindows(
        np.clip(values, low - margin, high + margin),
        build_base_terms(windows, layout.scaling),
        windows.panel.starts,
        windows.keys,
        build_static_inputs(panel, layout.static_scaling, windows.series)[:, :MAX_STATIC_INPUTS],
    )


def count_steps_per_year(calendar: Calendar, time_scales: TimeScales) -> float:
    """Return the mean number of steps in a year. Where times are integers or months, that of a yearly long season."""
    if calendar.dtype.is_integer() or isinstance(calendar.frequency, MonthlyFrequency):
        return time_scales.seasons[-1] if time_scales.long_period > time_scales.frequent_period else np.inf
    count = 10_000
    first, last = calendar.frequency.to_ticks(np.array([0, count])).astype(float)
    return float(YEAR * count / (last - first))
