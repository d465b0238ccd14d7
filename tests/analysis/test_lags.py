import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal

import skedast as sk

from support import load_air_passengers, make_long_frame, make_varied_series

SERIES = make_varied_series()
FRAME = make_long_frame(SERIES)


def test_repeated_and_seasonal_differences_match_numpy():
    y = load_air_passengers()
    second_difference = np.diff(y, 2)
    assert_allclose(sk.difference(y, 2).values, second_difference)
    result = sk.difference(y, 2, seasonal=1, season=12)
    assert_allclose(result.values, second_difference[12:] - second_difference[:-12])
    assert result.starts[0] == 14


def test_lag_features_match_pandas_shift():
    result, groups = sk.lag_features(FRAME, [2, 12], windows=3), FRAME.to_pandas().groupby("unique_id")["y"]
    assert_array_equal(result.columns["lag_12"], groups.shift(12))
    expected = groups.transform(lambda y: y.shift(2).rolling(3).mean())
    assert_allclose(result.columns["mean_3"], expected, atol=1e-10)


def test_lag_plot_correlations_match_pandas():
    expected = [pd.Series(y).autocorr(3) for y in SERIES.values()]
    assert_allclose(sk.lag_plot(FRAME, 3).summary()["correlation_lag_3"], expected)
