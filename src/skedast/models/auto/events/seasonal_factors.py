"""Multiplicative seasonal factors of a rate, averaged over bandwidths and shrinkage strengths by cross-validation."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from skedast.models.auto.events.candidate_weights import fit_candidate_weights
from skedast.models.auto.events.observations import MIN_EXPOSURE, RateObservations
from skedast.numerics.arrays import FloatArray, IntArray

MAX_BIN_COUNT, HOURS_PER_WEEK = 84, 168
FOLD_COUNT = 4  # of whole cycles, so that a burst that does not recur is no season
RELATIVE_BANDWIDTHS, MIN_BANDWIDTH = (1 / 90, 1 / 35, 1 / 14), 0.6  # in cycles, and in bins
FLAT_PRIOR_COUNTS, PANEL_PRIOR_COUNTS = (0.25, 2.0, 16.0), (16.0, 128.0)  # the expected counts that a prior is worth
SMOOTH_PROBABILITY, INTERVAL_PROBABILITY = 0.04, 0.02  # prior probabilities of a series' own profiles
INTERVAL_ITERATION_COUNT = 3
PAIR_EVIDENCE_WEIGHT = 0.6
MIN_PANEL_SIZE = 5  # in series; in a smaller panel, the shared profile is mostly a series' own


class SeasonPrior(NamedTuple):
    profile: FloatArray  # the panel's factor by bin
    weights: FloatArray  # by candidate profile


class SeasonCounts(NamedTuple):
    observed: FloatArray  # this field and the next are (window, fold, bin)
    expected: FloatArray
    bins: IntArray  # (window, time)

    @staticmethod
    def from_observations(observations: RateObservations, expected: FloatArray, period: float) -> SeasonCounts:
        bin_count = HOURS_PER_WEEK if period % HOURS_PER_WEEK == 0 else min(round(period), MAX_BIN_COUNT)
        times, shape = np.arange(expected.shape[1]), (len(expected), FOLD_COUNT, bin_count)
        bins = ((observations.starts[:, None] + times + 0.5) * (bin_count / period)).astype(np.int64) % bin_count
        folds = (times // period).astype(np.int64) % FOLD_COUNT
        cells = ((np.arange(len(expected))[:, None] * FOLD_COUNT + folds) * bin_count + bins).ravel()
        observed, expected = (
            np.bincount(cells, array.ravel(), np.prod(shape)).reshape(shape)
            for array in (observations.values, expected)
        )
        return SeasonCounts(observed, expected, bins)

    def fit_prior(self) -> SeasonPrior:
        profile = np.ones(self.observed.shape[-1])
        if len(self.observed) >= MIN_PANEL_SIZE:
            # A series with more than the median count is scaled down to it, so that no few series dominate.
            totals = self.observed.sum(axis=(1, 2), keepdims=True) + MIN_EXPOSURE
            weights = np.minimum(np.median(totals) / totals, 1)
            observed, expected = ((array * weights).sum(axis=0, keepdims=True) for array in self[:2])
            profile = SeasonCounts(observed, expected, self.bins)._average_candidates(profile, None)[0]
        scores = self._score_candidates(profile)[1]
        return SeasonPrior(profile, fit_candidate_weights(scores, _get_default_weights(scores.shape[1])))

    def compute_factors(self, prior: SeasonPrior | None) -> FloatArray:
        """Return `(window, time)` factors."""
        profile, weights = prior or (np.ones(self.observed.shape[-1]), None)
        return np.take_along_axis(self._average_candidates(profile, weights), self.bins, axis=1)

    def _average_candidates(self, profile: FloatArray, weights: FloatArray | None) -> FloatArray:
        candidates, scores = self._score_candidates(profile)
        weights = _get_default_weights(scores.shape[1]) if weights is None else weights
        return (softmax(scores + np.log(weights), axis=1)[..., None] * candidates).sum(axis=1)

    def _score_candidates(self, profile: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return `(window, candidate, bin)` profiles, and their held-out multinomial log likelihoods.

        The candidates are no season, the panel's `profile`, and each of those times a window's own smoothed ratio.
        The last has one level in an interval and another outside it, since smoothing blurs the start of a season.
        """
        observed, expected = (
            np.concatenate([array.sum(axis=1, keepdims=True) - array, array.sum(axis=1, keepdims=True)], axis=1)
            for array in self[:2]
        )
        fold_totals, candidates, scores = self.observed.sum(axis=-1), [], []

        def add_candidates(factors: FloatArray) -> None:
            """Add `(candidate, window, fold, bin)` factors, whose last fold is fitted to all the data."""
            held_out = factors[:, :, :-1]
            norms = np.log(np.vecdot(held_out, self.expected) + MIN_EXPOSURE)
            scores.append((np.vecdot(np.log(held_out), self.observed) - fold_totals * norms).sum(axis=-1))
            candidates.append(factors[:, :, -1])

        means = np.array([np.ones_like(profile), profile])
        add_candidates(np.broadcast_to(means[:, None, None], (2, *observed.shape)))
        for smoother in (smoothers := _build_smoothers(len(profile))):
            smoothed = observed @ smoother
            for mean, counts in zip(means, (FLAT_PRIOR_COUNTS, PANEL_PRIOR_COUNTS), strict=True):
                prior_counts = np.reshape(counts, (-1, 1, 1, 1))
                add_candidates(mean * (smoothed + prior_counts) / ((expected * mean) @ smoother + prior_counts))
        add_candidates(_fit_peak_interval(observed, expected, smoothers[-1])[None])
        shared, own = scores[0], np.concatenate(scores[1:])
        # Each pair of cycles is scored in both directions, and a profile is untested where no other cycle has data.
        tested = (self.expected * (expected[:, :-1] > MIN_EXPOSURE)).sum(axis=(1, 2))
        tested_fractions = tested / (expected[:, -1].sum(axis=-1) + MIN_EXPOSURE)
        own += (1 - PAIR_EVIDENCE_WEIGHT) * (shared.max(axis=0) - own) + np.log(tested_fractions + MIN_EXPOSURE)
        return np.concatenate(candidates).transpose(1, 0, 2), np.concatenate([shared, own]).T


