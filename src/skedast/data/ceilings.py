"""The upper bound of a series at each origin, inferred from the values before that origin."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.numerics.arrays import BoolArray, FloatArray

EVIDENCE_LENGTH, SCREENING_LENGTH, ORIGINS_PER_BATCH = 400, 100, 2_000
# A maximum is a capacity if it was reached this many times, and if the histogram predicts this many values above it.
MIN_VISIT_COUNT, MIN_EXPECTED_EXCESS_COUNT = 4, 7.0
MIN_EXPECTED_TWO_COUNT = 3.0  # under a Poisson distribution, for a series of 0 and 1 to be binary
MIN_RELATIVE_MAXIMUM = 0.8  # of 1 or 100, for that to be a candidate
# Below these means, a stationary series is as likely to be sales as a share or a percentage.
MIN_SHARE_MEAN, MIN_PERCENTAGE_MEAN = 0.5, 90.0
# Either is sufficient evidence alone. A random walk exceeds each with a probability of about 1 to 2%.
LOG_LIKELIHOOD_RATIO_THRESHOLD, DICKEY_FULLER_THRESHOLD = 4.0, 17.0
MAX_GROWTH_STANDARD_ERRORS = 2.5
MIN_RELATIVE_DISTANCE = 1e-3  # replaces a distance of 0 from either bound, which has no logit


class Ceilings(NamedTuple):
    """Arrays with one entry per origin."""

    values: FloatArray  # infinite where there is no ceiling
    maxima: FloatArray  # of the history


def compute_ceilings(panel: Panel, origins: Origins) -> Ceilings:
    """Return `panel.ceiling`, or else the inferred ceiling, for each origin whose history does not exceed it."""
    maxima = _compute_history_maxima(panel, origins)
    if panel.ceiling is not None:
        return Ceilings(np.where(maxima > panel.ceiling, np.inf, panel.ceiling), maxima)
    ceilings = np.full(len(maxima), np.inf)
    for start in range(0, len(maxima) if panel.is_ratio_scale else 0, ORIGINS_PER_BATCH):
        batch = slice(start, start + ORIGINS_PER_BATCH)
        ceilings[batch] = _infer_ceilings(panel, origins.take_rows(batch), maxima[batch])
    return Ceilings(ceilings, maxima)


def gather_recent_values(panel: Panel, origins: Origins, max_length: int) -> FloatArray:
    """Return the `(origin, time)` matrix of up to `max_length` values before each origin, left-padded with NaN."""
    width, ends = min(max_length, int(origins.lengths.max())), panel.offsets[origins.series] + origins.lengths
    values = sliding_window_view(panel.values, width)[np.maximum(ends - width, 0)]
    values[ends < width] = panel.values.take(ends[ends < width, None] + np.arange(-width, 0), mode="clip")
    values[np.arange(width) < width - origins.lengths[:, None]] = np.nan
    return values


def _compute_history_maxima(panel: Panel, origins: Origins) -> FloatArray:
    maxima, rows = panel.maxima[origins.series], np.flatnonzero(origins.lengths < panel.lengths[origins.series])
    if len(rows):
        starts = panel.offsets[origins.series[rows]]
        edges = np.column_stack([starts, starts + origins.lengths[rows]]).ravel()
        maxima[rows] = np.fmax.reduceat(panel.values[: edges.max() + 1], edges)[::2]
    return maxima


def _infer_ceilings(panel: Panel, origins: Origins, maxima: FloatArray) -> FloatArray:
    ceilings, limits = np.full(len(maxima), np.inf), np.where(maxima <= 1, 1.0, 100.0)
    is_near = (maxima <= limits) & (maxima >= MIN_RELATIVE_MAXIMUM * limits)
    tie_counts = np.count_nonzero(gather_recent_values(panel, origins, SCREENING_LENGTH) == maxima[:, None], axis=1)
    if not len(rows := np.flatnonzero(is_near | ((tie_counts > 1) & (maxima > 0)))):
        return ceilings
    values = gather_recent_values(panel, origins.take_rows(rows), EVIDENCE_LENGTH)
    is_share = is_near[rows] & ~(values < 0).any(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        is_share[is_share] = _find_shares(values[is_share], limits[rows[is_share]])
    ceilings[rows] = np.select([_find_capacities(values, maxima[rows]), is_share], [maxima[rows], limits[rows]], np.inf)
    return ceilings


def _find_capacities(values: FloatArray, maxima: FloatArray) -> BoolArray:
    """Return a mask of the rows of `values` that are binary, or whose histogram ends abruptly at `maxima`."""
    is_maximum = values == maxima[:, None]
    runners_up = np.fmax.reduce(np.where(is_maximum, np.nan, values), axis=1, keepdims=True)
    counts, runner_up_counts = is_maximum.sum(axis=1), (values == runners_up).sum(axis=1)
    visit_counts = (is_maximum[:, 1:] & (values[:, :-1] < maxima[:, None])).sum(axis=1)
    # For Poisson counts, the next frequency is at least half of the geometric extrapolation of the last two.
    expected_counts = visit_counts * counts / (2 * (runner_up_counts + 1))
    is_binary = (maxima == 1) & (runners_up[:, 0] == 0)
    is_binary &= counts**2 / (2 * (runner_up_counts + 1)) >= MIN_EXPECTED_TWO_COUNT
    return is_binary | ((visit_counts >= MIN_VISIT_COUNT) & (expected_counts >= MIN_EXPECTED_EXCESS_COUNT))


def _find_shares(values: FloatArray, limits: FloatArray) -> BoolArray:
    """Return a mask of the rows of `values` whose changes shrink toward `limits`, or that stay just below them."""
    distances = 1 - values / limits[:, None]
    evidence = np.fmax(_compute_log_likelihood_ratios(distances), 0) / LOG_LIKELIHOOD_RATIO_THRESHOLD
    is_high = _average_rows(values) >= np.where(limits == 1, MIN_SHARE_MEAN, MIN_PERCENTAGE_MEAN)
    return evidence + is_high * np.fmax(_compute_mean_reversion(distances), 0) / DICKEY_FULLER_THRESHOLD > 1


def _compute_log_likelihood_ratios(distances: FloatArray) -> FloatArray:
    """Compare Laplace changes of the distance's logit with those of the distance, between distances below 0.5.

    A jump to the lower half, such as to a zero between orders, favors the logit for its floor, not for its ceiling.
    """
    distances = np.minimum(distances, 1 - MIN_RELATIVE_DISTANCE)
    distances[distances == 0] = MIN_RELATIVE_DISTANCE
    logs, complement_logs = np.log(distances), np.log1p(-distances)
    mask = np.where((distances[:, :-1] < 0.5) & (distances[:, 1:] < 0.5), 1.0, np.nan)
    changes, logit_changes = np.abs(np.diff(distances)) * mask, np.abs(np.diff(logs - complement_logs)) * mask
    log_jacobians = -_average_rows((logs + complement_logs)[:, 1:] + 0 * changes)
    gains = np.log(_average_rows(changes) / _average_rows(logit_changes)) + log_jacobians
    return (~np.isnan(changes)).sum(axis=1) * gains


def _compute_mean_reversion(distances: FloatArray) -> FloatArray:
    """Return the Dickey-Fuller statistic n (1 - rho) of each row, or 0 if the distance has fallen significantly."""
    deviations, ranks = distances - _average_rows(distances)[:, None], np.cumsum(~np.isnan(distances), axis=1)
    counts, variances = ranks[:, -1], _average_rows(deviations**2)
    rho = np.maximum(1 - _average_rows(np.diff(distances) ** 2) / (2 * variances), 0)
    growth = 2 * _average_rows(np.where(ranks <= counts[:, None] / 2, deviations, np.nan)) / np.sqrt(variances)
    limits = np.minimum(MAX_GROWTH_STANDARD_ERRORS * np.sqrt(4 / counts * (1 + rho) / (1 - rho)), 1)
    return np.where(growth < limits, counts * (1 - rho), 0.0)


def _average_rows(matrix: FloatArray) -> FloatArray:
    return np.nansum(matrix, axis=1) / (~np.isnan(matrix)).sum(axis=1)
