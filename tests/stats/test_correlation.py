import numpy as np
import pytest
from numpy.testing import assert_allclose

from skedast.numerics.arrays import lengths_to_offsets
from skedast.numerics.ragged import Ragged
from skedast.stats.correlation import MAX_DIRECT_LAGS, sum_lagged_products


@pytest.mark.parametrize("lags", [0, 1, 31, 32, 70, MAX_DIRECT_LAGS + 1])
def test_lagged_products_match_direct_sums(lags):
    rng = np.random.default_rng(lags)
    series = [rng.normal(size=length) for length in (1, 600, 2, 33, 90)]
    for y in series:
        y[rng.random(len(y)) < 0.1] = np.nan
    expected = [[np.nansum(y[lag:] * y[: max(len(y) - lag, 0)]) for lag in range(lags + 1)] for y in series]
    ragged = Ragged(lengths_to_offsets(np.array([*map(len, series)])))
    assert_allclose(sum_lagged_products(ragged, np.concatenate(series), lags), expected, atol=1e-10)
