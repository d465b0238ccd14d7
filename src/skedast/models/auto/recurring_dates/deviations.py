"""The deviation of each day or week from its local baseline, and its significance among the series' other periods."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from skedast.core.linear_effects import encode_known_covariates, get_known_covariate_history
from skedast.data.panel import Panel
from skedast.models.auto.preprocessing.pipeline import is_small_count_series
from skedast.models.auto.recurring_dates.date_rules import compute_periods, get_period_days
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, concatenate_ranges

MAX_HISTORY_DAYS = 6 * 366
NEIGHBOR_WEEKS, MIN_NEIGHBOR_COUNT = 4, 3  # on each side, and in total
# An odd-even transposition sort, which is several times as fast as `np.sort` on so short an axis.
SORTING_NETWORK = [(i, i + 1) for step in range(2 * NEIGHBOR_WEEKS) for i in range(step % 2, 2 * NEIGHBOR_WEEKS - 1, 2)]
MIN_DAY_COVERAGE = 0.9  # of the steps of a day, for its mean to be used
MAX_SCORE, OUTLIER_THRESHOLD = 4.0, 2.5  # in standard deviations
LEVEL_FLOOR = 0.05  # as a fraction of the mean
NOISE_POWER, COUNT_NOISE_POWER = 0.75, 0.5  # in: noise std = constant * level^power
MIN_RELATIVE_NOISE = 1e-6  # of the series' range
NOISE_PRIOR_WEIGHT = 10.0  # of the series' noise in that of a weekday or of nearby weeks, in values
NOISE_WINDOW_WEEKS, MAX_SQUARED_SCORE = 8, 9.0
MAX_RARE_TERM_FRACTION = 0.1  # of nonzero values in a covariate term whose local median is taken as 0
MAX_SPARSE_FRACTION = 0.7  # of nonzero errors
CACHED_CELL_COUNT = 10_000  # sorted at a time, so that they stay in the CPU cache
RIDGE_PENALTY = 1e-3
TAIL_EXPONENT = 4.0  # of the power law between and beyond the observed deviations


class PeriodGrid(NamedTuple):
    """The cell of each value of a panel in a `(series, period)` matrix."""

    cells: IntArray
    first_period: int
    shape: tuple[int, int]

    @staticmethod
    def from_panel(panel: Panel) -> PeriodGrid:
        periods = compute_periods(panel.calendar, concatenate_ranges(panel.starts, panel.lengths))
        first_period = int(periods.min())
        first_period -= first_period % (7 // get_period_days(panel.calendar))  # a column has one weekday in any block
        count = int(periods.max()) + 1 - first_period
        return PeriodGrid(panel.series_indices * count + periods - first_period, first_period, (len(panel), count))

    def compute_means(self, values: FloatArray) -> FloatArray:
        """Return the mean of `values` in each cell, or NaN for a day with too few of its steps."""
        is_present, size = ~np.isnan(values), self.shape[0] * self.shape[1]
        totals, counts = (
            np.bincount(self.cells, weights, size).reshape(self.shape)
            for weights in (np.where(is_present, values, 0.0), is_present)
        )
        is_complete = counts >= np.maximum(MIN_DAY_COVERAGE * counts.max(axis=1, keepdims=True), 1)
        return totals / np.where(is_complete, counts, np.nan)


@dataclass
class Deviations:
    """`(series, period)` matrices. `values` is NaN in the periods that give no evidence."""

    values: FloatArray
    baseline: FloatArray
    noise: FloatArray  # standard deviation of `values` about `baseline`
    first_period: int
    is_nonnegative: BoolArray  # this field and those below are per series
    is_count: BoolArray

    def standardize(self) -> FloatArray:
        return (self.values - self.baseline) / self.noise


def compute_deviations(panel: Panel) -> Deviations:
    """Return each period's mean, and its baseline: a robust mean of that weekday in the nearby weeks."""
    period_days = get_period_days(panel.calendar)
    periods, week_length = (
        compute_periods(panel.calendar, np.array([panel.starts, panel.ends - 1])),
        7 // period_days,
    )
    excess = np.maximum(1 - MAX_HISTORY_DAYS / (period_days * (periods[1] - periods[0] + 1)), 0)
    skipped = (excess * panel.lengths).astype(np.int64)
    panel = panel.window(skipped, panel.lengths - skipped) if skipped.any() else panel
    grid = PeriodGrid.from_panel(panel)
    values, is_count = grid.compute_means(panel.values), is_small_count_series(panel)
    is_nonnegative = ~(panel.minima < 0) & panel.is_ratio_scale  # true of a new series, which has no values
    values[np.cumsum(np.abs(values) > 0, axis=1) == 0] = np.nan  # before a launch
    is_open = _sum_by_weekday(np.abs(values) > 0, week_length) > 0
    baseline = _compute_baseline(values, week_length, is_count)
    baseline = np.where(is_nonnegative[:, None], np.maximum(baseline, 0), baseline)
    values[~is_open | np.isnan(baseline)] = np.nan
    min_noise = (MIN_RELATIVE_NOISE * (panel.maxima - panel.minima) + 1e-300)[:, None]

    # The noise grows with the level, and the robust mean of sparse counts is too low.
    floor = (
        LEVEL_FLOOR * compute_row_means(values)
        + compute_row_means(np.maximum(values - baseline, 0)) * is_count[:, None]
    )
    levels = np.where(is_nonnegative[:, None], baseline + floor + min_noise, 1.0)
    factors = (levels / compute_row_means(levels)) ** np.where(is_count, COUNT_NOISE_POWER, NOISE_POWER)[:, None]
    errors = (values - baseline) / factors
    limit = MAX_SCORE * estimate_noise(errors)
    baseline += factors * compute_row_means(np.clip(errors, -limit, limit)) * is_count[:, None]
    if any(covariate.is_known for covariate in panel.covariates):
        baseline += levels * _fit_covariates(panel, grid, (values - baseline) / levels, week_length)
    baseline = np.where(is_nonnegative[:, None], np.maximum(baseline, 0), baseline)

    errors = (values - baseline) / factors
    noise = estimate_noise(errors) + min_noise
    noise = noise * factors * _estimate_noise_factors(errors / noise, week_length)
    return Deviations(values, baseline, noise, grid.first_period, is_nonnegative, is_count)


