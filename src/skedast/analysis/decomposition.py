"""Classical and STL decomposition, and histograms."""

from collections.abc import Iterable
from typing import Unpack

import numpy as np

from skedast.analysis.lags import validate_positive_integers
from skedast.data.components import Components, add_data_flags
from skedast.data.panel import Panel
from skedast.data.panel_subsets import get_local_time_steps, map_blocks
from skedast.data.splitting import slice_series
from skedast.data.status import MAX_SHORT_SERIES_LENGTH, Flag, mask_invalid_series, mask_to_flags
from skedast.errors import InputError, make_unknown_name_error
from skedast.io.alignment.reindexing import MAX_VALUE_COUNT
from skedast.io.read_options import DataLike, ReadOptions
from skedast.io.reader import read
from skedast.io.timestamp_lookup import TimestampLike, parse_time_position
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.ragged import Ragged
from skedast.numerics.threads import use_threads
from skedast.stats.classical_decomposition import MIN_CYCLES, decompose_classical, remove_component
from skedast.stats.histogram import MAX_BINS, Histogram, build_histogram
from skedast.stats.imputation import interpolate_seasonal
from skedast.stats.stl import MAX_WINDOW, STLConfig, count_supported_periods, decompose_stl_local_time
from skedast.stats.strength import compute_component_strength
from skedast.validation import validate_boolean, validate_integer

DECOMPOSITION_KINDS = ("additive", "multiplicative")


