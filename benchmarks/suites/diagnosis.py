"""Detection and classification rates of the heteroskedasticity diagnosis"""

import numpy as np
from scipy import signal

from timing import print_row

PERIOD, LENGTH, SERIES_COUNT = 7, 400, 400


def _to_long_frame(values):
    import pandas as pd

    series, steps = np.indices(values.shape).reshape(2, -1)
    return pd.DataFrame({"unique_id": series, "ds": steps, "y": values.ravel()})


def _simulate_cases():
    import skedast as sk

    generator, shape, day = np.random.default_rng(1), (SERIES_COUNT, LENGTH), np.arange(LENGTH)
    shocks = generator.standard_normal(shape)
    garch = sk.simulate_garch(LENGTH, alpha=0.25, beta=0.7, series=SERIES_COUNT, seed=1).values.reshape(shape)
    return [
        ("AR(0.9)", "none", signal.lfilter([1], [1, -0.9], shocks)),
        ("random walk", "none", shocks.cumsum(axis=1)),
        ("trend and season", "none", 100 + 0.1 * day + 5 * np.sin(2 * np.pi * day / PERIOD) + shocks),
        ("Student t(5)", "none", generator.standard_t(5, shape)),
        ("standard deviation grows 2.5-fold", "time", shocks * np.linspace(1, 2.5, LENGTH)),
        ("2.5-fold on one weekday", "season", shocks * np.where(day % PERIOD == 3, 2.5, 1)),
        ("GARCH(0.25, 0.70)", "clustered", garch),
    ]


def run_suite(_):
    import skedast as sk

    print_row("Simulation", "Detected as heteroskedastic", "Correct pattern, if detected", is_header=True)
    for name, pattern, values in _simulate_cases():
        table = sk.diagnose(_to_long_frame(values), season=PERIOD).to_polars()
        accuracy = (table.filter("heteroskedastic")["variance_pattern"] == pattern).mean()
        print_row(name, f"{table['heteroskedastic'].mean():.1%}", "" if pattern == "none" else f"{accuracy:.1%}")
