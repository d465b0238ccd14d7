import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import skedast as sk

from support import (
    compute_forecast_columns,
    get_summary_row,
    load_air_passengers,
    make_long_frame,
    make_noise,
    replace_values,
)

WALK = np.exp(3 + 0.2 * make_noise(80).cumsum())


def forecast_log_moments(horizon):
    """Return the naive forecast's mean and standard deviation on the log scale. The offset avoids the floor at 0."""
    inner = compute_forecast_columns(np.log(WALK) + 100, horizon, "naive")
    return inner["mean"] - 100, (inner["hi_95"] - inner["mean"]) / stats.norm.ppf(0.975)


def test_log_random_walk_forecast_is_lognormal():
    center, std = forecast_log_moments(20)
    expected = stats.lognorm(std, scale=np.exp(center))
    result = compute_forecast_columns(WALK, 20, "naive", transform="log")
    assert_allclose(result["median"], expected.median())
    assert_allclose(result["mean"], expected.mean(), rtol=1e-6)
    assert_allclose([result["lo_80"], result["hi_80"]], expected.interval(0.8))


def test_paths_equal_back_transformed_inner_paths():
    paths = sk.forecast(WALK, 10, model="naive", transform="log").sample(50)
    assert_allclose(np.log(paths), sk.forecast(np.log(WALK) + 100, 10, model="naive").sample(50) - 100, atol=1e-6)


@pytest.mark.parametrize("transform", ["sqrt", "cbrt"])
def test_paths_match_quantiles_where_inverse_is_flat(transform):
    result = sk.forecast(replace_values(WALK, -1, 0), 4, model="naive", transform=transform)
    fractions = (result.sample(20_000) > result.columns()["hi_80"][..., None]).mean(axis=-1)
    assert_allclose(fractions, 0.1, atol=0.01)  # 4.7 standard errors for 20,000 paths


def test_likelihood_includes_jacobian():
    sigma = np.sqrt(np.mean(np.diff(np.log(WALK)) ** 2))
    expected = stats.lognorm.logpdf(WALK[1:], sigma, scale=WALK[:-1]).sum()
    assert get_summary_row(WALK, "naive", transform="log")["log_likelihood"] == pytest.approx(expected)


def test_boxcox_power_one_is_identity():
    y, model = load_air_passengers(), sk.Drift().with_transform(sk.BoxCox(power=1))
    assert_allclose(
        [*compute_forecast_columns(y, 6, model).values()], [*compute_forecast_columns(y, 6, "drift").values()]
    )
    assert get_summary_row(y, model)["aic"] == pytest.approx(get_summary_row(y, "drift")["aic"])


def test_estimated_power_counts_as_one_parameter():
    summary = get_summary_row(load_air_passengers(), "naive", transform="boxcox")
    assert summary["aic"] + 2 * summary["log_likelihood"] == pytest.approx(2 * 2)


def test_multiple_transforms_apply_in_order():
    result = compute_forecast_columns(WALK, 5, "drift", transform="sqrt,cbrt")
    assert_allclose(result["hi_80"], compute_forecast_columns(WALK ** (1 / 6), 5, "drift")["hi_80"] ** 6)
    assert get_summary_row(WALK, "drift", transform="sqrt,cbrt")["model"] == "drift on cbrt on sqrt"


def test_summary_names_transform_only_where_applied():
    summary = sk.Naive().with_transform(sk.Log()).fit(make_long_frame([WALK, -WALK])).summary()
    assert summary["model"].to_list() == ["naive on log", "naive"]
