"""The weights of the direct members, from their out-of-sample errors beside those of the network's quantiles."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from skedast.distributions.knots import KNOTS
from skedast.models.auto.network.quantile_network import MEDIAN_INDEX, PROBABILITIES
from skedast.numerics.arrays import FloatArray, IntArray

WEIGHT_GRID = np.linspace(0, 1, 9)
SCORED_KNOTS = slice(3, -3, 2)  # the quantiles at 0.1, 0.3, 0.5, 0.7 and 0.9
STEP_DISCOUNT = 0.9  # of a row's weight, at the far end of the range of steps
# A normal prior on the linear and network weights. Few backtests say little, and a trained network is usually best.
PRIOR_MEANS, PRIOR_STDS = np.array([0.1, 0.7]), np.array([0.2, 0.2])
# A held-out forecast is from one network, which saw less data than the ensemble. This is the ensemble's lower loss.
ENSEMBLE_GAIN = 0.02
MAX_OPTIMISM = 0.25
SPREAD_PRIOR_COUNT, SPREAD_FACTOR_BOUNDS = 200.0, (0.7, 1.5)


class ValidationSet(NamedTuple):
    """Out-of-sample forecasts minus their targets, divided by a constant scale per series."""

    base: FloatArray  # (row, knot)
    linear: FloatArray  # (row,)
    network: FloatArray | None  # (row, knot)
    step_positions: FloatArray  # 0 at the first step, and 1 from the default horizon
    effective_count: float  # of independent errors; it converts a relative loss to a log likelihood
    optimism: FloatArray  # per row: the relative gain that the members would show at full weight, with no skill

    def take_scored_knots(self) -> ValidationSet:
        return self._replace(
            base=self.base[:, SCORED_KNOTS].astype(np.float32),
            linear=self.linear.astype(np.float32),
            network=None if self.network is None else self.network[:, SCORED_KNOTS].astype(np.float32),
        )

    def compute_losses(self, linear_weight: FloatArray, network_weight: FloatArray) -> FloatArray:
        """Return each row's pinball loss, for a set that has only the scored knots."""
        errors = blend_quantiles(self.base, self.linear, self.network, linear_weight, network_weight)
        probabilities = PROBABILITIES[SCORED_KNOTS]
        return np.maximum(errors, 0) @ np.ones_like(probabilities) - errors @ probabilities


@dataclass(frozen=True)
class BlendWeights:
    linear: FloatArray  # at step positions 0 and 1, like `network`
    network: FloatArray
    spread_factors: FloatArray  # by knot
    gain: float  # the relative reduction in the validation loss

    def interpolate(self, step_positions: FloatArray) -> tuple[FloatArray, FloatArray]:
        return np.interp(step_positions, [0, 1], self.linear), np.interp(step_positions, [0, 1], self.network)


def blend_quantiles(
    base: FloatArray,
    linear: FloatArray,
    network: FloatArray | None,
    linear_weight: FloatArray,
    network_weight: FloatArray,
) -> FloatArray:
    """Average `(row, knot)` quantiles. The linear member has only a median, and takes the others' spread."""
    result, middle = base, base.shape[1] // 2
    if network is not None:
        fraction = network_weight / np.maximum(1 - linear_weight, 1e-9)
        result = base + np.minimum(fraction, 1)[:, None] * (network - base)
    return result + (linear_weight * (linear - result[:, middle]))[:, None]


def compute_linear_loss_ratio(validation: ValidationSet) -> float:
    """Return the loss of the linear member alone, over that of the network's quantiles."""
    scored = validation.take_scored_knots()
    linear, base = (scored.compute_losses(np.full(1, weight), np.zeros(1)).sum() for weight in (1.0, 0.0))
    return float(linear / max(base, 1e-30))


def fit_blend_weights(validation: ValidationSet) -> BlendWeights:
    """Return the posterior mean of the weights, by step."""
    has_network, positions = validation.network is not None, validation.step_positions
    grid = np.array([(a, b) for a in WEIGHT_GRID for b in WEIGHT_GRID[: None if has_network else 1] if a + b <= 1])
    scored = validation.take_scored_knots()
    losses = np.array([scored.compute_losses(*weights[:, None]) for weights in grid.astype(np.float32)])
    row_weights = 1 - STEP_DISCOUNT * np.array([positions, 1 - positions])
    totals = np.maximum(losses @ row_weights.T, 1e-30)
    optimisms = row_weights @ validation.optimism / row_weights.sum(axis=1)
    log_losses = np.log(totals) - ENSEMBLE_GAIN * grid[:, 1:] + optimisms * grid.sum(axis=1, keepdims=True)
    log_likelihoods = -validation.effective_count * row_weights.mean(axis=1) * log_losses
    log_priors = -0.5 * has_network * (((grid - PRIOR_MEANS) / PRIOR_STDS) ** 2).sum(axis=1, keepdims=True)
    linear_weights, network_weights = grid.T @ softmax(log_likelihoods + log_priors, axis=0)
    weights = BlendWeights(linear_weights, network_weights, np.ones(len(KNOTS)), 0.0).interpolate(positions)
    gain = 1 - scored.compute_losses(*weights).sum() / max(losses[0].sum(), 1e-30)
    optimism = min((validation.optimism * np.add(*weights)).mean(), MAX_OPTIMISM)
    blended = blend_quantiles(validation.base, validation.linear, validation.network, *weights)
    factors = estimate_spread_factors(blended, SPREAD_FACTOR_BOUNDS)
    shrinkage = validation.effective_count / (validation.effective_count + SPREAD_PRIOR_COUNT)
    return BlendWeights(linear_weights, network_weights, factors**shrinkage * (1 + optimism), float(gain - optimism))


def estimate_spread_factors(errors: FloatArray, bounds: tuple[float, float]) -> FloatArray:
    """Return the factors on each knot's distance from the median that give central intervals their nominal coverage.

    `errors` is `(row, knot)` quantiles minus their targets.
    """
    median = errors[:, MEDIAN_INDEX, None]
    distances = np.abs(np.where(median < 0, errors[:, :MEDIAN_INDEX:-1], errors[:, :MEDIAN_INDEX]) - median)
    ratios = np.sort(np.abs(median) / np.maximum(distances, 1e-12), axis=0)
    ranks: IntArray = ((1 - 2 * PROBABILITIES[:MEDIAN_INDEX]) * len(ratios)).astype(np.int64)
    factors = ratios[ranks, np.arange(MEDIAN_INDEX)].clip(*bounds)
    return np.concatenate([factors, [1.0], factors[::-1]])


def scale_spread(quantiles: FloatArray, factors: FloatArray) -> FloatArray:
    median = quantiles[:, MEDIAN_INDEX, None]
    return np.sort(median + factors * (quantiles - median))
