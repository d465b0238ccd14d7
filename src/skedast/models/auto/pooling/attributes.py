"""Attributes by which series are similar: id columns and their parts, static covariates and covariate means."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from skedast.data.ids import normalize_id_text
from skedast.data.panel import Panel
from skedast.numerics.arrays import FloatArray, IntArray

MAX_ID_PARTS = 4
BIN_COUNT, BANDWIDTH = 32, 2.0  # for a numeric attribute; the bandwidth is in bins
MISSING_CODE = -1


@dataclass(frozen=True)
class Attribute:
    """An encoding of one column as integers, with MISSING_CODE for a null or an unseen category."""

    levels: pl.Series  # the categories, or the sorted edges of the bins
    is_ordered: bool

    @staticmethod
    def from_column(column: pl.Series) -> Attribute:
        """Treat a float column as ordered, and any other as categorical."""
        values = column.drop_nulls()
        if not column.dtype.is_float() or not len(values):
            return Attribute(values.unique().sort(), False)
        edges = np.quantile(values.to_numpy(), np.linspace(0, 1, BIN_COUNT + 1)[1:-1])
        return Attribute(pl.Series(edges), True)

    @property
    def code_count(self) -> int:
        return len(self.levels) + self.is_ordered

    def encode(self, column: pl.Series) -> IntArray:
        if not self.is_ordered:
            codes = column.replace_strict(self.levels, np.arange(len(self.levels)), default=MISSING_CODE)
            return codes.fill_null(MISSING_CODE).cast(pl.Int64).to_numpy()
        edges, values = self.levels.to_numpy(), column.to_numpy()
        middle = (np.searchsorted(edges, values) + np.searchsorted(edges, values, "right")) // 2  # of tied edges
        return np.where(np.isnan(values), MISSING_CODE, middle)

    def compute_similarity(self, first: IntArray, second: IntArray) -> FloatArray:
        """Return a kernel weight from 0 to 1 for each pair of codes."""
        weights = np.exp(-0.5 * ((first - second) / BANDWIDTH) ** 2) if self.is_ordered else 1.0 * (first == second)
        return weights * (first != MISSING_CODE) * (second != MISSING_CODE)

    def sum_similar(self, codes: IntArray, values: FloatArray) -> FloatArray:
        """Return the kernel-weighted sums of the rows of `values` for each code, then zeros for MISSING_CODE."""
        sums = np.zeros((self.code_count + 1, values.shape[1]))
        np.add.at(sums, codes, values)
        sums[MISSING_CODE] = 0
        if self.is_ordered:
            grid = np.arange(self.code_count)
            sums[:-1] = self.compute_similarity(grid[:, None], grid) @ sums[:-1]
        return sums


def build_attribute_columns(panel: Panel, series: IntArray) -> list[pl.Series]:
    """Return the attribute values of `series`. An id such as "FOODS_1_004" also gives its parts and its prefixes."""
    columns = []
    for column in panel.ids[series] if panel.ids.width else ():
        text = normalize_id_text(column)
        parts = text.str.extract_all(r"[\p{L}\p{N}]+")
        columns += [text, *(parts.list.get(index, null_on_oob=True) for index in range(MAX_ID_PARTS))]
        columns += [parts.list.head(count).list.join("_") for count in range(2, MAX_ID_PARTS)]
    for covariate, values in zip(panel.static, panel.static_values, strict=False):
        column = covariate.decode(values[series])
        # A number may be a quantity or a code, so it is offered as both.
        columns += [column.cast(pl.String), *[column] * (covariate.kind == "numeric")]
    return columns
