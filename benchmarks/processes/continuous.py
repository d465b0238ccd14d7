"""Continuous processes whose parameters do not change."""

import numpy as np
from scipy.signal import fftconvolve, lfilter
from scipy.special import expit, logit

from processes.simulator import register_process


@register_process("daily")
def simulate_white_noise(s):
    return 100 + s.draw_noise(s.draw_log_uniform(1, 20))


@register_process("daily")
def simulate_normal_returns(s):
    return s.draw_noise(s.draw_log_uniform(0.005, 2))


@register_process("daily")
def simulate_student_noise(s):
    return 100 + s.draw_log_uniform(1, 5) * s.draw("standard_t", s.draw_uniform(3, 6))


@register_process("daily")
def simulate_lognormal_noise(s):
    return 100 * np.exp(s.draw_noise(s.draw_uniform(0.3, 1.1)))


@register_process("daily")
def simulate_random_walk(s):
    return 1000 + s.draw_walk(s.draw_log_uniform(1, 8))


@register_process("daily")
def simulate_local_level(s):
    return 200 + s.draw_walk(s.draw_log_uniform(0.2, 2)) + s.draw_noise(5)


@register_process("daily")
def simulate_autoregression(s):
    return 100 + s.draw_ar1(s.draw_uniform(0.4, 0.95), s.draw_log_uniform(2, 15))


@register_process("daily")
def simulate_weekly_season(s):
    trend = s.draw_uniform(-0.03, 0.1) * s.t
    return 100 + trend + s.draw_season(s.draw_log_uniform(3, 20)) + s.draw_noise(s.draw_log_uniform(2, 8))


@register_process("daily", min_length=760)
def simulate_weekly_and_yearly_season(s):
    seasons = s.draw_season(s.draw_uniform(0.05, 0.3)) + s.draw_season(s.draw_uniform(0.1, 0.4), 365.25)
    return 500 * np.exp(seasons + s.draw_ar1(s.draw_uniform(0, 0.6), s.draw_uniform(0.04, 0.15)))


@register_process("daily")
def simulate_missing_values(s):
    values = simulate_weekly_season(s)
    return np.where(s.draw_events(s.draw_uniform(0.05, 0.3)) & (s.ages > 1) & (s.t > 0), np.nan, values)


@register_process("daily")
def simulate_share(s):
    return expit(logit(s.draw_uniform(0.93, 0.985)) + s.draw_ar1(s.draw_uniform(0, 0.7), s.draw_uniform(0.3, 0.9)))


@register_process("daily")
def simulate_garch(s):
    alpha, persistence, returns = s.draw_uniform(0.05, 0.12), s.draw_uniform(0.93, 0.99), s.draw_noise()
    variance = 1.0
    for row in returns:
        row *= np.sqrt(variance)
        variance = 1 - persistence + alpha * row**2 + (persistence - alpha) * variance
    return returns


@register_process("daily", is_held_out=True)
def simulate_threshold_autoregression(s):
    upper, lower, values = s.draw_uniform(0.6, 0.9), s.draw_uniform(-0.4, 0.3), s.draw_noise(5)
    for t in range(1, len(values)):
        values[t] += np.where(values[t - 1] > 0, upper, lower) * values[t - 1]
    return 100 + values


@register_process("weekly")
def simulate_yearly_season(s):
    level = s.draw_walk(s.draw_log_uniform(0.002, 0.02))
    return 1000 * np.exp(level + s.draw_season(s.draw_uniform(0.1, 0.3)) + s.draw_noise(s.draw_uniform(0.03, 0.12)))


@register_process("weekly", is_held_out=True)
def simulate_long_memory(s):
    lags = np.arange(1, len(s.t))
    weights = np.cumprod(np.append(1, (lags - 1 + s.draw_uniform(0.2, 0.45)) / lags))
    return 100 + fftconvolve(s.draw_noise(5), weights[:, None], axes=0)[: len(s.t)]


