"""The HTML report of a backtest or an evaluation."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from skedast.evaluation.backtest import Backtest
from skedast.evaluation.model_comparison import ModelComparison, select_primary_columns
from skedast.evaluation.scores import LOSS_NAMES
from skedast.report.backtest_plots import plot_backtest, plot_coverage
from skedast.report.page import (
    Chart,
    Page,
    ReportTable,
    Section,
    argsort_by_priority,
    drop_blank_columns,
    format_number,
    select_charted_series,
)
from skedast.report.plot_style import create_axes
from skedast.report.series_plots import plot_panel

RANKING_CAPTION = (
    "A gap whose interval includes zero is not statistically significant. Coverage should sit on the "
    "dashed lines. The leaders keep their colors in these four plots."
)
COVERAGE_CAPTION = (
    "The fraction of actual values in each of the best model's intervals, which should follow the dashed lines. "
    "A regime is how volatile the series was just before the forecast."
)
RISK_CAPTION = (
    "A breach is a loss beyond the value at risk. A small p-value says that breaches came too often or too "
    "seldom, or in runs. A shortfall ratio over 1 says that they were worse than expected."
)
SCORES_CAPTION = (
    "Lower scores are better. SQL is the scaled quantile loss, which judges the whole distribution; MASE "
    "judges the center and MSIS the interval. Cover is the fraction of values inside an interval. "
    "WAPE is the total absolute error, and bias_pct the total signed error, in percent of the total actual value."
)


def build_backtest_page(comparison: ModelComparison) -> Page:
    panel, aggregated, best, metric_name = (
        comparison.panel,
        comparison.losses,
        comparison.ranking[0],
        comparison.metric.upper(),
    )
    metrics, means = aggregated.metrics, aggregated.compute_means("model")[best, :, 0]
    summary = comparison.explain().splitlines()
    covered = [
        f"its {level:g}% intervals held {coverage:.1%}"
        for level, column in zip(metrics.levels, metrics.coverage_names, strict=True)
        if not np.isnan(coverage := means[metrics.names.index(column)])
    ]
    summary[1:1] = [f"Of the actual values, {' and '.join(covered)}."] * bool(covered)
    summary[1:1] = ["SQL is the scaled quantile loss: the error of the whole forecast range."] * (metric_name == "SQL")
    by_series = aggregated.compute_means("series")[best]
    losses = by_series[LOSS_NAMES.index(comparison.metric)]
    order = argsort_by_priority(np.zeros(len(panel), bool), losses)
    tables = [
        ReportTable(
            "The ranking",
            SCORES_CAPTION,
            select_primary_columns(comparison.to_polars("model"), comparison.metric),
            True,
        )
    ]
    if comparison.by not in ("model", "series"):
        grouped = select_primary_columns(comparison.to_polars(comparison.by), comparison.metric)
        tables.append(ReportTable("By group", "The gap is to the best model in each group.", grouped, True))
    if isinstance(comparison, Backtest) and comparison.risk_table is not None:
        tables.append(ReportTable("Value at risk", RISK_CAPTION, comparison.risk_table, True))
    if len(panel) > 1:
        names = dict.fromkeys([comparison.metric, "mase", "wape", "bias_pct", *metrics.coverage_names])
        frame = panel.prepend_ids({name: by_series[metrics.names.index(name)] for name in names})
        caption = f"The scores of {comparison.best}, worst first."
        tables.append(ReportTable("Every series", caption, drop_blank_columns(frame)[order]))

    def iter_sections() -> Iterator[Section]:
        heights = [0.9 + 0.26 * len(comparison.ranking)] * 2 + [2.2] * 2
        layout: dict[str, Any] = {"figsize": (9, sum(heights) + 0.6), "height_ratios": heights}
        charts = [
            Chart("Ranking", RANKING_CAPTION, lambda fig: plot_backtest(comparison, create_axes(fig, 4, **layout)[1]))
        ]
        if covered:
            charts.append(Chart("Coverage by step and regime", COVERAGE_CAPTION, partial(plot_coverage, comparison)))
        yield Section("The models", [f"{comparison.describe()}."], charts)
        charts = [
            Chart(f"{title}: {metric_name} {format_number(losses[index])}", "", partial(plot_panel, panel, title))
            for index in select_charted_series(order, ~np.isnan(losses))
            for title in [panel.get_series_name(index)]
        ]
        if len(charts) < len(panel):
            yield Section("Series that most need a look", [f"Where {comparison.best} did worst."], charts)
        else:
            yield Section("The series", [f"With the score of {comparison.best} on each."], charts)

    return Page(type(comparison).__name__, panel, summary, comparison.notes, tables, iter_sections)
