"""`Theta`: simple exponential smoothing plus a fraction of the linear trend, after seasonal adjustment."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from skedast.core.estimate import (
    MIN_RESIDUAL_DF,
    Estimate,
    FitStatistics,
    OneStepForecast,
    apply_sigma_fallback,
    compute_gaussian_likelihood,
    compute_small_sample_inflation,
    get_estimable_mask,
    map_origin_chunks,
)
from skedast.core.model import Model
from skedast.core.moment_estimate import ForecastMoments, MomentEstimate
from skedast.core.wrappers.calibrated.estimate import calibrate_estimate
from skedast.core.wrappers.long_season import fit_with_long_season
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.data.status import Flag, mask_to_flags
from skedast.models.theta.fitting import ThetaFitResults, ThetaWorkspace, fit_series
from skedast.models.theta.forecasting import STATE_SIZE, fill_sample_paths, filter_states, forecast_moments
from skedast.models.theta.recursion import ALPHA, LEVEL, TREND_WEIGHT, WARMUP_STEPS
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.kernel_panel import KernelPanel
from skedast.numerics.lanes import pad_to_lane_count
from skedast.numerics.optimizer import create_optimizer_state
from skedast.numerics.threads import FIT_CHUNK_SIZE, map_chunks
from skedast.validation import validate_boolean, validate_range

ALPHA_BOUNDS, TREND_WEIGHT_BOUNDS = (0.1, 0.99), (0.0, 0.999)
NAIVE_PARAMETERS = (1.0, 0.0, 0.0)
EMPTY_ARRAY = np.zeros(0)


@dataclass(frozen=True)
class Theta(Model):
    """The dynamic optimized Theta model.

    A series that passes a seasonality test is first adjusted by classical decomposition.

    Parameters
    ----------
    theta : float, optional
        At least 1. The linear trend has weight 1 - 1 / theta, so 2 gives the classical method. Estimated if None.
    alpha : float, optional
        Smoothing parameter of the level, from 0.0001 to 1. Estimated if None.
    calibrate : bool, optional
        Calibrate the intervals on each series' past errors. The default is True, unless `alpha` is fixed.

    References
    ----------
    Fiorucci, Pellegrini, Louzada, Petropoulos and Koehler (2016). Models for optimising the theta method and their
    relationship to state space models.

    Examples
    --------
    >>> import skedast as sk
    >>> fit = sk.Theta(theta=2).fit([10.0, 20.0, 30.0, 20.0] * 8, season=4)
    >>> fit.summary()["model"][0]
    'Theta(multiplicative season)'
    >>> fit.forecast(4).to_frame()["mean"].round().to_list()
    [10.0, 20.0, 30.0, 20.0]
    """

    is_local = True
    covariate_support = "known"

    theta: float | None = None
    alpha: float | None = None
    calibrate: bool | None = None

    def __post_init__(self) -> None:
        validate_range("theta", self.theta, 1, 1e6)
        validate_range("alpha", self.alpha, 1e-4, 1)
        if self.calibrate is not None:
            validate_boolean("calibrate", self.calibrate)

    def estimate(self, panel: Panel) -> Estimate:
        if panel.covariates:
            return self.with_covariates().estimate(panel)
        is_free, fit_parameters = self.alpha is None, self._estimate_parameters
        estimate = fit_with_long_season(panel, fit_parameters) if is_free else fit_parameters(panel)
        is_calibrated = is_free if self.calibrate is None else self.calibrate
        return calibrate_estimate(estimate, panel) if is_calibrated else estimate

    def _estimate_parameters(self, panel: Panel) -> ThetaEstimate:
        series_count, series = len(panel), panel.to_kernel_panel()
        free_count = 1 + (self.alpha is None) + (self.theta is None)
        excess_df = panel.observed - WARMUP_STEPS - free_count - MIN_RESIDUAL_DF
        is_fitted = get_estimable_mask(panel) & (excess_df >= 0)
        has_cycles = (panel.observed > 2 * panel.period + 1) & (excess_df >= panel.period - 1) & (panel.period > 1)
        period = panel.period if has_cycles.any() else 1
        fits = ThetaFitResults(
            is_fitted=is_fitted,
            is_seasonal=has_cycles & is_fitted,
            is_multiplicative=panel.is_positive & is_fitted,
            converged=np.ones(series_count, bool),
            parameters=np.tile(NAIVE_PARAMETERS, (series_count, 1)),
            seasonal_factors=np.zeros((series_count, period)),
        )
        alpha_bounds = ALPHA_BOUNDS if self.alpha is None else (self.alpha,) * 2
        weight_bounds = TREND_WEIGHT_BOUNDS if self.theta is None else (1 - 1 / self.theta,) * 2

        def process_chunk(start: int, stop: int) -> None:
            max_length = int(panel.lengths[start:stop].max())
            optimizer = create_optimizer_state(3, 3, max_length)
            optimizer.lower[:], optimizer.upper[:] = np.transpose([alpha_bounds, weight_bounds, (-np.inf, np.inf)])
            workspace = ThetaWorkspace(
                np.zeros(max_length), np.zeros(max_length, np.int64), np.zeros(max_length), np.zeros(period)
            )
            fit_series(series, start, stop, fits, optimizer, workspace)

        map_chunks(process_chunk, panel.offsets, 10 * FIT_CHUNK_SIZE, "Fitting Theta")
        flags = mask_to_flags(Flag.SEASON_DROPPED, ~has_cycles & (panel.period > 1))
        flags |= mask_to_flags(Flag.FALLBACK_MODEL, get_estimable_mask(panel) & ~is_fitted)
        flags |= mask_to_flags(Flag.NOT_CONVERGED, ~fits.converged)
        parameter_counts = is_fitted * free_count + fits.is_seasonal * (period - 1)
        unscaled = ThetaEstimate(
            fits,
            np.ones(series_count),
            np.zeros(series_count),
            parameter_counts,
            np.zeros_like(parameter_counts),
            flags,
        )
        sigma, log_likelihood, scored_counts = compute_gaussian_likelihood(panel, unscaled.predict_one_step(panel))
        return replace(
            unscaled,
            sigma=apply_sigma_fallback(panel, sigma, scored_counts),
            log_likelihood=log_likelihood,
            scored_counts=scored_counts,
        )


@dataclass(frozen=True)
class ThetaEstimate(MomentEstimate):
    fits: ThetaFitResults
    sigma: FloatArray  # of the seasonally adjusted series
    log_likelihood: FloatArray
    parameter_counts: IntArray
    scored_counts: IntArray
    flags: IntArray

    def compute_statistics(self, panel: Panel) -> FitStatistics:
        fits = self.fits
        names = pl.Series(["naive", "Theta", "Theta(additive season)", "Theta(multiplicative season)"])
        values = np.where(fits.is_fitted, fits.parameters.T, np.nan)
        return FitStatistics(
            model_names=names.gather(np.sum([fits.is_fitted, fits.is_seasonal, fits.is_multiplicative], axis=0)),
            parameters={
                "alpha": values[ALPHA],
                "theta": 1 / (1 - values[TREND_WEIGHT]),
                "level": values[LEVEL],
                "sigma": self.sigma,
            },
            log_likelihood=self.log_likelihood,
            parameter_counts=self.parameter_counts.astype(float) + 1,
            scored_counts=self.scored_counts,
            flags=self.flags,
        )

    def predict_one_step(self, panel: Panel) -> OneStepForecast:
        (means, scales), series = np.full((2, len(panel.values)), np.nan), panel.to_kernel_panel()
        origins = Origins(np.arange(len(panel)), panel.lengths, np.zeros(len(panel), np.int64))
        states = np.empty((len(panel), STATE_SIZE))
        map_origin_chunks(
            lambda rows: filter_states(series, origins.take_rows(rows), self.fits, states[rows], means, scales),
            origins,
            0,
        )
        return OneStepForecast(means, scales * panel.repeat_per_value(self.sigma))

    def predict_moments(self, panel: Panel, origins: Origins, horizon: int) -> ForecastMoments:
        series = panel.to_kernel_panel(horizon)
        sigma = self.sigma * compute_small_sample_inflation(self.scored_counts, self.parameter_counts)
        center, std, noise_std = np.empty((3, len(origins.series), horizon))

        def process_chunk(rows: slice) -> None:
            chunk = origins.take_rows(rows)
            moments = np.empty((3, len(chunk.series), horizon))
            forecast_moments(series, chunk, self.fits, self._compute_states(series, chunk), moments)
            moments[1:] *= sigma[chunk.series, None]
            moments[2, ~self.fits.is_fitted[chunk.series]] = 0  # no censoring correction for a naive forecast
            center[rows], std[rows], noise_std[rows] = moments

        map_origin_chunks(process_chunk, origins, 4 * horizon)
        return ForecastMoments(center, std, None, noise_std, noise_std)

    def simulate_paths(self, panel: Panel, origins: Origins, shocks: FloatArray) -> FloatArray:
        series, paths = panel.to_kernel_panel(shocks.shape[1]), pad_to_lane_count(shocks)
        paths *= self.sigma[origins.series, None, None]
        fill_sample_paths(series, origins, self.fits, self._compute_states(series, origins), paths)
        return paths[..., : shocks.shape[2]]

    def _compute_states(self, series: KernelPanel, origins: Origins) -> FloatArray:
        states = np.empty((len(origins.series), STATE_SIZE))
        filter_states(series, origins, self.fits, states, EMPTY_ARRAY, EMPTY_ARRAY)
        return states
