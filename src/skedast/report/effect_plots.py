"""Plots of covariate effects and model components."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from skedast.distributions.interval_levels import get_interval_column_names
from skedast.models.additive.bases import build_history_inputs
from skedast.numerics.arrays import FloatArray
from skedast.report.plot_style import (
    BLUE,
    DARK_GRAY,
    FIGURE_WIDTH,
    GREEN,
    ORANGE,
    add_legend,
    create_axes,
    draw_line,
    prepare_series_data,
    set_labels,
)

if TYPE_CHECKING:
    from skedast.analysis.effect_results import Effects

ROW_HEIGHT, PLOTTED_CYCLE_COUNT, MAX_CYCLE_COUNT = 1.7, 4, 30
MAX_TERM_COUNT, MAX_TERM_LABEL_LENGTH = 40, 40


def plot_effects(effects: Effects, series: Any, ax: Any) -> Figure:
    panel, index, level = effects.panel, effects.resolve_series_index(series), max(effects.levels, default=95)
    low, high = get_interval_column_names(level)
    table = effects.build_component_table(level, index).partition_by("component", "acts", as_dict=True)
    components = {key: component for key, component in table.items() if key not in (("mean", ""), ("deviation", ""))}
    figure, (value_ax, *axes) = create_axes(
        ax, len(components) + 1, figsize=(FIGURE_WIDTH, 1 + ROW_HEIGHT * (len(components) + 1))
    )
    band, (times, y) = effects.band(index, level), prepare_series_data(value_ax, panel, index, [panel.values])
    value_ax.fill_between(times, band[low], band[high], color=BLUE, alpha=0.3, linewidth=0, label=f"{level:g}% band")
    value_ax.plot(times, y, ".", color=DARK_GRAY, markersize=2, label="values")
    is_outside = (y < band[low]) | (y > band[high])
    value_ax.plot(times[is_outside], y[is_outside], ".", color=ORANGE, markersize=4, label="outside")
    set_labels(value_ax, panel.get_series_name(index))
    add_legend(value_ax)
    periods = {
        block.term: block.scale for block in effects.get_inference(index).posterior.mean_blocks if block.harmonics
    }
    curves, covariates = effects.get_spline_terms(index), build_history_inputs(panel, index)[0].covariates
    for subplot, ((name, acts), component) in zip(axes, components.items(), strict=True):
        if name in curves:
            _draw_curve(subplot, covariates[curves[name]], component["estimate", low, high].to_numpy())
            set_labels(subplot, f"{name} {acts}", x=curves[name])
            continue
        is_dense = len(y) > MAX_CYCLE_COUNT * periods.get(name, np.inf)  # the cycles would be too narrow to see
        start = len(y) - round(PLOTTED_CYCLE_COUNT * periods[name]) if is_dense else 0
        (times,), component = prepare_series_data(subplot, panel, index, [], start), component[start:]
        color = BLUE if acts or name == "trend" else GREEN
        subplot.fill_between(
            times, component[low].to_numpy(), component[high].to_numpy(), color=color, alpha=0.3, linewidth=0
        )
        draw_line(subplot, times, component["estimate"].to_numpy(), color)
        set_labels(subplot, f"{name} {acts}".strip() + f" (last {PLOTTED_CYCLE_COUNT} cycles)" * is_dense)
    return figure


def _draw_curve(ax: Axes, x: FloatArray, estimates: FloatArray) -> None:
    """Draw a spline effect against its covariate `x`. `estimates` has shape (step, 3): estimate, lower, upper."""
    values, steps = np.unique(x, return_index=True)
    estimate, low, high = estimates[steps].T
    ax.fill_between(values, low, high, color=BLUE, alpha=0.3, linewidth=0)
    ax.plot(values, estimate, color=BLUE, linewidth=1)


def plot_terms(terms: list[str], estimates: FloatArray, target: str, ax: Any) -> Figure:
    """Plot the first MAX_TERM_COUNT terms. `estimates` has shape (3, term): estimate, lower, upper."""
    terms, (estimate, low, high) = terms[:MAX_TERM_COUNT], estimates[:, :MAX_TERM_COUNT]
    figure, (subplot,) = create_axes(ax, 1, figsize=(FIGURE_WIDTH, 0.9 + 0.35 * len(terms)))
    rows = np.arange(len(terms))
    subplot.hlines(rows, low, high, BLUE, linewidth=2)
    subplot.plot(estimate, rows, "o", color=BLUE)
    subplot.axvline(0, color=DARK_GRAY, linewidth=0.6)
    subplot.set_yticks(rows, [term[:MAX_TERM_LABEL_LENGTH] for term in terms], parse_math=False)
    subplot.set_ylim(len(terms) - 0.5, -0.5)
    set_labels(subplot, x=f"change in {target}")
    return figure
