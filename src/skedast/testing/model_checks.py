"""The properties that every model must have. A check raises AssertionError, or the model's own exception."""

from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.testing import assert_, assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal

from skedast.core.cross_series import is_local_model
from skedast.core.estimate import Estimate
from skedast.core.model import Model
from skedast.data.origins import get_latest_origins
from skedast.distributions.forecast import Forecast
from skedast.distributions.marginals import MomentMarginals
from skedast.errors import InputError
from skedast.io.reader import read
from skedast.numerics.arrays import FloatArray
from skedast.testing.datasets import PERIOD, make_frame, make_seasonal_series, make_varied_series
from skedast.testing.identity import IdentityTransform

FRAME = make_frame(make_varied_series())
HORIZON = 6
PATH_COUNT = 9
TIME = pl.col("ds")

MODEL_CHECKS: list[Callable[[Model], None]] = []


def check_model(model: Model) -> None:
    """Run each function in `MODEL_CHECKS` on `model`, with synthetic series.

    Parameters
    ----------
    model : Model
        The model to check.

    Raises
    ------
    AssertionError
        At the first check that fails. A note on the exception names the check and its property.
        An exception that the model raises propagates with the same note.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.testing.check_model(sk.Naive())
    """
    if not isinstance(model, Model):
        raise InputError(f"`model` must be an instance of sk.Model, such as sk.Naive(); got {model!r}.")
    for check in MODEL_CHECKS:
        try:
            check(model)
        except Exception as error:
            error.add_note(f"{model!r} failed {check.__name__}: {check.__doc__}")
            raise


def _register_check(check: Callable[[Model], None]) -> Callable[[Model], None]:
    MODEL_CHECKS.append(check)
    return check


def _fit_and_forecast(model: Model, frame: pl.DataFrame = FRAME, horizon: int = HORIZON) -> Forecast:
    return model.fit(frame, season=PERIOD).forecast(horizon)


def _forecast_rolling(model: Model, frame: pl.DataFrame = FRAME) -> Forecast:
    """Forecast from the times -12, -9 and -6."""
    return model.rolling_forecast(frame, HORIZON, windows=3, step=3, season=PERIOD)


def _select_floats(frame: pl.DataFrame) -> FloatArray:
    return frame.select(pl.col(pl.Float64)).to_numpy()


@_register_check
def check_types_and_shapes(model: Model) -> None:
    """`estimate` returns an Estimate, whose marginals have the shape (origin, step)."""
    panel = read(FRAME, season=PERIOD)
    estimate = model.estimate(panel)
    assert_(isinstance(estimate, Estimate), f"estimate() must return an sk.Estimate, got {type(estimate).__name__}.")
    floor = np.full(len(panel), -np.inf)
    marginals = estimate.predict_marginals(panel, get_latest_origins(panel), HORIZON, floor)
    assert_(
        hasattr(marginals, "evaluate_at_scores"),
        f"predict_marginals() must return an sk.Marginals, got {type(marginals).__name__}.",
    )
    if isinstance(marginals, MomentMarginals):
        shape = (len(panel), HORIZON)
        for name, expected in (("center", shape), ("std", shape), ("floor", floor.shape)):
            actual = np.shape(getattr(marginals, name))
            assert_(actual == expected, f"MomentMarginals.{name} must have the shape {expected}, got {actual}.")


@_register_check
def check_quantiles(model: Model) -> None:
    """Quantiles are finite, and do not decrease with the probability."""
    probabilities = [1e-9, 1e-4, *np.linspace(0.01, 0.99, 50), 1 - 1e-4, 1 - 1e-9]
    quantiles = _select_floats(_fit_and_forecast(model, horizon=60).quantile(probabilities))
    assert_(np.isfinite(quantiles).all(), "A quantile is not finite.")
    assert_((np.diff(quantiles) >= 0).all(), "Quantiles cross.")


@_register_check
def check_no_lookahead(model: Model) -> None:
    """Values after an origin change only the forecasts from later origins."""
    expected = _forecast_rolling(model)
    for origin in (-12, -9):
        altered = FRAME.with_columns(y=pl.when(origin < TIME).then(50 - 3 * pl.col("y")).otherwise("y"))
        actual = _forecast_rolling(model, altered)
        before, after = expected.to_frame(), actual.to_frame()
        is_earlier = before["origin"] <= origin
        assert_frame_equal(after.filter(is_earlier), before.filter(is_earlier), check_exact=True)
        rows = is_earlier.to_numpy()[::HORIZON]
        assert_array_equal(actual.sample(PATH_COUNT)[rows], expected.sample(PATH_COUNT)[rows])
        assert_(np.isfinite(_select_floats(after)).all(), "A forecast from a later origin is not finite.")


@_register_check
def check_first_origin(model: Model) -> None:
    """The first rolling forecast equals that of a fit to the history before its origin."""
    actual = _forecast_rolling(model).to_frame().filter(origin=-12).drop("origin")
    assert_frame_equal(actual, _fit_and_forecast(model, FRAME.filter(TIME <= -12)).to_frame(), rel_tol=1e-12)


@_register_check
def check_origin_independence(model: Model) -> None:
    """A forecast does not depend on which other origins are requested."""
    actual = model.rolling_forecast(FRAME, HORIZON, windows=2, step=6, season=PERIOD).to_frame()
    expected = _forecast_rolling(model).to_frame().filter(pl.col("origin") != -9)
    assert_frame_equal(actual, expected, rel_tol=1e-12)


