"""Synthetic inputs of the suite `features`: a random-walk level, seasonality and GARCH noise."""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

# Larger panels repeat these series, which keeps the simulation of 100,000 series fast.
DISTINCT_SERIES_COUNT = 2_048
FRAME_CACHE_SIZE = 32


class Shape(NamedTuple):
    series_count: int
    length: int
    frequency: str  # pandas offset alias
    seasons: tuple[int, ...]
    horizon: int
    is_ragged: bool = False  # lengths from `length` / 7 to `length`, with 3% of the rows removed

    @property
    def season(self):
        return self.seasons[0]

    @property
    def size(self):
        """The dimension that subsampling reduces: the series count of a panel, or the length of a single series."""
        return self.series_count if self.series_count > 1 else self.length

    def with_size(self, size):
        return self._replace(**{"series_count" if self.series_count > 1 else "length": size})

    def __str__(self):
        seasons = " and ".join(map(str, self.seasons))
        return f"{self.series_count:,} x {'up to ' * self.is_ragged}{self.length:,}, season {seasons}"


SHAPES = {
    "short": Shape(1, 120, "MS", (12,), 12),
    "long": Shape(1, 100_000, "h", (24,), 48),
    "ragged": Shape(1_000, 700, "D", (7,), 28, is_ragged=True),
    "hourly": Shape(50, 2_016, "h", (24, 168), 48),
    "many": Shape(100_000, 48, "MS", (12,), 12),
}


@cache
def _simulate_arrays(shape):
    """Return sales, returns and a covariate, each of shape (series, time). A subsample is a leading slice."""
    generator, size = np.random.default_rng(0), (min(shape.series_count, DISTINCT_SERIES_COUNT), shape.length)
    steps, returns, variance = np.arange(shape.length), generator.standard_normal(size), 1.0
    for t in steps:
        returns[:, t] *= variance**0.5
        variance = 0.05 + 0.1 * returns[:, t] ** 2 + 0.85 * variance
    seasonality = sum(
        generator.uniform(0, 0.2, (size[0], 1)) * np.sin(2 * np.pi * steps / period + 6 * phase)
        for period in shape.seasons
        for phase in [generator.random((size[0], 1))]
    )
    level = generator.standard_normal(size).cumsum(axis=1) * 0.3 / shape.length**0.5
    spend = generator.random(size)
    return {"sales": 100 * np.exp(level + seasonality + 0.05 * returns), "returns": returns, "spend": spend}


@lru_cache(FRAME_CACHE_SIZE)
def simulate_frame(shape, size, kind):
    """Return a frame of `unique_id`, `ds` and `y`, with a covariate `x` if `kind` is "spend"."""
    series_count, length, *_ = shape.with_size(size)
    arrays = {
        name: values[np.arange(series_count) % DISTINCT_SERIES_COUNT, :length].ravel()
        for name, values in _simulate_arrays(shape).items()
    }
    series_indices, steps = np.indices((series_count, length)).reshape(2, -1)
    frame = pd.DataFrame(
        {
            "unique_id": pd.Series([f"item_{index:06}" for index in range(series_count)]).array.repeat(length),
            "ds": pd.date_range("2010-01-01", periods=length, freq=shape.frequency)[steps],
            "y": arrays["returns" if kind == "returns" else "sales"],
        }
    )
    if kind == "spend":
        frame = frame.assign(x=arrays["spend"], y=frame["y"] + 10 * arrays["spend"])
    if not shape.is_ragged:
        return frame
    starts = np.random.default_rng(1).integers(length * 6 // 7, size=shape.series_count)[series_indices]
    is_absent = (np.random.default_rng(2).random(len(frame)) < 0.03) & (steps < length - 1)
    return frame[(steps >= starts) & ~is_absent].reset_index(drop=True)
