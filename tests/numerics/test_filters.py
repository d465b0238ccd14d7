import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from skedast.numerics.filters import compute_exponential_mean

from support import make_noise, replace_values


def test_exponential_mean_matches_grouped_pandas_ewm():
    y, offsets = replace_values(make_noise(70), [9, 10, 50], np.nan), np.array([0, 30, 70])
    groups = [np.arange(70) >= 30, np.append(np.arange(30), np.arange(40)) % 4]
    expected = pd.Series(y).groupby(groups).transform(lambda group: group.ewm(alpha=0.2, ignore_na=True).mean())
    assert_allclose(compute_exponential_mean(y, offsets, 5, 4), expected)
