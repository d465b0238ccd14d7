"""Select, for each row of standardized deviations, the rules whose dates deviate in every cycle."""

import numpy as np

from skedast.models.auto.recurring_dates.date_rules import MONTHLY, RuleTable
from skedast.models.auto.recurring_dates.deviations import MAX_SCORE, compute_rank_scores, estimate_noise
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray

# In standard errors. With about 1,000 rules, 2% of the series of white noise have one beyond it.
SIGNIFICANCE_THRESHOLD = 4.2
# By cycle. Smaller yearly effects cannot be told from the curvature of a smooth season.
MIN_OCCURRENCES, MIN_MEAN_SCORES = (3, 2), (0.5, 2.0)
# In noise stds. A large effect shifts the baseline of nearby weeks by less than this, which a panel's mean detects.
MIN_EFFECT = 0.35
COVERAGE_PENALTY = 0.5  # margin over the harmonics for monthly rules that match every period
MAX_SCORE_VARIANCE = 2.0  # among a rule's occurrences; a larger variance reduces its significance


def select_rules(
    scores: FloatArray, table: RuleTable, cycle: int, angles: FloatArray, min_effect: float = MIN_EFFECT
) -> tuple[IntArray, IntArray]:
    """Return the rows and rules that are significant. Within a row, a rule explains what the earlier ones left.

    `angles` is the phase of each period in its month, and `min_effect` is the smallest mean of a rule's `scores`.
    """
    noise = estimate_noise(scores) + 1e-9
    scores = scores / noise

    def find_significant(clipped: FloatArray) -> BoolArray:
        filled = np.nan_to_num(clipped)
        counts, totals, squares = map(table.sum_by_rule, (~np.isnan(clipped), filled, filled**2))
        means = totals / np.maximum(counts, 1)
        variances = (squares - totals * means) / np.maximum(counts - 1, 1)
        return (
            (counts >= MIN_OCCURRENCES[cycle])
            & (np.abs(means) >= MIN_MEAN_SCORES[cycle])
            & (totals * means > SIGNIFICANCE_THRESHOLD**2 * np.maximum(variances / MAX_SCORE_VARIANCE, 1))
        )

    is_candidate = find_significant(np.clip(scores, -MAX_SCORE, MAX_SCORE))
    rows = np.flatnonzero(is_candidate.any(axis=1))
    is_candidate, scores = is_candidate[rows], scores[rows]
    is_reference, (indices, rules) = np.pad(~np.isnan(scores), ((0, 0), (0, 1))), np.nonzero(is_candidate)
    is_reference[indices[:, None], table.occurrences[rules]] = False
    ranked = compute_rank_scores(scores, is_reference[:, :-1])
    active, selected, explained = np.arange(len(rows)), [np.zeros((2, 0), np.int64)], np.zeros(len(rows))
    while len(active):
        indices, rules = np.nonzero(find_significant(ranked[active]) & is_candidate[active])
        indices, periods = active[indices], table.occurrences[rules]
        is_available = (periods >= 0) & ~np.isnan(ranked[indices[:, None], periods])
        totals = np.where(is_available, scores[indices[:, None], periods], 0).sum(axis=1)
        means = totals / is_available.sum(axis=1)
        if not (is_large := np.abs(means) * noise[rows[indices], 0] >= min_effect).any():
            break
        indices, rules, periods, is_available, gains = (
            x[is_large] for x in (indices, rules, periods, is_available, totals * means)
        )
        active, starts, counts = np.unique(indices, return_index=True, return_counts=True)
        # Several dates can fall in the same weeks of every year so far. The middle one is the safest choice.
        preferred = gains * table.preferences[rules]
        is_best = preferred >= (1 - 1e-9) * np.repeat(np.maximum.reduceat(preferred, starts), counts)
        tie_counts = np.add.reduceat(is_best, starts, dtype=int)
        best = np.flatnonzero(is_best)[np.cumsum(tie_counts) - 1 - tie_counts // 2]
        selected.append(np.array([active, rules[best]]))
        explained[active] += gains[best]
        ranked[np.repeat(active, is_available[best].sum(axis=1)), periods[best][is_available[best]]] = np.nan
        active = active[counts > 1]
    indices, rules = np.hstack(selected)
    if cycle == MONTHLY:  # `Auto`'s regression fits a smooth pattern with fewer parameters
        coverage = 1 - (~np.isnan(ranked)).sum(axis=1) / (~np.isnan(scores)).sum(axis=1)
        is_kept = (explained > (1 + COVERAGE_PENALTY * coverage) * _compute_harmonic_variation(scores, angles))[indices]
        indices, rules = indices[is_kept], rules[is_kept]
    return rows[indices], rules


def _compute_harmonic_variation(scores: FloatArray, angles: FloatArray) -> FloatArray:
    """Return each row's sum of squares that two harmonics of the month explain."""
    terms = np.array([function(order * angles) for order in (1, 2) for function in (np.sin, np.cos)])
    return ((np.nan_to_num(scores) @ terms.T) ** 2).sum(axis=1) * 2 / np.maximum((~np.isnan(scores)).sum(axis=1), 1)
