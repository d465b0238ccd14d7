"""Random shocks and seasonal profiles, from which the simulated series are built."""

import numpy as np
from scipy.signal import lfilter


def draw_log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def filter_ar1(shocks, window):
    """Return an AR(1) process with the variance of `shocks` and the coefficient 1 - 1 / `window`."""
    rho = 1 - 1 / window
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], shocks, axis=0, zi=rho * shocks[-1:])[0]


def draw_shocks(rng, length):
    kind = rng.random()
    if kind < 0.45:
        return rng.standard_normal(length)
    if kind < 0.85:
        return rng.standard_t(rng.uniform(2.5, 8), length) / 1.25
    shape = draw_log_uniform(rng, 1, 8)
    return rng.choice([1, 1, -1]) * (rng.gamma(shape, size=length) - shape) / np.sqrt(shape)


def to_phases(t, period):
    return np.minimum(t % period, round(period) - 1).astype(int)


def draw_profile(rng, period):
    """Return a smooth, rough or spiky seasonal profile with zero mean and unit variance."""
    size = round(period)
    orders = np.arange(1, size // 2 + 1)
    weights = orders ** -rng.uniform(0 if size < 13 else 0.7, 1.2 if size < 13 else 2.5)
    spectrum = weights * (rng.standard_normal(len(orders)) + 1j * rng.standard_normal(len(orders)))
    pattern = np.fft.irfft(np.append(0, spectrum), size)
    pattern /= pattern.std()
    if rng.random() < (0.25 if size < 50 else 0.5):
        for _ in range(rng.integers(1, 4)):
            start = rng.integers(size)
            pattern[start : start + rng.integers(1, size // 30 + 2)] += rng.normal(0, 3)
    return (pattern - pattern.mean()) / pattern.std()


def draw_weekly_profile(rng, day, week):
    """Return a weekly profile whose weekend has its own level and daily pattern."""
    is_weekend = np.roll(np.arange(week) >= week - 2 * day, rng.integers(week))
    pattern = is_weekend * (rng.normal(-1, 1) + rng.random() * np.resize(draw_profile(rng, day), week))
    return pattern - pattern.mean() + 0.1 * draw_profile(rng, week)


def draw_profiles(rng, seasons):
    if len(seasons) == 2 and seasons[1] < 9 * seasons[0]:
        return [draw_profile(rng, seasons[0]), draw_weekly_profile(rng, *seasons)]
    return [draw_profile(rng, period) for period in seasons]