@register_process("monthly")
def simulate_trend_and_season(s):
    return 200 + s.draw_uniform(-0.4, 2) * s.t + s.draw_season(s.draw_log_uniform(5, 30)) + s.draw_noise(6)


@register_process("monthly")
def simulate_multiplicative_season(s):
    level = s.draw_uniform(0, 0.01) * s.t + s.draw_walk(s.draw_log_uniform(0.005, 0.03))
    return 200 * np.exp(level + s.draw_season(s.draw_uniform(0.05, 0.25)) + s.draw_noise(s.draw_uniform(0.02, 0.06)))


@register_process("monthly", is_held_out=True)
def simulate_seasonal_arima(s):
    seasonal_difference, seasonal_average = np.zeros((2, 13))
    seasonal_difference[[0, 12]], seasonal_average[[0, 12]] = (1, -1), (1, -s.draw_uniform(0.4, 0.8))
    moving_average = np.convolve([1, -s.draw_uniform(0.2, 0.7)], seasonal_average)
    errors = lfilter(moving_average, np.convolve([1, -1], seasonal_difference), s.draw_noise(5), axis=0)
    return 3000 + s.draw_season(50) + errors


@register_process("monthly")
def simulate_exponential_growth(s):
    return 100 * np.exp(s.draw_uniform(0.01, 0.04) * s.t + s.draw_noise(s.draw_uniform(0.02, 0.1)))


@register_process("monthly", is_held_out=True)
def simulate_logistic_growth(s):
    curve = expit((s.t / s.length - s.draw_uniform(0.4, 1)) * s.draw_uniform(5, 12))
    return (50 + 1000 * curve) * np.exp(s.draw_noise(s.draw_uniform(0.03, 0.08)))


@register_process("quarterly")
def simulate_damped_trend(s):
    slopes = s.draw_ar1(s.draw_uniform(0.7, 0.92), s.draw_log_uniform(1, 6))
    return 1000 + np.cumsum(slopes, axis=0) + s.draw_season(s.draw_log_uniform(5, 40)) + s.draw_noise(5)


@register_process("quarterly", is_held_out=True)
def simulate_business_cycle(s):
    radius, angle = s.draw_uniform(0.8, 0.95), 2 * np.pi / s.draw_uniform(12, 30)
    return 200 + lfilter([1], [1, -2 * radius * np.cos(angle), radius**2], s.draw_noise(2), axis=0)


@register_process("yearly")
def simulate_geometric_walk(s):
    return 1000 * np.exp(s.draw_uniform(0, 0.06) * s.t + s.draw_walk(s.draw_log_uniform(0.02, 0.1)))


@register_process("yearly")
def simulate_linear_trend(s):
    return 300 + s.draw_uniform(-2, 8) * s.t + s.draw_noise(s.draw_log_uniform(3, 20))


@register_process("yearly")
def simulate_local_linear_trend(s):
    return 5000 + np.cumsum(10 + s.draw_walk(s.draw_log_uniform(0.5, 3)) + s.draw_noise(8), axis=0)


@register_process("hourly")
def simulate_hourly_load(s):
    seasons = s.draw_season(s.draw_uniform(0.1, 0.3)) - s.draw_uniform(0.05, 0.3) * (s.t // 24 % 7 >= 5)
    return 5000 * np.exp(seasons + s.draw_ar1(s.draw_uniform(0.8, 0.98), 0.05) + s.draw_noise(0.01))


@register_process("hourly", is_held_out=True)
def simulate_solar_power(s):
    elevation = np.maximum(np.sin(2 * np.pi * (s.t - 6) / 24) - s.draw_uniform(0.01, 0.3), 0)
    return 800 * elevation * expit(0.8 + s.draw_ar1(s.draw_uniform(0.85, 0.97), 1.2))


@register_process("5-minute")
def simulate_server_load(s):
    noise = s.draw_ar1(s.draw_uniform(0.9, 0.99), s.draw_uniform(0.03, 0.1)) + s.draw_noise(s.draw_uniform(0.02, 0.1))
    return 300 * np.exp(s.draw_season(s.draw_uniform(0.1, 0.4)) + noise)
