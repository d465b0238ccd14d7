"""The dependence between the regimes of series that had large errors at the same recent times.

Series that shifted or fell to zero together probably have one cause, so they also persist or recover together.
"""

import numpy as np

from skedast.distributions.dependence.errors import MIN_WINDOW_LENGTH, ErrorMatrix

MIN_ABS_ERROR = 2.0  # in standard deviations; the squared excess over it is an error's weight
NORMAL_MEAN_WEIGHT = 0.0115  # the mean weight of a standard normal error
THRESHOLD_STD_COUNT = 3.0  # by which the weights of one time may exceed their mean without a common cause


def compute_regime_loadings(errors: ErrorMatrix) -> ErrorMatrix:
    """Return (series, factor) loadings, with a factor for each recent time that has more large `errors` than expected.

    A squared loading is that time's fraction of the series' weight, times the fraction of the time's weight that
    independent errors do not explain.
    """
    recent = errors[:, -MIN_WINDOW_LENGTH:]
    weights, counts = np.fmax(np.abs(recent) - MIN_ABS_ERROR, 0) ** 2, np.count_nonzero(~np.isnan(recent), axis=0)
    totals = weights.sum(axis=0, dtype=float)
    expected = max(np.median(totals / np.maximum(counts, 1)), NORMAL_MEAN_WEIGHT) * counts
    thresholds = expected + THRESHOLD_STD_COUNT * np.sqrt(expected)
    others = totals - weights.max(axis=0)  # one series' error is no evidence of a common cause
    times = np.flatnonzero(others > thresholds)
    fractions = weights[:, times] / np.maximum(weights.sum(axis=1, keepdims=True), 1e-30)
    return np.sqrt(fractions * (1 - expected[times] / others[times])).astype(np.float32)
