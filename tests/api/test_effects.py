"""`effects` on simulated data with known effects."""

import io
import sys

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import signal

import skedast as sk
from skedast.distributions.families import FAMILIES, sample_family

from support import make_growing_sales, make_noise, replace_values, to_float_matrix

SALES = make_growing_sales(730)[0]
T = np.arange(400)
X = make_noise(400, 1)
COUNTS = np.random.default_rng(0).poisson(np.exp(1 + 0.3 * X))


def fit_first_effect(frame, **options):
    return sk.effects(frame, **options).to_polars().row(0, named=True)


def make_frame(y, **covariates):
    return pl.DataFrame({"ds": np.arange(len(y)), "y": y, **covariates})


def simulate_family(family):
    t = np.arange(1_500)
    predictor = 1 + t / 1_000 + 0.5 * np.sin(t * np.pi / 6)
    mean = predictor if family in ("normal", "student") else np.exp(predictor)
    return sample_family(FAMILIES.index(family), np.random.default_rng(0), mean, 0.2 * np.exp(t / 1_500), 4.0)


def assert_calibrated(rows, true_values):
    estimate, low, high = (
        np.array([effect[name] for effect in rows]) / true_values for name in ("estimate", "lo_95", "hi_95")
    )
    # For 100 to 150 replicates, the coverage has a standard error near 0.02, and the std of the estimates near 7%.
    assert 0.9 <= np.mean((low < 1) & (high > 1)) <= 0.99
    assert abs(estimate.mean() - 1) < 0.05
    assert np.mean(high - low) < 1.3 * 3.92 * estimate.std()


@pytest.mark.parametrize("role_label", ["adds", "multiplies"])
@pytest.mark.slow
def test_default_intervals_are_calibrated_and_role_is_identified(role_label):
    frames, true_values = zip(*(make_growing_sales(365, seed, role_label) for seed in range(100)), strict=True)
    rows = [fit_first_effect(frame, target="sales", known="spend") for frame in frames]
    assert_calibrated(rows, true_values)
    assert np.mean([effect["acts"] == role_label for effect in rows]) > 0.9


@pytest.mark.slow
def test_intervals_are_calibrated_with_autocorrelated_residuals():
    def make_ar_noise(seed):
        return signal.lfilter([1], [1, -0.7], make_noise(400, seed))

    results = [
        sk.effects(
            make_frame(2 * make_ar_noise(seed) + make_ar_noise(seed + 500), x=make_ar_noise(seed)), mean="trend + x"
        )
        for seed in range(150)
    ]
    assert_calibrated([result.to_polars().row(0, named=True) for result in results], 2)
    assert "autocorrelated" in repr(results[0])


@pytest.mark.parametrize("family", FAMILIES)
def test_effects_selects_calibrated_generating_family(family):
    result = sk.effects(simulate_family(family), season=12)
    assert result.summary()["family"][0] == family
    assert_allclose(result.calibration(2)["pit_outside_95"], 0.05, atol=0.02)  # 2.5 standard errors for 750 values


@pytest.mark.parametrize("family", FAMILIES)
def test_spline_forecast_samples_from_requested_family(family):
    forecast = sk.forecast(simulate_family(family), 3, model="spline", family=family, season=12)
    assert forecast.summary()["model"][0] == f"spline, {family}"
    assert (forecast.sample(20) % 1 == 0).all() == (family in ("poisson", "negbin"))


def test_counts_with_some_fractions_get_count_family():
    frame = SALES.with_columns(pl.col("sales") + 0.05 * pl.col("spend"))
    result = sk.effects(frame, target="sales", known="spend")
    assert result.summary()["family"][0] == "negbin"
    assert result.to_frame()["lo_95"][0] < 0.15 < result.to_frame()["hi_95"][0]


def test_poisson_effect_with_wide_prior_matches_statsmodels():
    expected = sm.Poisson(COUNTS, sm.add_constant(X)).fit(disp=False).get_margeff()
    actual = fit_first_effect(make_frame(COUNTS, x=X), mean="multiply(x)", family="poisson", priors={"effect": 100})
    # The measured relative differences are 5e-8 for the estimate and 2.6e-3 for the bounds.
    assert actual["estimate"] == pytest.approx(expected.margeff[0], rel=1e-4)
    assert_allclose([actual["lo_95"], actual["hi_95"]], expected.conf_int()[0], rtol=5e-3)


