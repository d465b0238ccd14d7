"""Marginal distributions, represented as increasing functions of a standard normal score.

A quantile is then one evaluation, a transform is a function composition, and an ensemble is an
average of functions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy.special import ndtr

from skedast.numerics.arrays import FloatArray, IntArray

MIN_SKEW = 1e-6
# A mean with no closed form is integrated over the scores -6 to 6, which omits 1e-9 of each tail.
QUADRATURE_SCORES = np.linspace(-6, 6, 33)
QUADRATURE_WEIGHTS = np.exp(-0.5 * QUADRATURE_SCORES**2) / np.exp(-0.5 * QUADRATURE_SCORES**2).sum()
# A heavy-tailed variable has no moments after a transform such as exp, so it is winsorized at
# the 0.05% and 99.95% quantiles.
HEAVY_TAIL_SCORE_LIMIT = 3.29


class Marginals(Protocol):
    """The protocol for the predictive distribution of each origin (row) and step.

    `Estimate.predict_marginals` returns one. `MomentMarginals` implements it for normal distributions.

    Attributes
    ----------
    has_heavy_tails : bool, optional
        If True, moments after a transform such as exp are winsorized at the 0.05% and 99.95% quantiles.

    Examples
    --------
    >>> import numpy as np, skedast as sk
    >>> class LogNormal(sk.Marginals):
    ...     def __init__(self, log_medians):
    ...         self.log_medians = log_medians
    ...
    ...     def evaluate_at_scores(self, scores, rows):
    ...         return np.exp(self.log_medians[rows, :, None] + scores)
    ...
    ...     def mean(self, rows):
    ...         return np.exp(self.log_medians[rows] + 0.5)
    >>> LogNormal(np.zeros((1, 1))).evaluate_at_scores(np.array([0.0, 1.0]), slice(None)).round(2).tolist()
    [[[1.0, 2.72]]]
    """

    def evaluate_at_scores(self, scores: FloatArray, rows: slice) -> FloatArray:
        """Return the quantiles at standard normal scores.

        Parameters
        ----------
        scores : ndarray
            Broadcastable to `(row, step, score)`.
        rows : slice
            The origins to evaluate.

        Returns
        -------
        ndarray
            Shape `(row, step, score)`.
        """

    def mean(self, rows: slice) -> FloatArray:
        """Return the means.

        Parameters
        ----------
        rows : slice
            The origins to evaluate.

        Returns
        -------
        ndarray
            Shape `(row, step)`.
        """


# Maps an index within a slice of rows to two more standard normal draws per path, of shape (2, path).
type PathDraws = Callable[[int], FloatArray]


def evaluate_paths(marginals: Marginals, scores: FloatArray, rows: slice, draw: PathDraws) -> FloatArray:
    """Return the paths with the `(row, step, path)` normal `scores`. A mixture also draws each path's regime."""
    if hasattr(marginals, "evaluate_paths"):
        return marginals.evaluate_paths(scores, rows, draw)
    return marginals.evaluate_at_scores(scores, rows)


def has_heavy_tails(marginals: Marginals) -> bool:
    return getattr(marginals, "has_heavy_tails", False)


def clip_quadrature_scores(marginals: Marginals, scores: FloatArray) -> FloatArray:
    needs_clipping = isinstance(marginals, TransformedMarginals) and has_heavy_tails(marginals)
    return np.clip(scores, -HEAVY_TAIL_SCORE_LIMIT, HEAVY_TAIL_SCORE_LIMIT) if needs_clipping else scores


