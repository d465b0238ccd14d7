"""Automatic ARIMA compared with statsforecast, on a sample of each panel"""

import polars as pl

from forecasters import compare_models
from panels import generate_splits

# statsforecast takes seconds per long seasonal series, and minutes with a long seasonal period.
SAMPLE_OBSERVATIONS, MAX_PERIOD = 2_400, 12


def subsample_split(split, observation_count):
    """Return a split of evenly spaced series with about `observation_count` observations in total."""
    history = pl.read_parquet(split.history)
    is_selected = (pl.col("unique_id").rank("dense") - 1) % max(len(history) // observation_count, 1) == 0
    paths = {name: getattr(split, name).with_stem(f"arima_{name}") for name in ("history", "test")}
    for name, path in paths.items():
        pl.read_parquet(getattr(split, name)).filter(is_selected).write_parquet(path)
    return split._replace(name=f"{split.name} ({history.filter(is_selected)['unique_id'].n_unique()})", **paths)


def run_suite(options):
    observation_count = SAMPLE_OBSERVATIONS // 5 if options.quick else SAMPLE_OBSERVATIONS
    eligible = (split for split in generate_splits(options) if split.season <= MAX_PERIOD and not split.known)
    compare_models((subsample_split(split, observation_count) for split in eligible), [("arima", "AutoARIMA")])
