"""Estimate the effects of recurring dates, from each series' own evidence and from that of its panel.

A rule that is significant in the panel's mean deviations gets a spike-and-slab prior, fitted by EM. A shock that many
series share therefore counts once, and a series whose own values contradict the effect does not get it.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from skedast.core.cross_series import select_sample
from skedast.data.calendar import Calendar
from skedast.data.panel import Panel
from skedast.data.panel_subsets import select_series
from skedast.data.shared_state import compute_shared_state
from skedast.models.auto.recurring_dates.date_effects import DateEffects
from skedast.models.auto.recurring_dates.date_rules import (
    CYCLES,
    YEARLY,
    RuleTable,
    build_rule_table,
    compute_periods,
    get_first_period_days,
    get_period_days,
)
from skedast.models.auto.recurring_dates.deviations import (
    MAX_HISTORY_DAYS,
    MAX_SCORE,
    Deviations,
    compute_deviations,
    compute_row_means,
)
from skedast.models.auto.recurring_dates.rule_selection import MIN_EFFECT, select_rules
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.threads import limit_blas_threads, map_chunks

MIN_HISTORY_DAYS, OPEN_DAYS = 60, 3
MAX_BLOCK_CELLS, MAX_PRIOR_CELLS = 100_000, 500_000  # series times periods times covariates
HISTORY_DAYS = (2 * 366, MAX_HISTORY_DAYS)  # by cycle
# In noise stds, for a series' own evidence. A week fixes a date loosely, and the members' season fits a smaller effect.
MIN_WEEKLY_EFFECT = 3.5
EM_ITERATIONS = 20
MIN_RELATIVE_SLAB_STD = 0.1  # of the slab's mean
MAX_SHRINKAGE = 3.0  # in standard errors of a series' own estimate
MAX_EXCESS_SCORE, MAX_EXCESS_RATIO = 3.0, 2.2  # of the most extreme occurrence over the next one
MIN_MEDIAN_OCCURRENCES, MAX_MEDIAN_DISTANCE = 6, 4.0  # the distance is in median absolute deviations
MIN_ADDITIVE_OCCURRENCES, MAX_ADDITIVE_ERROR_RATIO = 4, 0.7  # of squared errors, for the additive form to be used
MAX_ISOLATED_LEVEL = 0.02  # as a fraction of the effect
SPREAD_PRIOR_WEIGHT = 2.0  # in occurrences


class SharedDatePrior(NamedTuple):
    """The distribution across series of the relative effects of the rules of one cycle. Arrays are per rule."""

    rules: IntArray
    probabilities: FloatArray  # that a series has the effect
    means: FloatArray
    variances: FloatArray


def fit_date_effects(panel: Panel) -> DateEffects | None:
    """Return the effects of recurring dates, or None if no series has one."""
    first_periods, last_periods = compute_periods(panel.calendar, np.array([panel.starts, panel.ends - 1]))
    is_long = (last_periods - first_periods) * get_period_days(panel.calendar) >= MIN_HISTORY_DAYS
    cell_count = int(last_periods.max() - first_periods.min() + 1) * (1 + len(panel.covariates) // 4)
    history = replace(panel, future=None)

    @cache
    def fit_sample() -> tuple[IntArray, DateEffects, tuple[SharedDatePrior, ...]]:
        series = np.flatnonzero(is_long)
        series = series[
            select_sample(panel.id_hashes[series], panel.lengths[series], MAX_PRIOR_CELLS // cell_count + 1)
        ]
        return series, *_fit_block(select_series(history, series), series, None)

    with limit_blas_threads(), np.errstate(divide="ignore", invalid="ignore"):
        priors = compute_shared_state("recurring_dates", lambda: fit_sample()[2] if is_long.any() else None)
        if priors is None:
            return None
        is_pending, parts = is_long | any(len(prior.rules) for prior in priors), []
        if fit_sample.cache_info().currsize:
            is_pending[fit_sample()[0]] = False
            parts.append(fit_sample()[1])
        pending = np.flatnonzero(is_pending)

        def fit_rows(start: int, stop: int) -> DateEffects:
            with np.errstate(divide="ignore", invalid="ignore"):
                return _fit_block(select_series(history, pending[start:stop]), pending[start:stop], priors)[0]

        if len(pending):
            parts += map_chunks(fit_rows, cell_count * np.arange(len(pending) + 1), MAX_BLOCK_CELLS)
    return DateEffects.concatenate(parts) if any(len(part.series) for part in parts) else None


def _fit_block(
    block: Panel, series: IntArray, priors: tuple[SharedDatePrior, ...] | None
) -> tuple[DateEffects, tuple[SharedDatePrior, ...]]:
    """Return the effects of `block`, whose indices are `series`, and the priors, which are fitted if they are None."""
    deviations, calendar, parts, used_priors = compute_deviations(block), block.calendar, [], []
    periods = deviations.first_period + np.arange(deviations.values.shape[1])
    angles, last_periods = _compute_month_angles(calendar, periods), compute_periods(calendar, block.ends - 1)
    for cycle in CYCLES:
        min_effect = MIN_WEEKLY_EFFECT if cycle == YEARLY and get_period_days(calendar) > 1 else MIN_EFFECT
        table = build_rule_table(calendar, cycle, deviations.first_period, len(periods))
        is_recent = periods > last_periods[:, None] - HISTORY_DAYS[cycle] // get_period_days(calendar)
        remaining = replace(deviations, values=np.where(is_recent, deviations.values, np.nan))
        prior = _fit_prior(remaining, table, cycle, angles) if priors is None else priors[cycle]
        entries = [_estimate_shared_effects(remaining, table, prior, index) for index in range(len(prior.rules))]
        # A deviation in the last days may be the start of a longer one, so it is no evidence of a yearly date.
        is_open = periods > last_periods[:, None] - (cycle == YEARLY) * (OPEN_DAYS // get_period_days(calendar))
        scores = np.where(is_open, np.nan, remaining.standardize())
        entries.append(_estimate_own_effects(remaining, table, *select_rules(scores, table, cycle, angles, min_effect)))
        rows, rules, adjustments = (np.concatenate(arrays) for arrays in zip(*entries, strict=True))
        effects = DateEffects.concatenate([DateEffects(rows, np.full(len(rows), cycle), rules, adjustments)])
        if cycle != YEARLY and len(rows):
            rows = np.unique(rows)
            gain, shift, spread, _ = effects.evaluate(calendar, rows[:, None], periods)
            deviations.baseline[rows] = gain * deviations.baseline[rows] + shift
            deviations.values[rows] += np.where(spread > 0, 0, np.nan)
            deviations.noise[rows] *= spread
        parts.append(replace(effects, series=series[effects.series]))
        used_priors.append(prior)
    return DateEffects.concatenate(parts), tuple(used_priors)


def _compute_month_angles(calendar: Calendar, periods: IntArray) -> FloatArray:
    days = get_first_period_days(calendar, periods).astype("M8[D]")
    return 2 * np.pi * (days - days.astype("M8[M]")).astype(int) / (365.25 / 12)


def _compute_row_medians(matrix: FloatArray) -> FloatArray:
    counts = (~np.isnan(matrix)).sum(axis=1, keepdims=True)
    return np.take_along_axis(np.sort(matrix), np.hstack([counts - 1, counts]) // 2, axis=1).mean(axis=1, keepdims=True)


class _Occurrences(NamedTuple):
    """`(entry, occurrence)` matrices for pairs of a series and a rule, with NaN where there is no evidence."""

    errors: FloatArray  # value minus baseline
    baseline: FloatArray
    noise: FloatArray
    counts: FloatArray  # this field and those below have the shape (entry, 1)
    is_nonnegative: BoolArray
    is_count: BoolArray

    @staticmethod
    def gather(deviations: Deviations, table: RuleTable, rows: IntArray, rules: IntArray) -> _Occurrences:
        periods = table.occurrences[rules]
        index = rows[:, None], periods
        is_present = (periods >= 0) & ~np.isnan(deviations.values[index])
        values, baseline, noise = (
            np.where(is_present, matrix[index], np.nan)
            for matrix in (deviations.values, deviations.baseline, deviations.noise)
        )
        # A one-off spike on one of the dates must not enter the effect.
        errors, counts = values - baseline, is_present.sum(axis=1, keepdims=True)
        sign = np.where(compute_row_means(errors) < 0, -1, 1)
        second = np.sort(np.pad(np.nan_to_num(sign * errors), ((0, 0), (1, 0))), axis=1)[:, -2:-1]
        limit = np.where(counts > 1, np.maximum(second + MAX_EXCESS_SCORE * noise, MAX_EXCESS_RATIO * second), np.inf)
        errors = sign * np.minimum(sign * errors, limit)
        # Nor must the few occurrences of a monthly rule that fall on a holiday.
        median = _compute_row_medians(errors)
        limit = MAX_MEDIAN_DISTANCE * np.maximum(_compute_row_medians(np.abs(errors - median)), noise)
        errors = np.where(counts >= MIN_MEDIAN_OCCURRENCES, np.clip(errors, median - limit, median + limit), errors)
        kinds = deviations.is_nonnegative[rows, None], deviations.is_count[rows, None]
        return _Occurrences(errors, baseline, noise, counts.astype(float), *kinds)

    @property
    def unit(self) -> FloatArray:
        """The change in the mean of a relative effect of 1."""
        noise = compute_row_means(self.noise)
        return np.where(self.is_nonnegative, np.maximum(compute_row_means(self.baseline), noise / MAX_SCORE), noise)

    def estimate_relative_effects(self) -> tuple[FloatArray, FloatArray]:
        """Return each entry's relative effect and its sampling variance, which is infinite without occurrences."""
        effects, noise = (compute_row_means(matrix) / self.unit for matrix in (self.errors, self.noise))
        variances = np.where(self.counts > 0, noise**2 / self.counts, np.inf)
        return np.nan_to_num(effects)[:, 0], np.maximum(variances[:, 0], 1e-200)

    def build_adjustments(self, effects: FloatArray, variances: FloatArray) -> FloatArray:
        """Return the `(entry, field of DateAdjustment)` matrix for relative `effects` with `variances`."""
        effects, level, noise = effects[:, None], compute_row_means(self.baseline), compute_row_means(self.noise)
        change, is_observed = effects * self.unit, self.counts > 0
        additive, multiplicative = (
            np.nansum(((self.errors - change * shape) / self.noise) ** 2, axis=1, keepdims=True)
            for shape in (1.0, np.nan_to_num(self.baseline / level))
        )
        is_better = (self.counts >= MIN_ADDITIVE_OCCURRENCES) & (additive < MAX_ADDITIVE_ERROR_RATIO * multiplicative)
        is_additive = ~self.is_nonnegative | ((effects > 0) & is_observed & (is_better | (level < noise)))
        ratio = np.maximum(1 + np.where(level > 0, change / level, effects), 0)
        gain = np.where(is_additive, 1.0, np.where(ratio < 1e-9, 0.0, ratio))
        expected = np.where(
            self.is_nonnegative & (self.is_count | (level > noise)), np.where(self.is_count, ratio, ratio**2), 1.0
        )
        expected = np.where(
            self.is_count & (level < noise), np.minimum(expected, 1 + np.abs(change) / noise**2), expected
        )
        squares, df = np.where(is_additive, additive, multiplicative), np.maximum(self.counts - 1, 0)
        variance = (squares * (df > 0) + SPREAD_PRIOR_WEIGHT * np.fmax(expected, 0)) / (df + SPREAD_PRIOR_WEIGHT)
        variance = np.maximum(variance, np.where(self.is_count, gain, gain**2))
        # `variances` assumes the ordinary noise.
        variance *= 1 + np.where(is_observed, variances[:, None] * (self.unit / noise) ** 2, 1.0)
        is_isolated = is_additive & is_observed & (np.abs(level) < MAX_ISOLATED_LEVEL * np.abs(change))
        isolated_std = np.where(is_isolated, noise * np.sqrt(variance), np.nan)
        return np.hstack([gain, np.where(is_additive, change, 0.0), np.sqrt(variance), isolated_std])


