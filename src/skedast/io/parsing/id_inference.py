"""Infer the id columns: those that leave each series with one row per time."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from skedast.io.parsing.column_keywords import tokenize_name

ID_NAME_PATTERN = re.compile(r"(?i)(^|[\W_])(id|key|code|series|store|shop|item|sku|product|ticker|symbol)$")
TRANSACTION_KEYWORDS = {"order", "invoice", "receipt", "transaction", "line", "event", "session", "customer", "user"}
SPACING_TOLERANCE, MIN_EVEN_FRACTION, MIN_SHARED_TIME_RATIO = 0.25, 0.6, 1.25
# Per series that an id column adds. A column that resolves fewer duplicates is a value or a comment.
MIN_DUPLICATES_RESOLVED = 2
SAMPLING_ROW_THRESHOLD, SAMPLED_TIME_COUNT = 1_000_000, 24
MIN_SOURCE_ROWS, MAX_SOURCE_FRACTION = 5, 0.8
MIN_NUMERIC_ID_DENSITY = 0.25
MAX_DUPLICATE_FRACTION = 0.05  # of the rows; above it, numeric columns are ids only by name


class KeyCardinality(NamedTuple):
    series_count: int
    key_count: int  # distinct pairs of series and time


def is_id_name(name: str) -> bool:
    return ID_NAME_PATTERN.search(name) is not None


def infer_ids(times: pl.Series, candidates: list[pl.Series], numeric: Collection[str]) -> list[str]:
    if not candidates:
        return []
    if len(times) > SAMPLING_ROW_THRESHOLD:
        # Duplicates occur only within a time, so a sample of times usually determines the ids.
        sampled_times = times.gather(np.random.default_rng(0).integers(len(times), size=SAMPLED_TIME_COUNT))
        rows = times.is_in(sampled_times.implode()).arg_true()
        ids, duplicate_count = _select_id_columns(
            times.gather(rows), [column.gather(rows) for column in candidates], numeric
        )
        if ids and not duplicate_count and (len(ids) == len(candidates) or not set(ids) & set(numeric)):
            return ids
    if times.n_unique() == len(times):
        return [column.name for column in candidates if _is_id_for_unique_times(column, times, numeric)][:1]
    return _select_id_columns(times, candidates, numeric)[0]


def infer_resampled_ids(
    times: pl.Series, candidates: list[pl.Series], numeric: Collection[str], is_measurement: bool
) -> list[str]:
    """Infer ids like `infer_ids`, for `times` that may be irregular.

    Rows of an event log rarely share a time, so there a column is an id only by its name; or, if `is_measurement`,
    because it labels the sources of the measurements.
    """
    is_measurement &= not any(TRANSACTION_KEYWORDS.intersection(tokenize_name(column.name)) for column in candidates)
    candidates = [column for column in candidates if not _is_transaction_id(column, times)]
    ids = infer_ids(times, candidates, numeric)
    if has_round_times(times) and len(times) >= MIN_SHARED_TIME_RATIO * times.n_unique():
        return ids
    columns = {column.name: column for column in candidates}
    named = [name for name in columns if is_id_name(name) and not columns[name].has_nulls()]
    labels = [name for name in columns if name not in numeric or name in named]
    for names in (ids, named, *([name] for name in labels), labels):
        if is_evenly_spaced(times, [columns[name] for name in names]):
            return names
    sources = [name for name in labels if is_measurement and _is_source_label(columns[name])]
    return named if any(columns[name].n_unique() > 1 for name in named) else [*named, *sources[:1]]


def _is_source_label(column: pl.Series) -> bool:
    """Return whether `column` splits the rows into large groups, unlike a comment or a rarely set flag."""
    if column.has_nulls() or column.dtype == pl.Boolean:
        return False
    counts = column.unique_counts().to_numpy()
    return bool(np.median(counts) >= MIN_SOURCE_ROWS and counts.max() <= MAX_SOURCE_FRACTION * len(column))


def _is_transaction_id(column: pl.Series, times: pl.Series) -> bool:
    """Return whether `column` identifies orders or customers rather than series."""
    is_named = is_id_name(column.name) and bool(TRANSACTION_KEYWORDS & set(tokenize_name(column.name)))
    if (distinct_count := column.n_unique()) == 1 or not (is_named or 2 * distinct_count > len(times)):
        return False
    return not is_evenly_spaced(times, [column])


def has_round_times(times: pl.Series) -> bool:
    """Return whether all `times` are integers, dates or multiples of 5 minutes."""
    return not isinstance(times.dtype, pl.Datetime) or (times.dt.epoch("ms") % 300_000 == 0).all()


def is_evenly_spaced(times: pl.Series, ids: Sequence[pl.Series] = ()) -> bool:
    """Return whether most intervals between the times of each series are close to the median interval."""
    frame = pl.DataFrame([*ids, times.to_physical()]).sort(times.name)
    interval = pl.col(times.name).diff()
    intervals = frame.select(interval.over([column.name for column in ids]) if ids else interval).to_series()
    steps = intervals.drop_nulls().to_numpy()
    if 2 * len(steps) < len(times):
        return False
    median = np.median(steps)
    return bool(np.mean(np.abs(steps - median) < SPACING_TOLERANCE * median) >= MIN_EVEN_FRACTION)


def _select_id_columns(
    times: pl.Series, candidates: list[pl.Series], numeric: Collection[str]
) -> tuple[list[str], int]:
    """Select ids by forward selection on `compute_gain`, then backward elimination.

    Return their names, and the number of rows that still have a duplicate key.
    """
    time_count = times.n_unique()
    hashes = {column.name: column.hash(index + 1) for index, column in enumerate(candidates)}
    time_hashes = times.hash(0)
    cache: dict[tuple[str, ...], KeyCardinality] = {(): KeyCardinality(1, time_count)}

    def count_keys(names: list[str]) -> KeyCardinality:
        key = tuple(sorted(names))
        if key not in cache:
            series = hashes[key[0]]
            for name in key[1:]:
                series = series ^ hashes[name]
            cache[key] = KeyCardinality(series.n_unique(), (series ^ time_hashes).n_unique())
        return cache[key]

    def compute_gain(name: str, others: list[str]) -> float:
        """Return the number of duplicates that `name` resolves per added series, or 0 if that is too few."""
        before, after = count_keys(others), count_keys([*others, name])
        gain = (after.key_count - before.key_count) / max(after.series_count - before.series_count, 1)
        if is_id_name(name):
            return gain if 2 * after.series_count <= len(times) or name not in numeric else 0.0
        if name in numeric:
            is_regular = gain >= MIN_NUMERIC_ID_DENSITY * min(time_count, before.key_count / before.series_count)
            return gain if is_regular and gain >= MIN_DUPLICATES_RESOLVED else 0.0
        return gain if gain >= MIN_DUPLICATES_RESOLVED or not others else 0.0

    ids: list[str] = []
    while count_keys(ids).key_count < len(times) and len(ids) < len(hashes):
        remaining = [name for name in hashes if name not in ids]
        best = max(remaining, key=lambda name: (compute_gain(name, ids), is_id_name(name), name not in numeric))
        if not compute_gain(best, ids):
            break
        ids.append(best)
    for name in ids[:-1]:
        others = [other for other in ids if other != name]
        if not compute_gain(name, others):
            ids = others
    if len(times) - count_keys(ids).key_count > MAX_DUPLICATE_FRACTION * len(times):
        # In a transaction log, a quantity column also resolves some duplicates.
        ids = [name for name in ids if name not in numeric or is_id_name(name)]
    return [name for name in hashes if name in ids], len(times) - count_keys(ids).key_count


def _is_id_for_unique_times(column: pl.Series, times: pl.Series, numeric: Collection[str]) -> bool:
    """Return whether `column` identifies a single series, or several series with disjoint times."""
    if column.has_nulls() or column.dtype == pl.Boolean:
        return False
    if not is_id_name(column.name):
        return column.name not in numeric and column.n_unique() == 1
    distinct_count = column.n_unique()
    if column.name in numeric:
        return distinct_count == 1
    return distinct_count == 1 or 2 * distinct_count <= len(times)
