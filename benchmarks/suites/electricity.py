"""The default forecaster compared with Chronos-2 on hourly electricity data, at several origins"""

from argparse import Namespace

import numpy as np
import polars as pl

from environments import CHRONOS_ENV, install_environment
from panels import KEY_COLUMNS, compute_scaled_quantile_loss, write_split
from suites.auto import make_auto_job, make_chronos_job
from timing import print_row, run_benchmark

HORIZON = PERIOD = 24
ORIGIN_STEP = 7 * 24
# File stem: (origin count, known covariates).
DATASETS = {
    "epf_price_hourly": (4, ["Exogenous1", "Exogenous2"]),  # day-ahead prices and load forecasts (Lago et al., 2021)
    "vic_elec_hourly": (6, ["temperature"]),  # demand in Victoria, from R's tsibbledata
}


def generate_origin_splits(path, origin_count, known):
    """Yield `origin_count` splits, ORIGIN_STEP observations apart, from the end of each series backwards."""
    frame = pl.read_parquet(path, columns=[*KEY_COLUMNS, "y", *known]).sort(KEY_COLUMNS)
    steps_to_end = pl.int_range(pl.len()).reverse().over("unique_id")
    metadata = {"horizon": HORIZON, "season": PERIOD, "freq": "h", "known": known}
    for index in range(origin_count):
        truncated = frame.filter(steps_to_end >= index * ORIGIN_STEP)
        yield write_split(f"{path.stem}_{index}", truncated, metadata, Namespace(quick=False))


def score_split(split):
    """Return the scaled quantile losses of auto and Chronos-2."""
    results = run_benchmark(make_auto_job, split, None), run_benchmark(make_chronos_job, split, environment=CHRONOS_ENV)
    return [compute_scaled_quantile_loss(split, result.frame) for result in results]


def run_suite(options):
    paths = [options.data.parent / "series" / f"{stem}.parquet" for stem in DATASETS] if options.data else []
    if not (paths := [path for path in paths if path.is_file()]):
        print(f"Skipped: requires --data, with Parquet files for {' or '.join(DATASETS)} in its sibling series/.")
        return
    install_environment(CHRONOS_ENV)
    print_row("Data", "Origins", "SQL", "Ratio", is_header=True)
    for path in paths:
        origin_count, known = DATASETS[path.stem]
        splits = generate_origin_splits(path, 1 if options.quick else origin_count, known)
        losses = [score_split(split) for split in splits]
        auto_loss, chronos_loss = np.mean(losses, axis=0)
        print_row(path.stem, len(losses), f"{auto_loss:.3f} / {chronos_loss:.3f}", auto_loss / chronos_loss)
