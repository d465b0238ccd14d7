import numpy as np
import pytest
from numpy.testing import assert_allclose

import skedast as sk

from support import (
    compute_forecast_columns,
    get_summary_row,
    load_air_passengers,
    make_noise,
    make_seasonal_series,
    replace_values,
)

# ets(AirPassengers) in R, which prints the seasonal states in reverse order.
R_SEASON = [0.8944, 0.7993, 0.9217, 1.0592, 1.2203, 1.2318, 1.1105, 0.9786, 0.9804, 1.011, 0.8869, 0.9059]
R_MODEL = sk.ETS(
    "MAdM", alpha=0.7096, beta=0.0204, gamma=1e-4, phi=0.98, level=120.9939, slope=1.7705, seasonal=R_SEASON[::-1]
)
R_LOG_LIKELIHOOD = -526.08
R_MEANS = [441.80, 434.12, 496.63, 483.24, 483.99, 551.02, 613.18, 609.36, 530.54, 463.03, 402.75, 451.97]


def test_log_likelihood_at_r_parameters_matches_r():
    actual = get_summary_row(load_air_passengers(), R_MODEL, 12)["log_likelihood"]
    assert actual == pytest.approx(R_LOG_LIKELIHOOD, abs=0.01)  # R's value has 2 decimals; measured: 0.002


def test_point_forecasts_at_r_parameters_match_r():
    # R's printed parameters are rounded. The measured relative difference is 8e-4.
    assert_allclose(compute_forecast_columns(load_air_passengers(), 12, R_MODEL, 12)["mean"], R_MEANS, rtol=1e-3)


def test_maximum_likelihood_is_at_least_that_of_r():
    assert get_summary_row(load_air_passengers(), "ets(MAdM)", 12)["log_likelihood"] >= R_LOG_LIKELIHOOD


def test_information_criterion_penalties_match_r():
    summary = get_summary_row(load_air_passengers(), "ets(MAdM)", 12)
    assert summary["aicc"] - summary["aic"] == pytest.approx(1400.638432 - 1395.166432)
    assert summary["bic"] - summary["aic"] == pytest.approx(1448.623072 - 1395.166432)


def test_average_false_uses_form_with_lowest_aicc():
    y, forms = load_air_passengers(), ["ANN", "AAA", "AAdA", "MNM", "MAA", "MAM", "MAdM"]
    best = min(forms, key=lambda form: get_summary_row(y, sk.ETS(form), 12)["aicc"])
    actual, expected = (compute_forecast_columns(y, 12, model, 12) for model in (sk.ETS(average=False), sk.ETS(best)))
    assert_allclose([*actual.values()], [*expected.values()])


def test_forms_are_averaged_by_akaike_weight():
    y = 100 + make_noise(60).cumsum() + make_noise(60, 1)
    aicc = np.array([get_summary_row(y, sk.ETS(form))["aicc"] for form in ("ANN", "AAN", "AAdN")])
    weights = np.exp(-aicc / 2) / np.exp(-aicc / 2).sum()
    means = [compute_forecast_columns(y, 5, sk.ETS(form))["mean"] for form in ("ANN", "AAN", "AAdN")]
    # The model subtracts exp(-5) = 0.007 from each of the three unnormalized weights.
    assert get_summary_row(y, "ets(AZN)")["weight"] == pytest.approx(weights.max(), abs=0.02)
    assert_allclose(compute_forecast_columns(y, 5, "ets(AZN)")["mean"], weights @ means, atol=0.005)  # measured: 6e-4


@pytest.mark.parametrize(
    "fixed",
    [
        {"alpha": 0.3},
        {"alpha": 0},
        {"alpha": 1},
        {"beta": 0.2},
        {"gamma": 0.9},
        {"phi": 0.5},
        {"level": 90},
        {"slope": 1},
    ],
    ids=str,
)
def test_fixed_parameter_is_kept_in_admissible_fit(fixed):
    summary = get_summary_row(load_air_passengers(), sk.ETS(**fixed), 12)
    assert {name: summary[name] for name in fixed} == pytest.approx(fixed)
    assert (summary["beta"] or 0) <= summary["alpha"] <= 1 - (summary["gamma"] or 0) + 1e-12


