"""An update of a resampled fit must match one read of all the rows."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import skedast as sk

RNG = np.random.default_rng(0)
START = pd.Timestamp("2024-01-01")


def make_rows(times):
    columns = {"time": times, "y": RNG.integers(4, 90, len(times)) / 2, "promo": RNG.random(len(times)) < 0.5}
    return pd.DataFrame(columns)


def make_orders(count=1_500):
    return make_rows(START + pd.to_timedelta(np.sort(RNG.integers(70 * 86_400, size=count)), "s"))


def make_panel(make_series):
    return pd.concat([make_series().assign(sku=sku) for sku in "ab"], ignore_index=True)


def make_jittered_hours():
    return make_rows(
        pd.date_range(START, periods=70 * 24, freq="h") + pd.to_timedelta(RNG.integers(-1, 2, 70 * 24), "s")
    )


ORDERS = make_panel(make_orders)
DAYS = make_panel(lambda: make_rows(pd.date_range(START, periods=70)))
TABLES = {
    "orders": ORDERS,
    "dated orders": ORDERS.assign(time=ORDERS["time"].dt.floor("D")),
    "days": DAYS,
    "jittered hours": make_panel(make_jittered_hours),
}


def select_days(frame, first, end):
    return frame[frame["time"].between(START + pd.Timedelta(days=first), START + pd.Timedelta(days=end), "left")]


def fit_weeks(frame, **options):
    return sk.Naive().fit(frame, resample="week", target="y", **options)


def assert_same_history(fit, frame, **options):
    assert_frame_equal(fit.panel.to_frame(), fit_weeks(frame, **options).panel.to_frame())


@pytest.mark.parametrize("how", ["sum", "mean", "last"])
@pytest.mark.parametrize("name", TABLES)
def test_updates_within_periods_match_one_read(name, how, tmp_path):
    frame = TABLES[name]
    fit = fit_weeks(select_days(frame, -1, 45), how=how)
    for first, end in [(45, 46), (46, 51), (51, 70)]:
        fit.save(path := tmp_path / f"{first}.sk")
        fit = sk.load(path).update(select_days(frame, first, end))
    assert_same_history(fit, frame, how=how)


@pytest.mark.parametrize("name", TABLES)
def test_repeated_update_changes_nothing(name):
    frame = TABLES[name]
    new_rows = select_days(frame, 45, 51)
    fit = fit_weeks(select_days(frame, -1, 45)).update(new_rows).update(new_rows)
    assert_same_history(fit.update(select_days(frame, 51, 70)), frame)


def test_boolean_covariate_is_averaged():
    fit = sk.Theta().fit(select_days(DAYS, 0, 45), resample="week", known="promo")
    expected = sk.read(DAYS, resample="week", known="promo")
    assert_frame_equal(fit.update(select_days(DAYS, 45, 70)).panel.to_frame(), expected.to_frame())


def test_new_series_keeps_rows_of_incomplete_period():
    frame = DAYS[(DAYS["sku"] == "a") | (DAYS["time"] >= "2024-02-19")]
    fit = fit_weeks(select_days(frame, 0, 49)).update(select_days(frame, 49, 51))
    assert_same_history(fit.update(select_days(frame, 51, 70)), frame)


def test_late_order_without_overlap_raises():
    with pytest.raises(sk.InputError, match="overlap"):
        fit_weeks(ORDERS.drop(1_000)).update(ORDERS.loc[[1_000]])


@pytest.mark.parametrize("end", [45, 70])
def test_late_order_is_added_once(end):
    frame = TABLES["dated orders"]
    late_row = select_days(frame, 43, 44).head(1)
    fit = fit_weeks(select_days(frame.drop(late_row.index), 0, end))
    fit = fit.update(late_row, overlap="add").update(late_row, overlap="add")
    assert_same_history(fit.update(select_days(frame, end, 70)) if end < 70 else fit, frame)


def test_correction_of_part_of_stored_period_raises():
    with pytest.raises(sk.InputError, match="all rows of that period"):
        fit_weeks(DAYS).update(DAYS.loc[[10]].assign(y=1.5))
