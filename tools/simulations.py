"""Simulated panels for pretraining `Auto`: trends, seasonality, changing variance, counts and events."""

import numpy as np
import polars as pl
from parametric_simulations import simulate_parametric_series
from random_components import draw_log_uniform, draw_profile, draw_profiles, draw_shocks, filter_ar1, to_phases

import skedast as sk

# The seasons, minimum length and maximum length of each calendar.
CALENDARS = {
    "yearly": ((), 12, 300),
    "quarterly": ((4,), 14, 160),
    "monthly": ((12,), 14, 300),
    "weekly": ((52.18,), 40, 700),
    "daily": ((7, 365.25), 50, 1500),
    "trading days": ((5, 260.89), 100, 1200),
    "hourly": ((24, 168), 150, 1200),
    "half-hourly": ((48, 336), 400, 1500),
}
GAUSSIAN_FRACTION, PARAMETRIC_FRACTION = 0.18, 0.36


def draw_noise_stds(rng, length, seasons, horizon, is_gaussian):
    """Return the noise's standard deviation over time, with jumps, a trend, clustering or seasonality."""
    t, logs = np.arange(length), np.zeros(length)
    if rng.random() < 0.2 and not is_gaussian:
        for _ in range(1 + (rng.random() < 0.2)):
            logs += rng.normal(0, 1.2) * (t >= length - rng.uniform(1.5, 7) * horizon)
    if rng.random() < 0.2:
        logs += rng.normal(0.3, 1.2) * t / length
    if rng.random() < 0.3 and not is_gaussian:
        window = draw_log_uniform(rng, 3, 6 * horizon)
        logs += rng.uniform(0.2, 0.7) * filter_ar1(rng.standard_normal(length), window)
    if seasons and rng.random() < 0.3:
        period = seasons[0] if rng.random() < 0.8 else seasons[-1]
        if period < 13 and rng.random() < 0.6:
            logs += rng.uniform(0.5, 1.9) * (t % period == rng.integers(period))
        else:
            logs += rng.uniform(0.2, 0.6) * draw_profile(rng, period)[to_phases(t, period)]
    return np.exp(logs - np.median(logs))


def simulate_season(rng, length, period, pattern):
    """Return a seasonal component whose amplitude and shape may drift between cycles."""
    t, cycles = np.arange(length), int(length / period) + 1
    table = np.tile(pattern, (cycles, 1))
    if rng.random() < 0.6:
        changes = np.array([draw_profile(rng, period) for _ in range(min(cycles, 12))])
        mixed = rng.standard_normal((cycles, len(changes))) @ changes / np.sqrt(len(changes))
        table += draw_log_uniform(rng, 0.05, 0.6) * filter_ar1(mixed, draw_log_uniform(rng, 1.5, 60))
    size = filter_ar1(rng.standard_normal(length), period * draw_log_uniform(rng, 1, 30))
    return table[(t / period).astype(int), to_phases(t, period)] * np.exp(draw_log_uniform(rng, 0.02, 0.4) * size)


def simulate_trend(rng, length, horizon, std):
    """Return a trend whose change over `horizon` steps ranges from a fraction of the noise to many times it."""
    t, total = np.arange(length), np.zeros(length)
    size = draw_log_uniform(rng, 0.15, 12)
    if rng.random() < 0.55:
        total += size / np.sqrt(horizon) * np.cumsum(std * draw_shocks(rng, length))
    if rng.random() < 0.45:
        window = draw_log_uniform(rng, 2, 4 * horizon)
        total += size * rng.random() * filter_ar1(std * draw_shocks(rng, length), window)
    if rng.random() < 0.3:
        slopes = filter_ar1(draw_shocks(rng, length), draw_log_uniform(rng, horizon / 4, 6 * horizon))
        total += size * rng.random() / horizon * np.cumsum(slopes)
    if rng.random() < 0.4:
        total += size * rng.normal(0.3, 0.7) * t / max(horizon, length / 8)
    if rng.random() < 0.1:
        total += rng.choice([-1, 1, 1]) * draw_log_uniform(rng, 10, 150) * t / length
    if rng.random() < 0.15:
        for _ in range(rng.integers(1, 3)):
            total += rng.choice([-1, 1]) * draw_log_uniform(rng, 2, 20) * (t >= rng.integers(length))
    return total


def simulate_observations(rng, signal, noise, kind):
    """Return counts, or additive or multiplicative values, which may be censored, rounded or piecewise constant."""
    signal = signal - np.median(signal)
    latent = signal + noise
    value_range = np.ptp(np.quantile(latent, [0.02, 0.98])) + 1e-9
    if kind == "counts":
        logs = (signal + rng.random() * noise) * draw_log_uniform(rng, 0.4, 5) / value_range
        rate = draw_log_uniform(rng, 0.06, 60) * np.exp(np.clip(logs, -6, 4))
        batch = 1 + rng.poisson(draw_log_uniform(rng, 0.1, 3), len(rate)) * (rng.random() < 0.4)
        return (rng.poisson(rate) * batch).astype(float)
    if kind == "multiplied":
        return 1000 * np.exp(np.clip(latent * draw_log_uniform(rng, 0.15, 3.5) / value_range, -8, 8))
    if kind == "cut":
        return np.maximum(latent + value_range * rng.uniform(-0.1, 0.5), 0)
    if kind == "rounded":
        return np.rint(np.maximum(latent * draw_log_uniform(rng, 1, 15) / value_range + rng.uniform(1, 30), 0))
    if kind == "held":
        changes = np.arange(len(latent)) * (rng.random(len(latent)) < draw_log_uniform(rng, 0.02, 0.5))
        return (latent - latent.min() + value_range * draw_log_uniform(rng, 0.1, 10))[np.maximum.accumulate(changes)]
    if kind == "signed":
        return latent + value_range * rng.normal(0, 0.3)
    return latent - latent.min() + value_range * draw_log_uniform(rng, 0.1, 10)


