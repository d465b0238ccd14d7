"""Linear effects of known covariates.

They are estimated from first differences minus their seasonal means, so that a trend or seasonality
that is correlated with a covariate is not attributed to it.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skedast.data.covariates import encode_covariates
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.numerics.arrays import FloatArray, IntArray, average_by_series
from skedast.numerics.jit import kernel
from skedast.numerics.kernel_panel import KernelPanel, get_season_index, get_series_values
from skedast.numerics.least_squares import (
    accumulate_row,
    back_substitute,
    clear_gram_matrix,
    factorize_cholesky,
    remove_group_means,
)
from skedast.numerics.local_level import accumulate_whitened_gram, select_smoothing_rate
from skedast.numerics.threads import map_chunks
from skedast.stats.effect_regularization import invert_gram_matrices

MIN_DIFFERENCES_PER_EFFECT = 3
MIN_CYCLES_FOR_SEASON = 3
GLS_ITERATIONS = 2


@dataclass(frozen=True)
class LinearEffects:
    names: tuple[str, ...]
    coefficients: FloatArray  # (series, term); NaN where the term cannot be estimated
    centers: FloatArray  # each term's mean in the history, which also imputes its missing values

    def compute_in_sample(self, panel: Panel) -> FloatArray:
        return self.compute_total_effect(panel, panel.covariate_values, panel.series_indices)

    def forecast_effect(self, panel: Panel, origins: Origins, horizon: int) -> FloatArray:
        values = panel.get_future_covariates(origins.series, origins.lengths, horizon)
        return self.compute_total_effect(panel, values, origins.series[:, None])

    def compute_total_effect(self, panel: Panel, covariates: FloatArray, series: IntArray) -> FloatArray:
        """Return the summed effect of `covariates` (covariate, ...); `series` broadcasts to the other axes."""
        total = np.zeros(covariates.shape[1:])
        indices = np.broadcast_to(series, total.shape).astype(np.int64, order="C").ravel()
        for index, values in enumerate(encode_known_covariates(panel, covariates).values()):
            coefficients, centers = self.coefficients[:, index].copy(), self.centers[:, index].copy()
            _add_term_effect(
                np.require(values, float, ["C", "W"]).ravel(), indices, coefficients, centers, total.reshape(-1)
            )
        return total


@kernel
def _add_term_effect(
    values: FloatArray, series: IntArray, coefficients: FloatArray, centers: FloatArray, total: FloatArray
) -> None:
    for i in range(len(values)):
        effect = coefficients[series[i]] * (values[i] - centers[series[i]])
        total[i] += 0.0 if math.isnan(effect) else effect


def get_known_covariate_indices(panel: Panel) -> list[int]:
    return [index for index, covariate in enumerate(panel.covariates) if covariate.is_known]


def get_known_covariate_history(panel: Panel) -> FloatArray:
    indices = get_known_covariate_indices(panel)
    return panel.covariate_values if len(indices) == len(panel.covariate_values) else panel.covariate_values[indices]


def count_covariate_terms(panel: Panel) -> int:
    """Return the approximate number of encoded terms, to check size limits before encoding."""
    return sum(max(len(covariate.categories) - 1, 1) for covariate in panel.covariates)


def encode_known_covariates(panel: Panel, known: FloatArray) -> dict[str, FloatArray]:
    return encode_covariates(tuple(covariate for covariate in panel.covariates if covariate.is_known), known)


class DifferenceRegression(NamedTuple):
    """One entry per series."""

    coefficients: FloatArray  # NaN where the term cannot be estimated
    gram: FloatArray  # (series, term, term), of the whitened terms; 0 where the term cannot be estimated
    sigma: FloatArray  # meaningful only with at least one term
    log_likelihood: FloatArray  # of the generalized fit, up to a constant
    smoothing_rates: FloatArray  # of the errors' level; see `numerics.local_level`


def estimate_effects(panel: Panel) -> LinearEffects:
    terms = encode_covariates(panel.covariates, panel.covariate_values)
    coefficients = regress_differences(panel, list(terms.values())).coefficients
    return LinearEffects(
        tuple(terms), coefficients, np.array([average_by_series(x, panel.offsets) for x in terms.values()]).T
    )


def regress_differences(panel: Panel, terms: list[FloatArray], is_generalized: bool = False) -> DifferenceRegression:
    """Regress `panel.values` on `terms`. With `is_generalized`, the errors are a noisy random walk, not a pure one."""
    series, columns = panel.to_kernel_panel(), np.column_stack([*terms, panel.values])
    result = _regress_with_period(series, panel.period, columns, is_generalized)
    is_dropped = np.isnan(result.coefficients)
    if is_dropped.any() and panel.period != min(panel.seasons, default=1):
        # With a fractional season, such as 52.18 weeks, an annual event shares a seasonal index for only a
        # few years, so it is not redundant. Estimate the dropped terms without the season.
        unseasonal = _regress_with_period(series, 1, columns, is_generalized)
        np.copyto(result.coefficients, unseasonal.coefficients, where=is_dropped)
        if is_generalized:
            np.copyto(result.gram, unseasonal.gram, where=is_dropped[:, :, None] & is_dropped[:, None, :])
    return result


def compute_local_level_std_errors(terms: list[FloatArray], y: FloatArray) -> FloatArray:
    """Return the standard errors of one series' regression whose errors are a noisy random walk; 0 if redundant."""
    series = KernelPanel(y, np.array([0, len(y)]), np.zeros(0, np.int64), np.zeros(1, np.int64))
    fit = _regress_with_period(series, 1, np.column_stack([*terms, y]), True)
    return fit.sigma[0] * np.sqrt(np.diag(invert_gram_matrices(fit.gram)[0]))


