"""The note on future covariate values that are outside their series' historical range."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.errors import format_count, format_names
from skedast.numerics.arrays import BoolArray, FloatArray

RELATIVE_TOLERANCE = 1e-6  # above the rounding error of float32 input
MAX_DESCRIBED_COVARIATES = 3


class RangeViolation(NamedTuple):
    """One covariate's number of series with a future value out of range, and the most distant such value."""

    relative_distance: float
    series_name: str
    value: float
    minimum: float
    maximum: float
    series_count: int


type RangeViolations = dict[str, RangeViolation]  # by covariate name


def find_range_violations(panel: Panel, origins: Origins, horizon: int) -> RangeViolations:
    """Return the violations of the numeric and boolean known covariates."""
    known = [(index, covariate) for index, covariate in enumerate(panel.covariates) if covariate.is_known]
    if all(covariate.kind == "categorical" for _, covariate in known):
        return {}
    violations, future = {}, panel.get_future_covariates(origins.series, origins.lengths, horizon)
    for (index, covariate), values in zip(known, future, strict=True):
        if covariate.kind == "categorical":
            continue
        history = panel.covariate_values[index]
        minima, maxima = _compute_ranges(panel, history)[:, origins.series, None]
        excess = np.maximum(minima - values, values - maxima)
        magnitudes = np.maximum(np.abs(values), np.maximum(-minima, maxima))
        is_outside = excess > RELATIVE_TOLERANCE * magnitudes
        if is_outside.any():
            is_outside &= excess > _compute_trend_allowance(panel, history, origins, values > maxima)
        if is_outside.any():
            distances = np.divide(excess, magnitudes, out=np.zeros_like(excess), where=is_outside)
            # Ties go to the last series name, so that the note does not depend on the order of the series.
            rows = np.flatnonzero(distances.max(axis=1) == distances.max())
            name, row = max((panel.get_series_name(origins.series[row]), row) for row in rows)
            example = map(float, (values[row, distances[row].argmax()], minima[row, 0], maxima[row, 0]))
            series_count = len(np.unique(origins.series[is_outside.any(axis=1)]))
            violations[covariate.name] = RangeViolation._make((float(distances.max()), name, *example, series_count))
    return violations


def _compute_ranges(panel: Panel, values: FloatArray) -> FloatArray:
    """Return each series' minimum and maximum, of shape (2, series)."""
    return np.array([ufunc.reduceat(values, panel.offsets[:-1]) for ufunc in (np.fmin, np.fmax)])


def _compute_trend_allowance(panel: Panel, history: FloatArray, origins: Origins, is_above: BoolArray) -> FloatArray:
    """Return the distance (origin, step) by which a strictly monotonic covariate, such as a counter, may continue."""
    changes = np.diff(history, prepend=np.nan)
    changes[panel.offsets[:-1]] = np.nan
    smallest, largest = _compute_ranges(panel, changes)[:, origins.series, None]
    rates = np.where(is_above, np.where(smallest > 0, largest, 0.0), np.where(largest < 0, -smallest, 0.0))
    return 2 * rates * np.arange(1, is_above.shape[1] + 1)


def merge_range_violations(parts: Iterable[RangeViolations]) -> RangeViolations:
    """Combine the violations of disjoint groups of series."""
    merged: RangeViolations = {}
    for part in parts:
        for name, violation in part.items():
            if other := merged.get(name):
                violation = max(violation, other)._replace(series_count=violation.series_count + other.series_count)
            merged[name] = violation
    return merged


def describe_range_violations(violations: RangeViolations) -> tuple[str, ...]:
    if not violations:
        return ()
    ranked = sorted(violations.items(), key=lambda item: (-item[1].relative_distance, item[0]))
    descriptions = [
        f"{name!r} in {format_count(violation.series_count, 'series')} ({violation.value:.7g} for "
        f"{violation.series_name!r}, whose history is {violation.minimum:.7g} to {violation.maximum:.7g})"
        for name, violation in ranked[:MAX_DESCRIBED_COVARIATES]
    ]
    if others := ranked[MAX_DESCRIBED_COVARIATES:]:
        descriptions.append(f"also {format_names(name for name, _ in others)}")
    details = "; ".join(descriptions)
    return (f"Future values are outside the historical range, where effects are less certain: {details}.",)
