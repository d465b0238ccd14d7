"""Histograms of each series, with the expected counts under a fitted distribution family."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from skedast.data.components import format_result_repr
from skedast.data.frames import Frame
from skedast.data.panel import Panel
from skedast.data.status import Flag, build_status_columns, mask_to_flags
from skedast.distributions.families import FAMILIES
from skedast.errors import InputError
from skedast.numerics.arrays import FloatArray, IntArray, lengths_to_offsets
from skedast.numerics.ragged import Ragged
from skedast.stats.distribution_selection import NO_FAMILY, SelectedFamily, is_integer_valued, select_family

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_BINS, MAX_DEFAULT_BINS, MAX_TOTAL_BINS = 100_000, 100, 100_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Histogram:
    """The result of `histogram`: binned values and a fitted distribution family for each series.

    Attributes
    ----------
    panel : Panel
        The series that were binned.

    Examples
    --------
    >>> import skedast as sk
    >>> result = sk.histogram([1, 2, 2, 3, 3, 3, 4, 4, 5], bins=5)
    >>> result.to_frame()["count"].to_list()
    [1, 2, 3, 2, 1]
    """

    panel: Panel
    bins: Ragged
    columns: dict[str, Any]  # one element per bin
    selected_family: SelectedFamily
    flags: IntArray

    def to_frame(self) -> Frame:
        """Return the bins.

        Returns
        -------
        Frame
            One row per series and bin: `low`, `high`, `count`, and the count `expected` under the fitted family.
        """
        return self.panel.to_native_frame(
            self.panel.prepend_ids(self.columns, self.bins.repeat_per_value(np.arange(len(self.bins))))
        )

    def summary(self) -> Frame:
        """Return the fitted family and the moments.

        Returns
        -------
        Frame
            One row per series: `family`, the sample moments, `status` and `reason`.
        """
        return self.panel.to_native_frame(self._build_summary_table())

    def plot(self, series: Any = None, *, ax: Any = None) -> Figure:
        """Plot the counts and the fitted density.

        Parameters
        ----------
        series : optional
            The id of the series to plot. By default, the first few series are plotted.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        matplotlib.figure.Figure
            The figure with the plot.
        """
        from skedast.report.series_plots import plot_histogram

        return plot_histogram(self, series, ax)

    def _build_summary_table(self) -> pl.DataFrame:
        panel, ragged = self.panel, Ragged(self.panel.offsets)
        z, has_family = ragged.standardize(panel.values), self.selected_family.family != NO_FAMILY
        df = np.where(panel.observed > 1, panel.observed - 1, np.nan)
        statistics = {
            "family": pl.Series([*FAMILIES, None]).gather(self.selected_family.family),
            "observed": panel.observed,
            "mean": np.where(panel.observed > 0, ragged.mean(panel.values), np.nan),
            "deviation": np.sqrt(ragged.sum(ragged.center(panel.values) ** 2) / df),
            "skewness": np.where(has_family, ragged.mean(z**2 * z), np.nan),
            "excess_kurtosis": np.where(has_family, ragged.mean((z**2) ** 2) - 3, np.nan),
        }
        return panel.prepend_ids(statistics | build_status_columns(self.flags))

    def __repr__(self) -> str:
        return format_result_repr("Histogram", self.panel, self.flags, self._build_summary_table())


def build_histogram(panel: Panel, bins: int | None, flags: IntArray) -> Histogram:
    """Bin each series, by default into 2 n^(1/3) bins (Rice rule). Integer series get an integer bin width."""
    low, span = np.nan_to_num(panel.minima), np.nan_to_num(panel.maxima - panel.minima)
    default_counts = np.clip(np.ceil(2 * np.cbrt(panel.observed)), 1, MAX_DEFAULT_BINS)
    bin_counts: FloatArray = np.where(span > 0, bins or default_counts, 1.0)
    width = np.where(span > 0, span / bin_counts, np.where(low == 0, 1.0, np.abs(low)))
    low = np.where(span > 0, low, low - width / 2)
    if (is_integer := is_integer_valued(panel)).any():
        low = np.where(is_integer, panel.minima - 0.5, low)
        width = np.where(is_integer, np.ceil((span + 1) / bin_counts), width)
        bin_counts = np.where(is_integer, np.ceil((span + 1) / width), bin_counts)
    if bin_counts.sum() > MAX_TOTAL_BINS:
        raise InputError(
            f"bins={bins} gives {bin_counts.sum():,.0f} bins in total; the limit is {MAX_TOTAL_BINS:,}. Reduce `bins`."
        )
    ragged, is_observed = Ragged(lengths_to_offsets(bin_counts.astype(np.int64))), ~np.isnan(panel.values)
    series, family = panel.series_indices[is_observed], select_family(panel)
    bin_indices = np.minimum((panel.values[is_observed] - low[series]) / width[series], bin_counts[series] - 1)
    frequencies = np.bincount(ragged.offsets[series] + bin_indices.astype(np.int64), minlength=ragged.offsets[-1])
    series = ragged.repeat_per_value(np.arange(len(panel)))
    lows, highs = (low[series] + width[series] * (ragged.step_indices + side) for side in (0, 1))
    probabilities = family.cdf(series, highs) - family.cdf(series, lows)
    columns = {"low": lows, "high": highs, "count": frequencies, "expected": panel.observed[series] * probabilities}
    is_short = (family.family == NO_FAMILY) & (flags == 0)
    return Histogram(panel, ragged, columns, family, flags | mask_to_flags(Flag.INSUFFICIENT_DATA, is_short))
