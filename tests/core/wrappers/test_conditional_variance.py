import shlex

import numpy as np
import polars as pl
import pytest
from arch import arch_model
from numpy.testing import assert_allclose
from scipy import signal, stats

import skedast as sk
from skedast.distributions.variance_scaled import to_student_scores

from support import make_long_frame, make_noise, to_float_matrix

ERRORS = sk.simulate_garch(2_000, alpha=0.12, beta=0.85, seed=4).values
VOLATILE_END = np.append(ERRORS, [4, -5])


def simulate_reference_errors(fit, horizon, count=100_000):
    """Simulate the fitted GARCH(1,1) or GJR(1,1), and return errors of shape (step, path)."""
    row, generator = fit.summary().row(0, named=True), np.random.default_rng(1)
    error, variance = fit.residuals()["residual"][-1], fit.volatility()["volatility"][-1] ** 2
    paths, nu = [], row.get("nu", 1e9)
    for _ in range(horizon):
        weight = row["alpha"] + row.get("gamma", 0) * (error < 0)
        variance = row["omega"] + weight * error**2 + row["beta"] * variance
        error = np.sqrt(variance * (nu - 2) / nu) * generator.standard_t(nu, count)
        paths.append(error)
    return np.array(paths)


@pytest.mark.parametrize("variance", [sk.GARCH(), sk.GJR(errors="student")], ids=repr)
@pytest.mark.parametrize("horizon", [10, 40])
@pytest.mark.slow
def test_random_walk_steps_and_totals_match_simulation(variance, horizon):
    y = VOLATILE_END.cumsum() - 500
    fit = sk.Naive().with_variance(variance).fit(y)
    paths, forecast = y[-1] + simulate_reference_errors(fit, horizon).cumsum(axis=0), fit.forecast(horizon)
    # Both sides have Monte Carlo error (50,000 to 100,000 paths), and Student's t only approximates the steps.
    assert_allclose(forecast.volatility()["volatility"], paths.std(axis=1), rtol=0.02)
    for probability in (0.01, 0.1, 0.975):
        tolerance = 0.15 * min(probability, 1 - probability)
        assert_allclose(
            (paths < to_float_matrix(forecast.quantile(probability))).mean(axis=1), probability, atol=tolerance
        )
        total = to_float_matrix(forecast.total(50_000).quantile(probability))
        assert (paths.sum(axis=0) < total).mean() == pytest.approx(probability, abs=tolerance)


@pytest.mark.slow
def test_paths_match_simulated_volatility_clustering():
    fit = sk.GARCH().fit(VOLATILE_END)
    expected, actual = simulate_reference_errors(fit, 40), fit.forecast(40).sample(100_000)[0]
    correlations = [stats.spearmanr(np.abs(paths[-2]), np.abs(paths[-1]))[0] for paths in (actual, expected)]
    # With 100,000 paths, the difference of correlations has a standard error near sqrt(2 / 100,000) = 0.0045.
    assert correlations[0] == pytest.approx(correlations[1], abs=0.02)
    assert correlations[0] > 0.1
    # The measured difference is up to 3.3% over the 40 steps.
    assert_allclose(*(np.quantile(np.abs(paths), 0.99, axis=1) for paths in (actual, expected)), rtol=0.05)


def test_smaller_sample_is_prefix_of_larger():
    forecast = sk.GARCH(errors="student").fit(VOLATILE_END).forecast(5)
    assert_allclose(forecast.sample(2_000)[..., :7], forecast.sample(7), rtol=1e-12)


@pytest.mark.slow
def test_egarch_volatility_matches_simulated_paths():
    fit = sk.EGARCH().fit(VOLATILE_END)
    forecast, shocks = fit.forecast(30), make_noise(30 * 100_000).reshape(1, 30, -1)
    paths = fit.estimate.simulate_paths(fit.panel, forecast.origins, shocks)[0]
    # Monte Carlo error of 100,000 paths. The measured difference is up to 0.6% over the 30 steps.
    assert_allclose(forecast.volatility()["volatility"], paths.std(axis=1), rtol=0.015)


def test_log_price_quantiles_match_total_returns():
    prices = 100 * np.exp(np.append(0, VOLATILE_END).cumsum() / 100)
    price_quantiles = sk.forecast(prices, 10, model="garch", transform="log,diff").quantile([0.025, 0.975])
    return_quantiles = sk.forecast(prices, 10, model="garch", returns="log").total(100_000).quantile([0.025, 0.975])
    # The total has Monte Carlo error, and the steps use the Student's t approximation.
    assert_allclose(
        np.log(to_float_matrix(price_quantiles)[-1] / prices[-1]), to_float_matrix(return_quantiles)[0], rtol=0.03
    )


