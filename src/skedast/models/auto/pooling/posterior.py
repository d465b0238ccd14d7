"""Update the prior with a series' own values, and return predictive moments on the model scale.

Given the error scale, the model is linear and Gaussian. The scale is integrated over a grid, and so is whether
the series' level is unrelated to those of the reference series.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from skedast.models.auto.pooling.attribute_regression import SeriesCodes
from skedast.models.auto.pooling.components import AMPLITUDE_STD, ErrorProcess
from skedast.models.auto.pooling.observations import Observations, compute_nan_mean
from skedast.models.auto.pooling.prior import DEFAULT_LOG_SCALE_STD, PRIOR_SERIES_COUNT, PanelPrior, compute_inflation
from skedast.numerics.arrays import FloatArray, IntArray

OUTLIER_PROBABILITY = 0.03  # that a series' level, or its error scale, is unlike those of similar series
MIN_LOG_SCALE_STD = 0.25
MAX_LEVEL_SCALE_RATIO = 1e30  # a wider prior on the level is equally flat, and would overflow
DRIFT_DAMPING_HORIZONS = 2
SPARSITY_SLOPE = 6.0  # sparsity rises from 0 to 1 as the median falls from 5 offsets to 2
_GRID = np.linspace(-3.2, 3.2, 15)
SCALE_SCORES = np.sinh(_GRID)  # standardized log scales, with a spacing that grows in the tails
SCALE_LOG_WEIGHTS = np.log(
    np.cosh(_GRID) * (np.exp(-0.5 * SCALE_SCORES**2) + OUTLIER_PROBABILITY / (1 + SCALE_SCORES**2))
)


class PooledMoments(NamedTuple):
    mean: FloatArray  # (row, step)
    std: FloatArray
    offsets: FloatArray  # by row, of the model scale
    level_fraction: FloatArray  # by row: the fraction of the first step's variance that is due to the level

    def compute_sparsity(self) -> FloatArray:
        """Return, for a multiplicative model, a (row, step) weight that rises to 1 as the median approaches zero."""
        return np.clip(SPARSITY_SLOPE * self.offsets[:, None] * np.exp(-self.mean) - 1, 0, 1)


class _FilterResult(NamedTuple):
    gram: FloatArray  # (row, column, column), of the standardized innovations
    states: FloatArray  # (row, column), at the last observation
    state_variances: FloatArray


def predict_moments(
    prior: PanelPrior, series: SeriesCodes, history: Observations, future: Observations
) -> PooledMoments:
    """Return the moments at the times of `future`. The last entry of `history` is observed, unless none is."""
    scale, counts = prior.scale, (~np.isnan(history.values)).sum(axis=1)
    offsets, length = scale.compute_offsets(history.values), history.values.shape[1]
    values = scale.transform_values(history.values, offsets)
    terms = scale.transform_terms(np.concatenate([history.terms, future.terms], axis=1)) / prior.terms.stds
    # Without history, only the first step is used, so that a forecast does not depend on the horizon.
    is_used = (np.arange(length + 1) < length) | (counts == 0)[:, None]
    term_means = prior.terms.estimate_means(series, np.where(is_used[..., None], terms[:, : length + 1], np.nan))
    series = series._replace(codes=prior.terms.append_codes(series.codes, term_means))
    positions = np.hstack([history.positions, future.positions])
    terms = terms - term_means[:, None]
    design = _build_design(prior, series, positions, length, np.nan_to_num(terms))

    # The columns are the centered values, the prior mean of the other effects, and the regressors.
    level, extra_variances = prior.level.predict(series)
    center = np.where(counts[:, None] > 0, compute_nan_mean(values)[:, None], level)
    centered = np.pad(values - center, ((0, 0), (0, future.positions.shape[1])))
    columns = np.concatenate([centered[..., None], design], axis=-1)
    filtered = _filter_errors(prior.errors, prior.horizon, columns[:, :length], history.positions)
    noise, state_variance, persistence = prior.errors
    decays = persistence ** np.maximum(future.positions - history.positions[:, -1:], 1)
    future_columns = columns[:, length:] - decays[..., None] * filtered.states[:, None]
    error_variances = noise + state_variance + decays**2 * (filtered.state_variances[:, None] - state_variance)

    # Each hypothesis is a pair of an error scale and a level variance. Its arrays are (row, hypothesis, ...).
    scales = np.tile(_build_scale_grid(prior, series, history.values), 2)
    related = prior.level_variance + extra_variances
    unrelated = related + (level - center)[:, 0] ** 2
    level_stds = np.sqrt(np.repeat(np.column_stack([related, unrelated]), len(SCALE_SCORES), axis=1))
    level_scores = (level - center) / level_stds
    max_stds = MAX_LEVEL_SCALE_RATIO * scales[:, len(SCALE_SCORES) // 2, None]
    level_stds = np.where(counts[:, None] > 0, np.minimum(level_stds, max_stds), level_stds)
    log_priors = np.append(SCALE_LOG_WEIGHTS, SCALE_LOG_WEIGHTS + np.log(OUTLIER_PROBABILITY))
    units = np.ones_like(scales) if scale.is_multiplicative else scales
    gram, regressor_count = filtered.gram[:, None], design.shape[-1] - 1
    target = np.stack([np.ones_like(units), -units], axis=-1) / scales[..., None]
    loadings = np.dstack([level_stds, np.repeat(units[..., None], regressor_count - 1, axis=-1)]) / scales[..., None]
    # The other regressors share one eigenbasis under all hypotheses; the level enters by its Schur complement.
    squares = np.vecdot(target, np.matvec(gram[..., :2, :2], target)) + level_scores**2
    moments = np.matvec(gram[..., 2:, :2], target) * loadings
    eigenvalues, basis = np.linalg.eigh(filtered.gram[:, 3:, 3:])
    precisions = 1 + np.maximum(eigenvalues, 0)[:, None] * loadings[..., 1:] ** 2
    rotated = moments[..., 1:] @ basis
    cross = (filtered.gram[:, 2:3, 3:] @ basis) * loadings[..., :1] * loadings[..., 1:]
    level_precision = np.maximum(1 + gram[..., 2, 2] * loadings[..., 0] ** 2 - (cross**2 / precisions).sum(axis=-1), 1)
    level_moment = level_scores + moments[..., 0] - (cross * rotated / precisions).sum(axis=-1)
    level_mean = level_moment / level_precision
    effect_means = (rotated - cross * level_mean[..., None]) / precisions
    deviance = np.maximum(squares - (rotated**2 / precisions).sum(axis=-1) - level_moment * level_mean, 0)
    deviance += np.log(precisions).sum(axis=-1) + np.log(level_precision) + 2 * counts[:, None] * np.log(scales)
    weights = softmax(log_priors - deviance / 2, axis=1)[..., None]

    effects = (future_columns[..., 3:] @ basis).mT  # (row, regressor, step)
    level_effects = level_stds[..., None] * future_columns[:, None, :, 2]
    means = units[..., None] * (future_columns[:, None, :, 1] + effect_means @ effects) - future_columns[:, None, :, 0]
    means += level_mean[..., None] * level_effects
    level_variances = (level_effects - units[..., None] * ((cross / precisions) @ effects)) ** 2 / level_precision[
        ..., None
    ]
    variances = level_variances + units[..., None] ** 2 * ((1 / precisions) @ effects**2)
    variances += scales[..., None] ** 2 * error_variances[:, None]
    mean = (weights * means).sum(axis=1)
    # A geometric mean, because the far nodes of the grid would dominate the arithmetic one.
    variance = np.exp((weights * np.log(variances + (means - mean[:, None]) ** 2)).sum(axis=1))
    level_fraction = (weights * level_variances / variances)[..., 0].sum(axis=1)
    if prior.signs.any():
        scores = np.matvec(basis, (weights * units[..., None] * effect_means).sum(axis=1))[:, 1 : 1 + len(prior.signs)]
        coefficients, inflation = _predict_coefficients(prior, series)
        coefficients *= (weights[..., 0] * units).sum(axis=1, keepdims=True)
        coefficients += scores @ prior.coefficient_factor.T * np.sqrt(inflation)[:, None]
        changes = np.nan_to_num(terms[:, length:] - compute_nan_mean(terms[:, :length])[:, None])
        mean -= np.matvec(changes, coefficients * (coefficients * prior.signs < 0))  # an effect of the wrong sign is 0
    return PooledMoments(center + mean, np.sqrt(variance), offsets, level_fraction)


def _predict_coefficients(prior: PanelPrior, series: SeriesCodes) -> tuple[FloatArray, FloatArray]:
    """Return the prior means of the coefficients, and the factors on their covariance."""
    coefficients, extra_variances = prior.coefficients.predict(series)
    return coefficients, compute_inflation(extra_variances, (prior.coefficient_factor**2).sum())


def _build_design(
    prior: PanelPrior, series: SeriesCodes, positions: IntArray, length: int, terms: FloatArray
) -> FloatArray:
    """Return (row, time, column): the prior mean, ones, and regressors whose coefficients are standard normal."""
    damping = DRIFT_DAMPING_HORIZONS * prior.horizon
    times = damping * np.tanh((positions - positions[:, length - 1, None]) / damping)
    drift, extra_variances = prior.drift.predict(series)
    coefficients, inflation = _predict_coefficients(prior, series)
    mean = drift * times + np.matvec(terms, coefficients)
    regressors = [
        np.ones_like(mean),
        times * np.sqrt(prior.drift_variance + extra_variances)[:, None],
        terms @ prior.coefficient_factor * np.sqrt(inflation)[:, None, None],
    ]
    for season in prior.seasons:
        profiles, extra_variances = season.regression.predict(series)
        inflation = compute_inflation(extra_variances, (season.regression.residuals**2).sum(axis=1).mean())
        bins = season.find_bins(positions)
        seasonal = season.reliability * np.take_along_axis(profiles, bins, axis=1)
        mean += seasonal
        regressors += [AMPLITUDE_STD * seasonal, season.components[bins] * np.sqrt(inflation)[:, None, None]]
    return np.dstack([mean, *regressors])


def _filter_errors(errors: ErrorProcess, horizon: int, columns: FloatArray, positions: IntArray) -> _FilterResult:
    """Run the Kalman filter of the error process on every column. Rows of `columns` with NaN are skipped."""
    noise, state_variance, persistence = errors
    is_observed, innovations = ~np.isnan(columns[..., 0]), np.nan_to_num(columns)
    # The prior level is a mean over `horizon` steps, so the state has had only that long to depart from it.
    initial_variance = state_variance * (1 - persistence**horizon)
    states, variances = np.zeros_like(columns[:, 0]), np.full(len(columns), initial_variance)
    gaps = np.maximum(np.diff(positions, prepend=positions[:, :1]), 0)
    decays = persistence ** (gaps * (np.cumsum(is_observed, axis=1) > is_observed))
    for time in range(columns.shape[1]):
        states = states * decays[:, time, None]
        variances = state_variance + decays[:, time] ** 2 * (variances - state_variance)
        precisions, error = is_observed[:, time] / (variances + noise), innovations[:, time] - states
        innovations[:, time] = error * np.sqrt(precisions)[:, None]
        states += (variances * precisions)[:, None] * error
        variances = variances * (1 - variances * precisions)
    return _FilterResult(innovations.mT @ innovations, states, variances)


def _build_scale_grid(prior: PanelPrior, series: SeriesCodes, values: FloatArray) -> FloatArray:
    """Return (row, node) error scales around that of similar series, adjusted for the magnitude of `values`."""
    log_scale, extra_variances = prior.log_scale.predict(series)
    has_values = ~np.isnan(values).all(axis=1)
    magnitudes = prior.compute_magnitudes(values)
    excess = (magnitudes - prior.magnitude.predict(series)[0][:, 0]) * has_values
    residuals = prior.log_scale.residuals[:, 0] - prior.magnitude_slope * prior.magnitude.residuals[:, 0]
    variance = (residuals @ residuals + PRIOR_SERIES_COUNT * DEFAULT_LOG_SCALE_STD**2) / (len(residuals) + 1)
    stds = np.clip(np.sqrt(variance + extra_variances), MIN_LOG_SCALE_STD, 2 * DEFAULT_LOG_SCALE_STD)
    scales = np.exp(log_scale + prior.magnitude_slope * excess[:, None] + stds[:, None] * SCALE_SCORES)
    if not prior.scale.is_multiplicative:
        return scales
    # Tied values, such as a run of zeros, would otherwise make the smallest scale certain.
    tie_fractions = compute_nan_mean(1 - np.sign(np.abs(np.diff(values))))
    return np.maximum(scales, tie_fractions[:, None] * scales[:, len(SCALE_SCORES) // 2, None])
