"""Treat the sales of out-of-stock periods as missing, so that no model learns them as demand.

The column that marks them is read as the last covariate, so that it is sorted, merged and resampled with the rows.
`remove_flag_covariate` then takes it out of the panel.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from skedast.data.covariates import Covariate
from skedast.data.panel import Panel, StockoutSettings
from skedast.data.panel_subsets import trim_leading_nan
from skedast.errors import InputError, format_count
from skedast.io.alignment.resampling import PENDING_FLAG_COLUMN, build_pending_rows, split_pending_rows
from skedast.io.alignment.stockout_periods import find_values_in_periods, read_stockout_periods
from skedast.io.partition_consensus import reduce_across_partitions, sum_across_partitions
from skedast.io.table import Table
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray

REFERENCE_LAG_COUNT = 8  # of recent values, and of values at the same season index


def parse_stockout_options(options: Mapping[str, Any], table: Table | None = None) -> StockoutSettings | None:
    """Return the settings of `out_of_stock` or `in_stock`, with the column's name as in `table`."""
    given = {keyword: name for keyword in ("out_of_stock", "in_stock") if (name := options.get(keyword)) is not None}
    if len(given) > 1:
        raise InputError("`out_of_stock` and `in_stock` both name the column that marks stockouts. Pass one of them.")
    for keyword, name in given.items():
        if not isinstance(name, str):
            raise InputError(
                f"`{keyword}` must be the name of a column, got {type(name).__name__}. Pass a table as `stockouts`."
            )
        return StockoutSettings(table.resolve_column(name, keyword) if table else name, keyword == "in_stock")
    return None


def set_stockout_settings(panel: Panel, settings: StockoutSettings | None) -> Panel:
    return _replace_read_settings(panel, stockouts=settings)


def set_stockout_periods(panel: Panel, table: Table | None, stamp: str | None) -> Panel:
    """Return `panel` with the periods of `table`, if given, in place of any that its settings have."""
    if table is None:
        return panel
    settings = panel.layout.read_settings.stockouts or StockoutSettings()
    return set_stockout_settings(panel, replace(settings, periods=read_stockout_periods(panel, table, stamp)))


def apply_stockouts(panel: Panel, has_flag_covariate: bool) -> Panel:
    """Return the panel of a first read with its stockouts masked, and with a note on them."""
    is_marked = np.zeros(len(panel.values), bool)
    if has_flag_covariate:
        is_marked = panel.covariate_values[-1] > 0
        _validate_flag_direction(panel, is_marked)
        panel = remove_flag_covariate(panel)
    return trim_leading_nan(mask_stockouts(panel, is_marked | find_listed_stockouts(panel)))


def find_listed_stockouts(panel: Panel) -> BoolArray:
    """Return a mask over `panel.values` of the periods in its stockout settings."""
    settings, is_listed = panel.layout.read_settings.stockouts, np.zeros(len(panel.values), bool)
    if settings is not None and settings.periods is not None:
        is_listed[find_values_in_periods(panel, settings.periods)] = True
    return is_listed


def mask_stockouts(panel: Panel, is_marked: BoolArray) -> Panel:
    """Return `panel` with NaN for the values in the mask `is_marked`, except high sales, and with a note.

    Sales in a period that sold out are a lower bound of its demand, and periods of high demand sell out most often.
    Dropping them all would bias the forecast downward, so a value above the series' recent level is retained.
    """
    indices = np.flatnonzero(is_marked & ~np.isnan(panel.values))
    values = panel.values.copy()
    values[indices] = np.nan
    _restore_high_sales(panel, values, indices[panel.values[indices] > 0])
    masked = indices[np.isnan(values[indices])]
    series_count = len(np.unique(np.searchsorted(panel.offsets, masked, side="right")))
    masked_count, series_count, retained_count = (
        sum_across_partitions("stockouts", count) for count in (len(masked), series_count, len(indices) - len(masked))
    )
    note = f"Took {format_count(masked_count, 'out-of-stock value')} in {series_count:,} series as missing."
    note += f" Kept {retained_count:,} above the series' recent level, as lower bounds of demand." * bool(
        retained_count
    )
    return replace(panel, values=values, notes=(*panel.notes, note))


