"""Simulate a growing business's daily sales, of which a known part is due to marketing spend."""

import numpy as np
import polars as pl


def simulate_growing_sales(day_count=1_095, seed=0, effect_type="adds", autocorrelation=0.0):
    """Return the frame and the true average effect of one unit of spend.

    Sales are negative binomial, with a variance of three times the mean. `effect_type` is "adds" or "multiplies".
    `autocorrelation` is the AR(1) coefficient of the spend shocks and of a latent factor in the mean (absent at 0).
    """
    generator, t = np.random.default_rng(seed), np.arange(day_count)
    shocks = generator.standard_normal((day_count, 2))
    for day in range(1, day_count):
        shocks[day] = autocorrelation * shocks[day - 1] + np.sqrt(1 - autocorrelation**2) * shocks[day]
    seasonality = np.array([0, -0.1, -0.05, 0, 0.1, 0.25, -0.2])[t % 7] + 0.2 * np.sin(2 * np.pi * t / 365.25)
    baseline = 4 * np.exp(
        4 * t / day_count - 0.8 * (t / day_count) ** 2 + seasonality + 0.2 * autocorrelation * shocks[:, 0]
    )
    spend = (100 * np.maximum(shocks[:, 1] - 0.3, 0) * (1 + t / day_count)).round(2)
    mean = baseline + 0.1 * spend if effect_type == "adds" else baseline * np.exp(0.002 * spend)
    dates = pl.Series(np.datetime64("2022-01-03") + t.astype("m8[D]"))
    frame = pl.DataFrame({"date": dates, "sales": generator.negative_binomial(mean / 2, 1 / 3), "spend": spend})
    return frame, 0.1 if effect_type == "adds" else 0.002 * mean.mean()


if __name__ == "__main__":
    print(simulate_growing_sales()[0].write_csv(), end="")