def _regress_with_period(
    series: KernelPanel, period: int, columns: FloatArray, is_generalized: bool
) -> DifferenceRegression:
    lengths, size = np.diff(series.offsets), columns.shape[1] - 1
    count = len(lengths)
    # Only the generalized fit stores its Gram matrices, which are large for many terms.
    gram = np.zeros((count, size, size) if is_generalized else (count, size, 0))
    iterations = GLS_ITERATIONS * is_generalized
    result = DifferenceRegression(
        np.full((count, size), np.nan), gram, np.zeros(count), np.zeros(count), np.ones(count)
    )

    def process_chunk(start: int, stop: int) -> None:
        differences = np.empty((int(lengths[start:stop].max(initial=0)), size + 1))
        _regress_differences(series, start, stop, period, columns, iterations, differences, result)

    map_chunks(process_chunk, series.offsets)
    return result


@kernel
def _regress_differences(
    series: KernelPanel,
    start: int,
    stop: int,
    period: int,
    columns: FloatArray,
    gls_iterations: int,
    differences: FloatArray,
    result: DifferenceRegression,
) -> None:
    """Fill `result` from `columns`, of shape (value, terms + target). A missing difference counts as 0."""
    size = columns.shape[1]
    gram, solution = np.empty((size, size)), np.empty(size)
    groups, residuals = np.empty(len(differences), np.int64), np.empty(len(differences))
    drift_totals, drift_norm = np.empty((size, 1)), np.empty(1)
    for index in range(start, stop):
        y, rows = get_series_values(series, index), columns[series.offsets[index] :]
        group_count = period if len(y) >= MIN_CYCLES_FOR_SEASON * period else 1
        totals, counts, count, previous = np.zeros((size, group_count)), np.zeros(group_count), 0, -1
        clear_gram_matrix(gram, size)
        for t in range(len(y)):
            if math.isnan(y[t]):
                continue
            if previous >= 0:
                group = groups[count] = get_season_index(series, index, t, group_count)
                counts[group] += 1
                for i in range(size):
                    difference = rows[t, i] - rows[previous, i]
                    solution[i] = differences[count, i] = 0.0 if math.isnan(difference) else difference
                    totals[i, group] += solution[i]
                accumulate_row(gram, solution, size, 1.0)
                count += 1
            previous = t
        remove_group_means(gram, totals, counts)
        for i in range(max(count - group_count, 0) // MIN_DIFFERENCES_PER_EFFECT, size - 1):
            gram[i, i] = 0.0  # too few differences to estimate this term
        factorize_cholesky(gram, size)
        back_substitute(gram, size, solution)

        for i in range(size if gls_iterations else 0):
            for group in range(group_count):
                totals[i, group] /= counts[group]
            is_used = gram[i, i] != 0 or i == size - 1
            for t in range(count):
                differences[t, i] = differences[t, i] - totals[i, groups[t]] if is_used else 0.0
        for _ in range(gls_iterations):
            for t in range(count):
                residual = differences[t, size - 1]
                for i in range(size - 1):
                    residual -= solution[i] * differences[t, i]
                residuals[t] = residual
            rate, result.log_likelihood[index] = select_smoothing_rate(residuals, count)
            is_converged, result.smoothing_rates[index] = size == 1 or rate == result.smoothing_rates[index], rate
            if is_converged:
                break
            accumulate_whitened_gram(differences, count, rate, gram, solution, drift_totals, drift_norm)
            factorize_cholesky(gram, size)
            back_substitute(gram, size, solution)

        residual_df = count - group_count
        for i in range(size - 1):
            if gram[i, i]:
                result.coefficients[index, i] = solution[i]
                residual_df -= 1
                for j in range(i + 1 if gls_iterations else 0):
                    product = 0.0
                    for k in range(j + 1 if gram[j, j] else 0):
                        product += gram[i, k] * gram[j, k]
                    result.gram[index, i, j] = result.gram[index, j, i] = product
        result.sigma[index] = gram[size - 1, size - 1] / math.sqrt(max(residual_df, 1))
