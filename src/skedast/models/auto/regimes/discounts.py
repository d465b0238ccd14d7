"""Reduce the probability of episodes that the six stages should learn from: seasonal, frequent or explained ones."""

import numpy as np

from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.models.auto.regimes.episodes import Episodes, Kind, apply_ramp
from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.arrays import FloatArray

SIMILAR_SIZE_RATIO = 0.4
SEASON_TOLERANCE, OFF_SEASON_TOLERANCE = 0.025, 0.15  # of the long period, and of a run's duration
# The numbers of similar episodes at which the probability is 0, and up to which it is unchanged.
ENDED_RECURRENCES, OPEN_RECURRENCES = (3.0, 1.0), (9.0, 3.0)
RECENT_END_HORIZONS, FADE_HORIZONS = (1.0, 0.25), (5.0, 3.0)
MIN_COUNT_FALL_HORIZON = 56  # steps; a small weight on the earlier level is large beside a rate near 0
MIN_OUTAGE_DURATION = 3
COVARIATE_CHANGE_STDS, COVARIATE_SPAN = (1.8, 1.2), 14


def discount_episodes(
    episodes: Episodes, panel: Panel, origins: Origins, time_scales: TimeScales, spike_count: float
) -> Episodes:
    """Return `episodes` with reduced probabilities. `spike_count` is the panel's mean number of short episodes."""
    indices = np.flatnonzero(episodes.probabilities)
    own, (positions, others) = episodes.take(indices), episodes.find_pairs(indices)
    other, period = episodes.take(others), time_scales.long_period
    is_similar, is_zeros = other.sizes > SIMILAR_SIZE_RATIO * own.sizes[positions], other.kinds == Kind.ZEROS
    is_short = own.durations < MIN_OUTAGE_DURATION
    counts = np.bincount(positions, is_similar, len(indices)) + spike_count * is_short
    open_factors = apply_ramp(counts, *OPEN_RECURRENCES)
    # An outage that has just ended would bias the level. The earlier ones remain, and widen the intervals.
    ages = (origins.lengths[own.rows] - own.stops) / time_scales.default_horizon
    recent_factors = open_factors * ~is_short * apply_ramp(ages, *RECENT_END_HORIZONS)
    factors = np.where(own.is_open, open_factors, np.maximum(apply_ramp(counts, *ENDED_RECURRENCES), recent_factors))

    # Old episodes hardly affect the forecast, except for a run of corrupt values, which can have any size.
    unit = np.maximum(
        max(time_scales.default_horizon, time_scales.second_period), MIN_COUNT_FALL_HORIZON * own.is_count_fall
    )
    is_shift, is_corrupt = own.is_open & (own.kinds < Kind.ZEROS), ~own.is_open & ~is_short & (own.kinds < Kind.ZEROS)
    elapsed = origins.lengths[own.rows] - np.where(is_shift, own.starts, own.stops)
    factors *= apply_ramp(elapsed * ~is_corrupt / unit, *FADE_HORIZONS)

    tolerances = 1 + SEASON_TOLERANCE * period
    tolerances += OFF_SEASON_TOLERANCE * is_zeros * np.maximum(other.durations, own.durations[positions])
    lags = np.abs([other.starts - own.starts[positions], other.stops - own.stops[positions]])
    is_aligned = (np.abs(lags - period) <= tolerances) & (period > 1) & (other.durations < period)
    is_seasonal = (is_aligned[0] & (is_similar | other.is_open)) | (
        is_aligned[1] & is_zeros & is_similar & ~other.is_open
    )
    is_off_season = is_seasonal & is_zeros & own.is_open[positions]
    factors[positions[is_seasonal & ~is_off_season]] = 0
    seasonal_stops, probabilities = np.zeros_like(episodes.stops), np.zeros(len(episodes.rows))
    seasonal_stops[indices[positions[is_off_season]]] = other.stops[is_off_season] + period
    kept = np.flatnonzero(factors)
    factors[kept] *= _compute_covariate_factors(own.take(kept), panel, origins, time_scales)
    probabilities[indices] = own.probabilities * factors
    return episodes._replace(probabilities=probabilities, seasonal_stops=seasonal_stops)


def _compute_covariate_factors(
    episodes: Episodes, panel: Panel, origins: Origins, time_scales: TimeScales
) -> FloatArray:
    """Return a factor that is 0 where a known covariate changes too, since the regression needs those values."""
    known, changes = (
        np.flatnonzero([covariate.is_known for covariate in panel.covariates]),
        np.zeros(len(episodes.rows)),
    )
    for index, row in enumerate(episodes.rows.tolist() if len(known) else ()):
        offset, length = panel.offsets[origins.series[row]], origins.lengths[row]
        first = max(
            min(length, episodes.starts[index] + time_scales.context_length - 1) - time_scales.context_length, 0
        )
        values = np.ma.masked_invalid(panel.covariate_values[known, offset + first : offset + length])
        start, span = (
            episodes.starts[index] - first,
            min(episodes.stops[index] - episodes.starts[index], COVARIATE_SPAN),
        )
        before = values[:, max(start - COVARIATE_SPAN, 0) : start].mean(axis=1)
        changes[index] = (
            (np.abs(values[:, start : start + span].mean(axis=1) - before) / values.std(axis=1)).filled(0).max()
        )
    return apply_ramp(changes, *COVARIATE_CHANGE_STDS)
