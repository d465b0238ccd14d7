"""Turn a panel into training examples for the pretrained networks."""

from typing import NamedTuple

import numpy as np

from skedast.core.estimate import get_estimable_mask
from skedast.data.origins import get_latest_origins
from skedast.data.panel_subsets import get_clock_shifts, select_series
from skedast.distributions.knots import KNOTS, PiecewiseLinearMarginals
from skedast.models.auto.combination.member_backtest import backtest_members, build_forecast_grid, run_members
from skedast.models.auto.network.features import INPUT_COUNT, build_feature_matrix
from skedast.models.auto.network.training import TrainingExamples
from skedast.models.auto.network.training_samples import MAX_ABS_TARGET, draw_training_samples, join_examples
from skedast.models.auto.postprocessing.error_correlation import (
    TOTAL_SCALE_EXPONENT,
    build_total_inputs,
    estimate_error_correlations,
    get_total_lengths,
)
from skedast.models.auto.preprocessing.common_factor import CommonFactor
from skedast.models.auto.preprocessing.pipeline import JITTER
from skedast.models.auto.preprocessing.preprocessor import preprocess_sample
from skedast.models.auto.time_scales import TimeScales

MIN_HISTORY_LENGTH = 8
HELD_OUT_EXAMPLES_PER_SERIES = 8
NO_FLOOR = -1e6


class Trajectories(NamedTuple):
    """Forecasts of held-out values. Unlike backtests, they have every step, and no preprocessing in hindsight."""

    inputs: np.ndarray  # (series, step, input)
    targets: np.ndarray  # (series, step); NaN where missing
    floors: np.ndarray
    total_inputs: np.ndarray  # (series, total, input)

    def draw_step_examples(self, generator):
        """Return a few steps of each series, with short steps more likely."""
        series = np.repeat(np.arange(len(self.targets)), HELD_OUT_EXAMPLES_PER_SERIES)
        steps = (self.targets.shape[1] * generator.random(len(series)) ** 1.5).astype(int)
        is_usable = np.abs(self.targets[series, steps]) < MAX_ABS_TARGET
        arrays = [array[series[is_usable], steps[is_usable]].astype(np.float32) for array in self[:3]]
        return TrainingExamples(*arrays, np.ones(is_usable.sum(), np.float32))

    def build_total_examples(self, network):
        """Return the sums of the errors of `network`, with both signs, since only their spread is used."""
        shape, no_floors = self.targets.shape, np.full(self.targets.size, -np.inf)
        quantiles = network.predict_quantiles(self.inputs.reshape(-1, INPUT_COUNT).astype(np.float32))
        zeros = np.zeros((len(quantiles), 1))
        marginals = PiecewiseLinearMarginals(zeros, zeros + 1, quantiles[:, None], no_floors, no_floors > 0)
        scores = np.linspace(-KNOTS[-1] - 1, KNOTS[-1] + 1, 29)
        values = np.maximum(
            marginals.evaluate_at_scores(scores, slice(None)).reshape(*shape, -1), self.floors[..., None]
        )
        weights = np.exp(-(scores**2) / 2) / np.exp(-(scores**2) / 2).sum()
        means = values @ weights
        errors = (self.targets - means) / np.sqrt((values - means[..., None]) ** 2 @ weights + 1e-4)
        lengths = get_total_lengths(shape[1])
        totals = (np.cumsum(errors, axis=1)[:, lengths - 1] / lengths**TOTAL_SCALE_EXPONENT).ravel()
        is_usable = np.abs(totals) < MAX_ABS_TARGET
        inputs, totals = self.total_inputs.reshape(len(totals), -1)[is_usable], totals[is_usable]
        ones = np.ones(2 * len(totals), np.float32)
        return TrainingExamples(
            np.tile(inputs, (2, 1)), np.append(totals, -totals).astype(np.float32), NO_FLOOR * ones, ones
        )


def backtest_panel(panel, quota, seed):
    """Return the preprocessor, the common factor, and each block's backtest and training samples."""
    origins = get_latest_origins(panel).take_rows(np.flatnonzero(get_estimable_mask(panel)))
    # Keep spikes in the history, since the held-out values have them too.
    preprocessor, histories = preprocess_sample(panel, origins, TimeScales.from_seasons(panel.seasons), np.inf)
    factor = CommonFactor.from_windows(histories)
    backtests = [backtest_members(history, factor) for history in histories]
    samples = [draw_training_samples(panel, preprocessor, backtest, quota, seed) for backtest in backtests]
    return preprocessor, factor, backtests, samples


def join_backtest_examples(samples):
    examples = join_examples(samples)
    return examples._replace(inputs=examples.inputs[:, :INPUT_COUNT])


def hold_out_and_backtest(panel, quota, seed):
    """Hold out the last default horizon of each series. Return the backtest examples and the `Trajectories`."""
    horizon = TimeScales.from_seasons(panel.seasons).default_horizon
    panel = select_series(panel, np.flatnonzero(panel.lengths >= horizon + MIN_HISTORY_LENGTH))
    training = panel.window(0 * panel.lengths, panel.lengths - horizon)
    preprocessor, factor, backtests, samples = backtest_panel(training, quota, seed)
    parts, generator = [], np.random.default_rng(seed)
    for backtest, block in zip(backtests, samples, strict=True):
        series = backtest.preprocessed.windows.series
        origins = get_latest_origins(training).take_rows(series)
        history = preprocessor.preprocess(panel, origins, get_clock_shifts(panel, horizon), horizon)
        levels = factor.align_to_windows(history.windows, history.time_scales)
        members = run_members(history, build_forecast_grid(history), levels, backtest.combination.error_sums)
        features = build_feature_matrix(
            panel, preprocessor, members, *np.divmod(np.arange(len(series) * horizon), horizon)
        )
        values = panel.values[panel.offsets[series + 1, None] - horizon + np.arange(horizon)]
        values += JITTER * history.is_count[:, None] * (generator.random(values.shape) - 0.5)
        values[(history.raw.scale == 0) | history.is_structural_zero.any(axis=1)] = np.nan
        floors = np.where(~np.isnan(history.log_offset) & ~history.is_count, 0, -np.inf)[:, None]
        base, scale = features.base.reshape(values.shape), features.scale.reshape(values.shape)
        total_inputs = build_total_inputs(block.total_inputs, estimate_error_correlations(backtest))
        parts.append(
            (
                features.inputs[:, :INPUT_COUNT].reshape(*values.shape, -1).astype(np.float16),
                (np.maximum(values, floors) - base) / scale,
                np.maximum((floors - base) / scale, NO_FLOOR),
                total_inputs.reshape(*block.total_inputs.shape[:2], -1).astype(np.float32),
            )
        )
    return join_backtest_examples(samples), Trajectories(*map(np.concatenate, zip(*parts, strict=True)))
