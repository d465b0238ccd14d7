"""Find the new values that fall outside the prediction intervals of the fit before an update."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from skedast.core.fit import MAX_HORIZON, Fit
from skedast.data.covariates import FutureCovariates
from skedast.data.origins import get_latest_origins
from skedast.data.panel import Panel
from skedast.distributions.forecast import Forecast
from skedast.distributions.interval_levels import get_interval_column_names, levels_to_probabilities
from skedast.errors import format_count
from skedast.numerics.arrays import FloatArray, IntArray, concatenate_ranges

RELATIVE_BOUND_TOLERANCE = 1e-9  # so that rounding does not put a constant series outside its zero-width interval
MAX_LISTED_VIOLATIONS = 3


class FirstStepInterval(NamedTuple):
    """The one-step interval of the forecast made when the fit was saved, cached for the next update."""

    level: float
    bounds: FloatArray  # (3, series): the median, the lower bound and the upper bound


class IntervalViolations(NamedTuple):
    """The values outside their intervals, in descending order of distance relative to the interval's width."""

    level: float
    checked_count: int  # including the values inside their intervals
    series: IntArray
    positions: IntArray
    values: FloatArray
    bounds: FloatArray

    def build_table(self, panel: Panel) -> pl.DataFrame:
        names = ["median", *get_interval_column_names(self.level)]
        columns = {panel.value_name: self.values} | dict(zip(names, self.bounds, strict=True))
        return panel.prepend_ids(columns, self.series, self.positions)

    def format_notes(self, panel: Panel) -> list[str]:
        if not self.checked_count:
            return []
        examples = [
            f"{panel.get_series_name(series)!r} at {panel.calendar.format_position(self.positions[row])} is "
            f"{self.values[row]:.4g}, against {self.bounds[1, row]:.4g} to {self.bounds[2, row]:.4g}"
            for row, series in enumerate(self.series[:MAX_LISTED_VIOLATIONS].tolist())
        ]
        suffix = f" Furthest: {'; '.join(examples)}." * bool(examples)
        return [
            f"{len(self.series):,} of {format_count(self.checked_count, 'new value')} fell outside the {self.level:g}% "
            f"interval, where {self.checked_count * (1 - self.level / 100):,.1f} are expected." + suffix
        ]


def compute_first_step_interval(forecast: Forecast, level: float) -> FirstStepInterval | None:
    """Return None if there are known covariates, since their realized values may differ from the future ones."""
    if any(covariate.is_known and not covariate.events for covariate in forecast.panel.covariates):
        return None
    return FirstStepInterval(level, _compute_median_and_bounds(forecast, level)[..., 0].copy())


def find_interval_violations(
    previous: Fit, cached: FirstStepInterval | None, panel: Panel, indices: IntArray, level: float
) -> IntervalViolations:
    """Check the new values of `panel` against forecasts of `previous`, whose series are at `indices` in `panel`.

    The forecasts use the realized values of the known covariates.
    """
    old = previous.panel
    counts = np.clip(panel.ends[indices] - old.ends, 0, MAX_HORIZON) * (old.observed > 0)
    row_series, steps = np.repeat(np.arange(len(old)), counts), concatenate_ranges(0 * counts, counts)
    positions = old.ends[row_series] + steps
    value_indices = (panel.offsets[:-1] - panel.starts)[indices[row_series]] + positions
    bounds, needs_forecast = np.empty((3, len(row_series))), counts > 0
    if cached is not None and cached.level == level:
        needs_forecast = counts > 1
        bounds[:, steps == 0] = cached.bounds[:, counts > 0]
    # Series are grouped by horizon, so that one long horizon does not lengthen every forecast.
    buckets, origins = np.ceil(np.log2(np.maximum(counts, 1)) / 3), get_latest_origins(old)
    for bucket in np.unique(buckets[needs_forecast]):
        series = np.flatnonzero(needs_forecast & (buckets == bucket))
        rows, horizon = np.flatnonzero(np.isin(row_series, series)), int(counts[series].max())
        cells = np.searchsorted(series, row_series[rows]), steps[rows]
        with_future = _attach_realized_covariates(
            old, series, horizon, cells, panel.covariate_values[:, value_indices[rows]]
        )
        forecast = previous.forecast_from(with_future, origins.take_rows(series), horizon)
        bounds[:, rows] = _compute_median_and_bounds(forecast, level)[:, *cells]

    values, (median, low, high) = panel.values[value_indices], bounds
    excess = np.maximum(low - values, values - high) - RELATIVE_BOUND_TOLERANCE * np.abs(median)
    with np.errstate(divide="ignore", invalid="ignore"):
        order = np.argsort(-excess / (high - low), kind="stable")
    order = order[excess[order] > 0]
    count = int((~np.isnan(excess)).sum())
    series = indices[row_series[order]]
    return IntervalViolations(level, count, series, positions[order], values[order], bounds[:, order])


def _attach_realized_covariates(
    old: Panel, series: IntArray, horizon: int, cells: tuple[IntArray, IntArray], realized: FloatArray
) -> Panel:
    """Return `old` with future covariates: `realized` at the (series, step) `cells`, and the baseline elsewhere."""
    if not any(is_known := [covariate.is_known for covariate in old.covariates]):
        return old
    values = np.repeat(old.compute_baseline_covariates()[:, series, None], horizon, axis=2)
    values[:, *cells] = realized[is_known]
    positions = (old.ends[series, None] + np.arange(horizon)).ravel()
    future = FutureCovariates(old.layout.source, np.repeat(series, horizon), positions, values.reshape(len(values), -1))
    return replace(old, future=future)


def _compute_median_and_bounds(forecast: Forecast, level: float) -> FloatArray:
    """Return the median, the lower bound and the upper bound, as (3, origin, step)."""
    probabilities = np.array([0.5, *levels_to_probabilities(level)])
    return forecast.evaluate_in_chunks(lambda rows: forecast.joint.quantiles(rows, probabilities), 3)
