"""Plots of series, splits, components and histograms."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from skedast.data.components import Components
from skedast.data.panel import Panel
from skedast.data.splitting import Split
from skedast.distributions.families import FAMILIES
from skedast.report.plot_style import (
    BLUE,
    COLORS,
    DARK_GRAY,
    FIGURE_WIDTH,
    LIGHT_GRAY,
    ORANGE,
    add_legend,
    create_axes,
    create_series_axes,
    draw_line,
    prepare_series_data,
    resolve_series_indices,
    set_labels,
)
from skedast.stats.distribution_selection import NO_FAMILY
from skedast.stats.histogram import Histogram

MAX_SUBPLOT_COLUMNS = 4
COMPONENT_HEIGHT = 1.6  # inches
UNSTACKED_COLUMNS = ("trend", "adjusted", "weight")  # the trend is drawn over the values


def plot_panel(panel: Panel, series: Any, ax: Any) -> Figure:
    figure, axes = create_series_axes(panel, series, ax)
    for index, (subplot,) in axes.items():
        _draw_values(subplot, panel, index)
    return figure


def plot_split(split: Split, series: Any, ax: Any) -> Figure:
    panel = split.panel
    figure, axes = create_series_axes(panel, series, ax)
    for index, (subplot,) in axes.items():
        (times, values), train_length = (
            prepare_series_data(subplot, panel, index, [panel.values]),
            split.train_lengths[index],
        )
        draw_line(subplot, times[:train_length], values[:train_length], name="train")
        draw_line(subplot, times[train_length:], values[train_length:], ORANGE, "test")
        set_labels(subplot, panel.get_series_name(index), y=panel.value_name)
    add_legend(next(iter(axes.values()))[0])
    return figure


def plot_components(result: Components, series: Any, ax: Any) -> Figure:
    plotters = {
        "together": _plot_overlaid,
        "fillings": _plot_overlaid,
        "stacked": _plot_stacked,
        "scatter": _plot_lag_scatter,
    }
    return plotters[result.plot_kind](result, series, ax)


def _draw_values(ax: Axes, panel: Panel, index: int) -> None:
    times, values = prepare_series_data(ax, panel, index, [panel.values])
    draw_line(ax, times, values, name="values", width=0.8)
    set_labels(ax, panel.get_series_name(index), y=panel.value_name)


def _plot_overlaid(result: Components, series: Any, ax: Any) -> Figure:
    panel = result.panel
    figure, axes = create_series_axes(panel, series, ax)
    for index, (subplot,) in axes.items():
        _draw_values(subplot, panel, index)
        times, values, *columns = prepare_series_data(subplot, panel, index, [panel.values, *result.columns.values()])
        is_missing = np.isnan(values)
        for name, column, color in zip(result.columns, columns, COLORS, strict=False):
            if result.plot_kind == "together":
                draw_line(subplot, times, column, color, name, width=1.4)
                continue
            # Connect each run of imputed values to the observations on both sides.
            joined = np.where(np.convolve(is_missing, np.ones(3))[1:-1] > 0, column, np.nan)
            marked = np.flatnonzero(is_missing).tolist()
            subplot.plot(times, joined, ".-", color=color, label=name, lw=0.8, markevery=marked, zorder=1.9)
    add_legend(next(iter(axes.values()))[0])
    return figure


def _plot_stacked(result: Components, series: Any, ax: Any) -> Figure:
    panel, names = result.panel, [name for name in result.columns if name not in UNSTACKED_COLUMNS]
    rows = 1 + len(names)
    indices = resolve_series_indices(panel, series, 1 if ax is None else max(np.size(ax) // rows, 1))
    figure, axes = create_axes(
        ax, rows * len(indices), figsize=(FIGURE_WIDTH, 0.6 + COMPONENT_HEIGHT * rows * len(indices))
    )
    for i, index in enumerate(indices):
        top, *lower = axes[i * rows : (i + 1) * rows]
        _draw_values(top, panel, index)
        times, *columns = prepare_series_data(top, panel, index, list(result.columns.values()))
        components = dict(zip(result.columns, columns, strict=True))
        if "trend" in components:
            draw_line(top, times, components["trend"], ORANGE, "trend", width=1.6)
            add_legend(top)
        for subplot, name in zip(lower, names, strict=True):
            subplot.sharex(top)
            draw_line(subplot, times, components[name], BLUE, width=0.8)
            set_labels(subplot, y=name)
    return figure


def _plot_lag_scatter(result: Components, series: Any, ax: Any) -> Figure:
    panel, lags = result.panel, len(result.columns)
    indices = resolve_series_indices(panel, series, 1 if ax is None else max(np.size(ax) // lags, 1))
    count = lags * len(indices)
    columns = min(lags, MAX_SUBPLOT_COLUMNS) if ax is None else 1
    rows = math.ceil(count / columns)
    figure, axes = create_axes(ax, rows, columns, figsize=(0.4 + 2.2 * columns, 0.3 + 2.3 * rows))
    for i, subplot in enumerate(axes[:count]):
        index, (name, lagged) = indices[i // lags], list(result.columns.items())[i % lags]
        span = slice(panel.offsets[index], panel.offsets[index + 1])
        subplot.plot(lagged[span], panel.values[span], ".", color=BLUE, markersize=4, alpha=0.6)
        subplot.plot(*[[panel.minima[index], panel.maxima[index]]] * 2, color=DARK_GRAY, linewidth=0.6)
        title = panel.get_series_name(index) * (i % lags == 0)
        set_labels(subplot, title, name.replace("_", " "), panel.value_name * (i % columns == 0))
    for unused in axes[count:]:
        unused.remove()
    return figure


def plot_histogram(result: Histogram, series: Any, ax: Any) -> Figure:
    panel = result.panel
    figure, axes = create_series_axes(panel, series, ax)
    for index, (subplot,) in axes.items():
        span = slice(result.bins.offsets[index], result.bins.offsets[index + 1])
        low, high, count, expected = (column[span] for column in result.columns.values())
        subplot.bar(low, count, high - low, align="edge", color=BLUE, alpha=0.6, edgecolor=LIGHT_GRAY, linewidth=0.5)
        if (family := result.selected_family.family[index]) != NO_FAMILY:
            subplot.plot((low + high) / 2, expected, ".-", color=ORANGE, label=FAMILIES[family])
            add_legend(subplot)
        set_labels(subplot, panel.get_series_name(index), panel.value_name, "count")
    return figure
