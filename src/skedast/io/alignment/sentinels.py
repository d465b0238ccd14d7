"""Sentinels: numbers such as -9999 that denote a missing value."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from skedast.data.covariates import Covariate
from skedast.data.panel import ResamplingConfig
from skedast.errors import format_count, format_names
from skedast.io.partition_consensus import reduce_across_partitions, sum_across_partitions
from skedast.numerics.arrays import FloatArray

ALL_NINES_VALUES = (999, 999.9, 999.99, 9_999, 9_999.9, 9_999.99, 99_999, 999_999, 9_999_999)
COMMON_SENTINELS = frozenset([*ALL_NINES_VALUES, *(-code for code in (99, 99.9, 99.99, *ALL_NINES_VALUES, 32_768))])
POSITIVE_SENTINEL_RATIO = 10  # to the largest other magnitude; a positive candidate could be a price
# Scientific formats mark missing values with one or two very large 32-bit floats.
MIN_FILL_VALUE, MAX_FILL_VALUE, FILL_VALUE_RATIO, MAX_DISTINCT_FILL_VALUES = 1e20, 3.5e38, 1e8, 4


class SentinelStatistics(NamedTuple):
    """A column's candidate sentinels, and the range of its other values."""

    candidates: frozenset[float] = frozenset()
    minimum: float = np.nan
    maximum: float = np.nan

    @staticmethod
    def from_values(values: FloatArray) -> SentinelStatistics:
        extremes = float(np.fmin.reduce(values, initial=np.nan)), float(np.fmax.reduce(values, initial=np.nan))
        # Rounded, since a 32-bit float cannot represent 999.9 exactly.
        if not any(
            round(value, 2) in COMMON_SENTINELS or MIN_FILL_VALUE <= abs(value) <= MAX_FILL_VALUE for value in extremes
        ):
            return SentinelStatistics(frozenset(), *extremes)
        unique = np.unique(values[~np.isnan(values)])
        is_fill = (np.abs(unique) >= MIN_FILL_VALUE) & (np.abs(unique) <= MAX_FILL_VALUE)
        is_candidate = np.isin(np.round(unique, 2), list(COMMON_SENTINELS)) | (
            is_fill & (is_fill.sum() <= MAX_DISTINCT_FILL_VALUES)
        )
        others = unique[~is_candidate].tolist() or [np.nan]
        return SentinelStatistics(frozenset(unique[is_candidate].tolist()), others[0], others[-1])

    @staticmethod
    def merge(parts: Sequence[SentinelStatistics]) -> SentinelStatistics:
        candidates, minima, maxima = zip(*parts, strict=True)
        return SentinelStatistics(frozenset().union(*candidates), np.fmin.reduce(minima), np.fmax.reduce(maxima))

    def detect_sentinels(self, has_prices: bool = False) -> tuple[float, ...]:
        """Return the candidates that are outliers. With `has_prices`, only fill values and integers <= -999 can be."""
        low, high = self.minimum, self.maximum

        def is_outlier(value: float) -> bool:
            if abs(value) >= MIN_FILL_VALUE:
                return abs(value) > FILL_VALUE_RATIO * max(high, -low)
            if has_prices and (value > -ALL_NINES_VALUES[0] or value % 1):
                return False
            if value > 0:
                return value > POSITIVE_SENTINEL_RATIO * max(high, -low)
            return low - value > high - low or (low >= 0 and value <= -ALL_NINES_VALUES[0])

        return tuple(sorted(filter(is_outlier, self.candidates))) if low < high else ()


def select_numeric_columns(
    values: Iterable[FloatArray], targets: Sequence[str], covariates: Sequence[Covariate]
) -> list[tuple[str, FloatArray]]:
    """Return (name, column) for the targets and numeric covariates. `values` has the targets first."""
    names = [*targets, *(covariate.name if covariate.kind == "numeric" else None for covariate in covariates)]
    return [(name, column) for name, column in zip(names, values, strict=True) if name is not None]


def mask_sentinels(
    columns: Sequence[tuple[str, FloatArray]],
    sentinels: Sequence[float] | None,
    history: Sequence[SentinelStatistics] = (),
    resampling: ResamplingConfig | None = None,
) -> list[str]:
    """Replace `sentinels` in `columns` with NaN, in place, and return a note if there were any.

    If `sentinels` is None, they are inferred for each column from its values and its statistics in `history`.
    """

    def compute_statistics() -> list[SentinelStatistics]:
        statistics = [SentinelStatistics.from_values(values) for _, values in columns]
        return _merge_by_column([statistics, history]) if history else statistics

    def detect_by_column(statistics: list[SentinelStatistics]) -> list[tuple[float, ...]]:
        return [column.detect_sentinels(bool(resampling and resampling.sums_transactions)) for column in statistics]

    by_column = [sentinels] * len(columns)
    if sentinels is None:
        by_column = reduce_across_partitions("sentinel values", compute_statistics, _merge_by_column, detect_by_column)
    count = 0
    for (_, values), codes in zip(columns, by_column, strict=True):
        if codes:
            is_sentinel = np.isin(values, codes)
            count, values[is_sentinel] = count + int(is_sentinel.sum()), np.nan
    if not (count := sum_across_partitions("sentinel cells", count)):
        return []
    code_text = " or ".join(dict.fromkeys(f"{code:.7g}" for codes in by_column for code in codes or ()))
    prefix = f"Took {format_count(count, 'value')} of {code_text}"
    if sentinels is not None:
        return [f"{prefix} as missing."]
    names = format_names((name for (name, _), codes in zip(columns, by_column, strict=True) if codes), 4)
    return [f'{prefix} in {names} as missing. If they are real, pass `missing="none"`.']


def _merge_by_column(parts: Sequence[Sequence[SentinelStatistics]]) -> list[SentinelStatistics]:
    return [SentinelStatistics.merge(column) for column in zip(*parts, strict=True)]
