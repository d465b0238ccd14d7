"""Likelihoods of ETS, ARIMA and GARCH, compared with the best of many random starts"""

from unittest.mock import patch

import numpy as np
import polars as pl

from panels import generate_splits
from timing import print_row

SERIES_PER_PANEL, START_COUNT, LANE_COUNT, MAX_PERIOD = 40, 24, 8, 12
GAP_THRESHOLDS = (0.5, 2.0)  # in units of log-likelihood


def draw_ets_start(generator):
    alpha, beta, gamma = generator.random(3) ** 2
    return np.array([[alpha, beta, gamma, generator.uniform(0.8, 0.98), alpha < 0.05, gamma < 0.1]])


def draw_arima_start(generator):
    return np.sin(generator.uniform(-1.4, 1.4, (1, 2, 4)))  # more often near the unit circle than a uniform draw


def draw_garch_start(generator):
    persistence = 1 - generator.uniform(0.05, 1) ** 2
    return np.array([[persistence * generator.random() ** 2, persistence]])


# By family: the array of starting points, which is (attempt, ..., lane), and a function that draws one attempt.
STARTS = {
    "ets": ("skedast.models.ets.model.STARTING_POINTS", draw_ets_start),
    "arima": ("skedast.models.arima.stepwise.COLD_STARTS", draw_arima_start),
    "garch": ("skedast.core.variance.specification.MULTISTART_GRID", draw_garch_start),
}
NONSEASONAL_MODELS = ["ets(ANN)", "ets(AAN)", "ets(MAdN)", "arima(order=1,1,1)", "arima(order=2,1,2)"]
SEASONAL_MODELS = ["ets(AAA)", "ets(MAM)", "ets(MAdM)", "arima(order=0,1,1, seasonal=0,1,1)"]
VARIANCE_MODELS = ["garch", "gjr", "egarch"]


def compute_likelihood_gaps(panel, name):
    """Return, by series, how far the best of START_COUNT unpruned searches is above the default fit."""
    import skedast as sk
    from skedast.core.variance.specification import compute_starting_values

    def fit_log_likelihoods():
        compute_starting_values.cache_clear()
        return sk.forecast(panel, 1, model=name).fit.summary()["log_likelihood"].to_numpy()

    target, draw_start = STARTS["garch" if name in VARIANCE_MODELS else name.split("(")[0]]
    generator, results = np.random.default_rng(0), [fit_log_likelihoods()]
    for _ in range(START_COUNT):
        with patch(target, draw_start(generator)[..., None].repeat(LANE_COUNT, axis=-1)):
            results.append(fit_log_likelihoods())
    gaps = np.fmax.reduce(results) - results[0]
    return gaps[~np.isnan(gaps)]


def print_gaps(gaps_by_model):
    print_row("Model", "Fits", *(f"Gap over {limit}" for limit in GAP_THRESHOLDS), "Largest gap", is_header=True)
    for name, gaps in gaps_by_model.items():
        print_row(name, len(gaps), *(f"{(gaps > limit).mean():.1%}" for limit in GAP_THRESHOLDS), f"{gaps.max():.1f}")


def run_suite(options):
    import skedast as sk

    gaps = {}
    for split in generate_splits(options):
        if split.season > MAX_PERIOD or split.known:
            continue
        history = pl.read_parquet(split.history)
        ids = history["unique_id"].unique().sort()
        history = history.filter(
            pl.col("unique_id").is_in(ids.gather_every(-(-len(ids) // SERIES_PER_PANEL)).implode())
        )
        changes = history.with_columns(pl.col("y").diff(split.season).over("unique_id")).drop_nulls("y")
        for frame, names in (
            (history, NONSEASONAL_MODELS + SEASONAL_MODELS * (split.season > 1)),
            (changes, VARIANCE_MODELS),
        ):
            panel = sk.read(frame, season=split.season)
            for name in names:
                gaps.setdefault(name, []).append(compute_likelihood_gaps(panel, name))
    print_gaps({name: np.concatenate(parts) for name, parts in gaps.items()})
