"""The terms of additive models' formulas, such as "trend + season(7) + add(`ad spend`)"."""

import math
from dataclasses import dataclass, replace

from skedast.data.formula_syntax import POWER_OPERATOR, parse_call, split_terms, unquote_name
from skedast.errors import InputError, make_unknown_name_error
from skedast.io.read_options import MAX_SEASONAL_PERIOD

EFFECT_TYPES = ("add", "multiply")
TERM_FUNCTIONS = ("trend", "season", "spline", "category", *EFFECT_TYPES)
MAX_BASIS_SIZE = 200  # segments of a spline, or harmonics of a season


@dataclass(frozen=True)
class AdditiveTerm:
    kind: str  # trend, season, covariate, spline or category
    column: str = ""
    period: float = 0.0  # 0 stands for each of the calendar's seasons
    basis_size: int | None = None
    effect_type: str | None = None  # add or multiply; None selects it by the marginal likelihood

    @property
    def name(self) -> str:
        return self.column or (f"season({self.period:g})" if self.period else self.kind)


def parse_formula(text: str, predictor: str = "mean") -> tuple[AdditiveTerm, ...]:
    """Parse the formula of `predictor`, "mean" or "dispersion". Every formula has an implicit constant, `1`."""
    if not isinstance(text, str):
        raise InputError(f'`{predictor}` must be a formula such as "trend + season(7)", got {text!r}.')
    try:
        terms = [_parse_term(term) for term in split_terms(text) if term != "1"]
        names = [(term.name, term.column) for term in terms]
        for term in terms:
            if names.count((term.name, term.column)) > 1:
                raise InputError(f"{term.name!r} appears twice. Remove one of them.")
            if term.effect_type and predictor != "mean":
                raise InputError(f"Only the mean takes {term.effect_type}(). Use {term.name!r} without it.")
    except InputError as error:
        raise InputError(f"In the {predictor} formula {text[:200]!r}: {error}") from None
    return tuple(terms)


def _parse_column_name(text: str) -> str:
    if (name := unquote_name(text)) != text:
        return name
    if not text or text[0] in "`\"'":
        raise InputError("A term is missing, or a quote is not closed. For a constant, write 1.")
    if "(" in text or ")" in text:
        raise InputError(
            f"A parenthesis or an argument is missing or misplaced in {text[:50]!r}. "
            "Quote a column name that contains parentheses, commas or plus signs."
        )
    return text


def _parse_term(text: str) -> AdditiveTerm:
    if text.lower() in ("trend", "season"):
        return AdditiveTerm(text.lower())
    if not (call := parse_call(text)) or call.function == POWER_OPERATOR:
        return AdditiveTerm("covariate", _parse_column_name(text))
    name, arguments = call.function, split_terms(call.argument_text, ",")
    if name not in TERM_FUNCTIONS:
        raise make_unknown_name_error("term", name, TERM_FUNCTIONS)
    if len(arguments) > (2 if name in ("season", "spline") else 1):
        raise InputError(f"{name}() has too many arguments. Write a term for each, with + between them.")
    if name == "trend":
        return AdditiveTerm(name, basis_size=_parse_basis_size(name, arguments))
    if name == "season":
        period = _parse_number(name, arguments[0], 2, MAX_SEASONAL_PERIOD)
        return AdditiveTerm(name, period=period, basis_size=_parse_basis_size(name, arguments[1:]))
    inner = _parse_term(arguments[0])
    if not inner.column or (name not in EFFECT_TYPES and inner.kind != "covariate"):
        raise InputError(f"{name}() takes a column, not {arguments[0]!r}. Quote a column of that name.")
    if name in EFFECT_TYPES:
        return replace(inner, effect_type=name)
    return AdditiveTerm(name, inner.column, basis_size=_parse_basis_size(name, arguments[1:]))


def _parse_basis_size(name: str, arguments: list[str]) -> int | None:
    return round(_parse_number(name, arguments[0], 1, MAX_BASIS_SIZE)) if arguments else None


def _parse_number(name: str, text: str, minimum: int, maximum: int) -> float:
    try:
        number = float(unquote_name(text))
    except ValueError:
        number = math.nan
    if not minimum <= number <= maximum:
        raise InputError(f"{name}() needs a number from {minimum} to {maximum:,}, got {text!r}.")
    return number
