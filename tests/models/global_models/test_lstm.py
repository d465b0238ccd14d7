import sys

import numpy as np
import pytest

import skedast as sk

from support import NEEDS_TORCH, make_long_frame, make_seasonal_series


def test_missing_pytorch_error_has_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(sk.InputError, match=r'pip install "skedast\[neural\]"'):
        sk.forecast(make_seasonal_series(20), 3, model="ets+lstm")


@pytest.fixture(scope="module")
def regime_forecasts():
    """Forecast a process that is a low-noise negative AR(1) after a positive value, and white noise otherwise."""
    shocks = np.random.default_rng(0).standard_normal((60, 150))
    y = shocks.copy()
    for t in range(1, 150):
        y[:, t] = np.where(y[:, t - 1] > 0, -0.8 * y[:, t - 1] + 0.3 * shocks[:, t], 2 * shocks[:, t])
    models = sk.ETS().with_residuals(sk.LSTM(lags=4, reach=1, epochs=12)), sk.ETS()
    hybrid, ets = (model.rolling_forecast(make_long_frame(y), 1, windows=20).columns() for model in models)
    return hybrid, ets, y[:, -20:].reshape(-1, 1), y[:, -21:-1].ravel() > 0


@NEEDS_TORCH
@pytest.mark.slow
def test_hybrid_learns_nonlinear_mean(regime_forecasts):
    hybrid, ets, truth, is_low_noise = regime_forecasts
    hybrid_error, ets_error = (np.abs(columns["median"] - truth)[is_low_noise].mean() for columns in (hybrid, ets))
    assert hybrid_error < 0.6 * ets_error


@NEEDS_TORCH
@pytest.mark.slow
def test_hybrid_learns_conditional_scale(regime_forecasts):
    hybrid, _, _, is_low_noise = regime_forecasts
    widths = hybrid["hi_80"] - hybrid["lo_80"]
    assert np.median(widths[is_low_noise]) < 0.5 * np.median(widths[~is_low_noise])  # the true ratio is 0.15


@NEEDS_TORCH
@pytest.mark.slow
def test_hybrid_coverage_is_near_nominal(regime_forecasts):
    hybrid, _, truth, _ = regime_forecasts
    coverage = ((hybrid["lo_80"] < truth) & (truth < hybrid["hi_80"])).mean()
    assert coverage == pytest.approx(0.8, abs=0.05)  # 4 binomial standard errors for 1,200 targets


@NEEDS_TORCH
@pytest.mark.slow
def test_fitted_weights_are_numpy_arrays():
    fit = sk.LSTM(epochs=1).fit(make_seasonal_series(200), season=12)
    assert {type(array) for array in fit.estimate.correction.learner.weights} == {np.ndarray}


@NEEDS_TORCH
@pytest.mark.slow
def test_fit_preserves_pytorch_global_state():
    import torch

    rng_state, thread_count = torch.get_rng_state(), torch.get_num_threads()
    sk.LSTM(epochs=1).fit(make_seasonal_series(200), season=12)
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert torch.get_num_threads() == thread_count