def _restore_high_sales(panel: Panel, values: FloatArray, candidates: IntArray) -> None:
    """Copy into `values` each of the `candidates` that exceeds the means of both its recent and its seasonal lags.

    The lags include restored values, so the result does not depend on how the rows are split among updates.
    """
    sales, starts = panel.values[candidates], panel.offsets[np.searchsorted(panel.offsets, candidates, "right") - 1]
    lagged = candidates - np.outer([1, panel.period], np.arange(1, REFERENCE_LAG_COUNT + 1))[..., None]
    pending = np.arange(len(candidates))
    while len(pending):
        history = np.where(
            lagged[..., pending] >= starts[pending], values.take(lagged[..., pending], mode="clip"), np.nan
        )
        with np.errstate(invalid="ignore"):
            level = np.fmax(*(np.nansum(history, axis=1) / (~np.isnan(history)).sum(axis=1)))
        is_high = sales[pending] > level
        changed = candidates[pending[is_high == np.isnan(values[candidates[pending]])]]
        values[candidates[pending]] = np.where(is_high, sales[pending], np.nan)
        pending = np.flatnonzero(np.isin(lagged, changed).any(axis=(0, 1)))


def _validate_flag_direction(panel: Panel, is_marked: BoolArray) -> None:
    """Raise InputError if most values are marked, and they have all the sales."""
    settings, has_sales = panel.layout.read_settings.stockouts, panel.values > 0
    assert settings is not None
    is_reversed = reduce_across_partitions(
        "stock flag is reversed",
        lambda: np.array([is_marked.sum(), (~is_marked).sum(), (has_sales & is_marked).sum(), has_sales.sum()]),
        lambda parts: np.sum(parts, axis=0),
        lambda counts: bool(counts[0] > counts[1] and counts[2] == counts[3] > 0),
    )
    if is_reversed:
        given, other = ("in_stock", "out_of_stock") if settings.marks_availability else ("out_of_stock", "in_stock")
        raise InputError(
            f'In {panel.layout.source}: by `{given}="{settings.column}"`, every sale was made while out of stock. '
            f'If the column means the opposite, pass `{other}="{settings.column}"`.'
        )


def add_flag_covariate(panel: Panel) -> Panel:
    """Return `panel` with its stockout column as the last covariate, which is missing except in pending rows."""
    settings = panel.layout.read_settings
    if settings.stockouts is None or settings.stockouts.column is None:
        return panel
    if settings.resampling and (pending := settings.resampling.pending_rows) is not None:
        ids, times, values = split_pending_rows(panel)
        flags = pending[PENDING_FLAG_COLUMN] if PENDING_FLAG_COLUMN in pending else np.zeros(len(times))
        panel = _replace_pending_rows(panel, build_pending_rows(ids, times, np.vstack([values, flags])))
    return replace(
        panel,
        covariates=(*panel.covariates, Covariate(settings.stockouts.column, False, "numeric")),
        covariate_values=np.array(
            [*panel.covariate_values[: len(panel.covariates)], np.full(len(panel.values), np.nan)]
        ),
    )


def remove_flag_covariate(panel: Panel) -> Panel:
    resampling = panel.layout.read_settings.resampling
    if resampling and (pending := resampling.pending_rows) is not None:
        panel = _replace_pending_rows(panel, pending.rename({pending.columns[-1]: PENDING_FLAG_COLUMN}))
    return replace(panel, covariates=panel.covariates[:-1], covariate_values=panel.covariate_values[:-1].copy())


def _replace_pending_rows(panel: Panel, rows: pl.DataFrame) -> Panel:
    resampling = panel.layout.read_settings.resampling
    assert resampling is not None
    return _replace_read_settings(panel, resampling=replace(resampling, pending_rows=rows))


def _replace_read_settings(panel: Panel, **changes: Any) -> Panel:
    return replace(panel, layout=replace(panel.layout, read_settings=replace(panel.layout.read_settings, **changes)))
