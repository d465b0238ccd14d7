"""`GARCHSpec`: the kind and order of a variance recursion, with its parameter bounds and starting values."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from skedast.core.variance.recursion import (
    ALPHA,
    BETA,
    GAMMA,
    INVERSE_DF,
    KIND_EGARCH,
    KIND_EWMA,
    KIND_GJR,
    MEAN,
    MIN_VARIANCE,
    OMEGA,
    ROWS_PER_LAG,
    GARCHRecursion,
)
from skedast.distributions.families import STUDENT
from skedast.numerics.arrays import FloatArray
from skedast.numerics.lanes import LANE_COUNT

MIN_DF, MAX_DF, INITIAL_DF = 2.1, 500.0, 7.0
MIN_DECAY = 0.7
# Each attempt starts from the best of eight (reaction, persistence) pairs. The likelihood often has
# one local maximum with high persistence and another with low persistence.
MULTISTART_GRID = np.array(
    [
        [[0.005, 0.01, 0.02, 0.04, 0.06, 0.1, 0.1, 0.2], [0.995, 0.995, 0.99, 0.99, 0.98, 0.98, 0.96, 0.97]],
        [[0.02, 0.04, 0.05, 0.1, 0.1, 0.2, 0.2, 0.35], [0.8, 0.85, 0.7, 0.85, 0.7, 0.85, 0.7, 0.8]],
        [[0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.6], [0.1, 0.1, 0.15, 0.2, 0.25, 0.35, 0.45, 0.65]],
    ]
)


@dataclass(frozen=True)
class GARCHSpec:
    kind: int
    family: int
    shock_lags: int = 0
    variance_lags: int = 0
    decay: float | None = None  # of an EWMA, if it is fixed
    has_mean: bool = False

    @property
    def lag_count(self) -> int:
        return max(self.shock_lags, self.variance_lags, 1)

    @property
    def coefficient_count(self) -> int:
        return ALPHA + ROWS_PER_LAG * self.lag_count

    @property
    def has_closed_form(self) -> bool:
        """Whether this is a constant variance with normal errors, which needs no optimizer and no compilation."""
        return not (self.shock_lags or self.has_mean or self.family == STUDENT)

    def create_recursion(self) -> GARCHRecursion:
        arrays = np.zeros((self.coefficient_count + 1, LANE_COUNT)), np.zeros((self.lag_count, LANE_COUNT))
        return GARCHRecursion(self.kind, self.family, self.lag_count, *arrays)

    def get_parameter_rows(self) -> dict[str, int]:
        """Return the coefficient row of each parameter in the summary."""
        if self.kind == KIND_EWMA:
            return {"decay": BETA}
        counts = {
            ("alpha", ALPHA): self.shock_lags,
            ("gamma", GAMMA): self.shock_lags * (self.kind in (KIND_GJR, KIND_EGARCH)),
            ("beta", BETA): self.variance_lags,
        }
        return {"omega": OMEGA} | {
            f"{name}_{lag + 1}" if count > 1 else name: row + ROWS_PER_LAG * lag
            for (name, row), count in counts.items()
            for lag in range(count)
        }


@cache
def compute_bounds(spec: GARCHSpec) -> FloatArray:
    """Return the lower and upper bounds, of shape (row, 2), for errors with a mean square of 1."""
    bounds = np.zeros((spec.coefficient_count, 2))
    bounds[list(spec.get_parameter_rows().values())] = 0, 1
    bounds[OMEGA] = MIN_VARIANCE, 100
    if spec.kind == KIND_EWMA:
        bounds[OMEGA], bounds[BETA] = MIN_VARIANCE, (MIN_DECAY, 1) if spec.decay is None else spec.decay
    if spec.kind == KIND_EGARCH:
        bounds[[OMEGA, ALPHA, GAMMA, BETA]] = (-30, 10), (0, 3), (-1.5, 1.5), (0, 0.9999)
    if spec.family == STUDENT:
        bounds[INVERSE_DF] = 1 / MAX_DF, 1 / MIN_DF
    if spec.has_mean:
        bounds[MEAN] = -2, 2
    return bounds


@cache
def compute_starting_values(spec: GARCHSpec) -> FloatArray:
    """Return the starting values, of shape (attempt, row, lane). `start_optimizer` clips them to the bounds."""
    attempts = MULTISTART_GRID if spec.variance_lags else MULTISTART_GRID[-1:]
    reaction, persistence = attempts[:, 0] * (spec.shock_lags > 0), attempts[:, 1]
    starts = np.zeros((len(attempts), spec.coefficient_count, LANE_COUNT))
    starts[:, INVERSE_DF] = 1 / INITIAL_DF
    if spec.kind == KIND_EWMA:
        starts[:, BETA] = 1 - reaction
        return starts[:1]
    if spec.kind == KIND_EGARCH:
        starts[:, ALPHA], starts[:, BETA] = 1.5 * reaction, persistence
        return starts
    starts[:, OMEGA] = 1 - (persistence if spec.variance_lags else reaction)
    fraction = reaction / (max(spec.shock_lags, 1) * (2 if spec.kind == KIND_GJR else 1))
    starts[:, ALPHA::ROWS_PER_LAG] = starts[:, GAMMA::ROWS_PER_LAG] = fraction[:, None]
    starts[:, BETA] = (persistence - reaction) / (1 - reaction)
    return starts
