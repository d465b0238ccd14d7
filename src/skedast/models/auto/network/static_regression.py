"""Least squares with constant coefficients, refitted after every value."""

import math
from dataclasses import dataclass

import numpy as np

from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import kernel
from skedast.numerics.ragged import Ragged


@dataclass(frozen=True)
class StaticRegression:
    """An intercept for each season index, and optionally a slope. Each array has the fit up to each value."""

    ragged: Ragged
    period: int
    means: FloatArray  # of the value's season index
    slopes: FloatArray
    time_squares: FloatArray  # the sum of squared deviations of time; infinite without a slope
    residuals: FloatArray  # one-step errors, scaled to the variance of the noise; NaN until they are defined
    std_ratios: FloatArray  # by which the errors were divided

    @staticmethod
    def from_values(ragged: Ragged, values: FloatArray, period: int, has_slope: bool) -> StaticRegression:
        fields = [np.empty(len(values)) for _ in range(5)]
        _fill_regression(values, ragged.offsets, period, has_slope, *fields)
        return StaticRegression(ragged, period, *fields)

    def forecast(self, last_indices: IntArray, steps: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the means at `steps` after the values at `last_indices`, and their error stds in noise stds."""
        lags = np.minimum(-steps % self.period, self.ragged.step_indices[last_indices])
        cycles = self.ragged.step_indices[last_indices - lags] // self.period
        distances = steps + lags + cycles * (self.period / 2)
        return (
            self.means[last_indices - lags] + self.slopes[last_indices] * distances,
            np.sqrt(1 + 1 / (cycles + 1) + distances**2 / self.time_squares[last_indices]),
        )


@kernel
def _fill_regression(
    values: FloatArray,
    offsets: IntArray,
    period: int,
    has_slope: bool,
    means: FloatArray,
    slopes: FloatArray,
    time_squares: FloatArray,
    residuals: FloatArray,
    std_ratios: FloatArray,
) -> None:
    """Fill the fields of `StaticRegression` by Welford's updates. `values` has no NaN."""
    for series in range(len(offsets) - 1):
        squares = products = slope = precision = cycle = 0.0
        season_index = 0
        for t in range(offsets[series], offsets[series + 1]):
            # `distance` is from the mean time of the earlier values at the same season index.
            distance, rate = (cycle + 1) * (period / 2), 1 / (cycle + 1)
            error = values[t] - means[t - period] if cycle else 0.0
            is_defined = squares > 0 if has_slope else cycle > 0
            std_ratio = math.sqrt(1 + 1 / cycle + distance * distance * precision) if is_defined else math.nan
            std_ratios[t], residuals[t] = std_ratio, (error - slope * distance) / std_ratio
            if has_slope and cycle:
                squares += cycle * rate * distance * distance
                products += cycle * rate * distance * error
                precision = 1 / squares
                slope = products * precision
            means[t] = values[t] - cycle * rate * error
            slopes[t], time_squares[t] = slope, squares if squares else math.inf
            season_index += 1
            if season_index == period:
                season_index, cycle = 0, cycle + 1
