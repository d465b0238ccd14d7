"""Updates with new rows of every kind. The expected history is that from reading all the rows at once."""

from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal

import skedast as sk

from support import dumps, loads, make_long_frame, make_noise, make_seasonal_series, to_float_matrix

START = date(2024, 1, 1)


def get_date(step):
    return START + timedelta(step)


def make_sales(names="bd", start=0, stop=100):
    rows = [(name, get_date(step), step) for name in names for step in range(start, stop)]
    frame = pl.DataFrame(rows, ["shop", "day", "step"], orient="row")
    sold = [50 + ord(name[0]) % 9 + make_noise(1, 1000 * ord(name[0]) + step + 999)[0] for name, _, step in rows]
    return frame.with_columns(sold=pl.Series(sold)).drop("step")


def add_promotions(frame):
    is_on = pl.col("day").dt.day() % 5 == 0
    return frame.with_columns(pl.col("sold") + 20 * is_on, promo=is_on.cast(pl.Int64))


def fit_and_reload(data=None, model=None, **options):
    """Fit, save and load, since the read settings must survive serialization."""
    return loads(dumps((model or sk.ETS("ANN")).fit(make_sales() if data is None else data, **options)))


def assert_history(fit, all_rows, **options):
    assert_frame_equal(fit.panel.to_frame(), sk.read(all_rows, **options).to_frame())


def join_notes(fit):
    return " ".join(fit.notes)


def test_update_with_fixed_parameters_matches_ses_recursion():
    model = sk.ETS("ANN", alpha=0.3, level=55.0)
    level, result = 55.0, fit_and_reload(make_sales("b"), model).update(make_sales("b", 100, 130))
    for value in make_sales("b", 0, 130)["sold"]:
        level += 0.3 * (value - level)
    assert_allclose(result.forecast(2).mean()["mean"], level)


def test_update_with_one_row_leaves_other_series_unchanged():
    fit = fit_and_reload()
    result = fit.update(make_sales("d", 100, 101))
    assert_history(result, pl.concat([make_sales(), make_sales("d", 100, 101)]))
    assert_frame_equal(result.forecast(3).to_frame()[:3], fit.forecast(3).to_frame()[:3])
    assert "1 series had no new value ('b')" in join_notes(result)
    assert fit.panel.lengths.tolist() == [100, 100]


def test_update_with_stored_rows_changes_nothing():
    fit = fit_and_reload()
    result = fit.update(make_sales().reverse())
    assert_frame_equal(result.forecast(3).to_frame(), fit.forecast(3).to_frame(), check_exact=True)
    assert "Already had 200 values" in join_notes(result)
    assert result.revisions().is_empty()


def test_update_with_no_rows_changes_nothing(tmp_path):
    make_sales().clear().write_csv(tmp_path / "none.csv")
    for rows in (make_sales().clear(), tmp_path / "none.csv"):
        assert_history(result := fit_and_reload().update(rows), make_sales())
        assert "no new rows" in join_notes(result)


def test_update_revises_only_nonempty_cells():
    rows = make_sales(start=98, stop=100).with_columns(sold=pl.Series([None, 80.0, None, None]))
    fit = fit_and_reload(model=sk.Naive())
    result = fit.update(rows)
    assert result.revisions().rows() == [("b", get_date(99), make_sales()["sold"][99], 80.0)]
    assert result.forecast(1).median()["median"].to_list() == [80.0, make_sales()["sold"][-1]]
    assert "Revised 1 value: 'b' at 2024-04-09" in join_notes(result)
    assert "Kept 3 values" in join_notes(result)


def test_skipped_times_are_missing_until_later_update():
    fit = fit_and_reload().update(make_sales(start=103, stop=104))
    assert fit.summary()["missing"].to_list() == [3, 3]
    assert "6 times with no row" in join_notes(fit)
    filled = fit.update(make_sales(start=100, stop=103))
    expected = fit_and_reload().update(make_sales(start=100, stop=104))
    assert_frame_equal(filled.forecast(3).to_frame(), expected.forecast(3).to_frame(), check_exact=True)
    assert len(filled.revisions()) == 6


