"""Moving averages, exponential smoothing and detrending."""

from dataclasses import replace
from typing import Unpack

import numpy as np
from numpy.polynomial.legendre import legvander

from skedast.data.components import Components, add_data_flags, compute_missing_value_flags
from skedast.data.panel import Panel
from skedast.data.panel_subsets import drop_covariates, map_blocks
from skedast.data.status import MAX_SHORT_SERIES_LENGTH, Flag, mask_invalid_series, mask_to_flags
from skedast.errors import InputError, make_unknown_name_error, rename_keywords
from skedast.io.alignment.resampling import compute_resampling_periods
from skedast.io.read_options import MAX_SEASONAL_PERIOD, DataLike, ReadOptions
from skedast.io.reader import read
from skedast.models.ets.model import ETS
from skedast.models.ets.recursion import ALPHA, LEVEL
from skedast.numerics.arrays import FloatArray, IntArray, lengths_to_offsets
from skedast.numerics.ragged import Ragged
from skedast.numerics.threads import use_threads
from skedast.stats.classical_decomposition import remove_component
from skedast.stats.lag_regression import LaggedTerm, fit_lag_regression
from skedast.stats.rolling_statistics import (
    ALIGNMENTS,
    compute_rolling_mean,
    compute_rolling_std,
    compute_smoothed_levels,
)
from skedast.validation import validate_integer, validate_range

MAX_DEGREE = 10
# The only parameter of each method.
DETREND_METHOD_PARAMETERS = {
    "polynomial": "degree",
    "averages": "every",
    "smoothing": "alpha",
    "moving-average": "window",
}


def moving_average(
    data: DataLike,
    window: int,
    *,
    align: str = "trailing",
    least: int | None = None,
    threads: int | None = None,
    **options: Unpack[ReadOptions],
) -> Components:
    """Compute a moving average.

    Parameters
    ----------
    data : path, DataFrame, array or Panel
        The series, in any form that `read` accepts.
    window : int
        Width of the window, in steps.
    align : {"trailing", "centred", "leading"}
        Position of the window. Only a trailing window is free of future values, and may feed a forecast.
    least : int, optional
        Minimum number of observed values in a window. By default, `window`.
    threads : int, optional
        Number of threads. By default, all cores.
    **options
        Options of `read`.

    Returns
    -------
    Components
        The column `average`.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.moving_average([1.0, 3.0, 5.0], 2).columns["average"].round(6).tolist()
    [nan, 2.0, 4.0]
    """
    align = "centred" if align == "centered" else align
    if align not in ALIGNMENTS:
        raise make_unknown_name_error("alignment", align, ALIGNMENTS, "align")
    (width, min_count), raw_panel = _validate_window(window, least, 1), read(data, **options)
    with use_threads(threads):
        columns = map_blocks(
            mask_invalid_series(raw_panel),
            lambda block: {
                "average": compute_rolling_mean(Ragged(block.offsets), block.values, width, align, min_count)
            },
        )
    result = _build_single_component(f"{align.capitalize()} moving average", raw_panel, columns)
    return replace(result, has_lookahead=align != "trailing")


def rolling_deviation(
    data: DataLike, window: int, *, least: int | None = None, threads: int | None = None, **options: Unpack[ReadOptions]
) -> Components:
    """Compute the sample standard deviation over a trailing window.

    Parameters
    ----------
    data : path, DataFrame, array or Panel
        The series, in any form that `read` accepts.
    window : int
        Width of the window, in steps.
    least : int, optional
        Minimum number of observed values in a window. By default, `window`.
    threads : int, optional
        Number of threads. By default, all cores.
    **options
        Options of `read`.

    Returns
    -------
    Components
        The column `deviation`.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.rolling_deviation([1.0, 3.0, 5.0], 3).columns["deviation"].round(6).tolist()
    [nan, nan, 2.0]
    """
    (width, min_count), raw_panel = _validate_window(window, least, 2), read(data, **options)
    with use_threads(threads):
        columns = map_blocks(
            mask_invalid_series(raw_panel),
            lambda block: {"deviation": compute_rolling_std(Ragged(block.offsets), block.values, width, min_count)},
        )
    return replace(_build_single_component("Rolling deviation", raw_panel, columns), plot_kind="stacked")


