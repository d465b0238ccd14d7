"""`Estimate`, its result types, and helpers that several models share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
import polars as pl
from scipy.special import ndtri, stdtrit

from skedast.data.anomalies import AnomalyList
from skedast.data.origins import Origins, make_origins
from skedast.data.panel import Panel
from skedast.data.status import MAX_SHORT_SERIES_LENGTH
from skedast.distributions.joint import GaussianCopula
from skedast.distributions.marginals import Marginals
from skedast.numerics.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    average_by_series,
    count_by_series,
    lengths_to_offsets,
    sum_by_series,
)
from skedast.numerics.filters import convolve_shocks
from skedast.numerics.ragged import Ragged
from skedast.numerics.threads import map_chunks

MATCHED_QUANTILE = 0.975
MIN_RESIDUAL_DF = 3  # beyond one per parameter; with fewer, AICc and interval widths are unstable


@dataclass(frozen=True)
class FitStatistics:
    """The statistics of a fit that `Fit.summary` reports, with one entry per series.

    Parameters
    ----------
    model_names : polars.Series
        Name of the fitted model.
    parameters : dict of str to ndarray
        Fitted parameters, by column name.
    log_likelihood : ndarray
        Log-likelihood of the fitted values.
    parameter_counts : ndarray
        Number of estimated parameters, including the variance.
    scored_counts : ndarray
        Number of values in the likelihood.
    flags : ndarray
        Status bit flags; 0 for a fit with no warning.
    uses_static : bool
        Whether the model uses static covariates.
    importances : dict of str to float, optional
        Feature importances for the whole panel, on any scale.
    has_likelihood : bool
        False if the model reports no likelihood. Ensembles and transforms then compute no one-step forecasts for it.

    Examples
    --------
    >>> import skedast as sk
    >>> fit = sk.Drift().fit([3.0, 5, 4, 8, 9, 8, 12])
    >>> statistics = fit.estimate.compute_statistics(fit.panel)
    >>> statistics.parameters["drift"], statistics.scored_counts
    (array([1.5]), array([6]))
    """

    model_names: pl.Series
    parameters: dict[str, FloatArray]
    log_likelihood: FloatArray
    parameter_counts: FloatArray
    scored_counts: IntArray
    flags: IntArray
    uses_static: bool = False
    importances: dict[str, float] | None = None
    has_likelihood: bool = True


class OneStepForecast(NamedTuple):
    """The forecast of each entry of `panel.values` from the values before it.

    Parameters
    ----------
    mean, std : ndarray
        Mean and standard deviation; NaN where the model has too few values to forecast.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.Naive().fit([3.0, 5, 4, 8, 9, 8, 12]).one_step_forecast.mean
    array([nan, 3., 5., 4., 8., 9., 8.])
    """

    mean: FloatArray
    std: FloatArray

    def standardize_errors(self, values: FloatArray) -> FloatArray:
        """Return the standardized errors of `values`.

        Parameters
        ----------
        values : ndarray
            The observed values.

        Returns
        -------
        ndarray
            `(values - mean) / std`; NaN where `std` is not positive.
        """
        return (values - self.mean) / np.where(self.std > 0, self.std, np.nan)


class Estimate(ABC):
    """The fitted parameters of a model for each series.

    An estimate holds no data. Its methods take the panel that it was fitted to, or one that extends
    those series, and read no value after an origin. A subclass must implement `predict_marginals`;
    the other methods have defaults that are derived from it.

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> class StandardNormalEstimate(sk.Estimate):
    ...     def predict_marginals(self, panel, origins, horizon, floor):
    ...         mean = np.zeros((len(origins.series), horizon))
    ...         return sk.MomentMarginals(mean, mean + 1, floor)
    >>> StandardNormalEstimate().predict_one_step(sk.read([0.5, -1.0, 0.3])).std
    array([nan, 1., 1.])
    """

    supports_weighted_refit: ClassVar[bool] = False

    @abstractmethod
    def predict_marginals(self, panel: Panel, origins: Origins, horizon: int, floor: FloatArray) -> Marginals:
        """Return the forecast distribution for each origin and step.

        Parameters
        ----------
        panel : Panel
            The series.
        origins : Origins
            Forecast `i` is for series `origins.series[i]`, from its first `origins.lengths[i]` values.
        horizon : int
            Number of steps.
        floor : ndarray
            Lower bound for each origin: 0 or minus infinity.

        Returns
        -------
        Marginals
            For example, a `MomentMarginals`.
        """

    def predict_one_step(self, panel: Panel) -> OneStepForecast:
        """Return the one-step forecast of every value of `panel`.

        The default calls `predict_marginals` with an origin before each value.

        Parameters
        ----------
        panel : Panel
            The series.

        Returns
        -------
        OneStepForecast
            One entry per entry of `panel.values`.
        """
        return self._predict_one_step_from(panel, np.zeros(len(panel), np.int64))

    def compute_fitted_values(self, panel: Panel) -> OneStepForecast:
        """Return the one-step forecasts that `Fit.fitted`, `Fit.residuals` and `Fit.volatility` report.

        The default is `predict_one_step`. Override it if that is only a fast approximation of the model.

        Parameters
        ----------
        panel : Panel
            The series.

        Returns
        -------
        OneStepForecast
            One entry per entry of `panel.values`.
        """
        return self.predict_one_step(panel)

    def _predict_one_step_from(self, panel: Panel, first_steps: IntArray) -> OneStepForecast:
        """Return the default one-step forecasts, with NaN before the index `first_steps` of each series."""
        ragged, result = Ragged(panel.offsets), np.full((2, len(panel.values)), np.nan)
        earlier_counts = ragged.shift(ragged.cumsum(1.0 * ~np.isnan(panel.values)))
        is_predicted = (earlier_counts > 0) & (ragged.step_indices >= panel.repeat_per_value(first_steps))
        if (indices := np.flatnonzero(is_predicted)).size:
            origins = make_origins(panel, panel.series_indices[indices], ragged.step_indices[indices])
            result[:, indices] = self.predict_location_scale(panel, origins, 1)[..., 0]
        return OneStepForecast(*result)

    def simulate_paths(self, panel: Panel, origins: Origins, shocks: FloatArray) -> FloatArray:
        """Return the paths whose standardized one-step errors are `shocks`.

        The default is the linear process whose nonnegative impulse response gives the growth of the
        forecast variance. That is exact for random walks, and for most smoothing and AR models.

        Parameters
        ----------
        panel, origins
            As in `predict_marginals`.
        shocks : ndarray
            Standardized errors, of shape (origin, step, path).

        Returns
        -------
        ndarray
            Values of the series, with the shape of `shocks`.
        """
        location, scale = self.predict_location_scale(panel, origins, shocks.shape[1])
        variance = np.maximum.accumulate(scale**2, axis=1)
        ratio = np.divide(scale, np.sqrt(variance), out=np.zeros_like(scale), where=variance > 0)
        errors = convolve_shocks(np.sqrt(np.diff(variance, prepend=0)), shocks)
        return location[..., None] + ratio[..., None] * errors

    def compute_statistics(self, panel: Panel) -> FitStatistics:
        """Return the statistics of the fit.

        The default has no parameter columns, and the Gaussian likelihood of the one-step errors.

        Parameters
        ----------
        panel : Panel
            The series that the estimate was fitted to.

        Returns
        -------
        FitStatistics
            One entry per series.
        """
        _, log_likelihood, counts = compute_gaussian_likelihood(panel, self.predict_one_step(panel))
        names = pl.repeat(type(self).__name__.removesuffix("Estimate"), len(panel), eager=True)
        return FitStatistics(names, {}, log_likelihood, np.ones(len(panel)), counts, np.zeros_like(counts))

    def predict_location_scale(self, panel: Panel, origins: Origins, horizon: int) -> FloatArray:
        """Return the median of each forecast, and its distance to the quantile at normal score 1.

        Parameters
        ----------
        panel, origins, horizon
            As in `predict_marginals`.

        Returns
        -------
        ndarray
            Location and scale, of shape (2, origin, step).
        """
        marginals = self.predict_marginals(panel, origins, horizon, np.full(len(origins.series), -np.inf))
        median, upper = np.moveaxis(marginals.evaluate_at_scores(np.array([0.0, 1.0]), slice(None)), -1, 0)
        return np.array([median, upper - median])

    def predict_one_step_fixed_scale(self, panel: Panel) -> OneStepForecast:
        """Return `predict_one_step` without any rescaling by recent errors, which would hide drift.

        Parameters
        ----------
        panel : Panel
            The series.

        Returns
        -------
        OneStepForecast
            One entry per entry of `panel.values`.
        """
        return self.predict_one_step(panel)

    def build_copula(self, marginals: Marginals, panel: Panel, origins: Origins, horizon: int) -> GaussianCopula:
        """Return the joint distribution of the steps, with the dependence of `simulate_paths`.

        Parameters
        ----------
        marginals : Marginals
            The distribution of each step.
        panel, origins, horizon
            As in `predict_marginals`.

        Returns
        -------
        GaussianCopula
            The source of sample paths and totals.
        """
        return GaussianCopula(marginals, partial(self.simulate_paths, panel), panel, origins, horizon)

    def compute_effect_correlations(self, panel: Panel, origins: Origins, horizon: int) -> FloatArray | None:
        """Return the correlations of each step with independent errors in the estimated covariate effects.

        They are for errors that `predict_marginals` includes and `simulate_paths` omits. Such an error is common to
        all steps, so it widens a total more than noise does.

        Parameters
        ----------
        panel, origins, horizon
            As in `predict_marginals`.

        Returns
        -------
        ndarray or None
            Shape (origin, step, error); by default, None.
        """
        return None

    def update_state(self, panel: Panel, is_revised: BoolArray) -> Estimate:
        """Advance any cached state to the end of `panel`.

        Parameters
        ----------
        panel : Panel
            The series, including their new values.
        is_revised : ndarray of bool
            For each series, whether an earlier value has changed.

        Returns
        -------
        Estimate
            An estimate with the same forecasts; by default, this one.
        """
        return self

    def make_homoskedastic(self, panel: Panel) -> Estimate:
        """Remove the learned variance effects that a variance regression replaces.

        Parameters
        ----------
        panel : Panel
            The series that the estimate was fitted to.

        Returns
        -------
        Estimate
            The estimate without those effects; by default, this one.
        """
        return self

    def compute_origin_flags(self, panel: Panel) -> IntArray:
        """Return the status flags that depend on the latest values, and so can change with each update.

        Parameters
        ----------
        panel : Panel
            The series, including any new values.

        Returns
        -------
        ndarray
            Bit flags by series; by default, 0.
        """
        return np.zeros(len(panel), np.int64)

    def find_anomalies(self, panel: Panel) -> AnomalyList | None:
        """Return the values that a forecast from each series' end treats as outliers or as changes of regime.

        Parameters
        ----------
        panel : Panel
            The series, including any new values.

        Returns
        -------
        AnomalyList or None
            None, the default, if the model looks for none.
        """
        return None

    def remove_calibration(self) -> Estimate:
        """Remove the calibration of intervals on past errors, which a variance model replaces.

        Returns
        -------
        Estimate
            The estimate whose intervals follow from its one-step forecasts; by default, this one.
        """
        return self

    def refit_weighted(self, panel: Panel, weights: FloatArray, shifts: FloatArray) -> Estimate:
        """Refit the same form to minimize sum(weights * (one-step error - shifts)^2).

        A variance model calls this if `supports_weighted_refit` is true.

        Parameters
        ----------
        panel : Panel
            The series that the estimate was fitted to.
        weights : ndarray
            A finite inverse variance for each value.
        shifts : ndarray
            A finite offset for each value, in the series' units. It carries the error's effect on later
            variances, so that alternating refits maximize the joint likelihood.

        Returns
        -------
        Estimate
            The refitted estimate; by default, this one.
        """
        return self


def get_estimable_mask(panel: Panel) -> BoolArray:
    """Return a mask of the non-constant series that have more than MAX_SHORT_SERIES_LENGTH values."""
    return (panel.observed > MAX_SHORT_SERIES_LENGTH) & (panel.minima < panel.maxima)


def map_origin_chunks(function: Callable[[slice], None], origins: Origins, extra_cost: int) -> None:
    """Call `function` on slices of `origins`. An origin costs its values since the previous one, plus `extra_cost`."""
    is_same_series = np.append(False, origins.series[1:] == origins.series[:-1])
    new_counts = origins.lengths - np.where(is_same_series, np.roll(origins.lengths, 1), 0)
    map_chunks(lambda start, stop: function(slice(start, stop)), lengths_to_offsets(new_counts + extra_cost))


def compute_small_sample_inflation(error_counts: IntArray, parameter_counts: FloatArray | IntArray) -> FloatArray:
    """Return the ratio of a new error's standard deviation to its maximum-likelihood estimate.

    With n errors and k parameters in the mean, the variance grows by (n + k) / (n - k), Akaike's
    final prediction error. The 95% interval is then widened to Student's t on n - k degrees of freedom.
    """
    df, index = np.unique(np.maximum(error_counts - parameter_counts, 1), return_inverse=True)
    t_ratio = stdtrit(df, MATCHED_QUANTILE) / ndtri(MATCHED_QUANTILE)
    return np.where(error_counts > 0, np.sqrt(1 + 2 * parameter_counts / df[index]) * t_ratio[index], 1.0)


def compute_gaussian_likelihood(panel: Panel, one_step: OneStepForecast) -> tuple[FloatArray, FloatArray, IntArray]:
    """Return each series' sigma, log-likelihood and error count, for normal errors with std `sigma * one_step.std`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = (panel.values - one_step.mean) / one_step.std
        is_scored = np.isfinite(scores)
        scored_counts = count_by_series(is_scored, panel.offsets)
        sigma = np.sqrt(average_by_series(np.where(is_scored, scores**2, np.nan), panel.offsets))
        log_stds = sum_by_series(np.where(is_scored, np.log(one_step.std), np.nan), panel.offsets)
        log_likelihood = -scored_counts * np.log(np.sqrt(2 * np.pi * np.e) * sigma) - log_stds
    return sigma, np.where(sigma > 0, log_likelihood, np.nan), scored_counts


def apply_sigma_fallback(panel: Panel, sigma: FloatArray, scored_counts: IntArray) -> FloatArray:
    """Return `sigma`, with a fallback where it is 0 only for lack of data.

    The fallback is half the magnitude of a short or constant series. It is half the range of any other
    series that has no errors yet, as in its first seasonal cycle.
    """
    magnitude = np.where(get_estimable_mask(panel), panel.maxima - panel.minima, np.fmax(panel.maxima, -panel.minima))
    is_unknown = (sigma == 0) & ((panel.observed <= MAX_SHORT_SERIES_LENGTH) | (scored_counts == 0))
    fallback = np.where(magnitude > 0, magnitude / 2, 1.0) / compute_small_sample_inflation(
        scored_counts, np.zeros_like(scored_counts)
    )
    return np.where(panel.observed == 0, np.nan, np.where(is_unknown, fallback, sigma))
