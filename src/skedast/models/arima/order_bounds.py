"""The differencing orders of each series, and the bounds on its other orders."""

from typing import NamedTuple

import numpy as np

from skedast.core.estimate import MIN_RESIDUAL_DF
from skedast.data.panel import Panel
from skedast.data.status import Flag, mask_to_flags
from skedast.models.arima.polynomials import (
    AR,
    ARMA_PART_COUNT,
    CONSTANT,
    DIFFERENCES,
    MA,
    PERIOD,
    SEASONAL_AR,
    SEASONAL_DIFFERENCES,
    SEASONAL_MA,
    compute_degrees,
)
from skedast.numerics.arrays import BoolArray, IntArray
from skedast.numerics.ragged import Ragged
from skedast.stats.differencing_order import (
    apply_differences,
    select_difference_order,
    select_seasonal_difference_order,
)
from skedast.stats.strength import compute_stl_strengths

SEASONAL_PARTS = [SEASONAL_AR, SEASONAL_MA, SEASONAL_DIFFERENCES]
MIN_OBSERVATIONS_PER_LAG = 3  # required per searched lag


class ARIMAOrderBounds(NamedTuple):
    """The lowest and highest order vectors: one pair for a model's settings, or one pair per series."""

    lower: IntArray
    upper: IntArray


def compute_series_order_bounds(
    residuals: Panel, requested: ARIMAOrderBounds, has_fixed_order: bool
) -> tuple[ARIMAOrderBounds, IntArray]:
    """Return the bounds and flags of each series. If `has_fixed_order`, the search adds no drift."""
    lower, upper = (np.tile(bound, (len(residuals), 1)) for bound in requested)
    ragged, period, observed = Ragged(residuals.offsets), int(requested.upper[PERIOD]), residuals.observed
    flags = np.zeros(len(residuals), np.int64)
    if requested.upper[SEASONAL_PARTS].any():
        has_full_cycle = _has_every_season_index(residuals, ragged, period)
        if requested.lower[SEASONAL_PARTS].any():
            # A seasonal coefficient requires two differenced values that are one period apart.
            min_count = (
                compute_degrees(requested.lower, DIFFERENCES) + period * requested.lower[SEASONAL_PARTS[:2]].any()
            )
            min_count += requested.lower[:ARMA_PART_COUNT].sum() + requested.lower[CONSTANT]
            allows_differences = has_full_cycle | (requested.lower[SEASONAL_DIFFERENCES] == 0)
            is_supported = (observed > min_count + MIN_RESIDUAL_DF) & allows_differences
        else:
            is_supported = observed > 2 * period + 1
        flags = mask_to_flags(Flag.SEASON_DROPPED, ~is_supported)
        if requested.lower[SEASONAL_DIFFERENCES] < requested.upper[SEASONAL_DIFFERENCES] and is_supported.any():
            selected = select_seasonal_difference_order(residuals, compute_stl_strengths(residuals)[1]) * has_full_cycle
            lower[:, SEASONAL_DIFFERENCES] = upper[:, SEASONAL_DIFFERENCES] = selected
        for bounds in (lower, upper):
            bounds[:, SEASONAL_PARTS] *= is_supported[:, None]
    seasonal = upper[:, SEASONAL_DIFFERENCES]
    if requested.lower[DIFFERENCES] < requested.upper[DIFFERENCES]:
        differenced = apply_differences(ragged, residuals.values, seasonal, period)
        with np.errstate(invalid="ignore"):  # a series may be empty
            selected = select_difference_order(ragged, differenced, is_conservative=True)
        max_differences = np.maximum(2 - requested.lower[CONSTANT] - seasonal, 0)
        lower[:, DIFFERENCES] = upper[:, DIFFERENCES] = np.minimum(selected, max_differences)

    total = upper[:, DIFFERENCES] + seasonal
    upper[:, CONSTANT] *= (total <= 1) & ((total == 0) | (not has_fixed_order) | (lower[:, CONSTANT] > 0))
    lower[:, CONSTANT] = np.where(total == 0, upper[:, CONSTANT], lower[:, CONSTANT])
    # Nonseasonal lags stay below the period, which the seasonal lags cover.
    lags = np.minimum(
        observed // MIN_OBSERVATIONS_PER_LAG, np.where(upper[:, SEASONAL_PARTS].any(axis=1), period - 1, observed)
    )
    cycles = np.maximum(observed // (MIN_OBSERVATIONS_PER_LAG * period), 1)
    for part, limit in ((AR, lags), (MA, lags), (SEASONAL_AR, cycles), (SEASONAL_MA, cycles)):
        upper[:, part] = np.clip(limit, lower[:, part], upper[:, part])
    return ARIMAOrderBounds(lower, upper), flags


def _has_every_season_index(residuals: Panel, ragged: Ragged, period: int) -> BoolArray:
    """Return whether each series has an observation at every season index, as seasonal differencing requires."""
    has_full_cycle = residuals.observed >= period
    if (has_missing := has_full_cycle & (residuals.observed < residuals.lengths)).any():
        is_observed = ragged.repeat_per_value(has_missing) & ~np.isnan(residuals.values)
        keys = np.unique(residuals.series_indices[is_observed] * period + ragged.step_indices[is_observed] % period)
        has_full_cycle &= ~has_missing | (np.bincount(keys // period, minlength=len(residuals)) == period)
    return has_full_cycle
