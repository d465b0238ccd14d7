from functools import cache

import numpy as np
import polars as pl
import pytest
from arch import arch_model
from numpy.testing import assert_allclose
from scipy import optimize, stats

import skedast as sk
from skedast.core.registry import build_model

from support import make_long_frame, make_noise, replace_values, to_float_matrix

RETURNS = 0.05 + sk.simulate_garch(1_500, alpha=0.12, beta=0.82, noise="student", freedom=7, seed=3).values
MODELS = {
    "garch": (sk.GARCH(), {}),
    "student": (sk.GARCH(errors="student"), {"dist": "t"}),
    "arch": (sk.ARCH(3), {"p": 3, "q": 0}),
    "gjr": (sk.GJR(), {"o": 1}),
    "egarch": (sk.EGARCH(), {"vol": "EGARCH", "o": 1}),
    "egarch-student": (sk.EGARCH(errors="student"), {"vol": "EGARCH", "o": 1, "dist": "t"}),
}


def fit_summary_row(model, y=RETURNS, **options):
    return model.fit(y, **options).summary().row(0, named=True)


def get_estimates(row, suffix=""):
    return {name[:-3]: row[name[:-3] + suffix] for name in row if name.endswith("_se")}


def compute_reference_variances(y, parameters, is_log=False):
    errors = y - parameters["mu"]
    if "decay" in parameters:
        parameters = {"omega": 0, "alpha": 1 - parameters["decay"], "beta": parameters["decay"]}
    weights = [[x for name, x in parameters.items() if name.startswith(part)] for part in ("alpha", "gamma", "beta")]
    presample = np.mean(errors**2)
    past, variances = [(0, 0, np.log(presample)) if is_log else (presample, presample / 2, presample)] * 3, []
    for e in errors:
        level = parameters["omega"] + sum(
            weight * past[-1 - lag][part] for part in range(3) for lag, weight in enumerate(weights[part])
        )
        variances.append(np.exp(level) if is_log else level)
        z = e / variances[-1] ** 0.5
        past.append((abs(z) - (2 / np.pi) ** 0.5, z, level) if is_log else (e * e, e * e * (e < 0), level))
    return np.array(variances)


def compute_reference_log_densities(y, parameters, is_log=False):
    variances, nu = compute_reference_variances(y, parameters, is_log), parameters.get("nu")
    if nu is None:
        return stats.norm.logpdf(y, parameters["mu"], np.sqrt(variances))
    return stats.t.logpdf(y, nu, parameters["mu"], np.sqrt(variances * (nu - 2) / nu))


RECURSION_MODELS = [*(model for model, _ in MODELS.values()), sk.GJR(2, 2, errors="student"), sk.EWMA()]


@pytest.mark.parametrize("model", RECURSION_MODELS, ids=repr)
def test_variances_match_reference_recursion(model):
    row, is_log = fit_summary_row(model), isinstance(model, sk.EGARCH)
    expected = compute_reference_variances(RETURNS, get_estimates(row), is_log)
    assert_allclose(model.fit(RETURNS).volatility()["volatility"] ** 2, expected, rtol=1e-7)


@pytest.mark.parametrize("model", RECURSION_MODELS, ids=repr)
def test_likelihood_matches_reference_densities(model):
    row = fit_summary_row(model)
    densities = compute_reference_log_densities(RETURNS, get_estimates(row), isinstance(model, sk.EGARCH))
    assert row["log_likelihood"] == pytest.approx(densities.sum())
    assert row["aic"] == pytest.approx(2 * len(get_estimates(row)) - 2 * row["log_likelihood"])


@cache
def fit_with_arch(name):
    """Return the model, its summary row, and the fit of the same model by the arch package."""
    model, settings = MODELS[name]
    return model, fit_summary_row(model), arch_model(RETURNS, **settings).fit(disp="off", backcast=RETURNS.var())


@pytest.mark.parametrize("name", MODELS)
def test_estimates_match_arch(name):
    _, row, peer = fit_with_arch(name)
    errors = np.array([*get_estimates(row, "_se").values()])
    # 2% of a standard error: arch fixes the presample variance, which here depends on mu.
    assert (np.abs(list(get_estimates(row).values()) - peer.params) < 0.02 * errors).all()


@pytest.mark.parametrize("name", MODELS)
def test_standard_errors_match_arch(name):
    model, row, peer = fit_with_arch(name)
    # EGARCH's likelihood is not differentiable in mu, where arch's curvature is unreliable.
    start = int(isinstance(model, sk.EGARCH))
    # Both use finite-difference Hessians. The measured difference is up to 0.9%.
    assert_allclose([*get_estimates(row, "_se").values()][start:], peer.std_err.iloc[start:], rtol=0.03)


