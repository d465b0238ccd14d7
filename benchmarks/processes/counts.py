"""Counts, intermittent demand and spikes."""

import numpy as np

from processes.simulator import register_process


@register_process("daily")
def simulate_poisson(s):
    return s.draw("poisson", s.draw_log_uniform(0.3, 30) * np.exp(s.draw_season(s.draw_uniform(0, 0.3))))


@register_process("daily", min_length=500)
def simulate_rare_poisson(s):
    return s.draw("poisson", s.draw_log_uniform(0.015, 0.08))


@register_process("daily")
def simulate_negative_binomial(s):
    shape, rate = s.draw_log_uniform(0.4, 4), s.draw_log_uniform(0.5, 20) * np.exp(s.draw_ar1(0.98, 0.25))
    return s.draw("negative_binomial", shape, shape / (shape + rate))


@register_process("daily", is_held_out=True)
def simulate_integer_autoregression(s):
    survival, values = s.draw_uniform(0.3, 0.8), s.draw("poisson", s.draw_log_uniform(0.3, 5)).astype(int)
    for t in range(1, len(values)):
        values[t] += s.generator.binomial(values[t - 1, : 1 if t < s.length else None], survival)
    return values.astype(float)


@register_process("daily", min_length=400)
def simulate_lumpy_orders(s):
    sizes = np.rint(s.draw_log_uniform(20, 500) * np.exp(s.draw_noise(s.draw_uniform(0.1, 0.5))))
    return sizes * s.draw_events(s.draw_log_uniform(0.02, 0.12))


@register_process("daily", min_length=400)
def simulate_spikes(s):
    sizes = s.draw_log_uniform(40, 300) * np.exp(s.draw_noise(s.draw_uniform(0, 0.3)))
    return 10 + s.draw_noise(s.draw_uniform(0.5, 2.5)) + sizes * s.draw_events(s.draw_log_uniform(0.02, 0.08))


@register_process("daily")
def simulate_random_zeros(s):
    return (100 + s.draw_season(10) + s.draw_noise(6)) * ~s.draw_events(s.draw_log_uniform(0.02, 0.2))


@register_process("daily")
def simulate_closed_weekday(s):
    rate = s.draw_log_uniform(5, 300) * np.exp(s.draw_season(0.2) + s.draw_ar1(0.9, 0.1))
    return s.draw("poisson", rate * (s.t % 7 != 6))


@register_process("daily", min_length=400)
def simulate_sparse_promotions(s):
    lift = s.draw_log_uniform(3, 12) ** s.draw_promotions(s.draw_uniform(0.08, 0.2))
    return s.draw("poisson", s.draw_log_uniform(0.04, 0.4) * lift)


@register_process("daily")
def simulate_promotions(s):
    lift = s.draw_log_uniform(1.3, 4) ** s.draw_promotions(s.draw_uniform(0.08, 0.2))
    return s.draw_log_uniform(60, 600) * lift * np.exp(s.draw_season(0.15) + s.draw_ar1(0.5, 0.12))


@register_process("daily", min_length=800)
def simulate_season_start(s):
    is_in_season = (-s.ages - s.draw_uniform(0, 10)) % 365.25 < s.draw_uniform(30, 80)
    return s.draw("poisson", s.draw_log_uniform(0.3, 2) * np.where(is_in_season, 1, s.draw_uniform(0.01, 0.08)))


@register_process("daily")
def simulate_running_total(s):
    return np.cumsum(s.draw("poisson", s.draw_log_uniform(1, 50) * np.exp(s.draw_ar1(0.9, 0.2))), axis=0)


@register_process("monthly")
def simulate_spare_parts(s):
    return (1 + s.draw("poisson", s.draw_log_uniform(0.3, 8))) * s.draw_events(s.draw_uniform(0.1, 0.5))


@register_process("hourly")
def simulate_hourly_arrivals(s):
    return s.draw("poisson", s.draw_log_uniform(0.5, 30) * np.exp(s.draw_season(s.draw_uniform(0.5, 1.2))))


@register_process("5-minute")
def simulate_requests(s):
    return s.draw("poisson", s.draw_log_uniform(0.3, 20) * np.exp(s.draw_season(0.6) + s.draw_ar1(0.97, 0.15)))
