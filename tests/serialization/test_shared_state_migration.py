"""Series added to a format 1 fit. Version 0.1.0 computed the expected forecasts from the same rows."""

from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import skedast as sk
from skedast.core.effect_uncertainty import EffectUncertainty
from skedast.core.wrappers.covariate_effects.form_uncertainty import FormUncertainty

from support import NEEDS_TORCH, to_float_matrix

DIRECTORY = Path(__file__).parent / "format_1"
EXPECTED = pl.read_csv(Path(__file__).parent / "format_1_new_series.csv")


def make_new_series(fit):
    """Return a series with the last 40 times of the first one, and its future covariates."""
    times = fit.fitted().filter(shop="north")["day"].tail(40)
    steps = np.arange(len(times))
    is_promotion = steps % 9 == 2
    noise = np.random.default_rng(1).normal(0, 0.05, len(steps))
    sold = 45 * np.exp(0.2 * np.sin(2 * np.pi * steps / 7) + 0.3 * is_promotion + noise)
    rows = pl.DataFrame({"shop": "added", "day": times, "sold": sold, "promo": is_promotion})
    future = pl.DataFrame({"day": [times.max() + timedelta(step) for step in (1, 2, 3)], "promo": True})
    return rows, future


def forecast_new_series(fit):
    rows, future = make_new_series(fit)
    result = fit.update(rows, future=future if fit.panel.future else None).forecast(3)
    return result.to_frame().filter(shop="added")


# A new series is fitted by the current estimator, whose intervals include the error of its covariate effects.
WITH_POOLED_EFFECTS, WITH_LOCAL_EFFECTS = ["arima_trees", "ets_trees", "theta_ets"], "theta_plan"
# The ETS search has other starting points than the released one, and stops within 0.002 of the same deviance.
WITH_ETS_SEARCH = ["ensemble", "ets", "ets_lstm", "stl", "updated"]
# With a variance model, the widths after step 1 depend on the error correlation, which the current estimator fits.
WITH_ERROR_CORRELATION = "auto_regression"
UNCHANGED = sorted(set(EXPECTED["fit"]) - {*WITH_POOLED_EFFECTS, WITH_LOCAL_EFFECTS, WITH_ERROR_CORRELATION})


@pytest.mark.parametrize("name", WITH_POOLED_EFFECTS)
def test_new_series_without_effect_error_matches_released_forecast(name, monkeypatch):
    for uncertainty in (EffectUncertainty, FormUncertainty):
        compute = uncertainty.compute_loadings
        monkeypatch.setattr(uncertainty, "compute_loadings", lambda *args, compute=compute: 0 * compute(*args))
    actual = forecast_new_series(sk.load(DIRECTORY / f"{name}.skedast"))
    assert_allclose(to_float_matrix(actual), to_float_matrix(EXPECTED.filter(fit=name)), rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("name", WITH_POOLED_EFFECTS)
def test_new_series_with_effect_error_widens_intervals_about_released_mean(name):
    actual, released = forecast_new_series(sk.load(DIRECTORY / f"{name}.skedast")), EXPECTED.filter(fit=name)
    assert_allclose(actual["mean"], released["mean"], rtol=1e-5)
    for level in (80, 95):
        assert (actual[f"lo_{level}"] < released[f"lo_{level}"]).all()
        assert (actual[f"hi_{level}"] > released[f"hi_{level}"]).all()


def test_new_series_with_current_error_correlation_matches_released_means_and_first_step():
    actual = forecast_new_series(sk.load(DIRECTORY / f"{WITH_ERROR_CORRELATION}.skedast"))
    released = EXPECTED.filter(fit=WITH_ERROR_CORRELATION)
    assert_allclose(actual["mean"], released["mean"], rtol=1e-5)
    assert_allclose(to_float_matrix(actual)[0], to_float_matrix(released)[0], rtol=1e-5)


def test_new_series_with_local_effects_matches_new_fit():
    fit = sk.load(DIRECTORY / f"{WITH_LOCAL_EFFECTS}.skedast")
    rows, future = make_new_series(fit)
    expected = sk.Theta(calibrate=False).with_covariates().fit(rows, future=future).forecast(3).to_frame()
    assert_allclose(to_float_matrix(forecast_new_series(fit)), to_float_matrix(expected), rtol=1e-9)


def test_new_series_with_local_effects_follows_true_mean():
    actual = forecast_new_series(sk.load(DIRECTORY / f"{WITH_LOCAL_EFFECTS}.skedast"))
    expected = 45 * np.exp(0.2 * np.sin(2 * np.pi * np.arange(40, 43) / 7) + 0.3)
    assert_allclose(actual["mean"], expected, rtol=0.07)  # the noise is 5%, and there are 5 promotions


@pytest.mark.parametrize("name", [pytest.param(name, marks=[NEEDS_TORCH] * ("lstm" in name)) for name in UNCHANGED])
def test_new_series_in_format_1_fit_matches_released_forecast(name):
    if name == "nuts":
        pytest.importorskip("nutpie", reason="needs the extra `mcmc`")
    actual = forecast_new_series(sk.load(DIRECTORY / f"{name}.skedast"))
    # Rounding differs between processors, and LSTM networks and boosted trees compute in float32.
    tolerance = 1e-3 if name in WITH_ETS_SEARCH else 1e-5
    assert_allclose(to_float_matrix(actual), to_float_matrix(EXPECTED.filter(fit=name)), rtol=tolerance, atol=1e-9)
