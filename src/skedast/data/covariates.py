"""Covariate metadata, future covariate values and their encoding as regressors."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import polars as pl

from skedast.data.events import EventSchedule
from skedast.numerics.arrays import FloatArray, IntArray

MAX_CATEGORIES = 200
SIGNS = {"negative": -1, "positive": 1}


@dataclass(frozen=True)
class Covariate:
    """A covariate's metadata. Its values are stored as floats: unchanged, as 0 and 1, or as category indices."""

    name: str
    is_known: bool  # over the forecast horizon
    kind: Literal["numeric", "boolean", "categorical"]
    categories: tuple[str, ...] = ()
    events: EventSchedule | None = field(default=None, repr=False)  # if the calendar determines the values
    sign: int = 0  # -1 or 1: the forecast must not rise, or not fall, as the value rises; 0: unconstrained

    def decode(self, values: FloatArray) -> pl.Series:
        column = pl.Series(self.name, values, nan_to_null=True)
        if self.kind == "categorical":
            return pl.Series(self.name, self.categories).gather(column.cast(pl.UInt32))
        return column.cast(pl.Boolean) if self.kind == "boolean" else column


@dataclass(frozen=True)
class FutureCovariates:
    """The values of the known covariates after the history, one entry per series and position."""

    source: str  # for messages
    series: IntArray
    positions: IntArray
    values: FloatArray  # (known covariate, row); NaN for events


@dataclass(frozen=True)
class ImputedCovariates:
    """One imputation of the known covariates, for each of several forecast origins."""

    series: IntArray
    positions: IntArray  # of each origin's first step
    values: FloatArray  # (known covariate, origin, step)
    cache: dict[Hashable, Any]  # shared by all imputations, for estimates to keep what depends only on the history

    def fill_missing(self, values: FloatArray, series: IntArray, positions: IntArray) -> None:
        """Replace NaN in `values` (known covariate, origin, step) in place, at the origins that match."""
        imputed_keys, keys = (self.series << 32) + self.positions, (series << 32) + positions
        _, imputed_rows, rows = np.intersect1d(imputed_keys, keys, return_indices=True)
        steps = slice(min(values.shape[2], self.values.shape[2]))
        current = values[:, rows, steps]
        values[:, rows, steps] = np.where(np.isnan(current), self.values[:, imputed_rows, steps], current)


def get_term_signs(covariates: tuple[Covariate, ...], term_names: Iterable[str]) -> IntArray:
    """Return the sign constraint (-1, 0 or 1) of each term. A constrained covariate is one term, of the same name."""
    signs = {covariate.name: covariate.sign for covariate in covariates}
    return np.array([signs.get(name, 0) for name in term_names], np.int64)


def encode_covariates(covariates: tuple[Covariate, ...], values: FloatArray) -> dict[str, FloatArray]:
    """Return regressors by name: one per covariate, per category after the first (dummy coding), or per event."""
    terms = {}
    for covariate, column in zip(covariates, values, strict=True):
        if (events := covariate.events) and events.names:
            codes = np.nan_to_num(column, nan=len(events.name_sets)).astype(np.intp)
            for name in events.names:
                by_code = np.array([*(name in names for names in events.name_sets), np.nan])
                terms[covariate.name if name == covariate.name else f"{covariate.name}={name}"] = by_code[codes]
            continue
        if len(covariate.categories) < 2:
            terms[covariate.name] = column
        for code, category in enumerate(covariate.categories[1:], start=1):
            terms[f"{covariate.name}={category}"] = np.where(np.isnan(column), np.nan, column == code)
    return terms
