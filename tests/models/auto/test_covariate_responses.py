from datetime import date

import numpy as np
import polars as pl
import pytest

import skedast as sk

from support import make_noise

DAYS = pl.date_range(date(2022, 1, 3), date(2023, 3, 1), eager=True)
COUNT = len(DAYS)


@pytest.fixture(scope="module")
def summary_row():
    generator = np.random.default_rng(0)
    price, kind = generator.uniform(2, 4, COUNT), generator.choice(["a", "b", "c"], COUNT)
    is_fair = generator.random(COUNT) < 0.08
    fair_effect = 30 * is_fair + 10 * np.roll(is_fair, 1)
    y = 200 - 12 * price + 8 * (kind == "b") - 5 * (kind == "c") + fair_effect + make_noise(COUNT)
    frame = pl.DataFrame({"day": DAYS, "y": y, "price": price, "kind": kind, "fee": 3.0})
    events = pl.DataFrame({"date": DAYS.filter(is_fair), "name": "fair"})
    return sk.Auto().fit(frame, target="y", known="price,kind,fee", events=events).summary().row(0, named=True)


@pytest.mark.parametrize(("term", "expected"), [("price", -12), ("kind=b", 8), ("kind=c", -5), ("event=fair", 30)])
def test_effect_matches_true_effect_per_unit(summary_row, term, expected):
    assert summary_row[f"effect_{term}"] == pytest.approx(expected, abs=1.5)  # 1.5 noise stds


def test_effect_of_constant_covariate_is_empty(summary_row):
    assert summary_row["effect_fee"] is None


def test_effect_matches_what_if_when_deal_coincides_with_price_cut():
    generator = np.random.default_rng(1)
    deal = generator.random(150) < 0.3
    price = 3 - deal * generator.uniform(0, 1.5, 150)
    y = 900 * price**-3 * (1 + 0.3 * deal) * np.exp(0.05 * make_noise(150))
    frame = pl.DataFrame({"ds": np.arange(150), "y": y, "deal": deal, "price": price})
    fit, future = sk.Auto().fit(frame, known="deal,price", season=1), pl.DataFrame({"ds": np.arange(150, 158)})
    without_deal, with_deal = (
        fit.forecast(8, future=future.with_columns(deal=value, price=price.mean())).columns()["mean"].mean()
        for value in (False, True)
    )
    assert fit.summary()["effect_deal"][0] == pytest.approx(with_deal - without_deal, rel=0.1)
