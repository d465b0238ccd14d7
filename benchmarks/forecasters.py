"""Jobs that forecast from a pandas frame, and return a frame of medians and intervals."""

from environments import REFERENCE_ENV
from panels import KEY_COLUMNS, LEVELS, Split, compute_scores, get_holdout_prior
from timing import print_row, run_benchmark

MSTL_PERIODS = {"h": [24, 168], "W": 52}  # seasonal periods by frequency, where they differ from the scoring period


def _load_history(split):
    import pandas as pd

    frame = pd.read_parquet(split.history, columns=["unique_id", "ds", "y"])
    return {True: frame[frame["unique_id"] == frame["unique_id"].iloc[0]].copy(), False: frame}


def load_history_and_future(split):
    """Return [history, future covariates] keyed by `is_warmup`. The warm-up has 10 series."""
    import pandas as pd

    history, future = pd.read_parquet(split.history), pd.read_parquet(split.test)[[*KEY_COLUMNS, *split.known]]
    warmup_ids = history["unique_id"].unique()[:10]
    return {True: [frame[frame["unique_id"].isin(warmup_ids)] for frame in (history, future)], False: [history, future]}


def make_skedast_job(split, model, threads=1):
    import skedast as sk

    split = Split(*split)
    frames = _load_history(split)
    estimator = sk.Auto(prior=get_holdout_prior(split)) if model == "auto" else model
    options = {"model": estimator, "threads": threads}
    return lambda is_warmup: sk.forecast(frames[is_warmup], split.horizon, **options).to_frame(LEVELS)


def make_statsforecast_job(split, model, levels=LEVELS):
    from statsforecast import StatsForecast, models

    split = Split(*split)
    frames = _load_history(split)
    for frame in frames.values():  # statsforecast does not accept missing values
        frame["y"] = frame.groupby("unique_id")["y"].transform(lambda y: y.interpolate(limit_direction="both"))
    column_names = {f"{model}-{side}-{level}": f"{side}_{level}" for side in ("lo", "hi") for level in levels}

    def run_job(is_warmup):
        season = MSTL_PERIODS.get(split.frequency[0], split.season) if model == "MSTL" else split.season
        estimator = getattr(models, model)(season_length=season, alias=model)
        forecaster = StatsForecast([estimator], freq=split.frequency, n_jobs=1)
        result = forecaster.forecast(df=frames[is_warmup], h=split.horizon, level=levels)
        return result.rename(columns=column_names | {model: "median"})

    return run_job


def compare_models(splits, model_pairs):
    """Print a row for each panel and (skedast, statsforecast) model pair. Cells are skedast / statsforecast."""
    print_row("Panel", "Models", "Seconds", "Ratio", "Peak MB", "MASE", "MSIS", "95% coverage", is_header=True)
    for split in splits:
        references = {
            reference: run_benchmark(make_statsforecast_job, split, reference, environment=REFERENCE_ENV)
            for reference in {reference for _, reference in model_pairs}
        }
        for model, reference in model_pairs:
            results = run_benchmark(make_skedast_job, split, model), references[reference]
            accuracy = zip(*(compute_scores(split, result.frame) for result in results), strict=True)
            print_row(
                split.name,
                f"{model} / {reference}",
                " / ".join(f"{result.seconds:.3g}" for result in results),
                f"{results[1].seconds / results[0].seconds:.0f}x",
                " / ".join(f"{result.peak_megabytes:.0f}" for result in results),
                *(f"{skedast_score:.3f} / {reference_score:.3f}" for skedast_score, reference_score in accuracy),
            )
