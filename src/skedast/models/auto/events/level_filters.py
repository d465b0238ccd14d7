"""A bank of filters for the level of a rate, averaged by their one-step likelihoods.

Each filter has a slow level, which is a discounted mean of the values per unit of exposure, and a transient, which is
a short discounted mean that is shrunk to the slow level. A forecast reverts from the transient to the slow level.
"""

import math
from typing import NamedTuple

import numpy as np

from skedast.models.auto.events.observations import MIN_EXPOSURE, RateObservations
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import kernel

MEMORY_HORIZONS = np.array([np.inf, 8.0, 2.0, 0.5])  # of the slow levels, in default horizons
# A transient's discount, and the weight of the latest value in it. With a discount of 0, it is a Markov chain.
TRANSIENTS = np.array([(0, 1e-9), (0, 0.25), (0, 0.55), (0, 0.85), (0.6, 0.15), (0.6, 0.33), (0.9, 0.06), (0.97, 0.02)])
GAINS = np.tile(TRANSIENTS[:, 1], len(MEMORY_HORIZONS))  # this array and the next are by filter
PERSISTENCES = np.tile(TRANSIENTS.sum(axis=1), len(MEMORY_HORIZONS))
DEFAULT_FILTER_WEIGHTS = np.outer([0.82, 0.1, 0.05, 0.03], [0.79] + [0.03] * 7).ravel()
PRIOR_EVENT_COUNT = 0.5  # keeps a level positive after a long run of zeros
MAX_PROBABILITY = 0.995
MIN_PRODUCT = 1e-100


class FilteredLevels(NamedTuple):
    log_likelihoods: FloatArray  # this field and the next four are (window, filter)
    weights: FloatArray
    levels: FloatArray
    transients: FloatArray
    counts: FloatArray  # the discounted sum of the values in `levels`
    fitted: FloatArray  # (window, time): one-step means

    def forecast_levels(self, steps: IntArray) -> FloatArray:
        """Return the `(window, step)` mean per unit of exposure."""
        decays = PERSISTENCES ** np.arange(steps.max(initial=1))[:, None]
        levels = np.matvec(decays, self.weights * (self.transients - self.levels))
        return np.take_along_axis(levels, steps - 1, axis=1) + np.vecdot(self.weights, self.levels)[:, None]

    def compute_relative_variances(self, discounts: FloatArray, horizon: int) -> FloatArray:
        """Return the squared coefficient of variation of the mean slow level over the next `horizon` steps."""
        drifts = np.repeat(1 - discounts, len(TRANSIENTS)) * horizon / 3
        squares = np.vecdot(self.weights, self.levels**2 * (1 + (1 + drifts) / self.counts))
        return np.maximum(squares / np.vecdot(self.weights, self.levels) ** 2 - 1, 0)


def compute_discounts(default_horizon: int) -> FloatArray:
    return 1 - 1 / (MEMORY_HORIZONS * default_horizon)


def filter_levels(
    observations: RateObservations, factors: FloatArray, discounts: FloatArray, weights: FloatArray, is_binary: bool
) -> FilteredLevels:
    """Run the filters, whose prior probabilities are `weights`. The likelihood is Bernoulli or Poisson."""
    exposures, (window_count, span) = factors * observations.is_observed, factors.shape
    means = np.maximum(observations.values.sum(axis=1) / (exposures.sum(axis=1) + MIN_EXPOSURE), MIN_EXPOSURE)
    states, fitted = np.zeros((window_count, 5, len(weights))), np.zeros((window_count, span))
    _run_filters(
        np.ascontiguousarray(observations.values),
        exposures,
        observations.lengths,
        means,
        PRIOR_EVENT_COUNT / means if is_binary else np.ones(window_count),
        np.repeat(discounts, len(TRANSIENTS)),
        PERSISTENCES - GAINS,
        1 / GAINS - 1 / (1 - PERSISTENCES + GAINS),
        np.log(weights),
        is_binary,
        np.empty((span + 5, len(weights))),
        states,
        fitted,
    )
    return FilteredLevels(*states.transpose(1, 0, 2), fitted)  # type: ignore[call-arg]


@kernel
def _run_filters(
    values: FloatArray,
    exposures: FloatArray,
    lengths: IntArray,
    means: FloatArray,
    prior_exposures: FloatArray,
    discounts: FloatArray,
    transient_discounts: FloatArray,
    level_exposures: FloatArray,
    log_weights: FloatArray,
    is_binary: bool,
    buffer: FloatArray,
    states: FloatArray,
    fitted: FloatArray,
) -> None:
    """Fill `states`, which is `(window, field of FilteredLevels, filter)`, and `fitted`."""
    count = len(discounts)
    slow_values, slow_exposures, fast_values, fast_exposures = buffer[-1], buffer[-2], buffer[-3], buffer[-4]
    products = buffer[-5]  # of Bernoulli likelihoods, which saves most logarithms
    for window in range(len(lengths)):
        scores, weights, levels = states[window, 0], states[window, 1], states[window, 2]
        rates, counts = states[window, 3], states[window, 4]
        prior_exposure = prior_exposures[window]
        prior_count = prior_exposure * means[window]
        for j in range(count):
            slow_values[j] = slow_exposures[j] = fast_values[j] = fast_exposures[j] = 0.0
            products[j] = 1.0
        for t in range(lengths[window] + 1):
            is_end = t == lengths[window]
            y, exposure = (0.0, 0.0) if is_end else (values[window, t], exposures[window, t])
            if exposure > 0 or is_end:
                for j in range(count):
                    counts[j] = slow_values[j] + prior_count
                    levels[j] = counts[j] / (slow_exposures[j] + prior_exposure)
                for j in range(count):
                    rates[j] = (fast_values[j] + level_exposures[j] * levels[j]) / (
                        fast_exposures[j] + level_exposures[j]
                    )
            predicted = buffer[t] if not is_end else weights
            if exposure > 0 and is_binary:
                for j in range(count):
                    predicted[j] = min(rates[j] * exposure, MAX_PROBABILITY)
                    products[j] *= 1 - y + (2 * y - 1) * predicted[j]
            elif exposure > 0:
                for j in range(count):
                    predicted[j] = rates[j] * exposure
                    scores[j] += (y * math.log(predicted[j]) if y > 0 else 0.0) - predicted[j]
            if is_binary and (t % 32 == 0 or is_end):
                for j in range(count):
                    if products[j] < MIN_PRODUCT or is_end:
                        scores[j] += math.log(max(products[j], 1e-300))
                        products[j] = 1.0
            for j in range(count):
                slow_values[j] = discounts[j] * slow_values[j] + y
                slow_exposures[j] = discounts[j] * slow_exposures[j] + exposure
            for j in range(count):
                # The small constant prevents subnormal numbers, which are slow.
                fast_values[j] = transient_discounts[j] * fast_values[j] + y + MIN_PRODUCT
                fast_exposures[j] = transient_discounts[j] * fast_exposures[j] + exposure + MIN_PRODUCT
        best, total = -math.inf, 0.0
        for j in range(count):
            best = max(best, scores[j] + log_weights[j])
        for j in range(count):
            weights[j] = math.exp(scores[j] + log_weights[j] - best)
            total += weights[j]
        for j in range(count):
            weights[j] /= total
        for t in range(lengths[window]):
            mean = 0.0
            for j in range(count if exposures[window, t] > 0 else 0):
                mean += weights[j] * buffer[t, j]
            fitted[window, t] = mean
