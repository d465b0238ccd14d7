"""Scaling with thread count and panel size"""

import contextlib
import io
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl

from environments import BUILD_DIRECTORY
from forecasters import make_skedast_job
from panels import generate_splits
from timing import print_row, run_benchmark

HORIZON, SERIES_PER_FILE = 18, 20_000
# By model: pairs of (series count, length), where the second has ten times the series or the length.
SIZE_PAIRS = {
    "auto": [((10_000, 120), (100_000, 120)), ((10_000, 120), (10_000, 1_200))],
    "ets": [((100_000, 120), (1_000_000, 120)), ((10_000, 120), (10_000, 1_200))],
}


def run_suite(options):
    print_thread_scaling(options)
    print()
    print_size_scaling(10 if options.quick else 1)


def print_size_scaling(divisor):
    """Time the command line on one thread, from a directory of Parquet files to one file."""
    print_row("Model", "Series", "Length", "Seconds", "Peak MB", "Time", "Memory", is_header=True)
    for model, pairs in SIZE_PAIRS.items():
        runs = {}
        for base, enlarged in pairs:
            for size in (size for size in (base, enlarged) if size not in runs):
                with tempfile.TemporaryDirectory(dir=BUILD_DIRECTORY) as directory:
                    write_monthly_panel(Path(directory, "small"), 50, size[1])
                    write_monthly_panel(Path(directory, "large"), size[0] // divisor, size[1])
                    seconds, _, megabytes, _ = runs[size] = run_benchmark(make_cli_job, directory, model)
                    rows = pl.scan_parquet(Path(directory, "forecast.parquet")).select(pl.count("mean"))
                    if rows.collect().item() != size[0] // divisor * HORIZON:
                        raise SystemExit(f"model={model} returned no forecast for some series")
                ratios = (f"{runs[size][field] / runs[base][field]:.1f}x" * (size != base) for field in (0, 2))
                print_row(model, f"{size[0] // divisor:,}", size[1], seconds, f"{megabytes:.0f}", *ratios)


def write_monthly_panel(directory, series_count, length):
    """Write positive series, each with a random level, random-walk trend, seasonality and noise."""
    directory.mkdir()
    months = (np.datetime64("2025-01") - np.arange(length, 0, -1).astype("m8[M]")).astype("M8[D]")
    for start in range(0, series_count, SERIES_PER_FILE):
        generator, size = np.random.default_rng(start), min(SERIES_PER_FILE, series_count - start)
        level, phase, amplitude, noise = generator.random((4, size, 1))
        log_values = 4 + 4 * level + 0.3 * amplitude * np.sin(2 * np.pi * (np.arange(length) / 12 + phase))
        log_values += 0.02 * generator.standard_normal(log_values.shape).cumsum(axis=1)
        log_values += (0.02 + 0.1 * noise) * generator.standard_normal(log_values.shape)
        ids = pl.Series([f"series {index:07}" for index in range(start, start + size)])
        columns = {"unique_id": ids.gather(np.repeat(np.arange(size), length)), "ds": np.tile(months, size)}
        pl.DataFrame(columns | {"y": np.exp(log_values).ravel()}).write_parquet(directory / f"part-{start}.parquet")


def make_cli_job(directory, model):
    from skedast.cli.main import app

    def run_job(is_warmup):
        paths = [f"{directory}/{'small' if is_warmup else 'large'}", f"--output={directory}/forecast.parquet"]
        with contextlib.redirect_stderr(io.StringIO()):
            app(["forecast", *paths, f"--horizon={HORIZON}", f"--model={model}", "--threads=1"], standalone_mode=False)

    return run_job


def print_thread_scaling(options):
    split = next(generate_splits(options, suffix="monthly"))
    history, enlarged = pl.read_parquet(split.history), split._replace(history=BUILD_DIRECTORY / "enlarged.parquet")
    copies = (history.with_columns(pl.col("unique_id") + f"_{copy}") for copy in range(10))
    pl.concat(copies).write_parquet(enlarged.history)

    print_row("Run", "Seconds", "Peak MB", is_header=True)
    runs = {
        f"ets, {split.name}": run_benchmark(make_skedast_job, split, "ets"),
        "ten times the series": (single_threaded := run_benchmark(make_skedast_job, enlarged, "ets")),
        "the same on two threads": (threaded := run_benchmark(make_skedast_job, enlarged, "ets", 2)),
    }
    with ThreadPoolExecutor(2) as pool:
        pair = list(pool.map(lambda _: run_benchmark(make_skedast_job, enlarged, "ets"), range(2)))
    slower = max(pair, key=lambda result: result.seconds)
    runs["the same in two processes at once, halved"] = slower._replace(seconds=slower.seconds / 2)
    for name, result in runs.items():
        print_row(name, result.seconds, f"{result.peak_megabytes:.0f}")
    if not single_threaded.frame.equals(threaded.frame):
        raise SystemExit("The forecasts differ between threads=1 and threads=2")
