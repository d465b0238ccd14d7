"""Autocorrelations, ARIMA orders, seasonal periods, outliers and level shifts, of one series or a panel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import polars as pl
from scipy.special import ndtri

from skedast.data.panel import Panel
from skedast.data.panel_subsets import ColumnArrays
from skedast.diagnostics.hypothesis_tests import MAX_LAGS, DiagnosticOptions, read_panel_and_threads
from skedast.diagnostics.result_table import DiagnosticTable, build_diagnostic_status, run_diagnostic
from skedast.errors import InputError
from skedast.io.read_options import DataLike
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, concatenate_ranges
from skedast.numerics.ragged import Ragged
from skedast.stats import anomalies
from skedast.stats import period_detection as periods
from skedast.stats.correlation import compute_acf, compute_pacf
from skedast.stats.differencing_order import (
    apply_differences,
    select_difference_order,
    select_seasonal_difference_order,
)
from skedast.stats.strength import compute_stl_strengths
from skedast.validation import validate_integer, validate_range

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_CORRELATION_COUNT = 200_000_000
MAX_DEFAULT_PERIOD = 400
MAX_ORDER, MAX_SEASONAL_ORDER = 5, 2
MIN_OBSERVATIONS_FOR_ORDERS = 12
ORDER_CONFIDENCE_LEVEL = 97.5  # above the default 95%, so that a spurious spike rarely adds a term


@dataclass(frozen=True, eq=False, repr=False)
class Correlogram(DiagnosticTable):
    """One row per series and lag. A correlation whose magnitude exceeds `band` is significant."""

    def plot(self, series: Any = None, *, ax: Any = None) -> Figure:
        """Plot the correlations and their significance bands.

        Parameters
        ----------
        series : optional
            The id of the series to plot.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        matplotlib.figure.Figure
            The figure with the plot.
        """
        from skedast.report.diagnostic_plots import plot_correlogram

        return plot_correlogram(self, series, ax)


@dataclass(frozen=True, eq=False, repr=False)
class SuggestedOrders(DiagnosticTable):
    """One row per series, with the suggested ARIMA orders."""

    differenced: Panel = field(kw_only=True)

    def plot(self, series: Any = None, *, ax: Any = None) -> Figure:
        """Plot the ACF and PACF of the differenced series.

        Parameters
        ----------
        series : optional
            The id of the series to plot.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        matplotlib.figure.Figure
            The figure with the plot.
        """
        from skedast.report.diagnostic_plots import plot_orders

        return plot_orders(self, series, ax)


@dataclass(frozen=True, eq=False, repr=False)
class DetectedPeriods(DiagnosticTable):
    """One row per series and detected seasonal period."""

    def plot(self, series: Any = None, *, ax: Any = None) -> Figure:
        """Plot the periodogram, with the detected periods marked.

        Parameters
        ----------
        series : optional
            The id of the series to plot.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        matplotlib.figure.Figure
            The figure with the plot.
        """
        from skedast.report.diagnostic_plots import plot_periodogram

        return plot_periodogram(self, series, ax)


@dataclass(frozen=True, eq=False, repr=False)
class DetectedAnomalies(DiagnosticTable):
    """One row per anomaly: its time and value, its `size` in the units of the series, and its robust z `score`."""

    def summary(self) -> Any:
        """Count the anomalies in each series.

        Returns
        -------
        Frame
            One row per series: the count `found`, and a `status` that reports whether the series was long enough.
        """
        assert self.series is not None
        status = build_diagnostic_status(self.panel, self.panel.observed < anomalies.MIN_OBSERVATIONS)
        counts = np.bincount(self.series, minlength=len(self.panel))
        return self.panel.to_native_frame(self.panel.prepend_ids({"found": counts, **status}))

    def plot(self, series: Any = None, *, ax: Any = None) -> Figure:
        """Plot the series, with the anomalies marked.

        Parameters
        ----------
        series : optional
            The id of the series to plot.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        matplotlib.figure.Figure
            The figure with the plot.
        """
        from skedast.report.diagnostic_plots import plot_anomalies

        return plot_anomalies(self, series, ax)


def acf(
    data: DataLike, lags: int | None = None, level: float = 95, **options: Unpack[DiagnosticOptions]
) -> Correlogram:
    """Compute the autocorrelation function from lag 1, with Bartlett's significance bands.

    Parameters
    ----------
    data : DataLike
        The series, in any form that `read` accepts.
    lags : int, optional
        The maximum lag. The default is max(10 log10(n), 2 * period + 1), limited to n / 2.
    level : float, default 95
        The confidence level of the bands, in percent.
    **options
        `threads` (the thread count) and the keyword arguments of `read`.

    Returns
    -------
    Correlogram
        One row per series and lag, with `acf`, `band` and `significant`.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.acf([1, 2, 3, 4, 5], lags=2).to_frame()["acf"].round(2).to_list()
    [0.4, -0.1]
    """
    return _build_correlogram("acf", data, lags, level, options)


def pacf(
    data: DataLike, lags: int | None = None, level: float = 95, **options: Unpack[DiagnosticOptions]
) -> Correlogram:
    """Compute the partial autocorrelation function by the Yule-Walker equations, with white noise bands.

    Parameters
    ----------
    data : DataLike
        The series, in any form that `read` accepts.
    lags : int, optional
        The maximum lag. The default is max(10 log10(n), 2 * period + 1), limited to n / 2.
    level : float, default 95
        The confidence level of the bands, in percent.
    **options
        `threads` (the thread count) and the keyword arguments of `read`.

    Returns
    -------
    Correlogram
        One row per series and lag, with `pacf`, `band` and `significant`.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.pacf([1, 2, 3, 4, 5], lags=2).to_frame()["pacf"].round(2).to_list()
    [0.4, -0.31]
    """
    return _build_correlogram("pacf", data, lags, level, options)


def compute_correlations_and_bands(
    ragged: Ragged, values: FloatArray, lags: int, level: float, is_partial: bool
) -> ColumnArrays:
    correlations, error = compute_acf(ragged, values, lags), 1 / np.sqrt(ragged.count(values))[:, None]
    if is_partial:
        correlations, error = compute_pacf(correlations), error * np.ones(lags)
    else:
        error = error * np.sqrt(1 + 2 * (np.cumsum(correlations**2, axis=1) - correlations**2))
    return {"values": correlations, "bands": ndtri(0.5 + level / 200) * error}


def _build_correlogram(
    name: str, data: DataLike, lags: int | None, level: float, options: DiagnosticOptions
) -> Correlogram:
    validate_range("`level`, in percent,", level, 1, 99.999)
    panel, threads = read_panel_and_threads(data, options)
    seasonal_lags = 2 * panel.period + 1 if panel.period <= MAX_DEFAULT_PERIOD else 0
    default_lags = np.minimum(np.maximum(10 * np.log10(panel.lengths), seasonal_lags), panel.lengths // 2)
    requested = (
        default_lags if lags is None else np.minimum(validate_integer("lags", lags, 1, MAX_LAGS), panel.lengths - 1)
    )
    lag_counts = np.maximum(requested, 1).astype(np.int64)
    max_lag = int(lag_counts.max())
    if max_lag * len(panel) > MAX_CORRELATION_COUNT:
        raise InputError(
            f"lags={max_lag} for {len(panel):,} series exceeds the limit of {MAX_CORRELATION_COUNT:,} correlations. "
            "Use fewer lags or series."
        )

    def compute_block(block: Panel, ragged: Ragged) -> ColumnArrays:
        return compute_correlations_and_bands(ragged, block.values, max_lag, level, name == "pacf")

    result = run_diagnostic(panel, compute_block, threads)
    series, lag = np.nonzero(np.arange(max_lag) < lag_counts[:, None])
    values, bands = result["values"][series, lag], result["bands"][series, lag]
    columns = {"lag": lag + 1, name: values, "band": bands + 0 * values, "significant": np.abs(values) > bands}
    columns |= build_diagnostic_status(panel, np.isnan(result["values"][:, 0]), series)
    return Correlogram(f"{name.upper()}, with {level:g}% bands", panel, columns, series)


def suggest_orders(data: DataLike, **options: Unpack[DiagnosticOptions]) -> SuggestedOrders:
    """Suggest ARIMA orders from the ACF and PACF of each series, after the differences that it needs.

    An ACF that cuts off at lag q suggests MA(q), and a PACF that cuts off at lag p suggests AR(p). The earlier
    cutoff is selected, or ARMA(1,1) if neither cuts off. The same rule applies to the seasonal lags.

    Parameters
    ----------
    data : DataLike
        The series, in any form that `read` accepts.
    **options
        `threads` (the thread count) and the keyword arguments of `read`.

    Returns
    -------
    SuggestedOrders
        One row per series: `p`, `d`, `q`, `seasonal_p`, `seasonal_d`, `seasonal_q` and the `model` specification.

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> noise = np.random.default_rng(0).normal(size=300)
    >>> sk.suggest_orders(noise.cumsum()).to_frame()["model"][0]
    'arima(order=0,1,0)'
    """
    panel, threads = read_panel_and_threads(data, options)
    period = panel.period if panel.period <= MAX_DEFAULT_PERIOD else 1

    def compute_block(block: Panel, ragged: Ragged) -> ColumnArrays:
        seasonal_d = select_seasonal_difference_order(block, compute_stl_strengths(block)[1])
        values = apply_differences(ragged, block.values, seasonal_d, block.period)
        d = select_difference_order(ragged, values)
        values, lags = apply_differences(ragged, values, d), max(MAX_ORDER, MAX_SEASONAL_ORDER * period)
        correlograms = [
            compute_correlations_and_bands(ragged, values, lags, ORDER_CONFIDENCE_LEVEL, is_partial)
            for is_partial in (True, False)
        ]
        ratios = np.array([result["values"] / result["bands"] for result in correlograms])
        p, q = _select_arma_orders(ratios[..., : min(MAX_ORDER, period - 1) if period > 2 else MAX_ORDER])
        seasonal_p, seasonal_q = _select_arma_orders(ratios[..., period - 1 :: period][..., :MAX_SEASONAL_ORDER])
        orders = {"p": p, "d": d, "q": q, "seasonal_p": seasonal_p * (period > 1)}
        return orders | {"seasonal_d": seasonal_d, "seasonal_q": seasonal_q * (period > 1), "values": values}

    columns = run_diagnostic(panel, compute_block, threads)
    differenced = panel.with_values(columns.pop("values"))
    model_spec = pl.format(
        "arima(order={},{},{}" + (", seasonal={},{},{})" if period > 1 else ")"),
        *list(columns)[: 6 if period > 1 else 3],
    )
    columns["model"] = pl.DataFrame(columns).select(model_spec).to_series()
    columns |= build_diagnostic_status(panel, differenced.observed < MIN_OBSERVATIONS_FOR_ORDERS)
    return SuggestedOrders("Suggested ARIMA orders", panel, columns, differenced=differenced)


def _select_arma_orders(ratios: FloatArray) -> tuple[IntArray, IntArray]:
    """Return p and q. `ratios` holds the PACF and the ACF divided by their bands, as (2, series, lag)."""
    is_significant: BoolArray = np.abs(ratios) > 1
    p, q = np.cumprod(is_significant, axis=2).sum(axis=2)
    is_mixed = np.minimum(p, q) >= max(ratios.shape[2], 3)
    # In a tie, a negative lag-1 autocorrelation indicates a moving average.
    is_ar = ((p < q) & (p > 0)) | (q == 0) | ((p == q) & (ratios[1, :, 0] > 0))
    return np.where(is_mixed, 1, p * is_ar), np.where(is_mixed, 1, q * ~is_ar)


def find_seasons(data: DataLike, **options: Unpack[DiagnosticOptions]) -> DetectedPeriods:
    """Detect the seasonal periods of each series from its periodogram.

    Parameters
    ----------
    data : DataLike
        The series, in any form that `read` accepts.
    **options
        `threads` (the thread count) and the keyword arguments of `read`.

    Returns
    -------
    DetectedPeriods
        One row per series and `period` (in steps), strongest first. `share` is its fraction of the total peak power.

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> noise = np.random.default_rng(0).normal(size=300)
    >>> y = 3 * np.sin(2 * np.pi * np.arange(300) / 12) + noise
    >>> sk.find_seasons(y).to_frame()["period"].to_list()
    [12.0]
    """
    panel, threads = read_panel_and_threads(data, options)

    def compute_block(block: Panel, ragged: Ragged) -> ColumnArrays:
        return dict(zip(("period", "share"), periods.find_periods(ragged, block.values, block.seasons), strict=True))

    result = run_diagnostic(panel, compute_block, threads)
    has_period = ~np.isnan(result["period"])
    series, rank = np.nonzero(has_period | (np.arange(has_period.shape[1]) == 0))
    columns = {name: values[series, rank] for name, values in result.items()}
    columns |= build_diagnostic_status(panel, panel.observed < periods.MIN_OBSERVATIONS, series)
    is_nonseasonal = ~has_period[series, rank] & (columns["status"] == "ok").to_numpy()
    columns["reason"].scatter(np.flatnonzero(is_nonseasonal), "no season stands out")
    return DetectedPeriods("Seasonal periods, in steps", panel, columns, series)


def find_outliers(
    data: DataLike, threshold: float = anomalies.DEFAULT_Z_THRESHOLD, **options: Unpack[DiagnosticOptions]
) -> DetectedAnomalies:
    """Detect values that deviate from the rolling median of the seasonally adjusted series.

    Parameters
    ----------
    data : DataLike
        The series, in any form that `read` accepts.
    threshold : float, default 6
        The robust z-score above which a value is an outlier.
    **options
        `threads` (the thread count) and the keyword arguments of `read`.

    Returns
    -------
    DetectedAnomalies
        One row per outlier: its time and value, its `size` in the units of the series, and its robust z `score`.

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> noise = np.random.default_rng(0).normal(size=300)
    >>> sk.find_outliers(noise + 20 * (np.arange(300) == 100)).to_frame()["time"].to_list()
    [100]
    """
    return _detect_anomalies("Outliers", anomalies.detect_outliers, data, threshold, options)


def find_level_shifts(
    data: DataLike, threshold: float = anomalies.DEFAULT_Z_THRESHOLD, **options: Unpack[DiagnosticOptions]
) -> DetectedAnomalies:
    """Detect abrupt, persistent changes in the level of each series.

    Parameters
    ----------
    data : DataLike
        The series, in any form that `read` accepts.
    threshold : float, default 6
        The robust z-score above which a change in the rolling median is a level shift.
    **options
        `threads` (the thread count) and the keyword arguments of `read`.

    Returns
    -------
    DetectedAnomalies
        One row per shift: the first time and value at the new level, its `size`, and its robust z `score`.

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> noise = np.random.default_rng(0).normal(size=300)
    >>> sk.find_level_shifts(noise + 20 * (np.arange(300) >= 100)).to_frame()["time"].to_list()
    [100]
    """
    return _detect_anomalies("Level shifts", anomalies.detect_level_shifts, data, threshold, options)


def _detect_anomalies(
    title: str,
    detect: Callable[[Panel, float], anomalies.Anomalies],
    data: DataLike,
    threshold: float,
    options: DiagnosticOptions,
) -> DetectedAnomalies:
    validate_range("threshold", threshold, 1, 1e6)
    panel, threads = read_panel_and_threads(data, options)
    result = run_diagnostic(panel, lambda block, _: detect(block, threshold)._asdict(), threads)
    rows = np.flatnonzero(result["scores"])
    columns = {panel.value_name: panel.values[rows], "size": result["sizes"][rows], "score": result["scores"][rows]}
    return DetectedAnomalies(
        title, panel, columns, panel.series_indices[rows], concatenate_ranges(panel.starts, panel.lengths)[rows]
    )
