import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import signal, stats
from statsmodels.stats import diagnostic
from statsmodels.tsa import stattools

import skedast as sk

from support import (
    AIR_PASSENGERS_PATH,
    load_air_passengers,
    make_long_frame,
    make_noise,
    make_seasonal_series,
    replace_values,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
SERIES = {  # sorted by id, like the rows of a result
    "air": load_air_passengers(),
    "ar": signal.lfilter([1], [1, -0.5, -0.3], make_noise(300)),
    "long": 1e6 + make_noise(3_000, 1).cumsum(),
    "short": make_noise(25, 2),
    "varying": make_noise(200, 3) * np.linspace(1, 3, 200) * 1e-6,
}
PANEL = make_long_frame(SERIES)
TRENDS = {"none": "n", "constant": "c", "linear": "ct"}
PIPELINE = pl.read_csv(AIR_PASSENGERS_PATH.with_name("nist_alaska_pipeline.csv")).drop("batch")
ALL_TESTS = [sk.adf, sk.dickey_fuller, sk.kpss, sk.variance_ratio, sk.ljung_box, sk.jarque_bera, sk.white]
ALL_TESTS += [sk.breusch_pagan, sk.goldfeld_quandt, sk.arch_lm, sk.variance_by_season, sk.variance_break]


def assert_matches_peer(test, run_peer, *columns):
    actual = test.to_frame().select("statistic", "p_value", *columns).to_numpy()
    np.testing.assert_allclose(actual, [run_peer(y) for y in SERIES.values()], rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("trend", TRENDS)
@pytest.mark.parametrize(("lags", "criterion"), [(None, "aic"), (None, "bic"), (0, "aic"), (3, "aic")])
def test_adf_matches_statsmodels(trend, lags, criterion):
    def run_peer(y):
        result = stattools.adfuller(y, lags, TRENDS[trend], criterion if lags is None else None)
        return *result[:3], *result[4].values()

    test = sk.adf(PANEL, trend, lags, criterion)
    assert_matches_peer(test, run_peer, "lags", "critical_1", "critical_5", "critical_10")


@pytest.mark.parametrize("trend", ["constant", "linear"])
@pytest.mark.parametrize("lags", [None, 4])
def test_kpss_matches_statsmodels(trend, lags):
    assert_matches_peer(
        sk.kpss(PANEL, trend, lags), lambda y: stattools.kpss(y, TRENDS[trend], lags or "auto")[:3], "lags"
    )


def test_ljung_box_matches_statsmodels():
    assert_matches_peer(sk.ljung_box(PANEL, 8, 2), lambda y: diagnostic.acorr_ljungbox(y, [8], model_df=2).iloc[0])


def test_jarque_bera_matches_scipy():
    assert_matches_peer(sk.jarque_bera(PANEL), stats.jarque_bera)


def test_arch_lm_matches_statsmodels():
    assert_matches_peer(sk.arch_lm(PANEL, whiten=False), lambda y: diagnostic.het_arch(y / y.std())[:2])


def regress_on_time(y):
    design = sm.add_constant(np.arange(len(y)) / len(y))
    return sm.OLS(y / y.std(), design).fit().resid, design


def test_white_matches_statsmodels():
    assert_matches_peer(sk.white(PANEL, whiten=False), lambda y: diagnostic.het_white(*regress_on_time(y))[:2])


@pytest.mark.parametrize(("test", "expected"), [(sk.breusch_pagan, 1), (sk.variance_by_season, 11)])
def test_variance_test_frame_has_freedom_column(test, expected):
    assert test(AIR_PASSENGERS_PATH).to_polars()["freedom"].to_list() == [expected]


def test_breusch_pagan_matches_statsmodels():
    result = sk.breusch_pagan(PANEL, whiten=False)
    assert_matches_peer(result, lambda y: diagnostic.het_breuschpagan(*regress_on_time(y))[:2])


def test_goldfeld_quandt_matches_statsmodels():
    assert_matches_peer(
        sk.goldfeld_quandt(PANEL, whiten=False),
        lambda y: diagnostic.het_goldfeldquandt(*regress_on_time(y), alternative="two-sided")[:2],
    )


@pytest.mark.parametrize(
    ("test", "options", "expected"),
    [
        (sk.breusch_pagan, {}, (24.504761, 7.412644e-07)),
        (sk.breusch_pagan, {"studentised": False}, (38.996582, 4.245483e-10)),
        (sk.white, {}, (26.916989, 1.429059e-06)),
        (sk.goldfeld_quandt, {"alternative": "increasing"}, (6.634328, 1.314562e-10)),
    ],
)
def test_heteroskedasticity_test_on_pipeline_data_matches_r(test, options, expected):
    result = test(PIPELINE, target="field", known="lab", whiten=False, **options)
    assert (result.statistic, result.p_value) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("lags", "expected"),
    [(2, (2.5697997516, 0.0101757316, 1.2134835859)), (12, (-3.2028184793, 0.0013608973, 0.0305572034))],
)
def test_variance_ratio_matches_arch_package(lags, expected):  # arch 9.0.0
    result = sk.variance_ratio(np.log(load_air_passengers()), lags).to_frame()
    assert result.select("statistic", "p_value", "ratio").row(0) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("test", [sk.white, sk.breusch_pagan, sk.arch_lm, sk.variance_by_season, sk.variance_break])
def test_variance_test_on_random_walk_has_nominal_size(test):
    walks = make_long_frame(make_noise((400, 300)).cumsum(axis=1))
    # 0.05 within about 3 standard errors: sqrt(0.05 * 0.95 / 400) = 0.011.
    assert 0.015 < np.mean(test(walks, season=7).p_value < 0.05) < 0.08


def test_variance_break_locates_break():
    row = sk.variance_break(make_noise(400) * np.where(np.arange(400) < 250, 1, 4)).to_frame().row(0, named=True)
    assert row["rejected"]
    assert abs(row["break_at"] - 250) <= 8  # 2% of the series length


@pytest.mark.parametrize("test", ALL_TESTS)
def test_null_p_value_has_reason(test):
    with_missing = replace_values(make_seasonal_series(200), slice(5, None, 9), np.nan)
    series = [np.full(90, 0.1), [1.0], [1.0, 3.0, 2.0], [np.nan] * 4, np.arange(90.0), with_missing]
    table = test(make_long_frame(series), season=12).to_frame()
    assert table["status"].gather([0, 1, 3, 5]).to_list() == ["constant", "short", "failed", "ok"]
    assert table["p_value"].is_null().to_list() == (table["status"] != "ok").to_list()
    assert table.filter(pl.col("p_value").is_null())["reason"].str.len_chars().min() > 0


@pytest.mark.parametrize("test", ALL_TESTS)
def test_statistic_is_invariant_to_scale_within_panel(test):
    y = replace_values(make_seasonal_series(150, slope=0.1), [20, 70, 71], np.nan)
    statistics = test(make_long_frame([make_noise(400), y * 1e-9, y * 1e12]), season=12).statistic
    np.testing.assert_allclose(statistics[1:], test(y, season=12).statistic, rtol=1e-6)


def test_repr_states_null_hypothesis():
    assert "unit root" in repr(sk.adf(make_noise(50)))


def test_adf_with_unknown_trend_lists_valid_values():
    with pytest.raises(sk.InputError, match="'linear'"):
        sk.adf(make_noise(50), trend="ct")
