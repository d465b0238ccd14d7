"""`Auto`'s one-step forecasts of the history: the members run from every time, and the network combines them.

As in a regression, what is estimated per window (covariate effects, outliers, scales) is estimated in sample.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from skedast.core.estimate import OneStepForecast
from skedast.data.origins import Origins, make_origins
from skedast.data.panel import Panel
from skedast.data.panel_subsets import get_clock_shifts
from skedast.data.status import MAX_SHORT_SERIES_LENGTH
from skedast.distributions.knots import PiecewiseLinearMarginals
from skedast.models.auto.causal_filter import STD_FACTOR_BOUNDS
from skedast.models.auto.combination.member_backtest import MemberBacktest, backtest_members, run_members
from skedast.models.auto.combination.member_weights import EXTRA_COLUMN_COUNT, compute_member_weights
from skedast.models.auto.direct.layout import TargetRows
from skedast.models.auto.events.fitted_moments import add_event_moments
from skedast.models.auto.members.kernel_support import ForecastGrid
from skedast.models.auto.network.features import build_feature_matrix
from skedast.models.auto.postprocessing.quantile_corrections import compute_sparse_count_correction
from skedast.models.auto.preprocessing.pipeline import PreprocessedWindows
from skedast.numerics.arrays import FloatArray, IntArray, average_by_series, concatenate_ranges
from skedast.numerics.threads import limit_blas_threads, map_chunks

if TYPE_CHECKING:
    from skedast.models.auto.estimate import AutoEstimate

BLOCK_SIZE = 15_000  # in values; each is an origin, which takes about 4 kB
WARM_UP_FRACTION = 0.5  # of a window that older values precede; an earlier window forecasts that part
MIN_BACKTEST_ORIGINS = 5
MAX_SCORE = 4.0  # limits an outlier's influence on the scale
QUADRATURE_SCORES, QUADRATURE_WEIGHTS = hermegauss(16)


def compute_fitted_values(estimate: AutoEstimate, panel: Panel) -> OneStepForecast:
    """Return the one-step forecast of each value that follows more than MAX_SHORT_SERIES_LENGTH values.

    Overlapping context windows cover each series, from its end backwards.
    """
    result, clock_shifts = np.full((2, len(panel.values)), np.nan), get_clock_shifts(panel)
    preprocessor, counts = estimate.preprocessor, np.append(0, np.cumsum(~np.isnan(panel.values)))
    context_length, stops = preprocessor.time_scales.context_length, panel.lengths.copy()

    def forecast_windows(origins: Origins) -> None:
        """Fill `result` for the steps of each window after its warm-up, and move `stops` to the first of them."""
        history = preprocessor.preprocess(panel, origins, clock_shifts)
        ragged, ends = history.ragged, origins.lengths - origins.trailing_missing
        # The values before a level shift were moved to the new level, so an earlier window must forecast them.
        last_shifts = np.maximum.reduceat(ragged.step_indices * history.cleaned.is_shift, ragged.offsets[:-1])
        warm_ups = np.where(ragged.lengths < context_length - 1, 0, int(WARM_UP_FRACTION * context_length))
        skipped = np.maximum(np.maximum(last_shifts, warm_ups), MAX_SHORT_SERIES_LENGTH) + 1
        first_steps = np.clip(ends - ragged.lengths + skipped, 1, ends - 1)
        rows, steps = (
            np.repeat(np.arange(len(ends)), ends - first_steps),
            concatenate_ranges(first_steps, ends - first_steps),
        )
        positions = panel.starts[origins.series[rows]] + steps
        positions += clock_shifts[positions] if len(clock_shifts) else 0
        lengths = np.clip(positions - history.windows.panel.starts[rows], 1, np.maximum(ragged.lengths[rows] - 1, 1))
        result[:, panel.offsets[origins.series[rows]] + steps] = _forecast_next_values(
            estimate, panel, history, rows, lengths
        )
        stops[origins.series] = first_steps

    starts = panel.offsets[:-1]
    with limit_blas_threads():
        while (series := np.flatnonzero(counts[starts + stops] - counts[starts] > MAX_SHORT_SERIES_LENGTH + 1)).size:
            origins = make_origins(panel, series, stops[series])
            map_chunks(
                lambda start, stop, origins=origins: forecast_windows(origins.take_rows(slice(start, stop))),  # type: ignore[misc]
                preprocessor.compute_cost_offsets(origins),
                BLOCK_SIZE,
            )
    result[:, counts[:-1] - panel.repeat_per_value(counts[starts]) <= MAX_SHORT_SERIES_LENGTH] = np.nan
    # Like other models' sigma, the scale is fitted so that the standardized residuals have unit variance.
    scores = np.clip(OneStepForecast(*result).standardize_errors(panel.values), -MAX_SCORE, MAX_SCORE)
    factors = np.sqrt(average_by_series(scores**2, panel.offsets))
    result[1] *= panel.repeat_per_value(np.where(factors > 0, np.clip(factors, *STD_FACTOR_BOUNDS), 1.0))
    return OneStepForecast(*result)


def _apply_backtest_weights(one_step: MemberBacktest, backtest: MemberBacktest) -> MemberBacktest:
    """Return `one_step` with the error statistics of the latest origin of `backtest`, as a forecast would have."""
    offsets, windows = one_step.grid.series_offsets, one_step.window_indices
    ends = offsets[backtest.window_indices] + backtest.grid.lengths
    latest = np.searchsorted(ends, offsets[windows] + one_step.grid.lengths, side="right") - 1
    # The backtest covers only the recent history. Older origins keep the statistics of their one-step errors.
    combination = one_step.combination
    rows = np.flatnonzero(latest >= (backtest.grid.origin_offsets[:-1] + MIN_BACKTEST_ORIGINS)[windows])
    combination.relative_errors[rows] = errors = backtest.combination.relative_errors[latest[rows]]
    weights = compute_member_weights(errors[:, 0, :-EXTRA_COLUMN_COUNT])
    combination.base[rows, 0] = (weights * one_step.members.forecasts[:, rows, 0].T).sum(axis=1)
    return one_step


def _forecast_next_values(
    estimate: AutoEstimate, panel: Panel, history: PreprocessedWindows, rows: IntArray, lengths: IntArray
) -> FloatArray:
    """Return the mean and standard deviation of the value after the first `lengths` values of the windows `rows`."""
    ragged, windows = history.ragged, history.windows.panel
    grid = ForecastGrid(ragged.offsets, ragged.offsets, ragged.step_indices + 1, np.ones((len(history.values), 1), int))
    backtest = run_members(history, grid, estimate.common_factor.align_to_windows(history.windows, history.time_scales))
    backtest = _apply_backtest_weights(backtest, backtest_members(history, estimate.common_factor))
    origins = ragged.offsets[rows] + lengths - 1
    features = build_feature_matrix(panel, estimate.preprocessor, backtest, origins, 0 * origins, estimate.member)
    network = estimate.network if estimate.member is None else estimate.network.with_zero_weights()
    quantiles = features.predict_quantiles(network)
    targets = TargetRows(rows, lengths, np.ones_like(rows))
    quantiles = estimate.blend_direct_members(panel, history, targets, features, quantiles)
    is_active = ~history.is_structural_zero[rows, lengths % history.is_structural_zero.shape[1]]
    is_count, is_variable = history.is_count[rows], (windows.minima < windows.maxima)[rows]
    marginals = PiecewiseLinearMarginals(
        ((features.base - estimate.count_bias * (is_count & is_variable)) * is_active)[:, None],
        (features.scale * is_active * is_variable)[:, None],
        quantiles[:, None],
        np.where((windows.minima[rows] >= 0) & panel.is_ratio_scale, 0.0, -np.inf),
        is_count,
    )
    if is_count.any():
        latent = replace(marginals, floor=np.full(len(rows), -np.inf), is_integer=np.zeros(len(rows), bool))
        selected = ForecastGrid(
            ragged.offsets, np.searchsorted(rows, np.arange(len(ragged) + 1)), lengths, grid.steps[:1]
        )
        marginals.center[:] -= compute_sparse_count_correction(history, selected, latent)
    mean = marginals.mean(slice(None))
    deviations = marginals.evaluate_at_scores(QUADRATURE_SCORES, slice(None))[:, 0] - mean
    variance = np.average(deviations**2, axis=1, weights=QUADRATURE_WEIGHTS)
    moments = np.array([mean[:, 0], variance])
    if estimate.events is not None:
        add_event_moments(estimate.events, estimate.preprocessor, history, (rows, lengths), moments)
    fraction = moments[0] % 1 * is_count  # a count's variance is at least this times its complement
    return np.array([moments[0], np.sqrt(np.maximum(moments[1], fraction * (1 - fraction)))])
