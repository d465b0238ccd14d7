"""A fitted regression model.

A forecast is z . coefficients plus the Kalman prediction of the target, where z is the regressors minus their
Kalman predictions. Its variance is the error variance plus z' covariance z.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from skedast.core.estimate import (
    Estimate,
    FitStatistics,
    OneStepForecast,
    compute_gaussian_likelihood,
    compute_small_sample_inflation,
)
from skedast.data.covariates import encode_covariates, get_term_signs
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.distributions.marginals import MomentMarginals
from skedast.models.regression.ar_errors import ARErrorModel
from skedast.models.regression.design_matrix import TREND, RegressionDesign
from skedast.models.regression.training_data import DESIGN_CHUNK_SIZE, RegressionTrainingData, build_training_columns
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, lengths_to_offsets
from skedast.numerics.ragged import Ragged
from skedast.numerics.threads import map_chunks
from skedast.stats.effect_regularization import build_coefficient_priors, invert_gram_matrices, regularize_coefficients
from skedast.stats.weighted_least_squares import fit_wls, predict_linear_mean


class RegressionForecastTerms(NamedTuple):
    """Forecast components with leading dimensions (origin, step)."""

    mean: FloatArray
    terms: FloatArray  # (origin, step, term): z
    variance: FloatArray  # prediction variance of the AR(1) component, in units of sigma^2


@dataclass(frozen=True)
class RegressionEstimate(Estimate):
    supports_weighted_refit = True

    design: RegressionDesign
    error_model: ARErrorModel
    coefficients: FloatArray  # (series, term)
    is_used: BoolArray
    covariance: FloatArray  # in units of sigma^2
    sigma: FloatArray
    residual_df: IntArray
    flags: IntArray
    is_censored: BoolArray  # the mean was fitted to values censored at the floor, with errors of std sigma
    shrinks_effects: bool = False

    def compute_statistics(self, panel: Panel) -> FitStatistics:
        _, log_likelihood, scored_counts = compute_gaussian_likelihood(panel, self.predict_one_step(panel))
        values = np.where(self.is_used, self.coefficients, np.nan)
        variances = np.where(self.is_used, np.diagonal(self.covariance, axis1=1, axis2=2), np.nan)
        parameters, std_errors = {"trend": values[:, TREND]}, self.sigma[:, None] * np.sqrt(variances)
        for index, name in enumerate(self.design.covariate_names, start=self.design.first_covariate_index):
            parameters |= {f"effect_{name}": values[:, index], f"effect_{name}_se": std_errors[:, index]}
        parameters |= {"phi": self.error_model.phi, "share": self.error_model.ar_fraction, "sigma": self.sigma}
        model_names = ["regression", "regression with AR(1) errors", "regression with AR(1) errors and noise"]
        parameter_counts = 1.0 + self.is_used.sum(axis=1) + self.error_model.parameter_count
        names = pl.Series(model_names).gather(self.error_model.parameter_count)
        return FitStatistics(names, parameters, log_likelihood, parameter_counts, scored_counts, self.flags)

    def predict_one_step(self, panel: Panel) -> OneStepForecast:
        mean, std = np.empty((2, len(panel.values)))

        def process_chunk(data: RegressionTrainingData, series: slice, values: slice) -> None:
            indices, predicted = data.series_indices + series.start, data.predicted_target
            mean[values] = (
                self.design.target_offsets[indices]
                + predicted
                + predict_linear_mean(data.innovations, self.coefficients, indices)
            )
            std[values] = self.sigma[indices] * np.sqrt(data.variances)

        self._map_series_chunks(panel, process_chunk)
        # A first value has no predecessor, so its error is the full stationary deviation, not a one-step error.
        mean[panel.offsets[:-1][self.error_model.phi != 0]] = np.nan
        return OneStepForecast(mean, std)

    def refit_weighted(self, panel: Panel, weights: FloatArray, shifts: FloatArray) -> RegressionEstimate:
        """Refit the coefficients with `weights`, keeping the selected terms and the error model."""
        coefficients, covariance, sigma = self.coefficients.copy(), self.covariance.copy(), self.sigma.copy()

        def process_chunk(data: RegressionTrainingData, series: slice, values: slice) -> None:
            ragged, indices, chunk_weights = data.ragged, data.series_indices + series.start, weights[values].copy()
            # A first value has no one-step error, but it is needed to identify a nearly nonstationary level.
            is_first = (ragged.step_indices == 0) & (self.error_model.phi[indices] != 0)
            chunk_weights[is_first] = (ragged.repeat_per_value(ragged.mean(chunk_weights)) / data.variances)[is_first]
            problem = data.build_wls_problem(chunk_weights)
            columns = problem.columns.copy()
            columns[:-1] *= self.is_used[indices].T
            columns[-1] -= shifts[values]
            fit = fit_wls(problem._replace(columns=columns))
            errors = problem.columns[-1] - predict_linear_mean(columns, fit.coefficients, data.series_indices)
            variance = ragged.sum(errors**2 / data.variances) / np.maximum(self.residual_df[series], 1)
            is_valid = (fit.residual_variance > 0) & (fit.is_used == self.is_used[series]).all(axis=1) & (variance > 0)
            updated = series.start + np.flatnonzero(is_valid)
            coefficients[updated], sigma[updated] = fit.coefficients[is_valid], np.sqrt(variance[is_valid])
            covariance[updated] = fit.covariance[is_valid] / variance[is_valid, None, None]

        self._map_series_chunks(panel, process_chunk)
        # With time-varying variance, sigma no longer determines the censoring correction.
        is_censored = np.zeros_like(self.is_censored)
        refit = replace(self, coefficients=coefficients, covariance=covariance, sigma=sigma, is_censored=is_censored)
        return refit.regularize_effects(panel, self.shrinks_effects)

    def regularize_effects(self, panel: Panel, shrinks: bool) -> RegressionEstimate:
        """Apply the sign constraints and, if `shrinks`, the prior on the effects, with the error model fixed."""
        first, terms = self.design.first_covariate_index, encode_covariates(panel.covariates, panel.covariate_values)
        if not terms:
            return self
        signs = np.pad(get_term_signs(panel.covariates, terms), (first, 0))
        priors, covariance = None, self.covariance.copy()
        if shrinks:
            priors = build_coefficient_priors(Ragged(panel.offsets), [*terms.values()], panel.values).prepend_flat(
                first
            )
        for series in np.flatnonzero((signs * self.coefficients < 0).any(axis=1) & ~covariance.any(axis=(1, 2))):
            # An exact fit stores no covariance, but the other coefficients must adjust to the constraint.
            data = self._build_training_data(panel, np.array([series]), panel.lengths[[series]])
            columns = data.columns[:-1, ~np.isnan(data.columns[-1])] * self.is_used[series, :, None]
            covariance[series] = invert_gram_matrices((columns @ columns.T)[None])[0]
        result = regularize_coefficients(self.coefficients, covariance, self.sigma, priors, signs)
        sigma = np.hypot(self.sigma, np.sqrt(result.rss_increase / np.maximum(self.residual_df, 1)))
        return replace(
            self, coefficients=result.coefficients, covariance=result.covariance, sigma=sigma, shrinks_effects=shrinks
        )

    def predict_marginals(self, panel: Panel, origins: Origins, horizon: int, floor: FloatArray) -> MomentMarginals:
        mean, variance = np.empty((2, len(origins.series), horizon))
        covariates = _get_future_covariates(panel, origins, horizon)

        def process_chunk(start: int, stop: int) -> None:
            rows = slice(start, stop)
            forecast = self._compute_forecast_terms(panel, origins.take_rows(rows), covariates[:, rows])
            series = origins.series[rows]
            estimation_var = ((forecast.terms @ self.covariance[series]) * forecast.terms).sum(axis=-1)
            mean[rows] = forecast.mean
            variance[rows] = (
                forecast.variance + 1 - self.error_model.ar_fraction[series, None] + np.maximum(estimation_var, 0)
            )

        is_last = np.append(origins.series[1:] != origins.series[:-1], True)
        costs = origins.lengths * is_last + horizon
        map_chunks(
            process_chunk,
            lengths_to_offsets(costs),
            DESIGN_CHUNK_SIZE // self.design.column_count + int(origins.lengths.max()),
        )
        inflation = compute_small_sample_inflation(self.residual_df, np.zeros_like(self.residual_df))
        sigma = (self.sigma * inflation)[origins.series, None]
        moments = MomentMarginals(mean, sigma * np.sqrt(variance), floor)
        noise_std = sigma * self.is_censored[origins.series, None]
        return moments.correct_for_censoring(np.broadcast_to(noise_std, mean.shape))

    def simulate_paths(self, panel: Panel, origins: Origins, shocks: FloatArray) -> FloatArray:
        """Simulate paths in which each error updates the coefficients, whose uncertainty correlates the steps."""
        forecast = self._compute_forecast_terms(panel, origins, _get_future_covariates(panel, origins, shocks.shape[1]))
        phi, ar_fraction = (values[origins.series, None, None] for values in self.error_model)
        variance, covariance = forecast.variance[:, :1, None], self.covariance[origins.series]
        paths, ar_state = np.empty_like(shocks), np.zeros_like(shocks[:, :1])
        coefficient_update = np.zeros((len(shocks), self.design.column_count, shocks.shape[2]))
        predicted = np.zeros_like(forecast.terms[:, :1])
        for step in range(shocks.shape[1]):
            terms, error_var = forecast.terms[:, step, None] - predicted, variance + 1 - ar_fraction
            cross_cov = terms @ covariance
            total_var = error_var + np.maximum((cross_cov * terms).sum(axis=-1, keepdims=True), 0)
            error = shocks[:, step, None] * np.sqrt(total_var)
            innovation, gain = error + terms @ coefficient_update, variance / error_var
            paths[:, step, None] = ar_state + innovation
            coefficient_update += cross_cov.mT / total_var * error
            covariance = covariance - cross_cov.mT / total_var * cross_cov
            ar_state, predicted = phi * (ar_state + gain * innovation), phi * (predicted + gain * terms)
            variance = phi**2 * variance * (1 - gain) + ar_fraction
        return forecast.mean[..., None] + self.sigma[origins.series, None, None] * paths

    def _compute_forecast_terms(
        self, panel: Panel, origins: Origins, covariates: FloatArray
    ) -> RegressionForecastTerms:
        series, local_indices = np.unique(origins.series, return_inverse=True)
        horizon, lengths = covariates.shape[-1], np.ones(len(series), np.int64)
        # White noise errors do not depend on the history, so skip filtering it.
        filter_lengths = origins.lengths * (self.error_model.phi[origins.series] != 0)
        np.maximum.at(lengths, local_indices, filter_lengths)
        data = self._build_training_data(panel, series, lengths)
        entries = data.ragged.offsets[local_indices] + local_indices + filter_lengths
        predicted, variance = data.filter_result.predicted[:, entries], data.filter_result.variance[entries, None]

        steps = (origins.lengths[:, None] + np.arange(horizon)).ravel()
        series_indices = np.repeat(origins.series, horizon)
        columns = self.design.build_columns(
            panel, series_indices, steps, covariates.reshape(len(covariates), len(steps)), horizon
        )
        phi, ar_fraction = (values[origins.series, None] for values in self.error_model)
        decay, columns[-1] = phi ** np.arange(horizon), 0.0
        columns -= (predicted[..., None] * decay).reshape(columns.shape)
        mean = self.design.target_offsets[series_indices] + (
            predict_linear_mean(columns, self.coefficients, series_indices) - columns[-1]
        )
        return RegressionForecastTerms(
            mean.reshape(decay.shape),
            np.ascontiguousarray(columns[:-1].T).reshape(*decay.shape, -1),
            decay**2 * variance + ar_fraction * (1 - decay**2) / (1 - phi**2),
        )

    def _build_training_data(self, panel: Panel, series: IntArray, lengths: IntArray) -> RegressionTrainingData:
        columns = build_training_columns(self.design, panel, series, lengths)
        return RegressionTrainingData(
            columns, Ragged(lengths_to_offsets(lengths)), self.error_model.take_series(series)
        )

    def _map_series_chunks(
        self, panel: Panel, function: Callable[[RegressionTrainingData, slice, slice], None]
    ) -> None:
        def process_chunk(start: int, stop: int) -> None:
            data = self._build_training_data(panel, np.arange(start, stop), panel.lengths[start:stop])
            function(data, slice(start, stop), slice(panel.offsets[start], panel.offsets[stop]))

        map_chunks(process_chunk, panel.offsets, max(DESIGN_CHUNK_SIZE // self.design.column_count, 1))


def _get_future_covariates(panel: Panel, origins: Origins, horizon: int) -> FloatArray:
    if panel.covariates:
        return panel.get_future_covariates(origins.series, origins.lengths, horizon)
    return np.zeros((0, len(origins.series), horizon))
