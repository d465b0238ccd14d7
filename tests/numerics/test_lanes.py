import platform
import re

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose

from skedast.models.ets.likelihood import ETSProblem, evaluate_losses
from skedast.models.ets.specifications import FORMS
from skedast.numerics.compiler import KernelCompiler
from skedast.numerics.jit import JIT_OPTIONS
from skedast.numerics.lanes import (
    LANE_COUNT,
    broadcast_lanes,
    extract_lane,
    load_lanes,
    max_lanes,
    min_lanes,
    store_lanes,
)
from skedast.numerics.optimizer import create_optimizer_state

from support import make_noise

# Packed and scalar arithmetic on doubles.
INSTRUCTIONS = {
    "x86": (r"\bv?(?:add|sub|mul|div|fn?m(?:add|sub)\d+)pd\b", r"\bv?(?:add|sub|mul|div|fn?m(?:add|sub)\d+)sd\b"),
    "arm": (
        r"\bf(?:add|sub|mul|div|ml[as])\b.*\.2d|\bf(?:add|sub|mul|div|ml[as])\.2d",
        r"\bf(?:add|sub|mul|div|n?madd)\s+d",
    ),
}


def test_lane_arithmetic_matches_numpy():
    @njit
    def compute(matrix):
        a, b = load_lanes(matrix, 0, 1), load_lanes(matrix, 1, 1)
        a += 2 - b / broadcast_lanes(3.0)
        store_lanes(matrix, 2, 1, min_lanes(a * b, 0.5) + max_lanes(a, b))
        return extract_lane(b, 5)

    matrix = make_noise((3, LANE_COUNT + 2))
    a, b, untouched = matrix[0, 1:-1] + 2 - matrix[1, 1:-1] / 3, matrix[1, 1:-1], matrix[2, [0, -1]]
    assert compute(matrix) == b[5]
    assert_allclose(matrix[2], [untouched[0], *(np.minimum(a * b, 0.5) + np.maximum(a, b)), untouched[1]])


@pytest.mark.slow
def test_ets_likelihood_compiles_to_packed_instructions():
    family = {"x86_64": "x86", "amd64": "x86", "arm64": "arm", "aarch64": "arm"}.get(platform.machine().lower())
    if family is None:
        pytest.skip("no instruction names for this processor")
    # Compile again, since cached code cannot be inspected.
    compiled = njit(pipeline_class=KernelCompiler, **JIT_OPTIONS)(evaluate_losses.py_func)
    problem = ETSProblem(np.ones(9), np.zeros(9, np.int64), 9, 0.0, np.full(7, np.nan), 1.0, np.zeros((1, LANE_COUNT)))
    compiled(create_optimizer_state(7, 6, 9), 0, FORMS[0], problem)
    assembly = compiled.inspect_asm(compiled.signatures[0])
    packed, scalar = (len(re.findall(pattern, assembly)) for pattern in INSTRUCTIONS[family])
    # The scalar instructions compute each lane's weight, outside the loop over time.
    assert packed >= 30
    assert packed > scalar
