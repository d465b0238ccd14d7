"""Selection of a distribution family for the marginal distribution of each series.

Every family whose support contains the values is fitted, and the highest penalized log-likelihood is selected.
The penalties favor the normal family, or the Poisson family for counts.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, xlogy

from skedast.data.panel import Panel
from skedast.data.panel_subsets import ColumnArrays, map_blocks
from skedast.data.status import MAX_SHORT_SERIES_LENGTH
from skedast.distributions.families import FAMILIES, GAMMA, NEGBIN, NORMAL, POISSON, STUDENT
from skedast.distributions.parametric import compute_family_cdf
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.ragged import Ragged

NO_FAMILY = -1
FAMILY_PENALTIES, COUNT_FAMILY_PENALTIES = (0, 3, np.inf, np.inf, 2), (5, 8, 0, 2, np.inf)
STUDENT_DF_GRID, STUDENT_ITERATIONS = (3, 6, 12), 6
MIN_MEAN_FOR_CONTINUOUS_FIT = 10  # the mean from which a density approximates a probability mass function
MAX_COUNT_VALUE = 1e9
MIN_COEFFICIENT_OF_VARIATION = 0.01  # below it, the gamma and normal distributions are indistinguishable


class SelectedFamily(NamedTuple):
    """Arrays with one element per series."""

    family: IntArray  # index into FAMILIES; NO_FAMILY for a constant series or at most 5 values
    mean: FloatArray  # the location, for Student's t
    dispersion: FloatArray  # as `distributions.families` defines it
    df: FloatArray  # of Student's t

    def cdf(self, series: IntArray, limits: FloatArray) -> FloatArray:
        """Return the fitted CDF at `limits`, which for count families must lie between integers."""
        families, probabilities = self.family[series], np.full(len(series), np.nan)
        for family in range(len(FAMILIES)):
            y, selected = limits[families == family], series[families == family]
            y = y if family <= STUDENT else np.maximum(y, 0) if family == GAMMA else np.floor(y)
            cdf = compute_family_cdf(family, y, self.mean[selected], self.dispersion[selected], self.df[selected])
            probabilities[families == family] = cdf if family <= STUDENT else np.where(y < 0, 0.0, cdf)
        return probabilities


class FamilyFits(NamedTuple):
    """Arrays of shape (family, series)."""

    log_likelihood: FloatArray  # per value
    mean: FloatArray
    dispersion: FloatArray
    df: FloatArray


def select_family(panel: Panel) -> SelectedFamily:
    return SelectedFamily(**map_blocks(panel, _select_block_families))


def is_integer_valued(panel: Panel) -> BoolArray:
    """Return a mask of the series whose values are all integers below MAX_COUNT_VALUE in magnitude."""
    has_fraction = np.logical_or.reduceat(panel.values > np.floor(panel.values), panel.offsets[:-1])
    return ~has_fraction & (np.fmax(panel.maxima, -panel.minima) < MAX_COUNT_VALUE)


def _select_block_families(panel: Panel) -> ColumnArrays:
    is_count = is_integer_valued(panel) & (panel.minima >= 0) & panel.is_ratio_scale
    fits, count = fit_families(panel, is_count), panel.observed
    scores = count * fits.log_likelihood - np.where(is_count[:, None], COUNT_FAMILY_PENALTIES, FAMILY_PENALTIES).T
    best = np.argmax(np.where(np.isfinite(scores), scores, -np.inf), axis=0), np.arange(len(panel))
    is_identified = (count > MAX_SHORT_SERIES_LENGTH) & (panel.minima < panel.maxima)
    family = np.where(is_identified, best[0], NO_FAMILY)
    return {"family": family} | {name: getattr(fits, name)[best] for name in SelectedFamily._fields[1:]}


def fit_families(panel: Panel, is_count: BoolArray) -> FamilyFits:
    """Fit every family. The mean of `families.log_density` is computed from summary statistics, not per value."""
    ragged, y = Ragged(panel.offsets), panel.values
    mean = ragged.mean(y)
    std = np.sqrt(ragged.mean((y - ragged.repeat_per_value(mean)) ** 2))
    likelihood, location, dispersion, df = np.full((4, len(FAMILIES), len(panel)), np.nan)
    location[:] = mean
    likelihood[NORMAL], dispersion[NORMAL] = -np.log(np.sqrt(2 * np.pi * np.e) * std), std**2
    z = (y - ragged.repeat_per_value(mean)) / ragged.repeat_per_value(std)
    fit, shift, scale, df[STUDENT] = _fit_student(ragged, z)
    likelihood[STUDENT], location[STUDENT] = fit - np.log(std), mean + std * shift
    dispersion[STUDENT] = (std * scale) ** 2 / (1 - 2 / df[STUDENT])
    likelihood[NORMAL : STUDENT + 1, is_count & (mean < MIN_MEAN_FOR_CONTINUOUS_FIT)] = np.nan
    if is_count.any():
        log_factorial = ragged.mean(gammaln(y + 1))
        likelihood[POISSON] = xlogy(mean, mean) - mean - log_factorial
        size = np.where(std**2 > 1.001 * mean, mean**2 / (std**2 - mean), np.nan)
        log_binomial = ragged.mean(gammaln(y + ragged.repeat_per_value(size))) - gammaln(size) - log_factorial
        likelihood[NEGBIN] = log_binomial - size * np.log1p(mean / size) - mean * np.log1p(size / mean)
        dispersion[NEGBIN] = 1 / size
    if (allows_gamma := panel.is_positive & (std > MIN_COEFFICIENT_OF_VARIATION * mean)).any():
        log_ratio = np.where(allows_gamma, -ragged.mean(np.log(y / ragged.repeat_per_value(mean))), np.nan)
        k = (3 - log_ratio + np.sqrt((log_ratio - 3) ** 2 + 24 * log_ratio)) / (12 * log_ratio)  # Minka (2002)
        likelihood[GAMMA] = k * np.log(k) - k - gammaln(k) - (k - 1) * log_ratio - np.log(mean)
        dispersion[GAMMA] = 1 / k
    return FamilyFits(likelihood, location, dispersion, df)


def _fit_student(ragged: Ragged, z: FloatArray) -> FloatArray:
    """Return the mean log-likelihood, location, scale and df, by IRLS (Lange, Little and Taylor, 1989)."""
    fits, location, variance = [], np.zeros(len(ragged)), np.ones(len(ragged))
    for df in STUDENT_DF_GRID:
        for _ in range(STUDENT_ITERATIONS):
            weights = 1 / (df + (z - ragged.repeat_per_value(location)) ** 2 / ragged.repeat_per_value(variance))
            total = ragged.sum(weights)
            location = ragged.sum(weights * z) / total
            variance = ragged.sum(weights * (z - ragged.repeat_per_value(location)) ** 2) / total
        log_kernel = ragged.mean(
            np.log1p((z - ragged.repeat_per_value(location)) ** 2 / ragged.repeat_per_value(df * variance))
        )
        constant = gammaln((df + 1) / 2) - gammaln(df / 2)
        fit = constant - np.log(np.pi * df * variance) / 2 - (df + 1) / 2 * log_kernel
        fits.append([fit, location, np.sqrt(variance), np.full(len(ragged), df)])
    table = np.array(fits)
    return table[np.argmax(table[:, 0], axis=0), :, np.arange(len(ragged))].T