def decompose(
    data: DataLike, kind: str = "additive", *, threads: int | None = None, **options: Unpack[ReadOptions]
) -> Components:
    """Decompose each series by centered moving averages at its shortest seasonal period.

    Parameters
    ----------
    data : path, DataFrame, array or Panel
        The series, in any form that `read` accepts.
    kind : {"additive", "multiplicative"}
        Whether the components add up or multiply to the values.
    threads : int, optional
        Number of threads. By default, all cores.
    **options
        Options of `read`.

    Returns
    -------
    Components
        `trend`, `season`, `remainder` and `adjusted`. The trend and remainder are missing for half a period at
        each end. `summary()` gives the strength of each component.

    Examples
    --------
    >>> import skedast as sk
    >>> result = sk.decompose([1.0, 3.0] * 6, season=2)
    >>> result.columns["season"][:2].round(6).tolist()
    [-1.0, 1.0]
    """
    if kind not in DECOMPOSITION_KINDS:
        raise make_unknown_name_error("decomposition kind", kind, DECOMPOSITION_KINDS, "kind")
    raw_panel = read(data, **options)
    panel, period, is_multiplicative = mask_invalid_series(raw_panel), raw_panel.period, kind == "multiplicative"
    if period == 1:
        raise InputError("Classical decomposition needs a seasonal period, and none was inferred. Pass `season`.")

    def decompose_block(block: Panel) -> dict[str, FloatArray]:
        series, is_ratio = block.to_kernel_panel(), block.is_positive & is_multiplicative
        is_complete = (block.observed == block.lengths).all()
        filled = series.values if is_complete else interpolate_seasonal(series, period)
        trend, season = decompose_classical(series, filled, period, is_ratio)
        ratio_mask = block.repeat_per_value(is_ratio)
        adjusted = remove_component(block.values, season, ratio_mask)
        remainder = remove_component(adjusted, trend, ratio_mask)
        return {"trend": trend, "season": season, "remainder": remainder, "adjusted": adjusted}

    with use_threads(threads):
        columns = map_blocks(panel, decompose_block)
    is_ratio = panel.is_positive & is_multiplicative
    season_counts = np.minimum(panel.observed // (MIN_CYCLES * period), 1)
    flags = mask_to_flags(Flag.ADDITIVE, is_multiplicative & ~is_ratio)
    flags |= mask_to_flags(Flag.INSUFFICIENT_DATA, panel.observed <= period + 1)
    return _build_decomposition(f"Classical {kind} decomposition", raw_panel, columns, season_counts, flags, is_ratio)


def stl(
    data: DataLike,
    *,
    robust: bool = False,
    seasonal_window: int | Iterable[int] | None = None,
    trend_window: int | None = None,
    low_pass_window: int | None = None,
    seasonal_degree: int = 1,
    trend_degree: int = 1,
    inner_passes: int | None = None,
    outer_passes: int | None = None,
    threads: int | None = None,
    **options: Unpack[ReadOptions],
) -> Components:
    """Decompose each series by STL, at every seasonal period for which it has more than two cycles.

    Parameters
    ----------
    data : path, DataFrame, array or Panel
        The series, in any form that `read` accepts.
    robust : bool
        Downweight outliers, so that they stay in the remainder.
    seasonal_window : int or sequence of int, optional
        Seasonal loess window in cycles, or one per period. A wider window gives a more stable seasonal pattern.
    trend_window, low_pass_window : int, optional
        Loess windows of the trend and of the low-pass filter, in steps.
    seasonal_degree, trend_degree : int
        Degrees of the local polynomials.
    inner_passes, outer_passes : int, optional
        Number of iterations of the inner loop and of the robustness loop.
    threads : int, optional
        Number of threads. By default, all cores.
    **options
        Options of `read`.

    Returns
    -------
    Components
        `trend`, `season` (or `season_P` for each period P), `remainder`, `adjusted` and, if `robust`, `weight`.

    References
    ----------
    Cleveland, Cleveland, McRae and Terpenning (1990). STL: a seasonal-trend decomposition procedure based on
    loess. Journal of Official Statistics 6(1).

    Examples
    --------
    >>> import skedast as sk
    >>> list(sk.stl(sk.simulate_ar(60, seed=0), season=12).columns)
    ['trend', 'season', 'remainder', 'adjusted']
    """
    validate_boolean("robust", robust)
    seasonal_windows = (
        ()
        if seasonal_window is None
        else tuple(validate_positive_integers("seasonal_window", seasonal_window, MAX_WINDOW))
    )
    config = STLConfig(
        robust,
        seasonal_windows,
        trend_window,
        low_pass_window,
        seasonal_degree,
        trend_degree,
        inner_passes,
        outer_passes,
    )
    raw_panel = read(data, **options)
    periods = sorted({round(season) for season in raw_panel.seasons})
    names = [f"season_{period}" if len(periods) > 1 else "season" for period in periods]

    def decompose_block(block: Panel) -> dict[str, FloatArray]:
        ragged = Ragged(block.offsets)
        steps = get_local_time_steps(block, block.series_indices, ragged.step_indices)
        trend, seasons, weights = decompose_stl_local_time(block.values, ragged, steps, periods, config)
        adjusted = block.values - seasons.sum(axis=0)
        columns = {"trend": trend, **dict(zip(names, seasons, strict=True))}
        columns |= {"remainder": adjusted - trend, "adjusted": adjusted}
        return columns | ({"weight": weights} if robust else {})

    with use_threads(threads):
        columns = map_blocks(mask_invalid_series(raw_panel), decompose_block, "Decomposing")
    season_counts, flags = count_supported_periods(raw_panel.observed, periods), np.zeros(len(raw_panel), np.int64)
    return _build_decomposition("Robust STL" if robust else "STL", raw_panel, columns, season_counts, flags, flags > 0)


def _build_decomposition(
    title: str,
    raw_panel: Panel,
    columns: dict[str, FloatArray],
    season_counts: IntArray,
    flags: IntArray,
    is_ratio: BoolArray,
) -> Components:
    """Return the result, given in `season_counts` the number of periods that each series is long enough for."""
    panel, seasons = mask_invalid_series(raw_panel), [name for name in columns if name.startswith("season")]

    def compute_strengths() -> dict[str, FloatArray]:
        ragged, ratio_mask = Ragged(panel.offsets), panel.repeat_per_value(is_ratio)
        is_estimable, statistics = (panel.observed > MAX_SHORT_SERIES_LENGTH) & (panel.minima < panel.maxima), {}

        def to_additive_scale(values: FloatArray) -> FloatArray:
            return np.log(values, out=values.copy(), where=ratio_mask)

        values, remainder = to_additive_scale(panel.values), to_additive_scale(columns["remainder"])
        for min_season_count, name in enumerate(["trend", *seasons]):
            strength = compute_component_strength(ragged, values, to_additive_scale(columns[name]), remainder)
            statistics[f"{name}_strength"] = np.where(
                is_estimable & (season_counts >= min_season_count), strength, np.nan
            )
        return statistics

    flags = flags | mask_to_flags(Flag.INSUFFICIENT_DATA, panel.observed <= MAX_SHORT_SERIES_LENGTH)
    flags |= mask_to_flags(Flag.SEASON_DROPPED, season_counts < len(seasons))
    flags |= mask_to_flags(Flag.MISSING_IMPUTED, panel.observed < panel.lengths)
    flags = add_data_flags(raw_panel, flags)
    return Components(title, panel, columns, flags, "stacked", "adjusted", compute_strengths, ("trend", "adjusted"))


def histogram(
    data: DataLike,
    *,
    start: TimestampLike | None = None,
    before: TimestampLike | None = None,
    last: int | None = None,
    bins: int | None = None,
    threads: int | None = None,
    **options: Unpack[ReadOptions],
) -> Histogram:
    """Compute a histogram of each series, and suggest a distribution family.

    Parameters
    ----------
    data : path, DataFrame, array or Panel
        The series, in any form that `read` accepts.
    start, before : str, date, datetime or int, optional
        Use only the times from `start` (inclusive) to `before` (exclusive).
    last : int, optional
        Use only this many of the latest values in that range.
    bins : int, optional
        Number of bins. By default, selected from the data.
    threads : int, optional
        Number of threads. By default, all cores.
    **options
        Options of `read`.

    Returns
    -------
    Histogram
        Bin counts. `summary()` gives the moments and the suggested family.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.histogram(sk.simulate_white_noise(100, seed=0), last=40, bins=5).to_frame()["count"].sum()
    40
    """
    count = None if bins is None else validate_integer("bins", bins, 1, MAX_BINS)
    panel = read(data, **options)
    starts, stops = np.zeros_like(panel.lengths), panel.lengths
    if start is not None:
        starts = parse_time_position(panel.calendar, "start", start) - panel.starts
    if before is not None:
        stops = np.minimum(stops, parse_time_position(panel.calendar, "before", before) - panel.starts)
    if last is not None:
        starts = np.maximum(starts, stops - validate_integer("last", last, 1, MAX_VALUE_COUNT))
    panel = slice_series(panel, starts, stops, "window", f"`{start=}` with `{before=}`")
    with use_threads(threads):
        return build_histogram(mask_invalid_series(panel), count, add_data_flags(panel))
