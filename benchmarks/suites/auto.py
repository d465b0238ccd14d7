"""The default forecaster compared with Chronos-2"""

import numpy as np
import polars as pl

from environments import CHRONOS_ENV, install_environment
from forecasters import load_history_and_future
from panels import (
    KEY_COLUMNS,
    LEVELS_WITH_DECILES,
    Split,
    compute_scaled_quantile_loss,
    compute_scores,
    generate_splits,
    get_holdout_prior,
    subsample_split,
    write_split,
)
from rdatasets_panels import RDATASETS_PANELS, load_rdatasets_panel
from timing import print_row, run_benchmark

MIN_PEER_SERIES = 64  # a smaller batch would overstate the time per series


def make_auto_job(split, prior):
    import skedast as sk

    split = Split(*split)
    frames = load_history_and_future(split)

    def run_job(is_warmup):
        history, future = frames[is_warmup]
        model, future = sk.Auto(prior=prior), future if split.known else None
        return sk.forecast(history, split.horizon, model=model, future=future, threads=1).to_frame(LEVELS_WITH_DECILES)

    return run_job


def make_chronos_job(split):
    """Return a job that forecasts each series independently, with its known covariates."""
    import torch
    from chronos import Chronos2Pipeline

    torch.set_num_threads(1)
    split, pipeline = Split(*split), Chronos2Pipeline.from_pretrained("amazon/chronos-2")
    frames = load_history_and_future(split)
    bounds = {
        f"{side}_{level}": 0.5 + sign * level / 200
        for side, sign in (("lo", -1), ("hi", 1))
        for level in LEVELS_WITH_DECILES
    }
    probabilities = {"median": 0.5} | {name: round(bound, 3) for name, bound in bounds.items()}

    def run_job(is_warmup):
        history, future = frames[is_warmup]
        inputs = []
        for (_, past), (_, future_rows) in zip(history.groupby("unique_id"), future.groupby("unique_id"), strict=True):
            inputs.append({"target": past["y"].to_numpy()})
            for key, rows in (("past_covariates", past), ("future_covariates", future_rows)) if split.known else ():
                inputs[-1][key] = {name: rows[name].to_numpy(float) for name in split.known}
        quantiles, _ = pipeline.predict_quantiles(inputs, split.horizon, quantile_levels=list(probabilities.values()))
        columns = np.concatenate([tensor[0].numpy() for tensor in quantiles]).T.astype(float)
        return future[KEY_COLUMNS].assign(**dict(zip(probabilities, columns, strict=True)))

    return run_job


def count_series(split):
    return pl.read_parquet(split.test)["unique_id"].n_unique()


def print_comparison(selected_splits, options):
    """Print skedast / Chronos-2 by panel, then the geometric mean ratio, mean coverage error and speedup.

    With --peer-stride, Chronos-2 forecasts a subsample. Both are scored on it, and its time is scaled to the panel.
    """
    print_row("Panel", "SQL", "Ratio", "95% coverage", "CPU seconds", "Peak MB", is_header=True)
    rows = []
    for split in selected_splits:
        stride = int(np.clip(count_series(split) // MIN_PEER_SERIES, 1, options.peer_stride))
        sample = subsample_split(split, stride)
        results = (
            run_benchmark(make_auto_job, split, None if options.bundled_prior else get_holdout_prior(split)),
            run_benchmark(make_chronos_job, sample, environment=CHRONOS_ENV),
        )
        losses = [compute_scaled_quantile_loss(sample, result.frame) for result in results]
        coverages = [compute_scores(sample, result.frame)[2] for result in results]
        seconds = [results[0].cpu_seconds, results[1].cpu_seconds * count_series(split) / count_series(sample)]
        rows.append([np.log(losses[0] / losses[1]), *np.abs(np.array(coverages) - 0.95), *seconds])
        pairs = (
            " / ".join(format(value, spec) for value in pair)
            for pair, spec in (
                (coverages, ".3f"),
                (seconds, ".3g"),
                ([result.peak_megabytes for result in results], ".0f"),
            )
        )
        print_row(split.name, f"{losses[0]:.3f} / {losses[1]:.3f}", losses[0] / losses[1], *pairs)
    ratio, skedast_error, chronos_error, skedast_seconds, chronos_seconds = np.mean(rows, axis=0)
    print_row(
        "All",
        "",
        np.exp(ratio),
        f"{skedast_error:.3f} / {chronos_error:.3f}",
        f"{chronos_seconds / skedast_seconds:.0f}x",
        "",
    )
    print()


def run_suite(options):
    groups = {
        "competition": generate_splits(options),
        "rdatasets": (write_split(name, *load_rdatasets_panel(name), options) for name in RDATASETS_PANELS),
    }
    if options.only and options.only not in groups:
        raise SystemExit(f"Unknown group --only {options.only!r}. Valid values: {', '.join(groups)}")
    install_environment(CHRONOS_ENV)
    for name in [options.only] if options.only else groups:
        print_comparison(groups[name], options)
