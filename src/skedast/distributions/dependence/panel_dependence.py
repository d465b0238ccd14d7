"""`PanelDependence`: the dependence of a panel that is in memory, estimated when paths first need it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from threading import RLock
from typing import TYPE_CHECKING

import numpy as np

from skedast.data.origins import Origins, compute_floors
from skedast.data.panel import Panel
from skedast.distributions.dependence.attenuation import compute_attenuations
from skedast.distributions.dependence.backtest_errors import ForecastFunction, compute_backtest_errors
from skedast.distributions.dependence.errors import SeriesErrors, extract_error_window, select_window_length
from skedast.distributions.joint import JointDistribution
from skedast.distributions.shocks import ConstantKind, Dependence
from skedast.numerics.arrays import FloatArray

if TYPE_CHECKING:
    from skedast.distributions.dependence.factor_copula import FactorCopula

_estimation_lock = RLock()  # not per instance, so that a forecast can be pickled and copied


@dataclass(frozen=True, eq=False)
class PanelDependence:
    """Implements `Dependence`. A rolling forecast has a copula for each origin date, from earlier errors only.

    The estimation is imported on first use, because a plain forecast does not need its SciPy modules.
    """

    panel: Panel
    origins: Origins
    joint: JointDistribution
    compute_errors: Callable[[Panel], FloatArray]  # the standardized one-step error of each value
    forecast_from: ForecastFunction
    _copulas: dict[int, "FactorCopula"] = field(default_factory=dict, init=False)  # noqa: UP037 (not imported)

    def correlate_shocks(self, shocks: FloatArray, panel: Panel, origins: Origins, first_path: int, seed: int) -> None:
        if len(self.panel) > 1:
            self._sampler.correlate_shocks(shocks, panel, origins, first_path, seed)

    def correlate_constants(
        self, scores: FloatArray, kind: ConstantKind, panel: Panel, origin: Origins, seed: int
    ) -> None:
        if len(self.panel) > 1:
            self._sampler.correlate_constants(scores, kind, panel, origin, seed)

    def get_copula(self, position: int) -> FactorCopula:
        """Return the copula of the forecasts whose first step is at `position`."""
        from skedast.distributions.dependence.factor_copula import estimate_factor_copula

        panel, cutoff = self.panel, position if self._common_cutoff is None else self._common_cutoff
        with _estimation_lock:
            if cutoff not in self._copulas:
                length = select_window_length(len(panel), cutoff - int(panel.starts.min()))
                statistics = self.compute_statistics(cutoff, len(panel), length)
                self._copulas[cutoff] = estimate_factor_copula(panel, statistics, cutoff, self.joint.step_count)
        return self._copulas[cutoff]

    def compute_statistics(self, cutoff: int, series_count: int, length: int) -> SeriesErrors:
        """Return the statistics of each series, with the errors at the `length` positions before `cutoff`.

        `series_count` is that of the complete panel, of which this one may be a block.
        """
        panel, lengths = self.panel, np.clip(cutoff - self.panel.starts, 0, self.panel.lengths)
        floors = compute_floors(panel, Origins(np.arange(len(panel)), lengths, 0 * lengths))
        errors = self.compute_errors(panel) if self._common_cutoff is not None else self._rolling_errors
        window = extract_error_window(panel, errors, cutoff, length)
        backtest_errors = compute_backtest_errors(
            self.forecast_from, panel, cutoff, self.joint.step_count, series_count
        )
        return SeriesErrors(window, backtest_errors, floors < 0, self._attenuations)

    @cached_property
    def _rolling_errors(self) -> FloatArray:
        return self.compute_errors(self.panel)

    @cached_property
    def _attenuations(self) -> FloatArray:
        (series, first_rows), result = np.unique(self.origins.series, return_index=True), np.ones((len(self.panel), 2))
        result[series] = compute_attenuations(self.joint, first_rows)
        return result

    @cached_property
    def _common_cutoff(self) -> int | None:
        is_rolling = (self.origins.lengths < self.panel.lengths[self.origins.series]).any()
        return None if is_rolling else int(self.panel.ends.max())

    @cached_property
    def _sampler(self) -> Dependence:
        from skedast.distributions.dependence.sampling import FactorDependence

        return FactorDependence(self.get_copula, self.joint.step_count)
