"""`Components`: columns computed from a panel, aligned with its values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import polars as pl

from skedast.data.frames import Frame, format_frame
from skedast.data.panel import Panel
from skedast.data.panel_subsets import trim_leading_nan
from skedast.data.status import (
    FAILURE_FLAGS,
    Flag,
    build_status_columns,
    compute_data_flags,
    format_status_messages,
    mask_to_flags,
    merge_flags,
)
from skedast.errors import MAX_LISTED_NAMES, InputError, make_unknown_name_error
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.ragged import Ragged

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPR_ROW_COUNT = 5


@dataclass(frozen=True, eq=False, repr=False)
class Components:
    """The result of a smoother, a decomposition or `lags`. Frames use the input's library and column names.

    Attributes
    ----------
    title : str
        The name of the method.
    panel : Panel
        The input series.
    columns : dict of str to ndarray
        The computed columns, each aligned with `panel.values`.
    notes : tuple of str
        Messages about the input and the status of its series.

    Examples
    --------
    >>> import skedast as sk
    >>> result = sk.decompose([1.0, 5.0, 3.0, 2.0, 6.0, 4.0, 3.0, 7.0, 5.0], season=3)
    >>> result.to_frame().columns
    ['time', 'value', 'trend', 'season', 'remainder', 'adjusted']
    >>> len(result.to_panel("adjusted").values)
    9
    """

    title: str
    panel: Panel
    columns: dict[str, FloatArray]
    flags: IntArray
    plot_kind: Literal["together", "stacked", "fillings", "scatter"]
    default_column: str | None = None  # for `to_panel`
    compute_statistics: Callable[[], dict[str, Any]] = dict  # returns per-series columns for `summary`
    ratio_scale_columns: tuple[str, ...] = ()  # the columns that have the same zero point as the input
    has_lookahead: bool = False

    def to_frame(self) -> Frame:
        """Return the input values and the computed columns.

        Returns
        -------
        DataFrame
            One row per series and time.
        """
        name = self.panel.value_name
        columns = {key + "_" * (key == name): values for key, values in self.columns.items()}
        return self.panel.to_history_frame({name: self.panel.values, **columns})

    def to_panel(self, column: str | None = None) -> Panel:
        """Return one column as a Panel, without the leading missing values of each series.

        Parameters
        ----------
        column : str, optional
            A key of `columns`. Required unless the method has a default, such as its smoothed values.

        Returns
        -------
        Panel
        """
        if self.has_lookahead:
            raise InputError(
                "A centred or leading average uses later values, so it cannot be the input of a forecast. Use a "
                "trailing average or exponential smoothing, or call to_frame() to inspect it."
            )
        if (name := column or self.default_column) is None:
            raise InputError(f"Name the column to use, such as to_panel({next(iter(self.columns))!r}).")
        if name not in self.columns:
            raise make_unknown_name_error("column", name, self.columns, max_count=MAX_LISTED_NAMES)
        panel = self.panel.with_values(self.columns[name], name in self.ratio_scale_columns)
        return trim_leading_nan(replace(panel, notes=self.notes))

    def summary(self) -> Frame:
        """Return the statistics, status and reason of each series.

        Returns
        -------
        DataFrame
            One row per series.
        """
        return self.panel.to_native_frame(self._build_summary_table())

    def plot(self, series: Any = None, *, ax: Any = None) -> Figure:
        """Plot the computed columns. Requires matplotlib.

        Parameters
        ----------
        series : id or list of ids, optional
            The series to plot. By default, the first few.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from skedast.report.series_plots import plot_components

        return plot_components(self, series, ax)

    @property
    def notes(self) -> tuple[str, ...]:
        """Messages about the input and the status of its series."""
        return self.panel.notes + format_status_messages(self.panel, self.flags)

    def _build_summary_table(self) -> pl.DataFrame:
        counts = {"observed": self.panel.observed, "missing": self.panel.lengths - self.panel.observed}
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.panel.prepend_ids(self.compute_statistics() | counts | build_status_columns(self.flags))

    def __repr__(self) -> str:
        title = f"{self.title} ({', '.join(self.columns)})"
        return format_result_repr(title, self.panel, self.flags, self._build_summary_table())


def add_data_flags(panel: Panel, flags: IntArray | int = 0) -> IntArray:
    return merge_flags(compute_data_flags(panel) & (FAILURE_FLAGS | Flag.CONSTANT), flags)


def compute_missing_value_flags(panel: Panel, column: FloatArray) -> IntArray:
    """Return the flags that explain missing values in `column`, other than those at the ends of a series."""
    is_empty = Ragged(panel.offsets).count(column) == 0
    return mask_to_flags(Flag.INSUFFICIENT_DATA, is_empty) | mask_to_flags(
        Flag.HAS_MISSING, panel.observed < panel.lengths
    )


def format_result_repr(title: str, panel: Panel, flags: IntArray, summary: pl.DataFrame) -> str:
    """Return the repr of a result: its title, its notes and the first rows of `summary`."""
    preview = f"The first rows of summary():\n{format_frame(summary.drop('reason').head(REPR_ROW_COUNT))}"
    return "\n".join([f"{title} of {panel.describe()}", *panel.notes, *format_status_messages(panel, flags), preview])
