"""One-day value at risk of portfolios, compared with dynamic conditional correlation (DCC)"""

import numpy as np
import polars as pl
from scipy import optimize, signal, stats

from timing import print_row

TEST_DAYS, TRAINING_DAYS, PATH_COUNT = 1_000, 2_000, 5_000
LEVELS = (95, 99)
PORTFOLIOS = {
    "Five stocks": dict.fromkeys(["JPM", "BAC", "GE", "XOM", "AAPL"], 0.2),
    "Long and short": {"JPM": 0.5, "BAC": -0.5, "AAPL": 0.5, "XOM": -0.5},
}


def _filter_dcc(errors, training_count, a, b):
    """Return the (time, asset, asset) correlations of DCC(1,1), each from earlier standardized `errors`."""
    target = np.corrcoef(errors[:training_count].T)
    deviations = errors[:, :, None] * errors[:, None, :] - target
    covariances = target + signal.lfilter([0, a], [1, -b], deviations, axis=0)
    scales = np.einsum("tii->ti", covariances) ** -0.5
    return covariances * scales[:, :, None] * scales[:, None, :]


def _forecast_dcc(returns, means, stds, weights, training_count):
    """Return (level, day) quantiles of the portfolio. DCC and a Student's t are fitted to the training days."""
    errors = (returns - means) / stds
    training = errors[:training_count]

    def compute_loss(parameters):
        share, persistence = parameters
        correlations = _filter_dcc(training, training_count, share * persistence, (1 - share) * persistence)
        distances = (training * np.linalg.solve(correlations, training[..., None])[..., 0]).sum()
        return np.linalg.slogdet(correlations)[1].sum() + distances

    share, persistence = optimize.minimize(compute_loss, [0.02, 0.97], bounds=[(0, 0.5), (0.5, 0.999)]).x
    correlations = _filter_dcc(errors, training_count, share * persistence, (1 - share) * persistence)
    scales = np.einsum("ti,tij,tj->t", stds * weights, correlations, stds * weights) ** 0.5
    df, _, factor = stats.t.fit(((returns - means) @ weights / scales)[:training_count], floc=0)
    quantiles = factor * stats.t.ppf(1 - np.array(LEVELS) / 100, df)
    return (means @ weights + quantiles[:, None] * scales)[:, training_count:]


def _print_scores(portfolio, method, actual, bounds):
    from skedast.evaluation.risk import _compute_breach_statistics

    for level, bound in zip(LEVELS, bounds, strict=True):
        scores = _compute_breach_statistics(np.zeros(len(actual), int), 1, 1 - level / 100, actual, bound, bound)
        breaches = f"{scores['breaches'][0]} / {scores['expected'][0]:.0f}"
        p_values = scores["rate_p_value"][0], scores["independence_p_value"][0]
        print_row(portfolio, level, method, breaches, *p_values, f"{scores['pinball'][0]:.4f}")


def run_suite(options):
    import skedast as sk

    if not options.data or not (path := options.data.parent / "finance" / "stocks_daily.parquet").is_file():
        print("Skipped: requires --data, with finance/stocks_daily.parquet in its parent directory.")
        return
    names, test_days = sorted(set().union(*PORTFOLIOS.values())), TEST_DAYS // (10 if options.quick else 1)
    prices = pl.read_parquet(path).pivot("unique_id", index="ds").sort("ds").select(names).drop_nulls().to_numpy()
    returns = 100 * np.diff(np.log(prices), axis=0)[-TRAINING_DAYS - test_days :]
    frame = (
        pl.DataFrame(returns, names).with_row_index("ds").unpivot(index="ds", variable_name="unique_id", value_name="y")
    )
    models = {"gjr": sk.GJR(errors="student"), "auto": sk.Auto()}
    forecasts = {name: model.rolling_forecast(frame, 1, windows=test_days, season=1) for name, model in models.items()}
    fit = models["gjr"].fit(frame.filter(pl.col("ds") < TRAINING_DAYS), season=1)
    means, stds = (array.reshape(len(names), -1).T for array in fit.estimate.predict_one_step(sk.read(frame, season=1)))
    print_row("Portfolio", "Level", "Method", "Breaches", "Rate p", "Independence p", "Pinball loss", is_header=True)
    for portfolio, weights in PORTFOLIOS.items():
        vector = np.array([weights.get(name, 0) for name in names])
        actual = returns[TRAINING_DAYS:] @ vector
        for name, forecast in forecasts.items():
            risk = forecast.aggregate(weights=weights, paths=PATH_COUNT).value_at_risk(LEVELS)
            _print_scores(portfolio, name, actual, -risk.select("^value_at_risk.*$").to_numpy().T)
        _print_scores(portfolio, "gjr with DCC", actual, _forecast_dcc(returns, means, stds, vector, TRAINING_DAYS))
