"""Average the base forecast with static regressions, by the evidence that a series' mean and variance never change.

The members adapt, which adds noise to the level and the error scale of such a series.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from skedast.models.auto.combination.member_backtest import MemberBacktest
from skedast.models.auto.network.static_regression import StaticRegression
from skedast.models.auto.preprocessing.pipeline import StandardizedValues
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.filters import compute_exponential_mean
from skedast.numerics.jit import kernel
from skedast.numerics.ragged import Ragged

PRIOR_LOG_ODDS = -2.0
# The adaptive one-step forecast is not the best alternative, so beating it is limited evidence.
MAX_LOG_LIKELIHOOD_RATIO = 7.0
WARMUP_LENGTH = 4  # residuals before the first that is scored
MAX_SCORE = 5.0  # in mean absolute errors
PERSISTENCE_THRESHOLD, RECENT_CHANGE_THRESHOLD = 1.5, 2.5  # in standard errors; the excess lowers the log odds
RECENT_WINDOW = 3
MAX_STANDARDIZED_LOG = 20
MIN_MEAN_ERROR = 1e-9
NORMAL_LOG_ODDS, NORMAL_HALF_WEIGHT_COUNT = 5.0, 300


class StaticForecasts(NamedTuple):
    """Each field is `(regression, sample)`: a constant, and a line with a season in the values and in their logs."""

    means: FloatArray
    scales: FloatArray  # expected absolute errors
    log_likelihood_ratios: FloatArray  # of the one-step forecasts, against the adaptive ones
    mean_persistence: FloatArray  # autocorrelation of the residuals, in standard errors
    variance_persistence: FloatArray  # the same, of their absolute values
    log_odds: FloatArray
    normal_weights: FloatArray  # the evidence, from 0 to 1, that the errors are normal in the series' units

    @staticmethod
    def from_backtest(backtest: MemberBacktest, last_indices: IntArray, steps: IntArray) -> StaticForecasts:
        history, volatility = backtest.preprocessed, backtest.volatility
        period, previous = history.time_scales.frequent_period, history.ragged.shift(volatility.scale)
        losses = np.log(previous * volatility.scale_factors) + np.minimum(
            np.abs(volatility.errors) / previous, MAX_SCORE
        )
        forecasts = [
            _forecast_regression(backtest, losses, last_indices, steps, *form)
            for form in ((history.raw, 1, False), (history.raw, period, True), (history.logs, period, True))
        ]
        return StaticForecasts._make(np.swapaxes(forecasts, 0, 1))

    def compute_weights(self) -> FloatArray:
        """Return posterior probabilities. The base forecast has the remainder."""
        # The likelihoods of the regressions are comparable with each other without the limit.
        excess = np.maximum(self.log_likelihood_ratios - MAX_LOG_LIKELIHOOD_RATIO, 0)
        excess = np.where(self.log_odds > 0, excess, 0)
        odds = np.exp(self.log_odds + (excess - excess.max(axis=0)) * (self.log_odds > 0))
        return odds / (1 + odds.sum(axis=0))


def _forecast_regression(
    backtest: MemberBacktest,
    adaptive_losses: FloatArray,
    last_indices: IntArray,
    steps: IntArray,
    scaling: StandardizedValues,
    period: int,
    has_slope: bool,
) -> list[FloatArray]:
    """Return one row of each field of `StaticForecasts`."""
    history, ragged = backtest.preprocessed, backtest.preprocessed.ragged
    regression = StaticRegression.from_values(ragged, scaling.values, period, has_slope)
    scores, mean_errors, counts = (np.empty(len(adaptive_losses)) for _ in range(3))
    _fill_scores(
        regression.residuals, adaptive_losses, ragged.offsets, period + WARMUP_LENGTH, scores, mean_errors, counts
    )

    means, std_ratios = regression.forecast(last_indices, steps)
    window_indices = history.windows.panel.series_indices[last_indices]
    center, unit, offset = (array[window_indices] for array in (scaling.center, scaling.scale, scaling.log_offset))
    # `unit` converts an error to the series' units at the forecast, and `log_units` is its log at each value.
    means, log_units = center + unit * means, ragged.repeat_per_value(np.log(scaling.scale + 1e-300))
    if (is_log := ~np.isnan(offset)).any():
        levels = np.exp(np.minimum(means, center + MAX_STANDARDIZED_LOG * unit) * is_log)
        means, unit = np.where(is_log, levels - offset, means), unit * levels
        has_logs = ~np.isnan(scaling.log_offset)
        log_units += ragged.repeat_per_value(has_logs * scaling.center)
        log_units += ragged.repeat_per_value(has_logs * scaling.scale) * scaling.values

    counts = counts[last_indices]
    gains = adaptive_losses - np.log(ragged.shift(mean_errors) * regression.std_ratios) - log_units - np.abs(scores)
    ratios = counts * compute_exponential_mean(gains, ragged.offsets, np.inf)[last_indices]
    window = history.time_scales.default_horizon / 4
    (mean_persistence, mean_change), (variance_persistence, variance_change) = (
        measure_persistence(ragged, values, length, last_indices, counts)
        for values, length in ((scores, window), (np.abs(scores) - 1, max(3 * window, 10)))
    )
    latest = compute_exponential_mean(scores, ragged.offsets, RECENT_WINDOW)[last_indices]
    changes = np.abs([mean_change, variance_change, latest * np.sqrt((2 * RECENT_WINDOW - 1) * 2 / np.pi)]).max(axis=0)
    statistics = np.array([mean_persistence, variance_persistence, changes])
    thresholds = np.array([PERSISTENCE_THRESHOLD, PERSISTENCE_THRESHOLD, RECENT_CHANGE_THRESHOLD])[:, None]
    log_odds = PRIOR_LOG_ODDS + np.minimum(ratios, MAX_LOG_LIKELIHOOD_RATIO)
    log_odds -= (np.maximum(statistics, thresholds) ** 2 - thresholds**2).sum(axis=0) / 2
    # The density of logs would gain from the discreteness of small counts.
    log_odds[(counts == 0) | (is_log & history.is_count[window_indices])] = -np.inf
    return [
        means,
        mean_errors[last_indices] * std_ratios * unit,
        ratios,
        mean_persistence,
        variance_persistence,
        log_odds,
        _weigh_normality(ragged, scores, last_indices, counts) * ~is_log * ~history.is_count[window_indices],
    ]


def _weigh_normality(ragged: Ragged, scores: FloatArray, last_indices: IntArray, counts: FloatArray) -> FloatArray:
    """Return a weight that grows with `counts`, and falls with the skewness and Geary's ratio of `scores`."""
    squares = scores * scores
    first, second, third = (
        compute_exponential_mean(values, ragged.offsets, np.inf)[last_indices] + MIN_MEAN_ERROR
        for values in (np.abs(scores), squares, squares * scores)
    )
    chi_squared = counts * (
        (first / np.sqrt(second) - np.sqrt(2 / np.pi)) ** 2 / (1 - 3 / np.pi) + third**2 / second**3 / 15
    )
    return expit(NORMAL_LOG_ODDS - chi_squared / 2) * counts / (counts + NORMAL_HALF_WEIGHT_COUNT)


