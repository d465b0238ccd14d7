"""Attribute the change of a forecast after an update to the new data and to the future covariates."""

from dataclasses import replace

import numpy as np
import polars as pl

from skedast.core.fit import Fit
from skedast.data.covariates import FutureCovariates
from skedast.data.origins import get_latest_origins
from skedast.data.panel import Panel
from skedast.errors import InputError
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, concatenate_ranges


def compute_change_table(previous: Fit, fit: Fit, series_indices: IntArray, horizon: int) -> pl.DataFrame:
    """Return the table of `UpdatedFit.explain_changes`. `series_indices` maps the series of `previous` to `fit`.

    The change is divided at the forecast from the new history with the previous future covariates.
    """
    old, panel = previous.panel, fit.panel
    has_future_table = any(covariate.is_known and not covariate.events for covariate in panel.covariates)
    if has_future_table and old.future is None:
        raise InputError(
            "The fit before the update has no future covariates, so it has no forecast to compare with. "
            "Pass `future` when fitting."
        )
    mean = fit.forecast(horizon).columns(())["mean"]
    previous_mean, intermediate_mean = np.full_like(mean, np.nan), mean.copy()
    elapsed_counts = panel.ends[series_indices] - old.ends
    for elapsed in np.unique(elapsed_counts).tolist():
        old_series = np.flatnonzero(elapsed_counts == elapsed)
        series, old_scenario, is_covered = series_indices[old_series], old, np.ones((1, elapsed + horizon), bool)
        if has_future_table:
            values = panel.get_future_covariates(series, panel.lengths[series] - elapsed, elapsed + horizon)
            is_covered = _restore_future_values(old, old_series, values)
            old_scenario = _replace_future(old, old_series, values)
            scenario = _replace_future(panel, series, values[..., elapsed:])
            intermediate_mean[series] = _compute_means(fit, scenario, series, horizon)
        means = _compute_means(previous, old_scenario, old_series, elapsed + horizon)
        previous_mean[series] = np.where(is_covered, means, np.nan)[:, elapsed:]
    intermediate_mean[np.isnan(previous_mean)] = np.nan
    columns = {
        "previous_mean": previous_mean,
        "mean": mean,
        "change_from_data": intermediate_mean - previous_mean,
        "change_from_covariates": mean - intermediate_mean,
    }
    positions = concatenate_ranges(panel.ends, np.full(len(panel), horizon))
    flat = {name: values.ravel() for name, values in columns.items()}
    return panel.prepend_ids(flat, np.repeat(np.arange(len(panel)), horizon), positions)


def _restore_future_values(old: Panel, series: IntArray, values: FloatArray) -> BoolArray:
    """Overwrite `values` (known covariate, series, step) at the steps that `old.future` spans; return their mask."""
    future, steps = old.future, np.arange(values.shape[2])
    assert future is not None
    is_selected = np.isin(future.series, series)
    rows, leads = np.searchsorted(series, future.series), future.positions - old.ends[future.series]
    first_leads, last_leads = np.full(len(series), len(steps)), np.full(len(series), -1)
    np.minimum.at(first_leads, rows[is_selected], leads[is_selected])
    np.maximum.at(last_leads, rows[is_selected], leads[is_selected])
    is_covered = (steps >= first_leads[:, None]) & (steps <= last_leads[:, None])
    values[:, is_covered] = np.nan
    is_selected &= (leads >= 0) & (leads < len(steps))
    values[:, rows[is_selected], leads[is_selected]] = future.values[:, is_selected]
    return is_covered


def _replace_future(panel: Panel, series: IntArray, values: FloatArray) -> Panel:
    """Return `panel` with `values` (known covariate, series, step) as the future covariates of `series`."""
    step_counts = np.full(len(series), values.shape[2])
    positions, flat = concatenate_ranges(panel.ends[series], step_counts), values.reshape(len(values), -1)
    return replace(panel, future=FutureCovariates(panel.layout.source, np.repeat(series, step_counts), positions, flat))


def _compute_means(fit: Fit, panel: Panel, series: IntArray, horizon: int) -> FloatArray:
    return fit.forecast_from(panel, get_latest_origins(panel).take_rows(series), horizon).columns(())["mean"]
