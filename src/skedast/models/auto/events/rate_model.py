"""The mean of a nonnegative variable, as a filtered level times covariate and seasonal factors.

The same model serves for the probability of an event, and for its size in units that make the variance equal the mean.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skedast.models.auto.events.candidate_weights import fit_candidate_weights
from skedast.models.auto.events.covariate_factors import (
    CovariateFit,
    CovariatePrior,
    fit_covariate_factors,
    fit_covariate_prior,
)
from skedast.models.auto.events.level_filters import (
    DEFAULT_FILTER_WEIGHTS,
    FilteredLevels,
    compute_discounts,
    filter_levels,
)
from skedast.models.auto.events.observations import MIN_EXPOSURE, RateObservations
from skedast.models.auto.events.seasonal_factors import SeasonCounts, SeasonPrior
from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.arrays import FloatArray, IntArray

MIN_LEVEL_HORIZONS = 3  # the least width of the moving level that factors are relative to, in default horizons
MIN_VARIOGRAM_LAG = 7


@dataclass(frozen=True)
class RatePrior:
    """What the series of a panel share. The fields are those of `CovariatePrior` and `SeasonPrior`."""

    coefficient_means: FloatArray
    coefficient_variances: FloatArray
    profiles: tuple[FloatArray, ...]  # this field and the next are by season
    profile_weights: tuple[FloatArray, ...]
    filter_weights: FloatArray


class RateFit(NamedTuple):
    covariates: CovariateFit
    factors: FloatArray  # (window, time)
    filters: FilteredLevels
    discounts: FloatArray

    def forecast_means(self, lengths: IntArray, steps: IntArray) -> FloatArray:
        factors = np.take_along_axis(self.factors, lengths[:, None] + steps - 1, axis=1)
        return self.filters.forecast_levels(steps) * factors

    def compute_relative_variances(self, lengths: IntArray, steps: IntArray) -> FloatArray:
        """Return the squared coefficient of variation of the sum of the means over `steps`, by window."""
        times = lengths[:, None] + steps - 1
        factors = np.take_along_axis(self.factors, times, axis=1)
        terms = np.take_along_axis(self.covariates.terms, times[:, None], axis=2)
        mean_terms = np.matvec(terms, factors / factors.sum(axis=1, keepdims=True))
        effect_variances = np.vecdot(mean_terms, np.matvec(self.covariates.covariances, mean_terms))
        return self.filters.compute_relative_variances(self.discounts, steps.shape[1]) + effect_variances


class RateModel(NamedTuple):
    time_scales: TimeScales
    signs: IntArray  # by term
    is_binary: bool

    def fit_rates(self, observations: RateObservations, prior: RatePrior | None) -> RateFit:
        """Return the posterior. Without `prior`, each window is fitted as a lone series."""
        covariate_prior = CovariatePrior(prior.coefficient_means, prior.coefficient_variances) if prior else None
        covariates = fit_covariate_factors(observations, covariate_prior, self.signs, self._get_level_width())
        factors = covariates.factors
        for index, period in enumerate(self.time_scales.seasons):
            season_prior = SeasonPrior(prior.profiles[index], prior.profile_weights[index]) if prior else None
            factors = factors * self._count_season(observations, factors, period).compute_factors(season_prior)
        weights = prior.filter_weights if prior else DEFAULT_FILTER_WEIGHTS
        return RateFit(covariates, *self._filter_levels(observations, factors, weights))

    def fit_prior(self, observations: RateObservations) -> RatePrior:
        width = self._get_level_width()
        covariate_prior = fit_covariate_prior(fit_covariate_factors(observations, None, self.signs, width))
        factors, seasons = fit_covariate_factors(observations, covariate_prior, self.signs, width).factors, []
        for period in self.time_scales.seasons:
            counts = self._count_season(observations, factors, period)
            seasons.append(counts.fit_prior())
            factors = factors * counts.compute_factors(seasons[-1])
        filters = self._filter_levels(observations, factors, DEFAULT_FILTER_WEIGHTS)[1]
        return RatePrior(
            *covariate_prior,
            tuple(season.profile for season in seasons),
            tuple(season.weights for season in seasons),
            fit_candidate_weights(filters.log_likelihoods, DEFAULT_FILTER_WEIGHTS),
        )

    def _get_level_width(self) -> int:
        period = self.time_scales.long_period
        return period * -(-MIN_LEVEL_HORIZONS * self.time_scales.default_horizon // period)

    def _count_season(self, observations: RateObservations, factors: FloatArray, period: float) -> SeasonCounts:
        period_count = -(-MIN_VARIOGRAM_LAG // self.time_scales.short_period) if self.time_scales.has_many_cycles else 0
        observations = observations.discount_clusters(period_count * self.time_scales.short_period or MIN_VARIOGRAM_LAG)
        expected = observations.compute_expected(factors, self._get_level_width())
        return SeasonCounts.from_observations(observations, expected, period)

    def _filter_levels(
        self, observations: RateObservations, factors: FloatArray, weights: FloatArray
    ) -> tuple[FloatArray, FilteredLevels, FloatArray]:
        """Return `factors` scaled to a mean of 1 over the observed times, the filters, and their discounts."""
        is_observed, discounts = observations.is_observed, compute_discounts(self.time_scales.default_horizon)
        means = ((factors * is_observed).sum(axis=1) + MIN_EXPOSURE) / (is_observed.sum(axis=1) + MIN_EXPOSURE)
        factors = factors / means[:, None]
        return factors, filter_levels(observations, factors, discounts, weights, self.is_binary), discounts
