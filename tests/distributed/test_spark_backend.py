"""Forecasts on a real Spark session, on loopback and with no web UI."""

import sys
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import skedast as sk
from skedast.distributed import job, partitioned_reader

from support import make_noise, make_shop_sales

sql = pytest.importorskip("pyspark.sql", reason="needs the extra `spark`")

SALES, FUTURE = make_shop_sales()
pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("small_limits"),
    pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas:FutureWarning"),
]


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    settings = {
        "spark.master": "local[2]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.session.timeZone": "Europe/Berlin",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("SPARK_REMOTE", raising=False)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("SPARK_LOCAL_HOSTNAME", "localhost")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        session = sql.SparkSession.builder.config(map=settings).getOrCreate()
        yield lambda frame: session.createDataFrame(frame.to_arrow()).repartition(3)
        session.stop()


def assert_matches_local(frame, local):
    assert isinstance(frame, sql.DataFrame)
    actual = pl.DataFrame(frame.toArrow())
    assert_frame_equal(actual.sort(actual.columns[:2]), local.sort(actual.columns[:2]), rel_tol=1e-6)


@pytest.mark.parametrize("model", ["auto", "ets", "ets+trees"])
def test_spark_forecast_matches_local(model, spark):
    options = {"model": model, "holidays": "US", "seed": 3}
    result = sk.forecast(spark(SALES), 6, future=spark(FUTURE), **options)
    assert_matches_local(result, sk.forecast(SALES, 6, future=FUTURE, **options).to_frame())


@pytest.mark.parametrize("is_spark_future", [True, False])
def test_spark_forecasts_each_new_series_once(is_spark_future, spark, monkeypatch):
    monkeypatch.setattr(partitioned_reader, "ROWS_PER_PARTITION", 40)  # more partitions than series with a history
    sales = SALES.filter(pl.col("shop").is_in(["shop 04", "shop 05"]))
    future = FUTURE.filter(pl.col("shop").is_between(pl.lit("shop 04"), pl.lit("shop 12")))
    result = sk.forecast(spark(sales), 6, id="shop", future=spark(future) if is_spark_future else future)
    assert_matches_local(result, sk.forecast(sales, 6, id="shop", future=future).to_frame())


def test_spark_secondary_results_match_local(spark):
    sales = SALES.rename({"shop": "the.shop"}).with_columns(pl.col("the.shop").str.slice(5).cast(pl.Int16))
    future = FUTURE.filter(shop="shop 25").drop("shop", "display")
    local = sk.forecast(sales, 6, future=future, model="trees")
    result = sk.forecast(spark(sales), 6, future=spark(future), model="trees")
    assert_matches_local(result.to_frame(levels=[99.5]), local.to_frame(levels=[99.5]))
    assert_matches_local(result.to_summary(), local.summary())
    assert local.panel.notes
    assert result.notes == (*local.panel.notes, *(note for note in local.notes if "historical range" in note))


def test_driver_receives_only_the_sample(spark, monkeypatch):
    frame, received, concatenate = spark(SALES), [], job.concatenate_panels
    frame_type, collect = type(frame), type(frame).collect

    def collect_results(self):
        assert self.columns == ["result"]
        return collect(self)

    monkeypatch.setattr(
        job, "concatenate_panels", lambda panels: received.extend(map(len, panels)) or concatenate(panels)
    )
    monkeypatch.setattr(frame_type, "collect", collect_results)
    for name in ("toArrow", "toPandas", "toLocalIterator"):
        monkeypatch.setattr(frame_type, name, None)
    assert sk.forecast(frame, 6, target="sold").count() == 30 * 6
    assert sum(received) == 12
    assert len(received) > 1


def test_zoned_days_with_late_ids_match_local(spark, monkeypatch):
    monkeypatch.setattr(partitioned_reader, "ROLE_INFERENCE_ROWS", 60)
    days = pl.DataFrame({"at": [datetime(2024, 3, 1) + timedelta(day) for day in range(50)]})
    ids = pl.DataFrame({"region": np.repeat(["east", "west"], 3), "item": list("abcabc")})
    frame = ids.join(days, how="cross").with_columns(
        pl.col("at").dt.replace_time_zone("Europe/Berlin"), sold=make_noise(300)
    )
    result = pl.DataFrame(sk.forecast(spark(frame), 3, model="theta").toArrow())
    result = result.with_columns(pl.col("at").dt.convert_time_zone("Europe/Berlin")).sort("region", "item", "at")
    assert_frame_equal(result, sk.forecast(frame, 3, model="theta").to_frame(), rel_tol=1e-6)


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("+08:00", "+08:00"), ("GMT+8", "+08:00"), ("UTC+05:30", "+05:30"), ("Z", "UTC"), ("JST", "Asia/Tokyo")],
)
def test_parse_session_zone_accepts_java_zone_ids(setting, expected):
    from skedast.distributed.spark_backend import parse_session_zone

    assert parse_session_zone(setting) == expected


