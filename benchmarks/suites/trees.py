"""Boosted trees compared with mlforecast, with the same LightGBM settings and intervals"""

import json
import time

import numpy as np

from environments import BUILD_DIRECTORY, REFERENCE_ENV
from forecasters import load_history_and_future
from panels import DECILE_LEVELS, Split, compute_scaled_quantile_loss, generate_splits
from timing import LIGHTGBM_SECONDS, instrument_lightgbm, print_row, run_benchmark

DATE_FEATURES = {"M": ["month"], "Q": ["quarter"], "W": ["month"], "D": ["dayofweek"], "h": ["hour", "dayofweek"]}
SECOND_PERIODS = {"h": 168}
SETTINGS_PATH = BUILD_DIRECTORY / "lightgbm.json"


def make_skedast_job(split):
    import skedast as sk

    split = Split(*split)
    frames = load_history_and_future(split)
    instrument_lightgbm()

    def run_job(is_warmup):
        (history, future), start_time = frames[is_warmup], time.process_time()
        LIGHTGBM_SECONDS.clear()
        future = future if split.known else None
        frame = sk.forecast(history, split.horizon, model="trees", future=future, threads=1).to_frame(DECILE_LEVELS)
        return frame.assign(overhead=1 - sum(LIGHTGBM_SECONDS) / (time.process_time() - start_time))

    return run_job


def write_lightgbm_settings():
    """Write skedast's LightGBM parameters to SETTINGS_PATH, since the reference environment cannot import skedast."""
    import skedast as sk
    from skedast.models.global_models.regressor_backends import BoostingConfig, build_lightgbm_parameters

    trees = sk.Trees()
    settings = build_lightgbm_parameters(BoostingConfig(trees.rounds, trees.learning_rate, trees.leaves, trees.seed))
    SETTINGS_PATH.write_text(json.dumps(settings | {"n_estimators": trees.rounds, "n_jobs": 1}))


def forecast_with_mlforecast(history, future, horizon, season, frequency, levels):
    from lightgbm import LGBMRegressor
    from mlforecast import MLForecast
    from mlforecast.lag_transforms import ExponentiallyWeightedMean, RollingMean, RollingStd
    from mlforecast.target_transforms import Differences, LocalStandardScaler
    from mlforecast.utils import PredictionIntervals

    forecaster = MLForecast(
        {"trees": LGBMRegressor(**json.loads(SETTINGS_PATH.read_text()))},
        frequency,
        lags=sorted({1, 2, 3, 4, 5, 6, season, SECOND_PERIODS.get(frequency[0], 1)}),
        lag_transforms={1: [RollingMean(12, 1), RollingStd(12, 2), ExponentiallyWeightedMean(0.3)]},
        date_features=DATE_FEATURES.get(frequency[0], []),
        # Differencing would split each promotion's effect across two steps.
        target_transforms=[*([Differences([season])] if future is None else []), LocalStandardScaler()],
    )
    intervals = PredictionIntervals(n_windows=2, h=horizon)
    forecaster.fit(history, static_features=[], dropna=False, prediction_intervals=intervals)
    return forecaster.predict(horizon, level=levels, X_df=future)


def make_mlforecast_job(split):
    from utilsforecast.preprocessing import fill_gaps

    split = Split(*split)
    frames = load_history_and_future(split)
    for pair in frames.values():  # mlforecast does not accept missing values
        reindexed = fill_gaps(pair[0], split.frequency, start="per_serie", end="per_serie")
        for name in ["y", *split.known]:
            reindexed[name] = reindexed.groupby("unique_id")[name].transform(
                lambda x: x.interpolate(limit_direction="both")
            )
        pair[0] = reindexed
    column_names = {f"trees-{side}-{level}": f"{side}_{level}" for side in ("lo", "hi") for level in DECILE_LEVELS}

    def run_job(is_warmup):
        history, future = frames[is_warmup]
        arguments = split.horizon, split.season, split.frequency, DECILE_LEVELS
        frame = forecast_with_mlforecast(history, future if split.known else None, *arguments)
        return frame.rename(columns=column_names | {"trees": "median"})

    return run_job


def run_suite(options):
    import polars as pl

    write_lightgbm_settings()
    totals = np.zeros(3)
    print_row("Panel", "Seconds", "Ratio", "Time outside LightGBM", "Peak MB", "SQL", is_header=True)
    for split in generate_splits(options):
        min_length = pl.read_parquet(split.history)["unique_id"].value_counts()["count"].min()
        if min_length <= 2 * split.horizon + split.season:
            print_row(split.name, "too short for mlforecast's intervals", *[""] * 4)
            continue
        results = (
            run_benchmark(make_skedast_job, split),
            run_benchmark(make_mlforecast_job, split, environment=REFERENCE_ENV),
        )
        overhead = results[0].frame["overhead"][0]
        totals += results[0].seconds, results[1].seconds, overhead * results[0].seconds
        print_row(
            split.name,
            " / ".join(f"{result.seconds:.3g}" for result in results),
            f"{results[1].seconds / results[0].seconds:.1f}x",
            f"{overhead:.0%}",
            " / ".join(f"{result.peak_megabytes:.0f}" for result in results),
            " / ".join(f"{compute_scaled_quantile_loss(split, result.frame):.3f}" for result in results),
        )
    skedast_seconds, mlforecast_seconds, overhead = totals
    print_row(
        "all",
        f"{skedast_seconds:.3g} / {mlforecast_seconds:.3g}",
        f"{mlforecast_seconds / skedast_seconds:.1f}x",
        f"{overhead / skedast_seconds:.0%}",
        "",
        "",
    )