@pytest.mark.slow
def test_garch_has_nominal_coverage_in_each_volatility_tercile():
    errors = sk.simulate_garch(1_200, alpha=0.15, beta=0.8, series=20).values.reshape(20, -1)
    variances = signal.lfilter([0, 1], [1, -0.8], 0.05 + 0.15 * errors**2)[:, -500:].ravel()
    y = 100 + 10 * np.sin(np.arange(1_200) * np.pi / 6) + errors + 0.2 * (errors.cumsum(axis=1) - errors)
    terciles, truth = np.searchsorted(np.quantile(variances, [1 / 3, 2 / 3]), variances), y[:, -500:].ravel()

    def compute_coverage(model):
        bounds = model.rolling_forecast(make_long_frame(list(y)), 1, windows=500, season=12).columns()
        is_covered = (bounds["lo_95"][:, 0] <= truth) & (truth <= bounds["hi_95"][:, 0])
        return is_covered[terciles == 0].mean(), is_covered[terciles == 2].mean()

    assert_allclose(compute_coverage(sk.ETS().with_variance(sk.GARCH())), 0.95, atol=0.02)  # 5 standard errors
    low, high = compute_coverage(sk.ETS())
    assert low > 0.97
    assert high < 0.93


@pytest.mark.parametrize(("errors", "distribution"), [("normal", "normal"), ("student", "t")])
def test_ar_garch_matches_joint_fit_of_arch(errors, distribution):
    shocks = sk.simulate_garch(1_500, alpha=0.4, beta=0.5, noise=errors, seed=1).values
    y = 3 + signal.lfilter([1], [1, -0.6], shocks)
    peer = arch_model(y, mean="AR", lags=1, dist=distribution, rescale=False).fit(disp="off")
    row = sk.ARIMA((1, 0, 0)).with_variance(sk.GARCH(errors=errors)).fit(y).summary().row(0, named=True)
    actual = [row["mean"] * (1 - row["ar1"]), row["ar1"], row["omega"], row["alpha"], row["beta"]]
    # Within 0.1 standard errors, whereas the fit without a variance model is over 0.3 away.
    assert (np.abs(actual - peer.params[:5]) < 0.1 * peer.std_err[:5]).all()
    assert abs(sk.ARIMA((1, 0, 0)).fit(y).summary()["ar1"][0] - peer.params.iloc[1]) > 0.3 * peer.std_err.iloc[1]


def test_heavy_tails_under_log_give_bounded_mean():
    y = np.exp(3 + 0.3 * np.random.default_rng(0).standard_t(3, 1_000))
    result = sk.forecast(y, 5, model="garch", transform="log", family="student").columns()
    assert (result["median"] < result["mean"]).all()
    assert (result["mean"] < 1.5 * result["median"]).all()


@pytest.fixture(scope="module")
def student_forecast():
    """Return a one-step GARCH forecast, and the SciPy distribution with its fitted parameters."""
    fit = sk.GARCH(errors="student").fit(sk.simulate_garch(2_000, noise="student").values)
    forecast, row = fit.forecast(1), fit.summary().row(0, named=True)
    scale = forecast.volatility()["volatility"][0] * np.sqrt(1 - 2 / row["nu"])
    return forecast, stats.t(row["nu"], row["mu"], scale)


def test_value_at_risk_matches_fitted_t(student_forecast):
    forecast, fitted = student_forecast
    assert_allclose(to_float_matrix(forecast.value_at_risk([95, 99]))[0], -fitted.ppf([0.05, 0.01]), rtol=1e-5)


def test_expected_shortfall_matches_fitted_t(student_forecast):
    forecast, fitted = student_forecast
    expected = -fitted.expect(ub=fitted.ppf(0.025), conditional=True)
    # The forecast integrates its tail by quadrature.
    assert forecast.expected_shortfall(97.5)["expected_shortfall_97.5"][0] == pytest.approx(expected, 1e-4)


def test_total_risk_measures_match_fitted_t(student_forecast):
    forecast, fitted = student_forecast
    total, shortfall = forecast.total(200_000), -fitted.expect(ub=fitted.ppf(0.025), conditional=True)
    # Monte Carlo error of 200,000 paths, 5,000 of them in the tail. The measured errors are 0.2% and 0.3%.
    assert to_float_matrix(total.expected_shortfall(97.5))[0, 0] == pytest.approx(shortfall, rel=0.02)
    assert to_float_matrix(total.volatility())[0, 0] == pytest.approx(fitted.std(), rel=0.02)


@pytest.mark.parametrize(("level", "message"), [(0.99, "write 99"), (1, "such as 99")])
def test_value_at_risk_level_as_fraction_raises(student_forecast, level, message):
    with pytest.raises(sk.InputError, match=message):
        student_forecast[0].value_at_risk(level)


