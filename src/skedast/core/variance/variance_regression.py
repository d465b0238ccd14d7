"""A regression of the log variance on the level, the time, the seasons and known covariates.

    log factor[t] = c + b log(level[t]) + d t + season[t] + covariates[t] . effects

The level is the mean forecast; it enters without the log if the series can be negative. Seasonal
coefficients are shrunk toward 0 by empirical Bayes (Efron and Morris, 1973), so including a season
that has no effect costs little accuracy.
"""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from skedast.core.linear_effects import (
    encode_known_covariates,
    get_known_covariate_history,
    get_known_covariate_indices,
)
from skedast.core.variance.fitting import MIN_ERROR_COUNT
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.data.panel_subsets import get_local_time_steps
from skedast.data.status import Flag, mask_to_flags
from skedast.errors import InputError
from skedast.io.alignment.reindexing import MAX_VALUE_COUNT
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, concatenate_ranges
from skedast.numerics.ragged import Ragged
from skedast.numerics.threads import map_chunks
from skedast.stats.log_variance import LogVarianceFit, fit_log_variance
from skedast.stats.seasonal_terms import SeasonalBasis, build_seasonal_bases

HARMONIC_COUNT, MIN_CYCLES = 4, 3
PRIOR_PRECISION = 1.0  # for a term's effect per standard deviation, or for a dummy's effect
MIN_SEASONAL_PRIOR_VARIANCE = 1e-4
MIN_LEVEL_FRACTION = 0.1  # of the mean; the floor on the level of a series that contains zeros
EXTRAPOLATION_FRACTION = 0.25  # of a term's range in the history; the term is clipped this far outside that range
MAX_CLIPPED_OUTLIERS, OUTLIER_CLIP_RATIO = 2, 3.0  # the largest errors are clipped to this multiple of the next
DESIGN_CHUNK_SIZE = 400_000


class VarianceRegressors(NamedTuple):
    level: bool = False
    time: bool = False
    season: bool = False
    covariates: bool = False


class VarianceTermScaling(NamedTuple):
    """Arrays of shape (series, term), for the nonseasonal terms."""

    centers: FloatArray
    inverse_scales: FloatArray  # 1 / standard deviation; 0 for a dropped term
    lower_bounds: FloatArray
    upper_bounds: FloatArray


