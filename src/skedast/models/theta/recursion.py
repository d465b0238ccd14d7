"""The dynamic Theta recursion (Fiorucci, Pellegrini, Louzada, Petropoulos and Koehler, 2016).

After t seasonally adjusted values, whose least-squares line has intercept A and slope B:

    mean  = level + (1 - 1/theta) ((1 - alpha)^t A + (1 - (1 - alpha)^(t + 1)) B / alpha)
    level = level + alpha (y - level)

The line is updated after each value, so one-step forecasts use no future data. A missing or future value is
replaced by its forecast.
"""

from typing import NamedTuple

from skedast.numerics.jit import jit_inline
from skedast.numerics.lanes import FloatOrLanes

# Layout of a parameter vector. The trend weight is 1 - 1/theta.
ALPHA, TREND_WEIGHT, LEVEL = range(3)
WARMUP_STEPS = 3  # initial errors that are excluded from the loss, because the line has too few values


class ThetaState(NamedTuple):
    level: FloatOrLanes
    average: FloatOrLanes
    slope: FloatOrLanes


class ThetaCoefficients(NamedTuple):
    """The part of the state that does not depend on the observations."""

    alpha: FloatOrLanes
    trend_weight: FloatOrLanes
    decay: FloatOrLanes  # (1 - alpha) ** step_count
    step_count: float


@jit_inline
def predict_mean(state: ThetaState, coefs: ThetaCoefficients) -> FloatOrLanes:
    intercept = state.average - (coefs.step_count + 1) / 2 * state.slope
    growth = (1.0 - coefs.decay * (1.0 - coefs.alpha)) / coefs.alpha
    return state.level + coefs.trend_weight * (coefs.decay * intercept + growth * state.slope)


@jit_inline
def step_state(state: ThetaState, coefs: ThetaCoefficients, y: FloatOrLanes) -> ThetaState:
    deviation, count = y - state.average, coefs.step_count
    slope = (count - 1) / (count + 2) * state.slope + 6 / ((count + 1) * (count + 2)) * deviation
    return ThetaState(state.level + coefs.alpha * (y - state.level), state.average + 1 / (count + 1) * deviation, slope)


@jit_inline
def advance_coefficients(coefs: ThetaCoefficients) -> ThetaCoefficients:
    # Adding 1e-100 keeps the decay of a long series out of the subnormal range, where arithmetic is slow.
    return ThetaCoefficients(
        coefs.alpha, coefs.trend_weight, coefs.decay * (1.0 - coefs.alpha) + 1e-100, coefs.step_count + 1
    )