@_register_check
def check_scale_equivariance(model: Model) -> None:
    """Multiplying the values by a constant multiplies the forecasts by that constant."""
    expected = _fit_and_forecast(model)
    for unit in (1e-9, 1e12):
        actual = _fit_and_forecast(model, FRAME.with_columns(pl.col("y") * unit))
        assert_allclose(_select_floats(actual.to_frame()) / unit, _select_floats(expected.to_frame()), 1e-4, 1e-4)
        # A total uses the series' own paths. The factors of the joint paths can rotate with a model's rounding errors.
        actual_totals, expected_totals = (_select_floats(x.total(PATH_COUNT).to_frame()) for x in (actual, expected))
        assert_allclose(actual_totals / unit, expected_totals, 1e-4, 1e-4)


@_register_check
def check_row_order(model: Model) -> None:
    """The order of the input rows changes no forecast."""
    actual = _fit_and_forecast(model, FRAME.sample(fraction=1, shuffle=True, seed=1)).to_frame()
    assert_frame_equal(actual.sort("unique_id", "ds"), _fit_and_forecast(model).to_frame(), check_exact=True)


@_register_check
def check_series_independence(model: Model) -> None:
    """If the model is local, a series has the same forecast and total alone as in a panel."""
    if not is_local_model(model):
        return
    expected = _fit_and_forecast(model)
    frame, totals = expected.to_frame(), expected.total(PATH_COUNT).to_frame()
    for name in FRAME["unique_id"].unique(maintain_order=True):
        actual = _fit_and_forecast(model, FRAME.filter(unique_id=name))
        assert_frame_equal(actual.to_frame(), frame.filter(unique_id=name), rel_tol=1e-12)
        assert_frame_equal(actual.total(PATH_COUNT).to_frame(), totals.filter(unique_id=name), rel_tol=1e-9)


@_register_check
def check_samples(model: Model) -> None:
    """Sample paths match the mean, quantiles and probabilities to within 5 standard errors."""
    forecast, count = _fit_and_forecast(model), 10_000
    paths = forecast.sample(count).reshape(-1, count)
    errors = paths.mean(axis=1) - forecast.mean()["mean"].to_numpy()
    # A sample mean does not estimate the mean of a very heavy-tailed distribution.
    low, high, extreme = _select_floats(forecast.quantile([0.1, 0.9, 0.9999])).T
    is_light_tailed = extreme - high <= 30 * (high - low)
    assert_(is_light_tailed.mean() > 0.8, "Over 20% of the forecasts have extremely heavy tails.")
    is_close = np.abs(errors) <= 5 * paths.std(axis=1) / count**0.5
    assert_(is_close[is_light_tailed].all(), "The sample mean differs from the mean.")
    for probability in (0.025, 0.5, 0.9):
        quantile = _select_floats(forecast.quantile(probability))
        tolerance = 5 * (probability * (1 - probability) / count) ** 0.5
        message = f"The samples do not match the quantile at probability {probability}."
        assert_(((paths < quantile).mean(axis=1) < probability + tolerance).all(), message)
        assert_(((paths <= quantile).mean(axis=1) > probability - tolerance).all(), message)
    for threshold in (0, 2, 100):
        expected = forecast.prob_above(threshold)["probability"]
        assert_allclose((paths > threshold).mean(axis=1), expected, atol=5 * 0.5 / count**0.5)


@_register_check
def check_residuals(model: Model) -> None:
    """Each value has a row of fitted values and of residuals, and the two add up to the value."""
    fit = model.fit(FRAME, season=PERIOD)
    fitted, residuals = fit.fitted(), fit.residuals()
    assert_frame_equal(fitted.drop("fitted"), FRAME.fill_nan(None))
    assert_allclose(residuals["residual"], fitted["y"] - fitted["fitted"])
    assert_(residuals.filter(unique_id="walk")["standardised"].count() > 50, "Most residuals are missing.")


@_register_check
def check_update(model: Model) -> None:
    """An update keeps the parameters, and forecasts from the whole history."""
    fit, panel = model.fit(FRAME.filter(TIME <= -16), season=PERIOD), read(FRAME, season=PERIOD)
    expected = fit.forecast_from(panel, get_latest_origins(panel), HORIZON).to_frame()
    updated = fit.update(FRAME.filter(TIME > -16))
    assert_frame_equal(updated.forecast(HORIZON).to_frame(), expected, rel_tol=1e-12)
    assert_frame_equal(updated.fitted().drop("fitted"), FRAME.fill_nan(None))
    data_columns = ("observed", "missing", "status", "reason")
    assert_frame_equal(updated.summary().drop(data_columns), fit.summary().drop(data_columns))


@_register_check
def check_new_series(model: Model) -> None:
    """Series that an update adds get finite forecasts, even from one value."""
    rows = make_frame({"late": make_seasonal_series(30, 7), "today": np.array([5.0])})
    forecasts = model.fit(FRAME, season=PERIOD).update(rows).forecast(HORIZON).to_frame()
    assert_(np.isfinite(_select_floats(forecasts)).all(), "A forecast is not finite.")


@_register_check
def check_identity_transform(model: Model) -> None:
    """An identity transform changes neither the forecasts nor the drift statistics."""
    # Far from zero, since a transformed model gets no lower bound. The noise triples after the fit.
    noisy = {f"s{seed}": make_seasonal_series(100, seed) for seed in range(3)}
    for values in noisy.values():
        values[-20:] += 3 * np.random.default_rng(0).normal(size=20)
    frame = make_frame(noisy)
    expected, actual = (
        candidate.fit(frame.filter(TIME <= -20), season=PERIOD).update(frame.filter(TIME > -20))
        for candidate in (model, model.with_transform(IdentityTransform()))
    )
    assert_frame_equal(actual.drift(), expected.drift(), rel_tol=1e-8)
    expected_paths, actual_paths = (fit.forecast(HORIZON).sample(PATH_COUNT) for fit in (expected, actual))
    assert_allclose(actual_paths, expected_paths, rtol=1e-8)
