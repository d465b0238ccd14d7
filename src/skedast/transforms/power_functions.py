"""The functions of the power transforms. Each is increasing, and has an inverse on the whole real line."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from skedast.numerics.arrays import FloatArray

MAX_INVERSE_VALUE = 1e150
MIN_POWER_MAGNITUDE = 1e-19  # a power closer to 0 is evaluated as the log


class PowerFunction(Protocol):
    """A function that is bounded above continues along its tangent beyond `knee`, so its inverse stays finite."""

    def forward(self, x: FloatArray, power: FloatArray, knee: FloatArray) -> FloatArray: ...

    def inverse(self, z: FloatArray, power: FloatArray, knee: FloatArray) -> FloatArray: ...

    def compute_log_jacobian(self, x: FloatArray, power: FloatArray, knee: FloatArray) -> FloatArray: ...


@dataclass(frozen=True)
class BoxCoxFunction:
    """(x^power - 1) / power, or log x if power = 0, for x > 0."""

    def forward(self, x: FloatArray, power: FloatArray, knee: FloatArray) -> FloatArray:
        if not np.any(power < 0) or not np.any(x > knee):
            return _apply_box_cox(x, power)
        clipped = np.where(power < 0, np.minimum(x, knee), x)
        return _apply_box_cox(clipped, power) + (x - clipped) * knee ** (power - 1)

    def inverse(self, z: FloatArray, power: FloatArray, knee: FloatArray) -> FloatArray:
        if not np.any(power < 0):
            return np.minimum(_invert_box_cox(z, power), MAX_INVERSE_VALUE)
        clipped = np.minimum(z, np.where(power < 0, _apply_box_cox(knee, power), np.inf))
        return np.minimum(_invert_box_cox(clipped, power) + (z - clipped) / knee ** (power - 1), MAX_INVERSE_VALUE)

    def compute_log_jacobian(self, x: FloatArray, power: FloatArray, knee: FloatArray) -> FloatArray:
        return (power - 1) * np.log(np.where(power < 0, np.minimum(x, knee), x))


@dataclass(frozen=True)
class YeoJohnsonFunction:
    """Box-Cox of 1 + x for x >= 0. For x < 0, its reflection with exponent 2 - power."""

    box_cox = BoxCoxFunction()

    def forward(self, x: FloatArray, power: FloatArray, knee: FloatArray) -> FloatArray:
        return np.sign(x) * self.box_cox.forward(1 + np.abs(x), np.where(x < 0, 2 - power, power), 1 + knee)

    def inverse(self, z: FloatArray, power: FloatArray, knee: FloatArray) -> FloatArray:
        return np.sign(z) * (self.box_cox.inverse(np.abs(z), np.where(z < 0, 2 - power, power), 1 + knee) - 1)

    def compute_log_jacobian(self, x: FloatArray, power: FloatArray, knee: FloatArray) -> FloatArray:
        return self.box_cox.compute_log_jacobian(1 + np.abs(x), np.where(x < 0, 2 - power, power), 1 + knee)


@dataclass(frozen=True)
class RootFunction:
    """|x|^power, with the sign of x."""

    def forward(self, x: FloatArray, power: FloatArray, knee: FloatArray) -> FloatArray:
        return np.sign(x) * np.abs(x) ** power

    def inverse(self, z: FloatArray, power: FloatArray, knee: FloatArray) -> FloatArray:
        return np.sign(z) * np.abs(z) ** (1 / power)

    def compute_log_jacobian(self, x: FloatArray, power: FloatArray, knee: FloatArray) -> FloatArray:
        """Return the log slope. It is infinite at 0, so a series with zeros has no untransformed likelihood."""
        with np.errstate(divide="ignore"):
            return np.log(power) + (power - 1) * np.log(np.abs(x))


def _apply_box_cox(x: FloatArray, power: FloatArray) -> FloatArray:
    """Evaluate with NumPy's functions, which use SIMD instructions, unlike SciPy's `boxcox`."""
    with np.errstate(all="ignore"):
        logs = np.log(x)
        return (
            np.where(np.abs(power) < MIN_POWER_MAGNITUDE, logs, np.expm1(power * logs) / power)
            if np.any(power)
            else logs
        )


def _invert_box_cox(z: FloatArray, power: FloatArray) -> FloatArray:
    """Invert `_apply_box_cox`, returning 0 for `z` below its range."""
    with np.errstate(all="ignore"):
        if np.any(power):
            z = np.where(np.abs(power) < MIN_POWER_MAGNITUDE, z, np.log1p(np.maximum(power * z, -1)) / power)
        return np.exp(z)
