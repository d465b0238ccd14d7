"""`RunningTotalEstimate`: a cumulative series is forecast through its increments."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from skedast.core.estimate import Estimate, FitStatistics, OneStepForecast
from skedast.core.wrappers.wrapper_estimate import WrapperEstimate
from skedast.data.origins import Origins, compute_floors, make_origins
from skedast.data.panel import Panel
from skedast.data.status import Flag, mask_to_flags
from skedast.distributions.bounded import CeilingMarginals
from skedast.distributions.imputed import ImputedMarginals
from skedast.distributions.joint import GaussianCopula
from skedast.distributions.marginals import Marginals
from skedast.models.auto.bounds.accumulation import (
    AccumulatedForecast,
    RunningTotalCopula,
    RunningTotalMarginals,
    accumulate_paths,
)
from skedast.models.auto.bounds.increments import (
    NOT_CUMULATIVE,
    classify_running_totals,
    compute_previous_totals,
    find_resets,
)
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray


def estimate_with_running_totals(panel: Panel, estimate: Callable[[Panel], Estimate]) -> Estimate:
    """Apply `estimate` to `panel`, in which each running total is replaced by its increments."""
    kinds = classify_running_totals(panel)
    if (kinds == NOT_CUMULATIVE).all():
        return estimate(panel)
    return RunningTotalEstimate(estimate(_difference_totals(panel, kinds)), kinds)


def _difference_totals(panel: Panel, kinds: IntArray) -> Panel:
    return panel.with_values(panel.values - compute_previous_totals(panel, kinds), has_true_zero=True)


@dataclass(frozen=True)
class RunningTotalEstimate(WrapperEstimate):
    kinds: IntArray  # per series; see `classify_running_totals`

    def derive_panel(self, panel: Panel) -> Panel:
        return _difference_totals(panel, self.kinds)

    def restore_one_step(self, panel: Panel, inner: OneStepForecast) -> OneStepForecast:
        previous = compute_previous_totals(panel, self.kinds)
        return OneStepForecast(previous + inner.mean, np.where(np.isnan(previous), np.nan, inner.std))

    def compute_statistics(self, panel: Panel) -> FitStatistics:
        statistics = super().compute_statistics(panel)
        flags = mask_to_flags(Flag.RUNNING_TOTAL, (self.kinds != NOT_CUMULATIVE) & (panel.observed > 0))
        return replace(statistics, flags=statistics.flags | flags)

    def predict_marginals(self, panel: Panel, origins: Origins, horizon: int, floor: FloatArray) -> Marginals:
        inner, is_total = self.get_inner_panel(panel), self.kinds[origins.series] != NOT_CUMULATIVE
        marginals = self.estimate.predict_marginals(inner, make_origins(inner, *origins[:2]), horizon, floor)
        missing_steps, parts = _count_missing_steps(origins), []
        for count in np.unique(missing_steps[is_total]).tolist():
            rows = np.flatnonzero(is_total & (missing_steps == count))
            earlier, steps = make_origins(inner, origins.series[rows], origins.lengths[rows] - count), count + horizon
            inner_floor = compute_floors(inner, earlier)  # a decrease after the fit removes it
            increments = self.estimate.build_copula(
                self.estimate.predict_marginals(inner, earlier, steps, inner_floor), inner, earlier, steps
            )
            if panel.covariates:
                correlate = partial(self.estimate.compute_effect_correlations, inner)
                increments = replace(increments, compute_effect_correlations=correlate)
            last_values, is_reset = self._get_last_values(panel, earlier), self._find_resets(panel, earlier, steps)
            parts.append(
                AccumulatedForecast(rows, increments, count, last_values, is_reset, floor[rows], inner_floor == 0)
            )
        return RunningTotalMarginals(marginals, parts, len(floor))

    def simulate_paths(self, panel: Panel, origins: Origins, shocks: FloatArray) -> FloatArray:
        inner, is_total = self.get_inner_panel(panel), self.kinds[origins.series] != NOT_CUMULATIVE
        paths = self.estimate.simulate_paths(inner, make_origins(inner, *origins[:2]), shocks)
        missing_steps = _count_missing_steps(origins)
        last_values = self._get_last_values(panel, origins._replace(lengths=origins.lengths - missing_steps))
        totals = accumulate_paths(paths, last_values, self._find_resets(panel, origins, shocks.shape[1]))
        return np.where(is_total[:, None, None], totals, paths)

    def build_copula(self, marginals: Marginals, panel: Panel, origins: Origins, horizon: int) -> GaussianCopula:
        totals = marginals.base if isinstance(marginals, ImputedMarginals) else marginals
        ceilings: FloatArray = np.full(len(origins.series), np.inf)
        if isinstance(totals, CeilingMarginals):
            ceilings, totals = totals.ceilings.values, totals.inner
        if not isinstance(totals, RunningTotalMarginals):  # a transform has changed the scale
            return super().build_copula(marginals, panel, origins, horizon)
        inner = self.get_inner_panel(panel)
        copula = self.estimate.build_copula(marginals, inner, make_origins(inner, *origins[:2]), horizon)
        return RunningTotalCopula(marginals, copula.simulate_paths, panel, origins, horizon, copula, totals, ceilings)

    def make_homoskedastic(self, panel: Panel) -> RunningTotalEstimate:
        return replace(self, estimate=self.estimate.make_homoskedastic(self.get_inner_panel(panel)))

    def _get_last_values(self, panel: Panel, origins: Origins) -> FloatArray:
        """Return the value before each origin. A new series starts from 0."""
        return np.nan_to_num(panel.values[panel.offsets[origins.series] + origins.lengths - 1])

    def _find_resets(self, panel: Panel, origins: Origins, steps: int) -> BoolArray:
        positions = (panel.starts[origins.series] + origins.lengths)[:, None] + np.arange(steps)
        return find_resets(panel.calendar, self.kinds[origins.series, None], positions)


def _count_missing_steps(origins: Origins) -> IntArray:
    return np.where(origins.trailing_missing < origins.lengths, origins.trailing_missing, 0)
