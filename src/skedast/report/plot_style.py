"""Colors, layout, labels and time axes shared by all plots."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from skedast.data.panel import Panel
from skedast.errors import InputError, format_count
from skedast.numerics.arrays import FloatArray, IntArray

# The Okabe-Ito palette, which is distinguishable with the common types of color blindness.
DARK_GRAY, BLUE, ORANGE, GREEN, RED, PURPLE, SKY_BLUE = (
    "#333333",
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
)
COLORS = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY_BLUE)
LIGHT_GRAY = "#DDDDDD"
FIGURE_WIDTH, ROW_HEIGHT = 9.0, 2.4  # inches
MAX_AXES_COUNT = 60
MAX_LABEL_LENGTH = 80


def resolve_series_indices(panel: Panel, series: Any, default_count: int) -> list[int]:
    """Return the indices of `series`, or of the first `default_count` series if it is None."""
    if series is None:
        return list(range(min(len(panel), default_count)))
    is_collection = isinstance(series, list | set | np.ndarray) or (isinstance(series, tuple) and panel.ids.width < 2)
    return [panel.find_series(name) for name in (series if is_collection else [series])]


def create_axes(ax: Any, rows: int, columns: int = 1, **layout: Any) -> tuple[Figure, list[Axes]]:
    """Return the figure and its axes in row-major order. `ax` is None, an empty Figure, or existing Axes."""
    count = rows * columns
    if not 0 < count <= MAX_AXES_COUNT:
        raise InputError(f"A figure must have 1 to {MAX_AXES_COUNT} plots, got {count:,}. Change the series to plot.")
    size = layout.pop("figsize", (FIGURE_WIDTH, 0.6 + ROW_HEIGHT * rows))
    if isinstance(ax, Figure):
        ax.set_size_inches(size)
        ax = ax.subplots(rows, columns, **layout)
    elif ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(rows, columns, figsize=size, layout="constrained", **layout)[1]
    axes = list(np.ravel(ax))
    if len(axes) != count:
        raise InputError(
            f"This figure has {format_count(count, 'plot')}, but `ax` has {len(axes)}. Pass one Axes per plot, "
            "or select fewer series."
        )
    for subplot in axes:
        subplot.spines[["top", "right"]].set_visible(False)
        subplot.grid(axis="y", color=LIGHT_GRAY, linewidth=0.6)
        subplot.set_axisbelow(True)
    return axes[0].figure, axes


def create_series_axes(
    panel: Panel, series: Any, ax: Any, axes_per_series: int = 1
) -> tuple[Figure, dict[int, list[Axes]]]:
    """Return the figure, and `axes_per_series` vertically stacked axes for each selected series index."""
    default_count = max(4 // axes_per_series, 1) if ax is None else max(np.size(ax) // axes_per_series, 1)
    indices = list(dict.fromkeys(resolve_series_indices(panel, series, default_count)))
    figure, axes = create_axes(ax, len(indices) * axes_per_series)
    return figure, {index: axes[i * axes_per_series : (i + 1) * axes_per_series] for i, index in enumerate(indices)}


def set_labels(ax: Axes, title: str = "", x: str = "", y: str = "") -> None:
    """Set the title and axis labels as plain text, because they contain names from the data."""
    plain_text: dict[str, Any] = {"parse_math": False, "usetex": False}
    ax.set_title(title[:MAX_LABEL_LENGTH], loc="left", fontsize=11, **plain_text)
    ax.set_xlabel(x[:MAX_LABEL_LENGTH], **plain_text)
    ax.set_ylabel(y[:MAX_LABEL_LENGTH], **plain_text)


def add_legend(ax: Axes) -> None:
    """Add a one-row legend above the plot, where it hides no data."""
    handles, names = ax.get_legend_handles_labels()
    legend = ax.legend(
        handles, names, loc="lower right", bbox_to_anchor=(1, 1), ncols=len(names), frameon=False,
        fontsize=9, borderaxespad=0, handlelength=1.4, columnspacing=1.2,
    )  # fmt: skip
    for text in legend.get_texts():
        text.set_parse_math(False)


def configure_time_axis(ax: Axes, panel: Panel, positions: IntArray) -> Any:
    """Set the tick locator and formatter of the x axis, and return the local times of `positions`."""
    times = panel.calendar.get_clock_times(positions)
    if times.dtype.is_integer():
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        return times.to_numpy()
    locator: Any = dates.AutoDateLocator()  # type: ignore[no-untyped-call]
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    return times.to_numpy()


def prepare_series_data(ax: Axes, panel: Panel, index: int, columns: Sequence[FloatArray], start: int = 0) -> list[Any]:
    """Return the times of series `index` from step `start`, then its slice of each array in `columns`."""
    times = configure_time_axis(ax, panel, panel.starts[index] + np.arange(start, panel.lengths[index]))
    return [times, *(column[panel.offsets[index] + start : panel.offsets[index + 1]] for column in columns)]


def draw_line(
    ax: Axes, times: Any, values: FloatArray, color: str = DARK_GRAY, name: str = "", width: float = 1.0
) -> None:
    """Draw a line, with a marker on each value between two NaNs, which would otherwise be invisible."""
    is_missing = np.isnan(np.pad(values, 1, constant_values=np.nan))
    isolated = np.flatnonzero(is_missing[:-2] & ~is_missing[1:-1] & is_missing[2:]).tolist()
    marker = "." if isolated else None
    ax.plot(times, values, color=color, label=name, linewidth=width, marker=marker, markevery=isolated)
