"""Processes whose level or variance changes abruptly."""

import numpy as np

from processes.simulator import register_process


def draw_step_size(s):
    return s.generator.choice([-1, 1]) * s.draw_uniform(25, 60)


@register_process("daily")
def simulate_launch(s):
    values = s.draw("poisson", s.draw_log_uniform(10, 300) * np.exp(s.draw_noise(s.draw_uniform(0, 0.15))))
    return values * (s.ages <= s.draw_log_uniform(4, 40))


@register_process("daily")
def simulate_recent_step(s):
    return 100 + s.draw_noise(s.draw_uniform(2, 6)) + draw_step_size(s) * (s.ages <= s.draw_log_uniform(2, 10))


@register_process("daily")
def simulate_earlier_step(s):
    values = 100 + s.draw_season(s.draw_uniform(0, 10)) + s.draw_noise(s.draw_uniform(3, 10))
    return values + draw_step_size(s) * (s.ages <= s.draw_log_uniform(12, 150))


@register_process("daily")
def simulate_discontinued(s):
    return s.draw("poisson", s.draw_log_uniform(5, 60) * (s.ages > s.draw_log_uniform(12, 60)))


@register_process("daily")
def simulate_ended_outage(s):
    end = s.draw_log_uniform(4, 60)
    is_outage = (s.ages > end) & (s.ages <= end + s.draw_uniform(3, 15))
    return (100 + s.draw_season(10) + s.draw_noise(6)) * ~is_outage


@register_process("daily")
def simulate_variance_step(s):
    factor = s.draw_uniform(2.5, 5) ** s.generator.choice([-1, 1])
    return 100 + s.draw_noise(3 * np.where(s.ages <= s.draw_uniform(40, 120), factor, 1))


@register_process("daily", is_held_out=True, min_length=400)
def simulate_markov_switching(s):
    states = np.cumsum(s.draw_events(1 / s.draw_uniform(20, 60)), axis=0) % 2
    return 100 + draw_step_size(s) * states + s.draw_noise(s.draw_uniform(4, 10))


@register_process("monthly")
def simulate_trend_change(s):
    change = s.draw_uniform(-3, 3) * np.maximum(s.draw_uniform(12, 36) - s.ages, 0)
    return 400 + s.draw_uniform(0, 2) * s.t + change + s.draw_season(15) + s.draw_noise(8)
