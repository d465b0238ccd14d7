"""Vectorized log and exp for `Lanes`, accurate to a few ulp. LLVM would call libm once per lane."""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from skedast.numerics.jit import jit_inline
from skedast.numerics.lanes import FLOAT64_VECTOR, LANE_COUNT, LANES_TYPE, Lanes

INT64_VECTOR = ir.VectorType(ir.IntType(64), LANE_COUNT)
MANTISSA_BITS, EXPONENT_BIAS = 52, 1023
LOG_2, SQRT_2 = math.log(2), math.sqrt(2)
ROUNDING_OFFSET = 1.5 * 2.0**MANTISSA_BITS  # adding this leaves the nearest integer in the low mantissa bits


def _define_power_of_two(typing_context: Any, value: Any) -> Any:
    """Return 2 ** n, where `value` is ROUNDING_OFFSET + n."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        biased = builder.add(builder.bitcast(values[0], INT64_VECTOR), INT64_VECTOR([EXPONENT_BIAS] * LANE_COUNT))
        return builder.bitcast(builder.shl(biased, INT64_VECTOR([MANTISSA_BITS] * LANE_COUNT)), FLOAT64_VECTOR)

    return LANES_TYPE(LANES_TYPE), lower


def _define_binary_exponent(typing_context: Any, value: Any) -> Any:
    """Return floor(log2(value)) for a positive `value`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        biased = builder.lshr(builder.bitcast(values[0], INT64_VECTOR), INT64_VECTOR([MANTISSA_BITS] * LANE_COUNT))
        exponent = builder.trunc(
            builder.sub(biased, INT64_VECTOR([EXPONENT_BIAS] * LANE_COUNT)), ir.VectorType(ir.IntType(32), LANE_COUNT)
        )
        return builder.sitofp(exponent, FLOAT64_VECTOR)

    return LANES_TYPE(LANES_TYPE), lower


_compute_power_of_two: Callable[[Lanes], Lanes] = intrinsic(_define_power_of_two)
_extract_binary_exponent: Callable[[Lanes], Lanes] = intrinsic(_define_binary_exponent)


@jit_inline
def exp_lanes(x: Lanes) -> Lanes:
    """Return exp(x) for x in [-700, 700], by range reduction and a Pade approximant of order 6."""
    rounded = x * (1 / LOG_2) + ROUNDING_OFFSET
    r = x - (rounded - ROUNDING_OFFSET) * LOG_2
    square = r * r
    even = 665280.0 + square * (75600.0 + square * (840.0 + square))
    odd = r * (332640.0 + square * (10080.0 + square * 42.0))
    return _compute_power_of_two(rounded) * (even + odd) / (even - odd)


@jit_inline
def log_lanes(x: Lanes) -> Lanes:
    """Return log(x) for x in [1e-300, 1e300], by range reduction and the Taylor series of artanh."""
    exponent = _extract_binary_exponent(x * SQRT_2)
    mantissa = x * _compute_power_of_two(ROUNDING_OFFSET - exponent)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square, series = ratio * ratio, 0.0 * ratio
    for odd in range(19, 0, -2):
        series = series * square + 2 / odd
    return exponent * LOG_2 + ratio * series
