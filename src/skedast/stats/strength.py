"""Trend and seasonal strength of a decomposition."""

import numpy as np

from skedast.data.panel import Panel
from skedast.numerics.arrays import FloatArray
from skedast.numerics.ragged import Ragged
from skedast.stats.stl import STLConfig, decompose_stl

# A wide, locally constant seasonal window limits the noise that is absorbed as seasonality.
STRENGTH_STL_CONFIG = STLConfig(seasonal_windows=(11,), seasonal_degree=0, inner_passes=2)
RELATIVE_VARIANCE_TOLERANCE = 1e-24  # a smaller fraction of the series variance is rounding error


def compute_component_strength(
    ragged: Ragged, values: FloatArray, component: FloatArray, remainder: FloatArray
) -> FloatArray:
    """Return max(0, 1 - Var(remainder) / Var(component + remainder)) (Wang, Smith and Hyndman, 2006)."""
    noise_var, combined_var, total_var = (
        ragged.mean(ragged.center(x) ** 2) for x in (remainder, component + remainder, values)
    )
    ratio = np.divide(
        noise_var, combined_var, out=np.ones(len(ragged)), where=combined_var > RELATIVE_VARIANCE_TOLERANCE * total_var
    )
    return np.where(ragged.count(remainder) > 1, np.maximum(1 - ratio, 0), np.nan)


def compute_stl_strengths(panel: Panel) -> tuple[FloatArray, FloatArray]:
    """Return the trend and seasonal strengths, in [0, 1]. The seasonal strength is 0 for 2 cycles or fewer."""
    ragged = Ragged(panel.offsets)
    components = decompose_stl(panel.values, panel.offsets, [panel.period] * (panel.period > 1), STRENGTH_STL_CONFIG)
    season = components.seasons.sum(axis=0)
    remainder = panel.values - components.trend - season
    trend_strength, season_strength = (
        compute_component_strength(ragged, panel.values, component, remainder)
        for component in (components.trend, season)
    )
    return np.nan_to_num(trend_strength), np.nan_to_num(season_strength)
