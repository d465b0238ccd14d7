"""`DateAdjustedEstimate`: `Auto` on a history without the effects of recurring dates, which its forecasts regain."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from skedast.core.estimate import Estimate, OneStepForecast
from skedast.core.wrappers.wrapper_estimate import WrapperEstimate
from skedast.data.origins import Origins, make_origins
from skedast.data.panel import Panel
from skedast.data.status import MAX_SHORT_SERIES_LENGTH
from skedast.distributions.joint import GaussianCopula
from skedast.distributions.knots import PiecewiseLinearMarginals
from skedast.distributions.marginals import Marginals, MomentMarginals
from skedast.models.auto.events.marginals import EventMarginals
from skedast.models.auto.preprocessing.pipeline import is_small_count_series
from skedast.models.auto.recurring_dates.date_effects import DateAdjustment, DateEffects
from skedast.models.auto.recurring_dates.date_rules import compute_periods, supports_recurring_dates
from skedast.models.auto.recurring_dates.fitting import fit_date_effects
from skedast.numerics.arrays import BoolArray, FloatArray, concatenate_ranges
from skedast.numerics.ragged import Ragged

if TYPE_CHECKING:
    from skedast.models.auto.estimate import AutoEstimate

MAX_NOISE_RATIO = 2.0  # of an adjusted value's noise to the ordinary noise; a noisier value is treated as missing
GOLDEN_RATIO = (1 + np.sqrt(5)) / 2


def estimate_with_recurring_dates(panel: Panel, estimate: Callable[[Panel], AutoEstimate]) -> Estimate:
    """Fit the effects of recurring dates, if any, and apply `estimate` to the history without them."""
    if not supports_recurring_dates(panel.calendar):
        return estimate(panel)
    if (effects := fit_date_effects(panel)) is None:
        return _add_count_column(estimate(panel), np.zeros(len(panel)))
    is_count, is_nonnegative = is_small_count_series(panel), (panel.minima >= 0) & panel.is_ratio_scale
    adjusted = _remove_date_effects(panel, effects, is_count, is_nonnegative)
    inner = _add_count_column(estimate(adjusted), np.bincount(effects.series, minlength=len(panel)).astype(float))
    result = DateAdjustedEstimate(inner, effects, is_count, is_nonnegative)
    result._inner_panels[panel] = adjusted  # which the forecast would otherwise compute again
    return result


def _add_count_column(estimate: AutoEstimate, counts: FloatArray) -> AutoEstimate:
    return replace(estimate, columns=estimate.columns | {"recurring_dates": counts})


def _remove_date_effects(panel: Panel, effects: DateEffects, is_count: BoolArray, is_nonnegative: BoolArray) -> Panel:
    """Return `panel` with the values that its recurring dates would have had as ordinary days."""
    adjustment, values = _evaluate_history(effects, panel), panel.values.copy()
    indices = np.flatnonzero(adjustment.is_active)
    gain, shift, spread, isolated_std = (array[indices] for array in adjustment)
    series = panel.series_indices[indices]
    steps, original = Ragged(panel.offsets).step_indices[indices], values[indices]
    adjusted = (original - shift) / np.where(gain > 0, gain, 1.0)
    # Dithering keeps counts integers without changing their mean.
    adjusted = np.where(is_count[series], np.floor(adjusted + steps * GOLDEN_RATIO % 1), adjusted)
    adjusted = np.where(is_nonnegative[series], np.maximum(adjusted, np.minimum(original, 0)), adjusted)
    is_usable = (gain > 0) & (spread <= MAX_NOISE_RATIO * gain)
    adjusted = np.where(is_usable | (steps <= MAX_SHORT_SERIES_LENGTH), adjusted, np.nan)
    values[indices] = np.where(np.isnan(isolated_std), adjusted, 0 * original)
    return panel.with_values(values, has_true_zero=True)


def _evaluate_history(effects: DateEffects, panel: Panel) -> DateAdjustment:
    periods = compute_periods(panel.calendar, concatenate_ranges(panel.starts, panel.lengths))
    return effects.evaluate(panel.calendar, panel.series_indices, periods)


def _adjust_quantiles(marginals: PiecewiseLinearMarginals, adjustment: DateAdjustment) -> None:
    """Apply the `(origin, step)` `adjustment` in place, except to structural zeros."""
    is_isolated = ~np.isnan(adjustment.isolated_std)
    marginals.center[is_isolated] = adjustment.shift[is_isolated]
    marginals.scale[is_isolated], marginals.quantiles[is_isolated] = (
        adjustment.isolated_std[is_isolated],
        marginals.knots,
    )
    rows, _ = index = np.nonzero(
        adjustment.is_active & ~is_isolated & ((marginals.center != 0) | (marginals.scale > 0))
    )
    gain, shift, spread, _ = (array[index] for array in adjustment)
    center, scale, quantiles = marginals.center[index], marginals.scale[index], marginals.quantiles[index]
    is_integer, knots = marginals.is_integer[rows], marginals.knots
    mean = marginals.take_cells(*index).mean(slice(None))[:, 0]
    marginals.center[index], marginals.scale[index] = gain * mean + shift + spread * (center - mean), spread * scale
    # A count is closer to normal at a higher mean.
    weights = (is_integer * (1 - 1 / np.maximum(spread, 1)))[:, None]
    std = (quantiles[:, -2:-1] - quantiles[:, 1:2]) / (knots[-2] - knots[1])
    normal = ((mean - center) / np.where(scale > 0, scale, 1.0))[:, None] + std * knots
    marginals.quantiles[index] = quantiles + weights * (normal - quantiles)


@dataclass(frozen=True)
class DateAdjustedEstimate(WrapperEstimate):
    effects: DateEffects
    is_count: BoolArray  # this field and the next are per series
    is_nonnegative: BoolArray

    def derive_panel(self, panel: Panel) -> Panel:
        return _remove_date_effects(panel, self.effects, self.is_count, self.is_nonnegative)

    def restore_one_step(self, panel: Panel, inner: OneStepForecast) -> OneStepForecast:
        adjustment = _evaluate_history(self.effects, panel)
        return OneStepForecast(*adjustment.apply_to_moments(*inner))

    def predict_marginals(self, panel: Panel, origins: Origins, horizon: int, floor: FloatArray) -> Marginals:
        inner, adjustment = self.get_inner_panel(panel), self._evaluate_future(panel, origins, horizon)
        result = self.estimate.predict_marginals(inner, make_origins(inner, *origins[:2]), horizon, floor)
        if isinstance(result, MomentMarginals) and result.before_censoring_correction:  # from `make_homoskedastic`
            moments, noise = result.before_censoring_correction
            center, (std, noise) = adjustment.apply_to_moments(moments.center, np.array([moments.std, noise]))
            return replace(moments, center=center, std=std).correct_for_censoring(noise)
        base = result
        while isinstance(base, EventMarginals):
            base.adjust_events(adjustment.gain, adjustment.shift, adjustment.spread, ~np.isnan(adjustment.isolated_std))
            base = base.base
        assert isinstance(base, PiecewiseLinearMarginals)
        _adjust_quantiles(base, adjustment)
        return result

    def make_homoskedastic(self, panel: Panel) -> DateAdjustedEstimate:
        return replace(self, estimate=self.estimate.make_homoskedastic(self.get_inner_panel(panel)))

    def build_copula(self, marginals: Marginals, panel: Panel, origins: Origins, horizon: int) -> GaussianCopula:
        inner = self.get_inner_panel(panel)
        return self.estimate.build_copula(marginals, inner, make_origins(inner, *origins[:2]), horizon)

    def simulate_paths(self, panel: Panel, origins: Origins, shocks: FloatArray) -> FloatArray:
        inner = self.get_inner_panel(panel)
        paths = self.estimate.simulate_paths(
            inner, make_origins(inner, *origins[:2]), np.pad(shocks, ((0, 0), (0, 0), (1, 0)))
        )
        gain, shift, spread, _ = (array[..., None] for array in self._evaluate_future(panel, origins, shocks.shape[1]))
        return gain * paths[..., :1] + shift + spread * (paths[..., 1:] - paths[..., :1])  # path 0 has no shocks

    def _evaluate_future(self, panel: Panel, origins: Origins, horizon: int) -> DateAdjustment:
        positions = (panel.starts[origins.series] + origins.lengths)[:, None] + np.arange(horizon)
        return self.effects.evaluate(
            panel.calendar, origins.series[:, None], compute_periods(panel.calendar, positions)
        )
