"""The ETS and GARCH likelihood kernels compared with the core's peak floating-point throughput"""

import time

import numba
import numpy as np

from skedast.core.variance import likelihood as garch
from skedast.core.variance import recursion as garch_recursion
from skedast.distributions.families import NORMAL
from skedast.models.ets import likelihood as ets
from skedast.models.ets.recursion import SEASONAL
from skedast.models.ets.specifications import FORM_NAMES, FORMS
from skedast.numerics.lanes import LANE_COUNT, load_lanes, store_lanes
from skedast.numerics.optimizer import create_optimizer_state
from timing import print_row

LENGTH, PERIOD, PASSES, RUNS = 480, 12, 2_000, 7  # one pass fits in the L1 cache
CHAINS = 12  # exceeds FMA latency times throughput on current cores
# Per observation and lane, counted from the source. A division counts as 1, and a comparison as 0.
ETS_FLOPS = {
    "ETS(A,Ad,A)": 4 + 6 + 2,  # the error, the three states, the sum of squares
    "ETS(M,Ad,M)": 4 + 6 + 2 + 4 + 3,  # plus the update ratios, the relative error and its product
}
GARCH_FLOPS = 3 + 4 + 6  # the error and its two squares, the running ratio, the next variance


@numba.njit
def _run_independent_chains(values, count):
    """Run CHAINS independent recursions x = x * k + k, so that latency does not limit throughput."""
    k, a, b, c = (
        load_lanes(values, 0, 0),
        load_lanes(values, 1, 0),
        load_lanes(values, 2, 0),
        load_lanes(values, 3, 0),
    )
    d, e, f, g = (
        load_lanes(values, 4, 0),
        load_lanes(values, 5, 0),
        load_lanes(values, 6, 0),
        load_lanes(values, 7, 0),
    )
    h, i, j = load_lanes(values, 8, 0), load_lanes(values, 9, 0), load_lanes(values, 10, 0)
    m, n = load_lanes(values, 11, 0), load_lanes(values, 12, 0)
    for _ in range(count):
        a, b, c, d, e, f = a * k + k, b * k + k, c * k + k, d * k + k, e * k + k, f * k + k
        g, h, i, j, m, n = g * k + k, h * k + k, i * k + k, j * k + k, m * k + k, n * k + k
    store_lanes(values, 1, 0, (a + b + c + d + e + f + g + h + i + j + m + n) / CHAINS)


@numba.njit
def _run_single_chain(values, count):
    k, a = load_lanes(values, 0, 0), load_lanes(values, 1, 0)
    for _ in range(count):
        a = a * k + k
    store_lanes(values, 1, 0, a)


@numba.njit
def _run_ets_passes(state, forms, form_index, problem):
    for _ in range(PASSES):
        ets.evaluate_losses(state, np.int64(0), forms[form_index], problem)


@numba.njit
def _run_garch_passes(recursion, sample, state):
    for _ in range(PASSES):
        garch.evaluate_losses(recursion, sample, state, np.int64(0))


def _time_step(function, *arguments):
    """Return the minimum nanoseconds per step, over RUNS calls of LENGTH * PASSES steps. The first call compiles."""
    seconds = []
    for _ in range(RUNS):
        start_time = time.process_time()
        function(*arguments)
        seconds.append(time.process_time() - start_time)
    return 1e9 * min(seconds) / (LENGTH * PASSES)


def _validate_losses(state, nanoseconds):
    if not (np.isfinite(state.losses).all() and state.losses.min() > 0):
        raise SystemExit(f"Expected finite positive losses, got {state.losses}; the timing is invalid")
    return nanoseconds


def _time_ets(name, noise):
    y, state = 10 + noise / 2, create_optimizer_state(SEASONAL + PERIOD, 1, LENGTH)
    state.trials[:] = np.array([0.3, 0.1, 0.1, 0.95, 10, 0, *["M" in name] * PERIOD])[:, None]
    season_indices, fixed = np.arange(LENGTH) % PERIOD, np.full(SEASONAL + PERIOD, np.nan)
    problem = ets.ETSProblem(y, season_indices, LENGTH, np.log(y).mean(), fixed, 0.27, np.zeros((PERIOD, LANE_COUNT)))
    return _validate_losses(state, _time_step(_run_ets_passes, state, FORMS, FORM_NAMES.index(name), problem))


def _time_garch(noise):
    state = create_optimizer_state(garch_recursion.BETA + 1, 1, LENGTH)
    state.trials[[garch_recursion.OMEGA, garch_recursion.INVERSE_DF, garch_recursion.ALPHA, garch_recursion.BETA]] = (
        np.array([[0.05], [0.1], [0.1], [0.9]])
    )
    recursion = garch_recursion.GARCHRecursion(
        garch_recursion.KIND_GARCH,
        NORMAL,
        1,
        np.zeros((garch_recursion.BETA + 2, LANE_COUNT)),
        np.zeros((1, LANE_COUNT)),
    )
    return _validate_losses(state, _time_step(_run_garch_passes, recursion, garch.ScaledErrorSample(noise, 0.0), state))


def run_suite(_):
    generator = np.random.default_rng(0)
    values, noise = generator.uniform(0.1, 0.9, (CHAINS + 1, LANE_COUNT)), generator.standard_normal(LENGTH)
    loops = {
        f"{CHAINS} chains of multiply-adds": (2 * CHAINS, _time_step(_run_independent_chains, values, LENGTH * PASSES)),
        "One chain, as in a recursion": (2, _time_step(_run_single_chain, values, LENGTH * PASSES)),
        **{name: (flops, _time_ets(name, noise)) for name, flops in ETS_FLOPS.items()},
        "GARCH(1,1)": (GARCH_FLOPS, _time_garch(noise)),
    }
    rates = [LANE_COUNT * flops / nanoseconds for flops, nanoseconds in loops.values()]
    print_row(
        f"Loop, in {LANE_COUNT} lanes", "Flops per step", "ns per step", "GFLOP/s", "Fraction of peak", is_header=True
    )
    for (name, (flops, nanoseconds)), rate in zip(loops.items(), rates, strict=True):
        print_row(name, LANE_COUNT * flops, f"{nanoseconds:.2f}", f"{rate:.1f}", f"{rate / rates[0]:.0%}")
