"""The HTML report of a diagnosis."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from skedast.analysis.decomposition import stl
from skedast.api.candidate_models import build_candidates
from skedast.core.fit import fit_panel
from skedast.data.panel import Panel
from skedast.data.panel_subsets import drop_covariates, drop_past_covariates, select_series
from skedast.diagnostics.diagnosis import Diagnosis
from skedast.diagnostics.recommendations import NO_RECOMMENDATION
from skedast.diagnostics.structure_detection import suggest_orders
from skedast.report.diagnostic_plots import plot_diagnosis, plot_recommendation
from skedast.report.page import (
    Chart,
    Page,
    ReportTable,
    Section,
    argsort_by_priority,
    build_selection_sections,
    drop_blank_columns,
    format_value_counts,
    select_charted_series,
)

TABLE_COLUMNS = (
    *("white", "variance_pattern", "remedy", "kind", "period", "outliers", "level_shifts"),
    *("sql_plain", "sql_remedied", "status", "reason"),
)
COUNTED_COLUMN_HEADINGS = {
    "variance_pattern": "Variance pattern",
    "remedy": "Remedy",
    "kind": "Kind",
    "status": "Status",
}
SELECTION_CRITERION = "those with the strongest evidence of a changing variance"
ERRORS_CAPTION = (
    "Where the band around the errors widens and narrows, the variance changes. Bars that leave their band "
    "are autocorrelations that are significant."
)
RECOMMENDATION_CAPTION = (
    "The rolling size of the one-step errors of ETS, and of its standardised errors with {}. "
    "A remedy that works leaves the lower line flatter. This is in sample; the check option tests it on forecasts."
)
DECOMPOSITION_CAPTION = "STL splits the values into a trend, any seasons and a remainder."
ORDERS_CAPTION = "After any differences that the series needs, with the ARIMA orders that they suggest."


def build_diagnosis_page(diagnosis: Diagnosis) -> Page:
    panel, columns = diagnosis.panel, diagnosis.columns
    is_heteroskedastic = columns["heteroskedastic"].fill_null(False).to_numpy()
    order = argsort_by_priority(is_heteroskedastic, -diagnosis.details["variance_p_value"])
    charted = select_charted_series(order, (columns["status"] == "ok").to_numpy())
    table_columns = {name.replace("_", " "): columns[name] for name in TABLE_COLUMNS if name in columns}
    table = ReportTable(
        "Every series" if len(panel) > 1 else "The diagnosis",
        "The strongest evidence of a changing variance comes first." * (len(panel) > 1),
        drop_blank_columns(panel.prepend_ids(table_columns))[order],
        is_overview=len(panel) > 1,
    )
    if len(panel) == 1:
        summary = _split_nonblank_lines(diagnosis.explain(panel.get_series_name(0)))
    else:
        summary = [f"The variance changes in {is_heteroskedastic.sum():,} of {len(panel):,} series."]
        summary += [
            format_value_counts(heading, columns[name])
            for name, heading in COUNTED_COLUMN_HEADINGS.items()
            if name in columns and columns[name].count()
        ]

    def iter_sections() -> Iterator[Section]:
        yield from build_selection_sections(panel, charted, SELECTION_CRITERION)
        for index in charted:
            sentences = _split_nonblank_lines(diagnosis.explain(name := panel.get_series_name(index)))
            yield Section(name, sentences * (len(panel) > 1), list(_iter_charts(diagnosis, index)))

    return Page(
        "Diagnosis", panel, summary + _split_nonblank_lines(diagnosis.checks), panel.notes, [table], iter_sections
    )


def _split_nonblank_lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def _iter_charts(diagnosis: Diagnosis, index: int) -> Iterator[Chart]:
    single = select_series(diagnosis.panel, np.array([index]))
    draw = partial(plot_diagnosis, diagnosis, single.get_series_name(0))
    yield Chart("Errors and rolling volatility", ERRORS_CAPTION, draw)
    if diagnosis.errors is not None:  # the remaining charts do not apply to a model's residuals
        return
    if (period := int(diagnosis.details["period"][index])) != single.period:
        single = replace(single, seasons=(period,))
    univariate = drop_covariates(single)
    if (remedy := diagnosis.columns["remedy"][index]) != NO_RECOMMENDATION:
        training = (
            drop_past_covariates(single) if diagnosis.columns["variance_pattern"][index] == "covariate" else univariate
        )
        yield Chart(
            "Before and after the remedy",
            RECOMMENDATION_CAPTION.format(remedy),
            partial(_draw_recommendation, training, remedy),
        )
    yield Chart("Decomposition", DECOMPOSITION_CAPTION, lambda figure: stl(univariate).plot(ax=figure))
    yield Chart("ACF and PACF", ORDERS_CAPTION, lambda figure: suggest_orders(univariate).plot(ax=figure))


def _draw_recommendation(single: Panel, remedy: str, figure: Figure) -> None:
    option, value = remedy.removeprefix("--").split()
    baseline, remedied = (
        fit_panel(build_candidates(["ets"], options)[0].model, single, None).one_step_forecast
        for options in ({}, {option: value})
    )
    after = (single.values - remedied.mean) / np.where(remedied.std > 0, remedied.std, np.nan)
    plot_recommendation(single, single.values - baseline.mean, after, remedy, figure)
