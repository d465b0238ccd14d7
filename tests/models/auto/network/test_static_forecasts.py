import numpy as np
import pytest
from numpy.testing import assert_allclose

import skedast as sk
from skedast.data.origins import get_latest_origins
from skedast.models.auto.combination.member_backtest import backtest_members
from skedast.models.auto.network.static_forecasts import StaticForecasts, measure_persistence
from skedast.models.auto.preprocessing.common_factor import CommonFactor
from skedast.models.auto.preprocessing.preprocessor import preprocess_sample
from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.ragged import Ragged

from support import make_long_frame

SERIES_COUNT, LENGTH = 20, 400
TIMES, NOISE = np.arange(LENGTH), np.random.default_rng(0).standard_normal((SERIES_COUNT, LENGTH))


def forecast_static(values):
    panel = sk.read(make_long_frame({f"s{index:02}": row for index, row in enumerate(values)}), season=7)
    _, (history,) = preprocess_sample(panel, get_latest_origins(panel), TimeScales.from_seasons(panel.seasons))
    backtest = backtest_members(history, CommonFactor.from_windows([history]))
    return StaticForecasts.from_backtest(backtest, panel.offsets[1:] - 1, np.ones(SERIES_COUNT, np.int64))


@pytest.mark.parametrize(
    ("values", "index"),
    [(NOISE, 0), (10 + NOISE + 0.05 * TIMES + 3 * (TIMES % 7 == 0), 1), (np.exp(0.01 * TIMES + 0.1 * NOISE), 2)],
    ids=["constant", "line", "exponential"],
)
def test_static_process_gives_its_regression_most_weight(values, index):
    assert forecast_static(values).compute_weights()[index].mean() > 0.8


@pytest.mark.parametrize(
    "values",
    [
        NOISE.cumsum(axis=1),
        NOISE * (1 + 2 * (TIMES > 370)),
        NOISE + 3 * (TIMES > 395),
        NOISE + 0.7 * np.roll(NOISE, 1, 1),
    ],
    ids=["random_walk", "variance_step", "level_step", "moving_average"],
)
def test_changing_process_gives_the_regressions_no_weight(values):
    assert forecast_static(values).compute_weights().sum(axis=0).mean() < 0.1


def test_static_scale_is_the_mean_absolute_error_of_the_noise():
    assert_allclose(forecast_static(100 + NOISE).scales.mean(axis=1), np.sqrt(2 / np.pi), rtol=0.05)


def test_persistence_statistics_of_independent_values_have_the_documented_std():
    offsets, counts = np.arange(501) * LENGTH, np.full(500, float(LENGTH))
    values = np.random.default_rng(0).normal(0, 3, offsets[-1])
    assert_allclose(
        np.std(measure_persistence(Ragged(offsets), values, 10, offsets[1:] - 1, counts), axis=1), 10 / 11, rtol=0.1
    )
