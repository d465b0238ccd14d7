"""`RateObservations`: the padded input of the rate model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skedast.models.auto.preprocessing.pipeline import PreprocessedWindows
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, concatenate_ranges

MIN_EXPOSURE = 1e-12
MIN_VARIOGRAM_RATIO = 0.1


class RateObservations(NamedTuple):
    """Nonnegative values by `(window, time)`, from each window's start to its last forecast step."""

    values: FloatArray  # 0 where not observed
    is_observed: BoolArray
    terms: FloatArray  # (window, term, time), of the known covariates
    starts: IntArray  # calendar positions
    lengths: IntArray

    @staticmethod
    def from_history(
        history: PreprocessedWindows, rows: IntArray, values: FloatArray, is_known: BoolArray
    ) -> RateObservations:
        """Select the windows `rows` of `values`, which are aligned with `history.values` and may be NaN."""
        panel = history.windows.panel
        lengths, padded = panel.lengths[rows], np.full((len(rows), history.windows.covariates.shape[-1]), np.nan)
        padded[np.arange(padded.shape[1]) < lengths[:, None]] = values[concatenate_ranges(panel.offsets[rows], lengths)]
        terms = history.terms[np.flatnonzero(is_known), rows[:, None]]
        return RateObservations(np.nan_to_num(padded), ~np.isnan(padded), terms, panel.starts[rows], lengths)

    @staticmethod
    def concatenate(blocks: Sequence[RateObservations]) -> RateObservations:
        span = max(block.values.shape[1] for block in blocks)

        def pad_times(array: FloatArray) -> FloatArray:
            return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, (span - array.shape[-1]) * (array.ndim > 1))])

        return RateObservations(*(np.concatenate(list(map(pad_times, arrays))) for arrays in zip(*blocks, strict=True)))

    def take_windows(self, rows: IntArray | BoolArray | slice) -> RateObservations:
        return RateObservations(*(array[rows] for array in self))  # type: ignore[arg-type]

    def discount_clusters(self, lag: int) -> RateObservations:
        """Divide the values by their variance inflation, since a cluster of events is not repeated evidence.

        The autocorrelation is measured against the differences at `lag`, so that a slow season does not count.
        """
        variograms = []
        for step in (1, lag):
            is_pair = self.is_observed[:, step:] & self.is_observed[:, :-step]
            squares = ((self.values[:, step:] - self.values[:, :-step]) * is_pair) ** 2
            variograms.append(squares.sum(axis=1) / np.maximum(is_pair.sum(axis=1), 1) + MIN_EXPOSURE)
        ratios = np.clip(variograms[0] / variograms[1], MIN_VARIOGRAM_RATIO, 1)
        return self._replace(values=self.values * (ratios / (2 - ratios))[:, None])

    def compute_expected(self, factors: FloatArray, width: int) -> FloatArray:
        """Return `factors` times the level in a moving window of `width` steps, and 0 where nothing was observed.

        Near an end, the moving window keeps its width, so that it still spans a whole season.
        """
        exposures = factors * self.is_observed
        stops = np.minimum(np.maximum(np.arange(exposures.shape[1]) + width // 2, width), self.lengths[:, None])
        value_sums, exposure_sums = (
            np.take_along_axis(sums, stops, axis=1) - np.take_along_axis(sums, np.maximum(stops - width, 0), axis=1)
            for sums in (np.cumulative_sum(array, axis=1, include_initial=True) for array in (self.values, exposures))
        )
        return exposures * value_sums / np.maximum(exposure_sums, MIN_EXPOSURE)