def test_smoothing_floor_widens_intervals_only_for_estimated_parameters():
    y = 100 + np.arange(40) + np.resize([1, -1], 40)
    assert get_summary_row(y, "ets(holt)")["alpha"] < 0.001
    psi = 5 / 40 + (5 / 40) ** 2 * np.arange(1, 16)
    for model, growth in [("ets(holt, calibrate=false)", np.sqrt(1 + psi @ psi)), ("ets(holt, alpha=0, beta=0)", 1)]:
        result = compute_forecast_columns(y, 16, model)
        widths = result["hi_95"] - result["lo_95"]
        assert widths[-1] / widths[0] == pytest.approx(growth)


def test_noiseless_seasonal_trend_is_extrapolated():
    t = np.arange(72)
    y = 50 + 2 * t + np.resize([5, -3, -8, 6], 72)
    assert_allclose([*compute_forecast_columns(y[:60], 12, "ets", 4).values()], np.tile(y[60:], (6, 1)), rtol=1e-6)


@pytest.mark.parametrize("period", [52, 168, 365])
def test_long_seasonal_pattern_is_recovered(period):
    pattern = np.resize(20 * make_noise(period, 1), 7 * period)
    y = 200 + pattern + make_noise(7 * period)
    # The noise alone gives a mean absolute error of 0.8, and 0.86 with a pattern estimated from 6 cycles.
    # The standard error of that mean is 0.09 for 52 steps.
    assert np.abs(compute_forecast_columns(y[:-period], period, "ets", period)["mean"] - y[-period:]).mean() < 1.2


def test_multiplicative_form_falls_back_to_additive_for_series_with_zero():
    summary = get_summary_row(replace_values(make_seasonal_series(), 5, 0), "ets(MAM)", 12)
    assert summary["model"].startswith("ETS(A,A,")
    assert summary["status"] == "simplified"


def test_infeasible_fixed_state_falls_back_to_naive():
    summary = get_summary_row(make_seasonal_series(), sk.ETS("MNN", level=-5))
    assert (summary["model"], summary["status"]) == ("naive", "simplified")


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"form": "MMM"}, "Unknown ETS form='MMM'"),
        ({"level": 1e200}, "`level` must be"),
        ({"alpha": 1.5}, "`alpha` must be"),
        ({"alpha": 0.1, "beta": 0.5}, "beta <= alpha"),
        ({"form": "ANN", "phi": 0.9}, "does not have every parameter"),
        ({"seasonal": [1, 2]}, "season is A or M"),
        ({"form": "ANA", "seasonal": [1, 2]}, r"period \(12\), got 2"),
    ],
)
def test_invalid_parameters_raise(parameters, message):
    with pytest.raises(sk.InputError, match=message):
        sk.ETS(**parameters).fit(make_seasonal_series(), season=12)


def test_seasonal_form_raises_without_period():
    with pytest.raises(sk.InputError, match="`season`"):
        sk.ETS("holt-winters").fit(make_seasonal_series())


@pytest.mark.parametrize(("length", "limit"), [(20, 0.2), (50, 0.5)])
def test_beta_is_capped_on_short_series_only_for_automatic_trend(length, limit):
    y = 1_000 + np.random.default_rng(0).normal(1, size=length).cumsum().cumsum()
    automatic, specified = get_summary_row(y, sk.ETS("AZN")), get_summary_row(y, sk.ETS("AAN"))
    assert automatic["beta"] / automatic["alpha"] == pytest.approx(limit)
    assert specified["beta"] / specified["alpha"] > 0.8


@pytest.mark.parametrize("length", [108, 120, 144])
def test_holt_winters_likelihood_is_at_least_that_of_parameter_grid(length):
    """These samples have a second optimum at alpha=1, which is 10 to 45 units of log-likelihood worse."""
    y = load_air_passengers()[:length]
    grid = [
        get_summary_row(y, sk.ETS("AAA", alpha=alpha, beta=0.001, gamma=fraction * (1 - alpha)), 12)["log_likelihood"]
        for alpha in (0.1, 0.25, 0.5, 0.99)
        for fraction in (0.01, 0.5, 0.99)
    ]
    assert get_summary_row(y, "ets(holt-winters)", 12)["log_likelihood"] >= max(grid)
