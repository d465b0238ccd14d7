import numpy as np
import pytest

import skedast as sk
from skedast.evaluation.backtest_splits import BacktestConfig, build_splits
from skedast.evaluation.loss_differences import estimate_loss_differences

from support import make_long_frame, make_noise, make_seasonal_series


def test_standard_error_for_one_series_matches_paired_t_test():
    result = sk.backtest(make_seasonal_series(), "seasonal-naive", 6, season=12)
    best, other = result.to_frame("window")["sql"].to_numpy().reshape(2, 5)
    row = result.to_frame().row(1, named=True)
    assert row["gap"] == pytest.approx((other - best).mean())
    assert row["gap_se"] == pytest.approx((other - best).std(ddof=1) / 5**0.5)


def test_standard_error_is_null_for_one_forecast():
    result = sk.backtest(make_seasonal_series(), "drift", 6, windows=1)
    assert result.to_frame()["gap_se"].is_null().all()
    assert "more windows" in result.explain()


def test_standard_error_is_not_reduced_by_duplicate_series():
    single, copies = (
        sk.backtest(make_long_frame([make_seasonal_series()] * count), "naive", 6, season=12).to_frame()["gap_se"][1]
        for count in (1, 50)
    )
    # Treating the copies as independent would divide the standard error by sqrt(50).
    assert single <= copies * (1 + 1e-9) < 1.5 * single


def test_rmse_difference_is_in_rmse_units():
    table = sk.backtest(make_seasonal_series(), "drift", 6, season=12, metric="rmse").to_frame()
    assert table["gap"].to_list() == pytest.approx((table["rmse"] - table["rmse"].min()).to_list())


@pytest.mark.parametrize(
    ("series", "windows", "step", "shared", "persistent"),
    [
        (1, 5, 8, 0, 0),
        (1, 12, 1, 0, 0),
        (1, 80, 1, 0, 0),
        (40, 1, 8, 0, 0),
        pytest.param(40, 5, 8, 0, 0, marks=pytest.mark.slow),
        pytest.param(40, 6, 8, 1, 0, marks=pytest.mark.slow),
        (40, 6, 2, 0, 0.5),
        pytest.param(40, 20, 2, 0.5, 0.3, marks=pytest.mark.slow),
    ],
)
def test_standard_error_matches_simulated_std(series, windows, step, shared, persistent):
    """The loss difference is idiosyncratic noise, plus a `shared` time effect and a `persistent` series effect."""
    splits = build_splits(sk.read(make_long_frame([make_noise(120)] * series)), BacktestConfig(8, windows, step))
    rng, origins, results = np.random.default_rng(1), splits.origins, []
    for _ in range(300):
        by_time = rng.normal(size=(series, 120)) + shared * rng.normal(size=120)
        by_time += persistent * rng.normal(size=(series, 1))
        means = by_time[origins.series[:, None], origins.lengths[:, None] + np.arange(8)].mean(axis=1)
        results.append(estimate_loss_differences(splits, means, np.ones(len(means)), 0 * origins.series, 1))
    difference, error, _ = np.array(results)[..., 0].T
    # The std of 300 replications has a 4% standard error, so the lower bound is 3 of them. The upper bound is
    # wider because the estimator takes the largest of several variances, which is conservative.
    assert 0.88 < np.sqrt((error**2).mean()) / difference.std() < 1.4
