import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import signal, stats

import skedast as sk
from skedast.data.origins import get_latest_origins
from skedast.models.regression.ar_errors import CANDIDATES, PARAMETER_PENALTY, ARErrorModel, select_error_model

from support import compute_forecast_columns, make_long_frame, make_noise, make_seasonal_series, replace_values

T = np.arange(132)
SPEND = 10 + make_noise(132, 1)
DESIGN = np.column_stack([np.ones(132), T, T[:, None] % 12 == np.arange(1, 12), SPEND])
Y_WHITE_ERRORS = make_seasonal_series(132, slope=0.5) + 4 * SPEND
Y_AR_ERRORS = replace_values(
    Y_WHITE_ERRORS + signal.lfilter([0.5], [1, -0.97], make_noise(132, 2)), [7, 40, 41], np.nan
)


def run_forecast(y, model="regression", **columns):
    frame = pl.DataFrame({"ds": T, "y": y, "spend": SPEND}).with_columns(**columns)
    return sk.forecast(frame[:120], 12, model=model, future=frame[120:].drop("y"), season=12)


def build_error_covariance(phi, ar_fraction, length):
    lags = np.abs(np.subtract.outer(np.arange(length), np.arange(length)))
    return ar_fraction / (1 - phi**2) * phi**lags + (1 - ar_fraction) * np.eye(length)


def test_independent_errors_match_statsmodels_ols():
    result, reference = (
        run_forecast(Y_WHITE_ERRORS, "regression(autocorrelation=false)"),
        sm.OLS(Y_WHITE_ERRORS[:120], DESIGN[:120]).fit(),
    )
    prediction, columns = reference.get_prediction(DESIGN[120:]).summary_frame(), result.columns()
    assert_allclose([columns["mean"][0], columns["hi_95"][0]], prediction[["mean", "obs_ci_upper"]].T)
    actual = result.summary().select("trend", "effect_spend", "effect_spend_se", "log_likelihood").row(0)
    assert_allclose(actual, [reference.params[1], reference.params[-1], reference.bse[-1], reference.llf])


