"""Estimate the covariate effects, seasonal profiles and error process of the reference series.

Every array of values is (series, time), aligned at the last time, with NaN for padding and missing values.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skedast.models.auto.pooling.attribute_regression import AttributeRegression
from skedast.models.auto.pooling.observations import compute_nan_mean
from skedast.numerics.arrays import FloatArray, IntArray

type RegressionFitter = Callable[[FloatArray], AttributeRegression]

EM_ITERATION_COUNT = 8
MAX_BIN_COUNT, YEAR_BIN_COUNT = 168, 52
MAX_SEASONAL_COMPONENTS = 6
AMPLITUDE_STD = 0.3  # prior standard deviation of a series' seasonal amplitude, relative to that of similar series
WINSOR_LIMIT = 6.0  # in mean absolute values
MIN_NOISE_FRACTION, MIN_DRIFT_FRACTION = 0.02, 0.02  # of the variance
VARIANCE_FLOOR = 1e-8


def winsorize_rows(values: FloatArray) -> FloatArray:
    limits = WINSOR_LIMIT * compute_nan_mean(np.abs(values))[:, None]
    return np.clip(values, -limits, limits)


def subtract_local_mean(values: FloatArray, window: int) -> FloatArray:
    """Subtract a centered moving average, whose window shifts inward at both ends of a series."""
    is_observed, length = ~np.isnan(values), values.shape[1]
    starts = np.maximum(
        np.minimum(np.arange(length) - window // 2, length - window), is_observed.argmax(axis=1)[:, None]
    )
    stops = np.minimum(starts + window, length)

    def sum_windows(array: FloatArray) -> FloatArray:
        totals = np.pad(np.cumsum(array, axis=1), ((0, 0), (1, 0)))
        return np.take_along_axis(totals, stops, 1) - np.take_along_axis(totals, starts, 1)

    return values - sum_windows(np.nan_to_num(values)) / np.maximum(sum_windows(1.0 * is_observed), 1)


def estimate_drifts(values: FloatArray, period: int) -> FloatArray:
    """Return each series' mean change per step, from differences a `period` apart if it has enough of them."""
    drifts = compute_nan_mean(np.diff(values))
    if period < values.shape[1]:
        differences = values[:, period:] - values[:, :-period]
        has_enough = 4 * (~np.isnan(differences)).sum(axis=1) >= period
        drifts = np.where(has_enough, compute_nan_mean(differences) / period, drifts)
    return drifts


