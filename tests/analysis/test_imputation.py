import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import skedast as sk

from support import load_air_passengers, make_long_frame, make_noise, make_seasonal_series, replace_values


@pytest.mark.parametrize(
    ("method", "impute_in_pandas"),
    [
        ("linear", lambda y: y.interpolate()),
        ("forward", lambda y: y.ffill()),
        ("mean", lambda y: y.fillna(y.mean())),
        ("zero", lambda y: y.fillna(0)),
    ],
)
def test_imputation_matches_pandas(method, impute_in_pandas):
    series = [replace_values(make_noise(30, seed), [3, 4, 17, 29 - seed], np.nan) for seed in range(3)]
    expected = np.concatenate([impute_in_pandas(pd.Series(y)) for y in series])
    assert_allclose(sk.impute(make_long_frame(series), method).values, expected)


def test_seasonal_imputation_beats_linear_on_missing_peak():
    y, missing = load_air_passengers(), slice(124, 129)
    seasonal, linear = (
        sk.impute(replace_values(y, missing, np.nan), method, season=12).values for method in ("seasonal", "linear")
    )
    assert np.abs(seasonal - y).sum() < np.abs(linear - y).sum() / 4
    assert_array_equal(seasonal[:124], y[:124])


def test_compare_imputations_selects_best_method_per_series():
    frame = make_long_frame([make_seasonal_series(400, 4), make_noise(400).cumsum() + 0.5 * np.arange(400) ** 2])
    methods = ["seasonal", "forward", "mean"]
    assert sk.compare_imputations(frame, season=4).summary()["best"][0] == "seasonal"
    assert sk.compare_imputations(frame, methods[1:]).summary()["best"].to_list() == ["mean", "forward"]
