import numpy as np
from numpy.testing import assert_allclose

from skedast.numerics.jit import kernel
from skedast.numerics.lane_functions import exp_lanes, log_lanes
from skedast.numerics.lanes import LANE_COUNT, load_lanes, store_lanes


@kernel
def compute_exp_log(values, result):
    for column in range(0, values.shape[1], LANE_COUNT):
        store_lanes(result, 0, column, exp_lanes(load_lanes(values, 0, column)))
        store_lanes(result, 1, column, log_lanes(load_lanes(values, 1, column)))


def test_vectorized_functions_match_numpy():
    x = np.concatenate([np.linspace(-690, 690, 4_000), np.linspace(-1, 1, 4_000)])
    values, result = np.array([x, np.exp(x)]), np.empty((2, len(x)))
    compute_exp_log(values, result)
    assert_allclose(result, [np.exp(x), np.log(values[1])], rtol=1e-13)
