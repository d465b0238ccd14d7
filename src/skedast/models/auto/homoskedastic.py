"""`Auto`'s point forecasts with a constant innovation variance, as the base for a separate variance model.

`Auto`'s quantiles may already reflect a high-variance weekday that its one-step standard deviations do not. Multiplying
them by the variance model's weekday factor would apply that effect twice.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from skedast.core.estimate import OneStepForecast
from skedast.core.variance.fitting import MIN_ERROR_COUNT
from skedast.core.wrappers.wrapper_estimate import WrapperEstimate
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.distributions.marginals import MomentMarginals
from skedast.numerics.arrays import FloatArray
from skedast.numerics.ragged import Ragged

if TYPE_CHECKING:
    from skedast.models.auto.estimate import AutoEstimate


@dataclass(frozen=True)
class HomoskedasticEstimate(WrapperEstimate):
    estimate: AutoEstimate
    sigma: FloatArray  # per series; NaN with fewer than MIN_ERROR_COUNT errors, where the first step's scale is used

    @staticmethod
    def from_estimate(estimate: AutoEstimate, panel: Panel) -> HomoskedasticEstimate:
        ragged, squares = Ragged(panel.offsets), (panel.values - estimate.predict_one_step(panel).mean) ** 2
        return HomoskedasticEstimate(
            estimate, np.where(ragged.count(squares) >= MIN_ERROR_COUNT, np.sqrt(ragged.mean(squares)), np.nan)
        )

    def derive_panel(self, panel: Panel) -> Panel:
        return panel

    def restore_one_step(self, panel: Panel, inner: OneStepForecast) -> OneStepForecast:
        return OneStepForecast(inner.mean, panel.repeat_per_value(self.sigma) + 0 * inner.mean)

    def predict_marginals(self, panel: Panel, origins: Origins, horizon: int, floor: FloatArray) -> MomentMarginals:
        center, sigma = self._forecast_center_and_sigma(panel, origins, horizon, floor)
        responses = self.estimate.propagate_shocks(origins, np.tile(np.eye(horizon, 1), (len(floor), 1, 1)))[..., 0]
        moments = MomentMarginals(center, sigma * np.sqrt(np.cumsum(responses**2, axis=1)), floor)
        return moments.correct_for_censoring(np.broadcast_to(sigma, center.shape))

    def simulate_paths(self, panel: Panel, origins: Origins, shocks: FloatArray) -> FloatArray:
        center, sigma = self._forecast_center_and_sigma(panel, origins, shocks.shape[1], np.full(len(shocks), -np.inf))
        return center[..., None] + sigma[..., None] * self.estimate.propagate_shocks(origins, shocks)

    def _forecast_center_and_sigma(
        self, panel: Panel, origins: Origins, horizon: int, floor: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        marginals = self.estimate.predict_marginals(panel, origins, horizon, floor)
        sigma = self.sigma[origins.series, None]
        low, high = marginals.evaluate_at_scores(np.array([-1.0, 1.0]), slice(None))[:, 0].T
        return marginals.mean(slice(None)), np.where(np.isnan(sigma), (high - low)[:, None] / 2, sigma)
