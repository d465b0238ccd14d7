"""Forecasts in blocks on one machine, and the options that each engine rejects."""

import io
import sys
import tracemalloc
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import skedast as sk
from skedast.distributed import job, partitioned_reader
from skedast.distributed.result import BlockForecast

from support import MODELS, make_long_frame, make_noise, make_seasonal_series, make_shop_sales, make_varied_series

SALES, FUTURE = make_shop_sales()
pytestmark = pytest.mark.usefixtures("small_limits")


@pytest.mark.filterwarnings("ignore::skedast.errors.SeriesWarning")
@pytest.mark.parametrize(
    "options",
    [{"model": name} for name in MODELS]
    + [{"model": "ets", "variance": "regression"}, {"model": "spline", "family": "gamma"}],
    ids=str,
)
@pytest.mark.slow
def test_single_series_blocks_match_local_for_edge_cases(options, monkeypatch):
    monkeypatch.setattr(job, "MAX_BLOCK_VALUES", 1)
    edge_cases = {
        "empty": [np.nan] * 9,
        "flat": [3.0] * 40,
        "huge": 1e200 * make_noise(30),
        "one": [2.0],
        "negative": -make_seasonal_series(30),
    }
    frame = make_long_frame(edge_cases | make_varied_series())
    expected, actual = (sk.forecast(frame, 4, season=12, engine=engine, **options) for engine in ("local", "blocks"))
    assert len(actual.table) == 11
    assert_frame_equal(actual.to_frame(), expected.to_frame(), rel_tol=1e-8)
    assert_frame_equal(actual.summary(), expected.summary(), rel_tol=1e-8, check_column_order=False)


def test_auto_effects_in_blocks_match_local():
    expected, actual = (sk.forecast(SALES, 6, future=FUTURE, engine=engine) for engine in ("local", "blocks"))
    assert_frame_equal(actual.summary(), expected.summary(), rel_tol=1e-6)


def test_block_tables_match_local():
    sales = SALES.to_pandas()
    expected, actual = (
        sk.forecast(sales, 6, future=FUTURE, model="theta", engine=engine) for engine in ("local", "blocks")
    )
    for query in (
        lambda result: result.to_frame(levels=[50]),
        lambda result: result.quantile([0.1, 0.7]),
        lambda result: result.total(300).prob_above(15),
        lambda result: result.total(300).to_frame(),
    ):
        assert query(actual).equals(query(expected))
    assert_allclose(actual.sample(5, seed=2), expected.sample(5, seed=2))


def test_block_forecast_repr_counts_all_series():
    assert "30 series" in repr(sk.forecast(SALES, 6, target="sold", model="naive", engine="blocks"))


def test_block_forecast_rejects_invalid_calls():
    actual = sk.forecast(SALES, 6, target="sold", model="naive", engine="blocks")
    with pytest.raises(sk.InputError, match="between 0 and 1"):
        actual.quantile(5)
    with pytest.raises(AttributeError, match="engine='local'"):
        actual.plot()


@pytest.mark.slow
def test_block_total_with_risk_matches_local():
    options = {"target": "sold", "model": "theta", "total": True, "risk": 99}
    expected, actual = (sk.forecast(SALES, 6, engine=engine, **options) for engine in ("local", "blocks"))
    assert isinstance(actual, BlockForecast)
    assert actual.to_frame().shape == (30, 11)
    assert_frame_equal(actual.to_frame(), expected.to_frame(), rel_tol=1e-8)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_block_output_files_match_local(suffix, tmp_path):
    """The first block's forecasts all fall at midnight, and its summary has no seasonal states."""
    frames = [
        pl.DataFrame(
            {"unique_id": f"{name:02}", "ds": [datetime(2024, 1, 1) + timedelta(hours=hour) for hour in range(length)]}
        ).with_columns(y=make_seasonal_series(length, 24, name))
        for name, length in enumerate([24] * 40 + [100] * 3)
    ]
    for engine in ("local", None):
        paths = {name: tmp_path / f"{name} {engine}.{suffix}" for name in ("output", "summary")}
        result = sk.forecast(pl.concat(frames), 1, model="ets", engine=engine, **paths)
    assert isinstance(result, BlockForecast)
    read = {"csv": pl.read_csv, "parquet": pl.read_parquet, "xlsx": pl.read_excel}[suffix]
    for name in paths:
        actual, expected = (read(tmp_path / f"{name} {engine}.{suffix}") for engine in (None, "local"))
        assert_frame_equal(actual, expected, rel_tol=1e-8)


