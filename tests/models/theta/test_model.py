import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from statsmodels.tsa.seasonal import seasonal_decompose

import skedast as sk

from support import (
    compute_forecast_columns,
    get_summary_row,
    load_air_passengers,
    make_noise,
    make_seasonal_series,
    preserve_trailing_nan,
    replace_values,
)

TRENDING = 200 + 0.8 * np.arange(50) + make_noise(50).cumsum() + 1.5 * make_noise(50, 1)


def compute_reference_means(y, alpha, theta, level, future_errors=()):
    """Fiorucci et al. (2016), with the trend line refitted at each step."""
    history, means = [], []
    for t, value in enumerate([*y, *future_errors]):
        slope, intercept = np.polyfit(np.arange(1, t + 1), history, 1) if t > 1 else (0, y[0])
        trend = (1 - alpha) ** t * intercept + (1 - (1 - alpha) ** (t + 1)) / alpha * slope
        means.append(level + (1 - 1 / theta) * trend)
        history.append(means[-1] + value if t >= len(y) else means[-1] if np.isnan(value) else value)
        level += alpha * (history[-1] - level)
    return np.array(means)


def fit_parameters(y, model="theta"):
    return [get_summary_row(y, model)[name] for name in ("alpha", "theta", "level")]


@pytest.mark.parametrize("y", [TRENDING, replace_values(TRENDING, [9, 10, 49], np.nan)], ids=["complete", "missing"])
@pytest.mark.parametrize("model", [sk.Theta(), sk.Theta(theta=2, alpha=0.3)], ids=["free", "fixed"])
def test_means_match_reference_recursion(y, model):
    expected = compute_reference_means(y, *fit_parameters(y, model), np.zeros(8))
    assert_allclose(model.fit(preserve_trailing_nan(y)).one_step_forecast.mean[3:50], expected[3:50])
    assert_allclose(compute_forecast_columns(y, 8, model)["mean"], expected[50:])


def compute_reference_covariance():
    estimates = fit_parameters(TRENDING)
    baseline = compute_reference_means(TRENDING, *estimates, np.zeros(8))[50:]
    response = np.array(
        [compute_reference_means(TRENDING, *estimates, impulse)[50:] - baseline + impulse for impulse in np.eye(8)]
    )
    return response.T @ response


def test_interval_widths_match_reference_impulse_response():
    result = compute_forecast_columns(TRENDING, 8, sk.Theta(calibrate=False))
    widths = result["hi_80"] - result["lo_80"]
    assert_allclose(widths / widths[0], np.sqrt(np.diag(compute_reference_covariance())))


def test_sample_path_covariance_matches_reference_impulse_response():
    covariance = np.cov(sk.forecast(TRENDING, 8, model=sk.Theta(calibrate=False)).sample(100_000)[0])
    # Monte Carlo error of 100,000 paths. The measured relative error is up to 1.2%.
    assert_allclose(covariance / covariance[0, 0], compute_reference_covariance(), rtol=0.04)


@pytest.mark.slow
def test_minimum_loss_matches_scipy():
    def compute_sse(point):
        return ((TRENDING - compute_reference_means(TRENDING, *point))[3:] ** 2).sum()

    best = optimize.minimize(compute_sse, [0.5, 2, 100], bounds=[(0.1, 0.99), (1, 1000), (None, None)])
    # The convergence tolerance on the loss is 2e-3 / 47 = 4e-5, relative.
    assert compute_sse(fit_parameters(TRENDING)) < best.fun * 1.0001


def test_fixed_parameters_are_kept():
    assert fit_parameters(TRENDING, "theta(theta=2, alpha=0.3)")[:2] == pytest.approx([0.3, 2])


@pytest.mark.parametrize(("shift", "kind"), [(0, "multiplicative"), (-300, "additive")])
def test_seasonal_adjustment_matches_classical_decomposition(shift, kind):
    y = load_air_passengers() + shift
    season = seasonal_decompose(y, kind, period=12).seasonal
    remove, restore = (np.divide, np.multiply) if shift == 0 else (np.subtract, np.add)
    expected = restore(compute_forecast_columns(remove(y, season), 12, "theta")["mean"], season[:12])
    assert_allclose(compute_forecast_columns(y, 12, "theta", 12)["mean"], expected)
    assert get_summary_row(y, "theta", 12)["model"] == f"Theta({kind} season)"


def test_white_noise_is_not_seasonally_adjusted():
    assert get_summary_row(make_seasonal_series(swing=0), "theta", 12)["model"] == "Theta"


def test_too_short_series_falls_back_to_naive():
    summary = get_summary_row(TRENDING[:8], "theta")
    assert (summary["model"], summary["status"]) == ("naive", "simplified")


@pytest.mark.parametrize("arguments", [{"theta": 0.5}, {"alpha": 0}, {"alpha": "high"}])
def test_invalid_parameters_raise(arguments):
    with pytest.raises(sk.InputError, match=next(iter(arguments))):
        sk.Theta(**arguments)
