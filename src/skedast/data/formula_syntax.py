"""The syntax of formulas, such as "trend + season(7) + add(`ad spend`)" and "x + x^2 + log(z)".

    formula = term, { ("+" | ","), term }
    term    = name | quoted name | function, "(", arguments, ")" | term, ("^" | "**"), number

Formulas are parsed, never evaluated. Each model defines its own functions.
"""

import re
from typing import NamedTuple

POWER_OPERATOR = "^"
_QUOTED = r"""(?:`[^`]+`|"[^"]+"|'[^']+')(?=\s*(?:[+,)^*]|$))"""
# Quotes count only around a whole name; elsewhere they are apostrophes.
_CHARACTER = rf"(?<=[(,])\s*{_QUOTED}|[^()]"
_ARGUMENTS = rf"(?:{_CHARACTER}|\((?:{_CHARACTER})*+\))*+"  # one level of nesting, as in add(spline(x))
_CALL = re.compile(rf"([^()`\"']+?)\s*\(({_ARGUMENTS})\)")
_POWER = re.compile(r"(.+?)\s*(?:\^|\*\*)\s*(-?\d+(?:\.\d+)?)")


class FormulaCall(NamedTuple):
    function: str  # in lower case
    argument_text: str
    exponent: float | None = None  # set if `function` is POWER_OPERATOR


def split_terms(text: str, separators: str = "+,") -> list[str]:
    """Split `text` at the `separators` that are outside quotes and parentheses. A term may be empty."""
    term = rf"(?:\s*{_QUOTED})?+(?:\({_ARGUMENTS}\)|[^{separators}])*+"
    return [match.strip() for match in re.findall(rf"({term})[{separators}]", text + separators[0])]


def parse_call(term: str) -> FormulaCall | None:
    """Return the outermost function or power in `term`, or None if it is a name."""
    if power := _POWER.fullmatch(term):
        return FormulaCall(POWER_OPERATOR, power[1], float(power[2]))
    call = _CALL.fullmatch(term)
    return FormulaCall(call[1].lower(), call[2].strip()) if call else None


def unquote_name(term: str) -> str:
    return term[1:-1] if re.fullmatch(_QUOTED, term) else term
