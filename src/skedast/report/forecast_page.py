"""The HTML report of a forecast."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from skedast.core.fit import Fit
from skedast.data.status import Flag, build_status_columns
from skedast.distributions.forecast import Forecast
from skedast.distributions.horizon_total import count_covered_steps, format_step_range
from skedast.distributions.interval_levels import get_interval_column_names
from skedast.errors import format_count
from skedast.io.alignment.row_sorting import aggregate_segments
from skedast.numerics.arrays import FloatArray, IntArray, average_by_series, concatenate_ranges, lengths_to_offsets
from skedast.report.forecast_plots import plot_fit, plot_forecast
from skedast.report.page import (
    Chart,
    Page,
    ReportTable,
    Section,
    argsort_by_priority,
    build_selection_sections,
    drop_blank_columns,
    format_number,
    format_value_counts,
    select_charted_series,
)
from skedast.updating.updated_fit import UpdatedFit

MIN_SCALE_WINDOW, MAX_DESCRIBED_SERIES = 20, 3
SELECTION_CRITERION = "flagged ones first, then those whose forecast departs most from their recent values"
FAN_CHART_CAPTION = "The line is the median. Each band should hold its stated fraction of the values to come."
RESIDUALS_CAPTION = (
    "Each value beside its forecast from one step before, and the errors in the band of the model's "
    "volatility. About 1 error in 20 should lie outside it."
)


def build_forecast_page(forecast: Forecast) -> Page:
    panel, series, fit = forecast.panel, forecast.origins.series, forecast.fit
    widest = sorted(forecast.levels)[-1:]
    columns = forecast.columns(widest)
    step_counts = count_covered_steps(forecast)
    predicted = columns.pop("mean").sum(axis=1) / step_counts
    recent = aggregate_segments(*_get_recent_values(forecast, step_counts), "mean")  # NaN if all are missing
    values, offsets = _get_recent_values(forecast, np.maximum(step_counts, MIN_SCALE_WINDOW))
    scale = average_by_series(np.abs(values - np.repeat(average_by_series(values, offsets), np.diff(offsets))), offsets)
    flags = fit.flags[series] if isinstance(fit, Fit) else np.zeros_like(series)
    with np.errstate(divide="ignore", invalid="ignore"):
        order = argsort_by_priority(flags & ~int(Flag.ENDS_EARLY) > 0, np.abs(predicted - recent) / scale)
        change = np.where((panel.minima[series] >= 0) & (recent > 0), 100 * (predicted / recent - 1), np.nan)
    is_total = forecast.joint.step_count < forecast.horizon
    table = {"recent average": recent, "forecast average": predicted, "change, %": change}
    table = {"steps": step_counts} | table if np.ptp(step_counts) else table
    table |= {f"{'total' if is_total else 'last step'} {name}": array[:, -1] for name, array in columns.items()}
    frame = drop_blank_columns(panel.prepend_ids(table | build_status_columns(flags), series))
    steps = format_step_range(step_counts)

    def describe_series(row: int) -> str:
        text = f"{panel.get_series_name(series[row])} is forecast to average {format_number(predicted[row])}"
        text += f" over the next {format_count(int(step_counts[row]), 'step')}"
        if not np.isnan(recent[row]):
            text += f", against {format_number(recent[row])} recently" + _format_percent_change(change[row])
        end = panel.starts[series[row]] + forecast.origins.lengths[row] + step_counts[row] - 1
        subject = "The total" if is_total else f"The value at {panel.calendar.format_position(end)}"
        for level in widest:
            low, high = (format_number(columns[bound][row, -1]) for bound in get_interval_column_names(level))
            text += f". {subject} lies from {low} to {high}, with a probability of {level:g}%"
        return text + "."

    rows = select_charted_series(order, ~np.isnan(predicted))

    def iter_sections() -> Iterator[Section]:
        yield from build_selection_sections(panel, rows, SELECTION_CRITERION)
        models = fit.model_names if isinstance(fit, Fit) else pl.Series()
        for row in rows:
            name = panel.get_series_name(series[row])
            charts = [Chart("Forecast", FAN_CHART_CAPTION, partial(plot_forecast, forecast, name, None))]
            sentences = [describe_series(row)] * (row not in rows[:MAX_DESCRIBED_SERIES])
            if isinstance(fit, Fit):
                sentences.append(f"Model: {models[int(series[row])]}.")
                charts.append(Chart("Residuals and volatility", RESIDUALS_CAPTION, partial(plot_fit, fit, name)))
            yield Section(name, sentences, charts)

    summary = [describe_series(row) for row in rows[:MAX_DESCRIBED_SERIES]]
    if len(series) > 1:
        summary = [*_format_overview(predicted, recent, flags, steps), *summary]
    caption = (
        f"Averages over the {steps} before and after the origin, then the median and bounds of the "
        f"{'total' if is_total else 'last step'}. Those that most need a look come first."
    )
    tables = [ReportTable("Every series", caption, frame[order], is_overview=True)] * (len(series) > 1)
    if len(series) == 1 or (is_total and (forecast.probabilities or forecast.risk or forecast.is_split)):
        title = "Totals" if is_total else "Every step"
        tables.append(ReportTable(title, "The mean, the median and each requested column.", forecast.to_polars()))
    if isinstance(fit, UpdatedFit) and fit.last_update is not None:
        summary += fit.monitoring_notes
        tables += _build_update_tables(fit)
    notes = [note for note in forecast.notes if note not in summary]
    return Page("Forecast", panel, summary, notes, tables, iter_sections)


def _build_update_tables(fit: UpdatedFit) -> list[ReportTable]:
    drifted = fit.build_drift_table().filter("refit").drop("refit")
    tables = [
        ReportTable("Outside their intervals", "New values, the furthest out first.", fit.build_violation_table()),
        ReportTable("Drifted", "Errors since the fit, against the series' last fitted ones.", drifted),
        ReportTable("Revised", "Earlier values that the new rows changed.", fit.build_revision_table()),
    ]
    return [table for table in tables if len(table.frame)]


def _get_recent_values(forecast: Forecast, counts: IntArray) -> tuple[FloatArray, IntArray]:
    """Return up to `counts` values before each origin, concatenated, and their offsets."""
    origins = forecast.origins
    lengths = np.minimum(origins.lengths, counts)
    starts = forecast.panel.offsets[origins.series] + origins.lengths - lengths
    return forecast.panel.values[concatenate_ranges(starts, lengths)], lengths_to_offsets(lengths)


def _format_percent_change(change: float) -> str:
    return "" if np.isnan(change) else f" ({change:+,.1f}%)"


def _format_overview(predicted: FloatArray, recent: FloatArray, flags: IntArray, steps: str) -> list[str]:
    above, below = int((predicted > recent).sum()), int((predicted < recent).sum())
    lines = [
        f"Over the next {steps}, {above:,} of {len(predicted):,} series {'is' if above == 1 else 'are'} "
        f"forecast to average more than over the last {steps}" + f", and {below:,} less" * bool(below) + "."
    ]
    if flags.any():
        lines.append(format_value_counts("Status", build_status_columns(flags)["status"]) + " The notes say why.")
    return lines
