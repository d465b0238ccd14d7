"""A bounded series does not change the forecasts of the other series in its block."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import skedast as sk
from skedast.core.cross_series import fit_block
from skedast.core.fit import Fit
from skedast.data.panel_subsets import select_series

from support import make_long_frame, make_noise, to_float_matrix

COUNTS = np.random.default_rng(0).poisson(2, (2, 100)).astype(float)
BOUNDED_SERIES = {"share": expit(3.5 + 0.6 * make_noise(100)), "running_total": np.cumsum(np.exp(make_noise(100)))}


@pytest.mark.parametrize("name", BOUNDED_SERIES)
def test_variance_regression_of_counts_is_same_without_bounded_series(name):
    fit = sk.Auto().with_variance(sk.VarianceRegression()).fit(make_long_frame([*COUNTS, BOUNDED_SERIES[name]]))
    block = select_series(fit.panel, np.arange(2))
    block_fit = Fit(fit.model, block, fit_block(fit.model, block, fit.shared_state), np.zeros(2, np.int64))
    assert type(block_fit.estimate.estimate) is not type(fit.estimate.estimate)
    actual, expected = (to_float_matrix(item.forecast(3).to_frame()) for item in (block_fit, fit))
    assert_allclose(actual, expected[:6], rtol=1e-8, atol=1e-9)
