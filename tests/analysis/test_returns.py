import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import skedast as sk

from support import make_long_frame, make_noise

PRICES = make_long_frame({"a": [100, 110, np.nan, 99, 0, 198], "b": [50, 25]})


def test_returns_span_missing_prices_within_each_series():
    simple = [0.1, np.nan, -0.1, np.nan, 1, -0.5]
    result = sk.returns(PRICES, "simple", percent=True)
    assert_allclose(result.values, 100 * np.array(simple))
    assert result.to_frame()["ds"].to_list() == [-4, -3, -2, -1, 0, 0]
    assert "1 price of zero or less ('a')" in result.notes[-1]
    assert_allclose(sk.returns(PRICES).values, np.log1p(simple))


@pytest.mark.parametrize(("values", "message"), [(make_noise(50), "returns already"), ([5.0], "two positive")])
def test_returns_of_invalid_prices_raise(values, message):
    with pytest.raises(sk.InputError, match=message):
        sk.returns(np.array(values))


@pytest.mark.slow
def test_forecast_command_converts_prices_to_returns(skedast, tmp_path):
    make_long_frame([100 * np.exp(0.01 * make_noise(500).cumsum())]).write_csv(file := tmp_path / "prices.csv")
    status, output, messages = skedast("forecast", file, "--horizon", 1, "--returns", "log", "--model", "garch")
    assert status == 0
    assert "Took log returns" in messages
    # The 97.5% quantile for a std of 0.01. A std from 500 values has a standard error of 3.2%; measured: 2.7%.
    assert float(output.split(",")[-1]) == pytest.approx(0.0196, rel=0.15)


def test_diagnose_with_returns_detects_volatility_clustering():
    prices = 100 * np.exp(np.cumsum(sk.simulate_garch(1_000, alpha=0.25, beta=0.7, seed=1).values / 100))
    result = sk.diagnose(pl.DataFrame({"price": prices}), returns="log").to_frame()
    assert result.select("kind", "variance_pattern").row(0) == ("white noise", "clustered")


def test_backtest_with_returns_includes_option_in_best_options():
    result = sk.backtest(100 * np.exp(np.cumsum(make_noise(150)) / 100), horizon=2, windows=2, returns="log")
    assert result.best_options.endswith(" --returns log")
    assert not any("failed" in note for note in result.notes)
