"""A one-day update of 10,000 daily series, compared with a refit"""

import os
import subprocess
import tempfile
import time
from datetime import date, timedelta
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from environments import BUILD_DIRECTORY, SKEDAST_ENV, get_python_path
from timing import THREAD_VARIABLES, print_row, run_benchmark

SERIES_COUNT, HISTORY_LENGTH, HORIZON = 10_000, 730, 28
# Drift detection starts at the fifth new value, and auto recomputes its member weights every 28 days.
UPDATE_DAYS = (0, 1, 26, 27, 28)
START = date(2022, 1, 1)


def simulate_sales(series_count, day_count=HISTORY_LENGTH + UPDATE_DAYS[-1]):
    """Return series with a random-walk level, and multiplicative weekly seasonality and noise."""
    generator, t = np.random.default_rng(0), np.arange(day_count)
    log_values = generator.normal(4, 1, (series_count, 1)) + generator.normal(
        0, 0.01, (series_count, day_count)
    ).cumsum(axis=1)
    amplitudes, phases = generator.uniform(0, [[[0.3]], [[6.3]]], (2, series_count, 1))
    log_values += amplitudes * np.sin(2 * np.pi * t / 7 + phases) + generator.normal(0, 0.1, log_values.shape)
    ids = pl.Series([f"s{index:05}" for index in range(series_count)]).gather(
        np.repeat(np.arange(series_count), day_count)
    )
    times = pl.date_range(START, START + timedelta(day_count - 1), eager=True).gather(np.tile(t, series_count))
    return pl.DataFrame({"unique_id": ids, "ds": times, "y": np.exp(log_values).ravel()})


def make_python_job(model, history, saved_fit=None, rows=None, horizon=HORIZON):
    import skedast as sk

    data = pl.read_parquet(rows or history)
    fit = saved_fit and sk.load(saved_fit, threads=1)

    def run_job(is_warmup):
        if fit is None:
            warmup_data = data.head(3 * HISTORY_LENGTH) if is_warmup else data
            sk.forecast(warmup_data, HORIZON, model=model, threads=1).to_frame()
        elif horizon:
            fit.update(data).forecast(horizon).to_frame()
        else:
            fit.update(data)

    return run_job


def time_command(*arguments):
    start_time, variables = time.perf_counter(), os.environ | dict.fromkeys(THREAD_VARIABLES, "1")
    command = [get_python_path(SKEDAST_ENV), "-m", "skedast", *arguments, "--horizon", str(HORIZON), "--threads", "1"]
    subprocess.run(command, check=True, capture_output=True, env=variables)
    return time.perf_counter() - start_time


def run_suite(options):
    data = simulate_sales(SERIES_COUNT // 10 if options.quick else SERIES_COUNT)
    day = (pl.col("ds") - START).dt.total_days() - HISTORY_LENGTH + 1
    print_row("Model", "Run", "Refit, seconds", "Update, seconds", "Ratio", is_header=True)
    with tempfile.TemporaryDirectory(dir=BUILD_DIRECTORY) as directory:
        files = ["history.parquet", "warmup.parquet", "rows.parquet", "out.parquet", "initial", "updated"]
        history, warmup_data, rows, output, initial_fit, updated_fit = (Path(directory, name) for name in files)
        data.filter(day <= 0).write_parquet(history)
        data.filter(day <= 0).head(3 * HISTORY_LENGTH).write_parquet(warmup_data)
        for model in ("arima", "auto"):
            time_command("forecast", warmup_data, "--model", model)  # compiles
            refit_seconds = time_command("forecast", history, "--model", model, "--save", initial_fit, "-o", output)
            for start, stop in pairwise(UPDATE_DAYS):
                data.filter(day > start, day <= stop).write_parquet(rows)
                seconds = time_command(
                    "update", updated_fit if start else initial_fit, rows, "--save", updated_fit, "-o", output
                )
                if stop == start + 1:
                    print_row(
                        model,
                        f"command line, with load and save, day {stop}",
                        refit_seconds,
                        seconds,
                        refit_seconds / seconds,
                    )
            data.filter(day == 1).write_parquet(rows)
            refit_seconds = run_benchmark(make_python_job, model, history).seconds
            for name, horizon in (("update and forecast", HORIZON), ("update only", 0)):
                seconds = run_benchmark(make_python_job, model, history, initial_fit, rows, horizon).seconds
                print_row(model, f"Python, {name}", refit_seconds, seconds, refit_seconds / seconds)
