"""One-step backtests of value at risk and expected shortfall.

The breach rate is checked by an exact binomial test, and independence by the likelihood ratio test of a
two-state Markov chain (Christoffersen, 1998). The mean loss of the breaches should equal the expected shortfall.
"""

import numpy as np
from scipy.special import bdtr, bdtrc, chdtrc, ndtri, xlogy

from skedast.core.model import Model
from skedast.distributions.joint import integrate_tail_mean
from skedast.distributions.marginals import Marginals
from skedast.errors import InputError
from skedast.evaluation.backtest_splits import BacktestConfig, BacktestSplits
from skedast.evaluation.model_run import ModelRun
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.threads import map_chunks

ORIGIN_CHUNK_SIZE = 20_000


def validate_one_step_horizon(config: BacktestConfig) -> None:
    if config.horizon > 1:
        raise InputError(
            f"A value at risk backtest requires `horizon=1`, got {config.horizon}: only one-step breaches should be "
            "independent. Also set `windows` to several hundred."
        )


def compute_risk_statistics(splits: BacktestSplits, model: Model, levels: tuple[float, ...]) -> dict[str, FloatArray]:
    """Return a (series, level) array for each statistic. Origins whose forecast failed are excluded."""
    probabilities, all_rows = 1 - np.array(levels) / 100, np.arange(len(splits.scales))
    bounds, tails = np.full((2, len(levels), len(all_rows)), np.nan)
    for rows, marginals in ModelRun(splits, model).iter_forecasts():

        def fill_chunk(start: int, stop: int, rows: IntArray = rows, marginals: Marginals = marginals) -> None:
            chunk = slice(start, stop)
            bounds[:, rows[chunk]] = marginals.evaluate_at_scores(ndtri(probabilities), chunk)[:, 0].T
            tails[:, rows[chunk]] = [
                integrate_tail_mean(marginals, chunk, probability)[:, 0] for probability in probabilities
            ]

        map_chunks(fill_chunk, np.arange(len(rows) + 1), ORIGIN_CHUNK_SIZE)
    actual, results = splits.get_actual_values(all_rows)[:, 0], []
    for probability, bound, tail in zip(probabilities, bounds, tails, strict=True):
        mask = np.isfinite(bound + tail)
        series = splits.origins.series[mask]
        results.append(
            _compute_breach_statistics(series, len(splits.panel), probability, actual[mask], bound[mask], tail[mask])
        )
    return {name: np.stack([result[name] for result in results], axis=1) for name in results[0]}


def _compute_breach_statistics(
    series: IntArray, count: int, probability: float, actual: FloatArray, bound: FloatArray, tail: FloatArray
) -> dict[str, FloatArray]:
    def sum_by_series(values: FloatArray | BoolArray) -> FloatArray:
        return np.bincount(series, values, count).astype(float)

    is_breach = actual < bound
    points, breaches = np.bincount(series, minlength=count), np.bincount(series[is_breach], minlength=count)
    smaller_tail = np.minimum(bdtr(breaches, points, probability), bdtrc(breaches - 1, points, probability))
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "points": points,
            "expected": points * probability,
            "breaches": breaches,
            "rate_p_value": np.where(points > 0, np.minimum(2 * smaller_tail, 1), np.nan),
            "independence_p_value": np.where(
                breaches > 1, _compute_independence_p_value(series, count, is_breach), np.nan
            ),
            "shortfall_ratio": sum_by_series(actual * is_breach) / sum_by_series(tail * is_breach),
            "pinball": sum_by_series((actual - bound) * (probability - is_breach)) / points,
        }


def _compute_independence_p_value(series: IntArray, count: int, is_breach: BoolArray) -> FloatArray:
    cells = (4 * series[1:] + 2 * is_breach[:-1] + is_breach[1:])[series[1:] == series[:-1]]
    pairs = np.bincount(cells, minlength=4 * count).reshape(count, 2, 2)
    expected = pairs.sum(axis=2, keepdims=True) * pairs.sum(axis=1, keepdims=True)
    ratios = pairs * pairs.sum(axis=(1, 2), keepdims=True) / np.maximum(expected, 1)
    return chdtrc(1, np.maximum(2 * xlogy(pairs, ratios).sum(axis=(1, 2)), 0))
