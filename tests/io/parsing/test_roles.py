import numpy as np
import pandas as pd
import pytest

import skedast as sk

NOISE = np.random.default_rng(0).normal(50, 5, 48).round(2)


@pytest.fixture(params=["frame", "file"])
def read(request, csv):
    return lambda frame, **options: sk.read(
        frame if request.param == "frame" else csv(frame.to_csv(index=False)), **options
    )


def format_roles(panel):
    return " | ".join([",".join(panel.layout.id), panel.layout.time, ",".join(panel.layout.target)])


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (lambda f: f[["sales", "date", "store"]], "store | date | sales"),
        (lambda f: f.set_axis(["unique_id", "ds", "y"], axis=1).assign(x=NOISE[:24]), "unique_id | ds | y"),
        (lambda f: f.assign(cost=NOISE[:24]), "store | date | sales,cost"),
        (lambda f: f.assign(region=f["store"] + "x", note=list("xyz") * 8), "store | date | sales"),
        (lambda f: f.assign(year=2024, dow=f["date"].dt.day_of_week, row_id=range(24)), "store | date | sales"),
        (lambda f: f.assign(exported=pd.Timestamp("2025-01-01")), "store | date | sales"),
        (lambda f: pd.concat([f.assign(dept=1), f.assign(dept=2)]), "store,dept | date | sales"),
        (lambda f: f[:12], "store | date | sales"),
        (lambda f: f[:12].drop(columns="store").assign(b=NOISE[:12], checked="ok"), " | date | sales,b"),
        (lambda f: f.drop(columns="date"), "store | time | sales"),
        (lambda f: f.drop(columns="date").assign(n=[*range(12)] * 2), "store | n | sales"),
        (
            lambda f: pd.DataFrame({"store": [*range(8)] * 6, "n": np.repeat(range(6), 8), "sales": NOISE}),
            "store | n | sales",
        ),
        (lambda f: pd.DataFrame({"Jahr": range(1950, 2000, 5), "v": NOISE[:10]}), " | Jahr | v"),
        (lambda f: f[:12].assign(store=NOISE[:12]).set_axis(["2001", "d", "2002"], axis=1), " | d | 2001,2002"),
    ],
)
def test_read_without_options_infers_roles(read, sales, transform, expected):
    assert format_roles(read(transform(sales))) == expected


def test_read_column_options_are_case_insensitive(read, sales):
    frame = sales.assign(shipped=sales["date"], cost=NOISE[:24])
    assert format_roles(read(frame, id="Store", time="SHIPPED", target="cost")) == "store | shipped | cost"


def test_read_unused_columns_are_reported(read, sales):
    frame = sales.assign(shipped=sales["date"], cost=NOISE[:24])
    assert read(frame, id="store", time="shipped", target="cost").notes[0].startswith("Left out 'date', 'sales'")


def test_read_row_order_as_time_is_reported(read):
    assert "rows are taken in order" in read(pd.DataFrame({"a": NOISE, "b": NOISE})).notes[0]


def test_read_quantity_in_transaction_log_is_not_an_id(read):
    days = pd.date_range("2024-01-01", periods=24).repeat(2)
    log = pd.DataFrame({"date": days, "units": np.random.default_rng(0).integers(1, 4, 48), "paid": NOISE})
    panel = read(log, target="paid", duplicates="sum")
    assert panel.values == pytest.approx(NOISE.reshape(-1, 2).sum(axis=1))


@pytest.mark.parametrize(
    ("transform", "options", "message"),
    [
        (lambda f: f, {"target": "sale"}, "Unknown column 'sale' for `target`. Did you mean 'sales'"),
        (lambda f: f, {"target": "sales", "known": "sales"}, "column 'sales': it is named in two roles"),
        (lambda f: f, {"target": "store"}, "column 'store', (row 1|line 2): 'a' is not a number"),
        (lambda f: f.assign(a=f["date"], b=f["date"]).drop(columns="date"), {}, "'a', 'b' .* `time`"),
        (lambda f: f.assign(sales="high"), {}, "no column of numbers .* `target`"),
        (lambda f: f.assign(sales=np.nan), {"target": "sales"}, "every value is empty"),
        (lambda f: f.assign(store=f["store"].shift()), {"id": "store"}, "(row 1|line 2): the id is empty"),
        (lambda f: f.drop(columns="store").assign(minute=[0] * 12 + [30] * 12), {}, "split over 'date', 'minute'"),
    ],
)
def test_read_invalid_role_error_names_column(read, sales, transform, options, message):
    with pytest.raises(sk.InputError, match=message):
        read(transform(sales), **options)


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        *((name, range(536_365, 536_413)) for name in ("InvoiceNo", "StockCode", "CustomerID", "order number")),
        ("EAN", [8_700_000_000_011] * 30 + [8_700_000_000_950] * 18),
        ("station", [72_503] * 48),
    ],
)
def test_read_code_column_is_not_a_target(read, name, codes):
    frame = pd.DataFrame({"date": pd.date_range("2024", periods=48), name: codes, "NO": NOISE, "capacity": 50_000})
    assert read(frame).layout.target == ("NO", "capacity")


@pytest.mark.parametrize(
    ("labels", "how", "expected"),
    [(["hall", "kitchen"], "mean", ("label",)), (["cash", "card"], "sum", ()), (["ok"] * 9 + ["low"], "mean", ())],
)
def test_resample_irregular_measurements_infers_label_as_id(read, labels, how, expected):
    rng = np.random.default_rng(0)
    times = pd.Timestamp("2024") + pd.to_timedelta(np.sort(rng.integers(10 * 86_400, size=400)), "s")
    frame = pd.DataFrame({"time": times, "label": rng.choice(labels, 400), "v": rng.random(400)})
    assert read(frame, resample="day", how=how).layout.id == expected
