import numpy as np
import pandas as pd
import polars as pl
import pytest

import skedast as sk

# Store a's three days, then store b's.
EXPECTED_FUTURE = {"price": [[1, 2, 3], [4, 5, 6]], "promo": [[1, 0, 0], [0, 0, 1]], "sky": [[1, 0, 1], [0, 0, 1]]}


@pytest.fixture
def history(sales):
    return sales.assign(price=np.linspace(2, 3, 24), promo=[True, False] * 12, sky=["sun", "rain", "rain"] * 8)


@pytest.fixture
def future():
    return pd.DataFrame(
        {
            "store": np.repeat(["a", "b"], 3),
            "date": np.tile(pd.date_range("2024-01-13", periods=3), 2),
            "price": np.arange(1.0, 7),
            "promo": [True, False, False, False, False, True],
            "sky": ["sun", "rain", "sun", "rain", "rain", "sun"],
        }
    )


def get_future_values(panel):
    values = panel.get_future_covariates(np.arange(len(panel)), panel.lengths, 3)
    return dict(
        zip((covariate.name for covariate in panel.covariates if covariate.is_known), values.tolist(), strict=True)
    )


@pytest.mark.parametrize("as_file", [False, True])
def test_covariates_round_trip(history, csv, as_file):
    panel = sk.read(csv(history.to_csv()) if as_file else history, known="price,promo", past=["sky"])
    kinds = [(covariate.kind, covariate.is_known) for covariate in panel.covariates]
    assert kinds == [("numeric", True), ("boolean", True), ("categorical", False)]
    for name in EXPECTED_FUTURE:
        assert list(panel.to_frame()[name]) == list(history[name])


def test_missing_covariate_value_keeps_its_row(history):
    history.loc[3, ["price", "sky"]] = None
    frame = sk.read(history, past="price,sky", target="sales").to_frame()
    assert frame.isna().sum().to_dict() == {"store": 0, "date": 0, "sales": 0, "price": 1, "sky": 1}


def test_float_ids_in_future_file_match_integer_ids(history, future, csv):
    history["store"] = history["store"].map({"a": 7, "b": 8})
    future["store"] = future["store"].map({"a": 7.0, "b": 8.0})
    assert get_future_values(sk.read(history, id="store", future=csv(future.to_csv(index=False)))) == EXPECTED_FUTURE


@pytest.mark.parametrize(
    "transform",
    [
        lambda future: future.sample(frac=1, random_state=0)[future.columns[::-1]],
        lambda future: future.set_index(["date", "store"]),
        lambda future: future.rename(columns=str.upper),
        lambda future: future.assign(sales=np.nan),
        lambda future: future.assign(promo=future["promo"].astype(int), date=future["date"].astype(str)),
        lambda future: future.assign(promo=np.where(future["promo"], "Yes", "no")),
        lambda future: future.astype({"store": "category", "sky": "category"}),
        lambda future: pd.concat([future, future, future.assign(store=future["store"] + "x", price=0)]),
        lambda future: pd.concat([future, future.assign(date=future["date"] - pd.Timedelta(days=3), price=0)]),
        pl.from_pandas,
    ],
)
def test_future_table_is_joined_regardless_of_layout(history, future, transform):
    panel = sk.read(history, future=transform(future))
    assert (get_future_values(panel), panel.layout.target) == (EXPECTED_FUTURE, ("sales",))


def test_future_rows_in_history_file_are_read(history, future, csv):
    panel = sk.read(csv(pd.concat([future, history]).to_csv(index=False)), known="price,promo,sky")
    assert (get_future_values(panel), panel.lengths.tolist()) == (EXPECTED_FUTURE, [12, 12])


def test_future_option_replaces_future_of_panel(history, future):
    assert get_future_values(sk.read(sk.read(history, future=future.assign(price=0)), future=future)) == EXPECTED_FUTURE


@pytest.mark.parametrize("is_wide", [False, True])
def test_future_table_without_ids_applies_to_every_series(history, future, is_wide):
    data = history[:12].drop(columns="store").assign(returns=0.5) if is_wide else history
    assert get_future_values(sk.read(data, future=future[:3].drop(columns="store")))["price"] == [[1, 2, 3]] * 2


@pytest.mark.parametrize("dtype", [float, str, "int8"])
def test_numeric_ids_match_across_dtypes(history, future, dtype):
    data, future = history.assign(store=np.repeat([7, 12], 12)), future.assign(store=np.repeat([7, 12], 3))
    assert get_future_values(sk.read(data, future=future.astype({"store": dtype}))) == EXPECTED_FUTURE


