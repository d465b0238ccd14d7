"""Where the direct members' weights depart from those of the backtests: rows unlike their training rows."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from skedast.models.auto.direct.layout import DirectLayout, DirectWindows, TargetRows
from skedast.models.auto.direct.response_curves import ResponseCurves
from skedast.models.auto.direct.running_means import compute_running_mean
from skedast.numerics.arrays import FloatArray

# Distances beyond a covariate's range, in its standard deviations.
CONTEXT_RANGE_MARGIN, HISTORY_RANGE_MARGIN = 0.5, 1.0
SPARSITY_MEMORIES, NONZERO_RATE_RAMP = 16, (0.2, 0.4)
ATYPICAL_SCORE_RAMP = (2.5, 3.5)


class TypicalLifts(NamedTuple):
    """By indicator, the median of the series' relative lifts, and their variance beyond estimation error."""

    medians: FloatArray
    variances: FloatArray

    @staticmethod
    def from_curves(curves: ResponseCurves) -> TypicalLifts:
        statistics = np.zeros((2, curves.lifts.shape[1]))
        for index, (lifts, variances) in enumerate(zip(curves.lifts.T, curves.lift_variances.T, strict=True)):
            if (is_known := variances < np.inf).any():
                median = np.median(lifts[is_known])
                variance = (np.median(np.abs(lifts[is_known] - median)) / ndtri(0.75)) ** 2
                statistics[:, index] = median, max(variance - np.median(variances[is_known]), 0)
        return TypicalLifts(*statistics)


def compute_reliability(
    layout: DirectLayout, typical: TypicalLifts, curves: ResponseCurves, windows: DirectWindows, rows: TargetRows
) -> FloatArray:
    """Return a factor from 0 to 1 on each row's weights."""
    reliability = np.clip(rows.lengths / layout.min_origin_length - 1, 0, 1) * np.minimum(
        layout.max_step / rows.steps, 1
    )
    # Only the covariate regression extrapolates. An unseen event resembles the others.
    is_bounded = layout.scaling.is_known & ~layout.is_event_term
    distances = _compute_excess(windows, rows, curves.minima.T, curves.maxima.T)[is_bounded].max(axis=0, initial=0)
    reliability *= np.exp(-((distances / HISTORY_RANGE_MARGIN) ** 2))
    # The corrections for sparse counts are calibrated to the network's quantiles.
    rates = compute_running_mean(np.sign(np.abs(windows.values)), SPARSITY_MEMORIES * layout.memory)
    reliability *= np.interp(rates[rows.windows, rows.lengths - 1], NONZERO_RATE_RAMP, [0, 1])
    # A global member would give a series that responds unlike its panel some of the panel's lift.
    scores = np.abs(curves.lifts - typical.medians) / np.sqrt(curves.lift_variances + typical.variances + 1e-12)
    return reliability * np.interp(scores.max(axis=1, initial=0), ATYPICAL_SCORE_RAMP, [1, 0])[rows.windows]


def compute_novelty(
    layout: DirectLayout, curves: ResponseCurves, windows: DirectWindows, rows: TargetRows
) -> FloatArray:
    """Return, from 0 to 1, how far each row's covariates are outside the context window but inside the long history."""
    is_observed = ~np.isnan(windows.values)
    minima = windows.terms.min(axis=-1, where=is_observed, initial=np.inf)
    maxima = windows.terms.max(axis=-1, where=is_observed, initial=-np.inf)
    excess = _compute_excess(windows, rows, minima, maxima) - _compute_excess(
        windows, rows, curves.minima.T, curves.maxima.T
    )
    return -np.expm1(-((excess[layout.scaling.is_known].max(axis=0, initial=0) / CONTEXT_RANGE_MARGIN) ** 2))


def _compute_excess(windows: DirectWindows, rows: TargetRows, minima: FloatArray, maxima: FloatArray) -> FloatArray:
    """Return the `(term, row)` distances of the targets' terms beyond the `(term, window)` ranges."""
    values = windows.terms[:, rows.windows, rows.times]
    return np.maximum(minima[:, rows.windows] - values, values - maxima[:, rows.windows]).clip(0, 1e3)
