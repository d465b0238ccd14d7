"""The correlation of forecast errors between steps.

The impulse response at lag j is `permanent + (1 - permanent) * decay^j + slope * j`. A pretrained network predicts the
spread of three totals of a series' standardized errors, and the series gets the grid point that matches them best.
"""

from functools import cache

import numpy as np

from skedast.distributions.knots import KNOTS
from skedast.models.auto.combination.member_backtest import (
    BACKTEST_SPAN_HORIZONS,
    MemberBacktest,
    select_backtest_steps,
)
from skedast.models.auto.combination.member_weights import BASE_ERROR
from skedast.models.auto.network.quantile_network import QuantileNetwork
from skedast.models.auto.network.training_samples import TrainingSamples, select_total_indices
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.filters import convolve_shocks

MAX_ABS_SCORE = 3.0
CORRELATION_PRIOR_WEIGHT = 3.0  # in independent trajectories
# The network's target is a total divided by this power of its length: between independent and identical errors.
TOTAL_SCALE_EXPONENT = 0.75
MATCHED_KNOTS = [1, 2]  # the lower ends of the 95% and 90% intervals
LINE_LEVERAGE = 4.0  # the variance of a line fitted to n values, at its end, is this over n times the noise variance


def estimate_error_correlations(backtest: MemberBacktest) -> FloatArray:
    """Return, per window, the adjacent-step and overall correlations of the base errors, and the trajectory count."""
    steps, targets, horizon = backtest.grid.steps, backtest.targets, backtest.preprocessed.time_scales.default_horizon
    ratios = np.take_along_axis(
        backtest.combination.relative_errors[..., BASE_ERROR], np.rint(targets.bucket_positions).astype(int), axis=1
    )
    scores = (targets.values - backtest.combination.base) / (targets.scale_factors * targets.scales * ratios)
    # Skip early origins: a short history has a larger level error, which is common to all steps.
    is_late = 3 * backtest.grid.lengths >= backtest.preprocessed.ragged.lengths[backtest.window_indices]
    is_known = ~np.isnan(scores) & (steps <= horizon) & is_late[:, None]
    scores = np.where(is_known, np.clip(scores, -MAX_ABS_SCORE, MAX_ABS_SCORE), 0.0)
    squares, known_counts, is_pair = (scores**2).sum(axis=1), is_known.sum(axis=1), is_known[:, 1:] & is_known[:, :-1]
    by_origin = [
        (scores[:, 1:] * scores[:, :-1]).sum(axis=1),
        scores.sum(axis=1) ** 2 - squares,
        (is_pair * (scores[:, 1:] ** 2 + scores[:, :-1] ** 2)).sum(axis=1) / 2,
        squares * (known_counts - 1),
    ]
    sums = np.add.reduceat(np.transpose(by_origin), backtest.grid.origin_offsets[:-1])
    ends, offsets = backtest.grid.lengths, backtest.grid.origin_offsets
    trajectories = (ends[offsets[1:] - 1] - ends[offsets[:-1]]) / horizon * (sums[:, 3] > 0)
    return np.column_stack([sums[:, :2] / np.maximum(sums[:, 2:], 1e-300), trajectories])


def get_total_lengths(horizon: int) -> IntArray:
    return select_backtest_steps(horizon, np.zeros(1))[0, select_total_indices(horizon)]


def build_total_inputs(step_inputs: FloatArray, correlations: FloatArray) -> FloatArray:
    """Append the result of `estimate_error_correlations` to `(window, total, input)` inputs, and flatten the rows."""
    adjacent, overall, counts = correlations.T
    weights = counts / (counts + CORRELATION_PRIOR_WEIGHT)
    evidence = np.column_stack([2 * weights, 3 * weights * adjacent, 2 * weights * np.arcsinh(10 * overall)])
    return np.hstack([step_inputs.reshape(-1, step_inputs.shape[-1]), np.repeat(evidence, step_inputs.shape[1], 0)])


def predict_total_stds(network: QuantileNetwork, backtest: MemberBacktest, samples: TrainingSamples) -> FloatArray:
    """Return the `(window, total)` standard deviations of sums of standardized errors, from the last origin."""
    history = backtest.preprocessed
    lengths = get_total_lengths(history.time_scales.default_horizon)
    quantiles = network.predict_quantiles(
        build_total_inputs(samples.total_inputs, estimate_error_correlations(backtest))
    )
    stds = (quantiles[:, ::-1] - quantiles)[:, MATCHED_KNOTS] @ (-0.5 / KNOTS[MATCHED_KNOTS]) / len(MATCHED_KNOTS)
    stds = stds.reshape(-1, len(lengths)) * lengths**TOTAL_SCALE_EXPONENT
    static_stds = np.sqrt(lengths * (1 + LINE_LEVERAGE * lengths / history.ragged.lengths[:, None]))
    return stds * (static_stds / stds) ** samples.static_weights[:, None]


def count_independent_errors(total_stds: FloatArray, backtest: MemberBacktest) -> float:
    """Return the number of independent errors that have as much information as the backtests."""
    history = backtest.preprocessed
    horizon = history.time_scales.default_horizon
    spans = np.minimum(history.ragged.lengths, BACKTEST_SPAN_HORIZONS * horizon)
    return float(spans @ np.minimum(get_total_lengths(horizon)[-1] / total_stds[:, -1] ** 2, 1))


def select_response_parameters(total_stds: FloatArray, horizon: int) -> FloatArray:
    """Return the grid points whose sums of standardized errors best match the `(window, total)` `total_stds`."""
    grid, grid_stds = _build_response_grid(horizon)
    return grid[(np.log(total_stds[:, None] / grid_stds) ** 2).sum(axis=-1).argmin(axis=1)]


@cache
def _build_response_grid(horizon: int) -> tuple[FloatArray, FloatArray]:
    """Return the parameters, and the standard deviation of each total of standardized errors."""
    decays = [0, *(1 - 1 / np.geomspace(1.1, horizon, 8))]
    grid = [(permanent, decay, 0) for permanent in [0, *np.geomspace(0.1 / horizon, 1, 24)] for decay in decays]
    parameters = np.array(grid + [(1, 0, slope / horizon) for slope in (0.5, 1, 2, 4, 8, 16)], float)
    responses = apply_impulse_response(np.tile(np.eye(horizon, 1), (len(parameters), 1, 1)), parameters)[..., 0]
    weights = np.cumsum(responses**2, axis=1) ** -0.5
    # Convolving with the reversed weights gives each shock's coefficient in the total.
    stds = [
        np.linalg.norm(convolve_shocks(responses[:, :length], weights[:, length - 1 :: -1, None]), axis=(1, 2))
        for length in get_total_lengths(horizon)
    ]
    return parameters, np.transpose(stds)


def apply_impulse_response(shocks: FloatArray, responses: FloatArray) -> FloatArray:
    """Convolve `(row, step, path)` shocks with each row's impulse response."""
    permanent, decay, slope = responses.T[..., None]
    transient, level = shocks.copy(), np.cumsum(shocks, axis=1)
    for step in range(1, shocks.shape[1]):
        transient[:, step] += decay * transient[:, step - 1]
    errors = transient + permanent[:, None] * (level - transient)
    return errors + slope[:, None] * (np.cumsum(level, axis=1) - level) if slope.any() else errors
