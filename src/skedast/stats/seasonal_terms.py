"""Regression columns for a seasonal period: dummies or Fourier terms."""

from dataclasses import dataclass

import numpy as np

from skedast.numerics.arrays import FloatArray, IntArray

MAX_DUMMY_PERIOD = 24


@dataclass(frozen=True)
class SeasonalBasis:
    """A dummy for each season index except the first, or a cosine and a sine for each harmonic."""

    period: float
    harmonic_count: int  # 0 for dummies

    @property
    def column_count(self) -> int:
        return 2 * self.harmonic_count or round(self.period) - 1

    def build_columns(self, steps: IntArray) -> FloatArray:
        start, span = int(steps.min()), int(np.ptp(steps)) + 1
        if (cycle := min(int(self.period), span) if self.period % 1 == 0 else span) < len(steps):
            return self.build_columns(start + np.arange(cycle)).take((steps - start) % cycle, axis=1)
        if not self.harmonic_count:
            return (steps % self.period == np.arange(1, self.period)[:, None]).astype(float)
        angles = 2 * np.pi * (np.arange(1, self.harmonic_count + 1)[:, None] * steps % self.period) / self.period
        # Rounding makes a sine that is 0 at every step exactly 0, so that it is detected as collinear.
        return np.stack([np.cos(angles), np.sin(angles)], axis=1).reshape(self.column_count, -1).round(14)


def build_seasonal_bases(periods: tuple[float, ...], harmonics: int, with_dummies: bool) -> tuple[SeasonalBasis, ...]:
    """Return one basis per period. Only the shortest period can use dummies."""
    return tuple(
        SeasonalBasis(period, 0)
        if with_dummies and index == 0 and period <= MAX_DUMMY_PERIOD and period % 1 == 0
        else SeasonalBasis(period, min(harmonics, int(period // 2)))
        for index, period in enumerate(periods)
    )
