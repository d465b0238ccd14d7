"""`Regression`: y[t] = intercept + trend t + season[t] + covariates[t] . effects + error[t].

Fitting alternates between least squares and selection of the error model. Long seasons use Fourier terms
(Hyndman and Athanasopoulos, 2021, section 7.4), with the number of harmonics selected by penalized likelihood.
"""

from dataclasses import dataclass, replace

import numpy as np

from skedast.core.estimate import MIN_RESIDUAL_DF, apply_sigma_fallback, get_estimable_mask
from skedast.core.model import Model
from skedast.data.covariates import encode_covariates
from skedast.data.panel import Panel
from skedast.data.status import Flag, mask_to_flags
from skedast.errors import InputError, format_count
from skedast.io.alignment.reindexing import MAX_VALUE_COUNT
from skedast.models.regression.ar_errors import PARAMETER_PENALTY, ARErrorModel, select_error_model
from skedast.models.regression.design_matrix import INTERCEPT, TREND, RegressionDesign
from skedast.models.regression.estimate import RegressionEstimate
from skedast.models.regression.training_data import DESIGN_CHUNK_SIZE, RegressionTrainingData, build_training_columns
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, average_by_series, lengths_to_offsets
from skedast.numerics.ragged import Ragged
from skedast.numerics.threads import map_chunks
from skedast.stats.seasonal_terms import build_seasonal_bases
from skedast.stats.weighted_least_squares import WLSFit, fit_wls, predict_linear_mean
from skedast.validation import validate_boolean, validate_integer

DEFAULT_HARMONICS, MAX_HARMONICS = 12, 200
MIN_CYCLES = 1.5  # with fewer cycles, seasonality is confounded with the trend
MIN_DF_FOR_AUTOCORRELATION = 8


