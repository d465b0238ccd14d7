import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import skedast as sk
from skedast.models.chronos.loading import load_pipeline
from skedast.testing import model_checks

from support import NEEDS_CHRONOS, make_long_frame, make_noise, make_seasonal_series, to_float_matrix

pytestmark = [NEEDS_CHRONOS, pytest.mark.slow]
LENGTH, HORIZON = 60, 6
COVARIATE_OPTIONS = {"time": "t", "target": "y", "known": ["price", "display"], "past": ["visits"]}


@pytest.fixture(scope="module")
def reference_pipeline():
    from chronos import Chronos2Pipeline
    from huggingface_hub import snapshot_download

    directory = snapshot_download("amazon/chronos-2", allow_patterns="config.json")
    assert snapshot_download("amazon/chronos-2", allow_patterns="model.safetensors") == directory
    return Chronos2Pipeline.from_pretrained(directory)


@pytest.fixture
def small_model(weights_directory):
    return sk.Chronos(weights_directory, residual_window=55)


@pytest.fixture
def forward_passes(weights_directory):
    """The batch size of each forward pass."""
    batch_sizes, model = [], load_pipeline(str(weights_directory)).model
    with model.register_forward_hook(lambda _, __, output: batch_sizes.append(len(output.quantile_preds))):
        yield batch_sizes


def make_covariate_frame():
    length = LENGTH + HORIZON
    display = np.random.default_rng(0).choice(["none", "aisle", "window"], length)
    price, visits = 5 + make_noise(length, 1), 50 + make_noise(length, 2)
    y = 100 - 4 * price + 10 * (display == "aisle") + make_noise(length, 3)
    y[[7, 30]], visits[11] = np.nan, np.nan
    return pl.DataFrame({"t": np.arange(length), "y": y, "price": price, "display": display, "visits": visits})


def forecast_with_covariates(model, frame):
    future = frame[LENGTH:].select("t", "price", "display")
    return model.fit(frame[:LENGTH], future=future, **COVARIATE_OPTIONS).forecast(HORIZON)


def predict_reference(pipeline, inputs):
    return np.sort(pipeline.predict([inputs], HORIZON)[0][0].numpy().T)


def test_quantiles_ragged_panel_equal_package(reference_pipeline):
    series = {"a": make_seasonal_series(100), "b": make_noise(37).cumsum()}
    series["a"][[3, 50, 99]] = np.nan
    forecast = sk.Chronos().fit(make_long_frame(series)).forecast(HORIZON)
    expected = np.concatenate([predict_reference(reference_pipeline, values) for values in series.values()])
    assert_allclose(to_float_matrix(forecast.quantile(reference_pipeline.quantiles)), expected, atol=1e-3)


def test_quantiles_with_covariates_equal_package(reference_pipeline):
    frame = make_covariate_frame()
    inputs = {
        "target": frame["y"][:LENGTH].to_numpy(writable=True),
        "past_covariates": {name: frame[name][:LENGTH].to_numpy() for name in ("price", "display", "visits")},
        "future_covariates": {name: frame[name][LENGTH:].to_numpy() for name in ("price", "display")},
    }
    actual = forecast_with_covariates(sk.Chronos(), frame).quantile(reference_pipeline.quantiles)
    assert_allclose(to_float_matrix(actual), predict_reference(reference_pipeline, inputs), atol=1e-3)


def test_tails_gaussian_noise_are_near_true_quantiles():
    forecast = sk.Chronos().fit(make_noise(500)).forecast(1)
    assert_allclose(to_float_matrix(forecast.quantile([0.001, 0.999]))[0], [-3.09, 3.09], rtol=0.25)


def test_quantiles_nonnegative_series_are_nonnegative():
    forecast = sk.Chronos().fit(np.maximum(make_noise(50), 0)).forecast(HORIZON)
    assert to_float_matrix(forecast.quantile([1e-6, 0.025])).min() == 0


def test_forecast_thread_count_changes_nothing():
    frame = make_long_frame({name: make_seasonal_series(40, seed=seed) for seed, name in enumerate("abc")})
    serial, parallel = (sk.Chronos().fit(frame, threads=count).forecast(HORIZON).to_frame() for count in (1, 2))
    assert_frame_equal(serial, parallel, check_exact=True)


