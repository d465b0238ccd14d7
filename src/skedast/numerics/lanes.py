"""`Lanes`: a SIMD vector of eight floats that compiled code uses like a scalar.

A recursion cannot be vectorized over time, but it can over independent runs. Called with `Lanes` instead of floats,
the same source advances eight parameter vectors or sample paths at once. The type is LLVM's <8 x double>, so it
compiles to vector instructions on every processor and the state stays in registers.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from skedast.numerics.arrays import FloatArray

LANE_COUNT = 8
FLOAT64_VECTOR = ir.VectorType(ir.DoubleType(), LANE_COUNT)

type Lanes = Any  # exists only in compiled code
type FloatOrLanes = Any  # a float, or Lanes


class LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="Lanes")


LANES_TYPE = LanesType()


class LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOAT64_VECTOR)


register_model(LanesType)(LanesModel)


def _to_vector(context: Any, builder: Any, value: Any, value_type: Any) -> Any:
    if value_type == LANES_TYPE:
        return value
    scalar = context.cast(builder, value, value_type, types.float64)
    first = builder.insert_element(FLOAT64_VECTOR(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANE_COUNT)([0] * LANE_COUNT))


def _register_binary_operation(function: Callable[..., Any], emit: Callable[[Any, Any, Any], Any]) -> None:
    """Register a binary `function` with numba for operands of which at least one is `Lanes`."""

    def result_type(left: Any, right: Any) -> Any:
        is_numeric = all(isinstance(operand, LanesType | types.Number) for operand in (left, right))
        return LANES_TYPE if is_numeric and LANES_TYPE in (left, right) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = (_to_vector(context, builder, *operand) for operand in zip(values, signature.args, strict=True))
        return emit(builder, *operands)

    type_callable(function)(lambda context: result_type)
    for operands in ((LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)):
        lower_builtin(function, *operands)(lower)


def _make_arithmetic_emitter(instruction: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, left, right: getattr(builder, instruction)(left, right, flags=("contract",))


def _make_select_emitter(comparison: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


def _emit_is_greater(builder: Any, left: Any, right: Any) -> Any:
    one, zero = (FLOAT64_VECTOR([value] * LANE_COUNT) for value in (1.0, 0.0))
    return builder.select(builder.fcmp_ordered(">", left, right), one, zero)


def is_greater_lanes(left: FloatOrLanes, right: FloatOrLanes) -> Lanes:
    """Return 1 in the lanes where `left` > `right`, and 0 in the others."""
    raise NotImplementedError("only compiled code has lanes")


def min_lanes(left: FloatOrLanes, right: FloatOrLanes) -> Lanes:
    """Return the lane-wise minimum."""
    raise NotImplementedError("only compiled code has lanes")


def max_lanes(left: FloatOrLanes, right: FloatOrLanes) -> Lanes:
    """Return the lane-wise maximum."""
    raise NotImplementedError("only compiled code has lanes")


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _register_binary_operation(getattr(operator, _name), _make_arithmetic_emitter(_instruction))
    _register_binary_operation(getattr(operator, "i" + _name), _make_arithmetic_emitter(_instruction))
_register_binary_operation(is_greater_lanes, _emit_is_greater)
_register_binary_operation(min_lanes, _make_select_emitter("<"))
_register_binary_operation(max_lanes, _make_select_emitter(">"))


def _get_vector_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    matrix_type = signature.args[0]
    matrix = context.make_array(matrix_type)(context, builder, values[0])
    pointer = cgutils.get_item_pointer(context, builder, matrix_type, matrix, values[1:3])
    return builder.bitcast(pointer, FLOAT64_VECTOR.as_pointer())


def _is_matrix(matrix: Any) -> bool:
    return (matrix.dtype, matrix.ndim, matrix.layout) == (types.float64, 2, "C")


def _define_broadcast(typing_context: Any, value: Any) -> Any:
    """Define broadcast_lanes(value), which copies `value` to every lane."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _to_vector(context, builder, values[0], types.float64)

    return LANES_TYPE(types.float64), lower


def _define_load(typing_context: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Define load_lanes, which reads matrix[row, column : column + LANE_COUNT] without bounds checks."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_get_vector_pointer(context, builder, signature, values), align=8)

    return (LANES_TYPE(matrix, types.intp, types.intp), lower) if _is_matrix(matrix) else None


def _define_store(typing_context: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """Define store_lanes, which writes matrix[row, column : column + LANE_COUNT] without bounds checks."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[3], _get_vector_pointer(context, builder, signature, values), align=8)
        return context.get_dummy_value()

    return (types.none(matrix, types.intp, types.intp, LANES_TYPE), lower) if _is_matrix(matrix) else None


def _define_extract(typing_context: Any, value: Any, index: Any) -> Any:
    """Define extract_lane(value, index), which returns one lane as a float."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return types.float64(LANES_TYPE, types.intp), lower


def _define_sum(typing_context: Any, value: Any) -> Any:
    """Define sum_lanes(value), which adds the lanes pairwise."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total, distance = values[0], LANE_COUNT
        while distance := distance // 2:
            partners = ir.VectorType(ir.IntType(32), LANE_COUNT)([lane ^ distance for lane in range(LANE_COUNT)])
            total = builder.fadd(total, builder.shuffle_vector(total, total, partners))
        return builder.extract_element(total, ir.IntType(32)(0))

    return types.float64(LANES_TYPE), lower


def _define_sqrt(typing_context: Any, value: Any) -> Any:
    """Define sqrt_lanes(value), the lane-wise square root."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = ir.FunctionType(FLOAT64_VECTOR, [FLOAT64_VECTOR])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, f"llvm.sqrt.v{LANE_COUNT}f64"), values
        )

    return LANES_TYPE(LANES_TYPE), lower


broadcast_lanes: Callable[[float], Lanes] = intrinsic(_define_broadcast)
load_lanes: Callable[[Any, int, int], Lanes] = intrinsic(_define_load)
store_lanes: Callable[[Any, int, int, Lanes], None] = intrinsic(_define_store)
extract_lane: Callable[[Lanes, int], float] = intrinsic(_define_extract)
sum_lanes: Callable[[Lanes], float] = intrinsic(_define_sum)
sqrt_lanes: Callable[[Lanes], Lanes] = intrinsic(_define_sqrt)


def allocate_lanes(row_count: int, column_count: int) -> FloatArray:
    """Return zeros with `column_count` rounded up to a multiple of LANE_COUNT, and rows aligned to whole vectors.

    An unaligned vector spans two cache lines, which doubles the cost of a load or store.
    """
    size = row_count * -(-column_count // LANE_COUNT) * LANE_COUNT
    buffer = np.zeros(size + LANE_COUNT)
    start = -buffer.ctypes.data // buffer.itemsize % LANE_COUNT
    return buffer[start : start + size].reshape(row_count, -1)


def pad_to_lane_count(values: FloatArray) -> FloatArray:
    """Return a copy of `values` with the last axis zero-padded to a multiple of LANE_COUNT."""
    padded = np.zeros((*values.shape[:-1], -(-values.shape[-1] // LANE_COUNT) * LANE_COUNT))
    padded[..., : values.shape[-1]] = values
    return padded
