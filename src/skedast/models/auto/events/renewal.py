"""A renewal process for events that recur at regular intervals, such as a customer's orders."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr

from skedast.models.auto.events.observations import RateObservations
from skedast.numerics.arrays import FloatArray, IntArray

MIN_GAP_COUNT = 3
MAX_RELATIVE_GAP_VARIANCE = 0.6  # relative to that of independent events
PRIOR_LOG_SQUARES = 0.02  # added to the sum of squares of the log gaps
IRREGULAR_GAP_COUNT = 0.3  # the prior number of gaps that are geometric instead
PRIOR_LOG_ODDS = -4.0
MIN_PROBABILITY = 1e-300


class GapDistribution(NamedTuple):
    """A mixture of a rounded log-normal and a geometric distribution. Arrays have the shape `(window, 1)`."""

    log_means: FloatArray
    log_stds: FloatArray
    irregular_fractions: FloatArray
    ages: FloatArray  # steps from the last event to the last value

    def compute_survival(self, gaps: FloatArray) -> FloatArray:
        """Return the probability that a gap exceeds `gaps`."""
        regular = np.where(gaps > 0, ndtr((self.log_means - np.log(gaps + 0.5)) / self.log_stds), 1.0)
        irregular = np.exp(-gaps * np.exp(-self.log_means))
        return regular + self.irregular_fractions * (irregular - regular) + MIN_PROBABILITY

    def compute_hazards(self, ages: FloatArray) -> FloatArray:
        """Return the probability of an event at the next step, after `ages` steps without one."""
        return 1 - self.compute_survival(ages + 1) / self.compute_survival(ages)

    def forecast_probabilities(self, horizon: int) -> FloatArray:
        """Return the `(window, step)` probabilities of an event, from the renewal equation."""
        steps = np.arange(horizon + 1.0)
        masses = -np.diff(self.compute_survival(steps))
        probabilities = -np.diff(self.compute_survival(self.ages + steps)) / self.compute_survival(self.ages)
        for step in range(1, horizon):
            probabilities[:, step:] += probabilities[:, step - 1, None] * masses[:, : horizon - step]
        return probabilities

    def take_windows(self, rows: IntArray) -> GapDistribution:
        return GapDistribution(*(array[rows] for array in self))


def fit_renewal(occurrences: RateObservations, log_likelihoods: FloatArray) -> tuple[GapDistribution, FloatArray]:
    """Return the gaps' distribution, and its posterior probability against a model with `log_likelihoods`."""
    windows, times = np.nonzero(occurrences.values)
    is_gap, count = windows[1:] == windows[:-1], len(log_likelihoods)
    gaps, owners = np.diff(times)[is_gap] * 1.0, windows[1:][is_gap]
    gap_counts = np.bincount(owners, minlength=count)
    divisors = np.maximum(gap_counts, 2)

    def sum_by_window(array: FloatArray) -> FloatArray:
        return np.bincount(owners, array, count)

    log_means = sum_by_window(np.log(gaps)) / divisors
    log_squares = sum_by_window((np.log(gaps) - log_means[owners]) ** 2) + PRIOR_LOG_SQUARES
    log_stds = np.sqrt(log_squares / (divisors - 1) * (1 + 2 / divisors))
    ages = np.argmax(occurrences.values[:, ::-1] > 0, axis=1) + occurrences.lengths - occurrences.values.shape[1]
    parameters = log_means, log_stds, IRREGULAR_GAP_COUNT / divisors, np.maximum(ages, 0.0)
    distribution = GapDistribution(*(array[:, None] for array in parameters))

    means = np.maximum(sum_by_window(gaps) / divisors, 1)
    variances = sum_by_window((gaps - means[owners]) ** 2) / (divisors - 1)
    is_regular = (gap_counts >= MIN_GAP_COUNT) & (variances < MAX_RELATIVE_GAP_VARIANCE * means * (means - 1))
    gaps, owners = gaps[is_regular[owners]], owners[is_regular[owners]]
    masses = -np.diff(distribution.take_windows(owners).compute_survival(gaps[:, None] + [-1, 0]))[:, 0]
    first_waits = np.argmax(occurrences.values > 0, axis=1)[:, None].astype(float)
    ends = distribution.compute_survival(distribution.ages) * distribution.compute_survival(first_waits)
    evidence = sum_by_window(np.log(masses + MIN_PROBABILITY)) + np.log(ends[:, 0] / means + MIN_PROBABILITY)
    # Like BIC, log(divisors) is the cost of the two fitted parameters.
    return distribution, expit(evidence - np.log(divisors) + PRIOR_LOG_ODDS - log_likelihoods) * is_regular
