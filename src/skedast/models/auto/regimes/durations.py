"""How long an open episode lasts: a prior survival function, updated by the series' and the panel's other episodes."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from skedast.core.cross_series import select_sample
from skedast.data.origins import Origins, get_latest_origins
from skedast.data.panel import Panel
from skedast.models.auto.recurring_dates.date_rules import compute_periods, supports_recurring_dates
from skedast.models.auto.regimes.discounts import MIN_OUTAGE_DURATION, SEASON_TOLERANCE, SIMILAR_SIZE_RATIO
from skedast.models.auto.regimes.episodes import Episodes, Kind
from skedast.models.auto.regimes.scan import scan_origins
from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.arrays import FloatArray, IntArray

AGES = np.unique(np.geomspace(1, 200_000, 240).round())  # at which survival functions are tabulated
# By kind: the fraction of episodes of two steps or more that never end, and the Pareto exponent of the others.
PERMANENT_FRACTIONS, DURATION_EXPONENTS = np.array([0.82, 0.82, 0.2, 0.9]), np.array([1.0, 1.0, 0.5, 1.0])
SECOND_STEP_PROBABILITY = 0.15
PRIOR_WEIGHT, SEASONAL_WEIGHT, MAX_PANEL_WEIGHT = 0.5, 20.0, 2.0  # in episodes
PANEL_HALF_WEIGHT_COUNT = 15  # series
HOLIDAY_WEIGHTS = np.array([0.3, 1.0, 0.5, 0.0])  # by kind, in episodes
MORNING_REMAINDERS, HOLIDAY_OVERRUN = (0.55, 0.9), 0.1  # in days
DURATION_SHARPNESS = 4  # the exponent of the log-logistic kernel around an observed duration
SAMPLE_SERIES, SAMPLE_VALUES = 100, 50_000


class PanelEpisodes(NamedTuple):
    """What a sample of the panel shows about episodes."""

    survival: FloatArray  # (kind, age): the weighted number of episodes that reach each of AGES
    spike_count: float  # the mean number of short episodes that ended, per series

    @staticmethod
    def from_panel(panel: Panel, time_scales: TimeScales) -> PanelEpisodes:
        origins = select_sample_origins(panel, time_scales)
        return PanelEpisodes.from_episodes(scan_origins(panel, origins, time_scales), len(origins.series), time_scales)

    @staticmethod
    def from_episodes(episodes: Episodes, series_count: int, time_scales: TimeScales) -> PanelEpisodes:
        episodes = episodes.take(episodes.probabilities > 0)
        weights = episodes.probabilities * (episodes.kinds == np.arange(len(Kind))[:, None]) * (1 - 1 / series_count)
        # A young open episode says little about durations.
        weights *= np.where(episodes.is_open, np.minimum(episodes.durations / time_scales.default_horizon, 1), 1)
        is_spike = ~episodes.is_open & (episodes.durations < MIN_OUTAGE_DURATION)
        spike_count = float(weights[:, is_spike].sum() / series_count)
        # A series counts once per kind, so that the episodes of a few series do not stand for the panel.
        totals = np.array([np.bincount(episodes.rows, row, series_count) for row in weights], float)
        weights /= np.maximum(totals[:, episodes.rows], 1)
        survival = weights @ _compute_survival(episodes) * MAX_PANEL_WEIGHT / (series_count + PANEL_HALF_WEIGHT_COUNT)
        return PanelEpisodes(survival, spike_count)

    def estimate_survival(self, episodes: Episodes, indices: IntArray) -> FloatArray:
        """Return the unnormalized `(episode, age)` survival functions of the `episodes` at `indices`."""
        kinds, (positions, others) = episodes.kinds[indices], episodes.find_pairs(indices)
        survival = PRIOR_WEIGHT * _compute_prior_survival(kinds, AGES) + self.survival[kinds]
        is_similar = episodes.sizes[others] > SIMILAR_SIZE_RATIO * episodes.sizes[indices[positions]]
        # A few episodes make each other look like heavy tails, so each similar one counts fully.
        weights = np.where(episodes.kinds[others] == Kind.ZEROS, episodes.probabilities[others], is_similar)
        np.add.at(survival, positions, weights[:, None] * _compute_survival(episodes.take(others)))
        return survival


def select_sample_origins(panel: Panel, time_scales: TimeScales) -> Origins:
    lengths = np.minimum(panel.lengths, time_scales.context_length)
    return get_latest_origins(panel).take_rows(select_sample(panel.id_hashes, lengths, SAMPLE_SERIES, SAMPLE_VALUES))


def compute_calendar_survival(
    episodes: Episodes, panel: Panel, origins: Origins, time_scales: TimeScales
) -> FloatArray:
    """Return the `(episode, age)` terms for episodes that end with the calendar.

    An off-season ends when it did one long period earlier. A change in the morning may be a one-day holiday.
    """
    durations, width = episodes.seasonal_stops - episodes.starts, SEASON_TOLERANCE * time_scales.long_period / 3
    survival = (
        SEASONAL_WEIGHT * (episodes.seasonal_stops > 0)[:, None] * expit((durations[:, None] + 0.5 - AGES) / width)
    )
    if (day := time_scales.steps_per_day) > 1 and supports_recurring_dates(panel.calendar):
        positions = panel.starts[origins.series[episodes.rows]] + episodes.starts
        dates = compute_periods(panel.calendar, positions[:, None] + np.arange(day))
        remaining = (dates == dates[:, :1]).mean(axis=1, keepdims=True)
        is_morning = (remaining > MORNING_REMAINDERS[0]) & (remaining < MORNING_REMAINDERS[1])
        ends = expit((remaining + HOLIDAY_OVERRUN - AGES / day) / (HOLIDAY_OVERRUN / 2))
        survival += HOLIDAY_WEIGHTS[episodes.kinds, None] * is_morning * ends
    return survival


def compute_persistence(survival: FloatArray, ages: IntArray, leads: IntArray) -> FloatArray:
    """Return the probability that each episode, now `ages` steps old, lasts for `leads` (episode, step) more."""
    persistence = np.empty(leads.shape)
    for index, table in enumerate(survival):
        persistence[index] = np.interp(ages[index] + leads[index], AGES, table) / np.interp(ages[index], AGES, table)
    return persistence


def _compute_prior_survival(kinds: IntArray, ages: FloatArray | IntArray) -> FloatArray:
    """Return the `(episode, age)` probability of reaching `ages`, relative to that of reaching two steps."""
    permanent = PERMANENT_FRACTIONS[kinds, None]
    survival = permanent + (1 - permanent) * np.maximum(ages - 1, 1) ** -DURATION_EXPONENTS[kinds, None]
    return np.where(ages < 2, 1 / SECOND_STEP_PROBABILITY, survival)


def _compute_survival(episodes: Episodes) -> FloatArray:
    """Return each episode's probability of reaching AGES. An open one is censored, and continues as the prior."""
    durations = episodes.durations[:, None]
    censored = _compute_prior_survival(episodes.kinds, AGES) / _compute_prior_survival(episodes.kinds, durations)
    ended = 1 / (1 + ((AGES - 0.5) / durations) ** DURATION_SHARPNESS)
    return np.where(episodes.is_open[:, None], np.minimum(censored, 1), ended)
