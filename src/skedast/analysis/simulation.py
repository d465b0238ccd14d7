"""Simulate series from known processes. For a given seed, adding series does not change the earlier ones."""

import math
from numbers import Real

import numpy as np
import polars as pl

from skedast.data.calendar import Calendar
from skedast.data.frames import DEFAULT_TIME_NAME, DEFAULT_VALUE_NAME
from skedast.data.grids import FixedFrequency
from skedast.data.panel import Panel, TableLayout
from skedast.distributions.forecast import DEFAULT_SEED, validate_seed
from skedast.errors import InputError, make_unknown_name_error
from skedast.io.alignment.reindexing import MAX_VALUE_COUNT
from skedast.numerics.arrays import FloatArray
from skedast.numerics.jit import kernel
from skedast.validation import validate_integer

NOISE_FAMILIES = ("normal", "student")
MAX_MAGNITUDE = 1e50


def simulate_white_noise(
    length: int,
    *,
    series: int = 1,
    mean: float = 0.0,
    sigma: float = 1.0,
    noise: str = "normal",
    freedom: float = 5.0,
    seed: int = DEFAULT_SEED,
) -> Panel:
    """Simulate white noise: y[t] = mean + sigma z[t].

    Parameters
    ----------
    length : int
        Number of values per series.
    series : int
        Number of series. Adding series does not change the earlier ones.
    mean, sigma : float
        Mean and standard deviation.
    noise : {"normal", "student"}
        Distribution of the standardized noise z[t], which has variance 1.
    freedom : float
        Degrees of freedom of "student" noise, above 2.
    seed : int
        Random seed.

    Returns
    -------
    Panel
        Series at times 0, 1, ...

    Examples
    --------
    >>> import skedast as sk
    >>> sk.simulate_white_noise(50, series=3, seed=0).lengths.tolist()
    [50, 50, 50]
    """
    return simulate_ar(length, 0.0, series=series, mean=mean, sigma=sigma, noise=noise, freedom=freedom, seed=seed)


def simulate_random_walk(
    length: int,
    *,
    series: int = 1,
    start: float = 0.0,
    drift: float = 0.0,
    sigma: float = 1.0,
    noise: str = "normal",
    freedom: float = 5.0,
    seed: int = DEFAULT_SEED,
) -> Panel:
    """Simulate a random walk: y[t] = y[t - 1] + drift + sigma z[t].

    Parameters
    ----------
    length : int
        Number of values per series.
    series : int
        Number of series. Adding series does not change the earlier ones.
    start : float
        Level before the first value.
    drift, sigma : float
        Mean and standard deviation of each increment.
    noise : {"normal", "student"}
        Distribution of the standardized noise z[t], which has variance 1.
    freedom : float
        Degrees of freedom of "student" noise, above 2.
    seed : int
        Random seed.

    Returns
    -------
    Panel
        Series at times 0, 1, ...

    Examples
    --------
    >>> import skedast as sk
    >>> sk.simulate_random_walk(3, start=10, drift=2, sigma=0).values.tolist()
    [12.0, 14.0, 16.0]
    """
    start, drift, sigma = (
        _validate_float("start", start),
        _validate_float("drift", drift),
        _validate_float("sigma", sigma, 0),
    )
    return _build_panel(start + (drift + sigma * _draw_noise(length, series, noise, freedom, seed)).cumsum(axis=1))


def simulate_ar(
    length: int,
    rho: float = 0.5,
    *,
    series: int = 1,
    mean: float = 0.0,
    sigma: float = 1.0,
    noise: str = "normal",
    freedom: float = 5.0,
    seed: int = DEFAULT_SEED,
) -> Panel:
    """Simulate a stationary AR(1) process: y[t] - mean = rho (y[t - 1] - mean) + sigma z[t].

    The first value already has the stationary variance.

    Parameters
    ----------
    length : int
        Number of values per series.
    rho : float
        Autoregressive coefficient, between -1 and 1.
    series : int
        Number of series. Adding series does not change the earlier ones.
    mean, sigma : float
        Mean of the process, and standard deviation of the innovations.
    noise : {"normal", "student"}
        Distribution of the standardized noise z[t], which has variance 1.
    freedom : float
        Degrees of freedom of "student" noise, above 2.
    seed : int
        Random seed.

    Returns
    -------
    Panel
        Series at times 0, 1, ...

    Examples
    --------
    >>> import skedast as sk
    >>> round(float(sk.simulate_ar(100_000, 0.8, seed=0).values.std()), 1)  # 1 / sqrt(1 - 0.8**2)
    1.7
    """
    rho, mean, sigma = (_validate_float("rho", rho), _validate_float("mean", mean), _validate_float("sigma", sigma, 0))
    if abs(rho) >= 1:
        raise InputError(f"`rho` must be between -1 and 1, exclusive, got {rho:g}. For 1, use simulate_random_walk.")
    values = _draw_noise(length, series, noise, freedom, seed)
    _apply_ar_garch_in_place(values, rho, sigma**2, 0.0, 0.0)
    return _build_panel(mean + values)


