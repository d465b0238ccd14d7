"""Seasonal profiles as of an origin, by discounted classical decomposition with shrinkage.

Phase (season index) 0 is the step after the origin. Older cycles have less weight. A profile's smooth (low-pass) and
rough (high-pass) components are shrunk separately, each by signal / (signal + noise).
"""

import numpy as np

from skedast.numerics.arrays import FloatArray
from skedast.numerics.jit import jit_inline, jit_internal
from skedast.numerics.lanes import (
    LANE_COUNT,
    Lanes,
    allocate_lanes,
    broadcast_lanes,
    is_greater_lanes,
    load_lanes,
    max_lanes,
    store_lanes,
    sum_lanes,
)

MAX_CYCLES, CYCLE_DISCOUNT = 16, 0.85
MIN_WEIGHT = 1e-9  # avoids division by zero in the lanes beyond the last phase
MIN_SMOOTHED_PERIOD, MAX_SMOOTHING_HALF_WIDTH = 12, 10
SPIKE_VARIANCE_RATIO = 8.0  # a phase whose square exceeds this multiple of its noise variance is always retained
LOADING_PRIOR = 4.0  # precision of the prior, with mean 1, on a series' loading on the common profile
# Rows of the workspace array, indexed by time and then by phase.
INDEX_ROW, VALUE_ROW, FACTOR_ROW, CUMSUM_ROW, DETRENDED_ROW = range(5)
MEAN_ROW, RELATIVE_VARIANCE_ROW, WEIGHT_ROW, ERROR_ROW, SMOOTH_ROW, PROFILE_ROW, COMMON_PROFILE_ROW = range(5, 12)


def allocate_workspace(max_length: int) -> FloatArray:
    """Return a workspace for up to `max_length` values, padded so that a vector can start at any of them."""
    workspace = allocate_lanes(COMMON_PROFILE_ROW + 1, max_length + LANE_COUNT + 1)
    workspace[INDEX_ROW] = np.arange(workspace.shape[1])
    return workspace


@jit_inline
def mask_lanes(workspace: FloatArray, count: int) -> Lanes:
    """Return 1 in the first `count` lanes, and 0 in the others."""
    return is_greater_lanes(count, load_lanes(workspace, INDEX_ROW, 0))


