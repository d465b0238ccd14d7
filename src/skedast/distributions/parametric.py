"""Marginals with a given mean and variance, and a distribution family per row."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, gammainc, gammaincc, ndtr, stdtr

from skedast.distributions.families import (
    GAMMA,
    MIN_NEGBIN_DISPERSION,
    NORMAL,
    POISSON,
    STUDENT,
    compute_family_quantile,
)
from skedast.distributions.marginals import MomentMarginals, compute_quadrature_mean
from skedast.numerics.arrays import FloatArray, IntArray

MIN_PROBABILITY = 1e-15


@dataclass(frozen=True)
class ParametricMarginals:
    moments: MomentMarginals
    families: IntArray  # by row. Poisson counts with an uncertain mean are negative binomial
    df: FloatArray  # by row

    def evaluate_at_scores(self, scores: FloatArray, rows: slice) -> FloatArray:
        values, families = self.moments.evaluate_at_scores(scores, rows), self.families[rows]
        for family in np.unique(families[families != NORMAL]).tolist():
            mask = families == family
            mean, std = (array[rows][mask, :, None] for array in (self.moments.center, self.moments.std))
            probabilities = np.clip(ndtr(scores), MIN_PROBABILITY, 1 - MIN_PROBABILITY)
            probabilities = np.broadcast_to(probabilities, values.shape)[mask] if scores.ndim > 1 else probabilities
            quantiles = compute_family_quantile(
                family, probabilities, mean, compute_dispersion(family, mean, std), self.df[rows][mask, None, None]
            )
            values[mask] = np.maximum(quantiles, self.moments.floor[rows][mask, None, None])
        return values

    def mean(self, rows: slice) -> FloatArray:
        families = self.families[rows, None]
        mean = np.where(families == NORMAL, self.moments.mean(rows), self.moments.center[rows])
        if (is_censored := (families == STUDENT) & np.isfinite(self.moments.floor[rows, None])).any():
            mean = np.where(is_censored, compute_quadrature_mean(self, rows), mean)
        return mean

    @property
    def has_heavy_tails(self) -> bool:
        # Transforms such as exp apply to the entire panel, and a series' mean must not depend on the
        # families of other series. So every row is treated as heavy-tailed.
        return True


def compute_dispersion(family: int, mean: FloatArray, std: FloatArray) -> FloatArray:
    if family <= STUDENT:
        return std**2
    return np.maximum((std / mean) ** 2 - (family != GAMMA) / mean, MIN_NEGBIN_DISPERSION)


def compute_family_cdf(
    family: int, y: FloatArray, mean: FloatArray, dispersion: FloatArray, df: FloatArray | float
) -> FloatArray:
    """Return the CDF. For counts it is interpolated smoothly between integers, and is 0 at y = -1."""
    if family == NORMAL:
        return ndtr((y - mean) / np.sqrt(dispersion))
    if family == STUDENT:
        return stdtr(df, (y - mean) / np.sqrt(dispersion * (1 - 2 / df)))
    if family == GAMMA:
        return gammainc(1 / dispersion, y / (mean * dispersion))
    shifted = np.maximum(y + 1, 1e-300)
    return (
        gammaincc(shifted, mean) if family == POISSON else betainc(1 / dispersion, shifted, 1 / (1 + dispersion * mean))
    )
