import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import skedast as sk
from skedast.catalog import TRANSFORMS

from support import (
    load_air_passengers,
    make_long_frame,
    make_noise,
    make_seasonal_series,
    make_varied_series,
    replace_values,
)

AIR = load_air_passengers()
R_GUERRERO_LAMBDA = -0.2947155856
# The objective is quadratic at its minimum, so a tolerance of 1e-8 on it leaves an error of order 1e-4 in lambda.
LAMBDA_TOLERANCE = 1e-3
LARGE_LEVEL = 1e6 + 100 * np.exp(make_noise(100))
SKEWED = np.exp(0.6 * make_noise(200)) - 1.2


def estimate_lambda(transform, y, season=12):
    return transform.fit(y, season=season).mapping.parameters["lambda"][0]


@pytest.fixture(params=["log", "sqrt", "cbrt", "boxcox", "yeojohnson"])
def transform(request):
    return getattr(sk, TRANSFORMS[request.param])()


def test_box_cox_guerrero_lambda_matches_r():
    assert estimate_lambda(sk.BoxCox("guerrero"), AIR) == pytest.approx(R_GUERRERO_LAMBDA, abs=LAMBDA_TOLERANCE)


@pytest.mark.parametrize("y", [AIR, (5 + make_noise(300)) ** 2, replace_values(AIR, [3, 50], np.nan)])
def test_box_cox_likelihood_lambda_matches_scipy(y):
    assert estimate_lambda(sk.BoxCox("likelihood"), y) == pytest.approx(
        stats.boxcox(y[~np.isnan(y)])[1], abs=LAMBDA_TOLERANCE
    )


@pytest.mark.parametrize("true_power", [-0.5, 0.4, 1.6])
def test_box_cox_default_lambda_minimizes_guerrero_criterion_on_unit_interval(true_power):
    level = np.repeat(np.linspace(1, 8, 40), 12)
    y = level + 0.02 * level ** (1 - true_power) * make_noise(480)
    cycles = y.reshape(-1, 12)

    def compute_criterion(power):
        return stats.variation(cycles.std(axis=1, ddof=1) / cycles.mean(axis=1) ** (1 - power))

    expected = optimize.minimize_scalar(compute_criterion, bounds=(0, 1)).x
    assert estimate_lambda(sk.BoxCox(), y) == pytest.approx(expected, abs=LAMBDA_TOLERANCE)


@pytest.mark.parametrize("y", [AIR, SKEWED, -SKEWED])
def test_yeo_johnson_likelihood_lambda_matches_scipy(y):
    _, power = stats.yeojohnson(y / np.abs(y).mean())
    assert estimate_lambda(sk.YeoJohnson("likelihood"), y) == pytest.approx(power, abs=LAMBDA_TOLERANCE)


@pytest.mark.parametrize("y", [AIR, SKEWED, -SKEWED])
def test_yeo_johnson_forward_matches_scipy_on_scaled_values(y):
    expected, power = stats.yeojohnson(y / np.abs(y).mean())
    assert_allclose(sk.YeoJohnson(power=power).fit(y).forward().values, expected)


@pytest.mark.parametrize(("sign", "expected"), [(1, 0.4), (-1, 1.6)])
def test_yeo_johnson_default_lambda_stabilizes_variance(sign, expected):
    level = np.repeat(np.linspace(0.1, 1.9, 200), 12)
    y = level + 0.02 * (1 + level) ** 0.6 * make_noise(2_400)
    # 3 standard errors of the slope of log std on log(1 + level), from 200 cycles of 12 values.
    assert estimate_lambda(sk.YeoJohnson(), sign * y) == pytest.approx(expected, abs=0.15)


def test_yeo_johnson_default_lambda_is_bounded_below_by_zero():
    assert estimate_lambda(sk.YeoJohnson(), AIR) == 0


@pytest.mark.parametrize(
    ("fixed_transform", "expected"),
    [
        (sk.Log(), np.log(AIR)),
        (sk.Sqrt(), np.sqrt(AIR)),
        (sk.Cbrt(), np.cbrt(AIR)),
        (sk.BoxCox(power=-0.3), stats.boxcox(AIR / stats.gmean(AIR), -0.3)),
    ],
)
def test_forward_matches_formula(fixed_transform, expected):
    assert_allclose(fixed_transform.fit(AIR).forward().values, expected)


def test_inverse_restores_training_data(transform):
    frame = make_long_frame(make_varied_series() | {"constant": np.full(9, 3.0), "million": 1e6 + make_noise(50)})
    fit = transform.fit(frame, season=12)
    assert_allclose(fit.inverse(fit.forward()).values, fit.panel.values, rtol=1e-12, atol=1e-12)
    assert_allclose(fit.inverse(fit.to_frame()).values, fit.panel.values, rtol=1e-12, atol=1e-12)