@jit_internal
def _detrend_values(workspace: FloatArray, row: int, first: int, end: int, size: int) -> None:
    """Fill DETRENDED_ROW with `row` minus its centered mean of `size` values, extrapolated linearly at both ends."""
    y, totals, total = workspace[row, first:end], workspace[CUMSUM_ROW, first + 1 :], 0.0
    workspace[CUMSUM_ROW, first] = 0.0
    for t in range(len(y)):
        total += y[t]
        totals[t] = total
    head_sum, tail_sum = workspace[CUMSUM_ROW, first + size], total - workspace[CUMSUM_ROW, end - size]
    slope, half = (tail_sum - head_sum) / (size * max(end - first - size, size // 4 + 1)), size // 2
    # Each loop overwrites the lanes that the previous one stored beyond its range.
    for t in range(first, first + half, LANE_COUNT):
        trend = head_sum / size + slope * (load_lanes(workspace, INDEX_ROW, t) - (first + (size - 1) / 2))
        store_lanes(workspace, DETRENDED_ROW, t, load_lanes(workspace, row, t) - trend)
    for left in range(first, end - size, LANE_COUNT):
        sums = load_lanes(workspace, CUMSUM_ROW, left + size) - load_lanes(workspace, CUMSUM_ROW, left)
        trend = sums * (1 / size) + slope * (half - (size - 1) / 2)
        store_lanes(workspace, DETRENDED_ROW, left + half, load_lanes(workspace, row, left + half) - trend)
    for t in range(end - size + half, end, LANE_COUNT):
        trend = tail_sum / size + slope * (load_lanes(workspace, INDEX_ROW, t) - (end - (size + 1) / 2))
        store_lanes(workspace, DETRENDED_ROW, t, load_lanes(workspace, row, t) - trend)


@jit_internal
def compute_seasonal_means(workspace: FloatArray, row: int, end: int, period: float) -> tuple[float, float]:
    """Fill MEAN_ROW with the detrended seasonal means of the first `end` values of `row`.

    RELATIVE_VARIANCE_ROW receives their variance per unit noise. Return the variance of a value about its seasonal
    mean, and the variance of that error's rough component.
    """
    size, first, zero = round(period), max(end - round(MAX_CYCLES * period), 0), broadcast_lanes(0.0)
    _detrend_values(workspace, row, first, end, size)
    for phase in range(0, size + LANE_COUNT - 1, LANE_COUNT):
        for state_row in range(MEAN_ROW, WEIGHT_ROW + 1):
            store_lanes(workspace, state_row, phase, zero)
    squares, change_squares, weight, stop, cycle = zero, zero, 1.0, end, 0
    while stop > first:
        cycle += 1
        start = end - round(cycle * period)
        first_phase, phase_count = max(first - start, 0), min(size, stop - start)
        workspace[ERROR_ROW, first_phase] = 0.0  # ERROR_ROW holds the error of the previous phase
        for phase in range(first_phase, phase_count, LANE_COUNT):
            added_weight = weight * mask_lanes(workspace, phase_count - phase)
            previous_weight, mean = load_lanes(workspace, WEIGHT_ROW, phase), load_lanes(workspace, MEAN_ROW, phase)
            error = load_lanes(workspace, DETRENDED_ROW, start + phase) - mean
            gain = added_weight / (previous_weight + weight)
            squared_weights = load_lanes(workspace, RELATIVE_VARIANCE_ROW, phase) + added_weight * weight
            store_lanes(workspace, RELATIVE_VARIANCE_ROW, phase, squared_weights)
            store_lanes(workspace, WEIGHT_ROW, phase, previous_weight + added_weight)
            store_lanes(workspace, MEAN_ROW, phase, mean + gain * error)
            store_lanes(workspace, ERROR_ROW, phase + 1, error)
            change = error - load_lanes(workspace, ERROR_ROW, phase)
            squares += gain * previous_weight * error * error
            change_squares += gain * previous_weight * change * change
        weight, stop = weight * CYCLE_DISCOUNT, start
    dfs, means, roughness = zero, workspace[MEAN_ROW], 0.0
    for phase in range(0, size, LANE_COUNT):
        weights = load_lanes(workspace, WEIGHT_ROW, phase)
        inverse = 1 / max_lanes(weights, MIN_WEIGHT)
        ratio = load_lanes(workspace, RELATIVE_VARIANCE_ROW, phase) * inverse
        dfs += weights - ratio
        store_lanes(workspace, RELATIVE_VARIANCE_ROW, phase, ratio * inverse)
    previous = means[size - 1]
    for phase in range(size):
        roughness, previous = roughness + (means[phase] - previous) ** 2, means[phase]
    # Until a phase has been observed twice, all roughness is treated as noise.
    roughness, df, total = roughness / (2 * size), sum_lanes(dfs) + 1, sum_lanes(squares)
    return (total + roughness) / df, (min(sum_lanes(change_squares) / 2, total) + roughness) / df


@jit_internal
def shrink_profile(workspace: FloatArray, size: int, noise: float, rough_noise: float, profile: FloatArray) -> None:
    """Fill `profile` with the shrunk, zero-mean version of MEAN_ROW, using the variances in RELATIVE_VARIANCE_ROW."""
    means, variances, smooth = workspace[MEAN_ROW], workspace[RELATIVE_VARIANCE_ROW], workspace[SMOOTH_ROW]
    half_width = min(size // 24 + 1, MAX_SMOOTHING_HALF_WIDTH) if size >= MIN_SMOOTHED_PERIOD else 0
    center = mean_variance = 0.0
    for phase in range(size):
        center, mean_variance = center + means[phase] / size, mean_variance + variances[phase] / size
    total = 0.0
    for phase in range(-half_width - 1, half_width):
        total += means[phase if phase >= 0 else phase + size]
    smooth_variance = rough_variance = 0.0
    for phase in range(size):
        head, tail = phase + half_width, phase - half_width - 1
        total += means[head if head < size else head - size]
        total -= means[tail if tail >= 0 else tail + size]
        smooth[phase] = total / (2 * half_width + 1) - center
        rough = means[phase] - center - smooth[phase]
        smooth_variance += smooth[phase] * smooth[phase] / (size - 1)
        rough_variance += rough * rough / (size - 1)
    rough_noise *= 2 * half_width / (2 * half_width + 1)
    smooth_noise = (noise - rough_noise) * mean_variance
    smooth_gain = 1 - smooth_noise / smooth_variance if smooth_variance > smooth_noise else 0.0
    signal, profile_mean = max(rough_variance - rough_noise * mean_variance, 0.0), 0.0
    for phase in range(size):
        rough, phase_noise = means[phase] - center - smooth[phase], rough_noise * variances[phase]
        phase_signal = max(signal, rough * rough - SPIKE_VARIANCE_RATIO * phase_noise)
        profile[phase] = smooth_gain * smooth[phase]
        profile[phase] += rough * phase_signal / (phase_signal + phase_noise) if phase_signal > 0 else 0.0
        profile_mean += profile[phase] / size
    for phase in range(size):
        profile[phase] -= profile_mean


@jit_internal
def remove_profile(workspace: FloatArray, row: int, end: int, period: float, profile_row: int) -> None:
    """Subtract the profile in `profile_row` from the first `end` values of `row`."""
    stop, cycle, size = end, 0, round(period)
    workspace[profile_row, size] = workspace[profile_row, size - 1]  # for the longer cycles of a fractional period
    while stop > 0:
        cycle += 1
        start = end - round(cycle * period)
        for t in range(max(start, 0), stop, LANE_COUNT):
            season = load_lanes(workspace, profile_row, t - start) * mask_lanes(workspace, stop - t)
            store_lanes(workspace, row, t, load_lanes(workspace, row, t) - season)
        stop = start


@jit_internal
def extract_profile(workspace: FloatArray, end: int, period: float, has_factor: bool) -> None:
    """Fill PROFILE_ROW, and subtract it from the first `end` values of VALUE_ROW.

    If `has_factor`, the profile is shrunk toward a multiple of the profile of FACTOR_ROW.
    """
    size, loading = round(period), 0.0
    means, profile, common = workspace[MEAN_ROW], workspace[PROFILE_ROW], workspace[COMMON_PROFILE_ROW]
    # The rows are loop variables, because numba would compile each callee again for every constant argument.
    for row in range(FACTOR_ROW if has_factor else VALUE_ROW, VALUE_ROW - 1, -1):
        is_pooled, profile_row = has_factor and row == VALUE_ROW, PROFILE_ROW + row - VALUE_ROW
        noise, rough_noise = compute_seasonal_means(workspace, row, end, period)
        if is_pooled:
            cross_sum = squares = LOADING_PRIOR * noise * workspace[RELATIVE_VARIANCE_ROW, 0] + 1e-300
            for phase in range(size):
                cross_sum, squares = cross_sum + means[phase] * common[phase], squares + common[phase] * common[phase]
            loading = cross_sum / squares
            for phase in range(size):
                means[phase] -= loading * common[phase]
        shrink_profile(workspace, size, noise, rough_noise, workspace[profile_row])
        for phase in range(size if is_pooled else 0):
            profile[phase] += loading * common[phase]
        remove_profile(workspace, row, end, period, profile_row)
