"""The size of an event: a gamma distribution whose mean follows the rate model."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import gammainccinv, ndtr

from skedast.distributions.knots import KNOTS, PiecewiseLinearMarginals
from skedast.models.auto.events.observations import MIN_EXPOSURE, RateObservations
from skedast.models.auto.events.rate_model import RateModel, RatePrior
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray

PRIOR_RELATIVE_VARIANCE = 0.5  # of the sizes after one event; its weight falls with the square of their count
MIN_RELATIVE_VARIANCE = 1e-6
ESTIMATION_INFLATION = 4.0  # in events: for the errors of the mean and of the variance, as in a Student distribution
TABLE_LOG_STDS = np.linspace(np.log(1e-3), np.log(12), 200)  # logs of the coefficient of variation


class SizeForecast(NamedTuple):
    means: FloatArray  # this field and the next are (window, step)
    variances: FloatArray
    level_fractions: FloatArray  # by window: the fraction of the variance that all steps share


def compute_gamma_quantiles(means: FloatArray, variances: FloatArray) -> FloatArray:
    """Return `(..., knot)` quantiles at KNOTS, whose piecewise linear distribution has `means`."""
    log_stds = np.log(np.maximum(np.sqrt(variances) / np.where(means > 0, means, np.inf), MIN_EXPOSURE))
    positions = np.interp(log_stds, TABLE_LOG_STDS, np.arange(len(TABLE_LOG_STDS)) * (1 - 1e-12))
    indices, table = positions.astype(np.int64), _build_gamma_table()
    ratios = table[indices] + (positions % 1)[..., None] * (table[indices + 1] - table[indices])
    return means[..., None] * np.where(log_stds[..., None] < TABLE_LOG_STDS[0], 1.0, ratios)


def to_poisson_units(sizes: RateObservations, is_integer: BoolArray) -> tuple[RateObservations, FloatArray]:
    """Return `sizes` divided by their ratio of variance to mean, and that `(window, 1)` ratio."""
    counts = np.maximum(sizes.is_observed.sum(axis=1, keepdims=True), 1)
    means = sizes.values.sum(axis=1, keepdims=True) / counts
    means = np.where(means > 0, means, 1.0)
    squares = ((sizes.values / means - 1) ** 2 * sizes.is_observed).sum(axis=1, keepdims=True)
    relative_variances = squares / np.maximum(counts - 1, 1) + PRIOR_RELATIVE_VARIANCE / counts**2
    units = means * np.maximum(relative_variances, MIN_RELATIVE_VARIANCE)
    units = np.where(is_integer[:, None], np.maximum(units, np.minimum(1 / means, 1)), units)
    return sizes._replace(values=sizes.values / units), units


def forecast_sizes(
    model: RateModel, sizes: RateObservations, is_integer: BoolArray, prior: RatePrior | None, steps: IntArray
) -> SizeForecast:
    """Forecast `sizes`, which are observed at events. Where `is_integer`, part of their variance is Poisson."""
    scaled, units = to_poisson_units(sizes, is_integer)
    fit = model.fit_rates(scaled, prior)
    means, fitted = fit.forecast_means(sizes.lengths, steps), fit.filters.fitted
    counts = np.maximum(sizes.is_observed.sum(axis=1, keepdims=True), 1)
    errors, fitted_sums, fitted_squares = (
        array.sum(axis=1, keepdims=True) for array in ((scaled.values - fitted) ** 2, fitted, fitted**2)
    )
    # The variance is linear * mean + quadratic * mean^2, as for a negative binomial distribution.
    poisson = is_integer[:, None] / units
    linear = np.minimum((errors + poisson**2) / (fitted_sums + poisson + MIN_EXPOSURE), poisson)
    quadratic = np.maximum(errors - poisson * fitted_sums, 0) / (fitted_squares + poisson**2 + MIN_EXPOSURE**2)
    # A size that has recurred exactly, as in a standing order, stays exact.
    is_variable = (counts < 3) | (errors > MIN_RELATIVE_VARIANCE * fitted_squares)
    quadratic = quadratic * (1 + ESTIMATION_INFLATION / counts) + PRIOR_RELATIVE_VARIANCE / counts**2
    variances = (linear * means + quadratic * means**2) * is_variable
    level_variances = fit.compute_relative_variances(sizes.lengths, steps) * (means**2).mean(axis=1)
    fractions = level_variances / (level_variances + variances.mean(axis=1) + MIN_EXPOSURE**2)
    return SizeForecast(means * units, variances * units**2, fractions)


@cache
def _build_gamma_table() -> FloatArray:
    """Return the quantiles at KNOTS by TABLE_LOG_STDS, scaled so that their interpolation has a mean of 1."""
    shapes, ones = np.exp(-2 * TABLE_LOG_STDS)[:, None], np.ones((len(TABLE_LOG_STDS), 1))
    quantiles = gammainccinv(shapes, ndtr(-KNOTS)) / shapes
    marginals = PiecewiseLinearMarginals(0 * ones, ones, quantiles[:, None], 0 * ones[:, 0], ones[:, 0] == 0)
    return quantiles / marginals.mean(slice(None))
