"""Backtest the remedies that a diagnosis recommends."""

from dataclasses import replace

import numpy as np

from skedast.api.backtesting import DEFAULT_WINDOWS
from skedast.api.candidate_models import build_candidates
from skedast.core.model import Model
from skedast.data.panel_subsets import select_series
from skedast.diagnostics.diagnosis import Diagnosis
from skedast.diagnostics.recommendations import NO_RECOMMENDATION
from skedast.errors import format_count
from skedast.evaluation.backtest import run_backtest
from skedast.evaluation.backtest_splits import BacktestConfig, build_splits
from skedast.evaluation.scores import LOSS_NAMES, MetricSet

BASELINE_INDEX, RECOMMENDED_INDEX = 0, 1


def backtest_recommendations(
    diagnosis: Diagnosis, horizon: int, model: str | Model, windows: int | None, threads: int | None
) -> Diagnosis:
    """Backtest `model` with and without each remedy, on the series that it is recommended for."""
    config = BacktestConfig(horizon, DEFAULT_WINDOWS if windows is None else windows, horizon)
    remedies, sentences = diagnosis.columns["remedy"], []
    statistics = np.full((3, len(diagnosis.panel)), np.nan)
    for remedy in remedies.filter(remedies != NO_RECOMMENDATION).unique().sort():
        series = np.flatnonzero(remedies == remedy)
        panel, (option, value) = select_series(diagnosis.panel, series), remedy.removeprefix("--").split()
        subject = f"{remedy} on {format_count(len(series), 'series')} ({panel.format_series_names(series >= 0)})"
        if build_splits(panel, config) is None:
            sentences.append(f"{subject}: too short to check at this horizon.")
            continue
        pair = build_candidates([model], {})[0], build_candidates([model], {option: value})[0]
        result = run_backtest(panel, pair, config, MetricSet(()), threads=threads)
        if result.metric == "sql":
            statistics[:2, series] = result.losses.compute_means("series")[:, LOSS_NAMES.index("sql")]
            statistics[2, series] = result.losses.compute_differences(
                RECOMMENDED_INDEX, np.full(len(series), BASELINE_INDEX), "series"
            ).standard_error
        baseline_loss, remedy_loss = result.losses.compute_means("model")[:, LOSS_NAMES.index(result.metric), 0]
        (_, difference), (_, margin) = result.difference_intervals
        outcome = (
            ("it helps" if remedy_loss < baseline_loss else "it harms")
            if difference > margin
            else "no clear difference"
        )
        sentences.append(
            f"{subject} takes the {result.metric.upper()} of {pair[BASELINE_INDEX].label} "
            f"from {baseline_loss:.4g} to {remedy_loss:.4g}: {outcome}."
        )
        sentences += [note for note in result.notes if note not in panel.notes]
    columns = dict(zip(("sql_plain", "sql_remedied", "sql_gap_se"), statistics, strict=True))
    lines = [f"Checked on {config}:", *sentences] if sentences else ["There is no remedy to check."]
    return replace(diagnosis, columns=diagnosis.columns | columns, checks="\n  ".join(lines))
