"""The distribution of a linear filter of a model's paths, from its impulse responses.

Examples are the cumulative sum of differences, and a rolling mean that includes earlier forecasts.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from skedast.data.origins import Origins
from skedast.distributions.joint import PathSimulator
from skedast.distributions.marginals import (
    QUADRATURE_SCORES,
    QUADRATURE_WEIGHTS,
    Marginals,
    MomentMarginals,
    QuantileAveragedMarginals,
    TransformedMarginals,
)
from skedast.numerics.arrays import FloatArray
from skedast.numerics.threads import map_chunks

# For a longer horizon, each impulse response also approximates those of the steps up to the next impulse.
# That keeps the cost linear, and is exact for a time-invariant response.
MAX_IMPULSES = 64


def build_impulse_shocks(rows: int, steps: int, stride: int) -> FloatArray:
    """Return shocks of shape (row, step, path): zeros in path 0, then one impulse per path, `stride` steps apart."""
    times = np.arange(0, steps, stride)
    shocks = np.zeros((rows, steps, len(times) + 1))
    shocks[:, times, np.arange(1, len(times) + 1)] = 1
    return shocks


def compute_filtered_moments(
    inner: Marginals,
    simulate: PathSimulator,
    origins: Origins,
    steps: int,
    apply_filter: Callable[[FloatArray, slice], FloatArray],
) -> FloatArray:
    """Return the mean and variance, of shape (2, origin, step), of `apply_filter(paths, rows)`."""
    stride, moments = -(-steps // MAX_IMPULSES), np.empty((2, len(origins.series), steps))
    count = -(-steps // stride)

    def compute_chunk(start: int, stop: int) -> None:
        rows = slice(start, stop)
        paths = simulate(origins.take_rows(rows), build_impulse_shocks(stop - start, steps, stride))
        responses, (mean, std) = paths[..., 1:] - paths[..., :1], _compute_mean_and_std(inner, rows)
        norm = np.sqrt(_sum_squared_responses(responses, stride))
        responses *= np.divide(std, norm, out=np.zeros_like(norm), where=norm > 0)[..., None]
        moments[0, rows] = apply_filter(mean[..., None], rows)[..., 0]
        moments[1, rows] = _sum_squared_responses(apply_filter(responses, rows), stride)

    map_chunks(compute_chunk, np.arange(len(origins.series) + 1) * steps * max(count, len(QUADRATURE_SCORES)))
    return moments


def build_filtered_marginals(
    inner: Marginals, center: FloatArray, std: FloatArray, floor: FloatArray, units: FloatArray | None = None
) -> Marginals:
    """Return marginals with this `center` and `std`, and the shape of `inner` scaled by `units` (row, 1)."""
    if _is_normal(inner):
        return MomentMarginals(center, std, floor)
    if units is not None:
        inner = TransformedMarginals(
            inner, lambda values, rows: values * units[rows, None], np.full_like(floor, -np.inf)
        )
    return TransformedMarginals(IntegratedMarginals(inner, center, std), lambda values, rows: values, floor)


@dataclass(frozen=True)
class IntegratedMarginals:
    """A sum of non-normal differences: the last keeps its shape, and the others are approximated as normal."""

    differences: Marginals
    center: FloatArray
    std: FloatArray

    def evaluate_at_scores(self, scores: FloatArray, rows: slice) -> FloatArray:
        mean, last_std = (values[..., None] for values in _compute_mean_and_std(self.differences, rows))
        total_std = self.std[rows, :, None]
        fraction = np.divide(total_std, last_std, out=np.ones_like(last_std), where=total_std < last_std)
        last = fraction * (self.differences.evaluate_at_scores(scores, rows) - mean)
        return self.center[rows, :, None] + last + (total_std - fraction * last_std) * scores

    def mean(self, rows: slice) -> FloatArray:
        return self.center[rows]


def _is_normal(marginals: Marginals) -> bool:
    if type(marginals) is QuantileAveragedMarginals:
        return all(map(_is_normal, marginals.members))
    return isinstance(marginals, MomentMarginals) and marginals.skew is None


def _compute_mean_and_std(marginals: Marginals, rows: slice) -> tuple[FloatArray, FloatArray]:
    mean = marginals.mean(rows)
    if _is_normal(marginals):
        return mean, marginals.evaluate_at_scores(np.ones(1), rows)[..., 0] - mean
    return mean, np.sqrt(
        (marginals.evaluate_at_scores(QUADRATURE_SCORES, rows) - mean[..., None]) ** 2 @ QUADRATURE_WEIGHTS
    )


def _sum_squared_responses(responses: FloatArray, stride: int) -> FloatArray:
    """Return the sum of squared responses to all shocks (origin, step), from those to every `stride`-th shock."""
    squares = np.einsum("rsk,rsk->rs", responses, responses)
    if stride == 1:
        return squares
    totals = squares.cumsum(axis=1)
    return totals - np.pad(totals, ((0, 0), (stride, 0)))[:, :-stride]
