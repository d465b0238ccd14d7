import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from statsmodels.tsa.seasonal import MSTL, STL, seasonal_decompose

import skedast as sk

from support import (
    load_air_passengers,
    make_long_frame,
    make_noise,
    make_seasonal_series,
    make_varied_series,
    replace_values,
)

STATSMODELS_NAMES = {"trend": "trend", "season": "seasonal", "remainder": "resid"}


def assert_components_close(actual, expected):
    for name, peer_name in STATSMODELS_NAMES.items():
        assert_allclose(actual.columns[name], getattr(expected, peer_name), rtol=0, atol=1e-8)


@pytest.mark.parametrize("kind", ["additive", "multiplicative"])
@pytest.mark.parametrize("period", [12, 7])
def test_classical_decomposition_matches_statsmodels(kind, period):
    y = load_air_passengers()
    assert_components_close(sk.decompose(y, kind, season=period), seasonal_decompose(y, kind, period=period))


def test_multiplicative_decomposition_with_a_zero_falls_back_to_additive():
    y = replace_values(make_seasonal_series(), 9, 0)
    result = sk.decompose(make_long_frame([y]), "multiplicative", season=12)
    assert_components_close(result, seasonal_decompose(y, period=12))
    assert result.summary()["reason"][0].startswith("additive")


@pytest.mark.parametrize("robust", [False, True])
def test_stl_of_air_passengers_matches_statsmodels(robust):
    y = load_air_passengers()
    actual, expected = sk.stl(y, season=12, robust=robust), STL(y, 12, robust=robust).fit()
    assert_components_close(actual, expected)
    assert_allclose(actual.columns.get("weight", 1.0), expected.weights, atol=1e-8)


@pytest.mark.parametrize("seed", range(60))
def test_stl_with_random_length_and_windows_matches_statsmodels(seed):
    draw_integers = np.random.default_rng(seed).integers
    period, (seasonal_degree, trend_degree), outer = (
        int(draw_integers(2, 30)),
        draw_integers(2, size=2),
        int(draw_integers(3)),
    )
    # On a few cycles the fit is exact, and robustness weights then depend on rounding errors.
    length = int(draw_integers(6 * period if outer else 2 * period + 1, 20 * period))
    seasonal, trend, low_pass = (
        int(window) | 1 for window in (draw_integers(7, 30), *period + draw_integers(4, 200, 2))
    )
    y = make_seasonal_series(length, period, seed, slope=0.1)
    expected = STL(y, period, seasonal, trend, low_pass, seasonal_degree, trend_degree).fit(2, outer)
    windows = {"seasonal_window": seasonal, "trend_window": trend, "low_pass_window": low_pass}
    degrees = {"seasonal_degree": seasonal_degree, "trend_degree": trend_degree}
    assert_components_close(
        sk.stl(y, season=period, inner_passes=2, outer_passes=outer, **windows, **degrees), expected
    )


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.slow
def test_stl_of_long_series_matches_statsmodels(robust):
    y = make_seasonal_series(12_000, 7, slope=0.01)
    assert_components_close(sk.stl(y, season=7, robust=robust), STL(y, 7, robust=robust).fit())


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.slow
def test_stl_with_two_periods_matches_statsmodels_mstl(robust):
    y = make_seasonal_series(1_200, 24) + make_seasonal_series(1_200, 168, 1, swing=4)
    actual = sk.stl(y, season=[24, 168], robust=robust).columns
    expected = MSTL(y, periods=[24, 168], stl_kwargs={"robust": robust}).fit()
    assert_allclose(np.transpose([actual["season_24"], actual["season_168"]]), expected.seasonal, atol=1e-8)
    assert_allclose(actual["trend"], expected.trend, rtol=0, atol=1e-8)


@pytest.mark.parametrize("start", ["2024-03-20", "2024-10-15"])
def test_stl_uses_local_time_across_dst_change(start):
    times = pd.date_range(start, periods=500, freq="h", tz="Europe/Berlin")
    series = pd.Series(50.0 * (times.hour == 9) + 0.1 * make_noise(500), times)
    # 10 noise stds; a season misaligned by one hour leaves a remainder near 50.
    assert np.abs(sk.stl(series, season=24).columns["remainder"]).max() < 1


def test_robust_stl_assigns_outlier_to_remainder():
    y = make_seasonal_series(240)
    columns = sk.stl(replace_values(y, 100, y[100] + 500), season=12, robust=True).columns
    assert columns["weight"][100] == 0
    assert columns["remainder"][100] == pytest.approx(500, abs=4)  # 4 noise stds


@pytest.mark.parametrize("function", [sk.stl, sk.decompose])
def test_missing_values_have_no_remainder_and_preserve_the_season(function):
    y, missing = make_seasonal_series(240, slope=0.1), [20, 90, 91, 92, 150]
    complete, result = (
        function(y, season=12),
        function(make_long_frame([replace_values(y, missing, np.nan)]), season=12),
    )
    assert_allclose(result.columns["season"], complete.columns["season"], atol=1)  # 1 noise std, of an amplitude of 10
    assert np.isnan(result.columns["remainder"][missing]).all()
    assert result.summary()["status"][0] == "flagged"


@pytest.mark.parametrize("function", [sk.stl, sk.decompose])
def test_decomposition_in_panel_matches_single_series(function):
    series = make_varied_series()
    batch = function(make_long_frame(series), season=12).to_frame()
    for name, y in series.items():
        assert_allclose(function(y, season=12).columns["remainder"], batch.filter(unique_id=name)["remainder"])


def test_component_strengths_distinguish_trend_from_season():
    frame = make_long_frame([make_seasonal_series(240), make_seasonal_series(240, swing=0, slope=1)])
    seasonal, trending = sk.decompose(frame, season=12).summary().select("trend_strength", "season_strength").rows()
    assert seasonal[0] < 0.2
    assert seasonal[1] > 0.9
    assert trending[0] > 0.9
    assert trending[1] < 0.2


@pytest.mark.parametrize(
    "settings", [{"seasonal_window": 8}, {"seasonal_window": [7, 9]}, {"trend_degree": 2}, {"robust": "no"}], ids=str
)
def test_stl_invalid_settings_raise(settings):
    with pytest.raises(sk.InputError):
        sk.stl(make_seasonal_series(), season=12, **settings)


def test_histogram_counts_match_numpy():
    y = make_noise(500)
    result, (counts, edges) = sk.histogram(y, bins=13, start=100, before=400), np.histogram(y[100:400], 13)
    assert_array_equal(result.columns["count"], counts)
    assert_allclose(result.columns["low"], edges[:-1])
    expected = 300 * np.diff(stats.norm.cdf(edges, y[100:400].mean(), y[100:400].std()))
    assert_allclose(result.columns["expected"], expected)
    assert_array_equal(sk.histogram(y, bins=13, before=400, last=300).columns["count"], counts)


@pytest.mark.parametrize(
    ("family", "distribution"),
    [
        ("normal", stats.norm(50, 3)),
        ("student", stats.t(4)),
        ("poisson", stats.poisson(3)),
        ("negbin", stats.nbinom(2, 0.3)),
        ("gamma", stats.gamma(3)),
    ],
)
def test_histogram_suggests_the_generating_family(family, distribution):
    result = sk.histogram(make_long_frame(distribution.rvs((100, 400), random_state=0)))
    assert (result.summary()["family"] == family).mean() >= 0.9
    assert result.columns["expected"].sum() == pytest.approx(40_000, rel=0.02)  # measured: up to 0.5%
