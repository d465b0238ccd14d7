"""The registry of processes, and the random draws that they are built from."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

PATH_COUNT = 200


class Calendar(NamedTuple):
    interval: str  # as Polars writes it
    period: float
    min_length: int
    max_length: int
    horizon: int


CALENDARS = {
    "yearly": Calendar("1y", 1, 25, 70, 6),
    "quarterly": Calendar("1q", 4, 32, 120, 8),
    "monthly": Calendar("1mo", 12, 48, 200, 12),
    "weekly": Calendar("1w", 52.18, 160, 320, 13),
    "daily": Calendar("1d", 7, 200, 1000, 28),
    "hourly": Calendar("1h", 24, 700, 1500, 48),
    "5-minute": Calendar("5m", 288, 2500, 4000, 72),
}


class Process(NamedTuple):
    simulate: Callable
    calendar: str
    is_held_out: bool  # whether tools/simulations.py has no process of this family
    min_length: int


PROCESSES = {}


def register_process(calendar, is_held_out=False, min_length=0):
    def register(simulate):
        name = simulate.__name__.removeprefix("simulate_")
        PROCESSES[name] = Process(simulate, calendar, is_held_out, max(min_length, CALENDARS[calendar].min_length))
        return simulate

    return register


class Simulator:
    """Draws `(time, path)` arrays for one series. All paths have the same history, and independent futures."""

    def __init__(self, process, generator):
        calendar = CALENDARS[process.calendar]
        self.generator, self.period = generator, calendar.period
        self.length = round(self.draw_log_uniform(process.min_length, calendar.max_length))
        self.t = np.arange(self.length + calendar.horizon)[:, None]
        self.ages = self.length - self.t  # 1 at the last value of the history
        self.promotion = None

    def draw_uniform(self, low, high):
        return self.generator.uniform(low, high)

    def draw_log_uniform(self, low, high):
        return np.exp(self.generator.uniform(np.log(low), np.log(high)))

    def draw(self, distribution, *parameters):
        """Draw from the NumPy `distribution`, whose `parameters` may vary by time and path."""
        sample, shape = getattr(self.generator, distribution), (len(self.t), PATH_COUNT)
        parameters, values = [np.broadcast_to(parameter, shape) for parameter in parameters], np.empty(shape)
        for index in (np.s_[: self.length, :1], np.s_[self.length :]):
            values[index] = sample(*(parameter[index] for parameter in parameters), size=values[index].shape)
        values[: self.length] = values[: self.length, :1]
        return values

    def draw_noise(self, std=1.0):
        return std * self.draw("standard_normal")

    def draw_events(self, probability):
        return self.draw("random") < probability

    def draw_ar1(self, coefficient, std=1.0):
        """Return a stationary AR(1) process with the standard deviation `std`."""
        shocks = self.draw_noise(std)
        shocks[1:] *= np.sqrt(1 - coefficient**2)
        return lfilter([1], [1, -coefficient], shocks, axis=0)

    def draw_walk(self, std):
        return np.cumsum(self.draw_noise(std), axis=0)

    def draw_season(self, std, period=None):
        """Return a fixed seasonal component of up to three harmonics, with the standard deviation `std`."""
        period = period or self.period
        orders = np.arange(1, min(period // 2, 3) + 1)
        angles = 2 * np.pi * (orders * self.t / period + self.generator.random(len(orders)))
        season = np.cos(angles) @ (self.generator.uniform(0.3, 1, len(orders)) / orders)
        return std * (season / season.std())[:, None]

    def draw_promotions(self, probability):
        """Return a known covariate that is 1 during promotions of three steps."""
        self.promotion = np.repeat(self.generator.random(len(self.t)) < probability, 3)[: len(self.t)].astype(float)
        return self.promotion[:, None]
