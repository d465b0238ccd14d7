import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import skedast as sk

from support import (
    compute_forecast_columns,
    get_summary_row,
    load_air_passengers,
    make_long_frame,
    make_noise,
    make_seasonal_series,
)


def test_quantile_combination_is_weighted_average_of_members():
    actual, *members = (
        [*compute_forecast_columns(load_air_passengers(), 24, name, 12).values()]
        for name in ("ensemble(ets,theta, weights=3,1)", "ets", "theta")
    )
    assert_allclose(actual, np.average(members, axis=0, weights=[3, 1]))


def test_mixture_averages_member_probabilities():
    y, names = make_seasonal_series(swing=30) - 100, ["naive", "ets(calibrate=false)"]
    mixed = compute_forecast_columns(y, 12, sk.Ensemble(names, [0.3, 0.7], "mixture"), 12)
    members = [compute_forecast_columns(y, 12, name, 12) for name in names]
    for column, probability in {"lo_95": 0.025, "median": 0.5, "hi_80": 0.9}.items():
        cdfs = [norm.cdf(mixed[column], m["mean"], (m["hi_80"] - m["mean"]) / norm.ppf(0.9)) for m in members]
        assert_allclose(0.3 * cdfs[0] + 0.7 * cdfs[1], probability, atol=2e-3)  # measured: 8e-4


def test_learned_weights_differ_by_series():
    frame = make_long_frame({"season": make_seasonal_series(), "tiny": make_noise(7), "walk": make_noise(96).cumsum()})
    summary = sk.Ensemble(["naive", "seasonal-naive"], "learned", horizon=3).fit(frame, season=12).summary()
    season, tiny, walk = summary["weight_naive"]
    assert season < 0.1
    assert tiny == 0.5
    assert walk > 0.7
    assert_allclose(summary["weight_naive"] + summary["weight_seasonalnaive"], 1)


def test_summary_includes_member_parameters():
    both, ets, theta = (get_summary_row(load_air_passengers(), name, 12) for name in ("ensemble", "ets", "theta"))
    assert both["model"] == f"{ets['model']} + {theta['model']}"
    assert (both["ets_alpha"], both["theta_alpha"]) == (ets["alpha"], theta["alpha"])


@pytest.mark.parametrize("weights", ["equal", "learned"])
def test_member_without_covariate_support_does_not_dilute_effect(weights):
    frame = pl.DataFrame({"ds": range(100), "spend": make_noise(100, 1), "y": make_noise(100) + 8 * make_noise(100, 1)})
    fit = sk.Ensemble(["naive", "ets"], weights).fit(frame, known="spend")
    low, high = (fit.forecast(1, future=pl.DataFrame({"ds": [100], "spend": [x]})) for x in (0, 1))
    # 4 standard errors of 1 / sqrt(100).
    assert high.mean()["mean"][0] - low.mean()["mean"][0] == pytest.approx(8, abs=0.4)


@pytest.mark.parametrize("weights", ["equal", "learned"])
def test_past_covariates_without_supporting_member_raise(weights):
    frame = pl.DataFrame({"ds": range(100), "spend": make_noise(100, 1), "y": make_noise(100)})
    with pytest.raises(sk.InputError, match="only for the past"):
        sk.Ensemble(["naive", "ets"], weights).fit(frame, past="spend")


@pytest.mark.parametrize(
    "settings",
    [
        {"models": []},
        {"models": ["etz"]},
        {"weights": [1]},
        {"weights": [0, 0]},
        {"weights": [1, np.nan]},
        {"weights": [2, -1]},
        {"weights": "best"},
        {"combine": "mean"},
        {"windows": 0},
    ],
)
def test_invalid_ensemble_settings_raise(settings):
    with pytest.raises(sk.InputError):
        sk.Ensemble(**settings)