def test_rows_before_fitted_start_are_dropped_with_note():
    result = fit_and_reload().update(make_sales("b", -2, 101))
    assert "Left out 2 values before the fitted start: 'b' at 2023-12-30" in join_notes(result)
    assert_history(result, pl.concat([make_sales(), make_sales("b", 100, 101)]))


def test_new_series_forecast_matches_separate_fit():
    rows = make_sales("ac", -20, 101)
    result = fit_and_reload(model=sk.ETS()).update(rows)
    assert_history(result, pl.concat([make_sales(), rows]))
    forecasts = result.forecast(5).to_frame()
    assert_frame_equal(
        forecasts.filter(pl.col("shop").is_in(["a", "c"])), fit_and_reload(rows, sk.ETS()).forecast(5).to_frame()
    )
    assert "Fitted 2 series ('a', 'c') from scratch" in join_notes(result)
    assert np.isfinite(to_float_matrix(result.forecast(5).total().to_frame())).all()


@pytest.mark.parametrize("model", [sk.Auto(), sk.Trees()], ids=["auto", "trees"])
@pytest.mark.slow
def test_new_series_uses_shared_state_of_global_model(model):
    history = add_promotions(make_sales("bdfhjl"))
    fit = fit_and_reload(history, model, known="promo")
    rows = make_sales("a", 60, 100).with_columns(promo=pl.lit(0, pl.Int64))
    future = pl.DataFrame({"day": [get_date(100), get_date(101)], "promo": [0, 1]})
    baseline, promoted = fit.update(rows, future=future).forecast(2).median()["median"][:2]
    joint = model.fit(pl.concat([history, rows]), future=future).forecast(2).median()["median"]
    # The joint fit re-estimates the pooled effect with a seventh series, so the two agree only approximately.
    assert promoted - baseline == pytest.approx(joint[1] - joint[0], rel=0.25)
    assert promoted - baseline > 3


@pytest.mark.parametrize("initial", [[np.nan], [4.0, 5.0], [0.0] * 20], ids=["empty", "short", "constant"])
@pytest.mark.filterwarnings("ignore::skedast.SeriesWarning")
def test_non_estimable_series_is_refitted_with_new_values(initial):
    new_rows = make_long_frame({"b": 5 + make_noise(40)}).with_columns(pl.col("ds") + 40)
    history = make_long_frame({"a": make_seasonal_series(30), "b": initial})
    result = fit_and_reload(history, sk.ETS()).update(new_rows).forecast(3).to_frame().filter(unique_id="b")
    expected = fit_and_reload(pl.concat([history, new_rows]), sk.ETS()).forecast(3).to_frame().filter(unique_id="b")
    assert_frame_equal(result, expected)


def test_update_with_invalid_series_or_value_gives_finite_forecasts():
    rows = pl.concat(
        [make_sales("a", 90, 101).with_columns(-pl.col("sold")), make_sales("b", 100, 101).with_columns(sold=1e200)]
    )
    result = fit_and_reload(model=sk.ETS().with_transform(sk.Log())).update(rows)
    assert np.isfinite(to_float_matrix(result.forecast(2).to_frame())).all()
    assert "Took 1 value beyond 1e+100 as missing" in join_notes(result)


def test_update_applies_inferred_absent_rule():
    counts = (
        make_sales().with_columns(sold=pl.Series(np.random.default_rng(0).poisson(1, 200))).filter(pl.col("sold") > 0)
    )
    rows = pl.DataFrame({"shop": ["b", "c"], "day": [get_date(102), get_date(101)], "sold": [7, 9]})
    assert_history(fit_and_reload(counts).update(rows), pl.concat([counts, rows]), absent="zero")


