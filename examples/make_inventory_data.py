"""Simulate the data for docs/guides/hierarchies.md. Running this file writes CSV files to the working directory.

Three stores sell four items. A promotion adds 60%, the price elasticity is -1.5, and all series share a daily shock.
Rye bread in the north is out of stock on the last 12 days of the history.
"""

from datetime import date, timedelta
from itertools import product

import numpy as np
import polars as pl

HISTORY_DAYS, FUTURE_DAYS, OUTAGE_DAYS = 364, 21, 12
WEEKDAY_FACTORS = np.array([0.85, 0.8, 0.9, 0.95, 1.15, 1.4, 0.95])  # Monday first
STORE_SIZES = {"north": 1.0, "south": 1.5, "west": 0.6}
ITEMS = {  # category, daily demand, regular price and lead time in days
    "rye": ("bread", 12.0, 3.0, 3),
    "wheat": ("bread", 20.0, 2.5, 3),
    "espresso": ("coffee", 4.0, 9.0, 10),
    "decaf": ("coffee", 0.8, 8.0, 14),
}


def simulate_store_sales() -> pl.DataFrame:
    """Return daily units by store and item, for the history and the days after it."""
    generator, days, frames = np.random.default_rng(0), np.arange(HISTORY_DAYS + FUTURE_DAYS), []
    common_factor = WEEKDAY_FACTORS[days % 7] * generator.lognormal(0, 0.15, len(days))
    dates = [date(2025, 1, 6) + timedelta(days=day) for day in days.tolist()]
    for (store, size), (item, (category, rate, regular_price, _)) in product(STORE_SIZES.items(), ITEMS.items()):
        promo = (generator.random(len(days) // 7) < 0.2)[days // 7]
        discount = generator.choice([1.0, 1.0, 0.9, 0.8], len(days) // 7)[days // 7]
        demand = generator.poisson(size * rate * common_factor * (1 + 0.6 * promo) * discount**-1.5)
        is_out = (generator.random(len(days) // 7) < 0.05)[days // 7] & (days % 7 > 3) & (days < HISTORY_DAYS)
        if (store, item) == ("north", "rye"):
            is_out[HISTORY_DAYS - OUTAGE_DAYS : HISTORY_DAYS] = True
        columns = {"store": store, "item": item, "category": category, "date": dates, "units": demand * ~is_out}
        covariates = {"price": (regular_price * discount).round(2), "promo": promo * 1, "sold_out": is_out * 1}
        frames.append(pl.DataFrame(columns | covariates).with_columns(day=days - HISTORY_DAYS))
    return pl.concat(frames)


if __name__ == "__main__":
    sales, day = simulate_store_sales(), pl.col("day")
    plan_columns = ["store", "item", "date", "price", "promo"]
    sales.filter(day < 0).drop("day").write_csv("store_sales.csv")
    sales.filter(day >= 0).select(plan_columns).write_csv("store_plan.csv")
    sales.filter(day.is_between(0, 2)).drop("day").write_csv("new_sales.csv")
    is_added_promo = (pl.col("item") == "wheat") & day.is_between(4, 6)
    revised = sales.with_columns(promo=pl.when(is_added_promo).then(1).otherwise("promo"))
    revised.filter(day > 2).select(plan_columns).write_csv("new_plan.csv")
    pl.DataFrame({"item": list(ITEMS), "lead_time": [item[-1] for item in ITEMS.values()]}).write_csv("lead_times.csv")
