import pytest

from skedast.data.formula_syntax import FormulaCall, parse_call, split_terms


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x + x^2, log(z)", ["x", "x^2", "log(z)"]),
        ("season(7, 3) + add(spline(`a) + b`, 4))", ["season(7, 3)", "add(spline(`a) + b`, 4))"]),
        ("'a + b' + c", ["'a + b'", "c"]),
        ("log(men's) + log(women's)", ["log(men's)", "log(women's)"]),
        ("price (usd + x", ["price (usd", "x"]),
        ("x +", ["x", ""]),
    ],
)
def test_split_terms_ignores_enclosed_separators(text, expected):
    assert split_terms(text) == expected


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("Log(price (usd))", FormulaCall("log", "price (usd)")),
        ("x ** -0.5", FormulaCall("^", "x", -0.5)),
        ("`a + b`^2", FormulaCall("^", "`a + b`", 2.0)),
        ("`log(x)`", None),
        ("ad spend", None),
    ],
)
def test_parse_call_returns_outermost_operation(term, expected):
    assert parse_call(term) == expected