@kernel
def _fill_scores(
    residuals: FloatArray,
    adaptive_losses: FloatArray,
    offsets: IntArray,
    last_unscored_step: int,
    scores: FloatArray,
    mean_errors: FloatArray,
    counts: FloatArray,
) -> None:
    """Fill the residuals in units of the earlier mean absolute residual, that running mean, and the score count."""
    for series in range(len(offsets) - 1):
        total, residual_count, score_count, mean_error = 0.0, 0, 0, MIN_MEAN_ERROR
        for t in range(offsets[series], offsets[series + 1]):
            score = math.nan
            if not math.isnan(residuals[t] + adaptive_losses[t]):
                if t - offsets[series] > last_unscored_step:
                    score, score_count = min(max(residuals[t] / mean_error, -MAX_SCORE), MAX_SCORE), score_count + 1
                total, residual_count = total + abs(residuals[t]), residual_count + 1
                mean_error = total / residual_count + MIN_MEAN_ERROR
            scores[t], mean_errors[t], counts[t] = score, mean_error, score_count


def measure_persistence(
    ragged: Ragged, values: FloatArray, window: float, last_indices: IntArray, counts: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return two statistics that are about standard normal if `values` are independent, with a mean of zero.

    They are the correlation of each value with the mean of the `window` before it, and the latest such mean. That mean
    has a prior of one zero, so their standard deviation is `window` / (`window` + 1).
    """
    moments = np.empty((len(values), 3))
    _fill_persistence_moments(values, ragged.offsets, 1 - 1 / window, moments)
    trailing, products, variances = moments.take(last_indices, axis=0).T
    variances += 1e-9
    return products / variances * np.sqrt(counts * (2 * window - 1)), trailing * np.sqrt((2 * window - 1) / variances)


@kernel
def _fill_persistence_moments(values: FloatArray, offsets: IntArray, discount: float, moments: FloatArray) -> None:
    """Fill each row with the exponential mean, the mean product with the previous such mean, and the mean square."""
    for series in range(len(offsets) - 1):
        total = weight = trailing = products = squares = mean_product = mean_square = 0.0
        count, first_count = 0, int(not math.isnan(values[offsets[series]]))  # a first value has no product
        for t in range(offsets[series], offsets[series + 1]):
            value = values[t]
            if not math.isnan(value):
                products, squares, count = products + value * trailing, squares + value * value, count + 1
                total, weight = discount * total + value, discount * weight + 1
                trailing = total / (weight + 1)
                mean_product, mean_square = products / max(count - first_count, 1), squares / count
            moments[t, 0], moments[t, 1], moments[t, 2] = trailing, mean_product, mean_square
