"""Rows after the last value whose targets are empty: future covariates, unless a later table of those follows."""

from dataclasses import replace

import numpy as np

from skedast.data.covariates import FutureCovariates
from skedast.data.panel import Panel
from skedast.io.partition_consensus import reduce_across_partitions
from skedast.numerics.arrays import concatenate_ranges, lengths_to_offsets

NO_POSITION = 2**62  # greater than any position


def extend_history_to_future(panel: Panel, future: FutureCovariates) -> Panel:
    """Return `panel` with missing values for its empty trailing rows that precede `future`, if they reach it."""
    rows, start = panel.future, _find_first_position(future)
    last_position = -NO_POSITION
    if rows is not None and rows.source == panel.layout.source:  # not a saved table of future covariates
        last_position = int(rows.positions.max(initial=last_position))
    if reduce_across_partitions("last empty row", lambda: last_position, max) < start - 1 or rows is None:
        return panel
    is_history = (rows.positions < start) & (rows.positions >= panel.ends[rows.series])
    if not is_history.any():
        return panel
    series, positions, ends = rows.series[is_history], rows.positions[is_history], panel.ends.copy()
    np.maximum.at(ends, series, positions + 1)
    offsets = lengths_to_offsets(ends - panel.starts)
    matrix, indices = np.full((1 + len(panel.covariates), offsets[-1]), np.nan), offsets[:-1] - panel.starts
    matrix[:, concatenate_ranges(offsets[:-1], panel.lengths)] = [panel.values, *panel.covariate_values]
    known = np.flatnonzero([False, *(covariate.is_known for covariate in panel.covariates)])
    matrix[known[:, None], indices[series] + positions] = rows.values[:, is_history]
    added = concatenate_ranges(panel.ends, ends - panel.ends)
    for column, covariate in zip(matrix[1:], panel.covariates, strict=True):
        if covariate.events:
            column[np.repeat(indices, ends - panel.ends) + added] = covariate.events.get_codes(panel.calendar, added)
    return replace(panel, offsets=offsets, values=matrix[0], covariate_values=matrix[1:])


def _find_first_position(future: FutureCovariates) -> int:
    return reduce_across_partitions("first future row", lambda: int(future.positions.min(initial=NO_POSITION)), min)