DUPLICATED_ROWS = pl.concat([make_sales(start=100, stop=101), make_sales("b", 100, 101).with_columns(sold=1.0)])


def test_update_applies_duplicates_rule_of_fit():
    result = fit_and_reload(duplicates="sum").update(DUPLICATED_ROWS)
    assert_history(result, pl.concat([make_sales(), DUPLICATED_ROWS]), duplicates="sum")


def test_update_with_conflicting_rows_raises():
    with pytest.raises(sk.InputError, match="different values for series 'b' at 2024-04-10"):
        fit_and_reload().update(DUPLICATED_ROWS)


def test_update_applies_given_duplicates_rule():
    result = fit_and_reload().update(DUPLICATED_ROWS, duplicates="last")
    assert_history(result, pl.concat([make_sales(), DUPLICATED_ROWS]), duplicates="last")


@pytest.mark.parametrize(
    ("time", "message"),
    [
        (datetime(2024, 4, 10, 6), "row 1: 2024-04-10T06:00:00 is not on the fit's calendar"),
        (date(2204, 4, 10), "row 1: 2204-04-10 lies 65,744 steps from"),
        (date(2004, 4, 10), "row 1: 2004-04-10 lies"),
        (17, "not of the history's kind"),
    ],
)
def test_update_with_invalid_time_names_row(time, message):
    with pytest.raises(sk.InputError, match=message):
        fit_and_reload().update(pl.DataFrame({"shop": ["b"], "day": [time], "sold": [1.0]}))


@pytest.mark.parametrize("name", ["shop", "day", "sold"])
def test_update_without_required_column_names_it(name):
    with pytest.raises(sk.InputError, match=f"Unknown column '{name}'"):
        fit_and_reload().update(make_sales(start=100, stop=101).drop(name))


def test_weekend_row_on_business_calendar_is_dropped_with_note():
    weekdays = make_sales().filter(pl.col("day").dt.weekday() < 6)
    result = fit_and_reload(weekdays).update(make_sales("b", 100, 104))
    assert "Left out 1 row at times that the calendar (business days) skips" in join_notes(result)


@pytest.fixture(scope="module")
def fit_with_saved_future():
    """Return a fit with future covariates for days 100 to 104, updated to day 101 without that column."""
    future = add_promotions(make_sales(start=100, stop=105)).drop("sold")
    fit = fit_and_reload(add_promotions(make_sales()), sk.Regression(), future=future)
    return fit.update(add_promotions(make_sales(start=100, stop=102)).drop("promo"))


def test_update_without_covariate_column_uses_saved_future(fit_with_saved_future):
    assert_history(fit_with_saved_future, add_promotions(make_sales(stop=102)), known="promo")
    assert len(fit_with_saved_future.forecast(3).to_frame()) == 6


def test_forecast_beyond_saved_future_raises(fit_with_saved_future):
    with pytest.raises(sk.InputError, match=r"saved future.*'promo' has no value for series 'b' at 2024-04-15"):
        fit_with_saved_future.forecast(4)


def test_rows_after_last_value_extend_saved_future(fit_with_saved_future):
    rows = pl.DataFrame({"shop": ["b", "d"], "day": get_date(105), "sold": None, "promo": 1})
    assert (fit_with_saved_future.update(rows).forecast(4).split()["effect"][3::4] > 15).all()  # the truth is 20


def test_update_beyond_saved_future_without_covariate_raises(fit_with_saved_future):
    with pytest.raises(sk.InputError, match="the fit uses 'promo'"):
        fit_with_saved_future.update(make_sales(start=106, stop=107))


def test_unseen_category_is_treated_as_missing():
    history = make_sales().with_columns(sky=pl.Series(["sun", "rain"] * 100))
    fit = fit_and_reload(history, sk.Trees(), past="sky", static="shop", id="shop")
    result = fit.update(make_sales("ab", 100, 101).with_columns(sky=pl.lit("snow")))
    assert "has not seen 'snow' in 'sky'" in join_notes(result)
    assert np.isfinite(to_float_matrix(result.forecast(2).to_frame())).all()
    assert len(result.summary()) == 3


