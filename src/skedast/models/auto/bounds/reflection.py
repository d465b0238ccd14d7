"""`ReflectedEstimate`: a series near its ceiling is forecast through its distance from that ceiling.

The distance is nonnegative, so all that `Auto` does near zero applies: logs, errors that scale with the level, and a
point mass where the series saturates.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from skedast.core.estimate import Estimate, FitStatistics, OneStepForecast
from skedast.core.wrappers.wrapper_estimate import WrapperEstimate
from skedast.data.ceilings import compute_ceilings
from skedast.data.origins import Origins, compute_floors, get_latest_origins
from skedast.data.panel import Panel
from skedast.data.shared_state import compute_shared_state
from skedast.distributions.bounded import compute_adjusted_mean
from skedast.distributions.joint import GaussianCopula, TransformDraws
from skedast.distributions.marginals import Marginals, RowOverrideMarginals
from skedast.models.auto.bounds.majority import find_majority
from skedast.numerics.arrays import FloatArray, average_by_series


def estimate_with_reflection(panel: Panel, estimate: Callable[[Panel], Estimate]) -> Estimate:
    """Apply `estimate` to `panel`, in which each series that is nearer to its ceiling than to 0 is reflected."""
    # A reflection would reverse the sign constraints, which all series share.
    if panel.ceiling == np.inf or not panel.is_ratio_scale or any(covariate.sign for covariate in panel.covariates):
        return estimate(panel)
    ceilings = compute_ceilings(panel, get_latest_origins(panel)).values
    means = average_by_series(panel.values, panel.offsets)
    ceilings[np.isinf(ceilings) | (means <= ceilings / 2)] = np.nan
    common = compute_shared_state("common_ceiling", lambda: find_majority(panel, ceilings, np.nan))
    ceilings[np.isnan(ceilings) & ~(panel.maxima > common) & ~(means <= common / 2)] = common
    if np.isnan(ceilings).all():
        return estimate(panel)
    return ReflectedEstimate(estimate(_reflect_panel(panel, ceilings)), ceilings)


def _reflect_values(values: FloatArray, ceilings: FloatArray) -> FloatArray:
    return np.where(np.isnan(ceilings), values, ceilings - values)


def _reflect_panel(panel: Panel, ceilings: FloatArray) -> Panel:
    return panel.with_values(_reflect_values(panel.values, panel.repeat_per_value(ceilings)), has_true_zero=True)


def _get_signs(ceilings: FloatArray) -> FloatArray:
    return np.where(np.isnan(ceilings), 1.0, -1.0)


@dataclass(frozen=True)
class ReflectedMarginals(RowOverrideMarginals):
    ceilings: FloatArray  # this field and the next are per row; NaN in a row that is not reflected
    floor: FloatArray

    def evaluate_at_scores(self, scores: FloatArray, rows: slice) -> FloatArray:
        ceilings = self.ceilings[rows, None, None]
        values = _reflect_values(self.inner.evaluate_at_scores(scores * _get_signs(ceilings), rows), ceilings)
        return np.maximum(values, self.floor[rows, None, None])

    def mean(self, rows: slice) -> FloatArray:
        if np.isinf(self.floor).all():
            return _reflect_values(self.inner.mean(rows), self.ceilings[rows, None])
        uncensored = replace(self, floor=np.full_like(self.floor, -np.inf))
        mean = compute_adjusted_mean(self, uncensored, rows, ~np.isnan(self.ceilings))
        return np.maximum(mean, self.floor[rows, None])


@dataclass(frozen=True)
class ReflectedEstimate(WrapperEstimate):
    ceilings: FloatArray  # per series; NaN for one that is not reflected

    def derive_panel(self, panel: Panel) -> Panel:
        return _reflect_panel(panel, self.ceilings)

    def restore_one_step(self, panel: Panel, inner: OneStepForecast) -> OneStepForecast:
        return OneStepForecast(_reflect_values(inner.mean, panel.repeat_per_value(self.ceilings)), inner.std)

    def compute_statistics(self, panel: Panel) -> FitStatistics:
        statistics, signs = super().compute_statistics(panel), _get_signs(self.ceilings)
        effects = {name: signs * x for name, x in statistics.parameters.items() if name.startswith("effect_")}
        return replace(statistics, parameters=statistics.parameters | effects)

    def predict_marginals(self, panel: Panel, origins: Origins, horizon: int, floor: FloatArray) -> Marginals:
        inner, ceilings = self.get_inner_panel(panel), self.ceilings[origins.series]
        # After a value above the ceiling, the distance has been negative, and has no floor.
        inner_floor = np.where(np.isnan(ceilings), floor, compute_floors(inner, origins))
        marginals = self.estimate.predict_marginals(inner, origins, horizon, inner_floor)
        return ReflectedMarginals(marginals, ceilings, np.where(np.isnan(ceilings), -np.inf, floor))

    def simulate_paths(self, panel: Panel, origins: Origins, shocks: FloatArray) -> FloatArray:
        ceilings = self.ceilings[origins.series, None, None]
        paths = self.estimate.simulate_paths(self.get_inner_panel(panel), origins, shocks * _get_signs(ceilings))
        return _reflect_values(paths, ceilings)

    def build_copula(self, marginals: Marginals, panel: Panel, origins: Origins, horizon: int) -> GaussianCopula:
        copula = self.estimate.build_copula(marginals, self.get_inner_panel(panel), origins, horizon)
        if (transform := copula.transform_scores) is None:
            return copula
        signs = _get_signs(self.ceilings[origins.series, None, None])

        def transform_inner_scores(scores: FloatArray, rows: slice, draws: TransformDraws) -> None:
            scores *= signs[rows]
            transform(scores, rows, draws)
            scores *= signs[rows]

        return replace(copula, transform_scores=transform_inner_scores)

    def make_homoskedastic(self, panel: Panel) -> ReflectedEstimate:
        return replace(self, estimate=self.estimate.make_homoskedastic(self.get_inner_panel(panel)))
