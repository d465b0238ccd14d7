"""Five-window ETS backtests compared with statsforecast's cross_validation"""

from argparse import Namespace

import polars as pl

from environments import BUILD_DIRECTORY, REFERENCE_ENV
from panels import LEVELS, generate_splits
from timing import print_row, run_benchmark

WINDOW_COUNT, SERIES_COUNT, MIN_CYCLES = 5, 40, 3


def _load_frames(path):
    import pandas as pd

    frame = pd.read_parquet(path)
    return {True: frame[frame["unique_id"] == frame["unique_id"].iloc[0]].copy(), False: frame}


def make_skedast_job(path, horizon, season, _, refit):
    """Return a backtest job, whose time includes both baselines and all metrics."""
    import skedast as sk

    frames = _load_frames(path)

    def run_job(is_warmup):
        options = {"windows": WINDOW_COUNT, "refit": refit, "season": season, "levels": LEVELS, "threads": 1}
        table = sk.backtest(frames[is_warmup], "ets", horizon, **options).to_frame()
        return table[table["model"] == "ets"][["mae", "cover_95"]]

    return run_job


def make_statsforecast_job(path, horizon, season, frequency, refit):
    from statsforecast import StatsForecast
    from statsforecast.models import AutoETS

    frames = _load_frames(path)

    def run_job(is_warmup):
        forecaster = StatsForecast([AutoETS(season_length=season, alias="ets")], freq=frequency, n_jobs=1)
        options = {"n_windows": WINDOW_COUNT, "step_size": horizon, "refit": refit, "level": LEVELS}
        rows = forecaster.cross_validation(df=frames[is_warmup], h=horizon, **options)
        rows["mae"] = (rows["y"] - rows["ets"]).abs()
        rows["cover_95"] = rows["y"].between(rows["ets-lo-95"], rows["ets-hi-95"])
        return rows[["mae", "cover_95"]].mean().to_frame().T

    return run_job


def run_suite(options):
    """Print skedast / statsforecast on one sample of series that are long enough for every window."""
    print_row("Panel", "Series", "Refit", "Seconds", "Ratio", "MAE", "95% coverage", is_header=True)
    competitions = Namespace(data=None, quick=False)
    for split in generate_splits(competitions, suffix=("monthly", "quarterly")):
        horizon = min(split.horizon, split.season)
        history = pl.read_parquet(split.history)
        history = history.filter(pl.len().over("unique_id") >= WINDOW_COUNT * horizon + MIN_CYCLES * split.season)
        ids = history["unique_id"].unique().sort().sample(SERIES_COUNT // (10 if options.quick else 1), seed=0)
        history.filter(pl.col("unique_id").is_in(ids.to_list())).write_parquet(
            path := BUILD_DIRECTORY / "sample.parquet"
        )
        for refit in (True, False):
            arguments = path, horizon, split.season, split.frequency, refit
            results = (
                run_benchmark(make_skedast_job, *arguments),
                run_benchmark(make_statsforecast_job, *arguments, environment=REFERENCE_ENV),
            )
            print_row(
                split.name,
                len(ids),
                refit,
                " / ".join(f"{result.seconds:.3g}" for result in results),
                f"{results[1].seconds / results[0].seconds:.0f}x",
                *(" / ".join(f"{result.frame[name][0]:.4g}" for result in results) for name in ("mae", "cover_95")),
            )
