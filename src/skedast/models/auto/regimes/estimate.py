"""`RegimeEstimate`: `Auto`, mixed over the regimes that a series may be in."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skedast.core.estimate import Estimate, FitStatistics, OneStepForecast
from skedast.core.status_statistics import is_status_only
from skedast.core.wrappers.wrapper_estimate import WrapperEstimate
from skedast.data.anomalies import AnomalyList
from skedast.data.origins import Origins, get_latest_origins
from skedast.data.panel import Panel
from skedast.data.shared_state import compute_shared_state
from skedast.distributions.joint import GaussianCopula
from skedast.distributions.marginals import Marginals
from skedast.models.auto.regimes.assessment import Assessment, assess_origins
from skedast.models.auto.regimes.durations import PanelEpisodes
from skedast.models.auto.regimes.forecasting import predict_regime_mixture
from skedast.models.auto.regimes.inner_estimate import get_auto_estimate
from skedast.models.auto.regimes.reporting import compute_regime_flags, count_anomalies, list_anomalies
from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.arrays import FloatArray, IntArray

MAX_CACHED_ASSESSMENTS = 2


def add_regimes(panel: Panel, estimate: Estimate) -> Estimate:
    """Wrap `estimate`, unless the shared state is from a file format that had no regimes."""
    time_scales = get_auto_estimate(estimate).preprocessor.time_scales
    panel_episodes = compute_shared_state("regimes", lambda: PanelEpisodes.from_panel(panel, time_scales))
    return estimate if panel_episodes is None else RegimeEstimate(estimate, time_scales, panel_episodes)


@dataclass(frozen=True)
class RegimeEstimate(WrapperEstimate):
    """Holds no episodes: each forecast finds them in the values before its origin."""

    time_scales: TimeScales
    panel_episodes: PanelEpisodes

    def derive_panel(self, panel: Panel) -> Panel:
        return panel

    def restore_one_step(self, panel: Panel, inner: OneStepForecast) -> OneStepForecast:
        return inner

    def predict_marginals(self, panel: Panel, origins: Origins, horizon: int, floor: FloatArray) -> Marginals:
        return predict_regime_mixture(
            self.estimate, panel, origins, horizon, floor, self._get_assessment(panel, origins)
        )

    def compute_statistics(self, panel: Panel) -> FitStatistics:
        statistics = super().compute_statistics(panel)
        if is_status_only():
            return statistics
        counts = count_anomalies(self._get_assessment(panel, get_latest_origins(panel)), panel)
        columns = {name: np.maximum(statistics.parameters[name], column) for name, column in counts.items()}
        return replace(statistics, parameters=statistics.parameters | columns)

    def compute_origin_flags(self, panel: Panel) -> IntArray:
        return compute_regime_flags(self._get_assessment(panel, get_latest_origins(panel)), panel)

    def find_anomalies(self, panel: Panel) -> AnomalyList:
        cleaned = self.estimate.find_anomalies(panel)
        assert cleaned is not None
        return list_anomalies(self.estimate, self._get_assessment(panel, get_latest_origins(panel)), panel, cleaned)

    def make_homoskedastic(self, panel: Panel) -> Estimate:
        return self.estimate.make_homoskedastic(panel)

    def build_copula(self, marginals: Marginals, panel: Panel, origins: Origins, horizon: int) -> GaussianCopula:
        return self.estimate.build_copula(marginals, panel, origins, horizon)

    def simulate_paths(self, panel: Panel, origins: Origins, shocks: FloatArray) -> FloatArray:
        return self.estimate.simulate_paths(panel, origins, shocks)

    def _get_assessment(self, panel: Panel, origins: Origins) -> Assessment:
        """Return the assessment, cached because the status and each imputation of the covariates need it again."""
        key = (id(panel.values), id(panel.covariate_values), origins.series.tobytes(), origins.lengths.tobytes())
        if (entry := self._assessments.get(key)) is None:
            # The entry holds `panel`, so that no other arrays can get the ids in the key.
            entry = panel, assess_origins(self.estimate, panel, origins, self.time_scales, self.panel_episodes)
            if len(self._assessments) >= MAX_CACHED_ASSESSMENTS:
                self._assessments.clear()
            self._assessments[key] = entry
        return entry[1]

    @cached_property
    def _assessments(self) -> dict[tuple[int, int, bytes, bytes], tuple[Panel, Assessment]]:
        return {}
