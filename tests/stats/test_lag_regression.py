import numpy as np
import pandas as pd
import pytest

from skedast.numerics.arrays import lengths_to_offsets
from skedast.numerics.ragged import Ragged
from skedast.stats.lag_regression import LaggedTerm, fit_lag_regression
from skedast.stats.medians import compute_group_medians, compute_rolling_median


def make_random_panel(seed):
    rng = np.random.default_rng(seed)
    ragged = Ragged(lengths_to_offsets(rng.integers(30, 300, 4)))
    values = rng.normal(size=(2, ragged.offsets[-1])).round(seed % 3 + 1)
    values[rng.random(values.shape) < 0.05] = np.nan
    frame = pd.DataFrame(
        {"series": ragged.repeat_per_value(range(4)), "y": values[0], "x": values[1], "group": ragged.step_indices % 3}
    )
    return ragged, *values, frame


@pytest.mark.parametrize("seed", range(5))
def test_lag_regression_matches_numpy_on_complete_rows(seed):
    ragged, y, x, frame = make_random_panel(seed)
    fit = fit_lag_regression(
        ragged, y, [LaggedTerm(x), LaggedTerm(y, 2), LaggedTerm(2 * x)], ragged.step_indices % 3, with_residuals=True
    )
    for index, rows in frame.groupby("series"):
        rows = rows.assign(lagged=rows.y.shift(2)).dropna()
        design = np.column_stack([rows.x, rows.lagged, np.eye(3)[rows.group]])
        coefficients = np.linalg.lstsq(design, rows.y)[0]
        np.testing.assert_allclose(fit.coefficients[index], [*coefficients[:2], 0], atol=1e-10)
        np.testing.assert_allclose(fit.residuals[rows.index], rows.y - design @ coefficients, atol=1e-10)
        assert fit.residual_df[index] == len(rows) - 5


@pytest.mark.parametrize("seed", range(5))
def test_rolling_median_matches_pandas(seed):
    ragged, y, _, frame = make_random_panel(seed)
    expected = frame.groupby("series").y.rolling(2 * seed + 1, min_periods=1, center=True).median()
    np.testing.assert_allclose(compute_rolling_median(ragged, y, seed, seed), expected)


@pytest.mark.parametrize("seed", range(5))
def test_group_medians_match_pandas(seed):
    ragged, y, _, frame = make_random_panel(seed)
    expected = frame.groupby(["series", "group"]).y.transform("median")
    np.testing.assert_allclose(compute_group_medians(ragged, y, ragged.step_indices % 3), expected)


@pytest.mark.parametrize("seed", range(5))
def test_series_medians_match_pandas(seed):
    ragged, y, _, frame = make_random_panel(seed)
    np.testing.assert_allclose(compute_group_medians(ragged, y), frame.groupby("series").y.transform("median"))
