"""`Split`: the training and test parts of each series."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from skedast.data.covariates import FutureCovariates
from skedast.data.frames import Frame
from skedast.data.panel import Panel
from skedast.data.panel_subsets import select_series
from skedast.errors import InputError, format_count
from skedast.numerics.arrays import IntArray, concatenate_ranges

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """The result of `split`. It unpacks as ``train, test``.

    Attributes
    ----------
    train, test : Panel
        The earlier and the later part of each series.
    panel : Panel
        The input series.
    train_lengths : ndarray of int
        The number of training values in each series of `panel`.

    Examples
    --------
    >>> import skedast as sk
    >>> train, test = sk.split([1.0, 2.0, 3.0, 4.0, 5.0], count=2)
    >>> train.values.tolist(), test.values.tolist()
    ([1.0, 2.0, 3.0], [4.0, 5.0])
    """

    train: Panel
    test: Panel
    panel: Panel
    train_lengths: IntArray

    def __iter__(self) -> Iterator[Panel]:
        return iter((self.train, self.test))

    def to_frame(self) -> Frame:
        """Return the series with a column `part`, which is "train" or "test".

        Returns
        -------
        DataFrame
            One row per series and time.
        """
        panel = self.panel
        is_test = concatenate_ranges(-self.train_lengths, panel.lengths) >= 0
        part = "part" + "_" * (panel.value_name == "part")
        return panel.to_history_frame({panel.value_name: panel.values, part: np.where(is_test, "test", "train")})

    def plot(self, series: Any = None, *, ax: Any = None) -> Figure:
        """Plot the training and test parts. Requires matplotlib.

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
        from skedast.report.series_plots import plot_split

        return plot_split(self, series, ax)

    def __repr__(self) -> str:
        parts = [f"train: {self.train.describe()}", f"test: {self.test.describe()}"]
        return "\n".join(["Split", *parts, *dict.fromkeys(self.train.notes + self.test.notes)])


def split_panel(panel: Panel, lengths: IntArray, argument: str) -> Split:
    """Split each series after `lengths` values. The test part's known covariates become the training part's future."""
    lengths, with_future = np.clip(lengths, 0, panel.lengths), panel
    if known := [index for index, covariate in enumerate(panel.covariates) if covariate.is_known]:
        test_lengths = panel.lengths - lengths
        arrays: list[Any] = [
            np.repeat(np.arange(len(panel)), test_lengths),
            concatenate_ranges(panel.starts + lengths, test_lengths),
            panel.covariate_values[known][:, concatenate_ranges(panel.offsets[:-1] + lengths, test_lengths)],
        ]
        if future := panel.future:
            existing = (future.series, future.positions, future.values)
            arrays = [np.concatenate(pair, axis=-1) for pair in zip(arrays, existing, strict=True)]
        with_future = replace(panel, future=FutureCovariates(panel.layout.source, *arrays))
    train = slice_series(with_future, np.zeros_like(lengths), lengths, "training part", argument)
    return Split(train, slice_series(panel, lengths, panel.lengths, "test part", argument), panel, lengths)


def slice_series(panel: Panel, starts: IntArray, stops: IntArray, name: str, argument: str) -> Panel:
    """Return steps [starts, stops) of each series, without the empty series.

    In messages, `name` labels the result, and `argument` is the parameter that set the bounds.
    """
    starts, stops = np.clip(starts, 0, panel.lengths), np.clip(stops, 0, panel.lengths)
    panel, is_empty = replace(panel, new_series=None), stops <= starts
    if is_empty.all():
        raise InputError(f"{argument} leaves the {name} empty. Choose within the data: {panel.describe()}.")
    if is_empty.any():
        count = format_count(int(is_empty.sum()), "series")
        note = f"The {name} holds nothing of {count} ({panel.format_series_names(is_empty)})."
        panel = select_series(replace(panel, notes=(*panel.notes, note)), np.flatnonzero(~is_empty))
    return panel.window(starts[~is_empty], (stops - starts)[~is_empty])
