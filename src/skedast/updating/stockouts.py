"""Apply a fit's stockout settings to the rows of an update."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from skedast.data.ids import match_ids
from skedast.data.panel import Panel
from skedast.data.panel_subsets import trim_leading_nan
from skedast.errors import InputError
from skedast.io.stockouts import (
    find_listed_stockouts,
    mask_stockouts,
    parse_stockout_options,
    remove_flag_covariate,
    set_stockout_periods,
    set_stockout_settings,
)
from skedast.io.table_readers import read_stockouts
from skedast.numerics.arrays import BoolArray, IntArray
from skedast.updating.merging import PanelMergeResult
from skedast.updating.update_reader import UpdateBatch


def update_stockout_settings(panel: Panel, options: Mapping[str, Any]) -> Panel:
    """Return `panel` with the stockout options of an update in place of those that it was read with."""
    saved = panel.layout.read_settings.stockouts
    if settings := parse_stockout_options(options):
        used = [*panel.layout.id, panel.layout.time, *panel.layout.target, *(item.name for item in panel.covariates)]
        if str(settings.column).casefold() in map(str.casefold, used):
            raise InputError(f"The fit uses {settings.column!r} in another role. Refit to mark stockouts with it.")
        panel = set_stockout_settings(panel, replace(settings, periods=saved.periods if saved else None))
    return set_stockout_periods(panel, read_stockouts(options.get("stockouts")), None)


def merge_with_stockouts(
    old: Panel, new: UpdateBatch | None, merge: Callable[[Panel, UpdateBatch | None], PanelMergeResult]
) -> PanelMergeResult:
    """Return `merge(old, new)` with its stockouts masked. `old` and `new` have the flag covariate, if there is one."""
    if (settings := old.layout.read_settings.stockouts) is None:
        return merge(old, new)
    is_flagged = np.zeros(len(new.rows.groups) if new else 0, bool)
    if settings.column is not None:
        old = remove_flag_covariate(old)
        if new is not None:
            is_flagged, rows = new.rows.values[-1] > 0, replace(new.rows, values=new.rows.values[:-1])
            new = new._replace(rows=rows)
    result = merge(old, new and _drop_masked_targets(old, new, is_flagged))
    panel, is_marked = result.panel, find_listed_stockouts(result.panel)
    if new is not None:
        indices = _find_value_indices(panel, new)
        is_marked[indices[is_flagged & (indices >= 0)]] = True
    is_marked[panel.offsets[result.series_indices[old.observed > 0]]] = False  # a series keeps its fitted start
    if np.isnan(panel.values[is_marked]).all():
        return result
    masked = mask_stockouts(panel, is_marked)
    return _add_revisions(old, result, masked)._replace(panel=trim_leading_nan(masked))


def _drop_masked_targets(old: Panel, new: UpdateBatch, is_flagged: BoolArray) -> UpdateBatch:
    """Return `new` without the targets of stockouts that `old` has masked, which would be reported as revisions."""
    indices, values = _find_value_indices(old, new), new.rows.values.copy()
    is_marked = is_flagged | find_listed_stockouts(old)[indices]
    values[0, (indices >= 0) & is_marked & np.isnan(old.values[indices])] = np.nan
    return new._replace(rows=replace(new.rows, values=values))


def _find_value_indices(panel: Panel, new: UpdateBatch) -> IntArray:
    """Return the index in `panel.values` of each row of `new`, or -1."""
    series, positions = match_ids(new.ids, panel.ids)[new.rows.groups], new.rows.positions
    is_stored = (series >= 0) & (positions >= panel.starts[series]) & (positions < panel.ends[series])
    return np.where(is_stored, panel.offsets[series] + positions - panel.starts[series], -1)


def _add_revisions(old: Panel, result: PanelMergeResult, masked: Panel) -> PanelMergeResult:
    """Return `result` with a revision for each value of `old` that is missing in `masked`."""
    old_series = old.series_indices
    series, steps = result.series_indices[old_series], np.arange(len(old.values)) - old.offsets[old_series]
    positions = old.starts[old_series] + steps
    after = masked.values.take(masked.offsets[series] + positions - masked.starts[series], mode="clip")
    indices = np.flatnonzero(np.isnan(after) & ~np.isnan(old.values))
    changes = {"before": old.values[indices], "after": after[indices]}
    revisions = pl.concat([result.revisions, masked.prepend_ids(changes, series[indices], positions[indices])])
    return result._replace(
        is_revised=result.is_revised | (np.bincount(series[indices], minlength=len(masked)) > 0),
        revisions=revisions.unique(revisions.columns[:-2], keep="last", maintain_order=True),
    )