def simulate_gaussian_series(rng, length, seasons, horizon):
    """Return normal noise around a linear trend and fixed seasonality, usually with a shifting or seasonal variance."""
    t, std = np.arange(length), draw_noise_stds(rng, length, seasons, horizon, is_gaussian=True)
    if seasons and seasons[0] < 13 and rng.random() < 0.15:
        std = np.where(t % seasons[0] == rng.integers(seasons[0]), rng.uniform(2, 7), 1.0)
    elif rng.random() < 0.75:
        change = rng.choice([-1, -1, 1]) * rng.uniform(0.6, 1.9)
        std *= np.exp(change * (t >= length - rng.uniform(2, 4) * horizon))
    signal = rng.normal(0, 4) * t / length
    for period, pattern in zip(seasons, draw_profiles(rng, seasons), strict=True):
        is_present = rng.random() < (0.85 if period == seasons[0] else 0.25)
        signal += is_present * draw_log_uniform(rng, 0.3, 10) * pattern[to_phases(t, period)]
    kind = rng.choice(["added", "multiplied", "signed"], p=[0.7, 0.15, 0.15])
    return simulate_observations(rng, signal, std * rng.standard_normal(length), kind)


def simulate_series(rng, length, seasons, horizon, shared, kind, covariates):
    if kind == "counts" and not covariates and rng.random() < 0.2:
        return rng.poisson(draw_log_uniform(rng, 0.06, 30), length).astype(float)
    std = draw_noise_stds(rng, length, seasons, horizon, is_gaussian=False)
    noise = std * draw_shocks(rng, length)
    if rng.random() < 0.35:
        noise = filter_ar1(noise, draw_log_uniform(rng, 1.1, max(horizon / 4, 3)))
    if rng.random() < 0.15:
        is_outlier = rng.random(length) < draw_log_uniform(rng, 0.003, 0.05)
        noise += is_outlier * rng.normal(rng.normal(0, 5), 4, length)
    signal = simulate_trend(rng, length, horizon, std) * (rng.random() < 0.85)
    is_sub_daily = len(seasons) == 2 and seasons[1] < 9 * seasons[0]
    size = draw_log_uniform(rng, *((1, 40) if is_sub_daily else (0.3, 12)))
    for index, (period, specific) in enumerate(zip(seasons, draw_profiles(rng, seasons), strict=True)):
        if rng.random() < (0.95 if is_sub_daily and not index else 0.7):
            pattern = shared[index] + rng.random() * specific if shared else specific
            signal += (
                size
                * (draw_log_uniform(rng, 0.15, 1.5) if index else 1)
                * simulate_season(rng, length, period, pattern)
            )
    for column in covariates:
        effect = draw_log_uniform(rng, 0.2, 8) * np.exp(rng.uniform(0, 0.3) * rng.standard_normal(length))
        signal += effect * (column + rng.normal(0, 0.15) * np.roll(column, 1)) * (rng.random() < 0.85)
    values = simulate_observations(rng, signal, noise * (1 if rng.random() < 0.85 else rng.random() / 3), kind)
    if rng.random() < 0.1:
        values[1:-1][rng.random(length - 2) < draw_log_uniform(rng, 0.005, 0.15)] = np.nan
    return values


def simulate_covariates(rng, length, horizon):
    """Return a binary promotion and an autocorrelated numeric covariate."""
    promotion = 1.0 * (rng.random(length) < draw_log_uniform(rng, 0.02, 0.3))
    return [promotion, filter_ar1(rng.standard_normal(length), draw_log_uniform(rng, 1.2, horizon))]


def simulate_panel(rng, calendar, count, horizon):
    """Return a panel of `count` series. Their last `horizon` values are for holding out.

    Half the panels have common seasonality, and one in six has covariates.
    """
    seasons, min_length, max_length = CALENDARS[calendar]
    shared = draw_profiles(rng, seasons) if rng.random() < 0.5 else []
    has_covariates, frames = rng.random() < 1 / 6, []
    for index in range(count):
        length = horizon + round(draw_log_uniform(rng, min_length, max_length))
        kinds = ["counts", "multiplied", "added", "signed", "cut", "rounded", "held"]
        kind = rng.choice(kinds, p=[0.18, 0.35, 0.27, 0.1, 0.04, 0.04, 0.02])
        covariates = simulate_covariates(rng, length, horizon) if has_covariates else []
        values = simulate_series(rng, length, seasons, horizon, shared, kind, covariates)
        columns = dict(zip(("promotion", "price"), covariates, strict=False))
        if not has_covariates and rng.random() < (GAUSSIAN_FRACTION if len(seasons) < 2 else 2 * GAUSSIAN_FRACTION):
            values = simulate_gaussian_series(
                rng, max(length, horizon + min(max_length, 6 * horizon)), seasons, horizon
            )
        if not has_covariates and rng.random() < PARAMETRIC_FRACTION:
            length = horizon + round(draw_log_uniform(rng, min(3 * horizon, max_length / 2), max_length))
            values = simulate_parametric_series(rng, length, seasons, horizon)
        frames.append(pl.DataFrame({"unique_id": index, "ds": np.arange(len(values)), "y": values, **columns}))
    return sk.read(pl.concat(frames), season=seasons or 1, known=["promotion", "price"] if has_covariates else None)
