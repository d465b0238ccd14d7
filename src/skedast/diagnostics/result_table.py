"""`DiagnosticTable`: per-series statistics, with a status that explains any null value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from skedast.data.frames import Frame, format_frame
from skedast.data.panel import Panel
from skedast.data.panel_subsets import ColumnArrays, map_blocks
from skedast.data.status import FAILURE_FLAGS, compute_data_flags, mask_invalid_series
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.ragged import Ragged
from skedast.numerics.threads import use_threads

MIN_SUFFICIENT_OBSERVATIONS = 40
STATUS_REASONS = (
    ("failed", "there are no values, or their magnitude is not between 1e-100 and 1e100"),
    ("constant", "every value is the same"),
    ("short", "too few values to tell"),
    ("undefined", "too few complete runs of values or cycles, or too little variation in them, to tell"),
    ("ok", "missing values were skipped"),
    ("ok", ""),
)


@dataclass(frozen=True, eq=False, repr=False)
class DiagnosticTable:
    title: str
    panel: Panel
    columns: ColumnArrays
    series: IntArray | None = None  # series index of each row; None means one row per series
    positions: IntArray | None = None  # calendar position of each row, if any

    def to_polars(self) -> pl.DataFrame:
        """Return the table of `to_frame` as a Polars frame.

        Returns
        -------
        polars.DataFrame
            The id columns, followed by the results.
        """
        return self.panel.prepend_ids(self.columns, self.series, self.positions)

    def to_frame(self) -> Frame:
        """Return the results as a table, in the dataframe library of the input.

        Returns
        -------
        Frame
            The id columns, followed by the results.
        """
        return self.panel.to_native_frame(self.to_polars())

    def _get_scalar_or_array(self, name: str) -> Any:
        return self.columns[name][0].item() if len(self.panel) == 1 else self.columns[name]

    def __repr__(self) -> str:
        return f"{self.title}\n{format_frame(self.to_polars(), self.panel.calendar.zone, tbl_cols=12)}"


def run_diagnostic(
    panel: Panel,
    compute: Callable[..., ColumnArrays],
    threads: int | None,
    label: str = "",
    extra_arrays: Sequence[FloatArray] = (),
) -> ColumnArrays:
    """Concatenate compute(block, ragged, *arrays) over blocks of series. `extra_arrays` are aligned with values."""

    def compute_block(block: Panel, *arrays: FloatArray) -> ColumnArrays:
        return compute(block, Ragged(block.offsets), *arrays)

    with use_threads(threads):
        return map_blocks(mask_invalid_series(panel), compute_block, label, extra_arrays)


def build_diagnostic_status(panel: Panel, is_undefined: BoolArray, series: IntArray | None = None) -> ColumnArrays:
    """Return the status and reason per series, or per row if `series` gives the series index of each row."""
    is_constant = (panel.minima == panel.maxima) & (panel.observed > 1)
    cases = [
        compute_data_flags(panel) & FAILURE_FLAGS > 0,
        is_constant,
        is_undefined & (panel.observed < MIN_SUFFICIENT_OBSERVATIONS),
        is_undefined,
        panel.observed < panel.lengths,
    ]
    codes = np.argmax([*cases, np.ones(len(panel), bool)], axis=0)[slice(None) if series is None else series]
    statuses, reasons = (pl.Series(texts).gather(codes) for texts in zip(*STATUS_REASONS, strict=True))
    return {"status": statuses, "reason": reasons}


def to_nullable_boolean(is_true: BoolArray, is_known: BoolArray) -> pl.Series:
    return pl.Series(is_true).scatter(np.flatnonzero(~is_known), None)
