"""The split of a forecast's mean by covariate."""

from itertools import permutations

import numpy as np
import polars as pl
import pytest

import skedast as sk
from skedast.distributions.covariate_split import approximate_shapley_values, compute_shapley_values

HORIZON = 8
LIFTS = {"promo": 30.0, "display": 10.0}


def simulate_sales():
    generator, count = np.random.default_rng(0), 200
    flags = {name: (generator.random(count) < 0.3).astype(float) for name in LIFTS}
    flags["promo"][-HORIZON:], flags["display"][-HORIZON:] = [1, 0, 1, 0] * 2, [1, 1, 0, 0] * 2
    values = 100 + sum(LIFTS[name] * flags[name] for name in LIFTS) + generator.standard_normal(count)
    values[-HORIZON:] = np.nan
    return pl.DataFrame({"t": range(count), "y": values} | flags)


def average_over_orders(compute_mean, names):
    effects = dict.fromkeys(names, 0.0)
    orders = list(permutations(names))
    for order in orders:
        for index, name in enumerate(order):
            effects[name] += compute_mean(frozenset(order[: index + 1])) - compute_mean(frozenset(order[:index]))
    return [effects[name] / len(orders) for name in names]


def make_product_game(factors):
    return lambda retained: np.array([np.prod([factors[name] for name in sorted(retained)])])


@pytest.mark.parametrize("model", ["auto", "ets", "regression"])
def test_effects_match_simulated_lifts(model):
    sales = simulate_sales()
    split = sk.forecast(sales, HORIZON, model=model, known=list(LIFTS)).split(by="covariate")
    for name, lift in LIFTS.items():
        np.testing.assert_allclose(split[f"effect_{name}"], lift * sales[name][-HORIZON:], atol=2)
    np.testing.assert_allclose(split["baseline"] + split["effect_promo"] + split["effect_display"], split["mean"])


def test_effects_of_total_cover_only_its_steps():
    total = sk.forecast(simulate_sales(), HORIZON, model="ets", known=list(LIFTS), total_steps=3, split_by="covariate")
    assert total.to_frame().select("baseline", "effect_promo", "effect_display").row(0) == pytest.approx(
        (300, 60, 20), abs=2
    )


def test_shapley_values_equal_average_over_orders():
    factors = {"a": 1.5, "b": 0.7, "c": 2.0, "d": 1.1}
    game = make_product_game(factors)
    np.testing.assert_allclose(compute_shapley_values(game, list(factors)), average_over_orders(game, list(factors)))


def test_approximation_is_near_shapley_values_for_six_factors():
    factors = {"a": 1.5, "b": 0.8, "c": 1.3, "d": 1.1, "e": 1.2, "f": 1.0}
    game = make_product_game(factors)
    actual = approximate_shapley_values(game, list(factors))
    np.testing.assert_allclose(actual, average_over_orders(game, list(factors)), rtol=0.03, atol=1e-12)
    assert sum(actual) == pytest.approx(np.prod(list(factors.values())) - 1)


def test_unknown_split_kind_is_rejected():
    with pytest.raises(sk.InputError, match="covariate"):
        sk.forecast([1.0, 2.0, 3.0], 1, model="naive").split(by="series")


def test_effects_of_aggregate_sum_those_of_its_series():
    sales = simulate_sales().join(pl.DataFrame({"store": ["a", "b", "c"]}), how="cross")
    total = sk.forecast(sales, HORIZON, model="ets", known=list(LIFTS)).aggregate().total(steps=3)
    actual = total.split(by="covariate").select("baseline", "effect_promo", "effect_display").row(0)
    assert actual == pytest.approx((900, 180, 60), abs=6)