def test_normal_effect_with_wide_prior_matches_ols():
    expected = sm.OLS(COUNTS, sm.add_constant(X)).fit().conf_int()[1]
    options = {"mean": "add(x)", "dispersion": "1", "family": "normal", "priors": "effect=100"}
    actual = fit_first_effect(make_frame(COUNTS, x=X), **options)
    assert_allclose([actual["lo_95"], actual["hi_95"]], expected, rtol=5e-4)  # measured: 5e-5


def test_narrow_prior_shrinks_effect_to_zero():
    # 5 prior stds; the measured estimate is 8e-4 in magnitude.
    assert abs(fit_first_effect(make_frame(COUNTS, x=X), mean="x", priors="effect=0.001")["estimate"]) < 0.005


def test_effects_scale_with_units_of_target_and_covariate():
    y = 50 + 2 * X + make_noise(400)
    expected, scaled = (sk.effects(make_frame(a * y, x=b * X), known="x").to_polars() for a, b in ((1, 1), (1e-9, 1e7)))
    assert_allclose(to_float_matrix(scaled) * 1e16, to_float_matrix(expected), rtol=1e-5)


def test_categorical_binary_and_spline_effects_are_recovered():
    shop, deal, code = np.array(["a", "b", "c"])[T % 3], make_noise(400, 2) > 1, T % 5 // 2
    y = 3 * (shop == "b") - 2 * (shop == "c") + 4 * deal + X + np.sin(2 * X) + 5 * (code == 1) + 0.1 * make_noise(400)
    frame = make_frame(y, shop=shop, deal=deal, code=code, **{"x (+)": X})
    result = sk.effects(frame, mean="shop + Deal + category(code) + spline(`x (+)`, 12)")
    expected = {"shop=b": 3, "shop=c": -2, "deal": 4, "code=1": 5, "code=2": 0, "x (+)": np.mean(1 + 2 * np.cos(2 * X))}
    # Noise of std 0.1 gives standard errors near 0.015.
    assert dict(result.to_frame().select("term", "estimate").rows()) == pytest.approx(expected, abs=0.05)
    curve = result.partial_dependence("x (+)")[1:-1]
    assert np.ptp((curve["estimate"] - curve["value"] - (2 * curve["value"]).sin()).to_numpy()) < 0.1
    assert_allclose(result.partial_dependence("shop")["estimate"].diff()[1:], [3, -5], atol=0.05)


def test_holiday_effect_is_recovered():
    is_christmas = SALES["date"].dt.strftime("%m-%d") == "12-25"
    frame = SALES.select("date", y=100 + make_noise(730) - 30 * is_christmas.to_numpy())
    actual = sk.effects(frame, mean="trend + holiday", holidays="US").to_frame()
    # 4 standard errors for 2 dates.
    assert actual.filter(term="holiday=Christmas Day")["estimate"][0] == pytest.approx(-30, abs=3)


TREND, SEASON, NOISE_STD = 20 + 5 * np.sin(T / 80), 3 * np.cos(T * np.pi / 6), 0.3 * np.exp(0.5 * X)


def fit_component_model(seed=31):
    frame = make_frame(TREND + SEASON + 2 * X + NOISE_STD * make_noise(400, seed), x=X)
    return sk.effects(frame, mean="trend + season(12) + add(x)", dispersion="x", family="normal")


@pytest.fixture(scope="module")
def component_fit():
    return fit_component_model()


@pytest.mark.slow
def test_component_intervals_cover_true_components():
    expected = {"trend": TREND + 2 * X.mean(), "season(12)": SEASON, "x": 2 * (X - X.mean()), "deviation": NOISE_STD}
    coverages = {name: [] for name in expected}
    for seed in range(2, 32):
        components = fit_component_model(seed).components()
        for name, values in expected.items():
            lower, upper = components.filter(component=name).select("lo_95", "hi_95").to_numpy().T
            coverages[name].append(np.mean((lower < values) & (upper > values)))
    assert_allclose(np.mean([*coverages.values()], axis=1), 0.95, atol=0.08)  # 2 standard errors for 30 replicates


def test_additive_components_sum_to_fitted_mean(component_fit):
    components = component_fit.components()
    total = sum(components.filter(component=name)["estimate"] for name in ("trend", "season(12)", "x"))
    assert_allclose(total, component_fit.fitted()["mean"])


def test_only_dispersion_covariate_has_importance_one(component_fit):
    assert component_fit.importances().filter(variable="x")["dispersion"][0] == 1


def test_plot_has_axes_for_fit_and_each_component(component_fit):
    assert len(component_fit.plot().axes) == 5


