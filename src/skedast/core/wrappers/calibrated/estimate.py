"""`CalibratedEstimate`: intervals that allow for the ways in which a fitted model is wrong.

A multi-step error is a weighted sum of one-step errors, so the one-step errors from all past origins calibrate every
step without a multi-step backtest. The constants were fitted to simulations, and to windows of the M3 and Tourism
series that end before their test periods. Every correction vanishes for a long series from the model itself.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skedast.core.estimate import Estimate, OneStepForecast
from skedast.core.moment_estimate import ForecastMoments, MomentEstimate
from skedast.core.wrappers.calibrated.error_statistics import MEMORY_FRACTION, ErrorStatistics, compute_error_statistics
from skedast.core.wrappers.wrapper_estimate import WrapperEstimate
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.distributions.heavy_tailed import HeavyTailedMarginals
from skedast.numerics.arrays import FloatArray, IntArray

BIAS_SHRINKAGE = 3.0  # a squared bias is halved at this many times its sampling variance
# The slope of a series that is all trend has an error of SLOPE_ERROR / count ** SLOPE_POWER one-step deviations.
SLOPE_ERROR, SLOPE_POWER = 1.9, 0.8
# The tail weight has a prior part, (BASE + TREND * R^2) / sqrt(error count), and a part for the errors' own kurtosis,
# KURTOSIS * (1 - mean absolute error / its value for a normal).
BASE_TAIL_WEIGHT, TREND_TAIL_WEIGHT, KURTOSIS_TAIL_WEIGHT, MAX_KURTOSIS_WEIGHT = 0.25, 0.3, 0.5, 0.15
# Each part narrows the distribution up to this squared score, and widens it beyond. The second keeps the variance.
PRIOR_PIVOT, KURTOSIS_PIVOT = 1.5, 2.5


class _CalibratedMoments(NamedTuple):
    moments: ForecastMoments
    persistent_std: FloatArray  # of the error that is common to all steps
    tail_weights: FloatArray
    center_shrinkage: FloatArray


def calibrate_estimate(estimate: MomentEstimate, panel: Panel, selection_cost: float = 0.0) -> CalibratedEstimate:
    """Wrap `estimate`, which was fitted to `panel`.

    With n errors, the variance is multiplied by 1 + `selection_cost` / n, for a search that keeps one model of many.
    """
    statistics = compute_error_statistics(panel, estimate.predict_one_step(panel))
    return CalibratedEstimate(estimate, statistics, selection_cost)


@dataclass(frozen=True)
class CalibratedEstimate(WrapperEstimate):
    """Changes the spread and the tails of each forecast, but not its mean before censoring."""

    estimate: MomentEstimate
    statistics: ErrorStatistics
    selection_cost: float

    def derive_panel(self, panel: Panel) -> Panel:
        return panel

    def restore_one_step(self, panel: Panel, inner: OneStepForecast) -> OneStepForecast:
        return inner

    def remove_calibration(self) -> Estimate:
        return self.estimate

    def simulate_paths(self, panel: Panel, origins: Origins, shocks: FloatArray) -> FloatArray:
        return self.estimate.simulate_paths(panel, origins, shocks)

    def predict_marginals(
        self, panel: Panel, origins: Origins, horizon: int, floor: FloatArray
    ) -> HeavyTailedMarginals:
        moments, _, tail_weights, center_shrinkage = self._calibrate_moments(panel, origins, horizon)
        return HeavyTailedMarginals.from_tail_weights(moments.to_marginals(floor), tail_weights, center_shrinkage)

    def compute_effect_correlations(self, panel: Panel, origins: Origins, horizon: int) -> FloatArray:
        """Return the correlation with the persistent error, followed by those of the inner estimate."""
        moments, persistent_std, *_ = self._calibrate_moments(panel, origins, horizon)
        persistent = (persistent_std / np.where(moments.std > 0, moments.std, np.inf))[..., None]
        inner = self.estimate.compute_effect_correlations(panel, origins, horizon)
        return persistent if inner is None else np.dstack([persistent, inner * np.sqrt(1 - persistent**2)])

    def _calibrate_moments(self, panel: Panel, origins: Origins, horizon: int) -> _CalibratedMoments:
        center, std, skew, noise_std, censored_std = self.estimate.predict_moments(panel, origins, horizon)
        errors = ErrorStatistics(*(values[origins.series, None] for values in self.statistics))
        steps = origins.trailing_missing[:, None] + np.arange(1, horizon + 1)
        is_calibrated = (errors.counts > 0) & (noise_std > 0)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            rms = np.sqrt(errors.recent_mean_square)
            level = np.maximum(center / noise_std, errors.min_level) / errors.base_level
            scale = rms * level**errors.level_power
            independent_scale = np.where(is_calibrated, scale * np.sqrt(1 + self.selection_cost / errors.counts), 1.0)

            squared_bias = (errors.recent_mean / rms) ** 2
            squared_bias *= squared_bias / (squared_bias + BIAS_SHRINKAGE / (2 * MEMORY_FRACTION * errors.counts))
            bias_variance = squared_bias * _compute_step_response(std / noise_std, steps) ** 2
            slope_variance = errors.trend_r_squared * (SLOPE_ERROR * steps / errors.counts**SLOPE_POWER) ** 2
            persistent_std = np.where(is_calibrated, scale * noise_std * np.sqrt(bias_variance + slope_variance), 0.0)

            prior_weights = (BASE_TAIL_WEIGHT + TREND_TAIL_WEIGHT * errors.trend_r_squared) / np.sqrt(errors.counts)
            kurtosis_weights = KURTOSIS_TAIL_WEIGHT * (1 - np.sqrt(np.pi / 2) * errors.recent_abs_mean / rms)
            # A sum of many errors is closer to normal than one error.
            kurtosis_weights = np.clip(kurtosis_weights, 0, MAX_KURTOSIS_WEIGHT) * np.sqrt(np.fmin(noise_std / std, 1))
            prior_weights, kurtosis_weights = (
                np.where(is_calibrated, x, 0.0) for x in (prior_weights, kurtosis_weights)
            )
        total_std = np.hypot(independent_scale * std, persistent_std)
        if skew is not None:  # keeps the distance from the median to the mean
            skew = skew * np.divide(std, total_std, out=np.ones_like(std), where=total_std > std)
        return _CalibratedMoments(
            ForecastMoments(center, total_std, skew, noise_std, independent_scale * censored_std),
            persistent_std,
            prior_weights + kurtosis_weights,
            PRIOR_PIVOT * prior_weights + KURTOSIS_PIVOT * kurtosis_weights,
        )


def _compute_step_response(relative_std: FloatArray, steps: IntArray) -> FloatArray:
    """Return the effect of a unit error at every step, from the growth of the variance.

    `relative_std` is in one-step standard deviations. The limit is the Cauchy-Schwarz bound.
    """
    increments = np.diff(np.fmax.accumulate(relative_std**2, axis=1), prepend=0)
    return np.fmin(np.sqrt(increments).cumsum(axis=1), relative_std * np.sqrt(steps))
