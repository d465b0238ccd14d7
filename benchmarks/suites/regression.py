"""Interval coverage of the model regression with autocorrelated errors"""

import numpy as np

from timing import print_row

PERIOD, HORIZON = 12, 12


def run_suite(_):
    print_row("Errors", "95% coverage at step 1", "At step 12", "At step 12, least squares", is_header=True)
    for name, phi in {"Independent": 0, "AR(0.6)": 0.6, "AR(0.9)": 0.9, "Random walk": 1}.items():
        default, least_squares = (_compute_coverage(phi, autocorrelation) for autocorrelation in (True, False))
        print_row(name, *(f"{coverage:.0%}" for coverage in (default[0], default[-1], least_squares[-1])))


def _compute_coverage(phi, autocorrelation, series_count=4_000, length=120):
    import pandas as pd
    from scipy import signal

    import skedast as sk

    steps = np.arange(length + HORIZON)
    shocks = np.random.default_rng(1).normal(size=(series_count, length + HORIZON))
    y = 500 + steps / 2 + 10 * np.sin(2 * np.pi * steps / PERIOD) + signal.lfilter([1], [1, -phi], shocks)
    series, times = np.indices((series_count, length)).reshape(2, -1)
    frame = pd.DataFrame({"unique_id": series, "ds": times, "y": y[:, :length].ravel()})
    bounds = sk.Regression(autocorrelation=autocorrelation).fit(frame, season=PERIOD).forecast(HORIZON).columns()
    return ((bounds["lo_95"] < y[:, length:]) & (y[:, length:] < bounds["hi_95"])).mean(axis=0)
