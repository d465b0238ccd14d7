import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import skedast as sk
from skedast.models.auto.regimes.inner_estimate import get_auto_estimate

TRAINING_LENGTH, UPDATE_LENGTH, HORIZON = 2_400, 40, 7
HISTORY_LENGTH = TRAINING_LENGTH + UPDATE_LENGTH


@pytest.fixture(scope="module")
def sales():
    generator, steps = np.random.default_rng(0), np.arange(HISTORY_LENGTH + HORIZON)
    promo = generator.random(len(steps)) < 0.2
    expected = 100.0 + promo * np.where(steps % 7 < 2, 20, 5)
    sold = expected + generator.normal(0, 1, len(steps))
    return pl.DataFrame({"day": np.datetime64("2018-01-01") + steps, "sold": sold, "promo": promo}), expected


@pytest.fixture(scope="module")
def fit(sales):
    result = sk.Auto().fit(sales[0].head(TRAINING_LENGTH), known="promo")
    assert get_auto_estimate(result.estimate).direct is not None
    return result


def forecast_after_update(fit, frame, factors):
    rows = frame.slice(TRAINING_LENGTH, UPDATE_LENGTH).with_columns(pl.col("sold") * factors)
    return fit.update(rows, future=frame.drop("sold").tail(HORIZON)).forecast(HORIZON).to_frame()["mean"]


def test_blend_outlier_at_last_value_is_ignored(fit, sales):
    factors = np.append(np.ones(UPDATE_LENGTH - 1), 1000)
    assert_allclose(forecast_after_update(fit, sales[0], factors), sales[1][-HORIZON:], rtol=0.04)


def test_blend_after_level_shift_stays_at_new_level(fit, sales):
    means = forecast_after_update(fit, sales[0], np.full(UPDATE_LENGTH, 0.3))
    assert_allclose(means.mean(), 0.3 * sales[1][-HORIZON:].mean(), rtol=0.1)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_fitted_series_with_constant_start_is_finite(fit, sales):
    frame = sales[0].head(200).with_columns(sold=pl.when(pl.int_range(200) < 30).then(100.0).otherwise("sold"))
    fitted = fit.estimate.compute_fitted_values(sk.read(frame, known="promo"))
    assert np.isfinite(np.array(fitted)[:, 10:]).all()
