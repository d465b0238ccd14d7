"""`AdditiveEstimate`: forecasts from each series' posterior."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from skedast.core.constant_mean import ConstantEstimate
from skedast.core.estimate import Estimate, FitStatistics, OneStepForecast
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.distributions.families import FAMILIES, NORMAL, STUDENT
from skedast.distributions.marginals import MomentMarginals
from skedast.distributions.parametric import ParametricMarginals
from skedast.models.additive.bases import AdditiveInputs, build_history_inputs, build_inputs
from skedast.models.additive.posterior import AdditivePosterior, PredictiveMoments
from skedast.models.additive.residual_state_space import ResidualStateSpace
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.filters import convolve_shocks
from skedast.numerics.threads import limit_blas_threads

MAX_STUDENT_RESIDUAL = 4.0  # in standard deviations; a larger residual does not move the level further
MAX_DIRECT_CONVOLUTION_STEPS = 64


class AdditiveSeriesFit(NamedTuple):
    posterior: AdditivePosterior
    residual_model: ResidualStateSpace
    first_step: int  # of the training data
    log_likelihood: float
    effective_df: float  # the effective number of parameters
    std_inflation: float  # of the forecast std, for the uncertainty of the dispersion
    in_sample_rmse: float  # of the one-step errors, in units of noise_std
    is_censored: bool  # normal family with values at the floor, which the fitted mean already includes
    statistics: dict[str, float]  # for the summary
    has_effect_correlations: bool  # whether paths share the estimation error of the covariates' effects
    form_weights: dict[str, float]  # by term; see `compute_form_weights`


class AdditiveForecastMoments(NamedTuple):
    """Arrays of shape (origin, step)."""

    mean: FloatArray
    std: FloatArray
    noise_std: FloatArray
    first_step_std: FloatArray  # by origin, in units of noise_std
    impulse_response: FloatArray
    inputs: AdditiveInputs  # flattened
    form_loadings: FloatArray  # (flattened step, term)


def compute_standardized_residuals(
    posterior: AdditivePosterior, y: FloatArray, moments: PredictiveMoments
) -> FloatArray:
    limit = MAX_STUDENT_RESIDUAL if posterior.link.family == STUDENT else np.inf
    return np.clip((y - moments.mean) / moments.noise_std, -limit, limit)


@dataclass(frozen=True)
class AdditiveEstimate(Estimate):
    name: str
    fits: tuple[AdditiveSeriesFit | None, ...]
    fallback: ConstantEstimate  # for series that are too short or constant
    flags: IntArray

    def compute_statistics(self, panel: Panel) -> FitStatistics:
        fallback = self.fallback.compute_statistics(panel)
        names, log_likelihood, parameter_counts = (
            fallback.model_names.to_list(),
            fallback.log_likelihood,
            fallback.parameter_counts,
        )
        statistics: dict[str, FloatArray] = {}
        for series, fit in enumerate(self.fits):
            if fit is not None:
                names[series] = f"{self.name}, {FAMILIES[fit.posterior.link.family]}"
                log_likelihood[series], parameter_counts[series] = fit.log_likelihood, fit.effective_df
                for name, value in fit.statistics.items():
                    statistics.setdefault(name, np.full(len(panel), np.nan))[series] = value
        return FitStatistics(
            pl.Series(names), statistics, log_likelihood, parameter_counts, fallback.scored_counts, self.flags
        )

    def predict_one_step(self, panel: Panel) -> OneStepForecast:
        result = self.fallback.predict_one_step(panel)
        with limit_blas_threads():
            for series, fit in enumerate(self.fits):
                if fit is not None:
                    rows, one_step = (
                        slice(*panel.offsets[series : series + 2]),
                        _predict_series_one_step(fit, panel, series),
                    )
                    result.mean[rows], result.std[rows] = np.pad(
                        one_step, ((0, 0), (fit.first_step, 0)), constant_values=np.nan
                    )
        return result

    def predict_marginals(self, panel: Panel, origins: Origins, horizon: int, floor: FloatArray) -> ParametricMarginals:
        fallback = self.fallback.predict_marginals(panel, origins, horizon, floor)
        mean, std, noise_std = fallback.center, fallback.std, np.zeros_like(fallback.center)
        families, df = np.full(len(floor), NORMAL), np.full(len(floor), np.inf)
        with limit_blas_threads():
            for rows, fit, moments in self._iter_forecast_moments(panel, origins, horizon):
                mean[rows], std[rows] = moments.mean, moments.std
                families[rows], df[rows] = fit.posterior.predictive_family, fit.posterior.df
                noise_std[rows] = moments.noise_std * fit.is_censored
        return ParametricMarginals(MomentMarginals(mean, std, floor).correct_for_censoring(noise_std), families, df)

    def simulate_paths(self, panel: Panel, origins: Origins, shocks: FloatArray) -> FloatArray:
        paths, horizon = self.fallback.simulate_paths(panel, origins, shocks), shocks.shape[1]
        with limit_blas_threads():
            for rows, _, moments in self._iter_forecast_moments(panel, origins, horizon):
                errors = _convolve_response(moments.impulse_response * moments.first_step_std[:, None], shocks[rows])
                paths[rows] = moments.mean[..., None] + moments.noise_std[..., None] * errors
        return paths

    def compute_effect_correlations(self, panel: Panel, origins: Origins, horizon: int) -> FloatArray | None:
        result = np.zeros((len(origins.series), horizon, 0))
        with limit_blas_threads():
            for rows, fit, moments in self._iter_forecast_moments(panel, origins, horizon):
                if fit.has_effect_correlations:
                    loadings = fit.std_inflation * fit.posterior.compute_effect_loadings(moments.inputs)
                    loadings = np.hstack([loadings, moments.form_loadings])
                    width = loadings.shape[1]
                    loadings /= np.maximum(moments.std.ravel(), np.linalg.norm(loadings, axis=1))[:, None]
                    if width > result.shape[2]:
                        result = np.pad(result, ((0, 0), (0, 0), (0, width - result.shape[2])))
                    result[rows, :, :width] = loadings.reshape(*moments.std.shape, width)
        return result

    def _iter_forecast_moments(
        self, panel: Panel, origins: Origins, horizon: int
    ) -> Iterator[tuple[slice, AdditiveSeriesFit, AdditiveForecastMoments]]:
        known = panel.get_future_covariates(origins.series, origins.lengths, horizon)
        series_indices, starts, counts = np.unique(origins.series, return_index=True, return_counts=True)
        for series, start, count in zip(series_indices.tolist(), starts, counts, strict=True):
            if (fit := self.fits[series]) is None:
                continue
            rows = slice(start, start + count)
            series_origins = origins.take_rows(rows)
            steps = (series_origins.lengths[:, None] + np.arange(horizon)).ravel()
            inputs = build_inputs(panel, series, steps, known[:, rows].reshape(len(known), len(steps)), horizon)
            moments = PredictiveMoments(
                *np.reshape(fit.posterior.predict_moments(inputs, has_trend_variance=False), (3, count, horizon))
            )
            shift, variance, response = fit.residual_model.forecast_moments(
                _compute_recent_residuals(fit, panel, series, series_origins), series_origins.lengths, horizon
            )
            mean = _shift_mean(fit, moments, shift)
            std = fit.std_inflation * np.hypot(np.sqrt(variance) * moments.noise_std, moments.mean_std)
            form_loadings = fit.posterior.compute_form_loadings(inputs, fit.form_weights)
            std = np.hypot(std, np.linalg.norm(form_loadings, axis=1).reshape(std.shape))
            if fit.posterior.link.is_log:  # a larger std would only concentrate the distribution at zero
                std = np.minimum(std, np.hypot(fit.std_inflation * moments.noise_std, mean))
            yield (
                rows,
                fit,
                AdditiveForecastMoments(
                    mean, std, moments.noise_std, np.sqrt(variance[:, 0]), response, inputs, form_loadings
                ),
            )


def _predict_series_one_step(fit: AdditiveSeriesFit, panel: Panel, series: int) -> OneStepForecast:
    """Return one-step forecasts from `fit.first_step` on."""
    inputs, y = build_history_inputs(panel, series)
    inputs, residuals = inputs.take_rows(slice(fit.first_step, None)), np.full(len(y), np.nan)
    moments = fit.posterior.predict_moments(inputs)
    residuals[fit.first_step :] = compute_standardized_residuals(fit.posterior, y[fit.first_step :], moments)
    shift, variance, _ = fit.residual_model.forecast_moments(residuals, inputs.steps, 1)[..., 0]
    relative_std = np.where(inputs.steps < fit.residual_model.fitted_length, fit.in_sample_rmse, np.sqrt(variance))
    return OneStepForecast(_shift_mean(fit, moments, shift), relative_std * moments.noise_std)


def _compute_recent_residuals(fit: AdditiveSeriesFit, panel: Panel, series: int, origins: Origins) -> FloatArray:
    """Return standardized residuals for the filter.

    In the training period only the missing values and the last value matter, so the rest are set to zero.
    """
    inputs, y = build_history_inputs(panel, series)
    start = max(min(int((origins.lengths - origins.trailing_missing).min()), fit.residual_model.fitted_length) - 1, 0)
    rows, residuals = slice(start, int(origins.lengths.max())), 0 * y
    residuals[rows] = compute_standardized_residuals(
        fit.posterior, y[rows], fit.posterior.predict_moments(inputs.take_rows(rows))
    )
    return residuals


def _shift_mean(fit: AdditiveSeriesFit, moments: PredictiveMoments, shift: FloatArray) -> FloatArray:
    offset = shift * moments.noise_std
    if not fit.posterior.link.is_log:
        return moments.mean + offset
    return moments.mean / (1 - np.minimum(offset, 0) / moments.mean) + np.maximum(offset, 0)  # it stays positive


def _convolve_response(response: FloatArray, shocks: FloatArray) -> FloatArray:
    """Convolve `response`, of shape (origin, step), with `shocks`, of shape (origin, step, path)."""
    steps = shocks.shape[1]
    if steps <= MAX_DIRECT_CONVOLUTION_STEPS:
        lags = np.subtract.outer(np.arange(steps), np.arange(steps))
        return (response[:, lags] * (lags >= 0)) @ shocks
    return convolve_shocks(response, shocks)
