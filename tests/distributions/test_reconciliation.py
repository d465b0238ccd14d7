"""`Forecast.reconcile`."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import skedast as sk
from skedast.distributions.aggregation.reconciliation import solve_reconciliation

from support import make_long_frame

GENERATOR = np.random.default_rng(0)
LEVELS = 100 + np.r_[np.zeros(75), np.full(5, 6)]  # a late step of 0.6 standard deviations in every series
SALES = make_long_frame(LEVELS + 10 * GENERATOR.normal(size=(64, 80))).with_columns(region=np.arange(64 * 80) // 1280)
OPTIONS = {"model": "ets(form=ANN)", "season": 1, "static": "region"}


@pytest.fixture(scope="module")
def forecast():
    return sk.forecast(SALES, 2, **OPTIONS)


def test_solution_matches_dense_generalized_least_squares():
    summing = np.array([[1.0, 1, 1, 1], [1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0], [0, 1, 0, 1]])
    means, direct, factors = np.array([1.0, 2, 3, 4]), np.array([12.0, 4, 6, 5, 7]), np.array([1, 2, 2, 0.5, 0.5])
    design, weights = np.vstack([summing, np.eye(4)]), 1 / np.r_[factors * (summing @ means), means]
    expected = np.linalg.solve(design.T * weights @ design, design.T * weights @ np.r_[direct, means])
    changes = solve_reconciliation(csr_array(summing), means[:, None], means[:, None], direct[:, None], factors)
    assert_allclose(means + changes[:, 0], expected)


def test_common_step_is_forecast_better(forecast):
    base, reconciled = (result.mean()["mean"].mean() for result in (forecast, forecast.reconcile()))
    assert abs(reconciled - LEVELS[-1]) < 0.6 * abs(base - LEVELS[-1])


def test_reconciled_aggregate_adds_up_with_reconciled_series(forecast):
    total = sk.forecast(SALES, 2, reconcile=True, aggregate="all", **OPTIONS).mean()
    expected = forecast.reconcile().mean().group_by("ds").agg(pl.col("mean").sum()).sort("ds")
    assert_allclose(total["mean"], expected["mean"])


def test_signed_series_keep_their_spread():
    forecast = sk.forecast(SALES.with_columns(pl.col("y") - 100), 2, **OPTIONS)
    assert_allclose(forecast.reconcile("region").volatility()["volatility"], forecast.volatility()["volatility"])


def test_total_is_rejected(forecast):
    with pytest.raises(sk.InputError, match="before aggregate"):
        forecast.total().reconcile()


def test_series_that_start_late_are_unchanged():
    forecast = sk.forecast(SALES.filter((pl.col("region") > 0) | (pl.col("ds") > -20)).tail(-20), 2, **OPTIONS)
    assert_allclose(forecast.reconcile().mean()["mean"][:30], forecast.mean()["mean"][:30], rtol=0)
