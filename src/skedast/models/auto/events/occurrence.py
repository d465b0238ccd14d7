"""The probability of an event at each step, and the dependence between steps."""

from typing import NamedTuple

import numpy as np

from skedast.models.auto.events.level_filters import GAINS, MAX_PROBABILITY, PERSISTENCES
from skedast.models.auto.events.observations import MIN_EXPOSURE, RateObservations
from skedast.models.auto.events.rate_model import RateFit
from skedast.models.auto.events.renewal import GapDistribution, fit_renewal
from skedast.numerics.arrays import FloatArray, IntArray

MIN_RENEWAL_WEIGHT = 1e-3


class OccurrenceForecast(NamedTuple):
    probabilities: FloatArray  # (window, step)
    dynamics: FloatArray  # (window, parameter), for `simulate_occurrences`


def forecast_occurrences(fit: RateFit, occurrences: RateObservations, steps: IntArray) -> OccurrenceForecast:
    """Average the rate model and the renewal process by their posterior probabilities."""
    filters = fit.filters
    probabilities = np.minimum(fit.forecast_means(occurrences.lengths, steps), MAX_PROBABILITY)
    gaps, renewal_weights = fit_renewal(occurrences, np.vecdot(filters.weights, filters.log_likelihoods))
    if len(rows := np.flatnonzero(renewal_weights > MIN_RENEWAL_WEIGHT)):
        regular = gaps.take_windows(rows).forecast_probabilities(int(steps[rows].max()))
        regular = np.take_along_axis(regular, steps[rows] - 1, axis=1)
        probabilities[rows] += renewal_weights[rows, None] * (regular - probabilities[rows])
    gains = np.vecdot(filters.weights, GAINS)
    dynamics = [
        fit.compute_relative_variances(occurrences.lengths, steps),
        gains,
        np.vecdot(filters.weights, GAINS * PERSISTENCES) / gains,
        renewal_weights,
        *gaps._replace(ages=gaps.ages + steps[:, :1] - 1),
    ]
    return OccurrenceForecast(probabilities, np.column_stack(dynamics))


def simulate_occurrences(probabilities: FloatArray, dynamics: FloatArray, uniforms: FloatArray) -> FloatArray:
    """Return each step's probability given the earlier steps of its path. An event occurs if its uniform is less.

    `uniforms` and the result are `(row, step, path)`. The level and the transient are updated by errors with a mean of
    zero, so the mean over paths is `probabilities`.
    """
    variances, gains, persistences, renewal_weights, *parameters = dynamics.T[..., None]
    gaps, result = GapDistribution(*parameters), np.empty(uniforms.shape)
    regular = np.flatnonzero(renewal_weights > 0.5)
    gaps, mean_probabilities = gaps.take_windows(regular), probabilities.mean(axis=1, keepdims=True) + MIN_EXPOSURE
    ratios = probabilities[regular] / (gaps.forecast_probabilities(uniforms.shape[1]) + MIN_EXPOSURE)
    levels, transients, ages = np.ones(result[:, 0].shape), np.zeros(result[:, 0].shape), gaps.ages
    exposures = 1 / (variances + MIN_EXPOSURE)  # as in a gamma-Poisson update
    for step, mean in enumerate(probabilities.T[..., None]):
        conditional = mean * (levels + transients)
        conditional[regular] = gaps.compute_hazards(ages) * ratios[:, step, None]
        result[:, step] = conditional = np.clip(conditional, 0, 1)
        is_event = uniforms[:, step] < conditional
        errors, exposures = is_event - conditional, exposures + mean
        changes = errors * (1 - persistences) / (1 - persistences + gains) / exposures
        levels += changes
        transients = persistences * transients + gains * (errors / np.maximum(mean, mean_probabilities) - changes)
        ages = (ages + 1) * ~is_event[regular]
    return result