def test_student_scores_match_scipy():
    scores, df = np.linspace(-8, -0.01, 50), np.array([[2.1], [3], [4.7], [30], [500]])
    expected = stats.t.ppf(stats.norm.cdf(scores), df) * np.sqrt(1 - 2 / df)
    assert_allclose(to_student_scores(scores, 1 / df[:, 0]), expected, rtol=1e-6)


T = np.arange(707)
PROMOTION = make_noise(707, 9) > 0.8
STD_PATTERNS = {
    "season": np.where(T % 7 == 3, 3.0, 1.0),
    "time": np.where(T > 500, 3.0, 1.0),
    "covariate": np.where(PROMOTION, 3.0, 1.0),
    "clustered": None,
}


@pytest.mark.parametrize("pattern", STD_PATTERNS)
def test_diagnosed_remedy_recovers_variance_pattern(pattern, skedast, tmp_path):
    std = STD_PATTERNS[pattern]
    y = 100 + (ERRORS[:707] if std is None else std * make_noise(707))
    frame = pl.DataFrame({"ds": T, "y": np.where(T < 700, y, np.nan), "deal": PROMOTION}).fill_nan(None)
    frame.write_csv(file := tmp_path / "series.csv")
    read_options = {"season": 7, "target": "y"} | ({"known": "deal"} if pattern == "covariate" else {})
    diagnosis = sk.diagnose(file, **read_options).to_frame().row(0, named=True)
    assert diagnosis["variance_pattern"] == pattern
    options = [f"--{name}={value}" for name, value in read_options.items()]
    status, output, _ = skedast("forecast", file, "--horizon", 7, *options, *shlex.split(diagnosis["remedy"]))
    assert status == 0
    actual = pl.read_csv(output.encode()).select((pl.col("hi_95") - pl.col("lo_95")) / 3.92).to_series()
    if std is None:
        std = sk.GARCH().fit(y[:700]).forecast(7).volatility()["volatility"]
    # With 100 errors per season index, an estimated standard deviation has a standard error of 7%.
    assert_allclose(actual, std[-7:], rtol=0.25)


UNCALIBRATED_MODELS = [sk.ETS(calibrate=False), sk.STL(calibrate=False)]


@pytest.mark.parametrize("model", [*UNCALIBRATED_MODELS, sk.Ensemble(UNCALIBRATED_MODELS)], ids=["ets", "stl", "both"])
def test_decayed_variance_does_not_shift_mean(model):
    y = 100 + 5 * make_noise(200)
    y[[20, 60]] = 3_000
    constant = sk.forecast(y, 1, model=model, variance="constant").columns()
    decayed = sk.forecast(y, 1, model=model, variance="ewma(0.8)").columns()
    assert constant["lo_95"] == 0 < decayed["lo_95"]
    # The measured relative difference is 1.5e-5.
    assert_allclose([decayed["mean"], decayed["median"]], [constant["mean"]] * 2, rtol=1e-3)


def test_outlier_is_not_fitted_as_variance_trend():
    y = 5 * make_noise(200)
    y[120] = 3_000
    constant, regression = (sk.forecast(y, 1, model="garch", variance=name) for name in ("constant", "regression"))
    # The measured difference is 6%.
    assert_allclose(regression.columns()["hi_95"], constant.columns()["hi_95"], rtol=0.25)


def test_short_series_keep_interval_width_under_variance_regression():
    actual = sk.forecast(make_long_frame([[5.0], [5, 6, 4], 5 + make_noise(50)]), 2, variance="regression").columns()
    assert (actual["hi_95"] - actual["lo_95"] > 2).all()


@pytest.mark.slow
def test_weighted_trees_keep_holdout_interval_width():
    t = np.arange(144)
    mean = (100 + t / 2) * (1 + 0.2 * np.sin(t * np.pi / 6))
    y = mean * np.exp(0.04 * make_noise((20, 144)))
    actual = sk.forecast(make_long_frame(y[:, :132]), 12, model="trees", variance="regression", season=12).columns()
    # The estimated width also includes the trees' error in the mean. The measured difference is 6.5%.
    assert np.mean((actual["hi_95"] - actual["lo_95"]) / 3.92 / mean[132:]) == pytest.approx(0.04, rel=0.15)


def test_variance_regression_replaces_auto_variance_effects():
    y = 100 + STD_PATTERNS["season"][:700] * make_noise((10, 700))
    actual = sk.forecast(make_long_frame(y), 7, variance="regression", season=7).columns()
    # Applying the seasonal factor of 3 twice, or not at all, would be far outside this tolerance.
    assert_allclose((actual["hi_95"] - actual["lo_95"]).mean(axis=0) / 3.92, STD_PATTERNS["season"][:7], rtol=0.2)
