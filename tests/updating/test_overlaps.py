"""Updates of a fit on transactions, whose daily totals are 100, 105 and 110."""

import subprocess
import sys
from datetime import date

import polars as pl
import pytest

import skedast as sk

from support import dumps, loads

TOTALS = [100, 105, 110]


def create_rows(*rows, store="a"):
    """Each row is a day of January 2024 and a quantity."""
    days = [date(2024, 1, day) for day, _ in rows]
    return pl.DataFrame({"store": store, "day": days, "sold": [float(sold) for _, sold in rows]})


HISTORY = create_rows((1, 60), (1, 40), (2, 105), (3, 100), (3, 10))
UNIQUE_DAYS = create_rows((1, 10), (2, 20), (3, 30), (4, 40))
LATE_ROW = create_rows((3, 4))


def fit_history(history=HISTORY, duplicates="sum", **options):
    return sk.Naive().fit(history, id="store", time="day", target="sold", duplicates=duplicates, **options)


def get_values(fit):
    return fit.panel.values.tolist()


def test_update_with_late_row_names_both_rules():
    expected = r'sum of 110 at 2024-01-03.* give 4\. .*`overlap="add"`.*`overlap="replace"`'
    with pytest.raises(sk.InputError, match=expected):
        fit_history().update(LATE_ROW)


@pytest.mark.parametrize(("fitted", "given"), [("mean", None), ("sum", "last"), ("last", "sum")])
def test_update_with_late_row_raises_under_any_aggregation(fitted, given):
    with pytest.raises(sk.InputError, match='overlap="replace"'):
        fit_history(duplicates=fitted).update(LATE_ROW, duplicates=given)


@pytest.mark.parametrize("options", [{}, {"resample": "day"}], ids=["plain", "resampled"])
def test_late_row_for_total_that_an_update_summed_raises(options):
    fit = fit_history(UNIQUE_DAYS, duplicates=None, **options).update(create_rows((5, 50), (5, 60)), duplicates="sum")
    with pytest.raises(sk.InputError, match="already has a sum of 110"):
        loads(dumps(fit)).update(create_rows((5, 4)))


def test_late_row_is_added_to_total_that_an_update_summed():
    fit = fit_history(UNIQUE_DAYS, duplicates=None).update(create_rows((5, 50), (5, 60)), duplicates="sum")
    assert get_values(fit.update(create_rows((5, 4)), overlap="add"))[-1] == 114


def test_duplicates_rule_of_an_update_does_not_merge_later_rows():
    fit = fit_history(UNIQUE_DAYS, duplicates="last").update(create_rows((5, 50), (5, 60)), duplicates="sum")
    assert get_values(fit.update(create_rows((6, 7), (6, 8))))[-1] == 8


@pytest.mark.parametrize(("how", "expected"), [("sum", 160), ("mean", 160 / 3), ("max", 60)])
def test_update_of_unique_dates_resampled_by_day_aggregates_rows(how, expected):
    fit = fit_history(UNIQUE_DAYS, duplicates=None, resample="day", how=how)
    assert get_values(fit.update(create_rows((5, 50), (5, 50), (5, 60))))[-1] == pytest.approx(expected)


def test_update_of_unique_dates_resampled_by_day_counts_identical_rows_once():
    fit = fit_history(UNIQUE_DAYS, duplicates=None, resample="day")
    assert get_values(fit.update(create_rows((5, 50), (5, 50))))[-1] == 50


def test_late_row_for_unique_dates_resampled_by_day_raises():
    with pytest.raises(sk.InputError, match="already has a sum of 30"):
        fit_history(UNIQUE_DAYS, duplicates=None, resample="day").update(LATE_ROW)


def test_update_with_conflicting_rows_does_not_suggest_resample():
    with pytest.raises(sk.InputError, match="duplicates") as error:
        fit_history(UNIQUE_DAYS, duplicates=None).update(create_rows((5, 50), (5, 60)))
    assert "resample" not in str(error.value)


def test_update_without_aggregation_replaces():
    assert get_values(fit_history(duplicates="last").update(LATE_ROW)) == [40, 105, 4]


