"""The leading zeros of an intermittent series, which may precede its launch and then say nothing about its rate."""

import numpy as np
from scipy.special import exprel

from skedast.models.auto.events.candidate_weights import fit_candidate_weights
from skedast.models.auto.events.observations import RateObservations
from skedast.numerics.arrays import FloatArray

DEFAULT_LAUNCH_PROBABILITY = 0.1
MAX_LOG_RATIO = 300.0


def fit_launch_probability(occurrences: RateObservations) -> float:
    """Return the fraction of the windows that start before their series' launch."""
    log_ratios = np.log(_compute_likelihood_ratios(occurrences, 0) + 1e-300)
    default = np.array([1 - DEFAULT_LAUNCH_PROBABILITY, DEFAULT_LAUNCH_PROBABILITY])
    return float(fit_candidate_weights(np.column_stack([0 * log_ratios, log_ratios]), default)[1])


def mask_before_launch(occurrences: RateObservations, probability: float) -> RateObservations:
    """Mask as many leading zeros as makes the observed rate equal its posterior mean over all launch times."""
    evidence, moments = (1 - probability + probability * _compute_likelihood_ratios(occurrences, k) for k in (0, 1))
    counts = np.minimum(np.rint(occurrences.lengths * (1 - evidence / moments)), occurrences.values.argmax(axis=1))
    is_launched = np.arange(occurrences.values.shape[1]) >= counts[:, None]
    return occurrences._replace(is_observed=occurrences.is_observed & is_launched)


def _compute_likelihood_ratios(occurrences: RateObservations, extra_count: int) -> FloatArray:
    """Return the ratio for a launch at a uniform time to none, for Poisson events with a log-uniform rate."""
    logs = -np.log1p(-occurrences.values.argmax(axis=1) / occurrences.lengths)
    exponents = np.minimum(logs * (occurrences.values.sum(axis=1) - 1), MAX_LOG_RATIO) + extra_count * logs
    return logs * exprel(exponents)
