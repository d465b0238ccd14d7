"""Periods, horizons and window lengths derived from a panel's seasons."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skedast.numerics.arrays import FloatArray, IntArray

MIN_CONTEXT_LENGTH, MAX_CONTEXT_LENGTH, CONTEXT_LONG_CYCLES, CONTEXT_FREQUENT_CYCLES = 1_100, 45_000, 4.2, 16
MAX_FREQUENT_PERIOD_RATIO = 8  # 7 days with a margin; a larger ratio of long to short period indicates a year
MAX_SHORT_PERIOD = 40  # in steps; a history has few cycles of a longer single season
LONG_HORIZON_FACTOR = 4  # in default horizons
BUCKET_COUNT = 5


@dataclass(frozen=True)
class TimeScales:
    seasons: tuple[float, ...]  # at most two, shortest first

    @staticmethod
    def from_seasons(seasons: tuple[float, ...]) -> TimeScales:
        usable = sorted(season for season in seasons if 2 <= season <= MAX_CONTEXT_LENGTH / 2)
        return TimeScales(tuple(dict.fromkeys(usable[:1] + usable[-1:])))

    @property
    def short_period(self) -> int:
        return round(self.seasons[0]) if self.seasons else 1

    @property
    def long_period(self) -> int:
        """The longest season, rounded to a multiple of `short_period`, such as 364 days."""
        return self.short_period * round(self.seasons[-1] / self.seasons[0]) if self.seasons else 1

    @property
    def frequent_period(self) -> int:
        """`long_period`, or `short_period` if the long season is a year."""
        return (
            self.long_period if self.long_period <= MAX_FREQUENT_PERIOD_RATIO * self.short_period else self.short_period
        )

    @property
    def steps_per_day(self) -> int:
        """The duration of an event in steps: one day for sub-daily data, else 1."""
        return self.short_period if self.frequent_period > self.short_period else 1

    @property
    def second_period(self) -> int:
        """The weekly period of sub-daily data, else 1."""
        return self.frequent_period if self.frequent_period > self.short_period else 1

    @property
    def has_many_cycles(self) -> bool:
        """Whether a typical history has many cycles of `short_period`. False for weekly data."""
        return self.short_period <= MAX_SHORT_PERIOD or self.steps_per_day > 1

    @cached_property
    def default_horizon(self) -> int:
        """The horizon of most backtests. A few extend to LONG_HORIZON_FACTOR times this."""
        if self.long_period > self.short_period:
            return (3 if self.steps_per_day > 1 else 8) * self.short_period
        return int(np.clip(2 * self.short_period, 8, max(26, self.short_period // 2)))

    @cached_property
    def context_length(self) -> int:
        """The maximum number of recent values in a window."""
        return int(
            np.clip(
                max(CONTEXT_LONG_CYCLES * self.long_period, CONTEXT_FREQUENT_CYCLES * self.frequent_period),
                MIN_CONTEXT_LENGTH,
                MAX_CONTEXT_LENGTH,
            )
        )

    @cached_property
    def bucket_steps(self) -> FloatArray:
        """The forecast steps at which errors are accumulated. Other steps are interpolated."""
        return np.append(
            np.geomspace(1, self.default_horizon, BUCKET_COUNT - 1), LONG_HORIZON_FACTOR * self.default_horizon
        )

    def to_bucket_positions(self, steps: IntArray) -> FloatArray:
        return np.interp(np.log(steps), np.log(self.bucket_steps), np.arange(BUCKET_COUNT) * (1 - 1e-9))