def smooth(
    data: DataLike, alpha: float | None = None, *, threads: int | None = None, **options: Unpack[ReadOptions]
) -> Components:
    """Apply simple exponential smoothing: s[t] = alpha y[t] + (1 - alpha) s[t - 1].

    A missing value leaves s unchanged.

    Parameters
    ----------
    data : path, DataFrame, array or Panel
        The series, in any form that `read` accepts.
    alpha : float, optional
        Smoothing parameter, from 0 to 1; s then starts at the first value. By default, `alpha` and the initial
        level are estimated.
    threads : int, optional
        Number of threads. By default, all cores.
    **options
        Options of `read`.

    Returns
    -------
    Components
        The column `smoothed`. `summary()` gives `alpha`.

    References
    ----------
    Brown (1959). Statistical Forecasting for Inventory Control. McGraw-Hill.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.smooth([2.0, 4.0, 8.0], 0.5).columns["smoothed"].tolist()
    [2.0, 3.0, 5.5]
    """
    raw_panel = read(data, **options)
    with use_threads(threads):
        levels, alphas, flags = _fit_exponential_smoothing(mask_invalid_series(raw_panel), alpha)
    result = _build_single_component("Exponential smoothing", raw_panel, {"smoothed": levels})
    return replace(result, flags=add_data_flags(raw_panel, flags), compute_statistics=lambda: {"alpha": alphas})


def detrend(
    data: DataLike,
    method: str = "polynomial",
    *,
    degree: int | None = None,
    every: str | int | None = None,
    alpha: float | None = None,
    window: int | None = None,
    multiplicative: bool = False,
    threads: int | None = None,
    **options: Unpack[ReadOptions],
) -> Components:
    """Estimate the trend of each series, and remove it.

    Parameters
    ----------
    data : path, DataFrame, array or Panel
        The series, in any form that `read` accepts.
    method : {"polynomial", "averages", "smoothing", "moving-average"}
        Trend estimator. Each takes one of the next four parameters.
    degree : int, optional
        Degree of the "polynomial". By default, 1.
    every : str or int, optional
        Period of the "averages", as in `resample`. By default, the seasonal period.
    alpha : float, optional
        Parameter of exponential "smoothing". By default, estimated.
    window : int, optional
        Width of the centered "moving-average". By default, the seasonal period.
    multiplicative : bool
        Divide by the trend instead of subtracting it.
    threads : int, optional
        Number of threads. By default, all cores.
    **options
        Options of `read`.

    Returns
    -------
    Components
        `trend` and `detrended`.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.detrend([1.0, 4.0, 4.0, 7.0]).columns["trend"].round(6).tolist()
    [1.3, 3.1, 4.9, 6.7]
    """
    if method not in DETREND_METHOD_PARAMETERS:
        raise make_unknown_name_error("detrending method", method, DETREND_METHOD_PARAMETERS, "method")
    for (parameter_method, name), value in zip(
        DETREND_METHOD_PARAMETERS.items(), (degree, every, alpha, window), strict=True
    ):
        if value is not None and parameter_method != method:
            raise InputError(f"{name}={value!r} requires method={parameter_method!r}, not {method!r}.")
    raw_panel = read(data, **options)
    panel, flags = mask_invalid_series(raw_panel), np.zeros(len(raw_panel), np.int64)
    with use_threads(threads):
        if method == "polynomial":
            power = validate_integer("degree", 1 if degree is None else degree, 0, MAX_DEGREE)
            trend = map_blocks(
                panel, lambda block: {"trend": fit_polynomial_trend(Ragged(block.offsets), block.values, power)}
            )["trend"]
        elif method == "averages":
            with rename_keywords(resample="every"):
                periods = compute_resampling_periods(
                    panel, _get_required_period(panel, "every") if every is None else every
                )
            trend = compute_period_means(panel.values, periods.covered_step_counts)
        elif method == "smoothing":
            trend, _, flags = _fit_exponential_smoothing(panel, alpha)
        else:
            width = _get_required_period(panel, "window") if window is None else window
            trend = moving_average(panel, width, align="centred").columns["average"]
    is_ratio = np.zeros(len(panel), bool)
    if multiplicative:
        is_ratio = panel.is_positive & (np.fmin.reduceat(trend, panel.offsets[:-1]) > 0)
        flags |= mask_to_flags(Flag.ADDITIVE, ~is_ratio)
    columns = {"trend": trend, "detrended": remove_component(panel.values, trend, panel.repeat_per_value(is_ratio))}
    flags = add_data_flags(raw_panel, flags | compute_missing_value_flags(panel, trend))
    result = Components("Detrending", panel, columns, flags, "stacked", "detrended", ratio_scale_columns=("trend",))
    return replace(result, has_lookahead=method == "moving-average")


