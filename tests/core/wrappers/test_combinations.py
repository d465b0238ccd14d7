"""Every combination of model, transform and variance model gives a plausible forecast or a clear error."""

import re
from itertools import product

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import skedast as sk
from skedast.catalog import TRANSFORMS, VARIANCES

from support import MODELS, compute_forecast_columns, get_summary_row, make_noise, replace_values

LENGTH, HORIZON = 72, 12
T = np.arange(LENGTH + HORIZON)
SEASONAL, PROMO = np.sin(T * np.pi / 6), (make_noise(len(T), 9) > 0.8) * 1.0
SERIES = {
    "gaps": replace_values(100 + 10 * SEASONAL + 3 * make_noise(len(T), 1), [3, 20, 21, 22, 50, 69], np.nan),
    "negative": 5 * SEASONAL + 3 * make_noise(len(T), 2),
    "positive": (100 + T) * (1 + 0.3 * SEASONAL) * np.exp(0.05 * make_noise(len(T), 3)),
    "short": replace_values(50 + 5 * make_noise(len(T), 4), slice(LENGTH - 9), np.nan),
    "zeros": np.where(T % 12 == 5, 0, (100 + 15 * SEASONAL) * np.exp(0.1 * make_noise(len(T), 5))),
}
SLOW_MODELS = ("auto", "trees", "spline", "bart", "ets+trees")
# These extrapolate a seasonal value or difference for a whole cycle, so their intervals are correctly wide.
RANDOM_WALKS = ("naive", "drift")
VARIANCE_OPTIONS = [(None, None), *product(VARIANCES, ("normal", "student"))]


def make_panel(series, effect):
    tables = [
        pl.DataFrame({"unique_id": name, "ds": T, "y": replace_values(y * (1 + effect * PROMO), T >= LENGTH, np.nan)})
        for name, y in series.items()
    ]
    frame = pl.concat(table.with_columns(promo=PROMO) for table in tables)
    return sk.read(frame, season=12, known="promo" if effect else None)


def list_combinations(model, has_covariate):
    """Return all combinations; for a slow model, only one for each transform and variance model.

    With a covariate, each pair of a transform and a variance model has one of the two families.
    """
    if model not in SLOW_MODELS:
        combinations = product([None, *TRANSFORMS], VARIANCE_OPTIONS)
        return [item for index, item in enumerate(combinations) if not has_covariate or index % 2 or not item[1][0]]
    return list(zip(TRANSFORMS, [(None, None), *product(VARIANCES, ["student"])], strict=True))


@pytest.mark.parametrize("has_covariate", [False, True])
@pytest.mark.parametrize("model", [*MODELS, "ets+trees"])
@pytest.mark.slow
def test_combination_gives_ordered_bounded_quantiles(model, has_covariate):
    panel = make_panel({"positive": SERIES["positive"]}, 0.4) if has_covariate else make_panel(SERIES, 0)
    sizes, factor = np.maximum(panel.maxima, -panel.minima)[:, None], 10 if model in RANDOM_WALKS else 1
    for transform, (variance, family) in list_combinations(model, has_covariate):
        options = {"model": model, "transform": transform, "variance": variance, "family": family}
        try:
            columns = sk.forecast(panel, HORIZON, **options).columns()
        except sk.InputError as error:
            assert has_covariate, options
            assert "cannot use covariates" in str(error), options
            continue
        quantiles = np.array([columns[name] for name in ("lo_95", "lo_80", "median", "hi_80", "hi_95")])
        assert (np.diff(quantiles, axis=0) >= 0).all(), options
        assert (quantiles[-1] > quantiles[0]).any(axis=1).all(), options
        assert (quantiles[0, panel.minima >= 0] >= 0).all(), options
        assert (np.abs([columns["mean"], columns["median"]]) < 5 * factor * sizes).all(), options
        assert (np.abs(quantiles) < 30 * factor * sizes).all(), options


@pytest.mark.parametrize(("family", "ratio"), [(None, 1_000), ("student", 10)])
def test_log_inverse_is_linear_beyond_limit(family, ratio):
    values = np.exp(2 * make_noise(200))
    probabilities, limit = [0.5, 0.9, 0.99, 0.9999], ratio * values.max()
    logs, actual = (
        sk.forecast(y, 5, model="naive", transform=transform, family=family).quantile(probabilities).to_numpy()[:, 1:]
        for y, transform in ((np.log(values), None), (values, "log"))
    )
    is_outside = logs > np.log(limit)
    assert 0 < is_outside.mean() < 1
    assert_allclose(actual, np.where(is_outside, limit * (1 + logs - np.log(limit)), np.exp(logs)))


def test_exponential_growth_beyond_history_is_not_linearized():
    values = np.exp(0.1 * np.arange(60) + 0.001 * make_noise(60))
    forecast = compute_forecast_columns(values, 60, "drift", transform="log", family="student")
    # The log of the upper bound is about 0.03 above the median after 60 steps.
    assert_allclose([forecast["median"][-1], forecast["hi_95"][-1]], np.exp(11.9), rtol=0.05)


def test_student_errors_on_mostly_equal_values_are_flagged():
    counts = np.random.default_rng(0).poisson(0.3, 200)
    assert "widths are unreliable" in get_summary_row(counts, "gjr", family="student")["reason"]
    assert get_summary_row(make_noise(200), "gjr", family="student")["status"] == "ok"


def test_constant_mean_on_prices_is_flagged():
    prices = 100 * np.exp(0.01 * make_noise(500).cumsum())
    assert re.search(r"for prices.*returns.*log", get_summary_row(prices, "garch")["reason"])
    assert "returns" not in get_summary_row(prices, "garch", returns="log")["reason"]
    assert "returns" not in get_summary_row(prices, "garch", transform="log,diff")["reason"]
