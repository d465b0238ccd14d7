"""Each series' sums of member errors, recomputed at fixed intervals after the fit.

An update repeats the fit's backtest on the values before the update step. The sums at an origin therefore depend only
on the fit and the history, not on earlier origins or updates.
"""

from typing import NamedTuple

import numpy as np

from skedast.data.origins import make_origins
from skedast.data.panel import Panel
from skedast.data.panel_subsets import get_clock_shifts
from skedast.data.status import MAX_SHORT_SERIES_LENGTH
from skedast.models.auto.combination.member_backtest import backtest_members
from skedast.models.auto.preprocessing.common_factor import CommonFactor
from skedast.models.auto.preprocessing.preprocessor import BLOCK_SIZE, AutoPreprocessor
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.threads import limit_blas_threads, map_chunks

UPDATES_PER_HORIZON, UPDATES_PER_HISTORY = 2, 4  # the second updates short series more often
STALE_LENGTH = -1


class MemberErrorStatistics(NamedTuple):
    """The error sums of each series."""

    sums: FloatArray
    updated_lengths: IntArray  # the number of values that `sums` was computed from
    fitted_lengths: IntArray

    def compute_at_origins(
        self, panel: Panel, series: IntArray, lengths: IntArray, preprocessor: AutoPreprocessor, factor: CommonFactor
    ) -> MemberErrorStatistics:
        """Return the statistics of each origin, as of the last update step at or before it."""
        fitted, horizon = self.fitted_lengths[series], preprocessor.time_scales.default_horizon
        interval = np.clip(fitted // UPDATES_PER_HISTORY, 1, horizon // UPDATES_PER_HORIZON)
        stops, sums = fitted + np.maximum(lengths - fitted, 0) // interval * interval, self.sums[series]
        if (stale := np.flatnonzero(stops != self.updated_lengths[series])).size:
            ends = panel.offsets[series[stale]] + stops[stale]
            _, unique, inverse = np.unique(ends, return_index=True, return_inverse=True)
            sums[stale] = self._recompute_sums(
                panel, series[stale[unique]], stops[stale[unique]], preprocessor, factor
            )[inverse]
        return MemberErrorStatistics(sums, stops, fitted)

    def advance_to_end(
        self, panel: Panel, is_revised: BoolArray, preprocessor: AutoPreprocessor, factor: CommonFactor
    ) -> MemberErrorStatistics:
        """Return the statistics at the series' ends. Like parameters, the fit's own sums are kept after revisions."""
        marked = self._replace(
            updated_lengths=np.where(
                is_revised & (self.updated_lengths > self.fitted_lengths), STALE_LENGTH, self.updated_lengths
            )
        )
        return marked.compute_at_origins(panel, np.arange(len(panel)), panel.lengths, preprocessor, factor)

    def _recompute_sums(
        self, panel: Panel, series: IntArray, stops: IntArray, preprocessor: AutoPreprocessor, factor: CommonFactor
    ) -> FloatArray:
        sums, clock_shifts = np.zeros((len(series), *self.sums.shape[1:]), self.sums.dtype), get_clock_shifts(panel)
        counts, starts = np.append(0, np.cumsum(~np.isnan(panel.values))), panel.offsets[series]
        rows = np.flatnonzero(counts[starts + stops] - counts[starts] > MAX_SHORT_SERIES_LENGTH)
        origins = make_origins(panel, series[rows], stops[rows])

        def backtest_rows(start: int, stop: int) -> None:
            history = preprocessor.preprocess(panel, origins.take_rows(slice(start, stop)), clock_shifts)
            sums[rows[start:stop]] = backtest_members(history, factor).combination.error_sums

        if len(rows):
            with limit_blas_threads():
                map_chunks(backtest_rows, preprocessor.compute_cost_offsets(origins), BLOCK_SIZE, "Backtesting")
        return sums
