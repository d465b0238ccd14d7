"""Static covariates: columns with one value for each series."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skedast.data.panel import Panel
from skedast.io.parsing.covariate_columns import encode_covariate, infer_covariate
from skedast.io.table import MAX_ROW_COUNT, Table
from skedast.numerics.arrays import IntArray


def attach_static_covariates(panel: Panel, table: Table, names: Sequence[str], groups: IntArray) -> Panel:
    """Return `panel` with the static covariates `names`, whose values need to be on only one row of a series.

    `groups` is each row's index into the distinct ids.
    """
    # With a value per series and not per row, any number of categories is cheap.
    static = tuple(infer_covariate(table, name, True, MAX_ROW_COUNT) for name in names)
    values = np.full((len(static), int(groups.max()) + 1), np.nan)
    for covariate, by_group in zip(static, values, strict=True):
        column = encode_covariate(table, covariate)
        rows = np.flatnonzero(~np.isnan(column))
        by_group[groups[rows]] = column[rows]
        if len(conflicts := rows[by_group[groups[rows]] != column[rows]]):
            group, cells = groups[conflicts[0]], table.frame[covariate.name]
            group_rows = rows[groups[rows] == group]
            first_row, other_row = (
                int(group_rows[0]),
                int(group_rows[np.argmax(column[group_rows] != column[group_rows[0]])]),
            )
            first, other = (f"{cells[row]!r} on {table.format_row_location(row)}" for row in (first_row, other_row))
            raise table.make_error(
                f"series {panel.get_series_name(group)!r} has {first} but {other}, so the column is not static. "
                "Correct the rows, or name it with `known` or `past`.",
                covariate.name,
            )
    return replace(panel, static=static, static_values=np.tile(values, len(panel.layout.target)))
