import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import skedast as sk
from skedast.core.registry import build_model

from support import make_long_frame, make_noise

LENGTH, HORIZON = 144, 12
T = np.arange(LENGTH + HORIZON)


def make_promotion_panel(count, kind, is_multiplicative, run_length=1):
    """Return trending seasonal series with promotions, and the true effect of a promotion at each future step."""
    generator, series, promotions, effects = np.random.default_rng(1), [], [], []
    for index in range(count):
        level, seasonal = generator.uniform(100, 300), np.sin(T * np.pi / 6 + index)
        trend, errors = level * (1 + T / 100), 0.015 * generator.standard_normal(len(T))
        base = trend * (1 + 0.2 * seasonal) if is_multiplicative else trend + 0.3 * level * seasonal
        promotion = np.repeat(generator.random(len(T)) < 0.2, run_length)[: len(T)]
        y = base + errors * (base if is_multiplicative else level)
        series.append((y * (1 + 0.3 * promotion) if kind == "percent" else y + 100 * promotion)[:LENGTH])
        promotions.append(promotion[:LENGTH])
        effects.append((0.3 * base if kind == "percent" else 100 + 0 * base)[LENGTH:])
    return make_long_frame(series).with_columns(deal=np.concatenate(promotions) * 1.0), np.array(effects)


def make_future(frame, promotion):
    steps = pl.DataFrame({"ds": range(1, HORIZON + 1), "deal": promotion})
    return frame.select("unique_id").unique().join(steps, how="cross")


@pytest.mark.parametrize("kind", ["percent", "amount"])
@pytest.mark.parametrize("is_multiplicative", [False, True])
@pytest.mark.parametrize(("count", "run_length"), [(1, 1), (8, 4)])
def test_promotion_effect_is_recovered(kind, is_multiplicative, count, run_length):
    frame, truth = make_promotion_panel(count, kind, is_multiplicative, run_length)
    fit = build_model("ets+trees").fit(frame, known="deal", season=12)
    on, off = (
        fit.forecast(HORIZON, future=make_future(frame, promotion)).columns()["mean"] for promotion in (1.0, 0.0)
    )
    # The effect is estimated from noisy promotions. The measured error is up to 2.6%.
    assert_allclose((on - off).mean(axis=1), truth.mean(axis=1), rtol=0.05)


@pytest.mark.parametrize("model", ["ets+trees", "arima+trees", "trees", "trees+ets", "theta+ets", "ets"])
@pytest.mark.parametrize("transform", [None, "log"])
@pytest.mark.slow
def test_split_equals_baseline_plus_promotion_effect(model, transform):
    frame, truth = make_promotion_panel(1, "percent", True)
    fit = build_model(model, transform).fit(frame, known="deal", season=12)
    on, off = (fit.forecast(HORIZON, future=make_future(frame, promotion)) for promotion in (1.0, 0.0))
    split = on.split()
    assert_allclose(split["baseline"], off.mean()["mean"])
    assert_allclose(split["baseline"] + split["effect"], on.mean()["mean"])
    assert split["effect"].mean() == pytest.approx(truth.mean(), rel=0.05)  # measured: up to 4.7%
    assert on.total().split()["effect"][0] == pytest.approx(split["effect"].sum())


def test_series_without_promotions_gets_pooled_effect():
    frame, _ = make_promotion_panel(8, "percent", True)
    new = make_long_frame({"t": 50 + make_noise(LENGTH)}).with_columns(deal=0.0)
    frame = pl.concat([frame, new])
    split = sk.forecast(frame, HORIZON, model="ets+trees", future=make_future(frame, 1.0), season=12).split()
    # The true effect is 30% of the level of 50; both factors are estimated. The measured error is 0.2%.
    assert split.filter(unique_id="t")["effect"].mean() == pytest.approx(15, rel=0.03)


@pytest.mark.slow
def test_trees_recover_nonlinear_effect():
    heat = np.random.default_rng(0).uniform(-2, 2, (10, 200))
    frame = make_long_frame(50 + 5 * heat**2 + make_noise(2_000).reshape(10, -1)).with_columns(deal=heat.ravel())
    future_heat = np.resize([-1.5, 0, 1.5], HORIZON)
    result = sk.forecast(frame, HORIZON, model="ets+trees", future=make_future(frame, future_heat))
    # A linear effect would leave a mean error near 5. The measured error is 0.67.
    assert np.abs(result.columns()["mean"] - 50 - 5 * future_heat**2).mean() < 1.2
    assert result.fit.importances()["feature"][0] in ("deal", "linear effect")


def test_second_model_errors_propagate_through_first_model():
    """The naive forecast's one-step errors on a line equal its slope, and accumulate over the horizon."""
    y = 10 + 2 * np.arange(60) + 0.01 * make_noise(60)
    result = sk.forecast(y, 5, model="naive+ets(ANN)").columns()
    assert_allclose(result["mean"][0], 10 + 2 * np.arange(60, 65), atol=0.05)  # 5 noise stds


def test_build_model_parses_hybrid_spec():
    assert build_model("ets(alpha=1e+0) + trees(lags=1,12)") == sk.ETS(alpha=1).with_residuals(sk.Trees([1, 12]))


@pytest.mark.parametrize("text", ["ets+", "+trees", "ets+forest"])
def test_invalid_hybrid_spec_raises(text):
    with pytest.raises(sk.InputError):
        build_model(text)


def test_with_residuals_rejects_string():
    with pytest.raises(sk.InputError, match="second must be a model"):
        sk.ETS().with_residuals("trees")


def test_importances_without_trees_raise():
    with pytest.raises(sk.InputError, match="no importances"):
        sk.ETS().fit(make_noise(30)).importances()


def test_variance_model_as_second_model_raises_with_remedy():
    with pytest.raises(sk.InputError, match='`variance="garch"`'):
        build_model("ets+garch")
