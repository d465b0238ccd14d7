"""`resample` as a read option. Expected values come from pandas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import skedast as sk


def make_orders(start="2024-01-01", days=28, count=600, seed=0):
    rng = np.random.default_rng(seed)
    seconds = np.sort(rng.integers(days * 86_400, size=count))
    return pd.DataFrame(
        {"time": pd.Timestamp(start) + pd.to_timedelta(seconds, "s"), "amount": rng.integers(2, 90, count) / 2}
    )


def make_readings(frequency="h", count=96, seed=0):
    """Return readings on exact times, and the same readings up to a second off."""
    rng = np.random.default_rng(seed)
    times = pd.date_range("2024-01-01", periods=count, freq=frequency)
    exact = pd.DataFrame({"time": times, "value": rng.normal(20, 3, count)})
    return exact, exact.assign(time=times + pd.to_timedelta(rng.integers(-1, 2, count), "s"))


def resample_in_pandas(frame, rule, how="sum", column="amount"):
    return frame.set_index("time")[column].resample(rule, closed="left", label="left").agg(how)


@pytest.mark.parametrize("how", ["sum", "mean", "min", "max", "first", "last"])
@pytest.mark.parametrize(("period", "rule"), [("day", "D"), ("week", "W-MON"), ("6h", "6h"), ("15min", "15min")])
def test_order_line_aggregates_match_pandas(period, rule, how):
    orders = make_orders()
    actual, expected = sk.tidy(orders, resample=period, how=how), resample_in_pandas(orders, rule, how)
    assert_allclose(actual["value"], expected)
    assert list(actual["time"]) == list(expected.index)


@pytest.mark.parametrize("has_clock", [True, False])
def test_identical_order_lines_are_both_counted(has_clock):
    orders = make_orders()
    orders = orders if has_clock else orders.assign(time=orders["time"].dt.floor("D"))
    assert sk.read(pd.concat([orders, orders.head(5)]), resample="week").values.sum() == (
        orders["amount"].sum() + orders["amount"].head(5).sum()
    )


@pytest.mark.parametrize("times", [["01 09:12:44", "03 11:40:02"], ["01 09:00", "01 15:00", "03 11:00", "03 16:00"]])
def test_few_order_lines_keep_both_end_days(times):
    orders = pd.DataFrame({"time": [f"2024-05-{time}" for time in times], "quantity": 1})
    assert_array_equal(sk.read(orders, resample="day").values, [len(times) / 2, 0, len(times) / 2])


def test_event_log_shorter_than_period_raises():
    with pytest.raises(sk.InputError, match="no complete period"):
        sk.read(make_orders(), resample="year")


def test_identical_rows_of_regular_series_are_merged():
    days = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=14), "amount": 2.5})
    assert_array_equal(sk.read(pd.concat([days, days.head(1)]), resample="week").values, [17.5, 17.5])


def test_duplicates_rule_applies_before_aggregation():
    orders = make_orders().drop_duplicates("time")
    panel = sk.read(pd.concat([orders, orders]), resample="day", duplicates="first")
    assert_allclose(panel.values, resample_in_pandas(orders, "D"))


@pytest.mark.parametrize(("absent", "expected"), [(None, 0), ("missing", np.nan)])
def test_day_without_orders_follows_absent(absent, expected):
    orders = make_orders().query("time.dt.day != 10")
    assert_array_equal(sk.read(orders, resample="day", absent=absent).values[9], expected)


@pytest.mark.parametrize("has_clock", [True, False])
def test_incomplete_end_weeks_are_left_out(has_clock):
    orders = make_orders("2024-01-04", days=35)
    orders = orders if has_clock else orders.assign(time=orders["time"].dt.floor("D"))
    assert_allclose(sk.read(orders, resample="week").values, resample_in_pandas(orders, "W-MON")[1:-1])


@pytest.mark.parametrize(("last_hour", "day_count"), [(12, 27), (18, 28)])
def test_last_day_is_complete_at_closing_time(last_hour, day_count):
    orders = make_orders(count=5_000).query("9 <= time.dt.hour < 18")
    orders = orders[orders["time"] < pd.Timestamp(2024, 1, 28, last_hour)]
    assert len(sk.read(orders, resample="day").values) == day_count


@pytest.mark.parametrize(("period", "rule"), [("day", "D"), ("hour", "h")])
def test_periods_follow_time_zone_across_clock_change(period, rule):
    orders = make_orders(pd.Timestamp("2024-10-14", tz="Europe/Berlin"), days=27, count=2_000)
    in_utc = orders.assign(time=orders["time"].dt.tz_convert("UTC"))
    assert_allclose(sk.read(in_utc, resample=period, timezone="Europe/Berlin").values, resample_in_pandas(orders, rule))


def test_order_times_with_offsets_use_local_days():
    orders = make_orders()
    as_text = orders.assign(time=orders["time"].dt.strftime("%Y-%m-%d %H:%M:%S -0700"))
    assert_allclose(sk.read(as_text, resample="day").values, resample_in_pandas(orders, "D"))


@pytest.mark.parametrize(
    ("frequency", "period", "rule"),
    [("h", "hour", "h"), ("h", "day", "D"), ("15min", "hour", "h"), ("10s", "minute", "min"), ("D", "day", "D")],
)
def test_jittered_times_are_rounded(frequency, period, rule):
    exact, jittered = make_readings(frequency)
    actual, expected = sk.tidy(jittered, resample=period), resample_in_pandas(exact, rule, column="value")
    assert_allclose(actual["value"], expected)
    assert list(actual["time"]) == list(expected.index)


def test_two_readings_around_one_hour_are_averaged():
    exact, _ = make_readings()
    pair = pd.DataFrame({"time": pd.to_datetime(["2024-01-01 09:59:59", "2024-01-01 10:00:01"]), "value": [1, 3]})
    panel = sk.read(pd.concat([exact.drop(10), pair]), resample="hour", how="mean")
    assert_allclose(panel.values, exact["value"].mask(exact.index == 10, 2))


def test_missing_jittered_reading_is_not_zero():
    assert np.isnan(sk.read(make_readings()[1].drop(10), resample="hour").values[10])


def test_sensor_column_is_inferred_as_id():
    readings = pd.concat([make_readings(seed=seed)[1].assign(room=room) for seed, room in enumerate("abc")])
    assert sk.read(readings, resample="hour", how="mean").layout.id == ("room",)


def test_order_columns_are_not_inferred_as_ids():
    orders = make_orders().assign(order_id=lambda frame: frame.index.astype(str), status="paid", sku="a")
    lines = pd.concat([orders, orders.head(50).assign(status="refunded", sku="b")])
    assert sk.read(lines, resample="day").layout.id == ("sku",)


def test_irregular_times_without_resample_raise_error_naming_it():
    with pytest.raises(sk.InputError, match="`resample`"):
        sk.read(make_orders())


def test_mistyped_year_in_event_log_raises():
    with pytest.raises(sk.InputError, match="mistyped"):
        sk.read(pd.concat([make_orders(), make_orders("2042-01-01", count=1)]), resample="month")


@pytest.mark.parametrize("is_separate", [True, False])
def test_future_covariates_are_averaged_by_period(is_separate):
    days = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=42), "amount": 5.0})
    days["promo"] = np.random.default_rng(0).random(42) < 0.5
    history, future = days[:31], days[31:].drop(columns="amount")
    if is_separate:
        panel = sk.read(history, future=future, resample="week")
    else:
        panel = sk.read(pd.concat([history, future]), known="promo", resample="week")
    assert_allclose(panel.future.values[0], resample_in_pandas(days, "W-MON", "mean", "promo")[4:])


def test_event_log_future_rows_do_not_extend_history():
    orders = make_orders("2024-01-01", days=31).assign(price=2.0)
    future = pd.DataFrame({"time": pd.date_range("2024-02-01", periods=11), "price": 2.0})
    panel = sk.read(pd.concat([orders, future]), known="price", resample="week")
    assert (len(panel.values), panel.future.values.tolist()) == (4, [[2, 2]])


def test_forecast_starts_after_last_period():
    orders = make_orders()
    forecast = sk.forecast(orders, 1, model="naive", resample="day").to_frame()
    assert list(forecast["time"]) == [pd.Timestamp("2024-01-29")]


def make_constant_rows(times, value=1.5):
    return pd.DataFrame({"time": times, "amount": value})


HOURS = make_constant_rows(pd.date_range("2024-01-01", periods=96, freq="h"))
REVISED_ROW = HOURS[27:28].assign(amount=9.5)


@pytest.mark.parametrize(
    "parts",
    [
        [HOURS, HOURS[24:27], REVISED_ROW, HOURS[28:48]],
        [HOURS, HOURS[24:48].assign(amount=1.6)],
        [HOURS[:30], HOURS[90:], REVISED_ROW],
    ],
    ids=["overlapping export", "revised day", "outage"],
)
def test_conflict_in_regular_series_raises(parts):
    with pytest.raises(sk.InputError, match=r"different values.*duplicates") as error:
        sk.read(pd.concat(parts), resample="day")
    assert "`resample`" not in str(error.value)


def test_repeated_week_in_series_of_ones_counts_once():
    days = make_constant_rows(pd.date_range("2024-01-01", periods=28), 1)
    assert_array_equal(sk.read(pd.concat([days, days[7:14]]), resample="week").values, [7] * 4)


@pytest.mark.parametrize("is_update", [False, True])
def test_reading_resent_one_second_later_counts_once(is_update):
    resent = pd.concat([HOURS, HOURS[75:76].assign(time=pd.Timestamp("2024-01-04 03:00:01"))])
    if is_update:
        panel = sk.Naive().fit(resent[:72], resample="day").update(resent[72:]).panel
    else:
        panel = sk.read(resent, resample="day")
    assert_array_equal(panel.values, [36] * 4)


@pytest.mark.parametrize("is_update", [False, True])
@pytest.mark.parametrize("price", [999, 999.99, -99.99])
def test_price_of_nines_in_order_lines_is_summed(price, is_update):
    orders = make_orders()
    orders.loc[500, "amount"] = price
    if is_update:
        panel = sk.Naive().fit(orders[:300], resample="day").update(orders[300:]).panel
    else:
        panel = sk.read(orders, resample="day")
    assert_allclose(panel.values, resample_in_pandas(orders, "D"))


def test_negative_sentinel_in_order_lines_is_missing():
    orders = make_orders()
    orders.loc[500, "amount"] = -9999
    assert_allclose(sk.read(orders, resample="day").values, resample_in_pandas(orders.drop(500), "D"))


@pytest.mark.parametrize("is_update", [False, True])
@pytest.mark.parametrize("max_drift", [1, 9])
def test_outage_of_drifting_sensor_is_missing(max_drift, is_update):
    intervals = 600 + np.random.default_rng(0).integers(max_drift + 1, size=2_000)
    readings = make_constant_rows(pd.Timestamp("2024-01-01") + pd.to_timedelta(intervals.cumsum() - 600, "s"))
    readings = readings[~readings["time"].between("2024-01-09 05:00", "2024-01-11 07:00")]
    if is_update:
        panel = sk.Naive().fit(readings[:1_000], resample="day").update(readings[1_000:]).panel
    else:
        panel = sk.read(readings, resample="day")
    expected = resample_in_pandas(readings, "D").to_numpy()[:13]
    assert_allclose(panel.values[:13], np.where(np.isin(np.arange(13), [8, 9, 10]), np.nan, expected))


@pytest.mark.parametrize(("frequency", "period"), [("D", "day"), ("h", "hour")])
def test_jitter_of_ten_minutes_is_rounded(frequency, period):
    exact, _ = make_readings(frequency)
    jitter = pd.to_timedelta(np.random.default_rng(0).integers(-600, 601, len(exact)), "s")
    assert_allclose(sk.read(exact.assign(time=exact["time"] + jitter), resample=period).values, exact["value"])


def test_step_of_601_seconds_is_summed_by_day():
    readings = make_constant_rows(pd.date_range("2024-01-01", "2024-01-08", freq="601s"))
    assert_allclose(sk.read(readings, resample="day").values, resample_in_pandas(readings, "D"))


@pytest.mark.parametrize("has_clock", [True, False])
@pytest.mark.parametrize("start", ["2024-01-01", "2024-06-01"])
def test_weekend_at_edge_of_weekday_log_keeps_month(start, has_clock):
    days = pd.bdate_range(start, pd.Timestamp(start) + pd.offsets.MonthEnd(3)).repeat(10)
    rng = np.random.default_rng(0)
    times = days + pd.to_timedelta(has_clock * rng.integers(9 * 3600, 17 * 3600, len(days)), "s")
    orders = make_constant_rows(times, rng.integers(4, 90, len(days)) / 2)
    assert_allclose(sk.read(orders, resample="month").values, resample_in_pandas(orders, "MS"))


@pytest.mark.parametrize("is_update", [False, True])
def test_mean_ignores_a_few_lost_readings(is_update):
    exact, jittered = (frame[frame.index % 100 != 50] for frame in make_readings("10min", 1_440))
    if is_update:
        panel = sk.Naive().fit(jittered[:700], resample="day", how="mean").update(jittered[700:]).panel
    else:
        panel = sk.read(jittered, resample="day", how="mean")
    assert_allclose(panel.values, resample_in_pandas(exact, "D", "mean", "value"))


def test_sum_with_absent_days_in_every_period_raises_error_naming_absent():
    days = pd.date_range("2024-01-01", periods=366)
    with pytest.raises(sk.InputError, match='`absent="zero"`'):
        sk.read(make_constant_rows(days[days.day % 5 != 2]), resample="month")


@pytest.mark.parametrize("duplicates", [None, "sum"])
def test_dated_order_lines_give_zero_on_days_without_orders(duplicates):
    orders = make_orders().query("time.dt.day % 5 != 0")
    orders = orders.assign(time=orders["time"].dt.floor("D"))
    assert_allclose(sk.read(orders, resample="day", duplicates=duplicates).values, resample_in_pandas(orders, "D"))


def format_times(orders, zone):
    return orders.assign(time=orders["time"].dt.tz_convert(zone).dt.strftime("%Y-%m-%d %H:%M:%S %z"))


@pytest.mark.parametrize("zone", ["-07:00", "UTC", "+05:30"])
def test_update_in_any_offset_goes_to_plain_local_dates(zone, tmp_path):
    orders = make_orders(pd.Timestamp("2024-01-01", tz="-07:00"))
    sk.Naive().fit(format_times(orders[:300], "-07:00"), resample="day").save(tmp_path / "fit.sk")
    actual = sk.load(tmp_path / "fit.sk").update(format_times(orders[300:], zone)).panel.to_frame()
    expected = resample_in_pandas(orders, "D").tz_localize(None)
    assert list(zip(actual["time"], actual["amount"], strict=True)) == list(expected.items())


BERLIN_ORDERS = make_orders(pd.Timestamp("2024-10-21", tz="Europe/Berlin"))


def test_update_after_changing_offsets_accepts_local_offset():
    orders = format_times(BERLIN_ORDERS, "Europe/Berlin")
    panel = sk.Naive().fit(orders[:300], resample="day").update(orders[300:]).panel
    assert_allclose(panel.values, resample_in_pandas(BERLIN_ORDERS, "D"))


@pytest.mark.parametrize("is_text", [True, False])
def test_update_in_utc_after_changing_offsets_raises(is_text, tmp_path):
    sk.Naive().fit(format_times(BERLIN_ORDERS[:300], "Europe/Berlin"), resample="day").save(tmp_path / "fit.sk")
    rows = BERLIN_ORDERS[300:].assign(time=BERLIN_ORDERS["time"].dt.tz_convert("UTC"))
    with pytest.raises(sk.InputError, match=r"offsets \+01:00 and \+02:00 but no time zone"):
        sk.load(tmp_path / "fit.sk").update(format_times(rows, "UTC") if is_text else rows)
