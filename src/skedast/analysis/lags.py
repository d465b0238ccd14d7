"""Differences and lagged values."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from typing import Any, Unpack

import numpy as np

from skedast.data.components import Components, add_data_flags, compute_missing_value_flags
from skedast.data.panel import Panel
from skedast.data.panel_subsets import map_blocks, trim_leading_nan
from skedast.data.status import Flag, format_status_messages, mask_invalid_series, mask_to_flags
from skedast.errors import InputError
from skedast.io.alignment.reindexing import MAX_VALUE_COUNT
from skedast.io.read_options import MAX_SEASONAL_PERIOD, DataLike, ReadOptions
from skedast.io.reader import read
from skedast.numerics.arrays import FloatArray
from skedast.numerics.ragged import Ragged
from skedast.numerics.threads import use_threads
from skedast.stats.rolling_statistics import compute_rolling_mean
from skedast.transforms.difference import MAX_DIFFERENCE_ORDER, Difference, DifferenceTransform, SeasonalDifference
from skedast.validation import validate_integer

MAX_LAGS = 1_000


def difference(
    data: DataLike,
    order: int = 1,
    *,
    lag: int = 1,
    seasonal: int = 0,
    threads: int | None = None,
    **options: Unpack[ReadOptions],
) -> Panel:
    """Difference each series. Use the `Difference` transform if the operation must be inverted.

    Parameters
    ----------
    data : path, DataFrame, array or Panel
        The series, in any form that `read` accepts.
    order : int
        Number of differences at `lag`.
    lag : int
        Lag of those differences, in steps.
    seasonal : int
        Number of differences at the shortest seasonal period.
    threads : int, optional
        Number of threads. By default, all cores.
    **options
        Options of `read`.

    Returns
    -------
    Panel
        The differences, without leading missing values.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.difference([1.0, 4.0, 9.0, 16.0]).values.tolist()
    [3.0, 5.0, 7.0]
    """
    transforms: list[DifferenceTransform] = (
        [Difference(order, lag)] if validate_integer("order", order, 0, MAX_DIFFERENCE_ORDER) else []
    )
    seasonal = int(seasonal) if isinstance(seasonal, bool) else seasonal
    transforms += [SeasonalDifference()] * validate_integer("seasonal", seasonal, 0, MAX_DIFFERENCE_ORDER)
    panel = raw_panel = read(data, **options)
    for transform in transforms:
        panel = transform.fit(panel, threads=threads).forward()
    notes = format_status_messages(
        raw_panel, add_data_flags(raw_panel, compute_missing_value_flags(raw_panel, panel.values))
    )
    return trim_leading_nan(replace(panel, notes=raw_panel.notes + notes))


def lag_features(
    data: DataLike,
    lags: int | Iterable[int] = 1,
    *,
    windows: int | Iterable[int] = (),
    threads: int | None = None,
    **options: Unpack[ReadOptions],
) -> Components:
    """Build lagged values and trailing means as features.

    Parameters
    ----------
    data : path, DataFrame, array or Panel
        The series, in any form that `read` accepts.
    lags : int or sequence of int
        The largest lag, for lags 1 to `lags`, or a list of lags.
    windows : int or sequence of int
        Widths of the trailing means. Each window ends at the shortest lag, so it uses no later value.
    threads : int, optional
        Number of threads. By default, all cores.
    **options
        Options of `read`.

    Returns
    -------
    Components
        `lag_K` for each lag K, and `mean_W` for each width W.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.lag_features([1.0, 2.0, 3.0], 1).columns["lag_1"].tolist()
    [nan, 1.0, 2.0]
    """
    lags = range(1, validate_integer("lags", lags, 1, MAX_LAGS) + 1) if isinstance(lags, Integral) else lags
    lag_list, widths = validate_positive_integers("lags", lags), validate_positive_integers("windows", windows)
    raw_panel = read(data, **options)
    if not 0 < len(lag_list) <= MAX_LAGS:
        raise InputError(f"`lags` must hold 1 to {MAX_LAGS:,} lags, such as lags=[1, 7]; got {len(lag_list):,}.")
    if (value_count := len(raw_panel.values) * (len(lag_list) + len(widths))) > MAX_VALUE_COUNT:
        raise InputError(f"lags and windows produce {value_count:,} values; the limit is {MAX_VALUE_COUNT:,}.")
    panel = mask_invalid_series(raw_panel)

    def compute_lags(block: Panel) -> dict[str, FloatArray]:
        ragged = Ragged(block.offsets)
        columns = {f"lag_{lag}": ragged.shift(block.values, lag) for lag in lag_list}
        latest = columns[f"lag_{min(lag_list)}"]
        return columns | {f"mean_{w}": compute_rolling_mean(ragged, latest, w, "trailing", w) for w in widths}

    with use_threads(threads):
        columns = map_blocks(panel, compute_lags)
    flags = add_data_flags(
        raw_panel, np.bitwise_or.reduce([compute_missing_value_flags(panel, x) for x in columns.values()])
    )
    return Components("Lags", panel, columns, flags, "together", ratio_scale_columns=tuple(columns))


def lag_plot(
    data: DataLike, lags: int | Iterable[int] = 4, *, threads: int | None = None, **options: Unpack[ReadOptions]
) -> Components:
    """Pair each value with its lagged values.

    Parameters
    ----------
    data : path, DataFrame, array or Panel
        The series, in any form that `read` accepts.
    lags : int or sequence of int
        The largest lag, for lags 1 to `lags`, or a list of lags.
    threads : int, optional
        Number of threads. By default, all cores.
    **options
        Options of `read`.

    Returns
    -------
    Components
        `plot()` draws a scatter plot per lag, and `summary()` gives the correlations.

    Examples
    --------
    >>> import skedast as sk
    >>> round(sk.lag_plot([1.0, 3.0] * 5, 1).summary()["correlation_lag_1"].to_list()[0], 6)
    -1.0
    """
    result = lag_features(data, lags, threads=threads, **options)
    ragged, values = Ragged(result.panel.offsets), result.panel.values

    def compute_correlation(lagged: FloatArray) -> FloatArray:
        left, right = (ragged.standardize(x + 0 * y) for x, y in ((values, lagged), (lagged, values)))
        return np.where(ragged.count(left) > 1, ragged.mean(left * right), np.nan)

    def compute_correlations() -> dict[str, FloatArray]:
        return {f"correlation_{name}": compute_correlation(lagged) for name, lagged in result.columns.items()}

    pair_counts = np.min([ragged.count(values + lagged) for lagged in result.columns.values()], axis=0)
    flags = result.flags | mask_to_flags(Flag.INSUFFICIENT_DATA, (pair_counts < 2) & (result.panel.observed > 0))
    return replace(result, flags=flags, plot_kind="scatter", compute_statistics=compute_correlations)


def validate_positive_integers(name: str, values: Any, maximum: int = MAX_SEASONAL_PERIOD) -> list[int]:
    """Return `values`, one integer or several from 1 to `maximum`, as a list."""
    is_iterable = isinstance(values, Iterable) and not isinstance(values, str)
    return [validate_integer(name, value, 1, maximum) for value in (values if is_iterable else [values])]