def test_log_jacobian_matches_finite_differences(transform):
    fit = transform.fit(make_long_frame([AIR]), season=12)
    slopes = (
        fit.forward(make_long_frame([AIR + 1e-4])).values - fit.forward(make_long_frame([AIR - 1e-4])).values
    ) / 2e-4
    assert fit.summary()["log_jacobian"][0] == pytest.approx(np.log(slopes).sum())


def test_forward_of_new_values_uses_parameters_of_matching_series(transform):
    frame = make_long_frame(make_varied_series())
    fit = transform.fit(frame, season=12)
    is_new = (pl.col("unique_id") == "walk") & (pl.col("ds") > -5)
    assert fit.forward(frame.filter(is_new)).to_frame().equals(fit.to_frame().filter(is_new))


def test_forward_of_unknown_series_raises(transform):
    fit = transform.fit(make_long_frame(make_varied_series()), season=12)
    with pytest.raises(sk.InputError, match="not fitted to series 'other'"):
        fit.forward(make_long_frame({"other": AIR}))


@pytest.mark.parametrize("method", ["mild", "guerrero", "likelihood"])
def test_box_cox_lambda_is_bounded_at_large_level(method):
    assert -1 <= estimate_lambda(sk.BoxCox(method), LARGE_LEVEL) <= 2


@pytest.mark.parametrize("method", ["mild", "guerrero", "likelihood"])
def test_box_cox_forecast_stays_near_data_at_large_level(method):
    columns = sk.forecast(LARGE_LEVEL, 12, model="ets", transform=sk.BoxCox(method)).columns()
    # The values are within 100 exp(3) = 2,000 of 1e6.
    assert_allclose([*columns.values()], 1e6, rtol=0.002)


@pytest.mark.parametrize(
    "fixed_transform", [sk.BoxCox(power=-1), sk.BoxCox(power=2), sk.YeoJohnson(power=-1), sk.YeoJohnson(power=3)]
)
def test_inverse_is_finite_nondecreasing_function(fixed_transform):
    restored = fixed_transform.fit(AIR).inverse(np.linspace(-50, 50, 1_001)).values
    assert np.isfinite(restored).all()
    assert (np.diff(restored) >= 0).all()


def test_log_with_zeros_shifts_by_smallest_positive_value():
    y = np.array([0, 2, 5, 0, 3, 8, 4.0])
    fit = sk.Log().fit(make_long_frame([y]))
    assert_allclose(fit.forward().values, np.log(y + 2))
    assert fit.summary().select("shift", "status").row(0) == (2, "flagged")


@pytest.mark.parametrize("name", ["log", "sqrt", "boxcox"])
def test_single_negative_series_raises(name):
    with pytest.raises(sk.InputError, match="Use yeojohnson"):
        getattr(sk, TRANSFORMS[name])().fit(SKEWED)


@pytest.mark.parametrize("name", ["log", "sqrt", "boxcox"])
def test_negative_series_in_panel_is_untransformed(name):
    fit = getattr(sk, TRANSFORMS[name])().fit(make_long_frame([SKEWED, make_seasonal_series()]))
    assert_allclose(fit.forward().values[:200], SKEWED)
    assert fit.summary()["status"].to_list() == ["simplified", "ok"]


@pytest.mark.parametrize("transform_class", [sk.BoxCox, sk.YeoJohnson])
@pytest.mark.parametrize(("method", "message"), [(0.5, r"power=0\.5"), ("likelyhood", "Did you mean 'likelihood'")])
def test_invalid_method_raises_with_suggestion(transform_class, method, message):
    with pytest.raises(sk.InputError, match=message):
        transform_class(method)


@pytest.mark.parametrize("small_value", [1e-2, 1e-12, 1e-100])
def test_log_treats_near_zero_value_as_zero(small_value):
    y = 100 + 5 * make_noise(60)
    actual, expected = (
        sk.forecast(replace_values(y, 30, x), 6, model="ets", transform="log") for x in (small_value, 0)
    )
    # The inputs differ by at most 1e-2, which is 1e-4 of the level. The measured relative difference is 6e-7.
    assert_allclose(actual.columns()["mean"], expected.columns()["mean"], rtol=1e-4)
    # 1 standard deviation of the noise.
    assert_allclose(actual.columns()["mean"], 100, rtol=0.05)
    assert actual.summary()["status"][0] == "flagged"


def test_log_of_exponential_growth_is_not_shifted():
    assert sk.Log().fit(np.exp(np.arange(60) / 2 + make_noise(60) / 10)).mapping.parameters["shift"] == 0