@dataclass(frozen=True)
class VarianceRegressionFit:
    regressors: VarianceRegressors
    term_names: tuple[str, ...]
    min_level: FloatArray  # per series; NaN where the level enters without its log
    scaling: VarianceTermScaling
    seasons: tuple[SeasonalBasis, ...]
    has_season: BoolArray  # (series, season)
    fit: LogVarianceFit
    effective_df: FloatArray  # per series: the effective number of terms
    flags: IntArray

    def compute_factors(self, panel: Panel, level: FloatArray) -> FloatArray:
        """Return the variance factor of each value."""
        factors = np.empty(len(level))

        def compute_chunk(start: int, stop: int) -> None:
            terms, series = self._build_history_design(panel, level, start, stop)
            factors[panel.offsets[start] : panel.offsets[stop]] = np.exp(self.fit.predict(terms, series))

        map_chunks(compute_chunk, panel.offsets, DESIGN_CHUNK_SIZE // self._coefficient_count)
        return factors

    def forecast_factors(self, panel: Panel, origins: Origins, level: FloatArray) -> FloatArray:
        """Return the variance factors after `origins`, for the mean forecasts `level`, of shape (origin, step)."""
        horizon, covariates = level.shape[1], np.zeros((0, level.size))
        if self.regressors.covariates and panel.covariates:
            covariates = panel.get_future_covariates(origins.series, origins.lengths, horizon).reshape(-1, level.size)
        series, steps = np.repeat(origins.series, horizon), (origins.lengths[:, None] + np.arange(horizon)).ravel()
        nonseasonal = _build_nonseasonal_terms(
            self.regressors, panel, self.min_level[series], level.ravel(), steps, covariates
        )
        terms = self._build_design(nonseasonal, series, get_local_time_steps(panel, series, steps, horizon))
        return np.exp(self.fit.predict(terms, series)).reshape(level.shape)

    def summarize_parameters(self) -> dict[str, tuple[FloatArray, FloatArray]]:
        """Return the effect on the log variance per unit of each term, and its standard error."""
        scales = np.where(self.scaling.inverse_scales > 0, self.scaling.inverse_scales, np.nan)
        values, errors = (array[:, 1 : len(self.term_names) + 1] * scales for array in self.fit[:2])
        return {f"variance_{name}": (values[:, i], errors[:, i]) for i, name in enumerate(self.term_names)}

    def compute_season_ratio(self) -> FloatArray:
        """Return the ratio of the largest to the smallest standard deviation within the shortest seasonal period."""
        season, columns = next(self._iter_season_slices())
        design = _build_season_columns(season, np.arange(round(season.period)))
        effects = np.einsum("st,tp->sp", self.fit.coefficients[:, 1:][:, columns], design)
        return np.where(self.has_season[:, 0], np.exp(np.ptp(effects, axis=1) / 2), np.nan)

    def refit_coefficients(self, panel: Panel, errors: FloatArray, level: FloatArray) -> VarianceRegressionFit:
        fit, df = deepcopy(self.fit), self.effective_df.copy()

        def fit_chunk(start: int, stop: int) -> None:
            terms, series = self._build_history_design(panel, level, start, stop)
            ragged = Ragged(panel.offsets[start : stop + 1] - panel.offsets[start])
            chunk = errors[panel.offsets[start] : panel.offsets[stop]]
            chunk = np.where(ragged.repeat_per_value(ragged.count(chunk) >= MIN_ERROR_COUNT), chunk, np.nan)
            chunk = _clip_outliers(ragged, chunk)
            chunk_fit = fit_log_variance(chunk, terms, ragged.offsets, PRIOR_PRECISION)
            df[start:stop] = (self.scaling.inverse_scales[start:stop] > 0).sum(axis=1)
            if self.seasons:
                precisions, count = self._estimate_prior_precisions(ragged, chunk, terms, chunk_fit, series - start)
                chunk_fit = fit_log_variance(chunk, terms, ragged.offsets, precisions)
                df[start:stop] += count
            for array, values in zip(fit, chunk_fit, strict=True):
                array[start:stop] = values

        map_chunks(fit_chunk, panel.offsets, DESIGN_CHUNK_SIZE // self._coefficient_count, "Fitting variances")
        return replace(self, fit=fit, effective_df=df)

    def _estimate_prior_precisions(
        self, ragged: Ragged, errors: FloatArray, terms: FloatArray, fit: LogVarianceFit, series: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return each term's prior precision, and the effective number of seasonal terms."""
        precisions, count = np.full((len(ragged), terms.shape[1]), PRIOR_PRECISION), np.zeros(len(ragged))
        # In sample, n values per season index hide 1 / n of the noise. The floor of 2 is that of normal errors.
        noise = np.maximum(ragged.mean((errors**2 * np.exp(-fit.predict(terms, series)) - 1) ** 2), 2)
        for _, columns in self._iter_season_slices():
            weight = ragged.sum((terms[:, columns] ** 2).mean(axis=1) + 0 * errors)
            sampling = noise / np.maximum(weight, 1e-9)
            observed = (fit.coefficients[:, 1:][:, columns] ** 2).mean(axis=1) * (1 + 2 / np.maximum(weight, 2)) ** 2
            prior = np.clip(observed - sampling, MIN_SEASONAL_PRIOR_VARIANCE, None)
            precisions[:, columns] = (noise / (2 * prior))[:, None]
            count += (columns.stop - columns.start) * prior / (prior + sampling)
        return precisions, count

    @property
    def _coefficient_count(self) -> int:
        return self.fit.coefficients.shape[1]

    def _iter_season_slices(self) -> Iterator[tuple[SeasonalBasis, slice]]:
        stop = len(self.term_names)
        for season in self.seasons:
            start, stop = stop, stop + _count_season_columns(season)
            yield season, slice(start, stop)

    def _build_history_design(
        self, panel: Panel, level: FloatArray, start: int, stop: int
    ) -> tuple[FloatArray, IntArray]:
        lengths, values = panel.lengths[start:stop], slice(panel.offsets[start], panel.offsets[stop])
        series, steps = np.repeat(np.arange(start, stop), lengths), concatenate_ranges(0 * lengths, lengths)
        covariates = panel.covariate_values[get_known_covariate_indices(panel), values]
        nonseasonal = _build_nonseasonal_terms(
            self.regressors, panel, self.min_level[series], level[values], steps, covariates
        )
        return self._build_design(nonseasonal, series, get_local_time_steps(panel, series, steps)), series

    def _build_design(self, nonseasonal: dict[str, FloatArray], series: IntArray, time_steps: IntArray) -> FloatArray:
        """Return the design matrix, of shape (value, term). A missing value is imputed by the term's mean."""
        terms = np.empty((self._coefficient_count - 1, len(series)))
        for column, name in enumerate(self.term_names):
            center, scale, lower, upper = (array[series, column] for array in self.scaling)
            terms[column] = np.nan_to_num((np.clip(nonseasonal[name], lower, upper) - center) * scale)
        for index, (season, columns) in enumerate(self._iter_season_slices()):
            terms[columns] = _build_season_columns(season, time_steps) * self.has_season[series, index]
        return terms.T


def fit_variance_regression(
    regressors: VarianceRegressors, panel: Panel, errors: FloatArray, level: FloatArray
) -> VarianceRegressionFit | None:
    """Fit the regression, or return None if `panel` has none of the terms in `regressors`."""
    ragged = Ragged(panel.offsets)
    count, mean = ragged.count(errors), ragged.mean(panel.values)
    min_level = np.where(panel.minima > 0, panel.minima, MIN_LEVEL_FRACTION * mean)
    min_level = np.where((panel.minima >= 0) & (min_level > 0) & panel.is_ratio_scale, min_level, np.nan)
    nonseasonal = _build_nonseasonal_terms(
        regressors,
        panel,
        ragged.repeat_per_value(min_level),
        level,
        ragged.step_indices,
        get_known_covariate_history(panel),
    )
    periods = tuple(sorted(p for p in panel.seasons if regressors.season and MIN_CYCLES * p <= count.max()))
    seasons = build_seasonal_bases(periods, HARMONIC_COUNT, with_dummies=True)
    if not (width := len(nonseasonal) + sum(map(_count_season_columns, seasons))):
        return None
    if width * int(panel.lengths.max()) > MAX_VALUE_COUNT:
        raise InputError(
            f"The variance regression has {width:,} terms, so its design matrix exceeds {MAX_VALUE_COUNT:,} "
            "values. Use fewer covariates or categories, or a shorter history."
        )
    scalings = [
        _compute_term_scaling(ragged, values + 0 * errors, count >= MIN_ERROR_COUNT) for values in nonseasonal.values()
    ]
    scaling = VarianceTermScaling(*np.reshape(scalings, (-1, 4, len(panel))).transpose(1, 2, 0))
    has_season = count[:, None] >= MIN_CYCLES * np.array(periods)
    zeros = np.zeros((len(panel), width + 1))
    is_dropped = (scaling.inverse_scales[:, regressors.level + regressors.time :] == 0).any(axis=1) & (
        count >= MIN_ERROR_COUNT
    )
    fit, flags = LogVarianceFit(zeros, zeros.copy(), count >= 0), mask_to_flags(Flag.COVARIATE_DROPPED, is_dropped)
    regression = VarianceRegressionFit(
        regressors, tuple(nonseasonal), min_level, scaling, seasons, has_season, fit, np.zeros(len(panel)), flags
    )
    return regression.refit_coefficients(panel, errors, level)


def _clip_outliers(ragged: Ragged, errors: FloatArray) -> FloatArray:
    """Clip each series' largest errors, since one outlier would otherwise be fitted as a steep variance trend."""
    magnitudes = np.nan_to_num(np.abs(errors))
    for _ in range(MAX_CLIPPED_OUTLIERS):
        magnitudes[magnitudes == ragged.repeat_per_value(np.maximum.reduceat(magnitudes, ragged.offsets[:-1]))] = 0
    largest = np.maximum.reduceat(magnitudes, ragged.offsets[:-1])
    limit = ragged.repeat_per_value(np.where(largest > 0, OUTLIER_CLIP_RATIO * largest, np.inf))
    return np.clip(errors, -limit, limit)


def _build_nonseasonal_terms(
    regressors: VarianceRegressors,
    panel: Panel,
    min_level: FloatArray,
    level: FloatArray,
    steps: IntArray,
    covariates: FloatArray,
) -> dict[str, FloatArray]:
    terms = {}
    if regressors.level:
        terms["level"] = np.where(np.isnan(min_level), level, np.log(np.maximum(level, min_level)))
    if regressors.time:
        terms["time"] = steps.astype(float)
    if regressors.covariates:
        terms |= {name + "_" * (name in terms): x for name, x in encode_known_covariates(panel, covariates).items()}
    return terms


def _compute_term_scaling(
    ragged: Ragged, values: FloatArray, is_estimable: BoolArray
) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
    """Return the fields of `VarianceTermScaling`. A binary term is scaled by its range, since its std can be tiny."""
    lower, upper = (ufunc.reduceat(values, ragged.offsets[:-1]) for ufunc in (np.fmin, np.fmax))
    center, span = ragged.mean(values), upper - lower
    variance = ragged.mean(ragged.center(values) ** 2)
    scale = np.where(variance > 0.999 * (center - lower) * (upper - center), span, np.sqrt(variance))
    is_used = is_estimable & (span > 1e-11 * np.abs(center)) & (scale > 0)
    return (
        center,
        is_used / np.where(is_used, scale, 1.0),
        lower - EXTRAPOLATION_FRACTION * span,
        upper + EXTRAPOLATION_FRACTION * span,
    )


def _count_season_columns(season: SeasonalBasis) -> int:
    return season.column_count + (not season.harmonic_count)


def _build_season_columns(season: SeasonalBasis, time_steps: IntArray) -> FloatArray:
    """Return the seasonal columns. Index 0 also gets a dummy, so that the prior treats all indices equally."""
    columns = season.build_columns(time_steps)
    return columns if season.harmonic_count else np.vstack([1 - columns.sum(axis=0), columns])
