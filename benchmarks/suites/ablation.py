"""The default forecaster without each of its components, on the horizon before the test period"""

import time
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import polars as pl

from panels import (
    KEY_COLUMNS,
    LEVELS_WITH_DECILES,
    compute_scaled_quantile_loss,
    generate_splits,
    get_holdout_prior,
    write_split,
)
from rdatasets_panels import RDATASETS_PANELS, load_rdatasets_panel
from timing import print_row

MIN_HISTORY_LENGTH = 8  # of a series that is scored


def build_member_patches(function_name, is_dropped, model_axes=()):
    """Return patches that skip `function_name`, and replace its members' forecasts with the mean of the others."""
    from skedast.models.auto.members.registry import MEMBER_NAMES, forecast_members

    dropped = np.array([is_dropped(name) for name in MEMBER_NAMES])

    def forecast_without_dropped(*arguments):
        members = forecast_members(*arguments)
        members.forecasts[dropped] = members.forecasts[~dropped].mean(axis=0)
        return members

    return {
        f"members.registry.{function_name}": lambda _, grid, *__: np.zeros((*model_axes, *grid.steps.shape)),
        "combination.member_backtest.forecast_members": forecast_without_dropped,
    }


def build_ablations():
    """Return, for each component, the attributes of skedast.models.auto to patch."""
    from skedast.models.auto.preprocessing.cleaning import CleaningResult

    def skip_network(prior, examples, *_):
        return prior.pad_inputs(examples.inputs.shape[1]).with_zero_weights()

    def skip_cleaning(panel, *_):
        return CleaningResult(panel.values.copy(), np.zeros(len(panel), int), np.zeros(len(panel.values), bool))

    def skip_common_factor(factor, windows, time_scales):
        return np.zeros(len(windows.panel.values))

    return {
        "Network": {"model.fine_tune_network": skip_network},
        "Fine-tuning": {"network.fine_tuning.MAX_STEPS": 0},
        "Direct members": {"model.fit_direct_forecaster": lambda *_: None},
        "All effects": {"preprocessing.preprocessor.fit_coefficient_prior": lambda *_: None},
        "Calendar effects": {
            f"preprocessing.{module}.supports_calendar_effects": lambda _: False
            for module in ("preprocessor", "calendar_effects")
        },
        "Cleaning": {"preprocessing.pipeline.clean_windows": skip_cleaning},
        "Common factor": {"preprocessing.common_factor.CommonFactor.align_to_windows": skip_common_factor},
        "Naive and median members": build_member_patches(
            "forecast_seasonal_medians", lambda name: name.endswith(("naive", "median"))
        ),
        "Steady members": build_member_patches("forecast_discounted_trend", lambda name: "steady" in name),
        "Autoregressions": build_member_patches("forecast_autoregressions", lambda name: name.endswith("_ar"), (4,)),
    }


def build_validation_split(split, options):
    """Return the split one horizon earlier, for series that are long enough and have all their future covariates."""
    frame = pl.read_parquet(split.history).filter(pl.len().over("unique_id") >= split.horizon + MIN_HISTORY_LENGTH)
    if split.known:
        steps = pl.col("ds").diff().tail(split.horizon)
        frame = frame.filter((steps.max() == steps.min()).over("unique_id"))
    metadata = {"horizon": split.horizon, "season": split.season, "freq": split.frequency, "known": split.known}
    return write_split(f"{split.name}_earlier", frame, metadata, options)


def score_split(split, replacements):
    """Return the scaled quantile loss and the CPU time in seconds."""
    import skedast as sk

    model, history = sk.Auto(prior=get_holdout_prior(split)), pl.read_parquet(split.history)
    future = pl.read_parquet(split.test, columns=[*KEY_COLUMNS, *split.known]) if split.known else None
    with ExitStack() as patches:
        for name, value in replacements.items():
            patches.enter_context(patch(f"skedast.models.auto.{name}", value))
        start_time = time.process_time()
        frame = sk.forecast(history, split.horizon, model=model, future=future, threads=1).to_frame(LEVELS_WITH_DECILES)
        seconds = time.process_time() - start_time
    return compute_scaled_quantile_loss(split, frame), seconds


def run_suite(options):
    test_splits = [
        *generate_splits(options),
        *(write_split(name, *load_rdatasets_panel(name), options) for name in RDATASETS_PANELS),
    ]
    validation_splits = [build_validation_split(split, options) for split in test_splits]
    baseline = np.array([min(score_split(split, {}) for _ in range(2)) for split in validation_splits])
    print_row("Without", "SQL", "Worst panel", "Time", is_header=True)
    for name, replacements in build_ablations().items():
        losses, seconds = np.transpose([score_split(split, replacements) for split in validation_splits])
        ratios = losses / baseline[:, 0]
        worst = f"{ratios.max():.3f} ({test_splits[ratios.argmax()].name})"
        print_row(name, np.exp(np.log(ratios).mean()), worst, f"{seconds.sum() / baseline[:, 1].sum():.2f}")
