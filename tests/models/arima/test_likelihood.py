"""ARIMA with fixed orders: coefficients, likelihoods and forecasts, compared with R and statsmodels."""

import warnings
from itertools import product

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from statsmodels.tsa.statespace.sarimax import SARIMAX

import skedast as sk
from skedast.core.estimate import compute_small_sample_inflation
from skedast.data.origins import make_origins

from support import load_air_passengers, make_noise, replace_values

LOG_PASSENGERS = np.log(load_air_passengers())
AIRLINE = sk.ARIMA((0, 1, 1), (0, 1, 1))
ORDERS = [
    ((2, 0, 0), (0, 0, 0)),
    ((1, 0, 2), (1, 0, 1)),
    ((1, 1, 1), (0, 0, 0)),
    ((0, 2, 2), (0, 0, 0)),
    ((2, 0, 1), (0, 1, 1)),
    ((1, 1, 1), (1, 1, 1)),
]
MISSING_INDICES = {"complete": [], "missing": [30, 31, 32, 70, 117], "missing while diffuse": [1, 2, 5, 9, 60]}


def simulate_series(order, seasonal, length=120, seed=0):
    y = lfilter([1, 0.4, 0, 0, -0.4, -0.16], [1, -0.5], make_noise(length + 50, seed))[50:]
    for lag in [1] * order[1] + [4] * seasonal[1]:
        y = lfilter([1], np.r_[1, np.zeros(lag - 1), -1], y)
    return 1000 + y


def get_fit_summary(fit):
    return fit.build_summary_table().row(0, named=True)


def build_sarimax(row, y, order, seasonal, exog=None):
    """Return the statsmodels model, and the estimates in `row` in its parameter order."""
    counts = {"ar": order[0], "ma": order[2], "sar": seasonal[0], "sma": seasonal[2]}
    arma = [row[f"{name}{lag + 1}"] for name, count in counts.items() for lag in range(count)]
    model = SARIMAX(y, exog, order=order, seasonal_order=(*seasonal, 4), use_exact_diffuse=True)
    return model, [*arma, row["sigma"] ** 2]


def get_scored_mask(result):
    diffuse = result.filter_results.forecasts_error_diffuse_cov
    return True if diffuse is None else diffuse[0, 0] < 1e-8


@pytest.fixture(scope="module")
def airline_fit():
    return AIRLINE.fit(LOG_PASSENGERS, season=12)


def test_airline_model_estimates_match_r(airline_fit):
    row = get_fit_summary(airline_fit)
    assert (row["model"], row["status"]) == ("ARIMA(0,1,1)(0,1,1)[12]", "ok")
    # A convergence tolerance of 1e-5 in -2 log-likelihood allows up to 3e-4. The measured difference is 2e-5.
    assert_allclose([row["ma1"], row["sma1"]], [-0.4018280, -0.5569448], atol=5e-5)
    assert_allclose([row["ma1_se"], row["sma1_se"]], [0.0896438, 0.0730997], rtol=1e-4)
    # R's diffuse prior has a large finite variance, which adds 0.003. R prints the criteria to 2 decimals.
    assert row["log_likelihood"] == pytest.approx(244.6995, abs=0.004)
    assert_allclose([row["aic"], row["aicc"], row["bic"]], [-483.40, -483.21, -474.77], atol=0.01)
    assert row["sigma"] ** 2 == pytest.approx(0.001348035, rel=1e-4)


def test_airline_model_forecasts_match_r(airline_fit):
    result, steps = airline_fit.forecast(12).columns(), [0, 1, 5, 11]
    # The coefficients differ from R's by up to 5e-5.
    assert_allclose(result["mean"][0, steps], [6.110185743, 6.053775271, 6.368778676, 6.168024882], atol=1e-5)
    inflation = compute_small_sample_inflation(np.array([131]), np.array([2]))
    errors = (result["hi_95"] - result["mean"])[0] / 1.959964 / inflation
    assert_allclose(errors[steps], [0.03671562246, 0.04278290734, 0.06131670302, 0.08157070205], rtol=1e-4)


