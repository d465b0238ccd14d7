"""A partitioned read equals a local read, whatever each partition contains."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import skedast as sk
from skedast.distributed import partitioned_reader
from skedast.distributed.result import BlockForecast

from support import make_noise, make_shop_sales

SALES, FUTURE = make_shop_sales()


def make_daily_rows(name, days, values=None, **columns):
    days = np.array(days)
    values = 50 + make_noise(len(days), len(name)) if values is None else values
    frame = pl.DataFrame({"ds": np.datetime64("2024-01-01") + np.asarray(days, "m8[D]"), "y": values}).cast(
        {"y": pl.Float64}
    )
    return frame.select(pl.lit(name).alias("unique_id"), pl.all(), *(pl.lit(v).alias(k) for k, v in columns.items()))


def make_hourly_rows(name, first, count):
    utc = pl.Series("ds", [first + timedelta(hours=hour) for hour in range(count)]).dt.replace_time_zone("UTC")
    clock = utc.dt.convert_time_zone("Europe/Berlin").dt.replace_time_zone(None)
    return pl.DataFrame({"unique_id": name, "ds": clock, "y": 9 + make_noise(count)})


def make_timed_rows(name, seconds):
    times = np.datetime64("2024-01-01", "us") + np.sort(seconds).astype("m8[s]")
    return pl.DataFrame({"unique_id": name, "ds": times, "y": 50 + make_noise(len(times), len(name))})


RNG = np.random.default_rng(0)
DAYS = np.arange(70)
WEEKDAYS, SPARSE_DAYS = DAYS[DAYS % 7 < 5], DAYS[make_noise(70) > 0]
SMALL_COUNTS = 1 + (make_noise(len(SPARSE_DAYS), 1) > 0)
CASES = {
    "only some open at weekends": (
        [make_daily_rows("a", WEEKDAYS), make_daily_rows("b", WEEKDAYS), make_daily_rows("c", DAYS)],
        {},
    ),
    "one ends early": (
        [make_daily_rows("a", DAYS[:40]), make_daily_rows("b", DAYS), make_daily_rows("c", DAYS[30:])],
        {},
    ),
    "empty rows before and after the end": (
        [
            make_daily_rows("a", DAYS, np.where(DAYS < 50, DAYS, np.nan)),
            make_daily_rows("b", DAYS[:60]),
            make_daily_rows("c", DAYS[65:], [None] * 5),
        ],
        {},
    ),
    "absent rows are zeros": (
        [
            make_daily_rows("a", SPARSE_DAYS, SMALL_COUNTS),
            make_daily_rows("b", SPARSE_DAYS[:20], SMALL_COUNTS[:20] + 5),
            make_daily_rows("c", DAYS, DAYS + 1),
        ],
        {},
    ),
    "a zero elsewhere says they are not": (
        [make_daily_rows("a", SPARSE_DAYS, SMALL_COUNTS), make_daily_rows("b", DAYS), make_daily_rows("c", DAYS, DAYS)],
        {},
    ),
    "a code is evident only beside the other series": (
        [
            make_daily_rows("a", DAYS, np.where(DAYS == 9, -9999, 50)),
            make_daily_rows("b", DAYS),
            make_daily_rows("c", DAYS),
        ],
        {},
    ),
    "larger values elsewhere say it is no code": (
        [
            make_daily_rows("a", DAYS, np.where(DAYS == 9, 9999, DAYS)),
            make_daily_rows("b", DAYS),
            make_daily_rows("c", DAYS, 500 * DAYS),
        ],
        {},
    ),
    "one series is a total": (
        [make_daily_rows("a", DAYS), make_daily_rows("b", DAYS), make_daily_rows("total", DAYS)],
        {},
    ),
    "a series has no value": (
        [make_daily_rows("a", DAYS), make_daily_rows("b", DAYS, [None] * 70), make_daily_rows("c", DAYS)],
        {},
    ),
    "repeated rows": (
        [
            make_daily_rows("a", DAYS),
            make_daily_rows("a", DAYS[:9]),
            make_daily_rows("b", DAYS),
            make_daily_rows("b", [3]),
        ],
        {"duplicates": "last"},
    ),
    "a Saturday among trading days": (
        [make_daily_rows("a", np.append(np.arange(700)[np.arange(700) % 7 < 5], 5)), make_daily_rows("b", WEEKDAYS)],
        {"duplicates": "sum"},
    ),
    "days that could be months in one part": (
        [
            frame.with_columns(pl.col("ds").dt.strftime("%d/%m/%Y"))
            for frame in (make_daily_rows("a", DAYS[:12]), make_daily_rows("b", DAYS))
        ],
        {},
    ),
    "a code for missing values that only one series shows to be real": (
        [
            make_daily_rows("a", DAYS, np.where(DAYS == 9, 9999, DAYS)),
            make_daily_rows("b", DAYS, DAYS * 200),
            make_daily_rows("c", DAYS),
        ],
        {},
    ),
    "order lines with an incomplete last week": (
        [make_timed_rows(name, RNG.integers(days * 86_400, size=200)) for name, days in {"a": 40, "b": 73}.items()],
        {"resample": "week"},
    ),
    "jitter in one series": (
        [make_timed_rows("a", 3_600 * DAYS), make_timed_rows("b", 3_600 * DAYS + RNG.integers(-1, 2, 70))],
        {"resample": "hour", "how": "mean"},
    ),
    "periods counted from the first series": (
        [make_daily_rows("a", DAYS), make_daily_rows("b", DAYS[4:]), make_daily_rows("c", DAYS[9:66])],
        {"resample": "3 days"},
    ),
    "static categories": (
        [make_daily_rows(name, DAYS, kind=name * 2) for name in "abc"],
        {"static": "kind", "model": "auto"},
    ),
    "holidays that one series missed": (
        [make_daily_rows("a", np.arange(-40, 70)), make_daily_rows("b", DAYS[20:]), make_daily_rows("c", DAYS)],
        {"holidays": "US", "model": "theta"},
    ),
    "a clock change that one series missed": (
        [make_hourly_rows("a", datetime(2024, 10, 25), 100), make_hourly_rows("b", datetime(2024, 10, 27, 4), 48)],
        {"timezone": "Europe/Berlin", "model": "seasonal-naive"},
    ),
    "prices, of which one is none": (
        [make_daily_rows("a", DAYS), make_daily_rows("b", DAYS, -DAYS), make_daily_rows("c", DAYS)],
        {"returns": "log"},
    ),
    "logs, which one cannot take": (
        [make_daily_rows("a", DAYS), make_daily_rows("b", DAYS, -DAYS), make_daily_rows("c", DAYS)],
        {"transform": "log"},
    ),
}
ERROR_CASES = {
    "a mistyped year": (
        [make_daily_rows("a", DAYS), make_daily_rows("b", [*DAYS, 70_000]), make_daily_rows("c", DAYS)],
        {},
    ),
    "conflicting rows": (
        [make_daily_rows("a", DAYS), make_daily_rows("b", DAYS), make_daily_rows("b", [3], [1.0])],
        {},
    ),
    "another frequency": (
        [make_daily_rows("a", DAYS), make_daily_rows("b", DAYS), make_daily_rows("c", DAYS[::7])],
        {},
    ),
    "no values": ([make_daily_rows(name, DAYS, [None] * 70) for name in "ab"], {}),
    "no positive values": ([make_daily_rows(name, DAYS, -DAYS) for name in "ab"], {"transform": "log"}),
    "no future covariates": (
        [make_daily_rows(name, DAYS, price=1.0) for name in "ab"],
        {"known": "price", "model": "ets"},
    ),
    "an empty id": (
        [make_daily_rows("a", DAYS), make_daily_rows("b", DAYS).with_columns(unique_id=pl.lit(None, pl.String))],
        {},
    ),
}


@pytest.fixture
def write_parquet(tmp_path, small_limits, monkeypatch):
    """Return a function that writes a Parquet file, whose partitions hold one series each by default."""

    def write(frames, partition_rows=30):
        monkeypatch.setattr(partitioned_reader, "ROWS_PER_PARTITION", partition_rows)
        pl.concat(frames).write_parquet(path := tmp_path / "rows.parquet")
        return path

    return write


def assert_matches_local(path, **options):
    expected, actual = (sk.forecast(path, 6, engine=engine, **options) for engine in ("local", "blocks"))
    assert isinstance(actual, BlockForecast)
    assert_frame_equal(actual.to_frame(), expected.to_frame(), rel_tol=1e-8)
    assert_frame_equal(actual.summary(), expected.summary(), rel_tol=1e-8)
    assert (actual.describe(), set(actual.notes)) == (expected.panel.describe(), set(expected.notes))
    return actual


@pytest.mark.filterwarnings("ignore::skedast.errors.SeriesWarning")
@pytest.mark.parametrize("case", CASES)
def test_partitioned_inference_matches_local(case, write_parquet):
    frames, options = CASES[case]
    assert len(assert_matches_local(write_parquet(frames), **{"model": "naive"} | options).table) > 1


@pytest.mark.parametrize("case", ERROR_CASES)
def test_partitioned_error_message_matches_local(case, write_parquet):
    (frames, options), messages = ERROR_CASES[case], []
    for engine in ("local", "blocks"):
        with pytest.raises(sk.InputError) as raised:
            sk.forecast(write_parquet(frames), 6, engine=engine, **{"model": "naive"} | options)
        messages.append(str(raised.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_random_sparse_table_matches_local(seed, write_parquet):
    generator, frames = np.random.default_rng(seed), []
    for name in range(6):
        days = DAYS[generator.integers(20) : 70 - generator.integers(10)]
        days = days[generator.random(len(days)) < generator.choice([0.7, 1])]
        frames.append(make_daily_rows(str(name), days, generator.poisson(generator.choice([0.5, 4]), len(days)) + 1))
    assert_matches_local(write_parquet([pl.concat(frames).sample(fraction=1, shuffle=True, seed=seed)]), model="theta")


@pytest.mark.parametrize("future_layout", ["by series", "for all", "in the history"])
@pytest.mark.slow
def test_partitioned_future_covariates_match_local(future_layout, write_parquet):
    options = {
        "by series": {"future": FUTURE.reverse()},
        "for all": {"future": FUTURE.filter(shop="shop 25").drop("shop")},
        "in the history": {"known": "promo,price,display"},
    }[future_layout]
    frame = pl.concat([SALES, FUTURE], how="diagonal") if future_layout == "in the history" else SALES
    assert_matches_local(write_parquet([frame], 700), model="theta", **options)


def make_future_rows(ids):
    return pl.concat(make_daily_rows(name, np.arange(70, 76), promo=True).drop("y") for name in ids)


def make_promotion_history(ids):
    return [make_daily_rows(name, DAYS).with_columns(promo=pl.Series(DAYS % 5 == 0)) for name in ids]


@pytest.mark.parametrize("model", ["auto", "theta"])
def test_new_series_in_partition_without_history_matches_local(model, write_parquet):
    path = write_parquet(make_promotion_history("bc"), 20)  # "b" is the first bound, so "a" precedes all history
    assert_matches_local(path, model=model, future=make_future_rows("abcd"))


def test_new_series_with_unrepresentable_id_has_note(write_parquet):
    path = write_parquet([frame.cast({"unique_id": pl.Int64}) for frame in make_promotion_history("12")])
    result = sk.forecast(path, 6, engine="blocks", future=make_future_rows(["1", "2.0", "3", "x"]))
    assert result.to_frame()["unique_id"].unique(maintain_order=True).to_list() == [1, 2, 3]
    assert any(note.startswith("Left out 1 series ('x')") for note in result.notes)


def test_id_absent_from_first_rows_is_inferred(write_parquet, monkeypatch):
    monkeypatch.setattr(partitioned_reader, "ROLE_INFERENCE_ROWS", 200)
    frames = [make_daily_rows(str(item), DAYS, region=region) for region in (7, 8) for item in range(4)]
    frame = pl.concat(frames).rename({"unique_id": "item"}).with_columns(pl.col("y") * pl.col("region"))
    assert assert_matches_local(write_parquet([frame], 100), model="naive").to_frame().columns[:2] == ["item", "region"]


def test_unpartitionable_table_is_read_locally(write_parquet):
    monthly = [
        {"unique_id": name, "year": 2020 + month // 12, "month": month % 12 + 1, "y": month * 1.5}
        for name in "ab"
        for month in range(36)
    ]
    assert assert_matches_local(write_parquet([pl.DataFrame(monthly)]), model="drift").to_frame()[0, 1] == date(
        2023, 1, 1
    )


def test_enum_ids_keep_category_order(write_parquet):
    order = pl.Enum(list("edcba"))
    assert_matches_local(
        write_parquet([make_daily_rows(name, DAYS).cast({"unique_id": order}) for name in "abcde"]), model="naive"
    )
