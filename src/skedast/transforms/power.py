"""Power transforms: log, square root, cube root, Box-Cox and Yeo-Johnson."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Literal

import numpy as np

from skedast.data.panel import Panel
from skedast.data.shared_state import is_block
from skedast.data.status import MAX_SHORT_SERIES_LENGTH, Flag, mask_to_flags
from skedast.errors import InputError, make_unknown_name_error
from skedast.numerics.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    average_by_series,
    concatenate_ranges,
    count_by_series,
    lengths_to_offsets,
)
from skedast.numerics.ragged import Ragged
from skedast.transforms.lambda_estimation import estimate_powers
from skedast.transforms.power_functions import BoxCoxFunction, PowerFunction, RootFunction, YeoJohnsonFunction
from skedast.transforms.transform import Transform
from skedast.validation import validate_range

BOX_COX_BOUNDS, YEO_JOHNSON_BOUNDS = (-1.0, 2.0), (-1.0, 3.0)
# From the log to the identity. The inverse of a lower power can diverge, and a higher power amplifies peaks.
MILD_BOUNDS, YEO_JOHNSON_MILD_BOUNDS = (0.0, 1.0), (0.0, 2.0)
LINEAR_TAIL_RATIO = 4.0  # relative to the maximum magnitude
MIN_SHIFT_FRACTION = 0.01  # of the series mean
NEAR_ZERO_RATIO = 50.0  # a value this many times smaller than the minimum of the majority is treated as zero


@dataclass(frozen=True)
class Log(Transform):
    """The natural logarithm.

    A series with zeros or near-zero values is first shifted up by its next smallest value (at least 1% of its mean).

    Examples
    --------
    >>> import skedast as sk
    >>> sk.Log().fit([1, 2, 4, 8, 16, 32]).forward().values.round(2).tolist()
    [0.0, 0.69, 1.39, 2.08, 2.77, 3.47]
    """

    def estimate(self, panel: Panel) -> PowerMapping:
        return _build_log_mapping(panel, "log")


@dataclass(frozen=True)
class Sqrt(Transform):
    """The square root, for nonnegative series.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.Sqrt().fit([0, 1, 4, 9, 16, 25]).forward().values.round(2).tolist()
    [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]
    """

    def estimate(self, panel: Panel) -> PowerMapping:
        return _build_power_mapping(panel, "sqrt", RootFunction(), 1 / 2, _validate_nonnegative(panel, "sqrt"))


@dataclass(frozen=True)
class Cbrt(Transform):
    """The cube root, which also accepts negative values.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.Cbrt().fit([-8, -1, 0, 1, 8, 27]).forward().values.round(2).tolist()
    [-2.0, -1.0, 0.0, 1.0, 2.0, 3.0]
    """

    def estimate(self, panel: Panel) -> PowerMapping:
        return _build_power_mapping(panel, "cbrt", RootFunction(), 1 / 3)


@dataclass(frozen=True)
class BoxCox(Transform):
    """The Box-Cox transform ((y / g)^power - 1) / power, where g is the geometric mean of the series.

    Parameters
    ----------
    method : {"mild", "guerrero", "likelihood"}, default "mild"
        How `power` is estimated. "guerrero" equalizes the standard deviations of the seasonal cycles, and
        "likelihood" maximizes the normal likelihood; both search from -1 to 2. "mild" is Guerrero's method
        restricted to the range 0 to 1, which forecasts better than either.
    power : float, optional
        A fixed lambda, from -5 to 5. By default, it is estimated for each series.

    References
    ----------
    Box and Cox (1964); Guerrero (1993).

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> y = np.exp(np.random.default_rng(0).normal(size=300))
    >>> abs(sk.BoxCox("likelihood").fit(y).summary()["lambda"][0]) < 0.2
    True
    """

    method: Literal["mild", "guerrero", "likelihood"] = "mild"
    power: float | None = None

    def __post_init__(self) -> None:
        _validate_power_options("Box-Cox", self.method, ("mild", "guerrero", "likelihood"), self.power)

    def estimate(self, panel: Panel) -> PowerMapping:
        mapping = _build_log_mapping(panel, "boxcox")
        logs = np.log(panel.values + panel.repeat_per_value(np.where(mapping.is_applied, mapping.shift, np.nan)))
        center = Ragged(panel.offsets).mean(logs)
        logs -= panel.repeat_per_value(center)
        if self.power is not None:
            power = np.full(len(panel), float(self.power))
        elif self.method == "likelihood":
            power = _estimate_likelihood_powers(panel, logs, np.ones_like(logs), BOX_COX_BOUNDS)
        else:
            bounds = MILD_BOUNDS if self.method == "mild" else BOX_COX_BOUNDS
            power = _estimate_guerrero_powers(panel, np.exp(logs), np.log, bounds)
        return replace(mapping, power=power, scale=np.exp(center), is_estimated=self.power is None)


@dataclass(frozen=True)
class YeoJohnson(Transform):
    """The Yeo-Johnson transform, which extends Box-Cox to values of any sign.

    Each series is first divided by its mean absolute value.

    Parameters
    ----------
    method : {"mild", "likelihood"}, default "mild"
        How `power` is estimated. "likelihood" maximizes the normal likelihood from -1 to 3. "mild" is Guerrero's
        method from 0 to 1, or up to 2 for a series with negative values.
    power : float, optional
        A fixed lambda, from -5 to 5. By default, it is estimated for each series.

    References
    ----------
    Yeo and Johnson (2000).

    Examples
    --------
    >>> import skedast as sk
    >>> fit = sk.YeoJohnson().fit([-3, -1, 2, 5, 12, 30])
    >>> fit.inverse(fit.forward()).values.round(6).tolist()
    [-3.0, -1.0, 2.0, 5.0, 12.0, 30.0]
    """

    method: Literal["mild", "likelihood"] = "mild"
    power: float | None = None

    def __post_init__(self) -> None:
        _validate_power_options("Yeo-Johnson", self.method, ("mild", "likelihood"), self.power)

    def estimate(self, panel: Panel) -> PowerMapping:
        mapping = _build_power_mapping(panel, "yeojohnson", YeoJohnsonFunction(), self.power or 0.0)
        mapping = replace(
            mapping, scale=np.where(mapping.is_applied, average_by_series(np.abs(panel.values), panel.offsets), 1.0)
        )
        if self.power is not None:
            return mapping
        x = panel.values / panel.repeat_per_value(np.where(mapping.is_applied, mapping.scale, np.nan))
        if self.method == "likelihood":
            signs = np.where(x < 0, -1.0, 1.0)
            power = _estimate_likelihood_powers(panel, np.log1p(np.abs(x)), signs, YEO_JOHNSON_BOUNDS)
        else:
            power = _estimate_guerrero_powers(
                panel, x, lambda x: np.sign(x) * np.log1p(np.abs(x)), YEO_JOHNSON_MILD_BOUNDS
            )
            power = np.clip(power, np.where(panel.maxima > 0, 0, 1), np.where(panel.minima < 0, 2, 1))
        return replace(mapping, power=power, is_estimated=True)


@dataclass(frozen=True)
class PowerMapping:
    """Maps y to function((y + shift) / scale) for the series where `is_applied`. Other series are unchanged."""

    name: str
    function: PowerFunction
    is_applied: BoolArray
    power: FloatArray
    shift: FloatArray
    scale: FloatArray
    max_magnitude: FloatArray  # over the training data
    min_shifted_value: FloatArray | None = None  # training minimum plus `shift`, if inputs must be positive
    is_estimated: bool = False

    @property
    def parameters(self) -> dict[str, FloatArray]:
        values = {"lambda": self.power, "unit": self.scale} if self.name in ("boxcox", "yeojohnson") else {}
        values |= {} if self.min_shifted_value is None else {"shift": self.shift}
        return {name: np.where(self.is_applied, value, np.nan) for name, value in values.items()}

    @property
    def parameter_counts(self) -> IntArray:
        return self.is_applied * int(self.is_estimated)

    @property
    def flags(self) -> IntArray:
        return mask_to_flags(Flag.UNTRANSFORMED, ~self.is_applied) | mask_to_flags(Flag.SHIFTED, self.shift > 0)

    @property
    def preserves_ratio_scale(self) -> bool:
        return isinstance(self.function, RootFunction)

    def forward(self, values: FloatArray, series: IntArray) -> FloatArray:
        transformed = self.function.forward(
            self._normalize_inputs(values, series), *self._get_function_parameters(series)
        )
        return self._select_where_applied(series, transformed, values)

    def inverse(self, values: FloatArray, series: IntArray) -> FloatArray:
        x = self.function.inverse(
            self._select_where_applied(series, values, 0.0), *self._get_function_parameters(series)
        )
        x = x * self.scale[series] - self.shift[series] if self._has_shift_or_scale else x
        return self._select_where_applied(series, x, values)

    def compute_log_jacobian(self, values: FloatArray, series: IntArray) -> FloatArray:
        log_slopes = self.function.compute_log_jacobian(
            self._normalize_inputs(values, series), *self._get_function_parameters(series)
        )
        return np.where(self.is_applied[series], log_slopes - np.log(self.scale[series]), 0.0)

    def _normalize_inputs(self, values: FloatArray, series: IntArray) -> FloatArray:
        shifted = values + self.shift[series] if self._has_shift_or_scale else values
        # A new value that is not positive is replaced by half the training minimum.
        if self.min_shifted_value is not None and (is_low := shifted <= 0).any():
            shifted = np.where(is_low, self.min_shifted_value[series] / 2, shifted)
        return self._select_where_applied(
            series, shifted / self.scale[series] if self._has_shift_or_scale else shifted, 1.0
        )

    def _select_where_applied(self, series: IntArray, values: FloatArray, fallback: FloatArray | float) -> FloatArray:
        return values if self.is_applied.all() else np.where(self.is_applied[series], values, fallback)

    def _get_function_parameters(self, series: IntArray) -> tuple[FloatArray, FloatArray]:
        if self._is_log:  # the log has no linear tail
            return np.zeros(()), np.ones(())
        return self.power[series], self._linear_tail_start[series]

    @cached_property
    def _is_log(self) -> bool:
        return not self.power.any()

    @cached_property
    def _has_shift_or_scale(self) -> bool:
        return bool(self.shift.any() or (self.scale != 1).any())

    @cached_property
    def _linear_tail_start(self) -> FloatArray:
        return LINEAR_TAIL_RATIO * (self.max_magnitude + self.shift) / self.scale


def _validate_power_options(name: str, method: str, methods: tuple[str, ...], power: float | None) -> None:
    validate_range("power", power, -5, 5)
    if isinstance(method, Real):
        raise InputError(f"The {name} method must be a name, got method={method}. To fix lambda, use power={method}.")
    if method not in methods:
        raise make_unknown_name_error(f"{name} method", method, methods, "method")


def _build_power_mapping(
    panel: Panel, name: str, function: PowerFunction, power: float, is_allowed: BoolArray | bool = True
) -> PowerMapping:
    # Short series are not transformed: the inverse would amplify the error in their estimated variance.
    is_applied = is_allowed & (panel.observed > MAX_SHORT_SERIES_LENGTH) & (panel.minima < panel.maxima)
    max_magnitude = np.where(is_applied, np.fmax(panel.maxima, -panel.minima), 1.0)
    ones = np.ones(len(panel))
    return PowerMapping(name, function, is_applied, power * ones, 0 * ones, ones, max_magnitude)


def _validate_nonnegative(panel: Panel, name: str) -> BoolArray:
    is_negative = panel.minima < 0
    if is_negative.any() and (is_negative | (panel.observed == 0)).all() and not is_block():
        series = int(np.argmax(is_negative))
        step = np.argmax(panel.values[panel.offsets[series] : panel.offsets[series + 1]] < 0)
        raise InputError(
            f"In {panel.layout.source}: the transform {name!r} requires nonnegative values, but series "
            f"{panel.get_series_name(series)!r} is negative at "
            f"{panel.calendar.format_position(panel.starts[series] + step)}. Use yeojohnson or cbrt."
        )
    return ~is_negative


def _build_log_mapping(panel: Panel, name: str) -> PowerMapping:
    mapping = _build_power_mapping(panel, name, BoxCoxFunction(), 0.0, _validate_nonnegative(panel, name))
    min_positive = panel.minima
    if (min_positive <= 0).any():
        positive = np.where(panel.values > 0, panel.values, np.nan)
        min_positive = np.fmin.reduceat(positive, panel.offsets[:-1])
    bulk_min = _find_min_above_near_zeros(panel, mapping.is_applied & (panel.maxima > NEAR_ZERO_RATIO * min_positive))
    shift = np.fmax(np.fmax(min_positive, bulk_min), MIN_SHIFT_FRACTION * Ragged(panel.offsets).mean(panel.values))
    shift = np.where(mapping.is_applied & ((panel.minima == 0) | (bulk_min > 0)), shift, 0.0)
    return replace(mapping, shift=shift, min_shifted_value=np.where(mapping.is_applied, panel.minima + shift, 1.0))


def _find_min_above_near_zeros(panel: Panel, has_wide_range: BoolArray) -> FloatArray:
    """Return the minimum of the majority of positive values, if the rest are NEAR_ZERO_RATIO times smaller; else 0.

    The logs of such near-zero values would dominate the variance. Steady exponential growth has no such jump.
    """
    result = np.zeros(len(panel))
    if not has_wide_range.any():
        return result
    is_used = panel.repeat_per_value(has_wide_range) & (panel.values > 0)
    series, values = panel.series_indices[is_used], panel.values[is_used]
    values, sizes = values[np.lexsort((values, series))], np.bincount(series)
    ranks = np.arange(len(series)) - lengths_to_offsets(sizes)[series]
    is_above = (ranks > 0) & (2 * ranks < sizes[series]) & (values > NEAR_ZERO_RATIO * np.roll(values, 1))
    np.maximum.at(result, series[is_above], values[is_above])
    return result


def _estimate_likelihood_powers(
    panel: Panel, logs: FloatArray, signs: FloatArray, bounds: tuple[float, float]
) -> FloatArray:
    is_present = ~np.isnan(logs)
    if is_present.all():
        return estimate_powers(logs, signs, panel.lengths, bounds, False)
    return estimate_powers(
        logs[is_present], signs[is_present], count_by_series(is_present, panel.offsets), bounds, False
    )


def _estimate_guerrero_powers(
    panel: Panel, values: FloatArray, log: Callable[[FloatArray], FloatArray], bounds: tuple[float, float]
) -> FloatArray:
    """Apply Guerrero's method to a function whose derivative is exp((power - 1) log(x)).

    Each series is split into complete cycles aligned with its end, or into pairs if it has fewer than 3 cycles.
    """
    periods = np.where(panel.lengths >= 3 * panel.period, max(panel.period, 2), 2)
    cycles = panel.lengths // periods
    if not cycles.any():
        return np.ones(len(panel))
    values = values[concatenate_ranges(panel.offsets[1:] - cycles * periods, cycles * periods)]
    sizes = np.repeat(periods, cycles)
    ragged = Ragged(lengths_to_offsets(sizes))
    mean, count = ragged.mean(values), ragged.count(values)
    variance = ragged.sum((values - ragged.repeat_per_value(mean)) ** 2) / np.maximum(count - 1, 1)
    is_used = count > 1
    counts = np.bincount(np.repeat(np.arange(len(panel)), cycles)[is_used], minlength=len(panel))
    return estimate_powers(log(mean[is_used]), np.sqrt(variance[is_used]), counts, bounds, True)
