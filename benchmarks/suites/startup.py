"""Cold and warm start-up time of each command"""

import os
import resource
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

import polars as pl

from environments import ROOT, SKEDAST_ENV, get_python_path
from timing import print_row

HORIZON, MISSING_INTERVAL, WARM_RUN_COUNT = 28, 50, 2
FORECAST, WITH_SPEND = f"sales.csv --horizon {HORIZON}", f"spend.csv --horizon {HORIZON} --known spend"
MODELS = ("naive", "seasonal-naive", "drift", "theta", "ets", "arima", "stl", "garch", "trees", "spline")
COVARIATE_MODELS = ("auto", "regression", "ets+trees", "arima+trees", "ets+lstm", "bart")
COMMANDS = [
    "--help",
    "tidy sales.csv",
    f"forecast {FORECAST}",
    "diagnose sales.csv",
    "diagnose sales.csv --report page.html",
    f"backtest {FORECAST}",
    f"backtest {WITH_SPEND}",
    "effects spend.csv --known spend",
    "effects spend.csv --known spend --model bart",
    f"update earlier.skedast latest.csv --horizon {HORIZON}",
    *(f"forecast {FORECAST} --model {model}" for model in MODELS),
    *(f"forecast {WITH_SPEND} --model {model}" for model in COVARIATE_MODELS),
    f"forecast {WITH_SPEND} --model arima --variance garch --transform yeojohnson",
]
QUICK_COMMAND_COUNT = 3


def run_suite(options):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        _write_inputs(directory)
        print_row("Command", "First run, s", "First run, CPU s", "Later runs, s", is_header=True)
        for command in COMMANDS[:QUICK_COMMAND_COUNT] if options.quick else COMMANDS:
            _print_times(f"`{command}`", command, directory)
        _print_times("The README's forecast, twice at once", f"forecast {FORECAST}", directory, process_count=2)
        # A regular file as HOME is unwritable even for root.
        _print_times("The same once, home read-only", f"forecast {FORECAST}", directory, home=directory / "sales.csv")


def _write_inputs(directory):
    """Write the example sales, a saved fit with its new rows, and counts with missing values and a covariate."""
    sales = pl.read_csv(ROOT / "examples" / "sales.csv")
    is_latest = pl.col("date") == pl.col("date").max()
    for name, rows in {"sales": True, "earlier": ~is_latest, "latest": is_latest}.items():
        sales.filter(rows).write_csv(directory / f"{name}.csv")
    _time_command(f"forecast earlier.csv --horizon {HORIZON} --save earlier.skedast", directory, os.environ)

    spend = pl.read_csv(
        subprocess.check_output([get_python_path(SKEDAST_ENV), ROOT / "examples" / "make_growing_sales.py"])
    )
    day = pl.int_range(pl.len())
    is_observed = (day < pl.len() - HORIZON) & (day % MISSING_INTERVAL != MISSING_INTERVAL - 1)
    spend.with_columns(pl.when(is_observed).then("sales")).write_csv(directory / "spend.csv")


def _print_times(label, command, directory, process_count=1, home=None):
    """Time `command` with an empty home directory, so that the kernel and matplotlib font caches start empty."""
    with tempfile.TemporaryDirectory() as empty_directory:
        caches = ("SKEDAST_CACHE_DIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "MPLCONFIGDIR")
        environment = {name: value for name, value in os.environ.items() if name not in caches}
        environment |= {"HOME": str(home or empty_directory), "TMPDIR": empty_directory}
        start_cpu_seconds = _get_child_cpu_seconds()
        cold_seconds = _time_command(command, directory, environment, process_count)
        cpu_seconds = _get_child_cpu_seconds() - start_cpu_seconds
        warm_seconds = min(_time_command(command, directory, environment, process_count) for _ in range(WARM_RUN_COUNT))
    print_row(label, f"{cold_seconds:.1f}", f"{cpu_seconds:.1f}", f"{warm_seconds:.2f}")


def _time_command(command, directory, environment, process_count=1):
    arguments, start_time = [get_python_path(SKEDAST_ENV), "-m", "skedast", *shlex.split(command)], time.perf_counter()
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    for process in [
        subprocess.Popen(arguments, cwd=directory, env=environment, **streams) for _ in range(process_count)
    ]:
        stderr = process.communicate()[1]
        if process.returncode:
            raise SystemExit(f"skedast {command} failed:\n{stderr}")
    return time.perf_counter() - start_time


def _get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