@pytest.mark.parametrize(("overlap", "total"), [("add", 114), ("replace", 4)])
def test_update_with_overlap_applies_the_rule(overlap, total):
    rows = create_rows((3, 4), (4, 7), (4, 8))
    assert get_values(fit_history().update(rows, overlap=overlap)) == [100, 105, total, 15]


@pytest.mark.parametrize(("duplicates", "overlap"), [("mean", "add"), ("last", "add"), ("sum", "merge")])
def test_update_with_invalid_overlap_raises(duplicates, overlap):
    with pytest.raises(sk.InputError, match="`overlap"):
        fit_history(duplicates=duplicates).update(LATE_ROW, overlap=overlap)


def test_update_with_the_fitted_rows_changes_nothing():
    assert get_values(fit_history().update(HISTORY)) == TOTALS


def test_update_with_reordered_fractions_is_no_conflict():
    history = create_rows((1, 1), (2, 1), (3, 0.1), (3, 0.2), (3, 0.3))
    assert fit_history(history).update(history.reverse()).revisions().is_empty()


def test_update_of_a_day_without_rows_needs_no_rule():
    fit = fit_history(create_rows((1, 5), (2, 6), (4, 7), (5, 8)), absent="zero")
    assert get_values(fit.update(LATE_ROW)) == [5, 6, 4, 7, 8]


@pytest.mark.parametrize("first", [None, "add"])
@pytest.mark.parametrize("second", [None, "add"])
def test_update_repeated_after_a_later_addition_changes_nothing(first, second):
    rows = create_rows((4, 7), (4, 8))
    fit = fit_history().update(rows, overlap=first).update(create_rows((4, 1)), overlap="add")
    assert get_values(fit.update(rows.reverse(), overlap=second)) == [*TOTALS, 16]


def test_add_repeated_after_save_and_load_changes_nothing():
    fit = loads(dumps(fit_history().update(LATE_ROW, overlap="add")))
    assert get_values(fit.update(LATE_ROW, overlap="add")) == [100, 105, 114]


def test_add_repeated_from_a_file_changes_nothing(tmp_path):
    (path := tmp_path / "late.csv").write_text("sold,day,store\n4,2024-01-03,a\n")
    fit = fit_history().update(LATE_ROW, overlap="add")
    assert get_values(fit.update(path, overlap="add")) == [100, 105, 114]


def test_add_of_equal_rows_with_different_order_numbers_counts_both():
    fit = fit_history()
    for order_number in (1, 2):
        fit = fit.update(LATE_ROW.with_columns(order=order_number), overlap="add")
    assert get_values(fit) == [100, 105, 118]


def test_add_of_a_row_equal_to_the_total_counts():
    assert get_values(fit_history().update(create_rows((3, 110)), overlap="add")) == [100, 105, 220]


def test_add_with_a_new_series_leaves_it_as_given():
    rows = pl.concat([LATE_ROW, create_rows((3, 9), store="b")])
    assert get_values(fit_history().update(rows, overlap="add")) == [100, 105, 114, 9]


def test_add_keeps_the_stored_covariate():
    fit = sk.Regression().fit(HISTORY.with_columns(price=2.5), known="price", duplicates="sum")
    updated = fit.update(LATE_ROW.with_columns(price=9.0), overlap="add")
    assert updated.panel.to_frame()["price"].to_list() == [2.5] * 3


def test_replace_with_rows_that_were_added_applies_them():
    fit = fit_history().update(LATE_ROW, overlap="add")
    assert get_values(fit.update(LATE_ROW, overlap="replace")) == [100, 105, 4]


@pytest.mark.slow
def test_update_command_with_late_row_names_the_flag(tmp_path):
    result = run_update(tmp_path)
    assert result.returncode != 0
    assert "--overlap add" in result.stderr


@pytest.mark.slow
def test_update_command_with_overlap_add_saves_the_sum(tmp_path):
    run_update(tmp_path, "--overlap", "add").check_returncode()
    assert get_values(sk.load(tmp_path / "fit.skedast")) == [100, 105, 114]


def run_update(directory, *flags):
    fit_history().save(path := directory / "fit.skedast")
    command = [sys.executable, "-m", "skedast", "update", path, "-", "--horizon", "1", "--save", path, *flags]
    return subprocess.run(command, input=LATE_ROW.write_csv(), capture_output=True, text=True)