@pytest.mark.parametrize("check", [model_checks.check_series_independence, model_checks.check_scale_equivariance])
def test_pretrained_weights_pass_rounding_sensitive_check(check):
    check(sk.Chronos())


@pytest.mark.parametrize("check", sk.testing.MODEL_CHECKS)
def test_small_model_passes_check(small_model, check):
    check(small_model)


def test_rolling_forecast_with_variance_model_equals_fit_at_origin(weights_directory):
    model, values = sk.Chronos(weights_directory, 40).with_variance(sk.EWMA()), make_seasonal_series(70)
    actual = model.rolling_forecast(values, HORIZON, windows=1).to_frame().drop("origin")
    assert_frame_equal(actual, model.fit(values[:-HORIZON]).forecast(HORIZON).to_frame())


def test_rolling_forecast_ignores_past_covariates_after_origin(small_model):
    frame = make_covariate_frame()
    actual = small_model.rolling_forecast(frame, HORIZON, windows=1, **COVARIATE_OPTIONS).to_frame().drop("origin")
    assert_frame_equal(actual, forecast_with_covariates(small_model, frame).to_frame(), check_exact=True)


def test_forecast_covariate_constant_in_history_has_no_effect(small_model):
    frames = [
        make_covariate_frame().with_columns(price=pl.when(pl.col("t") < LENGTH).then(5.0).otherwise(price))
        for price in (5.0, 6.0)
    ]
    assert_frame_equal(*(forecast_with_covariates(small_model, frame).to_frame() for frame in frames))


@pytest.mark.parametrize("transform", [None, "log", "diff"])
@pytest.mark.parametrize("is_member", [False, True])
def test_forecast_with_summary_costs_one_forward_pass(small_model, forward_passes, transform, is_member):
    model = sk.Ensemble([small_model, "naive"]) if is_member else small_model
    forecast = sk.forecast(make_seasonal_series(50), HORIZON, model=model, transform=transform)
    forecast.to_frame()
    forecast.fit.summary()
    assert forward_passes == [1]


def test_forecast_equal_patch_counts_share_forward_pass(small_model, forward_passes):
    frame = make_long_frame({f"s{length}": make_noise(length) for length in (17, 25, 32, 33)})
    small_model.fit(frame).forecast(HORIZON)
    assert sorted(forward_passes) == [1, 3]


def test_forecast_with_covariates_in_batch_equals_forecast_alone(small_model):
    frames = [
        make_covariate_frame().with_columns(unique_id=pl.lit(name), y=pl.col("y") + make_noise(LENGTH + HORIZON, seed))
        for seed, name in enumerate("abc")
    ]
    frames[1] = frames[1].with_columns(display=pl.lit("none"))[5:]  # a constant category is not target-encoded
    expected, actual = (
        pl.concat(
            small_model.rolling_forecast(part, HORIZON, windows=1, **COVARIATE_OPTIONS).to_frame() for part in parts
        )
        for parts in (frames, [pl.concat(frames)])
    )
    assert_frame_equal(actual, expected, rel_tol=1e-12)


def test_residuals_are_limited_to_residual_window(weights_directory, forward_passes):
    residuals = sk.Chronos(weights_directory, residual_window=5).fit(make_seasonal_series(50)).residuals()
    assert residuals["residual"].is_not_null().to_list() == [False] * 45 + [True] * 5
    assert sum(forward_passes) == 5


def test_forecast_whole_context_missing_continues_from_last_value(small_model):
    values = make_seasonal_series(30)
    fit, padded = small_model.fit(values), np.concatenate([values, np.full(70, np.nan), np.ones(HORIZON)])
    actual = small_model.rolling_forecast(padded, HORIZON, windows=1).to_frame().drop("origin")
    assert_frame_equal(actual, fit.forecast(70 + HORIZON).to_frame().tail(HORIZON))


def test_forecast_constant_series_is_that_constant(small_model):
    assert_allclose(to_float_matrix(small_model.fit(np.full(20, 0.1)).forecast(2).to_frame()), 0.1)


def test_forecast_single_value_has_positive_interval_width(small_model):
    lower, upper = to_float_matrix(small_model.fit([8.0]).forecast(1).quantile([0.1, 0.9]))[0]
    assert lower < 8 < upper
