"""Pointwise forecast losses.

MASE is from Hyndman and Koehler (2006); the interval score and CRPS from Gneiting and Raftery (2007).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import ndtr, ndtri

from skedast.distributions.interval_levels import levels_to_probabilities
from skedast.distributions.marginals import compute_normal_pdf
from skedast.evaluation.backtest_splits import MIN_DIVISOR, NONZERO, OBSERVED, POOLED, SCALED
from skedast.numerics.arrays import FloatArray, IntArray

LOSS_NAMES = ("mase", "sql", "msis", "mae", "rmse", "mape", "smape", "crps", "wape")  # lower is better
PROBABILITIES = np.array([0.001, 0.005, 0.025, 0.05, *np.arange(1, 10) / 10, 0.95, 0.975, 0.995, 0.999])
DECILE_SLICE, MEDIAN_INDEX, INTERVAL_95_INDICES = slice(4, 13), 8, [2, 14]
KNOTS = ndtri(PROBABILITIES)
SEGMENT_EDGES = np.concatenate([[-40], KNOTS[1:-1], [40]])  # the outer segments extrapolate
MAX_FORECAST_MAGNITUDE = 1 / MIN_DIVISOR


class ScoredMarginals(Protocol):
    """The part of `Marginals` that scoring reads."""

    def mean(self, rows: slice) -> FloatArray: ...

    def evaluate_at_scores(self, scores: FloatArray, rows: slice) -> FloatArray: ...


@dataclass(frozen=True)
class MetricSet:
    levels: tuple[float, ...]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return (*LOSS_NAMES, "bias", "bias_pct", *self.coverage_names)

    @property
    def coverage_names(self) -> list[str]:
        return [f"cover_{level:.15g}" for level in self.levels]

    @cached_property
    def point_kinds(self) -> IntArray:
        """For each metric, the kind of point on which it is defined."""
        special = {"mase": SCALED, "sql": SCALED, "msis": SCALED, "mape": NONZERO, "wape": POOLED, "bias_pct": POOLED}
        return np.array([special.get(name, OBSERVED) for name in self.names])

    @cached_property
    def normal_scores(self) -> FloatArray:
        """The scores at which a forecast is evaluated: KNOTS, and then the bounds of each interval."""
        return np.append(KNOTS, ndtri(levels_to_probabilities(*self.levels)))

    def compute_pointwise_losses(
        self, marginals: ScoredMarginals, rows: slice, actual: FloatArray, scales: FloatArray
    ) -> FloatArray:
        """Return losses (metric, origin, step), with squared errors for `rmse`, and NaN for invalid forecasts."""
        values, mean = marginals.evaluate_at_scores(self.normal_scores, rows), marginals.mean(rows)
        y, scale, median = actual[..., None], scales[:, None], values[..., MEDIAN_INDEX]
        excess = values[..., : len(KNOTS)] - y

        def compute_pinball(indices: slice | list[int]) -> FloatArray:
            errors, probabilities = excess[..., indices], PROBABILITIES[indices]
            return 2 * np.einsum("rsk,rsk->rs", errors, (errors > 0) - probabilities) / len(probabilities)

        error, bounds = np.abs(median - actual), values[..., len(KNOTS) :]
        losses = np.array(
            [
                error / scale,
                compute_pinball(DECILE_SLICE) / scale,
                40 * compute_pinball(INTERVAL_95_INDICES) / scale,
                error,
                (mean - actual) ** 2,
                100 * error / np.abs(actual),
                200 * error / np.maximum(np.abs(actual) + np.abs(median), MIN_DIVISOR),
                compute_crps(excess),
                100 * error,
                mean - actual,
                100 * (mean - actual),
                *np.moveaxis((bounds[..., ::2] <= y) & (y <= bounds[..., 1::2]), -1, 0),
            ]
        )
        losses[:, ~(np.abs(values).sum(axis=-1) + np.abs(mean) < MAX_FORECAST_MAGNITUDE)] = np.nan
        return losses


def compute_crps(excess: FloatArray) -> FloatArray:
    """Return the CRPS from `excess`: the quantiles at KNOTS (last axis) minus the actual value.

    With x(z) linear between knots, CRPS = 2 (E max(x, 0) - E x Phi(z)) for a standard normal z. This is
    exact for a normal distribution.
    """
    segment = (excess[..., 1:-1] < 0).sum(axis=-1)
    low, high = (np.take_along_axis(excess, segment[..., None] + side, axis=-1)[..., 0] for side in (0, 1))
    slope, end = (high - low) / np.diff(KNOTS)[segment], SEGMENT_EDGES[segment + 1]
    intercept = low - slope * KNOTS[segment]
    crossing = np.divide(-intercept, slope, out=np.where(intercept < 0, 40.0, -40.0), where=slope > 0)
    crossing = np.clip(crossing, SEGMENT_EDGES[segment], end)
    partial_mean = intercept * (ndtr(SEGMENT_EDGES)[segment + 1] - ndtr(crossing))
    partial_mean += slope * (compute_normal_pdf(crossing) - compute_normal_pdf(SEGMENT_EDGES)[segment + 1])
    return 2 * (partial_mean + np.einsum("...k,...k->...", excess, _CRPS_WEIGHTS[segment]))


def _compute_crps_weights() -> FloatArray:
    """Return the weights (zero-crossing segment, knot) of E x over later segments minus E x Phi(z) over all."""
    slopes = np.diff(np.eye(len(KNOTS)), axis=0) / np.diff(KNOTS)[:, None]
    intercepts = np.eye(len(KNOTS))[:-1] - slopes * KNOTS[:-1, None]
    cdf, density = ndtr(SEGMENT_EDGES), compute_normal_pdf(SEGMENT_EDGES)
    partial_means = intercepts.T * np.diff(cdf) - slopes.T * np.diff(density)
    moment = ndtr(np.sqrt(2) * SEGMENT_EDGES) / (2 * np.sqrt(np.pi)) - cdf * density
    cdf_weighted = np.diff(cdf**2 / 2) @ intercepts + np.diff(moment) @ slopes
    return partial_means.sum(axis=1) - partial_means.cumsum(axis=1).T - cdf_weighted


_CRPS_WEIGHTS = _compute_crps_weights()
