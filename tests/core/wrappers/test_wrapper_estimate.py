from functools import cache

import numpy as np
import polars as pl
import pytest

import skedast as sk

from support import make_long_frame

AUTO = sk.Auto()
WRAPPED = {
    "log": AUTO.with_transform(sk.Log()),
    "affine": AUTO.with_transform(sk.BoxCox(power=1.0)),
    "difference": AUTO.with_transform(sk.Difference()),
    "variance": AUTO.with_variance(sk.ConstantVariance(errors="student")),
    "covariates": AUTO.with_covariates(),
    "ensemble": sk.Ensemble([AUTO, "naive"], weights=[9, 1]),
    "hybrid-first": AUTO.with_residuals(sk.Theta()),
    "hybrid-second": sk.Theta().with_residuals(AUTO),
    "hybrid-trees": AUTO.with_residuals(sk.Trees(rounds=5)),
}


def make_frame(name, noise_ratio):
    """Return 150 values of white noise, then 30 whose standard deviation is `noise_ratio` times as large."""
    std = np.where(np.arange(180) < 150, 2, 2 * noise_ratio)
    frame = make_long_frame(list(100 + std * np.random.default_rng(0).normal(size=(30, 180))))
    return frame.with_columns(x=1.0 * (pl.col("ds") % 11 == 0)) if name == "covariates" else frame


@cache
def fit_history(name):
    history = make_frame(name, 1).filter(pl.col("ds") <= -30)
    return WRAPPED[name].fit(history, known="x" if name == "covariates" else None)


def compute_refit_fraction(name, noise_ratio):
    rows = make_frame(name, noise_ratio).filter(pl.col("ds") > -30)
    return fit_history(name).update(rows).drift()["refit"].mean()


@pytest.mark.parametrize("name", WRAPPED)
@pytest.mark.slow
def test_drift_of_wrapped_auto_detects_tripled_noise(name):
    assert compute_refit_fraction(name, 3) > 0.75


@pytest.mark.parametrize("name", WRAPPED)
@pytest.mark.slow
def test_drift_of_wrapped_auto_ignores_unchanged_noise(name):
    assert compute_refit_fraction(name, 1) < 0.1