def compute_quadrature_mean(marginals: Marginals, rows: slice) -> FloatArray:
    values = marginals.evaluate_at_scores(clip_quadrature_scores(marginals, QUADRATURE_SCORES), rows)
    median = values[..., len(QUADRATURE_SCORES) // 2]
    return median + ((values - median[..., None]) * QUADRATURE_WEIGHTS).sum(axis=-1)


def compute_normal_pdf(scores: FloatArray) -> FloatArray:
    return np.exp(-0.5 * scores**2) / np.sqrt(2 * np.pi)


@dataclass(frozen=True)
class MomentMarginals:
    """A normal or shifted log-normal distribution for each origin and step, censored at `floor`.

    Parameters
    ----------
    center, std : ndarray
        Mean and standard deviation before censoring, of shape `(origin, step)`.
    floor : ndarray
        Lower bound for each origin.
    skew : ndarray, optional
        Standard deviation of the log-normal's logarithm, of shape `(origin, step)`. Defaults to a normal.
    before_censoring_correction : tuple, optional
        Set by `correct_for_censoring`: the uncorrected marginals and the noise.

    Examples
    --------
    >>> import numpy as np, skedast as sk
    >>> marginals = sk.MomentMarginals(np.array([[10.0]]), np.array([[2.0]]), np.array([0.0]))
    >>> marginals.evaluate_at_scores(np.array([-6.0, 0.0, 1.0]), slice(None)).tolist()
    [[[0.0, 10.0, 12.0]]]
    """

    center: FloatArray
    std: FloatArray
    floor: FloatArray
    skew: FloatArray | None = None
    before_censoring_correction: tuple[MomentMarginals, FloatArray] | None = None

    @staticmethod
    def from_weighted_average(
        centers: FloatArray,
        stds: FloatArray,
        skews: FloatArray,
        weights: FloatArray,
        offsets: IntArray,
        floor: FloatArray,
    ) -> MomentMarginals:
        """Combine groups of distributions, adding the variance between their medians.

        Medians and slopes at the median are averaged, because one long tail would dominate the variances.

        Parameters
        ----------
        centers, stds, skews, weights : ndarray
            Broadcastable to `(member, step)`. The weights sum to 1 within each group.
        offsets : ndarray
            Group `i` has the members `offsets[i]:offsets[i + 1]`.
        floor : ndarray
            Lower bound for each group.

        Returns
        -------
        MomentMarginals
            One row per group.
        """

        def average_groups(values: FloatArray) -> FloatArray:
            return np.add.reduceat(weights * values, offsets[:-1])

        median_offset, slope = compute_median_offset_and_slope(skews)
        medians, skew = centers - median_offset * stds, average_groups(skews)
        median = average_groups(medians)
        differences = medians - np.repeat(median, np.diff(offsets), axis=0)
        width = np.sqrt(average_groups((slope * stds) ** 2 + differences**2))
        median_offset, slope = compute_median_offset_and_slope(skew)
        return MomentMarginals(median + median_offset * width / slope, width / slope, floor, skew)

    def evaluate_at_scores(self, scores: FloatArray, rows: slice) -> FloatArray:
        """Return the quantiles at standard normal scores, censored at `floor`.

        Parameters
        ----------
        scores : ndarray
            Broadcastable to `(row, step, score)`.
        rows : slice
            The origins to evaluate.

        Returns
        -------
        ndarray
            Shape `(row, step, score)`.
        """
        if self.skew is not None:
            skew = self.skew[rows, :, None]
            safe_skew = np.maximum(skew, MIN_SKEW)
            skewed = np.expm1(safe_skew * (scores - safe_skew / 2)) / np.sqrt(np.expm1(safe_skew**2))
            scores = np.where(skew > MIN_SKEW, skewed, scores)
        values = self.center[rows, :, None] + self.std[rows, :, None] * scores
        return np.maximum(values, self.floor[rows, None, None], out=values)

    def mean(self, rows: slice) -> FloatArray:
        """Return the means after censoring.

        Parameters
        ----------
        rows : slice
            The origins to evaluate.

        Returns
        -------
        ndarray
            Shape `(row, step)`.
        """
        center, std, floor = self.center[rows], self.std[rows], self.floor[rows, None]
        mean = np.where(np.isnan(std), np.nan, np.maximum(center, floor))
        # A skewed upper tail can exceed the floor however far below it the center is.
        is_censored = (center - floor < 8 * std) & (floor - center < 1e100 * std)
        std, floor = std[is_censored], np.broadcast_to(floor, center.shape)[is_censored]
        z = (center[is_censored] - floor) / std
        skew = MIN_SKEW if self.skew is None else np.maximum(self.skew[rows][is_censored], MIN_SKEW)
        # Black's formula, which reduces to the censored normal mean at MIN_SKEW.
        cv = np.sqrt(np.expm1(skew**2))
        score = -np.log1p(np.maximum(-z * cv, -1 + 1e-15)) / skew - skew / 2
        mean[is_censored] = floor + std * (z * ndtr(score) + (ndtr(score + skew) - ndtr(score)) / cv)
        return mean

    def correct_for_censoring(self, noise: FloatArray, std_factor: FloatArray | float = 1.0) -> MomentMarginals:
        """Shift and widen the distribution so that censoring at zero preserves its mean and variance.

        A mean estimated from data with zeros, such as sparse sales, already includes the effect of the floor.
        Censoring the noise would count it twice.

        Parameters
        ----------
        noise : ndarray
            One-step standard deviation, of shape `(origin, step)`.
        std_factor : ndarray or float, default 1
            The factor by which the caller will scale the result about its center.

        Returns
        -------
        MomentMarginals
        """
        scaled_noise, result = noise * std_factor, replace(self, before_censoring_correction=(self, noise))
        is_near = (self.floor[:, None] == 0) & (self.center < _MEAN_STD_RATIOS[-1] * scaled_noise) & (scaled_noise > 0)
        if not is_near.any():
            return result
        scaled_noise, center, std = scaled_noise[is_near], self.center.copy(), self.std.copy()
        ratio = center[is_near] / scaled_noise
        center[is_near] += scaled_noise * np.interp(ratio, _MEAN_STD_RATIOS, _MEAN_SHIFTS)
        std[is_near] = np.sqrt(
            std[is_near] ** 2 + noise[is_near] ** 2 * np.interp(ratio, _MEAN_STD_RATIOS, _VARIANCE_GAINS)
        )
        return replace(result, center=center, std=std)


def compute_median_offset_and_slope(skew: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return mean - median, and the quantile function's slope at the median, in standard deviations."""
    safe_skew = np.maximum(skew, MIN_SKEW)
    ratio = np.exp(-(safe_skew**2) / 2)
    cv = np.sqrt(np.expm1(safe_skew**2))
    return np.where(skew > MIN_SKEW, (1 - ratio) / cv, 0.0), safe_skew * ratio / cv


def _build_censored_normal_table() -> tuple[FloatArray, FloatArray, FloatArray]:
    """Tabulate, for max(0, a + Z): mean / std, and the relative mean shift and variance gain of a + Z."""
    z = np.linspace(-1.75, 6, 312)  # P(a + Z > 0) starts at 4%; smaller probabilities are clipped
    mean = z * ndtr(z) + compute_normal_pdf(z)
    std = np.sqrt(z * mean + ndtr(z) - mean**2)
    return mean / std, (z - mean) / std, 1 / std**2 - 1


_MEAN_STD_RATIOS, _MEAN_SHIFTS, _VARIANCE_GAINS = _build_censored_normal_table()


@dataclass(frozen=True)
class TransformedMarginals:
    """The distribution `inner`, transformed by an increasing function."""

    inner: Marginals
    function: Callable[[FloatArray, slice], FloatArray]
    floor: FloatArray

    def evaluate_at_scores(self, scores: FloatArray, rows: slice) -> FloatArray:
        return np.maximum(
            self.function(self.inner.evaluate_at_scores(scores, rows), rows), self.floor[rows, None, None]
        )

    def evaluate_paths(self, scores: FloatArray, rows: slice, draw: PathDraws) -> FloatArray:
        paths = evaluate_paths(self.inner, scores, rows, draw)
        return np.maximum(self.function(paths, rows), self.floor[rows, None, None])

    def mean(self, rows: slice) -> FloatArray:
        return compute_quadrature_mean(self, rows)

    @property
    def has_heavy_tails(self) -> bool:
        return has_heavy_tails(self.inner)


@dataclass(frozen=True)
class QuantileAveragedMarginals:
    """Every quantile is the weighted average of the members' quantiles."""

    members: tuple[Marginals, ...]
    weights: FloatArray  # (member, row)

    def evaluate_at_scores(self, scores: FloatArray, rows: slice) -> FloatArray:
        return compute_weighted_sum(
            [member.evaluate_at_scores(scores, rows) for member in self.members], self.weights[:, rows]
        )

    def mean(self, rows: slice) -> FloatArray:
        return compute_weighted_sum([member.mean(rows) for member in self.members], self.weights[:, rows])

    @property
    def has_heavy_tails(self) -> bool:
        return any(map(has_heavy_tails, self.members))


def compute_weighted_sum(values: Sequence[FloatArray], weights: FloatArray) -> FloatArray:
    """Sum one (row, ...) array per member, with `weights` of shape (member, row)."""
    shaped = weights.reshape(*weights.shape, *[1] * (values[0].ndim - 1))
    return np.sum([weight * array for weight, array in zip(shaped, values, strict=True)], axis=0)


@dataclass(frozen=True)
class RowOverrideMarginals:
    """Base class of marginals that equal `inner` except in some rows.

    Code that dispatches on the type of marginals must unwrap them, or the other rows would depend on their block.
    """

    inner: Marginals
