"""The summary's columns for additive and multiplicative covariate effects."""

from dataclasses import replace

import numpy as np

from skedast.core.estimate import Estimate
from skedast.core.linear_effects import encode_known_covariates, get_known_covariate_history
from skedast.core.wrappers.covariate_effects.backfitting import PooledEffects
from skedast.core.wrappers.covariate_effects.effects import CovariateEffects, to_gain_and_shift
from skedast.data.origins import get_latest_origins
from skedast.data.panel import Panel
from skedast.numerics.arrays import FloatArray
from skedast.numerics.ragged import Ragged

MAX_PERCENT_LOG_GAIN = 3.0  # -95% or +1,900%
MEASURED_STEPS = 4


def build_effect_columns(effects: CovariateEffects, panel: Panel) -> dict[str, FloatArray]:
    """Return `effect_NAME` and `percent_NAME` for each term, and `elasticity_NAME` for each numeric covariate.

    A percentage per unit saturates if one unit is far more than a covariate's range. The slope at the series' mean is
    then reported as `effect_NAME` instead.
    """
    means, is_multiplicative = Ragged(panel.offsets).mean(panel.values), effects.is_multiplicative
    slopes, percentages, elasticities = {}, {}, {}
    terms = encode_known_covariates(panel, get_known_covariate_history(panel))
    for (name, values), coefficients, centers in zip(
        terms.items(), effects.coefficients.T, effects.centers.T, strict=True
    ):
        minima, maxima = (ufunc.reduceat(values, panel.offsets[:-1]) for ufunc in (np.fmin, np.fmax))
        is_binary = np.isin(minima, (0, 1)) & np.isin(maxima, (0, 1))
        is_saturated = (np.abs(coefficients) > MAX_PERCENT_LOG_GAIN) & (maxima - minima < 1) & ~is_binary
        is_percent, gain = is_multiplicative & ~is_saturated, to_gain_and_shift(coefficients, is_multiplicative)[0]
        slopes[f"effect_{name}"] = np.where(is_percent, np.nan, coefficients * np.where(is_multiplicative, means, 1))
        percentages[f"percent_{name}"] = np.where(is_percent, 100 * (gain - 1), np.nan)
        if any(covariate.name == name and covariate.kind == "numeric" for covariate in panel.covariates):
            is_defined = (minima > 0) & (panel.minima >= 0) & (means > 0) & panel.is_ratio_scale
            levels = np.where(is_defined, np.where(is_multiplicative, 1, means), np.nan)
            elasticities[f"elasticity_{name}"] = coefficients * centers / levels
    return slopes | percentages | elasticities


def measure_total_effects(estimate: Estimate, effects: PooledEffects, panel: Panel) -> PooledEffects:
    """Return `effects` with the coefficients that reproduce the response of `estimate`, which may be nonlinear.

    Each numeric or boolean covariate is varied over the next MEASURED_STEPS, with the others at their baseline:
    from 0 to 1 if it is binary, and otherwise by one standard deviation either side of its mean.
    """
    ragged, origins, coefficients = Ragged(panel.offsets), get_latest_origins(panel), effects.coefficients.copy()

    def forecast_mean(row: int, values: FloatArray) -> FloatArray:
        scenario = effects.baseline_covariates.copy()
        scenario[row] = values
        scenario_panel, no_floor = replace(panel, baseline_covariates=scenario), np.full(len(panel), -np.inf)
        return estimate.predict_marginals(scenario_panel, origins, MEASURED_STEPS, no_floor).mean(slice(None)).mean(1)

    known = [covariate for covariate in panel.covariates if covariate.is_known]
    for row, (covariate, values) in enumerate(zip(known, get_known_covariate_history(panel), strict=True)):
        if covariate.kind == "categorical":
            continue
        column, stds = effects.names.index(covariate.name), np.sqrt(ragged.mean(ragged.center(values) ** 2))
        is_binary = ragged.sum(np.where(np.isin(values, (0, 1)), 0.0, np.abs(values))) == 0
        low, high = (np.where(is_binary, side > 0, effects.centers[:, column] + side * stds) for side in (-1, 1))
        before, after = forecast_mean(row, low), forecast_mean(row, high)
        with np.errstate(divide="ignore", invalid="ignore"):
            slopes = np.where(effects.is_multiplicative, np.log(after / before), after - before) / (high - low)
        is_measured = np.isfinite(slopes) & ~np.isnan(coefficients[:, column])
        coefficients[is_measured, column] = slopes[is_measured]
    return replace(effects, coefficients=coefficients)
