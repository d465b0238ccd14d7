"""Abrupt changes of level, found by a robust local level filter on the seasonally adjusted series.

At a large one-step error the filter looks ahead. It scores a step at that time with the generalized likelihood ratio
of Willsky and Jones (1976), and finds the step's end with a CUSUM test for a return to the earlier level.
"""

import math

import numpy as np

from skedast.data.panel import Panel
from skedast.data.panel_subsets import get_season_indices
from skedast.models.auto.preprocessing.pipeline import MAX_SMALL_COUNT_MEAN
from skedast.models.auto.regimes.episodes import Episodes, Kind, apply_ramp
from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.arrays import FloatArray, IntArray, count_by_series
from skedast.numerics.jit import jit_internal, kernel
from skedast.numerics.ragged import Ragged
from skedast.stats.anomalies import MAD_TO_STD
from skedast.stats.medians import compute_group_medians, compute_segment_medians

MIN_CYCLES, MIN_DRIFT_LAG, VARIOGRAM_LAG = 3, 24, 8
LOG_OFFSET_FRACTION = 0.25  # of the median
MIN_GAIN, SCALE_GAIN, MIN_SCALE_FRACTION = 0.05, 0.04, 0.75
MIN_RELATIVE_SCALE = 1e-6  # of the range
MEAN_ABSOLUTE_TO_STD = 1.27  # for errors that are clipped at ERROR_LIMIT
WARM_UP_COUNT = 10
MIN_SCORE_VARIANCE = 0.5  # that of white noise, if the gain is too high
# In standard deviations:
TRIGGER_SCORE, ERROR_LIMIT, MIN_EPISODE_SCORE, TAIL_SCORE_LIMIT = 2.0, 3.0, 3.5, 5.0
MAX_DURATION_HORIZONS = 3  # a longer episode is a lasting shift
# The score at which an episode has probability 1/2 in a long Gaussian series. It grows with the logarithm of the age,
# because more times could have had one. The probability is 0 and 1 at a factor of SCORE_RATIO below and above it.
OPEN_SCORE, LAST_VALUE_SCORE, ENDED_SCORE, SCORE_RATIO = 4.5, 6.0, 6.5, 1.45
OPEN_AGE_PENALTY, ENDED_AGE_PENALTY, SHORT_WINDOW_PENALTY = 0.5, 1.2, 12.0


def find_level_episodes(windows: Panel, time_scales: TimeScales) -> Episodes:
    ragged = Ragged(windows.offsets)
    values = _remove_drift_and_season(windows, ragged, _stabilize_variance(windows), time_scales)
    gains, scales = _fit_local_level(ragged, values)
    results, moments = np.zeros((5, len(values))), np.zeros((len(windows), 3))
    _scan_windows(
        values, windows.offsets, gains, scales, MAX_DURATION_HORIZONS * time_scales.default_horizon, results, moments
    )
    indices = np.flatnonzero(results[0])
    scores, sizes, durations, return_probabilities, _ = results[:, indices]
    rows = np.searchsorted(windows.offsets, indices, side="right") - 1
    starts, lengths = indices - windows.offsets[rows], windows.lengths[rows]
    stops = starts + durations.astype(np.int64)
    is_open = stops == lengths

    # Heavy tails and autocorrelation that the filter omits make large scores ordinary.
    counts, fourth_powers, squares = moments[rows].T
    kurtosis = (fourth_powers - np.minimum(np.abs(scores), TAIL_SCORE_LIMIT) ** 4) / (3 * counts)
    # A score has the variance of a one-step error at first, and tends to that of the long steps' scores.
    variances = np.maximum(squares / counts, MIN_SCORE_VARIANCE) ** (1 - (1 - gains[rows]) ** (2 * durations - 2))
    inflation = np.sqrt(np.maximum(kurtosis, 1) * variances) * (1 + SHORT_WINDOW_PENALTY / counts)
    midpoints = inflation * np.where(
        is_open,
        np.where(durations == 1, LAST_VALUE_SCORE, OPEN_SCORE + OPEN_AGE_PENALTY * np.log(durations)),
        ENDED_SCORE + ENDED_AGE_PENALTY * np.log(np.maximum(lengths - stops, 1)),
    )
    probabilities = apply_ramp(np.log(np.abs(scores) / midpoints), -np.log(SCORE_RATIO), np.log(SCORE_RATIO))
    kinds = np.where(sizes > 0, Kind.RISE, Kind.FALL)
    return Episodes(
        rows,
        starts,
        stops,
        kinds,
        np.abs(sizes),
        is_open,
        probabilities,
        return_probabilities,
        0 * rows,
        np.zeros(len(rows), bool),
    )