def test_residuals_are_null_for_values_that_initialize_differences(airline_fit):
    residuals = airline_fit.residuals()["residual"]
    assert residuals.is_null().arg_true().to_list() == list(range(13))


@pytest.fixture(scope="module", params=list(product(ORDERS, MISSING_INDICES)), ids=str)
def comparison(request):
    """Return a series, its fit, statsmodels' filter at the same parameters, and the mask of scored steps."""
    (order, seasonal), missing = request.param
    y = replace_values(simulate_series(order, seasonal) - 1000, MISSING_INDICES[missing], np.nan)
    fit = sk.ARIMA(order, seasonal, constant=False).fit(y, season=4)
    model, estimates = build_sarimax(get_fit_summary(fit), y, order, seasonal)
    reference = model.filter(estimates)
    return y, fit, reference, get_scored_mask(reference) & ~np.isnan(y)


def test_log_likelihood_matches_statsmodels(comparison):
    _, fit, reference, is_scored = comparison
    assert get_fit_summary(fit)["log_likelihood"] == pytest.approx(reference.llf_obs[is_scored].sum(), abs=1e-7)


def test_one_step_forecasts_match_statsmodels(comparison):
    y, fit, reference, is_scored = comparison
    assert (np.isfinite(y - fit.one_step_forecast.mean) == is_scored).all()
    assert_allclose(fit.one_step_forecast.mean[is_scored], reference.fittedvalues[is_scored], atol=1e-7)
    variances = reference.filter_results.forecasts_error_cov[0, 0]
    assert_allclose(fit.one_step_forecast.std[is_scored] ** 2, variances[is_scored])


def test_forecasts_match_statsmodels(comparison):
    _, fit, reference, is_scored = comparison
    result, expected = fit.forecast(11).columns(), reference.get_forecast(11)
    assert_allclose(result["mean"][0], expected.predicted_mean, atol=1e-7)
    inflation = compute_small_sample_inflation(np.array([is_scored.sum()]), np.array([len(reference.params) - 1]))
    assert_allclose((result["hi_95"] - result["mean"])[0] / 1.959964, expected.se_mean * inflation)


@pytest.mark.slow
def test_maximum_likelihood_is_at_least_that_of_statsmodels(comparison):
    _, _, reference, _ = comparison
    with warnings.catch_warnings(action="ignore"):
        # Ten times the convergence tolerance.
        assert reference.llf > reference.model.fit(disp=False, cov_type="none").llf - 1e-4


@pytest.mark.slow
def test_covariate_estimates_match_statsmodels():
    x = np.column_stack([50 + 10 * make_noise(123, 1), make_noise(123, 2) > 1])
    y = replace_values(simulate_series((1, 1, 1), (0, 0, 0)) + x[:120] @ [0.3, 5], [40, 41], np.nan)
    frame = pl.DataFrame({"ds": range(123), "y": np.r_[y, [np.nan] * 3], "price": x[:, 0], "deal": x[:, 1]})
    fit = sk.ARIMA((1, 1, 1), constant=True).fit(frame, known=["price", "deal"])
    row, exog = get_fit_summary(fit), np.column_stack([np.arange(123), x])
    model, _ = build_sarimax(row, y, (1, 1, 1), (0, 0, 0), exog[:120])
    with warnings.catch_warnings(action="ignore"):
        reference = model.fit(disp=False, cov_type="approx", pgtol=1e-9, factr=10, maxiter=300)
    names = ["drift", "effect_price", "effect_deal", "ar1", "ma1"]
    # Both fits and Hessians are numerical. The measured differences are under 2e-4, relative for the standard errors.
    assert_allclose([row[name] for name in names], reference.params[:5], atol=1e-3)
    assert_allclose([row[f"{name}_se"] for name in names], reference.bse[:5], rtol=2e-3)
    assert_allclose(fit.forecast(3).columns()["mean"][0], reference.forecast(3, exog=exog[120:]), atol=2e-3)


