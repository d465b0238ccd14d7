"""A model of the differences y[t] - y[t - lag], whose forecast distribution is integrated back to levels.

If R[j, k] is the response of the difference at step j to the shock at step k, the level at step h has
variance sum over k of (R[h, k] + R[h - lag, k] + ...)^2. For a linear model these are the psi weights
of Box and Jenkins (1970, chapter 5). Each row of R is first scaled to the inner model's standard deviation,
which preserves its correction for estimated parameters.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from skedast.core.estimate import Estimate, FitStatistics, OneStepForecast
from skedast.core.model import Model
from skedast.core.wrappers.covariate_effects.model import WithCovariates
from skedast.core.wrappers.derived_panels import align_one_step, to_inner_origins
from skedast.core.wrappers.linear_filter import build_filtered_marginals, compute_filtered_moments
from skedast.core.wrappers.wrapper_estimate import WrapperEstimate
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.data.status import MAX_SHORT_SERIES_LENGTH, Flag, mask_to_flags
from skedast.distributions.marginals import Marginals
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.ragged import Ragged
from skedast.stats.imputation import fill_forward
from skedast.transforms.difference import DifferenceTransform, integrate_differences


@dataclass(frozen=True)
class Differenced(Model):
    is_local = True
    covariate_support = "known"

    model: Model
    transform: DifferenceTransform

    def estimate(self, panel: Panel) -> Estimate:
        if panel.covariates:  # their effects apply to the level, so they are removed before differencing
            return WithCovariates(self).estimate(panel)
        mapping = self.transform.estimate(panel)
        return _fit_differenced(self.model, panel, mapping.name, mapping.lags)


def _fit_differenced(model: Model, panel: Panel, name: str, lags: tuple[int, ...]) -> Estimate:
    if not lags:
        return model.estimate(panel)
    ragged, lag = Ragged(panel.offsets), lags[0]
    is_differenced = ragged.count(ragged.diff(panel.values, lag)) > MAX_SHORT_SERIES_LENGTH
    estimate = _fit_differenced(model, _difference_panel(lag, is_differenced, panel), name, lags[1:])
    initial_variance = 2 * ragged.mean(ragged.center(panel.values) ** 2)
    return DifferencedEstimate(estimate, name, lag, is_differenced, initial_variance)


def _difference_panel(lag: int, is_differenced: BoolArray, panel: Panel) -> Panel:
    differences = Ragged(panel.offsets).diff(panel.values, lag)
    values = np.where(panel.repeat_per_value(is_differenced), differences, panel.values)
    return panel.with_values(values).window(lag * is_differenced, panel.lengths - lag * is_differenced)


class LevelMoments(NamedTuple):
    """For each value: the value with variance 0, or its predicted mean and variance if it is missing."""

    mean: FloatArray
    variance: FloatArray


@dataclass(frozen=True)
class DifferencedEstimate(WrapperEstimate):
    name: str
    lag: int
    is_differenced: BoolArray  # false for a series with too few differences
    initial_variance: FloatArray  # of the difference of two arbitrary values; for a level with no earlier observation
    _level_cache: WeakKeyDictionary[Panel, LevelMoments] = field(default_factory=WeakKeyDictionary, init=False)

    def derive_panel(self, panel: Panel) -> Panel:
        return _difference_panel(self.lag, self.is_differenced, panel)

    def compute_statistics(self, panel: Panel) -> FitStatistics:
        """Return the statistics, with the likelihood of the differences."""
        statistics = super().compute_statistics(panel)
        return replace(
            statistics,
            model_names=(statistics.model_names + f" on {self.name}").zip_with(
                pl.Series(self.is_differenced), statistics.model_names
            ),
            flags=statistics.flags | mask_to_flags(Flag.UNTRANSFORMED, ~self.is_differenced),
        )

    def restore_one_step(self, panel: Panel, inner: OneStepForecast) -> OneStepForecast:
        """Return the forecasts of the levels; NaN for an observed value whose value `lag` steps earlier is missing."""
        ragged, is_integrated = Ragged(panel.offsets), panel.repeat_per_value(self.is_differenced)
        mean, std = align_one_step(panel, self.get_inner_panel(panel), inner)
        level, variance = (
            np.where(is_integrated, ragged.shift(x, self.lag), 0.0) for x in self._get_level_moments(panel)
        )
        level[is_integrated & ~np.isnan(panel.values) & np.isnan(ragged.shift(panel.values, self.lag))] = np.nan
        return OneStepForecast(level + mean, np.where(np.isnan(level), np.nan, np.sqrt(variance + std**2)))

    def predict_marginals(self, panel: Panel, origins: Origins, horizon: int, floor: FloatArray) -> Marginals:
        center, std = np.empty((2, len(floor), horizon))
        # Trailing missing values have unknown differences too, so integration starts at the last observation.
        counts = np.where(origins.trailing_missing < origins.lengths, origins.trailing_missing, 0)
        for count in np.unique(counts).tolist():
            rows = np.flatnonzero(counts == count)
            earlier = Origins(
                origins.series[rows], origins.lengths[rows] - count, origins.trailing_missing[rows] - count
            )
            center[rows], std[rows] = self._forecast_level_moments(panel, earlier, count + horizon)[..., count:]
        differences = self._predict_inner_marginals(panel, self._to_inner_origins(panel, origins), horizon)
        return build_filtered_marginals(differences, center, std, floor)

    def compute_effect_correlations(self, panel: Panel, origins: Origins, horizon: int) -> None:
        """Return None, since the moments give all inner errors the dependence of `simulate_paths`."""

    def simulate_paths(self, panel: Panel, origins: Origins, shocks: FloatArray) -> FloatArray:
        differences = self.estimate.simulate_paths(
            self.get_inner_panel(panel), self._to_inner_origins(panel, origins), shocks
        )
        start = self._get_initial_moments(panel, origins, shocks.shape[1])[0]
        return start[..., None] + self._integrate_differences(differences, origins.series)

    def _forecast_level_moments(self, panel: Panel, origins: Origins, steps: int) -> FloatArray:
        """Return the mean and standard deviation of the level, of shape (2, origin, step)."""
        inner_panel, inner_origins = self.get_inner_panel(panel), self._to_inner_origins(panel, origins)
        moments = self._get_initial_moments(panel, origins, steps) + compute_filtered_moments(
            self._predict_inner_marginals(panel, inner_origins, steps),
            partial(self.estimate.simulate_paths, inner_panel),
            inner_origins,
            steps,
            lambda differences, rows: self._integrate_differences(differences, origins.series[rows]),
        )
        moments[1] = np.sqrt(moments[1])
        return moments

    def _integrate_differences(self, differences: FloatArray, series: IntArray) -> FloatArray:
        """Return the cumulative sums at stride `lag` along the step axis of (origin, step, path)."""
        rows, steps, paths = differences.shape
        if steps <= self.lag:
            return differences
        cycles = np.pad(differences, ((0, 0), (0, -steps % self.lag), (0, 0))).reshape(rows, -1, self.lag, paths)
        sums = cycles.cumsum(axis=1).reshape(rows, -1, paths)[:, :steps]
        return np.where(self.is_differenced[series, None, None], sums, differences)

    def _get_initial_moments(self, panel: Panel, origins: Origins, steps: int) -> FloatArray:
        """Return the mean and variance of the level that each step is integrated from, of shape (2, origin, step)."""
        indices = (panel.offsets[origins.series] + origins.lengths - self.lag)[:, None] + np.arange(steps) % self.lag
        starts = np.array([values.take(indices, mode="clip") for values in self._get_level_moments(panel)])
        starts[:, origins.lengths <= self.lag] = np.nan
        starts[:, ~self.is_differenced[origins.series]] = 0
        return starts

    def _to_inner_origins(self, panel: Panel, origins: Origins) -> Origins:
        return to_inner_origins(self.get_inner_panel(panel), origins, self.lag * self.is_differenced)

    def _predict_inner_marginals(self, panel: Panel, origins: Origins, steps: int) -> Marginals:
        return self.estimate.predict_marginals(
            self.get_inner_panel(panel), origins, steps, np.full(len(origins.series), -np.inf)
        )

    def _get_level_moments(self, panel: Panel) -> LevelMoments:
        if panel not in self._level_cache:
            levels, is_missing = LevelMoments(panel.values, np.zeros(len(panel.values))), np.isnan(panel.values)
            if is_missing.any():
                ragged, inner = Ragged(panel.offsets), self.get_inner_panel(panel)
                differences = align_one_step(panel, inner, self.estimate.predict_one_step(inner))
                mean, std = np.where(is_missing, differences, np.nan)
                levels = LevelMoments(
                    integrate_differences(ragged, mean, self.lag, fill_forward(ragged, panel.values)),
                    integrate_differences(
                        ragged, std**2, self.lag, is_missing * panel.repeat_per_value(self.initial_variance)
                    ),
                )
            self._level_cache[panel] = levels
        return self._level_cache[panel]
