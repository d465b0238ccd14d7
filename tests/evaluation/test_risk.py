import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import skedast as sk

from support import make_long_frame, make_noise

WINDOWS = 5_000
SERIES = {"clustered": sk.simulate_garch(6_000, alpha=0.2, beta=0.78).values, "heavy": make_noise(6_000) ** 3}
MODELS = {"garch": sk.GARCH(), "constant": sk.ConstantVariance()}


@pytest.fixture(scope="module")
def result():
    return sk.backtest(make_long_frame(SERIES), MODELS, horizon=1, windows=WINDOWS, refit=False, risk=[95, 99])


@pytest.mark.parametrize(("name", "level"), [("clustered", 95), ("heavy", 99)])
def test_risk_statistics_match_rolling_forecast(result, name, level):
    rolling, losses = sk.GARCH().rolling_forecast(SERIES[name], 1, windows=WINDOWS), -SERIES[name][-WINDOWS:]
    bound, tail = (method(level)[:, -1].to_numpy() for method in (rolling.value_at_risk, rolling.expected_shortfall))
    is_breach, probability = losses > bound, 1 - level / 100
    pairs = stats.contingency.crosstab(is_breach[:-1], is_breach[1:]).count
    expected = {
        "breaches": is_breach.sum(),
        "expected": WINDOWS * probability,
        "rate_p_value": 2
        * min(stats.binomtest(is_breach.sum(), WINDOWS, probability, side).pvalue for side in ("less", "greater")),
        "independence_p_value": stats.chi2_contingency(pairs + 1e-12, False, "log-likelihood").pvalue,
        "shortfall_ratio": losses[is_breach].sum() / tail[is_breach].sum(),
        "pinball": np.maximum(probability * (bound - losses), (1 - probability) * (losses - bound)).mean(),
    }
    row = result.risk().filter(unique_id=name, model="garch", level=level)
    assert_allclose(row.select(*expected).row(0), list(expected.values()), rtol=1e-6)


def get_statistic(result, name, model, level, column):
    return result.risk().filter(unique_id=name, model=model, level=level)[column].item()


def test_independence_test_rejects_only_misspecified_model(result):
    assert get_statistic(result, "clustered", "garch", 95, "independence_p_value") > 0.01
    assert get_statistic(result, "clustered", "constant", 95, "independence_p_value") < 0.01


def test_shortfall_ratio_exceeds_1_only_for_heavy_tails(result):
    # The ratio over about 250 breaches has a standard error near 0.02, and over 50 heavy-tailed ones near 0.1.
    assert abs(get_statistic(result, "clustered", "garch", 95, "shortfall_ratio") - 1) < 0.1
    assert get_statistic(result, "heavy", "garch", 99, "shortfall_ratio") > 1.3


def test_risk_with_multistep_horizon_raises_input_error():
    with pytest.raises(sk.InputError, match="requires `horizon=1`, got 5"):
        sk.backtest(make_noise(100), "garch", horizon=5, risk=99)


def test_forecast_command_reports_risk_of_total(skedast, tmp_path):
    pl.DataFrame({"y": (returns := make_noise(3_000))}).write_csv(path := tmp_path / "returns.csv")
    _, output, _ = skedast("forecast", path, "--horizon", 9, "--model", "ewma(1)", "--risk", 99, "--total")
    row, std = pl.read_csv(output.encode()), 3 * returns.std()
    loss = std * np.array([stats.norm.ppf(0.99), stats.norm.pdf(stats.norm.ppf(0.99)) / 0.01])
    actual = row["volatility", "value_at_risk_99", "expected_shortfall_99"].to_numpy()
    # The 1% quantile of 20,000 paths has a standard error of 1.1%, so 4% is under 4 of them.
    assert_allclose(actual, [[std, *(loss - row["mean"].item())]], rtol=0.04)
