"""The HTML report of covariate effects."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from skedast.analysis.effect_results import Effects
from skedast.data.panel import Panel
from skedast.numerics.arrays import FloatArray
from skedast.report.effect_plots import plot_effects, plot_terms
from skedast.report.page import (
    Chart,
    Page,
    ReportTable,
    Section,
    argsort_by_priority,
    build_selection_sections,
    drop_blank_columns,
    format_number,
    select_charted_series,
)

MAX_DESCRIBED_TERMS = 10
SELECTION_CRITERION = "flagged ones first, then those with the clearest effects"
TERMS_CAPTION = (
    "The average change in the mean per unit, or per the amount named, with its {:g}% interval. "
    "One that crosses zero is no clear effect."
)
COMPONENTS_CAPTION = "The values in their predictive band, then each part of the model with its credible interval."
CAUSALITY_NOTE = "These are associations in the history. A cause that the model leaves out can bias them."


def build_effects_page(effects: Effects) -> Page:
    panel, level, frame = effects.panel, max(effects.levels, default=95), effects.to_polars()
    # Select by index, because a result column is renamed if an id column has the same name.
    values = effects.to_polars(level)[:, panel.ids.width :]
    terms = values[:, 0].unique(maintain_order=True).to_list()
    stats = values[:, 1:4].to_numpy().T.reshape(3, len(panel), len(terms))
    increments = _compute_increments(panel, terms)
    estimate, low, high = stats = stats * increments
    titles = [
        term + f", per {increment:g}" * (increment != 1)
        for term, increment in zip(terms, increments.tolist(), strict=True)
    ]
    with np.errstate(divide="ignore", invalid="ignore"):
        strength = np.nan_to_num(np.abs(estimate) / (high - low)).max(axis=1, initial=0)
    order = argsort_by_priority(effects.flags > 0, strength)
    charted = select_charted_series(order, np.array([result is not None for result in effects.series_results]))

    def describe_series(index: int) -> list[str]:
        curves = effects.get_spline_terms(index).values()
        return [
            _describe_nonlinear_effect(effects, term, index)
            if term in curves
            else _describe_effect(term, panel.value_name, level, increments[i], *stats[:, index, i])
            for i, term in enumerate(terms[:MAX_DESCRIBED_TERMS])
        ]

    def iter_sections() -> Iterator[Section]:
        yield from build_selection_sections(panel, charted, SELECTION_CRITERION)
        for index in charted:
            name, draw = panel.get_series_name(index), partial(plot_terms, titles, stats[:, index], panel.value_name)
            charts = [Chart("Effects", TERMS_CAPTION.format(level), draw)] * bool(terms)
            charts.append(Chart("Components", COMPONENTS_CAPTION, partial(plot_effects, effects, name)))
            yield Section(name, describe_series(index) if len(panel) > 1 else [], charts)

    if len(panel) == 1:
        summary = describe_series(0)
    else:
        summary = [
            _describe_effect_across_series(term, level, increments[i], *stats[..., i])
            for i, term in enumerate(terms[:MAX_DESCRIBED_TERMS])
        ]
    summary += [f"The table has all {len(terms):,} terms."] * (len(terms) > MAX_DESCRIBED_TERMS)
    summary += [CAUSALITY_NOTE if terms else "There are no covariates, so there are components but no effects."]
    rows = (order[:, None] * len(terms) + np.arange(len(terms))).ravel()
    table = ReportTable("Every effect", "The change in the mean per unit.", frame[rows], len(panel) > 1)
    tables = [table] if terms else []
    fits = drop_blank_columns(effects.build_summary_table())[order]
    tables.append(ReportTable("Every fit", "", fits))
    return Page("Effects", panel, summary, effects.notes, tables, iter_sections)


def _compute_increments(panel: Panel, terms: list[str]) -> FloatArray:
    """Return the increment per term: 1, or a smaller power of ten if the covariate's range is below 1."""
    spans = {
        covariate.name: np.fmax.reduce(values) - np.fmin.reduce(values)
        for covariate, values in zip(panel.covariates, panel.covariate_values, strict=False)
    }
    term_spans = np.array([spans.get(term, 1.0) for term in terms])
    return 10 ** np.floor(np.log10(np.where(term_spans > 0, np.minimum(term_spans, 1), 1)))


def _format_increment(increment: float) -> str:
    return " per unit" if increment == 1 else f" per {increment:g}"


def _describe_nonlinear_effect(effects: Effects, name: str, index: int) -> str:
    values, means = effects.build_dependence_table(name, (), index)[:, -2:].to_numpy().T
    minimum, maximum = (
        f"{format_number(means[i])} at {format_number(values[i])}" for i in (means.argmin(), means.argmax())
    )
    return f"{name} acts through a curve: mean {effects.panel.value_name} runs from {minimum} to {maximum}."


def _describe_effect(
    term: str, target: str, level: float, increment: float, estimate: float, low: float, high: float
) -> str:
    if np.isnan(estimate):
        return f"The effect of {term} cannot be estimated."
    is_category = "=" in term
    is_significant = not low <= 0 <= high
    if is_significant:  # "less" carries the sign
        low, high = sorted((abs(low), abs(high)))
    interval = f"{level:g}% interval {format_number(low)} to {format_number(high)}"
    if not is_significant:
        size = format_number(estimate) + _format_increment(increment) * (not is_category)
        return f"{term} has no clear effect on {target}: {size} ({interval})."
    subject = f"A unit of {term}" if increment == 1 else f"A rise of {increment:g} in {term}"
    subject = f"Against the first category, {term}" if is_category else subject
    direction = "more" if estimate > 0 else "less"
    return f"{subject} goes with {format_number(abs(estimate))} {direction} {target} ({interval})."


def _describe_effect_across_series(
    term: str, level: float, increment: float, estimate: FloatArray, low: FloatArray, high: FloatArray
) -> str:
    if not len(valid := estimate[~np.isnan(estimate)]):
        return f"The effect of {term} cannot be estimated."
    return (
        f"The effect of {term} is clearly positive in {(low > 0).sum():,} of {len(valid):,} series and "
        f"clearly negative in {(high < 0).sum():,}, at {level:g}%. "
        f"Its median is {format_number(float(np.median(valid)))}{_format_increment(increment)}."
    )
