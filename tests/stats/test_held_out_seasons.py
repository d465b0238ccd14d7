import numpy as np
import pytest
from numpy.testing import assert_allclose

from skedast.numerics.ragged import Ragged
from skedast.stats.held_out_seasons import compute_held_out_seasons
from skedast.stats.stl import STLComponents, STLConfig

from support import make_noise


def evaluate_loess(y, t, window, degree, is_held_out):
    distance = np.abs(np.arange(len(y)) - t)
    bandwidth = np.sort(distance)[:window][-1] + max(window - len(y), 0) // 2
    weights = np.maximum(1 - (distance / bandwidth) ** 3, 0) ** 3
    weights[t] *= not is_held_out
    return np.polyfit(np.arange(len(y)) - t, y, degree, w=np.sqrt(weights))[-1]


@pytest.mark.parametrize("degree", [0, 1])
@pytest.mark.parametrize("length", [14, 24, 35, 90])
def test_held_out_seasons_match_leave_one_out_refit(length, degree):
    y, period = make_noise(length), 3
    seasons = [
        np.array([[evaluate_loess(y[t % period :: period], t // period, 11, degree, held_out) for t in range(length)]])
        for held_out in (False, True)
    ]
    components, config = (STLComponents(0 * y, seasons[0], 1 + 0 * y), STLConfig(False, (11,), seasonal_degree=degree))
    assert_allclose(
        compute_held_out_seasons(y, Ragged(np.array([0, length])), components, (period,), config), seasons[1]
    )
