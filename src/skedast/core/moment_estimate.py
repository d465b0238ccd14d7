"""`MomentEstimate`: the base class of estimates that derive their forecast moments analytically."""

from abc import abstractmethod
from typing import NamedTuple

from skedast.core.estimate import Estimate
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.distributions.marginals import Marginals, MomentMarginals
from skedast.numerics.arrays import FloatArray


class ForecastMoments(NamedTuple):
    """The moments before censoring, each of shape (origin, step)."""

    center: FloatArray
    std: FloatArray
    skew: FloatArray | None  # as in `MomentMarginals`
    noise_std: FloatArray  # of the step's own one-step error
    censored_std: FloatArray  # of the error whose censoring `center` already includes; 0 for none

    def to_marginals(self, floor: FloatArray) -> MomentMarginals:
        return MomentMarginals(self.center, self.std, floor, self.skew).correct_for_censoring(self.censored_std)


class MomentEstimate(Estimate):
    @abstractmethod
    def predict_moments(self, panel: Panel, origins: Origins, horizon: int) -> ForecastMoments:
        """Return the forecast moments for each origin and step."""

    def predict_marginals(self, panel: Panel, origins: Origins, horizon: int, floor: FloatArray) -> Marginals:
        return self.predict_moments(panel, origins, horizon).to_marginals(floor)
