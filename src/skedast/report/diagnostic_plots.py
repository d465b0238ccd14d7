"""Plots of diagnoses, hypothesis tests and detected structure."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from skedast.data.panel import Panel
from skedast.data.panel_subsets import select_series
from skedast.diagnostics.diagnosis import Diagnosis
from skedast.diagnostics.hypothesis_tests import SIGNIFICANCE_LEVEL, HypothesisTest
from skedast.diagnostics.structure_detection import (
    Correlogram,
    DetectedAnomalies,
    DetectedPeriods,
    SuggestedOrders,
    acf,
    pacf,
)
from skedast.numerics.arrays import FloatArray, average_by_series
from skedast.numerics.ragged import Ragged, fill_nan_with_zero
from skedast.report.plot_style import (
    BLUE,
    DARK_GRAY,
    FIGURE_WIDTH,
    ORANGE,
    RED,
    add_legend,
    configure_time_axis,
    create_axes,
    create_series_axes,
    draw_line,
    prepare_series_data,
    resolve_series_indices,
    set_labels,
)
from skedast.stats.anomalies import MAD_TO_STD
from skedast.stats.medians import compute_rolling_median
from skedast.stats.prewhitening import prewhiten_series

MAX_LABELED_SERIES = 30


def plot_p_values(test: HypothesisTest, ax: Any) -> Figure:
    figure, (subplot,) = create_axes(ax, 1, figsize=(9, 1.6 + 0.25 * min(len(test.panel), MAX_LABELED_SERIES)))
    p_values = test.columns["p_value"]
    if len(p_values) > MAX_LABELED_SERIES:
        subplot.hist(p_values[~np.isnan(p_values)], bins=np.linspace(0, 1, 21).tolist(), color=BLUE)
    else:
        subplot.scatter(p_values, range(len(p_values)), color=BLUE, clip_on=False, zorder=3)
        names = [test.panel.get_series_name(index) for index in range(len(p_values))]
        subplot.set_yticks(range(len(names)), names, parse_math=False)
        subplot.set_ylim(len(names) - 0.5, -0.5)
    subplot.axvspan(0, SIGNIFICANCE_LEVEL, color=RED, alpha=0.2, linewidth=0, label="rejected")
    subplot.set_xlim(0, 1)
    set_labels(
        subplot,
        test.title.partition(".")[0],
        x=f"p-value, if {test.null}",
        y="series" * (len(p_values) > MAX_LABELED_SERIES),
    )
    add_legend(subplot)
    return figure


def _draw_correlations(ax: Axes, correlogram: Correlogram, index: int, title: str) -> None:
    rows = correlogram.series == index
    name = list(correlogram.columns)[1]
    lags, values, band = (correlogram.columns[column][rows] for column in ("lag", name, "band"))
    ax.fill_between(lags, -band, band, color=BLUE, alpha=0.2, linewidth=0, step="mid")
    ax.vlines(
        lags, 0, values, color=[BLUE if is_outside else DARK_GRAY for is_outside in np.abs(values) > band], linewidth=2
    )
    ax.axhline(0, color=DARK_GRAY, linewidth=0.6)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    set_labels(ax, title, x="lag", y=name.upper())


def plot_correlogram(correlogram: Correlogram, series: Any, ax: Any) -> Figure:
    figure, axes = create_series_axes(correlogram.panel, series, ax)
    for index, (subplot,) in axes.items():
        _draw_correlations(subplot, correlogram, index, correlogram.panel.get_series_name(index))
    return figure


def plot_orders(orders: SuggestedOrders, series: Any, ax: Any) -> Figure:
    figure, axes = create_series_axes(orders.panel, series, ax, axes_per_series=2)
    for index, (upper, lower) in axes.items():
        single = select_series(orders.differenced, np.array([index]))
        _draw_correlations(upper, acf(single), 0, f"{single.get_series_name(0)}: {orders.columns['model'][index]}")
        _draw_correlations(lower, pacf(single), 0, "")
    return figure


def plot_periodogram(seasons: DetectedPeriods, series: Any, ax: Any) -> Figure:
    figure, axes = create_series_axes(seasons.panel, series, ax)
    for index, (subplot,) in axes.items():
        single = select_series(seasons.panel, np.array([index]))
        ragged = Ragged(single.offsets)
        differences = fill_nan_with_zero(ragged.standardize(ragged.diff(single.values)))
        power = np.abs(np.fft.rfft(differences)[1:]) ** 2 / len(differences)
        subplot.semilogx(len(differences) / np.arange(1, len(power) + 1), power, color=DARK_GRAY, linewidth=0.8)
        for period in seasons.columns["period"][seasons.series == index]:
            if not np.isnan(period):
                subplot.axvline(period, color=ORANGE, linewidth=4, alpha=0.6, zorder=0, label=f"period {period:g}")
        subplot.xaxis.set_major_formatter(ticker.ScalarFormatter())
        set_labels(subplot, single.get_series_name(0), x="period, in steps", y="power of the changes")
        if subplot.get_legend_handles_labels()[0]:
            add_legend(subplot)
    return figure


def plot_anomalies(events: DetectedAnomalies, series: Any, ax: Any) -> Figure:
    panel = events.panel
    assert events.series is not None and events.positions is not None
    if series is None and len(events.series):  # default to the series that have anomalies
        series = [
            panel.get_series_name(index) for index in np.unique(events.series)[: 4 if ax is None else np.size(ax)]
        ]
    figure, axes = create_series_axes(panel, series, ax)
    for index, (subplot,) in axes.items():
        times, values = prepare_series_data(subplot, panel, index, [panel.values])
        draw_line(subplot, times, values)
        rows = events.series == index
        points = (configure_time_axis(subplot, panel, events.positions[rows]), events.columns[panel.value_name][rows])
        subplot.scatter(*points, color=RED, zorder=3, label=events.title.lower())
        set_labels(subplot, panel.get_series_name(index), y=panel.value_name)
        add_legend(subplot)
    return figure


def plot_diagnosis(diagnosis: Diagnosis, series: Any, ax: Any) -> Figure:
    index, panel = resolve_series_indices(diagnosis.panel, series, 1)[0], diagnosis.panel
    single = select_series(panel, np.array([index]))
    period = int(diagnosis.details["period"][index])
    single = single if period == single.period else replace(single, seasons=(period,))
    ragged = Ragged(single.offsets)
    if diagnosis.errors is None:
        with np.errstate(divide="ignore", invalid="ignore"):
            errors = prewhiten_series(single, ragged, single.values).errors
    else:
        errors = diagnosis.errors[panel.offsets[index] : panel.offsets[index + 1]]
    std = _estimate_local_std(ragged, errors)

    figure, (value_ax, error_ax, acf_ax, abs_acf_ax) = create_axes(ax, 4)
    times, values = prepare_series_data(value_ax, single, 0, [single.values])
    draw_line(value_ax, times, values)
    set_labels(value_ax, diagnosis.explain(panel.get_series_name(index)).partition("\n")[0], y=panel.value_name)
    error_ax.sharex(value_ax)
    error_ax.fill_between(times, -2 * std, 2 * std, color=BLUE, alpha=0.2, lw=0, label="±2 local std. dev.")
    draw_line(error_ax, times, errors, width=0.7)
    set_labels(error_ax, "One-step errors" if diagnosis.errors is None else "Standardised residuals")
    add_legend(error_ax)
    if diagnosis.errors is None:
        _draw_correlations(acf_ax, acf(single), 0, "Autocorrelation of the values")
    else:
        _draw_correlations(acf_ax, acf(single.with_values(errors)), 0, "Autocorrelation of the residuals")
    _draw_correlations(abs_acf_ax, acf(single.with_values(np.abs(errors))), 0, "Autocorrelation of the errors' sizes")
    return figure


def plot_recommendation(single: Panel, before: FloatArray, after: FloatArray, remedy: str, ax: Any) -> Figure:
    """Plot one series' rolling volatility without and with `remedy`, each relative to its own mean."""
    figure, axes = create_axes(ax, 2, figsize=(FIGURE_WIDTH, 4))
    axes[1].sharey(axes[0])
    for subplot, errors, title, color in zip(
        axes, (before, after), ("Before", f"After {remedy}"), (ORANGE, BLUE), strict=True
    ):
        std = _estimate_local_std(Ragged(single.offsets), errors)
        mean_std = average_by_series(std, single.offsets)[0] or 1.0
        times, relative = prepare_series_data(subplot, single, 0, [std / mean_std])
        draw_line(subplot, times, relative, color, width=1.4)
        subplot.axhline(1, color=DARK_GRAY, linewidth=0.6, linestyle="--")
        set_labels(subplot, title, y="volatility / its mean")
    axes[0].set_ylim(bottom=0)
    return figure


def _estimate_local_std(ragged: Ragged, errors: FloatArray) -> FloatArray:
    half_window = int(np.clip(len(errors) // 20, 5, 50))
    return MAD_TO_STD * compute_rolling_median(ragged, np.abs(errors), half_window, half_window)
