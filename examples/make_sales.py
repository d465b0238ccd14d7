"""Write sales.csv: two years of simulated heteroskedastic daily sales at three stores.

north   exponential trend, with noise proportional to the level
south   constant level, with three times the standard deviation on Saturdays
online  volatility clustering
"""

from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

DAY_COUNT = 728
WEEKDAY_FACTORS = np.array([0.85, 0.8, 0.9, 0.95, 1.15, 1.4, 0.95])  # Monday first


def simulate_garch_noise(shocks):
    """Return GARCH(1,1) noise with an unconditional variance of 1, from standard normal `shocks`."""
    noise, variance = np.empty(len(shocks)), 1.0
    for t, shock in enumerate(shocks):
        noise[t] = np.sqrt(variance) * shock
        variance = 0.05 + 0.25 * noise[t] ** 2 + 0.7 * variance
    return noise


def simulate_sales():
    shocks = np.random.default_rng(1).standard_normal((3, DAY_COUNT))
    day = np.arange(DAY_COUNT)
    seasonality, is_saturday = WEEKDAY_FACTORS[day % 7], day % 7 == 5
    stores = {
        "north": 100 * np.exp(day / 450) * seasonality * np.exp(0.08 * shocks[0]),
        "south": 300 * seasonality + 12 * np.where(is_saturday, 3, 1) * shocks[1],
        "online": 400 + 0.1 * day - 100 * (seasonality - 1) + 20 * simulate_garch_noise(shocks[2]),
    }
    dates = pl.date_range(date(2024, 1, 1), date(2025, 12, 28), eager=True)
    return pl.concat(
        pl.DataFrame({"store": store, "date": dates, "sales": values.round(2)}) for store, values in stores.items()
    )


if __name__ == "__main__":
    simulate_sales().write_csv(Path(__file__).with_name("sales.csv"))
