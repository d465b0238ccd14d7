import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import skedast as sk

from support import make_noise, make_seasonal_series, replace_values

SPEND, WEATHER = 10 + make_noise(126, 1), np.random.default_rng(2).choice(["dry", "snow", "wet"], 126)
SALES = make_seasonal_series(126, slope=0.5) + 4 * SPEND - 20 * (WEATHER == "snow")
FRAME = pl.DataFrame({"ds": range(126), "y": SALES, "spend": SPEND, "weather": WEATHER})


def forecast_holdout(frame, model="ets", **options):
    return sk.forecast(frame[:120], 6, model=model, future=frame[120:].drop("y"), season=12, **options)


@pytest.mark.parametrize("shock_std", [0, 0.5])
def test_effects_and_errors_match_dense_generalized_least_squares(shock_std):
    terms = np.array([SPEND, WEATHER == "snow", WEATHER == "wet"])
    y = [4, -20, 3] @ terms + make_noise(126) + shock_std * make_noise(126, 3).cumsum() - 50
    estimate = sk.Theta().fit(FRAME.with_columns(y=y), known="spend,weather").estimate
    theta = 1 - estimate.effect_uncertainty.smoothing_rates[0]
    root = np.linalg.cholesky((1 + theta**2) * np.eye(125) - theta * (np.eye(125, k=1) + np.eye(125, k=-1)))
    design = np.linalg.solve(root, np.column_stack([*np.diff(terms), np.ones(125)]))
    expected, (rss,), *_ = np.linalg.lstsq(design, np.linalg.solve(root, np.diff(y)))
    factor = estimate.effect_uncertainty.factors[0]
    assert_allclose(estimate.effects.coefficients[0], expected[:3])
    assert_allclose(factor @ factor.T, rss / 121 * np.linalg.inv(design.T @ design)[:3, :3])


@pytest.mark.parametrize("transform", [None, "sqrt"])
def test_forecast_and_paths_follow_future_covariates(transform):
    result = forecast_holdout(FRAME, transform=transform)
    assert_allclose(result.columns()["mean"][0], SALES[120:], atol=6)  # the snow effect is 20; measured: 4.5
    assert_allclose(result.sample(2_000)[0].mean(axis=1), result.columns()["mean"][0], atol=0.15)  # measured: 0.03


def test_new_future_covariates_shift_forecast_by_effect():
    before = forecast_holdout(FRAME, sk.Naive().with_covariates())
    after = before.fit.forecast(6, future=FRAME[120:].drop("y").with_columns(pl.col("spend") + 1))
    assert_allclose(after.columns()["mean"] - before.columns()["mean"], before.summary()["effect_spend"][0])


def test_constant_and_collinear_covariates_are_dropped():
    result = forecast_holdout(FRAME.with_columns(flat=1.5, twice=2 * pl.col("spend")))
    assert result.summary().select("effect_flat", "effect_twice", "status").row(0) == (None, None, "simplified")
    assert_allclose(result.columns()["mean"], forecast_holdout(FRAME).columns()["mean"])


def test_missing_covariate_values_drop_no_observations():
    summary = forecast_holdout(FRAME.with_columns(spend=replace_values(SPEND, [10, 50, 51], np.nan))).summary()
    assert summary["observed"][0] == 120
    # About 4 standard errors of 1 / sqrt(120). The measured error is 0.21.
    assert summary["effect_spend"][0] == pytest.approx(4, abs=0.4)


def test_rolling_forecast_reads_covariates_from_history():
    rolling = sk.ETS().rolling_forecast(FRAME, 6, windows=1, known="spend,weather", season=12)
    assert_allclose(rolling.columns()["hi_80"], forecast_holdout(FRAME).columns()["hi_80"])


@pytest.mark.parametrize("model", ["ets", "theta", "stl"])
@pytest.mark.parametrize("is_percent", [True, False])
def test_promotion_effect_has_true_form_and_size(model, is_percent):
    t, promotion = np.arange(156), np.random.default_rng(3).random(156) < 0.2
    base = 100 * np.exp(0.012 * t + 0.2 * np.sin(t * np.pi / 6) + 0.015 * make_noise(156))
    effect = 0.3 * base if is_percent else np.full(156, 80.0)
    frame = pl.DataFrame({"ds": t, "y": base + effect * promotion, "promotion": promotion})
    fit = sk.forecast(frame[:144], 12, model=model, future=frame[144:].drop("y"), season=12).fit
    off, on = (
        fit.forecast(12, future=pl.DataFrame({"ds": t[144:], "promotion": is_on})).columns()["mean"][0]
        for is_on in (False, True)
    )
    # The effect is estimated from about 29 promotions with 1.5% noise. The measured error is up to 1.1%.
    assert_allclose(on / off - 1 if is_percent else on - off, 0.3 if is_percent else 80, rtol=0.04)
    assert (fit.summary()["effect_promotion"][0] is None) == is_percent
    if model != "stl":  # its seasonality is additive
        assert_allclose(off, base[144:], rtol=0.1)  # measured: up to 7%