def _estimate_own_effects(
    deviations: Deviations, table: RuleTable, rows: IntArray, rules: IntArray
) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the rows, rules and adjustments of the effects that stand out from the scatter of their occurrences."""
    occurrences = _Occurrences.gather(deviations, table, rows, rules)
    effects, variances = occurrences.estimate_relative_effects()
    adjustments = occurrences.build_adjustments(effects, variances)
    min_score = np.minimum(occurrences.counts[:, 0] / 2, MAX_SHRINKAGE)  # the scatter of few values is uncertain
    is_kept = np.abs(effects) >= min_score * np.sqrt(variances) * adjustments[:, 2] / np.maximum(adjustments[:, 0], 1)
    return rows[is_kept], rules[is_kept], adjustments[is_kept]


def _fit_prior(deviations: Deviations, table: RuleTable, cycle: int, angles: FloatArray) -> SharedDatePrior:
    scores = np.clip(deviations.standardize(), -MAX_SCORE, MAX_SCORE)
    counts = (~np.isnan(scores)).sum(axis=0)
    # Where few series are present, the mean has a different variance.
    pooled = np.where(counts >= max(counts.max() / 4, 2), compute_row_means(scores.T).T, np.nan)
    pooled -= compute_row_means(pooled)
    _, rules = select_rules(pooled, table, cycle, angles)
    prior, rows = SharedDatePrior(rules, *np.empty((3, len(rules)))), np.arange(len(scores))
    for index, rule in enumerate(rules):
        occurrences = _Occurrences.gather(deviations, table, rows, np.full(len(rows), rule))
        is_observed = occurrences.counts[:, 0] > 0
        effects, variances = (array[is_observed] for array in occurrences.estimate_relative_effects())
        is_count = deviations.is_count[is_observed]
        probability, mean, variance = 0.5, effects.mean(), effects.var() + 1e-12
        for _ in range(EM_ITERATIONS):
            weights, means, errors = _compute_posterior(effects, variances, is_count, probability, mean, variance)
            weights += 1e-12
            probability = (weights.sum() + 1) / (len(weights) + 2)
            mean = np.average(effects, weights=weights / (variance + variances))
            variance = max(
                np.average((means - mean) ** 2 + errors, weights=weights), (MIN_RELATIVE_SLAB_STD * mean) ** 2
            )
        prior.probabilities[index], prior.means[index], prior.variances[index] = probability, mean, variance + 1e-12
    return prior


def _compute_posterior(
    effects: FloatArray, variances: FloatArray, is_count: BoolArray, probability: float, mean: float, variance: float
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the probability that each series has the effect, and the effect's mean and variance if it does."""
    weights = variance / (variance + variances)
    variances = variances * (1 + is_count * np.maximum(effects, 0) / 2)  # counts have a long upper tail
    log_ratio = effects**2 / variances - (effects - mean) ** 2 / (variance + variances) - np.log1p(variance / variances)
    return expit(logit(probability) + log_ratio / 2), mean + weights * (effects - mean), (1 - weights) * variance


def _estimate_shared_effects(
    remaining: Deviations, table: RuleTable, prior: SharedDatePrior, index: int
) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the rows, rules and adjustments for rule `index` of `prior`, and set their dates to NaN in `remaining`."""
    rows = np.arange(len(remaining.values))
    rules = np.full(len(rows), prior.rules[index])
    occurrences = _Occurrences.gather(remaining, table, rows, rules)
    effects, variances = occurrences.estimate_relative_effects()
    probabilities, means, errors = _compute_posterior(
        effects, variances, remaining.is_count, *(float(x[index]) for x in prior[1:])
    )
    limit = np.where(occurrences.counts[:, 0] > 1, MAX_SHRINKAGE * np.sqrt(variances), np.inf)
    adjustments = occurrences.build_adjustments(np.clip(means, effects - limit, effects + limit), errors)
    rows, periods = np.flatnonzero(probabilities > 0.5), table.occurrences[prior.rules[index]]
    remaining.values[rows[:, None], periods[periods >= 0]] = np.nan
    return rows, rules[rows], adjustments[rows]
