"""Prose summaries of a diagnosis."""

from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl

from skedast.data.panel import Panel
from skedast.diagnostics.recommendations import NO_RECOMMENDATION
from skedast.errors import format_count

type DiagnosisRow = dict[str, Any]

STATIONARITY_DESCRIPTIONS = (
    "It is white noise: earlier values say nothing about the next.",
    "It is stationary: it keeps returning to one level, and recent values help to predict the next.",
    "It behaves like a random walk, with no level to return to.",
    "It is trending {direction}.",
)
RECOMMENDATION_DESCRIPTIONS = {
    NO_RECOMMENDATION: "No remedy is needed.",
    "--transform log": "Take logs",
    "--transform sqrt": "Take square roots",
    "--variance ewma": "Let the intervals follow the recent errors",
    "--variance garch": "Model the variance with GARCH",
    "--variance regression": "Model the variance by regression",
}


def format_series_diagnosis(panel: Panel, index: int, row: DiagnosisRow) -> str:
    name = panel.get_series_name(index)
    if row["status"] == "short":
        return f"{name}: too short to tell, with {format_count(int(panel.observed[index]), 'value')} to go on."
    if row["status"] != "ok":
        return f"{name}: {row['reason']}."
    is_fit = "white" in row
    headline = f"residuals {'are' if row['white'] else 'are not'} white" if is_fit else row["kind"]
    variance = f"variance {_describe_variance_pattern(row)}"
    evidence = "" if row["is_exact"] else f" ({_format_p_value(row['variance_p_value'])}, allowing for several tests)"
    advice = RECOMMENDATION_DESCRIPTIONS[row["remedy"]] + f": {row['remedy']}" * row["heteroskedastic"]
    if row["heteroskedastic"] and row["remedy"] == NO_RECOMMENDATION:
        advice = "The model has the standard remedy already; skedast backtest compares others."
    lines = _describe_residuals(row) if is_fit else _describe_mean(row)
    lines += [f"The {variance}{_describe_variance_detail(panel, index, row)}{evidence}.", advice]
    return "\n  ".join([f"{name}: {headline}; {variance}", *lines])


def _describe_mean(row: DiagnosisRow) -> list[str]:
    description = STATIONARITY_DESCRIPTIONS[row["kind_index"]].format(direction="up" if row["is_rising"] else "down")
    lines = [description]
    if row["is_seasonal"]:
        season = f"It has a season of {row['period']} steps ({_format_p_value(row['season_p_value'])})."
        lines = [season, f"Apart from that, i{description[1:]}"]
    if row["is_exact"]:
        lines = ["It follows an exact pattern, with no noise."]
    differences = [
        format_count(row[column], noun)
        for column, noun in (("differences", "difference"), ("seasonal_differences", "seasonal difference"))
        if row[column]
    ]
    if differences:
        lines.append(f"To be stationary it needs {' and '.join(differences)}.")
    kinds = (("outliers", "outlier", "find_outliers"), ("level_shifts", "level shift", "find_level_shifts"))
    return lines + [
        f"It has {format_count(row[column], noun)}, left out of the tests of variance; see sk.{function}."
        for column, noun, function in kinds
        if row[column]
    ]


def _describe_residuals(row: DiagnosisRow) -> list[str]:
    finding = "No autocorrelation is left" if row["white"] else "The model leaves autocorrelation unexplained"
    lines = [f"{finding} (Ljung-Box, {_format_p_value(row['ljung_box_p_value'])})."]
    if row["jarque_bera_p_value"] < 0.05:
        lines.append(f"The residuals are not normal (Jarque-Bera, {_format_p_value(row['jarque_bera_p_value'])}).")
    return lines


def _describe_variance_pattern(row: DiagnosisRow) -> str:
    return {
        "none": "is constant",
        "level": f"{'grows' if row['grows_with_level'] else 'falls'} with level",
        "time": f"{'grows' if row['growth'] > 1 else 'falls'} over time",
        "season": "changes with the season",
        "clustered": "comes in clusters",
        "covariate": "changes with a covariate",
    }[row["variance_pattern"]]


def _describe_variance_detail(panel: Panel, index: int, row: DiagnosisRow) -> str:
    pattern, growth = row["variance_pattern"], row["growth"]
    if pattern == "none":
        return ", as far as the tests can tell"
    if pattern == "level" and row["transform"]:
        return f": the standard deviation follows the level to the power {row['power']:.1f}"
    if pattern == "time" and 0 < growth < 1e6:
        when = f"from about {panel.calendar.format_position(panel.starts[index] + row['break_step'])}"
        when = when if row["is_break"] else "in the last third"
        return f": {when}, errors are {growth:.2g} times their earlier size"
    if pattern == "season":
        return f": errors are largest {_format_season_position(panel, row['max_variance_position'], row['period'])}"
    if pattern == "covariate":
        return f", most of all with {row['strongest_covariate']}"
    return ": large errors follow large errors" if pattern == "clustered" else ""


def _format_season_position(panel: Panel, position: int, period: int) -> str:
    time, later = panel.calendar.get_clock_times(np.array([position, position + period]))
    days = None if isinstance(time, int) else round((later - time) / timedelta(days=1))
    formats = {1: "at %H:%M", 7: "on %As", 365: "in %B", 366: "in %B"}
    if days in formats and not (days > 7 and period > 12):
        return time.strftime(formats[days])
    return f"every {period} steps from {panel.calendar.format_position(position)}"


def _format_p_value(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.2g}"


def format_overview(table: pl.DataFrame) -> str:
    headings = {"kind": "Kind", "variance_pattern": "Variance pattern", "remedy": "Remedy", "status": "Status"}
    lines = [f"{format_count(len(table), 'series')}, {table['heteroskedastic'].sum():,} with a changing variance"]
    for column, heading in headings.items():
        if column in table.columns and table[column].count():
            counts = table[column].drop_nulls().value_counts().sort("count", column, descending=[True, False])
            lines.append(f"{heading}: " + "; ".join(f"{name} {count:,}" for name, count in counts.rows()))
    return "\n  ".join(lines)
