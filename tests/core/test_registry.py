import pytest

import skedast as sk
from skedast.core.registry import build_model


@pytest.mark.parametrize(
    ("text", "model"),
    [
        ("Seasonal_Naive", sk.SeasonalNaive()),
        ("ets(form=MAdM, alpha=0.3)", sk.ETS("madm", alpha=0.3)),
        ("ETS(M,Ad,M)", sk.ETS("m,ad,m")),
        ("ets(average=false)", sk.ETS(average=False)),
    ],
)
def test_build_model_parses_name_and_settings(text, model):
    assert build_model(text) == model


def test_build_model_applies_transforms_in_order():
    expected = sk.Naive().with_transform(sk.Sqrt(), sk.BoxCox(method="guerrero"))
    assert build_model("naive", "sqrt, boxcox(method=guerrero), none") == expected


@pytest.mark.parametrize("text", ["ets(", "ets(alpha=high)", "naive(3)", "print('a')", ""])
def test_build_model_invalid_spec_raises(text):
    with pytest.raises(sk.InputError):
        build_model(text)


def test_unknown_model_error_lists_every_model():
    with pytest.raises(sk.InputError, match=r"'arima', .*'trees', .*'egarch'\.$"):
        build_model("zzz")
