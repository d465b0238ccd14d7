"""`ARIMAMeanRegression`: the regression whose errors follow the ARIMA model."""

from dataclasses import dataclass, replace

import numpy as np

from skedast.core.linear_effects import LinearEffects
from skedast.data.covariates import encode_covariates
from skedast.data.panel import Panel
from skedast.models.arima.local_time import LocalTimeSeries
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.stats.harmonic_regression import FourierTerms


@dataclass(frozen=True)
class ARIMAMeanRegression:
    """The mean of each series: level + drift t + covariate effects + Fourier terms."""

    level: FloatArray  # with the covariates at their means
    drift: FloatArray
    effects: LinearEffects
    fourier_terms: FourierTerms
    is_differenced: BoolArray  # if so the constant is the drift; otherwise it is the level
    is_through_origin: BoolArray  # neither differenced nor with a constant

    def compute_time_terms(self, series: IntArray, steps: IntArray) -> FloatArray:
        """Return the mean without the covariate effects."""
        return self.level[series] + self.drift[series] * steps + self.fourier_terms.evaluate_at_steps(series, steps)

    def compute_mean(self, panel: Panel, local: LocalTimeSeries) -> FloatArray:
        mean = self.compute_time_terms(local.series, local.steps)
        if panel.covariates:
            mean += self.effects.compute_total_effect(
                panel, panel.covariate_values[:, local.source_indices], local.series
            )
        return mean

    def build_regressors(self, panel: Panel, local: LocalTimeSeries) -> list[FloatArray]:
        """Return the derivatives of the mean with respect to the constant and each covariate coefficient."""
        series = local.series
        terms = [np.where(self.is_differenced[series], local.steps, 1.0)]
        if panel.covariates:
            columns = encode_covariates(panel.covariates, panel.covariate_values[:, local.source_indices]).values()
            for column, centers in zip(columns, self.effects.centers[series].T, strict=True):
                terms.append(np.nan_to_num(column - centers) + centers * self.is_through_origin[series])
        return terms

    def add_to_coefficients(self, increments: FloatArray) -> ARIMAMeanRegression:
        """Return a copy with `increments` (series, term) added to the coefficients. NaN means no change."""
        constant, old, effects = np.nan_to_num(increments[:, 0]), self.effects.coefficients, increments[:, 1:]
        new = np.where(np.isnan(effects), old, np.nan_to_num(old) + effects)
        effect_at_centers = np.nansum(new * self.effects.centers, axis=1)
        return replace(
            self,
            level=np.where(self.is_through_origin, effect_at_centers, self.level + constant * ~self.is_differenced),
            drift=self.drift + constant * self.is_differenced,
            effects=replace(self.effects, coefficients=new),
        )
