"""`DateEffects`: each series' fitted effects by rule, and their values at any dates."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skedast.data.calendar import Calendar
from skedast.models.auto.recurring_dates.date_rules import CYCLES, build_rule_table
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, concatenate_ranges


class DateAdjustment(NamedTuple):
    """Arrays such that mean = gain * (ordinary mean) + shift, and std = spread * (ordinary std)."""

    gain: FloatArray
    shift: FloatArray
    spread: FloatArray
    isolated_std: FloatArray  # of a date whose ordinary value is about 0, as with a payroll; otherwise NaN

    @property
    def is_active(self) -> BoolArray:
        return (self.gain != 1) | (self.shift != 0)

    def apply_to_moments(self, mean: FloatArray, std: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self.gain * mean + self.shift, np.where(
            np.isnan(self.isolated_std), self.spread * std, self.isolated_std
        )


@dataclass(frozen=True)
class DateEffects:
    """One entry per effect. Of a series' entries of one cycle that match a date, the first applies."""

    series: IntArray
    cycles: IntArray
    rules: IntArray
    adjustments: FloatArray  # (entry, field of `DateAdjustment`)

    @staticmethod
    def concatenate(parts: list[DateEffects]) -> DateEffects:
        """Join `parts`, ordered by series and then as given."""
        columns = [np.concatenate(arrays) for arrays in zip(*(vars(part).values() for part in parts), strict=True)]
        order = np.argsort(columns[0], kind="stable")
        return DateEffects(*(column[order] for column in columns))

    def evaluate(self, calendar: Calendar, series: IntArray, periods: IntArray) -> DateAdjustment:
        """Return the adjustment of each pair of `series` and `periods`. A yearly effect applies after a monthly one."""
        first_period, count = int(periods.min()), int(np.ptp(periods)) + 1
        keys = series * count + periods - first_period
        result = DateAdjustment(*(np.full(keys.shape, neutral) for neutral in (1.0, 0.0, 1.0, np.nan)))
        starts, stops = (np.searchsorted(self.series, np.unique(series), side) for side in ("left", "right"))
        entries = concatenate_ranges(starts, stops - starts)
        for cycle in CYCLES:
            if not (rows := entries[self.cycles[entries] == cycle]).size:
                continue
            occurrences = build_rule_table(calendar, cycle, first_period, count).occurrences[self.rules[rows]]
            cells = np.where(occurrences >= 0, self.series[rows, None] * count + occurrences, -1)
            cells, sources = np.unique(cells, return_index=True)
            matches = np.minimum(np.searchsorted(cells, keys), len(cells) - 1)
            mask = cells[matches] == keys
            gain, shift, spread, std = self.adjustments[rows[sources[matches[mask]] // occurrences.shape[1]]].T
            result.gain[mask] *= gain
            result.shift[mask] = gain * result.shift[mask] + shift
            result.spread[mask] *= spread
            result.isolated_std[mask] = np.fmax(gain * result.isolated_std[mask], std)
        return result
