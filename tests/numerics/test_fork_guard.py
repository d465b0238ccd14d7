import subprocess
import sys

import pytest

SCRIPT = """
import os, signal, sys
import polars as pl
import skedast as sk

values = [float(index % 5) for index in range(30)]
exec(sys.argv[1])
for call in sys.argv[2:]:
    if not os.fork():
        signal.alarm(120)
        try:
            exec(call)
            print("completed", flush=True)
        except RuntimeError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
"""
FORECAST = "sk.forecast(values, 2, model='naive').to_frame()"
pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs os.fork and thread names")]


def run_in_forked_children(parent_code, *child_calls):
    command = [sys.executable, "-W", "ignore", "-c", SCRIPT, parent_code, *child_calls]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()


def test_child_raises_after_parent_has_forecast(tmp_path):
    path = str(tmp_path / "fit.skedast")
    parent_code = f"fit = sk.Naive().fit(values); result = fit.forecast(2); fit.save({path!r}); {FORECAST}"
    calls = [
        FORECAST,
        "sk.read(values)",
        "fit.forecast(2)",
        "fit.summary()",
        "fit.update([1.0])",
        "result.to_frame()",
        f"sk.load({path!r})",
    ]
    messages = run_in_forked_children(parent_code, *calls)
    assert ['get_context("spawn")' in message for message in messages] == [True] * len(calls)


def test_child_raises_after_parent_has_used_polars():
    (message,) = run_in_forked_children("pl.int_range(10**6, eager=True).shuffle(0).sort()", FORECAST)
    assert "forked" in message


def test_child_forecasts_if_parent_has_only_imported_skedast():
    assert run_in_forked_children("sk.forecast", FORECAST) == ["completed"]
