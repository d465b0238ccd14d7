"""Distribution families, parameterized by a mean m and a dispersion d.

    family    variance     link of the mean
    normal    d            identity
    student   d            identity   with `df` > 2 degrees of freedom
    poisson   m            log
    negbin    m + d m^2    log
    gamma     d m^2        log

Scores and information are with respect to the mean's link and to log d, which are orthogonal in
every family. Counts may be fractional, because factorials are computed as gamma functions.

The compiled functions take scalars; `evaluate_likelihood_terms` takes arrays. `family` is an index
into `FAMILIES`.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc, gammaincc, gammaincinv, ndtri, stdtrit

from skedast.numerics.arrays import FloatArray
from skedast.numerics.jit import jit_inline, jit_internal, kernel

FAMILIES = ("normal", "student", "poisson", "negbin", "gamma")
NORMAL, STUDENT, POISSON, NEGBIN, GAMMA = range(5)
ASYMPTOTIC_SERIES_THRESHOLD = 10.0  # above it, the digamma and trigamma series are accurate to 1e-12
MIN_NEGBIN_DISPERSION = 1e-7  # below it, differences of log-gammas are rounding noise


class MeanDispersionPair(NamedTuple):
    mean: float
    dispersion: float


class LikelihoodTerms(NamedTuple):
    log_density: FloatArray
    mean_score: FloatArray
    dispersion_score: FloatArray
    mean_information: FloatArray
    dispersion_information: FloatArray


@jit_inline
def has_log_link(family: int) -> bool:
    return family >= POISSON


@jit_inline
def compute_log_density(family: int, y: float, mean: float, dispersion: float, df: float) -> float:
    mean_term = compute_mean_log_density(family, y, mean, dispersion, df)
    if family == NORMAL:
        return mean_term - 0.5 * math.log(2 * math.pi * dispersion)
    if family == STUDENT:
        return mean_term + compute_student_log_normalizer(df) - 0.5 * math.log(dispersion)
    if family == POISSON:
        return mean_term - math.lgamma(y + 1)
    shape = _compute_shape_parameter(family, dispersion)
    if family == GAMMA:
        return mean_term + shape * math.log(shape) - math.log(y) - math.lgamma(shape)
    return mean_term + (math.lgamma(y + shape) - math.lgamma(shape) - y * math.log(shape)) - math.lgamma(y + 1)


@jit_inline
def compute_score(family: int, y: float, mean: float, dispersion: float, df: float) -> MeanDispersionPair:
    mean_score = compute_mean_score(family, y, mean, dispersion, df)
    if family <= STUDENT:
        return MeanDispersionPair(mean_score, 0.5 * (mean_score * (y - mean) - 1))
    if family == POISSON:
        return MeanDispersionPair(mean_score, 0.0)
    shape = _compute_shape_parameter(family, dispersion)
    if family == GAMMA:
        return MeanDispersionPair(mean_score, mean_score + shape * (digamma(shape) - math.log(shape * y / mean)))
    return MeanDispersionPair(
        mean_score, mean_score + shape * (digamma(shape) - digamma(y + shape) + math.log1p(mean / shape))
    )


@jit_inline
def compute_information(family: int, mean: float, dispersion: float, df: float) -> MeanDispersionPair:
    """Return the Fisher information of the mean's link and of log d.

    The negative binomial's dispersion term has no closed form. Its approximation is exact for very small
    and very large means, and too large in between if d is much greater than 1.
    """
    information = compute_mean_information(family, mean, dispersion, df)
    if family <= STUDENT:
        return MeanDispersionPair(information, 0.5 if family == NORMAL else 0.5 * df / (df + 3))
    if family == POISSON:
        return MeanDispersionPair(information, 0.0)
    shape = _compute_shape_parameter(family, dispersion)
    gamma_limit = shape * (shape * trigamma(shape) - 1)
    if family == GAMMA:
        return MeanDispersionPair(information, gamma_limit)
    fraction = mean / (shape + mean)
    sparse_limit = 0.5 * shape / (shape + 1)
    return MeanDispersionPair(
        information, fraction * fraction * (sparse_limit + (gamma_limit - sparse_limit) * mean / (mean + 5))
    )


@jit_inline
def compute_mean_log_density(family: int, y: float, mean: float, dispersion: float, df: float) -> float:
    """Return the log-density terms that depend on `mean`. They need no gamma function."""
    if family == NORMAL:
        return -0.5 * (y - mean) * (y - mean) / dispersion
    if family == STUDENT:
        return -0.5 * (df + 1) * math.log1p((y - mean) * (y - mean) / (dispersion * (df - 2)))
    shape = _compute_shape_parameter(family, dispersion)
    if family == GAMMA:
        return shape * (math.log(y / mean) - y / mean)
    log_term = y * math.log(mean) if y else 0.0
    return log_term - (mean if family == POISSON else (y + shape) * math.log1p(mean / shape))


@jit_inline
def compute_mean_score(family: int, y: float, mean: float, dispersion: float, df: float) -> float:
    error = y - mean
    if family <= STUDENT:
        return compute_error_weight(family, error, dispersion, df) * error
    shape = _compute_shape_parameter(family, dispersion)
    return error if family == POISSON else error * shape / (mean if family == GAMMA else shape + mean)


@jit_inline
def compute_mean_information(family: int, mean: float, dispersion: float, df: float) -> float:
    if family == NORMAL:
        return 1 / dispersion
    if family == STUDENT:
        return df / (df + 3) * (df + 1) / ((df - 2) * dispersion)
    shape = _compute_shape_parameter(family, dispersion)
    return mean if family == POISSON else shape if family == GAMMA else shape * mean / (shape + mean)


@jit_inline
def _compute_shape_parameter(family: int, dispersion: float) -> float:
    return 1 / (dispersion if family == GAMMA else max(dispersion, MIN_NEGBIN_DISPERSION))


@jit_inline
def compute_error_weight(family: int, error: float, dispersion: float, df: float) -> float:
    """Return the least-squares weight that reproduces the normal or Student's t score."""
    if family == NORMAL:
        return 1 / dispersion
    return (df + 1) / ((df - 2) * dispersion + error * error)


