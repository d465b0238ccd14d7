"""Interval coverage of the default forecaster on single series, on totals, and under heteroskedasticity"""

import time

import numpy as np
import polars as pl

from environments import CHRONOS_ENV, REFERENCE_ENV, install_environment
from forecasters import make_statsforecast_job
from panels import (
    KEY_COLUMNS,
    LEVELS_WITH_DECILES,
    compute_scaled_quantile_loss,
    compute_scores,
    generate_splits,
    get_holdout_prior,
    write_split,
)
from suites.auto import make_auto_job, make_chronos_job
from timing import print_row, run_benchmark

HISTORY_LENGTH, HORIZON, SERIES_COUNT = 730, 28, 100
NORMAL_WIDTH = 2 * 1.96


def forecast_separately(split):
    """Fit and forecast each series separately. Return the forecasts and the median seconds per series."""
    import skedast as sk

    frames = pl.read_parquet(split.history).partition_by("unique_id")
    model, results, seconds = sk.Auto(prior=get_holdout_prior(split)), [], []
    for frame in frames:
        start_time = time.perf_counter()
        results.append(sk.forecast(frame, split.horizon, model=model, threads=1).to_frame(LEVELS_WITH_DECILES))
        seconds.append(time.perf_counter() - start_time)
    return pl.concat(results), np.median(seconds)


def print_competition_coverage(options):
    import skedast as sk

    print_row("Panel", "Single: SQL", "Single: 95% coverage", "Single: ms", "Totals: 95% coverage", is_header=True)
    for split in (candidate for candidate in generate_splits(options) if get_holdout_prior(candidate)):
        frame, seconds = forecast_separately(split)
        totals = (
            sk.forecast(split.history, split.horizon, model=sk.Auto(prior=get_holdout_prior(split))).total().to_polars()
        )
        totals = totals.join(pl.read_parquet(split.test).group_by("unique_id").agg(pl.col("y").sum()), on="unique_id")
        coverage = totals.select(pl.col("y").is_between("lo_95", "hi_95").mean()).item()
        print_row(
            split.name,
            compute_scaled_quantile_loss(split, frame),
            compute_scores(split, frame)[2],
            f"{1000 * seconds:.0f}",
            coverage,
        )
    print()


def simulate_panel(pattern, generator):
    """Return daily series with a linear trend, weekly seasonality, and a random change point or volatile weekday."""
    t, frames = np.arange(HISTORY_LENGTH + HORIZON), []
    for index in range(SERIES_COUNT):
        is_after, factor = t >= HISTORY_LENGTH - generator.integers(50, 71), generator.uniform(3, 5)
        is_volatile_weekday = (t - generator.integers(7)) % 7 == 0
        std = {
            "jumps": np.where(is_after, factor, 1),
            "drops": np.where(is_after, 1, factor),
            "grows": 1 + 3 * t / HISTORY_LENGTH,
            "five-fold on a weekday": np.where(is_volatile_weekday, 5.0, 1),
        }[pattern]
        mean = 100 + 0.01 * t + 5 * np.sin(2 * np.pi * (t + generator.integers(7)) / 7)
        columns = {"ds": np.datetime64("2021-01-04", "us") + t * np.timedelta64(1, "D"), "std": std}
        frames.append(pl.DataFrame({"unique_id": f"{index:03}", **columns, "y": generator.normal(mean, std)}))
    return pl.concat(frames)


def print_heteroskedastic_coverage(options):
    """Print the minimum coverage over weekdays, and the ratio of the mean interval width to the true width."""
    print_row("Standard deviation", "auto", "auto, single series", "Chronos-2", "AutoETS", is_header=True)
    for seed, pattern in enumerate(["jumps", "drops", "grows", "five-fold on a weekday"]):
        truth = simulate_panel(pattern, np.random.default_rng(seed))
        split = write_split(
            "simulated", truth.drop("std"), {"horizon": HORIZON, "season": 7, "freq": "D", "known": []}, options
        )
        frames = [
            run_benchmark(make_auto_job, split, None).frame,
            forecast_separately(split)[0],
            run_benchmark(make_chronos_job, split, environment=CHRONOS_ENV).frame,
            run_benchmark(make_statsforecast_job, split, "AutoETS", environment=REFERENCE_ENV).frame,
        ]
        cells = []
        for frame in frames:
            rows = frame.with_columns(pl.col("ds").cast(pl.Datetime("us"))).join(truth, on=KEY_COLUMNS)
            is_inside = pl.col("y").is_between("lo_95", "hi_95").alias("coverage")
            min_coverage = rows.group_by(pl.col("ds").dt.weekday()).agg(is_inside.mean())["coverage"].min()
            width = (rows["hi_95"] - rows["lo_95"]).mean() / (NORMAL_WIDTH * rows["std"].mean())
            cells.append(f"{min_coverage:.3f}, {width:.2f}")
        print_row(pattern, *cells)


def run_suite(options):
    install_environment(CHRONOS_ENV)
    print_competition_coverage(options)
    print_heteroskedastic_coverage(options)
