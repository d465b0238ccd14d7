"""Compare each episode with the wrapped estimate's forecast from just before it.

The scan knows only one season. That forecast also knows the long season, recurring dates, covariates and volatility.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from skedast.core.estimate import Estimate
from skedast.data.origins import compute_floors, make_origins
from skedast.data.panel import Panel
from skedast.models.auto.pooling.observations import compute_nan_mean
from skedast.models.auto.regimes.episodes import Episodes, Kind, apply_ramp
from skedast.models.auto.regimes.inner_estimate import detach_from_history
from skedast.numerics.arrays import FloatArray, IntArray

COMPARED_COUNTS = np.array([1, 2, 3, 4, 7, 14, 28])  # few, since with covariates each needs its own forecast
SPREAD_SCORES = ndtri(np.array([0.1, 0.5, 0.9]))
ERROR_CORRELATION = 0.1
SURPRISE_SCORES = (2.3, 4.0)  # the normal scores at which the probability is 0 and 1
EXPECTED_LEVEL_RATIOS = (0.25, 0.55)
TYPICAL_LEVEL_LENGTH = 400


class Expectations(NamedTuple):
    """`(episode, step)` arrays for the first steps of each episode, padded with NaN."""

    values: FloatArray
    means: FloatArray
    medians: FloatArray
    lower_stds: FloatArray
    upper_stds: FloatArray

    def take(self, indices: IntArray | int) -> Expectations:
        return Expectations(*(array[indices] for array in self))


def forecast_history(
    estimate: Estimate, panel: Panel, series: IntArray, starts: IntArray, counts: IntArray, width: int
) -> Expectations:
    """Forecast the `counts` values from each of `starts`, from the values before them."""
    result = np.full((len(Expectations._fields), len(series), width), np.nan)
    if panel.imputed is not None or panel.baseline_covariates is not None:
        panel = replace(panel, imputed=None, baseline_covariates=None)
    estimate = detach_from_history(estimate)
    # Covariates may be unknown beyond an episode.
    horizons = counts if panel.covariates else np.sign(counts) * counts.max(initial=0)
    for horizon in np.unique(horizons[horizons > 0]).tolist():
        rows = np.flatnonzero(horizons == horizon)
        _, first, inverse = np.unique((series[rows] << 32) + starts[rows], return_index=True, return_inverse=True)
        origins = make_origins(panel, series[rows[first]], starts[rows[first]])
        marginals = estimate.predict_marginals(panel, origins, horizon, compute_floors(panel, origins))
        low, median, high = np.moveaxis(marginals.evaluate_at_scores(SPREAD_SCORES, slice(None))[inverse], -1, 0)
        indices = (panel.offsets[series[rows]] + starts[rows])[:, None] + np.arange(horizon)
        values, means = panel.values.take(indices, mode="clip"), marginals.mean(slice(None))[inverse]
        stds = np.array([median - low, high - median]) / SPREAD_SCORES[-1]
        is_compared = (np.arange(horizon) < counts[rows, None]) & ~np.isnan(values)
        result[:, rows, :horizon] = np.where(is_compared, [values, means, median, *stds], np.nan)
    return Expectations(*result)


def verify_episodes(
    estimate: Estimate, panel: Panel, series: IntArray, episodes: Episodes
) -> tuple[FloatArray, Expectations]:
    """Return the probabilities, reduced for episodes that `estimate` expected, and those expectations."""
    counts = COMPARED_COUNTS[np.searchsorted(COMPARED_COUNTS, episodes.durations, side="right") - 1]
    counts *= episodes.kinds != Kind.LAUNCH  # a history of zeros has no forecast to compare with
    expected = forecast_history(estimate, panel, series, episodes.starts, counts, COMPARED_COUNTS[-1])
    errors, signs = expected.values - expected.medians, np.where(episodes.kinds == Kind.RISE, 1, -1)[:, None]
    stds = np.where(errors > 0, expected.upper_stds, expected.lower_stds)
    # Small counts can have equal quantiles, but their standard deviation is not below that of rounding.
    is_integer = (np.nan_to_num(expected.medians) % 1 == 0).all(axis=1, keepdims=True)
    stds = np.maximum(stds, 0.5 * is_integer + 1e-9 * np.abs(errors))
    scores = np.divide(signs * errors, stds, out=np.zeros(errors.shape), where=stds > 0)
    steps = np.maximum(np.cumsum(~np.isnan(errors), axis=1), 1)
    surprises = (np.cumsum(scores, axis=1) / np.sqrt(steps * (1 + ERROR_CORRELATION * (steps - 1)))).max(axis=1)
    factors = apply_ramp(surprises, *SURPRISE_SCORES)
    for index in np.flatnonzero(episodes.kinds == Kind.ZEROS).tolist():
        # Each zero is weak evidence, so test only whether the forecast was far below the historical mean.
        stop = panel.offsets[series[index]] + episodes.starts[index]
        history = panel.values[stop - min(episodes.starts[index], TYPICAL_LEVEL_LENGTH) : stop]
        history_mean = max(float(compute_nan_mean(np.abs(history), None)), 1e-300)
        ratio = compute_nan_mean(np.abs(expected.means[index]), None) / history_mean
        factors[index] = apply_ramp(ratio, *EXPECTED_LEVEL_RATIOS)
    # The wrapped estimate expects a low level in an off-season, but not a total of zero.
    is_exempt = (episodes.seasonal_stops > 0) | (episodes.kinds == Kind.LAUNCH)
    return episodes.probabilities * np.where(is_exempt, 1, np.nan_to_num(factors)), expected
