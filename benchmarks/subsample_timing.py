"""Time one feature on one shape in CPU seconds, extrapolating from a subsample if the full input is slow.

One worker process per environment serves all requests, since starting Python takes longer than most calls.
SIGALRM terminates the worker when a call times out, and the next request starts another.
"""

import contextlib
import functools
import io
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

from environments import BUILD_DIRECTORY, get_python_path
from feature_table import FEATURES
from reference_calls import interpolate_missing
from synthetic_panels import FRAME_CACHE_SIZE, SHAPES, simulate_frame
from timing import LIGHTGBM_SECONDS, MAX_RUNS, THREAD_VARIABLES, instrument_lightgbm

SKEDAST_INTERFACES = ("pandas", "Polars", "command")
# Samples grow until a call takes about this long. The full input is run if its estimate is under 4 times this.
SAMPLE_SECONDS = 0.2
# Per call, in wall-clock time, since a CPU timer would reduce the resolution of process_time.
TIMEOUT_SECONDS = {"skedast": 60, "reference": 3, "warm-up": 120}
MIN_LENGTH, MAX_LENGTH_GROWTH = 1_024, 8  # time may be superlinear in the length of a single series
MIN_GLOBAL_OBSERVATIONS = 200_000  # global models subsample their training rows, so small samples extrapolate badly


class Timing(NamedTuple):
    seconds: float | None  # for the full input; None if the call failed
    fraction: float = 1.0  # of Shape.size that was run
    is_timed_out: bool = False  # the smallest sample timed out, so `seconds` is a lower bound
    overhead_fraction: float = 1.0  # of the time spent outside LightGBM
    sample_seconds: float = 0.0
    error: str = ""


class Worker:
    def __init__(self, environment):
        self.directory = tempfile.TemporaryDirectory(dir=BUILD_DIRECTORY)
        self.command, self.process = [get_python_path(environment), __file__, self.directory.name], None

    def time_feature(self, feature, interface, shape, baseline=None):
        if self.process is None:
            variables = os.environ | dict.fromkeys(THREAD_VARIABLES, "1")
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self.process = subprocess.Popen(self.command, env=variables, text=True, **pipes)
        print(json.dumps([feature, interface, shape, baseline]), file=self.process.stdin, flush=True)
        latest = Timing(None, error="did not start")
        for line in self.process.stdout:
            if not line.strip():
                return latest
            latest = Timing(*json.loads(line))
        status, self.process = self.process.wait(), None
        return latest if status == -signal.SIGALRM else Timing(None, error=f"exited with status {status}")

    def close(self):
        if self.process:
            self.process.communicate()
        self.directory.cleanup()


@functools.lru_cache(FRAME_CACHE_SIZE)
def _simulate_polars_frame(*sample):
    import polars as pl

    return pl.from_pandas(simulate_frame(*sample))


def _make_job(feature, interface, shape, size, directory):
    """Return a job from frame to frame or, for a command, from CSV to CSV without interpreter start-up."""
    sample = shape, size, feature.kind
    if interface not in SKEDAST_INTERFACES:
        reference, frame = feature.references[interface], simulate_frame(*sample)
        if shape.is_ragged and feature.needs_regular_index:  # no reference accepts absent rows
            return lambda: reference(interpolate_missing(frame, shape), shape)
        return functools.partial(reference, frame, shape)
    from skedast.cli.main import app
    from skedast.numerics.threads import use_threads

    stem, frame = f"{directory}/{shape} {size} {feature.kind}", _simulate_polars_frame(*sample)
    inputs, options = [f"{stem}.csv"], ["--season", ",".join(map(str, shape.seasons))]
    if feature.kind == "new rows":
        frame = _save_fit_and_get_new_rows(frame, shape, f"{stem}.skedast")
        inputs = [f"{stem}.skedast", *inputs]
        options = []
    if interface != "command":
        data = frame if interface == "Polars" else frame.to_pandas() if inputs[:-1] else simulate_frame(*sample)
        return use_threads(1)(lambda: feature.run_skedast(*inputs[:-1], data, shape).to_frame())
    if not Path(inputs[-1]).exists():
        frame.write_csv(inputs[-1], datetime_format="%F %T" if shape.frequency == "h" else "%F")
    options += ["--output", f"{directory}/result.csv", "--threads", "1"]
    return lambda: app([*feature.build_arguments(shape), *inputs, *options], standalone_mode=False)


def _save_fit_and_get_new_rows(frame, shape, path):
    """Save a fit to all rows before the last timestamp, and return the rows at that timestamp."""
    import skedast as sk

    is_new = frame["ds"] == frame["ds"].max()
    if not Path(path).exists():
        sk.Theta().fit(frame.filter(~is_new), season=shape.seasons).save(path)
    return frame.filter(is_new)


