"""The ETS recursion (Hyndman, Koehler, Ord and Snyder, 2008, tables 2.2 and 2.3).

With the error e = y - mean in the series' units, both error types share one update:

    trend = level + phi slope
    additive season                      multiplicative season
    mean     = trend + seasonal          mean     = trend seasonal
    level    = trend + alpha e           level    = trend + alpha e / seasonal
    slope    = phi slope + beta e        slope    = phi slope + beta e / seasonal
    seasonal = seasonal + gamma e        seasonal = seasonal + gamma e / trend

The standard deviation of e is sigma for additive errors, and sigma |mean| for multiplicative errors.
"""

from typing import NamedTuple

import numpy as np

from skedast.numerics.jit import jit_inline
from skedast.numerics.lanes import FloatOrLanes

# Layout of a parameter vector: four smoothing parameters, then the initial states (one per season index last).
ALPHA, BETA, GAMMA, PHI, LEVEL, SLOPE, SEASONAL = range(7)

# Values of the error, trend and season components of a form.
NONE, ADDITIVE, MULTIPLICATIVE, DAMPED = range(4)
FORM_DTYPE = np.dtype([("error", "i8"), ("trend", "i8"), ("season", "i8")])


class ETSSmoothing(NamedTuple):
    alpha: FloatOrLanes
    beta: FloatOrLanes
    gamma: FloatOrLanes
    phi: FloatOrLanes


class ETSState(NamedTuple):
    level: FloatOrLanes
    slope: FloatOrLanes
    seasonal: FloatOrLanes  # of the current season index


@jit_inline
def predict_mean(state: ETSState, smoothing: ETSSmoothing, season: int) -> FloatOrLanes:
    """Return the one-step mean."""
    trend = state.level + smoothing.phi * state.slope
    return trend * state.seasonal if season == MULTIPLICATIVE else trend + state.seasonal


@jit_inline
def step_state(state: ETSState, smoothing: ETSSmoothing, season: int, error: FloatOrLanes) -> ETSState:
    """Return the state after one observation. Pass error=0 for a missing value."""
    slope = smoothing.phi * state.slope
    trend = state.level + smoothing.phi * state.slope
    if season == MULTIPLICATIVE:
        # Dividing the parameters instead of the error keeps division out of the loop-carried dependency.
        inverse = 1.0 / state.seasonal
        smoothing = ETSSmoothing(
            smoothing.alpha * inverse, smoothing.beta * inverse, smoothing.gamma / trend, smoothing.phi
        )
    return ETSState(
        trend + smoothing.alpha * error, slope + smoothing.beta * error, state.seasonal + smoothing.gamma * error
    )
