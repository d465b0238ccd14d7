"""The scale and shape of the forecast distribution, estimated from held-out errors.

The mean absolute error is a gamma regression on the step, the recent volatility and the size of the effects, times a
factor per series. The shape is the pooled quantiles of the standardized errors. With few errors, the scale is shrunk
toward the base forecast's, and the shape toward the normal distribution.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from skedast.numerics.arrays import FloatArray, IntArray

NORMAL_SCORES = np.array([-2.576, -1.96, -1.645, -1.282, -0.842, -0.524, -0.253])
NORMAL_SCORES = np.concatenate([NORMAL_SCORES, [0], -NORMAL_SCORES[::-1]])
MAX_NORMAL_SCORE = 100.0  # the outer segments are extrapolated to this score
MAE_TO_STD = np.sqrt(np.pi / 2)  # for a normal distribution
# Prior weights, in independent errors.
INTERCEPT_PRIOR_WEIGHT, SLOPE_PRIOR_WEIGHT, SERIES_PRIOR_WEIGHT, SHAPE_PRIOR_WEIGHT = 4.0, 30.0, 20.0, 150.0
# Per squared normal score. Few errors do not show how far the scale of a series can drift after its holdout.
TAIL_INFLATION = 0.035
SCORING_ITERATIONS, MAX_ERROR_RATIO = 12, 8.0


@dataclass(frozen=True)
class IntervalCalibration:
    coefficients: FloatArray
    lower_bounds: FloatArray  # of each regressor in the held-out samples; predictions clip to these bounds
    upper_bounds: FloatArray
    series_factors: FloatArray  # per series
    quantiles: FloatArray  # at NORMAL_SCORES, in units of the predicted scale

    def predict_scales(self, regressors: FloatArray, series: IntArray) -> FloatArray:
        """Return the error scales for `(regressor, sample)` values whose first row is the intercept."""
        logs = np.clip(regressors, self.lower_bounds[:, None], self.upper_bounds[:, None]) * self.coefficients[:, None]
        return np.exp(logs.sum(axis=0)) * self.series_factors[series]

    def interpolate_quantiles(self, scores: FloatArray) -> FloatArray:
        values, slopes = self.quantiles, np.diff(self.quantiles) / np.diff(NORMAL_SCORES)
        ends = values[[0, -1]] + slopes[[0, -1]] * (MAX_NORMAL_SCORE - NORMAL_SCORES[-1]) * [-1, 1]
        return np.interp(scores, [-MAX_NORMAL_SCORE, *NORMAL_SCORES, MAX_NORMAL_SCORE], [ends[0], *values, ends[1]])


def compute_design_effect(errors: FloatArray, series: IntArray, positions: IntArray) -> float:
    """Return the factor, at least 1, by which shocks that series share reduce the number of independent `errors`.

    `positions` are the calendar positions of the errors' targets.
    """
    if not len(errors) or not (errors := errors - errors.mean()).any():
        return 1.0
    times = np.unique(positions, return_inverse=True)[1]
    cells = np.unique(series * (times.max() + 1) + times, return_inverse=True)[1]
    return max(float((np.bincount(times, errors) ** 2).sum() / (np.bincount(cells, errors) ** 2).sum()), 1.0)


def calibrate_intervals(
    errors: FloatArray, regressors: FloatArray, series: IntArray, effective_sizes: FloatArray, design_effect: float
) -> IntervalCalibration:
    """Fit the calibration to `errors`, in units of the base forecast's mean absolute error.

    `effective_sizes` is the number of independent errors in each series, and their sum over `design_effect` is that in
    the panel.
    """
    count, coefficients = effective_sizes.sum() / design_effect, np.zeros(len(regressors))
    if not len(errors):
        return IntervalCalibration(
            coefficients, coefficients, coefficients, np.ones(len(effective_sizes)), MAE_TO_STD * NORMAL_SCORES
        )
    means = np.append(0.0, regressors[1:].mean(axis=1))
    centered, weight = regressors - means[:, None], count / len(errors)
    penalty = np.append(INTERCEPT_PRIOR_WEIGHT, np.full(len(regressors) - 1, SLOPE_PRIOR_WEIGHT))
    information = weight * np.einsum("ic,jc->ij", centered, centered) + np.diag(penalty)

    def compute_ratios() -> FloatArray:
        return np.abs(errors) * np.exp(-np.einsum("i,ic->c", coefficients, centered))

    for _ in range(SCORING_ITERATIONS):
        score = weight * np.einsum("ic,c->i", centered, np.minimum(compute_ratios(), MAX_ERROR_RATIO) - 1)
        coefficients += np.clip(np.linalg.solve(information, score - penalty * coefficients), -0.5, 0.5)
    ratios = compute_ratios()
    totals = np.bincount(series, np.minimum(ratios, MAX_ERROR_RATIO), len(effective_sizes))
    series_means = totals / np.maximum(np.bincount(series, minlength=len(effective_sizes)), 1)
    factors = (effective_sizes * series_means + SERIES_PRIOR_WEIGHT) / (effective_sizes + SERIES_PRIOR_WEIGHT)
    fraction = count / (count + SHAPE_PRIOR_WEIGHT)
    quantiles = fraction * np.quantile(np.sign(errors) * ratios, ndtr(NORMAL_SCORES))
    quantiles += (1 - fraction) * MAE_TO_STD * (1 + 1 / (count + INTERCEPT_PRIOR_WEIGHT)) * NORMAL_SCORES
    quantiles += TAIL_INFLATION * np.sqrt(1 - fraction) * NORMAL_SCORES**2 * (quantiles - np.median(quantiles))
    coefficients[0] -= coefficients @ means
    return IntervalCalibration(coefficients, regressors.min(axis=1), regressors.max(axis=1), factors, quantiles)