def _fit_peak_interval(observed: FloatArray, expected: FloatArray, smoother: FloatArray) -> FloatArray:
    """Return two-level factors by `(..., bin)`, averaged over the starts and ends of an interval around the peak."""
    bin_count, prior_count = observed.shape[-1], FLAT_PRIOR_COUNTS[0]
    center, ratios = bin_count // 2, (observed @ smoother + 1) / (expected @ smoother + 1)
    # Rounding breaks ties alike in any block.
    shifts = np.round(ratios, 9).argmax(axis=-1, keepdims=True) - center
    observed, expected, ratios = (
        np.take_along_axis(array, (np.arange(bin_count) + shifts) % bin_count, axis=-1)
        for array in (observed, expected, ratios)
    )
    inside = np.clip(4 * (ratios - 1) / (np.abs(ratios[..., center, None] - 1) + MIN_EXPOSURE) - 1, 0, 1)
    for _ in range(INTERVAL_ITERATION_COUNT):
        high, low = (
            ((np.vecdot(observed, weights) + prior_count) / (np.vecdot(expected, weights) + prior_count))[..., None]
            for weights in (inside, 1 - inside)
        )
        log_ratios = observed * np.log(high / low) - expected * (high - low)
        for side in (slice(center, None), slice(center, None, -1)):
            boundaries = softmax(np.cumsum(log_ratios[..., side], axis=-1), axis=-1)
            inside[..., side] = np.minimum(np.cumsum(boundaries[..., ::-1], axis=-1)[..., ::-1], 1)
    return np.take_along_axis(low + inside * (high - low), (np.arange(bin_count) - shifts) % bin_count, axis=-1)


def _build_smoothers(bin_count: int) -> list[FloatArray]:
    """Return circular Gaussian kernels with a peak of 1, starting with the identity."""
    distances = np.abs(
        (np.arange(bin_count)[:, None] - np.arange(bin_count) + bin_count / 2) % bin_count - bin_count / 2
    )
    bandwidths = [bin_count * fraction for fraction in RELATIVE_BANDWIDTHS if bin_count * fraction >= MIN_BANDWIDTH]
    return [np.eye(bin_count), *(np.exp(-0.5 * (distances / bandwidth) ** 2) for bandwidth in bandwidths)]


def _get_default_weights(count: int) -> FloatArray:
    shared = (1 - SMOOTH_PROBABILITY - INTERVAL_PROBABILITY) / 2
    return np.array([shared, shared, *[SMOOTH_PROBABILITY / (count - 3)] * (count - 3), INTERVAL_PROBABILITY])
