"""Forecast under each regime, and mix the forecasts.

The regimes of an origin, in the order that lets a path pass from the new level to the old one:

1. ordinary    the history as it is
2. cleaned     without the episodes that have ended
3. shifted     also with the values before the open episode moved to its level, or dropped after a launch
4. constant    the mean of the open episode, if it is a run of zeros or a recent launch
5. recovered   without the ended episodes or the open one
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skedast.core.estimate import Estimate
from skedast.data.origins import Origins, make_origins
from skedast.data.panel import Panel
from skedast.distributions.marginals import Marginals
from skedast.distributions.regime_mixture import InterleavedMarginals, RegimeMixture
from skedast.models.auto.regimes.assessment import Assessment
from skedast.models.auto.regimes.episodes import Kind, apply_ramp
from skedast.models.auto.regimes.inner_estimate import detach_from_history
from skedast.models.auto.regimes.new_level import forecast_constant_level, move_to_new_level
from skedast.numerics.arrays import FloatArray, IntArray

REGIME_COUNT = 5
ORDINARY, CLEANED, SHIFTED, CONSTANT, RECOVERED = range(REGIME_COUNT)
LAUNCH_HANDOVER_COUNTS = (10, 24)  # the numbers of values between which the six stages replace the constant level
NEGLIGIBLE_RECOVERY = 0.015  # a probability that is not worth a forecast
MIN_WEIGHT = 1e-6  # times an extreme value, a smaller weight could still change the mean


class _Request(NamedTuple):
    estimate: Estimate
    panel: Panel
    origins: Origins
    horizon: int
    floor: FloatArray
    assessment: Assessment


def predict_regime_mixture(
    estimate: Estimate, panel: Panel, origins: Origins, horizon: int, floor: FloatArray, assessment: Assessment
) -> Marginals:
    request, rows = _Request(estimate, panel, origins, horizon, floor, assessment), np.unique(assessment.episodes.rows)
    base = estimate.predict_marginals(panel, origins, horizon, floor)
    if not len(rows):
        return base
    weights, level_stds = _compute_weights(request, rows)
    alternatives = []
    for regime in range(CLEANED, REGIME_COUNT):
        batches = _split_batches(np.flatnonzero(weights[regime].any(axis=1)), origins.series[rows], regime)
        parts = tuple(_predict_regime(request, rows[batch], regime) for batch in batches)
        alternatives.append(InterleavedMarginals(parts, batches, len(rows), horizon))
    return RegimeMixture(base, rows, tuple(alternatives), weights, level_stds)


def _compute_weights(request: _Request, rows: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return the `(regime, row, step)` probabilities, and the `(regime, row)` errors of the level in noise units."""
    episodes = request.assessment.episodes
    weights, level_stds = np.zeros((REGIME_COUNT, len(rows), request.horizon)), np.zeros((REGIME_COUNT, len(rows)))
    positions, (ended, changed) = np.searchsorted(rows, episodes.rows), np.zeros((2, len(rows), 1))
    np.maximum.at(ended[:, 0], positions, episodes.probabilities * ~episodes.is_open)
    indices = np.flatnonzero(episodes.is_open)
    current, positions = episodes.take(indices), positions[indices]
    changed[positions, 0] = current.probabilities
    persistence = request.assessment.compute_persistence(indices, request.origins, request.horizon)
    negligible = NEGLIGIBLE_RECOVERY * (current.kinds != Kind.ZEROS)[:, None]
    persistence = np.minimum(persistence / (1 - negligible), 1) * (persistence[:, :1] > MIN_WEIGHT)
    lasting = changed[positions] * persistence
    constant = apply_ramp(current.durations, *LAUNCH_HANDOVER_COUNTS[::-1]) * (current.kinds == Kind.LAUNCH)
    is_zero = np.fmax.reduce(np.abs(request.assessment.expected.values[indices]), axis=1) == 0
    constant[(current.kinds == Kind.ZEROS) | is_zero] = 1
    weights[ORDINARY], weights[CLEANED] = (1 - changed) * (1 - ended), (1 - changed) * ended
    weights[SHIFTED, positions], weights[CONSTANT, positions] = (
        lasting * (1 - constant[:, None]),
        lasting * constant[:, None],
    )
    weights[RECOVERED, positions] = np.maximum(changed[positions] - lasting, 0)
    level_stds[CONSTANT, positions] = 1 / np.sqrt(current.durations)
    level_stds[SHIFTED, positions] = (current.kinds != Kind.LAUNCH) / np.sqrt(current.durations)
    return weights, level_stds


def _split_batches(positions: IntArray, series: IntArray, regime: int) -> tuple[IntArray, ...]:
    """Split `positions` so that a batch has one history per series, if `regime` changes the history."""
    ranks = np.arange(len(positions)) - np.searchsorted(series[positions], series[positions])
    ranks *= regime != CONSTANT
    return tuple(positions[ranks == rank] for rank in np.unique(ranks))


def _predict_regime(request: _Request, rows: IntArray, regime: int) -> Marginals:
    estimate, panel, all_origins, horizon, floor, assessment = request
    origins, episodes = all_origins.take_rows(rows), assessment.episodes
    indices = np.flatnonzero(np.isin(episodes.rows, rows))
    offsets = panel.offsets[all_origins.series[episodes.rows]]
    starts, stops = offsets + episodes.starts, offsets + episodes.stops
    current, ended = indices[episodes.is_open[indices]], indices[~episodes.is_open[indices]]
    if regime == CONSTANT:
        return forecast_constant_level([panel.values[starts[i] : stops[i]] for i in current], horizon, floor[rows])
    values, highest = panel.values.copy(), np.zeros(len(floor))
    np.maximum.at(highest, episodes.rows[ended], episodes.probabilities[ended])
    thresholds = highest[episodes.rows[ended]] / 2 if regime == CLEANED else 0.5
    for i in ended[episodes.probabilities[ended] > thresholds]:
        values[starts[i] : stops[i]] = np.nan
    for i in current if regime != CLEANED else ():
        before, after = values[offsets[i] : starts[i]], values[starts[i] : stops[i]]
        if regime == RECOVERED:
            after[:] = np.nan
        elif episodes.kinds[i] == Kind.LAUNCH:
            before[:] = np.nan
        else:
            move_to_new_level(before, after, assessment.expected.take(i), panel.is_ratio_scale)
    # The cache of the imputations holds results for the original history.
    adjusted = replace(panel, values=values, imputed=panel.imputed and replace(panel.imputed, cache={}))
    return detach_from_history(estimate).predict_marginals(
        adjusted, make_origins(adjusted, origins.series, origins.lengths), horizon, floor[rows]
    )
