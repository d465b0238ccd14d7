"""The effect of each known covariate, measured as a what-if on the estimate's own forecasts."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skedast.core.estimate import Estimate
from skedast.core.linear_effects import encode_known_covariates, get_known_covariate_history
from skedast.data.covariates import Covariate
from skedast.data.origins import compute_floors, make_origins
from skedast.data.panel import Panel
from skedast.data.panel_subsets import ColumnArrays
from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.arrays import BoolArray, FloatArray, concatenate_ranges, lengths_to_offsets
from skedast.numerics.ragged import Ragged

MIN_HORIZON = 5
EVENT_DAYS = (0, 4)  # on different weekdays, and outside each other's lead and lag terms


class _Contrast(NamedTuple):
    """Two values of a covariate, and the change in one of its terms between them. Arrays are per series."""

    low: FloatArray | float
    high: FloatArray | float
    term_change: FloatArray | float = 1.0


def find_constant_terms(panel: Panel) -> dict[str, BoolArray]:
    """Return, by term of the known covariates, a mask of the series in whose history the term does not vary."""
    terms, starts = encode_known_covariates(panel, get_known_covariate_history(panel)), panel.offsets[:-1]
    return {name: ~(np.fmin.reduceat(term, starts) < np.fmax.reduceat(term, starts)) for name, term in terms.items()}


def measure_covariate_responses(estimate: Estimate, panel: Panel, time_scales: TimeScales) -> ColumnArrays:
    """Return `effect_NAME` columns: the change in the mean forecast per unit of each term, averaged over a cycle.

    The other known covariates are at their baseline values. A term that is constant in a series has a NaN effect.
    """
    known = [index for index, covariate in enumerate(panel.covariates) if covariate.is_known]
    if not known:
        return {}
    day_length, period = time_scales.steps_per_day, time_scales.short_period
    horizon = max(MIN_HORIZON * day_length, period * time_scales.has_many_cycles)
    lengths = panel.lengths + horizon
    offsets = lengths_to_offsets(lengths)
    past = concatenate_ranges(offsets[:-1], panel.lengths)
    future = offsets[1:, None] - horizon + np.arange(horizon)
    values, covariates = np.full(offsets[-1], np.nan), np.full((len(panel.covariates), offsets[-1]), np.nan)
    values[past], covariates[:, past] = panel.values, panel.covariate_values
    covariates[np.array(known)[:, None, None], future] = _compute_series_baselines(panel, known)[..., None]
    extended = replace(panel, offsets=offsets, values=values, covariate_values=covariates, future=None)
    origins = make_origins(extended, np.arange(len(panel)), panel.lengths)
    floor = compute_floors(extended, origins)

    def forecast_mean(index: int, steps: BoolArray, value: FloatArray | float) -> FloatArray:
        scenario = covariates.copy()
        scenario[index, future[:, steps]] = np.reshape(value, (-1, 1))
        marginals = estimate.predict_marginals(replace(extended, covariate_values=scenario), origins, horizon, floor)
        return marginals.mean(slice(None))[:, steps].mean(axis=1)

    effects = []
    for index in known:
        covariate, low_mean = panel.covariates[index], None
        steps = np.isin(np.arange(horizon) // day_length, EVENT_DAYS) | (covariate.events is None)
        for low, high, term_change in _iter_contrasts(covariate, panel.covariate_values[index], Ragged(panel.offsets)):
            if low_mean is None:  # the terms of one covariate have the same `low`
                low_mean = forecast_mean(index, steps, low)
            effects.append((forecast_mean(index, steps, high) - low_mean) / term_change)
    return {
        f"effect_{name}": np.where(is_constant, np.nan, effect)
        for (name, is_constant), effect in zip(find_constant_terms(panel).items(), effects, strict=True)
    }


def _compute_series_baselines(panel: Panel, known: list[int]) -> FloatArray:
    """Apply the rule of `Panel.compute_baseline_levels` to each series, so that no effect depends on its block."""
    ragged, baselines = Ragged(panel.offsets), np.zeros((len(known), len(panel)))
    for baseline, index in zip(baselines, known, strict=True):
        covariate, history = panel.covariates[index], panel.covariate_values[index]
        if covariate.categories and not covariate.events:
            counts = [ragged.sum(1.0 * (history == code)) for code in range(len(covariate.categories))]
            baseline[:] = np.argmax(counts, axis=0)
        elif covariate.kind == "numeric":
            baseline[:] = np.where(np.fmin.reduceat(history, panel.offsets[:-1]) == 0, 0, ragged.mean(history))
    return baselines


def _iter_contrasts(covariate: Covariate, history: FloatArray, ragged: Ragged) -> Iterator[_Contrast]:
    """Yield one contrast per term of `covariate`, in the order of `encode_covariates`."""
    if (events := covariate.events) and events.names:
        for name in events.names:
            name_set = min((names for names in events.name_sets if name in names), key=len)
            yield _Contrast(0, events.name_sets.index(name_set))
    elif len(covariate.categories) > 1:
        yield from (_Contrast(0, code) for code in range(1, len(covariate.categories)))
    else:
        minimum, maximum = (function.reduceat(history, ragged.offsets[:-1]) for function in (np.fmin, np.fmax))
        mean, std = ragged.mean(history), np.sqrt(ragged.mean(ragged.center(history) ** 2))
        is_binary = ragged.sum(np.abs(history * (history - 1))) == 0
        low = np.where(is_binary, minimum, np.maximum(mean - std, minimum))
        high = np.where(is_binary, maximum, np.minimum(mean + std, maximum))
        yield _Contrast(low, high, np.where(high > low, high - low, np.nan))
