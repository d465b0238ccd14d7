import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import skedast as sk

from support import make_long_frame, make_noise, to_float_matrix

WALK = 1_000 + make_noise(100).cumsum()
SIGMA = np.sqrt(np.mean(np.diff(WALK) ** 2)) * stats.t.ppf(0.975, 99) / stats.norm.ppf(0.975)
STEPS = stats.norm(WALK[-1], SIGMA * np.sqrt(np.arange(1, 11)))
TOTAL = stats.norm(10 * WALK[-1], SIGMA * np.sqrt((np.arange(1, 11) ** 2).sum()))


@pytest.fixture(scope="module")
def forecast():
    return sk.forecast(make_long_frame([WALK]), 10, model="naive")


def test_quantiles_match_random_walk(forecast):
    assert_allclose(forecast.quantile([0.05, 0.5])["q_0.05"], STEPS.ppf(0.05))
    assert_allclose(forecast.median()["median"], WALK[-1])


def test_probabilities_match_random_walk(forecast):
    assert_allclose(forecast.prob_above(1_010)["probability"], STEPS.sf(1_010), atol=1e-9)
    assert_allclose(forecast.prob_below(1_010)["probability"], STEPS.cdf(1_010), atol=1e-9)


def test_prob_above_saturates_at_extreme_thresholds(forecast):
    assert forecast.prob_above(0)["probability"].min() == 1
    assert forecast.prob_above(1e6)["probability"].max() == 0


def test_total_is_dated_at_last_step(forecast):
    assert forecast.total().to_frame()["ds"].to_list() == [10]


def test_total_matches_random_walk(forecast):
    total = forecast.total(100_000)
    row = total.to_frame().row(0, named=True)
    assert row["mean"] == pytest.approx(TOTAL.mean())
    # A probability from 100,000 paths has a standard error of at most 0.0016; 0.006 is under 4 of them.
    assert_allclose(TOTAL.cdf([row["lo_80"], row["median"], row["hi_95"]]), [0.1, 0.5, 0.975], atol=0.006)
    assert total.prob_above(TOTAL.ppf(0.7))["probability"][0] == pytest.approx(0.3, abs=0.006)


def test_total_paths_are_sums_of_step_paths(forecast):
    assert_allclose(forecast.total().sample(20)[:, 0], forecast.sample(20).sum(axis=1))


def test_smaller_sample_is_prefix_of_larger(forecast):
    assert forecast.sample(7).shape == (1, 10, 7)
    assert_array_equal(forecast.sample(7), forecast.sample(30)[..., :7])


def test_paths_depend_on_seed(forecast):
    assert (forecast.sample(7, seed=1) != forecast.sample(7)).all()


def test_forecast_seed_is_default_sample_seed(forecast):
    assert_array_equal(
        sk.forecast(make_long_frame([WALK]), 10, model="naive", seed=1).sample(7), forecast.sample(7, seed=1)
    )


def test_paths_of_identical_series_are_perfectly_correlated():
    first, second = sk.forecast(make_long_frame([WALK, WALK]), 1, model="naive").sample(10_000)[:, 0]
    assert np.corrcoef(first, second)[0, 1] > 0.99


def test_path_increments_keep_std_over_600_steps():
    paths = sk.forecast(WALK, 600, model="naive").sample(500)[0]
    assert np.diff(paths, axis=0)[300:].std() == pytest.approx(SIGMA, rel=0.01)  # 5 standard errors of 150,000 draws


@pytest.mark.slow
def test_total_peak_memory_is_independent_of_series_count():
    def measure_peak_memory(count):
        total = sk.forecast(make_long_frame([WALK] * count), 20, model="naive", threads=1).total(1_000)
        tracemalloc.start()
        try:
            assert np.isfinite(to_float_matrix(total.to_frame())).all()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # The upper bound is a quarter of the bytes of all paths.
    assert measure_peak_memory(400) < 1.5 * measure_peak_memory(20) < 400 * 20 * 1_000 * 8 / 4


def test_to_frame_with_pandas_input_returns_pandas_with_requested_levels():
    frame = sk.forecast(make_long_frame([WALK]).to_pandas(), 2, model="naive").to_frame([50, 99.5])
    assert isinstance(frame, pd.DataFrame)
    assert list(frame) == ["unique_id", "ds", "mean", "median", "lo_50", "hi_50", "lo_99.5", "hi_99.5"]


def test_repr_shows_heading_with_first_rows(forecast):
    assert "Forecast over 10 steps" in repr(forecast)
    assert "hi_95" in repr(forecast)
    assert "Total over 10 steps" in repr(forecast.total())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda forecast: forecast.to_frame(-5), "got -5"),
        (lambda forecast: forecast.to_frame(120), "got 120"),
        (lambda forecast: forecast.to_frame(0.95), "write 95"),
        (lambda forecast: forecast.quantile(95), "between 0 and 1"),
        (lambda forecast: forecast.prob_above([1, 2]), "single number"),
        (lambda forecast: forecast.sample(0), "paths"),
        (lambda forecast: forecast.fit.forecast(0), "horizon"),
        (lambda forecast: forecast.fit.forecast(1_000).sample(10_000_000), "the limit"),
    ],
)
def test_invalid_argument_raises_input_error(forecast, call, message):
    with pytest.raises(sk.InputError, match=message):
        call(forecast)
