"""Backtest blocks of series, for the network's training samples and each series' error statistics."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from skedast.data.panel import Panel
from skedast.data.panel_subsets import ColumnArrays, concatenate_columns
from skedast.models.auto.combination.member_backtest import backtest_members
from skedast.models.auto.network.quantile_network import QuantileNetwork
from skedast.models.auto.network.training_samples import TrainingSamples, draw_training_samples
from skedast.models.auto.postprocessing.error_correlation import (
    count_independent_errors,
    predict_total_stds,
    select_response_parameters,
)
from skedast.models.auto.preprocessing.common_factor import CommonFactor
from skedast.models.auto.preprocessing.pipeline import PreprocessedWindows
from skedast.models.auto.preprocessing.preprocessor import AutoPreprocessor
from skedast.models.auto.summary_columns import build_summary_columns, compute_coverage_columns
from skedast.numerics.arrays import FloatArray
from skedast.numerics.threads import map_chunks

EXAMPLE_COUNT = 45_000
MIN_EXAMPLES_PER_SERIES, MAX_EXAMPLES_PER_SERIES = 30, 500  # the minimum is needed to measure a series' coverage


@dataclass(frozen=True)
class BacktestStatistics:
    """Backtest results with one row per series."""

    error_sums: FloatArray  # of the members, which determine their weights
    response_parameters: FloatArray  # of the impulse response, which correlates the forecast steps
    columns: ColumnArrays  # summary columns

    @staticmethod
    def concatenate(blocks: list[BacktestStatistics]) -> BacktestStatistics:
        return BacktestStatistics(
            np.concatenate([block.error_sums for block in blocks]),
            np.concatenate([block.response_parameters for block in blocks]),
            concatenate_columns([block.columns for block in blocks]),
        )


class BlockBacktest(NamedTuple):
    samples: TrainingSamples
    statistics: BacktestStatistics
    independent_error_count: float

    def compute_statistics(self, network: QuantileNetwork) -> BacktestStatistics:
        """Return `statistics` with columns for the interval coverage of `network`."""
        samples, statistics, _ = self
        columns = compute_coverage_columns(
            network, samples.examples, samples.window_indices, len(statistics.error_sums)
        )
        return replace(statistics, columns=columns | statistics.columns)


def backtest_block(
    panel: Panel,
    preprocessor: AutoPreprocessor,
    history: PreprocessedWindows,
    common_factor: CommonFactor,
    total_network: QuantileNetwork,
    quota: int,
    seed: int,
) -> BlockBacktest:
    backtest = backtest_members(history, common_factor)
    samples = draw_training_samples(panel, preprocessor, backtest, quota, seed)
    total_stds = predict_total_stds(total_network, backtest, samples)
    responses = select_response_parameters(total_stds, history.time_scales.default_horizon)
    statistics = BacktestStatistics(backtest.combination.error_sums, responses, build_summary_columns(backtest))
    return BlockBacktest(samples, statistics, count_independent_errors(total_stds, backtest))


def backtest_sample(
    panel: Panel,
    preprocessor: AutoPreprocessor,
    histories: list[PreprocessedWindows],
    common_factor: CommonFactor,
    total_network: QuantileNetwork,
    seed: int,
) -> list[BlockBacktest]:
    """Backtest `histories` in parallel, and draw about EXAMPLE_COUNT training samples, within per-series limits."""
    series_count = sum(len(history.windows) for history in histories)
    quota = min(max(EXAMPLE_COUNT // series_count, MIN_EXAMPLES_PER_SERIES), MAX_EXAMPLES_PER_SERIES)
    return map_chunks(
        lambda block, _: backtest_block(
            panel, preprocessor, histories[block], common_factor, total_network, quota, seed
        ),
        np.arange(len(histories) + 1),
        1,
        "Backtesting",
    )
