"""Per-series status flags and their messages."""

import warnings
from collections.abc import Sequence
from enum import IntFlag, auto
from typing import NamedTuple

import numpy as np
import polars as pl

from skedast.data.panel import Panel
from skedast.errors import InputError, SeriesWarning, format_count, format_names
from skedast.numerics.arrays import BoolArray, IntArray

MAX_SHORT_SERIES_LENGTH = 5  # no parameter is estimated from this many values or fewer
MAX_LISTED_SERIES = 3  # per note
MAX_VALUE_MAGNITUDE = 1e100  # so that squares stay finite


class Flag(IntFlag):
    """The conditions that a series can have, in descending order of severity."""

    NO_VALUES = auto()
    OUT_OF_RANGE = auto()
    CONSTANT = auto()
    SHORT = auto()
    INSUFFICIENT_DATA = auto()
    NOT_CONVERGED = auto()
    NOT_MIXED = auto()
    FALLBACK_MODEL = auto()
    CONSTANT_VARIANCE = auto()
    UNTRANSFORMED = auto()
    ADDITIVE = auto()
    SEASON_DROPPED = auto()
    COVARIATE_DROPPED = auto()
    OUTLIERS = auto()
    LEVEL_SHIFT = auto()
    NONPOSITIVE_AFTER_FIT = auto()
    SHIFTED = auto()
    HAS_MISSING = auto()
    MISSING_IMPUTED = auto()
    ENDS_EARLY = auto()
    NONSTATIONARY = auto()
    HEAVY_TAILS = auto()
    NEW = auto()  # never combined with another flag
    FUTURE_IMPUTED = auto()
    PARTIAL_PERIOD = auto()
    ZERO_RUN = auto()
    LAUNCH = auto()
    RUNNING_TOTAL = auto()


FAILURE_FLAGS = Flag.NO_VALUES | Flag.OUT_OF_RANGE
FLAG_DESCRIPTIONS = {
    Flag.NO_VALUES: ("failed", "every value is missing"),
    Flag.OUT_OF_RANGE: ("failed", "the values' magnitude is not between 1e-100 and 1e100"),
    Flag.NEW: ("new", "no history, so it is forecast from similar series, with wider intervals"),
    Flag.CONSTANT: ("constant", "every value is the same"),
    Flag.SHORT: (
        "short",
        f"at most {MAX_SHORT_SERIES_LENGTH} values, so the model is simple and the interval width is approximate",
    ),
    Flag.INSUFFICIENT_DATA: ("short", "too few values for this calculation, so its results are approximate or missing"),
    Flag.NOT_CONVERGED: ("not converged", "the optimizer stopped before it converged"),
    Flag.NOT_MIXED: ("not mixed", "the chains disagree, diverge or are too short; increase the number of draws"),
    Flag.FALLBACK_MODEL: ("simplified", "the requested form needs positive values, or more values"),
    Flag.CONSTANT_VARIANCE: ("simplified", "too few errors for a variance model, so the variance is constant"),
    Flag.UNTRANSFORMED: ("simplified", "not transformed, because the values are negative, constant or too few"),
    Flag.ADDITIVE: ("simplified", "additive, because ratios need positive values and a positive trend"),
    Flag.SEASON_DROPPED: ("simplified", "too few cycles to estimate the season, so it is left out"),
    Flag.COVARIATE_DROPPED: ("simplified", "a covariate is constant or redundant, so its effect is left empty"),
    Flag.OUTLIERS: ("flagged", "an outlier is treated as missing"),
    Flag.LEVEL_SHIFT: ("flagged", "the level shifted, so the earlier values are moved to the new one"),
    Flag.PARTIAL_PERIOD: (
        "flagged",
        "the last value is far below its forecast and looks like a partial period, so it is treated as missing",
    ),
    Flag.ZERO_RUN: ("flagged", "ends in an improbable run of zeros, which may continue"),
    Flag.LAUNCH: ("flagged", "was launched recently, so the zeros before that are ignored"),
    Flag.NONSTATIONARY: (
        "flagged",
        'each value stays near the last, which a constant mean ignores; for prices use `returns="log"`, '
        "and otherwise a `model` such as ets with `variance`",
    ),
    Flag.HEAVY_TAILS: (
        "flagged",
        "the errors' tails are so heavy, or so many errors are equal, that the interval widths are unreliable",
    ),
    Flag.NONPOSITIVE_AFTER_FIT: ("flagged", "fitted on positive values, but a later one is not"),
    Flag.SHIFTED: ("flagged", "shifted before the transform, because it has zeros or near-zeros"),
    Flag.HAS_MISSING: ("flagged", "has missing values, and a result that needs one is empty"),
    Flag.MISSING_IMPUTED: ("flagged", "has missing values, which were filled for the fit and have no remainder"),
    Flag.FUTURE_IMPUTED: ("flagged", "a known covariate is missing in the horizon, and is imputed"),
    Flag.RUNNING_TOTAL: ("flagged", "a running total, so its increments are forecast and then summed"),
    Flag.ENDS_EARLY: ("flagged", "ends before the others, and is forecast from its own end"),
}


