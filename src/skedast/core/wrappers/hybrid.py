"""`Hybrid`: one model, and a second that forecasts its errors.

Effects of known covariates are backfitted with the first model. Trees and the LSTM then learn its errors
at every forecast step. Any other second model is fitted to its one-step errors, and the predicted errors
are propagated through the first model's equations.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from skedast.core.covariate_support import CovariateSupport
from skedast.core.estimate import Estimate, FitStatistics, OneStepForecast, compute_gaussian_likelihood
from skedast.core.model import Model
from skedast.core.variance.model import Variance
from skedast.core.wrappers.covariate_effects.backfitting import PooledEffects
from skedast.core.wrappers.covariate_effects.model import fit_with_effects
from skedast.core.wrappers.derived_panels import DerivedPanelCache
from skedast.core.wrappers.wrapper_estimate import WrapperEstimate
from skedast.data.origins import Origins, make_origins
from skedast.data.panel import Panel
from skedast.data.panel_subsets import drop_covariates
from skedast.data.shared_state import scope_shared_state
from skedast.distributions.marginals import TransformedMarginals
from skedast.errors import InputError
from skedast.numerics.arrays import BoolArray, FloatArray
from skedast.transforms.transform import Transform


class ResidualLearner(Model):
    """A model that learns another model's errors at every step ahead."""

    covariate_support = "all"

    @abstractmethod
    def fit_correction(self, first: Model | None, panel: Panel, effects: PooledEffects | None) -> Estimate:
        """Fit `first`, and learn its errors.

        Parameters
        ----------
        first : Model or None
            The model to correct; None to learn the values themselves.
        panel : Panel
            The series, with `effects` removed.
        effects : PooledEffects or None
            The backfitted effects of known covariates, if there are any.

        Returns
        -------
        Estimate
            The corrected model.
        """


@dataclass(frozen=True)
class Hybrid(Model):
    first: Model
    second: Model

    def __post_init__(self) -> None:
        if not isinstance(self.second, Model):
            raise InputError(f"second must be a model such as sk.Trees(), got {self.second!r}.")
        if isinstance(self.second, Variance):  # only its constant mean would be used
            raise InputError(
                f"A variance model cannot be the second model of a hybrid, got {self.second!r}. "
                'Pass it as `variance="garch"`, or to with_variance().'
            )

    def get_covariate_support(self) -> CovariateSupport:
        return "all" if isinstance(self.second, ResidualLearner) else "known"

    def absorb_transform(self, transform: Transform) -> Model | None:
        second = self.second.absorb_transform(transform) if isinstance(self.second, ResidualLearner) else None
        return second and replace(self, second=second)

    def estimate(self, panel: Panel) -> Estimate:
        second = self.second
        fit_remainder = (
            partial(second.fit_correction, self.first)
            if isinstance(second, ResidualLearner)
            else self._fit_sequentially
        )
        return fit_with_effects(panel, fit_remainder, backfit=self.first.estimate)

    def _fit_sequentially(self, panel: Panel, effects: PooledEffects | None) -> ResidualEstimate:
        inner = drop_covariates(panel)
        with scope_shared_state("first"):
            first = self.first.estimate(inner)
        with scope_shared_state("second"):
            return ResidualEstimate(first, self.second.estimate(_build_error_panel(first, inner)))


def _build_error_panel(first: Estimate, panel: Panel) -> Panel:
    return panel.with_values(first.predict_one_step(panel).standardize_errors(panel.values))


def _add_errors(first: OneStepForecast, errors: OneStepForecast) -> OneStepForecast:
    """Return `first`, shifted and scaled by the forecast of its standardized `errors`."""
    (mean, std), (shift, ratio) = first, errors
    return OneStepForecast(mean + std * np.nan_to_num(shift), std * np.where(ratio > 0, ratio, 1.0))


@dataclass(frozen=True)
class ResidualEstimate(WrapperEstimate):
    """`estimate` is the first model, and `second` models its standardized errors."""

    second: Estimate

    def derive_panel(self, panel: Panel) -> Panel:
        return drop_covariates(panel)

    @cached_property
    def error_panels(self) -> DerivedPanelCache:
        return DerivedPanelCache(partial(_build_error_panel, self.estimate))

    def compute_statistics(self, panel: Panel) -> FitStatistics:
        inner = self.get_inner_panel(panel)
        first = self.estimate.compute_statistics(inner)
        second = self.second.compute_statistics(self.error_panels(inner))
        _, log_likelihood, counts = compute_gaussian_likelihood(panel, self.predict_one_step(panel))
        return replace(
            first,
            model_names=first.model_names + " + " + second.model_names,
            parameters=first.parameters | {f"residual_{name}": x for name, x in second.parameters.items()},
            log_likelihood=log_likelihood,
            parameter_counts=first.parameter_counts + second.parameter_counts - 1,
            scored_counts=counts,
            uses_static=first.uses_static or second.uses_static,
            importances=second.importances or first.importances,
        )

    def restore_one_step(self, panel: Panel, inner: OneStepForecast) -> OneStepForecast:
        return _add_errors(inner, self.second.predict_one_step(self.error_panels(self.get_inner_panel(panel))))

    def predict_one_step_fixed_scale(self, panel: Panel) -> OneStepForecast:
        inner_panel = self.get_inner_panel(panel)
        errors = self.second.predict_one_step_fixed_scale(self.error_panels(inner_panel))
        mean = _add_errors(self.estimate.predict_one_step(inner_panel), errors).mean
        fixed = _add_errors(self.estimate.predict_one_step_fixed_scale(inner_panel), errors)
        return OneStepForecast(mean, fixed.std)

    def update_state(self, panel: Panel, is_revised: BoolArray) -> Self:
        second = self.second.update_state(self.error_panels(self.get_inner_panel(panel)), is_revised)
        return replace(super().update_state(panel, is_revised), second=second)

    def predict_marginals(
        self, panel: Panel, origins: Origins, horizon: int, floor: FloatArray
    ) -> TransformedMarginals:
        """Return the first model's distribution, shifted by the errors that the second predicts."""
        inner, zeros = self.get_inner_panel(panel), np.zeros((len(floor), horizon, 1))
        shift = self.simulate_paths(panel, origins, zeros) - self.estimate.simulate_paths(inner, origins, zeros)
        marginals = self.estimate.predict_marginals(inner, origins, horizon, np.full_like(floor, -np.inf))
        return TransformedMarginals(marginals, lambda values, rows: values + shift[rows], floor)

    def simulate_paths(self, panel: Panel, origins: Origins, shocks: FloatArray) -> FloatArray:
        errors = self.error_panels(self.get_inner_panel(panel))
        expected = self.second.simulate_paths(
            errors, make_origins(errors, *origins[:2]), np.zeros_like(shocks[..., :1])
        )
        return self.estimate.simulate_paths(self.get_inner_panel(panel), origins, shocks + np.nan_to_num(expected))
