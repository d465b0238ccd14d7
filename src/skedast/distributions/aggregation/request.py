"""`AggregateRequest`: the parsed `by` and `weights` of an aggregation."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from skedast.data.panel import Panel
from skedast.errors import MAX_LISTED_NAMES, InputError, format_names, make_unknown_name_error
from skedast.io.read_options import DataLike
from skedast.io.series_keys import build_key_frame, join_series_values, parse_series_mapping
from skedast.io.table import Table
from skedast.io.table_readers import read_table
from skedast.numerics.arrays import FloatArray

type GroupingLike = str | Iterable[str]
type WeightsLike = Mapping[Any, float] | DataLike

ALL_SERIES = "all"
WEIGHT_COLUMN_NAMES = ("weight", "weights")


@dataclass(frozen=True)
class AggregateRequest:
    keyword: str  # the parameter that gave `names`
    names: tuple[str, ...]
    weights: dict[str, float] | Table | FloatArray | None = None  # a dict is keyed by series name

    def validate_series(self, panel: Panel) -> None:
        """Raise InputError for an unknown column or series, before the cost of a fit."""
        self.select_keys(panel)
        self.match_weights(panel)

    def select_keys(self, panel: Panel) -> pl.DataFrame:
        """Return the group key of each series, which has no columns for the sum of all series."""
        keys, names = build_key_frame(panel), []
        for text in self.names:
            names += [text] if text in keys.columns else [part.strip() for part in text.split(",")]
        if names == [ALL_SERIES] and ALL_SERIES not in keys.columns:
            return pl.DataFrame()
        for name in names:
            if name not in keys.columns:
                advice = (
                    f"The id columns and static covariates are {format_names(keys.columns) or 'none'}. "
                    "To group by another column, name it with `static`."
                )
                raise make_unknown_name_error("column", name, keys.columns, self.keyword, advice=advice)
        columns = [
            keys[name] if name in panel.ids.columns else _restore_integers(keys[name]) for name in dict.fromkeys(names)
        ]
        return pl.DataFrame(columns or None)

    def match_weights(self, panel: Panel) -> FloatArray:
        """Return each series' weight, which is 0 if it is not listed. An unknown series raises InputError."""
        if self.weights is None:
            return np.ones(len(panel))
        if isinstance(self.weights, np.ndarray):
            return self.weights
        if isinstance(self.weights, Table):
            weights = np.nan_to_num(join_series_values(self.weights, panel, WEIGHT_COLUMN_NAMES, is_strict=True))
        else:
            names = [panel.get_series_name(series) for series in range(len(panel))]
            for name in sorted(self.weights.keys() - set(names))[:1]:
                raise make_unknown_name_error("series", name, names, "weights", max_count=MAX_LISTED_NAMES)
            weights = np.array([self.weights.get(name, 0) for name in names], float)
        for series in np.flatnonzero(~(np.abs(weights) < 1e100))[:1]:
            name = panel.get_series_name(series)
            raise InputError(f"`weights` must be finite, got {weights[series]:g} for series {name!r}.")
        if not weights.any():
            raise InputError("`weights` must have a nonzero value for at least one series.")
        return weights


def _restore_integers(column: pl.Series) -> pl.Series:
    """Return a static covariate, which is stored as floats, as integers if every value is one."""
    is_integer = column.dtype.is_float() and ((column == column.round()) & (column.abs() < 2**53)).all()
    return column.cast(pl.Int64) if is_integer else column


def parse_aggregate_request(by: GroupingLike | None, weights: WeightsLike | None, keyword: str) -> AggregateRequest:
    """Parse `by`, the parameter `keyword`, and `weights`: a mapping from series ids, or a table or its path."""
    names = [] if by is None else list(by) if isinstance(by, Iterable) and not isinstance(by, str) else [by]
    if isinstance(by, Mapping) or not all(isinstance(name, str) for name in names):
        raise InputError(f"`{keyword}` must be {ALL_SERIES!r}, a column name or a list of column names, got {by!r}.")
    if weights is None or (mapping := parse_series_mapping(weights, "weights", "a number")) is not None:
        return AggregateRequest(keyword, tuple(names), None if weights is None else mapping)
    if isinstance(weights, list | tuple | np.ndarray | float | int):
        raise InputError(f"`weights` must be a dict by series id, a data frame or a file, got {weights!r}.")
    return AggregateRequest(
        keyword, tuple(names), read_table(weights, "`weights`", keyword="weights").drop_empty_rows()
    )
