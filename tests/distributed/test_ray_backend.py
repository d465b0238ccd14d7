"""Forecasts on a real Ray instance, which the product starts on loopback."""

import io
import ipaddress
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import skedast as sk
from skedast.core.model import Model
from skedast.distributed import ray_backend

from support import make_shop_sales

ray = pytest.importorskip("ray", reason="needs the extra `ray`")

SALES, FUTURE = make_shop_sales()
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("small_limits")]


@pytest.fixture(scope="module", autouse=True)
def instance():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        ray_backend.connect_ray(2)
        yield
        ray.shutdown()


def assert_matches_local(data, **options):
    local, actual = (sk.forecast(data, 6, engine=engine, **options) for engine in ("local", "ray"))
    assert len(actual.table) > 3
    assert_frame_equal(actual.to_polars(), local.to_polars(), rel_tol=1e-6)
    assert_frame_equal(pl.DataFrame(actual.summary()), pl.DataFrame(local.summary()), rel_tol=1e-6)
    assert set(actual.notes) == set(local.notes)
    return actual


@pytest.mark.parametrize("model", ["auto", "ets", "trees", "ets+trees"])
def test_ray_forecast_matches_local(model):
    assert_matches_local(SALES, future=FUTURE, model=model, holidays="US", seed=3)


def test_ray_parquet_directory_matches_local(tmp_path):
    SALES.write_parquet(tmp_path, partition_by="display")
    assert_matches_local(tmp_path, future=FUTURE)


def test_ray_total_of_pandas_input_matches_local():
    result = assert_matches_local(SALES.to_pandas(), target="sold", model="theta")
    local = sk.forecast(SALES.to_pandas(), 6, target="sold", model="theta")
    assert result.total().quantile(0.9).equals(local.total().quantile(0.9))


def make_failing_model(fail):
    """Return a naive model that, on a worker, first calls `fail` for the block with shop 17."""
    driver = os.getpid()

    @dataclass(frozen=True)
    class Failing(Model):
        is_local = True

        def estimate(self, panel):
            if os.getpid() != driver and "shop 17" in panel.ids["shop"]:
                fail()
            return sk.Naive().estimate(panel)

    return Failing()


def test_killed_worker_is_retried(tmp_path):
    def kill_worker_twice():
        if len(list(tmp_path.iterdir())) < 2:
            (tmp_path / str(os.getpid())).touch()
            os.kill(os.getpid(), signal.SIGKILL)

    assert_matches_local(SALES, target="sold", model=make_failing_model(kill_worker_twice))
    assert len(list(tmp_path.iterdir())) == 2


def test_failed_block_raises_without_writing(tmp_path, monkeypatch):
    def raise_input_error():
        raise sk.InputError("Not this shop.")

    monkeypatch.setattr(ray_backend, "MAX_RETRIES", 0)
    for fail, message in ((raise_input_error, r"^Not this shop\.$"), (lambda: os._exit(1), "could not finish")):
        with pytest.raises(sk.InputError, match=message):
            sk.forecast(
                SALES, 6, target="sold", model=make_failing_model(fail), engine="ray", output=tmp_path / "f.csv"
            )
    assert not list(tmp_path.iterdir())


def test_command_joins_cluster_at_ray_address(tmp_path):
    SALES.write_parquet(path := tmp_path / "sales.parquet")
    context = ray.get_runtime_context()
    command = [sys.executable, "-m", "skedast", "forecast", path, "--horizon=6", "--target=sold", "--model=theta"]
    settings = os.environ | ray_backend.LOOPBACK_ENVIRONMENT | {"RAY_ADDRESS": context.gcs_address}
    process = subprocess.run([*command, "--engine=ray"], env=settings, capture_output=True, check=True, timeout=200)
    local = sk.forecast(SALES, 6, target="sold", model="theta").to_frame()
    assert_frame_equal(pl.read_csv(io.BytesIO(process.stdout), try_parse_dates=True), local, rel_tol=1e-6)
    assert len(ray._private.state.jobs()) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="reads the processes' sockets")
def test_local_instance_uses_only_loopback():
    import psutil  # Ray brings its own

    sk.forecast(SALES, 2, target="sold", model="naive", engine="ray")
    driver = psutil.Process()
    processes = [process for process in driver.children(recursive=True) if process.status() != psutil.STATUS_ZOMBIE]
    scripts = {Path(word).name for process in processes for word in process.cmdline()}
    assert "raylet" in scripts
    assert "dashboard.py" not in scripts
    sockets = [socket for process in (driver, *processes) for socket in process.net_connections("inet")]
    addresses = {ipaddress.ip_address(end.ip) for process in sockets for end in (process.laddr, process.raddr) if end}
    assert addresses
    assert all((getattr(process, "ipv4_mapped", None) or process).is_loopback for process in addresses)


def test_ray_aggregate_matches_local():
    options = {"future": FUTURE, "model": "theta", "aggregate": "all", "total": True}
    local, actual = (sk.forecast(SALES, 6, engine=engine, **options) for engine in ("local", "ray"))
    assert_frame_equal(actual.to_polars(), local.to_polars(), rel_tol=1e-6)
