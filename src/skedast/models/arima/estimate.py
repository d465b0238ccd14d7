"""Fitted ARIMA models, one for each series."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from skedast.core.effect_uncertainty import EffectUncertainty
from skedast.core.estimate import (
    FitStatistics,
    OneStepForecast,
    compute_small_sample_inflation,
    map_origin_chunks,
)
from skedast.core.moment_estimate import ForecastMoments, MomentEstimate
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.data.status import Flag, mask_to_flags
from skedast.models.arima.effect_regularization import regularize_effects
from skedast.models.arima.fitting import allocate_fit_results, fit_all_series
from skedast.models.arima.forecasting import ARIMAFilterRuns, fill_sample_paths, forecast_moments
from skedast.models.arima.kalman_single import allocate_filter_rows
from skedast.models.arima.likelihood import WEIGHTED_LOSS
from skedast.models.arima.local_time import LocalTimeIndex, build_local_time_index, reindex_to_local_time
from skedast.models.arima.mean_regression import ARIMAMeanRegression
from skedast.models.arima.polynomials import (
    AR,
    ARMA_PART_COUNT,
    CONSTANT,
    MA,
    SEASONAL_AR,
    SEASONAL_MA,
    create_kalman_workspace,
)
from skedast.models.arima.search import ARIMAFitResults, ARIMASearchConfig
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, concatenate_ranges
from skedast.numerics.lanes import LANE_COUNT, pad_to_lane_count
from skedast.numerics.threads import map_chunks

# The name, the part, and the sign that converts a polynomial coefficient to R's convention.
COEFFICIENT_GROUPS = (("ar", AR, -1), ("ma", MA, 1), ("sar", SEASONAL_AR, -1), ("sma", SEASONAL_MA, 1))
EMPTY_ARRAY = np.zeros((2, 0))


@dataclass(frozen=True)
class ARIMAEstimate(MomentEstimate):
    supports_weighted_refit = True

    fits: ARIMAFitResults
    parameter_offsets: IntArray  # the first parameter index of each ARMA part, then of the regression
    mean: ARIMAMeanRegression
    is_seasonal: bool  # whether steps are in local time
    is_naive: BoolArray  # the random walk fallback for a series that supports no model
    is_censored: BoolArray  # the mean was fitted to values censored at the floor
    scored_counts: IntArray
    flags: IntArray
    effect_uncertainty: EffectUncertainty | None = None

    @property
    def _parameter_counts(self) -> IntArray:
        """The number of estimated parameters of each series, excluding sigma."""
        effects = np.count_nonzero(~np.isnan(self.mean.effects.coefficients), axis=1)
        orders = self.fits.orders
        return (
            orders[:, :ARMA_PART_COUNT].sum(axis=1)
            + orders[:, CONSTANT]
            + effects
            + 2 * self.mean.fourier_terms.harmonic_counts
        )

    def compute_statistics(self, panel: Panel) -> FitStatistics:
        fits, mean, offset = self.fits, self.mean, self.parameter_offsets[ARMA_PART_COUNT]
        columns = {
            f"{name}{lag + 1}": (sign * fits.parameters[:, index], fits.standard_errors[:, index])
            for name, part, sign in COEFFICIENT_GROUPS
            for lag, index in enumerate(self.parameter_offsets[part] + np.arange(fits.orders[:, part].max()))
        }
        for name, values, is_applicable in (
            ("mean", mean.level, ~mean.is_differenced),
            ("drift", mean.drift, mean.is_differenced),
        ):
            if (is_used := is_applicable & (fits.orders[:, CONSTANT] > 0)).any():
                columns[name] = (
                    np.where(is_used, values, np.nan),
                    np.where(is_used, fits.standard_errors[:, offset], np.nan),
                )
        for index, name in enumerate(mean.effects.names):
            columns[f"effect_{name}"] = (
                mean.effects.coefficients[:, index],
                fits.standard_errors[:, offset + 1 + index],
            )
        parameters = {
            name + suffix: values
            for name, pair in columns.items()
            for suffix, values in zip(("", "_se"), pair, strict=True)
        }
        flags = self.flags | mask_to_flags(Flag.NOT_CONVERGED, ~fits.converged)
        flags |= mask_to_flags(Flag.COVARIATE_DROPPED, np.any(np.isnan(mean.effects.coefficients), axis=1))
        parameters |= {"sigma": fits.sigma}
        return FitStatistics(
            self._format_model_names(),
            parameters,
            fits.log_likelihood,
            self._parameter_counts.astype(float) + 1,
            self.scored_counts,
            flags,
        )

    def _format_model_names(self) -> pl.Series:
        unique_rows, inverse = np.unique(
            np.column_stack([self.fits.orders, self.mean.fourier_terms.harmonic_counts]), axis=0, return_inverse=True
        )
        names = []
        for p, sp, q, sq, d, sd, constant, period, harmonics in unique_rows.tolist():
            name = f"ARIMA({p},{d},{q})" + f"({sp},{sd},{sq})[{period}]" * bool(sp or sd or sq)
            extras = ["drift" if d or sd else "mean"] * constant + [f"{2 * harmonics} Fourier terms"] * bool(harmonics)
            names.append(f"{name} with {' and '.join(extras)}" if extras else name)
        return pl.Series(names).gather(inverse.ravel())

    def predict_one_step(self, panel: Panel) -> OneStepForecast:
        result = OneStepForecast(*np.empty((2, len(panel.values))))
        time_index = build_local_time_index(panel, self.is_seasonal)

        def process_chunk(start: int, stop: int) -> None:
            series, lengths = np.arange(start, stop), panel.lengths[start:stop]
            runs, regression = self.build_runs(panel, time_index, Origins(series, lengths, 0 * lengths))
            kalman = create_kalman_workspace(runs.orders, self.parameter_offsets)
            moments = np.empty((2, len(runs.values)))
            forecast_moments(runs, kalman, moments, np.empty((1, len(kalman.vectors))), np.empty((3, len(series), 0)))
            moments[0] += regression
            if len(time_index.local_steps):
                row_series = np.repeat(series, lengths)
                steps = time_index.to_local_steps(row_series, concatenate_ranges(0 * lengths, lengths))
                moments = moments[:, runs.offsets[row_series - start] + steps]
            values, (mean, variance) = slice(panel.offsets[start], panel.offsets[stop]), moments
            result.mean[values] = np.where(np.isnan(variance), np.nan, mean)
            result.std[values] = np.repeat(self.fits.sigma[start:stop], lengths) * np.sqrt(variance)

        map_chunks(process_chunk, panel.offsets)
        return result

    def predict_moments(self, panel: Panel, origins: Origins, horizon: int) -> ForecastMoments:
        time_index = build_local_time_index(panel, self.is_seasonal, horizon)
        center, steps = self._forecast_regression_mean(panel, time_index, origins, horizon)
        std, has_constant = np.empty_like(center), self.fits.orders[:, CONSTANT]
        # The constant's estimation error is added for each step below, so exclude it from the inflation.
        sigma = self.fits.sigma * compute_small_sample_inflation(
            self.scored_counts - has_constant, self._parameter_counts - has_constant
        )
        sigma *= np.sqrt(1 + has_constant / np.maximum(self.scored_counts - 1, 1))
        if self.effect_uncertainty:  # likewise for the effects, each of which added 1 / df to the variance factor
            df = np.maximum(self.scored_counts - self._parameter_counts, 1)
            effect_counts = np.count_nonzero(~np.isnan(self.mean.effects.coefficients), axis=1)
            sigma *= np.sqrt(1 - effect_counts / (df + 2 * (self._parameter_counts - has_constant)))
        constant_error = np.nan_to_num(self.fits.standard_errors[:, self.parameter_offsets[ARMA_PART_COUNT]])

        def process_chunk(rows: slice) -> None:
            runs, series = self.build_runs(panel, time_index, origins.take_rows(rows))[0], origins.series[rows, None]
            kalman = create_kalman_workspace(runs.orders, self.parameter_offsets)
            width = (steps[rows].max() // LANE_COUNT + 1) * LANE_COUNT
            moments = np.full((3, len(series), width), np.nan)
            forecast_moments(runs, kalman, EMPTY_ARRAY, np.empty((1, len(kalman.vectors) + width)), moments)
            mean, variance, sensitivity = np.take_along_axis(moments, steps[None, rows], axis=2)
            center[rows] += mean
            std[rows] = np.hypot(sigma[series] * np.sqrt(variance), constant_error[series] * sensitivity)

        map_origin_chunks(process_chunk, origins, 4 * horizon)
        if self.effect_uncertainty:
            loadings = self.effect_uncertainty.compute_loadings(self.mean.effects, panel, origins, horizon)
            np.hypot(std, np.linalg.norm(loadings, axis=-1), out=std)
        noise_std, censored_std = (
            np.broadcast_to(by_series[origins.series, None], center.shape)
            for by_series in (self.fits.sigma, np.where(self.is_censored & ~self.is_naive, sigma, 0.0))
        )
        return ForecastMoments(center, std, None, noise_std, censored_std)

    def compute_effect_correlations(self, panel: Panel, origins: Origins, horizon: int) -> FloatArray | None:
        if not self.effect_uncertainty:
            return None
        std = self.predict_moments(panel, origins, horizon).std
        loadings = self.effect_uncertainty.compute_loadings(self.mean.effects, panel, origins, horizon)
        return loadings / np.where(std > 0, std, np.inf)[..., None]

    def simulate_paths(self, panel: Panel, origins: Origins, shocks: FloatArray) -> FloatArray:
        count, horizon, width = shocks.shape
        time_index = build_local_time_index(panel, self.is_seasonal, horizon)
        mean, steps = self._forecast_regression_mean(panel, time_index, origins, horizon)
        runs, indices = self.build_runs(panel, time_index, origins)[0], (np.arange(count)[:, None], steps)
        paths = pad_to_lane_count(shocks * self.fits.sigma[origins.series, None, None])
        if len(time_index.local_steps):
            by_step, paths = paths, np.zeros((count, steps.max() + 1, paths.shape[2]))
            is_first = np.diff(steps, prepend=-1) > 0
            paths[np.nonzero(is_first)[0], steps[is_first]] = by_step[is_first]
        kalman, future_kalman = (create_kalman_workspace(runs.orders, self.parameter_offsets) for _ in range(2))
        fill_sample_paths(
            runs, kalman, future_kalman, EMPTY_ARRAY, np.empty((len(kalman.covariance), paths.shape[2])), paths
        )
        return (paths[indices] if len(time_index.local_steps) else paths)[..., :width] + mean[..., None]

    def refit_weighted(self, panel: Panel, weights: FloatArray, shifts: FloatArray) -> ARIMAEstimate:
        """Refit with `weights`, keeping the Fourier terms. `sigma` and the likelihood assume constant variance."""
        previous, offset = self.fits, self.parameter_offsets[ARMA_PART_COUNT]
        fits = allocate_fit_results(
            previous.orders, previous.partial_autocorrelations, previous.parameters.shape[1] - offset
        )
        scored_counts, loss_types = self.scored_counts * ~self.is_naive, np.full(len(panel), WEIGHTED_LOSS)
        config = ARIMASearchConfig(
            previous.orders, previous.orders, scored_counts, 2 * self.mean.fourier_terms.harmonic_counts, loss_types
        )
        fit_all_series(
            panel,
            build_local_time_index(panel, self.is_seasonal),
            self.mean,
            config,
            self.parameter_offsets,
            fits,
            weighting=(weights, shifts),
        )
        mean, has_failed = self.mean.add_to_coefficients(fits.parameters[:, offset:]), np.isnan(fits.log_likelihood)
        for new, old in zip(fits, previous, strict=True):
            new[has_failed] = old[has_failed]
        return regularize_effects(replace(self, fits=fits, mean=mean), panel)

    def build_runs(
        self, panel: Panel, time_index: LocalTimeIndex, origins: Origins
    ) -> tuple[ARIMAFilterRuns, FloatArray]:
        """Return the filter runs for `origins`, and the regression mean at each of their local steps."""
        series, inverse = np.unique(origins.series, return_inverse=True)
        local = reindex_to_local_time(panel, time_index, series)
        coefficients = self.fits.parameters[series, :, None].repeat(LANE_COUNT, axis=2)
        mean, ends = self.mean.compute_mean(panel, local), _compute_local_ends(time_index, origins)
        orders = self.fits.orders[series]
        workspace = allocate_filter_rows(orders)
        return ARIMAFilterRuns(local.values - mean, local.offsets, orders, coefficients, inverse, ends, workspace), mean

    def _forecast_regression_mean(
        self, panel: Panel, time_index: LocalTimeIndex, origins: Origins, horizon: int
    ) -> tuple[FloatArray, IntArray]:
        """Return the regression mean and the local steps since the origin, both of shape (origin, step)."""
        series, ends = origins.series[:, None], _compute_local_ends(time_index, origins)[:, None]
        steps = np.maximum(time_index.to_local_steps(series, origins.lengths[:, None] + np.arange(horizon)), ends)
        mean = self.mean.compute_time_terms(series, steps)
        if panel.covariates:
            mean += self.mean.effects.forecast_effect(panel, origins, horizon)
        return mean, steps - ends


def _compute_local_ends(time_index: LocalTimeIndex, origins: Origins) -> IntArray:
    return np.where(
        origins.lengths > 0, time_index.to_local_steps(origins.series, np.maximum(origins.lengths - 1, 0)) + 1, 0
    )
