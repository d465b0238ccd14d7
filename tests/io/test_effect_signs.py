import polars as pl
import pytest

import skedast as sk

FRAME = pl.DataFrame(
    {
        "ds": range(12),
        "y": [5.0, 7.0, 6.0] * 4,
        "price": [2.0, 1.0, 1.5] * 4,
        "promo": [False, True] * 6,
        "channel": ["web", "shop"] * 6,
        "visits": [3.0, 4.0] * 6,
    }
)
ROLES = {"time": "ds", "target": "y", "known": "price,promo,channel", "past": "visits"}


def get_signs(panel):
    return [covariate.sign for covariate in panel.covariates]


@pytest.mark.parametrize("signs", [{"price": "negative", "promo": "positive"}, "Price=negative, promo=POSITIVE"])
def test_signs_are_stored_on_covariates(signs):
    assert get_signs(sk.read(FRAME, **ROLES, signs=signs)) == [-1, 1, 0, 0]


def test_signs_apply_to_a_panel():
    assert get_signs(sk.read(sk.read(FRAME, **ROLES), signs="price=negative")) == [-1, 0, 0, 0]


def test_signs_persist_through_save_and_update(tmp_path):
    sk.Naive().with_covariates().fit(FRAME[:9], time="ds", target="y", known="price", signs="price=negative").save(
        tmp_path / "fit"
    )
    assert get_signs(sk.load(tmp_path / "fit").update(FRAME[9:, :3]).panel) == [-1]


@pytest.mark.parametrize(
    ("signs", "message"),
    [
        ("prise=negative", "Unknown known covariate 'prise'"),
        ("visits=positive", "'visits', which is not a known covariate"),
        ("channel=positive", "'channel', which is categorical"),
        ("price=down", "'down'.*negative.*positive"),
        ({"price": -1}, "negative.*positive"),
        ("price", "must give each covariate a sign"),
        ("price=negative,price=positive", "both negative and positive"),
    ],
)
def test_invalid_signs_raise(signs, message):
    with pytest.raises(sk.InputError, match=message):
        sk.read(FRAME, **ROLES, signs=signs)
