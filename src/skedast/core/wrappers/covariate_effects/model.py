"""Fit a model to the series without the effects of known covariates, and add the effects to its forecasts."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from skedast.core.effect_uncertainty import EffectUncertainty
from skedast.core.estimate import Estimate, FitStatistics, OneStepForecast
from skedast.core.linear_effects import get_known_covariate_indices
from skedast.core.model import Model
from skedast.core.status_statistics import is_status_only
from skedast.core.wrappers.covariate_effects.backfitting import OneStepPredictor, PooledEffects, backfit_effects
from skedast.core.wrappers.covariate_effects.effects import CovariateEffects, to_gain_and_shift
from skedast.core.wrappers.covariate_effects.form_uncertainty import FormUncertainty
from skedast.core.wrappers.covariate_effects.local_fitting import fit_local_effects
from skedast.core.wrappers.covariate_effects.summary_columns import build_effect_columns, measure_total_effects
from skedast.core.wrappers.wrapper_estimate import WrapperEstimate
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.data.panel_subsets import drop_covariates
from skedast.data.status import Flag, mask_to_flags
from skedast.distributions.marginals import Marginals, TransformedMarginals
from skedast.distributions.widened import WidenedMarginals
from skedast.numerics.arrays import FloatArray, sum_by_series


@dataclass(frozen=True)
class WithCovariates(Model):
    is_local = True
    covariate_support = "known"

    model: Model

    def estimate(self, panel: Panel) -> Estimate:
        return fit_with_effects(panel, lambda remainder, _: self.model.estimate(remainder))


def fit_with_effects(
    panel: Panel,
    fit_remainder: Callable[[Panel, PooledEffects | None], Estimate],
    backfit: Callable[[Panel], OneStepPredictor] | None = None,
) -> Estimate:
    """Estimate the effects of known covariates, and call `fit_remainder` on `panel` without those effects.

    By default, each series' effects come from its own first differences. With `backfit`, they are refined
    on the one-step errors of the model that it fits, and pooled across series, at about twice the cost.
    `fit_remainder` then also gets the effects and the covariates, so that it can learn nonlinear ones.
    """
    if not (get_known_covariate_indices(panel) if backfit else panel.covariates):
        return fit_remainder(panel, None)
    if backfit:
        pooled, uncertainty, form_uncertainty = backfit_effects(panel, backfit)
        return CovariateEstimate(
            fit_remainder(pooled.remove_from(panel), pooled), pooled, uncertainty, form_uncertainty
        )
    effects, uncertainty, form_uncertainty = fit_local_effects(panel)
    return CovariateEstimate(
        fit_remainder(drop_covariates(effects.remove_from(panel)), None), effects, uncertainty, form_uncertainty
    )


@dataclass(frozen=True)
class CovariateEstimate(WrapperEstimate):
    effects: CovariateEffects
    effect_uncertainty: EffectUncertainty | None
    form_uncertainty: FormUncertainty | None

    @property
    def supports_weighted_refit(self) -> bool:  # type: ignore[override]
        return isinstance(self.effects, PooledEffects)

    def derive_panel(self, panel: Panel) -> Panel:
        remainder = self.effects.remove_from(panel)
        return remainder if isinstance(self.effects, PooledEffects) else drop_covariates(remainder)

    def compute_statistics(self, panel: Panel) -> FitStatistics:
        statistics, coefficients = super().compute_statistics(panel), self.effects.coefficients
        if statistics.importances is not None and isinstance(self.effects, PooledEffects):
            statistics = replace(statistics, importances=self.effects.add_importances(panel, statistics.importances))
        log_gains = np.where(np.isnan(panel.values), 0.0, np.log(self.effects.compute_gain_and_shift(panel)[0]))
        return replace(
            statistics,
            parameters=({} if is_status_only() else self._build_effect_columns(panel)) | statistics.parameters,
            log_likelihood=statistics.log_likelihood - sum_by_series(log_gains, panel.offsets),
            parameter_counts=statistics.parameter_counts + (~np.isnan(coefficients)).sum(axis=1),
            flags=statistics.flags | mask_to_flags(Flag.COVARIATE_DROPPED, np.any(np.isnan(coefficients), axis=1)),
        )

    def _build_effect_columns(self, panel: Panel) -> dict[str, FloatArray]:
        if isinstance(self.effects, PooledEffects) and getattr(self.estimate, "has_nonlinear_effects", False):
            return build_effect_columns(measure_total_effects(self, self.effects, panel), panel)
        return build_effect_columns(self.effects, panel)

    def restore_one_step(self, panel: Panel, inner: OneStepForecast) -> OneStepForecast:
        gain, shift = self.effects.compute_gain_and_shift(panel)
        return OneStepForecast(gain * inner.mean + shift, gain * inner.std)

    def predict_marginals(
        self, panel: Panel, origins: Origins, horizon: int, floor: FloatArray
    ) -> TransformedMarginals:
        gain, shift = self._forecast_gain_and_shift(panel, origins, horizon)
        inner = self._predict_remainder(panel, origins, horizon)
        if self.effect_uncertainty:
            inner, _ = self._add_effect_error(self.effect_uncertainty, inner, panel, origins, horizon)
        return TransformedMarginals(inner, lambda values, rows: gain[rows] * values + shift[rows], floor)

    def compute_effect_correlations(self, panel: Panel, origins: Origins, horizon: int) -> FloatArray | None:
        remainder = super().compute_effect_correlations(panel, origins, horizon)
        if not self.effect_uncertainty:
            return remainder
        inner = self._predict_remainder(panel, origins, horizon)
        widened, loadings = self._add_effect_error(self.effect_uncertainty, inner, panel, origins, horizon)
        own = loadings / np.where(widened.total_stds > 0, widened.total_stds, np.inf)[..., None]
        if remainder is None:
            return own
        return np.dstack([remainder * np.sqrt(np.maximum(1 - (own**2).sum(axis=-1, keepdims=True), 0)), own])

    def _predict_remainder(self, panel: Panel, origins: Origins, horizon: int) -> Marginals:
        no_floor = np.full(len(origins.series), -np.inf)
        return self.estimate.predict_marginals(self.get_inner_panel(panel), origins, horizon, no_floor)

    def _add_effect_error(
        self, uncertainty: EffectUncertainty, inner: Marginals, panel: Panel, origins: Origins, horizon: int
    ) -> tuple[WidenedMarginals, FloatArray]:
        """Return `inner` with the estimation error of the effects, and the loadings of that error."""
        loadings = uncertainty.compute_loadings(self.effects, panel, origins, horizon)
        if self.form_uncertainty:
            loadings = np.dstack(
                [loadings, self.form_uncertainty.compute_loadings(self.effects, panel, origins, horizon)]
            )
        is_relative = self.effects.is_multiplicative[origins.series]
        return WidenedMarginals.from_error_stds(inner, np.linalg.norm(loadings, axis=-1), is_relative), loadings

    def simulate_paths(self, panel: Panel, origins: Origins, shocks: FloatArray) -> FloatArray:
        gain, shift = self._forecast_gain_and_shift(panel, origins, shocks.shape[1])
        return gain * self.estimate.simulate_paths(self.get_inner_panel(panel), origins, shocks) + shift

    def refit_weighted(self, panel: Panel, weights: FloatArray, shifts: FloatArray) -> Estimate:
        gain, _ = self.effects.compute_gain_and_shift(panel)
        estimate = self.estimate.refit_weighted(self.get_inner_panel(panel), weights * gain**2, shifts / gain)
        return replace(self, estimate=estimate)

    def _forecast_gain_and_shift(self, panel: Panel, origins: Origins, horizon: int) -> tuple[FloatArray, FloatArray]:
        effect = self.effects.forecast_effect(panel, origins, horizon)
        return to_gain_and_shift(effect[..., None], self.effects.is_multiplicative[origins.series, None, None])
