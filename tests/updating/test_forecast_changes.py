"""The attribution of a forecast's change to new data and to future covariates."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import skedast as sk

LIFT, FITTED_LENGTH, NEW_ROW_COUNT, HORIZON = 30.0, 100, 2, 4
END = FITTED_LENGTH + NEW_ROW_COUNT


@pytest.fixture(scope="module")
def sales():
    generator, times = np.random.default_rng(0), np.arange(END + HORIZON)
    promo = (generator.random((2, len(times))) < 0.3) * (times < FITTED_LENGTH) * 1.0
    values = 1000 + generator.standard_normal(promo.shape).cumsum(axis=1) + LIFT * promo
    columns = {"item": np.repeat(["a", "b"], len(times)), "t": np.tile(times, 2), "y": values.ravel()}
    return pl.DataFrame(columns | {"promo": promo.ravel()})


def select_times(frame, start, stop):
    return frame.filter(pl.col("t").is_between(start, stop, "left"))


def test_change_of_naive_forecast_is_change_of_last_value(sales):
    fit = sk.Naive().fit(select_times(sales, 0, FITTED_LENGTH).drop("promo"))
    changes = fit.update(select_times(sales, FITTED_LENGTH, END).filter(item="b")).explain_changes(1)
    last_values = sales.filter(item="b")["y"]
    assert changes["t"].to_list() == [FITTED_LENGTH, END]
    assert_allclose(changes["change_from_data"], [0, last_values[END - 1] - last_values[FITTED_LENGTH - 1]], atol=1e-9)
    assert changes["change_from_covariates"].to_list() == [0, 0]


def test_update_of_saved_fit_writes_changes_from_added_promotion(sales, tmp_path):
    plan, path = select_times(sales, FITTED_LENGTH, END + HORIZON).drop("y"), tmp_path / "fit.skedast"
    history, old_plan = select_times(sales, 0, FITTED_LENGTH), select_times(plan, 0, END + HORIZON - 1)
    before = sk.forecast(history, NEW_ROW_COUNT + HORIZON - 1, model="ets", future=old_plan, save=path).mean()
    new_plan = select_times(plan, END, END + HORIZON).with_columns(promo=(pl.col("t") == END + 1) * 1.0)
    new_rows = select_times(sales, FITTED_LENGTH, END)
    after = sk.update(path, new_rows, HORIZON, future=new_plan, changes=tmp_path / "changes.csv").mean()

    changes = pl.read_csv(tmp_path / "changes.csv")
    assert_allclose(changes["mean"], after["mean"])
    assert changes.filter(pl.col("previous_mean").is_null())["t"].to_list() == [END + HORIZON - 1] * 2
    changes = changes.drop_nulls()
    assert_allclose(changes["previous_mean"], select_times(before, END, END + HORIZON)["mean"])
    assert_allclose(changes["change_from_covariates"], [0, LIFT, 0] * 2, rtol=0.05, atol=1e-9)
    assert_allclose(
        changes["change_from_data"] + changes["change_from_covariates"], changes["mean"] - changes["previous_mean"]
    )


def test_changes_without_previous_future_covariates_are_rejected(sales):
    fit = sk.ETS().fit(select_times(sales, 0, FITTED_LENGTH), known="promo")
    updated = fit.update(select_times(sales, FITTED_LENGTH, END), future=select_times(sales, END, END + 1).drop("y"))
    with pytest.raises(sk.InputError, match="Pass `future` when fitting"):
        updated.explain_changes(1)
