"""Bias, coverage and CRPS on generating processes with a known forecast distribution"""

import zlib
from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

import numpy as np
import polars as pl

from processes import CALENDARS, PROCESSES, Simulator
from timing import print_row

SERIES_COUNT, QUICK_SERIES_COUNT = 100, 24
FIRST_FORECAST_TIME = datetime(2024, 1, 1)
CRPS_PROBABILITIES = np.arange(0.0125, 1, 0.025)
INTERVAL_PROBABILITIES = np.array([0.1, 0.9, 0.025, 0.975])
MAX_BIAS, MIN_COVERAGE, MAX_COVERAGE = 0.1, 0.92, 0.98
SETTINGS = ("alone", "own panel", "mixed panel")


class Series(NamedTuple):
    name: str
    frame: pl.DataFrame  # the history, then the future rows with a null `y`
    futures: np.ndarray  # (step, path), from the true distribution


class Scores(NamedTuple):
    bias: float
    steps_80: float
    steps_95: float
    totals_80: float
    totals_95: float
    true_steps_95: float  # the coverage of the true quantiles, which discreteness can raise
    true_totals_95: float
    crps_ratio: float

    def is_within_target(self):
        pairs = (self.steps_95, self.true_steps_95), (self.totals_95, self.true_totals_95)
        return abs(self.bias) <= MAX_BIAS and all(
            MIN_COVERAGE <= coverage <= MAX_COVERAGE + max(true_coverage - 0.955, 0)
            for coverage, true_coverage in pairs
        )


def simulate_series(name, index):
    process = PROCESSES[name]
    simulator = Simulator(process, np.random.default_rng([zlib.crc32(name.encode()), index]))
    values, length, interval = process.simulate(simulator), simulator.length, CALENDARS[process.calendar].interval
    count, unit = int(interval.rstrip("ymoqwdh")), interval.lstrip("0123456789")
    offsets = pl.format(f"{{}}{unit}", pl.int_range(-length, len(values) - length) * count)
    frame = pl.select(
        unique_id=pl.lit(f"{name} {index:03}"),
        ds=pl.lit(FIRST_FORECAST_TIME).dt.offset_by(offsets),
        y=pl.Series(np.append(values[:length, 0], np.full(len(values) - length, np.nan)), nan_to_null=True),
    )
    if simulator.promotion is not None:
        frame = frame.with_columns(promotion=simulator.promotion)
    return Series(name, frame, values[length:])


def score_panel(panel, model):
    """Forecast the series of `panel` together, and return a row of `Scores` for each."""
    import skedast as sk

    panel, horizon = sorted(panel, key=lambda series: series.frame["unique_id"][0]), len(panel[0].futures)
    options = {}
    if "promotion" in panel[0].frame.columns:
        options["future"] = pl.concat(series.frame.tail(horizon).drop("y") for series in panel)
    forecast = sk.forecast(pl.concat(series.frame.head(-horizon) for series in panel), horizon, model=model, **options)
    probabilities = [*INTERVAL_PROBABILITIES, *CRPS_PROBABILITIES]
    means = forecast.mean()["mean"].to_numpy().reshape(len(panel), horizon)
    steps, totals = (
        frame.select(pl.selectors.starts_with("q_")).to_numpy().reshape(len(panel), -1, len(probabilities))
        for frame in (forecast.quantile(probabilities), forecast.total().quantile(probabilities))
    )
    return [(series.name, score_series(series, *row)) for series, *row in zip(panel, means, steps, totals, strict=True)]


def score_series(series, means, step_quantiles, total_quantiles):
    futures, totals = series.futures, series.futures.sum(axis=0, keepdims=True)
    true_steps, true_totals = (
        np.quantile(values, [*INTERVAL_PROBABILITIES, *CRPS_PROBABILITIES], axis=1, method="inverted_cdf").T
        for values in (futures, totals)
    )
    true_loss = compute_pinball_loss(true_steps, futures)
    return Scores(
        (means.mean() - futures.mean()) / (np.abs(futures).mean() or series.frame["y"].abs().mean()),
        *compute_coverages(step_quantiles, futures),
        *compute_coverages(total_quantiles, totals),
        compute_coverages(true_steps, futures)[1],
        compute_coverages(true_totals, totals)[1],
        compute_pinball_loss(step_quantiles, futures) / true_loss if true_loss else np.nan,
    )


def compute_coverages(quantiles, values):
    """Return the fractions of `(step, path)` values in the 80% and 95% intervals."""
    return [((values >= quantiles[:, [low]]) & (values <= quantiles[:, [low + 1]])).mean() for low in (0, 2)]


def compute_pinball_loss(quantiles, values):
    errors = values[..., None] - quantiles[:, None, len(INTERVAL_PROBABILITIES) :]
    return np.maximum(CRPS_PROBABILITIES * errors, (CRPS_PROBABILITIES - 1) * errors).mean()


def group_into_panels(all_series, setting):
    """A mixed panel has all the series with the same calendar and covariates."""
    panels = defaultdict(list)
    for index, series in enumerate(all_series):
        keys = index, series.name, (PROCESSES[series.name].calendar, series.frame.width)
        panels[keys[SETTINGS.index(setting)]].append(series)
    return panels.values()


def score_setting(all_series, setting, model="auto"):
    """Return the mean `Scores` by process."""
    rows = defaultdict(list)
    for panel in group_into_panels(all_series, setting):
        for name, scores in score_panel(panel, model):
            rows[name].append(scores)
    return {name: Scores(*np.mean(rows[name], axis=0)) for name in PROCESSES if name in rows}


def print_scores(scores_by_process, setting):
    columns = "Bias", "Steps 80%", "Steps 95%", "Totals 80%", "Totals 95%", "CRPS ratio", "Target"
    print_row(setting.capitalize(), *columns, is_header=True)
    for name, scores in scores_by_process.items():
        label = name + " (held out)" * PROCESSES[name].is_held_out
        print_row(label, *scores[:5], scores.crps_ratio, "met" if scores.is_within_target() else "MISSED")
    met_count = sum(scores.is_within_target() for scores in scores_by_process.values())
    print(f"\n{met_count} of {len(scores_by_process)} processes meet the target.\n")


def run_suite(options):
    names = options.only.split(",") if options.only else PROCESSES
    if unknown := set(names) - set(PROCESSES):
        raise SystemExit(f"Unknown process {unknown.pop()!r} in --only. Valid values: {', '.join(PROCESSES)}")
    series_count = QUICK_SERIES_COUNT if options.quick else SERIES_COUNT
    all_series = [simulate_series(name, index) for name in names for index in range(series_count)]
    for setting in SETTINGS:
        print_scores(score_setting(all_series, setting), setting)
