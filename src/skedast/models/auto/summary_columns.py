"""The per-series summary columns of `Auto`: member weights, error scale factors and backtest coverage."""

import numpy as np
import polars as pl
from scipy.special import ndtri

from skedast.data.panel_subsets import ColumnArrays
from skedast.distributions.knots import KNOTS
from skedast.models.auto.combination.member_backtest import MemberBacktest
from skedast.models.auto.combination.member_weights import BASE_ERROR, EXTRA_COLUMN_COUNT, compute_member_weights
from skedast.models.auto.members.registry import MEMBER_NAMES
from skedast.models.auto.network.quantile_network import QuantileNetwork
from skedast.models.auto.network.training import TrainingExamples
from skedast.numerics.arrays import IntArray
from skedast.numerics.filters import compute_exponential_mean

COVERAGE_LEVELS = (80, 95)
LISTED_MEMBER_COUNT = 3
RECENT_WINDOW_HORIZONS, LONG_RUN_WINDOW_HORIZONS = 0.5, 12


def build_summary_columns(backtest: MemberBacktest) -> ColumnArrays:
    """Return the summary columns of each window, as of its last origin."""
    history, volatility = backtest.preprocessed, backtest.volatility
    ragged = history.ragged
    time_scales = history.time_scales
    relative_errors = backtest.combination.relative_errors[backtest.grid.origin_offsets[1:] - 1, :-1]
    abs_errors, last = np.abs(volatility.errors), ragged.offsets[1:] - 1
    recent, long_run = (
        compute_exponential_mean(abs_errors, ragged.offsets, span * time_scales.default_horizon)[last]
        for span in (RECENT_WINDOW_HORIZONS, LONG_RUN_WINDOW_HORIZONS)
    )
    factors = volatility.seasonal_factors[
        last[:, None] - np.minimum(np.arange(time_scales.short_period), ragged.lengths[:, None] - 1)
    ]
    weights = compute_member_weights(relative_errors[..., :-EXTRA_COLUMN_COUNT]).mean(axis=1)
    return {
        **{f"weight_{name}": column for name, column in zip(MEMBER_NAMES, weights.T, strict=True)},
        "spread_level_power": volatility.power,
        "spread_by_step": relative_errors[:, -1, BASE_ERROR] / relative_errors[:, 0, BASE_ERROR],
        "spread_by_season": factors.max(axis=1) / np.median(factors, axis=1),
        "spread_recently": np.divide(recent, long_run, out=np.ones(len(last)), where=long_run > 0),
        "outliers": history.cleaned.outlier_counts * 1.0,
        "level_shifts": ragged.sum(history.cleaned.is_shift.astype(float)),
    }


def compute_coverage_columns(
    network: QuantileNetwork, examples: TrainingExamples, window_indices: IntArray, window_count: int
) -> ColumnArrays:
    """Return, per window, the number of backtest forecasts and the fraction that each interval covers."""
    quantiles = np.maximum(network.predict_quantiles(examples.inputs), examples.floors[:, None])
    counts = np.bincount(window_indices, minlength=window_count)
    columns = {"backtests": counts * 1.0}
    for level in COVERAGE_LEVELS:
        upper = int(np.abs(KNOTS - ndtri(0.5 + level / 200)).argmin())
        is_inside = (quantiles[:, -1 - upper] <= examples.targets) & (examples.targets <= quantiles[:, upper])
        columns[f"cover_{level}"] = np.bincount(window_indices, is_inside, window_count) / np.where(
            counts, counts, np.nan
        )
    return columns


def format_top_members(columns: ColumnArrays) -> pl.Series:
    """Return labels such as "auto(log_theta, holt, log_ar)", or "naive" for a series without backtests."""
    weights = np.transpose([columns[f"weight_{name}"] for name in MEMBER_NAMES])
    ranked = np.argsort(-np.nan_to_num(weights), axis=1, kind="stable")[:, :LISTED_MEMBER_COUNT]
    names = pl.concat_str([pl.Series(MEMBER_NAMES).gather(indices) for indices in ranked.T], separator=", ")
    return pl.select(pl.format("auto({})", names)).to_series().scatter(np.flatnonzero(np.isnan(weights[:, 0])), "naive")