def mask_to_flags(flag: Flag, mask: BoolArray) -> IntArray:
    return np.where(mask, int(flag), 0)


def compute_data_flags(panel: Panel, end: int | None = None, allows_new: bool = False) -> IntArray:
    """Return the flags of each series that depend only on the data. For a block, `end` is that of the full panel.

    With `allows_new`, a series in `Panel.is_new` has not failed.
    """
    magnitude = np.fmax(panel.maxima, -panel.minima)
    failed = mask_to_flags(Flag.NO_VALUES, panel.observed == 0)
    failed |= mask_to_flags(
        Flag.OUT_OF_RANGE, (magnitude > MAX_VALUE_MAGNITUDE) | ((magnitude > 0) & (magnitude < 1 / MAX_VALUE_MAGNITUDE))
    )
    flags = mask_to_flags(Flag.CONSTANT, (panel.minima == panel.maxima) & (panel.observed > 1))
    flags |= mask_to_flags(Flag.SHORT, panel.observed <= MAX_SHORT_SERIES_LENGTH)
    flags |= mask_to_flags(Flag.ENDS_EARLY, panel.ends < (panel.ends.max() if end is None else end))
    return np.where(panel.is_new & allows_new, int(Flag.NEW), np.where(failed, failed, flags))


def merge_flags(data_flags: IntArray, other_flags: IntArray | int) -> IntArray:
    """Return the union of the flags, except that a failed or new series keeps only `data_flags`."""
    return np.where(data_flags & (FAILURE_FLAGS | Flag.NEW), data_flags, data_flags | other_flags)


def mask_invalid_series(panel: Panel) -> Panel:
    """Return `panel` with NaN for all values of each series that is flagged OUT_OF_RANGE."""
    is_invalid = compute_data_flags(panel) & Flag.OUT_OF_RANGE > 0
    if not is_invalid.any():
        return panel
    return panel.with_values(np.where(panel.repeat_per_value(is_invalid), np.nan, panel.values), has_true_zero=True)


def build_status_columns(flags: IntArray) -> dict[str, pl.Series]:
    distinct, index = np.unique(flags, return_inverse=True)
    descriptions = [[FLAG_DESCRIPTIONS[flag] for flag in Flag(bits)] for bits in distinct.tolist()]
    statuses = [pairs[0][0] if pairs else "ok" for pairs in descriptions]
    reasons = ["; ".join(reason for _, reason in pairs) for pairs in descriptions]
    return {"status": pl.Series(statuses).gather(index), "reason": pl.Series(reasons).gather(index)}


class FlaggedSeries(NamedTuple):
    """The number of series that have a flag, and the first MAX_LISTED_SERIES of their names."""

    series_count: int
    first_names: tuple[str, ...]


def summarize_flags(panel: Panel, flags: IntArray) -> dict[Flag, FlaggedSeries]:
    present = Flag(int(np.bitwise_or.reduce(flags, initial=0)))
    indices = {flag: np.flatnonzero(flags & flag) for flag in present}
    return {
        flag: FlaggedSeries(len(series), tuple(map(panel.get_series_name, series[:MAX_LISTED_SERIES])))
        for flag, series in indices.items()
    }


def format_status_messages(panel: Panel, flags: IntArray) -> tuple[str, ...]:
    return format_flag_summaries([summarize_flags(panel, flags)])


def report_failures(notes: Sequence[str], source: str, all_failed: bool, stacklevel: int) -> None:
    """Raise InputError with `notes` if `all_failed`; otherwise issue a SeriesWarning."""
    if all_failed:
        raise InputError(f"In {source}: {' '.join(notes)} Check `target` and its units.")
    warnings.warn(" ".join(notes), SeriesWarning, stacklevel=stacklevel + 1)


def format_flag_summaries(blocks: Sequence[dict[Flag, FlaggedSeries]]) -> tuple[str, ...]:
    """Return one note per flag, with the count and the first names of its series over all `blocks`."""
    notes = []
    for flag in Flag:
        summaries = [block[flag] for block in blocks if flag in block]
        if total := sum(summary.series_count for summary in summaries):
            names = format_names([name for summary in summaries for name in summary.first_names][:MAX_LISTED_SERIES])
            names += f" and {total - MAX_LISTED_SERIES:,} more" * (total > MAX_LISTED_SERIES)
            notes.append(
                f"{format_count(total, 'series')} {FLAG_DESCRIPTIONS[flag][0]} ({names}): {FLAG_DESCRIPTIONS[flag][1]}."
            )
    return tuple(notes)
