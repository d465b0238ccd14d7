import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import skedast as sk

from support import make_long_frame, make_noise, make_seasonal_series, replace_values

Y = make_seasonal_series(120, slope=0.5) * np.exp(np.arange(120) / 80)


def test_forward_standardizes_by_preceding_window():
    windows = [Y[max(t - 12, 0) : t] for t in range(6, 120)]
    expected = [(y - window.mean()) / window.std(ddof=1) for y, window in zip(Y[6:], windows, strict=True)]
    scores = sk.VolatilityScale(12).fit(Y).forward().values
    assert np.isnan(scores[:6]).all()
    assert_allclose(scores[6:], expected)


def test_forward_is_causal():
    modified = replace_values(Y, slice(70, None), 1e6)
    assert_array_equal(*(sk.VolatilityScale(12).fit(y).forward().values[:70] for y in (Y, modified)))


@pytest.mark.parametrize("y", [Y, replace_values(Y, [2, 50, 51], np.nan), replace_values(Y, slice(30, 60), 5.0)])
def test_inverse_restores_training_data(y):
    fit = sk.VolatilityScale(12).fit(y)
    assert_allclose(fit.inverse(fit.forward()).values, y, rtol=1e-9)


def test_new_values_are_transformed_from_training_data():
    frame = make_long_frame([Y])
    fit = sk.VolatilityScale(12).fit(frame[:100])
    scores = fit.forward(frame[100:])
    assert_allclose(scores.values, sk.VolatilityScale(12).fit(frame).forward().values[100:])
    assert_allclose(fit.inverse(scores).values, Y[100:])


def test_forecast_rolls_mean_with_fixed_std():
    score = (Y[-1] - Y[-13:-1].mean()) / Y[-13:-1].std(ddof=1)
    path = list(Y)
    for _ in range(30):
        path.append(np.mean(path[-12:]) + score * Y[-12:].std(ddof=1))
    result = sk.Naive().with_transform(sk.VolatilityScale(12)).fit(Y).forecast(30).columns()
    assert_allclose(result["median"][0], path[120:])


@pytest.mark.parametrize("model", [sk.ETS(), sk.Trees(log=False)], ids=["ets", "trees"])
@pytest.mark.slow
def test_interval_widths_track_variance_change(model):
    stds = np.where(np.arange(40) % 2, 4.0, 1.0)[:, None]
    y = make_noise(40 * 220).reshape(40, -1) * np.where(np.arange(220) < 190, 2.0, stds)
    scaled = model.with_transform(sk.VolatilityScale(24))
    columns = scaled.rolling_forecast(make_long_frame(y), 1, windows=2, step=30).columns()  # fitted before the change
    ratios = (columns["hi_95"] - columns["lo_95"])[1::2] / (2 * 1.96 * stds)
    # The 97.5% quantile of t with 23 df is 1.05 times the normal one. A std from 24 values has a relative error of
    # 0.15, so the mean over 20 series has 0.033. The tolerance is 4.5 of those; the measured difference is 0.07.
    assert_allclose([ratios[::2].mean(), ratios[1::2].mean()], 1.05, atol=0.15)


@pytest.mark.parametrize("window", [1, 2.5, 10**6, "a"])
def test_invalid_window_raises(window):
    with pytest.raises(sk.InputError, match="window"):
        sk.VolatilityScale(window)
