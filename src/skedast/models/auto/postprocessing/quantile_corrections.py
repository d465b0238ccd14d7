"""Corrections to the network's quantiles: the bias of small counts, and positivity.

Small counts are shifted down before rounding, so that their mean is unbiased: pinball loss calibrates quantiles, not
means, and linear interpolation between knots overestimates a sparse count's quantile function.
"""

import numpy as np
from scipy.special import ndtri

from skedast.distributions.knots import KNOTS, PiecewiseLinearMarginals
from skedast.models.auto.members.kernel_support import ForecastGrid
from skedast.models.auto.network.quantile_network import QuantileNetwork
from skedast.models.auto.network.training_samples import TrainingSamples
from skedast.models.auto.preprocessing.pipeline import PreprocessedWindows
from skedast.numerics.arrays import BoolArray, FloatArray
from skedast.numerics.filters import compute_exponential_mean

DEFAULT_COUNT_BIAS, MAX_COUNT_BIAS = 0.03, 0.2
COUNT_BIAS_PRIOR_WEIGHT = 1_000  # weight of DEFAULT_COUNT_BIAS, in backtest forecasts
MAX_SPARSE_SCALE = 1.5  # at a larger scale, the rounding bias is negligible
MAX_BIAS_SAMPLES = 16_000
NONZERO_WINDOW_HORIZONS = (1, 6)
RARE_NONZERO_RATE = 0.08  # the nonzero rate at which the cap on the nonzero probability is twice that rate
# There is no correction if this quantile rounds to a nonzero count, and a partial one within the ramp width of that.
EXEMPTION_QUANTILE, EXEMPTION_RAMP_WIDTH = 0.85, 0.05
SEASON_NEIGHBORHOOD_DIVISOR = 26  # season indices within period / this are pooled
LOWER_BOUND_Z = 1.5  # in Poisson standard deviations
MAX_LOG_SKEW = 2  # maximum ratio of a lower quantile's log distance from the median to the matching upper one's


def estimate_count_bias(blocks: list[TrainingSamples], network: QuantileNetwork) -> float:
    """Return the panel-wide downward shift that makes the mean of the rounded backtest forecasts unbiased."""
    sparse = [np.flatnonzero(block.is_recent_count & (block.scale < MAX_SPARSE_SCALE)) for block in blocks]
    if not (total := sum(map(len, sparse))):
        return DEFAULT_COUNT_BIAS
    excess, stride = np.zeros(2), total // MAX_BIAS_SAMPLES + 1
    for block, rows in zip(blocks, (indices[::stride] for indices in sparse), strict=True):
        base, scale = block.base[rows, None], block.scale[rows, None]
        quantiles = network.predict_quantiles(block.examples.inputs[rows])[:, None]
        values = base + scale * block.examples.targets[rows, None]
        for index, shift in enumerate((0, MAX_COUNT_BIAS)):
            counts = PiecewiseLinearMarginals(
                base - shift, scale, quantiles, np.zeros(len(rows)), np.ones(len(rows), bool)
            )
            excess[index] += (counts.mean(slice(None)) - values).sum()
    unbiased = float(np.interp(0, -excess, [0, MAX_COUNT_BIAS]))
    return (total * unbiased + COUNT_BIAS_PRIOR_WEIGHT * DEFAULT_COUNT_BIAS) / (total + COUNT_BIAS_PRIOR_WEIGHT)


def compute_sparse_count_correction(
    history: PreprocessedWindows, grid: ForecastGrid, counts: PiecewiseLinearMarginals
) -> FloatArray:
    """Return `(origin, step)` shifts that keep a small nonzero probability near the series' observed nonzero rate.

    The knots are too far apart to distinguish a probability of 1% from one of 5%.
    """
    windows, ragged = history.windows, history.ragged
    rows = np.repeat(np.arange(len(windows)), np.diff(grid.origin_offsets))[:, None]
    is_nonzero, last = np.sign(windows.panel.values), ragged.offsets[rows] + grid.lengths[:, None] - 1
    times = grid.lengths[:, None] + grid.steps - 1
    rates = [
        compute_exponential_mean(is_nonzero, ragged.offsets, multiple * history.time_scales.default_horizon)[last]
        for multiple in NONZERO_WINDOW_HORIZONS
    ]
    rate = np.max([*rates, 0.5 / (windows.panel.observed[rows] + 1)], axis=0)
    for period in {history.time_scales.frequent_period, history.time_scales.long_period} - {1}:
        rate = np.maximum(rate, _estimate_seasonal_nonzero_rate(history, period)[rows, times % period])
    if (effects := history.effects) is not None:
        index = rows, np.minimum(times, effects.gain.shape[1] - 1)
        rate = rate * np.maximum(effects.gain[index], 1) + np.maximum(effects.shift[index], 0)
    max_probability = np.minimum(rate * (1 + (rate / RARE_NONZERO_RATE) ** 2), 1 - EXEMPTION_QUANTILE)
    scores = ndtri(np.stack(np.broadcast_arrays(1 - max_probability, EXEMPTION_QUANTILE), axis=-1))
    cap_excess, exemption_excess = np.moveaxis(counts.evaluate_at_scores(scores, slice(None)) - 0.5, -1, 0)
    return np.clip(cap_excess, 0, 1) * np.clip(-exemption_excess / EXEMPTION_RAMP_WIDTH, 0, 1) * history.is_count[rows]


def _estimate_seasonal_nonzero_rate(history: PreprocessedWindows, period: int) -> FloatArray:
    """Return a `(window, phase)` lower confidence bound on the nonzero rate near each season index."""
    panel, ragged, radius = history.windows.panel, history.ragged, period // SEASON_NEIGHBORHOOD_DIVISOR
    cells = panel.series_indices * period + ragged.step_indices % period

    def count_neighbors(mask: BoolArray) -> FloatArray:
        by_phase = np.bincount(cells, mask, len(panel) * period).reshape(-1, period)
        totals = np.cumsum(np.pad(by_phase, ((0, 0), (radius + 1, radius)), "wrap"), axis=1, dtype=float)
        return totals[:, 2 * radius + 1 :] - totals[:, :period]

    nonzeros = count_neighbors(panel.values > 0)
    return (nonzeros - LOWER_BOUND_Z * np.sqrt(nonzeros)) / np.maximum(count_neighbors(panel.values >= 0), 1)


def enforce_positive_quantiles(
    quantiles: FloatArray, center: FloatArray, scale: FloatArray, minima: FloatArray
) -> FloatArray:
    """Keep the lower quantiles of a positive series above zero, raising none above the series' value in `minima`.

    `quantiles` and the result are `(window, step, knot)`, in units of `scale`.
    """
    middle, center, scale = len(KNOTS) // 2, center[..., None], scale[..., None]
    values = center + scale * quantiles[..., middle:]
    median = values[..., :1]
    with np.errstate(divide="ignore", invalid="ignore"):
        bound = np.minimum(median * (median / values[..., :0:-1]) ** MAX_LOG_SKEW, minima[:, None, None])
        bound = np.where((median > 0) & (bound > 0) & (scale > 0), (bound - center) / scale, -np.inf)
    lower = np.clip(bound, quantiles[..., :middle], quantiles[..., middle, None])
    return np.concatenate([lower, quantiles[..., middle:]], axis=-1)