@jit_internal
def compute_student_log_normalizer(df: float) -> float:
    """Return the log-density at the mean of Student's t with unit variance."""
    return math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - 0.5 * math.log(math.pi * (df - 2))


@jit_internal
def compute_df_information(df: float) -> tuple[float, float]:
    """Return the Fisher information entries (df, log d) and (df, df) of Student's t."""
    scale_slope = 2 / (df * (df - 2))  # d log(scale^2) / d df, at a fixed variance
    cross_term, scale_term = -1 / ((df + 1) * (df + 3)), 0.5 * df / (df + 3)
    df_term = 0.25 * (trigamma(df / 2) - trigamma((df + 1) / 2))
    df_term += cross_term * (df + 5) / (2 * df)
    return cross_term + scale_slope * scale_term, df_term + scale_slope * (2 * cross_term + scale_slope * scale_term)


@jit_internal
def digamma(x: float) -> float:
    total = 0.0
    while 0 < x < ASYMPTOTIC_SERIES_THRESHOLD:
        total -= 1 / x
        x += 1
    r = 1 / (x * x)
    series = r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r / 132))))
    return total + math.log(x) - 0.5 / x - series


@jit_internal
def trigamma(x: float) -> float:
    total = 0.0
    while 0 < x < ASYMPTOTIC_SERIES_THRESHOLD:
        total += 1 / (x * x)
        x += 1
    r = 1 / (x * x)
    return total + (1 + 0.5 / x + r * (1 / 6 - r * (1 / 30 - r * (1 / 42 - r * (1 / 30 - r * 5 / 66))))) / x


def evaluate_likelihood_terms(
    family: int, y: ArrayLike, mean: ArrayLike, dispersion: ArrayLike, df: ArrayLike = math.inf
) -> LikelihoodTerms:
    """Return the log-density, scores and information, broadcast over the arguments."""
    arguments = np.array(np.broadcast_arrays(y, mean, dispersion, df), float)
    result = np.empty((len(LikelihoodTerms._fields), arguments[0].size))
    _fill_likelihood_terms(family, arguments.reshape(4, -1), result)
    return LikelihoodTerms(*result.reshape(len(result), *arguments.shape[1:]))


def compute_family_variance(family: int, mean: FloatArray, dispersion: FloatArray) -> FloatArray:
    if family <= STUDENT:
        return dispersion + 0 * mean
    return mean * (family != GAMMA) + dispersion * mean**2 * (family != POISSON)


def compute_family_quantile(
    family: int,
    probability: FloatArray,
    mean: FloatArray,
    dispersion: FloatArray,
    df: FloatArray | float = math.inf,
) -> FloatArray:
    """Return the quantile. For counts, it is the smallest integer whose CDF is at least `probability`."""
    if family == NORMAL:
        return mean + np.sqrt(dispersion) * ndtri(probability)
    if family == STUDENT:
        return mean + np.sqrt(dispersion * (1 - 2 / df)) * stdtrit(df, probability)
    if family == GAMMA:
        return mean * dispersion * gammaincinv(1 / dispersion, probability)
    size = 1 / np.maximum(dispersion, MIN_NEGBIN_DISPERSION)
    std = np.sqrt(compute_family_variance(family, mean, dispersion))
    # Cantelli's inequality brackets the quantile, and bisection locates it.
    lower = np.maximum(np.ceil(mean - std * np.sqrt(1 / probability - 1)) - 2, -1)
    upper = np.ceil(mean + std * np.sqrt(probability / np.maximum(1 - probability, 1e-17)))
    while np.any(upper - lower > np.maximum(1, 1e-15 * upper)):
        middle = np.ceil((lower + upper) / 2)
        cdf = gammaincc(middle + 1, mean) if family == POISSON else betainc(size, middle + 1, size / (size + mean))
        is_reached = cdf >= probability
        lower, upper = np.where(is_reached, lower, middle), np.where(is_reached, middle, upper)
    return upper


def sample_family(
    family: int,
    generator: np.random.Generator,
    mean: FloatArray,
    dispersion: FloatArray,
    df: FloatArray | float = math.inf,
) -> FloatArray:
    """Return one draw for each element of `mean`."""
    if family == NORMAL:
        return generator.normal(mean, np.sqrt(dispersion))
    if family == STUDENT:
        return mean + np.sqrt(dispersion * (1 - 2 / df)) * generator.standard_t(df, np.shape(mean))
    if family != POISSON:
        dispersion = dispersion if family == GAMMA else np.maximum(dispersion, MIN_NEGBIN_DISPERSION)
        mean = generator.gamma(1 / dispersion, mean * dispersion)
    return mean if family == GAMMA else np.asarray(generator.poisson(mean), float)


@kernel
def _fill_likelihood_terms(family: int, arguments: FloatArray, result: FloatArray) -> None:
    for i in range(arguments.shape[1]):
        y, mean, dispersion, df = arguments[0, i], arguments[1, i], arguments[2, i], arguments[3, i]
        result[0, i] = compute_log_density(family, y, mean, dispersion, df)
        result[1, i], result[2, i] = compute_score(family, y, mean, dispersion, df)
        result[3, i], result[4, i] = compute_information(family, mean, dispersion, df)
