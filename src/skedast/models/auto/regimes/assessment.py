"""`Assessment`: the episodes that affect the forecasts from a set of origins."""

from typing import NamedTuple

import numpy as np

from skedast.core.estimate import Estimate
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.models.auto.regimes.discounts import discount_episodes
from skedast.models.auto.regimes.durations import PanelEpisodes, compute_calendar_survival, compute_persistence
from skedast.models.auto.regimes.episodes import Episodes, Kind
from skedast.models.auto.regimes.scan import scan_origins
from skedast.models.auto.regimes.verification import Expectations, verify_episodes
from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray

MIN_PROBABILITY = 0.05  # is subtracted, so that the forecast has no jump there
MAX_SHIFT_LOG_RATIO = 1.2  # errors in the data have a wider range of sizes than shifts
PARTIAL_PERIOD_RATIO = 0.8  # of the expected value
PARTIAL_PERIOD_FACTOR = 0.3  # on the probability of a shift, since a partial period also explains the value


class Assessment(NamedTuple):
    """Each row has at most one open episode. The arrays have one entry per episode."""

    episodes: Episodes
    expected: Expectations
    survival: FloatArray  # (episode, age)
    continuation: FloatArray  # a factor on the probability that an open episode continues; 0 for the others
    is_partial: BoolArray  # whether it is a last value that looks like an incomplete period

    def compute_persistence(self, indices: IntArray, origins: Origins, horizon: int) -> FloatArray:
        """Return the `(episode, step)` probability that the episodes at `indices` last until each forecast step."""
        episodes = self.episodes.take(indices)
        leads = origins.trailing_missing[episodes.rows, None] + np.arange(1, horizon + 1)
        return self.continuation[indices, None] * compute_persistence(self.survival[indices], episodes.durations, leads)


def assess_origins(
    estimate: Estimate, panel: Panel, origins: Origins, time_scales: TimeScales, panel_episodes: PanelEpisodes
) -> Assessment:
    candidates = scan_origins(panel, origins, time_scales)
    episodes = discount_episodes(candidates, panel, origins, time_scales, panel_episodes.spike_count)
    indices = np.flatnonzero(episodes.probabilities > MIN_PROBABILITY)
    indices = indices[_select_episodes(episodes.take(indices), time_scales)]
    episodes = episodes.take(indices)
    probabilities, expected = verify_episodes(estimate, panel, origins.series[episodes.rows], episodes)
    kept = np.flatnonzero(probabilities > MIN_PROBABILITY)
    episodes, expected = (
        episodes._replace(probabilities=(probabilities - MIN_PROBABILITY) / (1 - MIN_PROBABILITY)).take(kept),
        expected.take(kept),
    )

    is_last_value = episodes.is_open & (episodes.durations == 1) & (episodes.kinds != Kind.LAUNCH)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = expected.values[:, 0] / expected.medians[:, 0]
        log_ratios = np.log(
            np.where(is_last_value & (ratios > 0) & (ratios < np.inf) & panel.is_ratio_scale, ratios, 1)
        )
    is_partial = is_last_value & (episodes.kinds == Kind.FALL) & (ratios >= 0) & (ratios < PARTIAL_PERIOD_RATIO)
    is_partial &= (expected.medians[:, 0] > 0) & panel.is_ratio_scale & panel.calendar.dtype.is_temporal()
    continuation = np.exp(-((log_ratios / MAX_SHIFT_LOG_RATIO) ** 2) / 2)
    continuation *= (
        np.where(is_partial, PARTIAL_PERIOD_FACTOR, 1) * episodes.is_open * (1 - episodes.return_probabilities)
    )
    survival = panel_episodes.estimate_survival(candidates, indices[kept])
    survival += compute_calendar_survival(episodes, panel, origins, time_scales)
    return Assessment(episodes, expected, survival, continuation, is_partial)


def _select_episodes(episodes: Episodes, time_scales: TimeScales) -> BoolArray:
    """Return a mask of the ended episodes, and of each row's most relevant open one."""
    relevance = episodes.probabilities / (1 + episodes.durations / time_scales.default_horizon)
    order = np.lexsort((-relevance, ~episodes.is_open, episodes.rows))
    is_selected = ~episodes.is_open
    is_selected[order[np.unique(episodes.rows[order], return_index=True)[1]]] = True
    return is_selected
