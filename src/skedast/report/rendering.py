"""Render a result as HTML: a complete page for a file, or a summary for a notebook."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePath
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from skedast import __version__
from skedast.analysis.effect_results import Effects
from skedast.diagnostics.diagnosis import Diagnosis
from skedast.distributions.forecast import Forecast
from skedast.errors import InputError
from skedast.evaluation.backtest import Backtest
from skedast.evaluation.evaluation import Evaluation
from skedast.io.files.writing import PathLike, open_atomic, validate_output_paths
from skedast.report.backtest_page import build_backtest_page
from skedast.report.diagnosis_page import build_diagnosis_page
from skedast.report.effects_page import build_effects_page
from skedast.report.forecast_page import build_forecast_page
from skedast.report.image_encoding import render_chart_images
from skedast.report.page import Page, format_table_cells

PAGE_BUILDERS: dict[type, Any] = {
    Forecast: build_forecast_page,
    Diagnosis: build_diagnosis_page,
    Backtest: build_backtest_page,
    Evaluation: build_backtest_page,
    Effects: build_effects_page,
}
DATE_OR_OPTION = re.compile(r"\d{4}-\d\d-\d\d|--[a-z]+")
MAX_NOTEBOOK_ROWS = 15
MAX_PAGE_BYTES, RESERVED_BYTES = 10_000_000, 500_000


def write_page(result: object, path: PathLike) -> None:
    page: Page = PAGE_BUILDERS[type(result)](result)
    validate_output_paths([], inputs=[page.panel.layout.source], report=path)
    free_bytes = MAX_PAGE_BYTES - RESERVED_BYTES - len(_render_page(page, []))
    content = _render_page(page, list(_render_sections(page, free_bytes)))
    with open_atomic(Path(path).expanduser()) as file:
        file.write(content)


def render_notebook_html(result: object) -> str:
    page: Page = PAGE_BUILDERS[type(result)](result)
    template = _get_template_environment().get_template("notebook.html")
    return template.render(page=page, table=page.tables[0], max_rows=MAX_NOTEBOOK_ROWS)


def _render_page(page: Page, sections: list[Any]) -> bytes:
    source = PurePath(page.panel.layout.source).name  # omit the directory, since the page may be shared
    template = _get_template_environment().get_template("page.html")
    return template.render(page=page, sections=sections, source=source).encode(errors="replace")


def _render_sections(page: Page, free_bytes: int) -> Iterator[Any]:
    """Yield each section with its (chart, images, failure reason) tuples. A failed chart does not stop the others."""
    for section in page.iter_sections():
        charts = []
        for chart in section.charts:
            try:
                images, reason = render_chart_images(chart.draw) if free_bytes > 0 else (), "the page is full."
            except InputError as error:
                images, reason = (), str(error)
            free_bytes -= sum(map(len, images))
            charts.append((chart, images if free_bytes > 0 else (), reason))
        yield section, charts


def _wrap_nonbreaking_spans(text: str) -> Markup:
    """Escape `text`, and prevent line breaks at the hyphens of dates and options."""
    return Markup(DATE_OR_OPTION.sub(r'<span class="nowrap">\g<0></span>', str(escape(text))))


@cache
def _get_template_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("skedast.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"format_table_cells": format_table_cells, "version": __version__}
    environment.filters["nonbreaking"] = _wrap_nonbreaking_spans
    return environment
