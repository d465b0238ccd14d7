"""Base classes for transforms that depend on earlier values: differencing and volatility scaling.

New data cannot be transformed in isolation, so it is first joined to the training data by time.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, Unpack

import numpy as np

from skedast.data.panel import Panel
from skedast.errors import InputError
from skedast.io.read_options import DataLike, ReadOptions
from skedast.io.reader import read
from skedast.numerics.arrays import FloatArray, IntArray, concatenate_ranges, lengths_to_offsets
from skedast.numerics.ragged import Ragged
from skedast.transforms.transform import Transform, TransformFit


class StatefulTransform(Transform):
    """A transform whose mapping is a `StatefulMapping`."""

    def fit(
        self, data: DataLike, *, threads: int | None = None, **options: Unpack[ReadOptions]
    ) -> StatefulTransformFit:
        fit = super().fit(data, threads=threads, **options)
        return StatefulTransformFit(fit.panel, fit.mapping)


@dataclass(frozen=True)
class StatefulMapping(ABC):
    """A mapping that reads earlier values. Each run of equal indices in `series` is one series, in time order."""

    name: str
    original_values: FloatArray  # aligned with the values; initializes the inverse, also after a missing value
    flags: IntArray
    parameter_counts: IntArray
    parameters: dict[str, FloatArray] = field(default_factory=dict, kw_only=True)
    preserves_ratio_scale: bool = field(default=False, kw_only=True)

    @property
    @abstractmethod
    def lookback_length(self) -> int:
        """The number of earlier steps that the mapping reads."""


@dataclass(frozen=True, eq=False, repr=False)
class StatefulTransformFit(TransformFit):
    def forward(self, data: DataLike = None, **options: Unpack[ReadOptions]) -> Panel:
        """Transform the training data, or new data joined to it. The result is NaN where a lagged term is missing."""
        if data is None:
            return super().forward()
        panel = read(data, **options)
        mapping, series, indices = self._join_history(panel)
        values = mapping.original_values.copy()
        values[indices] = panel.values
        return panel.with_values(mapping.forward(values, series)[indices])

    def inverse(self, data: DataLike, **options: Unpack[ReadOptions]) -> Panel:
        """Invert the transform, starting from the training data, which also restarts it after a missing value."""
        panel = read(data, **options)
        mapping, series, indices = self._join_history(panel)
        values = np.full(len(series), np.nan)
        values[indices] = panel.values
        return replace(panel, values=mapping.inverse(values, series)[indices], is_ratio_scale=self.panel.is_ratio_scale)

    def _join_history(self, panel: Panel) -> tuple[Any, IntArray, IntArray]:
        """Prepend a lookback to `panel`; return the mapping, series indices and the indices of its own values."""
        assert isinstance(self.mapping, StatefulMapping)
        history, matched = self.panel, self._match_series(panel)
        starts = self._locate_start_positions(panel) - history.starts[matched]
        lookback = np.clip(starts, 0, self.mapping.lookback_length)
        ragged = Ragged(lengths_to_offsets(lookback + panel.lengths))
        steps = concatenate_ranges(starts - lookback, ragged.lengths)
        is_known = (steps >= 0) & (steps < ragged.repeat_per_value(history.lengths[matched]))
        levels = history.values.take(ragged.repeat_per_value(history.offsets[matched]) + steps, mode="clip")
        mapping = replace(self.mapping, original_values=np.where(is_known, levels, np.nan))
        return (
            mapping,
            ragged.repeat_per_value(np.arange(len(panel))),
            concatenate_ranges(ragged.offsets[:-1] + lookback, panel.lengths),
        )

    def _locate_start_positions(self, panel: Panel) -> IntArray:
        """Return the start position of each series on the training calendar."""
        calendar, times = self.panel.calendar, panel.calendar.times(np.append(panel.starts, panel.ends - 1))
        if times.dtype.is_integer() == calendar.dtype.is_integer():
            positions, is_on_calendar = calendar.locate(times)
            starts, ends = positions.reshape(2, -1)
            if is_on_calendar.all() and (ends - starts + 1 == panel.lengths).all():
                return starts
        raise InputError(
            f"New values are joined to the training data by time, but their calendar ({panel.calendar}) differs from "
            f"the training calendar ({calendar}). Pass the values with their times."
        )


def series_indices_to_ragged(series: IntArray) -> Ragged:
    return Ragged(np.concatenate([[0], np.flatnonzero(series[1:] != series[:-1]) + 1, [len(series)]]))
