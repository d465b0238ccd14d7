"""Simulate the data for the guides. Running this file writes the CSV files to the working directory."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl

import skedast as sk

FORECAST_WEEKS, FORECAST_HOURS = 8, 48
ASSET_WEIGHTS = {"bank": 0.6, "insurer": 0.6, "retailer": -0.2}


def simulate_retail_sales() -> pl.DataFrame:
    """Return weekly units by store and brand, with a promotion lift of 50% and a price elasticity of -2."""
    generator, frames = np.random.default_rng(0), []
    weeks = [date(2023, 1, 2) + timedelta(weeks=week) for week in range(120)]
    for store in (1, 2, 3):
        for brand, regular_price in (("fresh", 3.0), ("value", 2.0)):
            promo = generator.random(len(weeks)) < 0.2
            price = np.round(regular_price * generator.choice([1.0, 1.0, 0.9, 0.8], len(weeks)), 2)
            level = 200 * store * np.exp(0.015 * generator.standard_normal(len(weeks)).cumsum())
            mean = level * (1 + 0.5 * promo) * (price / regular_price) ** -2
            units = np.round(mean * np.exp(0.12 * generator.standard_normal(len(weeks)))).astype(int)
            columns = {"store": store, "brand": brand, "week": weeks, "units": units}
            frames.append(pl.DataFrame(columns | {"price": price, "promo": promo}))
    return pl.concat(frames)


def simulate_electricity_demand() -> pl.DataFrame:
    """Return hourly demand in Melbourne, with UTC timestamps, local-time seasonality and a minimum at 17 °C."""
    generator = np.random.default_rng(1)
    times = pl.datetime_range(datetime(2024, 2, 19), datetime(2024, 4, 28, 23), "1h", eager=True)
    local = times.dt.replace_time_zone("UTC").dt.convert_time_zone("Australia/Melbourne")
    hour, is_weekend = local.dt.hour().to_numpy(), local.dt.weekday().to_numpy() > 5

    def simulate_smooth_noise(window_length: int) -> np.ndarray:
        weights = np.hanning(window_length)
        return np.convolve(generator.standard_normal(len(times)), weights / np.linalg.norm(weights), "same")

    temperature = 19 + 4 * np.cos((hour - 15) * np.pi / 12) + 5 * simulate_smooth_noise(72)
    demand = 8000 * (1 + 0.15 * np.cos((hour - 14) * np.pi / 12)) * (1 - 0.1 * is_weekend)
    demand *= np.exp(0.0012 * (temperature - 17) ** 2 + 0.015 * simulate_smooth_noise(6))
    return pl.DataFrame({"time": times, "demand": demand.round(), "temperature": temperature.round(1)})


def simulate_stock_prices() -> pl.DataFrame:
    """Return ten years of daily closing prices with GARCH returns."""
    days = pl.date_range(date(2015, 1, 1), date(2024, 12, 31), eager=True)
    days = days.filter(days.dt.weekday() < 6)
    close = 100 * np.exp(sk.simulate_garch(len(days)).values.cumsum() / 100)
    return pl.DataFrame({"date": days, "close": close.round(3)})


def simulate_asset_prices() -> pl.DataFrame:
    """Return the prices of three assets, each of which follows the stock of `simulate_stock_prices` with noise."""
    market, generator = simulate_stock_prices(), np.random.default_rng(0)
    noise = np.exp(generator.normal(0, 0.008, (len(ASSET_WEIGHTS), len(market))).cumsum(axis=1))
    return pl.concat(
        market.select(pl.lit(name).alias("asset"), "date", close=(pl.col("close") * factors).round(3))
        for name, factors in zip(ASSET_WEIGHTS, noise, strict=True)
    )


if __name__ == "__main__":
    sales, demand = simulate_retail_sales(), simulate_electricity_demand()
    is_future = pl.col("week").rank("dense", descending=True) <= FORECAST_WEEKS
    sales.filter(~is_future).write_csv("weekly.csv")
    sales.filter(is_future).drop("units").write_csv("plan.csv")
    demand[:-FORECAST_HOURS].write_csv("demand.csv", datetime_format="%F %R")
    demand[-FORECAST_HOURS:].drop("demand").write_csv("weather.csv", datetime_format="%F %R")
    simulate_stock_prices().write_csv("prices.csv")
    simulate_asset_prices().write_csv("assets.csv")
    pl.DataFrame(list(ASSET_WEIGHTS.items()), ["asset", "weight"], orient="row").write_csv("weights.csv")
