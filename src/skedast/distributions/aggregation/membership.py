"""`Membership`: which forecasts are summed into which aggregate, and the history of the aggregates."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from skedast.data.origins import Origins, make_origins
from skedast.data.panel import Panel
from skedast.data.panel_subsets import argsort_ids, select_series
from skedast.distributions.aggregation.request import AggregateRequest
from skedast.errors import InputError
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, concatenate_ranges, lengths_to_offsets

HISTORY_CHUNK_VALUES = 1_000_000


class Membership(NamedTuple):
    """A row is one forecast: of a series, or of a group, from one origin."""

    panel: Panel  # the history of each group's sum
    origins: Origins  # of the aggregate rows
    targets: IntArray  # by series row: its aggregate row, or -1
    weights: FloatArray  # by series row

    def sum_rows(self, values: FloatArray) -> FloatArray:
        """Return the weighted sums of `values` (series row, step), by aggregate row."""
        rows, sums = np.flatnonzero(self.targets >= 0), np.zeros((len(self.origins.series), values.shape[1]))
        np.add.at(sums, self.targets[rows], self.weights[rows, None] * values[rows])
        return sums


def build_membership(panel: Panel, origins: Origins, request: AggregateRequest, is_failed: BoolArray) -> Membership:
    """Group the rows by key and origin date. The rows in the mask `is_failed`, which have no forecast, are left out."""
    keys, weights = request.select_keys(panel), request.match_weights(panel)
    rows = np.flatnonzero((weights[origins.series] != 0) & ~is_failed)
    if not len(rows):
        raise InputError("No series with a nonzero weight has a forecast. The status in `summary` gives the cause.")
    series, first_rows = np.unique(origins.series[rows], return_index=True)
    ids, groups = _encode_keys(keys, len(panel), series)
    positions = (panel.starts[origins.series] + origins.lengths)[rows]
    offset, span = positions.min(), np.ptp(positions) + 1
    cells, targets = np.unique(groups[origins.series[rows]] * span + positions - offset, return_inverse=True)
    row_groups, row_positions = cells // span, cells % span + offset
    # A series must have every origin of its group that follows its start.
    first_cells = groups[series] * span + np.maximum(panel.starts[series] + 1 - offset, 0)
    expected = np.searchsorted(cells, (groups[series] + 1) * span) - np.searchsorted(cells, first_cells)
    if (is_misaligned := np.diff(first_rows, append=len(rows)) < expected).any():
        _raise_misaligned_error(panel, groups, series[is_misaligned])
    history = sum_histories(panel, ids, groups, weights)
    all_targets = np.full(len(origins.series), -1)
    all_targets[rows] = targets
    aggregate_origins = make_origins(history, row_groups, row_positions - history.starts[row_groups])
    return Membership(history, aggregate_origins, all_targets, weights[origins.series])


def _encode_keys(keys: pl.DataFrame, series_count: int, series: IntArray) -> tuple[pl.DataFrame, IntArray]:
    """Return the sorted distinct keys of `series`, and the index of each one's key. Other series get -1."""
    groups = np.full(series_count, -1)
    if not keys.width:
        groups[series] = 0
        return keys, groups
    order = series[argsort_ids(keys[series])]
    is_first = keys[order].select(pl.struct(pl.all()).is_first_distinct()).to_series().to_numpy()
    groups[order] = is_first.cumsum() - 1
    return keys[order[is_first]], groups


def _raise_misaligned_error(panel: Panel, groups: IntArray, misaligned: IntArray) -> None:
    members = np.flatnonzero(groups == groups[misaligned[0]])
    first, last = members[panel.ends[members].argmin()], members[panel.ends[members].argmax()]
    early, late = (
        f"{panel.get_series_name(series)!r} ends at {panel.calendar.format_position(panel.ends[series] - 1)}"
        for series in (first, last)
    )
    raise InputError(
        f"Cannot sum forecasts from different dates: series {early}, but {late}. Give the series that end early rows "
        'up to the last date (a cell may be empty), read absent rows as zero with `absent="zero"`, or leave those '
        "series out of `weights`."
    )


def sum_histories(panel: Panel, ids: pl.DataFrame, groups: IntArray, weights: FloatArray) -> Panel:
    """Return the weighted sum of each group's series, where `groups` is an index into `ids`, or -1.

    A series counts as 0 before its first value. A sum is missing only where all of its series are.
    """
    members, count = np.flatnonzero(groups >= 0), groups.max() + 1
    starts, ends = np.full(count, panel.ends.max()), np.full(count, panel.starts.min())
    np.minimum.at(starts, groups[members], panel.starts[members])
    np.maximum.at(ends, groups[members], panel.ends[members])
    offsets = lengths_to_offsets(ends - starts)
    sums, is_observed = np.zeros(offsets[-1]), np.zeros(offsets[-1], bool)
    for series in np.array_split(
        members, min(int(panel.lengths[members].sum()) // HISTORY_CHUNK_VALUES + 1, len(members))
    ):
        block = select_series(replace(panel, future=None), series)
        indices = concatenate_ranges((offsets[:-1] - starts)[groups[series]] + block.starts, block.lengths)
        np.add.at(sums, indices, block.repeat_per_value(weights[series]) * _fill_gaps(block))
        is_observed[indices[~np.isnan(block.values)]] = True
    return Panel(
        ids,
        panel.calendar,
        starts,
        offsets,
        np.where(is_observed, sums, np.nan),
        panel.seasons,
        replace(panel.layout, id=tuple(ids.columns), target=(panel.value_name,)),
        is_ratio_scale=panel.is_ratio_scale,
        has_explicit_seasons=panel.has_explicit_seasons,
    )


def _fill_gaps(panel: Panel) -> FloatArray:
    """Return the values with each gap filled by the previous value. A return after a gap includes it, so that is 0."""
    is_missing = np.isnan(panel.values)
    if panel.prices is not None or not is_missing.any():
        return np.where(is_missing, 0, panel.values)
    is_missing[panel.offsets[:-1]] = False
    return np.nan_to_num(panel.values[np.maximum.accumulate(np.where(is_missing, 0, np.arange(len(is_missing))))])
