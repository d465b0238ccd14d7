import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import skedast as sk

from support import AIR_PASSENGERS_PATH, load_air_passengers

PIPELINE_PATH = AIR_PASSENGERS_PATH.with_name("nist_alaska_pipeline.csv")
# NIST's certified coefficients, standard errors, and sigma, R^2 and F.
CERTIFIED = {
    "longley": (
        None,
        "-3482258.63459582 15.0618722713733 -0.035819179292591 -2.02022980381683 -1.03322686717359 "
        "-0.0511041056535807 1829.15146461355",
        "890420.383607373 84.9149257747669 0.0334910077722432 0.488399681651699 0.214274163161675 "
        "0.22607320006937 455.478499142212",
        "304.854073561965 0.995479004577296 330.285339234588",
    ),
    "pontius": (
        "x + x^2",
        "0.000673565789473684 7.32059160401003e-07 -3.16081871345029e-15",
        "0.000107938612033077 1.57817399981659e-10 4.86652849992036e-17",
        "0.000205177424076185 0.999999900178537 185330865.995752",
    ),
}


def make_heteroskedastic_frame(rows=200, seed=0):
    """y = 1 + 2 a - b, with a log variance of 1.5 a."""
    a, b, shocks = np.random.default_rng(seed).standard_normal((3, rows))
    return pd.DataFrame({"y": 1 + 2 * a - b + np.exp(0.75 * a) * shocks, "a": a, "b": b})


def get_statistics(result, *names):
    return tuple(result.summary()[name][0] for name in names)


@pytest.mark.parametrize("name", CERTIFIED)
def test_regression_matches_nist_certified_values(name):
    terms, *texts = CERTIFIED[name]
    result = sk.regress(AIR_PASSENGERS_PATH.with_name(f"nist_{name}.csv"), terms=terms)
    actual = [result.coefficients, result.standard_errors, get_statistics(result, "sigma", "r_squared", "f")]
    for values, text in zip(actual, texts, strict=True):
        assert_allclose(values, np.array(text.split(), float), rtol=1e-11)


@pytest.mark.parametrize(
    ("arguments", "weights", "expected"),
    [
        (("field", "lab"), None, [4.99367994, 0.73111106, 1.1256578, 0.02455195, 6.080924, 0.8931168]),
        (("field", "lab"), "lab^-1.5", [2.35233725, 0.80636259, 0.54312026, 0.02265364, 0.3645903, 0.9227419]),
        (("log(field)", "log(lab)"), None, [0.28138376, 0.88517543, 0.08092894, 0.02301714, 0.1682604, 0.933079]),
    ],
)
def test_pipeline_regression_matches_r(arguments, weights, expected):
    result = sk.regress(PIPELINE_PATH, *arguments, weights=weights)
    actual = [*result.coefficients, *result.standard_errors, *get_statistics(result, "sigma", "adjusted_r_squared")]
    assert_allclose(actual, expected, rtol=3e-7)  # R prints 7 digits