def _estimate_noise_factors(scores: FloatArray, week_length: int) -> FloatArray:
    """Return the relative noise of each cell's weekday, times that of the surrounding weeks if it is above 1."""
    is_present, squares = ~np.isnan(scores), np.nan_to_num(np.minimum(scores**2, MAX_SQUARED_SCORE))
    totals, counts = (_sum_by_weekday(x, week_length) + NOISE_PRIOR_WEIGHT for x in (squares, is_present))
    radius = NOISE_WINDOW_WEEKS * week_length
    sums = np.cumsum(np.pad([squares, is_present], ((0, 0), (0, 0), (radius + 1, radius))), axis=-1)
    local_totals, local_counts = sums[..., 2 * radius + 1 :] - sums[..., : scores.shape[1]] + NOISE_PRIOR_WEIGHT
    return np.sqrt(totals / counts * np.maximum(local_totals / local_counts, 1))


def compute_row_means(matrix: FloatArray) -> FloatArray:
    """Return the `(row, 1)` means of the values that are not NaN, or 0 if there are none."""
    is_present = ~np.isnan(matrix)
    counts = np.count_nonzero(is_present, axis=1, keepdims=True)
    return np.where(is_present, matrix, 0).sum(axis=1, keepdims=True) / np.maximum(counts, 1)


def estimate_noise(errors: FloatArray) -> FloatArray:
    """Return the `(row, 1)` root mean square of `errors`, each limited to 3 times an earlier estimate."""
    magnitudes: FloatArray = np.abs(errors)
    # The mean root resists outliers, but vanishes where most errors are zero.
    is_sparse = compute_row_means(np.sign(magnitudes)) < MAX_SPARSE_FRACTION
    noise: FloatArray = compute_row_means(np.sqrt(magnitudes))
    noise = np.where(is_sparse, compute_row_means(magnitudes), 1.5 * noise**2)
    unit = np.where(noise > 0, noise, 1.0)
    for _ in range(2):
        noise = unit * np.sqrt(compute_row_means((np.minimum(magnitudes, 3 * noise) / unit) ** 2))
    return noise


def compute_rank_scores(scores: FloatArray, is_reference: BoolArray) -> FloatArray:
    """Return `scores`, reduced to the normal scores of their ranks among the `is_reference` cells of their row.

    A spike is then weak evidence in a series with many spikes on other dates.
    """
    order, count = np.argsort(scores, axis=1), is_reference.sum(axis=1, keepdims=True)
    ordered, is_counted = np.take_along_axis(scores, order, axis=1), np.take_along_axis(is_reference, order, axis=1)
    result = np.where(np.isnan(ordered), np.nan, 0.0)
    for sign, direction in ((1, slice(None)), (-1, slice(None, None, -1))):
        signed, mask = sign * ordered[:, direction], is_counted[:, direction]
        below = np.maximum.accumulate(np.where(mask, signed, 0.0).clip(0), axis=1)
        is_tail = signed > 0
        greater_counts = (count - np.cumsum(mask, axis=1))[is_tail]
        tail = (greater_counts + (below[is_tail] / signed[is_tail]) ** TAIL_EXPONENT) / (count + 1 + 0 * mask)[is_tail]
        result[:, direction][is_tail] = sign * np.clip(-ndtri(tail), 0, signed[is_tail])
    np.put_along_axis(ordered, order, np.clip(result, -MAX_SCORE, MAX_SCORE), axis=1)
    return ordered


