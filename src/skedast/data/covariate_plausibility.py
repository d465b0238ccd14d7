"""Reject values of numeric covariates that can only be a missing-value code, a typo or other units.

A model would extrapolate from such a value, or be fitted to it. Each series is checked against its own values, so
the result does not depend on how a panel is split into blocks.
"""

import re
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from skedast.data.panel import Panel
from skedast.errors import InputError
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, concatenate_ranges, count_by_series

MAX_MAGNITUDE_RATIO = 20.0  # to the largest earlier magnitude: above a tenfold budget, below cents for dollars
MIN_NONZERO_COUNT, SPARSE_RATIO_FACTOR = 10, 50.0  # fewer nonzero values say little about the possible magnitudes
MAX_NEGATIVE_RANGES = 2.0  # below the minimum, for a covariate that was never negative
# A temperature's zero is arbitrary, so Kelvin for Celsius can be a smaller ratio than a tenfold budget.
TEMPERATURE_NAME_PATTERN = re.compile(r"(?i)(?<![a-z])temp(?:eratur[ae]?)?(?![a-z])")
WEATHER_RANGES = ((-90, 135), (180, 335))  # Celsius or Fahrenheit, and Kelvin
MAX_TEMPERATURE_CHANGE = 40.0  # degrees beyond the range, or one range if that is more
HISTORY_TOLERANCE_FACTOR = 5.0  # a fit on one extreme value is less wrong than an extrapolation to it


class ReferenceRange(NamedTuple):
    """The statistics of the values that others are compared with. The arrays broadcast against those others."""

    minimum: FloatArray
    maximum: FloatArray
    max_ratio: FloatArray  # of a plausible magnitude to the largest one; infinite if all values are 0

    @staticmethod
    def from_values(values: FloatArray, offsets: IntArray) -> ReferenceRange:
        """Return the range of each series' `values`, ignoring NaN."""
        minimum, maximum = (ufunc.reduceat(values, offsets[:-1]) for ufunc in (np.fmin, np.fmax))
        magnitudes = np.fmax(np.abs(values), 0)
        counts, totals = (np.add.reduceat(array, offsets[:-1], dtype=float) for array in (magnitudes > 0, magnitudes))
        with np.errstate(all="ignore"):
            tail_ratio = np.fmax(maximum, -minimum) * counts / totals  # large for a heavy tail, such as rainfall's
        ratio = np.fmax(tail_ratio**2, MAX_MAGNITUDE_RATIO) * np.where(
            counts < MIN_NONZERO_COUNT, SPARSE_RATIO_FACTOR, 1
        )
        return ReferenceRange(minimum, maximum, np.where(counts > 0, ratio, np.inf))

    def find_implausible(self, name: str, values: FloatArray, tolerance: float = 1.0) -> BoolArray:
        """Return a mask of the `values` of covariate `name` that are too far from this range."""
        low, high, max_ratio = self
        with np.errstate(all="ignore"):
            is_too_large = np.abs(values) > tolerance * max_ratio * np.maximum(high, -low)
        # A fraction may be real, such as the first negative growth rate.
        is_negative_code = (low >= 0) & (high > low) & (values < 0) & (values % 1 == 0)
        is_negative_code &= low - values > tolerance * MAX_NEGATIVE_RANGES * (high - low)
        is_implausible = is_too_large | (is_negative_code & (max_ratio < MAX_MAGNITUDE_RATIO * SPARSE_RATIO_FACTOR))
        if not TEMPERATURE_NAME_PATTERN.search(name):
            return is_implausible
        is_weather = np.any([(low >= start) & (high <= stop) for start, stop in WEATHER_RANGES], axis=0)
        is_far = np.maximum(low - values, values - high) > np.maximum(high - low, MAX_TEMPERATURE_CHANGE)
        return np.where(is_weather & ((low < 0) | (high > 1)), is_far, is_implausible)  # not if scaled to [0, 1]


