import numba
import numpy as np
import pytest

from skedast.numerics.compiler import KernelCompiler
from skedast.numerics.jit import jit_inline, jit_internal


@jit_inline
def compute_square(x):
    return x * x


@jit_internal
def sum_squares(values):
    total = 0.0
    for value in values:
        total += compute_square(value)
    return total


def test_machine_code_is_emitted_only_for_kernel():
    norm = numba.njit(pipeline_class=KernelCompiler)(lambda values: sum_squares(values) ** 0.5)
    assert norm(np.array([3.0, 4.0])) == 5
    for function, has_machine_code in ((norm, True), (sum_squares, False), (compute_square, False)):
        (result,) = function.overloads.values()
        assert bool(result.library.get_pointer_to_function(result.fndesc.mangled_name)) is has_machine_code


def test_internal_function_raises_when_called_from_python():
    with pytest.raises(KeyError, match="only compiled code"):
        jit_internal(lambda x: x + 1)(1)