@dataclass(frozen=True)
class Regression(Model):
    """Linear regression on a trend, seasonal terms and known covariates, with optionally autocorrelated errors.

    Parameters
    ----------
    trend : bool, default True
        Include a linear trend.
    harmonics : int, optional
        Number of Fourier pairs for every seasonal period, from 1 to 200. If None, the shortest period uses dummy
        variables if it has at most 24 steps, and the harmonics of other periods are selected for each series.
    autocorrelation : bool, default True
        Select white noise, AR(1), or AR(1) plus noise errors for each series, and shrink poorly identified
        effects. If False, use ordinary least squares.

    References
    ----------
    Hyndman and Athanasopoulos (2021). Forecasting: Principles and Practice, 3rd edition, section 7.4.

    Harvey (1989). Forecasting, Structural Time Series Models and the Kalman Filter, section 3.4.

    Examples
    --------
    >>> import skedast as sk
    >>> y = [10.0 + t + 5 * (t % 4 == 0) for t in range(24)]
    >>> fit = sk.Regression(autocorrelation=False).fit(y, season=4)
    >>> fit.forecast(4).to_frame()["mean"].round(1).to_list()
    [39.0, 35.0, 36.0, 37.0]
    """

    is_local = True
    covariate_support = "known"

    trend: bool = True
    harmonics: int | None = None
    autocorrelation: bool = True

    def __post_init__(self) -> None:
        if self.harmonics is not None:
            validate_integer("harmonics", self.harmonics, 1, MAX_HARMONICS)
        for name in ("trend", "autocorrelation"):
            validate_boolean(name, getattr(self, name))

    def estimate(self, panel: Panel) -> RegressionEstimate:
        design, count = self._build_design(panel), len(panel)
        is_allowed, flags = self._select_allowed_terms(panel, design)
        error_model, is_estimable = ARErrorModel(np.zeros(count), np.ones(count)), get_estimable_mask(panel)
        coefficients = np.zeros((count, design.column_count))
        covariance = np.zeros((count, design.column_count, design.column_count))
        is_used, variance = np.zeros_like(is_allowed), np.zeros(count)

        def process_chunk(start: int, stop: int) -> None:
            rows, lengths = slice(start, stop), panel.lengths[start:stop]
            columns = build_training_columns(design, panel, np.arange(start, stop), lengths)
            data = RegressionTrainingData(columns, Ragged(lengths_to_offsets(lengths)), error_model.take_series(rows))
            fit, selected = self._fit_chunk(design, data, is_allowed[rows])
            error_model.phi[rows], error_model.ar_fraction[rows] = selected
            coefficients[rows], is_used[rows] = fit.coefficients, fit.is_used
            variance[rows], covariance[rows] = np.nan_to_num(fit.residual_variance), fit.covariance

        map_chunks(
            process_chunk, panel.offsets, max(DESIGN_CHUNK_SIZE // design.column_count, 1), "Fitting regressions"
        )
        covariance /= np.where(variance > 0, variance, 1.0)[:, None, None]
        df = np.maximum(panel.observed - is_used.sum(axis=1), 0)
        is_dropped = ~is_used[:, design.first_covariate_index :].all(axis=1) & is_estimable
        flags |= mask_to_flags(Flag.COVARIATE_DROPPED, is_dropped)
        sigma = apply_sigma_fallback(panel, np.sqrt(variance), df)
        is_censored = is_estimable & (panel.minima == 0)
        estimate = RegressionEstimate(
            design, error_model, coefficients, is_used, covariance, sigma, df, flags, is_censored
        )
        return estimate.regularize_effects(panel, shrinks=self.autocorrelation)

    def _build_design(self, panel: Panel) -> RegressionDesign:
        encoded = encode_covariates(panel.covariates, panel.covariate_values)
        centers = np.reshape(
            [average_by_series(values, panel.offsets) for values in encoded.values()], (-1, len(panel))
        ).T
        for index, values in enumerate(encoded.values()):  # rounding in the mean must not make a constant vary
            minima, maxima = (ufunc.reduceat(values, panel.offsets[:-1]) for ufunc in (np.fmin, np.fmax))
            centers[:, index] = np.where(minima == maxima, minima, centers[:, index])
        periods = tuple(period for period in panel.seasons if MIN_CYCLES * period <= panel.lengths.max())
        seasons = build_seasonal_bases(periods, self.harmonics or DEFAULT_HARMONICS, self.harmonics is None)
        design = RegressionDesign(seasons, tuple(encoded), centers, panel.minima)
        if design.column_count * max(int(panel.lengths.max()), len(panel) * design.column_count) > MAX_VALUE_COUNT:
            raise InputError(
                f"The regression has {format_count(design.column_count, 'term')}, so its matrices exceed the limit of "
                f"{MAX_VALUE_COUNT:,} values. Use fewer harmonics or categories, or forecast the series in batches."
            )
        return design

    def _select_allowed_terms(self, panel: Panel, design: RegressionDesign) -> tuple[BoolArray, IntArray]:
        """Return a mask (series, term) of the terms that each series has enough data for, and its flags."""
        is_estimable = get_estimable_mask(panel)
        is_allowed = np.repeat(is_estimable[:, None], design.column_count, axis=1)
        is_allowed[:, INTERCEPT], is_allowed[:, TREND] = True, is_estimable & bool(self.trend)
        is_dropped = np.full(len(panel), len(design.seasons) < len(panel.seasons))
        for season, span in design.get_season_slices():
            excess_df = panel.observed - is_allowed[:, : span.start].sum(axis=1) - MIN_RESIDUAL_DF
            min_terms = 2 if season.harmonic_count else season.column_count
            is_supported = (panel.lengths >= MIN_CYCLES * season.period) & (excess_df >= min_terms)
            is_allowed[:, span] &= is_supported[:, None]
            if season.harmonic_count and not self.harmonics:  # reserve half the degrees of freedom for selection
                is_allowed[:, span] &= np.arange(season.column_count) // 2 <= excess_df[:, None] // 4
            is_dropped |= ~is_supported
        return is_allowed, mask_to_flags(Flag.SEASON_DROPPED, is_dropped & is_estimable)

    def _fit_chunk(
        self, design: RegressionDesign, data: RegressionTrainingData, is_allowed: BoolArray
    ) -> tuple[WLSFit, ARErrorModel]:
        ragged, columns = data.ragged, data.columns
        max_terms = np.maximum(ragged.count(columns[-1]) - MIN_RESIDUAL_DF, 1)

        def fit_coefficients(data: RegressionTrainingData) -> WLSFit:
            return fit_wls(data.build_wls_problem(), max_terms=max_terms)

        def update_error_model(data: RegressionTrainingData, fit: WLSFit) -> RegressionTrainingData:
            if not self.autocorrelation:
                return replace(data)
            residuals = columns[-1] - predict_linear_mean(columns, fit.coefficients, data.series_indices)
            has_enough_df = (fit.residual_df >= MIN_DF_FOR_AUTOCORRELATION) & (fit.rss > 0)
            residuals = ragged.normalize_rms(np.where(ragged.repeat_per_value(has_enough_df), residuals, np.nan))
            has_trend = fit.is_used[:, TREND].astype(float)
            return replace(data, error_model=select_error_model(residuals, ragged.offsets, has_trend))

        _mask_columns(columns, ragged, is_allowed)
        data = update_error_model(data, fit_coefficients(data))
        if self.harmonics is None and any(season.harmonic_count for season in design.seasons):
            _mask_columns(columns, ragged, _select_harmonics(design, fit_coefficients(data)))
            data = replace(data)  # discards the cached innovations
        data = update_error_model(data, fit_coefficients(data))
        return fit_coefficients(data), data.error_model


def _mask_columns(columns: FloatArray, ragged: Ragged, is_kept: BoolArray) -> None:
    for index in np.flatnonzero(~is_kept.all(axis=0)):
        columns[index] *= ragged.repeat_per_value(is_kept[:, index])


def _select_harmonics(design: RegressionDesign, fit: WLSFit) -> BoolArray:
    """Return a mask (series, term) that truncates each season's harmonics where the penalized gain is highest."""
    is_kept = np.ones_like(fit.is_used)
    gains = fit.effects**2 - PARAMETER_PENALTY * fit.is_used * np.nan_to_num(fit.residual_variance)[:, None]
    for season, span in design.get_season_slices():
        if season.harmonic_count:
            totals = np.pad(gains[:, span].cumsum(axis=1)[:, 1::2], ((0, 0), (1, 0)))
            is_kept[:, span] = np.arange(season.column_count) < 2 * np.argmax(totals, axis=1)[:, None]
    return is_kept