def _sum_by_weekday(matrix: FloatArray | BoolArray, week_length: int) -> FloatArray:
    """Return, for each cell, the sum over its row's cells of the same weekday."""
    sums = np.transpose([matrix[:, weekday::week_length].sum(axis=1) for weekday in range(week_length)])
    return sums.astype(float)[:, np.arange(matrix.shape[1]) % week_length]


def _compute_baseline(values: FloatArray, week_length: int, is_count: BoolArray) -> FloatArray:
    """Return the mean of the same weekday in the nearby weeks, with outliers replaced by their median."""
    medians = _compute_neighbor_medians(values, week_length)
    limit = OUTLIER_THRESHOLD * (estimate_noise(values - medians) + is_count[:, None])
    inliers = np.where(np.abs(values - medians) > limit, medians, values)
    is_present = ~np.isnan(values)
    counts = np.maximum(sum(_list_neighbors(is_present.astype(np.int8), week_length, 0)), 1)

    def average_neighbors(matrix: FloatArray) -> FloatArray:
        return sum(_list_neighbors(np.where(is_present, matrix, 0.0), week_length, 0)) / counts

    # A mean cuts off the peaks of a smooth season. A second pass corrects that, but gives the value itself a weight.
    baseline = average_neighbors(inliers)
    baseline += average_neighbors(inliers - baseline)
    return np.where(np.isnan(medians), np.nan, baseline + (inliers - baseline) / (counts + 1))


def _list_neighbors(matrix: np.ndarray, week_length: int, fill: float = np.nan) -> list[np.ndarray]:
    margin, count = NEIGHBOR_WEEKS * week_length, matrix.shape[1]
    padded = np.pad(matrix, ((0, 0), (margin, margin)), constant_values=fill)
    return [padded[:, start : start + count] for start in range(0, 2 * margin + 1, week_length) if start != margin]


def _compute_neighbor_medians(matrix: FloatArray, week_length: int) -> FloatArray:
    if len(matrix) > 1 and matrix.size > CACHED_CELL_COUNT:
        return np.vstack([_compute_neighbor_medians(half, week_length) for half in np.array_split(matrix, 2)])
    shifted = _list_neighbors(matrix, week_length)
    counts = np.sum(_list_neighbors(~np.isnan(matrix), week_length, 0), axis=0, dtype=np.int8)
    for left, right in SORTING_NETWORK:  # NaN sorts last
        shifted[left], shifted[right] = (
            np.fmin(shifted[left], shifted[right]),
            np.maximum(shifted[left], shifted[right]),
        )
    medians = (shifted[NEIGHBOR_WEEKS - 1] + shifted[NEIGHBOR_WEEKS]) / 2
    partial = np.nonzero((counts >= MIN_NEIGHBOR_COUNT) & (counts < len(shifted)))
    ordered = np.array([neighbors[partial] for neighbors in shifted[:NEIGHBOR_WEEKS]])
    ranks = np.array([counts[partial] - 1, counts[partial]]) // 2
    medians[partial] = np.take_along_axis(ordered, ranks, axis=0).mean(axis=0)
    return medians


def _fit_covariates(panel: Panel, grid: PeriodGrid, errors: FloatArray, week_length: int) -> FloatArray:
    """Return the part of `errors` that the known covariates explain. It is left to `Auto`'s regression."""
    terms = []
    for values in encode_known_covariates(panel, get_known_covariate_history(panel)).values():
        term = grid.compute_means(values)
        is_frequent = compute_row_means(np.sign(np.abs(term)))[:, 0] > MAX_RARE_TERM_FRACTION
        term[is_frequent] -= _compute_neighbor_medians(term[is_frequent], week_length)
        term = np.where(np.isnan(term + errors), 0.0, term)
        terms.append(term / (np.linalg.norm(term, axis=1, keepdims=True) + 1e-300))
    design = np.stack(terms, axis=1)
    gram = design @ design.mT + RIDGE_PENALTY * np.eye(len(terms))
    return (np.linalg.solve(gram, design @ np.nan_to_num(errors)[..., None]).mT @ design)[:, 0]
