"""Regression errors that follow an AR(1) process plus white noise.

    error[t] = a[t] + n[t],  a[t] = phi a[t - 1] + s[t],  var s = ar_fraction,  var n = 1 - ar_fraction

This covers white noise, AR(1) and, approximately, a local level. Applying a Kalman filter to the target and to
every regressor reduces generalized to ordinary least squares, and handles missing values (Harvey, 1989, section
3.4).
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import jit_internal, kernel
from skedast.numerics.lanes import LANE_COUNT, broadcast_lanes, extract_lane, load_lanes, pad_to_lane_count

PHI_GRID = (-0.8, -0.6, -0.4, -0.2, 0.15, 0.3, 0.4, 0.5, 0.6, 0.7, 0.77, 0.83, 0.88, 0.92, 0.95, 0.975, 0.99, 0.999)
AR_FRACTION_GRID = (0.6, 0.35, 0.2, 0.1, 0.04, 0.01, 0.002)
MIN_PHI_WITH_NOISE = 0.7  # with added noise, a smaller phi is indistinguishable from a plain AR(1)
PARAMETER_PENALTY = 3.0  # added to -2 log-likelihood per parameter
PRODUCT_BLOCK_SIZE = 32  # variances are at most 1 / (1 - 0.999^2), so a product of this many cannot overflow

_CANDIDATE_PAIRS = [(0.0, 1.0), *((phi, 1.0) for phi in PHI_GRID)]
_CANDIDATE_PAIRS += product([phi for phi in PHI_GRID if phi >= MIN_PHI_WITH_NOISE], AR_FRACTION_GRID)
CANDIDATES = np.array(_CANDIDATE_PAIRS).T  # rows: phi and ar_fraction


class ARErrorModel(NamedTuple):
    """Parameters by series. White noise has phi=0 and ar_fraction=1."""

    phi: FloatArray
    ar_fraction: FloatArray

    @property
    def parameter_count(self) -> IntArray:
        return (self.phi != 0) * 1 + (self.ar_fraction < 1)

    def take_series(self, series: IntArray | slice) -> ARErrorModel:
        return ARErrorModel(self.phi[series], self.ar_fraction[series])


class ARFilterResult(NamedTuple):
    """The filter state before each value and after a series' last. Series i starts at entry offsets[i] + i."""

    predicted: FloatArray  # (column, entry): the one-step prediction of a[t], with the column as the observations
    variance: FloatArray  # by entry: the prediction variance of a[t]


def filter_columns(columns: FloatArray, offsets: IntArray, error_model: ARErrorModel) -> ARFilterResult:
    """Filter each of `columns` (column, value). NaN in the last column, the target, marks a missing value."""
    entry_count = columns.shape[1] + len(offsets) - 1
    result = ARFilterResult(np.zeros((len(columns), entry_count)), np.empty(entry_count))
    _run_kalman_filter(columns, offsets, error_model, result)
    return result


def select_error_model(residuals: FloatArray, offsets: IntArray, has_trend: FloatArray) -> ARErrorModel:
    """Select the error model of each series by REML, which corrects for the fitted intercept and trend."""
    losses = np.empty((len(offsets) - 1, pad_to_lane_count(CANDIDATES).shape[1]))
    _fill_reml_losses(residuals, offsets, has_trend, pad_to_lane_count(CANDIDATES), losses)
    losses = losses[:, : len(_CANDIDATE_PAIRS)] + PARAMETER_PENALTY * ARErrorModel(*CANDIDATES).parameter_count
    return ARErrorModel(*CANDIDATES).take_series(np.argmin(np.where(np.isfinite(losses), losses, np.inf), axis=1))


@kernel
def _run_kalman_filter(
    columns: FloatArray, offsets: IntArray, error_model: ARErrorModel, result: ARFilterResult
) -> None:
    predicted, last = result.predicted, len(columns) - 1
    for index in range(len(offsets) - 1):
        phi, ar_fraction = error_model.phi[index], error_model.ar_fraction[index]
        variance = result.variance[offsets[index] + index] = ar_fraction / (1 - phi * phi)
        for t in range(offsets[index], offsets[index + 1]):
            is_missing, entry = math.isnan(columns[last, t]), t + index
            gain = 0.0 if is_missing else variance / (variance + 1 - ar_fraction)
            for i in range(last + 1 if phi else 0):
                innovation = 0.0 if is_missing else columns[i, t] - predicted[i, entry]
                predicted[i, entry + 1] = phi * (predicted[i, entry] + gain * innovation)
            variance = result.variance[entry + 1] = phi * phi * variance * (1 - gain) + ar_fraction


@kernel
def _fill_reml_losses(
    residuals: FloatArray, offsets: IntArray, has_trend: FloatArray, candidates: FloatArray, losses: FloatArray
) -> None:
    for index in range(len(offsets) - 1):
        for start in range(0, candidates.shape[1], LANE_COUNT):
            errors = residuals[offsets[index] : offsets[index + 1]]
            _compute_reml_loss_lanes(errors, has_trend[index], candidates, start, losses[index, start:])


@jit_internal
def _compute_reml_loss_lanes(
    errors: FloatArray, has_trend: float, candidates: FloatArray, start: int, losses: FloatArray
) -> None:
    """Compute -2 restricted log-likelihood of `errors` for the LANE_COUNT candidates from index `start`.

    c, t and e are the innovations of the constant, the trend and the errors, and pairs of them are inner products.
    """
    phi, ar_fraction = load_lanes(candidates, 0, start), load_lanes(candidates, 1, start)
    variance, var_product, count = ar_fraction / (1.0 - phi * phi), broadcast_lanes(1.0), 0
    pred_c = pred_t = pred_e = cc = ct = tt = ce = te = ee = broadcast_lanes(0.0)
    for lane in range(LANE_COUNT):
        losses[lane] = 0.0
    for step in range(len(errors)):
        if not math.isnan(errors[step]):
            total_var = variance + 1.0 - ar_fraction
            weight, count, var_product = 1.0 / total_var, count + 1, var_product * total_var
            c, t, e = 1.0 - pred_c, has_trend * step / len(errors) - pred_t, errors[step] - pred_e
            cc, ct, tt = cc + weight * c * c, ct + weight * c * t, tt + weight * t * t
            ce, te, ee = ce + weight * c * e, te + weight * t * e, ee + weight * e * e
            gain = variance * weight
            pred_c, pred_t, pred_e = pred_c + gain * c, pred_t + gain * t, pred_e + gain * e
            variance = variance * (1.0 - gain)
            if count % PRODUCT_BLOCK_SIZE == 0:
                for lane in range(LANE_COUNT):
                    losses[lane] += math.log(extract_lane(var_product, lane))
                var_product = broadcast_lanes(1.0)
        pred_c, pred_t, pred_e, variance = phi * pred_c, phi * pred_t, phi * pred_e, phi * phi * variance + ar_fraction
    tt, te = tt - ct * ct / cc + (1.0 - has_trend), te - ct * ce / cc
    sse, determinant = ee - ce * ce / cc - te * te / tt, var_product * cc * tt
    for lane in range(LANE_COUNT):
        losses[lane] += math.log(extract_lane(determinant, lane))
        losses[lane] += (count - 1 - has_trend) * math.log(extract_lane(sse, lane))
