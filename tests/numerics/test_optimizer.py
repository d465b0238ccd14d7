import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose
from scipy.optimize import least_squares

from skedast.numerics import optimizer
from skedast.numerics.least_squares import back_substitute, factorize_cholesky

from support import make_noise

# The optimizer is compiled on each run.
pytestmark = pytest.mark.slow

T = np.linspace(0, 4, 60)
DECAY = 3 * np.exp(-1.3 * T) + 0.5 + 0.05 * make_noise(60)
DESIGN = make_noise((60, 12), 1)


@njit
def advance_optimizer(state, length):
    """Start the optimizer if `length` is nonzero; otherwise take a step."""
    return optimizer.start_optimizer(state, length, np.inf) if length else optimizer.step_optimizer(state)


@njit
def solve_normal_equations(gram, coefficients):
    factorize_cholesky(gram, len(gram))
    back_substitute(gram, len(gram), coefficients)


def minimize(errors, start, lower, upper):
    state = optimizer.create_optimizer_state(len(start), len(start), 60, tolerance=1e-9)
    state.lower[:], state.upper[:], state.trials[:] = lower, upper, np.array(start)[:, None]
    trial_count = advance_optimizer(state, 60)
    while trial_count:
        state.errors[:] = np.transpose([errors(point) for point in state.trials.T])
        state.losses[0] = (state.errors**2).sum(axis=0)
        trial_count = advance_optimizer(state, 0)
    return state.parameters, bool(state.progress[0]["converged"])


def compute_decay_errors(point):
    return DECAY - point[0] * np.exp(-point[1] * T) - point[2]


@pytest.mark.parametrize(
    ("errors", "start", "lower", "upper"),
    [
        (compute_decay_errors, [1, 0.2, 0], -np.inf, np.inf),
        (compute_decay_errors, [1, 0.2, 1], [0, 0, 0.6], [10, 1, 5]),
        (lambda point: DECAY - np.tanh(DESIGN @ point), [0.0] * 12, -0.1, 0.1),
    ],
    ids=["free", "at bounds", "more parameters than lanes"],
)
def test_optimum_matches_scipy(errors, start, lower, upper):
    point, converged = minimize(errors, start, lower, upper)
    expected = least_squares(errors, start, bounds=(lower, upper), ftol=1e-14, xtol=1e-14).x
    assert converged
    # A tolerance of 1e-9 on the loss allows about its square root in the parameters.
    assert_allclose(point, expected, atol=1e-4)


def test_equal_bounds_fix_parameter():
    point, _ = minimize(compute_decay_errors, [1, 1, 0], [-9, 2, -9], [9, 2, 9])
    scale, shift = np.polyfit(np.exp(-2 * T), DECAY, 1)
    assert_allclose(point, [scale, 2, shift], atol=1e-7)


def test_parameter_without_effect_keeps_initial_value():
    point, converged = minimize(lambda point: DECAY - point[0], [0, 7], -np.inf, np.inf)
    assert converged
    assert point == pytest.approx([DECAY.mean(), 7])


def test_infeasible_start_does_not_converge():
    assert not minimize(lambda point: DECAY * np.nan, [0], -1, 1)[1]


def test_cholesky_solver_gives_redundant_column_zero_coefficient():
    matrix = np.column_stack([DESIGN[:, :2], DESIGN[:, 0] - DESIGN[:, 1], DESIGN[:, 2], DECAY])
    gram, coefficients = matrix.T @ matrix, np.zeros(4)
    solve_normal_equations(gram, coefficients)
    expected, sse, *_ = np.linalg.lstsq(DESIGN[:, :3], DECAY)
    assert_allclose(coefficients, np.insert(expected, 2, 0))
    assert gram[-1, -1] ** 2 == pytest.approx(sse[0])
