"""Series that have rows in the future covariates but no history.

`read` keeps them apart, in `Panel.new_series`. For a model that can forecast them, each becomes a series of one missing
value at the end of the history.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from skedast.data.covariates import Covariate, FutureCovariates
from skedast.data.ids import find_ids, is_representable, normalize_id_frames
from skedast.data.panel import Panel
from skedast.data.panel_subsets import concatenate_panels, select_series, take_series
from skedast.data.status import MAX_LISTED_SERIES
from skedast.errors import format_count, format_names
from skedast.io.alignment.id_merging import merge_ids, widen_frame_schema
from skedast.io.alignment.reindexing import build_series_ids
from skedast.io.parsing.covariate_columns import encode_covariate
from skedast.io.partition_consensus import is_partition, reduce_across_partitions
from skedast.io.table import Table
from skedast.numerics.arrays import FloatArray, IntArray


def build_new_series(panel: Panel, table: Table, keys: pl.DataFrame) -> Panel | None:
    """Return the series that the id columns `keys` of `table` name and `panel` lacks, without their future rows."""
    if not keys.width or keys.width < len(panel.layout.id):
        return None
    end = reduce_across_partitions("end before the future", lambda: int(panel.ends.max()), max)
    ids = panel.ids.select(panel.layout.id).unique()
    distinct, known_ids = normalize_id_frames(keys.unique(maintain_order=True).drop_nulls(), ids)
    new_ids = distinct.filter(find_ids(distinct, known_ids.unique()) < 0).unique(maintain_order=True)
    if new_ids.is_empty():
        return None
    new_ids.columns = ids.columns
    groups = find_ids(normalize_id_frames(keys, ids)[0], new_ids)
    groups, table = groups[groups >= 0], table.filter_rows(groups >= 0)
    static_values = np.full((len(panel.static), len(new_ids)), np.nan)
    for covariate, by_group in zip(panel.static, static_values, strict=True):
        column = _encode_static(table, covariate)
        by_group[groups[~np.isnan(column)]] = column[~np.isnan(column)]
    count = len(new_ids) * len(panel.layout.target)
    return replace(
        panel,
        ids=build_series_ids(new_ids, panel.layout),
        starts=np.full(count, end - 1),
        offsets=np.arange(count + 1),
        values=np.full(count, np.nan),
        covariate_values=np.full((len(panel.covariates), count), np.nan),
        static_values=np.tile(static_values, len(panel.layout.target)),
        future=None,
        new_series=None,
    )


def _encode_static(table: Table, covariate: Covariate) -> FloatArray:
    """Return the column of `covariate`, with NaN if it is absent, and for a category that the history lacks."""
    if (name := table.find_column(covariate.name)) is None:
        return np.full(len(table.frame), np.nan)
    table = table.strip_whitespace([name])
    if covariate.kind == "categorical":
        text = table.frame[name].cast(pl.String)
        table = table.with_columns(text.scatter((~text.is_in(covariate.categories)).arg_true(), None))
    return encode_covariate(table, covariate)


def select_current_series(new: Panel) -> Panel | None:
    """Return the series of `new` that have a future row after the history. Others, such as delisted items, are over."""
    series = np.flatnonzero(new.is_new)
    return select_series(new, series) if len(series) else None


def resolve_new_series(panel: Panel, is_supported: bool) -> tuple[Panel, IntArray]:
    """Return `panel` with its `new_series` inserted, or else with a note on them, and its own series' indices."""
    new, indices = panel.new_series, np.arange(len(panel))
    panel = panel if new is None else replace(panel, new_series=None)
    # Prices cannot be joined to a series without any, and `resample` may have changed the calendar since.
    if is_supported and panel.prices is None and (new is None or new.calendar == panel.calendar):
        if is_partition():
            panel, new = _exclude_unrepresentable_ids(panel, new)
        return (panel, indices) if new is None else _insert_series(panel, new)
    reason = (
        'This fit cannot forecast such a series; a new one with `model="auto"` and no `transform`, `variance` or '
        "`returns` can."
    )
    return _add_exclusion_note(panel, new, reason), indices


def _exclude_unrepresentable_ids(panel: Panel, new: Panel | None) -> tuple[Panel, Panel | None]:
    """Return `panel` with a note, and `new` without the ids that would change an id dtype in only one partition."""
    excluded = None
    if new is not None:
        is_valid = np.logical_and.reduce(
            [is_representable(new.ids[name], panel.ids.schema[name]) for name in panel.layout.id]
        )
        new, excluded = (
            select_series(new, np.flatnonzero(mask)) if mask.any() else None for mask in (is_valid, ~is_valid)
        )
    reason = "The history's id columns cannot represent their ids. Cast those columns to text."
    return _add_exclusion_note(panel, excluded, reason), new


def _add_exclusion_note(panel: Panel, new: Panel | None, reason: str) -> Panel:
    count, names = reduce_across_partitions(
        "new series",
        lambda: (
            (0, []) if new is None else (len(new), list(map(new.get_series_name, range(len(new))[:MAX_LISTED_SERIES])))
        ),
        lambda parts: (
            sum(part[0] for part in parts),
            [name for part in parts for name in part[1]][:MAX_LISTED_SERIES],
        ),
        is_binding=False,
    )
    if not count:
        return panel
    listed = format_names(names) + f" and {count - len(names):,} more" * (count > len(names))
    note = f"Left out {format_count(count, 'series')} ({listed}) with future covariates but no history. {reason}"
    return replace(panel, notes=tuple(dict.fromkeys((*panel.notes, note))))


def _insert_series(panel: Panel, new: Panel) -> tuple[Panel, IntArray]:
    assert new.future is not None
    ids, indices = merge_ids(panel, new.ids, panel.layout.target)
    # `holidays` or `events` may have added a covariate since `new` was read.
    by_name = dict(zip((item.name for item in new.covariates if item.is_known), new.future.values, strict=True))
    missing = np.full(len(new.future.series), np.nan)
    values = np.reshape(
        [by_name.get(item.name, missing) for item in panel.covariates if item.is_known], (-1, len(missing))
    )
    arrays = [len(panel) + new.future.series, new.future.positions, values]
    if (old := panel.future) is not None:
        arrays = [
            np.concatenate(pair, -1) for pair in zip((old.series, old.positions, old.values), arrays, strict=True)
        ]
    placeholders = replace(
        new,
        ids=ids[indices[len(panel) :]],
        covariate_values=np.full((len(panel.covariate_values), len(new)), np.nan),
        static_values=new.static_values if panel.static else panel.static_values,
    )
    joined = replace(
        concatenate_panels([replace(panel, ids=ids[indices[: len(panel)]]), placeholders]),
        future=FutureCovariates(new.future.source, *arrays),
        layout=replace(panel.layout, frame_schema=widen_frame_schema(panel.layout.frame_schema, ids, panel.ids.schema)),
    )
    return take_series(joined, np.argsort(indices)), indices[: len(panel)]
