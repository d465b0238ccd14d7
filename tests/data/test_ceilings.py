"""Inference of ceilings, and their effect on any model's forecast."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit

import skedast as sk
from skedast.data.ceilings import compute_ceilings
from skedast.data.origins import get_latest_origins, make_origins

from support import make_long_frame, make_noise

NOISE = make_noise((100, 200))
SHARES = expit(3.5 + 0.6 * NOISE)


def infer_ceilings(series):
    panel = sk.read(make_long_frame(list(series)))
    return compute_ceilings(panel, get_latest_origins(panel)).values


@pytest.mark.parametrize(
    ("series", "expected"),
    [
        (SHARES, 1),
        (100 * SHARES, 100),
        (expit(np.linspace(-2, 4, 200) + 0.1 * NOISE), 1),
        (1.0 * (NOISE > 0.5), 1),
        (np.minimum(240 + 25 * NOISE, 250), 250),
    ],
    ids=["share", "percentage", "logistic", "binary", "capacity"],
)
def test_ceiling_is_inferred_for_bounded_series(series, expected):
    assert (infer_ceilings(series) == expected).mean() >= 0.97


@pytest.mark.parametrize(
    "series",
    [
        0.98 * np.exp(0.004 * NOISE.cumsum(axis=1))[:, ::-1],
        np.linspace(80, 97, 200) + 0.5 * NOISE,
        np.random.default_rng(0).poisson(np.geomspace(0.5, 75, 100)[:, None], (100, 200)) * 1.0,
        (NOISE > 1) * np.round(75 + 8 * NOISE[::-1]),
        np.where(NOISE > 1.7, 85, 10) + NOISE[::-1],
        np.where(np.arange(200) % 7 < 5, 80, 20) + 4 * NOISE,
        np.where(NOISE > 1.6, 0, 80 + 5 * NOISE[::-1]),
        np.random.default_rng(0).poisson(0.1, (100, 120)) * 1.0,
    ],
    ids=["exchange_rate", "growth", "counts", "lumpy", "spikes", "weekdays", "stockouts", "sparse_counts"],
)
def test_ceiling_is_rare_for_unbounded_series(series):
    assert np.isfinite(infer_ceilings(series)).mean() <= 0.03


def test_ceiling_is_removed_only_after_a_higher_value():
    panel = sk.read(np.concatenate([SHARES[0], [1.2], SHARES[1]]))
    origins = make_origins(panel, np.zeros(3, int), np.array([200, 201, 401]))
    assert compute_ceilings(panel, origins).values.tolist() == [1, np.inf, np.inf]


def test_paths_of_share_stay_strictly_below_one():
    assert sk.forecast(SHARES[0], 20, model="naive").sample(500).max() < 1


def test_mean_of_share_matches_its_paths():
    forecast = sk.forecast(SHARES[0], 5, model="naive")
    assert forecast.columns()["mean"] == pytest.approx(forecast.sample(20_000).mean(axis=-1), abs=1e-3)


def test_ceiling_none_disables_inference():
    assert sk.forecast(SHARES[0], 20, model="naive", ceiling="none").columns()["hi_95"].max() > 1


def test_given_ceiling_bounds_a_trend():
    assert sk.forecast(np.arange(20.0) + 0.1 * NOISE[0, :20], 20, model="drift", ceiling=25).sample(100).max() < 25


def test_distant_ceiling_leaves_forecast_unchanged():
    actual, expected = (sk.forecast(10 + NOISE[0], 5, model="naive", ceiling=x).to_frame() for x in (1000, "none"))
    assert_array_equal(actual.to_numpy(), expected.to_numpy())


@pytest.mark.parametrize(("ceiling", "message"), [(0.5, "at least the largest value, got 0.5"), ("high", "a number")])
def test_invalid_ceiling_raises_input_error(ceiling, message):
    with pytest.raises(sk.InputError, match=message):
        sk.read(SHARES[0], ceiling=ceiling)
