"""The default forecaster, Chronos-2 and their ensemble on fev-bench tasks

The tasks, their rolling windows and the published scores are from Shchur et al. (2025). --data has a file NAME.parquet
for each task in tasks.json, with the columns unique_id, ds, y and the known covariates. A task has these keys:

    horizon, season, windows   in steps, in steps, and the number of windows
    step or cutoffs            the steps between windows, or each window's last time in the history
    known                      the names of the known covariates
    published                  SQL by model name; a task without "Chronos-2" is skipped
    score_per_series           optional: whether to average by series first, which matters if values are missing
"""

import json
import time
from datetime import datetime
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import polars as pl

from panels import KEY_COLUMNS, LEVELS_WITH_DECILES, build_quantile_loss, join_scaled_rows
from timing import print_row

REFERENCE_MODEL = "Chronos-2"
WARMUP_LENGTH = 100


class WindowResult(NamedTuple):
    rows: pl.DataFrame  # the test rows with their quantiles and scales
    cpu_seconds: float


class TaskScores(NamedTuple):
    ratio: float  # SQL divided by the published SQL of REFERENCE_MODEL
    coverage: float
    cpu_seconds: float


def generate_windows(frame, task):
    """Yield the history and test rows of each window, for the series with an observed value and a whole horizon."""
    index, length, horizon = pl.int_range(pl.len()), pl.len().cast(pl.Int64), task["horizon"]
    for window in range(task["windows"]):
        if "cutoffs" in task:
            stop = (pl.col("ds") <= datetime.fromisoformat(task["cutoffs"][window])).sum().cast(pl.Int64)
        else:
            stop = length - horizon - (task["windows"] - 1 - window) * task["step"]
        is_scored = (pl.col("y").is_not_null() & (index < stop)).any() & (stop + horizon <= length)
        yield tuple(
            frame.filter((is_scored & is_selected).over("unique_id"))
            for is_selected in (index < stop, index.is_between(stop, stop + horizon - 1))
        )


def forecast_window(model, task, history, test):
    import skedast as sk

    future, start_time = test.drop("y") if task["known"] else None, time.process_time()
    frame = sk.forecast(history, task["horizon"], model=model, future=future, threads=1).to_frame(LEVELS_WITH_DECILES)
    cpu_seconds = time.process_time() - start_time
    return WindowResult(join_scaled_rows(model, history, test, task["season"], frame), cpu_seconds)


def forecast_window_with_peer(task, history, test):
    """Return the results of Chronos-2 and of its ensemble with auto, which reuses Chronos-2's forward passes."""
    import skedast as sk
    from skedast.models.chronos.model import ChronosEstimate

    with patch.object(ChronosEstimate, "_quantile_cache", {}):
        chronos = forecast_window("chronos", task, history, test)
        ensemble = forecast_window(sk.Ensemble(["auto", "chronos"]), task, history, test)
    return chronos, ensemble._replace(cpu_seconds=ensemble.cpu_seconds + chronos.cpu_seconds)


def score_windows(task, results):
    rows = pl.concat(result.rows.with_columns(window=index) for index, result in enumerate(results))
    groups = ["window", "unique_id"] if task.get("score_per_series") else ["window"]
    loss = rows.group_by(groups).agg(loss=build_quantile_loss())["loss"].mean()
    coverage = rows.select(pl.col("y").is_between("lo_95", "hi_95").mean()).item()
    cpu_seconds = sum(result.cpu_seconds for result in results)
    return TaskScores(loss / task["published"][REFERENCE_MODEL], coverage, cpu_seconds)


def run_task(path, task, peer_window_count):
    """Return the scores of auto on all windows, then those of auto, Chronos-2 and the ensemble on the last ones."""
    frame = pl.read_parquet(path, columns=[*KEY_COLUMNS, "y", *task["known"]]).sort(KEY_COLUMNS)
    frame = frame.with_columns(pl.col("ds").cast(pl.Datetime("us")), pl.col(pl.Float64).fill_nan(None))
    windows = list(generate_windows(frame, task))
    # The warm-up loads the kernels and the weights.
    history, test = (rows.filter(unique_id=rows["unique_id"][0]) for rows in windows[-1])
    forecast_window("auto", task, history, test)
    auto = [forecast_window("auto", task, *window) for window in windows]
    if not peer_window_count:
        return [score_windows(task, auto)]
    forecast_window("chronos", task, history.tail(WARMUP_LENGTH), test)
    peer_results = [forecast_window_with_peer(task, *window) for window in windows[-peer_window_count:]]
    return [
        score_windows(task, results) for results in (auto, auto[-peer_window_count:], *zip(*peer_results, strict=True))
    ]


def print_scores(name, window_counts, scores):
    cells = [
        " / ".join(format(value, spec) for value in column)
        for group in (scores[:1], scores[1:])
        if group
        for column, spec in zip(zip(*group, strict=True), (".3f", ".3f", ".1f"), strict=True)
    ]
    print_row(name, window_counts[0], *cells[:3], *([window_counts[1], *cells[3:]] if cells[3:] else []))


def run_suite(options):
    if not options.data or not (path := options.data / "tasks.json").is_file():
        print("Skipped: requires --data, with tasks.json.")
        return
    tasks = {name: task for name, task in json.loads(path.read_text()).items() if REFERENCE_MODEL in task["published"]}
    names = options.only.split(",") if options.only else list(tasks)
    if unknown := set(names) - set(tasks):
        raise SystemExit(f"Unknown task {unknown.pop()!r} in --only. Valid values: {', '.join(tasks)}")
    max_peer_windows = options.peer_windows if options.peer_windows is not None else 1 if options.quick else np.inf
    columns = ["SQL / published", "95% coverage", "CPU seconds"]
    print("The cells after `Peer windows` are auto / Chronos-2 / their ensemble, on the last windows.\n")
    print_row("Task", "Windows", *columns, *(["Peer windows", *columns] if max_peer_windows else []), is_header=True)
    scores, counts = [], []
    for name in names:
        task = tasks[name]
        counts.append((task["windows"], min(task["windows"], max_peer_windows)))
        scores.append(run_task(options.data / f"{name}.parquet", task, counts[-1][1]))
        print_scores(name, counts[-1], scores[-1])
    ratios, coverages, seconds = np.transpose(scores, (2, 0, 1))
    totals = zip(np.exp(np.log(ratios).mean(axis=0)), coverages.mean(axis=0), seconds.sum(axis=0), strict=True)
    print_scores("All", np.sum(counts, axis=0), list(totals))
    if max_peer_windows:
        _, auto_seconds, chronos_seconds, _ = np.divide(*np.transpose(counts)) @ seconds
        print(f"\nScaled to all windows, Chronos-2 takes {chronos_seconds / auto_seconds:.1f} times auto's CPU time.")
