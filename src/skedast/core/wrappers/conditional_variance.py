"""A variance model of any model's one-step errors.

The errors are standardized by the mean model, so the variance model multiplies the mean model's variance.
That preserves, for example, its growth with the level in multiplicative ETS, or after missing values.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from skedast.core.constant_mean import ConstantEstimate
from skedast.core.covariate_support import CovariateSupport, drop_unsupported_covariates
from skedast.core.estimate import Estimate, FitStatistics, OneStepForecast, get_estimable_mask
from skedast.core.model import Model
from skedast.core.variance.estimate import MeanModelErrors, VarianceEstimate, estimate_variance
from skedast.core.variance.multistep_variance import MAX_IMPULSES, ShockVarianceForecast, compute_multistep_variance
from skedast.core.wrappers.linear_filter import build_impulse_shocks
from skedast.core.wrappers.wrapper_estimate import WrapperEstimate
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.data.panel_subsets import drop_covariates
from skedast.data.shared_state import scope_shared_state
from skedast.data.status import Flag, mask_to_flags
from skedast.distributions.empirical_copula import EmpiricalCopula
from skedast.distributions.families import STUDENT
from skedast.distributions.marginals import Marginals
from skedast.distributions.variance_scaled import VarianceScaledMarginals, scale_marginal_variance, to_student_scores
from skedast.numerics.arrays import FloatArray, count_by_series
from skedast.numerics.ragged import Ragged
from skedast.numerics.threads import map_chunks
from skedast.transforms.transform import Transform

if TYPE_CHECKING:
    from skedast.core.variance.model import Variance

# Alternating refits of the mean and the variance. The count is fixed, so that no series' result depends on
# other series; the two are nearly orthogonal, so each iteration gains about one digit of accuracy.
# A variance regression alone gets one iteration, as in feasible GLS: more would overfit a short series.
REFIT_ITERATIONS = 4
# A mean model that corrects for its estimated parameters has standardized errors with a mean square under 1.
# That correction is preserved, up to the size that this many parameters would explain.
MAX_CORRECTION_PARAMETERS = 30
HEAVY_TAIL_DF_THRESHOLD = 2.3  # with fewer degrees of freedom, unobserved tails dominate the variance
HOLDOUT_VARIANCE_BOUNDS = (
    0.25,
    4.0,
)  # a learner's widths are shrunk, so they track its holdout errors only in this range


@dataclass(frozen=True)
class WithVariance(Model):
    is_local = True

    model: Model
    variance: Variance

    def get_covariate_support(self) -> CovariateSupport:
        support = self.model.get_covariate_support()
        return self.variance.get_covariate_support() if support == "none" else support

    def absorb_transform(self, transform: Transform) -> Model:
        """Transform the mean model only. The one-step errors are the same, and variance paths are then integrated."""
        return replace(self, model=self.model.with_transform(transform))

    def estimate(self, panel: Panel) -> ConditionalVarianceEstimate:
        settings, inner = self.variance, drop_unsupported_covariates(self.model, panel)
        with scope_shared_state("mean"):
            mean = self.model.estimate(inner).remove_calibration()
        if any(settings.regressors):
            mean = mean.make_homoskedastic(inner)
        errors, spec = _compute_mean_errors(mean, inner), settings.build_spec()

        def fit_variance(errors: MeanModelErrors, previous: VarianceEstimate | None = None) -> VarianceEstimate:
            return estimate_variance(spec, settings.regressors, settings.most_steps, panel, errors, previous)

        if isinstance(mean, ConstantEstimate) and not any(settings.regressors):
            spec = replace(spec, has_mean=True)  # the optimizer also estimates the mean
            variance = fit_variance(errors)
            mean = replace(mean, mu=mean.mu + mean.sigma * variance.garch.error_mean)
            return ConditionalVarianceEstimate(mean, variance, settings.name, True, np.ones(len(panel)))
        variance = fit_variance(errors)
        if mean.supports_weighted_refit:
            state = _WeightedRefitState(panel)
            for index in range(REFIT_ITERATIONS if spec.shock_lags or spec.family == STUDENT else 1):
                with scope_shared_state(f"refit_{index}"):
                    mean = mean.refit_weighted(inner, *state.update_weights_and_shifts(errors, variance))
                errors = _compute_mean_errors(mean, inner)
                variance = fit_variance(errors, variance)
        inflation = _compute_variance_inflation(panel, errors, variance, self.get_holdout_fraction())
        return ConditionalVarianceEstimate(mean, variance, settings.name, inner is panel, inflation)


class _WeightedRefitState:
    """Weights and shifts for each refit. A series whose likelihood decreased backtracks halfway to its best fit."""

    def __init__(self, panel: Panel) -> None:
        self._panel, self._best_log_likelihood = panel, np.full(len(panel), -np.inf)
        self._weights = self._shifts = self._errors = np.zeros(len(panel.values))

    def update_weights_and_shifts(
        self, errors: MeanModelErrors, variance: VarianceEstimate
    ) -> tuple[FloatArray, FloatArray]:
        panel = self._panel
        log_likelihood = variance.compute_log_likelihood(panel, errors)
        is_worse = panel.repeat_per_value(log_likelihood < self._best_log_likelihood - 1e-3)
        weights, shifts = variance.compute_weights_and_shifts(panel, errors)
        # Unscored errors, such as those of the warm-up, get the series' mean weight.
        mean_weight = panel.repeat_per_value(Ragged(panel.offsets).mean(weights))
        weights = np.where(np.isfinite(weights), weights, np.where(mean_weight > 0, mean_weight, 1.0))
        self._weights = np.where(is_worse, self._weights, weights)
        self._shifts = np.where(is_worse, (self._shifts + self._errors) / 2, np.nan_to_num(shifts))
        self._errors = np.where(is_worse, self._errors, np.nan_to_num(errors.standardized * errors.std))
        self._best_log_likelihood = np.fmax(self._best_log_likelihood, log_likelihood)
        return self._weights, self._shifts


@dataclass(frozen=True)
class ConditionalVarianceEstimate(WrapperEstimate):
    """`estimate` is the mean model."""

    variance: VarianceEstimate
    name: str
    has_covariates: bool  # whether the mean model gets the covariates, or only the variance model
    variance_inflation: FloatArray  # per series: the correction for estimated parameters
    # Cached, because paths are simulated a few series at a time.
    _scaled_error_cache: WeakKeyDictionary[Panel, FloatArray] = field(default_factory=WeakKeyDictionary, init=False)

    def derive_panel(self, panel: Panel) -> Panel:
        return panel if self.has_covariates else drop_covariates(panel)

    def compute_statistics(self, panel: Panel) -> FitStatistics:
        inner, variance = self.get_inner_panel(panel), self.variance
        statistics, is_fitted = self.estimate.compute_statistics(inner), variance.garch.is_fitted
        errors = _compute_mean_errors(self.estimate, inner)
        estimates, parameters = variance.summarize_parameters(panel, errors), dict(statistics.parameters)
        name = self.name + " and Student errors" * (variance.garch.spec.family == STUDENT)
        if isinstance(self.estimate, ConstantEstimate):
            error = estimates.pop("mu")[1] if "mu" in estimates else None
            parameters = {"mu": self.estimate.mu} | ({} if error is None else {"mu_se": error})
        prefix = "variance_" if parameters.keys() & estimates.keys() else ""
        for key, (values, standard_errors) in estimates.items():
            key = key if key.startswith(prefix) else prefix + key
            parameters |= {key: values} if standard_errors is None else {key: values, f"{key}_se": standard_errors}
        counts = count_by_series(~np.isnan(errors.standardized), panel.offsets)
        has_errors = np.isfinite(statistics.log_likelihood) if statistics.has_likelihood else counts > 0
        is_fallback = ~is_fitted & get_estimable_mask(panel) & has_errors
        flags = variance.flags | mask_to_flags(
            Flag.HEAVY_TAILS, variance.garch.inverse_df > 1 / HEAVY_TAIL_DF_THRESHOLD
        )
        return FitStatistics(
            model_names=(statistics.model_names + f" with {name}").zip_with(
                pl.Series(is_fitted), statistics.model_names
            ),
            parameters=parameters,
            log_likelihood=np.where(
                is_fitted, variance.compute_log_likelihood(panel, errors), statistics.log_likelihood
            ),
            parameter_counts=statistics.parameter_counts + variance.parameter_count,
            scored_counts=np.where(is_fitted, counts, statistics.scored_counts),
            flags=statistics.flags | flags | mask_to_flags(Flag.CONSTANT_VARIANCE, is_fallback),
            uses_static=statistics.uses_static,
            importances=statistics.importances,
        )

    def predict_one_step(self, panel: Panel) -> OneStepForecast:
        errors = _compute_mean_errors(self.estimate, self.get_inner_panel(panel))
        return OneStepForecast(errors.mean, errors.std * self._compute_scale(panel, errors))

    def restore_one_step(self, panel: Panel, inner: OneStepForecast) -> OneStepForecast:
        errors = _compute_mean_errors(self.estimate, self.get_inner_panel(panel))
        return OneStepForecast(inner.mean, inner.std * self._compute_scale(panel, errors))

    def predict_marginals(
        self, panel: Panel, origins: Origins, horizon: int, floor: FloatArray
    ) -> VarianceScaledMarginals:
        garch, inner, states = self.variance.garch, self.get_inner_panel(panel), self._compute_states(panel, origins)
        result, stride = np.empty((2, len(floor), horizon)), -(-horizon // MAX_IMPULSES)
        count, by_series = -(-horizon // stride), np.array([*garch.garch11_approximation, garch.inverse_df])

        def compute_chunk(start: int, stop: int) -> None:
            chunk, shocks = origins.take_rows(slice(start, stop)), build_impulse_shocks(stop - start, horizon, stride)
            paths, sums = self.estimate.simulate_paths(inner, chunk, shocks), np.empty((2, stop - start, horizon))
            forecast = ShockVarianceForecast(
                self.variance.forecast_factors(panel, chunk, paths[..., 0].copy()),
                garch.forecast_variances(chunk.series, states[start:stop], horizon),
                *by_series.take(chunk.series, axis=1),
            )
            compute_multistep_variance(paths[..., 1:] - paths[..., :1], stride, forecast, np.empty(horizon), sums)
            result[:, start:stop] = sums

        map_chunks(compute_chunk, np.arange(len(floor) + 1) * horizon * (count + 1))
        result[0] *= self.variance_inflation[origins.series, None]
        spec, marginals = garch.spec, self.estimate.predict_marginals(inner, origins, horizon, floor)
        return scale_marginal_variance(
            marginals, result[0], result[1], floor, spec.family == STUDENT or spec.shock_lags > 0
        )

    def simulate_paths(self, panel: Panel, origins: Origins, shocks: FloatArray) -> FloatArray:
        inner, states = self.get_inner_panel(panel), self._compute_states(panel, origins)
        variances = self.variance.garch.simulate_variances(origins.series, states, shocks)
        if self.variance.regression:
            level = self.estimate.simulate_paths(inner, origins, np.zeros((*shocks.shape[:2], 1)))[..., 0]
            variances *= self.variance.forecast_factors(panel, origins, level)[..., None]
        return self.estimate.simulate_paths(inner, origins, shocks * np.sqrt(variances))

    def build_copula(self, marginals: Marginals, panel: Panel, origins: Origins, horizon: int) -> EmpiricalCopula:
        """Return an empirical copula: shocks change later variances, which no correlation matrix can represent."""
        simulate = partial(self.simulate_paths, panel)
        return EmpiricalCopula(marginals, simulate, panel, origins, horizon, self._simulate_shocks)

    def _compute_scale(self, panel: Panel, errors: MeanModelErrors) -> FloatArray:
        return np.sqrt(self.variance.compute_variances(panel, errors))

    def _simulate_shocks(self, origins: Origins, scores: FloatArray) -> FloatArray:
        inverse_df = self.variance.garch.inverse_df[origins.series]
        return to_student_scores(scores.reshape(len(inverse_df), -1), inverse_df).reshape(scores.shape)

    def _compute_states(self, panel: Panel, origins: Origins) -> FloatArray:
        garch = self.variance.garch
        if panel not in self._scaled_error_cache:
            deflated = self.variance.deflate_errors(
                panel, _compute_mean_errors(self.estimate, self.get_inner_panel(panel))
            )
            self._scaled_error_cache[panel] = garch.scale_errors(deflated, panel.offsets)
        return garch.compute_states(self._scaled_error_cache[panel], panel.offsets, origins)


def _compute_variance_inflation(
    panel: Panel, errors: MeanModelErrors, variance: VarianceEstimate, holdout_fraction: float
) -> FloatArray:
    """Return each series' variance inflation: k log-variance terms fitted to n errors add 2k / n."""
    ragged = Ragged(panel.offsets)
    count = np.maximum(ragged.count(errors.standardized), 1)
    mean_square = np.clip(ragged.mean(errors.standardized**2), count / (count + MAX_CORRECTION_PARAMETERS), 1)
    if holdout_fraction:  # the widths are calibrated on the holdout, so only a later change may scale them
        is_holdout = ragged.step_indices >= ragged.repeat_per_value(np.floor((1 - holdout_fraction) * panel.lengths))
        holdout = ragged.mean(np.where(is_holdout, variance.compute_variances(panel, errors), np.nan))
        mean_square = np.where(holdout > 0, np.clip(holdout, *HOLDOUT_VARIANCE_BOUNDS), mean_square)
    terms = variance.regression.effective_df if variance.regression else 0.0
    return np.where(variance.garch.is_fitted, (1 + 2 * terms / count) / mean_square, 1.0)


def _compute_mean_errors(mean: Estimate, panel: Panel) -> MeanModelErrors:
    level, std = mean.predict_one_step(panel)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        standardized = (panel.values - level) / std
    standardized[~(np.abs(standardized) < 1e100)] = np.nan
    return MeanModelErrors(level, std, standardized)