def test_robust_standard_errors_match_r():
    expected = [0.03120820255, 0.03150402151, 0.03176098878, 0.03232440989]
    actual = [sk.regress(PIPELINE_PATH, "field", "lab", covariance=f"HC{n}").standard_errors[1] for n in range(4)]
    assert_allclose(actual, expected, rtol=1e-9)
    result = sk.regress(np.arange(1, 145), np.log(load_air_passengers()), covariance="newey-west", lags=12)
    assert_allclose(result.standard_errors, [0.0268268007959, 0.0003218938039], rtol=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("covariance", ["classical", "HC0", "HC1", "HC2", "HC3", "newey-west"])
def test_weighted_least_squares_matches_statsmodels(covariance, intercept):
    frame = make_heteroskedastic_frame().assign(w=lambda frame: np.exp(-frame["a"]))
    design = sm.add_constant(frame[["a", "b"]]) if intercept else frame[["a", "b"]]
    kind = {"classical": "nonrobust", "newey-west": "HAC"}.get(covariance, covariance)
    settings = {"maxlags": 4} if kind == "HAC" else None
    peer = sm.WLS(frame["y"], design, frame["w"]).fit(cov_type=kind, cov_kwds=settings, use_t=True)
    result = sk.regress(frame, weights="w", covariance=covariance, intercept=intercept)
    expected = np.column_stack([peer.params, peer.bse, peer.tvalues, peer.pvalues, peer.conf_int()])
    assert_allclose(result.to_frame().drop(columns="term"), expected, rtol=1e-9)
    assert_allclose(get_statistics(result, "r_squared", "log_likelihood"), [peer.rsquared, peer.llf])
    intervals = peer.get_prediction(design[:9], weights=frame["w"][:9].to_numpy()).summary_frame()
    actual = result.predict(frame[:9])[["mean", "standard_error", "lo_95", "hi_95"]]
    assert_allclose(actual, intervals[["mean", "mean_se", "obs_ci_lower", "obs_ci_upper"]], rtol=1e-9)


def test_feasible_gls_is_fixed_point_of_mean_and_variance_regressions():
    frame = make_heteroskedastic_frame()
    result, design = sk.regress(frame, variance="a"), sm.add_constant(frame[["a", "b"]]).to_numpy()
    roots = np.sqrt(result.sample_weight)
    peer = sm.OLS(frame["y"] * roots, design * roots[:, None]).fit()
    squares = (peer.resid / roots) ** 2 / (1 - peer.get_influence().hat_matrix_diag)
    gamma = sm.GLM(squares, design[:, :2], sm.families.Gamma(sm.families.links.Log())).fit(tol=1e-12)
    assert_allclose([result.coefficients, result.standard_errors], [peer.params, peer.bse])
    # Feasible GLS is iterative. The measured relative difference of the slope is 7e-10.
    assert get_statistics(result, "variance_a", "status") == (pytest.approx(gamma.params.iloc[1], rel=1e-4), "ok")


def test_feasible_gls_intervals_are_calibrated_in_each_variance_tercile():
    train, test = make_heteroskedastic_frame(2_000), make_heteroskedastic_frame(20_000, seed=1)

    def compute_coverage(**options):
        intervals = sk.regress(train, **options).predict(test)
        return test["y"].between(intervals["lo_95"], intervals["hi_95"]).groupby(pd.qcut(test["a"], 3)).mean()

    # About 3 standard errors: 0.003 from 6,667 test rows, and 0.004 from a variance fitted on 2,000 rows.
    assert_allclose(compute_coverage(variance=True), 0.95, atol=0.015)
    assert compute_coverage().min() < 0.89


def test_level_variance_recovers_power_of_the_mean():
    x, shocks = np.linspace(1, 20, 4_000), np.random.default_rng(0).standard_normal(4_000)
    result = sk.regress(x, 5 * x * (1 + 0.1 * shocks), variance="level")
    assert get_statistics(result, "variance_level")[0] == pytest.approx(2, abs=0.1)  # 3 standard errors of 0.033
    intervals = result.predict(np.array([2.0, 40.0]))
    # About 4 standard errors of 2.6%, at x = 2 and 40.
    assert_allclose(intervals["hi_95"] - intervals["mean"], 1.96 * np.array([1, 20]), rtol=0.1)


def test_sample_weight_reproduces_fit_in_scikit_learn():
    from sklearn.linear_model import LinearRegression

    frame = make_heteroskedastic_frame().assign(ds=np.random.default_rng(0).permutation(200))
    result = sk.regress(frame, variance=True)
    peer = LinearRegression().fit(frame[["a", "b"]], frame["y"], sample_weight=result.sample_weight)
    assert_allclose([peer.intercept_, *peer.coef_], result.coefficients)
    assert result.sample_weight.mean() == pytest.approx(1)


@pytest.mark.parametrize("options", [{"covariance": "newey-west"}, {"variance": "a, level"}])
def test_shuffled_panel_matches_single_series_regressions(options):
    parts = {
        name: make_heteroskedastic_frame(rows, rows).assign(ds=range(rows)) for name, rows in [("p", 40), ("q", 333)]
    }
    frame = pd.concat(parts, names=["store"]).reset_index(0).sample(frac=1, random_state=0)
    result = sk.regress(frame, id="store", **options)
    for index, (name, part) in enumerate(parts.items()):
        single, rows = sk.regress(part, **options), (frame["store"] == name).to_numpy()
        assert_allclose(result.standard_errors[index], single.standard_errors, rtol=1e-12)
        for actual, expected in [
            (result.predict(frame), single.predict(part)),
            (result.residuals(), single.residuals()),
        ]:
            assert_allclose(actual[rows].drop(columns="store").sort_values("ds"), expected, rtol=1e-9)
    from_panel = sk.regress(sk.read(frame, id="store", known="a,b"), **options)
    pd.testing.assert_frame_equal(from_panel.to_frame(), result.to_frame())


@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_t_statistics_are_scale_invariant(unit):
    expected, scaled = (sk.regress(make_heteroskedastic_frame() * factor, variance="a, level") for factor in (1, unit))
    assert_allclose(scaled.to_frame()["t"], expected.to_frame()["t"], rtol=1e-6)


def test_missing_rows_and_collinear_terms_are_dropped_with_status():
    frame = make_heteroskedastic_frame().assign(flat=0.1, twice=lambda frame: 2 * frame["a"] + 1)
    frame.loc[3, "a"], frame.loc[7, "y"] = np.nan, np.inf
    result, expected = (
        sk.regress(frame, variance="a"),
        sk.regress(make_heteroskedastic_frame().drop([3, 7]), variance="a"),
    )
    assert_allclose(result.standard_errors, [*expected.standard_errors, np.nan, np.nan])
    assert get_statistics(result, "missing", "status") == (2, "simplified")
    assert np.flatnonzero(result.sample_weight == 0).tolist() == [3, 7]
    assert "2 left out" in repr(result)
    assert "redundant" in repr(result)


def test_categorical_term_is_dummy_encoded():
    frame = pl.DataFrame({"y": [1.0, 3, 10, 12, 20, 22], "kind": list("aabbcc")})
    result = sk.regress(frame)
    assert result.terms == ("intercept", "kind=b", "kind=c")
    assert_allclose(result.predict(pl.DataFrame({"kind": ["c", "a"]}))["mean"], [21, 2])


@pytest.mark.parametrize("options", [{"covariance": "hc3"}, {"variance": "level"}])
def test_degenerate_series_get_status_without_failing_others(options):
    parts = {
        "empty": make_heteroskedastic_frame().assign(y=np.nan),
        "exact": make_heteroskedastic_frame().assign(y=lambda f: 1 + f["a"]),
    }
    parts |= {"good": make_heteroskedastic_frame(), "one": make_heteroskedastic_frame()[:1]}
    result = sk.regress(pd.concat(parts, names=["unique_id"]).reset_index(0), **options)
    assert result.summary()["status"].tolist() == ["failed", "ok", "ok", "short"]
    assert np.isfinite(result.standard_errors[1:3]).all()
    assert np.isnan(result.standard_errors[[0, 3]]).all()
    assert result.predict()["mean"].isna().sum() == 200
    assert np.isfinite(result.sample_weight).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: sk.regress(f[["a", "b"]]), "`target`"),
        (lambda f: sk.regress(f, "y", "a + c"), "Unknown column 'c'"),
        (lambda f: sk.regress(f, "y", "a + y"), "both the target and a term"),
        (lambda f: sk.regress(f, "y", "log(a)"), r"row 2: log\(a\) is undefined"),
        (lambda f: sk.regress(f, weights="a"), "row 2: the weight is"),
        (lambda f: sk.regress(f, weights=[1, 2]), "200 rows"),
        (lambda f: sk.regress(f, weights=np.zeros(200)), "no row has"),
        (lambda f: sk.regress(f, weights=np.ones(200)).predict(f), "`weights`"),
        (lambda f: sk.regress(f, covariance="hc9"), "Unknown `covariance`"),
        (lambda f: sk.regress(f, lags=3), "newey-west"),
        (lambda f: sk.regress(f, covariance="newey-west", lags=10**9), "0 to 199"),
        (lambda f: sk.regress(f, terms=[], intercept=False), "no regressors"),
        (lambda f: sk.regress(f.assign(unique_id="p")).predict(f.assign(unique_id="q")), "'q' was not fitted"),
        pytest.param(lambda f: sk.regress(np.ones((3, 2_001)), np.ones(3)), "too many", marks=pytest.mark.slow),
    ],
)
def test_regress_invalid_input_raises(call, message):
    with pytest.raises(sk.InputError, match=message):
        call(make_heteroskedastic_frame())


def test_plot_uses_single_term_as_x_axis():
    upper, lower = sk.regress(PIPELINE_PATH, "field", "lab", variance="log(lab)").plot().axes
    assert lower.get_xlabel() == "lab"
    assert sorted(upper.lines[1].get_ydata()) == sorted(pl.read_csv(PIPELINE_PATH)["field"])


def test_regress_accepts_quoted_column_names():
    x = np.arange(1.0, 9.0)
    frame = pl.DataFrame({"y": 1 + 2 * x**2 + 3 * np.log(x + 1), "a + b": x, "price (usd)": x + 1})
    result = sk.regress(frame, terms="`a + b`^2 + log(price (usd))")
    assert_allclose(result.coefficients, [1, 2, 3])