@pytest.mark.parametrize("has_constant", [True, False])
def test_white_noise_errors_reduce_to_ols(has_constant):
    x = np.column_stack([np.ones(60), np.arange(60), 5 + make_noise(60, 1)])
    y = x @ [3, 0.2, 2] + make_noise(60)
    frame = pl.DataFrame({"ds": range(60), "y": y, "trend": x[:, 1], "spend": x[:, 2]})
    fit = sk.ARIMA((0, 0, 0), constant=has_constant).fit(frame, known=["trend", "spend"])
    design = x if has_constant else x[:, 1:]
    assert_allclose(fit.one_step_forecast.mean, design @ np.linalg.lstsq(design, y)[0], atol=1e-8)


def test_random_walk_with_drift_matches_drift_model():
    y = 500 + (1 + make_noise(30)).cumsum()
    actual, expected = (
        model.fit(y).forecast(20).columns() for model in (sk.ARIMA((0, 1, 0), constant=True), sk.Drift())
    )
    assert_allclose(actual["mean"], expected["mean"])
    # The two models apply different small-sample corrections, of order 1 / 30.
    assert_allclose(actual["hi_95"] - actual["mean"], expected["hi_95"] - expected["mean"], rtol=0.03)


@pytest.mark.parametrize("missing", [[], [95, 99]], ids=["complete", "missing"])
def test_sample_path_one_step_errors_equal_its_shocks(missing):
    y, shocks = replace_values(LOG_PASSENGERS, missing, np.nan), make_noise(44)
    fit, panel = AIRLINE.fit(y[:98], season=12), sk.read(y, season=12)
    path = fit.estimate.simulate_paths(
        panel, make_origins(panel, np.array([0]), np.array([100])), shocks[None, :, None]
    )
    mean, std = fit.estimate.predict_one_step(sk.read(np.r_[y[:100], path[0, :, 0]], season=12))
    assert_allclose(((path[0, :, 0] - mean[100:]) / std[100:]), shocks, atol=1e-8)


def test_weighted_refit_of_ar1_matches_wls_on_lagged_values():
    y, shifts, weights = simulate_series((1, 0, 0), (0, 0, 0)), 0.2 * make_noise(120, 1), np.exp(make_noise(120, 2))
    shifts[1:] += 0.2 * (y[:-1] - 1000)
    weights[0] = 0
    fit = sk.ARIMA((1, 0, 0)).fit(y)
    assert fit.estimate.supports_weighted_refit
    refit, sqrt_weights = fit.estimate.refit_weighted(fit.panel, weights, shifts), np.sqrt(weights[1:])
    lagged = np.column_stack([np.ones(119), y[:-1]])
    expected = np.linalg.lstsq(lagged * sqrt_weights[:, None], (y - shifts)[1:] * sqrt_weights)[0]
    # The optimizer stops within about 0.003 standard errors of the optimum.
    assert_allclose(refit.predict_one_step(fit.panel).mean[1:], lagged @ expected, atol=1e-3)
    assert refit.compute_statistics(fit.panel).parameters["ar1"] == pytest.approx(expected[1], abs=1e-3)
    assert get_fit_summary(fit)["ar1"] > expected[1] + 0.1


@pytest.mark.parametrize("y", [1.05 ** np.arange(80.0), np.diff(make_noise(81)), (-1.1) ** np.arange(80.0)])
def test_estimates_have_all_roots_outside_unit_circle(y):
    row = get_fit_summary(sk.ARIMA((2, 0, 2)).fit(y + 0.01 * make_noise(80, 1)))
    for polynomial in ([1, -row["ar1"], -row["ar2"]], [1, row["ma1"], row["ma2"]]):
        assert np.abs(np.roots(polynomial)).max() < 1


def test_mixed_model_likelihood_is_at_least_that_of_multistart_statsmodels():
    """ARIMA(2,1,1) has optima at log-likelihoods of 124.4 and 129.7 on this series."""
    y = np.log(load_air_passengers())
    with warnings.catch_warnings(action="ignore"):
        reference = SARIMAX(np.diff(y), order=(2, 0, 1))
        expected = max(reference.fit([ar, -0.3, -ar, 0.01], disp=False).llf for ar in (-0.8, 0.0, 0.9))
    assert expected > 129
    assert sk.ARIMA((2, 1, 1)).fit(y).summary()["log_likelihood"][0] > expected - 1e-3