def _build_single_component(title: str, raw_panel: Panel, columns: dict[str, FloatArray]) -> Components:
    ((name, column),) = columns.items()
    flags = add_data_flags(raw_panel, compute_missing_value_flags(raw_panel, column))
    return Components(
        title, mask_invalid_series(raw_panel), columns, flags, "together", name, ratio_scale_columns=(name,)
    )


def _validate_window(window: int, least: int | None, min_width: int) -> tuple[int, int]:
    width = validate_integer("window", window, min_width, MAX_SEASONAL_PERIOD)
    return width, width if least is None else validate_integer("least", least, min_width, width)


def _get_required_period(panel: Panel, parameter: str) -> int:
    if panel.period == 1:
        raise InputError(f"No seasonal period was inferred, so {parameter} is required, such as {parameter}=10.")
    return panel.period


def _fit_exponential_smoothing(panel: Panel, alpha: float | None) -> tuple[FloatArray, FloatArray, IntArray]:
    """Return the level after each value, and each series' alpha and flags."""
    initial_levels, flags = None, np.zeros(len(panel), np.int64)
    if alpha is None:
        estimate = ETS("ANN").estimate_forms(replace(drop_covariates(panel), seasons=()))
        alphas, initial_levels = estimate.members.parameters[:, [ALPHA, LEVEL]].T.copy()
        flags = estimate.flags & Flag.NOT_CONVERGED
        flags |= mask_to_flags(Flag.INSUFFICIENT_DATA, panel.observed <= MAX_SHORT_SERIES_LENGTH)
    else:
        validate_range("alpha", alpha, 0, 1)
        alphas = np.full(len(panel), float(alpha))
    levels = compute_smoothed_levels(Ragged(panel.offsets), panel.values, alphas, initial_levels)
    return levels, np.where(panel.observed > 0, alphas, np.nan), flags


def fit_polynomial_trend(ragged: Ragged, values: FloatArray, degree: int) -> FloatArray:
    """Return the least-squares polynomial, or NaN for a series with at most `degree` values.

    The Legendre basis keeps the design matrix well conditioned.
    """
    minimum = ragged.repeat_per_value(np.fmin.reduceat(values, ragged.offsets[:-1]))
    centered, curve = ragged.center(values - minimum), np.zeros(len(values))
    if degree:
        basis = list(legvander(2 * ragged.normalized_time, degree).T[1:])
        coefficients = fit_lag_regression(ragged, centered, [LaggedTerm(column) for column in basis]).coefficients
        for column, coefficient in zip(basis, coefficients.T, strict=True):
            curve += column * ragged.repeat_per_value(coefficient)
    level = np.where(ragged.count(values) > degree, ragged.mean(values - minimum - curve), np.nan)
    return minimum + (ragged.repeat_per_value(level) + curve)


def compute_period_means(values: FloatArray, sizes: IntArray) -> FloatArray:
    """Replace each value by the mean of its period. `sizes` holds the number of values in each period."""
    periods = Ragged(lengths_to_offsets(sizes))
    return periods.repeat_per_value(np.where(periods.count(values) > 0, periods.mean(values), np.nan))
