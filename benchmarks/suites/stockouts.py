"""Bias of the sales that remain after stockouts are marked, relative to the simulated demand."""

import numpy as np
import polars as pl

import skedast as sk

SERIES_COUNT, DAY_COUNT, RESTOCK_DAYS = 500, 300, 5
WEEKDAY_FACTORS = np.array([0.8, 0.8, 0.8, 0.9, 1.1, 1.7, 0.9])[np.arange(DAY_COUNT) % 7]


def simulate_demand(generator, rate, shape):
    """Return negative binomial demand (series, day) with a weekly season."""
    return generator.poisson(rate * WEEKDAY_FACTORS * generator.gamma(shape, 1 / shape, (SERIES_COUNT, DAY_COUNT)))


def simulate_orders(generator, demand, order_quantity):
    """Return sales and a mask of the days that end with no stock. An order takes RESTOCK_DAYS from then."""
    stock, days_out = generator.integers(1, order_quantity + 1, SERIES_COUNT), np.zeros(SERIES_COUNT, int)
    sales, is_out = np.empty_like(demand), np.empty(demand.shape, bool)
    for day in range(DAY_COUNT):
        stock = np.where(days_out == RESTOCK_DAYS, order_quantity, stock)
        sales[:, day] = np.minimum(demand[:, day], stock)
        stock = stock - sales[:, day]
        is_out[:, day] = stock == 0
        days_out = np.where(stock == 0, days_out % RESTOCK_DAYS + 1, 0)
    return sales, is_out


def iter_cases(generator):
    """Yield each case's name, demand, sales and stockout mask."""
    for rate, shape, order_quantity in ((0.3, 20, 8), (2, 4, 40), (20, 20, 400)):
        demand = simulate_demand(generator, rate, shape)
        yield f"{rate} a day, orders of {order_quantity}", demand, *simulate_orders(generator, demand, order_quantity)
    for rate in (0.3, 20):
        demand = simulate_demand(generator, rate, 20)
        is_out, partial_sales = (
            generator.random(demand.shape) < 0.1,
            generator.binomial(demand, generator.random(demand.shape)),
        )
        yield f"{rate} a day, part of random days lost", demand, np.where(is_out, partial_sales, demand), is_out
    demand, stock = simulate_demand(generator, 30, 20), np.round(37 * WEEKDAY_FACTORS)
    yield "30 a day, restocked every morning", demand, np.minimum(demand, stock), demand >= stock


def run_suite(_options):
    print("| Demand | Days marked | Unmarked | All marked values dropped | `out_of_stock` |\n" + "| --- " * 5 + "|")
    for name, demand, sales, is_out in iter_cases(np.random.default_rng(0)):
        items, days = np.indices(demand.shape).reshape(2, -1)
        frame = pl.DataFrame({"unique_id": items, "ds": days, "y": sales.ravel(), "out": is_out.ravel()})
        means = sales.mean(), sales[~is_out].mean(), np.nanmean(sk.read(frame, season=7, out_of_stock="out").values)
        biases = " | ".join(f"{mean / demand.mean() - 1:+.1%}" for mean in means)
        print(f"| {name} | {is_out.mean():.0%} | {biases} |")
