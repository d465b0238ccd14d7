"""`ConstantMean`: y[t] = mu + e[t], the mean model of a standalone variance model."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from skedast.core.estimate import (
    Estimate,
    FitStatistics,
    OneStepForecast,
    apply_sigma_fallback,
    compute_small_sample_inflation,
)
from skedast.core.model import Model
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.data.status import MAX_SHORT_SERIES_LENGTH, Flag, mask_to_flags
from skedast.distributions.marginals import MomentMarginals
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.ragged import Ragged

MAX_AUTOCORRELATION = 0.9


@dataclass(frozen=True)
class ConstantMean(Model):
    """The mean of the history."""

    is_local = True

    def estimate(self, panel: Panel) -> ConstantEstimate:
        ragged = Ragged(panel.offsets)
        mu = np.clip(ragged.mean(panel.values), panel.minima, panel.maxima)  # exact for a constant
        sigma = np.sqrt(ragged.mean((panel.values - ragged.repeat_per_value(mu)) ** 2))
        return ConstantEstimate(mu, apply_sigma_fallback(panel, sigma, panel.observed), panel.observed)


@dataclass(frozen=True)
class ConstantEstimate(Estimate):
    supports_weighted_refit = True

    mu: FloatArray
    sigma: FloatArray
    scored_counts: IntArray

    def compute_statistics(self, panel: Panel) -> FitStatistics:
        sigma = np.where(panel.minima < panel.maxima, self.sigma, np.nan)
        log_likelihood = -self.scored_counts * np.log(np.sqrt(2 * np.pi * np.e) * sigma)
        names, counts = pl.repeat("constant mean", len(panel), eager=True), np.full(len(panel), 2.0)
        parameters = {"mu": self.mu, "sigma": self.sigma}
        ragged = Ragged(panel.offsets)
        mean_squares = ragged.mean(
            np.where(ragged.step_indices > 0, np.diff(panel.values, prepend=np.nan) ** 2, np.nan)
        )
        flags = mask_to_flags(Flag.NONSTATIONARY, mean_squares < 2 * (1 - MAX_AUTOCORRELATION) * sigma**2)
        return FitStatistics(names, parameters, log_likelihood, counts, self.scored_counts, flags)

    def predict_one_step(self, panel: Panel) -> OneStepForecast:
        return OneStepForecast(panel.repeat_per_value(self.mu), panel.repeat_per_value(self.sigma))

    def predict_marginals(self, panel: Panel, origins: Origins, horizon: int, floor: FloatArray) -> MomentMarginals:
        sigma = self.sigma * compute_small_sample_inflation(self.scored_counts, np.ones(len(self.mu)))
        # The censoring correction is skipped for a short series, whose sigma is unreliable.
        is_reliable = self.scored_counts[origins.series] > MAX_SHORT_SERIES_LENGTH
        center, std = (np.repeat(array[origins.series, None], horizon, axis=1) for array in (self.mu, sigma))
        return MomentMarginals(center, std, floor).correct_for_censoring(std * is_reliable[:, None])

    def simulate_paths(self, panel: Panel, origins: Origins, shocks: FloatArray) -> FloatArray:
        return self.mu[origins.series, None, None] + self.sigma[origins.series, None, None] * shocks

    def refit_weighted(self, panel: Panel, weights: FloatArray, shifts: FloatArray) -> ConstantEstimate:
        ragged, errors = Ragged(panel.offsets), panel.values - panel.repeat_per_value(self.mu) - shifts
        total = ragged.sum(weights + 0 * errors)
        return replace(self, mu=self.mu + ragged.sum(weights * errors) / np.where(total > 0, total, 1.0))