@pytest.mark.slow
def test_command_output_in_blocks_matches_local(skedast, tmp_path):
    SALES.write_parquet(tmp_path / "sales", partition_by="shop")
    arguments = "forecast", tmp_path / "sales", "--horizon", 6, "--target", "sold"
    actual, expected = skedast(*arguments), skedast(*arguments, "--engine", "local")
    assert (actual[0], actual[2]) == (0, expected[2])
    assert_frame_equal(*(pl.read_csv(io.StringIO(result[1])) for result in (actual, expected)), rel_tol=1e-8)


def test_late_failure_preserves_existing_output(tmp_path, monkeypatch):
    (output := tmp_path / "forecast.csv").write_text("earlier")
    forecast, calls = job.ForecastJob.forecast, []

    def fail_late(self, block):
        calls.append(block)
        if len(calls) == 4:
            raise MemoryError
        return forecast(self, block)

    monkeypatch.setattr(job.ForecastJob, "forecast", fail_late)
    with pytest.raises(MemoryError):
        sk.forecast(SALES, 6, target="sold", model="naive", output=output)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.slow
def test_peak_memory_under_double_for_10_times_the_series(tmp_path, monkeypatch):
    monkeypatch.setattr(job, "MAX_BLOCK_VALUES", 50_000)
    monkeypatch.setattr(partitioned_reader, "ROWS_PER_PARTITION", 50_000)
    peaks = []
    for count in (1_000, 1_000, 10_000):  # the first loads the kernels
        make_long_frame(list(make_noise(100 * count).reshape(count, 100))).write_parquet(tmp_path / "in.parquet")
        tracemalloc.start()
        sk.forecast(tmp_path / "in.parquet", 6, model="naive", output=tmp_path / "out.parquet")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 2 * peaks[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["forecast", "--horizon", 2, "--engine", "ray", "--save", "fit.skedast"], "holds every series"),
        (["forecast", "--horizon", 2, "--engine", "ray", "--report", "page.html"], "the complete fit"),
        (["forecast", "--horizon", 2, "--engine", "ray", "--split"], "baseline values"),
        (["forecast", "--horizon", 2, "--engine", "spark"], "takes a Spark DataFrame"),
        (["forecast", "--horizon", 2, "--engine", "rey"], "Did you mean 'ray'"),
        (["forecast", "--horizon", 2, "--engine", "ray"], "pip install 'skedast[ray]'"),
        (["backtest", "--horizon", 2, "--engine", "ray"], "Only forecasts"),
        (["diagnose", "--engine", "ray"], "Only forecasts"),
    ],
)
def test_unsupported_engine_option_raises_before_reading(arguments, message, skedast, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    status, _, messages = skedast(*arguments, "absent.csv")
    assert status == 2
    assert message in messages


def test_diagnose_rejects_engine():
    with pytest.raises(sk.InputError, match="Only forecasts"):
        sk.diagnose(SALES, engine="ray")


@pytest.mark.parametrize("is_option", [True, False])
def test_aggregate_in_blocks_matches_local(is_option, monkeypatch):
    monkeypatch.setattr("skedast.distributions.aggregation.joint.MAX_PATH_VALUES", 12_000)  # two groups in a pass
    monkeypatch.setattr("skedast.distributions.aggregation.joint.MAX_PATH_COUNT", 1_000)
    sales = SALES.with_columns(region=pl.col("shop").str.slice(5, 1))
    options = {"future": FUTURE, "model": "theta", "id": "shop", "static": "region"}
    expected = sk.forecast(sales, 6, **options).aggregate("region")
    actual = sk.forecast(sales, 6, engine="blocks", aggregate="region" if is_option else None, **options)
    assert_frame_equal((actual if is_option else actual.aggregate("region")).to_frame(), expected.to_frame())
