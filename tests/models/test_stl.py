import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import skedast as sk
from skedast.core.registry import build_model

from support import (
    compute_forecast_columns,
    get_summary_row,
    make_long_frame,
    make_noise,
    make_seasonal_series,
    replace_values,
)


def make_seasonal_patterns(count, length, periods, seed=0):
    """Return random seasonal patterns (mean -100, std 5 per period), without and with standard normal noise."""
    generator, t = np.random.default_rng(seed), np.arange(length)
    truth = sum(5 * generator.standard_normal((count, period))[:, t % period] for period in periods) - 100
    return truth, truth + generator.standard_normal((count, length))


@pytest.mark.parametrize(
    ("periods", "length"), [([12], 48), ([12], 240), ([52], 156), ([24, 168], 700), ([7, 365], 1_100)], ids=str
)
@pytest.mark.slow
def test_residual_std_and_intervals_match_forecast_errors(periods, length):
    _, y = make_seasonal_patterns(200, length + 12, periods)
    fit = sk.STL().fit(make_long_frame(y[:, :length]), season=periods)
    result = fit.forecast(12).columns()
    errors = y[:, length:] - result["mean"]
    # The noise std is 1, and each estimated season adds a variance of about 1 / cycles. There are 2,400 errors.
    assert errors.std() < 1.35
    assert fit.residuals()["residual"].std() == pytest.approx(errors.std(), rel=0.1)
    assert 0.93 < (np.abs(errors) < result["hi_95"] - result["mean"]).mean() < 0.98


def test_two_seasonal_periods_are_forecast():
    truth, y = make_seasonal_patterns(1, 168 * 9, [24, 168])
    error = compute_forecast_columns(y[0, :-168], 168, "stl", [24, 168])["mean"] - truth[0, -168:]
    assert error.std() < 0.7  # averaging 8 cycles leaves at least 0.35
    assert get_summary_row(y[0], "stl", [24, 168])["model"].startswith("STL(24,168) + ETS(A,")


def test_season_of_white_noise_is_shrunk_toward_zero():
    summary = sk.STL().fit(make_long_frame(make_noise((50, 200))), season=52).summary()
    assert summary["share_52"].mean() < 0.15


def test_growing_seasonal_amplitude_is_tracked():
    t = np.arange(252)
    y = 100 + t / 4 * np.sin(t * np.pi / 6) + 0.3 * make_noise(252)
    assert get_summary_row(y[:240], "stl", 12)["drift_12"] > 0.9
    # The amplitude grows by 3 per cycle, and the forecast lags it. The measured error is up to 3.7.
    assert_allclose(compute_forecast_columns(y[:240], 12, "stl", 12)["mean"], y[240:], atol=4.5)


def test_only_period_with_two_cycles_or_fewer_is_dropped():
    row = get_summary_row(make_seasonal_series(300, 24), "stl", [24, 168])
    assert row["model"].startswith("STL(24) ")
    assert row["share_168"] is None
    assert "season" in row["reason"]


def test_later_origins_adapt_to_new_seasonal_pattern():
    y = np.append(make_seasonal_series(120), make_seasonal_series(240, seed=1, swing=-10))
    latest = sk.STL().rolling_forecast(y, 12, windows=20, season=12).columns()["mean"][-1]
    assert_allclose(latest, y[-12:], atol=4)  # the noise std is 1; the old pattern differs by up to 20


@pytest.mark.parametrize("robust", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("origin", [0, 1, 5, 6, 7, 24, 47, 70])
def test_values_after_origin_do_not_change_forecast(origin, robust):
    times = pd.date_range("2024-10-17", periods=300, freq="h", tz="Europe/Berlin")  # the clock changes at 243
    y = replace_values(make_seasonal_patterns(1, 300, [4, 24])[1][0], [50, 199, 225, 226], np.nan)
    before, after = (
        sk.STL(robust=robust).rolling_forecast(pd.Series(values, times), 4, windows=97, step=1, season=[4, 24])
        for values in (y, replace_values(y, slice(200 + origin, None), 1e4))
    )
    assert_array_equal(before.sample(5)[: origin + 1], after.sample(5)[: origin + 1])
    assert (before.columns()["mean"][origin + 1] != after.columns()["mean"][origin + 1]).all()


def test_one_step_forecast_equals_rolling_forecast():
    panel = sk.read(make_seasonal_patterns(1, 150, [12])[1][0], season=12)
    past = sk.STL().rolling_forecast(panel, 1, windows=50)
    one_step = past.fit.estimate.predict_one_step(panel).mean
    assert_allclose(one_step[100:], past.columns()["mean"][:, 0])
    assert_array_equal(one_step[:100], past.fit.one_step_forecast.mean)


def test_robust_fit_excludes_outlier_from_season():
    y = make_seasonal_series(252)
    with_outlier = replace_values(y[:240], 220, 300)
    robust, plain = (
        compute_forecast_columns(with_outlier, 12, sk.STL(robust=is_robust), 12)["mean"] - y[240:]
        for is_robust in (True, False)
    )
    assert robust.std() < 1.5 < plain.std()


@pytest.mark.parametrize("text", ["AAA", "seasonal_window=8", "seasonal_window=999", "robust=2"])
def test_invalid_stl_settings_raise(text):
    with pytest.raises(sk.InputError):
        build_model(f"stl({text})")