@pytest.mark.parametrize("name", MODELS)
def test_likelihood_is_at_least_that_of_arch_estimates(name):
    model, row, peer = fit_with_arch(name)
    parameters, is_log = dict(zip(get_estimates(row), peer.params, strict=True)), isinstance(model, sk.EGARCH)
    assert row["status"] == "ok"
    assert row["log_likelihood"] >= compute_reference_log_densities(RETURNS, parameters, is_log).sum()


@pytest.mark.parametrize("name", MODELS)
def test_volatility_forecast_matches_arch(name):
    model, _, peer = fit_with_arch(name)
    horizon = 1 if isinstance(model, sk.EGARCH) else 10
    expected = np.sqrt(peer.forecast(horizon=horizon).variance.to_numpy()[-1])
    # The small-sample inflation for 1,500 errors is about 0.15%, and the estimates differ slightly.
    assert_allclose(model.fit(RETURNS).forecast(horizon).volatility()["volatility"], expected, rtol=0.003)


@pytest.mark.slow
def test_estimates_and_sandwich_errors_match_numerical_derivatives():
    y = RETURNS[:400]
    row = fit_summary_row(sk.GARCH(errors="student"), y)
    names, point = list(get_estimates(row)), np.array([*get_estimates(row).values()])
    steps = 1e-3 * np.diag([*get_estimates(row, "_se").values()])

    def compute_derivatives(function, center):
        return np.array([(function(center + step) - function(center - step)) / (2 * step.sum()) for step in steps])

    def compute_scores(center):
        return compute_derivatives(
            lambda x: compute_reference_log_densities(y, dict(zip(names, x, strict=True))), center
        )

    bread = np.linalg.inv(compute_derivatives(lambda x: compute_scores(x).sum(axis=1), point))
    errors = np.sqrt(np.diag(bread @ compute_scores(point) @ compute_scores(point).T @ bread))
    # The reference uses finite differences with a step of 1e-3 standard errors. The measured difference is 2e-4.
    assert_allclose([*get_estimates(row, "_se").values()], errors, rtol=2e-3)
    assert (np.abs(bread @ compute_scores(point).sum(axis=1)) < 1e-3 * errors).all()


def test_constant_variance_with_student_errors_matches_t_mle():
    row = fit_summary_row(sk.ConstantVariance(errors="student"))
    best = optimize.minimize(lambda x: -stats.t.logpdf(RETURNS, *x).sum(), [5, 0, 1], method="Nelder-Mead")
    # Nelder-Mead stops at a tolerance of 1e-4.
    assert (row["nu"], row["log_likelihood"]) == pytest.approx((best.x[0], -best.fun), rel=1e-4)


@pytest.mark.parametrize("model", [sk.GARCH(), sk.GJR(errors="student"), sk.EGARCH(), sk.EWMA(0.94)], ids=repr)
def test_fit_is_scale_equivariant(model):
    percent, fraction = model.fit(RETURNS), model.fit(RETURNS / 100)
    row = fraction.summary().row(0, named=True)
    expected = compute_reference_variances(RETURNS / 100, get_estimates(row), isinstance(model, sk.EGARCH))
    assert_allclose(fraction.volatility()["volatility"] ** 2, expected, rtol=1e-7)
    # The two fits are optimized separately. The measured relative difference is up to 7e-9.
    assert_allclose(
        *(unit * to_float_matrix(f.forecast(5).to_frame()) for unit, f in ((1, percent), (100, fraction))), 1e-5
    )


def test_status_is_not_converged_at_iteration_limit():
    assert fit_summary_row(sk.GARCH(most_steps=1))["status"] == "not converged"
    assert fit_summary_row(sk.ETS().with_variance(sk.GARCH(most_steps=1)))["status"] == "not converged"


def test_too_few_errors_fall_back_to_mean_model_forecast():
    y = 20 + make_noise(15)
    plain, composed = sk.ETS(calibrate=False).fit(y), sk.ETS().with_variance(sk.GARCH()).fit(y)
    assert_allclose(*(to_float_matrix(fit.forecast(4).to_frame()) for fit in (plain, composed)))
    assert "too few errors" in composed.summary()["reason"][0]


