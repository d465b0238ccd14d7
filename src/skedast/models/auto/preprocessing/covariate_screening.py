"""Rank numeric covariates by importance, so that only a bounded number get many regression terms."""

import numpy as np

from skedast.models.auto.preprocessing.design_matrix import (
    MAX_SMOOTHED_TERMS,
    CovariateScaling,
    TermMoments,
    build_base_terms,
)
from skedast.models.auto.preprocessing.detrending import remove_trend_and_season
from skedast.models.auto.preprocessing.regression_errors import solve_ridge
from skedast.models.auto.preprocessing.windows import ContextWindows, pad_windows
from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.arrays import IntArray

PENALTY_PER_OBSERVATION = 0.01  # divides an effect among collinear covariates


def rank_covariates(windows: ContextWindows, scaling: CovariateScaling, time_scales: TimeScales) -> IntArray:
    """Rank the known numeric terms by the variance that they and their absolute values explain, in a ridge fit."""
    indices, ranks = np.flatnonzero(scaling.is_known & ~scaling.is_binary), np.zeros(len(scaling.names), np.int64)
    if len(indices) <= MAX_SMOOTHED_TERMS:
        return ranks
    terms = build_base_terms(windows, scaling)[indices]
    y = pad_windows(windows.panel, terms.shape[-1])
    is_observed = ~np.isnan(y)
    terms = TermMoments.from_terms(terms, scaling.is_binary[indices], is_observed).normalize(terms).swapaxes(0, 1)
    rows = np.hstack([np.nan_to_num(y - y[:, :1])[:, None], terms, np.abs(terms)])
    target, terms = np.split(remove_trend_and_season(rows, is_observed, time_scales)[0], [1], axis=1)
    target /= np.abs(target).mean(axis=-1, keepdims=True) + 1e-300
    penalties = PENALTY_PER_OBSERVATION * windows.panel.observed.astype(float)
    coefficients = solve_ridge(terms, target, penalties[:, None, None])[:, 0]
    variances = (coefficients**2 * np.vecdot(terms, terms)).reshape(-1, len(indices)).sum(axis=0)
    ranks[indices[np.argsort(-variances, kind="stable")]] = np.arange(len(indices))
    return ranks
