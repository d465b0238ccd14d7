"""Plots of backtest results."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from skedast.evaluation.error_scales import REGIMES
from skedast.evaluation.model_comparison import CONFIDENCE_LEVEL, ModelComparison
from skedast.report.plot_style import (
    COLORS,
    DARK_GRAY,
    FIGURE_WIDTH,
    MAX_LABEL_LENGTH,
    add_legend,
    create_axes,
    set_labels,
)

TOP_MODEL_COUNT = 4


def plot_backtest(comparison: ModelComparison, ax: Any) -> Figure:
    ranking, losses, name = comparison.ranking, comparison.losses, comparison.metric.upper()
    labels, heights = [comparison.labels[index] for index in ranking], [0.8 + 0.22 * len(ranking), 2.4]
    figure, (difference_ax, coverage_ax, step_ax, regime_ax) = create_axes(
        ax, 2, 2, figsize=(FIGURE_WIDTH + 1, sum(heights) + 1.4), height_ratios=heights
    )
    rows, (difference, margin) = np.arange(len(ranking)), comparison.difference_intervals
    colors = [*COLORS[:TOP_MODEL_COUNT], *[DARK_GRAY] * len(rows)][: len(rows)]
    difference_ax.hlines(rows, difference - margin, difference + margin, colors, linewidth=1.2)
    difference_ax.scatter(difference, rows, color=colors, zorder=3)
    difference_ax.axvline(0, color=DARK_GRAY, linewidth=0.6)
    names = [text[: MAX_LABEL_LENGTH // 2] for text in labels]
    difference_ax.set_yticks(rows, names, parse_math=False)
    set_labels(difference_ax, f"Gap to the best, with its {CONFIDENCE_LEVEL:.0%} interval", x=name)
    _draw_model_coverage(coverage_ax, comparison, colors)
    if (
        coverage_ax.get_position().y1 <= difference_ax.get_position().y0
    ):  # stacked vertically, so it needs its own tick labels
        coverage_ax.set_yticks(rows, names, parse_math=False)
    for subplot in (difference_ax, coverage_ax):
        subplot.set_ylim(len(rows) - 0.4, -0.6)

    metric_index = losses.metrics.names.index(comparison.metric)
    by_step, by_regime = (
        losses.compute_means(by)[ranking[:TOP_MODEL_COUNT], metric_index] for by in ("step", "regime")
    )
    for index, (curve, bars) in enumerate(zip(by_step, by_regime, strict=True)):
        marker, zorder = "." * (len(curve) < 40), 2 + TOP_MODEL_COUNT - index  # draw the best on top
        step_ax.plot(np.arange(len(curve)) + 1, curve, color=colors[index], marker=marker, zorder=zorder)
        offset = 0.2 * (index - (len(by_step) - 1) / 2)
        regime_ax.bar(np.arange(len(REGIMES)) + offset, np.nan_to_num(bars), 0.18, color=colors[index])
    step_ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    regime_ax.set_xticks(range(len(REGIMES)), REGIMES)
    set_labels(step_ax, "The leaders, by step", x="step", y=name)
    set_labels(regime_ax, "By volatility before the origin", y=name)
    return figure


def _draw_model_coverage(ax: Axes, comparison: ModelComparison, colors: list[str]) -> None:
    metrics, rows = comparison.losses.metrics, np.arange(len(colors))
    means = comparison.losses.compute_means("model")[comparison.ranking, :, 0]
    for index, (level, name) in enumerate(zip(metrics.levels, metrics.coverage_names, strict=True)):
        covered = 100 * means[:, metrics.names.index(name)]
        ax.axvline(level, color=DARK_GRAY, linewidth=0.6, linestyle="--")
        ax.hlines(rows + 0.15 * index, level, covered, colors, linewidth=0.8)
        ax.scatter(covered, rows + 0.15 * index, color=colors, marker="osD^"[index % 4], s=20, zorder=3)
    ax.set_yticks(rows, [""] * len(rows))
    set_labels(ax, "Coverage, from each stated level", x="percent")


def plot_coverage(comparison: ModelComparison, ax: Any) -> Figure:
    """Plot the best model's interval coverage by step and by regime."""
    (figure, axes), metrics = create_axes(ax, 2), comparison.losses.metrics
    for subplot, by in zip(axes, ("step", "regime"), strict=True):
        means = comparison.losses.compute_means(by)[comparison.ranking[0]]
        positions = np.arange(means.shape[-1]) + 1
        for level, name, color in zip(metrics.levels, metrics.coverage_names, cycle(COLORS)):
            subplot.axhline(level, color=color, linewidth=0.8, linestyle="--")
            covered, marker = 100 * means[metrics.names.index(name)], "o" * (len(positions) < 40)
            subplot.plot(positions, covered, color=color, marker=marker, markersize=4, label=f"{level:g}%")
        set_labels(subplot, f"By {by}", x="step" * (by == "step"), y="percent covered")
    axes[0].xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    axes[1].set_xticks(np.arange(len(REGIMES)) + 1, REGIMES)
    add_legend(axes[0])
    return figure
