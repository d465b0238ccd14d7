import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import skedast as sk

from support import make_long_frame, make_varied_series

PANEL = sk.read(make_long_frame(make_varied_series()), season=12)
TRANSFORMS = [sk.Difference(), sk.Difference(3), sk.Difference(2, lag=4), sk.SeasonalDifference()]


@pytest.mark.parametrize("transform", TRANSFORMS, ids=str)
def test_inverse_restores_training_data_with_missing_values(transform):
    fit = transform.fit(PANEL)
    assert_allclose(fit.inverse(fit.forward()).values, PANEL.values, atol=1e-8)


@pytest.mark.parametrize("transform", TRANSFORMS, ids=str)
def test_new_values_are_transformed_from_training_data(transform):
    frame = make_long_frame({name: y for name, y in make_varied_series().items() if name != "gaps"})
    train, test = sk.split(frame, count=8, season=12)
    fit, expected = transform.fit(train), transform.fit(frame, season=12).to_frame().filter(pl.col("ds") > -8)
    assert_allclose(fit.forward(test).values, expected["y"])
    assert_allclose(fit.inverse(expected).values, test.values, atol=1e-8)


def test_inverse_on_different_calendar_raises():
    days = pl.date_range(pl.date(2024, 1, 1), pl.date(2024, 1, 9), eager=True)
    fit = sk.Difference().fit(pl.DataFrame({"day": days, "y": np.arange(9.0)}))
    with pytest.raises(sk.InputError, match="with their times"):
        fit.inverse(np.ones(3))


def test_seasonal_difference_without_season_raises():
    with pytest.raises(sk.InputError, match="Set `season`"):
        sk.SeasonalDifference().fit(np.arange(30.0))