def simulate_garch(
    length: int,
    *,
    omega: float = 0.05,
    alpha: float = 0.1,
    beta: float = 0.85,
    series: int = 1,
    mean: float = 0.0,
    noise: str = "normal",
    freedom: float = 5.0,
    seed: int = DEFAULT_SEED,
) -> Panel:
    """Simulate a GARCH(1, 1) process: y[t] = mean + e[t], with e[t] = sqrt(h[t]) z[t].

    Parameters
    ----------
    length : int
        Number of values per series.
    omega, alpha, beta : float
        Parameters of h[t] = omega + alpha e[t - 1]^2 + beta h[t - 1], with alpha + beta < 1. The variance
        starts at its long-run value, omega / (1 - alpha - beta).
    series : int
        Number of series. Adding series does not change the earlier ones.
    mean : float
        Mean of the process.
    noise : {"normal", "student"}
        Distribution of the standardized noise z[t], which has variance 1.
    freedom : float
        Degrees of freedom of "student" noise, above 2.
    seed : int
        Random seed.

    Returns
    -------
    Panel
        Series at times 0, 1, ...

    References
    ----------
    Bollerslev (1986). Generalized autoregressive conditional heteroskedasticity. Journal of Econometrics 31(3).

    Examples
    --------
    >>> import skedast as sk
    >>> round(float(sk.simulate_garch(100_000, seed=0).values.std()), 1)
    1.0
    """
    omega, alpha, beta = (
        _validate_float("omega", omega, 0),
        _validate_float("alpha", alpha, 0),
        _validate_float("beta", beta, 0),
    )
    if alpha + beta >= 1:
        raise InputError(f"alpha + beta is {alpha + beta:g}, so the variance has no long-run value. Keep it below 1.")
    mean, values = _validate_float("mean", mean), _draw_noise(length, series, noise, freedom, seed)
    _apply_ar_garch_in_place(values, 0.0, omega, alpha, beta)
    return _build_panel(mean + values)


def _validate_float(name: str, value: object, minimum: float = -MAX_MAGNITUDE) -> float:
    if not (isinstance(value, Real) and minimum <= float(value) <= MAX_MAGNITUDE):
        raise InputError(f"`{name}` must be a number from {minimum:g} to {MAX_MAGNITUDE:g}, got {value!r}.")
    return float(value)


def _draw_noise(length: int, series: int, noise: str, freedom: float, seed: int) -> FloatArray:
    shape = (
        validate_integer("series", series, 1, MAX_VALUE_COUNT),
        validate_integer("length", length, 1, MAX_VALUE_COUNT),
    )
    if (value_count := math.prod(shape)) > MAX_VALUE_COUNT:
        raise InputError(f"length * series is {value_count:,}; the limit is {MAX_VALUE_COUNT:,} values.")
    if noise not in NOISE_FAMILIES:
        raise make_unknown_name_error(None, noise, NOISE_FAMILIES, "noise")
    generator = np.random.default_rng(validate_seed(seed))
    if noise == "normal":
        return generator.standard_normal(shape)
    if _validate_float("freedom", freedom) <= 2:
        raise InputError(f"`freedom` must be above 2 for Student t noise to have a variance, got {freedom:g}.")
    return generator.standard_t(freedom, shape) * math.sqrt(1 - 2 / freedom)


def _build_panel(values: FloatArray) -> Panel:
    """Return `values`, of shape (series, time), as a panel. Several series get the ids 0, 1, ..."""
    series_count, length = values.shape
    ids = pl.DataFrame({"series": np.arange(series_count)} if series_count > 1 else {})
    return Panel(
        ids=ids,
        calendar=Calendar(FixedFrequency(0, 1, is_temporal=False), pl.Int64()),
        starts=np.zeros(series_count, np.int64),
        offsets=np.arange(series_count + 1) * length,
        values=values.ravel(),
        seasons=(),
        layout=TableLayout("the simulation", tuple(ids.columns), DEFAULT_TIME_NAME, (DEFAULT_VALUE_NAME,)),
    )


@kernel
def _apply_ar_garch_in_place(values: FloatArray, rho: float, omega: float, alpha: float, beta: float) -> None:
    """Replace each row of standardized noise in `values` by the AR(1)-GARCH(1, 1) process that it drives."""
    for row in range(values.shape[0]):
        level, variance = 0.0, omega / (1 - alpha - beta)
        for t in range(values.shape[1]):
            error = math.sqrt(variance) * values[row, t]
            level = rho * level + error if t else error / math.sqrt(1 - rho * rho)
            values[row, t], variance = level, omega + alpha * error * error + beta * variance