def test_update_extends_holidays_without_column():
    result = fit_and_reload(make_sales(stop=370), sk.Regression(), holidays="US").update(
        make_sales(start=370, stop=420)
    )
    assert_history(result, make_sales(stop=420), holidays="US")


@pytest.mark.slow
def test_naive_times_are_read_in_fitted_zone():
    times = pl.datetime_range(
        datetime(2024, 10, 24), datetime(2024, 10, 28), "1h", time_zone="Europe/Berlin", eager=True
    )
    all_rows = pl.DataFrame({"at": times.dt.replace_time_zone(None), "load": make_noise(len(times))})
    fit = fit_and_reload(all_rows[:60], timezone="Europe/Berlin")
    assert_history(fit.update(all_rows[60:]), all_rows, timezone="Europe/Berlin")
    for row in range(60, len(all_rows)):  # the hour that the clock repeats comes in two updates
        fit = fit.update(all_rows[row])
    assert_history(fit, all_rows, timezone="Europe/Berlin")


def test_fit_of_returns_is_updated_with_prices(tmp_path):
    prices = make_sales(stop=120)
    sk.forecast(make_sales(), 1, model="garch", returns="log", save=tmp_path / "fit")
    rows = pl.concat([make_sales(start=99, stop=120), make_sales("a", 100, 120)])
    result = sk.load(tmp_path / "fit").update(rows[:5]).update(rows[5:])
    assert_history(result, sk.returns(pl.concat([prices, rows])))


def test_fit_of_returns_is_updated_with_panel_of_returns():
    prices = make_sales(stop=120)
    train, test = sk.split(sk.returns(prices, percent=True), count=10)
    assert_history(fit_and_reload(train).update(test), sk.returns(prices, percent=True))


def test_update_of_transformed_returns_with_prices_raises():
    fit = fit_and_reload(sk.difference(sk.returns(make_sales(), percent=True)))
    with pytest.raises(sk.InputError, match="no longer follow from their prices"):
        fit.update(make_sales(start=99, stop=120))


def test_negative_price_leaves_history_unchanged():
    fit = sk.forecast(make_sales(), 1, model="garch", returns="log").fit
    rows = make_sales(start=100, stop=101)
    result = fit.update(rows.with_columns(-pl.col(fit.panel.value_name)))
    assert result.panel.observed.tolist() == fit.panel.observed.tolist()
    assert "failed" not in result.summary()["status"]


def make_wide_sales(*args):
    return make_sales(*args).pivot("shop", index="day")


def test_wide_update_adds_new_column_as_series():
    result = fit_and_reload(make_wide_sales("db")).update(make_wide_sales("ab", 100, 102))
    assert result.summary().select("series", "observed").rows() == [("d", 100), ("b", 102), ("a", 2)]


def test_wide_update_with_explicit_targets_ignores_new_column():
    result = fit_and_reload(make_wide_sales("db"), target="d,b").update(make_wide_sales("ab", 100, 102))
    assert result.summary()["series"].to_list() == ["d", "b"]
    assert "Left out 'a'" in join_notes(result)


def test_wide_update_accepts_panel():
    result = fit_and_reload(make_wide_sales("db")).update(sk.read(make_wide_sales("db", 90, 105)))
    assert_history(result, make_wide_sales("db", 0, 105))


@pytest.mark.parametrize("count", [1, 3])
def test_update_with_times_as_columns_matches_one_read(count):
    wide = make_sales(stop=100 + count).pivot("day", index="shop")
    assert_history(fit_and_reload(wide[:, :101]).update(wide.select("shop", *wide.columns[101:])), wide)


