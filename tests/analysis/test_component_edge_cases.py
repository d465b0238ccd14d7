"""Missing values, constant series and short series, in every analysis function."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import skedast as sk

from support import make_long_frame, make_seasonal_series, replace_values, to_float_matrix

SEASONAL = make_seasonal_series()
SERIES = {
    "constant": np.full(40, 5.0),
    "empty": SEASONAL * np.nan,
    "enormous": SEASONAL * 1e200,
    "missing": replace_values(SEASONAL, [3, 40, 41, -1], np.nan),
    "good": SEASONAL,
    "one": SEASONAL[:1],
    "sparse": replace_values(SEASONAL, slice(1, None, 2), np.nan),
    "thirteen": SEASONAL[:13],
    "three": SEASONAL[:3],
    "two ends": replace_values(SEASONAL, slice(1, -1), np.nan),
    "zeros": np.zeros(40),
}
PANEL = sk.read(make_long_frame(SERIES), season=12)
FUNCTIONS = {
    "stl": sk.stl,
    "robust stl": partial(sk.stl, robust=True),
    "classical": sk.decompose,
    "multiplicative": partial(sk.decompose, kind="multiplicative"),
    "average": partial(sk.moving_average, window=5),
    "deviation": partial(sk.rolling_deviation, window=5),
    "smooth": sk.smooth,
    "given alpha": partial(sk.smooth, alpha=0.3),
    "polynomial": partial(sk.detrend, degree=3),
    "ratio to a line": partial(sk.detrend, multiplicative=True),
    **{method: partial(sk.detrend, method=method) for method in ("averages", "smoothing", "moving-average")},
    "imputations": sk.compare_imputations,
    "lags": partial(sk.lag_features, lags=3, windows=4),
    "lag plot": sk.lag_plot,
    "histogram": sk.histogram,
}

pytestmark = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)


def test_degenerate_series_give_finite_values_or_a_status(function):
    result = function(PANEL)
    frame, summary = result.to_frame(), result.summary()
    assert not np.isinf(to_float_matrix(frame)).any()
    assert not np.isinf(to_float_matrix(summary)).any()
    statuses = dict(summary.select("unique_id", "status").rows())
    expected = {"constant": "constant", "empty": "failed", "enormous": "failed", "good": "ok"}
    assert {name: statuses[name] for name in expected} == expected
    for name in (name for name, status in statuses.items() if status == "ok"):
        assert np.isfinite(to_float_matrix(frame.filter(unique_id=name))).any(axis=0).all(), name
        assert np.isfinite(to_float_matrix(summary.filter(unique_id=name))).all(), name
    assert "failed" in repr(result)


def test_result_is_independent_of_degenerate_series_in_panel(function):
    expected = function(make_long_frame({"good": SEASONAL}), season=12).to_frame()
    assert_allclose(
        to_float_matrix(function(PANEL).to_frame().filter(unique_id="good")), to_float_matrix(expected), atol=1e-9
    )


def test_plot_has_a_panel_for_each_degenerate_series(function):
    figure = function(PANEL).plot(["constant", "empty", "one"])
    titles = [axes.get_title("left") for axes in figure.axes]
    assert [title for title in titles if title] == ["constant", "empty", "one"]
