import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal

import skedast as sk
from skedast.core.registry import build_model

from support import make_long_frame, make_noise, make_seasonal_series

LENGTHS = {"a": 150, "b": 110, "c": 150, "d": 80}
FRAME = (
    make_long_frame({name: make_seasonal_series(n, seed=ord(name)) for name, n in LENGTHS.items()})
    .with_columns(ds=pl.int_range(pl.len()).over("unique_id"))
    .with_columns(promotion=1.0 * (make_noise(490, 9) > 1))
    .with_columns(y=pl.col("y") + 8 * pl.col("promotion"))
)


def compute_rolling_forecast(model, frame=FRAME):
    return build_model(model).rolling_forecast(frame, 4, windows=2, season=12, known="promotion")


@pytest.mark.parametrize("model", ["trees", "ets+trees", "auto"])
@pytest.mark.slow
def test_global_model_ignores_later_values_of_other_series(model):
    perturbed = FRAME.with_columns(y=pl.when(pl.col("ds") > 105).then(3 * pl.col("y")).otherwise("y"))
    before, after = compute_rolling_forecast(model), compute_rolling_forecast(model, perturbed)
    is_before_cutoff = before.to_frame()["origin"] <= 105
    assert is_before_cutoff.sum() == 16
    assert_frame_equal(before.to_frame().filter(is_before_cutoff), after.to_frame().filter(is_before_cutoff))
    rows = is_before_cutoff.to_numpy()[::4]
    assert_array_equal(before.sample(9)[rows], after.sample(9)[rows])


@pytest.mark.slow
def test_global_model_is_fitted_up_to_first_origin_of_each_series():
    result = compute_rolling_forecast("trees")
    for name, origin in (("b", 101), ("d", 71)):
        history = FRAME.filter(pl.col("ds") <= origin)
        ends = pl.col("ds").max().over("unique_id")
        future = (
            history.filter(pl.col("ds") == ends)
            .join(pl.DataFrame({"step": [1, 2, 3, 4]}), how="cross")
            .select("unique_id", ds=pl.col("ds") + pl.col("step"))
            .join(FRAME.drop("y"), on=["unique_id", "ds"], how="left")
            .fill_null(0)
        )
        expected = sk.forecast(history, 4, model="trees", season=12, future=future).to_frame()
        actual = result.to_frame().filter(unique_id=name, origin=origin).drop("origin")
        assert_frame_equal(actual, expected.filter(unique_id=name))


@pytest.fixture(scope="module")
def result():
    return compute_rolling_forecast("ets+trees")


@pytest.mark.slow
def test_multi_fit_summary_has_one_row_per_series(result):
    assert result.summary()["unique_id"].to_list() == list(LENGTHS)


@pytest.mark.slow
def test_multi_fit_total_mean_is_sum_of_means(result):
    means = result.mean()["mean"].to_numpy()
    assert_allclose(result.total().mean()["mean"], means.reshape(-1, 4).sum(axis=1))


@pytest.mark.slow
def test_multi_fit_paths_average_to_means(result):
    paths = result.sample(4_000).reshape(-1, 4_000)
    standard_errors = paths.std(axis=1) / 4_000**0.5
    assert (np.abs(paths.mean(axis=1) - result.mean()["mean"].to_numpy()) < np.minimum(4 * standard_errors, 0.2)).all()


@pytest.mark.slow
def test_multi_fit_split_recovers_promotion_effect(result):
    split = result.split().join(FRAME, on=["unique_id", "ds"])
    assert np.abs(split["effect"] - 8 * split["promotion"]).max() < 2  # a quarter of the true effect


@pytest.mark.slow
def test_multi_fit_repr_shows_horizon(result):
    assert "Forecast over 4 steps" in repr(result)
