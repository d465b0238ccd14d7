"""The panel that the network is trained on, without the episodes that forecasts remove from their histories."""

import numpy as np

from skedast.data.origins import Origins, get_latest_origins
from skedast.data.panel import Panel
from skedast.models.auto.regimes.discounts import discount_episodes
from skedast.models.auto.regimes.durations import PanelEpisodes, select_sample_origins
from skedast.models.auto.regimes.episodes import Episodes, Kind
from skedast.models.auto.regimes.scan import scan_origins
from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.arrays import concatenate_ranges

MIN_PROBABILITY = 0.5
MIN_AFFECTED_FRACTION = 0.1  # of the series; fewer hardly change the network, and are not worth a scan of all


def mask_episodes(panel: Panel, time_scales: TimeScales) -> Panel:
    """Return `panel` with NaN for its probable episodes, and for the values before a launch.

    If all series have just shifted, the network would otherwise learn that every forecast needs a very long tail.
    """
    origins = select_sample_origins(panel, time_scales)
    candidates = scan_origins(panel, origins, time_scales)
    spike_count = PanelEpisodes.from_episodes(candidates, len(origins.series), time_scales).spike_count

    def select_episodes(candidates: Episodes, origins: Origins) -> Episodes:
        episodes = discount_episodes(candidates, panel, origins, time_scales, spike_count)
        is_settled = (
            episodes.is_open & (episodes.kinds < Kind.ZEROS) & (episodes.durations > time_scales.default_horizon)
        )
        return episodes.take((episodes.probabilities > MIN_PROBABILITY) & ~is_settled & (episodes.seasonal_stops == 0))

    episodes = select_episodes(candidates, origins)
    if len(np.unique(episodes.rows)) < MIN_AFFECTED_FRACTION * len(origins.series):
        return panel
    if len(origins.series) < len(panel):
        origins = get_latest_origins(panel)
        episodes = select_episodes(scan_origins(panel, origins, time_scales), origins)
    is_launch, values = episodes.kinds == Kind.LAUNCH, panel.values.copy()
    starts = panel.offsets[episodes.rows] + episodes.starts * ~is_launch
    values[concatenate_ranges(starts, np.where(is_launch, episodes.starts, episodes.durations))] = np.nan
    return panel.with_values(values, has_true_zero=True)
