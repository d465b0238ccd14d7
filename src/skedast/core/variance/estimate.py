"""A fitted variance model: an error's variance is a regression factor times a GARCH variance.

The two are fitted alternately, each on the errors deflated by the other (Andersen and Bollerslev, 1997).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skedast.core.variance.dynamics import GARCHFit, fit_garch
from skedast.core.variance.recursion import KIND_EGARCH, KIND_EWMA
from skedast.core.variance.specification import GARCHSpec
from skedast.core.variance.variance_regression import VarianceRegressionFit, VarianceRegressors, fit_variance_regression
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.data.status import Flag, mask_to_flags
from skedast.distributions.families import STUDENT
from skedast.numerics.arrays import FloatArray, IntArray, sum_by_series

BACKFIT_ITERATIONS = 2  # after the first


class MeanModelErrors(NamedTuple):
    """A mean model's one-step mean, standard deviation and standardized error, for each value."""

    mean: FloatArray
    std: FloatArray
    standardized: FloatArray  # NaN for missing values, and during the mean model's warm-up


@dataclass(frozen=True)
class VarianceEstimate:
    """Variances are multiples of the mean model's one-step variance."""

    garch: GARCHFit
    regression: VarianceRegressionFit | None

    @property
    def flags(self) -> IntArray:
        flags = mask_to_flags(Flag.NOT_CONVERGED, ~self.garch.result.converged)
        if self.regression is None:
            return flags
        return flags | self.regression.flags | mask_to_flags(Flag.NOT_CONVERGED, ~self.regression.fit.converged)

    @property
    def parameter_count(self) -> FloatArray:
        """The parameter count, excluding the constant variance and the mean, which the mean model counts."""
        count = self.garch.free_parameter_count - self.garch.spec.has_mean - 1
        return np.where(self.garch.is_fitted, count + (self.regression.effective_df if self.regression else 0.0), 0.0)

    def compute_factors(self, panel: Panel, errors: MeanModelErrors) -> FloatArray | float:
        return self.regression.compute_factors(panel, errors.mean) if self.regression else 1.0

    def forecast_factors(self, panel: Panel, origins: Origins, level: FloatArray) -> FloatArray:
        return self.regression.forecast_factors(panel, origins, level) if self.regression else np.ones_like(level)

    def deflate_errors(self, panel: Panel, errors: MeanModelErrors) -> FloatArray:
        """Return the standardized errors divided by the square root of the regression factors."""
        if not self.regression:
            return errors.standardized
        return errors.standardized / np.sqrt(self.compute_factors(panel, errors))

    def compute_variances(self, panel: Panel, errors: MeanModelErrors) -> FloatArray:
        factors = self.compute_factors(panel, errors)
        return factors * self.garch.compute_variances(errors.standardized / np.sqrt(factors), panel.offsets)

    def compute_log_likelihood(self, panel: Panel, errors: MeanModelErrors) -> FloatArray:
        """Return the log-likelihood in the series' units. `errors` must be those of the fit."""
        is_scored = ~np.isnan(errors.standardized)
        units = np.where(is_scored, errors.std * np.sqrt(self.compute_factors(panel, errors)), 1.0)
        return self.garch.result.log_likelihood - sum_by_series(np.log(units), panel.offsets)

    def compute_weights_and_shifts(self, panel: Panel, errors: MeanModelErrors) -> FloatArray:
        """Return the weights and shifts with which least squares takes a Newton step on the joint likelihood."""
        roots = np.sqrt(self.compute_factors(panel, errors))
        deflated, units = errors.standardized / roots, errors.std * roots
        gradient, curvature = self.garch.compute_error_derivatives(deflated, panel.offsets)
        return np.array([curvature / units**2, (deflated + gradient / curvature) * units])

    def summarize_parameters(
        self, panel: Panel, errors: MeanModelErrors
    ) -> dict[str, tuple[FloatArray, FloatArray | None]]:
        """Return values and standard errors by name. Omega is scaled to the mean model's smallest one-step std."""
        spec, unit = self.garch.spec, np.fmin.reduceat(errors.std, panel.offsets[:-1])
        unit = np.where(unit > 0, unit, np.nan)
        if self.regression:
            unit *= np.exp(self.regression.fit.coefficients[:, 0] / 2)
        result: dict[str, tuple[FloatArray, FloatArray | None]] = {
            **self.garch.summarize_parameters(self.deflate_errors(panel, errors), panel.offsets, unit)
        }
        if spec.shock_lags and spec.kind not in (KIND_EWMA, KIND_EGARCH):
            persistence = self.garch.garch11_approximation.persistence
            result["persistence"] = np.where(self.garch.is_fitted, persistence, np.nan), None
        if self.regression:
            result |= self.regression.summarize_parameters()
            if self.regression.seasons:
                result["season_ratio"] = self.regression.compute_season_ratio(), None
        return result


def estimate_variance(
    spec: GARCHSpec,
    regressors: VarianceRegressors,
    max_iterations: int,
    panel: Panel,
    errors: MeanModelErrors,
    previous: VarianceEstimate | None = None,
) -> VarianceEstimate:
    """Fit the regression and the GARCH recursion. Given a `previous` estimate, run one iteration from it."""

    def fit_deflated_garch(regression: VarianceRegressionFit | None, start: GARCHFit | None) -> VarianceEstimate:
        roots = np.sqrt(regression.compute_factors(panel, errors.mean)) if regression else None
        deflated = errors.standardized if roots is None else errors.standardized / roots
        return VarianceEstimate(fit_garch(spec, deflated, panel.offsets, max_iterations, start), regression)

    def backfit_once(estimate: VarianceEstimate) -> VarianceEstimate:
        regression, garch = estimate.regression, estimate.garch
        if regression:
            deflated, inverse_df = estimate.deflate_errors(panel, errors), panel.repeat_per_value(garch.inverse_df)
            variances = garch.compute_variances(deflated, panel.offsets)
            # Student's t weights, so that a few outliers are not fitted as seasonality.
            weights = (1 + inverse_df) / ((1 - 2 * inverse_df) * variances + inverse_df * deflated**2)
            weights *= panel.repeat_per_value(garch.scale**2)
            regression = regression.refit_coefficients(panel, errors.standardized * np.sqrt(weights), errors.mean)
        return fit_deflated_garch(regression, garch)

    if previous is not None:
        return backfit_once(previous)
    regression = (
        fit_variance_regression(regressors, panel, errors.standardized, errors.mean) if any(regressors) else None
    )
    estimate = fit_deflated_garch(regression, None)
    for _ in range(BACKFIT_ITERATIONS if regression and (spec.shock_lags or spec.family == STUDENT) else 0):
        estimate = backfit_once(estimate)
    return estimate
