"""`Auto` on cumulative series."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import poisson

import skedast as sk
from skedast.models.auto.bounds.increments import NOT_CUMULATIVE, classify_running_totals

from support import dumps, loads, make_long_frame, make_noise

TOTALS = np.random.default_rng(0).poisson(5, (20, 150)).cumsum(axis=1) * 1.0


@pytest.fixture(scope="module")
def fit():
    return sk.Auto().fit(make_long_frame(list(TOTALS)))


def test_quantiles_match_sum_of_poisson_increments(fit):
    columns = fit.forecast(10).columns()
    actual = [(columns[name][:, -1] - TOTALS[:, -1]).mean() for name in ("lo_95", "mean", "hi_95")]
    assert_allclose(actual, poisson.ppf([0.025, 0.5, 0.975], 50), rtol=0.12)


def test_paths_never_decrease(fit):
    paths = fit.forecast(10).sample(200)
    assert np.diff(paths, axis=1, prepend=np.broadcast_to(TOTALS[:, -1:, None], paths[:, :1].shape)).min() >= 0


def test_note_names_running_total(fit):
    assert any("a running total" in note for note in fit.notes)


def test_quantiles_do_not_depend_on_horizon(fit):
    assert_array_equal(fit.forecast(3).columns()["hi_95"], fit.forecast(9).columns()["hi_95"][:, :3])


def test_loaded_fit_has_same_forecast(fit):
    assert loads(dumps(fit)).forecast(3).to_frame().equals(fit.forecast(3).to_frame())


def test_update_continues_from_new_value(fit):
    updated = fit.update(pl.DataFrame({"unique_id": "s00000", "ds": [1], "y": TOTALS[0, -1] + 7}))
    assert updated.forecast(1).columns()["mean"][0, 0] == pytest.approx(TOTALS[0, -1] + 12, abs=1)


def test_trailing_missing_values_are_accumulated():
    frame = make_long_frame([np.append(TOTALS[0], [np.nan] * 9), np.append(TOTALS[1], TOTALS[1, -1] + TOTALS[2, :9])])
    assert sk.forecast(frame, 1).columns()["mean"][0, 0] == pytest.approx(TOTALS[0, -1] + 50, abs=8)


def test_month_to_date_total_restarts_with_month():
    days = pl.date_range(date(2023, 1, 1), date(2023, 5, 29), eager=True)
    frame = pl.DataFrame({"ds": days, "y": np.diff(TOTALS[0])})
    frame = frame.with_columns(pl.col("y").cum_sum().over(pl.col("ds").dt.month()))
    expected = [frame["y"][-1] + 5, frame["y"][-1] + 10, 5, 10]
    assert_allclose(sk.forecast(frame, 4).columns()["mean"][0], expected, atol=2)


@pytest.mark.parametrize(
    "values",
    [
        np.exp(np.cumsum(0.05 + 0.01 * make_noise(30))),
        5 * np.arange(200) + make_noise(200) / 2,
        np.repeat([3.0, 4], 50),
    ],
    ids=["short_growth", "noisy_line", "price_increase"],
)
def test_other_nondecreasing_series_is_not_running_total(values):
    assert classify_running_totals(sk.read(values)).tolist() == [NOT_CUMULATIVE]
