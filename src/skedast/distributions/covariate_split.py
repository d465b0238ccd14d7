"""Decompose a forecast's mean into a baseline and the effects of the known covariates."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache
from itertools import combinations
from math import comb
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np

from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.distributions.aggregation.aggregate import AggregateSource
from skedast.distributions.horizon_total import HorizonTotal
from skedast.errors import InputError
from skedast.numerics.arrays import FloatArray

if TYPE_CHECKING:
    from skedast.distributions.forecast import Forecast

MAX_EXACT_COVARIATES = 4  # Shapley values of k covariates need 2**k forecasts; the approximation needs 2 * k + 2

# Maps the names of the covariates that keep their values to the mean (row, step), with the others at their baseline.
type ScenarioMean = Callable[[frozenset[str]], FloatArray]


@runtime_checkable
class SupportsBaseline(Protocol):
    def baseline(self, panel: Panel, origins: Origins, horizon: int, retained: Collection[str] = ()) -> Forecast: ...


def compute_split_columns(forecast: Forecast, is_by_covariate: bool) -> dict[str, FloatArray]:
    """Return `mean` and `baseline`, then `effect` or each `effect_NAME`, as (row, step) arrays."""
    fit, total = forecast.fit, forecast.joint
    if isinstance(fit, AggregateSource) and isinstance(fit.series_forecast, type(forecast)):
        columns = compute_split_columns(fit.series_forecast, is_by_covariate)
        columns = {
            name: fit.membership.sum_rows(values)[: len(forecast.origins.series)] for name, values in columns.items()
        }
        if not isinstance(total, HorizonTotal):
            return columns
        return {
            name: total.sum_steps(values[..., None], slice(len(values)))[..., 0] for name, values in columns.items()
        }
    if not isinstance(fit, SupportsBaseline):
        raise InputError("split() requires the forecast of a fit. Call it on fit.forecast().")
    names = [covariate.name for covariate in forecast.panel.covariates if covariate.is_known]

    @cache
    def compute_mean(retained: frozenset[str]) -> FloatArray:
        joint = forecast.joint
        if len(retained) < len(names):
            joint = fit.baseline(forecast.panel, forecast.origins, forecast.horizon, retained).joint
            joint = replace(total, step_distribution=joint) if isinstance(total, HorizonTotal) else joint
        return forecast.evaluate_in_chunks(lambda rows: joint.mean(rows)[..., None], 1, forecast.horizon * 2)[0]

    columns = {"mean": compute_mean(frozenset(names)), "baseline": compute_mean(frozenset())}
    if not is_by_covariate:
        return columns | {"effect": columns["mean"] - columns["baseline"]}
    compute_effects = compute_shapley_values if len(names) <= MAX_EXACT_COVARIATES else approximate_shapley_values
    effects = compute_effects(compute_mean, names)
    return columns | {f"effect_{name}": effect for name, effect in zip(names, effects, strict=True)}


def compute_shapley_values(compute_mean: ScenarioMean, names: list[str]) -> list[FloatArray]:
    """Return each covariate's marginal effect, averaged over all orders in which the covariates can be added."""
    effects = [np.zeros_like(compute_mean(frozenset())) for _ in names]
    for effect, name in zip(effects, names, strict=True):
        for size in range(len(names)):
            weight = 1 / (len(names) * comb(len(names) - 1, size))
            for subset in map(frozenset, combinations([other for other in names if other != name], size)):
                effect += weight * (compute_mean(subset | {name}) - compute_mean(subset))
    return effects


def approximate_shapley_values(compute_mean: ScenarioMean, names: list[str]) -> list[FloatArray]:
    """Return the mean of each covariate's marginal effects when it is added first and when it is added last.

    That is the Shapley value if only pairs interact. The remainder is divided in proportion to the difference
    between the two effects, which is 0 for a covariate that has no interaction.
    """
    baseline, mean = compute_mean(frozenset()), compute_mean(frozenset(names))
    first = np.array([compute_mean(frozenset([name])) - baseline for name in names])
    last = np.array([mean - compute_mean(frozenset(names) - {name}) for name in names])
    effects, weights = (first + last) / 2, np.abs(last - first)
    # A step function can leave a remainder where no two effects differ.
    for fallback in (np.abs(effects), 1.0):
        weights = np.where(weights.any(axis=0), weights, fallback)
    return list(effects + (mean - baseline - effects.sum(axis=0)) * weights / weights.sum(axis=0))
