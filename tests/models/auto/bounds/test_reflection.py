"""`Auto` on series near a ceiling."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import skedast as sk

from support import dumps, loads, make_long_frame, make_noise

SHARES = expit(3.5 + 0.6 * make_noise((20, 190)))
HISTORY, ACTUALS = SHARES[:, :150], SHARES[:, 150:]


@pytest.fixture(scope="module")
def fit():
    return sk.Auto().fit(make_long_frame([*HISTORY, HISTORY[0, :3]]))


def test_paths_of_shares_are_at_most_one(fit):
    assert fit.forecast(10).sample(200).max() <= 1


def test_distance_from_ceiling_is_unbiased(fit):
    assert 1 - fit.forecast(10).columns()["mean"][:20].mean() == pytest.approx(1 - SHARES.mean(), rel=0.1)


def test_intervals_of_shares_have_nominal_coverage(fit):
    columns = fit.forecast(40).columns()
    assert 0.74 <= ((columns["lo_80"][:20] <= ACTUALS) & (columns["hi_80"][:20] >= ACTUALS)).mean() <= 0.88


def test_short_series_has_level_of_its_panel(fit):
    assert fit.forecast(1).columns()["mean"][-1, 0] == pytest.approx(SHARES.mean(), abs=0.02)


def test_loaded_fit_has_same_forecast(fit):
    assert loads(dumps(fit)).forecast(3).to_frame().equals(fit.forecast(3).to_frame())


def test_update_above_ceiling_removes_it(fit):
    rows = pl.DataFrame({"unique_id": "s00000", "ds": np.arange(1, 31), "y": 1.1 + 0.02 * make_noise(30)})
    assert fit.update(rows).forecast(1).columns()["median"][0, 0] > 1


def test_effect_keeps_its_sign():
    is_promoted = np.random.default_rng(1).random(150) < 0.3
    frame = pl.DataFrame(
        {"t": np.arange(150), "y": 1 - (1 - HISTORY[0]) * np.where(is_promoted, 0.3, 1), "x": is_promoted}
    )
    assert sk.Auto().fit(frame, known="x").summary()["effect_x"][0] > 0
