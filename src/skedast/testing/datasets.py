"""Seeded synthetic series for the model checks."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from skedast.numerics.arrays import FloatArray

PERIOD = 12


def make_noise(length: int, seed: int) -> FloatArray:
    return np.random.default_rng(seed).normal(size=length)


def make_seasonal_series(length: int, seed: int) -> FloatArray:
    return 100 + 10 * np.sin(2 * np.pi * np.arange(length) / PERIOD) + make_noise(length, seed)


def make_frame(series: Mapping[str, FloatArray]) -> pl.DataFrame:
    """Return the columns unique_id, ds and y. Every series ends at time 0."""
    return pl.concat(
        pl.DataFrame({"unique_id": name, "ds": np.arange(1 - len(values), 1), "y": values})
        for name, values in series.items()
    )


def make_varied_series() -> dict[str, FloatArray]:
    """Return one series of each common kind, sorted by name."""
    times, with_missing = np.arange(90), make_seasonal_series(80, 1)
    with_missing[[5, 30, 31, 32, 67, 78]] = np.nan
    return {
        "gaps": with_missing,
        "growing": (50 + times) * (1 + 0.3 * np.sin(times * np.pi / 6)) * np.exp(0.04 * make_noise(90, 2)),
        "seasonal": make_seasonal_series(96, 0),
        "short": 20 + make_noise(22, 3),
        "walk": 200 + 3 * make_noise(70, 4).cumsum(),
        "zeros": np.maximum(1.5 + 2 * make_noise(84, 5), 0),
    }
