"""Subsets of a panel's series, and computations over blocks of series."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from skedast.data.covariates import FutureCovariates
from skedast.data.panel import Panel
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, concatenate_ranges, lengths_to_offsets
from skedast.numerics.threads import map_chunks

type ColumnArrays = dict[str, Any]  # arrays of equal length, by name

BLOCK_VALUE_COUNT = 50_000  # large enough to amortize a NumPy call, small enough to stay in cache


def select_series(panel: Panel, series: IntArray) -> Panel:
    """Return the series at the ascending indices `series`, without a copy if they are all of them."""
    return panel if len(series) == len(panel) else take_series(panel, series)


def take_series(panel: Panel, series: IntArray) -> Panel:
    """Return the series at the distinct indices `series`, in that order."""
    offsets, lengths, future = panel.offsets[series], panel.lengths[series], panel.future
    is_contiguous = len(series) > 0 and (np.diff(series) == 1).all()
    indices = slice(offsets[0], offsets[-1] + lengths[-1]) if is_contiguous else concatenate_ranges(offsets, lengths)
    ids = panel.ids
    if ids.width:
        ids = ids.slice(int(series[0]), len(series)) if is_contiguous else ids[series]
    if future is not None:
        new_indices = np.full(len(panel), -1)
        new_indices[series] = np.arange(len(series))
        rows = np.flatnonzero(new_indices[future.series] >= 0)
        rows = rows[np.argsort(new_indices[future.series[rows]], kind="stable")]
        row_series = new_indices[future.series[rows]]
        future = FutureCovariates(future.source, row_series, future.positions[rows], future.values[:, rows])
    return replace(
        panel,
        ids=ids,
        starts=panel.starts[series],
        offsets=lengths_to_offsets(lengths),
        values=panel.values[indices],
        covariate_values=np.array(panel.covariate_values[:, indices]) if panel.covariates else panel.covariate_values,
        future=future,
        baseline_covariates=None if panel.baseline_covariates is None else panel.baseline_covariates[:, series],
        static_values=panel.static_values[:, series] if panel.static else panel.static_values,
    )


def argsort_ids(ids: pl.DataFrame) -> IntArray:
    """Return the indices that sort `ids`, comparing categorical columns as text and not by their codes."""
    if not ids.width:
        return np.zeros(1, np.int64)
    decoded = ids.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
    return decoded.select(pl.arg_sort_by(decoded.columns)).to_series().cast(pl.Int64).to_numpy()


def concatenate_panels(parts: Sequence[Panel]) -> Panel:
    """Concatenate blocks of one panel, without their future covariates."""
    if len(parts) == 1:
        return replace(parts[0], future=None)

    def concatenate_field(name: str) -> Any:
        return np.concatenate([getattr(part, name) for part in parts], axis=-1)

    return replace(
        parts[0],
        ids=pl.concat(part.ids for part in parts),
        offsets=lengths_to_offsets(concatenate_field("lengths")),
        future=None,
        **{name: concatenate_field(name) for name in ("starts", "values", "covariate_values", "static_values")},
    )


def drop_covariates(panel: Panel) -> Panel:
    if not panel.covariates:
        return panel
    return replace(panel, covariates=(), covariate_values=panel.covariate_values[:0], future=None)


def drop_past_covariates(panel: Panel) -> Panel:
    indices = [index for index, covariate in enumerate(panel.covariates) if covariate.is_known]
    if len(indices) == len(panel.covariates):
        return panel
    known = tuple(panel.covariates[index] for index in indices)
    return replace(panel, covariates=known, covariate_values=panel.covariate_values[indices])


def map_blocks(
    panel: Panel, function: Callable[..., ColumnArrays], label: str = "", aligned: Sequence[FloatArray | BoolArray] = ()
) -> ColumnArrays:
    """Apply `function` to consecutive blocks of series on the thread pool, and concatenate its columns.

    `function` also receives the block's slice of each array in `aligned`, which has an entry per value.
    Division warnings are suppressed: 0 / 0 marks an undefined statistic, which the caller flags.
    """
    history = replace(panel, future=None) if panel.future else panel

    def process_block(start: int, stop: int) -> ColumnArrays:
        with np.errstate(divide="ignore", invalid="ignore"):
            arrays = (array[panel.offsets[start] : panel.offsets[stop]] for array in aligned)
            return function(select_series(history, np.arange(start, stop)), *arrays)

    return concatenate_columns(map_chunks(process_block, panel.offsets, BLOCK_VALUE_COUNT, label))


def concatenate_columns(parts: list[ColumnArrays]) -> ColumnArrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def get_local_time_steps(panel: Panel, series: IntArray, steps: IntArray, horizon: int = 0) -> IntArray:
    """Convert `steps` since each series' start to local clock steps, for up to `horizon` steps after the panel."""
    _, _, shifts, starts = panel.to_kernel_panel(horizon)
    return steps + shifts[starts[series] + steps] - shifts[starts[series]] if len(shifts) else steps


def get_clock_shifts(panel: Panel, horizon: int = 0) -> IntArray:
    return panel.calendar.compute_clock_shifts(0, int(panel.ends.max()) + horizon)


def get_season_indices(panel: Panel, period: int) -> IntArray:
    """Return the season index of each value on the local clock. Calendar position 0 has index 0."""
    positions, kernel_panel = concatenate_ranges(panel.starts, panel.lengths), panel.to_kernel_panel()
    if len(kernel_panel.clock_shifts):
        positions += get_clock_shifts(panel)[positions]
    return positions % period


def trim_leading_nan(panel: Panel) -> Panel:
    """Drop the missing values before each series' first observation. An all-NaN series keeps one value."""
    if not np.isnan(panel.values[panel.offsets[:-1]]).any():
        return panel
    observed = np.append(np.flatnonzero(~np.isnan(panel.values)), len(panel.values))
    first_indices = np.minimum(observed[np.searchsorted(observed, panel.offsets[:-1])], panel.offsets[1:] - 1)
    skipped = first_indices - panel.offsets[:-1]
    return panel.window(skipped, panel.lengths - skipped)