def test_autocorrelated_forecast_matches_best_linear_unbiased_predictor():
    result = run_forecast(Y_AR_ERRORS)
    row, observed = result.summary().row(0, named=True), np.flatnonzero(~np.isnan(Y_AR_ERRORS[:120]))
    assert row["phi"] > 0.7
    assert row["share"] < 1
    covariance = build_error_covariance(row["phi"], row["share"], 132)
    reference = sm.GLS(Y_AR_ERRORS[observed], DESIGN[observed], covariance[np.ix_(observed, observed)]).fit()
    kriging_weights = np.linalg.solve(covariance[np.ix_(observed, observed)], covariance[observed, 120:]).T
    terms = DESIGN[120:] - kriging_weights @ DESIGN[observed]
    joint = (
        reference.scale * (covariance[120:, 120:] - kriging_weights @ covariance[observed, 120:])
        + terms @ reference.cov_params() @ terms.T
    )
    mean, columns = DESIGN[120:] @ reference.params + kriging_weights @ reference.resid, result.columns()
    assert_allclose(columns["mean"][0], mean)
    assert_allclose(columns["hi_95"][0] - mean, stats.t.ppf(0.975, reference.df_resid) * np.sqrt(np.diag(joint)))
    impulses = result.fit.estimate.simulate_paths(result.panel, get_latest_origins(result.panel), np.eye(12)[None])[0]
    assert_allclose(impulses - mean[:, None], np.linalg.cholesky(joint), atol=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_selected_error_model_maximizes_restricted_likelihood(seed):
    errors = replace_values(
        signal.lfilter([1], [1, -0.3 * seed], make_noise(70, seed)) + make_noise(70, 9), [3, 30], np.nan
    )
    observed, losses = np.flatnonzero(~np.isnan(errors)), []
    for phi, ar_fraction in CANDIDATES.T:
        covariance = build_error_covariance(phi, ar_fraction, 70)[np.ix_(observed, observed)]
        reference = sm.GLS(errors[observed], DESIGN[observed, :2], covariance).fit()
        log_determinant = np.linalg.slogdet(covariance)[1] - np.linalg.slogdet(reference.normalized_cov_params)[1]
        losses.append(reference.df_resid * np.log(reference.ssr) + log_determinant)
    best = np.argmin(losses + PARAMETER_PENALTY * ARErrorModel(*CANDIDATES).parameter_count)
    assert_allclose(np.ravel(select_error_model(errors, np.array([0, 70]), np.ones(1))), CANDIDATES[:, best])


@pytest.mark.parametrize(("phi", "min_coverage"), [(0, 0.93), (0.6, 0.92), (0.9, 0.91), (1, 0.89)])
def test_intervals_keep_coverage_with_autocorrelated_errors(phi, min_coverage):
    shocks = np.random.default_rng(0).standard_normal((600, 132))
    y = 500 + 0.5 * T + 10 * np.sin(T * np.pi / 6) + signal.lfilter([1], [1, -phi], shocks)
    columns = sk.forecast(make_long_frame(y[:, :120]), 12, model="regression", season=12).columns()
    coverage = ((columns["lo_95"] < y[:, 120:]) & (y[:, 120:] < columns["hi_95"])).mean(axis=0)
    # The binomial standard error is 0.009 for 600 series. Known weakness: intervals omit the estimation error of phi,
    # and the measured coverage of the last 3 steps is as low as 0.917.
    assert min_coverage < coverage[:3].mean() < 0.97
    assert min_coverage < coverage[-3:].mean() < 0.97


def test_multiple_seasons_with_holidays_are_recovered():
    days = pd.date_range("2020-01-01", "2024-12-31")
    t = np.arange(len(days))
    expected = 100 + 8 * (days.day_of_week == 5) + 10 * np.sin(t * 2 * np.pi / 365.25) ** 3
    expected -= 40 * (days.strftime("%m%d") == "1225")
    frame = pd.DataFrame({"ds": days, "y": expected + 0.5 * make_noise(len(t))})
    result = sk.forecast(frame[:-365], 365, model="regression", holidays="US")
    # A holiday effect is estimated from 4 observations, with a standard error of 0.25; this is the maximum of 365.
    assert_allclose(result.columns()["mean"][0], expected[-365:], atol=1.2)


def test_one_harmonic_without_trend_matches_ols():
    y = make_seasonal_series(120, slope=0.5)
    design = np.column_stack([np.ones(132), np.cos(T * np.pi / 6), np.sin(T * np.pi / 6)])
    actual = compute_forecast_columns(y, 12, sk.Regression(trend=False, harmonics=1, autocorrelation=False), 12)["mean"]
    assert_allclose(actual, design[120:] @ np.linalg.lstsq(design[:120], y)[0])


def test_constant_or_collinear_covariate_is_dropped():
    result = run_forecast(Y_WHITE_ERRORS, flat=0.1, twice=2 * pl.col("spend"), step=pl.col("ds") / 7)
    row = result.summary().select("effect_flat", "effect_twice", "effect_step", "status").row(0)
    assert row == (None, None, None, "simplified")
    assert_allclose(result.columns()["hi_95"], run_forecast(Y_WHITE_ERRORS).columns()["hi_95"])


def test_missing_covariate_values_discard_no_observations():
    summary = run_forecast(Y_WHITE_ERRORS, spend=replace_values(SPEND, [10, 50, 51], np.nan)).summary()
    assert summary["observed"][0] == 120
    # About 4 standard errors of 1 / sqrt(120). The measured error is 0.08.
    assert summary["effect_spend"][0] == pytest.approx(4, abs=0.4)


def test_future_covariate_change_shifts_forecast_by_its_effect():
    before = run_forecast(Y_AR_ERRORS)
    after = before.fit.forecast(12, future=pl.DataFrame({"ds": T, "spend": SPEND + 1})[120:])
    assert_allclose(after.columns()["mean"] - before.columns()["mean"], before.summary()["effect_spend"][0])


def test_weighted_refit_matches_statsmodels_wls():
    fit, weights, shifts = run_forecast(Y_WHITE_ERRORS).fit, np.exp(make_noise(120, 5)), make_noise(120, 6)
    assert fit.estimate.supports_weighted_refit
    mean = fit.estimate.refit_weighted(fit.panel, weights, shifts).predict_one_step(fit.panel).mean
    assert_allclose(mean, sm.WLS(Y_WHITE_ERRORS[:120] - shifts, DESIGN[:120], weights).fit().fittedvalues)


def test_weighted_refit_with_model_variances_is_identity():
    fit = run_forecast(Y_AR_ERRORS).fit
    refit = fit.estimate.refit_weighted(fit.panel, fit.one_step_forecast.std**-2, np.zeros(120))
    # The measured relative difference is 3e-5.
    assert_allclose(refit.predict_one_step(fit.panel), fit.one_step_forecast, rtol=2e-4)


@pytest.mark.parametrize("parameters", [{"harmonics": 0}, {"trend": "cubic"}], ids=str)
def test_invalid_parameters_raise(parameters):
    with pytest.raises(sk.InputError, match="must be"):
        sk.Regression(**parameters)


def test_past_covariate_raises():
    with pytest.raises(sk.InputError, match=r"known only for the past \('spend'\)"):
        sk.Regression().fit(pl.DataFrame({"ds": T, "y": Y_WHITE_ERRORS, "spend": SPEND}), past="spend")