def fit_coefficients(values: FloatArray, terms: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each series' posterior mean coefficients and the mean posterior covariance, under a prior fitted by EM.

    `values` and `terms` have no local mean, and `terms` has unit variance and no NaN.
    """
    counts, values, identity = (~np.isnan(values)).sum(axis=1), np.nan_to_num(values), np.eye(terms.shape[-1])
    grams, moments, squares = terms.mT @ terms, np.vecmat(values, terms), (values**2).sum(axis=1)
    mean = np.linalg.solve(grams.sum(axis=0) + identity, moments.sum(axis=0))
    coefficients = np.tile(mean, (len(values), 1))
    variances, covariances = mean**2 + 0.1 * np.median(squares / counts) + VARIANCE_FLOOR, 0 * grams
    for _ in range(EM_ITERATION_COUNT):
        errors = squares + np.vecdot(coefficients, np.matvec(grams, coefficients) - 2 * moments)
        errors = np.maximum(errors + (grams * covariances).sum(axis=(1, 2)), 0)
        noise = ((errors + 2 * np.median(errors / counts)) / (counts + 1) + VARIANCE_FLOOR)[:, None]
        covariances = np.linalg.inv(grams / noise[..., None] + identity / variances)
        coefficients = np.matvec(covariances, moments / noise + mean / variances)
        mean = coefficients.mean(axis=0)
        variances = coefficients.var(axis=0) + covariances.mean(axis=0).diagonal() + VARIANCE_FLOOR
    return coefficients, covariances.mean(axis=0)


@dataclass(frozen=True)
class SeasonalPrior:
    """The distribution of seasonal profiles: the profile of similar series, plus principal components."""

    period: float
    regression: AttributeRegression  # of the profiles, with one output per bin
    reliability: float  # the fraction of the predicted profile that recurs in another cycle
    components: FloatArray  # (bin, component), each scaled by its standard deviation

    def find_bins(self, positions: IntArray) -> IntArray:
        return _find_bins(positions, self.period, len(self.components))


def fit_season(
    values: FloatArray, positions: IntArray, period: float, is_yearly: bool, fit_regression: RegressionFitter
) -> tuple[SeasonalPrior, FloatArray]:
    """Return the prior, and the seasonal component of `values`.

    Only what odd and even cycles have in common counts as seasonal, so a shock to all series does not.
    """
    count, bin_count = len(values), min(round(period), YEAR_BIN_COUNT if is_yearly else MAX_BIN_COUNT)
    detrended, bins = (
        winsorize_rows(subtract_local_mean(values, round(period))),
        _find_bins(positions, period, bin_count),
    )
    is_observed, parities = ~np.isnan(values), ((positions + 0.5) // period).astype(np.int64) % 2
    cells = ((parities * count + np.arange(count)[:, None]) * bin_count + bins)[is_observed]
    sums, counts = (
        np.bincount(cells, weights, 2 * count * bin_count).reshape(2, count, bin_count)
        for weights in (detrended[is_observed], None)
    )
    is_empty, profiles = counts.sum(axis=0) == 0, sums.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
    profiles = np.where(is_empty, compute_nan_mean(np.where(is_empty, np.nan, profiles), 0), profiles)
    regression = fit_regression(profiles)
    predicted, is_paired = profiles - regression.residuals, (counts > 0).all(axis=0)
    even, odd = sums / np.maximum(counts, 1) * is_paired
    # Half the difference between the cycles has the variance of the noise in their mean.
    noise, deviations = (even - odd) / 2, regression.residuals * is_paired
    predicted_noise = noise - (noise_residuals := regression.compute_residuals(noise))
    total = ((predicted * is_paired) ** 2).sum()
    reliability = float(np.clip(1 - ((predicted_noise * is_paired) ** 2).sum() / total, 0, 1)) if total > 0 else 0.0
    noise_residuals = noise_residuals * is_paired
    covariance = (deviations.T @ deviations - noise_residuals.T @ noise_residuals) / count
    variances, vectors = (array[..., -MAX_SEASONAL_COMPONENTS:] for array in np.linalg.eigh(covariance))
    noise_variances = ((noise_residuals @ vectors) ** 2).mean(axis=0)
    variances = np.maximum(variances - noise_variances, 0)  # the largest sample eigenvalues are biased upward
    shrinkage = variances / np.maximum(variances + noise_variances, 1e-300)
    fitted = reliability * predicted + (deviations @ vectors * shrinkage) @ vectors.T
    prior = SeasonalPrior(period, regression, reliability, vectors * np.sqrt(variances))
    return prior, np.take_along_axis(fitted, bins, axis=1)


def _find_bins(positions: IntArray, period: float, bin_count: int) -> IntArray:
    return ((positions + 0.5) / period % 1 * bin_count).astype(np.int64)


class ErrorProcess(NamedTuple):
    """White noise plus an AR(1) state, in units of a series' error variance."""

    noise_variance: float
    state_variance: float  # of the stationary distribution
    persistence: float


def fit_error_process(residuals: FloatArray, horizon: int) -> tuple[ErrorProcess, FloatArray]:
    """Fit the process to the pooled variogram at lags up to `horizon`, and return it with each series' variance."""
    lags = np.unique(np.geomspace(1, max(min(horizon, residuals.shape[1] - 2), 1), 8).round().astype(np.int64))
    squares = [winsorize_rows(residuals[:, lag:] - residuals[:, :-lag]) ** 2 / 2 for lag in lags]
    sums = np.transpose([np.nansum(array, axis=1) for array in squares])
    counts = np.transpose([(~np.isnan(array)).sum(axis=1) for array in squares])
    variances = sums.sum(axis=1) / np.maximum(counts.sum(axis=1), 1) + VARIANCE_FLOOR
    variogram = ((sums / variances[:, None]).sum(axis=0) + 1) / (counts.sum(axis=0) + 1)
    from scipy.optimize import nnls  # slow to import

    fits = []
    for persistence in np.exp(-1 / (horizon * np.geomspace(30, 0.05, 10))):
        design = np.column_stack([np.ones(len(lags)), 1 - persistence**lags])
        (noise, state), error = nnls(design / variogram[:, None], np.ones(len(lags)))
        state = max(state, MIN_DRIFT_FRACTION / (1 - persistence**horizon))
        fits.append((round(error, 6), ErrorProcess(max(noise, MIN_NOISE_FRACTION), state, persistence)))
    return min(fits, key=lambda fit: fit[0])[1], variances