def test_missing_values_do_not_change_estimates():
    with_missing = np.insert(RETURNS, np.arange(20, 1_500, 30), np.nan)
    # The tolerance allows for the optimizer's convergence.
    assert get_estimates(fit_summary_row(sk.GJR(), with_missing)) == pytest.approx(
        get_estimates(fit_summary_row(sk.GJR())), rel=1e-4
    )


def test_seasonal_and_covariate_variance_factors_are_recovered():
    promotion = make_noise(1_505, 1) > 1
    factors = np.where(np.arange(1_505) % 5 == 2, 2.0, 1.0) * np.where(promotion, 3.0, 1.0)
    frame = pl.DataFrame({"ds": range(1_505), "deal": promotion, "y": [*(RETURNS - 0.05) * factors[:-5], *[None] * 5]})
    fit = sk.GARCH(season=True, covariates=True).fit(frame, known="deal", season=5)
    row, plain = fit.summary().row(0, named=True), sk.GARCH().fit(RETURNS)
    assert abs(row["variance_deal"] - np.log(9)) < 3 * row["variance_deal_se"] < 0.5
    # With 300 normal errors per season index, a ratio of two standard deviations has a standard error of 6%.
    assert row["season_ratio"] == pytest.approx(2, rel=0.15)
    assert row["alpha"] == pytest.approx(plain.summary()["alpha"][0], abs=0.02)
    expected = plain.forecast(5).volatility()["volatility"] * factors[-5:]
    assert_allclose(fit.forecast(5).volatility()["volatility"], expected, rtol=0.15)


def test_variance_regression_recovers_level_exponent_and_trend():
    t = np.arange(2_400)
    level = 100 + 60 * np.sin(t * np.pi / 6)
    model = sk.Regression().with_variance(sk.VarianceRegression(season=False))
    row = fit_summary_row(model, level + level**0.75 * np.exp(t / 4_000) * make_noise(2_400) / 20, season=12)
    assert row["variance_level"] == pytest.approx(1.5, abs=3 * row["variance_level_se"])
    assert row["variance_time"] == pytest.approx(1 / 2_000, abs=3 * row["variance_time_se"])


def test_variance_regression_likelihood_matches_volatility():
    fit = sk.Theta().with_variance(sk.VarianceRegression()).fit(RETURNS * np.linspace(1, 3, 1_500), season=5)
    errors, stds = fit.residuals()["residual"].to_numpy(), fit.volatility()["volatility"].to_numpy()
    expected = np.nansum(stats.norm.logpdf(errors, 0, stds))
    assert fit.summary()["log_likelihood"][0] == pytest.approx(expected)


def test_absent_variance_season_is_shrunk_toward_one():
    frame = make_long_frame([make_noise(140, seed) for seed in range(40)])
    # Without shrinkage, 20 errors per season index would give a ratio of about 1.5.
    assert sk.ConstantVariance(season=True).fit(frame, season=7).summary()["season_ratio"].median() < 1.2


def test_zero_runs_and_outlier_give_finite_results():
    frame = make_long_frame([replace_values(RETURNS, slice(100, 900), 0), replace_values(RETURNS, -1, 1e6)])
    for model in (sk.GJR(errors="student"), sk.EGARCH(), sk.EWMA(), sk.VarianceRegression()):
        forecast = model.fit(frame).forecast(50)
        assert np.isfinite(to_float_matrix(forecast.to_frame())).all()
        assert np.isfinite(forecast.sample(20)).all()
        assert np.isfinite(forecast.summary()["log_likelihood"].to_numpy()).all()


def test_build_model_parses_variance_specs():
    assert build_model("garch(2,1)", family="student") == sk.GARCH(2, 1, errors="student")
    assert build_model("garch", variance="ewma(0.94)") == sk.EWMA(0.94)
    assert build_model("ets", variance="constant", family="normal") == sk.ETS()
    expected = sk.ETS().with_transform(sk.Log()).with_variance(sk.GJR(season=True, errors="student"))
    assert build_model("ets", "log", "gjr(season=true)", "student") == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variance": "garhc"}, "Did you mean 'garch'"),
        ({"variance": "garch(p=0)"}, "p must be"),
        ({"variance": "ewma(94)"}, "decay must be"),
        ({"variance": "garch(season=7)"}, "season must be"),
        ({"variance": sk.ETS()}, "must be a variance model"),
        ({"family": "poisson"}, "normal or student"),
        ({"family": "studnet"}, "Did you mean 'student'"),
    ],
)
def test_invalid_variance_settings_raise(options, message):
    with pytest.raises(sk.InputError, match=message):
        sk.forecast(RETURNS, 1, model="ets", **options)
