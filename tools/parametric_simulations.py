"""Simulated series of one simple kind each, so that the network learns to recognize a regular process.

The series in `simulations` combine many irregularities. Alone, they teach the network to expect some in every series.
"""

import numpy as np
from random_components import draw_log_uniform, draw_profiles, draw_shocks, filter_ar1, to_phases
from scipy.special import expit

REGIME_CHANGE_PROBABILITY, RETURNS_PROBABILITY = 0.14, 0.08
LEVEL_PROBABILITIES = {
    "constant": 0.18,
    "jumps": 0.06,
    "line": 0.18,
    "walk": 0.13,
    "level": 0.12,
    "ar": 0.15,
    "slope": 0.08,
    "curve": 0.05,
    "kink": 0.05,
}


def simulate_level(rng, length, horizon):
    """Return a stochastic or deterministic level, and the standard deviation of the noise to add to it."""
    t, shocks, size = np.arange(length), rng.standard_normal(length), draw_log_uniform(rng, 0.3, 10)
    line = rng.choice([-1, 1, 1, 1]) * draw_log_uniform(rng, 1, 150) * t / length
    match rng.choice(list(LEVEL_PROBABILITIES), p=list(LEVEL_PROBABILITIES.values())):
        case "constant":
            return 0.0 * t, 1.0
        case "line":
            return line, 1.0
        case "walk":
            return np.cumsum(shocks + rng.normal(0.3, 0.6) * (rng.random() < 0.4) / np.sqrt(horizon / 8)), 0.0
        case "level":
            return size / np.sqrt(2 * horizon) * np.cumsum(shocks) + line * (rng.random() < 0.3), 1.0
        case "ar":
            process = filter_ar1(shocks, draw_log_uniform(rng, 1.3, max(horizon, 10)))
            return process + line * (rng.random() < 0.25), rng.random() * (rng.random() < 0.5)
        case "slope":
            slopes = filter_ar1(shocks, draw_log_uniform(rng, horizon / 3, 10 * horizon)) + rng.normal(0, 1)
            return np.cumsum(2 * size / horizon * slopes + rng.random() * rng.standard_normal(length)), rng.random()
        case "jumps":
            segments = np.cumsum(rng.random(length) < 1 / (horizon * draw_log_uniform(rng, 0.3, 4)))
            return draw_log_uniform(rng, 1.5, 12) * filter_ar1(shocks, draw_log_uniform(rng, 1, 10))[segments - 1], 1.0
        case "curve":
            return line + np.ptp(line) * rng.normal(0, 0.5) * (t / length) ** 2, 1.0
        case _:
            return line + np.ptp(line) * rng.normal(0, 1) * np.maximum(t / length - rng.random(), 0), 1.0


def simulate_seasons(rng, length, seasons):
    """Return fixed seasonal components, or zeros."""
    total = np.zeros(length)
    is_sub_daily = len(seasons) == 2 and seasons[1] < 9 * seasons[0]
    if rng.random() < (0.9 if is_sub_daily else 0.55):
        size = draw_log_uniform(rng, 0.4, 10)
        for index, (period, pattern) in enumerate(zip(seasons, draw_profiles(rng, seasons), strict=True)):
            total += size * (not index or rng.random() < 0.35) * pattern[to_phases(np.arange(length), period)]
    return total


def simulate_continuous_series(rng, length, seasons, horizon):
    level, noise_std = simulate_level(rng, length, horizon)
    noise = rng.standard_normal(length) if rng.random() < 0.75 else draw_shocks(rng, length)
    latent = level + simulate_seasons(rng, length, seasons) + noise_std * noise
    latent = (latent - np.median(latent)) / np.ptp(np.quantile(latent, [0.02, 0.98]))
    match rng.choice(["additive", "signed", "multiplicative", "share"], p=[0.42, 0.18, 0.36, 0.04]):
        case "additive":
            return latent - latent.min() + draw_log_uniform(rng, 0.3, 20)
        case "signed":
            return latent + rng.normal(0, 0.3) * (rng.random() < 0.5)
        case "multiplicative":
            return 1000 * np.exp(np.clip(latent * draw_log_uniform(rng, 0.2, 6), -8, 8))
        case _:
            return expit(rng.normal(0, 2.5) + latent * draw_log_uniform(rng, 0.5, 5))


def simulate_event_series(rng, length, seasons, horizon):
    """Return counts, lumpy orders, spikes or random zeros, at a rate that is constant, seasonal or drifting."""
    logs = draw_log_uniform(rng, 0.03, 0.25) * simulate_seasons(rng, length, seasons)
    logs += (rng.random() < 0.4) * rng.uniform(0.1, 0.5) * filter_ar1(rng.standard_normal(length), horizon)
    factors = np.exp(np.clip(logs, -4, 3))
    is_event = rng.random(length) < draw_log_uniform(rng, 0.015, 0.5)
    sizes = np.exp(rng.uniform(0, 0.8) * rng.standard_normal(length))
    base = factors * (1 + draw_log_uniform(rng, 0.03, 0.25) * rng.standard_normal(length)).clip(0)
    match rng.choice(["poisson", "overdispersed", "lumpy", "spikes", "zeros"], p=[0.33, 0.22, 0.2, 0.15, 0.1]):
        case "poisson":
            return rng.poisson(draw_log_uniform(rng, 0.02, 80) * factors).astype(float)
        case "overdispersed":
            shape = draw_log_uniform(rng, 0.3, 8)
            return rng.poisson(draw_log_uniform(rng, 0.1, 80) * factors * rng.gamma(shape, 1 / shape, length)) * 1.0
        case "lumpy":
            return is_event * np.ceil(draw_log_uniform(rng, 2, 500) * sizes)
        case "spikes":
            return base + is_event * (rng.random(length) < 0.5) * draw_log_uniform(rng, 1, 25) * sizes
        case _:
            return 100 * base * ~is_event


def simulate_returns(rng, length):
    """Return uncorrelated, heavy-tailed values whose log volatility persists, and rises after a negative value."""
    shocks, leverage = rng.standard_t(rng.uniform(4, 10), length), rng.uniform(0, 0.7)
    drivers = np.sqrt(1 - leverage**2) * rng.standard_normal(length) - leverage * np.roll(shocks, 1)
    return shocks * np.exp(rng.uniform(0.2, 0.5) * filter_ar1(drivers, draw_log_uniform(rng, 8, 80)))


def add_regime_change(rng, values, horizon):
    """Return `values` with a launch, or a shift or outage that starts before the held-out values and may end."""
    t, start = (
        np.arange(len(values)),
        len(values) - horizon - min(draw_log_uniform(rng, 1, 3 * horizon), len(values) / 3),
    )
    duration = np.inf if rng.random() < 0.55 else draw_log_uniform(rng, 1, horizon)
    is_changed, kind = (t >= start) & (t < start + duration), rng.random()
    if values.min() < 0 or (kind < 0.6 and (values % 1).any()):
        shift = rng.choice([-1, 1]) * draw_log_uniform(rng, 3, 25) * np.abs(np.diff(values)).mean()
        return np.maximum(values + shift * is_changed, 0 if values.min() >= 0 else -np.inf)
    return values * (t >= start if kind > 0.8 else ~is_changed)


def simulate_parametric_series(rng, length, seasons, horizon):
    if rng.random() < RETURNS_PROBABILITY:
        return simulate_returns(rng, length)
    simulate = simulate_continuous_series if rng.random() < 0.78 else simulate_event_series
    values = simulate(rng, length, seasons, horizon)
    return add_regime_change(rng, values, horizon) if rng.random() < REGIME_CHANGE_PROBABILITY else values