@pytest.mark.parametrize(
    "lines",
    [
        ["Tag;Laden;Wert", *(f"{get_date(t):%d.%m.%Y};7;{t},5" for t in range(94))],  # the last is 03.04.2024
        ["day|n", *(f"{get_date(t):%m/%d/%Y}|{t}" for t in range(94))],
        ["year,month,n", *(f"{2020 + t // 12},{t % 12 + 1},{t}" for t in range(30))],
        ["date,hour,n", *(f"{get_date(t // 24)},{t % 24},{t}" for t in range(54))],
        ["quarter,n", *(f"{2010 + t // 4}Q{t % 4 + 1},{t}" for t in range(30))],
        ["year,n", *(f"{1990 + t},{t}" for t in range(30))],
        ["day,n", *(f"{get_date(t):%Y%m%d},{t}" for t in range(30))],
        ["n", *map(str, make_noise(30))],
    ],
    ids=lambda lines: lines[0],
)
def test_one_row_file_is_parsed_like_history(tmp_path, lines):
    for name, rows in {"old": lines[1:-1], "new": lines[-1:], "all_rows": lines[1:]}.items():
        (tmp_path / f"{name}.csv").write_text("\n".join([lines[0], *rows]))
    assert_history(fit_and_reload(tmp_path / "old.csv").update(tmp_path / "new.csv"), tmp_path / "all_rows.csv")


def test_update_without_times_appends_to_history():
    values = make_seasonal_series(40)
    fit, series = fit_and_reload(values[:30]), pd.Series(values)
    for rows in (values[30:], values, list(values[30:]), series[28:], pd.Series(values[30:])):
        assert_array_equal(fit.update(rows).panel.values, values)
    assert_array_equal(fit.update(values[30:31]).panel.values, values[:31])


def test_update_of_monthly_series_continues_periods():
    values = make_seasonal_series(40)
    monthly = pd.Series(values, pd.period_range("2020-01", periods=40, freq="M"), name="sales")
    for rows in (monthly[30:31], monthly[30:31].rename(None), values[30:31]):
        assert fit_and_reload(monthly[:30]).update(rows).forecast(1).to_frame()["time"].item() == monthly.index[31]


@pytest.mark.parametrize(
    ("dtype", "name", "expected"),
    [
        (pl.Int8, "3", [1, 2, 3]),
        (pl.Int8, "300", [1, 2, 300]),
        (pl.Int64, "x", ["1", "2", "x"]),
        (pl.Enum(["1", "2"]), "0", ["1", "2", "0"]),
        (pl.Categorical, "0", ["0", "1", "2"]),
    ],
)
def test_csv_ids_are_merged_into_fitted_dtype(tmp_path, dtype, name, expected):
    make_sales(["2", name], 100, 101).write_csv(tmp_path / "new.csv")
    summary = fit_and_reload(make_sales("12").cast({"shop": dtype}), id="shop").update(tmp_path / "new.csv").summary()
    assert summary["shop"].to_list() == expected
    assert sorted(summary["observed"]) == [1, 100, 101]


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        (pl.Datetime("ms", "UTC"), [0, 1_500, 7_000]),
        (pl.Datetime("us", "Asia/Tokyo"), [0, 1, 10**9]),
        (pl.Datetime("ns"), [0, 1, 10**9]),
        (pl.Datetime("us"), [0, 86_400 * 10**6, 2 * 86_400 * 10**6]),
        (pl.Date, [0, 1, 2]),
        (pl.Time, [0, 10**9, 3_600 * 10**9]),
    ],
    ids=str,
)
def test_update_matches_temporal_ids_to_their_csv_output(tmp_path, dtype, values):
    frame = pl.DataFrame({"batch": pl.Series(values).cast(dtype)}).join(pl.DataFrame({"t": [1, 2, 3]}), how="cross")
    frame, roles = frame.with_columns(median=1.5), {"id": "batch", "time": "t", "target": "median"}
    sk.forecast(frame, 1, model="naive", output=(path := tmp_path / "next.csv"), **roles)
    panel = fit_and_reload(frame[:6], sk.Naive(), **roles).update(path).panel
    assert_frame_equal(panel.ids, frame.select("batch").unique(maintain_order=True))
    assert panel.lengths.tolist() == [4, 4, 1]