def _time_once(job, timeout):
    LIGHTGBM_SECONDS.clear()
    signal.setitimer(signal.ITIMER_REAL, timeout)
    start_time = time.process_time()
    try:
        job()
        return time.process_time() - start_time
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _time_best_run(job, timeout, min_runs=1):
    """Return the minimum CPU seconds, and the fraction of the last run spent outside LightGBM."""
    runs = []
    while len(runs) < min_runs or (len(runs) < MAX_RUNS and sum(runs) < SAMPLE_SECONDS):
        runs.append(_time_once(job, timeout))
    return min(runs), 1 - sum(LIGHTGBM_SECONDS) / runs[-1]


def _generate_timings(make_job, shape, is_skedast, is_global):
    """Yield estimates from growing samples, so that the latest is available if the worker times out."""
    full_size = shape.size
    previous = (0, 0.0)
    timeout = TIMEOUT_SECONDS["skedast" if is_skedast or is_global else "reference"]
    size = 1 if shape.series_count > 1 else min(MIN_LENGTH, full_size)
    if is_global:
        size = min(-(-MIN_GLOBAL_OBSERVATIONS * full_size // (shape.series_count * shape.length)), full_size)
    yield Timing(timeout * full_size / size, size / full_size, is_timed_out=True)
    while True:
        # skedast's first call may load a kernel that the warm-up did not use.
        seconds, overhead_fraction = _time_best_run(
            make_job(shape, size), timeout, 1 + (is_skedast and not (previous[0] or is_global))
        )
        # Extrapolate with the slope between the last two samples, so that fixed costs are not multiplied.
        slope = (seconds - previous[1]) / (size - previous[0]) if seconds > 1.2 * previous[1] else seconds / size
        estimate = seconds + slope * (full_size - size)
        yield Timing(estimate, size / full_size, overhead_fraction=overhead_fraction, sample_seconds=seconds)
        is_full_run_fast = estimate < 4 * SAMPLE_SECONDS
        is_sufficient = seconds > max(SAMPLE_SECONDS / 2, 2 * previous[1]) and previous[0] and not is_full_run_fast
        is_slow = seconds > 4 * SAMPLE_SECONDS
        if size == full_size or (previous[0] if is_global else is_sufficient or is_slow):
            return
        growth = full_size if is_full_run_fast else max(SAMPLE_SECONDS / seconds, 4)
        growth = growth if shape.series_count > 1 else min(growth, MAX_LENGTH_GROWTH)
        previous, size = (size, seconds), min(size * 2 ** (int(growth).bit_length() - 1), full_size)


def _scale_to_baseline(baseline, make_job, shape):
    """Time another interface on the sample of `baseline`, and extrapolate by the same factor."""
    seconds, _ = _time_best_run(make_job(shape, round(baseline.fraction * shape.size)), TIMEOUT_SECONDS["skedast"])
    yield Timing(baseline.seconds * seconds / baseline.sample_seconds, baseline.fraction)


def _warm_up(make_job, is_skedast):
    """Run a small input. References get 12 values, since they only need importing and some are slow."""
    shape = SHAPES["short"]._replace(length=120 if is_skedast else 12, frequency="QS", seasons=(4,), horizon=4)
    with contextlib.suppress(Exception):  # the timed run reports any persistent failure
        _time_once(make_job(shape, shape.size), TIMEOUT_SECONDS["warm-up"])


def _serve_requests(directory):
    responses, warmed_up = sys.stdout, set()
    warnings.simplefilter("ignore")
    for request in sys.stdin:
        name, interface, shape, baseline = json.loads(request)
        feature, is_skedast = FEATURES[name], interface in SKEDAST_INTERFACES
        make_job = functools.partial(_make_job, feature, interface, directory=directory)
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            try:
                if feature.uses_lightgbm:
                    instrument_lightgbm()
                if (name, interface) not in warmed_up:
                    warmed_up.add((name, interface))
                    _warm_up(make_job, is_skedast)
                shape, is_global = SHAPES[shape], feature.is_global and (is_skedast or feature.uses_lightgbm)
                for timing in (
                    _scale_to_baseline(Timing(*baseline), make_job, shape)
                    if baseline
                    else _generate_timings(make_job, shape, is_skedast, is_global)
                ):
                    print(json.dumps(timing), file=responses, flush=True)
            except Exception as error:  # any library may reject any shape
                print(json.dumps(Timing(None, error=f"{type(error).__name__}: {error}"[:200])), file=responses)
        print(file=responses, flush=True)


if __name__ == "__main__":
    _serve_requests(sys.argv[1])
