"""Parse regression terms, such as "x + x^2 + log(z)", and build their columns from a table."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from skedast.data.covariates import Covariate, encode_covariates
from skedast.data.formula_syntax import POWER_OPERATOR, parse_call, split_terms, unquote_name
from skedast.io.parsing.covariate_columns import encode_covariate, infer_covariate
from skedast.io.table import Table
from skedast.numerics.arrays import FloatArray


@dataclass(frozen=True)
class LeastSquaresTerm:
    name: str
    covariate: Covariate
    power: float | None = 1.0  # None for the logarithm

    def build_columns(self, table: Table) -> dict[str, FloatArray]:
        """Return one column, or one indicator column for each category after the first."""
        values = encode_covariate(table, self.covariate)
        if self.power == 1:
            return encode_covariates((self.covariate,), values[None])
        with np.errstate(all="ignore"):
            result = np.log(values) if self.power is None else values**self.power
        if (is_undefined := ~np.isfinite(result) & ~np.isnan(values)).any():
            row = int(np.argmax(is_undefined))
            message = f"{self.name} is undefined at {values[row]:g}. Remove the row, or change the term."
            raise table.make_error(message, self.covariate.name, row)
        return {self.name: result}


@dataclass(frozen=True)
class LeastSquaresDesign:
    terms: tuple[LeastSquaresTerm, ...] = ()

    @property
    def column_count(self) -> int:
        return sum(max(len(term.covariate.categories) - 1, 1) for term in self.terms)

    def build_columns(self, table: Table) -> dict[str, FloatArray]:
        return {name: values for term in self.terms for name, values in term.build_columns(table).items()}


def parse_term_names(table: Table, terms: object) -> list[str]:
    """Return the names in `terms`: an iterable, or a string separated by commas or plus signs."""
    if isinstance(terms, Iterable) and not isinstance(terms, str):
        return [str(name) for name in terms]
    text = str(terms)
    parts = [text] if text in table.frame.columns else split_terms(text)
    return [part for part in parts if part]


def parse_design(table: Table, names: Iterable[str], keyword: str) -> LeastSquaresDesign:
    return LeastSquaresDesign(tuple(parse_term(table, name, keyword) for name in dict.fromkeys(names)))


def parse_term(table: Table, text: str, keyword: str) -> LeastSquaresTerm:
    call = None if text in table.frame.columns else parse_call(text)
    if call and call.function not in (POWER_OPERATOR, "log"):
        call = None  # a column name with parentheses, such as "price (usd)"
    name = call.argument_text if call else text
    column = table.resolve_column(name if name in table.frame.columns else unquote_name(name), keyword)
    covariate = infer_covariate(table, column, True)
    if not call:
        return LeastSquaresTerm(covariate.name, covariate)
    if covariate.kind == "categorical":
        raise table.make_error(f"it is categorical, so {text} is undefined. Use the column name.", covariate.name)
    return LeastSquaresTerm(text, covariate, call.exponent)
