"""Draw the direct members' training rows from long histories, and assign them to folds."""

from typing import NamedTuple

import numpy as np

from skedast.data.origins import get_latest_origins
from skedast.data.panel import Panel
from skedast.data.panel_subsets import get_clock_shifts
from skedast.models.auto.combination.member_backtest import BACKTEST_SPAN_HORIZONS
from skedast.models.auto.direct.features import MAX_ABS_TARGET, InputDescription, build_direct_features
from skedast.models.auto.direct.layout import BLOCK_SIZE, DirectLayout, TargetRows, build_direct_windows
from skedast.models.auto.direct.members import FOLD_COUNT, NO_FOLD, TrainingSet
from skedast.models.auto.direct.peers import PeerHistory, compute_peer_signals
from skedast.models.auto.direct.response_curves import ResponseCurves, fit_response_curves
from skedast.models.auto.direct.validation import BaseBacktests
from skedast.models.auto.preprocessing.pipeline import compute_count_jitter, is_small_count_series
from skedast.models.auto.preprocessing.windows import extract_windows, pad_windows
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.threads import map_chunks

MAX_ROWS, MAX_ROWS_PER_VALUE = 50_000, 8
RECENCY_EXPONENT = 1.15  # of a uniform draw, to give an origin's relative age
# Fractions of sub-daily rows: with a step of up to a day, and with an origin at the same time of day as the last one.
FIRST_DAY_FRACTION, ALIGNED_FRACTION = 0.5, 0.7
LONG_STEP_FRACTION = 0.05
MAX_LOG_IMPORTANCE = 1.1
FOLD_BLOCK_MEMORIES = 4  # for data that is not sub-daily
EFFECTIVE_PARAMETER_COUNT = 40  # of the members, from their apparent gain on panels of random walks
FOLD_PESSIMISM = 0.02  # a held-out forecast is from a fit to fewer rows than the final one
MAX_COVARIATE_OPTIMISM = 0.08  # known covariates can give a large real gain on few independent errors


class TrainingData(NamedTuple):
    training: TrainingSet
    held_out: TrainingSet  # the rows of `backtests`
    backtests: BaseBacktests  # those with enough history for the members
    description: InputDescription
    curves: ResponseCurves


def build_training_data(
    panel: Panel, layout: DirectLayout, peers: PeerHistory | None, series: IntArray, backtests: BaseBacktests, seed: int
) -> TrainingData:
    origins, clock_shifts = get_latest_origins(panel).take_rows(series), get_clock_shifts(panel)
    rows_per_value = min(MAX_ROWS / np.minimum(origins.lengths, layout.history_length).sum(), MAX_ROWS_PER_VALUE)

    def build_block(start: int, stop: int) -> tuple[TrainingSet, IntArray, InputDescription, ResponseCurves]:
        """Return drawn rows and backtest rows, with each one's index in `backtests`, or -1."""
        context = extract_windows(panel, origins.take_rows(slice(start, stop)), layout.history_length, clock_shifts)
        curves, windows, responses = fit_response_curves(layout, build_direct_windows(panel, layout, context))
        lengths, generator = context.panel.lengths, np.random.default_rng([seed, start])
        drawn = _draw_rows(layout, lengths, int(rows_per_value * lengths.sum()), generator)
        drawn = drawn.take_rows(~np.isnan(windows.values[drawn.windows, drawn.times]))
        indices, matches = np.nonzero(backtests.series[:, None] == context.series)
        scored = TargetRows(matches, lengths[matches] - backtests.origin_ages[indices], backtests.steps[indices])
        is_usable = scored.lengths >= layout.min_origin_length
        rows = TargetRows._make(map(np.concatenate, zip(drawn, scored.take_rows(is_usable), strict=True)))
        signals = compute_peer_signals(peers, panel, layout, windows, rows)
        features, description = build_direct_features(layout, windows, responses, signals, rows)

        is_count = is_small_count_series(context.panel)
        jitter = pad_windows(
            context.panel.with_values(compute_count_jitter(context, is_count)), windows.values.shape[1]
        )
        values = (windows.values + jitter)[rows.windows, rows.times]
        floors = np.where((context.panel.minima >= 0) & panel.is_ratio_scale & ~is_count, 0, -np.inf)[rows.windows]
        targets, floors = np.arcsinh((np.array([values, floors]) - features.baseline) / features.scale)
        positions, ages = windows.starts[rows.windows] + rows.times, lengths[rows.windows] - rows.times
        folds = _assign_folds(layout, panel.ends.max() - positions, ages)
        log_scales = np.log(features.scale)
        typical = np.bincount(rows.windows, log_scales) / np.maximum(np.bincount(rows.windows), 1)
        relative_scales = np.exp((log_scales - typical[rows.windows]).clip(-MAX_LOG_IMPORTANCE, MAX_LOG_IMPORTANCE))
        importances = relative_scales * np.cosh(targets.clip(-2, 2))
        labels = np.append(np.full(len(drawn.steps), -1), indices[is_usable])
        return (
            TrainingSet(
                features,
                targets.astype(np.float32),
                floors.astype(np.float32),
                folds,
                ages / layout.memory,
                importances,
            ),
            labels,
            description,
            curves,
        )

    blocks = map_chunks(build_block, layout.compute_cost_offsets(origins.lengths), BLOCK_SIZE)
    joined, indices = TrainingSet.concatenate([block[0] for block in blocks]), np.hstack([block[1] for block in blocks])
    # After a constant history there is no scale, and so no usable target.
    is_usable = np.abs(joined.targets) < MAX_ABS_TARGET
    training, held_out = np.flatnonzero(is_usable & (indices < 0)), np.flatnonzero(is_usable & (indices >= 0))
    return TrainingData(
        joined.take_rows(training),
        joined.take_rows(held_out),
        backtests.take_rows(indices[held_out]),
        blocks[0][2],
        ResponseCurves.concatenate([block[3] for block in blocks]),
    )