def test_degenerate_series_get_status_without_affecting_others():
    y = 50 + 2 * X + make_noise(400)
    frames = {
        "flat": make_frame(y, x=0 * X),
        "good": make_frame(y, x=replace_values(X, 7, np.nan)),
        "short": make_frame(y, x=X)[-3:],
    }
    frame = pl.concat(series.with_columns(unique_id=pl.lit(name)) for name, series in frames.items())
    result = sk.effects(frame.to_pandas(), known="x")
    actual = result.to_frame()
    assert actual["status"].tolist() == ["simplified", "ok", "short"]
    assert actual["estimate"].isna().tolist() == [True, False, True]
    assert actual["estimate"][1] == fit_first_effect(frames["good"], known="x")["estimate"]
    assert "Imputed missing values in 'x'" in repr(result)
    assert "x is constant" in repr(result)
    assert len(result.calibration()) == 10
    assert len(result.fitted()) == 800


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mean": "trend + spnd"}, "'spnd'.*Did you mean 'spend'"),
        ({"mean": "trnd + spend"}, "'trnd'.*Did you mean 'trend'"),
        ({"mean": "spend + flat"}, "'flat' is constant"),
        ({"mean": "spend + cents"}, "'cents' is collinear with 'spend'"),
        ({"mean": "trend + count"}, "'count' is collinear with 'trend'"),
        ({"mean": "season(7) + day"}, "'day=.*collinear with 'season"),
        ({"mean": "spline(day)"}, "needs numbers"),
        ({"mean": "sales"}, "is the target"),
        ({"target": "net", "family": "negbin"}, "never negative.*'net' is -[0-9]+ at 2022-01-03"),
        ({"family": "gamma"}, "positive values"),
        ({"family": "poisson", "dispersion": "trend"}, "no dispersion"),
        ({"family": "nbinom"}, "Unknown `family` 'nbinom'"),
        ({"dispersion": "add(spend)"}, "Only the mean"),
        ({"priors": "efect=1"}, "Did you mean 'effect'"),
        ({"priors": {"trend": -1}}, "'trend' must be a number"),
        ({"draws": 100}, 'method="nuts"'),
        ({"model": "ets"}, "spline or bart"),
        ({"target": "flat"}, "not all equal"),
    ],
)
def test_effects_invalid_input_raises(options, message):
    frame = SALES.with_columns(
        flat=3,
        cents=100 * pl.col("spend"),
        count=pl.int_range(730),
        day=pl.col("date").dt.strftime("%a"),
        net=pl.col("sales") - 50,
    )
    with pytest.raises(sk.InputError, match=message):
        sk.effects(frame, **{"target": "sales", "time": "date"} | options)


def test_nuts_without_nutpie_raises_install_hint(monkeypatch):
    monkeypatch.setitem(sys.modules, "nutpie.compiled_pyfunc", None)
    with pytest.raises(sk.InputError, match=r"skedast\[mcmc\]"):
        sk.Spline(method="nuts").fit(make_growing_sales(60)[0], target="sales")


@pytest.mark.slow
def test_spline_forecast_intervals_cover_growing_sales():
    frames = [make_growing_sales(428, seed)[0].with_columns(unique_id=seed) for seed in range(40)]
    history, actual = (pl.concat(frame[rows] for frame in frames) for rows in (slice(400), slice(400, None)))
    bounds = sk.forecast(history, 28, model="spline", target="sales", future=actual.drop("sales")).to_frame()
    # The standard error is 0.007 to 0.034, for 40 series of 28 correlated steps. The measured difference is 0.02.
    assert actual["sales"].is_between(bounds["lo_95"], bounds["hi_95"]).mean() == pytest.approx(0.95, abs=0.03)


def test_effects_command_output_matches_python(skedast, tmp_path):
    SALES.write_csv(file := tmp_path / "sales.csv")
    formulas = "--mean", "trend + season(7) + multiply(spend)", "--dispersion", "trend"
    status, output, messages = skedast("effects", file, *formulas, "--levels", "90", "--components", tmp_path / "c.csv")
    expected = sk.effects(SALES, mean=formulas[1], dispersion="trend", levels=90).to_frame()
    assert status == 0
    assert "family negbin" in messages
    assert pl.read_csv(io.StringIO(output)).equals(expected)
    assert expected.columns == ["term", "estimate", "lo_90", "hi_90", "acts", "status"]
    assert expected["acts"][0] == "multiplies"
    assert len(pl.read_csv(tmp_path / "c.csv")) == 6 * 730


def test_effects_command_with_unknown_term_exits_with_status_2(skedast, tmp_path):
    SALES.write_csv(file := tmp_path / "sales.csv")
    assert skedast("effects", file, "--mean", "seasn(7)")[0] == 2
