"""Intermittent, lumpy and spiky series, against paths from their true distribution."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import skedast as sk
from skedast.data.origins import make_origins

from support import compute_forecast_columns, get_summary_row, make_long_frame, replace_values

LENGTH, HORIZON, SERIES_COUNT, PATH_COUNT = 800, 28, 10, 400
TIMES = np.arange(LENGTH + HORIZON)
SEASON = [7, 365.25]


def draw_events(generator, shape, probability):
    return generator.random(shape) < probability


def draw_clusters(generator, shape):
    is_event, uniforms = np.zeros(shape, bool), generator.random(shape)
    for time in TIMES[1:]:
        is_event[:, time] = uniforms[:, time] < np.where(is_event[:, time - 1], 0.6, 0.06)
    return is_event


def draw_base(generator, shape):
    return 100 + 0.05 * TIMES + 10 * np.sin(2 * np.pi * TIMES / 7) + generator.normal(0, 3, shape)


PROCESSES = {
    "orders": lambda g, shape: draw_events(g, shape, 0.03) * g.gamma(9, 11, shape),
    "integer orders": lambda g, shape: draw_events(g, shape, 0.1) * g.poisson(100, shape),
    "clustered orders": lambda g, shape: draw_clusters(g, shape) * g.gamma(9, 11, shape),
    "spikes": lambda g, shape: g.normal(10, 1, shape) + draw_events(g, shape, 0.03) * g.normal(200, 20, shape),
    "zero days": lambda g, shape: draw_base(g, shape) * ~draw_events(g, shape, 0.1),
    "rare counts": lambda g, shape: g.poisson(0.03, shape),
    "season start": lambda g, shape: g.poisson(np.where((TIMES - LENGTH) % 365.25 < 50, 1, 0.03), shape),
}


@cache
def simulate_process(name):
    """Return `SERIES_COUNT` histories, and independent `(path, step)` futures."""
    values = PROCESSES[name](np.random.default_rng(list(name.encode())), (PATH_COUNT, len(TIMES))) * 1.0
    return values[:SERIES_COUNT, :LENGTH], values[:, LENGTH:]


@cache
def fit_mixed_panel():
    histories = [history for name in PROCESSES for history in simulate_process(name)[0]]
    return sk.Auto().fit(make_long_frame(histories), season=SEASON)


@cache
def forecast_mixed_panel():
    forecast = fit_mixed_panel().forecast(HORIZON)
    return forecast.columns(), forecast.total().columns()


def get_rows(name):
    start = list(PROCESSES).index(name) * SERIES_COUNT
    return slice(start, start + SERIES_COUNT)


def compute_coverage(columns, name, values):
    low, high = (columns[side][get_rows(name), None] for side in ("lo_95", "hi_95"))
    return ((low <= values) & (values <= high)).mean()


@pytest.mark.parametrize("name", PROCESSES)
def test_mean_is_unbiased_in_mixed_panel(name):
    # The standard error is up to 7%, for the 240 events of the rare processes.
    expected = simulate_process(name)[1].mean()
    assert forecast_mixed_panel()[0]["mean"][get_rows(name)].mean() == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("name", PROCESSES)
def test_step_intervals_are_calibrated_in_mixed_panel(name):
    assert 0.92 < compute_coverage(forecast_mixed_panel()[0], name, simulate_process(name)[1]) < 0.998


@pytest.mark.parametrize("name", PROCESSES)
def test_total_intervals_are_calibrated_in_mixed_panel(name):
    totals = simulate_process(name)[1].sum(axis=1, keepdims=True)
    assert 0.9 < compute_coverage(forecast_mixed_panel()[1], name, totals) < 0.995


def test_paths_have_the_forecast_means():
    paths = fit_mixed_panel().forecast(HORIZON).sample(200)
    actual, expected = (
        np.reshape(array, (len(PROCESSES), -1)).mean(axis=1) for array in (paths, forecast_mixed_panel()[0]["mean"])
    )
    assert_allclose(actual, expected, rtol=0.08)  # 3 standard errors of 1,700 events


def test_fitted_values_are_unbiased():
    history = simulate_process("spikes")[0][0]
    fit = sk.Auto().fit(history, season=1)
    assert np.nanmean(fit.estimate.compute_fitted_values(fit.panel).mean) == pytest.approx(history.mean(), rel=0.1)


def test_forecast_reads_nothing_after_origin():
    fit, lengths = fit_mixed_panel(), np.full(len(PROCESSES), 500)
    origins = make_origins(fit.panel, np.arange(len(PROCESSES)) * SERIES_COUNT, lengths)
    is_later = np.arange(len(fit.panel.values)) % LENGTH >= 500
    changed = fit.panel.with_values(np.where(is_later, 77.5, fit.panel.values), has_true_zero=True)
    expected, actual = (fit.forecast_from(panel, origins, 5).columns() for panel in (fit.panel, changed))
    assert_array_equal(actual["mean"], expected["mean"])


def test_saved_fit_has_same_means(tmp_path):
    fit_mixed_panel().save(tmp_path / "fit.skedast")
    actual = sk.load(tmp_path / "fit.skedast").forecast(HORIZON).columns()["mean"]
    assert_array_equal(actual, forecast_mixed_panel()[0]["mean"])


@pytest.mark.parametrize("name", ["orders", "spikes", "rare counts"])
def test_two_corrupt_values_do_not_change_mean(name):
    history = simulate_process(name)[0][0]
    expected, actual = (
        compute_forecast_columns(values, 5, "auto")["mean"]
        for values in (history, replace_values(history, [90, 700], 1e6))
    )
    assert_allclose(actual, expected, rtol=0.1)


def test_regular_orders_are_forecast_when_due():
    history = np.isin(np.arange(415), np.cumsum(np.random.default_rng(0).integers(19, 22, 20))) * 100.0
    due = np.flatnonzero(history)[-1] + np.arange(19, 22) - len(history)
    means = compute_forecast_columns(history, due[-1] + 5, "auto")["mean"]
    assert means[due].sum() == pytest.approx(100, rel=0.2)


@pytest.mark.parametrize("rate", [0.1, 2])
def test_promotion_multiplies_count_of_lone_series(rate):
    generator = np.random.default_rng(0)
    promotion = np.append(generator.random(LENGTH) < 0.15, np.arange(HORIZON) % 2 == 0)
    y = generator.poisson(rate * 6.0**promotion)
    frame = pl.DataFrame({"ds": TIMES, "y": np.where(TIMES < LENGTH, y, np.nan), "promotion": promotion})
    means = sk.forecast(frame, HORIZON, known="promotion", season=7).columns()["mean"][0]
    assert means[::2].mean() == pytest.approx(y[:LENGTH][promotion[:LENGTH]].mean(), rel=0.15)


def test_only_orders_of_series_are_not_outliers():
    assert get_summary_row(replace_values(np.zeros(120), [20, 75, 90], 100), "auto")["outliers"] == 0


def test_distant_ceiling_does_not_change_mean_of_orders():
    history = simulate_process("orders")[0][0]
    actual = compute_forecast_columns(history, 5, "auto", ceiling=1000)["mean"]
    assert_allclose(actual, history.mean(), rtol=0.2)


def test_update_with_frequent_orders_raises_mean():
    history, times = simulate_process("orders")[0][0], np.arange(1, 121)
    rows = pl.DataFrame({"unique_id": "s00000", "ds": times, "y": 100.0 * (np.random.default_rng(0).random(120) < 0.3)})
    actual = sk.Auto().fit(make_long_frame([history]), season=1).update(rows).forecast(10).columns()["mean"].mean()
    assert actual == pytest.approx(30, rel=0.35)  # the mean was 3 before the update
