"""The dependence across series, on random walks whose increments have a known joint distribution."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.signal import lfilter

import skedast as sk
from skedast.distributions.dependence.regimes import compute_regime_loadings

from support import make_long_frame


def draw_equicorrelated(count, length, correlation, seed=0):
    draws = np.random.default_rng(seed).normal(size=(count + 1, length))
    return correlation**0.5 * draws[0] + (1 - correlation) ** 0.5 * draws[1:]


def forecast_walks(increments, horizon=1):
    return sk.forecast(make_long_frame([1_000 + row.cumsum() for row in increments]), horizon, model="naive", season=1)


def get_last_std(aggregate):
    return aggregate.volatility()["volatility"][-1]


def compute_sum_std(count, correlation):
    return (count + count * (count - 1) * correlation) ** 0.5


@pytest.mark.parametrize("horizon", [1, 10])
def test_portfolio_value_at_risk_matches_normal_theory(horizon):
    returns = make_long_frame(draw_equicorrelated(5, 2_000, 0.6))
    portfolio = sk.ConstantVariance().fit(returns).forecast(horizon).aggregate().total(20_000)
    expected = stats.norm.ppf(0.99) * compute_sum_std(5, 0.6) * horizon**0.5
    assert portfolio.value_at_risk(99)["value_at_risk_99"].item() == pytest.approx(expected, rel=0.08)


def test_independent_series_stay_uncorrelated():
    paths = forecast_walks(draw_equicorrelated(30, 100, 0)).sample(10_000)[:, 0]
    assert np.abs(np.corrcoef(paths) - np.eye(30)).max() < 0.1  # sample correlations reach 0.3


def test_weak_correlations_determine_variance_of_large_sum():
    total = forecast_walks(draw_equicorrelated(300, 200, 0.01)).aggregate(paths=2_000)
    assert get_last_std(total) == pytest.approx(compute_sum_std(300, 0.01), rel=0.15)  # twice that of independence


def test_small_groups_of_static_covariate_get_their_correlation():
    generator, groups = np.random.default_rng(0), np.arange(400) // 4
    increments = 0.5**0.5 * (generator.normal(size=(100, 60))[groups] + generator.normal(size=(400, 60)))
    frame = make_long_frame(1_000 + increments.cumsum(axis=1)).with_columns(item=np.repeat(groups, 60))
    items = sk.forecast(frame, 1, model="naive", season=1, static="item").aggregate("item", paths=500)
    assert items.volatility()["volatility"].mean() == pytest.approx(compute_sum_std(4, 0.5), rel=0.06)


def test_persistent_common_error_correlates_later_steps():
    generator, lags = np.random.default_rng(0), np.abs(np.subtract.outer(*[np.arange(8)] * 2))
    common = 0.15 * lfilter([1], [1, -0.8], generator.normal(size=1_500))
    paths = forecast_walks(generator.normal(size=(40, 1_500)) + common, 8).sample(4_000)[:, -1]
    common_variance = 0.15**2 * (0.8**lags).sum() / (1 - 0.8**2)
    expected = common_variance / (common_variance + 8)  # 0.23; that of one-step errors is 0.06
    assert np.corrcoef(paths)[np.triu_indices(40, 1)].mean() == pytest.approx(expected, abs=0.06)


def test_common_bias_widens_total():
    total = forecast_walks(draw_equicorrelated(100, 200, 0) + 0.1, 6).aggregate(paths=2_000)
    assert get_last_std(total) == pytest.approx(np.hypot((100 * 6) ** 0.5, 100 * 6 * 0.1), rel=0.25)


def test_negative_correlation_narrows_sum():
    increments = draw_equicorrelated(2, 1_000, 0.8) * [[1], [-1]]
    assert get_last_std(forecast_walks(increments).aggregate()) == pytest.approx(0.4**0.5, rel=0.12)


def test_short_series_get_correlation_from_overlap():
    increments = draw_equicorrelated(6, 600, 0.6)
    paths = forecast_walks([*increments[:3], *increments[3:, -150:]]).sample(10_000)[:, 0]
    assert np.corrcoef(paths)[:3, 3:].mean() == pytest.approx(0.6, abs=0.1)


def test_series_without_errors_gets_correlation_of_panel():
    increments = draw_equicorrelated(9, 400, 0.6)
    paths = forecast_walks([*increments[:8], increments[8, -2:]]).sample(10_000)[:, 0]
    assert np.corrcoef(paths)[8, :8].mean() == pytest.approx(0.6, abs=0.1)


def test_recent_correlation_outweighs_older():
    increments = np.c_[draw_equicorrelated(10, 800, 0.1), draw_equicorrelated(10, 150, 0.7, seed=1)]
    assert np.corrcoef(forecast_walks(increments).sample(10_000)[:, 0])[0, 1:].mean() > 0.55  # 0.2 over all times


def test_sum_of_sparse_counts_has_variance_of_history():
    counts = stats.poisson.ppf(stats.norm.cdf(draw_equicorrelated(30, 400, 0.3)), 0.3)
    total = sk.forecast(make_long_frame(counts), 1, season=1).aggregate(paths=4_000)
    assert get_last_std(total) == pytest.approx(counts.sum(axis=0).std(), rel=0.2)  # 2.5 times that of independence


def test_common_scale_gives_joint_tails():
    scales = np.random.default_rng(1).chisquare(4, 2_000) ** -0.5
    forecast = sk.ConstantVariance().fit(make_long_frame(draw_equicorrelated(5, 2_000, 0) * scales)).forecast(1)
    is_extreme = np.abs(stats.zscore(forecast.sample(40_000)[:, 0], axis=1)) > stats.norm.ppf(0.975)
    assert is_extreme[1:, is_extreme[0]].mean() == pytest.approx(0.24, abs=0.06)  # of t(4); 0.05 if independent


def test_each_series_keeps_its_distribution_over_steps():
    generator = np.random.default_rng(0)
    common = lfilter([1], [1, -0.7], generator.normal(size=400))
    forecast = forecast_walks(generator.normal(size=(6, 400)) + 0.5 * common, 6)
    increments = np.diff(forecast.sample(20_000)[0], axis=0) / forecast.volatility()["volatility"][0]
    assert_allclose(np.cov(increments), np.eye(5), atol=0.04)


def test_series_that_ends_earlier_is_aligned_by_date():
    frame = make_long_frame(1_000 + draw_equicorrelated(2, 500, 0.9).cumsum(axis=1))
    frame = frame.filter((pl.col("unique_id") == "s00000") | (pl.col("ds") <= -2))
    late, early = np.diff(sk.forecast(frame, 4, model="naive", season=1).sample(5_000), axis=1)
    # The increments are those at times 2 to 4, and at times 0 to 2.
    assert_allclose(np.corrcoef(late[0], early)[0, 1:], [0, 0, 0.9], atol=0.06)


def test_rolling_paths_read_no_later_value():
    walks = 1_000 + draw_equicorrelated(20, 80, 0.5).cumsum(axis=1)
    expected, actual = (
        sk.Naive().rolling_forecast(make_long_frame(values), 5, windows=2, season=1).sample(10)[::2]
        for values in (walks, np.c_[walks[:, :70], walks[::-1, 70:]])
    )
    assert_array_equal(actual, expected)


def test_plain_forecast_and_total_estimate_no_copula(monkeypatch):
    monkeypatch.delattr("skedast.distributions.dependence.panel_dependence.PanelDependence.get_copula")
    forecast = forecast_walks(draw_equicorrelated(3, 50, 0.5), 2)
    assert (len(forecast.to_frame()), len(forecast.total().to_frame())) == (6, 3)


def forecast_daily_panel(values, horizon=4):
    return sk.forecast(make_long_frame(values), horizon, season=7)


@pytest.mark.parametrize("is_common", [True, False])
def test_sum_of_spiky_series_has_the_standard_deviation_of_its_history(is_common):
    generator = np.random.default_rng(0)
    is_spike = generator.random((1 if is_common else 12, 300)) < 0.04
    values = 100 + generator.normal(0, 3, (12, 300)) + is_spike * generator.gamma(9, 15, (12, 300))
    std = get_last_std(forecast_daily_panel(values).aggregate(paths=4_000))
    assert std == pytest.approx(values.sum(axis=0).std(), rel=0.3)


def test_series_with_simultaneous_outage_recover_together():
    values = np.random.default_rng(0).normal(100, 5, (12, 150))
    values[:, -3:] = 0
    is_recovered = forecast_daily_panel(values).sample(1_000)[:, -1] > 50
    assert np.corrcoef(is_recovered).min() > 0.5


def test_regime_loadings_select_only_series_with_simultaneous_large_errors():
    errors = np.random.default_rng(0).normal(size=(2_000, 100)).astype(np.float32)
    errors[:100, -3:-1] = -4
    loadings = compute_regime_loadings(errors)
    correlations = loadings[1:] @ loadings[0]
    assert correlations[:99].mean() > 0.8
    assert correlations[99:].mean() < 0.1


def test_effect_errors_of_identical_series_are_identical():
    generator = np.random.default_rng(0)
    history = make_long_frame([generator.normal(size=60).cumsum()] * 2)
    history = history.with_columns(price=np.tile(generator.normal(size=60), 2))
    future = pl.DataFrame({"unique_id": ["s00000", "s00001"], "ds": [1, 1], "price": [30.0, 30.0]})
    paths = sk.forecast(history, 1, model="arima", season=1, future=future).sample(1_000)[:, 0]
    assert np.corrcoef(paths)[0, 1] > 0.9


@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_joint_paths_of_scaled_series_are_scaled(unit):
    noise = np.random.default_rng(1).standard_normal((6, 200))
    values = 100 + noise[0] + noise[1:]
    expected, actual = (sk.forecast(make_long_frame(values * x), 4, model="naive").sample(20) for x in (1, unit))
    assert_allclose(actual / unit, expected, rtol=1e-4)
