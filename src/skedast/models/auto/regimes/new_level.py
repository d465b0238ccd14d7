"""The inputs of the forecast at a new level: an adjusted history, or the few values since a launch."""

import numpy as np
from scipy.special import ndtr, softmax, stdtrit

from skedast.distributions.knots import KNOTS, PiecewiseLinearMarginals
from skedast.models.auto.preprocessing.pipeline import MAX_SMALL_COUNT_MEAN
from skedast.models.auto.regimes.verification import Expectations
from skedast.numerics.arrays import FloatArray

ERROR_LIMIT = 3.0  # robust standard deviations
# The exponents of the ratio of levels that the seasonal amplitude and the noise may scale by, and their prior.
GAIN_EXPONENTS, GAIN_LOG_PRIOR = np.array([[0.0], [0.5], [1.0]]), np.log([0.4, 0.2, 0.4])
PRIOR_VARIATION, PRIOR_VALUE_COUNT = 0.2, 1.5  # the coefficient of variation after a launch
DRIFT_VARIANCE = 0.01  # per step, relative to the noise
MAX_VARIATION = 1.5


def move_to_new_level(before: FloatArray, after: FloatArray, expected: Expectations, has_true_zero: bool) -> None:
    """Move the values `before` a shift to the level of those `after` it, in place."""
    is_compared = ~np.isnan(expected.values)
    values, medians = expected.values[is_compared], expected.medians[is_compared]
    is_nonnegative = has_true_zero and not ((before < 0).any() or (after < 0).any())
    is_count = is_nonnegative and not ((before % 1 > 0).any() or (after % 1 > 0).any())
    stds = (expected.lower_stds + expected.upper_stds)[is_compared] / 2
    if is_count and medians.mean() <= MAX_SMALL_COUNT_MEAN:
        medians, stds = expected.means[is_compared], np.maximum(stds, 0.5)
    if (is_variable := stds > 0).any():  # omit structural zeros
        values, medians, stds = values[is_variable], medians[is_variable], stds[is_variable]
    else:
        stds = np.ones_like(stds)
    # Later steps have less weight if the level is a random walk.
    weights = np.maximum(1 / np.arange(1, len(stds) + 1) ** 2, (stds[:7].mean() / stds) ** 2).clip(max=1)
    errors = values - medians
    limit = ERROR_LIMIT * max(np.median(stds), 1.5 * np.median(np.abs(errors - np.median(errors))))
    shift = np.average(np.clip(errors, np.median(errors) - limit, np.median(errors) + limit), weights=weights)
    level, gain = np.average(medians, weights=weights), 1.0
    if is_nonnegative and level > 0:
        ratio = max(1 + shift / level, 0.0)
        if is_count and ratio < 1 and level * ratio <= MAX_SMALL_COUNT_MEAN:
            is_observed = ~np.isnan(before)  # thinning keeps Poisson and negative binomial counts in their family
            before[is_observed] = np.random.default_rng(0).binomial(
                before[is_observed].clip(max=2.0**62).astype(np.int64), ratio
            )
            return
        gains = max(ratio, 1e-9) ** GAIN_EXPONENTS
        scores = (values - level - shift - gains * (medians - level)) / (gains * stds)
        log_likelihoods = -2.5 * np.log1p(scores**2 / 4).sum(axis=1) - (len(values) - 1) * np.log(gains[:, 0])
        gain = np.exp(softmax(GAIN_LOG_PRIOR + log_likelihoods) @ np.log(gains[:, 0]))
        if (minimum := np.min(before, initial=level, where=before > 0)) < level:  # keep the history positive
            gain = min(gain, (level + shift - ratio * minimum / 2) / (level - minimum))
    is_closed = (before == 0) & (
        (is_nonnegative and not (is_count and level <= MAX_SMALL_COUNT_MEAN)) or not is_variable.all()
    )
    before[:] = np.where(is_closed, 0, level + shift + gain * (before - level))
    if is_count:
        before[:] = np.floor(before + np.random.default_rng(0).random(len(before)))
    if is_nonnegative:
        np.maximum(before, 0, out=before)


def forecast_constant_level(histories: list[FloatArray], horizon: int, floor: FloatArray) -> PiecewiseLinearMarginals:
    """Forecast the noise around each history's mean, with a conjugate prior on its variance. Zeros stay zero."""
    means, stds, degrees, is_integer = np.empty((4, len(histories)))
    for index, history in enumerate(histories):
        values = history[~np.isnan(history)]
        mean = means[index] = values.mean()
        is_integer[index] = floor[index] == 0 and mean <= MAX_SMALL_COUNT_MEAN and (values % 1 == 0).all()
        prior_variance = (PRIOR_VARIATION * mean) ** 2 + is_integer[index] * mean
        degrees[index] = PRIOR_VALUE_COUNT + len(values) - 1
        stds[index] = np.sqrt((PRIOR_VALUE_COUNT * prior_variance + ((values - mean) ** 2).sum()) / degrees[index])
    scores = stdtrit(degrees[:, None, None] + 4, ndtr(KNOTS))
    scales = stds[:, None] * np.sqrt(1 + DRIFT_VARIANCE * np.arange(horizon))
    # The Wilson-Hilferty approximation of a gamma distribution, which tends to a normal one as `skews` tend to 0.
    skews = np.clip(
        (scales / np.where((means > 0) & (floor == 0), means, np.inf)[:, None])[..., None], 1e-4, MAX_VARIATION
    )
    quantiles = ((1 - skews**2 / 9 + skews * scores / 3) ** 3 - 1) / skews
    centers = np.repeat(means[:, None], horizon, axis=1)
    return PiecewiseLinearMarginals(centers, scales, quantiles.astype(np.float32), floor, is_integer > 0)
