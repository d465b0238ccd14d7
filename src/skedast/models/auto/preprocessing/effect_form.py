"""Choose between additive and multiplicative covariate effects."""

import numpy as np

from skedast.models.auto.preprocessing.detrending import remove_trend_and_season
from skedast.models.auto.preprocessing.regression_errors import compute_lag1_inflation, solve_ridge
from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray

LINEARITY_MARGIN = 2.0  # the log likelihood, plus 1 per term, that curved terms must add
MAX_ERROR_RATIO = 1e100


def compute_linear_form_evidence(
    terms: FloatArray,
    targets: FloatArray,
    errors: FloatArray,
    is_curved: BoolArray,
    error_ratio: FloatArray,
    counts: IntArray,
) -> FloatArray:
    """Return each window's log likelihood ratio of additive to multiplicative effects, without the curved terms.

    Those terms let either form imitate the other. The result is -inf where the additive form needs them. `targets` and
    `errors` are `(window, form, time)`; `errors` and `error_ratio` are those with all terms.
    """
    linear_terms = terms.compress(~is_curved, axis=1)
    linear_errors = targets - solve_ridge(linear_terms, targets) @ linear_terms
    unit = np.abs(targets).max(axis=-1, keepdims=True) + 1e-300
    linear, full = (((array / unit) ** 2).sum(axis=-1) + 1e-12 for array in (linear_errors, errors))
    effective_counts = counts / compute_lag1_inflation(errors[:, 0])
    additive_loss, multiplicative_loss = effective_counts * np.log(linear / full).T / 2
    evidence = multiplicative_loss - additive_loss - effective_counts * np.log(error_ratio)
    return np.where(additive_loss < is_curved.sum() + LINEARITY_MARGIN, evidence, -np.inf)


def compute_additive_error_ratio(
    y: FloatArray, effects: FloatArray, is_observed: BoolArray, time_scales: TimeScales
) -> FloatArray:
    """Return the absolute error of additive effects divided by that of multiplicative effects.

    Each form is scored with additive or multiplicative seasonality, whichever fits better.
    """
    gains = np.exp(np.clip(effects, -20, 20) * [[0], [1]])
    adjusted = (y[:, None] - effects * [[1], [0]]) / gains
    floored = np.maximum(adjusted, y[:, None] / gains / 10)
    additive = remove_trend_and_season(adjusted - y[:, None, :1], is_observed, time_scales)[0]
    fitted = floored * np.exp(-remove_trend_and_season(np.log(floored / y[:, None, :1]), is_observed, time_scales)[0])
    multiplicative = (adjusted - fitted) * is_observed[:, None]
    additive_loss, multiplicative_loss = np.min(
        [np.abs(gains * errors).sum(axis=-1) for errors in (additive, multiplicative)], axis=0
    ).T
    # `multiplicative_loss` is 0 where `y` is constant, as it is for a window that has no log form.
    return (additive_loss + 1e-300) / (np.maximum(multiplicative_loss, additive_loss / MAX_ERROR_RATIO) + 1e-300)
