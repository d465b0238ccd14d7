"""Time a job in a subprocess, on one thread, after a warm-up.

A job factory takes JSON arguments, loads its input, and returns a job. The job is called with `is_warmup=True`
to run on a small subset, then with False for the timed runs. It returns a pandas frame or None.
"""

import functools
import importlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from environments import BUILD_DIRECTORY, SKEDAST_ENV, get_python_path

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS", "NUMBA_NUM_THREADS")
# A job is repeated until either limit is reached, and the minimum time is reported.
MAX_RUNS, TIME_BUDGET_SECONDS = 5, 3
LIGHTGBM_SECONDS = []  # CPU time of each LightGBM call, after instrument_lightgbm()


class BenchmarkResult(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_megabytes: float  # peak resident memory of the process
    frame: Any


def run_benchmark(job_factory, *arguments, environment=SKEDAST_ENV):
    import polars as pl

    with tempfile.TemporaryDirectory(dir=BUILD_DIRECTORY) as directory:
        request = json.dumps([job_factory.__module__, job_factory.__name__, arguments, directory], default=str)
        command = [get_python_path(environment), __file__, request]
        subprocess.run(command, check=True, env=os.environ | dict.fromkeys(THREAD_VARIABLES, "1"))
        path = Path(directory, "frame.parquet")
        frame = pl.read_parquet(path.read_bytes()) if path.exists() else None
        return BenchmarkResult(*json.loads(Path(directory, "measurements.json").read_text()), frame)


def print_row(*cells, is_header=False):
    """Print one row of a Markdown table."""
    texts = [f"{cell:,.3f}" if isinstance(cell, float) else str(cell) for cell in cells]
    print(f"| {' | '.join(texts)} |" + ("\n|" + " --- |" * len(cells)) * is_header, flush=True)


@functools.cache
def instrument_lightgbm():
    import lightgbm

    def wrap_with_timer(function):
        def call_timed(*arguments, **options):
            start_time = time.process_time()
            result = function(*arguments, **options)
            LIGHTGBM_SECONDS.append(time.process_time() - start_time)
            return result

        return call_timed

    lightgbm.train = wrap_with_timer(lightgbm.train)
    lightgbm.Booster.predict = wrap_with_timer(lightgbm.Booster.predict)


def _get_peak_megabytes():
    # Linux's ru_maxrss is inherited from the parent, so it would hide a smaller peak.
    if sys.platform == "linux":
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e3
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _run_worker(module, name, arguments, directory):
    run_job = getattr(importlib.import_module(module), name)(*arguments)
    run_job(True)
    durations, cpu_durations = [], []
    while len(durations) < MAX_RUNS and sum(durations) < TIME_BUDGET_SECONDS:
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        frame = run_job(False)
        durations.append(time.perf_counter() - start_time)
        cpu_durations.append(time.process_time() - start_cpu_time)
    Path(directory, "measurements.json").write_text(
        json.dumps([min(durations), min(cpu_durations), _get_peak_megabytes()])
    )
    if frame is not None:
        frame.to_parquet(Path(directory, "frame.parquet"))


if __name__ == "__main__":
    _run_worker(*json.loads(sys.argv[1]))
