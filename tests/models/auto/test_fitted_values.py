from datetime import datetime

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import skedast as sk
from skedast.models.auto import estimate

from support import make_noise, make_seasonal_series


def test_fitted_values_match_rolling_forecast_at_horizon_one():
    y = make_seasonal_series(150) + 0.5 * make_noise(150, 1).cumsum()
    expected = sk.Auto().rolling_forecast(y, 1, windows=12, step=1, season=12).columns()["mean"][:, 0]
    actual = sk.Auto().fit(y, season=12).fitted()["fitted"].to_numpy()[-12:]
    assert np.abs(actual - expected).mean() < 0.2 * np.abs(y[-12:] - expected).mean()


def test_fitted_values_of_naive_member_are_previous_values():
    y = 100 + make_noise(2500).cumsum()  # more than twice the context window
    assert_allclose(sk.Auto("naive").fit(y, season=1).fitted()["fitted"][6:], y[5:-1], rtol=1e-6)


def test_fitted_values_follow_clock_change():
    times = pl.datetime_range(datetime(2024, 3, 1), datetime(2024, 4, 5), "1h", time_zone="Europe/Paris", eager=True)
    truth = 100 + 20 * (times.dt.hour() == 9).to_numpy()
    fit = sk.Auto().fit(pl.DataFrame({"ds": times, "y": truth + make_noise(len(truth))}))
    assert_allclose(fit.fitted()["fitted"][-200:], truth[-200:], atol=2)  # 2 noise stds


def test_fitted_values_include_multiplicative_covariate_effect():
    deal = make_noise(300, 1) > 1
    truth = 100 * np.exp(np.arange(300) / 150) * (1 + deal)
    frame = pl.DataFrame({"ds": np.arange(300), "deal": deal, "y": truth * np.exp(0.02 * make_noise(300))})
    fitted = sk.Auto().fit(frame, known="deal", season=1).fitted()["fitted"]
    assert_allclose(fitted[50:], truth[50:], rtol=0.06)  # 3 noise stds


def test_fitted_values_up_to_level_shift_are_at_old_level():
    y = 100 + make_noise(200) + 50 * (np.arange(200) >= 120)
    assert_allclose(sk.Auto().fit(y, season=1).fitted()["fitted"][20:121], 100, atol=2)  # 2 noise stds


def test_volatility_matches_noise_std():
    volatility = sk.Auto().fit(100 + 3 * make_noise(400), season=1).volatility()["volatility"]
    assert volatility[100:].mean() == pytest.approx(3, rel=0.15)


@pytest.mark.parametrize("model", [sk.Auto(), sk.Auto().with_transform(sk.Log())], ids=["plain", "log"])
def test_notes_do_not_compute_summary_columns(model, monkeypatch):
    for name in ("compute_fitted_values", "measure_covariate_responses", "CausalFilter"):
        monkeypatch.delattr(estimate, name)
    assert model.fit(make_seasonal_series(60), season=12).notes == ()
