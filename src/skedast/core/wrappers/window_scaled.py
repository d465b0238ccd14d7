"""A model of rolling z-scores, whose forecast distribution is scaled back.

Over the horizon, the rolling mean includes the forecasts, and the standard deviation stays at its value at
the origin: forecasts are smoother than observations, so including them would collapse the intervals.
The inverse is then a linear filter, as it is for differences.
"""

from dataclasses import dataclass, field, replace
from functools import partial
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
from skedast.transforms.volatility import (
    VolatilityScale,
    compute_rolling_z_scores,
    compute_window_statistics,
    get_warmup_length,
)


@dataclass(frozen=True)
class WindowScaled(Model):
    is_local = True
    covariate_support = "known"

    model: Model
    transform: VolatilityScale

    def estimate(self, panel: Panel) -> Estimate:
        if panel.covariates:  # their effects would count as volatility
            return WithCovariates(self).estimate(panel)
        mapping = self.transform.estimate(panel)
        is_scaled = (
            Ragged(panel.offsets).count(mapping.forward(panel.values, panel.series_indices)) > MAX_SHORT_SERIES_LENGTH
        )
        inner = _standardize_panel(mapping.window, is_scaled, panel)
        return WindowScaledEstimate(self.model.estimate(inner), mapping.window, is_scaled)


def _standardize_panel(window: int, is_scaled: BoolArray, panel: Panel) -> Panel:
    scores = compute_rolling_z_scores(panel.offsets, panel.values, window)
    values = np.where(panel.repeat_per_value(is_scaled), scores, panel.values)
    skipped = get_warmup_length(window) * is_scaled
    return panel.with_values(values).window(skipped, panel.lengths - skipped)


@dataclass(frozen=True)
class WindowScaledEstimate(WrapperEstimate):
    window: int
    is_scaled: BoolArray  # false for a series with too few windows
    _statistics_cache: WeakKeyDictionary[Panel, tuple[FloatArray, IntArray]] = field(
        default_factory=WeakKeyDictionary, init=False
    )

    def derive_panel(self, panel: Panel) -> Panel:
        return _standardize_panel(self.window, self.is_scaled, panel)

    def compute_statistics(self, panel: Panel) -> FitStatistics:
        """Return the statistics, with the likelihood of the original values."""
        statistics, ragged = super().compute_statistics(panel), Ragged(panel.offsets)
        is_scored = np.zeros(len(panel.values), bool)
        if statistics.has_likelihood:
            is_scored = ~np.isnan(panel.values - self.compute_fitted_values(panel).mean)
        log_jacobian = ragged.sum(np.where(is_scored, -np.log(self._get_lagged_moments(panel)[1]), 0.0))
        return replace(
            statistics,
            model_names=(statistics.model_names + " on volatility").zip_with(
                pl.Series(self.is_scaled), statistics.model_names
            ),
            log_likelihood=statistics.log_likelihood + log_jacobian,
            flags=statistics.flags | mask_to_flags(Flag.UNTRANSFORMED, ~self.is_scaled),
        )

    def restore_one_step(self, panel: Panel, inner: OneStepForecast) -> OneStepForecast:
        scores = align_one_step(panel, self.get_inner_panel(panel), inner)
        mean, std = self._get_lagged_moments(panel)
        return OneStepForecast(mean + std * scores[0], std * scores[1])

    def predict_marginals(self, panel: Panel, origins: Origins, horizon: int, floor: FloatArray) -> Marginals:
        inner, inner_origins = self.get_inner_panel(panel), self._to_inner_origins(panel, origins)
        scores = self.estimate.predict_marginals(inner, inner_origins, horizon, np.full_like(floor, -np.inf))
        start, units = self._compute_base_path_and_std(panel, origins, horizon)
        simulate = partial(self.estimate.simulate_paths, inner)
        mean, variance = compute_filtered_moments(
            scores,
            simulate,
            inner_origins,
            horizon,
            lambda values, rows: self._add_rolling_mean_feedback(values, origins.series[rows]),
        )
        return build_filtered_marginals(scores, start + units * mean, units * np.sqrt(variance), floor, units)

    def compute_effect_correlations(self, panel: Panel, origins: Origins, horizon: int) -> None:
        """Return None, since the moments give all inner errors the dependence of `simulate_paths`."""

    def simulate_paths(self, panel: Panel, origins: Origins, shocks: FloatArray) -> FloatArray:
        scores = self.estimate.simulate_paths(
            self.get_inner_panel(panel), self._to_inner_origins(panel, origins), shocks
        )
        start, units = self._compute_base_path_and_std(panel, origins, shocks.shape[1])
        return start[..., None] + units[..., None] * self._add_rolling_mean_feedback(scores, origins.series)

    def _add_rolling_mean_feedback(self, scores: FloatArray, series: IntArray) -> FloatArray:
        """Return `scores` (origin, step, path) plus the contribution of earlier steps to the rolling mean."""
        values, total = scores.copy(), np.zeros_like(scores[:, 0])
        for step in range(scores.shape[1]):
            values[:, step] += total / self.window
            total += values[:, step] - (values[:, step - self.window] if step >= self.window else 0)
        return np.where(self.is_scaled[series, None, None], values, scores)

    def _compute_base_path_and_std(self, panel: Panel, origins: Origins, steps: int) -> tuple[FloatArray, FloatArray]:
        """Return the path for scores of 0, and the standard deviation at the origin."""
        (statistics, observed), series = self._get_window_statistics(panel), origins.series
        ends, is_scaled = panel.offsets[series] + origins.lengths, self.is_scaled[series, None]
        mean, std = statistics[:, ends - 1, None]
        # A value that leaves the window shifts the mean by -(value - mean) / window.
        leaving = np.searchsorted(observed, ends)[:, None] - self.window + np.arange(min(self.window, steps - 1))
        is_valid = leaving >= np.searchsorted(observed, panel.offsets[series])[:, None]
        old = np.where(is_valid, panel.values.take(observed.take(leaving, mode="clip"), mode="clip") - mean, 0.0)
        changes = np.pad(old, ((0, 0), (1, steps - 1 - old.shape[1]))).cumsum(axis=1) / -self.window
        start = mean + self._add_rolling_mean_feedback(changes[..., None], series)[..., 0]
        return np.where(is_scaled, start, 0.0), np.where(is_scaled, std, 1.0)

    def _to_inner_origins(self, panel: Panel, origins: Origins) -> Origins:
        return to_inner_origins(self.get_inner_panel(panel), origins, get_warmup_length(self.window) * self.is_scaled)

    def _get_lagged_moments(self, panel: Panel) -> FloatArray:
        """Return the mean and standard deviation that standardize each value."""
        earlier = [Ragged(panel.offsets).shift(array) for array in self._get_window_statistics(panel)[0]]
        return np.where(panel.repeat_per_value(self.is_scaled), earlier, [[0.0], [1.0]])

    def _get_window_statistics(self, panel: Panel) -> tuple[FloatArray, IntArray]:
        """Return the rolling statistics, and the indices of the observed values."""
        if panel not in self._statistics_cache:
            observed = np.append(np.flatnonzero(~np.isnan(panel.values)), len(panel.values))
            self._statistics_cache[panel] = compute_window_statistics(panel, self.window), observed
        return self._statistics_cache[panel]