def test_update_matches_timestamp_ids_to_fitted_text():
    history = pl.DataFrame({"batch": "1970-01-01T00:00:00+00:00", "t": [1, 2, 3], "y": 1.5})
    rows = pl.DataFrame({"batch": pl.Series([0]).cast(pl.Datetime("ms", "UTC")), "t": 4, "y": 2.5})
    assert fit_and_reload(history, sk.Naive(), id="batch", time="t").update(rows).panel.lengths.tolist() == [4]


def test_results_use_library_of_new_rows():
    rows = make_sales("ab", 100, 101)
    categories = rows.to_pandas().astype({"shop": "category"})
    for fit in (fit_and_reload(), fit_and_reload(make_sales().to_pandas().astype({"shop": "category"}))):
        names = fit.update(categories).summary()["shop"]
        assert names.dtype == "category"
        assert names.tolist() == ["a", "b", "d"]
        assert isinstance(fit.update(rows.to_arrow()).forecast(1).to_frame(), pa.Table)


@pytest.mark.slow
def test_repeated_update_command_matches_single_update(skedast, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_sales().write_csv("history.csv")
    assert skedast("forecast", "history.csv", "--horizon", 2, "--model", "ets", "--save", "fit.skedast")[0] == 0
    rows = make_sales(start=100, stop=103).with_columns(pl.col("sold") + pl.Series([0, 0, 30, 0, 0, 0]))
    for _, batch in rows.sort("day").group_by("day", maintain_order=True):
        batch.write_csv("new.csv", separator=";")
        files = ["--outside", "outside.csv", "--drift", "drift.csv", "--report", "page.html"] * (
            batch["day"][0] == get_date(102)
        )
        status, output, messages = skedast(
            "update", "fit.skedast", "new.csv", "--horizon", 2, "--save", "fit.skedast", *files
        )
        assert status == 0
    expected = sk.update(sk.ETS().fit(make_sales()), rows, 2).to_frame()
    assert_frame_equal(pl.read_csv(output.encode(), try_parse_dates=True), expected)
    assert "Furthest: 'b' at 2024-04-12" in messages
    assert "Wrote fit.skedast" in messages
    assert pl.read_csv("outside.csv")["shop"][0] == "b"
    assert not pl.read_csv("drift.csv")["refit"].any()
    assert "Outside their intervals" in (tmp_path / "page.html").read_text()


def test_update_command_with_invalid_paths_keeps_saved_fit(skedast, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sk.Naive().fit(make_sales()).save("fit.skedast")
    make_sales(start=100, stop=101).write_csv("new.csv")
    content = (tmp_path / "fit.skedast").read_bytes()
    for arguments, message in (
        (["new.csv", "fit.skedast"], "new.csv is not a saved skedast fit"),
        (["fit.skedast", "none.csv", "--save", "fit.skedast"], "none.csv does not exist"),
        (["fit.skedast", "new.csv", "--output", "new.csv"], "also reads or writes it"),
    ):
        status, _, messages = skedast("update", *arguments, "--horizon", 2)
        assert status == 2
        assert message in messages
    assert (tmp_path / "fit.skedast").read_bytes() == content


def test_series_without_new_rows_keeps_saved_future_covariates():
    def make_future(names, start):
        return add_promotions(make_sales(names, start, start + 7)).drop("sold")

    fit = fit_and_reload(add_promotions(make_sales()), sk.Regression(), future=make_future("bd", 100))
    expected = fit.forecast(7).to_frame().filter(shop="d")
    for step, names in [(100, "bd"), (101, "b"), (102, "b")]:
        rows = add_promotions(make_sales("b", step, step + 1))
        fit = fit.update(rows, future=make_future(names, step + 1))
        assert_frame_equal(fit.forecast(7).to_frame().filter(shop="d"), expected)
        assert "Kept the saved future covariates of 1 series ('d')" in join_notes(fit)
    # The new future rows take precedence, and a series that is up to date keeps none of the saved ones.
    effects = fit.update(rows, future=make_future("bd", 103).with_columns(promo=1)).forecast(7).split()
    assert (effects["effect"] > 15).to_list() == [True] * 7 + [True, False, False] + [True] * 4
    with pytest.raises(sk.InputError, match="no value for series 'b'"):
        fit.update(rows, future=make_future("d", 103)).forecast(7)


def test_mistyped_year_raises_for_long_history():
    fit, mistyped = fit_and_reload(make_sales(stop=800), absent="zero"), make_sales("d", 1165, 1166)
    with pytest.raises(sk.InputError, match="row 3: 2027-03-11 lies 365 steps after most of the new rows"):
        fit.update(pl.concat([make_sales("bd", 800, 801), mistyped]))
    assert "Added 1 value" in join_notes(fit.update(mistyped))


@pytest.mark.parametrize(
    ("header", "history_row", "new_row", "expected"),
    [
        ("day;sold;price", "119.408;2,5", "119.500;2", 119_500),
        ("day;sold;price", "119,408;2,5", "119,500;2", 119.5),
        ("day,sold,price", '"119,408",2.5', '"119,500",2', 119_500),
    ],
)
def test_update_uses_decimal_mark_that_another_column_implied(tmp_path, header, history_row, new_row, expected):
    rows = [f"{get_date(step)}{header[3]}{history_row if step < 20 else new_row}" for step in range(21)]
    (history := tmp_path / "history.csv").write_text("\n".join([header, *rows[:20]]))
    (new := tmp_path / "new.csv").write_text("\n".join([header, rows[20]]))
    assert fit_and_reload(history, sk.Naive(), target="sold").update(new).panel.values[-1] == expected


def test_update_ignores_decimal_comma_that_the_fit_did_not_apply(tmp_path):
    rows = [f"{get_date(step)},1.107," + ('"3,45"' if step == 5 else "3") for step in range(21)]
    (history := tmp_path / "history.csv").write_text("\n".join(["day,sold,tags", *rows[:20]]))
    (new := tmp_path / "new.csv").write_text("\n".join(["day,sold,tags", rows[20]]))
    assert set(fit_and_reload(history, sk.Naive(), target="sold").update(new).panel.values) == {1.107}


def test_update_with_missing_none_keeps_sentinel_value(skedast, tmp_path):
    rows = make_sales("b", 100, 101).with_columns(sold=9999.0)
    assert 'pass `missing="none"`' in join_notes(fit_and_reload().update(rows))
    rows.write_csv(new := tmp_path / "new.csv")
    fit_and_reload().save(saved := tmp_path / "fit.skedast")
    skedast("update", str(saved), str(new), "--horizon", "1", "--missing", "none", "--save", str(saved))
    assert sk.load(saved).panel.to_frame().filter(shop="b")["sold"][-1] == 9999


@pytest.mark.parametrize(
    ("earlier", "new", "expected"), [("1.204,5", "1.204", 1204), ("1,5", "1,204", 1.204), ("0.987", "1.204", 1.204)]
)
def test_update_uses_decimal_mark_of_history(tmp_path, earlier, new, expected):
    (history := tmp_path / "history.csv").write_text(
        "day;sold\n" + "".join(f"{get_date(step)};{earlier if step % 2 else step}\n" for step in range(20))
    )
    (rows := tmp_path / "new.csv").write_text(f"day;sold\n{get_date(20)};{new}\n")
    assert fit_and_reload(history).update(rows).panel.values[-1] == expected