def _stabilize_variance(windows: Panel) -> FloatArray:
    """Return shifted logarithms for nonnegative windows. Integers are dithered, since ties hide their noise."""
    values, ragged = windows.values, Ragged(windows.offsets)
    is_integer = count_by_series(np.abs(np.rint(values) - values) > 0, windows.offsets) == 0
    if is_integer.any():
        phases = ragged.step_indices * np.sqrt(2)
        values = values + windows.repeat_per_value(is_integer) * (phases - np.floor(phases) - 0.5)
    medians = compute_segment_medians(windows.offsets, values)
    # With the median as offset, the logarithm has the curvature of a square root, which suits small counts.
    offsets = np.maximum(LOG_OFFSET_FRACTION * medians, is_integer * np.clip(medians, 1, MAX_SMALL_COUNT_MEAN))
    is_logged = windows.repeat_per_value((windows.minima >= 0) & (offsets > 0) & windows.is_ratio_scale)
    return np.log(values + windows.repeat_per_value(offsets), out=values.copy(), where=is_logged)


def _remove_drift_and_season(windows: Panel, ragged: Ragged, values: FloatArray, time_scales: TimeScales) -> FloatArray:
    periods = np.ones(len(windows), np.int64)
    for period in (time_scales.short_period, time_scales.frequent_period):
        periods[windows.lengths >= MIN_CYCLES * period] = period
    lags = periods * np.maximum(np.minimum(MIN_DRIFT_LAG, windows.lengths // 3) // periods, 1)
    earlier = np.arange(len(values)) - ragged.repeat_per_value(lags)
    changes = np.where(
        earlier >= ragged.repeat_per_value(ragged.offsets[:-1]), values - values.take(earlier, mode="clip"), np.nan
    )
    drifts = np.nan_to_num(compute_segment_medians(ragged.offsets, changes)) / lags
    values = values - ragged.repeat_per_value(drifts) * ragged.step_indices
    if (periods == 1).all():
        return values
    per_value = ragged.repeat_per_value(periods)
    cycles = (ragged.repeat_per_value(ragged.lengths - 1) - ragged.step_indices) // per_value
    phases = get_season_indices(windows, time_scales.frequent_period) % per_value
    return values - compute_group_medians(ragged, values - compute_group_medians(ragged, values, cycles), phases)


def _fit_local_level(ragged: Ragged, values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each window's steady-state Kalman gain and one-step standard deviation, from a robust variogram."""
    near, far = (
        (MAD_TO_STD * compute_segment_medians(ragged.offsets, np.abs(ragged.diff(values, lag)))) ** 2
        for lag in (1, VARIOGRAM_LAG)
    )
    margin = 1 + 3 / np.sqrt(ragged.lengths)  # for the sampling error
    level_variances = np.clip((far - margin * near) / (VARIOGRAM_LAG - 1), 0, near)
    noise_variances = (near - level_variances) / 2
    priors = (level_variances + np.sqrt(level_variances**2 + 4 * level_variances * noise_variances)) / 2
    ranges = np.fmax.reduceat(values, ragged.offsets[:-1]) - np.fmin.reduceat(values, ragged.offsets[:-1])
    variances = np.maximum(priors + noise_variances, (MIN_RELATIVE_SCALE * ranges) ** 2)
    return np.maximum(priors / variances, MIN_GAIN), np.sqrt(variances)


@kernel
def _scan_windows(
    values: FloatArray,
    offsets: IntArray,
    gains: FloatArray,
    scales: FloatArray,
    max_duration: int,
    results: FloatArray,
    moments: FloatArray,
) -> None:
    """Fill `results` (score, size, duration, return probability, one-step error) at the start of each episode.

    `moments` gets each window's count, and sums of the errors' fourth powers and of the squared step scores.
    """
    errors = results[4]
    for window in range(len(gains)):
        start, stop, gain, scale = offsets[window], offsets[window + 1], gains[window], scales[window]
        if not scale > 0:
            continue
        level, count, seen, gap, t = 0.0, 0, 0, 0, start
        while t < stop:
            if values[t] != values[t]:
                gap, t = gap + 1, t + 1
                continue
            error, std = values[t] - level, max(scale, MIN_SCALE_FRACTION * scales[window])
            std *= math.sqrt(1 + gap * gain * gain + (1 / count if 0 < count < WARM_UP_COUNT else 0.0))
            count, seen = count + 1, seen + 1
            if seen > WARM_UP_COUNT:
                errors[t] = min(max(error / std, -TAIL_SCORE_LIMIT), TAIL_SCORE_LIMIT)
                moments[window, 0] += 1
                if abs(error) > TRIGGER_SCORE * std:
                    score, size, end, returned, new_scale = _follow_episode(
                        values[t:stop], level, std, gain, max_duration
                    )
                    if score != 0:
                        results[0, t], results[1, t], results[2, t], results[3, t] = score, size, end, returned
                        moments[window, 1] += min(abs(score), TAIL_SCORE_LIMIT) ** 4
                        errors[t] = 0
                        if t + end < stop:
                            gap, t = gap + end, t + end
                        else:
                            level, scale, count, gap, t = values[t], new_scale, 1, 0, t + 1
                        continue
                moments[window, 1] += errors[t] ** 4
            clipped = min(max(error, -ERROR_LIMIT * std), ERROR_LIMIT * std)
            level += clipped * max(gain, 1 / count)
            if seen == 1 or (seen <= WARM_UP_COUNT and abs(error) > TAIL_SCORE_LIMIT * std):
                level, count = values[t], 1  # restart, since either this value or the earlier ones are anomalous
            scale += SCALE_GAIN * (MEAN_ABSOLUTE_TO_STD * abs(clipped) - scale)
            gap, t = 0, t + 1
        total = 0.0
        for t in range(stop - 1, start - 1, -1):
            total = errors[t] + (1 - gain) * total
            moments[window, 2] += total * total * gain * (2 - gain)


@jit_internal
def _follow_episode(
    values: FloatArray, level: float, std: float, gain: float, max_duration: int
) -> tuple[float, float, int, float, float]:
    """Return the score, size, duration, return probability and noise scale of a change from `level` at `values[0]`.

    The score is 0 if there is no such change.
    """
    first = values[0] - level
    new_level, scale, size, count = values[0], std, first, 1
    filtered, weight, total, squares = level + gain * first, 1 - gain, first, 1.0
    cusum, threshold, end, end_score = 0.0, 1.0, len(values), 0.0
    score = first / std
    for t in range(1, min(len(values), max_duration)):
        value = values[t]
        if value != value:
            continue
        if cusum == 0:
            end, end_score, threshold = t, score, 3 + 1.5 * math.log(count)
        old_variance, new_variance = std * std * (1 + t * gain * gain), scale * scale * (1 + 1 / count)
        # The log likelihood ratio of the old level to the new one, under Student's t with 4 degrees of freedom.
        ratio = (4 + (value - new_level) ** 2 / new_variance) / (4 + (value - level) ** 2 / old_variance)
        cusum = max(cusum + 0.5 * math.log(ratio**5 * new_variance / old_variance), 0.0)
        if cusum > threshold:
            break
        total, squares = total + weight * (value - filtered), squares + weight * weight
        filtered, weight = filtered + gain * (value - filtered), weight * (1 - gain)
        score = total / math.sqrt(squares) / std
        if cusum == 0:
            count += 1
            scale = max(scale + (MEAN_ABSOLUTE_TO_STD * abs(value - new_level) - scale) / (count + 2), std)
            new_level += (value - new_level) * max(gain, 1 / count)
            size = new_level - level if count <= WARM_UP_COUNT else size
        if abs(score) < TRIGGER_SCORE or (weight < 0.3 and abs(score) < MIN_EPISODE_SCORE - 0.5):
            return 0.0, 0.0, 0, 0.0, std
        if (new_level - level) / size < 0.3:  # a gradual return
            end, end_score, cusum = t, score, math.inf
            break
    if cusum > threshold:
        score = end_score
    else:
        end = len(values)
    # A value that is nearer the old level is noise just before the change, unless it is extreme itself.
    if abs(score) < MIN_EPISODE_SCORE or (first / size < 0.5 and abs(first) < TAIL_SCORE_LIMIT * std):
        return 0.0, 0.0, 0, 0.0, std
    is_returning = end == len(values) and len(values) <= max_duration
    return score, size, end, (cusum / threshold) ** 2 if is_returning else 0.0, scale
