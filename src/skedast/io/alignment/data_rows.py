"""Parse the times of a table that is joined to a panel, without its totals and comments."""

from collections.abc import Sequence

import polars as pl

from skedast.data.panel import Panel
from skedast.errors import InputError
from skedast.io.alignment.future_covariates import align_times
from skedast.io.layout.summary_rows import drop_summary_rows
from skedast.io.table import Table


def align_data_rows(panel: Panel, table: Table, id_names: Sequence[str], expected: pl.Series | None) -> Table:
    """Return `align_times` of `table`, without the summary rows if they prevent that."""
    try:
        return align_times(panel, table, id_names, expected)
    except InputError:
        if (trimmed := drop_summary_rows(table, panel.layout.time)) is table or trimmed.frame.is_empty():
            raise
    return align_times(panel, trimmed, id_names, expected)
