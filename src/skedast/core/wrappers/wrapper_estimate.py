"""`WrapperEstimate`: the base class of estimates that apply another estimate to a derived panel."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from skedast.core.estimate import Estimate, FitStatistics, OneStepForecast
from skedast.data.anomalies import AnomalyList
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class WrapperEstimate(Estimate):
    """Forwards the optional methods to `estimate`, so that no wrapper can omit one."""

    estimate: Estimate

    @abstractmethod
    def derive_panel(self, panel: Panel) -> Panel:
        """Return the panel that `estimate` models."""

    @abstractmethod
    def restore_one_step(self, panel: Panel, inner: OneStepForecast) -> OneStepForecast:
        """Map one-step forecasts of the derived panel to forecasts of `panel`."""

    def get_inner_panel(self, panel: Panel) -> Panel:
        """Return `derive_panel(panel)`, cached because paths are simulated a few series at a time."""
        if (inner := self._inner_panels.get(panel)) is None:
            inner = self.derive_panel(panel)
            if inner is not panel:  # a value that is its own weak key would never be freed
                self._inner_panels[panel] = inner
        return inner

    @cached_property
    def _inner_panels(self) -> WeakKeyDictionary[Panel, Panel]:
        return WeakKeyDictionary()

    def compute_statistics(self, panel: Panel) -> FitStatistics:
        return self.estimate.compute_statistics(self.get_inner_panel(panel))

    def predict_one_step(self, panel: Panel) -> OneStepForecast:
        return self.restore_one_step(panel, self.estimate.predict_one_step(self.get_inner_panel(panel)))

    def compute_fitted_values(self, panel: Panel) -> OneStepForecast:
        return self.restore_one_step(panel, self.estimate.compute_fitted_values(self.get_inner_panel(panel)))

    def predict_one_step_fixed_scale(self, panel: Panel) -> OneStepForecast:
        inner = self.estimate.predict_one_step_fixed_scale(self.get_inner_panel(panel))
        return self.restore_one_step(panel, inner)

    def compute_effect_correlations(self, panel: Panel, origins: Origins, horizon: int) -> FloatArray | None:
        return self.estimate.compute_effect_correlations(self.get_inner_panel(panel), origins, horizon)

    def compute_origin_flags(self, panel: Panel) -> IntArray:
        return self.estimate.compute_origin_flags(self.get_inner_panel(panel))

    def find_anomalies(self, panel: Panel) -> AnomalyList | None:
        inner = self.get_inner_panel(panel)
        if (anomalies := self.estimate.find_anomalies(inner)) is None:
            return None
        means = np.full(len(inner.values), np.nan)
        means[anomalies.indices] = anomalies.expected
        anomalies = anomalies.move_to_panel(inner, panel, np.arange(len(panel)))
        restored = self.restore_one_step(panel, OneStepForecast(means, 0 * means))
        return anomalies._replace(expected=restored.mean[anomalies.indices])

    def remove_calibration(self) -> Estimate:
        return replace(self, estimate=self.estimate.remove_calibration())

    def update_state(self, panel: Panel, is_revised: BoolArray) -> Self:
        return replace(self, estimate=self.estimate.update_state(self.get_inner_panel(panel), is_revised))