@pytest.mark.parametrize(
    ("frequency", "zone", "format_times", "options"),
    [
        ("D", None, lambda times: times.strftime("%d/%m/%Y"), {}),
        ("D", None, lambda times: times.strftime("%m/%d/%Y"), {}),
        ("D", None, lambda times: times.strftime("%Y-%m-%d"), {"time_format": "%d/%m/%Y"}),
        ("D", "Europe/Berlin", lambda times: times.date, {}),
        ("h", "Europe/Berlin", lambda times: times.tz_localize(None), {}),
        ("h", "Europe/Berlin", lambda times: times.tz_convert("Asia/Tokyo").astype(str), {}),
        ("BME", None, lambda times: times - pd.to_timedelta([0, 1, 0], "D"), {}),
    ],
)
def test_future_times_are_parsed_like_history(frequency, zone, format_times, options):
    times = pd.date_range(end="2024-02-03", periods=30, freq=frequency, tz=zone)
    data = pd.DataFrame({"ds": times[:-3], "y": 1.5, "price": 2.5})
    future = pd.DataFrame({"ds": format_times(times[-3:]), "price": [1, 2, 3]})
    assert get_future_values(sk.read(data, future=future, **options)) == {"price": [[1, 2, 3]]}


def test_future_rows_on_closed_days_are_ignored():
    data = pd.DataFrame({"ds": pd.bdate_range(end="2024-02-01", periods=30), "y": 1.5, "price": 2.5})
    future = pd.DataFrame({"ds": pd.date_range("2024-02-02", periods=5), "price": [1, 2, 3, 4, 5]})
    assert get_future_values(sk.read(data, future=future)) == {"price": [[1, 4, 5]]}


def test_earlier_origin_reads_history_then_future(history, future):
    panel = sk.read(history[["store", "date", "sales", "price"]], future=future[["store", "date", "price"]])
    assert panel.get_future_covariates(np.array([1]), np.array([11]), 3).tolist() == [[[3, 4, 5]]]


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda future: future[:-1], "'price' has no value for series 'b' at 2024-01-15"),
        (lambda future: future.assign(store=future["store"] + "x"), "'price' .* series 'a' at 2024-01-13"),
        (lambda future: future.assign(date=future["date"] + pd.Timedelta(days=1)), "series 'a' at 2024-01-13"),
        (lambda future: future.assign(date=future["date"] + pd.Timedelta(hours=6)), "row 1: .* not on the history's"),
        (lambda future: future.assign(date=[1, 2, 3] * 2), "not of the history's kind"),
        (lambda future: future.replace("rain", "snow"), "column 'sky', row 2: 'snow' never occurs"),
        (lambda future: future.rename(columns={"price": "cost"}), "'cost' is not a column of the data"),
        (lambda future: future.drop(columns="date"), "Unknown column 'date'"),
        (lambda future: future.drop(columns="store"), "row 4: .* other values for the same time on row 1"),
        (lambda future: future.assign(sales=0), "nothing to forecast"),
        (lambda future: future[["store", "date"]], "no covariate"),
    ],
)
def test_invalid_future_table_raises(history, future, transform, message):
    with pytest.raises(sk.InputError, match=f"In the future covariates.*{message}"):
        get_future_values(sk.read(history, future=transform(future)))


def test_daily_future_table_for_weekly_data_raises():
    data = pd.DataFrame({"ds": pd.date_range(end="2024-01-01", periods=9, freq="W-MON"), "y": 1.5, "promo": 0})
    future = pd.DataFrame({"ds": pd.date_range("2024-01-08", periods=21), "promo": np.arange(21) == 3})
    with pytest.raises(sk.InputError, match="row 2: 2024-01-09 is not on the history's calendar"):
        sk.read(data, future=future)


def test_covariate_above_category_limit_raises():
    frame = pl.DataFrame({"ds": range(201), "y": 1.5, "note": [f"note {n}" for n in range(201)]})
    with pytest.raises(sk.InputError, match="column 'note': it has 201 categories; the limit is 200"):
        sk.read(frame, known="note")


@pytest.mark.parametrize(("sentinel", "missing"), [(-9999, None), (-1, -1)])
def test_sentinel_in_future_table_is_missing(sentinel, missing):
    history = pd.DataFrame({"t": range(20), "y": 5.0, "x": np.arange(20.0)})
    panel = sk.read(history, future=pd.DataFrame({"t": [20, 21, 22], "x": [3, sentinel, 4]}), missing=missing)
    np.testing.assert_array_equal(panel.future.values, [[3, np.nan, 4]])
    assert f"Took 1 value of {sentinel}" in panel.notes[-1]
