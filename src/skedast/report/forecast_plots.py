"""Plots of forecasts and fits."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from skedast.core.fit import Fit
from skedast.data.panel import Panel
from skedast.distributions.forecast import Forecast
from skedast.distributions.horizon_total import count_covered_steps
from skedast.distributions.interval_levels import LevelsLike, validate_levels
from skedast.report.plot_style import (
    BLUE,
    DARK_GRAY,
    ORANGE,
    SKY_BLUE,
    add_legend,
    configure_time_axis,
    create_series_axes,
    draw_line,
    prepare_series_data,
    set_labels,
)

HISTORY_HORIZON_RATIO, MIN_PLOTTED_HISTORY, MAX_HISTORICAL_TOTALS = 4, 60, 24


def plot_forecast(forecast: Forecast, series: Any, levels: LevelsLike | None, ax: Any) -> Figure:
    panel = forecast.panel
    widest_first = sorted(forecast.levels if levels is None else validate_levels(levels), reverse=True)
    figure, axes = create_series_axes(panel, series, ax)
    step_counts, is_total = count_covered_steps(forecast), forecast.joint.step_count < forecast.horizon
    for i, (index, (subplot,)) in enumerate(axes.items()):
        rows = np.flatnonzero(forecast.origins.series == index).tolist()
        summed_steps = int(step_counts[rows[0]] if rows else step_counts.max())
        origin = forecast.origins.lengths[rows[0]] if rows else panel.lengths[index]
        if is_total:
            _draw_historical_totals(subplot, panel, index, origin, summed_steps)
        else:
            start = max(origin - max(HISTORY_HORIZON_RATIO * forecast.horizon, MIN_PLOTTED_HISTORY), 0)
            times, values = prepare_series_data(subplot, panel, index, [panel.values], start)
            draw_line(subplot, times, values, name="history")
        for row in rows:
            _draw_fan_chart(subplot, forecast, row, widest_first, has_label=row == rows[0])
        set_labels(
            subplot, panel.get_series_name(index), y=panel.value_name + f", {summed_steps}-step total" * is_total
        )
        if i == 0:
            add_legend(subplot)
    return figure


def _draw_historical_totals(ax: Axes, panel: Panel, index: int, origin: int, horizon: int) -> None:
    """Draw sums of `horizon` steps before `origin`, dated at their last step. Sums with a NaN are omitted."""
    start = origin - horizon * min(origin // horizon, MAX_HISTORICAL_TOTALS)
    if start < origin:
        times, values = (
            array[: origin - start] for array in prepare_series_data(ax, panel, index, [panel.values], start)
        )
        draw_line(ax, times[horizon - 1 :: horizon], values.reshape(-1, horizon).sum(axis=1), name="earlier totals")


def _draw_fan_chart(ax: Axes, forecast: Forecast, row: int, levels: list[float], has_label: bool) -> None:
    panel, origins, steps = forecast.panel, forecast.origins, forecast.joint.step_count
    end = panel.starts[origins.series[row]] + origins.lengths[row] + count_covered_steps(forecast)[row]
    times = configure_time_axis(ax, panel, np.arange(end - steps, end))
    _, median, *bounds = (column[0] for column in forecast.columns(levels, slice(row, row + 1)).values())
    draw_line(ax, times, median, BLUE, "median" * has_label, width=1.6)
    for i, level in enumerate(levels):
        style = {"color": BLUE, "alpha": 0.15 + 0.25 * i / len(levels), "label": f"{level:g}%" * has_label}
        draw: Any = ax.fill_between if steps > 1 else ax.vlines
        draw(times, *bounds[2 * i : 2 * i + 2], linewidth=0 if steps > 1 else 8, **style)


def plot_fit(fit: Fit, series: Any, ax: Any) -> Figure:
    panel, (mean, stds) = fit.panel, fit.one_step_forecast
    figure, axes = create_series_axes(panel, series, ax, axes_per_series=2)
    for i, (index, (upper, lower)) in enumerate(axes.items()):
        times, values, fitted, std = prepare_series_data(upper, panel, index, [panel.values, mean, stds])
        draw_line(upper, times, values, name="values")
        draw_line(upper, times, fitted, ORANGE, "one-step forecast")
        set_labels(upper, panel.get_series_name(index), y=panel.value_name)
        lower.sharex(upper)
        # The band is drawn on top, because the residuals of a long series would hide it.
        lower.fill_between(times, -2 * std, 2 * std, color=SKY_BLUE, alpha=0.45, lw=0, zorder=3, label="±2 std. dev.")
        draw_line(lower, times, values - fitted, DARK_GRAY, width=0.8)
        set_labels(lower, y="residual")
        if i == 0:
            add_legend(upper)
            add_legend(lower)
    return figure
