import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import skedast as sk
from skedast.stats.anomalies import detect_large_anomalies, detect_level_shifts, detect_outliers

from support import make_noise


@pytest.mark.parametrize(("index", "detect"), [(0, detect_outliers), (1, detect_level_shifts)])
def test_large_anomalies_match_detector_in_series_above_minimum_peak(index, detect):
    y = 100 + make_noise(600).reshape(3, 200)
    y[:, 50] += [0, 10, 60]
    y[:, 150:] += np.array([[0], [11], [70]])
    panel = sk.read(
        pl.DataFrame({"unique_id": np.repeat([0, 1, 2], 200), "ds": np.tile(np.arange(200), 3), "y": y.ravel()})
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        expected = detect(panel, 5).scores.reshape(3, -1)
        actual = detect_large_anomalies(panel, 5, 30, 30)[index].scores.reshape(3, -1)
    assert expected.any(axis=1).tolist() == [False, True, True]
    assert_array_equal(actual, expected * [[0], [0], [1]])


def test_level_shifts_short_outage_near_end_is_not_a_shift():
    y = 100 + make_noise(500)
    y[-60:-20] = 0
    with np.errstate(divide="ignore", invalid="ignore"):
        assert not detect_level_shifts(sk.read(y, season=24)).scores.any()
