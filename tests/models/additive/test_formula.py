import pytest

import skedast as sk
from skedast.models.additive.formula import AdditiveTerm, parse_formula


def test_parse_formula_handles_every_term_kind():
    text = "1+trend(5) + season(365.25, 3) + season + ad spend + add(spline(`a + b (c)`, 4)) + category('trend')"
    assert parse_formula(text) == (
        AdditiveTerm("trend", basis_size=5),
        AdditiveTerm("season", period=365.25, basis_size=3),
        AdditiveTerm("season"),
        AdditiveTerm("covariate", "ad spend"),
        AdditiveTerm("spline", "a + b (c)", basis_size=4, effect_type="add"),
        AdditiveTerm("category", "trend"),
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trend + seasn(7)", "Did you mean 'season'"),
        ("season(week)", "got 'week'"),
        ("season(1)", "from 2"),
        ("season(7", r"parenthesis .* is missing .* 'season\(7'"),
        ("season(7, 3, 1)", "too many"),
        ("trend +", "A term is missing"),
        ("", "write 1"),
        ("`spend", "quote is not closed"),
        ("x + spline(x)", "'x' appears twice"),
        ("add(trend)", "takes a column"),
        ("print(x)", "Unknown term 'print'"),
        ("add(" * 5_000, "is missing"),
    ],
    ids=lambda text: text[:20],
)
def test_parse_formula_invalid_text_raises(text, message):
    with pytest.raises(sk.InputError, match=message):
        parse_formula(text)
