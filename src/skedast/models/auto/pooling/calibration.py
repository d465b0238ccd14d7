"""Calibrate the predictive distribution by forecasting segments of the reference series as if they were new."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, ndtr, stdtrit

from skedast.distributions.knots import KNOTS
from skedast.models.auto.pooling.attribute_regression import SeriesCodes
from skedast.models.auto.pooling.observations import Observations
from skedast.models.auto.pooling.posterior import PooledMoments, predict_moments
from skedast.models.auto.pooling.prior import PanelPrior
from skedast.numerics.arrays import FloatArray, IntArray

HISTORY_LENGTHS = (0, 1, 3, 8, 24)
SEGMENT_COUNT, STEP_COUNT = 600, 8  # for each history length
DEFAULT_QUANTILES, DEFAULT_WEIGHT = stdtrit(8, ndtr(KNOTS)), 8.0  # the weight is in independent segments
MAX_LOG_DEVIATION, MAX_LOG_VARIANCE = 15.0, 4.0
MAX_ADDITIVE_TAIL_RATIO = 5.0  # to a normal quantile; one huge jump in the sample would otherwise set every tail
MAX_LOG_TAIL_EXCESS = 0.15  # over the normal quantile, per unit of normal score
IN_SAMPLE_INFLATION = 1.04  # the prior was fitted to the times of the segments
MIN_MEAN_FRACTION = 0.02  # of the offset
GOLDEN_RATIO = (np.sqrt(5) - 1) / 2


class ErrorCalibration(NamedTuple):
    quantiles: FloatArray  # (history length, knot), of the standardized errors
    sparse_factors: FloatArray  # by history length: the ratio of sparse series' values to their log-normal means
    is_multiplicative: bool

    def compute_quantiles(self, moments: PooledMoments, counts: IntArray) -> FloatArray:
        """Return (row, step, knot) quantiles in the units of the series, for histories of `counts` values."""
        *quantiles, factors = (
            np.interp(np.log1p(counts), np.log1p(HISTORY_LENGTHS), column)[:, None]
            for column in (*self.quantiles.T, self.sparse_factors)
        )
        deviations = IN_SAMPLE_INFLATION * moments.std[..., None] * np.dstack(quantiles)
        if not self.is_multiplicative:
            limits = MAX_ADDITIVE_TAIL_RATIO * moments.std[..., None] * np.maximum(np.abs(KNOTS), 1)
            return moments.mean[..., None] + np.clip(deviations, -limits, limits)
        # A heavy tail, measured on errors of any size, would make the mean of a wide forecast explode.
        limits = (moments.std[..., None] + MAX_LOG_TAIL_EXCESS) * np.abs(KNOTS) + MAX_LOG_TAIL_EXCESS
        deviations = np.minimum(deviations, limits)
        logs = moments.mean[..., None] + np.clip(deviations, -MAX_LOG_DEVIATION, MAX_LOG_DEVIATION)
        values = np.exp(logs) - moments.offsets[:, None, None]
        # Errors in logs have no common shape near zero, so there a gamma distribution has the same moments.
        is_sparse = (sparsity := moments.compute_sparsity()) > 0
        means, variances = _compute_lognormal_moments(moments)
        means, scales = (factors * means)[is_sparse, None], (variances / means)[is_sparse, None]
        gamma = scales * gammaincinv(means / scales, ndtr(KNOTS))
        values[is_sparse] += sparsity[is_sparse, None] * (gamma - values[is_sparse])
        return values


def _compute_lognormal_moments(moments: PooledMoments) -> tuple[FloatArray, FloatArray]:
    variances, offsets = np.minimum(moments.std**2, MAX_LOG_VARIANCE), moments.offsets[:, None]
    means = np.exp(moments.mean + variances / 2)
    return np.maximum(means - offsets, MIN_MEAN_FRACTION * means), means**2 * np.expm1(variances)


def calibrate_errors(prior: PanelPrior, reference: Observations, codes: IntArray) -> ErrorCalibration:
    """Return the quantiles of the standardized errors, shrunk to Student's t if there are few segments."""
    width, is_multiplicative = reference.values.shape[1], prior.scale.is_multiplicative
    quantiles, factors = np.tile(DEFAULT_QUANTILES, (len(HISTORY_LENGTHS), 1)), np.ones(len(HISTORY_LENGTHS))
    lengths = width - (~np.isnan(reference.values)).argmax(axis=1)
    for index, length in enumerate(HISTORY_LENGTHS):
        if not len(eligible := np.flatnonzero(lengths > length)):
            continue
        rows, fractions = np.resize(eligible, SEGMENT_COUNT), np.arange(SEGMENT_COUNT) * GOLDEN_RATIO % 1
        spans = np.minimum(lengths[rows] - length, prior.horizon)
        origins = width - spans - (fractions * (lengths[rows] - length - spans + 1)).astype(np.int64)
        steps = np.linspace(0, spans - 1, STEP_COUNT, axis=1).round().astype(np.int64)
        history = reference.take_cells(rows, origins[:, None] + np.arange(-max(length, 1), 0))
        future = reference.take_cells(rows, origins[:, None] + steps)
        if not length:
            history = Observations(np.nan * history.values, future.positions[:, :1] - 1, np.nan * history.terms)
        moments = predict_moments(prior, SeriesCodes(codes[:, rows], rows), history, future)
        with np.errstate(divide="ignore"):  # a zero after a positive history, in a series with no offset
            errors = (prior.scale.transform_values(future.values, moments.offsets) - moments.mean) / moments.std
        is_scored = np.isfinite(errors)
        is_sparse = is_scored & (is_multiplicative and moments.compute_sparsity() == 1)
        count = len(eligible) if not length else np.maximum(lengths[eligible] / (length + prior.horizon), 1).sum()
        count = min(count, SEGMENT_COUNT)
        if (is_dense := is_scored & ~is_sparse).any():
            weight = 1 - DEFAULT_WEIGHT / (DEFAULT_WEIGHT + count * is_dense.mean())
            quantiles[index] += weight * (np.quantile(errors[is_dense], ndtr(KNOTS)) - DEFAULT_QUANTILES)
        if is_sparse.any():
            weight = 1 - DEFAULT_WEIGHT / (DEFAULT_WEIGHT + count * is_sparse.mean())
            ratio = future.values[is_sparse].sum() / _compute_lognormal_moments(moments)[0][is_sparse].sum()
            factors[index] += weight * (ratio - 1)
    return ErrorCalibration(quantiles, factors, is_multiplicative)