def test_event_effect_is_recovered():
    days = pl.date_range(pl.date(2024, 1, 1), pl.date(2024, 7, 25), eager=True)
    frame = pl.DataFrame({"ds": days, "y": make_noise(len(days)) + 30 * (np.arange(len(days)) % 20 == 3)})
    result = sk.forecast(frame[:200], 7, model="theta", events=pl.DataFrame({"ds": days[3::20]}))
    assert_allclose(result.columns()["mean"][0], 30 * (np.arange(7) == 3), atol=1.5)  # 4.7 standard errors, 10 events


@pytest.mark.parametrize("model", ["naive", "seasonal-naive", "drift"])
def test_baseline_model_with_covariates_raises_with_valid_models(model):
    with pytest.raises(sk.InputError, match="Set `model` to one of arima, auto, "):
        forecast_holdout(FRAME, model)


def fit_price_response(model):
    """Fit a series whose price, about 0.03, has an elasticity of -2."""
    price = np.random.default_rng(4).uniform(0.02, 0.04, 150)
    y = 500 * np.exp(-2 * (price / 0.03 - 1) + 0.03 * make_noise(150))
    return model.fit(pl.DataFrame({"ds": range(150), "y": y, "price": price}), known="price"), price.mean()


def test_elasticity_matches_what_if():
    fit, price = fit_price_response(sk.ETS())
    before, after = (
        fit.forecast(1, future=pl.DataFrame({"ds": [150], "price": [price * ratio]})).columns()["mean"][0, 0]
        for ratio in (1, 1.01)
    )
    assert fit.summary()["elasticity_price"][0] == pytest.approx(100 * np.log(after / before), rel=1e-3)
    assert fit.summary()["elasticity_price"][0] == pytest.approx(-2, abs=0.1)


def test_saturated_percentage_is_reported_as_slope():
    fit, _ = fit_price_response(sk.ETS())
    slope, percent = fit.summary().select("effect_price", "percent_price").row(0)
    assert percent is None
    assert slope == pytest.approx(-2 / 0.03 * fit.panel.values.mean(), rel=0.02)


def test_fitted_values_include_shrunk_effect():
    fit = sk.Naive().with_covariates().fit(FRAME.select("ds", "y", x=100 + make_noise(126, 5)), known="x")
    expected = SALES[:-1] + fit.summary()["effect_x"][0] * np.diff(make_noise(126, 5))
    assert_allclose(fit.fitted()["fitted"][1:], expected)


@pytest.mark.parametrize("model", ["theta+theta", "trees(rounds=10)"])
def test_unresponsive_item_does_not_get_panel_lift(model):
    generator, (series, steps) = np.random.default_rng(5), np.indices((40, 130))
    promo = (steps + series) % 4 == 0
    y = 100 * (1 + 0.3 * promo * (series > 0)) * np.exp(0.1 * generator.normal(size=promo.shape))
    frame = pl.DataFrame({"unique_id": series.ravel(), "ds": steps.ravel(), "y": y.ravel(), "promo": promo.ravel()})
    futures = [pl.DataFrame({"unique_id": range(40), "ds": 130, "promo": is_on}) for is_on in (False, True)]
    fit = sk.forecast(frame, 1, model=model, future=futures[0]).fit
    off, on = (fit.forecast(1, future=future).columns()["mean"][:, 0] for future in futures)
    assert on[0] / off[0] == pytest.approx(1, abs=0.05)  # the standard error is 0.02
    assert np.median(on / off) == pytest.approx(1.3, abs=0.02)


def test_trees_summary_includes_nonlinear_effect():
    generator, (series, steps) = np.random.default_rng(6), np.indices((30, 100))
    deal, display = generator.random((2, 30, 100)) < 0.5
    y = -100 + 10 * deal * np.where(display, -3, 1) + generator.normal(size=deal.shape)
    columns = {"unique_id": series, "ds": steps, "y": y, "deal": deal, "display": display}
    fit = sk.Trees(rounds=60).fit(pl.DataFrame({name: x.ravel() for name, x in columns.items()}), known="deal,display")
    # The effect is 10 without a display, and its linear part is -10.
    assert fit.summary()["effect_deal"].median() == pytest.approx(10, abs=2)