def validate_covariate_history(panel: Panel) -> None:
    """Raise InputError if a series' smallest or largest covariate value is implausible given its other values."""
    for (index, name), ufunc in product(_iter_checked_covariates(panel), (np.fmin, np.fmax)):
        values = panel.covariate_values[index]
        extremes = ufunc.reduceat(values, panel.offsets[:-1])
        is_extreme = values == panel.repeat_per_value(extremes)
        reference = ReferenceRange.from_values(np.where(is_extreme, np.nan, values), panel.offsets)
        is_implausible = reference.find_implausible(name, extremes, HISTORY_TOLERANCE_FACTOR)
        is_implausible &= reference.maximum > reference.minimum
        is_implausible &= 2 * count_by_series(is_extreme, panel.offsets) < panel.lengths
        if is_implausible.any():
            series = int(is_implausible.argmax())
            step = int(is_extreme[panel.offsets[series] :].argmax())
            bounds = reference.minimum[series], reference.maximum[series]
            raise _make_error(panel, panel.layout.source, name, series, step, extremes[series], bounds)


def validate_future_covariates(panel: Panel, horizon: int) -> None:
    """Raise InputError if a known covariate has an implausible value in the `horizon` steps after the history."""
    covariates = [(index, name) for index, name in _iter_checked_covariates(panel) if panel.covariates[index].is_known]
    if not covariates or panel.future is None:
        return
    series = np.arange(len(panel))
    future = panel.get_future_covariates(series, panel.lengths, horizon)
    for index, name in covariates:
        values = future[sum(covariate.is_known for covariate in panel.covariates[:index])]
        reference = ReferenceRange.from_values(panel.covariate_values[index], panel.offsets)
        _validate_continuation(panel, panel.future.source, name, reference, series, panel.lengths, values)


def validate_appended_covariates(old: Panel, panel: Panel, indices: IntArray) -> None:
    """Raise InputError for an implausible value after the end of `old`, whose series are at `indices` in `panel`."""
    counts = np.maximum(panel.ends[indices] - old.ends, 0)
    lengths = panel.lengths[indices] - counts
    for index, name in _iter_checked_covariates(old):
        values = np.full((len(old), counts.max()), np.nan)
        value_indices = concatenate_ranges(panel.offsets[indices] + lengths, counts)
        values[np.arange(counts.max()) < counts[:, None]] = panel.covariate_values[index, value_indices]
        reference = ReferenceRange.from_values(old.covariate_values[index], old.offsets)
        _validate_continuation(panel, panel.layout.source, name, reference, indices, lengths, values)


def _iter_checked_covariates(panel: Panel) -> Iterator[tuple[int, str]]:
    """Yield the index and name of each numeric covariate, unless `missing="none"` declared every number real."""
    sentinels = panel.layout.read_settings.file_options.get("missing")
    if sentinels is None or len(sentinels):
        yield from ((index, item.name) for index, item in enumerate(panel.covariates) if item.kind == "numeric")


def _validate_continuation(
    panel: Panel,
    source: str,
    name: str,
    reference: ReferenceRange,
    series: IntArray,
    lengths: IntArray,
    values: FloatArray,
) -> None:
    """Compare `values` (series, step) with the range of all earlier ones, so that gradual growth has no limit."""
    low, high = (
        ufunc.accumulate(np.column_stack([bound, values]), axis=1)[:, :-1]
        for ufunc, bound in ((np.fmin, reference.minimum), (np.fmax, reference.maximum))
    )
    is_implausible = ReferenceRange(low, high, reference.max_ratio[:, None]).find_implausible(name, values)
    if is_implausible.any():
        row, step = np.argwhere(is_implausible)[0]
        bounds = low[row, step], high[row, step]
        raise _make_error(panel, source, name, series[row], lengths[row] + step, values[row, step], bounds)


def _make_error(
    panel: Panel, source: str, name: str, series: int, step: int, value: float, bounds: tuple[float, float]
) -> InputError:
    return InputError(
        f"In {source}: the covariate {name!r} is {value:.7g} for series {panel.get_series_name(series)!r} at "
        f"{panel.calendar.format_position(panel.starts[series] + step)}, which is implausible beside its other values "
        f"({bounds[0]:.7g} to {bounds[1]:.7g}). Correct the value or its units, or leave the cell empty. If it is a "
        f'missing-value code, read the history with `missing={value:.15g}`; if it is real, with `missing="none"`.'
    )