@pytest.mark.parametrize(("setting", "minutes"), [("GMT+8", 480), ("+05:30", 330)])
def test_monthly_times_follow_session_offset(spark, setting, minutes):
    months = pl.datetime_range(datetime(2022, 1, 1), datetime(2024, 3, 1), "1mo", time_zone="UTC", eager=True)
    instants = (months - timedelta(minutes=minutes)).alias("at")
    data = spark(pl.DataFrame({"at": instants[:-3], "sold": make_noise(24)}))
    data.sparkSession.conf.set("spark.sql.session.timeZone", setting)
    try:
        actual = sk.forecast(data, 3, model="naive").toArrow()["at"].cast("int64")
    finally:
        data.sparkSession.conf.set("spark.sql.session.timeZone", "Europe/Berlin")
    assert sorted(actual.to_pylist()) == instants[-3:].to_physical().to_list()


def test_single_series_total_with_text_times_matches_local(spark):
    frame = SALES.filter(shop="shop 00").select(pl.col("day").cast(pl.String), "sold")
    options = {"model": "theta", "total": True}
    assert_matches_local(sk.forecast(spark(frame), 3, **options), sk.forecast(frame, 3, **options).to_frame())


def test_invalid_input_raises_on_driver(spark):
    with pytest.raises(sk.InputError, match=r"has no value for series 'shop 07' at 2024-04-30"):
        sk.forecast(spark(SALES), 6, future=spark(FUTURE.filter(pl.col("shop") != "shop 07")), model="ets")
    with pytest.raises(sk.InputError, match=r"the row \(shop 00, .*-1.0\)"):
        sk.forecast(spark(pl.concat([SALES, SALES[0].with_columns(sold=-1.0)])), 6, target="sold")
    with pytest.raises(sk.InputError, match="no one column holds the times"):
        sk.forecast(spark(SALES.select("sold")), 6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda frame: sk.forecast(frame, 2, save="fit.skedast"), "holds every series"),
        (lambda frame: sk.forecast(frame, 2, report="page.html"), "the complete fit"),
        (lambda frame: sk.forecast(frame, 2, output="forecast.parquet"), "result.write"),
        (lambda frame: sk.forecast(frame, 2, summary="summary.parquet"), "to_summary"),
        (lambda frame: sk.forecast(frame, 2, engine="ray"), "requires engine"),
        (lambda frame: sk.backtest(frame, ["ets"], horizon=2), "Only sk.forecast"),
        (sk.diagnose, "Only sk.forecast"),
        (sk.ETS().fit, "Only sk.forecast"),
    ],
)
def test_calls_that_collect_rows_raise(call, message, spark):
    with pytest.raises(sk.InputError, match=message):
        call(spark(SALES.head(9)))


@pytest.mark.parametrize("label", ["UTC", "+05:30", "GMT+05:30"])
def test_partition_table_uses_session_offset_for_any_arrow_label(label):
    import pyarrow as pa

    from skedast.distributed.spark_backend import SparkColumnMapping

    rows = pa.table({"c0": pa.array([0], pa.timestamp("us", label)), "row": [0]})
    table = SparkColumnMapping("the data", ("at",), "+05:30").to_table(rows)
    assert table.format_time("at", 0) == "1970-01-01T05:30:00+05:30"


def test_spark_aggregate_matches_local(spark):
    sales = SALES.with_columns(region=pl.col("shop").str.slice(5, 1))
    options = {"future": FUTURE, "model": "theta", "id": "shop", "static": "region", "aggregate": "region"}
    assert_matches_local(sk.forecast(spark(sales), 6, **options), sk.forecast(sales, 6, **options).to_frame())
