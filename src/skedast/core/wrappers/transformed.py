"""A model on a transformed scale, whose forecast distribution is transformed back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from skedast.core.covariate_support import CovariateSupport
from skedast.core.estimate import FitStatistics, OneStepForecast
from skedast.core.model import Model
from skedast.core.wrappers.differenced import Differenced
from skedast.core.wrappers.inverse_transform import LinearTailInverse
from skedast.core.wrappers.window_scaled import WindowScaled
from skedast.core.wrappers.wrapper_estimate import WrapperEstimate
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.data.status import Flag
from skedast.distributions.joint import GaussianCopula
from skedast.distributions.marginals import Marginals, TransformedMarginals
from skedast.errors import InputError
from skedast.numerics.arrays import FloatArray, sum_by_series
from skedast.transforms.difference import DifferenceTransform
from skedast.transforms.transform import Transform, TransformMapping
from skedast.transforms.volatility import VolatilityScale


@dataclass(frozen=True)
class Transformed(Model):
    is_local = True

    model: Model
    transform: Transform

    def get_covariate_support(self) -> CovariateSupport:
        return self.model.get_covariate_support()

    def estimate(self, panel: Panel) -> TransformedEstimate:
        mapping = self.transform.estimate(panel)
        return TransformedEstimate(self.model.estimate(_transform_panel(mapping, panel)), mapping)


def _transform_panel(mapping: TransformMapping, panel: Panel) -> Panel:
    return panel.with_values(mapping.forward(panel.values, panel.series_indices), mapping.preserves_ratio_scale)


def apply_transforms(model: Model, transforms: Sequence[Transform]) -> Model:
    """Wrap `model` in `transforms`. The first is applied to the data first, so it is the outermost wrapper."""
    for transform in reversed(transforms):
        match transform:
            case DifferenceTransform():
                model = model.absorb_transform(transform) or Differenced(model, transform)
            case VolatilityScale():
                model = model.absorb_transform(transform) or WindowScaled(model, transform)
            case Transform():
                model = Transformed(model, transform)
            case _:
                raise InputError(f"`transform` must be a transform such as sk.BoxCox(), got {transform!r}.")
    return model


@dataclass(frozen=True)
class TransformedEstimate(WrapperEstimate):
    mapping: TransformMapping

    def derive_panel(self, panel: Panel) -> Panel:
        return _transform_panel(self.mapping, panel)

    def compute_statistics(self, panel: Panel) -> FitStatistics:
        """Return the statistics, with the likelihood of the original values so that transforms are comparable."""
        statistics, mapping = super().compute_statistics(panel), self.mapping
        is_scored = np.zeros(len(panel.values), bool)
        if statistics.has_likelihood:
            is_scored = ~np.isnan(panel.values - self.estimate.compute_fitted_values(self.get_inner_panel(panel)).mean)
        log_jacobian = np.where(is_scored, mapping.compute_log_jacobian(panel.values, panel.series_indices), 0.0)
        log_likelihood = statistics.log_likelihood + sum_by_series(log_jacobian, panel.offsets)
        inner, is_unchanged = statistics.parameters, pl.Series(mapping.flags & Flag.UNTRANSFORMED > 0)
        outer = {
            f"{mapping.name}_{name}" if name in inner else name: value for name, value in mapping.parameters.items()
        }
        return replace(
            statistics,
            model_names=statistics.model_names.zip_with(is_unchanged, statistics.model_names + f" on {mapping.name}"),
            parameters=outer | inner,
            log_likelihood=np.where(np.isfinite(log_likelihood), log_likelihood, np.nan),
            parameter_counts=statistics.parameter_counts + mapping.parameter_counts,
            flags=statistics.flags | mapping.flags,
        )

    def restore_one_step(self, panel: Panel, inner: OneStepForecast) -> OneStepForecast:
        """Return the median, and half the width of the back-transformed interval mean +/- std."""
        mean, std = inner
        low, median, high = self.mapping.inverse(np.array([mean - std, mean, mean + std]), panel.series_indices)
        return OneStepForecast(median, (high - low) / 2)

    def predict_marginals(
        self, panel: Panel, origins: Origins, horizon: int, floor: FloatArray
    ) -> TransformedMarginals:
        inner = self.estimate.predict_marginals(
            self.get_inner_panel(panel), origins, horizon, np.full_like(floor, -np.inf)
        )
        return TransformedMarginals(inner, LinearTailInverse(self.mapping, inner, origins.series), floor)

    def build_copula(self, marginals: Marginals, panel: Panel, origins: Origins, horizon: int) -> GaussianCopula:
        """Simulate on the inner scale, where ranks are the same and a flat inverse cannot create ties."""
        return self.estimate.build_copula(marginals, self.get_inner_panel(panel), origins, horizon)

    def simulate_paths(self, panel: Panel, origins: Origins, shocks: FloatArray) -> FloatArray:
        paths = self.estimate.simulate_paths(self.get_inner_panel(panel), origins, shocks)
        return self.mapping.inverse(paths, origins.series[:, None, None])
