import numpy as np
import pytest
from numpy.testing import assert_allclose

from skedast.models.auto.network.static_regression import StaticRegression
from skedast.numerics.ragged import Ragged

from support import make_noise

OFFSETS = np.array([0, 7, 37])
VALUES = make_noise(37) + 0.3 * np.arange(37)
FOR_EACH_FORM = pytest.mark.parametrize(("period", "has_slope"), [(1, False), (1, True), (4, True)])


def predict_by_least_squares(values, times, period, has_slope):
    """Return the predictions at `times`, and their error stds for unit noise."""
    design, rows = (
        np.column_stack([np.eye(period)[t % period], *[t] * has_slope]) for t in (np.arange(len(values)), times)
    )
    covariance = np.linalg.inv(design.T @ design)
    return rows @ covariance @ design.T @ values, np.sqrt(1 + np.vecdot(rows @ covariance, rows))


@FOR_EACH_FORM
def test_static_forecast_matches_least_squares_on_the_earlier_values(period, has_slope):
    regression, steps = StaticRegression.from_values(Ragged(OFFSETS), VALUES, period, has_slope), np.arange(1, 10)
    expected = predict_by_least_squares(VALUES[7:25], 17 + steps, period, has_slope)
    assert_allclose(regression.forecast(np.full(9, 24), steps), expected)


@FOR_EACH_FORM
def test_static_residuals_match_standardized_least_squares_errors(period, has_slope):
    regression, values = StaticRegression.from_values(Ragged(OFFSETS), VALUES, period, has_slope), VALUES[7:]
    means, stds = np.hstack(
        [predict_by_least_squares(values[:t], np.array([t]), period, has_slope) for t in range(5, 30)]
    )
    assert_allclose(regression.residuals[12:], (values[5:] - means) / stds)
