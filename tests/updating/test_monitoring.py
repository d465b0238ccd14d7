"""Drift, interval violations and interval coverage after an update, on simulated data."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import skedast as sk
from skedast.models.auto.regimes.inner_estimate import get_auto_estimate

from support import make_long_frame, make_noise, make_seasonal_series

FIT_LENGTH = 150


def split_at_fit(values):
    frame = make_long_frame(values)
    is_fitted = pl.col("ds") <= FIT_LENGTH - values.shape[1]
    return frame.filter(is_fitted), frame.filter(~is_fitted)


def simulate_values(kind, count, new_length):
    generator, shape = np.random.default_rng(1), (count, FIT_LENGTH + new_length)
    errors = generator.standard_t(4, shape) / 2**0.5 if kind == "heavy" else generator.standard_normal(shape)
    if kind == "counts":
        return generator.poisson(0.7, shape).astype(float)
    return 100 + (errors.cumsum(axis=1) if kind == "walk" else errors)


def compute_drift(values, model):
    history, new_rows = split_at_fit(values)
    return model.fit(history, season=7).update(new_rows).drift()


@pytest.mark.parametrize("new_length", [5, 20, 80])
@pytest.mark.parametrize(
    ("kind", "model"),
    [
        ("noise", sk.ETS()),
        ("heavy", sk.ETS()),
        ("counts", sk.ETS()),
        ("walk", sk.Theta()),
        ("walk", sk.SeasonalNaive()),  # autocorrelated errors
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
@pytest.mark.slow
def test_drift_false_positive_rate_is_at_most_1_percent(kind, model, new_length):
    # The documented rate is at most 1%; its standard error over 1,000 series is 0.3%.
    assert compute_drift(simulate_values(kind, 1000, new_length), model)["refit"].mean() < 0.015


@pytest.mark.parametrize(
    ("change", "new_length", "reason"),
    [
        (lambda errors: errors + 2, 15, "above the forecasts"),
        (lambda errors: errors - 0.15 * np.arange(30), 30, "below the forecasts"),
        (lambda errors: errors * 3, 30, "larger errors"),
        (lambda errors: errors / 3, 60, "smaller errors"),
    ],
    ids=["level_shift", "downward_trend", "larger_scale", "smaller_scale"],
)
def test_drift_reason_matches_simulated_change(change, new_length, reason):
    values = simulate_values("noise", 400, new_length)
    values[:, FIT_LENGTH:] = 100 + change(values[:, FIT_LENGTH:] - 100)
    # For a detection rate of 90% or more, the standard error over 400 series is at most 1.5%.
    assert (compute_drift(values, sk.ETS())["reason"] == reason).mean() > 0.85


@pytest.mark.slow
def test_drift_of_auto_detects_variance_change_despite_adaptive_scale():
    values = simulate_values("noise", 200, 30)
    values[100:, FIT_LENGTH:] = 100 + 3 * (values[100:, FIT_LENGTH:] - 100)
    has_drift = compute_drift(values, sk.Auto())["refit"]
    # The documented rates are 1% and 99%, each with a standard error of 1% over 100 series.
    assert has_drift[:100].mean() < 0.03
    assert has_drift[100:].mean() > 0.95


@pytest.fixture(scope="module")
def fit_with_outlier():
    values = simulate_values("noise", 200, 20)
    values[:, FIT_LENGTH + 9] += 30
    history, new_rows = split_at_fit(values)
    return sk.ETS().fit(history).update(new_rows)


def test_single_outlier_is_not_drift(fit_with_outlier):
    # The outlier shifts the level, and so biases later errors, in the few series fitted with a large alpha.
    assert fit_with_outlier.drift()["refit"].mean() < 0.1


def test_single_outlier_ranks_first_among_violations(fit_with_outlier):
    assert set(fit_with_outlier.outside()["ds"][:200]) == {-10}


@pytest.mark.parametrize("model", ["ets", "auto"])
@pytest.mark.parametrize("counts", [[1], [1, 0, 12, 3]])
@pytest.mark.slow
def test_violations_match_forecast_before_update(tmp_path, model, counts):
    history, new_rows = split_at_fit(simulate_values("heavy", 40, 12))
    series = pl.col("unique_id").rank("dense") % len(counts)
    new_rows = new_rows.filter(pl.col("ds") + 12 <= series.replace_strict(dict(enumerate(counts))))
    forecast = sk.forecast(history, 12, model=model, levels=60, save=tmp_path / "fit")
    expected = new_rows.join(forecast.to_frame().drop("mean"), on=["unique_id", "ds"])
    expected = expected.filter(~pl.col("y").is_between("lo_60", "hi_60"))
    assert len(expected) > 5
    for actual in (
        forecast.fit.update(new_rows).outside(60),
        sk.update(tmp_path / "fit", new_rows, 1, levels=60).fit.outside(),
    ):
        assert_frame_equal(actual.sort("unique_id", "ds"), expected, rel_tol=1e-9)


def test_violations_use_realized_covariates():
    promo = np.arange(103) % 10 == 1
    frame = make_long_frame([50 + 0.1 * make_noise(103) + 20 * promo]).with_columns(promo=promo)
    fit = sk.Regression().fit(frame[:100], future=frame[100:].drop("y").with_columns(promo=False))
    assert fit.update(frame[100:]).outside(99.99).is_empty()
    assert fit.update(frame[100:].drop("promo")).outside(99.99)["ds"].to_list() == [-1]


def compute_coverage(fit, frame, origins, horizon):
    """Return the coverage of the 80% intervals from `origins`, each after an update with the rows up to it."""
    coverages = []
    for origin in origins:
        fit = fit.update(frame.filter(pl.col("ds") <= origin))
        joined = fit.forecast(horizon).to_frame(80).join(frame, on=["unique_id", "ds"])
        coverages.append(joined.select(pl.col("y").is_between("lo_80", "hi_80").mean()).item())
    return np.mean(coverages)


@pytest.mark.parametrize("model", [sk.Auto(), sk.ETS().with_variance(sk.EWMA(decay=0.94))], ids=["auto", "ewma"])
@pytest.mark.parametrize("factor", [4, 1 / 4])
@pytest.mark.slow
def test_coverage_is_nominal_after_variance_change(model, factor):
    values = simulate_values("noise", 60, 90)
    values[:, FIT_LENGTH:] = 100 + factor * (values[:, FIT_LENGTH:] - 100)
    fit = model.fit(split_at_fit(values)[0], season=12)
    # 1,080 values with overlapping errors in 60 series: the tolerance is about 4 standard errors.
    assert compute_coverage(fit, make_long_frame(values), [-30, -20, -10], 6) == pytest.approx(0.8, abs=0.07)


@pytest.mark.slow
def test_auto_coverage_adapts_when_noise_becomes_random_walk():
    """One-step errors keep their variance, so only the multi-step error statistics can reveal the change."""
    values = simulate_values("noise", 600, 150)
    values[:, FIT_LENGTH:] = 100 + (values[:, FIT_LENGTH:] - 100).cumsum(axis=1)
    fit = sk.Auto().fit(split_at_fit(values)[0], season=12)
    beyond_history = np.full(len(values), 10**6)
    inner = get_auto_estimate(fit.estimate)
    errors = inner.member_errors._replace(updated_lengths=beyond_history, fitted_lengths=beyond_history)
    frozen = replace(inner, member_errors=errors)
    updated_coverage, frozen_coverage = (
        compute_coverage(candidate, make_long_frame(values), [-42, -12], 12)
        for candidate in (fit, replace(fit, estimate=frozen))
    )
    # The nominal coverage is 0.8, with a standard error of about 0.008 over 1,200 forecast paths.
    assert frozen_coverage + 0.1 < updated_coverage < 0.85


def test_auto_error_statistics_are_recomputed_after_revision():
    frame = make_long_frame([make_seasonal_series(190, seed=seed) for seed in range(3)])
    fit, new_rows = sk.Auto().fit(frame.filter(pl.col("ds") <= -40), season=12), frame.filter(pl.col("ds") > -40)
    wrong = new_rows.with_columns(pl.col("y") + 5 * make_noise(len(new_rows)))
    expected = fit.update(new_rows).forecast(6).to_frame()
    assert_frame_equal(fit.update(wrong).update(new_rows).forecast(6).to_frame(), expected, check_exact=True)