def _get_fold_block_length(layout: DirectLayout) -> int:
    return layout.time_scales.long_period if layout.is_sub_daily else FOLD_BLOCK_MEMORIES * layout.memory


def estimate_fold_optimism(
    layout: DirectLayout, lengths: IntArray, independent_count: float, steps: IntArray
) -> FloatArray:
    """Return the relative gain that each held-out row shows by sharing its error with training rows of adjacent blocks.

    A row shares only the shocks before its target, so the gain is proportional to `steps` - 1.
    `independent_count` is that of the backtests, which cover only the end of a long history.
    """
    horizon = layout.time_scales.default_horizon
    span_ratio = np.median(np.minimum(lengths, layout.history_length)) / (BACKTEST_SPAN_HORIZONS * horizon)
    overlap = min(horizon / 2 / _get_fold_block_length(layout), 1)
    mean_optimism = EFFECTIVE_PARAMETER_COUNT * overlap / (independent_count * max(float(span_ratio), 1))
    mean_optimism = max(mean_optimism - FOLD_PESSIMISM, 0)
    if layout.scaling.is_known.any():
        mean_optimism = min(mean_optimism, MAX_COVARIATE_OPTIMISM)
    shared_steps = np.minimum(steps, horizon) - 1
    return mean_optimism * shared_steps / max(float(shared_steps.mean()), 1)


def _assign_folds(layout: DirectLayout, panel_ages: IntArray, series_ages: IntArray) -> IntArray:
    """Return folds of time blocks that all series share. Before the backtests, only half the blocks are held out."""
    blocks = panel_ages // _get_fold_block_length(layout)
    is_backtested = series_ages <= (BACKTEST_SPAN_HORIZONS + 1) * layout.time_scales.default_horizon
    return np.where(is_backtested | (blocks // FOLD_COUNT % 2 == 0), blocks % FOLD_COUNT, NO_FOLD)


def _draw_rows(layout: DirectLayout, lengths: IntArray, count: int, generator: np.random.Generator) -> TargetRows:
    """Draw up to `count` rows, favoring recent origins and short steps."""
    windows, period = generator.choice(len(lengths), count, p=lengths / lengths.sum()), layout.period
    step_draws, kind_draws, age_draws, phase_draws = generator.random((4, count))
    distances = np.where(kind_draws < LONG_STEP_FRACTION, layout.max_step * step_draws, layout.horizon * step_draws**2)
    if layout.is_sub_daily:
        distances = np.where(kind_draws > 1 - FIRST_DAY_FRACTION, period * step_draws, distances)
    steps = 1 + distances.astype(np.int64)
    spans = lengths[windows] - layout.min_origin_length - steps
    ages = steps + (spans * age_draws**RECENCY_EXPONENT).astype(np.int64)
    if layout.is_sub_daily:
        ages = np.where(phase_draws < ALIGNED_FRACTION, -(-ages // period) * period, ages)
    rows = TargetRows(windows, lengths[windows] - ages, steps)
    return rows.take_rows((rows.lengths >= layout.min_origin_length) & (ages >= steps))
