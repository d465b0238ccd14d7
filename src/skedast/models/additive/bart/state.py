"""A chain's state for each observation, and its likelihood."""

import math
from typing import NamedTuple

from skedast.distributions.families import (
    compute_information,
    compute_log_density,
    compute_mean_information,
    compute_mean_log_density,
    compute_mean_score,
    compute_score,
    has_log_link,
)
from skedast.models.additive.density import MIN_MEAN_FRACTION
from skedast.numerics.arrays import FloatArray
from skedast.numerics.jit import jit_inline

# Columns of the state. The first two hold the predictors after their inverse links, so that changing a leaf
# costs one exponential, not one per observation. LOG_DENSITY, SCORE and INFORMATION refer to the predictor
# being updated.
MEAN, DISPERSION, FACTOR, OFFSET, LOG_DENSITY, SCORE, INFORMATION, STATE_WIDTH = range(8)


class BARTLikelihood(NamedTuple):
    """The fields of `LinkFunction` that kernels need, with the data."""

    family: int
    df: float
    level: float
    shift: float
    min_dispersion: float
    y: FloatArray


@jit_inline
def is_multiplicative(likelihood: BARTLikelihood, predictor: int) -> bool:
    return predictor == DISPERSION or has_log_link(likelihood.family)


@jit_inline
def to_state_change(likelihood: BARTLikelihood, predictor: int, step: float) -> float:
    """Convert `step` of a predictor to the factor or increment for its column of the state."""
    return math.exp(step) if is_multiplicative(likelihood, predictor) else step


@jit_inline
def evaluate_trial(
    likelihood: BARTLikelihood, predictor: int, change: float, state: FloatArray, trial: FloatArray, i: int
) -> float:
    """Write the state of observation `i` after `change` to `trial`, and return the change in log-density."""
    family, df, y = likelihood.family, likelihood.df, likelihood.y[i]
    old_log_density = state[i, LOG_DENSITY]
    for column in range(LOG_DENSITY):
        trial[i, column] = state[i, column]
    trial[i, predictor] = (
        state[i, predictor] * change if is_multiplicative(likelihood, predictor) else state[i, predictor] + change
    )
    product = trial[i, MEAN] * trial[i, FACTOR]
    mean, slope = product + trial[i, OFFSET], trial[i, FACTOR]
    if has_log_link(family):
        mean = max(mean, MIN_MEAN_FRACTION * product)
        slope = product / mean
    dispersion = (likelihood.min_dispersion + trial[i, DISPERSION]) / (1 - 2 / df)
    if predictor == MEAN:
        trial[i, LOG_DENSITY] = compute_mean_log_density(family, y, mean, dispersion, df)
        trial[i, SCORE] = slope * compute_mean_score(family, y, mean, dispersion, df)
        trial[i, INFORMATION] = slope * slope * compute_mean_information(family, mean, dispersion, df)
    else:
        trial[i, LOG_DENSITY] = compute_log_density(family, y, mean, dispersion, df)
        trial[i, SCORE] = compute_score(family, y, mean, dispersion, df).dispersion
        trial[i, INFORMATION] = compute_information(family, mean, dispersion, df).dispersion
    return trial[i, LOG_DENSITY] - old_log_density


@jit_inline
def copy_state_row(trial: FloatArray, state: FloatArray, i: int) -> None:
    for column in range(STATE_WIDTH):
        state[i, column] = trial[i, column]
