import numpy as np
import pytest

import skedast as sk

from support import make_long_frame


def fit_daily_panel(values):
    return sk.Auto().fit(make_long_frame({f"s{index:02}": row for index, row in enumerate(values)}), season=(7, 365.25))


@pytest.mark.slow
def test_panel_of_random_walks_has_nominal_coverage():
    generator = np.random.default_rng(0)
    walks = 1000 + np.cumsum(generator.standard_normal((24, 500)), axis=1)
    columns = fit_daily_panel(walks).forecast(28).columns(95)
    futures = walks[:, -1:] + np.sqrt(np.arange(1, 29)) * generator.standard_normal((500, 1, 28))
    assert 0.92 < ((columns["lo_95"] < futures) & (futures < columns["hi_95"])).mean() < 0.98


@pytest.mark.slow
def test_panel_launched_within_one_fold_block_is_forecast():
    values = np.random.default_rng(0).poisson(100, (20, 300)) * (np.arange(300) >= 275.0)
    np.testing.assert_allclose(fit_daily_panel(1.0 * values).forecast(7).columns()["median"], 100, rtol=0.15)
